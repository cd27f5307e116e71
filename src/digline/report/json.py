"""The JSON report. Its keys are a promise, so each is named here and none comes from a class."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, get_args

from digline.compare.cells import Cell
from digline.compare.table import Line, Table
from digline.compare.text import list_headlines
from digline.core.data import to_data
from digline.core.verdict import DECIMALS
from digline.gate.aggregate_scores import ClassScore
from digline.gate.baseline import Difference
from digline.gate.rows import Change, Outcome
from digline.gate.stats import PairedDifference
from digline.report.breakdowns import FieldAccuracy, SharedFigure, find_class_tables, measure_fields
from digline.report.model import NO_RESULT, ReportedCase
from digline.report.side_by_side import SideBySideView
from digline.report.text import find_run_outcome, get_scores, get_threshold
from digline.report.view import ReportView, RowView
from digline.run.results import CallStats

FORMAT = 1
_FIGURE_DECIMALS = 9

Json = dict[str, Any]


def build_document(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> Json:
    """Returns the report as plain data."""
    return {
        "format": FORMAT,
        "verdict": find_run_outcome(reports),
        "suites": list(map(convert_suite, reports)),
        "side_by_side": list(map(_convert_side_by_side, side_by_side)),
    }


def pick(record: object, *names: str) -> Json:
    """Returns these attributes under their own names, with no more decimals than a figure deserves."""
    return {name: _round(getattr(record, name)) for name in names}


def _round(value: Any, decimals: int = _FIGURE_DECIMALS) -> Any:
    return round(value, decimals) if isinstance(value, float) else value


def convert_suite(report: ReportView) -> Json:
    changes = report.changes
    outcomes = Counter(row.outcome for row in report.rows)
    spend = {"target": convert_stats(report.spend.target), "judges": convert_stats(report.spend.judges)}
    if report.spend.simulator.calls:
        spend["simulator"] = convert_stats(report.spend.simulator)
    return {
        **pick(report.info, "tenant", "name", "environment", "file"),
        "verdict": find_run_outcome([report]),
        **pick(report, "redacted", "run_key", "baseline_key"),
        "config_hash": report.info.config_hash,
        "config": to_data(report.config, _drop_non_finite),
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "changes": {change: changes[change] for change in get_args(Change)},
        "notes": [*report.notes, *report.power],
        "causes": list(report.causes),
        "differences": list(map(convert_difference, report.differences)),
        "spend": spend,
        "scores": _convert_scores(report.scores),
        "changed_answers": list(report.changed_answers),
        "fields": list(map(_convert_field, chain(*measure_fields(report.rows).values()))),
        "rows": [convert_row(report.view_row(row)) for row in report.rows],
        "class_tables": list(map(_convert_class_table, find_class_tables(report))),
        "cases": {name: _convert_case(case) for name, case in report.cases_with_text.items()},
    }


def convert_difference(difference: Difference) -> Json:
    return pick(difference, "kind", "name", "before", "now", "withheld")


def _convert_field(field: FieldAccuracy) -> Json:
    accuracy = round(field.accuracy, DECIMALS)
    return {**pick(field, "check", "field"), "accuracy": accuracy, **pick(field, "matched", "total")}


def convert_stats(stats: CallStats) -> Json:
    return pick(stats, "calls", "usd", "tokens", "unpriced", "reused", "failed", "retries", "unfinished")


def convert_row(view: RowView) -> Json:
    row = view.row
    before, score = get_scores(row)
    now = row.now or NO_RESULT
    return {
        "case": None if row.is_run_wide else row.case,
        "check": row.name,
        "outcome": row.outcome,
        "change": row.change,
        "accepted": row.accepted,
        "why": row.why,
        "details": list(row.details),
        "status": row.now and row.now.status,
        "score": score,
        "baseline_status": row.before and row.before.status,
        "baseline_score": before,
        "threshold": get_threshold(row),
        "tolerance": row.check and row.tolerance,
        "interval": to_data(row.interval, _drop_non_finite),
        "reason": view.reason,
        "samples": list(now.samples),
        "baseline_samples": list((row.before or NO_RESULT).samples),
        "errored_samples": now.errored,
        "measured": [] if row.is_run_wide else list(now.measured),
        "metadata": to_data(now.metadata, _drop_non_finite),
        "entry_answer": None if view.kept_answer == view.case.kept_answer else view.kept_answer,
        "shown_answer": now.shown_sample,
        "expected_calls": _pick_of_all(view.expected_calls, "tool", "status"),
        "movers": _pick_of_all(row.moved_cases, "case", "before", "now"),
    }


def _pick_of_all(records: Sequence[object] | None, *names: str) -> list[Json] | None:
    if records is None:
        return None
    return [pick(record, *names) for record in records]


def _drop_non_finite(leaf: Any) -> Any:
    """Gives null for the numbers that JSON lacks."""
    if isinstance(leaf, float) and not math.isfinite(leaf):
        return None
    return leaf


def _convert_class_table(shared: SharedFigure) -> Json:
    table = shared.table
    return {
        **pick(shared, "check", "group"),
        "rows": [row.name for row in shared.rows],
        "not_judged": table.not_judged,
        "classes": list(map(_convert_class, table.classes)),
        "confusions": _pick_of_all(table.confusions, "expected", "predicted", "cases", "change", "example"),
    }


def _convert_class(score: ClassScore) -> Json:
    figures = pick(score.counts, "cases", "predicted", "right", "precision", "recall", "f1")
    figures.update(baseline_f1=score.compared_f1 and score.compared_f1[0], f1_change=score.change)
    return {"name": score.name, **{key: _round(figure, DECIMALS) for key, figure in figures.items()}}


def _convert_case(case: ReportedCase) -> Json:
    answers = []
    for answer in case.evidence.answers:
        converted = pick(answer, "text", "finish")
        converted["tool_calls"] = _pick_of_all(answer.tool_calls, "tool", "status")
        converted["passages"] = _pick_of_all(answer.passages, "id", "text")
        if answer.state is not None:
            converted["state"] = answer.state
        answers.append(converted)
    asked = pick(case.evidence, "input", "expected")
    return {**asked, "baseline_answer": case.kept_answer, "answers": answers}


def _convert_scores(table: Table) -> Json:
    """Returns a suite's `scores`: the last column."""
    return {
        "cases": table.columns[-1].cases,
        "left_out": table.columns[-1].unpaired_cases,
        "by_first_sample": table.by_first_sample,
        "lines": [_convert_score_line(line, cell) for line, cell in table.list_last_scores()],
        "cost_usd": _convert_amounts(table.find_last_amounts("cost") or Cell(0, 0)),
        "latency_ms": _convert_amounts(table.find_last_amounts("latency") or Cell(0, 0)),
    }


