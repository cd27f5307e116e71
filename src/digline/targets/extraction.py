"""Extracts an application's output, tool calls, usage, context and configuration from its JSON reply.

A dotted path such as `choices.0.message.content` locates a value, and a `_read_*` function validates it. A
reader raises `Mismatch` with a phrase that says what was there instead. A reply may echo a secret, so its
text is quoted only through `excerpt`.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.core.fields import (
    FieldType,
    Mismatch,
    constrain,
    describe_closed_object,
    is_amount,
    is_number,
    parameters,
)
from digline.core.values import Message, Usage
from digline.core.wording import describe, find_near_miss, join_names, suggest_near_miss
from digline.run.response import STATUSES, Response, SelfTimedResponse
from digline.run.secrets import scrub
from digline.run.target import CONFIG_KEYS, Scalar
from digline.targets.endpoint import get_host_and_port
from digline.targets.http_reply import HttpReply, excerpt

T = TypeVar("T")

_WHOLE_BODY = "."
_ABSENT: Any = object()

_TOOL_CALL_KEYS = ("tool", "arguments", "status", "result", "result_absence")
_ABSENCES = ("not_reported", "not_recorded")
_REQUIRED_COUNTS = ("input_tokens", "output_tokens")


def _is_path(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return value == _WHOLE_BODY or (all(value.split(".")) and "[" not in value and not value.startswith("$."))


_PATH = constrain('a dotted path such as "choices.0.text"', _is_path, type="string", minLength=1)
DottedPath = Annotated[str, _PATH]


def _read_expected_config(value: object) -> dict[str, Scalar]:
    if not isinstance(value, Mapping):
        raise Mismatch
    if not value:
        raise Mismatch("an empty one, which every configuration meets (name `model`, or leave it out)")
    if None in value.values():
        raise Mismatch("a table that holds null, which no report can meet")
    return _read_config(value)


_CONFIG_TYPES = {key: ["string", "number", "boolean"] for key in CONFIG_KEYS}
_CONFIG_SCHEMA = describe_closed_object(_CONFIG_TYPES, minProperties=1)
_EXPECTED_CONFIG = FieldType("a table of the configuration to expect", _read_expected_config, _CONFIG_SCHEMA)
ExpectedConfig = Annotated[Mapping[str, Scalar], _EXPECTED_CONFIG]


class _UnusableBody(Exception):
    """The reply lacks a declared field, or has it in the wrong form. The message says what it holds."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HttpReplyReader:
    """The half of `HttpTarget` that turns a reply into a `Response`. Its fields say where each part is."""

    output_path: DottedPath
    cost_path: DottedPath | None = None
    latency_from_response: DottedPath | None = None
    config_path: DottedPath | None = None
    expect_config: ExpectedConfig | None = None
    tools_path: DottedPath | None = None
    tool_calls_path: DottedPath | None = None
    usage_path: DottedPath | None = None
    context_path: DottedPath | None = None

    def _read_response(self, reply: HttpReply, sent: str, round_trip_ms: float) -> Response:
        """Reads every declared part of the reply. An error still carries the cost that was reported."""
        data = reply.json()
        cost = _get_optional(data, self.cost_path)
        usage = None
        try:
            if self.usage_path and _get_at_path(data, self.usage_path) is not None:
                usage = self._read_field(data, "usage_path", _read_usage)
            output = self._read_field(data, "output_path", _read_output)
            metadata = self._check_config(data)
            calls = self._read_trajectory(data, metadata)
            context = self._read_field(data, "context_path", _read_context) if self.context_path else None
        except _UnusableBody as unusable:
            billed = cost if is_amount(cost) else None
            raise CallError(reply.describe(str(unusable)), cost_usd=billed, usage=usage) from None
        ms = _get_optional(data, self.latency_from_response) if self.latency_from_response else round_trip_ms
        return SelfTimedResponse(output, sent, cost, ms, usage, metadata, context=context, tool_calls=calls)

    def _read_field(self, data: Any, key: str, reader: Callable[[Any], T]) -> T:
        """Reads the value at the path that the parameter `key` declares. It must be there, and not null."""
        path = getattr(self, key)
        value = _get_at_path(data, path)
        if value is _ABSENT:
            raise _UnusableBody(f"nothing at its `{key}`, `{path}` ({_describe_missing_path(data, path)})")
        if value is None:
            raise _UnusableBody(f"null at its `{key}`, `{path}`")
        try:
            return reader(value)
        except Mismatch as mismatch:
            raise _UnusableBody(f"this at its `{key}`, `{path}`: {mismatch}. The reply") from None

    def _check_config(self, data: Any) -> dict[str, Any]:
        """Returns the reported configuration as metadata, after comparing it with `expect_config`."""
        if not self.config_path:
            return {}
        config = self._read_field(data, "config_path", _read_config)
        if wrong := list(_find_config_mismatches(self.expect_config or {}, config)):
            raise _UnusableBody(f"a configuration against `expect_config` ({'; '.join(wrong)})")
        return {"config": config}

    def _read_trajectory(self, data: Any, metadata: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Returns the tool calls, and adds the tools' names to `metadata`.

        A reply may leave both out. That is an error only for the checks that need them.
        """
        calls = None
        if _get_optional(data, self.tools_path) is not None:
            metadata["tools"] = self._read_field(data, "tools_path", _read_tool_names)
        if _get_optional(data, self.tool_calls_path) is not None:
            calls = self._read_field(data, "tool_calls_path", _read_tool_calls)
            names = [call["tool"] for call in calls]
            if metadata.setdefault("tools", names) != names:
                raise _UnusableBody(
                    f"two trajectories that differ (`tools_path` has {_describe_tools(metadata['tools'])}; "
                    f"`tool_calls_path` has {_describe_tools(names)})"
                )
        return calls


def _get_at_path(data: Any, path: str) -> Any:
    """Returns the value at a dotted path, or `_ABSENT`."""
    if path != _WHOLE_BODY:
        for step in path.split("."):
            data = _get_child(data, step)
    return data


def _get_optional(data: Any, path: str | None) -> Any:
    value = _get_at_path(data, path) if path else None
    return None if value is _ABSENT else value


def _get_child(node: Any, step: str) -> Any:
    if isinstance(node, dict):
        return node.get(step, _ABSENT)
    if isinstance(node, list):
        with suppress(ValueError, IndexError):
            return node[int(step)]
    return _ABSENT


def _describe_missing_path(data: Any, path: str) -> str:
    """Says how far a missing path gets, and what is there instead."""
    steps = path.split(".")
    depth = 0
    while (inner := _get_child(data, steps[depth])) is not _ABSENT:
        data, depth = inner, depth + 1
    place = f"`{'.'.join(steps[:depth])}`" if depth else "the reply"
    if isinstance(data, dict):
        keys = [excerpt(key, 40) for key in list(data)[:100]]
        close = find_near_miss(steps[depth], keys)
        guess = f"; did you mean `{close}`?" if close else ""
        return f"{place} has {join_names(keys) or 'no keys'}{guess}"
    found = f"a list of {len(data)}" if isinstance(data, list) else _describe_value(data)
    return f"{place} is {found}"


def _read_output(value: Any) -> Any:
    """Converts a list of roles and contents to a conversation, and returns any other value unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(each["role"], each["content"]) for each in value)
    return value


