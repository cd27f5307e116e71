"""The session's limits under `concurrency = "auto"`, one for each endpoint. The coordinator holds them.

A worker takes a slot before each call and gives it back with what came of it, so all workers share a limit.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from digline.core.wording import pluralize
from digline.engine.auto_limit import MOST_CALLS, AutoLimit, Cause
from digline.engine.limits import SpendLimits
from digline.engine.settings import DEFAULT_CONCURRENCY

_TIMED_START = 4
_LONGEST_WAIT_SECONDS = 0.02
"""Nothing tells a worker that another has freed a slot."""
_CAUSES: dict[Cause, str] = {
    "refusals": "above that it refused calls (429 or 503)",
    "timeouts": "above that its calls timed out",
    "latency": "above that its latency rose",
    "headroom": "it was still growing, slowly, to stay clear of a latency budget or the timeout",
    "most": "that is the most",
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    role: Literal["target", "judge", "embedder"]
    key: str = ""
    """Tells it from others in that role. It may hold a URL, so it is never shown."""
    name: str = ""
    is_timed: bool = False
    """A latency budget applies to its calls."""


@dataclass(slots=True)
class Slot:
    """Leave to make one call, and what came of it."""

    number: int = 0
    """0 if it was not given, or the limit is a fixed one."""
    wait: float = 0.0
    """If it was not given, the seconds after which to ask again."""
    limit: int = 0
    has_answered: bool = False
    over_budget: str | None = None
    """Set once the dollar cap is reached."""
    seconds: float | None = None
    """How long the call took, if it was answered."""
    headroom: float = MOST_CALLS
    overload: Literal["refusals", "timeouts"] | None = None
    first_number: int = 0
    """That of the call's first slot, if it had an earlier one."""

    @property
    def is_auto(self) -> bool:
        return self.limit > 0


@dataclass(slots=True)
class _Use:
    """One run's use of an endpoint."""

    peak: int = 0
    was_capped: bool = False
    overloads: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class EndpointLimits:
    """Not thread-safe: the coordinator's lock guards it."""

    spend: SpendLimits
    _limits: dict[Endpoint, AutoLimit] = field(default_factory=dict)
    _holders: dict[tuple[Endpoint, int], tuple[str, _Use]] = field(default_factory=dict)
    """The worker that has each slot, and the run that it is for."""
    _uses: dict[int, dict[Endpoint, _Use]] = field(default_factory=dict)
    """By the run's index."""

    def take(self, worker: str, index: int, endpoint: Endpoint) -> Slot:
        if endpoint not in self._limits:
            start = _TIMED_START if endpoint.is_timed else DEFAULT_CONCURRENCY
            self._limits[endpoint] = AutoLimit(start, paced=endpoint.is_timed)
        limit, uses, now = self._limits[endpoint], self._uses.setdefault(index, {}), time.monotonic()
        use = uses.setdefault(endpoint, _Use())
        # Near the cap, the endpoints divide the default, so that answers are still judged.
        is_extra = max(len(self._holders), limit.in_flight * len(uses)) >= DEFAULT_CONCURRENCY
        wait = limit.find_wait(now)
        if not wait and is_extra and not self.spend.affords(len(self._holders) + 1):
            use.was_capped, wait = use.was_capped or self.spend.dearest is not None, math.inf
        if wait:
            return Slot(wait=min(wait, _LONGEST_WAIT_SECONDS), limit=limit.limit)
        number = limit.start(now)
        self._holders[endpoint, number], use.peak = (worker, use), max(use.peak, limit.in_flight)
        return Slot(number, 0.0, limit.limit, limit.has_answered, self.spend.check_usd())

    def give_back(self, endpoint: Endpoint, slot: Slot) -> None:
        if (holder := self._holders.pop((endpoint, slot.number), None)) is None:
            return  # Its worker was given up on.
        limit = self._limits[endpoint]
        if slot.seconds is not None:
            limit.finish(slot.number, time.monotonic(), slot.seconds, slot.headroom)
        elif slot.overload:
            holder[1].overloads[slot.overload] += 1
            limit.overload(slot.number, slot.first_number or slot.number, slot.overload)
        else:
            limit.drop(slot.number)

    def abandon(self, worker: str) -> None:
        for endpoint, number in [key for key, (holder, _) in self._holders.items() if holder == worker]:
            self.give_back(endpoint, Slot(number))

    def describe(self, index: int) -> Iterator[str]:
        """Says, for each endpoint of a run, where its limit settled and why."""
        for endpoint, use in self._uses.get(index, {}).items():
            who = f"the {endpoint.role}" + (f" `{endpoint.name}`" if endpoint.name else "")
            yield f"Concurrency for {who} {_explain(self._limits[endpoint], use)}."
            if count := use.overloads["timeouts"]:
                fix = "If it queues calls, give `concurrency` a number."
                yield f"{pluralize(count, 'call')} to {who} timed out. {fix}"


def _explain(limit: AutoLimit, use: _Use) -> str:
    if limit.cause in ("refusals", "timeouts", "latency"):
        return f"settled at {limit.settled}: {_CAUSES[limit.cause]}"
    if use.was_capped:
        why = "near --digline-max-usd it is held lower"
    elif limit.cause and use.peak >= limit.settled:
        why = _CAUSES[limit.cause]
    else:
        why = "that was enough for its calls"
    count = use.overloads["refusals"]
    refused = f". It answered 429 or 503 to {pluralize(count, 'attempt')}" if count else ""
    return f"reached {use.peak}: {why}{refused}"
