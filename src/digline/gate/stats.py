"""Statistics from the standard library alone: means, errors, tail probabilities and paired differences.

Without `false_alarms`, the only test is `MeanChange.is_real`: a move within two standard errors is noise.

The unit is the case, never the sample: samples of one case are not independent evidence about other cases.
The interval is the paired t interval. That is too sure of itself with few cases, with pass-or-fail scores and
when all cases move alike, so the p-value is the larger of the t test's and the sign-flip test's.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from digline.core.verdict import DECIMALS, at_least
from digline.gate.baseline import BaselineEntry
from digline.gate.spec import CheckSpec
from digline.run.results import CheckResult

Interval = tuple[float, float]
Scored = CheckResult | BaselineEntry

STANDARD_ERRORS = 2


@dataclass(frozen=True, slots=True)
class MeanChange:
    """Today's mean less the baseline's, and the standard error of that difference."""

    change: float
    error: float

    @property
    def noise(self) -> float:
        """The largest move that sampling alone explains."""
        return STANDARD_ERRORS * self.error

    @property
    def interval(self) -> Interval:
        return make_interval(self.change, self.noise)

    @property
    def is_real(self) -> bool:
        return not at_least(self.noise, abs(self.change))

    def may_exceed(self, limit: float) -> bool:
        """Tells whether it is real, and other samples could well put it past the limit."""
        return self.is_real and not at_least(limit, abs(self.change) + self.noise)


def compare_means(before: Sequence[float], now: Sequence[float]) -> MeanChange:
    """A side with a single sample is taken to be as noisy as the other."""
    then = variance(before)
    today = variance(now)
    if len(before) == 1:
        then = today
    if len(now) == 1:
        today = then
    return MeanChange(mean(now) - mean(before), math.sqrt(then / len(before) + today / len(now)))


def samples_of(scored: Scored) -> tuple[float, ...]:
    return scored.samples or (scored.score or 0.0,)


def score_variance(scored: Scored, check: CheckSpec) -> float:
    """Returns how much a score that was reduced from samples would vary if it were measured again."""
    samples = samples_of(scored)
    # A budget's worst sample gets no steadier as samples grow.
    return variance(samples) / (1 if check.cap is not None else len(samples))


def status_variance(scored: Scored, check: CheckSpec) -> float:
    """Returns the same for its status, as 1 or 0."""
    samples = samples_of(scored)
    if not (spread := variance(samples)):
        return 0.0
    if check.cap is not None:
        passes = mean([at_least(sample, check.threshold) for sample in samples]) ** len(samples)
    elif is_pass_fail(samples):
        needed = math.ceil(round(check.threshold * len(samples), 3))
        passes = binomial_tail(needed, len(samples), mean(samples))
    else:
        passes = normal_tail((check.threshold - mean(samples)) / math.sqrt(spread / len(samples)))
    return passes * (1 - passes)


def is_pass_fail(samples: Sequence[float]) -> bool:
    return set(samples) <= {0.0, 1.0}


def mean(samples: Sequence[float]) -> float:
    return math.fsum(samples) / len(samples)


def variance(samples: Sequence[float]) -> float:
    """Exactly 0 when the samples are all alike."""
    if min(samples) == max(samples):
        return 0.0
    centre = mean(samples)
    return sum([(sample - centre) ** 2 for sample in samples]) / (len(samples) - 1)


def make_interval(change: float, below: float, above: float | None = None) -> Interval:
    """Returns an interval for a change in score, which cannot be more than 1 either way."""
    low = change - below
    high = change + (below if above is None else above)
    return round(max(low, -1.0), DECIMALS), round(min(high, 1.0), DECIMALS)


_GRID = 200


def normal_tail(z: float) -> float:
    """The chance of a standard normal value above `z`."""
    return math.erfc(z / math.sqrt(2)) / 2


def t_tail(t: float, degrees: int) -> float:
    """The chance of a value of Student's t above `t`, by its finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(degrees))
    odd = degrees % 2
    cosine = math.cos(angle)
    term = cosine if odd else 1.0
    series = 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    within = series * math.sin(angle)  # The chance of a value between -t and t.
    if odd:
        within = 2 / math.pi * (angle + within)
    return (1 - within) / 2


@lru_cache(maxsize=1024)
def critical_value(alpha: float, degrees: int | None = None) -> float:
    """Returns the upper `alpha` quantile of Student's t or, with no degrees, of the normal."""
    low = 0.0
    high = math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        value = math.tan(middle)
        tail = normal_tail(value) if degrees is None else t_tail(value, degrees)
        if tail > alpha:
            low = middle
        else:
            high = middle
    return math.tan(high)


def binomial_tail(least: int, samples: int, rate: float) -> float:
    """The chance of at least so many passes."""
    if not 0 < rate < 1:
        return float(rate * samples >= least)
    return math.fsum(_weighted(_log_ways(samples, k), k, samples, rate) for k in range(least, samples + 1))


@lru_cache(maxsize=4096)
def boschloo_p_value(passed_before: int, before: int, passed_now: int, now: int) -> float:
    """Returns the one-sided p-value of Boschloo's exact test, for a fall in a pass rate.

    Fisher's p-value only ranks the outcomes. Used by itself, it is several times too cautious for so few
    samples.
    """
    observed = _fisher(passed_before + passed_now, before, now)[passed_now] * (1 + 1e-9)
    samples = before + now
    log_ways = {}
    for total in range(samples + 1):
        if as_extreme := [p for p in _fisher(total, before, now).values() if 0 < p <= observed]:
            log_ways[total] = math.log(max(as_extreme)) + _log_ways(samples, total)
    return max(
        sum(_weighted(ways, total, samples, step / _GRID) for total, ways in log_ways.items())
        for step in range(1, _GRID)
    )


@lru_cache(maxsize=4096)
def _fisher(total: int, before: int, now: int) -> dict[int, float]:
    """Given the passes in all, the chance that at most so many of them are among today's samples."""
    counts = range(max(0, total - before), min(total, now) + 1)
    every = _log_ways(before + now, total)
    chances = (math.exp(_log_ways(now, k) + _log_ways(before, total - k) - every) for k in counts)
    return dict(zip(counts, accumulate(chances), strict=True))


def _log_ways(samples: int, passed: int) -> float:
    return math.lgamma(samples + 1) - math.lgamma(passed + 1) - math.lgamma(samples - passed + 1)


def _weighted(log_ways: float, passed: int, samples: int, rate: float) -> float:
    return math.exp(log_ways + passed * math.log(rate) + (samples - passed) * math.log1p(-rate))


def wilson_interval(rate: float, samples: int, z: float) -> tuple[float, float]:
    """Wilson's interval for a pass rate."""
    pull = z * z / samples
    half = z * math.sqrt(rate * (1 - rate) / samples + pull / (4 * samples))
    return (rate + pull / 2 - half) / (1 + pull), (rate + pull / 2 + half) / (1 + pull)


@lru_cache(maxsize=4096)
def count_streak(passed: int, samples: int, alpha: float, longest: int) -> int | None:
    """Returns the fewest failures in a row that no single pass rate explains, after so many passes.

    That is the least m for which P(Binomial(samples, p) >= passed) * (1 - p)^m <= alpha at every p.
    """
    lengths = []
    for step in range(1, _GRID):
        rate = (step / _GRID) ** 2  # Finer near 0, where a long streak is likeliest.
        chance = binomial_tail(passed, samples, rate)
        if chance > alpha:
            lengths.append(math.log(alpha / chance) / math.log1p(-rate))
    needed = max(lengths, default=1)
    return math.ceil(needed) if needed <= longest else None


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
