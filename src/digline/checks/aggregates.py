"""Aggregates: scores for a whole run, computed from one check's verdicts on the cases.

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
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from digline.core.base import AssertionBase
from digline.core.data import dump_models, is_model, reject_repeated_keys
from digline.core.fields import Share, Text, Threshold, Validated, is_number, validate_fields
from digline.core.values import ALL_KINDS, Label
from digline.core.verdict import Status, Verdict
from digline.core.wording import pluralize

_CELLS = ("true_positive", "false_positive", "true_negative", "false_negative")
_EXCLUSIONS = ("suspended", "errored", "unlabelled", "canary", "calibration")


class CaseScore(NamedTuple):
    """All that an aggregate needs to know of one case. A suspended case has no status."""

    label: Label | None
    status: Status | None
    score: float | None
    canary: bool = False
    calibration: bool = False
    class_name: str | None = None
    prediction: str | None = None
    """The class that a failing case was taken for. None if its answer names no class."""


@dataclass(frozen=True, slots=True)
class CaseOutcome(Validated):
    """How the counted check went on one case. A suspended case has no verdict."""

    case_id: str
    label: Label | None
    verdict: Verdict | None
    canary: bool = False
    calibration: bool = False
    _: KW_ONLY
    expected: Any = None
    """For `Classification`: the case's class."""
    predicted: Any = None
    """For `Classification`: the answer, which is read only if the verdict is a failure."""


def to_case_score(outcome: CaseOutcome) -> CaseScore:
    verdict = outcome.verdict
    status, score = (None, None) if verdict is None else (verdict.status, verdict.score.score)
    return CaseScore(outcome.label, status, score, outcome.canary, outcome.calibration)


def confusion_cell(label: str | None, passed: bool) -> str:
    """The counted check means "agreed with the label", so a failing negative was called positive."""
    if label == "positive":
        return "true_positive" if passed else "false_negative"
    return "true_negative" if passed else "false_positive"


class Aggregate(AssertionBase):
    """Base of the aggregates. A subclass is a frozen dataclass that has a `_measure`."""

    __slots__ = ()

    KIND = "aggregate"
    TYPE: ClassVar[str]
    """The `type` in TOML."""
    NEEDS_LABELS: ClassVar[bool] = True
    COUNTS_STATUSES: ClassVar[bool] = True
    """It counts passes and failures, rather than averaging scores."""
    REQUIRED_LABELS: ClassVar[tuple[Label, ...]] = ()
    """With no case of one of these labels, its verdict would not depend on the answers."""
    accepts = ALL_KINDS

    if TYPE_CHECKING:
        over: str
        """The name of the per-case check that is counted."""
        by_group: bool

    def __post_init__(self) -> None:
        validate_fields(self)

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        return self.compute(map(to_case_score, outcomes))

    def compute(self, cases: Iterable[CaseScore]) -> Verdict:
        """Returns the aggregate over these cases. Its reason counts those that had to be left out."""
        kept = []
        excluded = dict.fromkeys(_EXCLUSIONS, 0)
        for case in cases:
            if why := self._find_exclusion(case):
                excluded[why] += 1
            else:
                kept.append(case)
        score, reason, counts = self._measure(kept)
        metadata = {**counts, "considered": len(kept)}
        metadata |= {f"{why}_excluded": n for why, n in excluded.items() if n or why != "calibration"}
        if left_out := ", ".join(f"{count:,} {why}" for why, count in excluded.items() if count):
            reason += f" (left out: {left_out})"
        return self._error(reason, metadata) if score is None else self._graded(score, reason, metadata)

    def counts(self, case: CaseScore) -> bool:
        return self._find_exclusion(case) is None

    def compute_unrounded(self, kept: Sequence[CaseScore]) -> float | None:
        return self._measure(kept)[0]

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        """Returns the score with each of these counted cases left out in turn, in linear time."""
        raise NotImplementedError

    def _find_exclusion(self, case: CaseScore) -> str | None:
        if case.canary or case.calibration:
            return "canary" if case.canary else "calibration"
        if case.status in (None, "error"):
            return "errored" if case.status else "suspended"
        return "unlabelled" if self.NEEDS_LABELS and case.label is None else None

    def _measure(self, kept: Sequence[CaseScore]) -> tuple[float | None, str, dict[str, int]]:
        """Returns the score (None when there is nothing to divide by), the reason and further metadata."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class _SingleMetric(Aggregate):
    """The parameters of an aggregate whose type says what it measures."""

    over: Text
    threshold: Threshold
    tolerance: Share
    by_group: bool = False
    name: Text = "aggregate"


class _Ratio(_SingleMetric):
    """A ratio of cells of the confusion matrix."""

    __slots__ = ()

    _WHEN_EMPTY: ClassVar[str]

    def _measure(self, kept: Sequence[CaseScore]) -> tuple[float | None, str, dict[str, int]]:
        found = Counter(confusion_cell(case.label, case.status == "pass") for case in kept)
        cells = {cell: found[cell] for cell in _CELLS}
        top, bottom = self._ratio(*cells.values())
        if not bottom:
            why = self._WHEN_EMPTY if kept else "no case was left to count"
            return None, f"{self.TYPE} is undefined: {why}", cells
        return top / bottom, f"{self.TYPE} is {top:,}/{bottom:,} over {pluralize(len(kept), 'case')}", cells

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        cells = [confusion_cell(case.label, case.status == "pass") for case in kept]
        found, scores = Counter(cells), {}
        for left_out in found:
            top, bottom = self._ratio(*(found[cell] - (cell == left_out) for cell in _CELLS))
            scores[left_out] = top / bottom if bottom else None
        return [scores[cell] for cell in cells]

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Precision(_Ratio):
    """Of the cases that the system called positive, the share that are: TP / (TP + FP)."""

    TYPE = "precision"
    REQUIRED_LABELS = ("positive", "negative")
    _WHEN_EMPTY = "the system called no case positive"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return tp, tp + fp


@dataclass(frozen=True, slots=True)
class Recall(_Ratio):
    """Of the cases labelled positive, the share that the system found: TP / (TP + FN)."""

    TYPE = "recall"
    REQUIRED_LABELS = ("positive",)
    _WHEN_EMPTY = "no counted case is labelled positive"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return tp, tp + fn


@dataclass(frozen=True, slots=True)
class Accuracy(_Ratio):
    """The share of cases on which the system agreed with the label."""

    TYPE = "accuracy"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return tp + tn, tp + fp + tn + fn


@dataclass(frozen=True, slots=True)
class F1(_Ratio):
    """Precision and recall in one figure: 2TP / (2TP + FP + FN)."""

    TYPE = "f1"
    REQUIRED_LABELS = ("positive",)
    _WHEN_EMPTY = "no counted case is labelled positive or was called positive"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return 2 * tp, 2 * tp + fp + fn


@dataclass(frozen=True, slots=True)
class Mean(_SingleMetric):
    """The mean score of a check over the cases; for a pass-or-fail check, its pass rate."""

    TYPE = "mean"
    NEEDS_LABELS = False
    COUNTS_STATUSES = False

    name: Text = TYPE

    def _measure(self, kept: Sequence[CaseScore]) -> tuple[float | None, str, dict[str, int]]:
        passed = sum(case.status == "pass" for case in kept)
        if not kept:
            return None, "the mean is undefined: no case was left to count", {"passed": passed}
        mean = math.fsum(case.score or 0.0 for case in kept) / len(kept)
        reason = f"the mean of `{self.over}` is {mean:g} over {pluralize(len(kept), 'case')}"
        return mean, f"{reason}; {passed:,} passed", {"passed": passed}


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
