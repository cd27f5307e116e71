"""The sequential test of one row: whether to take another sample, and whether a move is confirmed.

A row starts with one sample. If that looks no worse than the baseline, the row is `steady` and costs no more.
Otherwise the test is `open`, and samples are added up to `most`. Only then is the move tested, once, and
`confirmed` if it is significant. Before that the test can only stop for futility, as a `dip`, which spends
none of its alpha.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from digline.core.verdict import DECIMALS, at_least
from digline.core.wording import pluralize
from digline.gate import decide, statistics
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import TOO_FEW_SAMPLES, Movement, RowPolicy
from digline.gate.rows import Row, format_amount, format_score
from digline.gate.spec import CheckSpec
from digline.gate.statistics import Interval, critical_value, mean, variance
from digline.run.results import CheckResult

SequentialStatus = Literal["steady", "open", "dip", "confirmed"]

MOST_SAMPLES_FACTOR = 3
# The check's pooled variance counts for this many samples of the row's own.
_POOL_WEIGHT = 4
# A test stops for futility when it would take this many standard errors of bad luck to confirm it.
_OUT_OF_REACH = 2.0
# For each case that is seen to vary widely, as many again may have hidden it in their few samples.
_CASES_PER_SEEN_CASE = 2


@dataclass(frozen=True, slots=True)
class PooledNoise:
    """How much a check's samples vary within a case, over the whole baseline."""

    variance: float = 0.0
    degrees: int = 0
    ranges: tuple[float, ...] = ()
    """Each case's highest sample less its lowest, in rising order."""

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
    suite_samples: int
    """The suite's `samples`."""
    alpha: float
    """The chance of a false alarm that this row may spend, on each side that it watches."""
    pooled: PooledNoise = PooledNoise()
    canary: bool = False
    must_keep_failing: bool = False
    """A known failure under `--digline-strict`."""
    fails_on_any_sample: bool = False
    """A fall needs no confirming."""

    @property
    def most(self) -> int:
        return MOST_SAMPLES_FACTOR * self.suite_samples

    def wanted(self, samples: Sequence[float]) -> int:
        """Returns how many samples it wants in all: one more at first, then batches, which can overlap."""
        if self.status(samples) != "open":
            return len(samples)
        if len(samples) < self.suite_samples:
            return len(samples) + 1
        return min(len(samples) + self.suite_samples, self.most)

    def status(self, samples: Sequence[float]) -> SequentialStatus:
        if side := self._side_to_test(mean(samples)):
            if len(samples) >= self.most:
                if self._is_confirmed(samples, side):
                    return "confirmed"
            elif self._is_within_reach(samples, side):
                return "open"
        looked_worse = self._looks_worse(samples[0]) or self._looks_worse(mean(samples))
        return "dip" if looked_worse and not self.fails_on_any_sample else "steady"

    def has_risen(self, samples: Sequence[float]) -> bool:
        """A row that looks better is not sampled again, so its few samples alone must show the rise."""
        if not self.passed and self._all_fail(self.before) and at_least(mean(samples), self.check.threshold):
            return True
        return self._is_significant(samples, +1)

    def interval(self, samples: Sequence[float]) -> Interval:
        """Returns the confidence interval of the change in the mean, at this row's alpha."""
        then, today = mean(self.before), mean(samples)
        if not statistics.is_pass_fail((*self.before, *samples)):
            return statistics.make_interval(today - then, self._margin(samples, len(samples)))
        # Newcombe's interval for a difference of rates.
        z = critical_value(self.alpha)
        low_then, high_then = statistics.wilson_interval(then, len(self.before), z)
        low, high = statistics.wilson_interval(today, len(samples), z)
        below, above = math.hypot(today - low, high_then - then), math.hypot(high - today, then - low_then)
        return statistics.make_interval(today - then, below, above)

    def most_passes_confirmed(self) -> int:
        """The most samples that a case that always passed can pass, and still be a confirmed fall."""
        samples = len(self.before)
        p_value = partial(statistics.boschloo_p_value, samples, samples, now=self.most)
        return max(bisect_right(range(self.most), self._alpha_for_gap(1), key=p_value) - 1, 0)

    def typical_fall_confirmed(self, luck: float) -> float:
        """For a case as noisy as the check's average, despite so many standard errors of bad luck."""
        samples, deviation = len(self.before), math.sqrt(self.pooled.variance)
        degrees = self._spread(self.before)[1] - samples + self.most
        errors = critical_value(self.alpha, degrees) + luck
        confirmed = errors * deviation * math.sqrt(1 / samples + 1 / self.most)
        return max(confirmed, self.tolerance + luck * deviation * math.sqrt(1 / samples + 1))

    def _looks_worse(self, score: float) -> bool:
        fall = mean(self.before) - score
        if self.passed and not at_least(score, self.check.threshold):
            return True
        return not at_least(self.tolerance, abs(fall) if self.canary else fall)

    def _side_to_test(self, score: float) -> int:
        """-1 for a fall that would be red, +1 for such a rise, else 0."""
        if not self.fails_on_any_sample and self._looks_worse(score):
            return -1 if score < mean(self.before) else +1
        return +1 if self.must_keep_failing and at_least(score, self.check.threshold) else 0

    def _is_confirmed(self, samples: Sequence[float], side: int) -> bool:
        return self._is_outright(samples, side) or self._is_significant(samples, side)

    def _is_outright(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether every sample now fails, or one constant became another. Neither needs a test.

        Two constants prove nothing where other cases show that the check varies by that much.
        """
        if side < 0 and self.passed and self._all_fail(samples):
            return True
        are_constants = len(set(self.before)) == len(set(samples)) == 1
        return are_constants and not self.pooled.cases_spanning(abs(samples[0] - self.before[0]))

    def _all_fail(self, samples: Sequence[float]) -> bool:
        return not at_least(max(samples), self.check.threshold)

    def _is_significant(self, samples: Sequence[float], side: int) -> bool:
        values = {*self.before, *samples}
        if len(values) <= 2:
            # Whatever the two values are, they are binomial, and a t test would reject too often.
            usual = max(values) if side < 0 else min(values)
            counts = self.before.count(usual), len(self.before), samples.count(usual), len(samples)
            return statistics.boschloo_p_value(*counts) <= self._alpha_for_gap(max(values) - min(values))
        is_past_margin = side * (mean(samples) - mean(self.before)) > self._margin(samples, len(samples))
        return is_past_margin or self._is_far_out(samples, side)

    def _is_far_out(self, samples: Sequence[float], side: int, left: int = 0) -> bool:
        """Enough samples lie well beyond all of the baseline's, if the `left` to come do too.

        The t bound misses these when the other samples are as before, since they widen it.
        """
        edge, before = max(side * sample for sample in self.before), len(self.before)
        gaps = sorted((side * sample - edge for sample in samples), reverse=True)
        for count, gap in enumerate(gaps, 1):
            if gap <= 0 or (alpha := self._alpha_for_gap(gap)) <= self.alpha:
                break
            within = len(samples) - count
            if statistics.boschloo_p_value(before, before, within, len(samples) + left) <= alpha:
                return True
        return False

    def _alpha_for_gap(self, gap: float) -> float:
        """Only cases that can vary so widely can do it by chance, so they share the whole check's alpha."""
        able = _CASES_PER_SEEN_CASE * (self.pooled.cases_spanning(gap) + 1)
        return self.alpha * max(len(self.pooled.ranges) / able, 1)

    def _is_within_reach(self, samples: Sequence[float], side: int) -> bool:
        """Tells whether the samples still to come could confirm the move."""
        left = self.most - len(samples)
        if self._is_outright(samples, side):
            return True
        if statistics.is_pass_fail((*self.before, *samples)):
            return self._is_significant([*samples, *[float(side > 0)] * left], side)
        spread, _ = self._spread(samples)
        luck = _OUT_OF_REACH * math.sqrt(spread * left / (len(samples) * self.most))
        may_pass_margin = side * (mean(samples) - mean(self.before)) + luck > self._margin(samples, self.most)
        return may_pass_margin or self._is_far_out(samples, side, left)

    def _margin(self, samples: Sequence[float], count: int) -> float:
        """The t bound on the difference of means, once there are `count` samples like these."""
        spread, degrees = self._spread(samples)
        degrees = max(degrees + count - len(samples), 1)
        return critical_value(self.alpha, degrees) * math.sqrt(spread * (1 / len(self.before) + 1 / count))

    def _spread(self, samples: Sequence[float]) -> tuple[float, int]:
        """The variance of one sample, shrunk toward the check's, and its degrees of freedom."""
        own = len(self.before) - 1
        weight = min(_POOL_WEIGHT, max(self.pooled.degrees - own, 0))
        degrees = weight + own + len(samples) - 1
        squares = own * variance(self.before) + (len(samples) - 1) * variance(samples)
        return (weight * self.pooled.variance + squares) / max(degrees, 1), degrees


def get_test_status(test: SequentialTest, now: CheckResult) -> SequentialStatus:
    """An error leaves the test open, since the sample that could not be judged may have been the bad one."""
    return "open" if now.errored else test.status(now.samples)


def decide_tested_row(row: Row, test: SequentialTest, now: CheckResult, policy: RowPolicy) -> Row:
    """Decides `row`, which comes with its check, result and baseline entry."""
    samples, status = now.samples, get_test_status(test, now)
    if status == "open":
        why = f"looked different from the baseline, and {pluralize(now.errored, 'further sample')}"
        decision = decide.error(f"{why} could not be judged" if now.errored else TOO_FEW_SAMPLES)
        return decide.apply(decision, row)
    if status == "dip":
        decision = decide.decide_unconfirmed_fall(row.before, _describe_dip(test, now, row.before))
        return decide.apply(decision, row, interval=test.interval(samples))
    # Mean against mean, even for a budget: the worst of fifteen samples is not like the worst of five.
    moved = Movement(mean(test.before) - mean(samples), test.tolerance)
    if status == "confirmed":
        decision = decide.decide(test.check, now, row.before, moved, policy)
        why = decision.why and f"{decision.why} (confirmed over {pluralize(len(samples), 'sample')})"
        return decide.apply(decision._replace(why=why), row, interval=test.interval(samples))
    decision = decide.decide(test.check, now, row.before, moved, replace(policy, strict=False))
    is_unproven = decision.change == "better" and not test.has_risen(samples)
    return decide.apply(decide.decide_unconfirmed_rise(*decision) if is_unproven else decision, row)


def _describe_dip(test: SequentialTest, now: CheckResult, before: BaselineEntry | None) -> str:
    if test.check.cap is not None and now.measured and before and before.measured:
        parts = list(_describe_amounts(test, now, before, test.check.cap))
    else:
        parts = list(_describe_scores(test, now))
    if len(now.samples) == 1:
        parts.append("not asked again, since this baseline is too noisy to confirm it")
    return "; ".join(parts)


def _describe_scores(test: SequentialTest, now: CheckResult) -> Iterator[str]:
    samples, threshold = now.samples, test.check.threshold
    yield _describe_means(format_score(mean(samples)), format_score(mean(test.before)), len(samples))
    if len(samples) > 1:
        rose = test.canary and samples[0] > mean(test.before)
        yield f"highest {format_score(max(samples))}" if rose else f"lowest {format_score(min(samples))}"
    if not at_least(mean(samples), threshold):
        yield f"under the threshold of {format_score(threshold)}"


def _describe_amounts(
    test: SequentialTest, now: CheckResult, before: BaselineEntry, cap: float
) -> Iterator[str]:
    check = test.check
    today, then = format_amount(check, mean(now.measured)), format_amount(check, mean(before.measured))
    yield _describe_means(today, then, len(now.measured))
    if len(now.measured) > 1:
        yield f"highest {format_amount(check, max(now.measured))}"
    if over := sum(measured > cap for measured in now.measured):
        yield f"{pluralize(over, 'sample')} over the cap of {format_amount(check, cap)}"
    elif not at_least(mean(now.samples), check.threshold):
        yield f"under the threshold of {format_score(check.threshold)}"


def _describe_means(today: str, then: str, samples: int) -> str:
    basis = "on one sample" if samples == 1 else f"as the mean of {samples} samples"
    return f"{today} (was {then}) {basis}"
