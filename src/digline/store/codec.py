"""Converts records to JSON and back.

msgspec converts between records and plain data, and checks the types. The text is left to `json`, because
msgspec's own encoder refuses a lone surrogate, which a model's answer may hold, and writes NaN as null.
"""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from digline.core.data import to_json

T = TypeVar("T")


class Malformed(ValueError):
    """The data does not have the expected shape."""


def to_builtins(value: object) -> Any:
    """Returns a value as dicts, lists, tuples and scalars. A record's keys at their default are left out."""
    return msgspec.to_builtins(value, enc_hook=_to_base_type)


def _to_base_type(value: object) -> object:
    """Converts what `json` would take and msgspec does not, such as NumPy's floats."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def from_builtins(data: object, shape: type[T]) -> T:
    """Returns JSON data as a value of this type. Raises `Malformed`, which names the place."""
    try:
        return msgspec.convert(data, shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        # The second is for a lone surrogate where one of a few fixed words must stand.
        raise Malformed(str(error)) from None


def to_line(value: object) -> str:
    """Returns a value as one line of ASCII JSON, for a file. Raises `ValueError` for NaN or an infinity."""
    return to_json(to_builtins(value), ascii=True, compact=True, strict=True)


def pack(value: object) -> str:
    """Returns a value as text for another process, in which NaN and the infinities survive."""
    return to_json(to_builtins(value), ascii=True, compact=True)


def unpack(text: str, shape: type[T]) -> T:
    """Reads what `pack` or `to_line` wrote. Raises `ValueError`."""
    return from_builtins(json.loads(text), shape)
