"""Reads the replies of Anthropic's Messages API, for providers and HTTP targets."""

from collections.abc import Mapping
from typing import Any

from digline.run.usage import read_anthropic_usage
from digline.targets.model_caller import Completion, Finish, make_tool_call

# The stop reasons that Anthropic's Messages API and Bedrock's Converse API share.
STOP_REASONS: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_use",
}

_FINISHES: dict[str, Finish] = {**STOP_REASONS, "refusal": "filtered"}


def read_message(data: Mapping[str, Any]) -> Completion:
    blocks, stop = data["content"], data.get("stop_reason")
    calls = [block for block in blocks if block["type"] in ("tool_use", "server_tool_use", "mcp_tool_use")]
    return Completion(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        read_anthropic_usage(data.get("usage") or {}),
        finish=_FINISHES.get(stop, "other") if stop else None,
        finish_reason=stop,
        tool_calls=[make_tool_call(call.get("name"), call.get("input")) for call in calls],
        model=data.get("model"),
        fault="it could not hold the reply to the schema" if stop == "schema_enforcement_failed" else None,
    )
