"""A permutation test over many cases, each with one sample today and a few in the baseline.

If nothing changed, any of a case's samples is as likely as any other to be today's. That holds for
pass/fail scores and for skewed ones, where a t test of the differences is badly off.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from digline.core.verdict import DECIMALS
from digline.gate.stats import Interval, critical_value, make_interval, normal_tail

_Choices = Mapping[tuple[float, ...], int]
"""The differences that a case could have shown, and how many cases are like it."""


class PermutationTest:
    """Tests the weighted sum, over the cases, of today's sample less the mean of the baseline's."""

    def __init__(self, cases: Iterable[tuple[float, float, Sequence[float]]]) -> None:
        """Each case is its weight, today's sample, and the baseline's samples."""
        self.change = 0.0
        self._choices: Counter[tuple[float, ...]] = Counter()
        for weight, today, before in cases:
            # Samples that differ only by float error are one value.
            now = round(today, DECIMALS)
            samples = sorted((now, *(round(sample, DECIMALS) for sample in before)))
            if weight and samples[0] != samples[-1]:
                centre = sum(samples) / len(samples)
                scale = weight * len(samples) / len(before)
                self.change += (now - centre) * scale
                self._choices[tuple((sample - centre) * scale for sample in samples)] += 1

    @cached_property
    def error(self) -> float:
        """The standard error of `change`."""
        return math.sqrt(_cumulants(self._choices, 0.0)[2])

    @cached_property
    def p_value(self) -> float:
        """The one-sided p-value of `change`."""
        if abs(self.change) <= self.error:
            return 1.0  # Nowhere near any level, and the approximation is unstable at the centre.
        side = math.copysign(1, self.change)
        choices = {}
        for differences, count in self._choices.items():
            choices[tuple(sorted(side * difference for difference in differences))] = count
        # Half a step makes up for the sum being discrete, and keeps the extreme itself within reach.
        step = min(map(_find_smallest_step, choices))
        target = abs(self.change) - max(step, self.error / 1000) / 2
        return _saddlepoint_tail(choices, target, self.error) if target > self.error / 10 else 1.0

    def interval(self, alpha: float) -> Interval:
        return make_interval(self.change, critical_value(alpha) * self.error)


def _find_smallest_step(rising: Sequence[float]) -> float:
    return min((high - low for low, high in pairwise(rising) if high > low), default=math.inf)


def _saddlepoint_tail(choices: _Choices, target: float, error: float) -> float:
    """Barndorff-Nielsen's approximation to the chance of a sum above `target`."""
    tilt = target / error**2
    low = 0.0
    high = math.inf
    for _ in range(100):
        log_moment, mean, variance = _cumulants(choices, tilt)
        if abs(mean - target) < error * 1e-6:
            break
        if mean < target:
            low = tilt
        else:
            high = tilt
        newton = tilt + (target - mean) / variance if variance else math.inf
        if low < newton < min(high, 4 * tilt):
            tilt = newton
        else:  # Newton's step would overshoot, so bisect.
            tilt = min((low + high) / 2, 4 * tilt)
    root = math.sqrt(2 * (tilt * target - log_moment))
    corrected = root + math.log(tilt * math.sqrt(variance) / root) / root
    return normal_tail(corrected)


def _cumulants(choices: _Choices, tilt: float) -> tuple[float, float, float]:
    """The sum's cumulant generating function at `tilt`, and its first two derivatives."""
    log_moment = mean = variance = 0.0
    for differences, count in choices.items():
        top = differences[-1]
        mass = first = second = 0.0
        for difference in differences:
            below = difference - top
            weight = math.exp(tilt * below)
            mass += weight
            first += weight * below
            second += weight * below * below
        log_moment += count * (tilt * top + math.log(mass / len(differences)))
        mean += count * (top + first / mass)
        variance += count * (second / mass - (first / mass) ** 2)
    return log_moment, mean, variance
