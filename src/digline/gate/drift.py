"""`@run::drift[check]`: a small decline over all the cases, which no single row shows."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import counted
from digline.gate.baseline import Entry
from digline.gate.decide import COUNTED_ONLY
from digline.gate.noise import Shift, draws_of, mean, variance
from digline.gate.promise import Promise, answers_of
from digline.gate.rows import Mover, Row, figure, not_judged
from digline.gate.rules import CheckRule
from digline.gate.shuffling import Shuffle
from digline.run.results import Measure

# With enough cases any change at all can be confirmed, so the tolerance still sets a floor.
_SHARE_OF_TOLERANCE = 0.2
_FEWEST_FOR_A_SPREAD = 3


@dataclass(frozen=True)
class Drift:
    """One check's measures against the baseline, over the cases that both have."""

    promise: Promise
    rule: CheckRule
    measures: Mapping[str, Measure]

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        found = ((case, self.promise.entry(case, self.rule)) for case in sorted(self.measures))
        return {case: entry for case, entry in found if entry}

    @cached_property
    def pairs(self) -> Mapping[str, tuple[float, tuple[float, ...]]]:
        """Today's first draw, the only one that does not depend on how others looked, and the baseline's."""
        return {case: (draws_of(self.measures[case])[0], answers_of(e)) for case, e in self.entries.items()}

    @cached_property
    def shuffle(self) -> Shuffle:
        return Shuffle((1 / len(self.pairs), *pair) for pair in self.pairs.values())

    @property
    def floor(self) -> float:
        return drift_floor(self.rule, self.promise.baseline.tolerance(self.rule))

    @property
    def is_confirmed(self) -> bool:
        """Either way."""
        past_floor = not at_least(self.floor, abs(self.shuffle.change))
        return past_floor and self.shuffle.chance <= self.promise.run_level

    @property
    def may_be_confirmed(self) -> bool:
        """In this run or, going by all of its draws, in a later one."""
        if self.is_confirmed:
            return True
        changes = [mean(draws_of(self.measures[case])) - mean(pair[1]) for case, pair in self.pairs.items()]
        if len(changes) < _FEWEST_FOR_A_SPREAD:
            return False
        return Shift(mean(changes), math.sqrt(variance(changes) / len(changes))).may_exceed(self.floor)


def drift_floor(rule: CheckRule, tolerance: float) -> float:
    """The largest drift that is let pass, however certain."""
    # Load slows all of a run's calls together, so their latencies are not independent draws.
    return tolerance if rule.measure == "latency_ms" else tolerance * _SHARE_OF_TOLERANCE


def drift_row(name: str, rule: CheckRule, measures: Mapping[str, Measure], promise: Promise | None) -> Row:
    """The row carries no rule, since the check's threshold does not apply to it."""
    row = Row(None, name, "skipped", "skipped", "no case has a baseline entry to compare with")
    if errored := [case for case, measure in measures.items() if measure.status == "error"]:
        return replace(row, outcome="error", change="not_judged", why=not_judged(errored, len(measures)))
    if promise is None or not (drift := Drift(promise, rule, measures)).pairs:
        return row
    row, change = _described(row, drift), drift.shuffle.change
    if not drift.is_confirmed:
        return replace(row, change="unchanged" if at_least(drift.floor, abs(change)) else "within_noise")
    if change > 0:
        return replace(row, change="better")
    cases = counted(len(drift.pairs), "case")
    why = f"the mean over {cases} fell by {figure(-change)}, more than noise explains"
    row = replace(row, change="worse", movers=_movers(drift))
    if rule.name in promise.rules.counted_only:
        return replace(row, why=COUNTED_ONLY, details=(why, *row.details))
    return replace(row, outcome="failed", why=why)


def _described(row: Row, drift: Drift) -> Row:
    rule, pairs = drift.rule, drift.pairs.values()
    today, then = _rounded(now for now, _ in pairs), _rounded(mean(before) for _, before in pairs)
    changes = [round(now - mean(before), DECIMALS) for now, before in pairs]
    lower, higher = sum(change < 0 for change in changes), sum(change > 0 for change in changes)
    return replace(
        row,
        outcome="passed",
        why="",
        now=Measure("pass", today),
        before=Entry(rule.name, rule.identity, "", "pass", then),
        tolerance=round(drift.floor, DECIMALS),
        details=(f"on the first draw, {counted(lower, 'case')} scored lower and {higher:,} higher",),
        interval=drift.shuffle.interval(drift.promise.run_level),
    )


def _rounded(scores: Iterable[float]) -> float:
    return round(mean(list(scores)), DECIMALS)


def _movers(drift: Drift) -> tuple[Mover, ...]:
    """The cases that fell, furthest first."""
    sides = sorted((now - mean(before), case, now) for case, (now, before) in drift.pairs.items())
    return tuple(
        Mover(case, figure(now - change), figure(now))
        for change, case, now in sides
        if not at_least(change, 0)
    )
