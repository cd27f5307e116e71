"""Checks a dataclass's values against its annotations.

A parameter is declared once, in its annotation. Python callers, the TOML loader and the editor schema all
read that declaration, so they cannot disagree.

`field_type_of` turns an annotation into a `FieldType`: a function that checks and normalises a value, the
words for an error message, and a JSON Schema. `validate_fields` applies those to an instance. Nothing is
converted silently: a list may become a tuple, but text never becomes a number unless its type says so.
"""

import dataclasses
import math
import operator
import os
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from digline.core.errors import Problem, refuse_any
from digline.core.wording import describe, find_near_miss


class _Required:
    def __repr__(self) -> str:
        return "REQUIRED"


REQUIRED: Any = _Required()
"""The default of a parameter that must be given, but that stands after an optional one."""


class Mismatch(Exception):
    """The value is not what the parameter takes. An argument, if any, says what was found."""


@dataclass(frozen=True, slots=True, eq=False)
class FieldType:
    """What a parameter accepts. Put one in `Annotated[...]` to use it in place of the plain type."""

    words: str
    convert: Callable[[Any], Any]
    """Returns the value in its normal form, or raises `Mismatch`."""
    schema: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The same rule as JSON Schema, for editors."""


def constrain(words: str, holds: Callable[[Any], object], **schema: Any) -> FieldType:
    """Returns a type that accepts the values for which `holds` is true. `words` describe them in errors."""

    def convert(value: Any) -> Any:
        if not holds(value):
            raise Mismatch
        return value

    return FieldType(words, convert, schema)


def describe_closed_object(json_types: Mapping[str, Any], **rules: Any) -> dict[str, Any]:
    """Returns the JSON Schema of an object that has no keys but these, each with its JSON type."""
    properties = {key: {"type": json_type} for key, json_type in json_types.items()}
    return {"type": "object", **rules, "properties": properties, "additionalProperties": False}


def is_number(value: object) -> typing.TypeGuard[float]:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and value.bit_length() < 1000


def is_amount(value: object) -> typing.TypeGuard[float]:
    """Tells whether this can be a cost or a time."""
    return is_number(value) and value >= 0


def _is_integer(value: object) -> typing.TypeGuard[int]:
    return isinstance(value, int) and is_number(value)


def whole_number(least: int) -> FieldType:
    def holds(value: object) -> bool:
        return _is_integer(value) and value >= least

    return constrain(f"a whole number of {least} or more", holds, type="integer", minimum=least)


_BOUND_TESTS = {"minimum": operator.ge, "exclusiveMinimum": operator.gt, "maximum": operator.le}


def bounded_number(words: str, **bounds: float) -> FieldType:
    """Returns a type for the numbers within `bounds`, which are named as in JSON Schema."""

    def holds(value: object) -> bool:
        return is_number(value) and all(_BOUND_TESTS[name](value, limit) for name, limit in bounds.items())

    return constrain(words, holds, type="number", **bounds)


def _text_that(words: str, holds: Callable[[str], object]) -> FieldType:
    return constrain(words, lambda value: isinstance(value, str) and holds(value), type="string", minLength=1)


def non_blank_text(words: str) -> FieldType:
    return _text_that(words, str.strip)


def read_fraction(value: object) -> float:
    """Reads a number of 0 or more, which may be written as a fraction such as "4/5"."""
    if isinstance(value, str):
        top, slash, bottom = value.partition("/")
        try:
            value = int(top) / int(bottom) if slash else float(top)
        except (ValueError, ArithmeticError):
            raise Mismatch from None
    if not is_amount(value):
        raise Mismatch
    return float(value)


def read_share(value: object) -> float:
    """Reads a fraction of at most 1."""
    share = read_fraction(value)
    if share > 1:
        raise Mismatch
    return share


def _read_positive_share(value: object) -> float:
    share = read_share(value)
    if round(share, 6) == 0:
        raise Mismatch("0, which everything meets")
    return share


def _read_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise Mismatch
    return Path(value)


_FRACTION = {"type": ["number", "string"], "maximum": 1, "pattern": r"^\s*(\d+\s*/\s*\d+|[\d.]+)\s*$"}

_SHARE_WORDS = 'a number from 0 to 1, or a fraction such as "1/10"'
_THRESHOLD_WORDS = 'a number above 0 and at most 1, or a fraction such as "4/5"'

SHARE = FieldType(_SHARE_WORDS, read_share, {**_FRACTION, "minimum": 0})
THRESHOLD = FieldType(_THRESHOLD_WORDS, _read_positive_share, {**_FRACTION, "exclusiveMinimum": 0})
TEXT = _text_that("text that is not empty", bool)

Share = Annotated[float | str, SHARE]
Threshold = Annotated[float | str, THRESHOLD]
Text = Annotated[str, TEXT]
Positive = Annotated[float, bounded_number("a number above 0", exclusiveMinimum=0)]
Probability = Annotated[float, bounded_number("a number from 0 to 1", minimum=0, maximum=1)]
NotNegative = Annotated[float, constrain("a number of 0 or more", is_amount, type="number", minimum=0)]
Count = Annotated[int, whole_number(0)]
PositiveCount = Annotated[int, whole_number(1)]
FilePath = Annotated[Path | str, FieldType("a file's path", _read_path, {"type": "string", "minLength": 1})]

WHOLE = "."
"""The dotted path of a whole value."""


def is_path(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return value == WHOLE or (all(value.split(".")) and "[" not in value and not value.startswith("$."))


DOTTED_PATH = _text_that('a dotted path such as "choices.0.text"', is_path)
DottedPath = Annotated[str, DOTTED_PATH]
TURN_NUMBER = constrain(
    "a turn's number, such as 1 for the first or -1 for the last",
    lambda value: _is_integer(value) and value != 0,
    **{"type": "integer", "not": {"const": 0}},
)

_ANYTHING = FieldType("anything", lambda value: value)
_SIMPLE: dict[object, FieldType] = {
    Any: _ANYTHING,
    object: _ANYTHING,
    str: constrain("text", lambda value: isinstance(value, str), type="string"),
    bool: constrain("true or false", lambda value: isinstance(value, bool), type="boolean"),
    int: constrain("a whole number", _is_integer, type="integer"),
    float: constrain("a number", is_number, type="number"),
}


def field_type_of(hint: Any) -> FieldType:
    """Returns the `FieldType` that an annotation stands for."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        for annotation in args[1:]:
            if isinstance(annotation, FieldType):
                return annotation
        return field_type_of(args[0])
    if origin is Literal:
        return _build_choice(args)
    if origin in (typing.Union, types.UnionType):
        return _build_union(args)
    if origin in (Sequence, tuple):
        return _build_collection(field_type_of(args[0]), tuple)
    if origin in (Set, frozenset):
        return _build_collection(field_type_of(args[0]), frozenset)
    if origin is Mapping:
        return _build_table(field_type_of(args[1]))
    if origin is Callable or getattr(hint, "_is_protocol", False):
        return constrain("a function", callable)
    return _SIMPLE.get(hint) or constrain(f"a `{hint.__name__}`", lambda value: isinstance(value, hint))


