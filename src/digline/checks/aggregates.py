"""Aggregates: scores for a whole run, computed from one check's verdicts on the cases.

`Aggregate.compute` leaves out the cases that cannot count, and gives the rest to a subclass's `_measure`.
`Precision`, `Recall`, `Accuracy` and `F1` count cases that are labelled positive or negative, and `Mean`
averages scores. `PassK` averages what `estimate_pass_k` makes of each case's samples.

`Classification` takes any number of classes. Each case gives a pair of its class and the predicted one. A
prediction of None is an answer that names no class: it is a miss of its case, and no class's false positive.
Averages are over the classes that are true or predicted in the pairs, and a ratio with an empty denominator
is 0, both as in scikit-learn.
"""

import contextlib
import json
import math
import operator
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from digline.core.base import AssertionBase
from digline.core.data import dump_models, is_model, reject_repeated_keys
from digline.core.fields import (
    PositiveCount,
    Share,
    Text,
    Threshold,
    Validated,
    is_number,
    set_fields,
    validate_fields,
)
from digline.core.values import ALL_KINDS, Label
from digline.core.verdict import Status, Verdict
from digline.core.wording import pluralize

_CELLS = _TP, _FP, _TN, _FN = ("true_positive", "false_positive", "true_negative", "false_negative")
_NO_CASE = "no case was left to count"
_EXCLUSIONS = ("suspended", "errored", "unlabelled", "canary", "calibration")

_Measured = tuple[float | None, str, dict[str, int]]
"""A score, or None when there is nothing to divide by; its reason; and further metadata."""
ClassMetric = Literal["accuracy", "macro_f1", "weighted_f1", "macro_precision", "macro_recall"]
ClassPair = tuple[str, str | None]
"""A case's class, and the predicted one."""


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


def _to_case_score(outcome: CaseOutcome) -> CaseScore:
    status = score = None
    if outcome.verdict is not None:
        status, score = outcome.verdict.status, outcome.verdict.score.score
    return CaseScore(outcome.label, status, score, outcome.canary, outcome.calibration)


def confusion_cell(label: str | None, passed: bool) -> str:
    """Returns a case's cell of the confusion matrix.

    A pass means that the system agreed with the label, so a negative case that failed was called positive.
    """
    if label == "positive":
        return _TP if passed else _FN
    return _TN if passed else _FP


class Aggregate(Validated, AssertionBase):
    """Base of the aggregates. A subclass is a frozen dataclass that has a `_measure`."""

    __slots__ = ()

    KIND = "aggregate"
    READS_ANSWER = False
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

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        return self.compute(map(_to_case_score, outcomes))

    def compute(self, cases: Iterable[CaseScore]) -> Verdict:
        """Returns the aggregate over these cases. Its reason counts those that had to be left out."""
        kept = []
        excluded = dict.fromkeys(_EXCLUSIONS, 0)
        for case in cases:
            if why := self._find_exclusion(case):
                excluded[why] += 1
            else:
                kept.append(case)
        score, reason, metadata = self._measure(kept)
        metadata["considered"] = len(kept)
        for why, count in excluded.items():
            if count or why != "calibration":
                metadata[f"{why}_excluded"] = count
        if left_out := [f"{count:,} {why}" for why, count in excluded.items() if count]:
            reason += f" (left out: {', '.join(left_out)})"
        if score is None:
            return self._error(reason, metadata)
        return self._graded(score, reason, metadata)

    def counts(self, case: CaseScore) -> bool:
        return self._find_exclusion(case) is None

    def compute_unrounded(self, kept: Sequence[CaseScore]) -> float | None:
        return self._measure(kept)[0]

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        """Returns the score with each of these counted cases left out in turn, in linear time."""
        raise NotImplementedError

    def _find_exclusion(self, case: CaseScore) -> str | None:
        """Returns why the case does not count, as one of `_EXCLUSIONS`, or None if it does."""
        if case.canary:
            return "canary"
        if case.calibration:
            return "calibration"
        if case.status is None:
            return "suspended"
        if case.status == "error":
            return "errored"
        if self._is_unlabelled(case):
            return "unlabelled"
        return None

    def _is_unlabelled(self, case: CaseScore) -> bool:
        return self.NEEDS_LABELS and case.label is None

    def _measure(self, kept: Sequence[CaseScore]) -> _Measured:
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
    """The share that some cells of the confusion matrix have of some more. A cell may count twice."""

    __slots__ = ()

    _SHARE: ClassVar[tuple[Sequence[str], Sequence[str]]]
    """The cells above the line, and those below it."""
    _WHEN_EMPTY: ClassVar[str]

    def _measure(self, kept: Sequence[CaseScore]) -> _Measured:
        cells = dict.fromkeys(_CELLS, 0)
        for case in kept:
            cells[confusion_cell(case.label, case.status == "pass")] += 1
        top, bottom = self._divide(cells)
        if not bottom:
            why = self._WHEN_EMPTY if kept else _NO_CASE
            return None, f"{self.TYPE} is undefined: {why}", cells
        return top / bottom, f"{self.TYPE} is {top:,}/{bottom:,} over {pluralize(len(kept), 'case')}", cells

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        cells = [confusion_cell(case.label, case.status == "pass") for case in kept]
        counts = Counter(cells)
        scores = {}
        for left_out in counts:
            top, bottom = self._divide(counts - Counter([left_out]))
            scores[left_out] = top / bottom if bottom else None
        return [scores[cell] for cell in cells]

    def _divide(self, counts: Mapping[str, int]) -> tuple[int, int]:
        top, bottom = self._SHARE
        return sum(map(counts.__getitem__, top)), sum(map(counts.__getitem__, bottom))


