"""The plots of quality against cost, with a point for each run of a side-by-side table."""

import math
from dataclasses import dataclass

from digline.compare.table import Line, Table
from digline.compare.text import EDITED, clip_interval, describe_coverage, format_value, label_line
from digline.core.wording import pluralize
from digline.report.side_by_side import shorten_apart

_MOST_PLOTS = 12
_LABEL_HEIGHT = 0.09
_LABEL_CHARACTERS = 16


@dataclass(frozen=True, slots=True)
class CostPoint:
    """One column on a plot. Its coordinates run from 0 to 1, rightwards and upwards."""

    column: int
    name: str
    x: float
    y: float
    bar: list[float]
    """The two ends of its error bar, if it has one."""
    label_y: float
    description: str
    caveat: str
    """Why it is not over the same cases as the others."""


@dataclass(frozen=True, slots=True)
class CostPlot:
    check: str
    axis: str
    most: str
    """The amount at the right end of the axis, which starts at nothing."""
    lowest: float
    """The score at the foot of the axis, which ends at 1."""
    points: list[CostPoint]
    left_out: list[str]


def build_cost_plots(table: Table) -> list[CostPlot]:
    """Returns a plot for each score. Where fewer than two columns report a cost, latency takes its place."""
    axes = [line for line in table.lines if not line.is_score and sum(map(bool, line.cells)) > 1]
    plots = []
    for line in table.whole_lines:
        if axes and line.is_score and (plot := _build_cost_plot(table, line, axes[0])):
            plots.append(plot)
    return plots[:_MOST_PLOTS]


def _build_cost_plot(table: Table, line: Line, axis: Line) -> CostPlot | None:
    names = shorten_apart([column.name for column in table.columns], _LABEL_CHARACTERS)
    shown = []
    left_out = []
    bars = {}
    for column, (cell, spent) in enumerate(zip(line.cells, axis.cells, strict=True)):
        if cell and cell.is_edited:  # Its score is on another scale.
            left_out.append(f"{names[column]} is left out: {EDITED}")
        elif cell and spent:
            score = line.get_value(cell)
            shown.append((score, spent.value, column, describe_coverage(cell) or describe_coverage(spent)))
            difference = line.get_difference(cell)
            if difference and cell.finding != "same":
                ends = clip_interval(line, difference)
                bars[column] = [min(max(score + end - difference.change, 0), 1) for end in ends]
    if not shown:
        return None
    shown.sort(reverse=True)
    most = max(amount for _, amount, _, _ in shown)
    least = min([shown[-1][0], *(bar[0] for bar in bars.values() if bar)])
    lowest = max(0, math.floor(least * 10 - 0.5)) / 10

    points = []
    ceiling = 1.0
    for rank, (score, amount, column, caveat) in enumerate(shown, start=1):
        y, *bar = [(value - lowest) / (1 - lowest) for value in (score, *bars.get(column, ()))]
        # Each label goes under the one before, and leaves room for those to come.
        label_y = max(min(y, ceiling), (len(shown) - rank) * _LABEL_HEIGHT)
        ceiling = label_y - _LABEL_HEIGHT
        if edited := table.columns[column].edited_cases:
            caveat = f"{caveat}, {pluralize(edited, 'case')} edited".removeprefix(", ")
        figures = f"{format_value(line, score)} at {format_value(axis, amount)}, {caveat}".removesuffix(", ")
        description = f"{table.columns[column].name}: {figures}"
        x = amount / most if most else 0.0
        points.append(CostPoint(column, names[column], x, y, bar, label_y, description, caveat))
    return CostPlot(line.name, label_line(axis), format_value(axis, most), lowest, points, left_out)
