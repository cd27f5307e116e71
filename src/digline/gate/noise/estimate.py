"""An aggregate's row under `false_alarms`, where most cases have one sample against the baseline's several.

One sample passes less often than the mean of five, and sampling again only after bad results biases any score
made of them. So the move is measured on first samples, against the baseline's samples taken one at a time,
and added to the score that the baseline's entries give.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from digline.checks.aggregates import Classification, ClassWeights
from digline.core.verdict import DECIMALS, status_of
from digline.gate import aggregates
from digline.gate.aggregate_scores import AggregateCalculator
from digline.gate.aggregates import AggregateRow, find_moved_cases, tabulate_classes
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import (
    TOO_FEW_SAMPLES,
    apply,
    decide_unconfirmed_fall,
    decide_unconfirmed_rise,
    error,
)
from digline.gate.draft import Draft
from digline.gate.noise.allocation import AlphaAllocation
from digline.gate.noise.drift import Drift
from digline.gate.noise.permutation import PermutationTest
from digline.gate.protocols import RowResults
from digline.gate.rows import Row, format_score
from digline.gate.stats import Scored, mean
from digline.run.case import RUN
from digline.run.results import CheckResult


class EstimatedAggregateRow(AggregateRow):
    alpha_shares = ("permutation",)

    def decide(self, results: RowResults) -> Row:
        if not any(now.adaptive for _, _, now in results):
            return super().decide(results)
        if self.gate.baseline is None:
            return Row(RUN, self.name, *error(TOO_FEW_SAMPLES), self.check)
        by_case = {case: now for case, _, now in results}
        row = _decide_estimated_row(self.calculator, by_case, self.gate.share(AlphaAllocation))
        row.too_few_samples = True
        return row

    def is_stale(self, row: Row, draft: Draft) -> bool:
        assert row.now, "a row that was not judged is never accepted"
        calculator = self.calculator
        results = self.select_results(draft.results)
        as_drafted: dict[str, Scored] = {case: now for case, _, now in results}
        as_drafted.update(calculator.select_entries(draft.so_far))
        for now in (row.now, calculator.compute_result(as_drafted)):
            if not draft.keeps_aggregate(calculator.check, calculator.cases_digest, now):
                return True
        return Drift(self.gate.share(AlphaAllocation), results, self.over).may_be_confirmed

    def renew(self, row: Row, draft: Draft) -> None:
        self.accept(row, draft, afresh=True)


def _decide_estimated_row(
    calculator: AggregateCalculator, results: Mapping[str, CheckResult], allocation: AlphaAllocation
) -> Row:
    """The row is red if confirmed rows make it so, or if the estimate is and a permutation test agrees."""
    estimate = _Estimate(calculator, results, allocation)
    first = calculator.compute_result(estimate.first)
    if row := aggregates.find_unscored_row(calculator, estimate.first, first):
        return row
    row = estimate.decide_from_estimate(first)
    confirmed = estimate.decide_from_confirmed()
    if (confirmed.outcome, confirmed.change) == (row.outcome, row.change):
        return row
    has_fallen = _has_fallen(row)
    if _has_fallen(confirmed) and not has_fallen and (fallen := estimate.find_net_fall()):
        return fallen
    known_failure = row.before is not None and row.before.status == "fail"
    alpha = allocation.run_alpha / (2 if known_failure else 1)
    row = replace(row, interval=estimate.permutation.interval(alpha))
    if estimate.permutation.p_value <= alpha and has_fallen == (estimate.permutation.change < 0):
        return row
    return _decide_unconfirmed(row, confirmed, has_fallen)


def _has_fallen(row: Row) -> bool:
    return row.outcome == "failed" and row.change != "better"


def _decide_unconfirmed(row: Row, confirmed: Row, has_fallen: bool) -> Row:
    if confirmed.outcome == row.outcome == "failed":
        return row
    if has_fallen:
        why = f"{row.why}, but the samples do not confirm it"
        return apply(decide_unconfirmed_fall(row.before, why), row)
    return apply(decide_unconfirmed_rise(row.outcome, row.change, row.why), row)


@dataclass(frozen=True)
class _Estimate:
    """Three views of an aggregate's cases: by first sample, as in the baseline, and as confirmed."""

    calculator: AggregateCalculator
    results: Mapping[str, CheckResult]
    allocation: AlphaAllocation

    @cached_property
    def entries(self) -> Mapping[str, BaselineEntry]:
        return self.calculator.select_entries(self.allocation.baseline)

    @cached_property
    def compared(self) -> AggregateCalculator:
        return self.calculator.against(self.allocation.baseline)

    @cached_property
    def statuses(self) -> Mapping[str, str]:
        """The test status of each case that was sampled adaptively."""
        found: dict[str, str] = {}
        for case, now in self.results.items():
            if not now.adaptive or now.score is None:
                continue
            test = self.allocation.make_test(case, self.calculator.over)
            status = test.status_of(now) if test else "open"
            if test and test.fails_on_any_sample and status != "open":
                status = "confirmed"
            found[case] = status
        return found

    @cached_property
    def first(self) -> Mapping[str, CheckResult]:
        """Each such case by its first sample. One whose test is still open is an error."""
        firsts = dict(self.results)
        for case, status in self.statuses.items():
            firsts[case] = (
                CheckResult("error") if status == "open" else self._as_result(self.results[case], 0)
            )
        return firsts

    @cached_property
    def as_in_baseline(self) -> Mapping[str, Scored]:
        """Each such case by its baseline entry."""
        return {**self.results, **{case: self.entries[case] for case in self.statuses}}

    @cached_property
    def confirmed(self) -> Mapping[str, Scored]:
        """The same, but for the cases whose own rows confirm that they moved."""
        moved = {case: self.results[case] for case, found in self.statuses.items() if found == "confirmed"}
        return {**self.as_in_baseline, **moved}

    @cached_property
    def able_to_gain(self) -> list[str]:
        """The other cases, less those that already count as passes: passing more often adds nothing."""
        others = (case for case, found in self.statuses.items() if found != "confirmed")
        counts_statuses = self.calculator.counts_statuses
        return [case for case in others if not (counts_statuses and self.entries[case].status == "pass")]

    @cached_property
    def permutation(self) -> PermutationTest:
        return self._permute(self.statuses)

    def _permute(self, cases: Collection[str]) -> PermutationTest:
        weights = self.calculator.compute_weights(self.entries)
        weighted = []
        for case in sorted(cases):
            entry = self.entries[case]
            count = len(self.allocation.get_first_samples(entry))
            before = [self._as_counted(case, entry, nth) for nth in range(count)]
            weighted.append((weights[case], self._as_counted(case, self.results[case], 0), before))
        return PermutationTest(weighted)

    def decide_from_estimate(self, first: CheckResult) -> Row:
        score = self._estimate_score(self.results)
        is_whole = len(self.entries) == len(self.results) and self.compared is self.calculator
        today = score if is_whole else replace(self, calculator=self.compared)._estimate_score(self.entries)
        assert score is not None, "first samples with no score never get here"
        now = structs.replace(first, status=status_of(score, self.calculator.check.threshold), score=score)
        row = self._decide(now, today)
        if score != first.score:
            single = f"first samples alone give {format_score(first.score or 0)}"
            detail = f"{single}; this score is the baseline's, moved as far as single samples moved"
            row = replace(row, details=(*row.details, detail))
        # One sample against one, so that a class does not seem to fall for being asked less often.
        singles = {case: self._single_samples[0][case] for case in self.statuses}
        table = tabulate_classes(
            self.calculator, self.allocation.baseline, {**self.entries, **singles}, self.first
        )
        moved_cases = find_moved_cases(self.calculator, self.entries, self.first)
        return replace(row, moved_cases=moved_cases, class_table=table)

    def decide_from_confirmed(self) -> Row:
        return self._decide_from(self.confirmed)

    def find_net_fall(self) -> Row | None:
        """Returns the row that the confirmed falls give, unless significant gains make up for them."""
        gains = self._permute(self.able_to_gain)
        if gains.change > 0 and gains.p_value <= self.allocation.run_alpha:
            return None
        risen = {case: self.results[case] for case in self.able_to_gain if self._has_risen(case)}
        scored = {**self.confirmed, **risen}
        row = self._decide_from(scored)
        detail = "each case counts as in the baseline, unless its own samples show that it moved"
        moved_cases = find_moved_cases(self.calculator, self.entries, scored)
        table = tabulate_classes(self.calculator, self.allocation.baseline, self.entries, scored)
        row = replace(row, details=(*row.details, detail), moved_cases=moved_cases, class_table=table)
        return row if _has_fallen(row) else None

    def _has_risen(self, case: str) -> bool:
        test = self.allocation.make_test(case, self.calculator.over)
        return test is not None and test.has_risen(self.results[case].samples)

    def _decide_from(self, scored: Mapping[str, Scored]) -> Row:
        today = self.compared.compute_score(scored, self.entries)
        return self._decide(self.calculator.compute_result(scored), today)

    def _decide(self, now: CheckResult, today: float | None) -> Row:
        baseline = self.allocation.baseline
        strict = self.allocation.strict
        return aggregates.decide_scored_row(self.calculator, now, today, self.entries, baseline, strict)

    def _estimate_score(self, cases: Collection[str]) -> float | None:
        as_in_baseline = self.calculator.compute_score(self.as_in_baseline, cases)
        first = self.calculator.compute_score(self.first, cases)
        singles = [self.calculator.compute_score(run, cases) for run in self._single_samples]
        then = [single for single in singles if single is not None]
        if as_in_baseline is None or first is None or not then:
            return first
        estimate = as_in_baseline + first - mean(then)
        return round(min(max(estimate, 0.0), self._compute_ceiling(cases)), DECIMALS)

    def _compute_ceiling(self, cases: Collection[str]) -> float:
        """The score if every case that could have gained, and whose first sample looks it, really has."""
        scored = dict(self.confirmed)
        for case in self.able_to_gain:
            if self.results[case].samples[0] > self.entries[case].score:
                scored[case] = self.first[case]
        best = self.calculator.compute_score(scored, cases)
        if best is not None and self.calculator.check.metric:
            # A miss that goes to another class can raise the score too, and no case's own row confirms that.
            misses = {case: self.first[case] for case in self.able_to_gain}
            best = max(best, self.calculator.compute_score({**scored, **misses}, cases) or 0)
        return 1.0 if best is None else best

    @cached_property
    def _single_samples(self) -> list[Mapping[str, CheckResult]]:
        """The baseline as so many runs of one sample a case."""
        counts = {case: len(self.allocation.get_first_samples(self.entries[case])) for case in self.statuses}
        runs: list[Mapping[str, CheckResult]] = []
        for nth in range(max(counts.values())):
            run = dict(self.results)
            for case, count in counts.items():
                run[case] = self._as_result(self.entries[case], nth % count)
            runs.append(run)
        return runs

    def _as_result(self, scored: Scored, nth: int) -> CheckResult:
        """Returns one answer's score and prediction, as if it were the case's only sample."""
        score = (scored.answer_scores if isinstance(scored, BaselineEntry) else scored.samples)[nth]
        status = status_of(score, self.calculator.over.threshold)
        return CheckResult(status, score, predictions=scored.predictions[nth : nth + 1])

    def _as_counted(self, case: str, scored: Scored, nth: int) -> float:
        """Returns what one answer adds to the aggregate, as a share of its case's weight."""
        result = self._as_result(scored, nth)
        if not self.calculator.counts_statuses:
            return result.score or 0.0
        # An entry that is older than the aggregate does not say which class its misses went to.
        if result.status == "pass" or self._class_weights is None or not self.entries[case].predictions:
            return float(result.status == "pass")
        return self._class_weights.score_miss(*self.compared.pair_classes({case: result})[case])

    @cached_property
    def _class_weights(self) -> ClassWeights | None:
        if not isinstance(aggregate := self.calculator.aggregate, Classification):
            return None
        return aggregate.compute_weights(list(self.calculator.pair_classes(self.entries).values()))
