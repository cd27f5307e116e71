"""Counts every attempt before it is sent, and holds a session to its caps.

An attempt opens a `Tab`, which has `SpendLimits` admit it and then counts it as unfinished. When it ends, the
tab is settled with what it cost. So an attempt that is abandoned has been counted all the same.

Under a dollar cap, an attempt in flight is taken to cost as much as the dearest of its kind so far, and the
next waits while that could reach the cap. A first price may mislead, so no more of a kind are in flight than
have shown one. An attempt that fails with no cost is free only if the server is known to have declined it.
Any other is charged as the dearest, and since that is only a guess, a few of them stop the run.

Work that has begun comes before new work. A sample holds room for its turns and its judges until it is
scored, and the next waits while the caps may not have room for both.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from digline.calls.errors import read_attribute
from digline.core.calls import CallError, SpendLimitReached
from digline.core.fields import is_amount
from digline.core.values import Usage
from digline.core.wording import pluralize
from digline.run.results import CallStats, Spend

Billing = Literal["reported", "declined", "partial", "unknown"]
"""What is known of an attempt's cost. `partial` is a function that a server's refusal ended on its way."""

_DEARER = 2
"""A call is taken to cost up to so many times the dearest so far."""
_SHARE_AT_RISK = 0.1
"""Of a cap on calls, what `auto` may have in flight. Refused attempts count against that cap too."""
_LATE_SECONDS = 10
_MOST_UNKNOWN = 3
_REPORTED_PER_UNKNOWN = 10
"""So many calls with a cost allow one more without, so that a long run outlasts the odd failure."""
_FREE_PER_PRICE = 10
"""So many free calls count as one price: they may be cache hits, or the model may really be free."""


@dataclass(frozen=True, slots=True)
class Admission:
    """With nothing set, the attempt may be sent."""

    refusal: str | None = None
    must_wait: bool = False
    """It depends on what the calls in flight will cost."""


@dataclass(slots=True)
class SpendLimits:
    """The caps of a session or an audit. Not thread-safe: its owner's lock guards it.

    A `kind` stands for calls that cost alike, such as those to one suite's target.
    """

    max_calls: int | None
    max_usd: float | None
    refusal: str
    """Why a call is not made, with a place for the `option` and one for its `limit`."""
    calls: int = 0
    usd: float = 0.0
    _dearest: dict[Hashable, float] = field(default_factory=dict)
    _paid: dict[Hashable, float] = field(default_factory=dict)
    _priced: Counter[Hashable] = field(default_factory=Counter)
    _free: Counter[Hashable] = field(default_factory=Counter)
    _in_flight: Counter[Hashable] = field(default_factory=Counter)
    _held: Counter[Hashable] = field(default_factory=Counter)
    """The calls of the samples that have begun, including those made already."""
    _all_ended_by: float = 0.0
    """Calls that are in flight or held after this have lost their worker."""
    _billings: Counter[Billing] = field(default_factory=Counter)

    def affords(self, calls: int) -> bool:
        """Tells whether the caps bear so many calls at once, even if all were refused or unusually dear."""
        if self.max_calls is not None and calls > self.max_calls * _SHARE_AT_RISK:
            return False
        if self.max_usd is None:
            return True
        return self.usd + calls * max(self._dearest.values(), default=math.inf) * _DEARER <= self.max_usd

    def hold_room(self, kind: Hashable, turns: int, calls: int) -> Admission:
        """Lets a sample of so many `calls` begin, of which `turns` go to the target. `free_room` follows."""
        self._forget_lost_calls()
        if self._held and not self._has_room(kind, self._held.total() + calls):
            return Admission(must_wait=True)
        if refusal := self._refuse_turns(kind, turns):
            return Admission(refusal)
        self._held[kind] += calls
        self._all_ended_by = max(self._all_ended_by, time.monotonic() + _LATE_SECONDS)
        return Admission()

    def free_room(self, kind: Hashable, calls: int) -> None:
        self._held -= Counter({kind: calls})

    def _has_room(self, kind: Hashable, calls: int) -> bool:
        if self.max_calls is not None and self.calls + calls > self.max_calls:
            return False
        if self.max_usd is None:
            return True
        if self._held[kind] and kind not in self._dearest:
            return False
        return self.usd + calls * max(self._dearest.values(), default=0.0) <= self.max_usd

    def _refuse_turns(self, kind: Hashable, turns: int) -> str | None:
        """Returns why a conversation would be cut off. A cap that is reached already is left to `admit`."""
        why = f", which has no room for {turns} more turns"
        if self.max_calls is not None and self.calls < self.max_calls < self.calls + turns:
            return self.refusal.format(option="max-calls", limit=pluralize(self.max_calls, "call") + why)
        # The mean, so that one dear call does not turn away conversations that fit.
        mean = self._paid.get(kind, 0.0) / max(1, self._priced[kind] + self._free[kind])
        before_last_turn = round(self.usd + (turns - 1) * mean, 9)
        if self.max_usd is not None and round(self.usd, 9) < self.max_usd <= before_last_turn:
            return self.refusal.format(option="max-usd", limit=f"${self.max_usd:g}{why}")
        return None

    def _forget_lost_calls(self) -> None:
        if time.monotonic() > self._all_ended_by:
            self._in_flight.clear()
            self._held.clear()

    def admit(self, kind: Hashable, timeout: float, refusal: str | None = None) -> Admission:
        """Counts one attempt, unless it may not be sent. `refusal` words that in place of its own."""
        refusal = refusal or self.refusal
        if self.max_calls is not None and self.calls >= self.max_calls:
            return Admission(refusal.format(option="max-calls", limit=pluralize(self.max_calls, "call")))
        self._forget_lost_calls()
        if self.max_usd is not None:
            limit = self._find_limit_met(self.max_usd)
            if self._in_flight and (limit or round(self._project(), 9) >= self.max_usd):
                return Admission(must_wait=True)
            if limit:
                return Admission(refusal.format(option="max-usd", limit=limit))
            if self._in_flight[kind] >= max(1, self._priced[kind] + self._free[kind] // _FREE_PER_PRICE):
                return Admission(must_wait=True)
            self._in_flight[kind] += 1
        self._all_ended_by = max(self._all_ended_by, time.monotonic() + timeout + _LATE_SECONDS)
        self.calls += 1
        return Admission()

    def _find_limit_met(self, max_usd: float) -> str | None:
        unknown = self._billings["unknown"]
        is_blind = unknown >= _MOST_UNKNOWN + self._billings["reported"] // _REPORTED_PER_UNKNOWN
        if not is_blind and round(self.usd, 9) < max_usd:
            return None
        if guessed := unknown + self._billings["partial"]:
            return f"${max_usd:g}, which {pluralize(guessed, 'failed call')} of unknown cost may have reached"
        return f"${max_usd:g}"

    def _project(self) -> float:
        """Returns the spend once the calls in flight have ended."""
        return self.usd + sum(n * self._dearest.get(kind, math.inf) for kind, n in self._in_flight.items())

    def settle(self, kind: Hashable, usd: float, billing: Billing) -> None:
        """Ends an attempt that was admitted. `usd` is what it is known to have cost."""
        self._in_flight -= Counter([kind])
        if billing == "reported":
            self._dearest[kind] = max(self._dearest.get(kind, 0.0), usd)
            self._paid[kind] = self._paid.get(kind, 0.0) + usd
            (self._priced if usd else self._free)[kind] += 1
        elif billing != "declined":
            usd = max(usd, self._dearest.get(kind, 0.0))
            if kind not in self._dearest:
                billing = "unknown"
        self._billings[billing] += 1
        self.usd += usd


class SpendMeter(Protocol):
    """Leads to the session's `SpendLimits`, and adds up a run's spend."""

    def hold_room(self, kind: str, turns: int, calls: int) -> Admission: ...

    def free_room(self, kind: str, calls: int) -> None: ...

    def admit_call(self, kind: str, timeout: float) -> Admission: ...

    def settle_call(self, kind: str, usd: float, billing: Billing) -> None: ...

    def add_spend(self, spend: Spend) -> None: ...


def name_kind(role: str, name: str) -> str:
    return f"{role} {name}"


class Tab:
    """Counts one attempt, and the retries that a built-in target or judge makes inside it.

    Those may come from other threads, and after the attempt has timed out.
    """

    def __init__(self, meter: SpendMeter, role: str, name: str, timeout: float) -> None:
        self._meter = meter
        self._account = role if role in ("target", "simulator") else "judges"
        self._kind = name_kind(role, name)
        self._timeout = timeout
        self._lock = threading.Lock()
        self._repeating = threading.Lock()
        self._is_open = False
        self._is_over = False

    def open(self, wait: Callable[[], None], *, is_retry: bool) -> None:
        """Returns once the attempt is counted and may be sent. Raises `SpendLimitReached`."""
        while (admission := self._meter.admit_call(self._kind, self._timeout)).must_wait:
            wait()
        if admission.refusal:
            raise SpendLimitReached(admission.refusal)
        with self._lock:
            if self._is_over:
                self._meter.settle_call(self._kind, 0.0, "declined")
                raise CallError("its call had ended, so it was not retried")
            self._is_open = True
            self._add(CallStats(calls=1, retries=int(is_retry), unfinished=1))

    def repeat(self, billing: Billing, wait: Callable[[], None]) -> None:
        """Counts a retry inside the attempt. Any cost of the failed request comes with the attempt's own."""
        if billing == "reported":
            billing = "declined"  # So that it is not taken for a price of nothing.
        with self._repeating:
            self._settle(CallStats(failed=1, unpriced=int(billing == "unknown"), unfinished=-1), billing)
            self.open(wait, is_retry=True)

    def close(self, result: object, billing: Billing) -> None:
        """Ends the attempt with what it returned or raised. `billing` holds if that reports no cost."""
        usd = read_attribute(result, "cost_usd")
        is_priced = is_amount(usd)
        if not is_priced:
            usd = read_attribute(result, "known_usd")  # Spans may show a part of the cost.
        usage = read_attribute(result, "usage")
        stats = CallStats(
            usd=float(usd) if is_amount(usd) else 0.0,
            tokens=usage.total_tokens if isinstance(usage, Usage) else 0,
            unpriced=int(not is_priced and billing != "declined"),
            failed=int(isinstance(result, BaseException)),
            unfinished=-1,
        )
        self._is_over = True
        self._settle(stats, "reported" if is_priced else billing)

    def abandon(self) -> None:
        """Leaves the attempt counted as unfinished."""
        self._is_over = True
        self._settle(CallStats(), "unknown")

    def _settle(self, stats: CallStats, billing: Billing) -> None:
        with self._lock:
            if self._is_open:
                self._is_open = False
                self._meter.settle_call(self._kind, stats.usd, billing)
                self._add(stats)

    def _add(self, stats: CallStats) -> None:
        self._meter.add_spend(Spend(**{self._account: stats}))
