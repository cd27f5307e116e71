"""One row of a `false_alarms` suite: when to ask again, and whether its move is confirmed.

A move is tested once, on the most draws that a row may take. Before that a suspect can only be
let go, which spends none of its allowance.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from digline.core.verdict import DECIMALS, at_least
from digline.gate.distributions import bound, exact_chance, rate_limits
from digline.gate.noise import Interval, around, is_pass_fail, mean, variance
from digline.gate.rules import CheckRule

Finding = Literal["steady", "open", "dip", "confirmed"]

DRAWS_PER_SAMPLE = 3
# The check's pooled variance counts for this many draws of the row's own.
_POOL_WEIGHT = 4
# A suspect is let go when it would take this many standard errors of bad luck to confirm it.
_OUT_OF_REACH = 2.0
# For each case that is seen to vary widely, as many again may have hidden it in their few draws.
_CASES_PER_SIGHTING = 2


@dataclass(frozen=True, slots=True)
class Pooled:
    """How much a check's draws vary within a case, over the whole baseline."""

    variance: float = 0.0
    degrees: int = 0
    ranges: tuple[float, ...] = ()
    """Each case's highest draw less its lowest, in rising order."""

    def cases_spanning(self, gap: float) -> int:
        return len(self.ranges) - bisect_left(self.ranges, round(gap, DECIMALS))


