"""Small readings and writings that the vendors' JSON has in common."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from digline.core.errors import CallError, Refusal
from digline.core.values import Message, Usage
from digline.targets.completion import Completion, Finish
from digline.targets.reply import Reply

# Messages and Converse word these alike.
STOP_REASONS: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_use",
}


def given(**values: Any) -> dict[str, Any]:
    """Only what the author set: hosted models reject parameters that they no longer have."""
    return {
        key: value for key, value in values.items() if value is not None and value not in ((), [], {}, "")
    }


def chat(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [{"role": each.role, "content": sendable(each.content)} for each in messages]


def sendable(text: str | None) -> str:
    """No SDK can encode a lone surrogate, so it goes as its escape."""
    return (text or "").encode("utf-8", "backslashreplace").decode()


def tool_call(name: object, arguments: Any) -> dict[str, Any]:
    """Arguments that do not decode stay as text, for the check that reads them to report."""
    if isinstance(arguments, str):
        try:
            decoded = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            decoded = None
        arguments = decoded if isinstance(decoded, dict) else arguments
    return {"tool": name or None, "arguments": arguments, "result_absence": "not_reported"}


def usage_of(fresh: Any, output: Any, read: Any, written: Any, thinking: Any = None) -> Usage | None:
    """None for counts that are missing, all zero or absurd: such a call has no known cost."""
    try:
        usage = Usage(fresh, output, read or 0, written or 0, thinking)
    except Refusal:
        return None
    return usage if usage.total_tokens else None


def completion_from(data: Any, read: Callable[[Mapping[str, Any]], Completion], reply: Reply) -> Completion:
    """SDKs check nothing in a reply with status 200, and a gateway may have put anything there."""
    try:
        return read(data)
    except (LookupError, TypeError, AttributeError, Refusal):
        raise CallError(reply.account("something that is not a model's reply")) from None
