"""Reads the replies of OpenAI's two APIs."""

from collections.abc import Mapping
from typing import Any

from digline.core.values import Usage
from digline.providers.wire import tool_call, usage_of
from digline.targets.completion import Completion, Finish
from digline.targets.reply import excerpt

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "completed": "stop",
    "length": "length",
    "max_output_tokens": "length",
    "content_filter": "filtered",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
}


def from_chat(reply: Mapping[str, Any]) -> Completion:
    choice = reply["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    calls = [call.get("function") or call["custom"] for call in message.get("tool_calls") or ()]
    calls = calls or [call for call in [message.get("function_call")] if call]
    content = message.get("content") or ""
    if isinstance(content, list):  # Some compatible services answer in parts.
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return Completion(
        content or message.get("refusal") or "",
        _usage(reply.get("usage") or {}, "prompt_tokens", "completion_tokens"),
        finish=_finish(reason, refused=bool(message.get("refusal")), called=bool(calls)),
        tool_calls=[_call(call) for call in calls],
        model=reply.get("model"),
        fault="it ended in an error" if reason == "error" else None,
    )


def from_responses(reply: Mapping[str, Any]) -> Completion:
    items, status = reply["output"], reply.get("status")
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    calls = [item for item in items if item["type"] in ("function_call", "custom_tool_call")]
    reason = (reply.get("incomplete_details") or {}).get("reason") or status
    detail = excerpt((reply.get("error") or {}).get("message") or "no reason given")
    return Completion(
        text or refusal,
        _usage(reply.get("usage") or {}, "input_tokens", "output_tokens"),
        finish=_finish(reason, refused=bool(refusal), called=bool(calls)),
        tool_calls=[_call(call) for call in calls],
        model=reply.get("model"),
        fault=None if status in (None, "completed", "incomplete") else f"its status is `{status}` ({detail})",
    )


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    return tool_call(call.get("name"), call.get("arguments", call.get("input")))


def _finish(reason: str | None, *, refused: bool, called: bool) -> Finish | None:
    finish = _FINISHES.get(reason, "other") if reason else None
    if refused:
        return "filtered"
    return "tool_use" if called and finish in ("stop", None) else finish


def _usage(counts: Mapping[str, Any], prompt_key: str, output_key: str) -> Usage | None:
    """Cached tokens are part of the prompt's count here, so they are taken out of it."""
    prompt, output = counts.get(prompt_key), counts.get(output_key)
    if not isinstance(prompt, int) or not isinstance(output, int):
        return None
    cache = counts.get(f"{prompt_key}_details") or {}
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    thinking = (counts.get(f"{output_key}_details") or {}).get("reasoning_tokens")
    # Some compatible services count reasoning on top of the output, which the total gives away.
    if thinking and (thinking > output or counts.get("total_tokens") == prompt + output + thinking):
        output += thinking
    return usage_of(prompt - read - written, output, read, written, thinking)
