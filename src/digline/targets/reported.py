"""Checks what an application reports beside its answer: calls, counts, passages and configuration.

Each reader raises `Mismatch` with the words that say what was there instead.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from digline.core.errors import Refusal
from digline.core.fields import Mismatch, Takes, is_number, parameters
from digline.core.values import Message, Usage
from digline.core.wording import listed, near_miss
from digline.run.secrets import scrub
from digline.run.target import CONFIG_KEYS, Scalar
from digline.run.tool_calls import STATUSES
from digline.targets.paths import found
from digline.targets.reply import excerpt
from digline.targets.urls import host_and_port

_CALL_KEYS = ("tool", "arguments", "status", "result", "result_absence")
_ABSENCES = ("not_reported", "not_recorded")
_NEEDED_COUNTS = ("input_tokens", "output_tokens")


def read_output(value: Any) -> Any:
    """A list of roles and contents is a conversation. Any other shape is for the checks to weigh."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(each["role"], each["content"]) for each in value)
    return value


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(role := value.get("role"), str) and bool(role) and isinstance(value.get("content"), str)


def _items(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Mismatch(f"{found(value)}, not a list")
    return value


def _closed_table(value: object, keys: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise Mismatch(f"{found(value)}, not a table")
    for key in value:
        if key not in keys:
            name = excerpt(str(key), 40)
            # Only a slip of the pen: `total_tokens` is near `output_tokens`, and means something else.
            close = near_miss(name, keys, cutoff=0.8)
            advice = f"Did you mean `{close}`?" if close else f"it takes {listed(keys, 20)}"
            raise Mismatch(f"a table with the unknown key `{name}` ({advice})")
    return dict(value)


def _tool_name(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise Mismatch(f"a tool named by {found(value)} (an unnamed call is null)")


def read_tools(value: object) -> list[str | None]:
    return [_tool_name(each) for each in _items(value)]


def read_calls(value: object) -> list[dict[str, Any]]:
    return [_read_call(each, number) for number, each in enumerate(_items(value), 1)]


def _read_call(call: object, number: int) -> dict[str, Any]:
    if not isinstance(call, dict) or "tool" not in call:
        raise Mismatch(f"a list whose call {number} is not a table with a `tool`")
    _tool_name(call["tool"])
    if call.get("status") not in STATUSES:
        status = f"{found(call['status'])} as its" if "status" in call else "no"
        raise Mismatch(f"a list whose call {number} has {status} `status` (it takes {listed(STATUSES)})")
    if call.get("result_absence") is not None:
        if call["result_absence"] not in _ABSENCES:
            raise Mismatch(
                f"a list whose call {number} has a `result_absence` other than {listed(_ABSENCES)}"
            )
        if call.get("result") is not None:
            raise Mismatch(f"a list whose call {number} has both a `result` and a `result_absence`")
    return {key: call[key] for key in _CALL_KEYS if key in call}


def read_usage(value: object) -> Usage:
    table = _closed_table(value, tuple(parameters(Usage)))
    counts = {key: count for key, count in table.items() if count is not None}
    if missing := [key for key in _NEEDED_COUNTS if key not in counts]:
        raise Mismatch(f"a table without {listed(missing)}")
    for key, count in counts.items():
        if not is_number(count) or count < 0 or count != int(count):
            raise Mismatch(f"a table whose `{key}` is {found(count)}, not a count")
    try:
        return Usage(**{key: int(count) for key, count in counts.items()})
    except Refusal as refusal:
        raise Mismatch(f"counts that disagree ({refusal.problems[0].message})") from None


def read_context(value: object) -> list[str | dict[str, str]]:
    return [_read_passage(each, number) for number, each in enumerate(_items(value), 1)]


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
    config = {key: each for key, each in _closed_table(value, CONFIG_KEYS).items() if each is not None}
    for key, each in config.items():
        if not isinstance(each, str | bool) and not is_number(each):
            raise Mismatch(f"a table whose `{key}` is {found(each)}, not text, a number, true or false")
    if isinstance(config.get("base_url"), str):
        config["base_url"] = host_and_port(config["base_url"])
    return config


def _read_expectation(value: object) -> dict[str, Scalar]:
    if not isinstance(value, Mapping):
        raise Mismatch
    if not value:
        raise Mismatch("an empty one, which every configuration meets (name `model`, or leave it out)")
    if None in value.values():
        raise Mismatch("a table that holds null, which no report can meet")
    return read_config(value)


Expectation = Annotated[
    Mapping[str, Scalar],
    Takes(
        "a table of the configuration to expect",
        _read_expectation,
        {
            "type": "object",
            "minProperties": 1,
            "properties": {key: {"type": ["string", "number", "boolean"]} for key in CONFIG_KEYS},
            "additionalProperties": False,
        },
    ),
]


def contradictions(expected: Mapping[str, Scalar], config: Mapping[str, Scalar]) -> Iterator[str]:
    for key, wanted in expected.items():
        actual = config.get(key)
        if actual != wanted or isinstance(actual, bool) != isinstance(wanted, bool):
            reported = "is not reported" if actual is None else f"is {_shown(actual)}"
            yield f"`{key}` {reported} where {_shown(wanted)} is expected"


def _shown(value: Scalar) -> str:
    return f'"{excerpt(value)}"' if isinstance(value, str) else scrub(json.dumps(value))