def _is_message(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(role := value.get("role"), str) and bool(role) and isinstance(value.get("content"), str)


def _read_tool_names(value: object) -> list[str | None]:
    return [_read_tool_name(each) for each in _read_list(value)]


def _read_tool_name(value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise Mismatch(f"a tool named by {_describe_value(value)} (an unnamed call is null)")


def _read_tool_calls(value: object) -> list[dict[str, Any]]:
    return [_read_tool_call(each, number) for number, each in enumerate(_read_list(value), 1)]


def _read_tool_call(call: object, number: int) -> dict[str, Any]:
    if not isinstance(call, dict) or "tool" not in call:
        raise Mismatch(f"a list whose call {number} is not a table with a `tool`")
    _read_tool_name(call["tool"])
    if call.get("status") not in STATUSES:
        status = f"{_describe_value(call['status'])} as its" if "status" in call else "no"
        raise Mismatch(f"a list whose call {number} has {status} `status` (it takes {join_names(STATUSES)})")
    if call.get("result_absence") is not None:
        if call["result_absence"] not in _ABSENCES:
            allowed = join_names(_ABSENCES)
            raise Mismatch(f"a list whose call {number} has a `result_absence` other than {allowed}")
        if call.get("result") is not None:
            raise Mismatch(f"a list whose call {number} has both a `result` and a `result_absence`")
    return {key: call[key] for key in _TOOL_CALL_KEYS if key in call}


def _read_usage(value: object) -> Usage:
    table = _read_table(value, tuple(parameters(Usage)))
    counts = {key: count for key, count in table.items() if count is not None}
    if missing := [key for key in _REQUIRED_COUNTS if key not in counts]:
        raise Mismatch(f"a table without {join_names(missing)}")
    for key, count in counts.items():
        if not is_number(count) or count < 0 or count != int(count):
            raise Mismatch(f"a table whose `{key}` is {_describe_value(count)}, not a count")
    try:
        return Usage(**{key: int(count) for key, count in counts.items()})
    except Refusal as refusal:
        raise Mismatch(f"counts that disagree ({refusal.problems[0].message})") from None


def _read_context(value: object) -> list[str | dict[str, str]]:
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


def _read_config(value: object) -> dict[str, Scalar]:
    config = {key: each for key, each in _read_table(value, CONFIG_KEYS).items() if each is not None}
    for key, each in config.items():
        if not isinstance(each, str | bool) and not is_number(each):
            found = _describe_value(each)
            raise Mismatch(f"a table whose `{key}` is {found}, not text, a number, true or false")
    if isinstance(config.get("base_url"), str):
        config["base_url"] = get_host_and_port(config["base_url"])
    return config


def _find_config_mismatches(expected: Mapping[str, Scalar], config: Mapping[str, Scalar]) -> Iterator[str]:
    for key, wanted in expected.items():
        actual = config.get(key)
        if actual != wanted or isinstance(actual, bool) != isinstance(wanted, bool):
            reported = "is not reported" if actual is None else f"is {_format_setting(actual)}"
            yield f"`{key}` {reported} where {_format_setting(wanted)} is expected"


def _format_setting(value: Scalar) -> str:
    return f'"{excerpt(value)}"' if isinstance(value, str) else scrub(json.dumps(value))


def _read_list(value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Mismatch(f"{_describe_value(value)}, not a list")
    return value


def _read_table(value: object, keys: tuple[str, ...]) -> dict[str, Any]:
    """Returns a copy of a table, which may have no keys but these."""
    if not isinstance(value, Mapping):
        raise Mismatch(f"{_describe_value(value)}, not a table")
    for key in value:
        if key not in keys:
            name = excerpt(str(key), 40)
            # Suggest only for typos: `total_tokens` looks like `output_tokens`, but means something else.
            advice = suggest_near_miss(name, keys, cutoff=0.8) or f"it takes {join_names(keys, 20)}"
            raise Mismatch(f"a table with the unknown key `{name}` ({advice})")
    return dict(value)


def _describe_value(value: object) -> str:
    """Describes a value from a reply for a message, with secrets masked."""
    return describe(excerpt(value) if isinstance(value, str) else value)


def _describe_tools(tools: list[str | None]) -> str:
    return join_names(excerpt(name or "null", 60) for name in tools) or "none"
