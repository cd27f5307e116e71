"""The plots of quality against cost, with a point for each run of a side-by-side table."""

import math
from typing import NamedTuple

from digline.compare.cells import Cell
from digline.compare.table import Line, Table
from digline.compare.text import EDITED, clip_interval, describe_coverage, format_value, label_line
from digline.core.wording import pluralize
from digline.report.side_by_side import shorten_apart

_MOST_PLOTS = 12
_LABEL_HEIGHT = 0.09
_LABEL_CHARACTERS = 16


class CostPoint(NamedTuple):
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


class CostPlot:
    """One score against the `axis`, a cost or a latency. It has no points if no column has both."""

    def __init__(self, table: Table, line: Line, axis: Line) -> None:
        self.check = line.name
        self.axis = label_line(axis)
        self.left_out = []
        names = shorten_apart([column.name for column in table.columns], _LABEL_CHARACTERS)
        shown = []
        most, least = 0.0, 1.0
        for column, (cell, spent) in enumerate(zip(line.cells, axis.cells, strict=True)):
            if cell and cell.is_edited:  # Its score is on another scale.
                self.left_out.append(f"{names[column]} is left out: {EDITED}")
            elif cell and spent:
                score, bar = line.get_value(cell), _find_bar(line, cell)
                caveat = describe_coverage(cell) or describe_coverage(spent)
                shown.append((score, spent.value, column, bar, caveat))
                most, least = max(most, spent.value), min(least, score, *bar)
        self.most = format_value(axis, most)
        """The amount at the right end of the axis, which starts at nothing."""
        self.lowest = lowest = max(0, math.floor(least * 10 - 0.5)) / 10
        """The score at the foot of the axis, which ends at 1."""

        self.points = []
        ceiling = 1.0
        for rank, (score, amount, column, bar, caveat) in enumerate(sorted(shown, reverse=True), start=1):
            y, *bar = [(value - lowest) / (1 - lowest) for value in (score, *bar)]
            # Each label goes under the one before, and leaves room for those to come.
            label_y = max(min(y, ceiling), (len(shown) - rank) * _LABEL_HEIGHT)
            ceiling = label_y - _LABEL_HEIGHT
            if edited := table.columns[column].edited_cases:
                caveat = f"{caveat}, {pluralize(edited, 'case')} edited".removeprefix(", ")
            figures = f"{format_value(line, score)} at {format_value(axis, amount)}, {caveat}"
            description = f"{table.columns[column].name}: {figures.removesuffix(', ')}"
            x = amount / (most or 1)
            self.points.append(CostPoint(column, names[column], x, y, bar, label_y, description, caveat))


def build_cost_plots(table: Table) -> list[CostPlot]:
    """Returns a plot for each score. Where fewer than two columns report a cost, latency takes its place."""
    axes = [line for line in table.lines if not line.is_score and sum(map(bool, line.cells)) > 1]
    plots = []
    for line in table.whole_lines:
        if axes and line.is_score and (plot := CostPlot(table, line, axes[0])).points:
            plots.append(plot)
    return plots[:_MOST_PLOTS]


def _find_bar(line: Line, cell: Cell) -> list[float]:
    """Returns the interval of the cell's change, set around its score."""
    difference = line.get_difference(cell)
    if difference is None or cell.finding == "same":
        return []
    centre = line.get_value(cell)
    return [min(max(centre + end - difference.change, 0), 1) for end in clip_interval(line, difference)]
