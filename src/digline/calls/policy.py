"""The one policy for calls to targets, judges and embedders. Every paid call goes through `call`.

A call is one attempt or more. Each attempt takes a slot from the pool, is admitted by the circuit breaker,
is counted against the spend limits (`spend.py`), runs under the deadline, and is settled before its slot is
freed. `_RunningCall.attempt` does all of that.

An attempt that fails in a way that may pass is made again, after the wait that the server asked for or else
a backoff. `retries` is the most further attempts, at any concurrency. Left unset it is 2, and more where the
server is overloaded: the limiter finds a server's limit only by running into it, and that must cost no case
its answer. A function has no retries unless its suite asks for them, and then only after a refusal.

A 429 that names no wait is not given up before a whole window of a rate limit has passed. A reply that cannot
be read is asked for again within the same `retries`, with no wait. A turn of a session that the application
keeps is sent again only if it is known to have been declined.

A 429 always means overload. A 503 or 529 may instead be about one case, so only `auto`, which probes for the
limit, takes it for overload; and it never holds up other calls, whose answers show which of the two it is.
Once `auto` has gone above its first limit, a broken connection or a 502 may be its doing, and counts alike.
"""

import math
import random
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from typing import Any, NoReturn

from digline.calls.deadline import CLOCK, Awaiter, call_with_deadline, wait_for
from digline.calls.endpoint import Endpoint
from digline.calls.errors import (
    SystemicError,
    TransientError,
    UnreadableReply,
    find_status,
    find_transient,
    was_declined,
)
from digline.calls.limiter import AUTO_START, EndpointKey, Slot, SlotOutcome
from digline.calls.pool import CaseCancelled, Pool
from digline.calls.spend import Billing, SpendMeter, Tab, name_kind
from digline.calls.waits import LONGEST_WAIT
from digline.core.calls import CallError, SpendLimitReached, explain
from digline.core.values import Usage

_FAILURES_BEFORE_STOPPING = 3
_ALIKE_BEFORE_STOPPING = 5
_POLL_SECONDS = 0.02
_FIRST_BACKOFF = 0.5
_MAX_BACKOFF = 8.0
_OVERLOAD_RETRIES = 4
# Enough to outlast a limit on the calls in a minute.
_PATIENT_RETRIES = 14
_WINDOW = 62.0
_NEARLY = 0.95
_SPARE_THE_SERVER = "To get past a busy server, set `retries` (or raise it), or give `concurrency` a number."

_jitter = random.Random().uniform  # Not the shared generator, which tests seed.
_process_pool = Pool(4096)
"""For the calls that the user's code makes itself. Its threads bound them, until a server refuses some."""
_TAB: ContextVar[Tab | None] = ContextVar("digline_tab", default=None)
"""That of the attempt which is running. It reaches the calls that the user's code makes itself."""


@dataclass(frozen=True, slots=True, eq=False)
class CallScope:
    """What the calls of one case share. Outside a run there is only a pool."""

    pool: Pool
    meter: SpendMeter | None = None
    describe_failure: Callable[[str, BaseException, float], str] | None = None
    """Given who failed, the exception and the timeout, returns the reason for a row."""
    is_wanted: Callable[[], bool] = lambda: True
    """Asked before each attempt. On False, the call raises `CaseCancelled`."""


