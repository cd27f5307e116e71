"""What a check says: pass, fail, or that it could not judge."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from digline.core.errors import Refusal
from digline.core.fields import is_number
from digline.core.wording import described

Status = Literal["pass", "fail", "error"]

DECIMALS = 6


def at_least(value: float, limit: float) -> bool:
    """Scores and limits compare at six decimals, inclusively, so 2/3 meets 0.666667."""
    return value >= limit or round(value, DECIMALS) >= round(limit, DECIMALS)


def status_of(score: float, threshold: float) -> Status:
    return "pass" if at_least(score, threshold) else "fail"


def is_score(value: object) -> bool:
    return (type(value) is float or is_number(value)) and 0 <= value <= 1


@dataclass(frozen=True, slots=True)
class Score:
    name: str
    score: float | None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.score is not None and not is_score(self.score):
            raise Refusal(f"A score is a number from 0 to 1, not {described(self.score)}.")
        if not isinstance(self.name, str) or not isinstance(self.metadata, (dict, Mapping)):
            raise Refusal("A `Score` takes text for `name` and a mapping for `metadata`.")


@dataclass(frozen=True, slots=True)
class Verdict:
    score: Score
    threshold: float
    status: Status
    reason: str
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.score, Score) or not isinstance(self.reason, str):
            raise Refusal("A `Verdict` takes a `Score` for `score` and text for `reason`.")
        if not is_score(self.threshold) or not is_score(self.tolerance):
            raise Refusal("A `Verdict` takes numbers from 0 to 1 for `threshold` and `tolerance`.")
        value = self.score.score
        implied = "error" if value is None else status_of(value, self.threshold)
        if self.status != implied:
            raise Refusal(
                f"A score of {value} against a threshold of {self.threshold} is `{implied}`, "
                f"not `{self.status}`. Build verdicts with `_graded`, `_binary` or `_error`."
            )

    @property
    def name(self) -> str:
        return self.score.name

    @property
    def passed(self) -> bool:
        return self.status == "pass"
