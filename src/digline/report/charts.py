"""The data behind the HTML pages' charts: scores, confusion matrices and trends."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from digline.gate.amounts import find_amount
from digline.gate.rows import MovedCase, Row, format_amount
from digline.gate.spec import CheckSpec
from digline.report.breakdowns import name_check
from digline.report.model import SuiteReport
from digline.report.text import get_scores

# Scores closer than this would overlap, so they share a dot. It also bounds the size of a plot.
_STEP = 0.025
_DRAWING_ORDER = ("same", "better", "worse")  # The last is in front.
_CELLS = ("true_positive", "false_negative", "false_positive", "true_negative")


@dataclass(frozen=True, slots=True)
class Dot:
    before: float | None
    """None for rows that the baseline lacks."""
    now: float
    kind: str
    rows: int
    radius: float


@dataclass(frozen=True, slots=True)
class Plot:
    """A check's scores, each case's baseline against today."""

    check: str
    threshold: float | None
    dots: list[Dot]
    kinds: Counter[str]
    mean_before: float | None
    mean_now: float
    """Over the rows that have a baseline, when any does, so that the two means compare."""
    not_judged: int
    """The cases that an error left out of the plot."""
    budget: CheckSpec | None
    """If the plot is of a budget's measurements, and not of scores."""
    top: float
    """What 1 on an axis stands for. The dots, the means and the threshold are shares of it."""

    def format_value(self, share: float) -> str:
        return format_amount(self.budget, share * self.top) if self.budget else f"{share:.2f}"


def build_plots(rows: Iterable[Row]) -> list[Plot]:
    """Returns one for each check that scored a case, the one with most regressions first."""
    by_check: defaultdict[str, list[Row]] = defaultdict(list)
    not_judged: Counter[str] = Counter()
    for row in rows:
        if row.is_run_wide:
            continue
        if row.outcome == "error":
            not_judged[row.name] += 1
        elif row.now and row.now.score is not None:
            by_check[row.name].append(row)
    plots = [_build_plot(check, scored, not_judged[check]) for check, scored in by_check.items()]
    return sorted(plots, key=lambda plot: -plot.kinds["worse"])


def _build_plot(check: str, rows: Sequence[Row], not_judged: int) -> Plot:
    budget = _find_shared_budget(rows)
    sides = [_get_amounts(row) if budget else get_scores(row) for row in rows]
    top = 1.0
    if budget:
        top = max(value or 0 for value in chain(*sides)) or top
    kinds: Counter[str] = Counter()
    bins: Counter[tuple[float | None, float, str]] = Counter()
    scores = []
    paired_before = []
    paired_now = []
    for row, (before, now) in zip(rows, sides, strict=True):
        assert now is not None
        now /= top
        scores.append(now)
        if before is not None:
            before /= top
            paired_before.append(before)
            paired_now.append(now)
            before = _round_to_step(before)
        kind = row.change if row.change in _DRAWING_ORDER else "same"
        kinds[kind] += 1
        bins[before, _round_to_step(now), kind] += 1

    fullest = max(*bins.values(), 20)
    dots = []
    for place, count in bins.items():
        radius = round(2 + 6 * (count / fullest) ** 0.5, 1)
        dots.append(Dot(*place, count, radius))
    return Plot(
        check,
        threshold=_place_threshold(rows, budget, top),
        dots=sorted(dots, key=lambda dot: _DRAWING_ORDER.index(dot.kind)),
        kinds=kinds,
        mean_before=fmean(paired_before) if paired_before else None,
        mean_now=fmean(paired_now or scores),
        not_judged=not_judged,
        budget=budget,
        top=top,
    )


def _find_shared_budget(rows: Sequence[Row]) -> CheckSpec | None:
    """Returns one of the rows' budgets, if all of them measured the same thing."""
    budget = rows[0].budget
    for row in rows:
        if not (
            budget and row.budget and row.budget.measure == budget.measure and row.now and row.now.measured
        ):
            return None
    return budget


def _get_amounts(row: Row) -> tuple[float | None, float | None]:
    """Returns the most that the baseline and today measured, as the row itself shows."""
    before = max(row.before.measured, default=None) if row.before else None
    now = max(row.now.measured, default=None) if row.now else None
    return before, now


def _place_threshold(rows: Sequence[Row], budget: CheckSpec | None, top: float) -> float | None:
    # Cases may each bring a check of the same name, with limits of their own.
    checks = [row.check for row in rows if row.check]
    if len({(check.threshold, check.cap) for check in checks}) != 1:
        return None
    if budget is None:
        return checks[0].threshold
    limit = budget.cap or 0
    if budget.threshold:
        limit = min(limit, find_amount(budget, budget.threshold))
    return limit / top if limit <= top else None


def _round_to_step(score: float) -> float:
    return round(round(score / _STEP) * _STEP, 3)


@dataclass(frozen=True, slots=True)
class ConfusionMatrix:
    check: str
    group: str | None
    counts: Mapping[str, int]
    """By cell, in words: `true positive`."""
    moved_cases: tuple[MovedCase, ...]

    @property
    def gains(self) -> Counter[str]:
        """How many cases each cell won from the others, or lost to them."""
        gains = Counter(moved.now for moved in self.moved_cases)
        gains.subtract(moved.before for moved in self.moved_cases)
        return gains


def build_matrices(report: SuiteReport) -> list[ConfusionMatrix]:
    """Returns one for each counted check and group, however many aggregates read it."""
    matrices: dict[tuple[str, str | None], ConfusionMatrix] = {}
    for row in report.rows:
        if not (row.check and row.check.over and row.now):
            continue
        check_key, group = row.check.over, row.check.group
        if (check_key, group) not in matrices and all(cell in row.now.metadata for cell in _CELLS):
            counts = {cell.replace("_", " "): row.now.metadata[cell] for cell in _CELLS}
            check = name_check(report.rows, check_key)
            matrices[check_key, group] = ConfusionMatrix(check, group, counts, row.moved_cases)
    return list(matrices.values())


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
