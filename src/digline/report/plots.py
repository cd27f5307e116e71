"""Each check's scores against the baseline's, gathered into dots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from digline.gate.rows import Row
from digline.report.overview import scores

# Scores closer than this would overlap, so they share a dot. It also bounds the size of a plot.
_STEP = 0.025
_FRONT_LAST = ("same", "better", "worse")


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
    check: str
    threshold: float | None
    dots: list[Dot]
    kinds: Counter[str]
    mean_before: float | None
    mean_now: float
    """Over the rows that have a baseline, when any does, so that the two means compare."""


def plots(rows: Iterable[Row]) -> list[Plot]:
    """One for each check that scored a case, the one with most regressions first."""
    by_check: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.case is not None and row.now and row.now.score is not None:
            by_check[row.name].append(row)
    drawn = (_plot(check, scored) for check, scored in by_check.items())
    return sorted(drawn, key=lambda plot: -plot.kinds["worse"])


def _plot(check: str, rows: Sequence[Row]) -> Plot:
    points = [(before, now or 0.0) for before, now in map(scores, rows)]
    kinds = [row.change if row.change in _FRONT_LAST else "same" for row in rows]
    bins = Counter(
        (None if before is None else _binned(before), _binned(now), kind)
        for (before, now), kind in zip(points, kinds, strict=True)
    )
    fullest = max(*bins.values(), 20)
    dots = [Dot(*place, count, round(2 + 6 * (count / fullest) ** 0.5, 1)) for place, count in bins.items()]
    paired = [(before, now) for before, now in points if before is not None]
    # Cases may each bring a check of the same name, with limits of their own.
    thresholds = {row.rule.threshold for row in rows if row.rule}
    return Plot(
        check,
        thresholds.pop() if len(thresholds) == 1 else None,
        sorted(dots, key=lambda dot: _FRONT_LAST.index(dot.kind)),
        Counter(kinds),
        mean_before=fmean(before for before, _ in paired) if paired else None,
        mean_now=fmean(now for _, now in paired or points),
    )


def _binned(score: float) -> float:
    return round(round(score / _STEP) * _STEP, 3)
