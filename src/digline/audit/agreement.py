"""Measures how far a judge's verdicts agree with labels: rates, Cohen's kappa and the best threshold.

A positive is a pass. Every interval is a 95% one, and takes the answers to be independent of each other.
"""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import chain, pairwise
from typing import NamedTuple, Self

from digline.core.verdict import DECIMALS, at_least
from digline.gate.stats import Interval, critical_value, wilson_interval

FOLDS = 5
FEWEST_OF_A_LABEL = 2
"""With fewer, some fold would choose its threshold from answers of one label."""

_SEED = 0
_Z = critical_value(0.025)


class Estimate(NamedTuple):
    value: float
    interval: Interval


class LabelledScore(NamedTuple):
    labelled_pass: bool
    score: float


@dataclass(frozen=True, slots=True)
class AgreementCounts:
    """The confusion matrix of labels and verdicts. A figure that these cannot give is None."""

    true_positive: int
    false_negative: int
    false_positive: int
    true_negative: int

    @classmethod
    def count(cls, pairs: Iterable[tuple[bool, bool]]) -> Self:
        """Each pair tells whether the label is a pass, and whether the verdict is."""
        seen = Counter(pairs)
        return cls(seen[True, True], seen[True, False], seen[False, True], seen[False, False])

    @property
    def labelled_pass(self) -> int:
        return self.true_positive + self.false_negative

    @property
    def labelled_fail(self) -> int:
        return self.false_positive + self.true_negative

    @property
    def total(self) -> int:
        return self.labelled_pass + self.labelled_fail

    @property
    def agreement(self) -> Estimate | None:
        return _estimate_rate(self.true_positive + self.true_negative, self.total)

    @property
    def true_positive_rate(self) -> Estimate | None:
        return _estimate_rate(self.true_positive, self.labelled_pass)

    @property
    def true_negative_rate(self) -> Estimate | None:
        return _estimate_rate(self.true_negative, self.labelled_fail)

    @property
    def kappa(self) -> Estimate | None:
        """None unless both labels occur. With one, the formula gives 0 or 0/0 however good the judge is."""
        if not (self.labelled_pass and self.labelled_fail):
            return None
        kappa, _ = _measure_kappa(*astuple(self))
        # Without Agresti and Coull's added counts, ten answers that all agree would give "1 to 1".
        padded = [count + _Z * _Z / 4 for count in astuple(self)]
        centre, error = _measure_kappa(*padded)
        low = max(centre - _Z * error, -1.0)
        high = min(centre + _Z * error, 1.0)
        return Estimate(kappa, (min(low, kappa), max(high, kappa)))


def _estimate_rate(hits: int, total: int) -> Estimate | None:
    if not total:
        return None
    low, high = wilson_interval(hits / total, total, _Z)
    return Estimate(hits / total, (max(0.0, low), min(1.0, high)))


def _measure_kappa(*counts: float) -> tuple[float, float]:
    """Returns kappa and its large-sample standard error, for counts in the order of `AgreementCounts`."""
    total = sum(counts)
    # The shares of the answers, by who passed them.
    both, only_label, only_judge, neither = (count / total for count in counts)
    labelled = both + only_label
    judged = both + only_judge
    chance = labelled * judged + (1 - labelled) * (1 - judged)
    kappa = (both + neither - chance) / (1 - chance)
    rest = 1 - kappa
    variance = (
        both * (1 - (labelled + judged) * rest) ** 2
        + neither * (1 - (2 - labelled - judged) * rest) ** 2
        + only_label * ((1 - labelled + judged) * rest) ** 2
        + only_judge * ((1 + labelled - judged) * rest) ** 2
        - (kappa - chance * rest) ** 2
    )
    return kappa, math.sqrt(max(variance, 0.0) / total) / (1 - chance)


@dataclass(frozen=True, slots=True)
class BestThreshold:
    threshold: float
    """Chosen from all the answers."""
    held_out: AgreementCounts
    """Each answer's verdict at the threshold that was chosen without its fold."""


def find_best_threshold(scores: Sequence[LabelledScore], present: float) -> BestThreshold | None:
    """Returns the threshold with the best kappa, cross-validated, or None if a label is too rare.

    That is `present`, unless choosing another gains on the answers that were held out from the choice.
    """
    passes = sum(answer.labelled_pass for answer in scores)
    if min(passes, len(scores) - passes) < FEWEST_OF_A_LABEL:
        return None
    folds = split_folds(scores)
    verdicts = []
    for place, held_out in enumerate(folds):
        training = list(chain(*folds[:place], *folds[place + 1 :]))
        threshold = choose_threshold(training, present)
        for answer in held_out:
            verdicts.append((answer.labelled_pass, at_least(answer.score, threshold)))
    chosen = AgreementCounts.count(verdicts)
    kept = AgreementCounts.count((label, at_least(score, present)) for label, score in scores)
    # A kappa of 0 is that of passing everything, which is no gain even on a judge that does worse.
    if _round_kappa(chosen) > max(_round_kappa(kept), 0):
        return BestThreshold(choose_threshold(scores, present), chosen)
    return BestThreshold(present, kept)


def _round_kappa(counts: AgreementCounts) -> float:
    return round(_measure_kappa(*astuple(counts))[0], DECIMALS)


def split_folds(scores: Sequence[LabelledScore]) -> list[list[LabelledScore]]:
    """Deals each label's answers evenly to the folds, in the same way whatever their order in the file."""
    shuffled = sorted(scores)
    random.Random(_SEED).shuffle(shuffled)
    shuffled.sort(key=lambda answer: answer.labelled_pass)
    return [shuffled[start::FOLDS] for start in range(FOLDS)]


def choose_threshold(scores: Sequence[LabelledScore], present: float) -> float:
    """Tries `present` and the middle of each gap between scores. A tie goes to the nearest to `present`."""
    passes = sorted(answer.score for answer in scores if answer.labelled_pass)
    fails = sorted(answer.score for answer in scores if not answer.labelled_pass)
    middles = []
    for low, high in pairwise(sorted({0.0, *passes, *fails, 1.0})):
        middle = round((low + high) / 2, DECIMALS)
        middles.append(middle if middle > low else high)  # Rounded down to `low`, it would pass that score.

    # Not the share that agrees: where few answers are bad, passing them all would win.
    def rank(threshold: float) -> tuple[float, float]:
        lost, caught = bisect_left(passes, threshold), bisect_left(fails, threshold)
        counts = AgreementCounts(len(passes) - lost, lost, len(fails) - caught, caught)
        return -_round_kappa(counts), abs(threshold - present)

    return min([present, *middles], key=rank)
