"""Reads a tool call in digline's own shape, or as a provider's SDK returns it."""

from collections.abc import Mapping
from typing import Annotated, Any

from digline.core.fields import Mismatch, Takes

_ABSENT = object()
_NAME_KEYS = ("tool", "name")
_ARGUMENT_KEYS = ("arguments", "input", "args")
# OpenAI Chat and Bedrock nest the call one level down.
_WRAPPER_KEYS = ("function", "custom", "toolUse")
STATUSES = ("success", "error", "not_reported")


def _first(source: object, keys: tuple[str, ...]) -> Any:
    for key in keys:
        value = source.get(key, _ABSENT) if isinstance(source, Mapping) else getattr(source, key, _ABSENT)
        if value is not _ABSENT:
            return value
    return _ABSENT


def read_tool_call(value: object) -> dict[str, Any]:
    if isinstance(value, Mapping) and "tool" in value:
        call = {"arguments": None, "status": "not_reported", **value}
    else:
        call = _from_sdk(value)
    if call["tool"] is not None and not (isinstance(call["tool"], str) and call["tool"]):
        raise Mismatch("a call whose name is empty or not text (use None for an unnamed call)")
    if call["status"] not in STATUSES:
        raise Mismatch("a call whose `status` is not success, error or not_reported")
    return call


def _from_sdk(value: object) -> dict[str, Any]:
    wrapped = (_first(value, (key,)) for key in _WRAPPER_KEYS)
    inner = next((each for each in wrapped if each is not _ABSENT and each is not None), value)
    name, arguments = _first(inner, _NAME_KEYS), _first(inner, _ARGUMENT_KEYS)
    if name is _ABSENT or arguments is _ABSENT:
        raise Mismatch
    # An SDK's object is the model's request; it says nothing of how the tool fared.
    return {"tool": name, "arguments": arguments, "status": "not_reported", "result_absence": "not_reported"}


ToolCall = Annotated[
    Any, Takes("a table with `tool` and `arguments`, or a provider SDK's tool call", read_tool_call)
]
