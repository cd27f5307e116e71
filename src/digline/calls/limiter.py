"""Finds how many calls one endpoint takes at once, from its latencies and its refusals.

Calls are measured in rounds of about as many as the limit. While a round's median latency is that of the
reference, the limit grows. A rise means that calls wait in the server's queue, so the limit is divided by the
rise. Refusals and timeouts set it to the calls that the server did take. Then it rests, for longer each
time, and tries a little more. Where a refusal may cost a case its answer, the first one ends that search.

A fixed limit works the same way, but starts at its ceiling and heeds only refusals and timeouts.

Nothing here waits or reads a clock, and its owner's lock guards it.
"""

import math
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

AUTO_START = 16
MOST_CALLS = 256

_FASTEST_GROWTH = 4.0
_GROWTH_AFTER_REST = 1.25
_SLOWEST_GROWTH = 1.05
_TOLERATED_RISE = 1.5
_TOLERATED_RISE_NEAR_QUEUE = 1.15
_CLEAR_FALL = 1.25
_EVEN_SPREAD = 1.25
_QUEUED_SPREAD = 5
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
_HUNG_SECONDS = 60

Cause = Literal["refusals", "timeouts", "latency"]


@dataclass(frozen=True, slots=True)
class EndpointKey:
    """Names what is called. Calls with equal keys share a limiter."""

    role: Literal["target", "judge", "embedder", "simulator"]
    address: str = ""
    """Tells it from others in that role. It may hold a URL, so it is never shown."""
    name: str = ""
    is_timed: bool = False
    """A latency budget applies to its calls."""
    route: str = field(default="", compare=False)
    """Its own address, where it shares that of another route of its server."""
    first_calls: int = field(default=AUTO_START, compare=False)
    """The most calls that will be made before one is answered."""


@dataclass(slots=True)
class Slot:
    """Leave to make one call, with the state of its endpoint at that moment."""

    number: int = 0
    """0 if it was not given."""
    wait: float = 0.0
    """If it was not given, the seconds after which to ask again."""
    limit: int = 0
    answers: int = 0
    """How many calls the endpoint has answered."""
    has_answered: bool = False
    delay: float = 0.0
    """What is left of a wait that the server asked of an earlier call."""
    has_given_up: bool = False
    """A call has waited for it in vain, and none was answered since."""


@dataclass(slots=True)
class SlotOutcome:
    """What came of a slot. With only its number, the call failed or was not made, whatever the load."""

    number: int
    first_number: int = 0
    """That of the same call's first slot."""
    seconds: float | None = None
    """How long the attempt took, if it was answered."""
    headroom: float = MOST_CALLS
    """How many times as long it could have taken without harm."""
    overload: Literal["refusals", "timeouts"] | None = None
    """How the server showed that it was too busy."""
    retry_after: float | None = None
    """The seconds that a 429 asked to wait."""
    is_costly: bool = False
    """The call is not retried for as long as the server is busy, so that must not be provoked again."""
    has_given_up: bool = False
    """The server was busy for as long as the call could wait."""


@dataclass(slots=True)
class _Round:
    """The calls that are measured at one limit."""

    limit: int
    running: dict[int, float] = field(default_factory=dict)
    """When each of its unfinished calls began, by number."""
    latencies: list[float] = field(default_factory=list)
    headroom: float = math.inf
    was_full: bool = False
    """A call had to wait, so a higher limit would have been used."""
    held_to: int = 0
    """Its size, if something else keeps its calls below the limit."""

    @property
    def size(self) -> int:
        return self.held_to or max(self.limit, min(_FEWEST_IN_ROUND, self.limit * _MOST_TURNS_IN_ROUND))

    @property
    def latency(self) -> float:
        return median(self.latencies)

    def list_deviations(self) -> list[float]:
        typical = self.latency
        return [abs(math.log(latency / typical)) for latency in self.latencies]

    def find_noise(self, later: "_Round") -> float:
        """Returns the factor by which a later round's latency may differ from this one's by chance."""
        # A queue spreads the later round's latencies, so they count only while these are few.
        deviations = self.list_deviations()
        if len(self.latencies) < _REFERENCE_CALLS / 2:
            deviations += later.list_deviations()
        spread = math.sqrt(1 / len(self.latencies) + 1 / len(later.latencies))
        return math.exp(_NOISE * median(deviations) * spread)


