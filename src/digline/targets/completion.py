"""A question for a model and its answer, in the one shape that every provider maps to."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from digline.core.fields import Mismatch, Takes, conform
from digline.core.values import Message, Usage
from digline.core.wording import suggestion
from digline.run.tool_calls import ToolCall
from digline.targets.plain import read_json_table

Finish = Literal["stop", "length", "tool_use", "filtered", "other"]
ToolChoice = Literal["auto", "required"]

_TOOL_KEYS = ("name", "description", "parameters")


def _read_tool(value: object) -> dict[str, Any]:
    tool = read_json_table(value)
    for key in tool:
        if key not in _TOOL_KEYS:
            raise Mismatch(f"a tool with the key `{key}` ({suggestion(key, _TOOL_KEYS).rstrip('.')})")
    if not isinstance(tool.get("name"), str) or not tool["name"]:
        raise Mismatch("a tool with no `name`")
    tool.setdefault("parameters", {"type": "object", "properties": {}})
    if not isinstance(tool["parameters"], dict) or not isinstance(tool.get("description", ""), str):
        raise Mismatch(f"the tool `{tool['name']}`, whose `description` or `parameters` has another type")
    return tool


Tool = Annotated[
    Mapping[str, Any],
    Takes(
        "a table with a `name`, a `description` and `parameters` as a JSON Schema",
        _read_tool,
        {
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {"type": "string"},
                "description": {"type": "string"},
                "parameters": {"type": "object"},
            },
            "additionalProperties": False,
        },
    ),
]


@dataclass(frozen=True, slots=True)
class ModelRequest:
    messages: Sequence[Message]
    """From the user and the assistant in turn, ending with the user."""
    _: KW_ONLY
    system: str | None = None
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    tools: Sequence[Mapping[str, Any]] = ()
    tool_choice: ToolChoice | None = None
    response_schema: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    usage: Usage | None = None
    """None when the provider gave no counts. The call then has no cost, rather than a cost of zero."""
    _: KW_ONLY
    finish: Finish | None = None
    tool_calls: Sequence[ToolCall] | None = None
    model: str | None = None
    """The model that the provider says answered."""
    fault: str | None = None
    """Why the provider disowns this reply, though it was billed."""

    def __post_init__(self) -> None:
        conform(self)
