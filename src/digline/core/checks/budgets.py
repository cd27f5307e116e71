"""Ceilings on what an answer costs and how long it takes."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from digline.core.checks.built_in import BuiltInCheck, CannotJudge
from digline.core.fields import Mismatch, Positive, Share, Takes, Text, is_number, read_share, takes
from digline.core.values import ALL_KINDS, EvaluatorInputs
from digline.core.verdict import DECIMALS, Verdict, at_least
from digline.core.wording import described

_AT_THE_CAP = 0.5
_JUST_OVER_THE_CAP = 0.499999


def budget_score(measured: float, cap: float) -> float:
    """1 for nothing, 0.5 at the cap. Rounding never lifts a measurement over the cap back to 0.5."""
    score = round(1 / (1 + measured / cap), DECIMALS)
    return min(score, _JUST_OVER_THE_CAP) if measured > cap else score


def _read_threshold(value: object) -> float:
    threshold = read_share(value)
    if not at_least(threshold, _AT_THE_CAP):
        raise Mismatch(f"{described(value)}, which would pass an answer over the cap. Raise the cap instead")
    return threshold


BudgetThreshold = Annotated[
    float | str,
    Takes("a number from 0.5 to 1", _read_threshold, {**takes(Share).schema, "minimum": _AT_THE_CAP}),
]


class Budget(BuiltInCheck):
    __slots__ = ()

    KIND = "budget"
    MEASURE: ClassVar[str]
    """The field of the inputs that is read, and its key in the verdict's metadata."""
    CAP: ClassVar[str]
    """The parameter that holds the cap."""
    _AMOUNT: ClassVar[str]
    _HOW_TO_REPORT: ClassVar[str]
    accepts = ALL_KINDS

    @property
    def cap(self) -> float:
        return float(getattr(self, self.CAP))

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in parameters.items() if key != self.CAP}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        measured, cap = getattr(inputs, self.MEASURE), self.cap
        if measured is None:
            raise CannotJudge(f"the target reported no `{self.MEASURE}`. {self._HOW_TO_REPORT}")
        if not is_number(measured) or measured < 0:
            raise CannotJudge(f"`{self.MEASURE}` must be a number of 0 or more, not {described(measured)}")
        ratio = min(measured / cap, sys.float_info.max)
        side = "over" if measured > cap else "within"
        return self._graded(
            budget_score(measured, cap),
            f"{self._AMOUNT.format(measured)} is {side} the cap of {self._AMOUNT.format(cap)}",
            {self.MEASURE: measured, self.CAP: cap, "ratio": ratio},
        )


@dataclass(frozen=True, slots=True)
class CostBudget(Budget):
    """An answer costs at most `max_usd`; the score falls as the cost rises."""

    TYPE = "cost_budget"
    MEASURE = "cost_usd"
    CAP = "max_usd"
    _AMOUNT = "${:.7g}"
    _HOW_TO_REPORT = "Return `Response(cost_usd=...)`, or set `cost_path` on an HTTP target."

    max_usd: Positive
    tolerance: Share
    name: Text = TYPE
    threshold: BudgetThreshold = _AT_THE_CAP


@dataclass(frozen=True, slots=True)
class LatencyBudget(Budget):
    """An answer takes at most `max_ms`; the score falls as the time rises."""

    TYPE = "latency_budget"
    MEASURE = "latency_ms"
    CAP = "max_ms"
    _AMOUNT = "{:,.6g} ms"
    _HOW_TO_REPORT = "Return `Response(latency_ms=...)`."

    max_ms: Positive
    tolerance: Share
    name: Text = TYPE
    threshold: BudgetThreshold = _AT_THE_CAP
