"""An aggregate's row, which is decided from its cases' results.

The threshold applies to the score over all of today's cases. The comparison with the baseline uses only the
cases that both sides have, so that adding or removing cases can neither hide a fall nor look like one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from msgspec import structs

from digline.checks.aggregates import Classification, choose_wrong_prediction, confusion_cell, estimate_pass_k
from digline.core.verdict import DECIMALS
from digline.core.wording import pluralize
from digline.gate.aggregate_scores import AggregateCalculator, ClassTable, build_class_table
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import Movement, RowFlags, decide, error, error_in_cases, skip
from digline.gate.draft import Draft
from digline.gate.protocols import GateContext, Inputs, RowResults, RunRow
from digline.gate.rows import MovedCase, Row, format_score
from digline.gate.spec import CheckSpec, index_by_key
from digline.gate.stats import MeanChange, Scored, score_variance, status_variance
from digline.run.case import RUN
from digline.run.results import CheckResult


class AggregateRow(RunRow):
    """Decides an aggregate from results in which every case has all its samples."""

    def __init__(self, gate: GateContext, check: CheckSpec) -> None:
        super().__init__(gate)
        self.name = check.row_name
        self.check = check
        self.over = gate.config.checks_by_key.get(check.over or "")
        self.calculator = AggregateCalculator(gate.config, check)

    @classmethod
    def list_for(cls, gate: GateContext) -> list[Self]:
        return [cls(gate, check) for check in gate.config.aggregates]

    def inputs(self) -> Inputs:
        return dict.fromkeys(self.calculator.cases, (self.calculator.over,))

    def decide(self, results: RowResults) -> Row:
        trial = Trial(self.gate, self.calculator, index_by_case(results))
        now = self.calculator.compute_result(trial.results)
        row = trial.find_unscored_row(trial.results, now)
        if row is None:
            row = trial.decide_from(trial.results, now, self.measure_noise(trial.entries, trial.results))
            row.moved_cases = trial.find_moved_cases(trial.results)
        row.class_table = trial.tabulate_classes(trial.entries, trial.results)
        return row

    def measure_noise(
        self, entries: Mapping[str, BaselineEntry], results: Mapping[str, CheckResult]
    ) -> float | None:
        return _compute_standard_error(self.calculator, entries, results)

    def accept(self, row: Row, draft: Draft, *, afresh: bool = False) -> None:
        """Records its cases too, since a later run compares with their entries."""
        assert row.now, "a row that was not judged is never accepted"
        for case, check, now in self.select_results(draft.results):
            draft.record_case(case, check, now, afresh=afresh)
        draft.record_aggregate(self.calculator.check, self.calculator.cases_digest, row.now, afresh=afresh)


def index_by_case(results: RowResults) -> dict[str, CheckResult]:
    return {case: now for case, _, now in results}


@dataclass(frozen=True)
class Trial:
    """Holds an aggregate's results against the baseline. Its methods take any view of those cases."""

    gate: GateContext
    calculator: AggregateCalculator
    results: Mapping[str, CheckResult]

    @cached_property
    def entries(self) -> Mapping[str, BaselineEntry]:
        return self.calculator.select_entries(self.gate.baseline) if self.gate.baseline else {}

    @cached_property
    def compared(self) -> AggregateCalculator:
        return self.calculator.against(self.gate.baseline)

    @property
    def is_all_shared(self) -> bool:
        """Whether the baseline has all of today's cases and classes, so that one score serves both ends."""
        return len(self.entries) == len(self.results) and self.compared is self.calculator

    def find_unscored_row(self, results: Mapping[str, CheckResult], now: CheckResult) -> Row | None:
        """Returns the row of an aggregate that has no score to be trusted, or else None."""
        check = self.calculator.check
        cases = self.calculator.config.cases
        if errored := [case for case, result in results.items() if not self.calculator.can_count(result)]:
            decision = error_in_cases(errored, len(results))
            now = structs.replace(now, status="error", score=None)
        elif now.score is not None:
            return None
        elif check.group is None or any(cases[case].label == "positive" for case in results):
            decision = error()
        elif results:
            decision = skip("this group has no positive label, so the denominator is empty")
        else:
            decision = skip("every case of this group is suspended")
        return Row(RUN, check.row_name, *decision, check, now, None, check.tolerance)

    def decide_from(
        self,
        scored: Mapping[str, Scored],
        now: CheckResult | None = None,
        standard_error: float | None = None,
    ) -> Row:
        now = now or self.calculator.compute_result(scored)
        shared_score = now.score if self.is_all_shared else self.compared.compute_score(scored, self.entries)
        return self.make_row(now, shared_score, standard_error)

    def make_row(
        self, now: CheckResult, shared_score: float | None, standard_error: float | None = None
    ) -> Row:
        """`now` is over all of today's cases, and `shared_score` over those that have entries.

        The `standard_error` is that of the move from the baseline's score to `shared_score`.
        """
        check = self.calculator.check
        flags = RowFlags(strict=self.gate.strict)
        tolerance = self.gate.baseline.tolerance(check) if self.gate.baseline else check.tolerance
        before = self._accepted_entry
        if before is None or shared_score is None:
            return Row(
                RUN, check.row_name, *decide(check, now, None, None, flags), check, now, None, tolerance
            )

        moved = Movement(before.score - shared_score, tolerance)
        if standard_error is not None:
            moved.mean_change = MeanChange(shared_score - before.score, standard_error)
        row = Row(
            RUN, check.row_name, *decide(check, now, before, moved, flags), check, now, before, tolerance
        )
        if before.case_digest != self.calculator.cases_digest:
            shared = f"compared over the {pluralize(len(self.entries), 'case')} that the baseline has too"
            row.details = (f"{shared}: {format_score(shared_score)} now, {format_score(before.score)} then",)
        if moved.mean_change:
            row.interval = moved.mean_change.interval
        return row

    @cached_property
    def _accepted_entry(self) -> BaselineEntry | None:
        """The aggregate's entry. If its cases have changed, it is scored over those that remain."""
        baseline, check = self.gate.baseline, self.calculator.check
        if baseline is None or (entry := baseline.aggregates.get(check.key)) is None:
            return None
        if entry.case_digest == self.calculator.cases_digest:
            # The accepted score itself, so that promoting its cases one by one cannot lower the bar.
            return entry
        score = self.calculator.compute_score(self.entries, self.entries)
        if score is None:
            return None
        # Later promotions of single cases may have moved away from the accepted score. That gap must outlast
        # a change of cases, or adding one would hide a fall or look like one.
        if check.over in index_by_key(baseline.config.checks):
            of_entries = AggregateCalculator(baseline.config, check).score_entries(baseline)
            if of_entries is not None:
                score += entry.score - of_entries
        return structs.replace(entry, score=round(min(1, max(0, score)), DECIMALS))

    def tabulate_classes(self, before: Mapping[str, Scored], now: Mapping[str, Scored]) -> ClassTable | None:
        """Returns a `Classification`'s table over the cases that were judged, if it is one and any was."""
        judged = {case: scored for case, scored in now.items() if scored.status != "error"}
        if not self.calculator.check.metric or not judged:
            return None
        # A failure that was accepted before the aggregate was added does not say which class it went to.
        if any(scored.status == "fail" and not scored.predictions for scored in before.values()):
            before = {}
        shared_now = self.compared.pair_classes({case: now[case] for case in before if case in judged})
        shared_before = self.compared.pair_classes({case: before[case] for case in shared_now})
        table = build_class_table(self.calculator.pair_classes(judged), shared_before, shared_now)
        return replace(table, not_judged=len(now) - len(judged))

    def find_moved_cases(self, now: Mapping[str, Scored]) -> tuple[MovedCase, ...]:
        """Returns the cases that count differently now, the furthest fallen first."""
        moved_cases = []
        for case, entry in self.entries.items():
            moved = MovedCase(case, self._describe(case, entry), self._describe(case, now[case]))
            if moved.before != moved.now:
                moved_cases.append(moved)
        moved_cases.sort(key=lambda moved: (now[moved.case].score or 0) - self.entries[moved.case].score)
        return tuple(moved_cases)

    def _describe(self, case: str, scored: Scored) -> str:
        """Says how the aggregate counts a case."""
        label = self.calculator.config.cases[case].label
        if self.calculator.check.metric:
            return "right" if scored.status == "pass" else "wrong"
        if self.calculator.counts_statuses and label:
            return confusion_cell(label, scored.status == "pass").replace("_", " ")
        return format_score(self.calculator.to_case_score(case, scored).score or 0)


