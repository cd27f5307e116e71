"""The noise floor: a move within two standard errors of the difference is no move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from digline.core.verdict import DECIMALS, at_least
from digline.gate.baseline import Entry
from digline.gate.distributions import binomial_tail, normal_tail
from digline.gate.rules import CheckRule
from digline.run.results import Measure

Interval = tuple[float, float]
Scored = Measure | Entry

STANDARD_ERRORS = 2


@dataclass(frozen=True, slots=True)
class Shift:
    """A difference of means, today's less the baseline's, and its standard error."""

    change: float
    error: float

    @property
    def noise(self) -> float:
        """The largest move that sampling alone explains."""
        return STANDARD_ERRORS * self.error

    @property
    def interval(self) -> Interval:
        return around(self.change, self.noise)

    @property
    def is_real(self) -> bool:
        return not at_least(self.noise, abs(self.change))

    def may_exceed(self, limit: float) -> bool:
        """It is real, and other draws could well put it past the limit."""
        return self.is_real and not at_least(limit, abs(self.change) + self.noise)


def shift_between(before: Sequence[float], now: Sequence[float]) -> Shift:
    """A side with a single draw is taken to be as noisy as the other."""
    then, today = variance(before), variance(now)
    then, today = then if len(before) > 1 else today, today if len(now) > 1 else then
    return Shift(mean(now) - mean(before), math.sqrt(then / len(before) + today / len(now)))


def draws_of(scored: Scored) -> tuple[float, ...]:
    return scored.samples or (scored.score or 0.0,)


def score_variance(scored: Scored, rule: CheckRule) -> float:
    """How much a folded score would vary if it were measured again."""
    draws = draws_of(scored)
    # A budget's worst sample gets no steadier as samples grow.
    return variance(draws) / (1 if rule.cap is not None else len(draws))


def status_variance(scored: Scored, rule: CheckRule) -> float:
    """The same for its status, as 1 or 0."""
    draws = draws_of(scored)
    if not (spread := variance(draws)):
        return 0.0
    if rule.cap is not None:
        passes = mean([at_least(draw, rule.threshold) for draw in draws]) ** len(draws)
    elif is_pass_fail(draws):
        passes = binomial_tail(math.ceil(round(rule.threshold * len(draws), 3)), len(draws), mean(draws))
    else:
        passes = normal_tail((rule.threshold - mean(draws)) / math.sqrt(spread / len(draws)))
    return passes * (1 - passes)


def is_pass_fail(draws: Sequence[float]) -> bool:
    return set(draws) <= {0.0, 1.0}


def mean(draws: Sequence[float]) -> float:
    return math.fsum(draws) / len(draws)


def variance(draws: Sequence[float]) -> float:
    """Exactly 0 when the draws are all alike."""
    if min(draws) == max(draws):
        return 0.0
    centre = mean(draws)
    return sum([(draw - centre) ** 2 for draw in draws]) / (len(draws) - 1)


def around(change: float, below: float, above: float | None = None) -> Interval:
    """An interval for a change in score, which cannot be more than 1 either way."""
    low, high = change - below, change + (below if above is None else above)
    return round(max(low, -1.0), DECIMALS), round(min(high, 1.0), DECIMALS)
