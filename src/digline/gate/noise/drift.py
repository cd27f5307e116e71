"""The drift rows, which catch a decline over several cases, and the notes on how small a fall is caught.

`@run::drift[check]` covers one check of the suite, and `@run::drift` all the cases' own checks. Each makes
the test of `permutation.py` on every case's first sample and, if that look was doubtful, on its first three.
Other samples are taken only after a bad one, and so are biased. The fall must also pass a floor, because with
enough cases any change at all is significant. A clear fall in a few graded cases hardly moves the mean, so
the row is also red when too many cases come close to being confirmed.

`describe_power` is the power analysis of this test and of a case's own, from the baseline's noise alone.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import join_names, pluralize
from digline.gate import decide
from digline.gate.amounts import format_amounts
from digline.gate.baseline import BaselineEntry
from digline.gate.draft import Draft
from digline.gate.noise.allocation import AlphaAllocation, has_second_look
from digline.gate.noise.permutation import PermutationTest
from digline.gate.noise.sequential import PooledNoise, SequentialTest
from digline.gate.protocols import SECOND_LOOK, GateContext, Look, PooledRow, RowResults
from digline.gate.rows import MovedCase, Row, format_amount, format_score
from digline.gate.spec import DRIFT_ROW, CaseSpec, CheckSpec
from digline.gate.stats import (
    MeanChange,
    binomial_tail,
    count_sides,
    critical_value,
    is_pass_fail,
    mean,
    samples_of,
    variance,
)
from digline.run.results import CheckResult

_FEWEST_FOR_A_SPREAD = 3
_FLOOR_SHARE_OF_TOLERANCE = 0.2
_JOINT_DIPS = (2, 3, 4, 5)  # The numbers of dips that are tested for. More show in the mean.
_MISS_RATE = 0.2  # "Can detect" means in four runs of five.


class DriftRow(PooledRow):
    """A drift row. It has no `check` of its own, since no threshold applies to it."""

    name = DRIFT_ROW

    @staticmethod
    def covers(check: CheckSpec, case: CaseSpec) -> bool:
        return check.scores_quality and not (case.canary or case.calibration)

    def decide(self, results: RowResults) -> Row:
        if errored := [case for case, _, now in results if now.status == "error"]:
            return self.make_row(decide.error_in_cases(errored, len({case for case, _, _ in results})))
        drift = Drift.measure(self.gate, results)
        if not drift.rows:
            return self.make_row(decide.NO_ENTRIES)
        fall, fallen = drift.describe_fall()
        change, counted_only = drift.permutation.change, self._is_counted_only
        decision = decide.decide_drift(
            change, drift.floor, fall, confirmed=drift.is_confirmed, counted_only=counted_only
        )

        means = drift.first_means.values()
        higher, _, lower = count_sides([round(now - before, DECIMALS) for before, now in means])
        before, now = map(mean, zip(*means, strict=True))
        entry = BaselineEntry(self.name, "", "", "pass", round(before, DECIMALS))
        today = CheckResult("pass", round(now, DECIMALS))
        seen = "the first sample" if drift.samples == 1 else f"the first {drift.samples} samples"
        moves = f"scored lower and {higher:,} higher"
        if drift.budget:
            moves = f"took more and {higher:,} less"
            amount_before, amount_now = drift.compute_amounts(drift.rows)
            entry.measured, today.measured = (amount_before,), (amount_now,)
        row = self.make_row(decision, now=today, before=entry, amounts_of=drift.budget, moved_cases=fallen)
        row.tolerance = round(drift.floor, DECIMALS)
        row.interval = drift.permutation.interval(drift.alpha)
        row.details = (f"on {seen}, {pluralize(lower, 'case')} {moves}",)
        if counted_only and fall:
            row.details = (fall, *row.details)
        return row

    def look(self, results: RowResults) -> Look:
        return "calm" if self._is_counted_only else Drift.measure(self.gate, results).look()

    @property
    def _is_counted_only(self) -> bool:
        return self.over is not None and self.over.name in self.gate.config.counted_only

    def is_stale(self, row: Row, draft: Draft) -> bool:
        return Drift.measure(self.gate, self.select_results(draft.results)).may_be_confirmed

    def renew(self, row: Row, draft: Draft) -> None:
        for case, check, now in self.select_results(draft.results):
            if draft.old.entry(case, draft.config.cases[case].digest, check):
                draft.record_case(case, check, now, afresh=True)

    @classmethod
    def describe_power(cls, gate: GateContext) -> Iterator[str]:
        if gate.baseline and not gate.promoting:
            yield from describe_power(gate.share(AlphaAllocation))


class _Comparable(NamedTuple):
    """A row that has both a result and a baseline entry."""

    check: CheckSpec
    now: CheckResult
    before: BaselineEntry


@dataclass(frozen=True)
class Drift:
    """Compares results with the baseline, over the cases that both have."""

    allocation: AlphaAllocation
    results: RowResults
    samples: int
    """How many of today's samples it reads of each case."""

    @classmethod
    def measure(cls, gate: GateContext, results: RowResults) -> "Drift":
        """Returns the second look if the first was doubtful and the run took one, or else the first."""
        drift = cls(gate.share(AlphaAllocation), results, 1)
        if drift.look() == "doubtful" and has_second_look(row.now for row in chain(*drift.rows.values())):
            return replace(drift, samples=SECOND_LOOK)
        return drift

    def look(self) -> Look:
        if self.permutation.change >= 0 or not self.is_past_floor:
            return "calm"
        return self.allocation.weigh_fall(self.permutation, self.samples)

    @cached_property
    def rows(self) -> Mapping[str, Sequence[_Comparable]]:
        """By case, in the order of their ids."""
        rows: dict[str, list[_Comparable]] = {}
        for case, check, now in self.results:
            if entry := self.allocation.entry(case, check):
                rows.setdefault(case, []).append(_Comparable(check, now, entry))
        return dict(sorted(rows.items()))

    @cached_property
    def first_samples(self) -> Mapping[str, tuple[Sequence[float], Sequence[float]]]:
        """By case: today's samples that were taken however they looked, and the baseline's.

        The checks of one case read the same answers, so they count together, by their mean.
        """
        first_samples = {}
        for case, rows in self.rows.items():
            today, before = [], []
            for row in rows:
                today.append(samples_of(row.now)[: self.samples])
                before.append(self.allocation.get_first_samples(row.before))
            first_samples[case] = _average_by_answer(today), _average_by_answer(before)
        return first_samples

    @cached_property
    def first_means(self) -> Mapping[str, tuple[float, float]]:
        """By case: the mean of those samples, in the baseline and today."""
        return {case: (mean(before), mean(now)) for case, (now, before) in self.first_samples.items()}

    @cached_property
    def permutation(self) -> PermutationTest:
        pairs = self.first_samples.values()
        return PermutationTest((1 / len(pairs), now, before) for now, before in pairs)

    @property
    def alpha(self) -> float:
        return self.allocation.alpha_at(self.permutation, self.samples)

    @cached_property
    def floor(self) -> float:
        floors = []
        for case, rows in self.rows.items():
            for row in rows:
                floors.append(_find_floor(row.check, self.allocation.baseline.tolerance(row.check, case)))
        return mean(floors or [0.0])

    @property
    def is_past_floor(self) -> bool:
        return not at_least(self.floor, abs(self.permutation.change))

    @property
    def is_confirmed(self) -> bool:
        """Whether the mean has significantly risen or fallen."""
        return self.is_past_floor and self.permutation.p_value <= self.alpha

    @property
    def may_be_confirmed(self) -> bool:
        """Whether it is confirmed in this run or, going by all of its samples, may be in a later one."""
        if self.is_confirmed:
            return True
        changes = []
        for before, now in map(self._compute_means, self.rows):
            changes.append(now - before)
        if len(changes) < _FEWEST_FOR_A_SPREAD:
            return False
        return MeanChange(mean(changes), math.sqrt(variance(changes) / len(changes))).may_exceed(self.floor)

    def describe_fall(self) -> tuple[str, tuple[MovedCase, ...]]:
        """Returns what fell, if anything did, and the cases that fell, furthest first."""
        if self.is_confirmed and self.permutation.change < 0:
            move = f"fell by {format_score(-self.permutation.change)}"
            if self.budget:
                old, new = format_amounts(self.budget, *self.compute_amounts(self.rows))
                move = f"rose from {old} to {new}"
            why = f"the mean over {pluralize(len(self.rows), 'case')} {move}, more than noise explains"
            return why, self._list_fallen(self.first_means)
        if dips := self._find_joint_dips():
            cases = pluralize(len(dips), "case")
            why = f"{cases} dipped together, more than noise explains: {join_names(dips)}"
            return why, self._list_fallen({case: self._compute_means(case) for case in dips})
        return "", ()

    def _find_joint_dips(self) -> list[str]:
        """Returns the graded cases that are each only a dip, and together too many to be noise.

        If nothing changed, the number of cases with a p-value of at most p is binomial at that rate.
        """
        dips = []
        for case, rows in self.rows.items():
            p_values = []
            for check, now, _ in rows:
                test = self.allocation.find_test(case, check) if len(now.samples) > 1 else None
                if test and now.adaptive and (p_value := test.weigh_dip(now.samples)) is not None:
                    p_values.append(p_value * len(rows))  # Bonferroni, over the case's checks.
            if p_values and min(p_values) < 1:
                dips.append((min(p_values), case))
        dips.sort()
        alpha = self.allocation.dips_alpha / len(_JOINT_DIPS)
        for count in reversed(_JOINT_DIPS):
            if count <= len(dips) and binomial_tail(count, len(self.rows), dips[count - 1][0]) <= alpha:
                return [case for _, case in dips[:count]]
        return []

    def _list_fallen(self, means: Mapping[str, tuple[float, float]]) -> tuple[MovedCase, ...]:
        """`means` holds each case's score in the baseline and today."""
        falls = []
        for case, (before, now) in means.items():
            if at_least(now, before):
                continue
            sides = [format_score(before), format_score(now)]
            if self.budget:
                sides = format_amounts(self.budget, *self.compute_amounts([case]))
            falls.append((now - before, case, sides))
        return tuple(MovedCase(case, *sides) for _, case, sides in sorted(falls))

    @cached_property
    def budget(self) -> CheckSpec | None:
        """One of its checks, if they are all budgets of one measure, in whose unit it can then be worded."""
        rows = list(chain.from_iterable(self.rows.values()))
        is_measured = all(row.now.measured and row.before.measured for row in rows)
        if is_measured and len({row.check.measure for row in rows}) == 1:
            return rows[0].check
        return None

    def compute_amounts(self, cases: Iterable[str]) -> tuple[float, float]:
        """Returns the mean of what that budget measured on these cases, in the baseline and today."""
        rows = [self.rows[case][0] for case in cases]
        before = mean([mean(row.before.measured) for row in rows])
        now = mean([mean(row.now.measured[: self.samples]) for row in rows])
        return before, now

    def _compute_means(self, case: str) -> tuple[float, float]:
        """Returns a case's mean over all its samples, in the baseline and today."""
        rows = self.rows[case]
        before = mean([mean(row.before.answer_scores) for row in rows])
        now = mean([mean(samples_of(row.now)) for row in rows])
        return before, now


