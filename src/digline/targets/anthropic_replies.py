"""Reads the replies of Anthropic's Messages API, for providers and HTTP targets."""

from collections.abc import Mapping
from typing import Any

from digline.run.response import make_tool_call
from digline.run.usage import read_anthropic_usage
from digline.targets.model import SEVERAL_REPLIES, Completion, StreamJoiner, read_finish

_TOOL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
# With the results and listings of tools, these are the blocks that are known to be no call.
_OTHER_BLOCKS = ("thinking", "redacted_thinking", "compaction", "container_upload", "fallback")


def read_message(data: Mapping[str, Any]) -> Completion:
    text = ""
    calls = []
    are_calls_known = True
    for block in data["content"]:
        kind = block["type"]
        if kind == "text":
            text += block["text"]
        elif kind in _TOOL_BLOCKS:
            calls.append(make_tool_call(block.get("name"), block.get("input")))
        elif kind not in _OTHER_BLOCKS and not kind.endswith(("tool_result", "tool_listing")):
            are_calls_known = False
    return Completion(
        text,
        read_anthropic_usage(data.get("usage") or {}),
        finish=read_finish(data.get("stop_reason")),
        finish_reason=data.get("stop_reason"),
        tool_calls=calls if are_calls_known else None,
        model=data.get("model"),
    )


class Joiner(StreamJoiner):
    END = "`message_stop`"

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._has_output_count = False
        self._blocks: dict[int, Mapping[str, Any]] = {}
        self._pieces: dict[int, list[str]] = {}

    def add(self, event: Mapping[str, Any]) -> bool:
        match event.get("type"):
            case "message_start" if self._message:
                self.fault = SEVERAL_REPLIES
            case "message_start":
                self._update(event["message"], event["message"].get("usage"))
            case "content_block_start":
                block = event["content_block"]
                self._blocks[event["index"]] = block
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
                if not self._has_output_count:  # The count in `message_start` is only a placeholder.
                    self._usage.clear()
        return False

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
