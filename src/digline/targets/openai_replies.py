"""Reads the replies of OpenAI's Chat Completions and Responses APIs, for providers and HTTP targets."""

from collections.abc import Mapping
from typing import Any

from digline.run.usage import read_chat_usage, read_responses_usage
from digline.targets.http_reply import excerpt
from digline.targets.model_caller import Completion, Finish, make_tool_call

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
        read_chat_usage(data.get("usage") or {}),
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
        read_responses_usage(data.get("usage") or {}),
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