def _convert_score_line(line: Line, cell: Cell) -> Json:
    adjusted_p_value = cell.adjusted_p_value
    if cell.difference and adjusted_p_value is None:
        adjusted_p_value = 1.0  # It needed no test.
    return {
        **pick(line, "name", "kind", "group"),
        **pick(cell, "cases", "missing"),
        "score": _round(cell.value),
        "pass_rate": _round(cell.pass_rate),
        "difference": cell.difference and _convert_paired(cell.difference),
        "pass_rate_difference": cell.pass_difference and _convert_paired(cell.pass_difference),
        "adjusted_p_value": _round(adjusted_p_value),
        "failed_rows": cell.failed_rows,
    }


def _convert_amounts(cell: Cell) -> Json:
    keys = "cases", "mean", "median", "p95"
    return {
        "now": cell.amounts and pick(cell.amounts, *keys),
        "baseline": cell.amounts_before and pick(cell.amounts_before, *keys),
        "promoted_cost": _round(cell.promoted_cost),
        "difference": cell.difference and _convert_paired(cell.difference),
    }


def _convert_paired(difference: PairedDifference) -> Json:
    sides = {"baseline": _round(difference.before), "now": _round(difference.now)}
    return {**sides, **_convert_change(difference), **pick(difference, "p_value", "cases_to_settle")}


def _convert_change(difference: PairedDifference) -> Json:
    change = {"change": _round(difference.change), "interval": to_data(difference.interval, _round)}
    return {**change, **pick(difference, "pairs", "wins", "ties", "losses")}


def _convert_side_by_side(runs: SideBySideView) -> Json:
    """Returns one of the report's `side_by_side` tables."""
    columns = []
    for column, report in zip(runs.table.columns, runs.reports, strict=True):
        columns.append({**pick(column, "name", "environment"), "run_key": report.run_key})
    lines = []
    for line in runs.table.whole_lines:
        cells = [cell and _convert_cell(line, cell) for cell in line.cells]
        lines.append({**pick(line, "name", "kind"), "cells": cells})
    return {
        **pick(runs.reports[0].info, "tenant", "name", "file"),
        "cases": runs.table.cases,
        "columns": columns,
        "lines": lines,
        "notes": [*list_headlines(runs.table), *runs.notes],
    }


def _convert_cell(line: Line, cell: Cell) -> Json:
    difference = line.get_difference(cell)
    return {
        "value": _round(line.get_value(cell)),
        **pick(cell, "cases", "missing", "not_judged"),
        "edited": cell.is_edited,
        **pick(cell, "failed_rows", "pass_rate"),
        "median": cell.amounts and _round(cell.amounts.median),
        "p95": cell.amounts and _round(cell.amounts.p95),
        "difference": difference and _convert_finding(line, cell, difference),
    }


def _convert_finding(line: Line, cell: Cell, difference: PairedDifference) -> Json:
    change = _convert_change(difference)
    if not line.is_score:  # In this shape a win is a better case, and so a cheaper or a faster one.
        change.update(wins=difference.losses, losses=difference.wins)
    return {
        "finding": "same" if cell.finding == "about_same" else cell.finding,
        **change,
        "p_value": difference.p_value,
        "adjusted_p_value": cell.adjusted_p_value,
        "cases_to_settle": cell.cases_to_settle,
    }
