"""Turns Python values into JSON data and JSON text.

`to_data` and `to_json` leave it to the caller to write a value that JSON has no form for. A date is spelt one
way in a digest, another in a judge's prompt, and a third in an answer, and stored data depends on all three.

The `dump_` functions give the spelling for answers and for `expected`. They write a pydantic model and a
dataclass alike, so that either can be compared with the other, or with parsed JSON. pydantic is optional:
a model is recognised by its methods.
"""

import dataclasses
import datetime
import enum
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from digline.core.values import Message

_SEQUENCES = (list, tuple)


class WrittenFloat(float):
    """A number that prints as its author wrote it, such as `19.90`. In JSON and in digests it is a float."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def to_data(value: Any, convert: Callable[[Any], Any], convert_key: Callable[[Any], Any] = str) -> Any:
    """Rebuilds mappings as dicts and tuples as lists, and passes every other value through `convert`."""
    if isinstance(value, list | tuple):
        return [to_data(item, convert, convert_key) for item in value]
    if isinstance(value, Mapping):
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

    def convert(unknown: object) -> Any:
        if isinstance(unknown, Mapping):
            return dict(unknown)
        if fallback is None:
            raise TypeError(f"Object of type {unknown.__class__.__name__} is not JSON serializable")
        return fallback(unknown)

    return json.dumps(
        value,
        ensure_ascii=ascii,
        separators=(",", ":") if compact else None,
        sort_keys=sort_keys,
        allow_nan=not strict,
        indent=indent,
        default=convert,
    )


def is_plain(value: object) -> bool:
    """Tells whether JSON would give this value back. May raise `RecursionError`."""
    if value is None or type(value) in (str, bool):
        return True
    if type(value) is int:
        return value.bit_length() < 10_000  # Python refuses to print an integer of over 4,300 digits.
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, Mapping):
        return all(type(key) is str and is_plain(item) for key, item in value.items())
    return False


class RepeatedKey(ValueError):
    """A JSON object has one key twice."""


def reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that raises `RepeatedKey`, where `json` would keep the last value."""
    table = dict(pairs)
    if len(table) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        [(most_repeated, _)] = counts.most_common(1)
        raise RepeatedKey(most_repeated)
    return table


def is_pydantic_class(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "model_dump") and hasattr(value, "model_json_schema")


def is_model(value: object) -> bool:
    """Tells whether this is a pydantic model or a dataclass, and no other kind of output already."""
    if isinstance(value, (str, Message, Mapping)):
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
        return {key: _replace_models(item) for key, item in value.items()}
    if kind in _SEQUENCES:
        return kind(map(_replace_models, value))
    if is_model(value):
        return dump_value(value)
    return value


def dump_expected(expected: Any, output: Any) -> Any:
    """As `dump_models`, but spells a decimal or a time as the output does where both mean one value.

    JSON has no such types, and writers differ: `12.5` or `"12.50"`, `Z` or `+00:00`.
    """
    try:
        return _copy_spellings(dump_models(expected), expected, output)
    except RecursionError:  # The checks say that it is too deep.
        return expected


def _copy_spellings(data: Any, original: Any, output: Any) -> Any:
    """Walks three values in step: `data` is the dump of `original`, and takes its spellings from `output`."""
    if is_pydantic_class(type(original)):
        original = original.model_dump(by_alias=True)
    elif is_model(original):
        original = {field.name: getattr(original, field.name) for field in dataclasses.fields(original)}
    if type(data) is dict and isinstance(original, Mapping) and isinstance(output, Mapping):
        return {key: _copy_spellings(item, original.get(key), output.get(key)) for key, item in data.items()}
    if type(data) in _SEQUENCES and isinstance(original, _SEQUENCES) and isinstance(output, _SEQUENCES):
        paired = list(map(_copy_spellings, data, original, output))
        return type(data)([*paired, *data[len(paired) :]])
    if isinstance(output, str) and _is_spelling_of(output, original):
        return output
    return data


def _is_spelling_of(text: str, value: object) -> bool:
    try:
        if isinstance(value, datetime.datetime | datetime.time):
            return type(value).fromisoformat(text).isoformat() == value.isoformat()
        return isinstance(value, Decimal) and Decimal(text) == value
    except (ValueError, ArithmeticError):
        return False


def dump_value(value: Any) -> Any:
    """Converts any value, in a model or not, as a model's field is converted."""
    return to_data(value, _dump_object, _dump_key)


def _dump_key(key: Any) -> str:
    if isinstance(key, Decimal):
        return str(key)
    return str(_dump_object(key))


def _dump_object(value: Any) -> Any:
    """Writes the standard library's types as pydantic does, so that both sorts of model compare alike."""
    if is_pydantic_class(type(value)):
        # By alias, since those are the names in the model's JSON Schema.
        data = value.model_dump(mode="json", by_alias=True)
        return _normalize_dump(data, value.model_dump(by_alias=True))
    if isinstance(value, enum.Enum):
        return dump_value(value.value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: dump_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Set):
        return sorted(map(dump_value, value), key=_order_by_json)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Decimal):
        return dump_decimal(value)
    if isinstance(value, UUID | PurePath):
        return str(value)
    return value


def _normalize_dump(data: Any, original: Any) -> Any:
    """Makes numbers of the decimals in pydantic's JSON, and sorts its sets, whose order is not stable."""
    if isinstance(original, Decimal) and data == str(original):
        return dump_decimal(original)
    if isinstance(data, list) and isinstance(original, Set):
        decimals = {str(item): dump_decimal(item) for item in original if isinstance(item, Decimal)}
        return sorted((decimals.get(str(item), item) for item in data), key=_order_by_json)
    if isinstance(data, list) and isinstance(original, list | tuple) and len(data) == len(original):
        return list(map(_normalize_dump, data, original))
    if isinstance(data, dict) and isinstance(original, dict) and len(data) == len(original):
        # Paired by position, since the dump has turned every key into text.
        items = map(_normalize_dump, data.values(), original.values())
        return dict(zip(data, items, strict=True))
    return data


def _order_by_json(value: object) -> str:
    return to_json(value, sort_keys=True, fallback=repr)


def dump_decimal(value: Decimal) -> int | float | str:
    """Returns the JSON number that is exactly this value, or its text if there is none."""
    if not value.is_finite() or abs(value.adjusted()) > 300:
        return str(value)
    if value == int(value):
        return int(value)
    if Decimal(str(float(value))) == value:
        return float(value)
    return f"{value:f}".rstrip("0")


def build_dump_schema(model: Any) -> Any:
    """Returns the JSON Schema of what `dump_models` makes of a pydantic class's instances."""
    from pydantic.json_schema import GenerateJsonSchema

    class WithDecimalNumbers(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Any:
            return GenerateJsonSchema().decimal_schema(schema)  # As for validation: a number or text.

    return model.model_json_schema(mode="serialization", schema_generator=WithDecimalNumbers)
