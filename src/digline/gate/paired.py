"""The difference between two sides that were measured on the same cases. It describes, and gates nothing.

The unit is the case, never the sample: samples of one case are not independent evidence about other cases.
The interval is the paired t interval. That is too sure of itself with few cases, with pass-or-fail scores and
when all cases move alike, so the p-value is the larger of the t test's and the sign-flip test's.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from digline.gate.statistics import (
    Interval,
    Scored,
    binomial_tail,
    critical_value,
    mean,
    normal_tail,
    t_tail,
    variance,
)

ALPHA = 0.05

_POWER = 0.8
_FEWEST_UNTIED = 6  # The sign-flip test gives 2 / 2**6 at best.
_MOST_ENUMERATED = 20
_MOST_EXACT_DEGREES = 1000
_DECIMALS = 12  # Drops the error of float arithmetic, and keeps the cost of a cheap call.


class Tally(NamedTuple):
    """The mean score of some rows, and the share of them that pass."""

    score: float
    pass_rate: float

    @staticmethod
    def of(scored: Scored) -> "Tally":
        return Tally(scored.score or 0.0, float(scored.status == "pass"))

    @staticmethod
    def average(tallies: Sequence["Tally"]) -> "Tally":
        if len(tallies) == 1:
            return tallies[0]
        scores, pass_rates = zip(*tallies, strict=True)
        return Tally(mean(scores), mean(pass_rates))


@dataclass(frozen=True, slots=True)
class PairedDifference:
    """How `now` differs from `before`, over the cases that both have."""

    before: float
    now: float
    change: float
    interval: Interval | None
    """The 95% interval of the change. None when the cases are too few to have one."""
    pairs: int
    wins: int
    """The cases whose value is higher now. For a cost or a latency, that is for the worse."""
    ties: int
    losses: int
    p_value: float
    """Two-sided, and not adjusted for other comparisons."""
    cases_to_settle: int | None
    """About how many cases in all would show a change of this size four times in five. None for no change."""

    @property
    def is_significant(self) -> bool:
        return self.p_value <= ALPHA


def compare_paired(before: Sequence[float], now: Sequence[float]) -> PairedDifference:
    """Compares the means of two sides. Each has one value a case, in the same order, and at least one."""
    changes = [round(new - old, _DECIMALS) for old, new in zip(before, now, strict=True)]
    return _summarize(mean(before), mean(now), changes, changes)


def compare_jackknifed(
    before: float, now: float, without_each: Sequence[float | None], moves: Sequence[float | None]
) -> PairedDifference:
    """Compares a statistic that is no mean, such as F1, by the paired jackknife.

    `without_each` is its change with each case left out in turn, or None where it is then undefined. `moves`
    says of each case whether it got better (above 0) or worse, and is None if it did not change.
    """
    pairs = len(moves)
    known = [change for change in without_each if change is not None]
    if len(known) < pairs:
        return _summarize(before, now, [], moves)
    # These pseudo-values stand in for the cases' changes. For a mean, they are exactly those.
    changes = [round(pairs * (now - before) - (pairs - 1) * change, _DECIMALS // 2) for change in known]
    return _summarize(before, now, changes, moves)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Returns Holm's adjusted p-values, in the order given, so that `ALPHA` holds for all together."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, highest)
    return adjusted


def adjust_cases_to_settle(cases: int, comparisons: int) -> int:
    """Scales `cases_to_settle` for a difference that shares `ALPHA` with others, so many in all."""
    alone = critical_value(ALPHA / 2) + critical_value(1 - _POWER)
    shared = critical_value(ALPHA / 2 / comparisons) + critical_value(1 - _POWER)
    return _round_up_roughly(math.ceil(cases * (shared / alone) ** 2))


def sign_flip_p_value(changes: Sequence[float]) -> float:
    """Returns the chance of a sum this far from 0, were each change as likely to have the other sign.

    It is exact for changes of one size, where it is the sign test, and for up to 20 of any size.
    """
    sizes = [abs(change) for change in changes if change]
    total = abs(math.fsum(changes))
    if not total:
        return 1.0
    if math.isclose(min(sizes), max(sizes), rel_tol=1e-5):
        rises = sum(change > 0 for change in changes)
        tail = binomial_tail(max(rises, len(sizes) - rises), len(sizes), 0.5)
    elif len(sizes) <= _MOST_ENUMERATED:
        # Each half's sums are listed apart, which takes 2 * 2**10 of them in place of 2**20.
        left = _list_signed_sums(sizes[::2])
        right = _list_signed_sums(sizes[1::2])
        least = total - 1e-5 * max(sizes)
        tail = sum(len(right) - bisect_left(right, least - part) for part in left) / 2 ** len(sizes)
    else:
        tail = normal_tail((total - min(sizes)) / math.hypot(*sizes))
    return min(1.0, 2 * tail)


def _list_signed_sums(sizes: Sequence[float]) -> list[float]:
    sums = [0.0]
    for size in sizes:
        sums = [total + size for total in sums] + [total - size for total in sums]
    return sorted(sums)


def _summarize(
    before: float, now: float, changes: Sequence[float], moves: Sequence[float | None]
) -> PairedDifference:
    change = round(now - before, _DECIMALS) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    pairs = len(moves)
    wins = sum(move > 0 for move in moves if move)
    losses = sum(move < 0 for move in moves if move)
    interval = None
    p_value = 1.0
    needed = None
    if len(changes) > 1:
        spread = math.sqrt(variance(changes))
        error = spread / math.sqrt(pairs)
        margin = _find_critical_t(pairs - 1) * error
        interval = change - margin, change + margin
        if change:
            moved = [size for size, move in zip(changes, moves, strict=True) if size and move is not None]
            by_t = 2 * t_tail(abs(change) / error, pairs - 1) if error else 0.0
            p_value = min(1.0, max(by_t, sign_flip_p_value(moved)))
            needed = _count_cases_to_settle(change, spread, pairs, len(moved))
    ties = pairs - wins - losses
    return PairedDifference(before, now, change, interval, pairs, wins, ties, losses, p_value, needed)


def _find_critical_t(degrees: int) -> float:
    if degrees <= _MOST_EXACT_DEGREES:
        return critical_value(ALPHA / 2, degrees)
    # The exact series has a term for every two degrees. Fisher's expansion is as good by now.
    z = critical_value(ALPHA / 2)
    return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)


def _count_cases_to_settle(change: float, spread: float, pairs: int, untied: int) -> int:
    by_t = ((critical_value(ALPHA / 2) + critical_value(1 - _POWER)) * spread / change) ** 2
    return _round_up_roughly(math.ceil(max(by_t, _FEWEST_UNTIED * pairs / max(untied, 1), pairs + 1)))


def _round_up_roughly(needed: int) -> int:
    step: int = 10 ** max(len(str(needed)) - 2, 0)  # It is rough, so two digits are enough.
    return math.ceil(needed / step) * step
