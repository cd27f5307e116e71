"""Turns pydantic models and dataclasses into plain JSON data, which can be compared, stored and replayed.

pydantic is never imported: a model is known by its methods.
"""

import dataclasses
import datetime
import enum
from collections.abc import Mapping, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from digline.core.jsontext import to_data, to_json
from digline.core.values import Message


def is_pydantic_class(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "model_dump") and hasattr(value, "model_json_schema")


def is_model(value: object) -> bool:
    """Tells whether this is a pydantic model or a dataclass, and no other kind of output already."""
    if isinstance(value, str | Message | Mapping):
        return False
    return dataclasses.is_dataclass(type(value)) or is_pydantic_class(type(value))


def dump_models(value: Any) -> Any:
    """Copies dicts, lists and tuples, with each model in them as JSON data. Other values are shared."""
    try:
        return _replace_models(value)
    except RecursionError:  # The checks say that it is too deep.
        return value


def _replace_models(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _replace_models(each) for key, each in value.items()}
    if kind in (list, tuple):
        return kind(map(_replace_models, value))
    return _dump(value) if is_model(value) else value


def _dump(value: Any) -> Any:
    return to_data(value, _dump_object, lambda key: str(_dump_object(key)))


def _dump_object(value: Any) -> Any:
    """Writes the standard library's types as pydantic does, so that both sorts of model compare alike."""
    if is_pydantic_class(type(value)):
        # By alias, since those are the names in the model's JSON Schema.
        return _sort_sets(value.model_dump(mode="json", by_alias=True), value.model_dump(by_alias=True))
    if isinstance(value, enum.Enum):
        return _dump(value.value)
    if dataclasses.is_dataclass(type(value)):
        return {each.name: _dump(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Set):
        return sorted(map(_dump, value), key=_order_by_json)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    return str(value) if isinstance(value, Decimal | UUID | PurePath) else value


def _sort_sets(data: Any, original: Any) -> Any:
    """Sorts each list in `data` that is a set in `original`, since its order differs between processes."""
    if isinstance(data, list) and isinstance(original, Set):
        return sorted(data, key=_order_by_json)
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_sort_sets, data, original))
    if isinstance(data, dict) and isinstance(original, dict) and len(data) == len(original):
        return dict(zip(data, map(_sort_sets, data.values(), original.values()), strict=True))
    return data


def _order_by_json(value: object) -> str:
    return to_json(value, sort_keys=True, fallback=repr)
