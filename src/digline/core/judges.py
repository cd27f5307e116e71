"""What a judge is: a function from one prompt to a reply."""

from collections.abc import Awaitable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, Protocol

from digline.core.digest import callable_name, digest
from digline.core.errors import Problem, Refusal
from digline.core.fields import Count, NotNegative, conform, only
from digline.core.values import Usage
from digline.core.verdict import is_score

Reason = Annotated[str, only("text that says why", lambda value: isinstance(value, str) and value.strip())]


@dataclass(frozen=True, slots=True)
class JudgeReply:
    score: Annotated[float, only("a number from 0 to 1", is_score)]
    reason: Reason
    _: KW_ONLY
    cost_usd: NotNegative | None = None
    usage: Usage | None = None

    def __post_init__(self) -> None:
        conform(self)


@dataclass(frozen=True, slots=True)
class ClaimReply:
    supported: Count
    total: Count
    reason: Reason
    _: KW_ONLY
    cost_usd: NotNegative | None = None
    usage: Usage | None = None

    def __post_init__(self) -> None:
        conform(self)
        if self.supported > self.total:
            message = f"`supported` is {self.supported}, more than the `total` of {self.total} claims."
            raise Refusal(Problem(message, "supported"), subject="ClaimReply")


class Judge(Protocol):
    def __call__(self, prompt: str, /) -> JudgeReply | Awaitable[JudgeReply]: ...


class ClaimJudge(Protocol):
    def __call__(self, prompt: str, /) -> ClaimReply | Awaitable[ClaimReply]: ...


def coordinate_of(judge: object) -> str | None:
    """A provider judge's `provider/model`. Any other judge has none."""
    coordinate = getattr(judge, "coordinate", None)
    return coordinate if isinstance(coordinate, str) else None


def settings_of(judge: object) -> Mapping[str, Any]:
    """All else that shapes a provider judge's replies: its `config`, which holds no secret."""
    config = getattr(judge, "config", None) if coordinate_of(judge) else None
    return config if isinstance(config, Mapping) else {}


def judge_label(judge: object) -> str:
    """Returns a text that tells one judge from another, as far as that can be seen from outside."""
    coordinate = coordinate_of(judge)
    if coordinate is None:
        model = judge.keywords.get("model") if isinstance(judge, partial) else getattr(judge, "model", None)
        return f"{callable_name(judge)}({model})" if isinstance(model, str) else callable_name(judge)
    settings = settings_of(judge)
    return f"{coordinate} #{digest(settings)[:8]}" if settings else coordinate
