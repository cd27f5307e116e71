"""Computes an aggregate from its cases' results, and decides its row.

The threshold applies to the score over all of today's cases. The comparison with the baseline uses only the
cases that both sides have, so that adding or removing cases can neither hide a fall nor look like one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.aggregates import Aggregate, CaseScore, confusion_cell
from digline.core.checks import CHECK_TYPES
from digline.core.digest import digest
from digline.core.verdict import DECIMALS, Verdict
from digline.core.wording import pluralize
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.decide import Movement, RowPolicy, decide, error, error_in_cases, fail_on_any_sample, skip
from digline.gate.rows import MovedCase, Row, format_score
from digline.gate.spec import CheckSpec, GateConfig
from digline.gate.statistics import MeanChange, Scored, score_variance, status_variance
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

RowResults = Sequence[tuple[str, CheckSpec, CheckResult]]

_BEST, _WORST = CheckResult("pass", 1.0), CheckResult("fail", 0.0)


@dataclass(frozen=True)
class AggregateCalculator:
    """Computes one aggregate over any results or baseline entries of its cases."""

    config: GateConfig
    check: CheckSpec

    @cached_property
    def over(self) -> CheckSpec:
        return next(check for check in self.config.checks if check.key == self.check.over)

    @cached_property
    def aggregate(self) -> Aggregate:
        built: Aggregate = CHECK_TYPES[self.check.type or ""](
            over=self.over.name,
            threshold=self.check.threshold,
            tolerance=self.check.tolerance,
            name=self.check.name,
        )
        return built

    @property
    def counts_statuses(self) -> bool:
        """Whether it counts passes and failures, rather than averaging scores."""
        return self.aggregate.NEEDS_LABELS

    @cached_property
    def cases(self) -> list[str]:
        return self.config.counted_cases(self.over.key, self.check.group)

    @cached_property
    def cases_digest(self) -> str:
        return self.digest_of(self.cases)

    def digest_of(self, cases: Iterable[str]) -> str:
        return digest([self.over.key, {case: self.config.cases[case].digest for case in cases}])

    def select_results(self, case_results: Mapping[str, CaseResult]) -> dict[str, CheckResult]:
        return select_check_results(self.config, self.over, self.cases, case_results)

    def select_entries(self, baseline: Baseline) -> dict[str, BaselineEntry]:
        found = {case: baseline.entry(case, self.config.cases[case].digest, self.over) for case in self.cases}
        return {case: entry for case, entry in found.items() if entry}

    def compute_result(self, scored: Mapping[str, Scored]) -> CheckResult:
        """Computes it over every case, so that the reason counts those that were left out."""
        verdict = self._compute(scored, self.config.cases_of(self.over.key, self.check.group))
        score = verdict.score
        return CheckResult(verdict.status, score.score, verdict.reason, metadata=score.metadata)

    def compute_score(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> float | None:
        return self._compute(scored, cases).score.score

    def compute_weights(self, scored: Mapping[str, Scored]) -> dict[str, float]:
        """Returns how far the score moves when each case goes from worst to best."""
        if not self.counts_statuses:
            return dict.fromkeys(scored, 1 / max(len(scored), 1))
        labels = {case: self.config.cases[case].label for case in sorted(scored)}
        by_label = {}
        for label, case in {label: case for case, label in labels.items()}.items():
            best = self.compute_score({**scored, case: _BEST}, scored) or 0
            worst = self.compute_score({**scored, case: _WORST}, scored) or 0
            by_label[label] = best - worst
        return {case: by_label[label] for case, label in labels.items()}

    def _compute(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> Verdict:
        def to_case_score(case_id: str) -> CaseScore:
            case, found = self.config.cases[case_id], scored.get(case_id)
            status, score = (found.status, found.score) if found else (None, None)
            return CaseScore(case.label, status, score, case.canary, case.calibration is not None)

        return self.aggregate.compute(map(to_case_score, cases))


def select_row_results(config: GateConfig, run_row: str, results: Mapping[str, CaseResult]) -> RowResults:
    """Returns the case, the check and the result of each row that a row under `@run` is computed from."""
    return [
        (case, check, select_check_results(config, check, [case], results)[case])
        for case, checks in config.inputs_of(run_row).items()
        for check in checks
    ]


def select_check_results(
    config: GateConfig, check: CheckSpec, cases: Iterable[str], results: Mapping[str, CaseResult]
) -> dict[str, CheckResult]:
    """Returns one check's result on each case. A case that did not run is an error, never left out."""
    missing = CheckResult("error")
    found = ((case, results[case].checks.get(check.key) if case in results else None) for case in cases)
    return {case: fail_on_any_sample(config, check, result or missing) for case, result in found}


