"""The figures of one side's score table, in the form that a baseline stores and `digline history` shows."""

from collections.abc import Mapping
from typing import Any

from digline.compare.cells import Cell
from digline.compare.sides import Side, select_counted
from digline.compare.table import compare
from digline.core.verdict import DECIMALS
from digline.gate.baseline import Figure, Figures, name_model

_DOLLAR_DECIMALS = 9


def measure_figures(side: Side, reported_config: Mapping[str, Any]) -> Figures:
    counted = select_counted(side.config)
    figures = Figures(cases=sum(map(bool, side.scored.values())), suite_cases=len(counted))
    figures.model = name_model(side.config, reported_config)
    for line in compare([side]).lines:
        cell = line.cells[0]
        if cell is None:
            continue
        # A check without a pass rate scores against the approved answer, which each promotion replaces.
        if line.kind == "check" and line.group is None and (cell.measured or cell.pass_rate is not None):
            figures.checks[line.name] = _make_figure(cell)
        elif line.kind == "aggregate":
            figures.aggregates[line.label] = _make_figure(cell)
        elif line.kind == "cost":
            cost = round(cell.value, _DOLLAR_DECIMALS)
            figures.cost = Figure(cost, cell.cases, lacks=cell.missing)
    return figures


def _make_figure(cell: Cell) -> Figure:
    figure = Figure(round(cell.value, DECIMALS), cell.cases, lacks=cell.missing)
    if cell.pass_rate is not None:
        figure.pass_rate = round(cell.pass_rate, DECIMALS)
    if cell.measured:
        figure.amount = round(cell.measured.mean, _DOLLAR_DECIMALS)
    return figure