@dataclass(frozen=True, slots=True)
class Trial:
    rule: CheckRule
    before: tuple[float, ...]
    """The baseline's draws."""
    passed: bool
    """In the baseline."""
    tolerance: float
    samples: int
    level: float
    """The chance of a false alarm that this row may spend, on each side that it watches."""
    pooled: Pooled = Pooled()
    canary: bool = False
    must_keep_failing: bool = False
    """A known failure under `--digline-strict`."""
    first_sight: bool = False
    """A fall needs no confirming."""

    @property
    def most(self) -> int:
        return DRAWS_PER_SAMPLE * self.samples

    def wanted(self, draws: Sequence[float]) -> int:
        """One draw at a time while most suspects are being let go; then in batches, which overlap."""
        if self.finding(draws) != "open":
            return len(draws)
        return len(draws) + 1 if len(draws) < self.samples else min(len(draws) + self.samples, self.most)

    def finding(self, draws: Sequence[float]) -> Finding:
        if side := self._suspected_side(mean(draws)):
            if len(draws) >= self.most:
                if self._is_confirmed(draws, side):
                    return "confirmed"
            elif self._is_within_reach(draws, side):
                return "open"
        looked_worse = self._looks_worse(draws[0]) or self._looks_worse(mean(draws))
        return "dip" if looked_worse and not self.first_sight else "steady"

    def has_risen(self, draws: Sequence[float]) -> bool:
        """A row that looks better is not asked again, so its few draws must show that by themselves."""
        if not self.passed and self._all_fail(self.before) and at_least(mean(draws), self.rule.threshold):
            return True
        return self._is_significant(draws, +1)

    def interval(self, draws: Sequence[float]) -> Interval:
        """For the change in the mean, at this row's own level."""
        then, today = mean(self.before), mean(draws)
        if not is_pass_fail((*self.before, *draws)):
            return around(today - then, self._margin(draws, len(draws)))
        # Newcombe's interval for a difference of rates.
        low_then, high_then = rate_limits(then, len(self.before), bound(self.level))
        low, high = rate_limits(today, len(draws), bound(self.level))
        below, above = math.hypot(today - low, high_then - then), math.hypot(high - today, then - low_then)
        return around(today - then, below, above)

    def most_passes_confirmed(self) -> int:
        """The most draws that a case that always passed can pass, and still be a confirmed fall."""
        draws = len(self.before)
        chance = partial(exact_chance, draws, draws, now=self.most)
        return max(bisect_right(range(self.most), self._level_across(1), key=chance) - 1, 0)

    def typical_fall_confirmed(self, luck: float) -> float:
        """For a case as noisy as the check's average, despite so many standard errors of bad luck."""
        draws, deviation = len(self.before), math.sqrt(self.pooled.variance)
        degrees = self._spread(self.before)[1] - draws + self.most
        confirmed = (bound(self.level, degrees) + luck) * deviation * math.sqrt(1 / draws + 1 / self.most)
        return max(confirmed, self.tolerance + luck * deviation * math.sqrt(1 / draws + 1))

    def _looks_worse(self, score: float) -> bool:
        fall = mean(self.before) - score
        if self.passed and not at_least(score, self.rule.threshold):
            return True
        return not at_least(self.tolerance, abs(fall) if self.canary else fall)

    def _suspected_side(self, score: float) -> int:
        """-1 for a fall that would be red, +1 for such a rise, else 0."""
        if not self.first_sight and self._looks_worse(score):
            return -1 if score < mean(self.before) else +1
        return +1 if self.must_keep_failing and at_least(score, self.rule.threshold) else 0

    def _is_confirmed(self, draws: Sequence[float], side: int) -> bool:
        return self._is_outright(draws, side) or self._is_significant(draws, side)

    def _is_outright(self, draws: Sequence[float], side: int) -> bool:
        """What no suite is too large to see: every draw now fails, or a constant became another.

        Two constants prove nothing where other cases show that the check wavers by that much.
        """
        if side < 0 and self.passed and self._all_fail(draws):
            return True
        are_constants = len(set(self.before)) == len(set(draws)) == 1
        return are_constants and not self.pooled.cases_spanning(abs(draws[0] - self.before[0]))

    def _all_fail(self, draws: Sequence[float]) -> bool:
        return not at_least(max(draws), self.rule.threshold)

    def _is_significant(self, draws: Sequence[float], side: int) -> bool:
        values = {*self.before, *draws}
        if len(values) <= 2:
            # Whatever the two values are, they are a coin, and a t bound would be too eager.
            usual = max(values) if side < 0 else min(values)
            counts = self.before.count(usual), len(self.before), draws.count(usual), len(draws)
            return exact_chance(*counts) <= self._level_across(max(values) - min(values))
        is_past_margin = side * (mean(draws) - mean(self.before)) > self._margin(draws, len(draws))
        return is_past_margin or self._is_far_out(draws, side)

    def _is_far_out(self, draws: Sequence[float], side: int, left: int = 0) -> bool:
        """Enough draws lie well beyond all of the baseline's, if the `left` to come do too.

        The t bound misses these when the other draws are as before, since they widen it.
        """
        edge, before = max(side * draw for draw in self.before), len(self.before)
        gaps = sorted((side * draw - edge for draw in draws), reverse=True)
        for count, gap in enumerate(gaps, 1):
            if gap <= 0 or (level := self._level_across(gap)) <= self.level:
                break
            if exact_chance(before, before, len(draws) - count, len(draws) + left) <= level:
                return True
        return False

    def _level_across(self, gap: float) -> float:
        """Only cases that can vary so widely can do it by chance, so they share the check's allowance."""
        able = _CASES_PER_SIGHTING * (self.pooled.cases_spanning(gap) + 1)
        return self.level * max(len(self.pooled.ranges) / able, 1)

    def _is_within_reach(self, draws: Sequence[float], side: int) -> bool:
        left = self.most - len(draws)
        if self._is_outright(draws, side):
            return True
        if is_pass_fail((*self.before, *draws)):
            return self._is_significant([*draws, *[float(side > 0)] * left], side)
        spread, _ = self._spread(draws)
        luck = _OUT_OF_REACH * math.sqrt(spread * left / (len(draws) * self.most))
        may_pass_margin = side * (mean(draws) - mean(self.before)) + luck > self._margin(draws, self.most)
        return may_pass_margin or self._is_far_out(draws, side, left)

    def _margin(self, draws: Sequence[float], count: int) -> float:
        """The t bound on the difference of means, once there are `count` draws like these."""
        spread, degrees = self._spread(draws)
        degrees = max(degrees + count - len(draws), 1)
        return bound(self.level, degrees) * math.sqrt(spread * (1 / len(self.before) + 1 / count))

    def _spread(self, draws: Sequence[float]) -> tuple[float, int]:
        """The variance of one draw, shrunk toward the check's, and its degrees of freedom."""
        own = len(self.before) - 1
        weight = min(_POOL_WEIGHT, max(self.pooled.degrees - own, 0))
        degrees = weight + own + len(draws) - 1
        squares = own * variance(self.before) + (len(draws) - 1) * variance(draws)
        return (weight * self.pooled.variance + squares) / max(degrees, 1), degrees
