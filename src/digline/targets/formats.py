"""The model protocols that an HTTP target's `format` names: reads a reply in one, streamed or not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from digline.targets import ai_sdk_replies, anthropic_replies, openai_replies
from digline.targets.model import (
    Completion,
    CompletionReader,
    StreamJoiner,
    drop_thinking,
    expecting_model_reply,
)
from digline.targets.streams import AppReply

FormatName = Literal["openai", "anthropic", "ai-sdk"]
_FORMATS: dict[FormatName, tuple[CompletionReader, type[StreamJoiner]]] = {
    "openai": (openai_replies.read_reply, openai_replies.Joiner),
    "anthropic": (anthropic_replies.read_message, anthropic_replies.Joiner),
    "ai-sdk": (ai_sdk_replies.read_message, ai_sdk_replies.Joiner),
}


def read_completion(name: FormatName, reply: AppReply) -> tuple[Completion, float | None]:
    """Returns the completion, and for a stream the milliseconds to its first piece of output.

    A reply that is no whole answer comes back with a `fault`, so that its usage can still be counted.
    """
    read, make_joiner = _FORMATS[name]
    joiner = make_joiner()
    with expecting_model_reply(reply):
        completion = read(joiner.join(reply.events) if reply.is_stream else reply.events[0].data)
    completion = drop_thinking(completion)
    fault = joiner.fault or completion.fault or completion.describe_silence()
    return replace(completion, fault=fault), joiner.first_ms


def is_in_protocol(name: FormatName, values: Sequence[Any]) -> bool:
    """Whether a reply or its events are a model's, as opposed to the application's own."""
    for value in values:
        match value:
            case {"choices": [{"message": dict()} | {"delta": dict()}, *_]}:
                return True
            case {"object": "response"} | {"type": "message", "content": list()}:
                return True
            case {"type": str(kind)} if kind.startswith(("response.", "content_block_")):
                return True
    return name == "ai-sdk" == _guess_format(values)


def suggest_format(value: object, declared: FormatName | None) -> str:
    """Returns a hint for a message, if another format would read the value."""
    name = _guess_format(value)
    if name in (None, declared):
        return ""
    return f' (`format = "{name}"` reads this shape)'


def _guess_format(value: object) -> FormatName | None:
    """Returns the protocol that a reply, an event, token counts or a list of tool calls is written in."""
    match value:
        case [{"type": "start"}, {"type": "start-step" | "text-start"}, *_]:
            return "ai-sdk"
        case [dict(first), *_]:
            return _guess_format(first)
        case {"choices": _} | {"prompt_tokens": _} | {"function": _} | {"input_tokens_details": _}:
            return "openai"
        case {"object": "response"} | {"type": "function_call" | "response.created"}:
            return "openai"
        case {"type": "message" | "message_start" | "tool_use"} | {"cache_read_input_tokens": _}:
            return "anthropic"
        case {"input_tokens": _, "total_tokens": _}:
            return "openai"
    return None
