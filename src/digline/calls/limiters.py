"""The limits of a session on the calls in flight at each endpoint.

Under `auto` the coordinator has one `Limiters` for the session, so all workers and suites share a limit. At
a fixed concurrency each pool has its own.

The routes of one server share a limit too, but one of them may be down. So until a route has answered, it
also has the limiter that it would have alone, and to the server's all its refusals are those of one call.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from digline.calls.limiter import AUTO_START, Cause, EndpointKey, Limiter, Slot, SlotOutcome
from digline.calls.spend import SpendLimits
from digline.core.wording import pluralize

_TIMED_START = 4
_LONGEST_WAIT_SECONDS = 0.02
"""Nothing tells a worker that another has freed a slot."""
_CAUSES: dict[Cause, str] = {
    "refusals": "it refused calls",
    "timeouts": "its calls timed out",
    "latency": "its latency rose",
}


@dataclass(slots=True)
class _Use:
    """One run's use of an endpoint."""

    peak: int = 0
    overloads: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class _Route:
    """One of several at a server."""

    number: int
    """Stands for the first slot of all its calls. It is negative, so no slot has it."""
    limiter: Limiter = field(default_factory=lambda: Limiter(AUTO_START))
    slots: dict[int, int] = field(default_factory=dict)
    """The number of each slot that is out, by that of the server's."""


class Limiters:
    """Gives out slots. `fixed` is the limit, unless it is `auto`'s to find within what `spend` affords."""

    def __init__(self, *, fixed: int | None = None, spend: SpendLimits | None = None) -> None:
        self._fixed = fixed
        self._spend = spend
        self._lock = threading.RLock()
        self._limiters: dict[EndpointKey, Limiter] = {}
        self._routes: dict[str, _Route] = {}
        self._holders: dict[tuple[EndpointKey, int], tuple[str, _Use, _Route | None]] = {}
        """The worker that has each slot, the run's use that it is for, and its route if that is in doubt."""
        self._uses: dict[int, dict[EndpointKey, _Use]] = defaultdict(lambda: defaultdict(_Use))
        """By the run's index."""

    def take_slot(self, worker: str, index: int, endpoint: EndpointKey) -> Slot:
        """Gives leave to call an endpoint, or says when to ask again."""
        with self._lock:
            if endpoint not in self._limiters:
                self._limiters[endpoint] = self._make_limiter(endpoint)
            limiter = self._limiters[endpoint]
            uses = self._uses[index]
            use = uses[endpoint]
            now = time.monotonic()
            route = self._find_doubtful_route(endpoint.route)
            if wait := (route and route.limiter.find_wait(now)) or limiter.find_wait(now):
                return Slot(wait=min(wait, _LONGEST_WAIT_SECONDS), limit=limiter.limit)
            # Near a cap, the endpoints divide the first limit, so that answers are still judged.
            is_extra = max(len(self._holders), limiter.in_flight * len(uses)) >= AUTO_START
            if is_extra and self._spend and not self._spend.affords(len(self._holders) + 1):
                return Slot(wait=_LONGEST_WAIT_SECONDS, limit=limiter.limit)
            slot = limiter.acquire(now)
            self._holders[endpoint, slot.number] = worker, use, route
            use.peak = max(use.peak, limiter.in_flight)
            if route:
                own = route.limiter.acquire(now)
                route.slots[slot.number] = own.number
                if own.limit == 1:
                    return replace(own, number=slot.number, delay=slot.delay)
            return slot

    def _find_doubtful_route(self, address: str) -> _Route | None:
        if not address:
            return None
        if address not in self._routes:
            self._routes[address] = _Route(-1 - len(self._routes))
        route = self._routes[address]
        return None if route.limiter.has_answered else route

    def _make_limiter(self, endpoint: EndpointKey) -> Limiter:
        if self._fixed:
            return Limiter(self._fixed, is_fixed=True)
        if endpoint.is_timed:
            return Limiter(_TIMED_START, is_paced=True)
        limiter = Limiter(AUTO_START)
        if endpoint.first_calls < AUTO_START:
            limiter.shorten_first_round(endpoint.first_calls)
        return limiter

    def give_back_slot(self, endpoint: EndpointKey, outcome: SlotOutcome) -> None:
        with self._lock:
            holder = self._holders.pop((endpoint, outcome.number), None)
            if holder is None:
                return  # Its worker was given up on.
            _, use, route = holder
            if route:
                route.limiter.release(
                    replace(outcome, number=route.slots.pop(outcome.number)), time.monotonic()
                )
                if not route.limiter.has_answered:
                    outcome = replace(outcome, first_number=route.number, has_given_up=False)
            if outcome.seconds is None and outcome.overload:
                use.overloads[outcome.overload] += 1
            self._limiters[endpoint].release(outcome, time.monotonic())

    def abandon(self, worker: str) -> None:
        """Frees the slots of a worker that crashed or was interrupted."""
        with self._lock:
            for (endpoint, number), (holder, *_) in list(self._holders.items()):
                if holder == worker:
                    self.give_back_slot(endpoint, SlotOutcome(number))

    def describe(self, index: int) -> Iterator[str]:
        """Says, for each endpoint that held a run back, where its limit settled and why."""
        for endpoint, use in self._uses[index].items():
            limiter = self._limiters[endpoint]
            who = f"the {endpoint.role}"
            if endpoint.name:
                who += f" `{endpoint.name}`"
            subject = f"Concurrency for {who}"
            if limiter.cause:
                yield f"{subject} settled at {limiter.settled}: above that {_CAUSES[limiter.cause]}."
            elif count := use.overloads["refusals"]:
                yield f"{subject} reached {use.peak}. It turned away {pluralize(count, 'attempt')}."
            if count := use.overloads["timeouts"]:
                fix = "If it queues calls, give `concurrency` a number."
                yield f"{pluralize(count, 'call')} to {who} timed out. {fix}"
