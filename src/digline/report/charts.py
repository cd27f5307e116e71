"""The data behind the HTML pages' charts: scores, confusion matrices and trends."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from digline.gate.amounts import find_amount
from digline.gate.rows import Row, format_amount
from digline.gate.spec import CheckSpec
from digline.report.breakdowns import SharedFigure, count_confusion_cells, share_figures
from digline.report.model import SuiteReport
from digline.report.text import get_amounts, get_scores

# Scores closer than this would overlap, so they share a dot. It also bounds the size of a plot.
_STEP = 0.025
_DRAWING_ORDER = ("same", "better", "worse")  # The last is in front.


class Dot(NamedTuple):
    before: float | None
    """None for rows that the baseline lacks."""
    now: float
    kind: str
    rows: int
    radius: float


class Plot:
    """A check's scores, each case's baseline against today. If the rows are of a budget, its measurements."""

    def __init__(self, rows: Sequence[Row], not_judged: int) -> None:
        self.check = rows[0].name
        self.not_judged = not_judged
        """The cases that an error left out of the plot."""
        self.budget = _find_shared_budget(rows)
        sides = list(map(get_amounts if self.budget else get_scores, rows))
        self.top = 1.0
        """What 1 on an axis stands for. The dots, the means and the threshold are shares of it."""
        if self.budget:
            self.top = max(filter(None, chain(*sides)), default=1.0)
        self.threshold = self._place_threshold(rows)

        self.kinds: Counter[str] = Counter()
        bins: Counter[tuple[float | None, float, str]] = Counter()
        scores, paired_before, paired_now = [], [], []
        for row, (before, now) in zip(rows, sides, strict=True):
            scores.append((now or 0.0) / self.top)
            if before is not None:
                paired_before.append(before / self.top)
                paired_now.append(scores[-1])
                before = _round_to_step(before / self.top)
            kind = row.change if row.change in _DRAWING_ORDER else "same"
            self.kinds[kind] += 1
            bins[before, _round_to_step(scores[-1]), kind] += 1
        self.mean_before = fmean(paired_before) if paired_before else None
        self.mean_now = fmean(paired_now or scores)
        """Over the rows that have a baseline, when any does, so that the two means compare."""

        fullest = max(*bins.values(), 20)
        self.dots = []
        for place, count in bins.items():
            self.dots.append(Dot(*place, count, radius=round(2 + 6 * (count / fullest) ** 0.5, 1)))
        self.dots.sort(key=lambda dot: _DRAWING_ORDER.index(dot.kind))

    def format_value(self, share: float) -> str:
        return format_amount(self.budget, share * self.top) if self.budget else f"{share:.2f}"

    def _place_threshold(self, rows: Sequence[Row]) -> float | None:
        # Cases may each bring a check of the same name, with limits of their own.
        limits = {(row.check.threshold, row.check.cap) for row in rows if row.check}
        if len(limits) != 1:
            return None
        if self.budget is None:
            return limits.pop()[0]
        limit = self.budget.cap or 0
        if self.budget.threshold:
            limit = min(limit, find_amount(self.budget, self.budget.threshold))
        return limit / self.top if limit <= self.top else None


def build_plots(rows: Iterable[Row]) -> list[Plot]:
    """Returns one for each check that scored a case, the one with most regressions first."""
    by_check = defaultdict(list)
    not_judged: Counter[str] = Counter()
    for row in filter(lambda row: not row.is_run_wide, rows):
        if row.outcome == "error":
            not_judged[row.name] += 1
        elif row.now and row.now.score is not None:
            by_check[row.name].append(row)
    plots = [Plot(scored, not_judged[check]) for check, scored in by_check.items()]
    return sorted(plots, key=lambda plot: -plot.kinds["worse"])


def _find_shared_budget(rows: Sequence[Row]) -> CheckSpec | None:
    """Returns one of the rows' budgets, if all of them measured the same thing."""
    measures = {row.budget and row.now and row.now.measured and row.budget.measure for row in rows}
    return rows[0].budget if len(measures) == 1 and all(measures) else None


def _round_to_step(score: float) -> float:
    return round(round(score / _STEP) * _STEP, 3)


class ConfusionMatrix:
    """One for each counted check and group, however many aggregates read it."""

    def __init__(self, shared: SharedFigure) -> None:
        self.check, self.group = shared.check, shared.group
        self.counts = count_confusion_cells(shared.rows[0])
        self.moved_cases = shared.rows[0].moved_cases
        self.gains: Counter[str] = Counter()
        """How many cases each cell won from the others, or lost to them."""
        for moved in self.moved_cases:
            self.gains[moved.now] += 1
            self.gains[moved.before] -= 1


def build_matrices(report: SuiteReport) -> list[ConfusionMatrix]:
    return list(map(ConfusionMatrix, share_figures(report, count_confusion_cells)))


class TrendPoint(NamedTuple):
    place: int
    """Which of the values it is."""
    x: float
    y: float
    """Both from 0 to 1."""


class Trend:
    """Series whose values are given by place, the newest at 0, laid out with the oldest on the left.

    Scores span the tenths that hold them all, so that a small move shows. Amounts start at zero.
    Gaps stay open, and no line joins a place in `breaks` to the one before it in time.
    """

    def __init__(
        self,
        series: Sequence[Mapping[int, float]],
        places: int,
        *,
        is_score: bool,
        breaks: Container[int] = (),
    ) -> None:
        known = list(chain.from_iterable(values.values() for values in series))
        self.low, self.high = 0.0, max(known) or 1.0
        if is_score:
            self.high = max(math.ceil(round(max(known) * 10, 6)), 1) / 10
            self.low = min(math.floor(round(min(known) * 10, 6)) / 10, round(self.high - 0.1, 1))
        self.lines: list[list[list[TrendPoint]]] = []
        """For each series, its unbroken stretches."""
        for values in series:
            stretches: list[list[TrendPoint]] = []
            for place, value in values.items():
                if place - 1 not in values or place - 1 in breaks:
                    stretches.append([])
                x = 1 - place / (places - 1) if places > 1 else 0.5
                stretches[-1].append(TrendPoint(place, x, (value - self.low) / (self.high - self.low)))
            self.lines.append(stretches)
