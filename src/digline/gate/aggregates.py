"""An aggregate's row, which is decided from its cases' results.

The threshold applies to the score over all of today's cases. The comparison with the baseline uses only the
cases that both sides have, so that adding or removing cases can neither hide a fall nor look like one.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Self

from msgspec import structs

from digline.checks.aggregates import Classification, choose_wrong_prediction, confusion_cell, estimate_pass_k
from digline.core.verdict import DECIMALS
from digline.core.wording import pluralize
from digline.gate.aggregate_scores import AggregateCalculator, ClassTable, build_class_table
from digline.gate.baseline import Baseline, BaselineEntry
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
        self.gate = gate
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
        calculator = self.calculator
        baseline = self.gate.baseline
        by_case = index_by_case(results)
        now = calculator.compute_result(by_case)
        entries = calculator.select_entries(baseline) if baseline else {}
        if row := find_unscored_row(calculator, by_case, now):
            row.class_table = tabulate_classes(calculator, baseline, entries, by_case)
            return row

        compared = calculator.against(baseline)
        shared_score = now.score
        if len(entries) != len(by_case) or compared is not calculator:
            shared_score = compared.compute_score(by_case, entries)
        standard_error = self.measure_noise(entries, by_case)
        strict = self.gate.strict
        row = decide_scored_row(calculator, now, shared_score, entries, baseline, strict, standard_error)
        row.moved_cases = find_moved_cases(calculator, entries, by_case)
        row.class_table = tabulate_classes(calculator, baseline, entries, by_case)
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


def find_unscored_row(
    calculator: AggregateCalculator, results: Mapping[str, CheckResult], now: CheckResult
) -> Row | None:
    """Returns the row of an aggregate that has no score to be trusted, or else None."""
    if errored := [case for case, result in results.items() if not calculator.can_count(result)]:
        decision = error_in_cases(errored, len(results))
        now = structs.replace(now, status="error", score=None)
    elif now.score is None:
        why = _explain_empty_group(calculator, results)
        decision = skip(why) if why else error()
    else:
        return None
    check = calculator.check
    return Row(RUN, check.row_name, *decision, check, now, None, check.tolerance)


def decide_scored_row(
    calculator: AggregateCalculator,
    now: CheckResult,
    shared_score: float | None,
    entries: Mapping[str, BaselineEntry],
    baseline: Baseline | None,
    strict: bool,
    standard_error: float | None = None,
) -> Row:
    """Returns the row of an aggregate that has a score.

    `now` is over all of today's cases, and `shared_score` over those that have `entries`. The
    `standard_error` is that of the move from the baseline's score to `shared_score`.
    """
    check = calculator.check
    flags = RowFlags(strict=strict)
    tolerance = baseline.tolerance(check) if baseline else check.tolerance
    before = _find_accepted_entry(calculator, entries, baseline)
    if before is None or shared_score is None:
        return Row(RUN, check.row_name, *decide(check, now, None, None, flags), check, now, None, tolerance)

    moved = Movement(before.score - shared_score, tolerance)
    if standard_error is not None:
        moved.mean_change = MeanChange(shared_score - before.score, standard_error)
    row = Row(RUN, check.row_name, *decide(check, now, before, moved, flags), check, now, before, tolerance)
    if before.case_digest != calculator.cases_digest:
        shared = f"compared over the {pluralize(len(entries), 'case')} that the baseline has too"
        row.details = (f"{shared}: {format_score(shared_score)} now, {format_score(before.score)} then",)
    if moved.mean_change:
        row.interval = moved.mean_change.interval
    return row


def _find_accepted_entry(
    calculator: AggregateCalculator, entries: Mapping[str, BaselineEntry], baseline: Baseline | None
) -> BaselineEntry | None:
    """Returns the aggregate's entry. If its cases have changed, it is scored over those that remain."""
    if baseline is None:
        return None
    entry = baseline.aggregates.get(calculator.check.key)
    if entry is None or entry.case_digest == calculator.cases_digest:
        # The accepted score itself, so that promoting its cases one by one cannot lower the bar.
        return entry
    shared_score = calculator.compute_score(entries, entries)
    if shared_score is None:
        return None
    score = shared_score + _compute_unaccepted_gap(calculator, entry, baseline)
    return structs.replace(entry, score=round(min(1, max(0, score)), DECIMALS))


def _compute_unaccepted_gap(
    calculator: AggregateCalculator, entry: BaselineEntry, baseline: Baseline
) -> float:
    """Returns how far later promotions of single cases have moved away from the accepted score.

    That gap must outlast a change of cases, or adding one would hide a fall or look like one.
    """
    if calculator.check.over not in index_by_key(baseline.config.checks):
        return 0
    accepted = AggregateCalculator(baseline.config, calculator.check)
    entries = accepted.select_entries(baseline)
    if accepted.digest_of(entries) != entry.case_digest:
        return 0
    score_of_entries = accepted.compute_score(entries, entries)
    return 0 if score_of_entries is None else entry.score - score_of_entries


def _explain_empty_group(calculator: AggregateCalculator, results: Mapping[str, CheckResult]) -> str | None:
    if calculator.check.group is None:
        return None
    if not results:
        return "every case of this group is suspended"
    if not any(calculator.config.cases[case].label == "positive" for case in results):
        return "this group has no positive label, so the denominator is empty"
    return None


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


def tabulate_classes(
    calculator: AggregateCalculator,
    baseline: Baseline | None,
    before: Mapping[str, Scored],
    now: Mapping[str, Scored],
) -> ClassTable | None:
    """Returns the table of a `Classification` over the cases that were judged, if it is one and any was."""
    judged = {case: scored for case, scored in now.items() if scored.status != "error"}
    if not calculator.check.metric or not judged:
        return None
    # A failure that was accepted before the aggregate was added does not say which class it went to.
    if any(scored.status == "fail" and not scored.predictions for scored in before.values()):
        before = {}
    compared = calculator.against(baseline)
    shared_now = compared.pair_classes({case: now[case] for case in before if case in judged})
    shared_before = compared.pair_classes({case: before[case] for case in shared_now})
    table = build_class_table(calculator.pair_classes(judged), shared_before, shared_now)
    return replace(table, not_judged=len(now) - len(judged))


def find_moved_cases(
    calculator: AggregateCalculator, entries: Mapping[str, BaselineEntry], now: Mapping[str, Scored]
) -> tuple[MovedCase, ...]:
    """Returns the cases that count differently now, the furthest fallen first."""
    moved_cases = []
    for case, entry in entries.items():
        counted_before = _describe_as_counted(calculator, case, entry)
        counted_now = _describe_as_counted(calculator, case, now[case])
        if counted_before != counted_now:
            moved_cases.append(MovedCase(case, counted_before, counted_now))
    moved_cases.sort(key=lambda moved: (now[moved.case].score or 0) - entries[moved.case].score)
    return tuple(moved_cases)


def _describe_as_counted(calculator: AggregateCalculator, case: str, scored: Scored) -> str:
    label = calculator.config.cases[case].label
    if calculator.check.metric:
        return "right" if scored.status == "pass" else "wrong"
    if calculator.counts_statuses and label:
        return confusion_cell(label, scored.status == "pass").replace("_", " ")
    return format_score(calculator.to_case_score(case, scored).score or 0)
