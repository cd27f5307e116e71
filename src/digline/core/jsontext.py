"""The one way from Python values to JSON (`to_data` makes plain data, `to_json` text), and checks on it.

Each caller says how to write a value that JSON has no form for, since they must differ: a date is spelt
one way in a digest, another in a judge's prompt, and a third in an answer, and stored data depends on each.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any


def to_data(value: Any, convert: Callable[[Any], Any], convert_key: Callable[[Any], Any] = str) -> Any:
    """Rebuilds mappings as dicts and tuples as lists, and passes every other value through `convert`."""
    if isinstance(value, (str, int, float)):
        return convert(value)
    if isinstance(value, (list, tuple)):
        return [to_data(item, convert, convert_key) for item in value]
    if isinstance(value, (dict, Mapping)):
        return {convert_key(key): to_data(item, convert, convert_key) for key, item in value.items()}
    return convert(value)


def to_json(
    value: object,
    *,
    ascii: bool = False,
    compact: bool = False,
    sort_keys: bool = False,
    strict: bool = False,
    indent: int | None = None,
    fallback: Callable[[Any], Any] | None = None,
) -> str:
    """Returns a value as JSON text.

    `ascii` escapes all other characters, the only way to carry a lone surrogate. `strict` refuses NaN and
    the infinities. `fallback` converts any value, other than a mapping, that JSON has no form for.
    """
    return _build_encoder(ascii, compact, sort_keys, strict, indent, fallback).encode(value)


@cache
def _build_encoder(
    ascii: bool, compact: bool, sort_keys: bool, strict: bool, indent: int | None, fallback: Any
) -> json.JSONEncoder:
    fallback = fallback or json.JSONEncoder().default
    return json.JSONEncoder(
        ensure_ascii=ascii,
        separators=(",", ":") if compact else None,
        sort_keys=sort_keys,
        allow_nan=not strict,
        indent=indent,
        default=lambda value: dict(value) if isinstance(value, Mapping) else fallback(value),
    )


def is_plain(value: object) -> bool:
    """Tells whether JSON would give this value back. May raise `RecursionError`."""
    if value is None or type(value) in (str, bool):
        return True
    if type(value) is int:
        return value.bit_length() < 10_000
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, dict | Mapping) and all(
        type(key) is str and is_plain(item) for key, item in value.items()
    )


class RepeatedKey(ValueError):
    """A JSON object has one key twice."""


def reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that raises `RepeatedKey`, where `json` would keep the last value."""
    table = dict(pairs)
    if len(table) < len(pairs):
        raise RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return table
