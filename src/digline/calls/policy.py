"""The one policy for calls to targets, judges and embedders. Every paid call goes through `call`.

A call is one attempt or more. Each attempt takes a slot from the pool, is admitted by the circuit breaker
and the spend limits, runs under the deadline, and is added to the spend before its slot is freed, so that
the next is admitted on the true total. `_RunningCall.attempt` does all of that.

An attempt that fails in a way that may pass is made again, after the wait that the server asked for or else
a backoff. `retries` is the most further attempts, at any concurrency. Left unset it is 2, and more where the
server is overloaded: the limiter finds a server's limit only by running into it, and that must cost no case
its answer.

A reply that cannot be read is asked for again within the same `retries`, with no wait. Unlike a refusal it
was paid for, so it counts as a call of its own, in the spend and against the limit on calls.

A 429 always means overload. A 503 or 529 may instead be about one case, so only `auto`, which probes for the
limit, takes it for overload; and it never holds up other calls, whose answers show which of the two it is.
"""

import math
import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, NoReturn, Protocol

from digline.calls.deadline import CLOCK, Awaiter, call_with_deadline, wait_for
from digline.calls.endpoint import Endpoint
from digline.calls.errors import (
    SystemicError,
    TransientError,
    UnreadableReply,
    find_transient,
    read_attribute,
)
from digline.calls.limiter import EndpointKey, Slot, SlotOutcome
from digline.calls.pool import CaseCancelled, Pool
from digline.core.calls import CallError, SpendLimitReached, explain
from digline.core.fields import is_amount
from digline.core.values import Usage
from digline.run.results import CallStats, Spend

_FAILURES_BEFORE_STOPPING = 3
_FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 8.0
_MAX_WAIT = 60.0
_OVERLOAD_RETRIES = 4
# Enough to outlast a limit on the calls in a minute.
_PATIENT_RETRIES = 14
_PATIENT_SECONDS = 62
_NEARLY = 0.95

_jitter = random.Random().uniform  # Not the shared generator, which tests seed.
_process_pool = Pool(4096)
"""For the calls that the user's code makes itself. Its threads bound them, until a server refuses some."""


class SpendMeter(Protocol):
    """Holds calls to the spend limits, and adds up what they cost."""

    def admit_call(self) -> str | None:
        """Counts one call, or returns why it may not be made."""

    def add_spend(self, spend: Spend) -> None: ...


@dataclass(frozen=True, slots=True)
class CallScope:
    """What the calls of one case share. Outside a run there is only a pool."""

    pool: Pool
    meter: SpendMeter | None = None
    describe_failure: Callable[[str, BaseException, float], str] | None = None
    """Given who failed, the exception and the timeout, returns the reason for a row."""
    is_wanted: Callable[[], bool] = lambda: True
    """Asked before each attempt. On False, the call raises `CaseCancelled`."""


