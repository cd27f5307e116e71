"""Digests that are the same on every machine and in every process."""

import dataclasses
import enum
import functools
import hashlib
import json
import re
from collections.abc import Mapping, Set
from pathlib import PurePath
from typing import Any

from digline.core.errors import Refusal

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_to_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: object) -> str:
    """16 hex digits that change when the value does."""
    try:
        text = _to_json(canonical(value))
    except RecursionError:
        raise Refusal("a value contains itself or is nested too deeply. Pass plain data.") from None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def callable_name(function: object) -> str:
    """Without the module, whose name depends on how the suite file was imported."""
    if isinstance(function, functools.partial):
        return callable_name(function.func)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def canonical(value: object) -> Any:
    """JSON data in which equal declarations are equal: 800 and 800.0, a list and a tuple."""
    if isinstance(value, enum.Enum):
        return canonical(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return [canonical(each) for each in value]
    if isinstance(value, dict | Mapping):
        return {str(key): canonical(each) for key, each in value.items()}
    if isinstance(value, Set):
        return sorted((canonical(each) for each in value), key=_to_json)
    return _canonical_object(value)


def _canonical_object(value: object) -> Any:
    if isinstance(value, PurePath):
        return value.name if value.is_absolute() else value.as_posix()
    if isinstance(value, functools.partial):
        return canonical([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return callable_name(value)
    if dataclasses.is_dataclass(value):
        compared = [each.name for each in dataclasses.fields(value) if each.compare]
        return canonical({name: getattr(value, name) for name in compared})
    if isinstance(pattern := getattr(value, "pattern", None), str):
        return [pattern, canonical(getattr(value, "flags", 0))]
    if not _ADDRESS.search(text := repr(value)):
        return text
    # An object that prints its address may hold clients and locks; only its plain settings are stable.
    settings = {
        key: each
        for key, each in getattr(value, "__dict__", {}).items()
        if not key.startswith("_") and isinstance(each, str | int | float)
    }
    return [type(value).__qualname__, canonical(settings)]
