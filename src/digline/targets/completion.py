"""A request to a model and its completion, in the one shape that every provider maps to.

The functions at the end build a `Completion` from a vendor's JSON. They need no SDK.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from digline.core.errors import CallError, Refusal
from digline.core.fields import Mismatch, Takes, conform
from digline.core.values import Message, Usage
from digline.core.wording import suggestion
from digline.run.tool_calls import ToolCall
from digline.targets.http_reply import HttpReply
from digline.targets.templates import read_json_table

Finish = Literal["stop", "length", "tool_use", "filtered", "other"]
ToolChoice = Literal["auto", "required"]

# The stop reasons that Anthropic's Messages API and Bedrock's Converse API share.
STOP_REASONS: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_use",
}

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
    """What a provider's `complete` is asked to send."""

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
    """What a provider's `complete` returns. None means that the provider did not report it."""

    text: str
    usage: Usage | None = None
    """None when the provider gave no counts. The call then has no cost, rather than a cost of zero."""
    _: KW_ONLY
    finish: Finish | None = None
    tool_calls: Sequence[ToolCall] | None = None
    model: str | None = None
    """The model that the provider says answered."""
    fault: str | None = None
    """Why the provider says that this reply is unusable, though it was billed."""

    def __post_init__(self) -> None:
        conform(self)


CompletionReader = Callable[[Mapping[str, Any]], Completion]


def read_completion(data: Any, read: CompletionReader, reply: HttpReply) -> Completion:
    """Applies a vendor's reader to `data`, and raises an error that quotes `reply` if it does not fit.

    SDKs validate nothing in a reply with status 200, and a gateway may have put anything there.
    """
    try:
        return read(data)
    except (LookupError, TypeError, AttributeError, Refusal):
        raise CallError(reply.describe("something that is not a model's reply")) from None


def make_tool_call(name: object, arguments: Any) -> dict[str, Any]:
    """Builds a tool call. Arguments that are no JSON object stay as text, for a check to report."""
    if isinstance(arguments, str):
        try:
            decoded = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            decoded = None
        arguments = decoded if isinstance(decoded, dict) else arguments
    return {"tool": name or None, "arguments": arguments, "result_absence": "not_reported"}


def make_usage(uncached: Any, output: Any, read: Any, written: Any, thinking: Any = None) -> Usage | None:
    """Builds a `Usage`, or returns None if the counts are missing, all zero or invalid.

    `uncached` is the input tokens that were neither read from the cache nor written to it.
    """
    try:
        usage = Usage(uncached, output, read or 0, written or 0, thinking)
    except Refusal:
        return None
    return usage if usage.total_tokens else None
