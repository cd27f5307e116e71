"""Reads the replies of OpenAI's Chat Completions and Responses APIs, for providers and HTTP targets."""

import json
from collections.abc import Mapping
from typing import Any

from digline.run.usage import read_chat_usage, read_responses_usage
from digline.targets.http_errors import excerpt
from digline.targets.model import Completion, Finish, SeveralReplies, make_tool_call

_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "completed": "stop",
    "length": "length",
    "max_output_tokens": "length",
    "content_filter": "filtered",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
}

_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")
_RESPONSE_PIECES = (
    "response.output_text.delta",
    "response.refusal.delta",
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
)


def read_chat_completion(data: Mapping[str, Any]) -> Completion:
    choice = data["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    calls = [call.get("function") or call["custom"] for call in message.get("tool_calls") or ()]
    calls = calls or [call for call in [message.get("function_call")] if call]
    return Completion(
        _read_content(message.get("content")) or message.get("refusal") or "",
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


def _read_content(content: Any) -> Any:
    if isinstance(content, list):  # Some compatible services answer in parts.
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content


def _read_tool_call(call: Mapping[str, Any]) -> dict[str, Any]:
    return make_tool_call(call.get("name"), call.get("arguments", call.get("input")))


def _read_finish(reason: str | None, *, refused: bool, called: bool) -> Finish | None:
    finish = _FINISHES.get(reason, "other") if reason else None
    if refused:
        return "filtered"
    return "tool_use" if called and finish in ("stop", None) else finish


def read_reply(data: Mapping[str, Any]) -> Completion:
    """Reads a reply of either API."""
    return read_chat_completion(data) if "choices" in data else read_responses_completion(data)


class StreamJoiner:
    """Builds, from the events of either API, the reply that it would have sent whole."""

    END = "a last `finish_reason` or `response.completed`"

    def __init__(self) -> None:
        self.has_ended = False
        self._response: Mapping[str, Any] | None = None
        self._chat: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {"content": [], "refusal": []}
        self._finish: str | None = None
        self._gives_finish = False
        self._calls: list[dict[str, Any]] = []

    def add(self, event: Mapping[str, Any]) -> bool:
        """Takes the next event, and tells whether it holds a piece of the output."""
        if str(event.get("type")).startswith("response."):
            return self._add_responses_event(event)
        choice: Any = next((each for each in event.get("choices") or () if not each.get("index")), {})
        has_output = self._add_delta(choice.get("delta") or {})
        if has_output and self._finish and "usage" in self._chat and event.get("id") != self._chat.get("id"):
            raise SeveralReplies  # Its counts would replace those of the first, and hide that cost.
        kept = ("id", "model", "usage") if has_output else ("model", "usage")
        self._chat |= {key: event[key] for key in kept if event.get(key)}
        if has_output or choice.get("finish_reason"):
            # An agent may go on after a round of tool calls, so an earlier finish reason ends nothing.
            self._finish = choice.get("finish_reason")
            self.has_ended = bool(self._finish)
            self._gives_finish |= self.has_ended
        return has_output

    def add_done(self) -> None:
        """Takes `[DONE]` for the end only where nothing says otherwise: many send it after a failure too."""
        calls = (make_tool_call(None, "".join(call["arguments"])) for call in self._calls)
        if not (self._gives_finish or any(isinstance(call["arguments"], str) for call in calls)):
            self.has_ended = self.has_ended or bool(self._calls or any(self._texts.values()))

    def _add_responses_event(self, event: Mapping[str, Any]) -> bool:
        if event["type"] in _RESPONSE_ENDS:
            self._response, self.has_ended = event["response"], True
        elif event["type"] == "response.created" and self._response:
            raise SeveralReplies
        return event["type"] in _RESPONSE_PIECES and bool(event.get("delta"))

    def _add_delta(self, delta: Mapping[str, Any]) -> bool:
        texts = {key: text for key in self._texts if (text := _read_content(delta.get(key)))}
        for key, text in texts.items():
            self._texts[key].append(text)
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        fragments = delta.get("tool_calls") or legacy
        for fragment in fragments:
            self._add_call_fragment(fragment)
        return bool(texts or fragments)

    def _add_call_fragment(self, fragment: Mapping[str, Any]) -> None:
        index, call_id = fragment.get("index"), fragment.get("id")
        call = next((each for each in reversed(self._calls) if index in (None, each["index"])), None)
        part = fragment.get("function") or fragment.get("custom") or {}
        # Some services give every call the same index, or none. A new id or a new round tells them apart.
        is_new_round = self._finish is not None and part.get("name")
        if call is None or is_new_round or (call_id and call["id"] not in (None, call_id)):
            self._calls.append(call := {"index": index, "id": None, "name": "", "arguments": []})
        call["id"] = call_id or call["id"]
        if part.get("name") != call["name"]:  # Some repeat the whole name in each fragment.
            call["name"] += part.get("name") or ""
        arguments = part.get("arguments", part.get("input")) or ""
        call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def build_reply(self) -> Mapping[str, Any]:
        calls = [{"function": {**call, "arguments": "".join(call["arguments"])}} for call in self._calls]
        message = {key: "".join(pieces) for key, pieces in self._texts.items()}
        choice = {"message": {**message, "tool_calls": calls}, "finish_reason": self._finish}
        return self._response or {**self._chat, "choices": [choice]}
