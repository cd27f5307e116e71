"""Digests of values, the same on every machine and supported Python. Baselines store them.

A digest must survive a new release, so one rule covers all our dataclasses, and `identifying_fields` applies
it: a field that a released class gains is marked `ADDED`, and counts only when it is set. A field that holds
private state has `compare=False`, and never counts.
"""

import dataclasses
import enum
import functools
import hashlib
import re
from collections.abc import Set
from pathlib import PurePath
from typing import Any

from digline.core.data import to_data, to_json
from digline.core.errors import Refusal

ADDED = {"digline": "added"}
"""The `metadata` of a field that a released dataclass has gained. At its default, it changes no digest."""

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_to_json = functools.partial(to_json, ascii=True, compact=True, sort_keys=True)


def digest(value: object) -> str:
    """Returns 16 hex digits that change when the value does."""
    try:
        text = _to_json(canonical(value))
    except RecursionError:
        raise Refusal("a value contains itself or is nested too deeply. Pass plain data.") from None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def canonical(value: object) -> Any:
    """Returns JSON data in which equal declarations are equal: 800 and 800.0, a list and a tuple."""
    return to_data(value, _canonical_value)


def _canonical_value(value: object) -> Any:
    if isinstance(value, enum.Enum):
        return canonical(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, Set):
        return sorted(map(canonical, value), key=_to_json)
    if isinstance(value, PurePath):
        # An absolute path differs from one checkout to the next.
        return value.name if value.is_absolute() else value.as_posix()
    if isinstance(value, functools.partial):
        return canonical([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return callable_name(value)
    if dataclasses.is_dataclass(value):
        # Stored digests of some targets cover private state, which `_formerly_digested` reproduces.
        return canonical(identifying_fields(value) | getattr(value, "_formerly_digested", {}))
    pattern = getattr(value, "pattern", None)
    if isinstance(pattern, str):  # A compiled regular expression.
        return [pattern, canonical(getattr(value, "flags", 0))]
    text = repr(value)
    if not _ADDRESS.search(text):
        return text
    # An object that prints its address may hold clients and locks; only its plain settings are stable.
    settings = {}
    for name, setting in getattr(value, "__dict__", {}).items():
        if not name.startswith("_") and isinstance(setting, str | int | float):
            settings[name] = setting
    return [type(value).__qualname__, canonical(settings)]


def callable_name(function: object) -> str:
    """Returns a function's name without its module, which depends on how the suite file was imported."""
    if isinstance(function, functools.partial):
        return callable_name(function.func)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def identifying_fields(instance: Any, cls: Any = None) -> dict[str, Any]:
    """Returns the fields of a dataclass that count in a digest. With `cls`, only those of that base class."""
    values = {}
    for field in dataclasses.fields(cls or instance):
        if not field.compare:
            continue
        value = getattr(instance, field.name)
        if field.metadata != ADDED or value != field.default:
            values[field.name] = value
    return values
