"""Reads the replies of Anthropic's Messages API, for providers and HTTP targets."""

from collections.abc import Mapping
from typing import Any

from digline.run.usage import read_anthropic_usage
from digline.targets.model import Completion, Finish, SeveralReplies, make_tool_call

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


class StreamJoiner:
    """Builds, from a stream's events, the message that the API would have sent whole."""

    END = "`message_stop`"

    def __init__(self) -> None:
        self.has_ended = False
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._has_output_count = False
        self._blocks: dict[int, Mapping[str, Any]] = {}
        self._pieces: dict[int, list[str]] = {}

    def add(self, event: Mapping[str, Any]) -> bool:
        """Takes the next event, and tells whether it holds a piece of the output."""
        match event.get("type"):
            case "message_start":
                if self._message:
                    raise SeveralReplies
                self._update(event["message"], event["message"].get("usage"))
            case "content_block_start":
                block = self._blocks[event["index"]] = event["content_block"]
                self._pieces[event["index"]] = [block.get("text") or ""]
                return bool(block.get("text") or block.get("name"))
            case "content_block_delta":
                piece = event["delta"].get("text") or event["delta"].get("partial_json") or ""
                self._pieces[event["index"]].append(piece)
                return bool(piece)
            case "message_delta":
                self._update(event["delta"], event.get("usage"))
                self._has_output_count |= "output_tokens" in (event.get("usage") or {})
            case "message_stop":
                self.has_ended = True
                if not self._has_output_count:  # That of `message_start` is only a placeholder.
                    self._usage.clear()
        return False

    def add_done(self) -> None:
        """`[DONE]` is no part of this protocol, and ends nothing."""

    def _update(self, fields: Mapping[str, Any], counts: Mapping[str, Any] | None) -> None:
        self._message |= fields
        # The counts are running totals, and null stands for one that has not changed.
        self._usage |= {key: count for key, count in (counts or {}).items() if count is not None}

    def build_reply(self) -> Mapping[str, Any]:
        content = []
        for index, block in self._blocks.items():
            joined = "".join(self._pieces[index])
            content.append({**block, "text": joined, "input": joined or block.get("input") or {}})
        return {**self._message, "content": content, "usage": {"output_tokens": 0, **self._usage}}
