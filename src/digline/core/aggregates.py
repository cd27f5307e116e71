"""Figures about a whole run, counted from one check's verdicts."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from digline.core.base import AssertionBase
from digline.core.fields import Share, Text, Threshold, conform
from digline.core.values import ALL_KINDS, Label
from digline.core.verdict import Verdict
from digline.core.wording import counted

_CELLS = ("true_positive", "false_positive", "true_negative", "false_negative")
_EXCLUSIONS = ("suspended", "errored", "unlabelled", "canary", "calibration")

_Counted = Sequence[tuple[Label | None, Verdict]]


@dataclass(frozen=True, slots=True)
class CaseOutcome:
    """How the counted check went on one case. A suspended case has no verdict."""

    case_id: str
    label: Label | None
    verdict: Verdict | None
    canary: bool = False
    calibration: bool = False

    def __post_init__(self) -> None:
        conform(self)


def confusion_cell(label: str | None, passed: bool) -> str:
    """The counted check means "agreed with the label", so a failing negative was called positive."""
    if label == "positive":
        return "true_positive" if passed else "false_negative"
    return "true_negative" if passed else "false_positive"


@dataclass(frozen=True, slots=True)
class Aggregate(AssertionBase):
    KIND = "aggregate"
    TYPE: ClassVar[str]
    """The `type` in TOML."""
    NEEDS_LABELS: ClassVar[bool] = True
    accepts = ALL_KINDS

    over: Text
    """The name of the per-case check that is counted."""
    threshold: Threshold
    tolerance: Share
    by_group: bool = False
    name: Text = "aggregate"

    def __post_init__(self) -> None:
        conform(self)

    def __call__(self, outcomes: Sequence[CaseOutcome]) -> Verdict:  # type: ignore[override]
        kept: list[tuple[Label | None, Verdict]] = []
        excluded = dict.fromkeys(_EXCLUSIONS, 0)
        for outcome in outcomes:
            if why := self._exclusion(outcome):
                excluded[why] += 1
            elif outcome.verdict:
                kept.append((outcome.label, outcome.verdict))
        score, reason, counts = self._measure(kept)
        metadata = {**counts, "considered": len(kept)}
        metadata |= {f"{why}_excluded": n for why, n in excluded.items() if n or why != "calibration"}
        if left_out := ", ".join(f"{count:,} {why}" for why, count in excluded.items() if count):
            reason += f" (left out: {left_out})"
        return self._error(reason, metadata) if score is None else self._graded(score, reason, metadata)

    def _exclusion(self, outcome: CaseOutcome) -> str | None:
        if outcome.canary:
            return "canary"
        if outcome.calibration:
            return "calibration"
        if outcome.verdict is None:
            return "suspended"
        if outcome.verdict.status == "error":
            return "errored"
        return "unlabelled" if self.NEEDS_LABELS and outcome.label is None else None

    def _measure(self, kept: _Counted) -> tuple[float | None, str, dict[str, int]]:
        """The score, or None when there is nothing to divide by; the reason; and further metadata."""
        raise NotImplementedError


class _Ratio(Aggregate):
    """A ratio of cells of the confusion matrix."""

    __slots__ = ()

    _WHEN_EMPTY: ClassVar[str]

    def _measure(self, kept: _Counted) -> tuple[float | None, str, dict[str, int]]:
        found = Counter(confusion_cell(label, verdict.passed) for label, verdict in kept)
        cells = {cell: found[cell] for cell in _CELLS}
        top, bottom = self._ratio(*cells.values())
        if not bottom:
            why = self._WHEN_EMPTY if kept else "no case was left to count"
            return None, f"{self.TYPE} is undefined: {why}", cells
        return top / bottom, f"{self.TYPE} is {top:,}/{bottom:,} over {counted(len(kept), 'case')}", cells

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class Precision(_Ratio):
    """Of the cases that the system called positive, the share that are: TP / (TP + FP)."""

    TYPE = "precision"
    _WHEN_EMPTY = "the system called no case positive"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return tp, tp + fp


@dataclass(frozen=True, slots=True)
class Recall(_Ratio):
    """Of the cases labelled positive, the share that the system found: TP / (TP + FN)."""

    TYPE = "recall"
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
    _WHEN_EMPTY = "no counted case is labelled positive or was called positive"

    name: Text = TYPE

    def _ratio(self, tp: int, fp: int, tn: int, fn: int) -> tuple[int, int]:
        return 2 * tp, 2 * tp + fp + fn


@dataclass(frozen=True, slots=True)
class Mean(Aggregate):
    """The mean score of a check over the cases; for a pass-or-fail check, its pass rate."""

    TYPE = "mean"
    NEEDS_LABELS = False

    name: Text = TYPE

    def _measure(self, kept: _Counted) -> tuple[float | None, str, dict[str, int]]:
        passed = sum(verdict.passed for _, verdict in kept)
        if not kept:
            return None, "the mean is undefined: no case was left to count", {"passed": passed}
        mean = math.fsum(verdict.score.score or 0.0 for _, verdict in kept) / len(kept)
        reason = f"the mean of `{self.over}` is {mean:g} over {counted(len(kept), 'case')}; {passed:,} passed"
        return mean, reason, {"passed": passed}
