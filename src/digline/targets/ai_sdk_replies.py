"""Reads the Vercel AI SDK's UI message stream, and writes the messages that a `useChat` route takes.

The events are joined into the message that `useChat` would hold, with a part for each text and tool call.
The answer is read from that message, and the next turn sends it back, so the model sees its earlier calls.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from digline.core.values import Message
from digline.run.case import ConversationState
from digline.run.response import make_tool_call
from digline.run.usage import add_billing, read_ai_sdk_usage
from digline.targets.events import Event
from digline.targets.model import Completion, StreamJoiner, read_finish

Part = dict[str, Any]

_OUTCOMES = ("output-available", "output-error")


def read_message(data: Mapping[str, Any]) -> Completion:
    steps = [""]
    calls = []
    for part in data["parts"]:
        if part["type"] == "step-start":
            steps.append("")
        elif part["type"] == "text":
            steps[-1] += part["text"]
        elif "toolCallId" in part:
            calls.append(_read_call(part))
    metadata = data.get("metadata") or {}
    model = metadata.get("model") or metadata.get("modelId")
    counts = metadata.get("totalUsage") or metadata.get("usage")
    usage = read_ai_sdk_usage(counts) if isinstance(counts, dict) else None
    return Completion(
        "\n\n".join(filter(None, steps)),
        add_billing(usage, requests=len(steps) - 1),
        finish=read_finish(data.get("finishReason")),
        finish_reason=data.get("finishReason"),
        tool_calls=calls,
        model=model if isinstance(model, str) else None,
    )


def _read_call(part: Part) -> dict[str, Any]:
    call = make_tool_call(part.get("toolName") or part["type"].removeprefix("tool-"), part.get("input"))
    if part["state"] not in _OUTCOMES:  # The browser was to run it, or it waits for approval.
        return call
    del call["result_absence"]
    if part["state"] == "output-error":
        return {**call, "status": "error", "result": part["errorText"]}
    output = part.get("output")
    has_failed = isinstance(output, dict) and output.get("isError") is True  # As an MCP tool fails.
    return {**call, "status": "error" if has_failed else "success", "result": output}


class Joiner(StreamJoiner):
    """Builds the message that `useChat` would hold."""

    END = "`finish`"

    def __init__(self) -> None:
        self._finishes = 0
        self._message: dict[str, Any] = {}
        self._metadata: dict[str, Any] = {}
        self._parts: list[Part] = []
        self._texts: dict[tuple[str, str], Part] = {}
        self._calls: dict[str, Part] = {}

    def add(self, event: Mapping[str, Any]) -> bool:
        kind = str(event.get("type"))
        if kind.startswith(("start", "text-", "reasoning-", "tool-")):
            self.has_ended = False  # A route may merge several streams, each with its own `finish`.
        if kind == "start" and event.get("messageId"):
            self._message["id"] = event["messageId"]
        elif kind == "start-step":
            self._metadata.pop("usage", None)
            self._parts.append({"type": "step-start"})
        elif kind == "finish":
            self.has_ended = True
            self._finishes += 1
            self._message["finishReason"] = event.get("finishReason")
        elif kind == "reset-step":
            self._reset_step()
        elif kind.startswith(("text-", "reasoning-")) and kind != "reasoning-file":
            self._add_text(event)
        elif kind.startswith("tool-") and not kind.startswith("tool-approval-"):
            self._add_call(event)
        if isinstance(metadata := event.get("messageMetadata"), dict):
            self._metadata |= metadata
            if not self.has_ended and self._parts.count({"type": "step-start"}) > 1:
                self._metadata.pop("usage", None)  # It may be the last step's alone.
        return kind.startswith("tool-input") or (kind == "text-delta" and bool(event["delta"]))

    def _reset_step(self) -> None:
        """Takes back a step that is tried again. A whole call may have run, so it stays."""
        kept: list[Part] = []
        while self._parts and self._parts[-1]["type"] != "step-start":
            part = self._parts.pop()
            if "input" in part:
                kept.insert(0, part)
        self._parts += kept
        self._texts.clear()
        self._calls = {part["toolCallId"]: part for part in self._parts if "toolCallId" in part}

    def _add_text(self, event: Mapping[str, Any]) -> None:
        kind, _, stage = event["type"].partition("-")
        key = (kind, event["id"])
        if stage == "start" or key not in self._texts:
            self._texts[key] = {"type": kind, "text": ""}
            self._parts.append(self._texts[key])
        part = self._texts[key]
        if stage == "delta":
            part["text"] += event["delta"]
        if "providerMetadata" in event:  # Some providers refuse a history that lacks their signatures.
            part["providerMetadata"] = event["providerMetadata"]

    def _add_call(self, event: Mapping[str, Any]) -> None:
        kind, call_id = event["type"], event["toolCallId"]
        # Some models give the calls of every step the same id.
        is_open = call_id in self._calls and self._calls[call_id]["state"] == "input-streaming"
        if kind in ("tool-input-start", "tool-input-available", "tool-input-error") and not is_open:
            part = {"type": f"tool-{event['toolName']}"}
            if event.get("dynamic"):
                part = {"type": "dynamic-tool", "toolName": event["toolName"]}
            self._calls[call_id] = {**part, "toolCallId": call_id, "state": "input-streaming"}
            self._parts.append(self._calls[call_id])
        call = self._calls[call_id]
        call |= {key: event[key] for key in ("input", "providerExecuted") if key in event}
        if kind.startswith("tool-input") and "providerMetadata" in event:
            call["callProviderMetadata"] = event["providerMetadata"]
        if kind == "tool-input-available":
            call["state"] = "input-available"
        elif kind == "tool-output-available" and not event.get("preliminary"):
            call |= {"state": "output-available", "output": event.get("output")}
        elif kind in ("tool-input-error", "tool-output-error"):
            call |= {"state": "output-error", "errorText": event["errorText"]}
        elif kind == "tool-output-denied":
            call |= {"state": "output-error", "errorText": "The call was denied."}

    def build_reply(self) -> Mapping[str, Any]:
        # Of merged streams, each counts only its own tokens, and maybe at another model's price.
        metadata = self._metadata if self._finishes == 1 else {}
        return {**self._message, "parts": self._parts, "metadata": metadata}


def join_reply(events: Sequence[Event]) -> dict[str, Any]:
    """Returns what later turns send back of a reply that has been read."""
    reply = dict(Joiner().join(events))
    del reply["metadata"], reply["finishReason"]
    parts = []
    for part in reply["parts"]:
        if part.get("state") in (None, *_OUTCOMES):  # The SDK refuses a call with no result.
            parts.append(part)
    return reply | {"parts": parts}


def write_message(history: Sequence[Message], state: ConversationState, message: Message) -> dict[str, Any]:
    """Returns a message as `useChat` posts it."""
    place = next((number for number, known in enumerate(history) if known is message), len(history))
    return {
        # A route may store messages by id. This is a UUID that is hidden as the conversation's own is.
        "id": f"{state.id[:-4]}{place:04x}",
        "role": "system" if message.role == "developer" else message.role,
        "parts": [{"type": "text", "text": message.content}],
        **state.replies.get(place, {}),
    }
