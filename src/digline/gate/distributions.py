"""The tail probabilities that the gate's tests need, from the standard library alone."""

import math
from functools import lru_cache
from itertools import accumulate

_GRID = 200


def normal_tail(z: float) -> float:
    """The chance of a standard normal value above `z`."""
    return math.erfc(z / math.sqrt(2)) / 2


def t_tail(t: float, degrees: int) -> float:
    """The chance of a value of Student's t above `t`, by its finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(degrees))
    odd, cosine = degrees % 2, math.cos(angle)
    term, series = cosine if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (1 - (2 / math.pi * (angle + series) if odd else series)) / 2


@lru_cache(maxsize=1024)
def bound(chance: float, degrees: int | None = None) -> float:
    """The value that Student's t, or with no degrees a normal value, exceeds with this chance."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        value = math.tan(middle)
        tail = normal_tail(value) if degrees is None else t_tail(value, degrees)
        low, high = (middle, high) if tail > chance else (low, middle)
    return math.tan(high)


def binomial_tail(least: int, draws: int, rate: float) -> float:
    """The chance of at least so many passes."""
    if not 0 < rate < 1:
        return float(rate * draws >= least)
    return math.fsum(_weighted(_log_ways(draws, k), k, draws, rate) for k in range(least, draws + 1))


@lru_cache(maxsize=4096)
def exact_chance(passed_before: int, before: int, passed_now: int, now: int) -> float:
    """The chance that one pass rate gives two counts that look this much like a fall: Boschloo's test.

    Fisher's p-value only ranks the outcomes. Taken as the chance itself, it is several times too
    cautious for so few draws.
    """
    observed = _fisher(passed_before + passed_now, before, now)[passed_now] * (1 + 1e-9)
    draws, log_ways = before + now, {}
    for total in range(draws + 1):
        if as_extreme := [p for p in _fisher(total, before, now).values() if 0 < p <= observed]:
            log_ways[total] = math.log(max(as_extreme)) + _log_ways(draws, total)
    return max(
        sum(_weighted(ways, total, draws, step / _GRID) for total, ways in log_ways.items())
        for step in range(1, _GRID)
    )


@lru_cache(maxsize=4096)
def _fisher(total: int, before: int, now: int) -> dict[int, float]:
    """Given the passes in all, the chance that at most so many of them are among today's draws."""
    counts = range(max(0, total - before), min(total, now) + 1)
    every = _log_ways(before + now, total)
    each = (math.exp(_log_ways(now, k) + _log_ways(before, total - k) - every) for k in counts)
    return dict(zip(counts, accumulate(each), strict=True))


def _log_ways(draws: int, passed: int) -> float:
    return math.lgamma(draws + 1) - math.lgamma(passed + 1) - math.lgamma(draws - passed + 1)


def _weighted(log_ways: float, passed: int, draws: int, rate: float) -> float:
    return math.exp(log_ways + passed * math.log(rate) + (draws - passed) * math.log1p(-rate))


def rate_limits(rate: float, draws: int, z: float) -> tuple[float, float]:
    """Wilson's interval for a pass rate."""
    pull = z * z / draws
    half = z * math.sqrt(rate * (1 - rate) / draws + pull / (4 * draws))
    return (rate + pull / 2 - half) / (1 + pull), (rate + pull / 2 + half) / (1 + pull)
