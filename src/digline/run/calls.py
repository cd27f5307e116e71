"""The one door that every paid call goes through: limits, deadline, bill and breaker."""

import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from digline.core.errors import CallError
from digline.core.fields import is_amount
from digline.core.values import Usage
from digline.core.wording import shortened
from digline.run.answers import Books
from digline.run.deadline import blame, within
from digline.run.pool import Abandoned, Pool
from digline.run.results import Bill, Spend
from digline.run.secrets import scrub

_FAILURES_BEFORE_STOPPING = 3


class NotAsked(CallError):
    """A spend cap has been reached."""


class Outage(CallError):
    """A failure that every call would meet. Rows get its first words; the summary gives it once, whole."""

    def __init__(self, cause: str) -> None:
        first_words = re.split(r"[.:;] |\n", scrub(cause), maxsplit=1)[0].rstrip(".")
        super().__init__(f"{shortened(first_words, 140)} (the summary gives the cause in full)")
        self.cause = cause


class Breaker:
    """Stops the calls to one target or judge once they keep failing in the same hopeless way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row = 0
        self.cause: str | None = None

    def note(self, error: BaseException | None) -> None:
        with self._lock:
            systemic = isinstance(error, CallError) and error.systemic
            self._in_a_row = self._in_a_row + 1 if systemic else 0
            if self._in_a_row >= _FAILURES_BEFORE_STOPPING and self.cause is None:
                self.cause = str(error)


@dataclass(slots=True)
class Callee:
    who: str
    breaker: Breaker
    is_judge: bool = False
    blocking: bool = True
    """False when calling it cannot hang this thread: it is `async`, or keeps its own deadline."""


@dataclass(slots=True)
class Returned:
    value: Any
    elapsed_ms: float
    in_flight: int


@dataclass(slots=True)
class Caller:
    pool: Pool
    books: Books
    timeout: float
    wanted: Callable[[], bool]

    def call(self, callee: Callee, call: Callable[[], Any]) -> Returned:
        """Raises `CallError` for every failure but an interrupt."""
        with self.pool.slot():
            if not self.wanted():
                raise Abandoned
            if callee.breaker.cause:
                raise Outage(callee.breaker.cause)
            if refusal := self.books.admit():
                raise NotAsked(refusal)
            in_flight, started = self.pool.in_flight, time.perf_counter()
            try:
                value = within(self.timeout, call, blocking=callee.blocking)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                raise self._failed(callee, error) from None
            elapsed_ms = (time.perf_counter() - started) * 1000
            callee.breaker.note(None)
            # Billed before the slot is freed, so that the next call is admitted on the true total.
            self._charge(callee, value)
            return Returned(value, elapsed_ms, max(in_flight, self.pool.in_flight))

    def _failed(self, callee: Callee, error: BaseException) -> CallError:
        callee.breaker.note(error)
        self._charge(callee, error)
        if isinstance(error, CallError) and error.systemic:
            return Outage(str(error))
        return CallError(blame(callee.who, error, self.timeout))

    def _charge(self, callee: Callee, outcome: object) -> None:
        cost, usage = getattr(outcome, "cost_usd", None), getattr(outcome, "usage", None)
        priced = is_amount(cost)
        bill = Bill(
            calls=1,
            usd=float(cost or 0) if priced else 0.0,
            tokens=usage.total_tokens if isinstance(usage, Usage) else 0,
            unpriced=int(not priced),
        )
        self.books.charge(Spend(judges=bill) if callee.is_judge else Spend(target=bill))
