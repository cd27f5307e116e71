"""The data behind the HTML report's side-by-side figures: quality against cost, and each case's answers."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from digline.core.wording import shorten
from digline.gate.rows import Row
from digline.gate.side_by_side import Line, SideBySide
from digline.report.model import NO_CASE
from digline.report.side_by_side_text import describe_judged, format_value, label_line
from digline.run.results import AnswerView, Evidence

_MOST_PLOTS = 12
_MOST_CASES = 200
_MOST_CHARACTERS = 4_000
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


def build_cost_plots(table: SideBySide) -> list[CostPlot]:
    """Returns one for each score. Where fewer than two columns report a cost, latency takes its place."""
    amounts = (line for line in table.lines if not line.is_score and sum(map(bool, line.cells)) > 1)
    if (axis := next(amounts, None)) is None:
        return []
    plots = (_build_plot(table, line, axis) for line in table.lines if line.is_score)
    return [plot for plot in plots if plot][:_MOST_PLOTS]


def _build_plot(table: SideBySide, line: Line, axis: Line) -> CostPlot | None:
    pairs = enumerate(zip(line.cells, axis.cells, strict=True))
    known = sorted((score.value, amount.value, place) for place, (score, amount) in pairs if score and amount)
    judged = [describe_judged(cell) if cell else "" for cell in line.cells]
    if not known:
        return None
    most = max(amount for _, amount, _ in known)
    lowest = max(0, math.floor(known[0][0] * 10 - 0.5)) / 10
    points: list[Point] = []
    ceiling = 1.0
    for score, amount, place in reversed(known):
        y, name = (score - lowest) / (1 - lowest), table.columns[place].name
        # Each label goes under the one before, and leaves room for those to come.
        label_y = max(min(y, ceiling), (len(known) - len(points) - 1) * _LABEL_HEIGHT)
        ceiling = label_y - _LABEL_HEIGHT
        words = f"{name}: {format_value(line, score)} at {format_value(axis, amount)}"
        words += f", {judged[place]}" if judged[place] else ""
        x = amount / most if most else 0.0
        points.append(Point(place, shorten(name, _LABEL_CHARACTERS), x, y, label_y, words, judged[place]))
    return CostPlot(line.name, label_line(axis), format_value(axis, most), lowest, points)


@dataclass(frozen=True, slots=True)
class ShownAnswer:
    text: str | None
    tools: list[str]
    rows: Sequence[Row]


@dataclass(frozen=True, slots=True)
class CaseAnswers:
    case: str
    input: str | None
    expected: str | None
    answers: list[ShownAnswer]
    """One for each column."""
    how_different: str


def gather_answers(table: SideBySide) -> tuple[list[CaseAnswers], int]:
    """Returns the cases whose scores differ most, and how many others were left out."""
    rows: defaultdict[str, list[list[Row]]] = defaultdict(lambda: [[] for _ in table.columns])
    for place, column in enumerate(table.columns):
        for row in column.report.rows:
            if not row.is_run_wide and row.outcome != "skipped":
                rows[row.case][place].append(row)
    reported = [column.report.cases for column in table.columns]
    gaps = {case: _measure_gap(by_column) for case, by_column in rows.items()}
    cases = [
        _gather_case(case, by_column, [cases.get(case, NO_CASE).evidence for cases in reported], gaps[case])
        for case, by_column in rows.items()
    ]
    cases.sort(key=lambda each: (-gaps[each.case], not each.how_different))
    return cases[:_MOST_CASES], max(0, len(cases) - _MOST_CASES)


def _measure_gap(by_column: Sequence[Sequence[Row]]) -> float:
    """Returns the widest gap between two columns' scores on one check. A budget counts as passed or not."""
    scores = defaultdict(list)
    for row in (row for rows in by_column for row in rows):
        if row.now and row.now.score is not None:
            scores[row.name].append(float(row.now.status == "pass") if row.now.measured else row.now.score)
    return max((max(each) - min(each) for each in scores.values()), default=0.0)


def _gather_case(
    case: str, by_column: Sequence[Sequence[Row]], evidence: Sequence[Evidence], gap: float
) -> CaseAnswers:
    views = [_choose_answer(rows, each) for rows, each in zip(by_column, evidence, strict=True)]
    answers = [
        ShownAnswer(_clip(view.text), [call.tool or "?" for call in view.tool_calls or ()], rows)
        for view, rows in zip(views, by_column, strict=True)
    ]
    how = "scores differ" if gap else "answers differ" if len({view.text for view in views}) > 1 else ""
    asked = next((each for each in evidence if each.input or each.expected), Evidence())
    return CaseAnswers(case, _clip(asked.input), _clip(asked.expected), answers, how)


def _choose_answer(rows: Sequence[Row], evidence: Evidence) -> AnswerView:
    """Returns the sample that explains the lowest score."""
    results = (row.now for row in rows if row.now and not row.now.measured)
    lowest = min(results, key=lambda each: each.score or 0.0, default=None)
    return evidence.answer(lowest.shown_sample if lowest else 0)


def _clip(text: str | None) -> str | None:
    return text and shorten(text, _MOST_CHARACTERS)
