"""A case's data as JSON text that is the same in every run."""

import datetime
import decimal
import enum
import json
import uuid
from collections.abc import Mapping, Set
from typing import Annotated, Any

from digline.core.fields import Mismatch, Takes
from digline.core.values import Message


class NotPlain(Exception):
    """The value has no JSON form. The message says what it holds."""


def _simpler(value: object) -> Any:
    if isinstance(value, Message):
        return {"role": value.role, "content": value.content}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=sorted_json)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    raise NotPlain(f"a value of type `{type(value).__name__}`")


_AS_WRITTEN = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_simpler)
_SORTED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_simpler, sort_keys=True)


def to_json(value: object, encoder: json.JSONEncoder = _AS_WRITTEN) -> str:
    try:
        return encoder.encode(value)
    except TypeError:
        raise NotPlain("a table with keys that are not text") from None
    except (ValueError, RecursionError):
        raise NotPlain("NaN, an infinity or nesting without end") from None


def sorted_json(value: object) -> str:
    return to_json(value, _SORTED)


def read_json_table(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise Mismatch
    try:
        table: dict[str, Any] = json.loads(to_json(value))
    except NotPlain as error:
        raise Mismatch(f"one that holds {error}") from None
    return table


JsonTable = Annotated[Mapping[str, Any], Takes("a table of JSON data", read_json_table, {"type": "object"})]
