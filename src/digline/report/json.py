"""The JSON report. Its keys are a promise, so each is written out here rather than taken from a class."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, get_args

from digline.compare.cells import Amounts, Cell
from digline.compare.table import Line, Table
from digline.compare.text import list_headlines
from digline.core.data import to_data
from digline.core.verdict import DECIMALS
from digline.gate.aggregate_scores import ClassConfusion, ClassScore
from digline.gate.baseline import Difference
from digline.gate.rows import Change, Outcome
from digline.gate.stats import PairedDifference
from digline.report.breakdowns import FieldAccuracy, SharedTable, find_class_tables, measure_fields
from digline.report.model import NO_RESULT, ReportedCase
from digline.report.side_by_side import SideBySideView
from digline.report.text import find_run_outcome, get_scores, get_threshold
from digline.report.view import ReportView, RowView
from digline.run.results import AnswerView, CallStats, PassageView, Spend, ToolCallView

FORMAT = 1
_TABLE_DECIMALS = 9

Json = dict[str, Any]


def build_document(reports: Sequence[ReportView], side_by_side: Sequence[SideBySideView] = ()) -> Json:
    """Returns the report as plain data."""
    return {
        "format": FORMAT,
        "verdict": find_run_outcome(reports),
        "suites": [convert_suite(report) for report in reports],
        "side_by_side": [_convert_side_by_side(runs) for runs in side_by_side],
    }


def convert_suite(report: ReportView) -> Json:
    info, changes = report.info, report.changes
    outcomes = Counter(row.outcome for row in report.rows)
    return {
        "tenant": info.tenant,
        "name": info.name,
        "environment": info.environment,
        "file": info.file,
        "verdict": find_run_outcome([report]),
        "redacted": report.redacted,
        "run_key": report.run_key,
        "baseline_key": report.baseline_key,
        "config_hash": info.config_hash,
        "config": _to_finite_data(report.config),
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "changes": {change: changes[change] for change in get_args(Change)},
        "notes": [*report.notes, *report.power],
        "causes": list(report.causes),
        "differences": [convert_difference(difference) for difference in report.differences],
        "spend": _convert_spend(report.spend),
        "scores": _convert_scores(report.scores),
        "changed_answers": list(report.changed_answers),
        "fields": [_convert_field(field) for field in chain(*measure_fields(report.rows).values())],
        "rows": [convert_row(report.view_row(row)) for row in report.rows],
        "class_tables": [_convert_class_table(table) for table in find_class_tables(report)],
        "cases": {name: _convert_case(case) for name, case in report.cases_with_text.items()},
    }


def convert_difference(difference: Difference) -> Json:
    return {
        "kind": difference.kind,
        "name": difference.name,
        "before": difference.before,
        "now": difference.now,
        "withheld": difference.withheld,
    }


def _convert_field(field: FieldAccuracy) -> Json:
    return {
        "check": field.check,
        "field": field.field,
        "accuracy": round(field.accuracy, 6),
        "matched": field.matched,
        "total": field.total,
    }


def _convert_spend(spend: Spend) -> dict[str, Any]:
    converted = {"target": convert_stats(spend.target), "judges": convert_stats(spend.judges)}
    if spend.simulator.calls:
        converted["simulator"] = convert_stats(spend.simulator)
    return converted


def convert_stats(stats: CallStats) -> Json:
    return {
        "calls": stats.calls,
        "usd": round(stats.usd, 9),
        "tokens": stats.tokens,
        "unpriced": stats.unpriced,
        "reused": stats.reused,
        "failed": stats.failed,
        "retries": stats.retries,
        "unfinished": stats.unfinished,
    }


def convert_row(view: RowView) -> Json:
    row = view.row
    before, score = get_scores(row)
    now = row.now or NO_RESULT
    movers = [{"case": moved.case, "before": moved.before, "now": moved.now} for moved in row.moved_cases]
    return {
        "case": None if row.is_run_wide else row.case,
        "check": row.name,
        "outcome": row.outcome,
        "change": row.change,
        "accepted": row.accepted,
        "why": row.why,
        "details": list(row.details),
        "status": now.status if row.now else None,
        "score": score,
        "baseline_status": row.before.status if row.before else None,
        "baseline_score": before,
        "threshold": get_threshold(row),
        "tolerance": row.tolerance if row.check else None,
        "interval": _to_finite_data(row.interval),
        "reason": view.reason,
        "samples": list(now.samples),
        "baseline_samples": list(row.before.samples) if row.before else [],
        "errored_samples": now.errored,
        "measured": [] if row.is_run_wide else list(now.measured),
        "metadata": _to_finite_data(now.metadata),
        "entry_answer": None if view.kept_answer == view.case.kept_answer else view.kept_answer,
        "shown_answer": now.shown_sample,
        "expected_calls": _convert_calls(view.expected_calls),
        "movers": movers,
    }


def _convert_class_table(shared: SharedTable) -> Json:
    return {
        "check": shared.check,
        "group": shared.group,
        "rows": [row.name for row in shared.rows],
        "not_judged": shared.table.not_judged,
        "classes": [_convert_class(score) for score in shared.table.classes],
        "confusions": [_convert_confusion(confusion) for confusion in shared.table.confusions],
    }


def _convert_class(score: ClassScore) -> Json:
    return {
        "name": score.name,
        "cases": score.counts.cases,
        "predicted": score.counts.predicted,
        "right": score.counts.right,
        "precision": round(score.counts.precision, DECIMALS),
        "recall": round(score.counts.recall, DECIMALS),
        "f1": round(score.counts.f1, DECIMALS),
        "baseline_f1": round(score.compared_f1[0], DECIMALS) if score.compared_f1 else None,
        "f1_change": score.change,
    }


def _convert_confusion(confusion: ClassConfusion) -> Json:
    return {
        "expected": confusion.expected,
        "predicted": confusion.predicted,
        "cases": confusion.cases,
        "change": confusion.change,
        "example": confusion.example,
    }


def _convert_case(case: ReportedCase) -> Json:
    evidence = case.evidence
    return {
        "input": evidence.input,
        "expected": evidence.expected,
        "baseline_answer": case.kept_answer,
        "answers": [_convert_answer(answer) for answer in evidence.answers],
    }


def _convert_answer(answer: AnswerView) -> Json:
    converted: Json = {
        "text": answer.text,
        "finish": answer.finish,
        "tool_calls": _convert_calls(answer.tool_calls),
        "passages": convert_passages(answer.passages),
    }
    if answer.state is not None:
        converted["state"] = answer.state
    return converted


def convert_passages(passages: Sequence[PassageView] | None) -> list[Json] | None:
    if passages is None:
        return None
    return [{"id": passage.id, "text": passage.text} for passage in passages]


def _convert_calls(calls: Sequence[ToolCallView] | None) -> list[Json] | None:
    if calls is None:
        return None
    return [{"tool": call.tool, "status": call.status} for call in calls]


def _to_finite_data(value: Any) -> Any:
    """Returns the value as plain data, with null for the numbers that JSON lacks."""

    def drop_non_finite(leaf: Any) -> Any:
        if isinstance(leaf, float) and not math.isfinite(leaf):
            return None
        return leaf

    return to_data(value, drop_non_finite)


def _convert_scores(table: Table) -> Json:
    """Returns a suite's `scores`: the last column."""
    return {
        "cases": table.columns[-1].cases,
        "left_out": table.columns[-1].unpaired_cases,
        "by_first_sample": table.by_first_sample,
        "lines": [_convert_score_line(line, cell) for line, cell in table.list_last_scores()],
        "cost_usd": _convert_amount_line(table.find_last_amounts("cost")),
        "latency_ms": _convert_amount_line(table.find_last_amounts("latency")),
    }


