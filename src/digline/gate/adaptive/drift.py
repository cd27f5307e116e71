"""Decides a drift row, which catches a decline over several cases that no single row shows.

`@run::drift[check]` covers one check of the suite, and `@run::drift` all the cases' own checks. Either is red
on one of two tests: the permutation test, for a small fall in many cases, and the test of suspects, for a
clear fall in a few.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import join_names, pluralize
from digline.gate import decide
from digline.gate.adaptive.allocation import AlphaAllocation
from digline.gate.adaptive.permutation import PermutationTest
from digline.gate.adaptive.suspects import find_suspects
from digline.gate.aggregate_calculator import RowResults
from digline.gate.baseline import BaselineEntry
from digline.gate.rows import MovedCase, Row, format_score
from digline.gate.spec import CheckSpec
from digline.gate.statistics import MeanChange, mean, samples_of, variance
from digline.run.case import RUN
from digline.run.results import CheckResult

# With enough cases any change at all can be confirmed, so the tolerance still sets a floor.
_SHARE_OF_TOLERANCE = 0.2
_FEWEST_FOR_A_SPREAD = 3


class _Comparable(NamedTuple):
    """A row that has both a result and a baseline entry."""

    check: CheckSpec
    now: CheckResult
    before: BaselineEntry


@dataclass(frozen=True)
class Drift:
    """Compares a drift row's results with the baseline, over the cases that both have."""

    allocation: AlphaAllocation
    name: str
    results: RowResults

    @cached_property
    def rows(self) -> Mapping[str, Sequence[_Comparable]]:
        """By case."""
        found: dict[str, list[_Comparable]] = {}
        for case, check, now in sorted(self.results, key=lambda each: each[0]):
            if entry := self.allocation.entry(case, check):
                found.setdefault(case, []).append(_Comparable(check, now, entry))
        return found

    @cached_property
    def pairs(self) -> Mapping[str, tuple[float, Sequence[float]]]:
        """Today's first sample, which alone does not depend on how others looked, and the baseline's.

        The checks of one case read the same answers, so they count together, by their mean.
        """
        found = {}
        for case, rows in self.rows.items():
            before = zip(*(self.allocation.get_first_samples(row.before) for row in rows), strict=False)
            found[case] = mean([samples_of(row.now)[0] for row in rows]), list(map(mean, before))
        return found

    @cached_property
    def permutation(self) -> PermutationTest:
        return PermutationTest((1 / len(self.pairs), *pair) for pair in self.pairs.values())

    @cached_property
    def floor(self) -> float:
        tolerance, rows = self.allocation.baseline.tolerance, self.rows.items()
        floors = [drift_floor(row.check, tolerance(row.check, case)) for case, each in rows for row in each]
        return mean(floors or [0.0])

    @property
    def is_confirmed(self) -> bool:
        """Whether the mean has significantly risen or fallen."""
        past_floor = not at_least(self.floor, abs(self.permutation.change))
        return past_floor and self.permutation.p_value <= self.allocation.run_alpha

    @cached_property
    def suspects(self) -> list[str]:
        """The cases that are each a dip, and together too many to be noise."""
        p_values = {}
        for case, rows in self.rows.items():
            tests = [
                (self.allocation.make_test(case, row.check), row.now)
                for row in rows
                if len(row.now.samples) > 1
            ]
            dips = [(test, now.samples) for test, now in tests if test and now.adaptive]
            if found := [
                test.p_value_as_suspect(samples) for test, samples in dips if test.status(samples) == "dip"
            ]:
                p_values[case] = min(found) * len(rows)
        allocation = self.allocation
        return find_suspects(
            p_values, allocation.varied[self.name], allocation.config.samples, allocation.suspects_alpha
        )

    @property
    def may_be_confirmed(self) -> bool:
        """Whether it is confirmed in this run or, going by all of its samples, may be in a later one."""
        if self.is_confirmed:
            return True
        changes = [now - before for before, now in map(self.compute_means, self.rows)]
        if len(changes) < _FEWEST_FOR_A_SPREAD:
            return False
        return MeanChange(mean(changes), math.sqrt(variance(changes) / len(changes))).may_exceed(self.floor)

    def compute_means(self, case: str) -> tuple[float, float]:
        """Returns a case's mean over all its samples, in the baseline and today."""
        rows = self.rows[case]
        return mean([mean(row.before.answer_scores) for row in rows]), mean(
            [mean(samples_of(row.now)) for row in rows]
        )


def drift_floor(check: CheckSpec, tolerance: float) -> float:
    """Returns the largest drift that passes, however significant it is."""
    # Load slows all of a run's calls together, so their latencies are not independent samples.
    return tolerance if check.is_latency_budget else tolerance * _SHARE_OF_TOLERANCE


def decide_drift_row(drift: Drift) -> Row:
    """The row carries no check, since the check's threshold does not apply to it."""
    if errored := list(dict.fromkeys(case for case, _, result in drift.results if result.status == "error")):
        return Row(
            RUN, drift.name, *decide.error_in_cases(errored, len({case for case, *_ in drift.results}))
        )
    if not drift.pairs:
        return Row(RUN, drift.name, *decide.skip("no case has a baseline entry to compare with"))
    pairs, change, check = (
        drift.pairs.values(),
        drift.permutation.change,
        drift.allocation.config.drifts[drift.name],
    )
    why, fallen = _describe_fall(drift)
    counted_only = check is not None and check.name in drift.allocation.config.counted_only
    decision = decide.decide_drift(
        change, drift.floor, why, confirmed=drift.is_confirmed, counted_only=counted_only
    )
    changes = [round(now - mean(before), DECIMALS) for now, before in pairs]
    lower, higher = sum(each < 0 for each in changes), sum(each > 0 for each in changes)
    counts = f"on the first sample, {pluralize(lower, 'case')} scored lower and {higher:,} higher"
    return Row(
        RUN,
        drift.name,
        *decision,
        now=CheckResult("pass", _round_mean(now for now, _ in pairs)),
        before=BaselineEntry(drift.name, "", "", "pass", _round_mean(mean(before) for _, before in pairs)),
        tolerance=round(drift.floor, DECIMALS),
        details=(why, counts) if counted_only and why else (counts,),
        moved_cases=fallen,
        interval=drift.permutation.interval(drift.allocation.run_alpha),
    )


def _describe_fall(drift: Drift) -> tuple[str, tuple[MovedCase, ...]]:
    """Returns what fell, if anything did, and the cases that fell, furthest first."""
    if drift.is_confirmed and (change := drift.permutation.change) < 0:
        cases = pluralize(len(drift.pairs), "case")
        why = f"the mean over {cases} fell by {format_score(-change)}, more than noise explains"
        moves = {case: (mean(before), now) for case, (now, before) in drift.pairs.items()}
    elif suspects := drift.suspects:
        why = (
            f"{pluralize(len(suspects), 'case')} dipped together, more than noise explains: "
            f"{join_names(suspects)}"
        )
        moves = {case: drift.compute_means(case) for case in suspects}
    else:
        return "", ()
    ranked = sorted(
        (now - before, case) for case, (before, now) in moves.items() if not at_least(now, before)
    )
    return why, tuple(MovedCase(case, *map(format_score, moves[case])) for _, case in ranked)


def _round_mean(scores: Iterable[float]) -> float:
    return round(mean(list(scores)), DECIMALS)