@dataclass(frozen=True, slots=True)
class Precision(_Ratio):
    """Of the cases that the system called positive, the share that are: TP / (TP + FP)."""

    TYPE = "precision"
    _SHARE = (_TP,), (_TP, _FP)
    REQUIRED_LABELS = ("positive", "negative")
    _WHEN_EMPTY = "the system called no case positive"

    name: Text = TYPE


@dataclass(frozen=True, slots=True)
class Recall(_Ratio):
    """Of the cases labelled positive, the share that the system found: TP / (TP + FN)."""

    TYPE = "recall"
    _SHARE = (_TP,), (_TP, _FN)
    REQUIRED_LABELS = ("positive",)
    _WHEN_EMPTY = "no counted case is labelled positive"

    name: Text = TYPE


@dataclass(frozen=True, slots=True)
class Accuracy(_Ratio):
    """The share of cases on which the system agreed with the label."""

    TYPE = "accuracy"
    _SHARE = (_TP, _TN), (_TP, _FP, _TN, _FN)

    name: Text = TYPE


@dataclass(frozen=True, slots=True)
class F1(_Ratio):
    """Precision and recall in one figure: 2TP / (2TP + FP + FN)."""

    TYPE = "f1"
    _SHARE = (_TP, _TP), (_TP, _TP, _FP, _FN)
    REQUIRED_LABELS = ("positive",)
    _WHEN_EMPTY = "no counted case is labelled positive or was called positive"

    name: Text = TYPE


@dataclass(frozen=True, slots=True)
class Mean(_SingleMetric):
    """The mean score of a check over the cases; for a pass-or-fail check, its pass rate."""

    TYPE = "mean"
    NEEDS_LABELS = False
    COUNTS_STATUSES = False

    name: Text = TYPE

    def _measure(self, kept: Sequence[CaseScore]) -> _Measured:
        passed = sum(case.status == "pass" for case in kept)
        if not kept:
            return None, f"the mean is undefined: {_NO_CASE}", {"passed": passed}
        mean = math.fsum(case.score or 0.0 for case in kept) / len(kept)
        reason = f"the mean of `{self.over}` is {mean:g} over {pluralize(len(kept), 'case')}"
        return mean, f"{reason}; {passed:,} passed", {"passed": passed}


@dataclass(frozen=True, slots=True)
class PassK(Aggregate):
    """The chance that a case passes `k` times out of `k`, averaged over the cases: pass^k."""

    TYPE = "pass_k"
    NEEDS_LABELS = False
    COUNTS_STATUSES = False

    over: Text
    k: PositiveCount
    threshold: Threshold
    tolerance: Share
    by_group: bool = False
    name: Text = TYPE

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        if self.k > 1:
            return self._error(f"pass^{self.k} needs {self.k} samples of each case. Put it in a suite.")
        cases = map(_to_case_score, outcomes)
        return self.compute(case._replace(score=float(case.status == "pass")) for case in cases)

    def _measure(self, kept: Sequence[CaseScore]) -> _Measured:
        if not kept:
            return None, f"pass^{self.k} is undefined: {_NO_CASE}", {}
        mean = math.fsum(case.score or 0.0 for case in kept) / len(kept)
        return mean, f"pass^{self.k} of `{self.over}` is {mean:g} over {pluralize(len(kept), 'case')}", {}


def estimate_pass_k(passes: int, samples: int, k: int) -> float:
    """Returns the chance that `k` of a case's samples, drawn without replacement, all pass."""
    k = min(k, samples)  # Only an entry that is older than the aggregate has so few.
    return math.comb(passes, k) / math.comb(samples, k)


def name_class(value: object) -> str | None:
    """Returns the class that text, a number, a boolean, or a table with one such value stands for.

    The table may be a model, or JSON text.
    """
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value, object_pairs_hook=reject_repeated_keys)
    if is_model(value):
        value = dump_models(value)
    if isinstance(value, Mapping) and len(value) == 1:
        (value,) = value.values()
    if isinstance(value, str) and value.strip():
        # `str.__str__` gives the value of a string enum, where `str` may give its name.
        return unicodedata.normalize("NFC", str.__str__(value))
    if isinstance(value, bool):
        return str(value).lower()
    if is_number(value):
        return str(int(value)) if value == int(value) else str(float(value))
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
        return 2 * self.right / ((self.cases + self.predicted) or 1)