class CircuitBreaker:
    """Stops the calls to one target or judge that would all fail alike.

    That is so after several systemic failures in a row. It is also so if several cases were declined in the
    same words and none was answered, once the calls in flight have ended: a refusal comes back sooner than
    an answer.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row = 0
        self._in_flight = 0
        self._has_answered = False
        self._declined: dict[str, set[CallScope]] = {}
        """Until the first answer: the cases that were declined, by the words of the failure."""
        self._suspected: str | None = None
        self.cause: str | None = None
        """Set once it is open."""

    def is_undecided(self) -> bool:
        """Tells whether a further call must wait for those in flight. Opens once there are none."""
        with self._lock:
            if self._suspected and not self._in_flight:
                self.cause = self.cause or f"{self._suspected} Every call failed in this way."
            return bool(self._suspected) and not self.cause

    def count_in_flight(self, change: int) -> None:
        with self._lock:
            self._in_flight += change

    def record(self, error: BaseException | None, case: CallScope) -> None:
        """Notes how a call ended."""
        with self._lock:
            if isinstance(error, CallError) and error.systemic:
                self._in_a_row += 1
            else:
                self._in_a_row = 0
            if self._in_a_row >= _FAILURES_BEFORE_STOPPING and self.cause is None:
                self.cause = str(error)
            if error is None:
                self._has_answered = True
                self._suspected = None
            elif not self._has_answered and 400 <= find_status(error) < 500:
                words = re.sub(r"[\w-]*\d[\w-]*", "", explain(error))  # Without a request's id or time.
                self._declined.setdefault(words, set()).add(case)
                if len(self._declined[words]) >= _ALIKE_BEFORE_STOPPING:
                    self._suspected = explain(error)


@dataclass(slots=True)
class TimedCall:
    """What a call returned."""

    value: Any
    elapsed_ms: float
    """Of the attempt that succeeded."""
    in_flight: int
    """The calls in flight beside it, itself included."""


@contextmanager
def holding_room(endpoint: Endpoint, scope: CallScope, turns: int, others: int) -> Iterator[None]:
    """Waits until the caps have room for a whole sample. Raises `SpendLimitReached` if its turns cannot fit.

    It waits with no slot, since the samples that it waits for need those.
    """
    assert scope.meter
    kind = name_kind(endpoint.key.role, endpoint.key.name)
    while (admission := scope.meter.hold_room(kind, turns, turns + others)).must_wait:
        if scope.pool.is_stopped_within(_POLL_SECONDS) or not scope.is_wanted():
            raise CaseCancelled
    if admission.refusal:
        raise SpendLimitReached(admission.refusal)
    try:
        yield
    finally:
        scope.meter.free_room(kind, turns + others)


def call(
    endpoint: Endpoint,
    attempt: Callable[[], Any],
    scope: CallScope,
    breaker: CircuitBreaker,
    *,
    awaiter: Awaiter = wait_for,
    around: Callable[[Callable[[], Any]], Any] | None = None,
    is_stateful: Callable[[], bool] = bool,
) -> TimedCall:
    """Makes attempts until one succeeds. In a run, any failure comes out as a `CallError`.

    `around` is given each attempt to run, from outside its deadline. The spend is read from the `cost_usd`
    and `usage` of whatever is returned or raised. `is_stateful` is asked after a failure, and tells whether
    the attempt was a turn of a session that the application keeps.
    """
    run = partial(
        call_with_deadline, endpoint.timeout, attempt, blocking=endpoint.is_blocking, awaiter=awaiter
    )
    if around:
        run = partial(around, run)
    running = _RunningCall(endpoint, run, scope, breaker, is_stateful)
    pool = scope.pool
    while True:
        slot = pool.acquire(endpoint)
        outcome = SlotOutcome(slot.number)
        try:
            answered = running.attempt(slot, outcome)
            # Rate-limited with the only slot, a call keeps it, so that every other call waits too.
            while answered is None and running.is_rate_limited and slot.limit == 1:
                running.pause(running.waits[-1])
                answered = running.attempt(slot, outcome)
        finally:
            pool.release(endpoint, outcome)
        if answered:
            return answered
        running.pause(running.waits[-1])


def call_directly(
    address: str, retries: int, attempt: Callable[[], Any], is_stateful: Callable[[], bool] = bool
) -> Any:
    """Makes a call that the user's code asked for itself: with no deadline, and retries that a run counts.

    That code may be a judge in a run, which sees only what this returns or raises. So that holds the cost
    of the failed attempts too.
    """
    key = EndpointKey("target", address)
    endpoint = Endpoint(key, math.inf, is_function=False, retries=retries)
    billed: list[CallError] = []

    def attempt_and_keep_cost() -> Any:
        try:
            return attempt()
        except CallError as error:
            if _is_billed(error):
                billed.append(error)
            raise

    try:
        scope = CallScope(_process_pool)
        value = call(endpoint, attempt_and_keep_cost, scope, CircuitBreaker(), is_stateful=is_stateful).value
    except CallError as error:
        if earlier := [failure for failure in billed if failure is not error]:
            error.cost_usd, error.usage = _add_up([*earlier, error])
        raise
    if not billed:
        return value
    cost_usd, usage = _add_up([*billed, value])
    return replace(value, cost_usd=cost_usd, usage=usage)


def _is_billed(error: BaseException) -> bool:
    return isinstance(error, UnreadableReply) or (isinstance(error, CallError) and bool(error.cost_usd))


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
    is_stateful: Callable[[], bool]
    waits: list[float] = field(default_factory=list)
    """The seconds to wait after each attempt that has failed."""
    first_number: int = 0
    """The number of its first slot."""
    answers_seen: int | None = None
    """How many calls the endpoint had answered at its previous attempt."""
    is_rate_limited: bool = False
    """Its latest attempt got a 429."""
    was_crowded: bool = False
    """An attempt has failed in a way that `auto` may have caused."""
    billing: Billing = "unknown"
    """Of its latest attempt that failed."""

    def attempt(self, slot: Slot, outcome: SlotOutcome) -> TimedCall | None:
        """Makes one attempt, and fills in its outcome. Returns None if another is due after a wait."""
        self.first_number = self.first_number or slot.number
        outcome.first_number = self.first_number
        tab = self._admit(slot)
        in_flight = self.scope.pool.in_flight
        token = _TAB.set(tab or _TAB.get())
        self.breaker.count_in_flight(1)
        started = CLOCK.now()
        try:
            value = self.run()
        except (KeyboardInterrupt, CaseCancelled):
            if tab:
                tab.abandon()
            raise
        except BaseException as error:
            has_timed_out = CLOCK.now() - started >= self.endpoint.longest_attempt * _NEARLY
            outcome.overload = "timeouts" if has_timed_out else None
            outcome.retry_after = None
            self.billing = self._find_billing(error)
            if tab:
                tab.close(error, self.billing)
            self._handle_failure(error, slot, outcome)
            return None
        else:
            outcome.seconds = CLOCK.now() - started
            self.breaker.record(None, self.scope)
        finally:
            self.breaker.count_in_flight(-1)
            _TAB.reset(token)
        if tab:
            tab.close(value, "reported")  # Under a cap, its caller refuses an answer that lacks a cost.
        outcome.headroom = min(outcome.headroom, self.endpoint.find_headroom(outcome.seconds, value))
        return TimedCall(value, outcome.seconds * 1000, max(in_flight, self.scope.pool.in_flight))

    def _admit(self, slot: Slot) -> Tab | None:
        """Returns once the next attempt is counted and may be made, or raises why it may not."""
        is_retry = bool(self.waits)
        if not is_retry and slot.delay and not self.breaker.cause:
            self.pause(slot.delay)
        while self.breaker.is_undecided():
            self._wait_for_others()
        self._check_wanted()
        if self.scope.meter:
            key = self.endpoint.key
            tab = Tab(self.scope.meter, key.role, key.name, self.endpoint.longest_attempt)
            tab.open(self._wait_for_others, is_retry=is_retry)
            return tab
        if is_retry and (outer := _TAB.get()):
            outer.repeat(self.billing, self._wait_for_others)
        return None

    def _wait_for_others(self) -> None:
        self.pause(_POLL_SECONDS)
        self._check_wanted()

    def _check_wanted(self) -> None:
        CLOCK.wait_while_paused()
        if not self.scope.is_wanted():
            raise CaseCancelled
        if self.breaker.cause:
            raise SystemicError(self.breaker.cause)

    def pause(self, seconds: float) -> None:
        """Sleeps, or raises as soon as the run wants no further call."""
        if not self.scope.pool.is_stopped_within(seconds):
            return
        if self.scope.meter:
            raise CaseCancelled
        raise CallError("the run was interrupted before this call was made") from None

    def _find_billing(self, error: BaseException) -> Billing:
        if _is_billed(error):
            return "reported"
        if self.endpoint.is_function:
            # It may have paid for earlier steps, though for no more than a whole call.
            is_refused = was_declined(error) or find_status(error) in (*range(400, 500), 503, 529)
            return "partial" if is_refused else "unknown"
        return "declined" if was_declined(error) else "unknown"

    def _handle_failure(self, error: BaseException, slot: Slot, outcome: SlotOutcome) -> None:
        """Adds the wait before the next attempt to `waits`, or raises the error that ends the call."""
        if isinstance(error, SpendLimitReached):
            raise error  # Of a retry inside the attempt.
        transient = find_transient(error)
        if transient is None:
            self._fail(error)
        if slot.limit > AUTO_START and not (transient.systemic or _is_billed(transient)):
            self.was_crowded = True
        if self.endpoint.is_function and not (transient.is_refusal and self.endpoint.retries):
            outcome.is_costly = self.scope.pool.is_auto and self._is_overload(transient)
            self._fail(error, _SPARE_THE_SERVER if outcome.is_costly else "")
        asks_too_much = (transient.retry_after or 0) > LONGEST_WAIT
        is_down = self._refuses_every_call(transient, slot)
        self.is_rate_limited = transient.rate_limited
        if self._is_overload(transient):
            outcome.overload = "refusals"
            outcome.is_costly = self.scope.pool.is_auto and not self.endpoint.is_patient
        if transient.rate_limited and not asks_too_much:
            outcome.retry_after = transient.retry_after
        if self.billing != "declined" and self.is_stateful():
            outcome.is_costly = outcome.overload is not None
            why = "The application may have taken this turn of its session, so it was not sent again."
            self._give_up(error, why, systemic=False)
        left = self._count_retries_left(transient, slot)
        if not asks_too_much and left > 0:
            self.answers_seen = slot.answers
            self.waits.append(self._choose_wait(transient, is_last_hope=left == 1 and not slot.has_given_up))
            return
        outcome.has_given_up = transient.rate_limited or is_down
        why = f"Gave up after {len(self.waits) + 1} attempts." if self.waits else ""
        if outcome.is_costly:
            why = f"{why} {_SPARE_THE_SERVER}".lstrip()
        if asks_too_much:
            why = (
                f"It asks for a wait of {transient.retry_after:.0f} s, and digline waits "
                f"{LONGEST_WAIT:.0f} s at most. Run again later."
            )
        was_provoked = outcome.is_costly and slot.limit > AUTO_START  # The limit falls, and the rest go on.
        is_systemic = transient.systemic and not was_provoked
        self._give_up(error, why, systemic=is_systemic or is_down or asks_too_much)

    def _is_overload(self, transient: TransientError) -> bool:
        if self.scope.pool.is_auto:
            return transient.is_refusal or self.was_crowded
        return transient.rate_limited

    def _refuses_every_call(self, transient: TransientError, slot: Slot) -> bool:
        """Tells whether the limit is down to one, and nothing was answered since the last attempt."""
        return self._is_overload(transient) and slot.limit == 1 and slot.answers == self.answers_seen

    def _count_retries_left(self, transient: TransientError, slot: Slot) -> int:
        retried = len(self.waits)
        if not (self.endpoint.is_patient and self._is_overload(transient)):
            return self.endpoint.retries - retried
        if slot.has_answered and (transient.rate_limited or self._refuses_every_call(transient, slot)):
            return _PATIENT_RETRIES - retried if sum(self.waits) < _WINDOW else 0
        return _OVERLOAD_RETRIES - retried

    def _choose_wait(self, transient: TransientError, *, is_last_hope: bool) -> float:
        """Returns the seconds that the server asked to wait, or else a backoff that doubles."""
        if transient.retry_after is not None:
            return transient.retry_after
        backoff = min(_FIRST_BACKOFF * 2.0 ** min(len(self.waits), 10), _MAX_BACKOFF) * _jitter(0.75, 1)
        if transient.rate_limited and is_last_hope:
            return max(backoff, _WINDOW - sum(self.waits))
        return backoff

    def _give_up(self, error: BaseException, why: str, *, systemic: bool) -> NoReturn:
        message = explain(error)
        if not isinstance(error, CallError):
            message = f"the {self.endpoint.key.role} raised {message}."
        failure = CallError(f"{message} {why}".rstrip(), systemic=systemic)
        failure.__suppress_context__ = True  # So that no call around this one retries it again.
        self._fail(failure)

    def _fail(self, failure: BaseException, advice: str = "") -> NoReturn:
        self.breaker.record(failure, self.scope)
        if self.scope.describe_failure is None:
            raise failure
        if isinstance(failure, CallError) and failure.systemic:
            raise SystemicError(str(failure)) from None
        reason = self.scope.describe_failure(f"the {self.endpoint.key.role}", failure, self.endpoint.timeout)
        if isinstance(failure, CallError):
            raise failure  # As it is, since it may carry a trace.
        raise CallError(f"{reason}\n{advice}".rstrip()) from None
