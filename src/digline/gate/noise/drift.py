"""The drift rows, which catch a decline over several cases, and how small a fall they can detect.

`@run::drift[check]` covers one check of the suite, and `@run::drift` all the cases' own checks. Either is red
on one of two tests: the permutation test, for a small fall in many cases, and the test of suspects, for a
clear fall in a few.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import join_names, pluralize
from digline.gate import decide
from digline.gate.baseline import BaselineEntry
from digline.gate.draft import Draft
from digline.gate.noise.allocation import AlphaAllocation, find_drift_floor, find_suspects
from digline.gate.noise.permutation import PermutationTest
from digline.gate.noise.sequential import SequentialTest
from digline.gate.protocols import GateContext, Inputs, RowResults, RunRow
from digline.gate.rows import MovedCase, Row, format_amount, format_score
from digline.gate.spec import DRIFT_ROW, CheckSpec
from digline.gate.stats import MeanChange, critical_value, is_pass_fail, mean, samples_of, variance
from digline.run.case import RUN
from digline.run.results import CheckResult

_FEWEST_FOR_A_SPREAD = 3


class DriftRow(RunRow):
    """It has no `check` of its own, since the threshold of the check that it is over does not apply to it."""

    alpha_shares = ("permutation", "suspects")

    def __init__(self, gate: GateContext, over: CheckSpec | None) -> None:
        self.gate = gate
        self.over = over
        self.name = f"{DRIFT_ROW}[{over.row_name}]" if over else DRIFT_ROW

    @classmethod
    def list_for(cls, gate: GateContext) -> Iterator[Self]:
        for check in gate.config.checks:
            if check.scores_quality:
                yield cls(gate, check)
        for case in gate.config.cases.values():
            if not (case.canary or case.calibration) and any(check.scores_quality for check in case.checks):
                yield cls(gate, None)
                return

    def inputs(self) -> Inputs:
        config = self.gate.config
        if self.over:
            return dict.fromkeys(config.counted_cases(self.over.key), (self.over,))
        inputs = {}
        for case_id, case in config.cases.items():
            own = [check for check in case.checks if check.scores_quality]
            if own and case.is_counted:
                inputs[case_id] = own
        return inputs

    def decide(self, results: RowResults) -> Row:
        is_adaptive = any(now.adaptive for _, _, now in results)
        if is_adaptive and self.gate.promoting:
            results = self._drop_confirmed(results)
        drift = self._measure(results)
        if errored := [case for case, _, now in results if now.status == "error"]:
            cases = {case for case, _, _ in results}
            row = Row(RUN, self.name, *decide.error_in_cases(errored, len(cases)))
        elif not drift.first_samples:
            row = Row(RUN, self.name, *decide.skip("no case has a baseline entry to compare with"))
        else:
            row = self._decide_measured(drift)
        row.too_few_samples = is_adaptive
        return row

    def is_stale(self, row: Row, draft: Draft) -> bool:
        return self._measure(self.select_results(draft.results)).may_be_confirmed

    def renew(self, row: Row, draft: Draft) -> None:
        for case, check, now in self.select_results(draft.results):
            if draft.old.entry(case, draft.config.cases[case].digest, check):
                draft.record_case(case, check, now, afresh=True)

    @classmethod
    def list_notes(cls, gate: GateContext, rows: Sequence[Row]) -> Iterator[str]:
        if gate.baseline and not gate.promoting:
            yield from describe_power(gate.share(AlphaAllocation))

    def _measure(self, results: RowResults) -> "Drift":
        return Drift(self.gate.share(AlphaAllocation), results, self.over)

    def _drop_confirmed(self, results: RowResults) -> RowResults:
        """A promotion accepts the confirmed rows one by one, so only the rest can drift."""
        allocation = self.gate.share(AlphaAllocation)
        rest = []
        for case, check, now in results:
            test = allocation.make_test(case, check)
            if not (now.adaptive and test and test.status_of(now) == "confirmed"):
                rest.append((case, check, now))
        return rest

    def _decide_measured(self, drift: "Drift") -> Row:
        fall, fallen = drift.describe_fall()
        counted_only = self.over is not None and self.over.name in self.gate.config.counted_only
        decision = decide.decide_drift(
            drift.permutation.change,
            drift.floor,
            fall,
            confirmed=drift.is_confirmed,
            counted_only=counted_only,
        )

        pairs = drift.first_samples.values()
        changes = [round(now - mean(before), DECIMALS) for now, before in pairs]
        lower = sum(change < 0 for change in changes)
        higher = sum(change > 0 for change in changes)
        counts = f"on the first sample, {pluralize(lower, 'case')} scored lower and {higher:,} higher"
        mean_now = mean([now for now, _ in pairs])
        mean_before = mean([mean(before) for _, before in pairs])
        return Row(
            RUN,
            self.name,
            *decision,
            now=CheckResult("pass", round(mean_now, DECIMALS)),
            before=BaselineEntry(self.name, "", "", "pass", round(mean_before, DECIMALS)),
            tolerance=round(drift.floor, DECIMALS),
            details=(fall, counts) if counted_only and fall else (counts,),
            moved_cases=fallen,
            interval=drift.permutation.interval(drift.allocation.run_alpha),
        )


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
    over: CheckSpec | None
    """None for the cases' own checks."""

    @cached_property
    def rows(self) -> Mapping[str, Sequence[_Comparable]]:
        """By case, in the order of their ids."""
        found: dict[str, list[_Comparable]] = {}
        for case, check, now in self.results:
            if entry := self.allocation.entry(case, check):
                found.setdefault(case, []).append(_Comparable(check, now, entry))
        return {case: found[case] for case in sorted(found)}

    @cached_property
    def first_samples(self) -> Mapping[str, tuple[float, Sequence[float]]]:
        """By case: today's first sample, which alone is taken however it looks, and the baseline's.

        The checks of one case read the same answers, so they count together, by their mean.
        """
        found = {}
        for case, rows in self.rows.items():
            today = mean([samples_of(row.now)[0] for row in rows])
            by_check = [self.allocation.get_first_samples(row.before) for row in rows]
            found[case] = today, [mean(scores) for scores in zip(*by_check, strict=False)]
        return found

    @cached_property
    def permutation(self) -> PermutationTest:
        pairs = self.first_samples.values()
        return PermutationTest((1 / len(pairs), now, before) for now, before in pairs)

    @cached_property
    def floor(self) -> float:
        floors = []
        for case, rows in self.rows.items():
            for row in rows:
                floors.append(
                    find_drift_floor(row.check, self.allocation.baseline.tolerance(row.check, case))
                )
        return mean(floors or [0.0])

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
        changes = [now - before for before, now in map(self._compute_means, self.rows)]
        if len(changes) < _FEWEST_FOR_A_SPREAD:
            return False
        return MeanChange(mean(changes), math.sqrt(variance(changes) / len(changes))).may_exceed(self.floor)

    def describe_fall(self) -> tuple[str, tuple[MovedCase, ...]]:
        """Returns what fell, if anything did, and the cases that fell, furthest first."""
        change = self.permutation.change
        if self.is_confirmed and change < 0:
            cases = pluralize(len(self.first_samples), "case")
            why = f"the mean over {cases} fell by {format_score(-change)}, more than noise explains"
            moves = {case: (mean(before), now) for case, (now, before) in self.first_samples.items()}
        elif suspects := self._find_suspects():
            cases = pluralize(len(suspects), "case")
            why = f"{cases} dipped together, more than noise explains: {join_names(suspects)}"
            moves = {case: self._compute_means(case) for case in suspects}
        else:
            return "", ()
        falls = []
        for case, (before, now) in moves.items():
            if not at_least(now, before):
                falls.append((now - before, case, format_score(before), format_score(now)))
        return why, tuple(MovedCase(case, before, now) for _, case, before, now in sorted(falls))

    def _find_suspects(self) -> list[str]:
        """Returns the cases that are each a dip, and together too many to be noise."""
        allocation = self.allocation
        p_values = {}
        for case, rows in self.rows.items():
            of_dips = []
            for check, now, _ in rows:
                if not now.adaptive or len(now.samples) <= 1:
                    continue
                test = allocation.make_test(case, check)
                if test and test.status(now.samples) == "dip":
                    of_dips.append(test.p_value_as_suspect(now.samples))
            if of_dips:
                p_values[case] = min(of_dips) * len(rows)
        varied = allocation.count_varied(self.over)
        return find_suspects(p_values, varied, allocation.config.samples, allocation.suspects_alpha)

    def _compute_means(self, case: str) -> tuple[float, float]:
        """Returns a case's mean over all its samples, in the baseline and today."""
        rows = self.rows[case]
        before = mean([mean(row.before.answer_scores) for row in rows])
        now = mean([mean(samples_of(row.now)) for row in rows])
        return before, now


