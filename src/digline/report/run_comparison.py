"""Builds the `SuiteReport` of a whole run, with the notes that only its summary carries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from digline.compare import table
from digline.compare.sides import Side
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion_cost import list_sample_costs
from digline.gate.rows import Row
from digline.gate.spec import SuiteInfo
from digline.report.model import SuiteReport, compare
from digline.report.noise_hint import suggest_false_alarms
from digline.run.results import CaseResult, Spend


def compare_run(
    info: SuiteInfo,
    gate: Gate,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
    *,
    spend: Spend,
    run_key: str | None,
    notes: Iterable[str],
    turns: Mapping[str, int] | None = None,
) -> SuiteReport:
    """Gathers a run's rows, spend and notes, with its cases in declared order however they arrived."""
    ordered = {case: results[case] for case in gate.config.cases if case in results}
    report = replace(compare(info, gate.config, gate.lookup, rows, ordered), spend=spend, run_key=run_key)
    hints = *gate.list_notes(rows), *suggest_false_alarms(gate, report)
    reviewed = {case: gate.approved.review_case(result) for case, result in ordered.items()}
    sides = [Side.of_run(gate.config, reviewed, rows)]
    if gate.baseline:
        sides.insert(0, Side.of_baseline(gate.baseline, gate.config, sides[0].scored))
    replaced = gate.approved.find_replaced(rows, results)
    promoting = Gate(gate.config, gate.lookup, GateMode(promote=True))
    return replace(
        report,
        notes=(*report.notes, *gate.approved.describe(info, rows, results), *notes, *hints),
        scores=table.compare(sides),
        changed_answers=tuple(_find_changed_answers(report, replaced)),
        live_costs={
            row.label: list_sample_costs(promoting, row, turns or {})
            for row in rows
            if row.too_few_samples and (row.is_red or row.change != "unchanged")
        },
    )


def _find_changed_answers(report: SuiteReport, replaced: Iterable[str]) -> Iterator[str]:
    # An answer that a promotion replaces was not judged, so its tie says nothing.
    steady, moved = set(), set(replaced)
    for row in report.rows:
        if row.before and row.change in ("unchanged", "within_noise"):
            steady.add(row.case)
        # A budget says nothing of what the answer means, and a new check has no score to move from.
        elif row.change not in ("new", "skipped") and not (row.check and row.check.measure):
            moved.add(row.case)
    for name, case in report.cases.items():
        if case.kept_answer is None or name not in steady or name in moved:
            continue
        texts = {answer.text for answer in case.evidence.answers} - {None}
        if texts and case.kept_answer not in texts:
            yield name
