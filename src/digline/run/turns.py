"""Reads a case's `turns`: texts to send one at a time, or the messages of a recorded conversation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from digline.core.fields import TEXT, FieldType, Mismatch, field_type_of
from digline.core.values import Message
from digline.core.wording import describe, join_names

SYSTEM_ROLES = ("system", "developer")
_ROLES = ("user", "assistant", *SYSTEM_ROLES)
_TEXT_PARTS = ("text", "input_text", "output_text")
_CALL_KEYS = ("tool_calls", "function_call")
_LIST = field_type_of(Sequence[Any])


def _read_turns(value: object) -> tuple[str, ...] | tuple[Message, ...]:
    turns = _LIST.convert(value)
    if not any(isinstance(each, Mapping | Message) for each in turns):
        if wrong := [each for each in turns if not (isinstance(each, str) and each)]:
            raise Mismatch(f"a list holding {describe(wrong[0])}")
        return tuple(turns)
    messages = tuple(_read_message(each, f"a list whose item {n}") for n, each in enumerate(turns, 1))
    if (role := messages[-1].role) != "user":
        fix = "remove it, or make it the `expected`" if role == "assistant" else "put a `user` message last"
        raise Mismatch(f"messages whose last has the role `{role}` ({fix})")
    if not messages[-1].content.strip():
        raise Mismatch("messages of which the last is empty")
    return messages


def _read_message(value: object, place: str) -> Message:
    """Passes over other keys, such as the ids and times in a log."""
    if isinstance(value, Message):
        value = {"role": value.role, "content": value.content}
    if not isinstance(value, Mapping):
        raise Mismatch(f"{place} is {describe(value)} among messages (give each a `role` and a `content`)")
    role = value.get("role")
    if role in ("tool", "function") or any(value.get(key) for key in _CALL_KEYS):
        raise Mismatch(f"{place} is a tool's call or result (only text can be sent, so leave it out)")
    if missing := [key for key in ("role", "content") if key not in value]:
        raise Mismatch(f"{place} lacks {join_names(missing)}")
    if not isinstance(role, str) or role not in _ROLES:
        raise Mismatch(f"{place} has {describe(role)} as its `role` (the roles are {join_names(_ROLES)})")
    return Message(role, _read_content(value["content"], place))


def _read_content(content: object, place: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise Mismatch(
            f"{place} has {describe(content)} as its `content` (write text or a list of text parts)"
        )
    if not all(map(_is_text_part, content)):
        raise Mismatch(
            f'{place} has a part other than `{{"type": "text", "text": …}}` (only text can be sent)'
        )
    return "\n".join(part["text"] for part in content)


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)


_PART_SCHEMA = {
    "type": "object",
    "required": ["type", "text"],
    "properties": {"type": {"enum": list(_TEXT_PARTS)}, "text": {"type": "string"}},
}
_MESSAGE_SCHEMA = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {
        "role": {"enum": list(_ROLES)},
        "content": {"type": ["string", "array"], "items": _PART_SCHEMA},
    },
}
_TURNS = FieldType(
    "a list of texts that are not empty, or of messages of which the last is from the user",
    _read_turns,
    {"type": "array", "anyOf": [{"items": TEXT.schema}, {"items": _MESSAGE_SCHEMA}]},
)
Turns = Annotated[Sequence[str] | Sequence[Message | Mapping[str, Any]], _TURNS]
