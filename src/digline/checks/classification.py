"""The `Classification` aggregate: accuracy, precision, recall and F1 over any number of classes.

Each case gives a pair of its class and the predicted one. A prediction of None is an answer that names no
class: it is a miss of its case, and no class's false positive. Averages are over the classes that are true or
predicted in the pairs, and a ratio with an empty denominator is 0, both as in scikit-learn.
"""

import contextlib
import json
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from digline.checks.aggregates import Aggregate, CaseOutcome, CaseScore, to_case_score
from digline.core.data import dump_models, is_model, reject_repeated_keys
from digline.core.fields import Share, Text, Threshold, is_number, validate_fields
from digline.core.verdict import Verdict
from digline.core.wording import pluralize

ClassMetric = Literal["accuracy", "macro_f1", "weighted_f1", "macro_precision", "macro_recall"]
ClassPair = tuple[str, str | None]
"""A case's class, and the predicted one."""


def name_class(value: object) -> str | None:
    """Returns the class that text, a number, a boolean, or a table with one such value stands for.

    The table may be a model, or JSON text.
    """
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value, object_pairs_hook=reject_repeated_keys)
    value = dump_models(value) if is_model(value) else value
    if isinstance(value, Mapping) and len(value) == 1:
        (value,) = value.values()
    if isinstance(value, str):
        # `str.__str__` gives the value of a string enum, where `str` may give its name.
        return unicodedata.normalize("NFC", str.__str__(value)) if value.strip() else None
    if isinstance(value, bool):
        return str(value).lower()
    if is_number(value):
        return str(int(value) if value == int(value) else float(value))
    return None


class ClassCounts(NamedTuple):
    """One class's counts, and the ratios made of them."""

    cases: int
    predicted: int
    right: int

    @property
    def precision(self) -> float:
        return self.right / (self.predicted or 1)

    @property
    def recall(self) -> float:
        return self.right / (self.cases or 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.cases + self.predicted or 1)


class ClassWeights(NamedTuple):
    """What one more wrong prediction takes off a score."""

    miss: Mapping[str, float]
    """By the case's class, for a miss that goes to an average class."""
    false_positive: Mapping[str, float]
    """By the predicted class: the part of that which the class bears."""
    mean_false_positive: float

    def score_miss(self, class_name: str, predicted: str | None) -> float:
        """Returns a miss's worth, where a right answer has 1 and a miss to an average class has 0."""
        cost = 0 if predicted is None else self.false_positive.get(predicted, self.mean_false_positive)
        return (self.mean_false_positive - cost) / self.miss[class_name]


def count_classes(pairs: Iterable[ClassPair]) -> dict[str, ClassCounts]:
    """Returns the counts of each class that is true or predicted, in the order of their names."""
    cells = Counter(pairs)
    cases: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    for (true, said), count in cells.items():
        cases[true] += count
        if said is not None:
            predicted[said] += count
    names = sorted(cases.keys() | predicted.keys())
    return {name: ClassCounts(cases[name], predicted[name], cells[name, name]) for name in names}


def pair_classes(case: CaseScore) -> ClassPair:
    """The check's status decides whether a case is right, whatever its answer names."""
    assert case.class_name is not None, "a case with no class is never counted"
    if case.status == "pass":
        return case.class_name, case.class_name
    return case.class_name, None if case.prediction == case.class_name else case.prediction


def choose_wrong_prediction(class_name: str | None, predictions: Sequence[str | None]) -> str | None:
    """Returns the commonest wrong prediction among a case's samples. The names' order breaks a tie."""
    wrong = [each for each in predictions if each != class_name]
    return min(set(wrong), key=lambda each: (-wrong.count(each), each or ""), default=None)


@dataclass(frozen=True, slots=True)
class Classification(Aggregate):
    """A metric over any number of classes, where `expected` is the class and the answer the prediction."""

    TYPE = "classification"
    NEEDS_LABELS = False

    over: Text
    metric: ClassMetric
    threshold: Threshold
    tolerance: Share
    by_group: bool = False
    name: str = ""
    """By default, the metric."""

    def __post_init__(self) -> None:
        validate_fields(self)
        object.__setattr__(self, "name", self.name or self.metric)

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        classes = {name_class(each.expected) for each in outcomes}

        def add_classes(outcome: CaseOutcome) -> CaseScore:
            said = name_class(outcome.predicted)
            return to_case_score(outcome)._replace(
                class_name=name_class(outcome.expected), prediction=said if said in classes else None
            )

        return self.compute(map(add_classes, outcomes))

    def compute_weights(self, pairs: Sequence[ClassPair]) -> ClassWeights:
        """Returns how far one case moves the score, in one pass over the cases and one over the classes."""
        counts = count_classes(pairs)

        def part(cases: int, predicted: int, right: int) -> float:
            return self._compute_part(ClassCounts(cases, predicted, right), len(pairs), len(counts))

        costs = {name: part(*c) - part(c.cases, c.predicted + 1, c.right) for name, c in counts.items()}
        false_positive = math.fsum(costs.values()) / (len(costs) or 1)
        weights = {}
        for name, (cases, predicted, right) in counts.items():
            others, right = predicted - right, max(right, 1)
            lost = part(cases, others + right, right) - part(cases, others + right - 1, right - 1)
            # With no weight, a test would not see the case at all.
            weights[name] = lost + false_positive or 1 / len(pairs)
        return ClassWeights(weights, costs, false_positive)

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        pairs = [pair_classes(case) for case in kept]
        counts = count_classes(pairs)
        total = math.fsum(self._compute_part(each, 1, 1) for each in counts.values())

        def compute_without(true: str, said: str | None) -> float | None:
            left, classes = total, len(counts)
            for name in (true,) if said is None or said == true else (true, said):
                cases, predicted, right = old = counts[name]
                new = ClassCounts(cases - (name == true), predicted - (name == said), right - (said == true))
                left += self._compute_part(new, 1, 1) - self._compute_part(old, 1, 1)
                classes -= not (new.cases or new.predicted)
            divisor = classes if self.metric.startswith("macro") else len(pairs) - 1
            return left / divisor if divisor else None

        scores = {pair: compute_without(*pair) for pair in set(pairs)}
        return [scores[pair] for pair in pairs]

    def _find_exclusion(self, case: CaseScore) -> str | None:
        return Aggregate._find_exclusion(self, case) or ("unlabelled" if case.class_name is None else None)

    def _measure(self, kept: Sequence[CaseScore]) -> tuple[float | None, str, dict[str, int]]:
        pairs = [pair_classes(case) for case in kept]
        counts = count_classes(pairs)
        right, no_class = sum(each.right for each in counts.values()), sum(said is None for _, said in pairs)
        metadata = {"classes": len(counts), "right": right, "no_class": no_class}
        if not kept:
            return None, f"{self.metric} is undefined: no case was left to count", metadata
        score = math.fsum(self._compute_part(each, len(kept), len(counts)) for each in counts.values())
        reason = (
            f"{self.metric} is {score:g} over {pluralize(len(counts), 'class', 'classes')}; "
            f"{right:,} of {pluralize(len(kept), 'case')} right"
        )
        return score, reason + (f", and {no_class:,} answered with no class" if no_class else ""), metadata

    def _compute_part(self, counts: ClassCounts, cases: int, classes: int) -> float:
        """Returns one class's part of the score, which is the sum of these."""
        if self.metric == "accuracy":
            return counts.right / cases
        if self.metric == "weighted_f1":
            return counts.f1 * counts.cases / cases
        ratios = {"macro_f1": counts.f1, "macro_precision": counts.precision, "macro_recall": counts.recall}
        return ratios[self.metric] / classes