def _compute_standard_error(
    calculator: AggregateCalculator, entries: Mapping[str, BaselineEntry], results: Mapping[str, CheckResult]
) -> float | None:
    """Returns the standard error of the score's move, or None if no case was sampled.

    This is the delta method: each case adds its own variance times its squared weight, on either side.
    """
    if not any(entry.samples or results[case].samples for case, entry in entries.items()):
        return None
    if k := calculator.check.k:
        counts = calculator.count_passes
        variances = [
            _compute_pass_k_variance(counts(entries[case]), counts(results[case]), k) for case in entries
        ]
        return math.sqrt(math.fsum(variances)) / len(entries)
    variance = status_variance if calculator.counts_statuses else score_variance
    total = 0.0
    for side in (entries, {case: results[case] for case in entries}):
        weights = calculator.compute_weights(side)
        total += math.fsum(weights[case] ** 2 * variance(side[case], calculator.over) for case in entries)
        total += _compute_prediction_variance(calculator, side)
    return math.sqrt(total)


def _compute_pass_k_variance(before: tuple[int, int], now: tuple[int, int], k: int) -> float:
    """Returns the variance of a case's move in pass^k, over every way to deal its samples to the two sides.

    Each side is its passes and its samples. One side alone shows no noise where its few samples agree.
    """
    passes = before[0] + now[0]
    deals = math.comb(before[1] + now[1], passes)
    variance = 0.0
    for dealt in range(max(0, passes - before[1]), min(passes, now[1]) + 1):
        chance = math.comb(now[1], dealt) * math.comb(before[1], passes - dealt) / deals
        move = estimate_pass_k(dealt, now[1], k) - estimate_pass_k(passes - dealt, before[1], k)
        variance += chance * move**2
    return variance


def _compute_prediction_variance(calculator: AggregateCalculator, scored: Mapping[str, Scored]) -> float:
    """Returns the variance from misses whose samples name different classes, which no status shows."""
    if not isinstance(calculator.aggregate, Classification):
        return 0.0
    pairs = calculator.pair_classes(scored)
    false_positive = calculator.aggregate.compute_weights(list(pairs.values())).mean_false_positive
    variances = []
    for case, (expected, predicted) in pairs.items():
        misses = [prediction for prediction in scored[case].predictions if prediction != expected]
        if predicted != expected and misses:
            share = misses.count(choose_wrong_prediction(expected, misses)) / len(misses)
            variances.append(share * (1 - share))
    # Another choice takes a false positive from one class, and may give one to another.
    return 2 * false_positive**2 * math.fsum(variances)
