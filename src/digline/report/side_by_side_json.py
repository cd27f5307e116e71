"""The side-by-side table in the JSON report. Its keys are a promise, so each is written out."""

from typing import Any

from digline.gate.side_by_side import Cell, SideBySide

_DECIMALS = 9


def convert_side_by_side(table: SideBySide) -> dict[str, Any]:
    info = table.columns[0].report.info
    return {
        "tenant": info.tenant,
        "name": info.name,
        "file": info.file,
        "cases": table.cases,
        "columns": [
            {
                "name": each.name,
                "environment": each.report.info.environment,
                "run_key": each.report.run_key,
            }
            for each in table.columns
        ],
        "lines": [
            {
                "name": line.name,
                "kind": line.kind,
                "cells": [each and _convert_cell(each) for each in line.cells],
            }
            for line in table.lines
        ],
        "notes": list(table.notes),
    }


def _convert_cell(cell: Cell) -> dict[str, Any]:
    found, amounts = cell.difference, cell.amounts
    return {
        "value": _round(cell.value),
        "cases": cell.cases,
        "not_judged": cell.not_judged,
        "pass_rate": _round(cell.pass_rate),
        "median": _round(amounts.median) if amounts else None,
        "p95": _round(amounts.p95) if amounts else None,
        "difference": found
        and {
            "finding": cell.finding,
            "change": _round(found.change),
            "interval": found.interval and [_round(each) for each in found.interval],
            "pairs": found.pairs,
            "wins": found.wins,
            "ties": found.ties,
            "losses": found.losses,
            "p_value": found.p_value,
            "adjusted_p_value": cell.adjusted_p_value,
            "cases_to_settle": cell.cases_to_settle,
        },
    }


def _round(number: float | None) -> float | None:
    return None if number is None else round(number, _DECIMALS)
