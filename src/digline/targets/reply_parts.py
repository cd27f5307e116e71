"""Finds the parts of an application's reply by dotted paths such as `choices.0.text`, and validates them.

A reader raises `Mismatch` with a phrase that says what was there instead. A reply may echo a secret, so its
text is quoted only through `excerpt`.

A `Response` made in Python takes tool calls and token counts in many libraries' shapes, and fills in what
they lack. The readers here take only the documented JSON, and name the item that is wrong.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, filterfalse
from typing import Annotated, Any, TypeVar

from digline.core.errors import Refusal
from digline.core.fields import (
    WHOLE,
    FieldType,
    Mismatch,
    constrain,
    describe_closed_object,
    field_type_of,
    is_amount,
    parameters,
)
from digline.core.values import Message, Usage
from digline.core.wording import describe, find_near_miss, join_names, suggest_near_miss
from digline.run.response import STATUSES, make_tool_call, read_passage, read_tool_call
from digline.run.target import CONFIG_KEYS, Scalar
from digline.targets.endpoint import get_host_and_port
from digline.targets.http_errors import excerpt

T = TypeVar("T")
ABSENT: Any = object()

_TOOL_CALL_KEYS = ("tool", "arguments", "status", "result", "result_absence")
_ABSENCES = ("not_reported", "not_recorded")


class UnusableBody(Exception):
    """The reply lacks a declared field, or has it in the wrong form. The message says what it holds."""


def get_at_path(data: Any, path: str) -> Any:
    """Returns the value at a dotted path, or `ABSENT`."""
    if path != WHOLE:
        for step in path.split("."):
            data = _get_child(data, step)
    return data


def get_optional(data: Any, path: str | None) -> Any:
    """Returns the value at a dotted path, or None if there is no path or nothing there."""
    value = get_at_path(data, path) if path else None
    return None if value is ABSENT else value


def find_latest(values: Sequence[Any], path: str | None, default: Any = ABSENT) -> Any:
    """Returns the last value other than null that the events have at a path, or None if all are null."""
    if not path:
        return default
    for data in reversed(values):
        value = get_at_path(data, path)
        if value is None:
            default = None
        elif value is not ABSENT:
            return value
    return default


def _get_child(node: Any, step: str) -> Any:
    if isinstance(node, dict):
        return node.get(step, ABSENT)
    if isinstance(node, list):
        with suppress(ValueError, IndexError, StopIteration):
            # Gemini puts its thinking among the parts of the answer, in front of them.
            return next(filterfalse(_is_thought, [node[int(step)], *node[int(step) :]]))
    return ABSENT


def _is_thought(part: Any) -> bool:
    return isinstance(part, dict) and part.get("thought") is True


def describe_missing_path(values: Sequence[Any], path: str, place: str) -> str:
    """Says how far a missing path gets in any of the values, which `place` names, and what is there."""
    if not values:
        return "no event holds JSON"
    steps = path.split(".")
    for depth, step in enumerate(steps):
        children = [child for node in values if (child := _get_child(node, step)) is not ABSENT]
        if not children:
            break
        values, place = children, f"`{'.'.join(steps[: depth + 1])}`"
    tables = [node for node in values if isinstance(node, dict)]
    if not tables:
        if isinstance(values[0], list):
            return f"{place} is a list of {len(values[0])}"
        return f"{place} is {describe_value(values[0])}"
    keys = [excerpt(key, 40) for key in list(dict.fromkeys(chain(*tables)))[:100]]
    description = f"{place} has {join_names(keys) or 'no keys'}"
    if close := find_near_miss(step, keys):
        description += f"; did you mean `{close}`?"
    return description


def describe_value(value: object) -> str:
    """Describes a value from a reply for a message, with secrets masked."""
    return describe(excerpt(value) if isinstance(value, str) else value)


def convert_conversation(value: Any) -> Any:
    """Converts a list of roles and contents to a conversation, and returns any other value unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(item["role"], item["content"]) for item in value)
    return value


def _is_message(value: object) -> bool:
    match value:
        case {"role": str(role), "content": str()}:
            return bool(role)
    return False


def read_list(value: object, noun: str, reader: Callable[[Any], T]) -> list[T]:
    """Reads each item. A mismatch names it by `noun` and its number."""
    if not isinstance(value, list | tuple):
        raise Mismatch(f"{describe_value(value)}, not a list")
    items = []
    for number, item in enumerate(value, 1):
        try:
            items.append(reader(item))
        except Mismatch as mismatch:
            raise Mismatch(
                f"a list whose {noun} {number} is {str(mismatch) or describe_value(item)}"
            ) from None
    return items


