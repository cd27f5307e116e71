"""An aggregate's row under `false_alarms`, where most cases have one sample against the baseline's several.

The plain score would be biased twice: one sample passes less often than the mean of five, and further samples
are taken only after bad ones. So the score is a difference estimator, which compares like with like:

    score(baseline's entries) + score(today's first samples) - mean of score(baseline's nth samples) over n

After a second look, today's term is the mean over each case's first three samples.

The row is red if that estimate fails and a permutation test of the same samples agrees. It is also red if
the cases whose own rows are confirmed make it fail by themselves, unless significant gains make up for them.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from digline.checks.aggregates import Classification, ClassWeights
from digline.core.verdict import DECIMALS, status_of
from digline.gate.aggregates import AggregateRow, Trial, index_by_case
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import excuse_move
from digline.gate.draft import Draft
from digline.gate.noise.allocation import AlphaAllocation, has_second_look
from digline.gate.noise.drift import Drift
from digline.gate.noise.permutation import PermutationTest
from digline.gate.noise.sequential import SequentialStatus
from digline.gate.protocols import SECOND_LOOK, Look, RowResults
from digline.gate.rows import Row, format_score
from digline.gate.stats import NOISE_IN_STANDARD_ERRORS, Scored, critical_value, mean
from digline.run.results import CheckResult


class EstimatedAggregateRow(AggregateRow):
    tests_noise = True

    def decide(self, results: RowResults) -> Row:
        estimate = self._estimate(results)
        if estimate:
            return estimate.decide()
        row = super().decide(results)
        return self._excuse_crossing(row, index_by_case(results)) if self.calculator.check.k else row

    def _excuse_crossing(self, row: Row, results: Mapping[str, CheckResult]) -> Row:
        """Has the samples confirm that a `PassK` crossed its threshold, as they must for an estimate."""
        baseline = self.gate.baseline
        if not (baseline and row.before and row.interval and row.interval[0] <= 0 <= row.interval[1]):
            return row
        entries = self.calculator.select_entries(baseline)
        unmoved = row.before.score
        if len(entries) != len(results):
            unmoved = self.calculator.compute_score({**results, **entries}, results) or 0.0
        if status_of(unmoved, self.calculator.check.threshold) != row.before.status:
            return row  # A new threshold or new cases did it, and no noise.
        if not row.has_fallen:
            return excuse_move(row)

        # No further samples will come, so a crossing is held to `false_alarms`, not to the row's share of it.
        # Very few cases can reach neither, and still a fall from always to never must not pass.
        fall = row.before.score - (self.calculator.compute_score(results, entries) or 0.0)
        standard_error = super().measure_noise(entries, results) or 0.0
        false_alarms = self.gate.config.false_alarms
        assert false_alarms, "only that gate has this row"
        if fall >= 1 or fall > critical_value(false_alarms / 2) * standard_error:
            return row
        return excuse_move(row)

    def look(self, results: RowResults) -> Look:
        estimate = self._estimate(results) if len(results) == len(self.calculator.cases) else None
        return estimate.look() if estimate else "calm"

    def measure_noise(
        self, entries: Mapping[str, BaselineEntry], results: Mapping[str, CheckResult]
    ) -> float | None:
        """A `PassK` has all its samples, so its plain score is fair. Its noise is fitted to its alpha."""
        standard_error = super().measure_noise(entries, results)
        if not (standard_error and self.calculator.check.k):
            return standard_error
        allowed = critical_value(self.gate.share(AlphaAllocation).run_alpha)
        return standard_error * max(allowed / NOISE_IN_STANDARD_ERRORS, 1)

    def _estimate(self, results: RowResults) -> "_Estimate | None":
        """Returns the look that decides, as `Drift.measure` does. None if the plain score is fair."""
        adaptive = [now for _, _, now in results if now.adaptive]
        if self.gate.baseline is None or not adaptive or self.calculator.check.k:
            return None
        estimate = _Estimate(
            self.gate, self.calculator, index_by_case(results), self.gate.share(AlphaAllocation)
        )
        if not estimate.statuses:
            return None
        if has_second_look(adaptive) and estimate.look() == "doubtful":
            return replace(estimate, samples=SECOND_LOOK)
        return estimate

    def is_stale(self, row: Row, draft: Draft) -> bool:
        assert row.now, "a row that was not judged is never accepted"
        calculator = self.calculator
        results = self.select_results(draft.results)
        as_drafted: dict[str, Scored] = {**index_by_case(results), **calculator.select_entries(draft.so_far)}
        for now in (row.now, calculator.compute_result(as_drafted)):
            if not draft.keeps_aggregate(calculator.check, calculator.cases_digest, now):
                return True
        return Drift.measure(self.gate, results).may_be_confirmed

    def renew(self, row: Row, draft: Draft) -> None:
        self.accept(row, draft, afresh=True)


@dataclass(frozen=True)
class _Estimate(Trial):
    """Decides an aggregate from three views of its cases: `first`, `as_in_baseline` and `confirmed`.

    The views differ only in the cases that were sampled adaptively. Any other counts by today's result.
    """

    allocation: AlphaAllocation
    samples: int = 1
    """How many of today's samples the estimate and its test read of each case."""

    def look(self) -> Look:
        if self.estimated_row.before is None or not self.estimated_row.has_fallen:
            return "calm"
        return self.allocation.weigh_fall(self.permutation, self.samples)

    def decide(self) -> Row:
        row = self.estimated_row
        # One sample is set against one, so that a class does not seem to fall for being asked less often.
        single = {case: self._single_sample_runs[0][case] for case in self.statuses}
        row.class_table = self.tabulate_classes({**self.entries, **single}, self.first)
        if row.now is None or row.now.score is None:
            return row
        row.moved_cases = self.find_moved_cases(self.first)
        confirmed_row = self.decide_from(self.confirmed)
        if (confirmed_row.outcome, confirmed_row.change) == (row.outcome, row.change):
            return row
        if confirmed_row.has_fallen and not row.has_fallen and (net_fall := self._find_net_fall()):
            return net_fall

        permutation = self.permutation
        alpha = self.allocation.alpha_at(permutation, self.samples)
        row.interval = permutation.interval(alpha)
        is_significant = permutation.p_value <= alpha and row.has_fallen == (permutation.change < 0)
        if is_significant or confirmed_row.outcome == row.outcome == "failed":
            return row
        return excuse_move(row)

    @cached_property
    def estimated_row(self) -> Row:
        first = self.calculator.compute_result(self.first)
        if row := self.find_unscored_row(self.first, first):
            return row
        score = shared_score = self._estimate_score(self.results)
        if not self.is_all_shared:
            shared_score = replace(self, calculator=self.compared)._estimate_score(self.entries)
        status = status_of(score, self.calculator.check.threshold)
        row = self.make_row(structs.replace(first, status=status, score=score), shared_score)
        if score != first.score:
            single = f"first samples alone give {format_score(first.score or 0)}"
            row.details += (f"{single}; this score is the baseline's, moved as far as single samples moved",)
        return row

    @cached_property
    def permutation(self) -> PermutationTest:
        return self._make_permutation_test(self.statuses)

    @cached_property
    def statuses(self) -> Mapping[str, SequentialStatus]:
        """How the test ended, for each case that was sampled adaptively."""
        statuses: dict[str, SequentialStatus] = {}
        for case, now in self.results.items():
            test = self.allocation.find_test(case, self.calculator.over) if now.adaptive else None
            if test is None or now.score is None:
                continue
            if test.fails_on_any_sample or test.has_fallen_unconfirmed(now):
                statuses[case] = "confirmed"  # As its own row has it.
            else:
                statuses[case] = test.status(now.samples)
        return statuses

    @cached_property
    def first(self) -> Mapping[str, CheckResult]:
        return self._select_samples(0)

    def _select_samples(self, nth: int) -> Mapping[str, CheckResult]:
        """Returns each case by one of its samples. One with a sample that was not judged is an error."""
        view = dict(self.results)
        for case in self.statuses:
            now = self.results[case]
            view[case] = CheckResult("error") if now.errored else self._as_result(now, nth)
        return view

    @cached_property
    def as_in_baseline(self) -> Mapping[str, Scored]:
        """Each case by its baseline entry."""
        view: dict[str, Scored] = dict(self.results)
        for case in self.statuses:
            view[case] = self.entries[case]
        return view

    @cached_property
    def confirmed(self) -> Mapping[str, Scored]:
        """Each case by today's result if its own row confirms that it moved, and otherwise by its entry."""
        view = dict(self.as_in_baseline)
        for case, status in self.statuses.items():
            if status == "confirmed":
                view[case] = self.results[case]
        return view

    @cached_property
    def able_to_gain(self) -> list[str]:
        """The unconfirmed cases, less those that already count as passes: passing more often adds nothing."""
        cases = []
        for case, status in self.statuses.items():
            counts_as_pass = self.calculator.counts_statuses and self.entries[case].status == "pass"
            if status != "confirmed" and not counts_as_pass:
                cases.append(case)
        return cases

    def _make_permutation_test(self, cases: Collection[str]) -> PermutationTest:
        weights = self.calculator.compute_weights(self.entries)
        weighted = []
        for case in sorted(cases):
            entry = self.entries[case]
            count = len(self.allocation.get_first_samples(entry))
            before = [self._as_counted(case, entry, nth) for nth in range(count)]
            today = [self._as_counted(case, self.results[case], nth) for nth in range(self.samples)]
            weighted.append((weights[case], today, before))
        return PermutationTest(weighted)

    def _find_net_fall(self) -> Row | None:
        """Returns the row that the confirmed falls give, unless significant gains make up for them."""
        gains = self._make_permutation_test(self.able_to_gain)
        if gains.change > 0 and gains.p_value <= self.allocation.run_alpha:
            return None
        scored = dict(self.confirmed)
        for case in self.able_to_gain:
            test = self.allocation.find_test(case, self.calculator.over)
            if test and test.has_risen(self.results[case].samples):
                scored[case] = self.results[case]
        row = self.decide_from(scored)
        if not row.has_fallen:
            return None
        row.details += ("each case counts as in the baseline, unless its own samples show that it moved",)
        row.moved_cases = self.find_moved_cases(scored)
        row.class_table = self.tabulate_classes(self.entries, scored)
        return row

    def _estimate_score(self, cases: Collection[str]) -> float | None:
        """Returns the estimate that opens this module, over these cases."""
        as_in_baseline = self.calculator.compute_score(self.as_in_baseline, cases)
        today = self._average_score(map(self._select_samples, range(self.samples)), cases)
        before = self._average_score(self._single_sample_runs, cases)
        if as_in_baseline is None or today is None or before is None:
            return today
        estimate = as_in_baseline + today - before
        return round(min(max(estimate, 0.0), self._compute_ceiling(cases)), DECIMALS)

    def _average_score(self, runs: Iterable[Mapping[str, Scored]], cases: Collection[str]) -> float | None:
        scores = []
        for run in runs:
            score = self.calculator.compute_score(run, cases)
            if score is not None:
                scores.append(score)
        return mean(scores) if scores else None

    def _compute_ceiling(self, cases: Collection[str]) -> float:
        """Returns the score if each case that can gain, and whose first sample is higher, really has."""
        scored = dict(self.confirmed)
        for case in self.able_to_gain:
            if self.results[case].samples[0] > self.entries[case].score:
                scored[case] = self.first[case]
        best = self.calculator.compute_score(scored, cases)
        if best is None:
            return 1.0
        if self.calculator.check.metric:
            # A miss that goes to another class can raise the score too, and no case's own row confirms that.
            for case in self.able_to_gain:
                scored[case] = self.first[case]
            best = max(best, self.calculator.compute_score(scored, cases) or 0)
        return best

    @cached_property
    def _single_sample_runs(self) -> list[Mapping[str, CheckResult]]:
        """The baseline as several runs of one sample a case: its first samples, its second, and so on."""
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
        scores = scored.answer_scores if isinstance(scored, BaselineEntry) else scored.samples
        status = status_of(scores[nth], self.calculator.over.threshold)
        return CheckResult(status, scores[nth], predictions=scored.predictions[nth : nth + 1])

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
        aggregate = self.calculator.aggregate
        if not isinstance(aggregate, Classification):
            return None
        return aggregate.compute_weights(list(self.calculator.pair_classes(self.entries).values()))
