"""Finds how many calls one endpoint takes at once, from its latencies and its refusals.

Calls are measured in rounds of about as many as the limit. While a round's median latency is that of the
reference, the limit grows. A rise means that calls wait in the server's queue, so the limit is divided by the
rise. Refusals and timeouts set it to the calls that the server did take. Then it rests, for longer each
time, and tries a little more.

Nothing here waits or reads a clock, and its owner's lock guards it.
"""

import math
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

MOST_CALLS = 256

_FASTEST_GROWTH = 4.0
_GROWTH_AFTER_REST = 1.25
_SLOWEST_GROWTH = 1.05
_TOLERATED_RISE = 1.5
_TOLERATED_RISE_NEAR_QUEUE = 1.15
_CLEAR_FALL = 1.25
_FIRST_REST = 2
_FIRST_PACED_REST = 16
# Paced calls fill a queue gradually, so a rise shows a round late, after the next growth.
_PACED_SHARE_OF_HEADROOM = 0.4
_FEWEST_IN_ROUND = 16
_MOST_TURNS_IN_ROUND = 4
_SHARE_AWAITED = 0.75
"""A round ends when this share of its calls has, so that a slow call does not hold up the growth."""
_REFERENCE_CALLS = 64
_NOISE = 3 * 1.86
"""Three standard errors of the median of n values, in median absolute deviations over the root of n."""
_SHORTEST_SECONDS = 0.005

Cause = Literal["refusals", "timeouts", "latency", "headroom", "most"]


@dataclass(slots=True)
class _Round:
    limit: int
    running: dict[int, float] = field(default_factory=dict)
    """When each of its unfinished calls began, by number."""
    latencies: list[float] = field(default_factory=list)
    headroom: float = math.inf
    was_full: bool = False
    """A call had to wait, so a higher limit would have been used."""

    @property
    def size(self) -> int:
        return max(self.limit, min(_FEWEST_IN_ROUND, self.limit * _MOST_TURNS_IN_ROUND))

    @property
    def latency(self) -> float:
        return median(self.latencies)

    def list_deviations(self) -> list[float]:
        typical = self.latency
        return [abs(math.log(each / typical)) for each in self.latencies]

    def find_noise(self, other: "_Round") -> float:
        """Returns the factor by which another round's latency may differ from this one's by chance."""
        # A queue spreads the other round's latencies, so they count only while these are few.
        is_enough = len(self.latencies) >= _REFERENCE_CALLS / 2
        deviation = median(self.list_deviations() + ([] if is_enough else other.list_deviations()))
        return math.exp(_NOISE * deviation * math.sqrt(1 / len(self.latencies) + 1 / len(other.latencies)))


