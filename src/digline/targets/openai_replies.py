"""Reads the replies of OpenAI's Chat Completions and Responses APIs, for providers and HTTP targets."""

from collections.abc import Mapping
from typing import Any

from digline.core.values import Usage
from digline.targets.http_reply import excerpt
from digline.targets.model_caller import Completion, Finish, make_tool_call, make_usage

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "completed": "stop",
    "length": "length",
    "max_output_tokens": "length",
    "content_filter": "filtered",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
}


def read_chat_completion(data: Mapping[str, Any]) -> Completion:
    choice = data["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    calls = [call.get("function") or call["custom"] for call in message.get("tool_calls") or ()]
    calls = calls or [call for call in [message.get("function_call")] if call]
    content = message.get("content") or ""
    if isinstance(content, list):  # Some compatible services answer in parts.
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return Completion(
        content or message.get("refusal") or "",
        _read_usage(data.get("usage") or {}, "prompt_tokens", "completion_tokens"),
        finish=_read_finish(reason, refused=bool(message.get("refusal")), called=bool(calls)),
        finish_reason=reason,
        tool_calls=[_read_tool_call(call) for call in calls],
        model=data.get("model"),
        fault="it ended in an error" if reason == "error" else None,
    )


def read_responses_completion(data: Mapping[str, Any]) -> Completion:
    items, status = data["output"], data.get("status")
    messages = [item for item in items if item["type"] == "message"]
    # Commentary is what the model says on its way to the answer. Before a tool call, it is all there is.
    answers = [message for message in messages if message.get("phase") != "commentary"] or messages
    parts = [part for message in answers for part in message["content"]]
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    calls = [item for item in items if item["type"] in ("function_call", "custom_tool_call")]
    reason = (data.get("incomplete_details") or {}).get("reason") or status
    detail = excerpt((data.get("error") or {}).get("message") or "no reason given")
    return Completion(
        text or refusal,
        _read_usage(data.get("usage") or {}, "input_tokens", "output_tokens"),
        finish=_read_finish(reason, refused=bool(refusal), called=bool(calls)),
        finish_reason=reason,
        tool_calls=[_read_tool_call(call) for call in calls],
        model=data.get("model"),
        fault=None if status in (None, "completed", "incomplete") else f"its status is `{status}` ({detail})",
    )


def _read_tool_call(call: Mapping[str, Any]) -> dict[str, Any]:
    return make_tool_call(call.get("name"), call.get("arguments", call.get("input")))


def _read_finish(reason: str | None, *, refused: bool, called: bool) -> Finish | None:
    finish = _FINISHES.get(reason, "other") if reason else None
    if refused:
        return "filtered"
    return "tool_use" if called and finish in ("stop", None) else finish


def _read_usage(counts: Mapping[str, Any], prompt_key: str, output_key: str) -> Usage | None:
    """Reads the token counts. In these APIs the prompt's count includes cached tokens, so subtract them."""
    prompt, output = counts.get(prompt_key), counts.get(output_key)
    if not isinstance(prompt, int) or not isinstance(output, int):
        return None
    cache = counts.get(f"{prompt_key}_details") or {}
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    thinking = (counts.get(f"{output_key}_details") or {}).get("reasoning_tokens")
    # Some compatible services count reasoning on top of the output. Gemini shows it in the total alone.
    if thinking and thinking > output:
        output += thinking
    if isinstance(total := counts.get("total_tokens"), int):
        output = max(output, total - prompt)
    return make_usage(prompt - read - written, output, read, written, thinking)