def _average_by_answer(by_check: Sequence[Sequence[float]]) -> Sequence[float]:
    if len(by_check) == 1:
        return by_check[0]
    return [mean(scores) for scores in zip(*by_check, strict=False)]


def _find_floor(check: CheckSpec, tolerance: float) -> float:
    """Returns the largest drift that passes, however significant it is."""
    if check.is_latency_budget:  # Load slows all of a run's calls together, so they are not independent.
        return tolerance
    return tolerance * _FLOOR_SHARE_OF_TOLERANCE


def describe_power(allocation: AlphaAllocation) -> Iterator[str]:
    """Yields a sentence for each check of the suite, on the least falls that this baseline can detect."""
    config = allocation.config
    for check in config.checks:
        # A suite that sets nothing hears of noise only where it has some.
        has_noise = allocation.noise.pooled.get(check.name, PooledNoise()).variance
        if config.fails_on_any_sample(check) or (config.samples_unset and not has_noise):
            continue
        tests = []
        for case in config.counted_cases(check.key):
            if test := allocation.find_test(case, check):
                tests.append(test)
        if tests:
            falls = _describe_one_case(tests) + _describe_drift(allocation, check, tests)
            sentence = f"For `{check.row_name}`, this baseline can detect {falls}."
            if check.cap is not None:
                sentence += " An occasional answer over the cap can pass."
            yield sentence