class AutoLimit:
    """The limit of one endpoint.

    `paced` is for calls whose latency is checked. It spaces them evenly, so that one too many waits for a
    fraction of a call and not for a whole one, and it tolerates no rise.
    """

    def __init__(self, start: int, *, paced: bool = False) -> None:
        self.in_flight = 0
        self.settled = start
        """The limit without a growth that is still being tried."""
        self.cause: Cause | None = None
        """What keeps it from growing, if anything."""
        self.has_answered = False
        """It has answered a call, and has not since refused one that was alone."""
        self._paced = paced
        self._started = 0
        self._next_start = 0.0
        self._round = _Round(start)
        self._reference: _Round | None = None
        """The latencies without a queue, as far as is known, and the lowest limit that they were seen at."""
        self._is_trying_lower = False
        self._overloaded: dict[int, int] = {}
        """For the latest attempts that the server was too busy for, the number of the call's first."""
        self._growth = _FASTEST_GROWTH
        self._first_rest = _FIRST_PACED_REST if paced else _FIRST_REST
        self._rest, self._next_rest, self._rested_at = 0, self._first_rest, 0

    @property
    def limit(self) -> int:
        return self._round.limit

    def find_wait(self, now: float) -> float:
        """Returns the seconds until a call may start, which are infinite until one ends."""
        wait = math.inf if self.in_flight >= self.limit else max(0.0, self._next_start - now)
        self._round.was_full |= wait > 0
        return wait

    def start(self, now: float) -> int:
        """Counts a call, and returns its number. `finish`, `overload` or `drop` must follow."""
        self._started += 1
        self.in_flight += 1
        current = self._round
        if len(current.running) + len(current.latencies) < current.size:
            current.running[self._started] = now
        if self._paced and self._reference:
            gap = self._reference.latency / self.limit / _SLOWEST_GROWTH
            self._next_start = max(self._next_start + gap, now + gap / 2)  # A late start is made up for.
        return self._started

    def drop(self, number: int) -> None:
        """Ends a call that tells nothing of the load: it failed, or was not made."""
        self.in_flight -= 1
        self._round.running.pop(number, None)
        self._next_start = 0.0

    def overload(self, number: int, first_number: int, cause: Cause) -> None:
        """Ends an attempt that the server was too busy for. `first_number` is of that call's first."""
        self.drop(number)
        self.has_answered &= self.limit > 1  # Alone, a call keeps its slot until it is given up.
        recent = self._overloaded
        recent[number] = first_number
        if len(recent) > MOST_CALLS:
            del recent[next(iter(recent))]
        # A server also fails the odd call, or one case, whatever the load. A full one fails the next too.
        if any(recent.get(each, first_number) != first_number for each in (number - 1, number + 1)):
            self._is_trying_lower = False
            self._round = _Round(self._back_off(min(self.limit, self.in_flight), cause))

    def finish(self, number: int, now: float, seconds: float, headroom: float) -> None:
        """Ends a call that was answered. It could have taken `headroom` times as long without harm."""
        self.in_flight -= 1
        self.has_answered = True
        current = self._round
        if current.running.pop(number, None) is None:
            return
        current.latencies.append(max(seconds, _SHORTEST_SECONDS))
        current.headroom = min(current.headroom, headroom)
        if len(current.latencies) >= current.size * _SHARE_AWAITED:
            typical = current.latency
            current.latencies += [now - each for each in current.running.values() if now - each > typical]
            self._round = _Round(self._choose_limit(current))

    def _choose_limit(self, ended: _Round) -> int:
        reference = self._reference = self._reference or ended
        rise, noise = ended.latency / reference.latency, reference.find_noise(ended)
        if self._is_trying_lower:
            self._is_trying_lower = False
            if rise >= 1 / max(noise, _CLEAR_FALL):
                return reference.limit
            self._back_off(ended.limit, "latency")
            return self._try_lower(ended)
        unpaced = _TOLERATED_RISE_NEAR_QUEUE if self.cause == "latency" else _TOLERATED_RISE
        tolerated = max(noise, _SLOWEST_GROWTH if self._paced else unpaced)
        if rise > tolerated and ended.limit <= reference.limit:
            # Either the calls are slower now whatever the load, or the reference was queued too.
            self._rest, self._growth = 0, 2
            return self._try_lower(ended)
        if rise > tolerated:
            held = self.settled if self.settled < ended.limit else 1
            return self._back_off(max(reference.limit, held, round(ended.limit / rise)), "latency")
        if rise < 1 / tolerated:
            reference.latencies = ended.latencies
        elif ended is not reference and rise <= noise and len(reference.latencies) < _REFERENCE_CALLS:
            reference.latencies += ended.latencies
        return self._grow(ended)

    def _try_lower(self, ended: _Round) -> int:
        self._reference, self._is_trying_lower = ended, ended.limit > 1
        return max(1, ended.limit // 2)

    def _back_off(self, limit: int, cause: Cause) -> int:
        if not self._rest:
            self._rest, self._next_rest = self._next_rest, self._next_rest * 2
        self.cause, self._growth = cause, _GROWTH_AFTER_REST
        self.settled = self._rested_at = max(1, limit)
        return self.settled

    def _grow(self, ended: _Round) -> int:
        self.settled = limit = ended.limit
        if limit > self._rested_at * 2:  # Whatever held it back has passed.
            self._next_rest, self.cause = self._first_rest, None
        if self._rest or not ended.was_full:
            self._rest = max(0, self._rest - 1)
            return limit
        # Were every added call to wait in a queue, latency would rise by as much as the limit.
        safe = max(ended.headroom ** (_PACED_SHARE_OF_HEADROOM if self._paced else 1), _SLOWEST_GROWTH)
        growth, self._growth = min(self._growth, safe), min(self._growth**2, _FASTEST_GROWTH)
        if self.cause is None:
            self.cause = "most" if limit == MOST_CALLS else "headroom" if safe < _FASTEST_GROWTH else None
        return min(math.ceil(limit * growth), MOST_CALLS)
