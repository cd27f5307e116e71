"""Digests of values, the same on every machine and supported Python. Baselines store them."""

import dataclasses
import enum
import functools
import hashlib
import re
from collections.abc import Set
from pathlib import PurePath
from typing import Any

from digline.core.errors import Refusal
from digline.core.jsontext import to_data, to_json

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


def callable_name(function: object) -> str:
    """Returns a function's name without its module, which depends on how the suite file was imported."""
    if isinstance(function, functools.partial):
        return callable_name(function.func)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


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
    return sorted(map(canonical, value), key=_to_json) if isinstance(value, Set) else _canonical_object(value)


def _canonical_object(value: object) -> Any:
    if isinstance(value, PurePath):
        return value.name if value.is_absolute() else value.as_posix()
    if isinstance(value, functools.partial):
        return canonical([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return callable_name(value)
    if dataclasses.is_dataclass(value):
        compared = [each.name for each in dataclasses.fields(value) if _is_digested(each, value)]
        return canonical({name: getattr(value, name) for name in compared})
    if isinstance(pattern := getattr(value, "pattern", None), str):
        return [pattern, canonical(getattr(value, "flags", 0))]
    if not _ADDRESS.search(text := repr(value)):
        return text
    # An object that prints its address may hold clients and locks; only its plain settings are stable.
    public = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    settings = {key: each for key, each in public.items() if isinstance(each, str | int | float)}
    return [type(value).__qualname__, canonical(settings)]


def _is_digested(field: "dataclasses.Field[Any]", owner: object) -> bool:
    return field.compare and not (field.metadata == ADDED and getattr(owner, field.name) == field.default)
