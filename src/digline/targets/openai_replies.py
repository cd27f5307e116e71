"""Reads the replies of OpenAI's Chat Completions and Responses APIs, for providers and HTTP targets."""

import json
from collections.abc import Mapping
from typing import Any

from digline.run.usage import read_chat_usage, read_responses_usage
from digline.targets.http_errors import excerpt
from digline.targets.model import Completion, Finish, SeveralReplies, make_tool_call, translate_finish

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


def read_reply(data: Mapping[str, Any]) -> Completion:
    """Reads a reply of either API."""
    if "choices" in data:
        return read_chat_completion(data)
    return read_responses_completion(data)


def read_chat_completion(data: Mapping[str, Any]) -> Completion:
    choice = data["choices"][0]
    message = choice["message"]
    reason = choice.get("finish_reason")
    calls = []
    for call in message.get("tool_calls") or ():
        calls.append(_read_function_call(call.get("function") or call["custom"]))
    if not calls and message.get("function_call"):
        calls.append(_read_function_call(message["function_call"]))
    return Completion(
        _read_content(message.get("content")) or message.get("refusal") or "",
        read_chat_usage(data.get("usage") or {}),
        finish=_read_finish(reason, refused=bool(message.get("refusal")), called=bool(calls)),
        finish_reason=reason,
        tool_calls=calls,
        model=data.get("model"),
        fault="it ended in an error" if reason == "error" else None,
    )


def read_responses_completion(data: Mapping[str, Any]) -> Completion:
    messages = []
    calls = []
    for item in data["output"]:
        if item["type"] == "message":
            messages.append(item)
        elif item["type"] in ("function_call", "custom_tool_call"):
            calls.append(_read_function_call(item))
    text, refusal = _join_answer(messages)
    status = data.get("status")
    reason = (data.get("incomplete_details") or {}).get("reason") or status
    detail = excerpt((data.get("error") or {}).get("message") or "no reason given")
    fault = None
    if status not in (None, "completed", "incomplete"):
        fault = f"its status is `{status}` ({detail})"
    return Completion(
        text or refusal,
        read_responses_usage(data.get("usage") or {}),
        finish=_read_finish(reason, refused=bool(refusal), called=bool(calls)),
        finish_reason=reason,
        tool_calls=calls,
        model=data.get("model"),
        fault=fault,
    )


def _join_answer(messages: list[Any]) -> tuple[str, str]:
    """Returns the text and the refusal in the messages of a Responses reply."""
    # Commentary is what the model says on its way to the answer. Before a tool call, it is all there is.
    answers = [message for message in messages if message.get("phase") != "commentary"]
    text = refusal = ""
    for message in answers or messages:
        for part in message["content"]:
            if part["type"] == "output_text":
                text += part["text"]
            elif part["type"] == "refusal":
                refusal += part["refusal"]
    return text, refusal


def _read_content(content: Any) -> Any:
    if isinstance(content, list):  # Some compatible services answer in parts.
        return "".join(part["text"] for part in content if part["type"] == "text")
    return content


def _read_function_call(call: Mapping[str, Any]) -> dict[str, Any]:
    return make_tool_call(call.get("name"), call.get("arguments", call.get("input")))


def _read_finish(reason: str | None, *, refused: bool, called: bool) -> Finish | None:
    finish = translate_finish(reason, _FINISHES)
    if refused:
        return "filtered"
    if called and finish in ("stop", None):
        return "tool_use"
    return finish


def _find_first_choice(event: Mapping[str, Any]) -> Any:
    for choice in event.get("choices") or ():
        if not choice.get("index"):
            return choice
    return {}


class StreamJoiner:
    """Builds, from the events of either API, the reply that it would have sent whole."""

    END = "a last `finish_reason` or `response.completed`"

    def __init__(self) -> None:
        self.has_ended = False
        self._response: Mapping[str, Any] | None = None
        """The whole reply, which the Responses API sends last. The rest is for Chat Completions."""
        self._chat: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {"content": [], "refusal": []}
        self._finish: str | None = None
        self._has_given_finish = False
        self._calls: list[dict[str, Any]] = []

    def add(self, event: Mapping[str, Any]) -> bool:
        """Takes the next event, and tells whether it holds a piece of the output."""
        if str(event.get("type")).startswith("response."):
            return self._add_responses_event(event)
        choice = _find_first_choice(event)
        has_output = self._add_delta(choice.get("delta") or {})
        if has_output and self._finish and "usage" in self._chat and event.get("id") != self._chat.get("id"):
            raise SeveralReplies  # Its counts would replace those of the first, and hide that cost.
        if has_output and event.get("id"):
            self._chat["id"] = event["id"]
        for key in ("model", "usage"):
            if event.get(key):
                self._chat[key] = event[key]
        if has_output or choice.get("finish_reason"):
            # An agent may go on after a round of tool calls, so an earlier finish reason ends nothing.
            self._finish = choice.get("finish_reason")
            self.has_ended = bool(self._finish)
            self._has_given_finish |= self.has_ended
        return has_output

    def add_done(self) -> None:
        """Takes `[DONE]` for the end only where nothing says otherwise: many send it after a failure too."""
        if self._has_given_finish:
            return
        for call in self._calls:
            arguments = make_tool_call(None, "".join(call["arguments"]))["arguments"]
            if isinstance(arguments, str):
                return  # They are no whole JSON object yet.
        if self._calls or any(self._texts.values()):
            self.has_ended = True

    def _add_responses_event(self, event: Mapping[str, Any]) -> bool:
        if event["type"] in _RESPONSE_ENDS:
            self._response = event["response"]
            self.has_ended = True
        elif event["type"] == "response.created" and self._response:
            raise SeveralReplies
        return event["type"] in _RESPONSE_PIECES and bool(event.get("delta"))

    def _add_delta(self, delta: Mapping[str, Any]) -> bool:
        has_text = False
        for key, pieces in self._texts.items():
            if text := _read_content(delta.get(key)):
                pieces.append(text)
                has_text = True
        fragments = delta.get("tool_calls") or []
        if not fragments and delta.get("function_call"):
            fragments = [{"function": delta["function_call"]}]
        for fragment in fragments:
            self._add_call_fragment(fragment)
        return has_text or bool(fragments)

    def _add_call_fragment(self, fragment: Mapping[str, Any]) -> None:
        index = fragment.get("index")
        call_id = fragment.get("id")
        part = fragment.get("function") or fragment.get("custom") or {}
        call = self._find_last_call(index)
        # Some services give every call the same index, or none. A new id or a new round tells them apart.
        is_new_round = self._finish is not None and part.get("name")
        if call is None or is_new_round or (call_id and call["id"] not in (None, call_id)):
            call = {"index": index, "id": None, "name": "", "arguments": []}
            self._calls.append(call)
        call["id"] = call_id or call["id"]
        if part.get("name") != call["name"]:  # Some repeat the whole name in each fragment.
            call["name"] += part.get("name") or ""
        arguments = part.get("arguments", part.get("input")) or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call["arguments"].append(arguments)

    def _find_last_call(self, index: int | None) -> Any:
        for call in reversed(self._calls):
            if index in (None, call["index"]):
                return call
        return None

    def build_reply(self) -> Mapping[str, Any]:
        calls = [{"function": {**call, "arguments": "".join(call["arguments"])}} for call in self._calls]
        message = {key: "".join(pieces) for key, pieces in self._texts.items()}
        choice = {"message": {**message, "tool_calls": calls}, "finish_reason": self._finish}
        return self._response or {**self._chat, "choices": [choice]}
