"""Dataclasses to JSON and back, for what crosses a process or goes to disk.

A field at its default is left out, so a field added later changes no stored byte.
"""

import dataclasses
import json
import math
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

T = TypeVar("T")
Reader = Callable[[Any], Any]
_REQUIRED = object()


class Malformed(ValueError):
    """The data does not have the shape that was asked for."""


@cache
def _defaults(cls: type) -> tuple[tuple[str, Any], ...]:
    def default(each: dataclasses.Field[Any]) -> Any:
        if each.default_factory is not dataclasses.MISSING:
            return each.default_factory()
        return _REQUIRED if each.default is dataclasses.MISSING else each.default

    return tuple((each.name, default(each)) for each in dataclasses.fields(cls) if each.compare)


def fields_set(value: Any) -> dict[str, Any]:
    """A dataclass's fields that are not at their default."""
    cls: type = type(value)
    return {
        name: held
        for name, default in _defaults(cls)
        if (held := getattr(value, name)) is not default and held != default
    }


def jsonable(value: Any) -> Any:
    """The `default` of a JSON encoder."""
    if hasattr(value, "__dataclass_fields__"):
        return fields_set(value)
    return sorted(value) if isinstance(value, frozenset | set) else dict(value)


to_json = json.JSONEncoder(
    default=jsonable, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def is_plain(value: object) -> bool:
    """Whether JSON would give this value back. May raise `RecursionError`."""
    if value is None or type(value) in (str, bool):
        return True
    if type(value) is int:
        return value.bit_length() < 10_000
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, dict | Mapping) and all(
        type(key) is str and is_plain(each) for key, each in value.items()
    )


def read(cls: type[T], data: Any) -> T:
    return typing.cast(T, reader(typing.cast(Any, cls))(data))


@cache
def reader(hint: Any) -> Reader:
    """A function from JSON data to a value of this type. It raises `Malformed`."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return reader(args[0])
    if origin in (typing.Union, types.UnionType):
        return _optional(args)
    if origin in (tuple, Sequence, frozenset):
        return _items(reader(args[0]), frozenset if origin is frozenset else tuple)
    if origin in (Mapping, dict):
        return _table(reader(args[1]))
    if origin is Literal:
        return _one_of(args)
    if dataclasses.is_dataclass(hint):
        return _record(hint)
    if hint is Any:
        return lambda data: data
    return _number if hint is float else _exactly(hint)


def _wrong(data: object, wanted: str) -> Malformed:
    return Malformed(f"expected {wanted}, found {json.dumps(data)[:40]}")


def _number(data: Any) -> Any:
    if type(data) is int or (type(data) is float and math.isfinite(data)):
        return data
    raise _wrong(data, "a number")


def _exactly(cls: type) -> Reader:
    def read_value(data: Any) -> Any:
        if type(data) is not cls:
            raise _wrong(data, f"a `{cls.__name__}`")
        return data

    return read_value


def _one_of(choices: tuple[str, ...]) -> Reader:
    def read_choice(data: Any) -> Any:
        if data not in choices:
            raise _wrong(data, " or ".join(choices))
        return choices[choices.index(data)]

    return read_choice


def _optional(hints: tuple[Any, ...]) -> Reader:
    present = [hint for hint in hints if hint is not types.NoneType]
    # The only wider unions are of scalars, which JSON already tells apart.
    inner = reader(present[0] if len(present) == 1 else Any)
    return lambda data: None if data is None else inner(data)


def _items(item: Reader, build: Callable[[Any], Any]) -> Reader:
    as_list = _exactly(list)
    return lambda data: build(map(item, as_list(data)))


def _table(item: Reader) -> Reader:
    as_dict = _exactly(dict)
    return lambda data: {key: item(each) for key, each in as_dict(data).items()}


def _record(cls: Any) -> Reader:
    hints = typing.get_type_hints(cls)
    readers = {name: reader(hints[name]) for name, _ in _defaults(cls)}

    def read_record(data: Any) -> Any:
        if type(data) is not dict:
            raise _wrong(data, "an object")
        try:
            return cls(**{key: readers[key](each) for key, each in data.items()})
        except KeyError as error:
            raise Malformed(f"unknown key {error}") from None
        except TypeError:
            missing = [name for name, default in _defaults(cls) if default is _REQUIRED and name not in data]
            raise Malformed(f"missing {', '.join(missing)}") from None

    return read_record
