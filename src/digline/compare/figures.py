"""The plots of quality against cost that the HTML report draws from a table."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from digline.compare.table import Line, Table
from digline.compare.text import describe_judged, format_value, label_line
from digline.core.wording import shorten

_MOST_PLOTS = 12
_LABEL_HEIGHT = 0.09
_LABEL_CHARACTERS = 16


@dataclass(frozen=True, slots=True)
class Point:
    """One column on a plot. Its coordinates run from 0 to 1, rightwards and upwards."""

    column: int
    name: str
    x: float
    y: float
    label_y: float
    description: str
    judged: str
    """How many cases its score covers, if errors left some out."""


@dataclass(frozen=True, slots=True)
class CostPlot:
    check: str
    axis: str
    most: str
    """The amount at the right end of the axis, which starts at nothing."""
    lowest: float
    """The score at the foot of the axis, which ends at 1."""
    points: list[Point]


class _Measured(NamedTuple):
    score: float
    amount: float
    column: int
    judged: str


def build_cost_plots(table: Table) -> list[CostPlot]:
    """Returns a plot for each score. Where fewer than two columns report a cost, latency takes its place."""
    axes = [
        line for line in table.lines if not line.is_score and len(line.cells) - line.cells.count(None) > 1
    ]
    if not axes:
        return []
    plots = [_build_plot(table, line, axes[0]) for line in table.whole_lines if line.is_score]
    return [plot for plot in plots if plot][:_MOST_PLOTS]


def _build_plot(table: Table, line: Line, axis: Line) -> CostPlot | None:
    best_first = []
    for column, (score_cell, amount_cell) in enumerate(zip(line.cells, axis.cells, strict=True)):
        if score_cell and amount_cell:
            score = line.get_value(score_cell)
            best_first.append(_Measured(score, amount_cell.value, column, describe_judged(score_cell)))
    if not best_first:
        return None
    best_first.sort(reverse=True)
    most = max(measured.amount for measured in best_first)
    lowest = max(0, math.floor(best_first[-1].score * 10 - 0.5)) / 10

    points = []
    ceiling = 1.0
    for rank, (score, amount, column, judged) in enumerate(best_first, start=1):
        x = amount / most if most else 0.0
        y = (score - lowest) / (1 - lowest)
        # Each label goes under the one before, and leaves room for those to come.
        label_y = max(min(y, ceiling), (len(best_first) - rank) * _LABEL_HEIGHT)
        ceiling = label_y - _LABEL_HEIGHT
        name = table.columns[column].name
        description = f"{name}: {format_value(line, score)} at {format_value(axis, amount)}"
        if judged:
            description += f", {judged}"
        points.append(Point(column, shorten(name, _LABEL_CHARACTERS), x, y, label_y, description, judged))
    return CostPlot(line.name, label_line(axis), format_value(axis, most), lowest, points)