def _convert_score_line(line: Line, cell: Cell) -> Json:
    adjusted_p_value = cell.adjusted_p_value
    if cell.difference and adjusted_p_value is None:
        adjusted_p_value = 1.0  # It needed no test.
    return {
        "name": line.name,
        "kind": line.kind,
        "group": line.group,
        "cases": cell.cases,
        "missing": cell.missing,
        "score": _round(cell.value),
        "pass_rate": _round(cell.pass_rate),
        "difference": _convert_difference(cell.difference),
        "pass_rate_difference": _convert_difference(cell.pass_difference),
        "adjusted_p_value": _round(adjusted_p_value),
        "failed_rows": cell.failed_rows,
    }


def _convert_amount_line(cell: Cell | None) -> Json:
    return {
        "now": cell and _convert_amounts(cell.amounts),
        "baseline": cell and _convert_amounts(cell.amounts_before),
        "promoted_cost": cell and _round(cell.promoted_cost),
        "difference": cell and _convert_difference(cell.difference),
    }


def _convert_amounts(amounts: Amounts | None) -> Json | None:
    if amounts is None:
        return None
    return {
        "cases": amounts.cases,
        "mean": _round(amounts.mean),
        "median": _round(amounts.median),
        "p95": _round(amounts.p95),
    }


def _convert_difference(difference: PairedDifference | None) -> Json | None:
    if difference is None:
        return None
    return {
        "baseline": _round(difference.before),
        "now": _round(difference.now),
        **_convert_change(difference),
        "p_value": _round(difference.p_value),
        "cases_to_settle": difference.cases_to_settle,
    }


def _convert_change(difference: PairedDifference) -> Json:
    return {
        "change": _round(difference.change),
        "interval": difference.interval and [_round(end) for end in difference.interval],
        "pairs": difference.pairs,
        "wins": difference.wins,
        "ties": difference.ties,
        "losses": difference.losses,
    }


def _convert_side_by_side(runs: SideBySideView) -> Json:
    """Returns one of the report's `side_by_side` tables."""
    info = runs.reports[0].info
    columns = []
    for column, report in zip(runs.table.columns, runs.reports, strict=True):
        columns.append({"name": column.name, "environment": column.environment, "run_key": report.run_key})
    return {
        "tenant": info.tenant,
        "name": info.name,
        "file": info.file,
        "cases": runs.table.cases,
        "columns": columns,
        "lines": [_convert_line(line) for line in runs.table.whole_lines],
        "notes": [*list_headlines(runs.table), *runs.notes],
    }


def _convert_line(line: Line) -> Json:
    cells = [cell and _convert_cell(line, cell) for cell in line.cells]
    return {"name": line.name, "kind": line.kind, "cells": cells}


def _convert_cell(line: Line, cell: Cell) -> Json:
    return {
        "value": _round(line.get_value(cell)),
        "cases": cell.cases,
        "missing": cell.missing,
        "not_judged": cell.not_judged,
        "edited": cell.is_edited,
        "failed_rows": cell.failed_rows,
        "pass_rate": _round(cell.pass_rate),
        "median": cell.amounts and _round(cell.amounts.median),
        "p95": cell.amounts and _round(cell.amounts.p95),
        "difference": _convert_finding(line, cell),
    }


def _convert_finding(line: Line, cell: Cell) -> Json | None:
    difference = line.get_difference(cell)
    if difference is None:
        return None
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


def _round(number: float | None) -> float | None:
    return None if number is None else round(number, _TABLE_DECIMALS)