def _describe_one_case(tests: Sequence[SequentialTest]) -> str:
    strongest = max(tests, key=lambda test: (len(test.before), test.alpha))
    all_pass_fail = all(is_pass_fail(test.before) for test in tests)
    if all_pass_fail and (strongest.check.binary or strongest.pooled.variance):
        most, samples = strongest.most_passes_confirmed()
        passes = f"at most {most}" if most else "none"
        return f"a case that always passed and now passes {passes} of {samples} samples"
    fall = strongest.typical_fall_confirmed(critical_value(_MISS_RATE))
    return f"{_describe_size(fall, tests)} in every answer of one case"


def _describe_drift(allocation: AlphaAllocation, check: CheckSpec, tests: Sequence[SequentialTest]) -> str:
    cases = len(tests)
    samples = min(max(len(test.before) for test in tests), allocation.config.samples)
    fewest = _count_fewest_significant(allocation, cases, samples)
    if fewest is None:
        return "; it has too few cases to show a drift"
    # The fall must make the first look doubtful, and the second significant.
    fall = fewest / cases if check.binary else _find_floor(check, tests[0].tolerance)
    for taken, alpha in ((1, allocation.doubt), (SECOND_LOOK, allocation.run_alpha)):
        standard_error = math.sqrt(tests[0].pooled.variance * (1 / taken + 1 / samples) / cases)
        fall = max(fall, (critical_value(alpha) + critical_value(_MISS_RATE)) * standard_error)
    return f", and {_describe_size(fall, tests)} in the mean of all {cases:,}"