# "Can detect" means in four runs of five.
_MISSED = 0.2


def describe_power(allocation: AlphaAllocation) -> Iterator[str]:
    config = allocation.config
    for check in config.checks:
        if config.fails_on_any_sample(check):
            continue
        found = (allocation.make_test(case, check) for case in config.counted_cases(check.key))
        if tests := [test for test in found if test]:
            falls = _describe_one_case(tests) + _describe_drift(allocation, check, tests)
            caveat = "" if check.cap is None else " An occasional answer over the cap can pass."
            yield f"For `{check.row_name}`, this baseline can detect {falls}.{caveat}"
    if thin := _count_thin_entries(allocation):
        yield (
            f"The baseline has {pluralize(thin, 'row')} with fewer than {config.samples} samples, "
            "where noise is harder to tell from a fall. Promote the suite to measure them in full."
        )


def _count_thin_entries(allocation: AlphaAllocation) -> int:
    config = allocation.config
    count = 0
    for case in config.cases:
        for check in config.checks_of(case):
            entry = allocation.entry(case, check)
            if entry and len(entry.answer_scores) < config.samples:
                count += 1
    return count


def _describe_one_case(tests: Sequence[SequentialTest]) -> str:
    test = max(tests, key=lambda candidate: (len(candidate.before), candidate.alpha))
    if all(is_pass_fail(other.before) for other in tests) and (test.check.binary or test.pooled.variance):
        most = test.most_passes_confirmed()
        passes = f"at most {most}" if most else "none"
        return f"a case that always passed and now passes {passes} of {test.most} samples"
    fall = test.typical_fall_confirmed(critical_value(_MISSED))
    return f"{_describe_size(fall, tests)} in every answer of one case"


