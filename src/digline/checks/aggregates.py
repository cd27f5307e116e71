"""Aggregates: scores for a whole run, computed from one check's verdicts on the cases."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from digline.core.base import AssertionBase
from digline.core.fields import Share, Text, Threshold, Validated, validate_fields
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
