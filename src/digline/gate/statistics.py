"""The gate's statistics: means, standard errors, and tail probabilities from the standard library alone.

Without `false_alarms`, the only test is `MeanChange.is_real`: a move within two standard errors is noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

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
