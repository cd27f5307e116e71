"""Reads the replies of OpenAI's Chat Completions and Responses APIs, for providers and HTTP targets."""

import json
from collections.abc import Mapping
from typing import Any

from digline.run.response import make_tool_call
from digline.run.usage import add_billing, read_chat_usage, read_responses_usage
from digline.targets.http_errors import excerpt
from digline.targets.model import (
    SEVERAL_REPLIES,
    Completion,
    Finish,
    StreamJoiner,
    read_finish,
)

_RESPONSE_ENDS = ("response.completed", "response.incomplete", "response.failed")
_RESPONSE_PIECES = {
    "response.output_text.delta": ("message", "text"),
    "response.refusal.delta": ("message", "refusal"),
    "response.function_call_arguments.delta": ("function_call", "arguments"),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input"),
}
"""For each event that holds a piece of the output: the type of its item, and the key that it adds to."""

_FUNCTION_CALLS = ("function_call", "custom_tool_call")
_NAMED_CALLS = (*_FUNCTION_CALLS, "mcp_call", "mcp_approval_request")
# The service's own tools. An item of the type `shell_call` is a call to `shell`.
_BUILT_IN_TOOLS = (
    "apply_patch", "clock", "code_interpreter", "computer", "file_search", "image_generation", "local_shell",
    "shell", "tool_search", "video_metadata", "video_read", "web_search",
)  # fmt: skip
# With the outputs of tools, these are the items that are known to be no call.
_OTHER_ITEMS = ("reasoning", "compaction", "additional_tools", "mcp_list_tools", "mcp_approval_response")


def read_reply(data: Mapping[str, Any]) -> Completion:
    """Reads a reply of either API."""
    if "choices" in data:
        return read_chat_completion(data)
    return read_responses_completion(data)


def read_chat_completion(data: Mapping[str, Any]) -> Completion:
    choice = data["choices"][0]
    reason = choice.get("finish_reason")
    if read_finish(reason) == "filtered":
        choice = {"message": {}, **choice}  # Gemini then sends none.
    message = choice["message"]
    calls = []
    for call in message.get("tool_calls") or ():
        calls.append(_read_function_call(call.get("function") or call["custom"]))
    if not calls and message.get("function_call"):
        calls.append(_read_function_call(message["function_call"]))
    spoken = (message.get("audio") or {}).get("transcript")
    return Completion(
        _read_content(message.get("content")) or spoken or message.get("refusal") or "",
        add_billing(read_chat_usage(data.get("usage") or {}), tier=data.get("service_tier")),
        finish=_read_finish(reason, refused=bool(message.get("refusal")), called=bool(calls)),
        finish_reason=reason,
        tool_calls=calls,
        model=data.get("model"),
        fault=f"it reports an error, `{excerpt(str(choice['error']))}`" if choice.get("error") else None,
    )


def read_responses_completion(data: Mapping[str, Any]) -> Completion:
    messages = []
    calls = []
    are_calls_known = True
    for item in data["output"]:
        if item["type"] == "message":
            messages.append(item)
        elif call := _read_call_item(item):
            calls.append(call)
        elif item["type"] not in _OTHER_ITEMS and not item["type"].endswith("_output"):
            are_calls_known = False
    awaits_tool = any(item["type"] in _FUNCTION_CALLS for item in data["output"])
    text, refusal = _join_answer(messages)
    status = data.get("status")
    reason = (data.get("incomplete_details") or {}).get("reason") or status
    detail = excerpt((data.get("error") or {}).get("message") or "no reason given")
    fault = None
    if status not in (None, "completed", "incomplete"):
        fault = f"its status is `{status}` ({detail})"
    elif status != "incomplete" and messages and messages[-1].get("status") not in (None, "completed"):
        fault = f"its message's status is `{excerpt(str(messages[-1]['status']))}`"
    return Completion(
        text or refusal,
        add_billing(read_responses_usage(data.get("usage") or {}), tier=data.get("service_tier")),
        finish=_read_finish(reason, refused=bool(refusal), called=awaits_tool),
        finish_reason=reason,
        tool_calls=calls if are_calls_known else None,
        model=data.get("model"),
        fault=fault,
    )


