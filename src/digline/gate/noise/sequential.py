"""The sequential test of one row: whether to take another sample, and whether a move is confirmed.

The null hypothesis is that the baseline's samples and today's are independent, and come from one
distribution. The test is one-sided, in the direction that would turn the row red.

A row whose samples look no worse than the baseline is `steady`, and costs no more. Otherwise it is `open`
while samples are added, and the move is `confirmed` in one of two ways:

- **A streak.** Every sample is bad, for so long that no single rate explains both that and the baseline.
- **A fixed-size test** on the first `test_size` samples. It is Boschloo's exact test of how many are bad,
  and for graded scores also a t test.

Samples are good or bad where the scores fall in two clusters, as passes and failures do. Only a row that
wavers between such clusters can fake a move, and the whole baseline shows about how many do. So the tests
that count bad samples share their alpha among those rows alone.

Each test is decided at one size, known beforehand. Until then it can only stop for futility, as a `dip`.
Such a stop can only lower the chance of a false alarm, so its rules affect just the power and the cost.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from statistics import median_low
from typing import Literal, NamedTuple, Self

from digline.core.verdict import DECIMALS, at_least
from digline.gate import stats
from digline.gate.spec import CheckSpec
from digline.gate.stats import Interval, critical_value, mean, variance
from digline.run.results import CheckResult

SequentialStatus = Literal["steady", "open", "dip", "confirmed"]

# The side on which a move is tested, as the sign of today's mean less the baseline's.
_FALL = -1
_RISE = +1

_SHORTEST_STREAK = 3
_LONGEST_STREAK = 100
# The check's pooled variance counts for this many samples of the row's own.
_POOL_WEIGHT = 4
# A t test stops for futility if it would fall short even with this many standard errors in its favour.
_FUTILITY_Z = 2.0
# A known failure with fewer good samples than this often starts a streak by chance, which costs calls. So it
# is followed only where at most this share of the rows waver, or where a second look has shown one.
_GOOD_TO_FOLLOW = 3
_WAVERING_TO_FOLLOW = 1 / 8


@dataclass(frozen=True, slots=True)
class PooledNoise:
    """How much a check's samples vary within a case, over the whole baseline."""

    variance: float = 0.0
    degrees: int = 0
    median_variance: float = 0.0

    @classmethod
    def measure(cls, cases: Sequence[Sequence[float]]) -> Self:
        """Pools the samples of these cases, each of which has at least two."""
        variances = []
        sums_of_squares = []
        degrees = 0
        for samples in cases:
            variances.append(variance(samples))
            sums_of_squares.append(variances[-1] * (len(samples) - 1))
            degrees += len(samples) - 1
        return cls(math.fsum(sums_of_squares) / degrees, degrees, median_low(variances))


class _Split(NamedTuple):
    """How many samples lie on the good side of a cut, and how far apart the two sides are."""

    good_before: int
    good_now: int
    gap: float