class Limiter:
    """The limit of one endpoint.

    `is_paced` is for calls whose latency is checked. It spaces them evenly, so that one too many waits for a
    fraction of a call and not for a whole one, and it tolerates no rise.
    """

    def __init__(self, start: int, *, is_fixed: bool = False, is_paced: bool = False) -> None:
        self.in_flight = 0
        self.settled = start
        """The limit without a growth that is still being tried."""
        self.cause: Cause | None = None
        """What keeps it from growing, if anything."""
        self.has_answered = False
        """It has answered a call, and no call has given up on it since."""
        self._has_given_up = False
        self._timeouts_in_a_row = 0
        self._heeds_headroom = not is_fixed
        self._is_fixed = is_fixed
        self._is_paced = is_paced
        self._start = start
        self._ceiling = start if is_fixed else MOST_CALLS
        self._started = 0
        self._answers = 0
        self._last_start = 0.0
        self._next_start = 0.0
        self._closed_until = 0.0
        """When the wait ends that the server asked for as it refused the only call."""
        self._round = _Round(start)
        self._reference: _Round | None = None
        """The latencies without a queue, as far as is known, and the lowest limit that they were seen at."""
        self._is_trying_lower = False
        self._overloaded: dict[int, int] = {}
        """For the latest attempts that the server was too busy for, the number of the call's first."""
        self._growth = _FASTEST_GROWTH
        self._first_rest = _FIRST_PACED_REST if is_paced else _FIRST_REST
        self._rest = 0
        """The rounds that are left until it may grow again."""
        self._next_rest = self._first_rest
        self._rested_at = 0
        """The limit that it last backed off to."""

    @property
    def limit(self) -> int:
        return self._round.limit

    def shorten_first_round(self, calls: int) -> None:
        """Lets the limit grow after so few answers, since further calls are waiting for those."""
        self._round = _Round(self.limit, was_full=True, held_to=calls)

    def find_wait(self, now: float) -> float:
        """Returns the seconds until a call may start, which are infinite until one ends."""
        # A call that the user's code makes itself has no deadline, and may never give its slot back.
        may_be_hung = self._is_fixed and now - self._last_start > _HUNG_SECONDS
        if self.in_flight >= self.limit and not may_be_hung:
            wait = math.inf
        else:
            wait = max(0.0, self._next_start - now)
        if wait:
            self._round.was_full = True
        return wait

    def acquire(self, now: float) -> Slot:
        """Gives a slot, once `find_wait` has returned 0. `release` must follow."""
        self._started += 1
        self._last_start = now
        self.in_flight += 1
        current = self._round
        if len(current.running) + len(current.latencies) < current.size:
            current.running[self._started] = now
        if self._is_paced and self._reference:
            gap = self._reference.latency / self.limit / _SLOWEST_GROWTH
            self._next_start = max(self._next_start + gap, now + gap / 2)  # A late start is made up for.
        return Slot(
            self._started,
            limit=self.limit,
            answers=self._answers,
            has_answered=self.has_answered,
            has_given_up=self._has_given_up,
            delay=max(0.0, self._closed_until - now),
        )

    def release(self, outcome: SlotOutcome, now: float) -> None:
        """Frees a slot, and adjusts the limit to what came of it."""
        self.in_flight -= 1
        if outcome.seconds is not None:
            self._note_answer(outcome.number, now, outcome.seconds, outcome.headroom)
            return
        self._round.running.pop(outcome.number, None)
        self._next_start = 0.0
        if outcome.has_given_up:
            self.has_answered = False
            self._has_given_up = True
        if outcome.retry_after and not self.in_flight:
            self._closed_until = now + outcome.retry_after
        if outcome.overload == "timeouts":
            self._timeouts_in_a_row += 1
            # A server that hangs has no queue to drain, and one call at a time would only take longer.
            if not self._answers or self._timeouts_in_a_row > 2 * self._start:
                self._round = _Round(self._start)
                return
        if outcome.is_costly:
            self._stop_growing()
        if outcome.overload:
            self._note_overload(outcome.number, outcome.first_number, outcome.overload)

    def _stop_growing(self) -> None:
        """Falls back for good to a limit that has held. One refusal is no reason to go below the start."""
        self._ceiling = max(self._start, min(self._ceiling, self.settled, self.in_flight))
        if self.limit > self._ceiling:
            self._is_trying_lower = False
            self._round = _Round(self._back_off(self._ceiling, "refusals"))

    def _note_overload(self, number: int, first_number: int, cause: Cause) -> None:
        recent = self._overloaded
        recent[number] = first_number
        if len(recent) > MOST_CALLS:
            del recent[next(iter(recent))]
        # A server also fails the odd call, or one case, whatever the load. A full one fails the next too.
        neighbours = (number - 1, number + 1)
        if any(recent.get(neighbour, first_number) != first_number for neighbour in neighbours):
            self._is_trying_lower = False
            self._heeds_headroom |= cause == "timeouts"
            self._round = _Round(self._back_off(min(self.limit, self.in_flight), cause))

    def _note_answer(self, number: int, now: float, seconds: float, headroom: float) -> None:
        self.has_answered = True
        self._has_given_up = False
        self._timeouts_in_a_row = 0
        self._answers += 1
        self._closed_until = 0.0
        current = self._round
        if current.running.pop(number, None) is None:
            return
        current.latencies.append(max(seconds, _SHORTEST_SECONDS))
        if self._heeds_headroom:
            current.headroom = min(current.headroom, headroom)
        if len(current.latencies) >= current.size * _SHARE_AWAITED:
            typical = current.latency
            for began in current.running.values():
                if now - began > typical:  # It will take at least this long.
                    current.latencies.append(now - began)
            self._round = _Round(self._choose_limit(current))

    def _choose_limit(self, ended: _Round) -> int:
        """Returns the limit for the round after this one."""
        if self._is_fixed:
            return self._grow(ended)
        if self._reference is None:
            self._reference = ended
            if not self.cause:
                self._choose_first_step(ended)
        reference = self._reference
        rise = ended.latency / reference.latency
        noise = reference.find_noise(ended)
        if self._is_trying_lower:
            self._is_trying_lower = False
            if rise >= 1 / max(noise, _CLEAR_FALL):
                return min(reference.limit, self._ceiling)
            self._back_off(ended.limit, "latency")
            return self._try_lower(ended)
        tolerated = max(noise, self._get_tolerated_rise())
        if rise > tolerated and ended.limit <= reference.limit:
            # Either the calls are slower now whatever the load, or the reference was queued too.
            self._rest = 0
            self._growth = 2
            return self._try_lower(ended)
        if rise > tolerated:
            held = self.settled if self.settled < ended.limit else 1
            return self._back_off(max(reference.limit, held, round(ended.limit / rise)), "latency")
        if rise < 1 / tolerated:
            reference.latencies = ended.latencies
        elif ended is not reference and rise <= noise and len(reference.latencies) < _REFERENCE_CALLS:
            reference.latencies += ended.latencies
        return self._grow(ended)

    def _choose_first_step(self, first: _Round) -> None:
        """The first calls start together, so a queue spreads their latencies, and even ones rule it out."""
        spread = first.latency / min(first.latencies)
        if spread < _EVEN_SPREAD:
            self._growth = MOST_CALLS
        elif spread > _QUEUED_SPREAD:
            self._growth = _GROWTH_AFTER_REST

    def _get_tolerated_rise(self) -> float:
        if self._is_paced:
            return _SLOWEST_GROWTH
        if self.cause == "latency":
            return _TOLERATED_RISE_NEAR_QUEUE
        return _TOLERATED_RISE

    def _try_lower(self, ended: _Round) -> int:
        """Halves the limit for one round, to see whether latency falls with it."""
        self._reference = ended
        self._is_trying_lower = ended.limit > 1
        return max(1, ended.limit // 2)

    def _back_off(self, limit: int, cause: Cause) -> int:
        """Settles at a lower limit, and starts a rest."""
        if not self._rest:
            self._rest = self._next_rest
            self._next_rest *= 2
        self.cause = cause
        self._growth = _GROWTH_AFTER_REST
        self.settled = max(1, min(limit, self._ceiling))
        self._rested_at = self.settled
        return self.settled

    def _grow(self, ended: _Round) -> int:
        """Returns a higher limit to try, unless it is resting or this one was enough."""
        limit = ended.limit
        self.settled = limit
        if limit > self._rested_at * 2 or (self._is_fixed and limit == self._ceiling):
            # Whatever held it back has passed.
            self._next_rest = self._first_rest
            self.cause = None
        if self._rest or not ended.was_full:
            self._rest = max(0, self._rest - 1)
            return limit
        # Were every added call to wait in a queue, latency would rise by as much as the limit.
        share = _PACED_SHARE_OF_HEADROOM if self._is_paced else 1
        safe = ended.headroom**share
        if self._is_paced or limit < self._start:
            safe = max(safe, _SLOWEST_GROWTH)
        growth = min(self._growth, safe)
        self._growth = min(self._growth**2, _FASTEST_GROWTH)
        return min(math.ceil(limit * growth), self._ceiling)
