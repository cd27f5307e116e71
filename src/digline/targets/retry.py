"""Retries and rate limiting, for HTTP targets, providers and judges.

An attempt that raises `TransientError` is repeated after the wait that the server asked for, or else after
an exponential backoff with jitter. Usually only that call waits. After a 429 the wait goes to the
endpoint's `Throttle`, which holds back every call. All waits go through `pause`, so an interrupted run ends
them at once. Under `concurrency = "auto"`, the engine repeats a call that met a 429 or 503 itself.
"""

import itertools
import math
import threading
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from digline.core.calls import CallError, Overload
from digline.core.fields import bounded_number
from digline.run.backoff import MAX_WAIT, choose_wait
from digline.run.target import ENGINE_REPEATS_REFUSED, pause

T = TypeVar("T")

_SECONDS = bounded_number("a number of seconds above 0 and at most 86400", exclusiveMinimum=0, maximum=86400)
Seconds = Annotated[float, _SECONDS]

_LIMIT_INCREASE = 0.5
_STOP_CHECK_INTERVAL = 0.1


class TransientError(CallError):
    """A temporary failure, so the call is retried. `rate_limited` slows every other call too."""

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        rate_limited: bool = False,
        systemic: bool = False,
    ) -> None:
        super().__init__(message, systemic=systemic or rate_limited)
        self.retry_after = retry_after
        self.rate_limited = rate_limited
        self.overload = Overload(True, retry_after) if rate_limited else None


class Throttle:
    """Limits the concurrent calls to an endpoint once it has answered 429.

    There is no limit at first. After a 429 all callers wait, then resume one at a time, and each success
    raises the limit. The calls that have failed most often go first. Otherwise a burst after each wait
    would use up their retries although the endpoint is making progress.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._limit = math.inf
        """How many calls may be in flight."""
        self._in_flight = 0
        self._resume_at: float | None = None
        self._queue: list[tuple[int, int]] = []
        self._arrivals = itertools.count()

    def acquire(self, failures: int) -> None:
        """Waits for a slot for a call that has failed this many times. `release` must follow."""
        with self._changed:
            if self._resume_at is None and not self._queue and self._has_room():
                self._in_flight += 1
                return
            ticket = (-failures, next(self._arrivals))
            self._queue.append(ticket)
        try:
            self._wait_for_turn(ticket)
        finally:
            with self._changed:
                self._queue.remove(ticket)
                self._changed.notify_all()

    def release(self, *, succeeded: bool, retry_after: float | None = None) -> None:
        """Frees the slot. After a 429, `retry_after` is the seconds for which all calls must wait."""
        with self._changed:
            self._in_flight -= 1
            if succeeded:
                self._limit += _LIMIT_INCREASE
            elif retry_after is not None:
                self._limit = 1
                self._resume_at = max(self._resume_at or 0, time.monotonic() + retry_after)
            if self._queue:
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._in_flight + 1 <= self._limit

    def _wait_for_turn(self, ticket: tuple[int, int]) -> None:
        # A call that hangs never releases its slot, so the wait for a free slot has a limit.
        give_up_at = time.monotonic() + MAX_WAIT
        while True:
            with self._changed:
                resume_at = self._resume_at
                if resume_at is None:
                    if ticket == min(self._queue) and (self._has_room() or time.monotonic() > give_up_at):
                        self._in_flight += 1
                        return
                    self._changed.wait(_STOP_CHECK_INTERVAL)
            if resume_at is None:
                pause(0)
            else:
                self._wait_until(resume_at)
                give_up_at = time.monotonic() + MAX_WAIT

    def _wait_until(self, resume_at: float) -> None:
        pause(max(0.0, resume_at - time.monotonic()))
        with self._changed:
            if self._resume_at == resume_at:
                self._resume_at = None


def call_with_retries(attempt: Callable[[], T], retries: int, throttle: Throttle) -> tuple[T, float]:
    """Calls `attempt` until it succeeds. Returns its result, and the milliseconds of the last attempt."""
    failures = 0
    while True:
        throttle.acquire(failures)
        succeeded, retry_after = False, None
        try:
            started = time.perf_counter()
            result = attempt()
            succeeded = True
            return result, (time.perf_counter() - started) * 1000
        except TransientError as error:
            if error.overload and ENGINE_REPEATS_REFUSED.get():
                raise
            wait = choose_wait(str(error), error.retry_after, failures)
            retry_after = wait if error.rate_limited else None
            failures += 1
            if failures > retries:
                tried = f" Gave up after {failures} attempts." if retries else ""
                raise CallError(f"{error}{tried}", systemic=error.systemic) from None
        finally:
            throttle.release(succeeded=succeeded, retry_after=retry_after)
        if retry_after is None:
            pause(wait)
