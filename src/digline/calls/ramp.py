"""Keeps suites that overlap from filling a queue that none of them would fill alone.

Nothing is known of a server before it answers, so they start with no more calls than the largest would.
Each answer then shows how many calls ended while it took, and so how many can end within a timeout.
Nobody can tell which server a function calls, so all the functions in one role count as one endpoint.
"""

import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict

from digline.calls.endpoint import Endpoint
from digline.calls.limiter import AUTO_START

_SHARE_OF_TIMEOUT = 0.75


class Ramp:
    """A bound on the calls in flight, beside the limiters'. `cases` is the number in the largest suite."""

    def __init__(self, cases: int) -> None:
        self.start = min(max(cases, 2), AUTO_START)  # Suites of one case overlap too.
        self._lock = threading.Lock()
        self._in_flight: Counter[object] = Counter()
        self._room: dict[object, float] = {}
        self._answered_at: dict[object, list[float]] = defaultdict(list)

    def enter(self, endpoint: Endpoint) -> bool:
        """Counts a call in, if there is room. `leave` must then follow."""
        server = _name_server(endpoint)
        with self._lock:
            if self._in_flight[server] + 1 > max(self.start, self._room.get(server, 0)):
                return False
            self._in_flight[server] += 1
            return True

    def leave(self, endpoint: Endpoint, seconds: float | None = None) -> None:
        """`seconds` is how long the call took, if it was answered."""
        server = _name_server(endpoint)
        with self._lock:
            self._in_flight[server] -= 1
            if seconds:
                times = self._answered_at[server]
                times.append(time.monotonic())
                # The answer that made room for this call ended just before it began, and must not count.
                ended = len(times) - bisect_left(times, times[-1] - seconds * 0.9)
                self._room[server] = ended / seconds * endpoint.longest_attempt * _SHARE_OF_TIMEOUT


def _name_server(endpoint: Endpoint) -> object:
    return endpoint.key.role if endpoint.is_function else endpoint.key
