"""What a target gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any

from digline.core.errors import Refusal
from digline.core.fields import Mismatch, Takes, conform, parameters
from digline.core.values import Usage
from digline.run.tool_calls import ToolCall


def _read_passage(value: object) -> dict[str, str]:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, Mapping):
        raise Mismatch
    passage = {key: value[key] for key in ("id", "text") if key in value}
    if not passage or not all(isinstance(each, str) for each in passage.values()):
        raise Mismatch("a table whose `id` and `text` are missing or are not text")
    return passage


Passage = Annotated[
    str | Mapping[str, Any], Takes("text, or a table with an `id`, a `text` or both", _read_passage)
]


@dataclass(frozen=True, slots=True)
class Response:
    """An answer. A bad output, cost or latency is an error only for the checks that read it."""

    output: Any
    input: str | None = None
    cost_usd: Annotated[float | None, Takes("anything", lambda value: value)] = None
    latency_ms: Annotated[float | None, Takes("anything", lambda value: value)] = None
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    context: Sequence[Passage] | None = None
    """What was retrieved, best first. None means not reported; an empty list means nothing."""
    tool_calls: Sequence[ToolCall] | None = None
    """The calls made, in order. None means not reported; an empty list means none."""

    def __post_init__(self) -> None:
        conform(self, parameters(Response))
        for key in ("context", "tool_calls"):
            if key in self.metadata and getattr(self, key) is not None:
                raise Refusal(
                    f"`{key}` is given twice, once in `metadata`. Keep the parameter.", subject="Response"
                )


def reported(response: Response) -> dict[str, Any]:
    """The response's metadata as checks see it, with its passages and tool calls put in."""
    metadata = dict(response.metadata)
    if response.context is not None:
        metadata["context"] = list(response.context)
    if response.tool_calls is not None:
        metadata["tool_calls"] = list(response.tool_calls)
    calls = metadata.get("tool_calls")
    if isinstance(calls, list | tuple) and all(isinstance(call, Mapping) for call in calls):
        metadata.setdefault("tools", [call.get("tool") for call in calls])
    return metadata