def decide_aggregate_row(
    calculator: AggregateCalculator,
    results: Mapping[str, CheckResult],
    baseline: Baseline | None,
    strict: bool,
) -> Row:
    now = calculator.compute_result(results)
    if row := find_unscored_row(calculator, results, now):
        return row
    entries = calculator.select_entries(baseline) if baseline else {}
    today = now.score if len(entries) == len(results) else calculator.compute_score(results, entries)
    standard_error = _compute_standard_error(calculator, entries, results)
    row = decide_scored_row(calculator, now, today, entries, baseline, strict, standard_error)
    return replace(row, moved_cases=find_moved_cases(calculator, entries, results))


def find_unscored_row(
    calculator: AggregateCalculator, results: Mapping[str, CheckResult], now: CheckResult
) -> Row | None:
    """Returns the row of an aggregate that has no score to be trusted, or else None."""
    if errored := [case for case, result in results.items() if result.status == "error"]:
        decision, now = error_in_cases(errored, len(results)), replace(now, status="error", score=None)
    elif now.score is None:
        decision = skip(why) if (why := _explain_empty_group(calculator, results)) else error()
    else:
        return None
    check = calculator.check
    return Row(RUN, check.row_name, *decision, check, now, None, check.tolerance)


def decide_scored_row(
    calculator: AggregateCalculator,
    now: CheckResult,
    today: float | None,
    entries: Mapping[str, BaselineEntry],
    baseline: Baseline | None,
    strict: bool,
    standard_error: float | None = None,
) -> Row:
    """`now` is over all the cases, `today` over those with `entries`; `standard_error` is of its move."""
    check = calculator.check
    tolerance = baseline.tolerance(check) if baseline else check.tolerance
    before = _find_accepted_entry(calculator, entries, baseline)
    if before is None or today is None:
        before = moved = mean_change = None
    else:
        mean_change = None if standard_error is None else MeanChange(today - before.score, standard_error)
        moved = Movement(before.score - today, tolerance, mean_change)
    decision = decide(check, now, before, moved, RowPolicy(strict=strict))
    row = Row(RUN, check.row_name, *decision, check, now, before, tolerance)
    if before and today is not None and before.case_digest != calculator.cases_digest:
        shared = f"compared over the {pluralize(len(entries), 'case')} that the baseline has too"
        row.details = (f"{shared}: {format_score(today)} now, {format_score(before.score)} then",)
    return replace(row, interval=mean_change.interval) if mean_change else row


def _find_accepted_entry(
    calculator: AggregateCalculator, entries: Mapping[str, BaselineEntry], baseline: Baseline | None
) -> BaselineEntry | None:
    entry = baseline.aggregates.get(calculator.check.key) if baseline else None
    if baseline is None or entry is None or entry.case_digest == calculator.cases_digest:
        # The accepted score itself, so that promoting its cases one by one cannot lower the bar.
        return entry
    then = calculator.compute_score(entries, entries)
    if then is None:
        return None
    score = then + _compute_unaccepted_gap(calculator, entry, baseline)
    return replace(entry, score=round(min(1, max(0, score)), DECIMALS))


def _compute_unaccepted_gap(
    calculator: AggregateCalculator, entry: BaselineEntry, baseline: Baseline
) -> float:
    """Returns how far later promotions of single cases have moved away from the accepted score.

    That gap must outlast a change of cases, or adding one would hide a fall or look like one.
    """
    if all(check.key != calculator.check.over for check in baseline.config.checks):
        return 0
    accepted = AggregateCalculator(baseline.config, calculator.check)
    entries = accepted.select_entries(baseline)
    if accepted.digest_of(entries) != entry.case_digest:
        return 0
    strayed = accepted.compute_score(entries, entries)
    return 0 if strayed is None else entry.score - strayed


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
    """Returns the standard error of the score's move, from each case's samples. None if none has any."""
    if not any(entry.samples or results[case].samples for case, entry in entries.items()):
        return None
    variance = status_variance if calculator.counts_statuses else score_variance
    total = 0.0
    for side in (entries, {case: results[case] for case in entries}):
        weights = calculator.compute_weights(side)
        total += math.fsum(weights[case] ** 2 * variance(side[case], calculator.over) for case in entries)
    return math.sqrt(total)


def find_moved_cases(
    calculator: AggregateCalculator, entries: Mapping[str, BaselineEntry], now: Mapping[str, Scored]
) -> tuple[MovedCase, ...]:
    """Returns the cases that count differently now, the furthest fallen first."""

    def side(case: str, scored: Scored) -> str:
        label = calculator.config.cases[case].label
        if calculator.counts_statuses and label:
            return confusion_cell(label, scored.status == "pass").replace("_", " ")
        return format_score(scored.score or 0)

    def gain(moved: MovedCase) -> float:
        return (now[moved.case].score or 0) - entries[moved.case].score

    sides = (MovedCase(case, side(case, entry), side(case, now[case])) for case, entry in entries.items())
    return tuple(sorted((moved for moved in sides if moved.before != moved.now), key=gain))
