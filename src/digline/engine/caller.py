"""Makes one call to a target or a judge. Every paid call goes through `Caller.call`.

A call takes a slot of the pool, is refused if a spend limit is reached or its circuit breaker is open, runs
under the suite's `timeout`, and is added to the spend. Whatever it raises comes out as a `CallError`.
Under `concurrency = "auto"`, one that the server is too busy for gives its slot back and is made again.
"""

import math
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from digline._util.files import is_users_file
from digline.core.calls import CallError, DeadlineExceeded, Overload, SpendLimitReached, explain, wait_for
from digline.core.clock import CLOCK
from digline.core.errors import Refusal
from digline.core.executor import run_into
from digline.core.fields import is_amount
from digline.core.values import Usage
from digline.core.wording import shorten
from digline.engine.callees import Callee, find_overload, read_attribute
from digline.engine.coordinator import Recorder
from digline.engine.debugging import keep_for_post_mortem
from digline.engine.endpoints import Slot
from digline.engine.pool import CaseCancelled, Pool, start_thread
from digline.run.backoff import choose_wait
from digline.run.results import CallStats, Spend
from digline.run.secrets import scrub
from digline.run.steps import Trace
from digline.run.target import ENGINE_REPEATS_REFUSED, pause

_FAILURES_BEFORE_STOPPING = 3
_REPEATS = 4
# Enough to outlast a limit on the calls in a minute.
_PATIENT_REPEATS = 14
_PATIENT_SECONDS = 62
_NEARLY = 0.95
_MOST_FRAMES = 8
_WRONG_LOOP = re.compile(r"(bound|attached) to a different (event )?loop|Event loop is closed")
_USE_ONE_LOOP = (
    "It runs an event loop of its own, as `run_sync` and `asyncio.run` do, with a client that another loop "
    "has used. Make it `async def` and await the call, so that all cases share one loop."
)

Awaiter = Callable[[Any, float], Any]
"""Returns a value, awaited first if it is awaitable. Raises `DeadlineExceeded` after so many seconds."""


class SystemicError(CallError):
    """A failure that every call would meet. Rows get its first words; the summary gives it once, whole."""

    def __init__(self, cause: str) -> None:
        first_words = re.split(r"[.:;] |\n", scrub(cause), maxsplit=1)[0].rstrip(".")
        super().__init__(f"{shorten(first_words, 140)} (the summary gives the cause in full)")
        self.cause = cause


class TracedFailure(CallError):
    """A call to a target failed, in a suite with `trace`."""

    trace: Trace | None = None
    known_usd = 0.0
    """What the call is known to have cost, even if the total is unknown."""