class CircuitBreaker:
    """Stops the calls to one target or judge after several systemic failures in a row."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row = 0
        self.cause: str | None = None
        """Set once it is open."""

    def record(self, error: BaseException | None) -> None:
        """Notes how a call ended."""
        with self._lock:
            if isinstance(error, CallError) and error.systemic:
                self._in_a_row += 1
            else:
                self._in_a_row = 0
            if self._in_a_row >= _FAILURES_BEFORE_STOPPING and self.cause is None:
                self.cause = str(error)


@dataclass(slots=True)
class TimedCall:
    """What a call returned."""

    value: Any
    elapsed_ms: float
    """Of the attempt that succeeded."""
    in_flight: int
    """The calls in flight beside it, itself included."""


def call(
    endpoint: Endpoint,
    attempt: Callable[[], Any],
    scope: CallScope,
    breaker: CircuitBreaker,
    *,
    awaiter: Awaiter = wait_for,
    around: Callable[[Callable[[], Any]], Any] | None = None,
) -> TimedCall:
    """Makes attempts until one succeeds. In a run, any failure comes out as a `CallError`.

    `around` is given each attempt to run, from outside its deadline. The spend is read from the `cost_usd`
    and `usage` of whatever is returned or raised.
    """
    run = partial(
        call_with_deadline, endpoint.timeout, attempt, blocking=endpoint.is_blocking, awaiter=awaiter
    )
    if around:
        run = partial(around, run)
    running = _RunningCall(endpoint, run, scope, breaker)
    pool = scope.pool
    while True:
        slot = pool.acquire(endpoint.key)
        outcome = SlotOutcome(slot.number)
        try:
            answered = running.attempt(slot, outcome)
            # Rate-limited with the only slot, a call keeps it, so that every other call waits too.
            while answered is None and running.is_rate_limited and slot.limit == 1:
                pool.pause(running.waits[-1])
                answered = running.attempt(slot, outcome)
        finally:
            pool.release(endpoint.key, outcome)
        if answered:
            return answered
        pool.pause(running.waits[-1])


def call_directly(address: str, retries: int, attempt: Callable[[], Any]) -> Any:
    """Makes a call that the user's code asked for itself: with retries, but no deadline or spend limit.

    That code may be a judge in a run, which sees only what this returns or raises. So that holds the cost
    of the unreadable replies too.
    """
    key = EndpointKey("target", address)
    endpoint = Endpoint(key, math.inf, is_function=False, retries=retries)
    unreadable: list[UnreadableReply] = []

    def attempt_and_keep_cost() -> Any:
        try:
            return attempt()
        except UnreadableReply as reply:
            unreadable.append(reply)
            raise

    try:
        value = call(endpoint, attempt_and_keep_cost, CallScope(_process_pool), CircuitBreaker()).value
    except CallError as error:
        if unreadable:
            error.cost_usd, error.usage = _add_up([*unreadable, error])
        raise
    if not unreadable:
        return value
    cost_usd, usage = _add_up([*unreadable, value])
    return replace(value, cost_usd=cost_usd, usage=usage)


def _add_up(results: Sequence[Any]) -> tuple[float | None, Usage | None]:
    """Returns the cost and the usage of these replies and errors together. Each is None if none has it."""
    costs = [result.cost_usd for result in results if result.cost_usd is not None]
    usages = [result.usage for result in results if result.usage is not None]
    return sum(costs) if costs else None, reduce(add, usages) if usages else None


@dataclass(slots=True)
class _RunningCall:
    endpoint: Endpoint
    run: Callable[[], Any]
    scope: CallScope
    breaker: CircuitBreaker
    waits: list[float] = field(default_factory=list)
    """The seconds to wait after each attempt that has failed."""
    first_number: int = 0
    """The number of its first slot."""
    answers_seen: int | None = None
    """How many calls the endpoint had answered at its previous attempt."""
    is_rate_limited: bool = False
    """Its latest attempt got a 429."""
    is_counted: bool = False
    """The limit on calls has counted its next attempt already, as part of the one before."""

    def attempt(self, slot: Slot, outcome: SlotOutcome) -> TimedCall | None:
        """Makes one attempt, and fills in its outcome. Returns None if another is due after a wait."""
        self.first_number = self.first_number or slot.number
        outcome.first_number = self.first_number
        self._admit(slot)
        in_flight = self.scope.pool.in_flight
        started = CLOCK.now()
        try:
            value = self.run()
        except (KeyboardInterrupt, CaseCancelled):
            raise
        except BaseException as error:
            has_timed_out = CLOCK.now() - started >= self.endpoint.longest_attempt * _NEARLY
            outcome.overload = "timeouts" if has_timed_out else None
            outcome.retry_after = None
            self._handle_failure(error, slot, outcome)
            return None
        outcome.seconds = CLOCK.now() - started
        outcome.headroom = min(outcome.headroom, self.endpoint.find_headroom(outcome.seconds, value))
        self.breaker.record(None)
        self._add_spend(value, is_last=True)
        return TimedCall(value, outcome.seconds * 1000, max(in_flight, self.scope.pool.in_flight))

    def _admit(self, slot: Slot) -> None:
        """Returns once the next attempt may be made, or raises why it may not."""
        is_first = not self.waits
        if is_first and slot.delay and not self.breaker.cause:
            self.scope.pool.pause(slot.delay)
        CLOCK.wait_while_paused()
        if not self.scope.is_wanted():
            raise CaseCancelled
        if self.breaker.cause:
            raise SystemicError(self.breaker.cause)
        if self.scope.meter and not self.is_counted:
            refusal = self.scope.meter.admit_call()
        else:
            refusal = slot.over_budget
        if refusal:
            raise SpendLimitReached(refusal)

    def _handle_failure(self, error: BaseException, slot: Slot, outcome: SlotOutcome) -> None:
        """Adds the wait before the next attempt to `waits`, or raises the error that ends the call."""
        transient = find_transient(error)
        if transient is None or not self._may_retry(transient):
            self._fail(error, error)
        asks_too_much = (transient.retry_after or 0) > _MAX_WAIT
        is_down = self._refuses_every_call(transient, slot)
        self.is_rate_limited = transient.rate_limited
        if self._is_overload(transient):
            outcome.overload = "refusals"
        if transient.rate_limited and not asks_too_much:
            outcome.retry_after = transient.retry_after
        if not asks_too_much and self._has_retry(transient, slot):
            self.is_counted = not isinstance(transient, UnreadableReply)
            self._add_spend(error, is_last=not self.is_counted)
            self.answers_seen = slot.answers
            self.waits.append(_choose_wait(transient, len(self.waits)))
            return
        outcome.has_given_up = transient.rate_limited or is_down
        message = self._explain_giving_up(error, transient)
        gave_up = CallError(message, systemic=transient.systemic or is_down or asks_too_much)
        gave_up.__suppress_context__ = True  # So that no call around this one retries it again.
        self._fail(error, gave_up)

    def _may_retry(self, transient: TransientError) -> bool:
        if self.endpoint.is_function:
            return transient.is_refusal and self.scope.pool.is_auto
        return True

    def _is_overload(self, transient: TransientError) -> bool:
        return transient.rate_limited or (transient.is_refusal and self.scope.pool.is_auto)

    def _refuses_every_call(self, transient: TransientError, slot: Slot) -> bool:
        """Tells whether the limit is down to one, and nothing was answered since the last attempt."""
        return self._is_overload(transient) and slot.limit == 1 and slot.answers == self.answers_seen

    def _has_retry(self, transient: TransientError, slot: Slot) -> bool:
        retried = len(self.waits)
        if not (self.endpoint.is_patient and self._is_overload(transient)):
            return retried < self.endpoint.retries
        if slot.has_answered and (transient.rate_limited or self._refuses_every_call(transient, slot)):
            return retried < _PATIENT_RETRIES and sum(self.waits) <= _PATIENT_SECONDS
        return retried < _OVERLOAD_RETRIES

    def _explain_giving_up(self, error: BaseException, transient: TransientError) -> str:
        message = explain(error)
        if not isinstance(error, CallError):
            message = f"the {self.endpoint.key.role} raised {message}."
        if (transient.retry_after or 0) > _MAX_WAIT:
            return (
                f"{message} It asks for a wait of {transient.retry_after:.0f} s, and digline waits "
                f"{_MAX_WAIT:.0f} s at most. Run again later."
            )
        if self.waits:
            return f"{message} Gave up after {len(self.waits) + 1} attempts."
        return message

    def _fail(self, error: BaseException, failure: BaseException) -> NoReturn:
        """Ends the call with `failure`. `error` is what its last attempt raised."""
        self.breaker.record(failure)
        self._add_spend(error, is_last=True)
        if self.scope.describe_failure is None:
            raise failure
        if isinstance(failure, CallError) and failure.systemic:
            raise SystemicError(str(failure)) from None
        reason = self.scope.describe_failure(f"the {self.endpoint.key.role}", failure, self.endpoint.timeout)
        if isinstance(failure, CallError):
            raise failure  # As it is, since it may carry a trace.
        raise CallError(reason) from None

    def _add_spend(self, result: object, *, is_last: bool) -> None:
        """Adds what an attempt cost. A call is counted once, with its last attempt."""
        if self.scope.meter is None:
            return
        usd = read_attribute(result, "cost_usd")
        is_priced = is_amount(usd)
        if not is_priced:
            usd = read_attribute(result, "known_usd")  # Spans may show a part of the cost.
        usage = read_attribute(result, "usage")
        stats = CallStats(
            calls=int(is_last),
            usd=float(usd) if is_amount(usd) else 0.0,
            tokens=usage.total_tokens if isinstance(usage, Usage) else 0,
            unpriced=int(is_last and not is_priced),
            failed=int(is_last and isinstance(result, BaseException)),
        )
        if self.endpoint.key.role == "target":
            self.scope.meter.add_spend(Spend(target=stats))
        else:
            self.scope.meter.add_spend(Spend(judges=stats))


def _choose_wait(transient: TransientError, earlier_waits: int) -> float:
    """Returns the seconds that the server asked to wait, or else a backoff that doubles."""
    if transient.retry_after is not None:
        return transient.retry_after
    return min(_FIRST_BACKOFF * 2.0 ** min(earlier_waits, 10), _MAX_BACKOFF) * _jitter(0.75, 1)
