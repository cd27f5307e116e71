"""Slows down every caller of an endpoint once it has answered 429."""

import itertools
import math
import threading
import time

from digline.run.stopping import pause

LONGEST_WAIT = 60.0
_WIDENING = 0.5
_STOP_CHECK_INTERVAL = 0.1


class Throttle:
    """After a 429 all callers wait, then go on one at a time, and widen again with each success.

    Calls that were refused most often go first. Without that order, a burst after each wait
    would use up their retries although the endpoint is making progress.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._width = math.inf
        self._in_flight = 0
        self._resume_at: float | None = None
        self._queue: list[tuple[int, int]] = []
        self._arrivals = itertools.count()

    def enter(self, failures: int) -> None:
        """Wait for this call's turn. `leave` must follow."""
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

    def leave(self, *, succeeded: bool, hold: float | None = None) -> None:
        """`hold` is the wait, in seconds, that a 429 asked for."""
        with self._changed:
            self._in_flight -= 1
            if succeeded:
                self._width += _WIDENING
            elif hold is not None:
                self._width = 1
                self._resume_at = max(self._resume_at or 0, time.monotonic() + hold)
            if self._queue:
                self._changed.notify_all()

    def _has_room(self) -> bool:
        return self._in_flight + 1 <= self._width

    def _wait_for_turn(self, ticket: tuple[int, int]) -> None:
        # A call that hangs keeps its place for good, so nobody waits for room for ever.
        give_up_at = time.monotonic() + LONGEST_WAIT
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
                self._sit_out(resume_at)
                give_up_at = time.monotonic() + LONGEST_WAIT

    def _sit_out(self, resume_at: float) -> None:
        pause(max(0.0, resume_at - time.monotonic()))
        with self._changed:
            if self._resume_at == resume_at:
                self._resume_at = None