def _build_choice(choices: tuple[str, ...]) -> FieldType:
    def convert(value: Any) -> Any:
        if isinstance(value, str):
            if value in choices:
                return value
            if near_miss := find_near_miss(value, choices):
                raise Mismatch(f"{describe(value)} (did you mean `{near_miss}`?)")
        raise Mismatch(describe(value))

    words = " or ".join(f'"{choice}"' for choice in choices)
    return FieldType(words, convert, {"enum": list(choices)})


def _build_union(hints: tuple[Any, ...]) -> FieldType:
    options = [field_type_of(hint) for hint in hints if hint is not types.NoneType]
    optional = len(options) < len(hints)

    def convert(value: Any) -> Any:
        if value is None and optional:
            return None
        for option in options[:-1]:
            with suppress(Mismatch):
                return option.convert(value)
        return options[-1].convert(value)

    words = " or ".join(option.words for option in options)
    if len(options) == 1:
        return FieldType(words, convert, options[0].schema)
    return FieldType(words, convert, {"anyOf": [option.schema for option in options]})


def _build_collection(item_type: FieldType, collection: Callable[[Iterable[Any]], Any]) -> FieldType:
    def convert(value: Any) -> Any:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise Mismatch
        if isinstance(value, Set) and collection is tuple:  # Its order would differ from run to run.
            raise Mismatch
        return collection(_convert_item(item_type, item, "a list holding") for item in value)

    words = "a list" if item_type is _ANYTHING else f"a list, each item {item_type.words}"
    return FieldType(words, convert, {"type": "array", "items": item_type.schema})