def table_of(words: str, types: Mapping[str, FieldType], *required: str) -> FieldType:
    """Returns the type of a table with no keys but these. One that holds null counts as left out."""

    def convert(value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise Mismatch(f"{describe_value(value)}, not a table")
        table = {}
        for key, item in value.items():
            if key not in types:
                name = excerpt(str(key), 40)
                # Only for typos: `total_tokens` looks like `output_tokens`, but means something else.
                advice = suggest_near_miss(name, types, cutoff=0.8) or f"it takes {join_names(types, 20)}"
                raise Mismatch(f"a table with the unknown key `{name}` ({advice})")
            try:
                if item is not None:
                    table[key] = types[key].convert(item)
            except Mismatch as mismatch:
                found = str(mismatch) or describe_value(item)
                raise Mismatch(f"a table whose `{key}` is {found}, not {types[key].words}") from None
        if missing := [key for key in required if key not in table]:
            raise Mismatch(f"a table without {join_names(missing)}")
        return table

    properties = {key: field_type.schema for key, field_type in types.items()}
    schema = describe_closed_object({}, required=list(required)) | {"properties": properties}
    return FieldType(words, convert, schema)


def read_tool_names(value: object) -> list[str | None]:
    return read_list(value, "item", _read_tool_name)


def _read_tool_name(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise Mismatch(f"a tool named by {describe_value(value)} (an unnamed call is null)")


def read_tool_calls(value: object, protocol: str | None) -> list[dict[str, Any]]:
    """Reads calls in digline's own shape, or with a `protocol` also as a model writes them."""
    return read_list(value, "call", partial(_read_call, protocol))


def _read_call(protocol: str | None, call: Any) -> dict[str, Any]:
    if not (isinstance(call, dict) and "tool" in call):
        with suppress(Mismatch):
            if protocol and (call := read_tool_call(call)):
                return {**make_tool_call(call["tool"], call["arguments"]), "status": call["status"]}
        raise Mismatch("not a table with a `tool` (or, with `format`, a name and arguments)")
    _read_tool_name(call["tool"])
    if call.get("status") not in STATUSES:
        status = f"{describe_value(call['status'])} as its" if "status" in call else "no"
        raise Mismatch(f"a table with {status} `status` (it takes {join_names(STATUSES)})")
    if call.get("result_absence") not in (None, *_ABSENCES):
        raise Mismatch(f"a table with a `result_absence` other than {join_names(_ABSENCES)}")
    if call.get("result_absence") and call.get("result") is not None:
        raise Mismatch("a table with both a `result` and a `result_absence`")
    return {key: call[key] for key in _TOOL_CALL_KEYS if key in call}


_COUNT = constrain("a count", lambda value: is_amount(value) and value == int(value))
_COUNTS = table_of("counts", dict.fromkeys(parameters(Usage), _COUNT), "input_tokens", "output_tokens")


def read_exact_usage(value: object) -> Usage:
    try:
        return Usage(**{key: int(count) for key, count in _COUNTS.convert(value).items()})
    except Refusal as refusal:
        raise Mismatch(f"counts that disagree ({refusal.problems[0].message})") from None


def read_context(value: object) -> list[dict[str, str]]:
    return read_list(value, "item", _read_passage)


def _read_passage(item: object) -> dict[str, str]:
    """Unlike a `Response`, it takes a number as an `id`, and null for a key left out."""
    if isinstance(item, dict):
        item = {key: value for key, value in item.items() if value is not None}
        if type(item.get("id")) is int:
            item["id"] = str(item["id"])
    with suppress(Mismatch):
        return read_passage(item)
    raise Mismatch("neither text nor a table with an `id` or a `text`")


_CONFIG = table_of("a configuration", dict.fromkeys(CONFIG_KEYS, field_type_of(str | bool | float)))


def read_config(value: object) -> dict[str, Scalar]:
    config: dict[str, Any] = _CONFIG.convert(value)
    if isinstance(config.get("base_url"), str):
        config["base_url"] = get_host_and_port(config["base_url"])
    return config


def _read_expected_config(value: object) -> dict[str, Scalar]:
    if not isinstance(value, Mapping):
        raise Mismatch
    if not value:
        raise Mismatch("an empty one, which every configuration meets (name `model`, or leave it out)")
    if None in value.values():
        raise Mismatch("a table that holds null, which no report can meet")
    return read_config(value)


_CONFIG_SCHEMA = {**_CONFIG.schema, "minProperties": 1}
_EXPECTED_CONFIG = FieldType("a table of the configuration to expect", _read_expected_config, _CONFIG_SCHEMA)
ExpectedConfig = Annotated[Mapping[str, Scalar], _EXPECTED_CONFIG]