class CircuitBreaker:
    """Stops the calls to one target or judge after several systemic failures in a row."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row = 0
        self.cause: str | None = None
        """Set once it is open."""

    def record(self, error: BaseException | None) -> None:
        with self._lock:
            systemic = isinstance(error, CallError) and error.systemic
            self._in_a_row = self._in_a_row + 1 if systemic else 0
            if self._in_a_row >= _FAILURES_BEFORE_STOPPING and self.cause is None:
                self.cause = str(error)


@dataclass(slots=True)
class TimedCall:
    value: Any
    elapsed_ms: float
    in_flight: int


@dataclass(slots=True)
class Caller:
    """Makes the calls of one case."""

    pool: Pool
    recorder: Recorder
    timeout: float
    is_wanted: Callable[[], bool]

    def call(self, callee: Callee, breaker: CircuitBreaker, call: Callable[[], Any]) -> TimedCall:
        """`call` applies the deadline. The spend is read from what it returns or raises."""
        waits: list[float] = []
        first_number = 0
        while True:
            with self.pool.hold_slot(callee.endpoint) as slot:
                slot.first_number = first_number = first_number or slot.number
                while isinstance(ended := self._attempt(callee, breaker, call, slot, waits), float):
                    waits.append(ended)
                    if slot.limit > 1:
                        break
                    pause(ended)  # With the only slot, so that every other call waits too.
                else:
                    return ended
            pause(ended)

    def _attempt(
        self, callee: Callee, breaker: CircuitBreaker, call: Callable[[], Any], slot: Slot, waits: list[float]
    ) -> TimedCall | float:
        """Returns the call, or else the seconds after which to make it again. `waits` are those so far."""
        CLOCK.wait_while_paused()
        if not self.is_wanted():
            raise CaseCancelled
        if breaker.cause:
            raise SystemicError(breaker.cause)
        if refusal := slot.over_budget if waits else self.recorder.admit_call():
            raise SpendLimitReached(refusal)
        role, in_flight, started = callee.endpoint.role, self.pool.in_flight, CLOCK.now()
        token = ENGINE_REPEATS_REFUSED.set(slot.is_auto and callee.is_built_in and callee.may_repeat)
        try:
            value = call()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            slot.overload = "timeouts" if CLOCK.now() - started >= callee.timeout * _NEARLY else None
            return self._handle_failure(callee, breaker, error, slot, waits)
        finally:
            ENGINE_REPEATS_REFUSED.reset(token)
        seconds = CLOCK.now() - started
        if slot.is_auto:
            slot.seconds, slot.headroom = seconds, min(slot.headroom, callee.find_headroom(seconds, value))
        breaker.record(None)
        # Counted before the slot is freed, so that the next call is admitted on the true total.
        self._add_spend(role, value)
        return TimedCall(value, seconds * 1000, max(in_flight, self.pool.in_flight))

    def _handle_failure(
        self, callee: Callee, breaker: CircuitBreaker, error: BaseException, slot: Slot, waits: list[float]
    ) -> float:
        """Returns the seconds after which to make the call again, or raises its `CallError`."""
        role, overload = callee.endpoint.role, find_overload(error) if slot.is_auto else None
        slot.overload, failure = "refusals" if overload else slot.overload, error
        if overload and callee.may_repeat:
            try:
                wait = self._choose_wait(role, error, overload, slot, waits)
            except CallError as last:
                failure = last
            else:
                self._add_spend(role, error, is_counted=False)
                return wait
        breaker.record(failure)
        self._add_spend(role, error)
        if isinstance(failure, CallError) and failure.systemic:
            raise SystemicError(str(failure)) from None
        if isinstance(failure, TracedFailure):
            raise failure
        raise CallError(describe_failure(f"the {role}", failure, self.timeout)) from None

    def _choose_wait(
        self, role: str, error: BaseException, overload: Overload, slot: Slot, waits: list[float]
    ) -> float:
        """Returns how long to wait after a refusal. Raises `CallError` when it is time to give up."""
        failure = str(error) if isinstance(error, CallError) else f"the {role} raised {explain(error)}."
        # A 503 while other calls go on may be about this case alone.
        may_pass = slot.has_answered and (overload.is_rate_limit or slot.limit == 1)
        if len(waits) >= (_PATIENT_REPEATS if may_pass else _REPEATS) or sum(waits) > _PATIENT_SECONDS:
            gave_up = f"{failure} Gave up after {len(waits) + 1} attempts."
            raise CallError(gave_up, systemic=overload.is_rate_limit or slot.limit == 1)
        return float(choose_wait(failure, overload.retry_after, len(waits)))

    def _add_spend(self, role: str, returned: object, *, is_counted: bool = True) -> None:
        """An attempt that is made again is no call of its own, but what it cost is spent."""
        cost, usage = read_attribute(returned, "cost_usd"), read_attribute(returned, "usage")
        priced = is_amount(cost)
        cost = cost if priced else read_attribute(returned, "known_usd")  # Spans may show part of it.
        stats = CallStats(
            calls=int(is_counted),
            usd=float(cost) if is_amount(cost) else 0.0,
            tokens=usage.total_tokens if isinstance(usage, Usage) else 0,
            unpriced=int(is_counted and not priced),
            failed=int(is_counted and isinstance(returned, BaseException)),
        )
        self.recorder.add_spend(Spend(target=stats) if role == "target" else Spend(judges=stats))


def call_with_deadline(
    seconds: float, call: Callable[[], Any], *, blocking: bool = True, awaiter: Awaiter = wait_for
) -> Any:
    """Returns the call's result, awaited if need be. Raises `DeadlineExceeded`.

    `blocking` is False when the call cannot hang this thread: it is `async`, or keeps its own deadline.
    """
    if not blocking or seconds == math.inf:
        value = call()
    elif threading.current_thread() is threading.main_thread():
        value = _call_under_alarm(seconds, call)
    else:
        value = _call_on_own_thread(seconds, call)
    return awaiter(value, seconds)


def _set_alarm(deadline: float, *_: object) -> None:
    """Raises `DeadlineExceeded` if it is time. It handles the alarm too, which a pause makes early."""
    if not (left := CLOCK.time_until(deadline)):
        raise DeadlineExceeded
    signal.setitimer(signal.ITIMER_REAL, left, max(left, 1))  # Again, if the call goes on.


def _call_under_alarm(seconds: float, call: Callable[[], Any]) -> Any:
    # A function that may not be thread-safe stays on the main thread, where only a signal can cut it.
    if not hasattr(signal, "SIGALRM") or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        return call()
    set_alarm = partial(_set_alarm, CLOCK.now() + seconds)
    signal.signal(signal.SIGALRM, set_alarm)
    try:
        set_alarm()
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _call_on_own_thread(seconds: float, call: Callable[[], Any]) -> Any:
    future: Future[Any] = Future()
    thread = start_thread(partial(run_into, future, call))

    def join(timeout: float) -> bool:
        thread.join(timeout)
        return future.done()

    if CLOCK.wait_until(CLOCK.now() + seconds, join):
        return future.result()
    frame = sys._current_frames().get(thread.ident or 0)
    raise DeadlineExceeded(traceback.extract_stack(frame) if frame else [])


def describe_failure(who: str, error: BaseException, timeout: float) -> str:
    """Says why a call of the user's code gave nothing, with the frames that are the user's own.

    Every exception that becomes a reason comes through here, so this also keeps it for `--pdb`.
    """
    keep_for_post_mortem(error)
    if isinstance(error, CallError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, DeadlineExceeded):
        headline = f"{who} did not finish within {timeout:g} s, the suite's `timeout`"
        frames = error.args[0] if error.args else frames
    else:
        headline = f"{who} {'was refused:' if isinstance(error, Refusal) else 'raised'} {explain(error)}"
        if _WRONG_LOOP.search(headline) and any(each.name == "run_until_complete" for each in frames):
            headline += f"\n{_USE_ONE_LOOP}"
    own = [frame for frame in frames if is_users_file(frame.filename)][-_MOST_FRAMES:]
    lines = (f"  {each.filename}:{each.lineno} in {each.name}\n    {each.line or ''}" for each in own)
    return "\n".join([headline, *map(str.rstrip, lines)])
