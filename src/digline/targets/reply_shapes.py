"""Validates the parts of an application's reply: output, tool calls, usage, context and configuration.

A reader raises `Mismatch` with a phrase that says what was there instead. A reply may echo a secret, so its
text is quoted only through `excerpt`.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from digline._util.secrets import scrub
from digline.core.errors import Refusal
from digline.core.fields import FieldType, Mismatch, describe_closed_object, is_number, parameters
from digline.core.values import Message, Usage
from digline.core.wording import join_names, suggest_near_miss
from digline.run.response import STATUSES, read_tool_call
from digline.run.target import CONFIG_KEYS, Scalar
from digline.targets.endpoint import get_host_and_port
from digline.targets.http_reply import excerpt
from digline.targets.model_caller import make_tool_call
from digline.targets.reply_paths import describe_value

_TOOL_CALL_KEYS = ("tool", "arguments", "status", "result", "result_absence")
_ABSENCES = ("not_reported", "not_recorded")
_REQUIRED_COUNTS = ("input_tokens", "output_tokens")


def read_output(value: Any) -> Any:
    """Converts a list of roles and contents to a conversation, and returns any other value unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(each["role"], each["content"]) for each in value)
    return value


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(role := value.get("role"), str) and bool(role) and isinstance(value.get("content"), str)


def read_tool_names(value: object) -> list[str | None]:
    return [_read_tool_name(each) for each in _read_list(value)]


def _read_tool_name(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise Mismatch(f"a tool named by {describe_value(value)} (an unnamed call is null)")


def read_tool_calls(value: object) -> list[dict[str, Any]]:
    return [_read_tool_call(each, number) for number, each in enumerate(_read_list(value), 1)]


def read_protocol_tool_calls(value: object) -> list[dict[str, Any]]:
    """Reads calls as a model's protocol writes them, or in digline's own shape."""
    calls = []
    for number, each in enumerate(_read_list(value), 1):
        if isinstance(each, dict) and "tool" in each:
            calls.append(_read_tool_call(each, number))
            continue
        try:
            call = read_tool_call(each)
        except Mismatch:
            raise Mismatch(f"a list whose call {number} lacks a name or arguments") from None
        calls.append(make_tool_call(call["tool"], call["arguments"]))
    return calls


def _read_tool_call(call: object, number: int) -> dict[str, Any]:
    if not isinstance(call, dict) or "tool" not in call:
        raise Mismatch(f"a list whose call {number} is not a table with a `tool`")
    _read_tool_name(call["tool"])
    if call.get("status") not in STATUSES:
        status = f"{describe_value(call['status'])} as its" if "status" in call else "no"
        raise Mismatch(f"a list whose call {number} has {status} `status` (it takes {join_names(STATUSES)})")
    if call.get("result_absence") is not None:
        if call["result_absence"] not in _ABSENCES:
            allowed = join_names(_ABSENCES)
            raise Mismatch(f"a list whose call {number} has a `result_absence` other than {allowed}")
        if call.get("result") is not None:
            raise Mismatch(f"a list whose call {number} has both a `result` and a `result_absence`")
    return {key: call[key] for key in _TOOL_CALL_KEYS if key in call}


def read_usage(value: object) -> Usage:
    table = _read_table(value, tuple(parameters(Usage)))
    counts = {key: count for key, count in table.items() if count is not None}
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
    return [_read_passage(each, number) for number, each in enumerate(_read_list(value), 1)]


def _read_passage(value: object, number: int) -> str | dict[str, str]:
    if isinstance(value, str):
        return value
    table = value if isinstance(value, dict) else {}
    passage = {key: table[key] for key in ("id", "text") if table.get(key) is not None}
    if type(passage.get("id")) is int:
        passage["id"] = str(passage["id"])
    if not passage or not all(isinstance(each, str) for each in passage.values()):
        raise Mismatch(f"a list whose item {number} is neither text nor a table with an `id` or a `text`")
    return passage


def read_config(value: object) -> dict[str, Scalar]:
    config = {key: each for key, each in _read_table(value, CONFIG_KEYS).items() if each is not None}
    for key, each in config.items():
        if not isinstance(each, str | bool) and not is_number(each):
            found = describe_value(each)
            raise Mismatch(f"a table whose `{key}` is {found}, not text, a number, true or false")
    if isinstance(config.get("base_url"), str):
        config["base_url"] = get_host_and_port(config["base_url"])
    return config


def find_config_mismatches(expected: Mapping[str, Scalar], config: Mapping[str, Scalar]) -> Iterator[str]:
    for key, wanted in expected.items():
        actual = config.get(key)
        if actual != wanted or isinstance(actual, bool) != isinstance(wanted, bool):
            reported = "is not reported" if actual is None else f"is {_format_setting(actual)}"
            yield f"`{key}` {reported} where {_format_setting(wanted)} is expected"


def _format_setting(value: Scalar) -> str:
    return f'"{excerpt(value)}"' if isinstance(value, str) else scrub(json.dumps(value))


def _read_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Mismatch(f"{describe_value(value)}, not a list")
    return value


def _read_table(value: object, keys: tuple[str, ...]) -> dict[str, Any]:
    """Returns a copy of a table, which may have no keys but these."""
    if not isinstance(value, Mapping):
        raise Mismatch(f"{describe_value(value)}, not a table")
    for key in value:
        if key not in keys:
            name = excerpt(str(key), 40)
            # Suggest only for typos: `total_tokens` looks like `output_tokens`, but means something else.
            advice = suggest_near_miss(name, keys, cutoff=0.8) or f"it takes {join_names(keys, 20)}"
            raise Mismatch(f"a table with the unknown key `{name}` ({advice})")
    return dict(value)


def describe_tools(tools: list[str | None]) -> str:
    return join_names(excerpt(name or "null", 60) for name in tools) or "none"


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