def _count_fewest_significant(allocation: AlphaAllocation, cases: int, samples: int) -> int | None:
    """Returns how many cases that always passed must fail for a significant drift. None if over `cases`."""
    for count in range(1, cases + 1):
        first = PermutationTest([(1.0, [0.0], [1.0] * samples)] * count)
        second = PermutationTest([(1.0, [0.0] * SECOND_LOOK, [1.0] * samples)] * count)
        if allocation.weigh_fall(first, 1) != "calm" and allocation.weigh_fall(second, SECOND_LOOK) == "red":
            return count
    return None


def _describe_size(fall: float, tests: Sequence[SequentialTest]) -> str:
    """Puts a fall in words. For a budget, that is the rise in its own unit that lowers its score so far."""
    check = tests[0].check
    if not fall:
        return "any steady fall" if check.cap is None else "any steady rise"
    if check.cap is None:
        return f"a fall of about {_format_roughly(fall)}"
    score = mean([mean(test.before) for test in tests])
    if fall >= score:
        return "hardly any rise"
    rise = check.cap / (score - fall) - check.cap / score
    return f"a rise of about {format_amount(check, rise, digits=2)}"


def _format_roughly(fall: float) -> str:
    """Writes two decimals, or as many as show its first digit."""
    fall = min(fall, 1.0)
    return f"{fall:.{max(2, -math.floor(math.log10(fall)))}f}"
