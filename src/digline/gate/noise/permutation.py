"""A permutation test over many cases, each with a few samples today and a few in the baseline.

The null hypothesis is that a case's samples are exchangeable: any of them are as likely as any others to be
today's. That holds for pass/fail scores and for skewed ones, where a t test of the differences is badly off.
The statistic is the weighted sum, over the cases, of today's mean less the baseline's.

The samples are permuted within each case, so the statistic is a sum of independent terms, each uniform on a
few known values. Its cumulant generating function is therefore exact, and the p-value is the saddlepoint
approximation to its tail. Nothing is drawn at random, so the same samples always give the same p-value.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import combinations, pairwise

from digline.core.verdict import DECIMALS
from digline.gate.stats import Interval, critical_value, make_interval, mean, normal_tail

_MOST_PERMUTED = 10  # Of an entry's samples. The ways to choose several of them grow too fast.
_FLOAT_ERROR = 1e-14

_Choices = Mapping[tuple[float, ...], int]
"""The terms that a case could add to the sum, in rising order, and how many cases are like it."""


class PermutationTest:
    """`change` is the statistic, which is positive if today's samples are higher."""

    def __init__(self, cases: Iterable[tuple[float, Sequence[float], Sequence[float]]]) -> None:
        """Each case is its weight, today's samples, and the baseline's."""
        self.change = 0.0
        alike: Counter[tuple[float, int, tuple[float, ...]]] = Counter()
        for weight, today, baseline in cases:
            if len({*today, *baseline}) == 1:  # As most are.
                continue
            # Samples that differ only by float error are one value.
            now = [round(sample, DECIMALS) for sample in today]
            before = [round(sample, DECIMALS) for sample in baseline]
            if len(now) > 1:
                del before[_MOST_PERMUTED:]
            samples = sorted(now + before)
            if weight and samples[0] != samples[-1]:
                self.change += weight * (mean(now) - mean(before))
                alike[weight, len(now), tuple(samples)] += 1

        self._choices: Counter[tuple[float, ...]] = Counter()
        for (weight, taken, pooled), count in alike.items():
            # Scaled so, the mean of some samples less that of all is their mean less that of the others.
            centre = mean(pooled)
            scale = weight * len(pooled) / (len(pooled) - taken)
            terms = [(mean(chosen) - centre) * scale for chosen in combinations(pooled, taken)]
            self._choices[tuple(sorted(terms))] += count

    @cached_property
    def standard_error(self) -> float:
        _, _, variance = _compute_cumulants(self._choices, 0.0)
        return math.sqrt(variance)

    @cached_property
    def p_value(self) -> float:
        """The one-sided p-value of `change`, on the side on which it lies."""
        standard_error = self.standard_error
        if self._choices.total() < 2:
            return 1.0  # One case is left to its own row, which knows its tolerance.
        if abs(self.change) <= standard_error:
            return 1.0  # Nowhere near any level, and the approximation is unstable at the centre.
        side = math.copysign(1, self.change)
        choices = {}
        for terms, count in self._choices.items():
            choices[tuple(sorted(side * term for term in terms))] = count
        # A continuity correction of half a step, which also keeps the target below the largest possible sum.
        target = abs(self.change) - max(_find_smallest_step(choices), standard_error / 1000) / 2
        if target <= standard_error / 10:
            return 1.0
        return _saddlepoint_tail(choices, target, standard_error)

    @property
    def is_lowest(self) -> bool:
        """Whether no other choice of today's samples would have given a lower `change`."""
        lowest = math.fsum(terms[0] * count for terms, count in self._choices.items())
        return self.change < 0 and math.isclose(self.change, lowest)

    def interval(self, alpha: float) -> Interval:
        return make_interval(self.change, critical_value(alpha) * self.standard_error)


def _find_smallest_step(choices: _Choices) -> float:
    smallest = math.inf
    for terms in choices:
        for low, high in pairwise(terms):
            if high - low > _FLOAT_ERROR:
                smallest = min(smallest, high - low)
    return smallest


def _saddlepoint_tail(choices: _Choices, target: float, standard_error: float) -> float:
    """Returns Barndorff-Nielsen's r* approximation to the chance of a sum above `target`."""
    # The saddlepoint is the tilt at which the sum's mean is the target. Newton's method finds it.
    tilt = target / standard_error**2
    low = 0.0
    high = math.inf
    for _ in range(100):
        log_moment, centre, variance = _compute_cumulants(choices, tilt)
        if abs(centre - target) < standard_error * 1e-6:
            break
        if centre < target:
            low = tilt
        else:
            high = tilt
        newton = tilt + (target - centre) / variance if variance else math.inf
        if low < newton < min(high, 4 * tilt):
            tilt = newton
        else:  # Newton's step would overshoot, so bisect.
            tilt = min((low + high) / 2, 4 * tilt)
    root = math.sqrt(2 * (tilt * target - log_moment))
    corrected = root + math.log(tilt * math.sqrt(variance) / root) / root
    return normal_tail(corrected)


def _compute_cumulants(choices: _Choices, tilt: float) -> tuple[float, float, float]:
    """Returns the sum's cumulant generating function at `tilt`, and its first two derivatives."""
    log_moment = centre = variance = 0.0
    for terms, count in choices.items():
        top = terms[-1]  # The terms are measured from the largest, so that `exp` cannot overflow.
        mass = first_moment = second_moment = 0.0
        for term in terms:
            below = term - top
            weight = math.exp(tilt * below)
            mass += weight
            first_moment += weight * below
            second_moment += weight * below * below
        log_moment += count * (tilt * top + math.log(mass / len(terms)))
        centre += count * (top + first_moment / mass)
        variance += count * (second_moment / mass - (first_moment / mass) ** 2)
    return log_moment, centre, variance
