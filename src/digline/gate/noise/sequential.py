"""The sequential test of one row: whether to take another sample, and whether a move is confirmed.

The null hypothesis is that the baseline's samples and today's are independent, and come from one
distribution.

A row starts with one sample. If that looks no worse than the baseline, the row is `steady` and costs no more.
Otherwise samples are added, and the move is `confirmed` in one of two ways:

- **A fixed-size test** on the first `most` samples: Boschloo's if both sides hold only two values, else a t
  test.
- **A streak.** Every sample is bad, for so long that no single pass rate explains both that and the baseline.

Each is decided at one size, known beforehand. Until then the test can only stop for futility, as a `dip`.
That lowers the chance of a false alarm, so the rules for stopping affect only the power and the cost.
"""

import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from digline.core.verdict import DECIMALS, at_least
from digline.gate import stats
from digline.gate.spec import CheckSpec
from digline.gate.stats import Interval, critical_value, mean, variance
from digline.run.results import CheckResult

SequentialStatus = Literal["steady", "open", "dip", "confirmed"]

_LONGEST_STREAK = 100
_FEWEST_FOR_A_TEST = 3
# The check's pooled variance counts for this many samples of the row's own.
_POOL_WEIGHT = 4
# A t test stops for futility when it would take this many standard errors of bad luck to confirm it.
_FUTILITY_Z = 2.0
# The same for a fall that could only count among several, which is worth fewer calls.
_SUSPECT_FUTILITY_Z = 0.5
# For each case that is seen to vary widely, as many again may have hidden it in their few samples.
_CASES_PER_SEEN_CASE = 2


