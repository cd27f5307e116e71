"""Decides `@run::drift[check]`, which catches a small decline over all cases that no single row shows."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import pluralize
from digline.gate.adaptive.allocation import AlphaAllocation
from digline.gate.adaptive.permutation import PermutationTest
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import decide_drift, error_in_cases, skip
from digline.gate.rows import MovedCase, Row, format_score
from digline.gate.spec import CheckSpec
from digline.gate.statistics import MeanChange, mean, samples_of, variance
from digline.run.case import RUN
from digline.run.results import CheckResult

# With enough cases any change at all can be confirmed, so the tolerance still sets a floor.
_SHARE_OF_TOLERANCE = 0.2
_FEWEST_FOR_A_SPREAD = 3


@dataclass(frozen=True)
class Drift:
    """Compares one check's results with the baseline, over the cases that both have."""

    allocation: AlphaAllocation
    check: CheckSpec
    results: Mapping[str, CheckResult]

    @cached_property
    def entries(self) -> Mapping[str, BaselineEntry]:
        found = ((case, self.allocation.entry(case, self.check)) for case in sorted(self.results))
        return {case: entry for case, entry in found if entry}

    @cached_property
    def pairs(self) -> Mapping[str, tuple[float, tuple[float, ...]]]:
        """Today's first sample, which alone does not depend on how others looked, and the baseline's."""
        first = {case: samples_of(result)[0] for case, result in self.results.items()}
        return {case: (first[case], entry.answer_scores) for case, entry in self.entries.items()}

    @cached_property
    def permutation(self) -> PermutationTest:
        return PermutationTest((1 / len(self.pairs), *pair) for pair in self.pairs.values())

    @property
    def floor(self) -> float:
        return drift_floor(self.check, self.allocation.baseline.tolerance(self.check))

    @property
    def is_confirmed(self) -> bool:
        """Whether the mean has significantly risen or fallen."""
        past_floor = not at_least(self.floor, abs(self.permutation.change))
        return past_floor and self.permutation.p_value <= self.allocation.run_alpha

    @property
    def may_be_confirmed(self) -> bool:
        """Whether it is confirmed in this run or, going by all of its samples, may be in a later one."""
        if self.is_confirmed:
            return True
        changes = [mean(samples_of(self.results[case])) - mean(pair[1]) for case, pair in self.pairs.items()]
        if len(changes) < _FEWEST_FOR_A_SPREAD:
            return False
        return MeanChange(mean(changes), math.sqrt(variance(changes) / len(changes))).may_exceed(self.floor)


def drift_floor(check: CheckSpec, tolerance: float) -> float:
    """Returns the largest drift that passes, however significant it is."""
    # Load slows all of a run's calls together, so their latencies are not independent samples.
    return tolerance if check.measure == "latency_ms" else tolerance * _SHARE_OF_TOLERANCE


def decide_drift_row(name: str, drift: Drift) -> Row:
    """The row carries no check, since the check's threshold does not apply to it."""
    if errored := [case for case, result in drift.results.items() if result.status == "error"]:
        return Row(RUN, name, *error_in_cases(errored, len(drift.results)))
    if not drift.pairs:
        return Row(RUN, name, *skip("no case has a baseline entry to compare with"))
    check, pairs, change = drift.check, drift.pairs.values(), drift.permutation.change
    cases = pluralize(len(pairs), "case")
    why = f"the mean over {cases} fell by {format_score(-change)}, more than noise explains"
    counted_only = check.name in drift.allocation.config.counted_only
    decision = decide_drift(change, drift.floor, why, confirmed=drift.is_confirmed, counted_only=counted_only)
    changes = [round(now - mean(before), DECIMALS) for now, before in pairs]
    lower, higher = sum(each < 0 for each in changes), sum(each > 0 for each in changes)
    counts = f"on the first sample, {pluralize(lower, 'case')} scored lower and {higher:,} higher"
    return Row(
        RUN,
        name,
        *decision,
        now=CheckResult("pass", _round_mean(now for now, _ in pairs)),
        before=BaselineEntry(check.name, check.identity, "", "pass", _round_mean(mean(b) for _, b in pairs)),
        tolerance=round(drift.floor, DECIMALS),
        details=(why, counts) if counted_only and decision.change == "worse" else (counts,),
        moved_cases=_find_fallen_cases(drift) if decision.change == "worse" else (),
        interval=drift.permutation.interval(drift.allocation.run_alpha),
    )


def _round_mean(scores: Iterable[float]) -> float:
    return round(mean(list(scores)), DECIMALS)


def _find_fallen_cases(drift: Drift) -> tuple[MovedCase, ...]:
    """The cases that fell, furthest first."""
    sides = sorted((now - mean(before), case, now) for case, (now, before) in drift.pairs.items())
    return tuple(
        MovedCase(case, format_score(now - change), format_score(now))
        for change, case, now in sides
        if not at_least(change, 0)
    )
