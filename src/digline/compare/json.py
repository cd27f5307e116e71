"""The table's two shapes in the JSON report. Their keys are a promise, so each is written out."""

from collections.abc import Sequence
from typing import Any

from digline.compare.cells import Amounts, Cell
from digline.compare.table import Line, Table
from digline.gate.spec import SuiteInfo
from digline.gate.stats import PairedDifference

Json = dict[str, Any]

_DECIMALS = 9


def convert_scores(table: Table) -> Json:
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


def convert_side_by_side(
    table: Table, info: SuiteInfo, run_keys: Sequence[str | None], notes: Sequence[str]
) -> Json:
    """Returns one of the report's `side_by_side` tables."""
    return {
        "tenant": info.tenant,
        "name": info.name,
        "file": info.file,
        "cases": table.cases,
        "columns": [
            {"name": column.name, "environment": column.environment, "run_key": run_key}
            for column, run_key in zip(table.columns, run_keys, strict=True)
        ],
        "lines": [_convert_line(line) for line in table.whole_lines],
        "notes": list(notes),
    }


def _convert_line(line: Line) -> Json:
    cells = [cell and _convert_cell(line, cell) for cell in line.cells]
    return {"name": line.name, "kind": line.kind, "cells": cells}


def _convert_cell(line: Line, cell: Cell) -> Json:
    return {
        "value": _round(line.get_value(cell)),
        "cases": cell.cases,
        "not_judged": cell.not_judged,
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
    return None if number is None else round(number, _DECIMALS)