def _read_call_item(item: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the call that an item of a Responses reply is, or None."""
    tool, _, suffix = item["type"].rpartition("_")
    if item["type"] in _NAMED_CALLS:
        call = _read_function_call(item)
    elif suffix == "call" and tool in _BUILT_IN_TOOLS:
        call = make_tool_call(tool, item.get("action") or item.get("operation") or item.get("arguments"))
    else:
        return None
    if item.get("status") == "failed" or item.get("error"):
        call["status"] = "error"
    return call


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


def _read_finish(reason: str | None, *, refused: bool, called: bool) -> Finish:
    finish = read_finish(reason)
    if refused and finish != "other":
        return "filtered"
    if called and finish == "stop":
        return "tool_use"
    return finish


def _differ(one: object, other: object) -> bool:
    """Tells whether two ids are both given, and are not the same."""
    return one is not None and other is not None and one != other


def _starts_another_call(call: Mapping[str, Any], name: str, arguments: str) -> bool:
    """Tells by its content whether a fragment follows a call that is over."""
    if name not in ("", call["name"]) and call["name"]:
        return bool(call["arguments"].strip())
    if call["id"] is None and arguments.lstrip().startswith("{") and call["arguments"].strip():
        return isinstance(make_tool_call(None, call["arguments"])["arguments"], dict)
    return False


class Joiner(StreamJoiner):
    """Joins the events of either API."""

    END = "a last `finish_reason` or `response.completed`"

    def __init__(self) -> None:
        self._response: Mapping[str, Any] | None = None
        """The whole reply, which the Responses API sends last."""
        self._items: list[dict[str, Any]] = []
        """The items that it streamed before. The rest is for Chat Completions."""
        self._chat: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = {"content": [], "refusal": []}
        self._finish: str | None = None
        self._error: object = None
        self._calls: list[dict[str, Any]] = []

    def add(self, event: Mapping[str, Any]) -> bool:
        if str(event.get("type")).startswith("response."):
            return self._add_responses_event(event)
        choice: Any = next((one for one in event.get("choices") or () if not one.get("index")), {})
        self._error = self._error or choice.get("error")
        has_output = self._add_delta(choice.get("delta") or {})
        if has_output and self._finish and "usage" in self._chat and event.get("id") != self._chat.get("id"):
            self.fault = SEVERAL_REPLIES
            return False  # Its counts would replace those of the first, and hide that cost.
        if has_output and event.get("id"):
            self._chat["id"] = event["id"]
        for key in ("model", "usage", "service_tier"):
            if event.get(key):
                self._chat[key] = event[key]
        if has_output or choice.get("finish_reason"):
            # An agent may go on after a round of tool calls, so an earlier finish reason ends nothing.
            self._finish = choice.get("finish_reason")
            self.has_ended = bool(self._finish)
        return has_output

    def _add_responses_event(self, event: Mapping[str, Any]) -> bool:
        if event["type"] in _RESPONSE_ENDS:
            self._response = event["response"]
            self.has_ended = True
        elif event["type"] == "response.created" and self._response:
            self.fault = SEVERAL_REPLIES
        elif event["type"] in ("response.output_item.added", "response.output_item.done"):
            given = {key: value for key, value in event["item"].items() if value and value != "in_progress"}
            self._find_item(given["type"], event).update(given)
        elif event["type"] in _RESPONSE_PIECES and event.get("delta"):
            kind, key = _RESPONSE_PIECES[event["type"]]
            item = self._find_item(kind, event)
            if kind == "message":
                part = {"type": event["type"].split(".")[1], key: event["delta"]}
                item["content"] = [*(item.get("content") or ()), part]
            else:
                item[key] = (item.get(key) or "") + event["delta"]
            return True
        return False

    def _find_item(self, kind: str, event: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the streamed item that an event belongs to, which it may be the first to mention."""
        place = event.get("output_index")
        item_id = event.get("item_id") or event.get("item", {}).get("id")
        same = []
        for item in self._items:
            is_other = _differ(item_id, item["id"]) if place is None else _differ(place, item["output_index"])
            if item["type"] == kind and not is_other:
                same.append(item)
        if same and event["type"] != "response.output_item.added":
            return same[-1]
        self._items.append({"type": kind, "output_index": place, "id": item_id, "content": []})
        return self._items[-1]

    def _fill_in_output(self, response: Mapping[str, Any]) -> Mapping[str, Any]:
        """Some servers end with a reply that lacks what they streamed, in whole or in part."""
        output = []
        for item in response.get("output") or ():
            if item["type"] != "message" or any(_join_answer([item])):
                output.append(item)
        kinds = {item["type"] for item in output}
        return {**response, "output": output + [item for item in self._items if item["type"] not in kinds]}

    def _add_delta(self, delta: Mapping[str, Any]) -> bool:
        has_text = False
        if spoken := (delta.get("audio") or {}).get("transcript"):
            delta = {**delta, "content": delta.get("content") or spoken}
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
        call_id = fragment.get("id") or None
        part = fragment.get("function") or fragment.get("custom") or {}
        name = part.get("name") or ""
        arguments = part.get("arguments", part.get("input")) or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call = next((known for known in reversed(self._calls) if index in (None, known["index"])), None)
        # Some services give every call the same index, or none, and some give no id.
        if call is None or _differ(call_id, call["id"]) or (self._finish is not None and name):
            call = self._start_call(index, name)
        elif _starts_another_call(call, name, arguments):
            call = self._start_call(index, name or call["name"])
        elif name not in ("", call["name"]):  # Some repeat the whole name in each fragment.
            if call["name"] and call["id"] is None:
                self.fault = "its tool calls have no ids, and cannot be told apart"
            call["name"] += name
        call["id"] = call_id or call["id"]
        call["arguments"] += arguments

    def _start_call(self, index: int | None, name: str) -> dict[str, Any]:
        self._calls.append({"index": index, "id": None, "name": name, "arguments": ""})
        return self._calls[-1]

    def build_reply(self) -> Mapping[str, Any]:
        if self._response:
            return self._fill_in_output(self._response)
        calls = [{"function": call} for call in self._calls]
        message = {key: "".join(pieces) for key, pieces in self._texts.items()}
        choice = {"message": {**message, "tool_calls": calls}, "finish_reason": self._finish}
        return {**self._chat, "choices": [{**choice, "error": self._error}]}