@dataclass(frozen=True, slots=True)
class PooledNoise:
    """How much a check's samples vary within a case, over the whole baseline."""

    variance: float = 0.0
    degrees: int = 0
    ranges: tuple[float, ...] = ()
    """Each case's highest sample less its lowest, in rising order."""
    median_variance: float = 0.0

    @classmethod
    def measure(cls, cases: Sequence[Sequence[float]]) -> Self:
        variances = [variance(samples) for samples in cases]
        degrees = [len(samples) - 1 for samples in cases]
        ranges = sorted(round(max(samples) - min(samples), DECIMALS) for samples in cases)
        pooled = math.fsum(map(operator.mul, variances, degrees)) / sum(degrees)
        median = sorted(variances)[(len(cases) - 1) // 2]
        return cls(pooled, sum(degrees), tuple(ranges), median)

    def cases_spanning(self, gap: float) -> int:
        return len(self.ranges) - bisect_left(self.ranges, round(gap, DECIMALS))


@dataclass(frozen=True, slots=True)
class SequentialTest:
    check: CheckSpec
    before: tuple[float, ...]
    """The baseline's samples."""
    passed: bool
    """In the baseline."""
    tolerance: float
    batch: int
    """The suite's `samples`: how many it takes at once, after as many one by one."""
    most: int
    """The size of the fixed-size test."""
    alpha: float
    """The chance of a false alarm that this row may spend, on each side that it watches."""
    suspect_alpha: float = 0.0
    """A fall with a p-value below this can count in the drift row, so it too is sampled to the end."""
    pooled: PooledNoise = PooledNoise()
    canary: bool = False
    must_keep_failing: bool = False
    """A known failure under `--digline-strict`."""
    fails_on_any_sample: bool = False
    """A fall needs no confirming."""

    @property
    def limit(self) -> int:
        """The most samples that it can take."""
        return max(self.most, self._count_streak([0.0], -1) or 0)

    def wanted(self, samples: Sequence[float]) -> int:
        """Returns how many samples it wants in all: one more at first, then batches, which can overlap."""
        taken = len(samples)
        if self.status(samples) != "open" and not self._may_count_as_suspect(samples):
            return taken
        if taken < self.batch:
            return taken + 1
        if taken < self.most:
            return min(taken + self.batch, self.most)
        streak = self._count_streak(samples, self._side_to_test(samples))
        return min(taken + self.batch, streak or taken)

    def status(self, samples: Sequence[float]) -> SequentialStatus:
        if side := self._side_to_test(samples):
            if len(samples) >= self.most and self._is_significant(samples[: self.most], side):
                return "confirmed"
            if streak := self._count_streak(samples, side):
                return "confirmed" if len(samples) >= max(streak, self.most) else "open"
            if len(samples) < self.most and self._is_within_reach(samples, side):
                return "open"
        looked_worse = self._looks_worse(samples[0]) or self._looks_worse(mean(samples))
        return "dip" if looked_worse and not self.fails_on_any_sample else "steady"

    def status_of(self, now: CheckResult) -> SequentialStatus:
        """An error leaves the test open: the sample that could not be judged may have been the bad one."""
        return "open" if now.errored else self.status(now.samples)

    def p_value_as_suspect(self, samples: Sequence[float]) -> float:
        """Returns the fixed-size test's p-value, or 1 if the row stopped short of it or is no suspect."""
        if len(samples) < self.most or not self._can_be_suspect(samples):
            return 1.0
        return self._compute_p_value(samples[: self.most], -1)

    def has_risen(self, samples: Sequence[float]) -> bool:
        """A row that looks better is not sampled again, so its few samples alone must show the rise."""
        never_passed = not at_least(max(self.before), self.check.threshold)
        if not self.passed and never_passed and at_least(mean(samples), self.check.threshold):
            return True
        return self._is_significant(samples, +1)

    def interval(self, samples: Sequence[float]) -> Interval:
        """Returns the confidence interval of the change in the mean, at this row's alpha."""
        then = mean(self.before)
        today = mean(samples)
        if not stats.is_pass_fail((*self.before, *samples)):
            error, degrees = self._estimate_error(samples, len(samples))
            return stats.make_interval(today - then, critical_value(self.alpha, degrees) * error)
        # Newcombe's interval for a difference of rates.
        z = critical_value(self.alpha)
        low_then, high_then = stats.wilson_interval(then, len(self.before), z)
        low, high = stats.wilson_interval(today, len(samples), z)
        below = math.hypot(today - low, high_then - then)
        above = math.hypot(high - today, then - low_then)
        return stats.make_interval(today - then, below, above)

    def most_passes_confirmed(self) -> int:
        """The most samples that a case that always passed can pass, and still be a confirmed fall."""
        samples = len(self.before)
        p_value = partial(stats.boschloo_p_value, samples, samples, now=self.most)
        return max(bisect_right(range(self.most), self._alpha_for_gap(1), key=p_value) - 1, 0)

    def typical_fall_confirmed(self, z_margin: float) -> float:
        """For a case as noisy as the check's average, despite so many standard errors of bad luck."""
        samples = len(self.before)
        deviation = math.sqrt(self.pooled.variance)
        _, degrees = self._estimate_error(self.before, self.most)
        errors = critical_value(self.alpha, degrees) + z_margin
        confirmed = errors * deviation * math.sqrt(1 / samples + 1 / self.most)
        return max(confirmed, self.tolerance + z_margin * deviation * math.sqrt(1 / samples + 1))

    def _looks_worse(self, score: float) -> bool:
        fall = mean(self.before) - score
        if self.passed and not at_least(score, self.check.threshold):
            return True
        return not at_least(self.tolerance, abs(fall) if self.canary else fall)

    def _side_to_test(self, samples: Sequence[float]) -> int:
        """-1 for a fall that would be red, +1 for such a rise, else 0."""
        score = mean(samples)
        if not self.fails_on_any_sample and self._looks_worse(score):
            return -1 if score < mean(self.before) else +1
        return +1 if self.must_keep_failing and at_least(score, self.check.threshold) else 0

    def _count_streak(self, samples: Sequence[float], side: int) -> int | None:
        """Returns the length at which these samples would be a confirmed streak, if they are one so far.

        They are if all fail where most of the baseline's passed, or if one constant has become another.
        """
        total = len(self.before)
        good = sum(at_least(sample, self.check.threshold) for sample in self.before)
        is_failing = side < 0 and not at_least(max(samples), self.check.threshold)
        if len(set(self.before)) == len(set(samples)) == 1:
            good = total
            gap = abs(samples[0] - self.before[0])
        elif is_failing and (2 * good > total or (self.passed and good)):
            gap = 0
        else:
            return None
        if total < _FEWEST_FOR_A_TEST:  # No streak could confirm it, and such a row must be able to turn red.
            return self.most
        count = partial(stats.count_streak, good, total, longest=_LONGEST_STREAK)
        # Where its own share is too small for any streak, it may use that of the cases that vary as widely.
        return count(self._alpha_for_gap(gap)) or count(self._alpha_for_gap(max(self.before) - max(samples)))

    def _compute_p_value(self, samples: Sequence[float], side: int) -> float:
        values = {*self.before, *samples}
        if len(values) <= 2:
            # Whatever the two values are, they are binomial, and a t test would reject too often.
            usual = max(values) if side < 0 else min(values)
            counts = self.before.count(usual), len(self.before), samples.count(usual), len(samples)
            return stats.boschloo_p_value(*counts)
        error, degrees = self._estimate_error(samples, len(samples))
        return stats.t_tail(side * (mean(samples) - mean(self.before)) / error, degrees)

    def _is_significant(self, samples: Sequence[float], side: int) -> bool:
        values = {*self.before, *samples}
        if len(values) <= 2:
            return self._compute_p_value(samples, side) <= self._alpha_for_gap(max(values) - min(values))
        return self._compute_p_value(samples, side) <= self.alpha or self._is_far_out(samples, side)

    def _is_far_out(self, samples: Sequence[float], side: int, left: int = 0) -> bool:
        """Tells whether enough samples lie well beyond all of the baseline's, if the `left` to come do too.

        The t test misses these when the other samples are as before, since they widen its standard error.
        """
        edge = max(side * sample for sample in self.before)
        before = len(self.before)
        gaps = sorted((side * sample - edge for sample in samples), reverse=True)
        for count, gap in enumerate(gaps, 1):
            if gap <= 0 or (alpha := self._alpha_for_gap(gap)) <= self.alpha:
                break
            within = len(samples) - count
            if stats.boschloo_p_value(before, before, within, len(samples) + left) <= alpha:
                return True
        return False

    def _alpha_for_gap(self, gap: float) -> float:
        """Only cases that can vary so widely can do it by chance, so they share the whole check's alpha."""
        able = _CASES_PER_SEEN_CASE * (self.pooled.cases_spanning(gap) + 1)
        return self.alpha * max(len(self.pooled.ranges) / able, 1)

    def _is_within_reach(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether the samples still to come could well confirm the move."""
        left = self.most - len(samples)
        if not stats.is_pass_fail((*self.before, *samples)):
            may_reach = self._may_reach(samples, side, self.alpha, _FUTILITY_Z)
            return may_reach or self._is_far_out(samples, side, left)
        if len(set(self.before)) == 1:
            # A case that has never varied seldom gets here, so it can go on while there is any chance.
            unusual = 1.0 if side > 0 else 0.0
            return self._is_significant([*samples, *[unusual] * left], side)
        return self._is_significant(self._project(samples, side), side)

    def _project(self, samples: Sequence[float], side: int) -> list[float]:
        """Fills pass/fail samples up to `most`, in the shares that one more on that side would give."""
        left = self.most - len(samples)
        unusual = 1.0 if side > 0 else 0.0
        usual_count = left * (len(samples) - samples.count(unusual)) // (len(samples) + 1)
        return [*samples, *[1 - unusual] * usual_count, *[unusual] * (left - usual_count)]

    def _can_be_suspect(self, samples: Sequence[float]) -> bool:
        """The bound in `suspects.py` leaves out a row of two values that showed both in the baseline."""
        varied_alike = len(set(self.before)) == len({*self.before, *samples}) == 2
        return self._side_to_test(samples) < 0 and not varied_alike

    def _may_count_as_suspect(self, samples: Sequence[float]) -> bool:
        """Tells whether the fall would reach `suspect_alpha`, if the samples to come are much like these."""
        if len(samples) >= self.most or self.suspect_alpha <= self.alpha or not self._can_be_suspect(samples):
            return False
        if not stats.is_pass_fail((*self.before, *samples)):
            return self._may_reach(samples, -1, self.suspect_alpha, z_margin=_SUSPECT_FUTILITY_Z)
        return self._compute_p_value(self._project(samples, -1), -1) <= self.suspect_alpha

    def _may_reach(self, samples: Sequence[float], side: int, alpha: float, z_margin: float) -> bool:
        """Tells whether the t test would reach `alpha`, with so many standard errors of bad luck to come."""
        error, degrees = self._estimate_error(samples, self.most)
        deviation = error / math.sqrt(1 / len(self.before) + 1 / self.most)
        to_come = deviation * math.sqrt((self.most - len(samples)) / (len(samples) * self.most))
        move = side * (mean(samples) - mean(self.before))
        return move + z_margin * to_come > critical_value(alpha, degrees) * error

    def _estimate_error(self, samples: Sequence[float], count: int) -> tuple[float, int]:
        """Returns the move's standard error and degrees of freedom, at `count` samples like these.

        The row's variance is shrunk toward the check's, since a few samples estimate it badly. It is never
        under the median case's: where scores fall in two clusters, each side may by chance show only one.
        """
        own = len(self.before) - 1
        weight = min(_POOL_WEIGHT, max(self.pooled.degrees - own, 0))
        squares = (
            weight * self.pooled.variance
            + own * variance(self.before)
            + (len(samples) - 1) * variance(samples)
        )
        spread = max(squares / max(weight + own + len(samples) - 1, 1), self.pooled.median_variance)
        error = math.sqrt(spread * (1 / len(self.before) + 1 / count))
        return error, max(weight + own + count - 1, 1)