class ClassWeights(NamedTuple):
    """What one more wrong prediction takes off a score.

    It costs twice: the case's class loses a right answer, and the predicted class gains a false positive.
    """

    miss: Mapping[str, float]
    """By the case's class: both costs together, with the mean cost of a false positive."""
    false_positive: Mapping[str, float]
    """By the predicted class: the cost of the false positive alone."""
    mean_false_positive: float

    def score_miss(self, class_name: str, predicted: str | None) -> float:
        """Returns a miss's worth, where a right answer has 1 and a miss to an average class has 0."""
        cost = 0.0
        if predicted is not None:
            cost = self.false_positive.get(predicted, self.mean_false_positive)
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
    """Returns a case's class and prediction. Its status decides if it is right, whatever its answer names."""
    assert case.class_name is not None, "a case with no class is never counted"
    if case.status == "pass":
        return case.class_name, case.class_name
    if case.prediction == case.class_name:
        return case.class_name, None
    return case.class_name, case.prediction


def choose_wrong_prediction(class_name: str | None, predictions: Sequence[str | None]) -> str | None:
    """Returns the commonest wrong prediction among a case's samples. The names' order breaks a tie."""
    wrong = Counter(said for said in predictions if said != class_name)
    return min(wrong, key=lambda said: (-wrong[said], said or ""), default=None)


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
        set_fields(self, name=self.name or self.metric)

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        classes = {name_class(outcome.expected) for outcome in outcomes}
        cases = []
        for outcome in outcomes:
            case = _to_case_score(outcome)._replace(class_name=name_class(outcome.expected))
            if (said := name_class(outcome.predicted)) in classes:
                case = case._replace(prediction=said)
            cases.append(case)
        return self.compute(cases)

    def compute_weights(self, pairs: Sequence[ClassPair]) -> ClassWeights:
        """Returns how far one case moves the score, in one pass over the cases and one over the classes."""
        classes = count_classes(pairs)

        def part(cases: int, predicted: int, right: int) -> float:
            return self._compute_part(ClassCounts(cases, predicted, right), len(pairs), len(classes))

        false_positive = {}
        for name, (cases, predicted, right) in classes.items():
            false_positive[name] = part(cases, predicted, right) - part(cases, predicted + 1, right)
        mean_false_positive = math.fsum(false_positive.values()) / (len(classes) or 1)
        miss = {}
        for name, (cases, predicted, right) in classes.items():
            wrong = predicted - right
            right = max(right, 1)  # A class with no right answer is given one to lose.
            lost = part(cases, wrong + right, right) - part(cases, wrong + right - 1, right - 1)
            # With no weight, a test would not see the case at all.
            miss[name] = (lost + mean_false_positive) or 1 / len(pairs)
        return ClassWeights(miss, false_positive, mean_false_positive)

    def compute_without_each(self, kept: Sequence[CaseScore]) -> list[float | None]:
        pairs = [pair_classes(case) for case in kept]
        classes = count_classes(pairs)
        # The parts are summed undivided, since leaving out a case changes the divisor too.
        total = math.fsum(self._compute_part(counts, 1, 1) for counts in classes.values())

        def compute_without(pair: ClassPair) -> float | None:
            rest = total
            classes_left = len(classes)
            for name, own in count_classes([pair]).items():
                new = ClassCounts(*map(operator.sub, classes[name], own))
                rest += self._compute_part(new, 1, 1) - self._compute_part(classes[name], 1, 1)
                if not (new.cases or new.predicted):
                    classes_left -= 1
            divisor = classes_left if self.metric.startswith("macro") else len(pairs) - 1
            return rest / divisor if divisor else None

        scores = {pair: compute_without(pair) for pair in set(pairs)}
        return [scores[pair] for pair in pairs]

    def _is_unlabelled(self, case: CaseScore) -> bool:
        return case.class_name is None

    def _measure(self, kept: Sequence[CaseScore]) -> _Measured:
        pairs = [pair_classes(case) for case in kept]
        classes = count_classes(pairs).values()
        right = sum(counts.right for counts in classes)
        no_class = sum(said is None for _, said in pairs)
        metadata = {"classes": len(classes), "right": right, "no_class": no_class}
        if not kept:
            return None, f"{self.metric} is undefined: {_NO_CASE}", metadata
        score = math.fsum(self._compute_part(counts, len(kept), len(classes)) for counts in classes)
        reason = (
            f"{self.metric} is {score:g} over {pluralize(len(classes), 'class', 'classes')}; "
            f"{right:,} of {pluralize(len(kept), 'case')} right"
        )
        if no_class:
            reason += f", and {no_class:,} answered with no class"
        return score, reason, metadata

    def _compute_part(self, counts: ClassCounts, cases: int, classes: int) -> float:
        """Returns one class's part of the score, which is the sum of these."""
        if self.metric == "accuracy":
            return counts.right / cases
        if self.metric == "weighted_f1":
            return counts.f1 * counts.cases / cases
        ratios = {"macro_f1": counts.f1, "macro_precision": counts.precision, "macro_recall": counts.recall}
        return ratios[self.metric] / classes
