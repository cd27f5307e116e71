"""The clock of deadlines and latencies. It stops while a debugger waits at its prompt."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SHORTEST_WAIT_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 1e6  # Timers refuse much more.


class Clock:
    def __init__(self) -> None:
        self._pausing = threading.RLock()
        self._state: tuple[float, float | None] = 0.0, None
        """The seconds left out so far, and the time shown while paused. One value, so no reader locks."""

    @property
    def is_paused(self) -> bool:
        return self._state[1] is not None

    def now(self) -> float:
        """Returns seconds since some fixed moment, without the pauses."""
        left_out, stopped_at = self._state
        return time.perf_counter() - left_out if stopped_at is None else stopped_at

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Stops the clock while active. Threads take turns."""
        with self._pausing:
            was_paused, stopped_at = self.is_paused, self.now()
            try:
                self._state = 0.0, stopped_at
                yield
            finally:
                if not was_paused:
                    self._state = time.perf_counter() - stopped_at, None

    def wait_while_paused(self) -> None:
        """Returns once no other thread has the clock paused."""
        with self._pausing:
            pass

    def time_until(self, deadline: float) -> float:
        """Returns how long to wait before looking again, or 0 once the deadline has passed."""
        left = deadline - self.now()
        return min(max(left, _SHORTEST_WAIT_SECONDS if self.is_paused else 0), _LONGEST_WAIT_SECONDS)

    def wait_until(self, deadline: float, wait: Callable[[float], object]) -> bool:
        """Calls `wait` with a timeout until it returns true. Returns False if the deadline comes first."""
        while not wait(left := self.time_until(deadline)):
            if not left:
                return False
        return True


CLOCK = Clock()