def _describe_drift(allocation: AlphaAllocation, check: CheckSpec, tests: Sequence[SequentialTest]) -> str:
    cases = len(tests)
    samples = allocation.config.samples
    alpha = allocation.run_alpha
    steady = (count for count in range(1, cases + 1) if _p_value_of_steady_fall(count, samples) <= alpha)
    if (fewest := next(steady, None)) is None:
        return "; it has too few cases to show a drift"
    error = math.sqrt(tests[0].pooled.variance * (1 + 1 / samples) / cases)
    floor = find_drift_floor(check, tests[0].tolerance)
    confirmable = max(critical_value(alpha) * error, floor, fewest / cases if check.binary else 0)
    fall = confirmable + critical_value(_MISSED) * error
    return f", and {_describe_size(fall, tests)} in the mean of all {cases:,}"


def _describe_size(fall: float, tests: Sequence[SequentialTest]) -> str:
    """For a budget, gives the rise in its own unit that takes so much off its average score."""
    check = tests[0].check
    if check.cap is None:
        return f"a fall of about {_format_roughly(fall)}" if fall else "any steady fall"
    if not fall:
        return "any steady rise"
    score = mean([mean(test.before) for test in tests])
    if fall >= score:
        return "hardly any rise"
    return f"a rise of about {format_amount(check, check.cap / (score - fall) - check.cap / score, digits=2)}"


def _p_value_of_steady_fall(cases: int, samples: int) -> float:
    return PermutationTest([(1.0, 0.0, (1.0,) * samples)] * cases).p_value


def _format_roughly(fall: float) -> str:
    """Two decimals, or as many as show its first digit."""
    fall = min(fall, 1.0)
    return f"{fall:.{max(2, -math.floor(math.log10(fall)))}f}"