def _build_table(item_type: FieldType) -> FieldType:
    def convert(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise Mismatch
        table = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise Mismatch("a table with a key that is not text")
            table[key] = _convert_item(item_type, item, f"a table whose `{key}` is")
        return table

    words = "a table" if item_type is _ANYTHING else f"a table, each value {item_type.words}"
    return FieldType(words, convert, {"type": "object", "additionalProperties": item_type.schema})


def _convert_item(item_type: FieldType, value: Any, container: str) -> Any:
    try:
        return item_type.convert(value)
    except Mismatch as mismatch:
        raise Mismatch(f"{container} {str(mismatch) or describe(value)}") from None


@cache
def parameters(cls: type) -> Mapping[str, FieldType]:
    """Returns the type of each constructor parameter of a dataclass, in declared order."""
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: field_type_of(hints[field.name]) for field in dataclasses.fields(cls) if field.init}


class Validated:
    """Base of a frozen dataclass whose fields are checked against their annotations at construction."""

    __slots__ = ()

    def __post_init__(self) -> None:
        validate_fields(self)


def validate_fields(instance: object, field_types: Mapping[str, FieldType] | None = None) -> None:
    """Puts a frozen dataclass's fields in normal form, or refuses it with every problem at once."""
    cls: type = type(instance)
    unset = _empty_defaults(cls)
    problems = []
    for key, field_type in (field_types or parameters(cls)).items():
        value = getattr(instance, key)
        if key in unset and value is unset[key]:
            continue
        if value is REQUIRED:
            problems.append(Problem(f"`{key}` is missing. Add it; it takes {field_type.words}.", key))
            continue
        try:
            normal = field_type.convert(value)
        except Mismatch as mismatch:
            problems.append(_make_problem(key, field_type, value, mismatch))
        else:
            if normal is not value:
                object.__setattr__(instance, key, normal)
    refuse_any(problems, cls.__name__)


def set_fields(instance: object, **values: object) -> None:
    """Fills in fields of a frozen dataclass that is being made."""
    for key, value in values.items():
        object.__setattr__(instance, key, value)


@cache
def _empty_defaults(cls: type) -> Mapping[str, object]:
    """Returns the defaults that mean "not set". A field that is left at one of them is not checked."""
    defaults = {}
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if any(field.default is empty for empty in (None, (), False)):
                defaults[field.name] = field.default
    return defaults


def value_problems(field_types: Mapping[str, FieldType], values: Mapping[str, object]) -> Iterator[Problem]:
    """Yields what is wrong with some arguments, for when too many are missing to call the constructor."""
    for key, value in values.items():
        try:
            field_types[key].convert(value)
        except Mismatch as mismatch:
            yield _make_problem(key, field_types[key], value, mismatch)


def _make_problem(key: str, field_type: FieldType, value: object, mismatch: Mismatch) -> Problem:
    rule = f"`{key}` takes {field_type.words}"
    return Problem(f"{rule}, not {str(mismatch) or describe(value)}.", key, redacted=f"{rule}.")
