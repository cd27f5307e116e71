"""The sequential test of one row: whether to take another sample, and whether a move is confirmed.

The null hypothesis is that the baseline's samples and today's are independent, and come from one
distribution. The test is one-sided, in the direction that would turn the row red.

A row starts with one sample. If that looks no worse than the baseline, the row is `steady` and costs no more.
Otherwise it is `open` while samples are added, and the move is `confirmed` in one of two ways:

- **A fixed-size test** on the first `test_size` samples. If both sides together hold only two values, it is
  Boschloo's exact test. Otherwise it is a two-sample t test, or Boschloo's on the count of far outliers.
- **A streak.** Every sample is bad, for so long that no single pass rate explains both that and the baseline.

Each is decided at one size, known beforehand. Until then the test can only stop for futility, as a `dip`.
Such a stop can only lower the chance of a false alarm, so its rules affect just the power and the cost.
"""

import math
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

# The side on which a move is tested, as the sign of today's mean less the baseline's.
_FALL = -1
_RISE = +1
_EXTREME_SCORE = {_FALL: 0.0, _RISE: 1.0}

_LONGEST_STREAK = 100
_FEWEST_FOR_A_TEST = 3
# The check's pooled variance counts for this many samples of the row's own.
_POOL_WEIGHT = 4
# A t test stops for futility if it would fall short even with this many standard errors in its favour.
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
        """Pools the samples of these cases, each of which has at least two."""
        variances = []
        sums_of_squares = []
        ranges = []
        degrees = 0
        for samples in cases:
            case_variance = variance(samples)
            variances.append(case_variance)
            sums_of_squares.append(case_variance * (len(samples) - 1))
            ranges.append(round(max(samples) - min(samples), DECIMALS))
            degrees += len(samples) - 1
        median = sorted(variances)[(len(cases) - 1) // 2]
        return cls(math.fsum(sums_of_squares) / degrees, degrees, tuple(sorted(ranges)), median)

    def count_spanning(self, gap: float) -> int:
        """Returns how many cases have samples that lie at least this far apart."""
        return len(self.ranges) - bisect_left(self.ranges, round(gap, DECIMALS))


@dataclass(frozen=True, slots=True)
class SequentialTest:
    """The test of one row. It keeps no state, so each method takes all of today's samples so far."""

    check: CheckSpec
    before: tuple[float, ...]
    """The baseline's samples."""
    passed: bool
    """Whether the row passed in the baseline."""
    tolerance: float
    batch: int
    """The suite's `samples`. It takes this many one by one, and then this many at a time."""
    test_size: int
    """The size of the fixed-size test."""
    alpha: float
    """The chance of a false alarm that this row may spend, on each side that it watches."""
    suspect_alpha: float = 0.0
    """A fall with a p-value below this can count in the drift row, so it too is sampled to the end."""
    pooled: PooledNoise = PooledNoise()
    canary: bool = False
    must_keep_failing: bool = False
    """A known failure in strict mode."""
    fails_on_any_sample: bool = False
    """A fall needs no confirming."""

    @property
    def most_samples(self) -> int:
        return max(self.test_size, self._count_streak([0.0], _FALL) or 0)

    def samples_wanted(self, samples: Sequence[float]) -> int:
        """Returns how many samples it wants in all: one more at first, and later a whole batch more."""
        taken = len(samples)
        if self.status(samples) != "open" and not self._may_count_as_suspect(samples):
            return taken
        if taken < self.batch:
            return taken + 1
        if taken < self.test_size:
            return min(taken + self.batch, self.test_size)
        streak = self._count_streak(samples, self._side_to_test(samples))
        return min(taken + self.batch, streak or taken)

    def status(self, samples: Sequence[float]) -> SequentialStatus:
        if side := self._side_to_test(samples):
            if len(samples) >= self.test_size and self._is_significant(samples[: self.test_size], side):
                return "confirmed"
            if streak := self._count_streak(samples, side):
                return "confirmed" if len(samples) >= max(streak, self.test_size) else "open"
            if len(samples) < self.test_size and self._is_within_reach(samples, side):
                return "open"
        looked_worse = self._looks_worse(samples[0]) or self._looks_worse(mean(samples))
        if looked_worse and not self.fails_on_any_sample:
            return "dip"
        return "steady"

    def status_of(self, now: CheckResult) -> SequentialStatus:
        """Returns the status, which an error leaves open: the unjudged sample may have been the bad one."""
        return "open" if now.errored else self.status(now.samples)

    def p_value_as_suspect(self, samples: Sequence[float]) -> float:
        """Returns the fixed-size test's p-value, or 1 if the row stopped short of it or is no suspect."""
        if len(samples) < self.test_size or not self._can_be_suspect(samples):
            return 1.0
        return self._compute_p_value(samples[: self.test_size], _FALL)

    def has_risen(self, samples: Sequence[float]) -> bool:
        """Tells whether these few samples show a rise. A row that looks better is not sampled again."""
        never_passed = not at_least(max(self.before), self.check.threshold)
        if not self.passed and never_passed and at_least(mean(samples), self.check.threshold):
            return True
        return self._is_significant(samples, _RISE)

    def interval(self, samples: Sequence[float]) -> Interval:
        """Returns the confidence interval of the change in the mean, at this row's alpha."""
        then = mean(self.before)
        today = mean(samples)
        if not self._is_pass_fail(samples):
            standard_error, degrees = self._estimate_error(samples, len(samples))
            return stats.make_interval(today - then, critical_value(self.alpha, degrees) * standard_error)
        # Newcombe's interval for a difference of rates.
        z = critical_value(self.alpha)
        low_then, high_then = stats.wilson_interval(then, len(self.before), z)
        low, high = stats.wilson_interval(today, len(samples), z)
        below = math.hypot(today - low, high_then - then)
        above = math.hypot(high - today, then - low_then)
        return stats.make_interval(today - then, below, above)

    def most_passes_confirmed(self) -> int:
        """Returns the most passes with which a case that always passed is still a confirmed fall."""
        samples = len(self.before)
        p_value = partial(stats.boschloo_p_value, samples, samples, now=self.test_size)
        return max(bisect_right(range(self.test_size), self._alpha_for_gap(1), key=p_value) - 1, 0)

    def typical_fall_confirmed(self, z_margin: float) -> float:
        """Returns the least fall that is likely to be confirmed in a case of average noise.

        `z_margin` is the normal quantile of the power. The fall must be significant, and must also show in
        the first sample, or no more are taken.
        """
        samples = len(self.before)
        deviation = math.sqrt(self.pooled.variance)
        _, degrees = self._estimate_error(self.before, self.test_size)
        standard_errors = critical_value(self.alpha, degrees) + z_margin
        significant = standard_errors * deviation * math.sqrt(1 / samples + 1 / self.test_size)
        noticed = self.tolerance + z_margin * deviation * math.sqrt(1 / samples + 1)
        return max(significant, noticed)

    def _is_pass_fail(self, samples: Sequence[float]) -> bool:
        return stats.is_pass_fail((*self.before, *samples))

    def _looks_worse(self, score: float) -> bool:
        if self.passed and not at_least(score, self.check.threshold):
            return True
        move = mean(self.before) - score
        if self.canary:  # A canary must not move either way.
            move = abs(move)
        return not at_least(self.tolerance, move)

    def _side_to_test(self, samples: Sequence[float]) -> int:
        """Returns the side of the move if it would be red once confirmed, or else 0."""
        score = mean(samples)
        if not self.fails_on_any_sample and self._looks_worse(score):
            return _FALL if score < mean(self.before) else _RISE
        if self.must_keep_failing and at_least(score, self.check.threshold):
            return _RISE
        return 0

    def _count_streak(self, samples: Sequence[float], side: int) -> int | None:
        """Returns the length at which these samples would be a confirmed streak, if they are one so far.

        They are if all fail where most of the baseline's passed, or if one constant has become another.
        """
        total = len(self.before)
        good = stats.count_passes(self.before, self.check.threshold)
        is_failing = side == _FALL and not at_least(max(samples), self.check.threshold)
        if len(set(self.before)) == len(set(samples)) == 1:
            good = total
            gap = abs(samples[0] - self.before[0])
        elif is_failing and (2 * good > total or (self.passed and good)):
            gap = 0
        else:
            return None
        if total < _FEWEST_FOR_A_TEST:  # No streak could confirm it, and such a row must be able to turn red.
            return self.test_size
        if streak := stats.count_streak(good, total, self._alpha_for_gap(gap), _LONGEST_STREAK):
            return streak
        # Where its own share is too small for any streak, it may use that of the cases that vary as widely.
        wider_alpha = self._alpha_for_gap(max(self.before) - max(samples))
        return stats.count_streak(good, total, wider_alpha, _LONGEST_STREAK)

    def _compute_p_value(self, samples: Sequence[float], side: int) -> float:
        values = {*self.before, *samples}
        if len(values) <= 2:
            # Whatever the two values are, they are binomial, and a t test would reject too often.
            usual = max(values) if side == _FALL else min(values)
            counts = self.before.count(usual), len(self.before), samples.count(usual), len(samples)
            return stats.boschloo_p_value(*counts)
        standard_error, degrees = self._estimate_error(samples, len(samples))
        return stats.t_tail(side * (mean(samples) - mean(self.before)) / standard_error, degrees)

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
            alpha = self._alpha_for_gap(gap)
            if gap <= 0 or alpha <= self.alpha:  # It is no further out than the check's cases commonly vary.
                break
            within = len(samples) - count
            if stats.boschloo_p_value(before, before, within, len(samples) + left) <= alpha:
                return True
        return False

    def _alpha_for_gap(self, gap: float) -> float:
        """Returns the alpha for a move of this size, which is never less than the row's own.

        Only a case that varies so widely can make such a move by chance. So the alpha of all the check's rows
        is divided among just those cases.
        """
        able = _CASES_PER_SEEN_CASE * (self.pooled.count_spanning(gap) + 1)
        return self.alpha * max(len(self.pooled.ranges) / able, 1)

    def _is_within_reach(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether the samples still to come could well confirm the move."""
        left = self.test_size - len(samples)
        if not self._is_pass_fail(samples):
            may_reach = self._may_reach(samples, side, self.alpha, _FUTILITY_Z)
            return may_reach or self._is_far_out(samples, side, left)
        if len(set(self.before)) == 1:
            # A case that has never varied seldom gets here, so it can go on while there is any chance.
            return self._is_significant([*samples] + [_EXTREME_SCORE[side]] * left, side)
        return self._is_significant(self._project(samples, side), side)

    def _project(self, samples: Sequence[float], side: int) -> list[float]:
        """Fills pass/fail samples up to `test_size`, at the rate that one more on that side would give."""
        left = self.test_size - len(samples)
        extreme = _EXTREME_SCORE[side]
        usual = 1 - extreme
        usual_to_come = left * samples.count(usual) // (len(samples) + 1)
        return [*samples] + [usual] * usual_to_come + [extreme] * (left - usual_to_come)

    def _can_be_suspect(self, samples: Sequence[float]) -> bool:
        """Tells whether it fell, and is covered by the bound in `allocation.py`.

        That bound leaves out a row with only two values, if it showed both in the baseline.
        """
        varied_alike = len(set(self.before)) == len({*self.before, *samples}) == 2
        return self._side_to_test(samples) == _FALL and not varied_alike

    def _may_count_as_suspect(self, samples: Sequence[float]) -> bool:
        """Tells whether the fall would reach `suspect_alpha`, if the samples to come are much like these."""
        if len(samples) >= self.test_size or self.suspect_alpha <= self.alpha:
            return False
        if not self._can_be_suspect(samples):
            return False
        if not self._is_pass_fail(samples):
            return self._may_reach(samples, _FALL, self.suspect_alpha, _SUSPECT_FUTILITY_Z)
        return self._compute_p_value(self._project(samples, _FALL), _FALL) <= self.suspect_alpha

    def _may_reach(self, samples: Sequence[float], side: int, alpha: float, z_margin: float) -> bool:
        """Tells whether the t test would reach `alpha` if the move grew by `z_margin` standard errors."""
        taken = len(samples)
        standard_error, degrees = self._estimate_error(samples, self.test_size)
        deviation = standard_error / math.sqrt(1 / len(self.before) + 1 / self.test_size)
        # The standard error of the final mean, as predicted by the mean so far.
        error_to_come = deviation * math.sqrt((self.test_size - taken) / (taken * self.test_size))
        move = side * (mean(samples) - mean(self.before))
        return move + z_margin * error_to_come > critical_value(alpha, degrees) * standard_error

    def _estimate_error(self, samples: Sequence[float], count: int) -> tuple[float, int]:
        """Returns the move's standard error and degrees of freedom, at `count` samples like these.

        The row's variance is shrunk toward the check's, since a few samples estimate it badly. It is never
        under the median case's: where scores fall in two clusters, each side may by chance show only one.
        """
        degrees_before = len(self.before) - 1
        degrees_now = len(samples) - 1
        degrees_pooled = min(_POOL_WEIGHT, max(self.pooled.degrees - degrees_before, 0))
        sum_of_squares = (
            degrees_pooled * self.pooled.variance
            + degrees_before * variance(self.before)
            + degrees_now * variance(samples)
        )
        shrunk = sum_of_squares / max(degrees_pooled + degrees_before + degrees_now, 1)
        row_variance = max(shrunk, self.pooled.median_variance)
        standard_error = math.sqrt(row_variance * (1 / len(self.before) + 1 / count))
        return standard_error, max(degrees_pooled + degrees_before + count - 1, 1)
