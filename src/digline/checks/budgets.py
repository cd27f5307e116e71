"""Checks that cap an answer's cost and latency.

The score is graded rather than pass or fail, so a comparison with the baseline also notices a rise
that stays under the cap.
"""

import sys
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from digline.core.base import BuiltInCheck, CannotJudge
from digline.core.digest import ADDED
from digline.core.fields import (
    SHARE,
    FieldType,
    Mismatch,
    Positive,
    Share,
    Text,
    is_amount,
    read_fraction,
    read_share,
    set_fields,
)
from digline.core.values import ALL_KINDS, EvaluatorInputs
from digline.core.verdict import DECIMALS, Verdict, at_least
from digline.core.wording import describe

DEFAULT_MAX_INCREASE = 0.5

_SCORE_AT_CAP = 0.5
_SCORE_JUST_OVER_CAP = 0.499999
_HOW_TO_REPORT = {
    "cost_usd": (
        "Return `Response(cost_usd=...)` or `Response(usage=..., model=...)` with token counts, or give an "
        "HTTP target `cost_path` or `pricing`. With `format`, the reply must have whole token counts that "
        "are not all zero (an OpenAI stream has them only with `include_usage`), and a service tier "
        "that the price list lacks needs `pricing`."
    ),
    "latency_ms": "Return `Response(latency_ms=...)`, or check `latency_from_response` on an HTTP target.",
    "first_token_ms": (
        "Only an answer that streams some text has one. Make the target a generator, have the HTTP "
        "application stream its reply, or return `Response(first_token_ms=...)`."
    ),
}


def budget_score(measured: float, cap: float) -> float:
    """Returns 1 for a measurement of 0, falling to 0.5 at the cap and towards 0 beyond it."""
    score = round(1 / (1 + measured / cap), DECIMALS)
    # Rounding must not lift a measurement just over the cap back to a passing 0.5.
    return min(score, _SCORE_JUST_OVER_CAP) if measured > cap else score


def _read_threshold(value: object) -> float:
    threshold = read_share(value)
    if not at_least(threshold, _SCORE_AT_CAP):
        raise Mismatch(f"{describe(value)}, which would pass an answer over the cap. Raise the cap instead")
    return threshold


_THRESHOLD = FieldType("a number from 0.5 to 1", _read_threshold, {**SHARE.schema, "minimum": _SCORE_AT_CAP})
BudgetThreshold = Annotated[float | str, _THRESHOLD]


def _read_increase(value: object) -> float | None:
    if value is None or value is False:  # TOML has no null.
        return None
    return read_fraction(value)


_FRACTION = {"type": ["number", "string"], "minimum": 0, "pattern": SHARE.schema["pattern"]}
_INCREASE = FieldType(
    'a share of 0 or more, such as 0.5 or "1/2" for 50%, or false for no limit',
    _read_increase,
    {"anyOf": [_FRACTION, {"const": False}]},
)
Increase = Annotated[float | str | Literal[False] | None, _INCREASE]


class Budget(BuiltInCheck):
    """Base of the checks that compare one measurement of the response with a cap."""

    __slots__ = ()

    KIND = "budget"
    READS_ANSWER = False
    CAP: ClassVar[str]
    """The name of the parameter that holds the cap."""
    _AMOUNT_FORMAT: ClassVar[str]
    accepts = ALL_KINDS

    @property
    def measure_key(self) -> str:
        """The field of `EvaluatorInputs` that holds the measurement. It is its key in metadata too."""
        raise NotImplementedError

    @property
    def cap(self) -> float:
        return float(getattr(self, self.CAP))

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # The baseline stores the measurement, which can be scored again under a new cap.
        return {key: value for key, value in parameters.items() if key not in (self.CAP, "max_increase")}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        key = self.measure_key
        cap = self.cap
        measured = getattr(inputs, key)
        if measured is None:
            raise CannotJudge(f"the target reported no `{key}`. {_HOW_TO_REPORT[key]}")
        if not is_amount(measured):
            raise CannotJudge(f"`{key}` must be a number of 0 or more, not {describe(measured)}")
        ratio = min(measured / cap, sys.float_info.max)
        side = "over" if measured > cap else "within"
        amount = self._AMOUNT_FORMAT.format
        metadata = {key: measured, self.CAP: cap, "ratio": ratio}
        reason = f"{amount(measured)} is {side} the cap of {amount(cap)}"
        return self._graded(budget_score(measured, cap), reason, metadata)


@dataclass(frozen=True, slots=True)
class CostBudget(Budget):
    """An answer costs at most `max_usd`, and the total cost rises by at most the share `max_increase`."""

    TYPE = "cost_budget"
    measure_key = "cost_usd"
    CAP = "max_usd"
    _AMOUNT_FORMAT = "${:.7g}"

    max_usd: Positive
    tolerance: Share
    name: Text = TYPE
    threshold: BudgetThreshold = _SCORE_AT_CAP
    _: KW_ONLY
    max_increase: Increase = field(default=DEFAULT_MAX_INCREASE, metadata=ADDED)


@dataclass(frozen=True, slots=True)
class LatencyBudget(Budget):
    """An answer takes at most `max_ms`, in all or to its first token; the score falls as the time rises."""

    TYPE = "latency_budget"
    CAP = "max_ms"
    _AMOUNT_FORMAT = "{:,.6g} ms"

    max_ms: Positive
    tolerance: Share
    name: Text = TYPE
    threshold: BudgetThreshold = _SCORE_AT_CAP
    _: KW_ONLY
    measure: Literal["total", "first_token"] = "total"

    def __post_init__(self) -> None:
        Budget.__post_init__(self)
        # A name of its own lets both kinds stand in one suite, each with a row that says which it is.
        if self.measure == "first_token" and self.name == self.TYPE:
            set_fields(self, name="first_token_budget")

    @property
    def measure_key(self) -> str:
        return "first_token_ms" if self.measure == "first_token" else "latency_ms"
