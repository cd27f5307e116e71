"""Finds the parts of an application's reply by dotted paths such as `choices.0.text`, and validates them.

A reader raises `Mismatch` with a phrase that says what was there instead. A reply may echo a secret, so its
text is quoted only through `excerpt`.

A `Response` made in Python takes tool calls and token counts in many libraries' shapes, and fills in what
they lack. The readers here take only the documented JSON, and name the item that is wrong.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, filterfalse
from typing import Annotated, Any

from digline.core.errors import Refusal
from digline.core.fields import (
    WHOLE,
    FieldType,
    Mismatch,
    describe_closed_object,
    is_number,
    parameters,
)
from digline.core.values import Message, Usage
from digline.core.wording import describe, find_near_miss, join_names, suggest_near_miss
from digline.run.response import STATUSES, read_tool_call
from digline.run.target import CONFIG_KEYS, Scalar
from digline.targets.endpoint import get_host_and_port
from digline.targets.http_errors import excerpt
from digline.targets.model import make_tool_call

ABSENT: Any = object()

_TOOL_CALL_KEYS = ("tool", "arguments", "status", "result", "result_absence")
_ABSENCES = ("not_reported", "not_recorded")
_REQUIRED_COUNTS = ("input_tokens", "output_tokens")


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
    return find_latest([data], path, default=None)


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
        with suppress(ValueError, IndexError):
            # Gemini puts its thinking among the parts of the answer, in front of them.
            return next(filterfalse(_is_thought, [node[int(step)], *node[int(step) :]]), ABSENT)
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
        what = f"a list of {len(values[0])}" if isinstance(values[0], list) else describe_value(values[0])
        return f"{place} is {what}"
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


def read_tool_names(value: object) -> list[str | None]:
    return [_read_tool_name(name) for name in _read_list(value)]


def _read_tool_name(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise Mismatch(f"a tool named by {describe_value(value)} (an unnamed call is null)")


def read_tool_calls(value: object, protocol: str | None) -> list[dict[str, Any]]:
    """Reads calls in digline's own shape, or with a `protocol` also as a model writes them."""
    calls = []
    for number, item in enumerate(_read_list(value), 1):
        try:
            if isinstance(item, dict) and "tool" in item:
                calls.append(_read_own_call(item))
            elif protocol:
                call = read_tool_call(item)
                calls.append({**make_tool_call(call["tool"], call["arguments"]), "status": call["status"]})
            else:
                raise Mismatch("no `tool`, or is no table")
        except Mismatch as mismatch:
            flaw = str(mismatch) or "no name, or no arguments"
            raise Mismatch(f"a list whose call {number} has {flaw}") from None
    return calls


def _read_own_call(call: dict[str, Any]) -> dict[str, Any]:
    _read_tool_name(call["tool"])
    if call.get("status") not in STATUSES:
        status = f"{describe_value(call['status'])} as its" if "status" in call else "no"
        raise Mismatch(f"{status} `status` (it takes {join_names(STATUSES)})")
    if call.get("result_absence") not in (None, *_ABSENCES):
        raise Mismatch(f"a `result_absence` other than {join_names(_ABSENCES)}")
    if call.get("result_absence") and call.get("result") is not None:
        raise Mismatch("both a `result` and a `result_absence`")
    return {key: call[key] for key in _TOOL_CALL_KEYS if key in call}


def read_exact_usage(value: object) -> Usage:
    counts = _read_table(value, tuple(parameters(Usage)))
    if missing := [key for key in _REQUIRED_COUNTS if key not in counts]:
        raise Mismatch(f"a table without {join_names(missing)}")
    for key, count in counts.items():
        if not is_number(count) or count < 0 or count != int(count):
            raise Mismatch(f"a table whose `{key}` is {describe_value(count)}, not a count")
    try:
        return Usage(**{key: int(count) for key, count in counts.items()})
    except Refusal as refusal:
        raise Mismatch(f"counts that disagree ({refusal.problems[0].message})") from None


def read_context(value: object) -> list[str | dict[str, str]]:
    return [_read_context_item(item, number) for number, item in enumerate(_read_list(value), 1)]


def _read_context_item(value: object, number: int) -> str | dict[str, str]:
    """Reads a passage. Unlike a `Response`, it takes a number as an `id`, and null for a key left out."""
    if isinstance(value, str):
        return value
    passage = {}
    if isinstance(value, dict):
        passage = {key: value[key] for key in ("id", "text") if value.get(key) is not None}
    if type(passage.get("id")) is int:
        passage["id"] = str(passage["id"])
    if not passage or not all(isinstance(part, str) for part in passage.values()):
        raise Mismatch(f"a list whose item {number} is neither text nor a table with an `id` or a `text`")
    return passage


def read_config(value: object) -> dict[str, Scalar]:
    config = _read_table(value, CONFIG_KEYS)
    for key, setting in config.items():
        if not isinstance(setting, str | bool) and not is_number(setting):
            shown = describe_value(setting)
            raise Mismatch(f"a table whose `{key}` is {shown}, not text, a number, true or false")
    if isinstance(config.get("base_url"), str):
        config["base_url"] = get_host_and_port(config["base_url"])
    return config


def _read_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Mismatch(f"{describe_value(value)}, not a list")
    return value


def _read_table(value: object, keys: tuple[str, ...]) -> dict[str, Any]:
    """Returns a table without its nulls. It may have no keys but these."""
    if not isinstance(value, Mapping):
        raise Mismatch(f"{describe_value(value)}, not a table")
    for key in value:
        if key not in keys:
            name = excerpt(str(key), 40)
            # Suggest only for typos: `total_tokens` looks like `output_tokens`, but means something else.
            advice = suggest_near_miss(name, keys, cutoff=0.8) or f"it takes {join_names(keys, 20)}"
            raise Mismatch(f"a table with the unknown key `{name}` ({advice})")
    return {key: item for key, item in value.items() if item is not None}


def _read_expected_config(value: object) -> dict[str, Scalar]:
    if not isinstance(value, Mapping):
        raise Mismatch
    if not value:
        raise Mismatch("an empty one, which every configuration meets (name `model`, or leave it out)")
    if None in value.values():
        raise Mismatch("a table that holds null, which no report can meet")
    return read_config(value)


_CONFIG_TYPES = {key: ["string", "number", "boolean"] for key in CONFIG_KEYS}
_CONFIG_SCHEMA = describe_closed_object(_CONFIG_TYPES, minProperties=1)
_EXPECTED_CONFIG = FieldType("a table of the configuration to expect", _read_expected_config, _CONFIG_SCHEMA)
ExpectedConfig = Annotated[Mapping[str, Scalar], _EXPECTED_CONFIG]