@dataclass(frozen=True)
class SequentialTest:
    """The test of all the rows that are alike. So each method takes all of a row's samples so far."""

    check: CheckSpec
    before: tuple[float, ...]
    """The baseline's samples."""
    passed: bool
    """Whether the row passed in the baseline."""
    tolerance: float
    batch: int
    """The suite's `samples`. It takes this many one by one, and then this many at a time."""
    test_size: int
    """The size of the fixed-size test. An entry of one sample has only a streak, of this length."""
    alpha: float
    """The row's even share of the chance of a false alarm, on each side that it watches."""
    ranges: tuple[float, ...]
    """Of each row of the whole baseline: its highest sample less its lowest, in rising order."""
    pooled: PooledNoise = PooledNoise()
    canary: bool = False
    must_keep_failing: bool = False
    """A known failure in strict mode."""
    fails_on_any_sample: bool = False
    """A fall needs no confirming."""
    _statuses: dict[tuple[float, ...], SequentialStatus] = field(
        default_factory=dict, init=False, compare=False
    )

    @cached_property
    def most_samples(self) -> int:
        """The samples that it takes of a row that has broken altogether, or else of its fixed-size test."""
        return max(self.test_size, self._count_streak([0.0], _FALL) or 0)

    def samples_wanted(self, samples: Sequence[float]) -> int:
        """Returns how many samples it wants in all: one more at first, and later a whole batch more."""
        taken = len(samples)
        if self.status(samples) != "open":
            return taken
        if taken < self.batch:
            return taken + 1
        wanted = taken + self.batch
        if taken < self.test_size:
            wanted = min(wanted, self.test_size)
        return min(wanted, self._count_streak(samples, self._side_to_test(samples)) or wanted)

    def status(self, samples: Sequence[float]) -> SequentialStatus:
        key = tuple(samples)
        if key not in self._statuses:
            self._statuses[key] = self._find_status(samples)
        return self._statuses[key]

    def _find_status(self, samples: Sequence[float]) -> SequentialStatus:
        if side := self._side_to_test(samples):
            streak = self._count_streak(samples, side)
            if streak and len(samples) >= streak:
                return "confirmed"
            if len(samples) >= self.test_size and self._is_significant(samples[: self.test_size], side):
                return "confirmed"
            if streak or (len(samples) < self.test_size and self._is_within_reach(samples, side)):
                return "open"
        looked_worse = self._looks_worse(samples[0]) or self._looks_worse(mean(samples))
        if looked_worse and not self.fails_on_any_sample:
            return "dip"
        return "steady"

    def has_fallen_unconfirmed(self, now: CheckResult) -> bool:
        """Tells whether the row looks worse, and sampling ended before its test could."""
        if self.fails_on_any_sample or not self._looks_worse(mean(now.samples)):
            return False
        status = self.status(now.samples)
        return status == "open" or (now.cut_short and status == "dip")

    def weigh_dip(self, samples: Sequence[float]) -> float | None:
        """Returns the t test's p-value if the row is a graded dip that still looked worse when it stopped."""
        if len(self.before) == 1 or self._side_to_test(samples) != _FALL:
            return None
        if self.status(samples) != "dip" or not self._is_graded(samples, _FALL):
            return None
        return self._compute_t_tail(samples, _FALL)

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
        if not stats.is_pass_fail((*self.before, *samples)):
            standard_error, degrees = self._estimate_error(samples, len(samples))
            return stats.make_interval(today - then, critical_value(self.alpha, degrees) * standard_error)
        # Newcombe's interval for a difference of rates.
        z = critical_value(self.alpha)
        low_then, high_then = stats.wilson_interval(then, len(self.before), z)
        low, high = stats.wilson_interval(today, len(samples), z)
        below = math.hypot(today - low, high_then - then)
        above = math.hypot(high - today, then - low_then)
        return stats.make_interval(today - then, below, above)

    def most_passes_confirmed(self) -> tuple[int, int]:
        """Returns the most passes that confirm a fall in a case that always passed, and of how many."""
        samples = len(self.before)
        if samples == 1:
            return 0, self.test_size
        alpha = self._alpha_for_gap(1)
        p_value = partial(stats.boschloo_p_value, samples, samples, now=self.test_size)
        passes = bisect_right(range(self.test_size), alpha, key=p_value) - 1
        if passes > 0:
            return passes, self.test_size
        return 0, self._find_streak_length(samples, alpha) or _LONGEST_STREAK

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

    def _split_clusters(self, samples: Sequence[float], side: int) -> _Split | None:
        """Cuts the scores of both days at their widest gap, if that is most of their range."""
        scores = sorted({*self.before, *samples})
        if len(scores) == 1:
            return None
        low, high = max(pairwise(scores), key=lambda pair: pair[1] - pair[0])
        if at_least((scores[-1] - scores[0]) / 2, high - low) and len(scores) > 2:
            return None
        return self._split_at((low + high) / 2, samples, side, high - low)

    def _split_at(self, cut: float, samples: Sequence[float], side: int, gap: float) -> _Split:
        def count_good(scores: Sequence[float]) -> int:
            above = stats.count_passes(scores, cut)
            return above if side == _FALL else len(scores) - above

        return _Split(count_good(self.before), count_good(samples), gap)

    def _count_streak(self, samples: Sequence[float], side: int) -> int | None:
        """Returns the length at which these samples would be a confirmed streak, if they are one so far.

        They are if all lie in the bad cluster, or all across the threshold, where the baseline's did not.
        """
        splits = [self._split_at(self.check.threshold, samples, side, 0)]
        if clusters := self._split_clusters(samples, side):
            splits.append(clusters)
        lengths = []
        for split in splits:
            if split.good_now or not self._is_worth_following(split, side, len(samples)):
                continue
            if len(self.before) == 1:
                return self.test_size
            length = self._find_streak_length(split.good_before, self._alpha_for_gap(split.gap))
            if length or 2 * split.good_before > len(self.before):  # Such a row must be able to turn red.
                lengths.append(length or _LONGEST_STREAK)
        return min(lengths, default=None)

    def _find_streak_length(self, good: int, alpha: float) -> int | None:
        length = stats.count_streak(good, len(self.before), alpha, _LONGEST_STREAK)
        return length and max(length, _SHORTEST_STREAK)

    def _is_worth_following(self, split: _Split, side: int, taken: int) -> bool:
        good = split.good_before
        if good == len(self.before):
            return True
        if self.passed and side == _FALL and not split.gap:  # It would be green though it always fails.
            return good > 0
        if 2 * good <= len(self.before):
            return False
        few = max(_WAVERING_TO_FOLLOW * len(self.ranges), 1)  # This row is one of them.
        few_waver = self._count_spanning(split.gap) <= few
        return good >= _GOOD_TO_FOLLOW or few_waver or taken >= _SHORTEST_STREAK

    def _count_spanning(self, gap: float) -> int:
        """Returns how many rows of the baseline have samples that lie at least this far apart."""
        return len(self.ranges) - bisect_left(self.ranges, round(gap, DECIMALS))

    def _alpha_for_gap(self, gap: float) -> float:
        """Returns the alpha of all the rows, divided among this one and those that waver so widely.

        Others waver unseen. But the tests take every row to be at the rate that fools them most, and few are.
        """
        return self.alpha * max(len(self.ranges) / (self._count_spanning(gap) + 1), 1)

    def _is_significant(self, samples: Sequence[float], side: int) -> bool:
        if self._has_enough_bad(samples, side):
            return True
        return self._is_graded(samples, side) and self._compute_t_tail(samples, side) <= self.alpha

    def _compute_t_tail(self, samples: Sequence[float], side: int) -> float:
        standard_error, degrees = self._estimate_error(samples, len(samples))
        return stats.t_tail(side * (mean(samples) - mean(self.before)) / standard_error, degrees)

    def _is_within_reach(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether the samples still to come could well confirm the move."""
        taken = len(samples)
        if self._has_enough_bad(samples, side, self.test_size - taken):
            return True
        if not self._is_graded(samples, side):
            return False
        standard_error, degrees = self._estimate_error(samples, self.test_size)
        deviation = standard_error / math.sqrt(1 / len(self.before) + 1 / self.test_size)
        # The standard error of the final mean, as predicted by the mean so far.
        error_to_come = deviation * math.sqrt((self.test_size - taken) / (taken * self.test_size))
        move = side * (mean(samples) - mean(self.before))
        return move + _FUTILITY_Z * error_to_come > critical_value(self.alpha, degrees) * standard_error

    def _has_enough_bad(self, samples: Sequence[float], side: int, left: int = 0) -> bool:
        """Tells whether Boschloo's test finds too many bad samples, with so many `left` to come."""
        split = self._split_clusters(samples, side)
        total = len(self.before)
        if split is None or total == 1:
            return False
        good = split.good_now
        # A row that was topped up and never wavered seldom gets here, so it goes on while it has a chance.
        if split.good_before < self.test_size:
            good += left * good // (len(samples) + 1)
        p_value = stats.boschloo_p_value(split.good_before, total, good, len(samples) + left)
        return p_value <= self._alpha_for_gap(split.gap)

    def _is_graded(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether a t test applies. It rejects too often on two values, or on one sample's outlier."""
        if len(self.before) == 1 and any(side * (sample - self.before[0]) <= 0 for sample in samples):
            return False
        return len({*self.before, *samples}) > 2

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
