"""Converts values to JSON data and back, by tables that name every key.

A `Record` lists the keys of one JSON object, each with its type, its default and the attribute that holds
it in memory. Nothing is taken from the class, so renaming a field or changing its default alters no file.
A key at its default is left out, so adding a key changes no byte of a file that does not use it.
"""

import json
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from digline.core.jsontext import to_json

T = TypeVar("T")

_REQUIRED = object()
_MOST_QUOTED = 40


class Malformed(ValueError):
    """The data does not have the expected shape."""


class Codec:
    """Reads and writes one type of value. This base class passes any JSON data through unchanged."""

    newest_format = 1
    """The highest `since` of any key inside it."""

    def read(self, data: Any, lenient: bool = False) -> Any:
        """Raises `Malformed`. With `lenient`, unknown keys are passed over instead of refused."""
        return data

    def write(self, value: Any) -> Any:
        return value

    def format_needed(self, data: Any) -> int:
        """Returns the lowest format that has all the known keys of this written data."""
        return 1

    def restore_unknown(self, old: Any, new: Any) -> bool:
        """Copies unknown keys from `old` data into the `new` that replaces it. True if there were any."""
        return False


def _mismatch(data: object, expected: str) -> Malformed:
    return Malformed(f"expected {expected}, found {json.dumps(data)[:_MOST_QUOTED]}")


@dataclass(frozen=True)
class Typed(Codec):
    """A value that JSON holds as it is, and that is checked when read."""

    expected: str
    accepts: Callable[[Any], bool]

    def read(self, data: Any, lenient: bool = False) -> Any:
        if not self.accepts(data):
            raise _mismatch(data, self.expected)
        return data


ANY = Codec()
TEXT = Typed("text", lambda data: type(data) is str)
FLAG = Typed("true or false", lambda data: type(data) is bool)
COUNT = Typed("a whole number", lambda data: type(data) is int)
NUMBER = Typed("a number", lambda data: type(data) is int or (type(data) is float and math.isfinite(data)))
OBJECT = Typed("an object", lambda data: type(data) is dict)
_LIST = Typed("a list", lambda data: type(data) is list)


class Choice(Codec):
    """One of a few fixed words."""

    def __init__(self, *choices: str) -> None:
        self._choices = choices

    def read(self, data: Any, lenient: bool = False) -> Any:
        if data not in self._choices:
            raise _mismatch(data, " or ".join(self._choices))
        return sys.intern(data)


class Items(Codec):
    """A JSON list. In memory it is a tuple, or with `as_set` a frozenset."""

    def __init__(self, item: Codec, *, as_set: bool = False) -> None:
        self.item, self._as_set = item, as_set
        self.newest_format = item.newest_format

    def read(self, data: Any, lenient: bool = False) -> Any:
        items = tuple([self.item.read(each, lenient) for each in _LIST.read(data)])
        return frozenset(items) if self._as_set else items

    def write(self, value: Any) -> Any:
        return list(map(self.item.write, sorted(value) if self._as_set else value))

    def format_needed(self, data: Any) -> int:
        return max(map(self.item.format_needed, data)) if data and self.newest_format > 1 else 1

    def restore_unknown(self, old: Any, new: Any) -> bool:
        item = self.item
        if not isinstance(item, Record):
            return False
        # Sorted into buckets first, since a suite may have an aggregate for each of thousands of groups.
        alike: dict[tuple[str, ...], list[Any]] = {}
        for now in new:
            alike.setdefault(item.list_names(now), []).append(now)
        candidates = ((before, now) for before in old for now in alike.get(item.list_names(before), ()))
        pairs = (pair for pair in candidates if item.is_same(*pair))
        return sum(item.restore_unknown(*pair) for pair in pairs) > 0


class Table(Codec):
    """A JSON object whose keys are data, such as case ids."""

    def __init__(self, item: Codec) -> None:
        self.item = item
        self.newest_format = item.newest_format

    def read(self, data: Any, lenient: bool = False) -> Any:
        return {key: self.item.read(each, lenient) for key, each in OBJECT.read(data).items()}

    def write(self, value: Any) -> Any:
        return {key: self.item.write(each) for key, each in value.items()}

    def format_needed(self, data: Any) -> int:
        return max(map(self.item.format_needed, data.values())) if data and self.newest_format > 1 else 1

    def restore_unknown(self, old: Any, new: Any) -> bool:
        return sum(self.item.restore_unknown(old[key], new[key]) for key in new if key in old) > 0


@dataclass(frozen=True, slots=True)
class Key:
    """One key of a `Record`."""

    name: str
    """As it is stored."""
    codec: Codec
    default: Any = _REQUIRED
    """What an absent key means. A key whose default is None may also be null."""
    attribute: str = ""
    """Its name in memory, where that differs."""
    since: int = 1
    """The first format that has this key."""


class OneLine(dict[str, Any]):
    """A written record that an indented file keeps on one line."""


class Record(Codec, Generic[T]):
    """A JSON object with fixed keys, which are written in the order given.

    `identity` names the keys by which a rewritten record is recognised as the same one, so that it keeps
    its unknown keys. Without any, a record in a list keeps them only while all its known keys are unchanged.
    """

    def __init__(
        self, build: Callable[..., T], *keys: Key, identity: tuple[str, ...] = (), one_line: bool = False
    ) -> None:
        self.build = build
        self.keys = {key.name: key for key in keys}
        self.attributes = {key.attribute or key.name: key for key in keys}
        self.newest_format = max(max(key.since, key.codec.newest_format) for key in keys)
        self._identity = identity or tuple(self.keys)
        self._defaults = {
            name: key.default for name, key in self.attributes.items() if key.default is not _REQUIRED
        }
        self._written = OneLine if one_line else dict
        self._writers = [
            (name, key.name, key.default, key.codec.write) for name, key in self.attributes.items()
        ]
        self._later_keys = {key.name for key in keys if max(key.since, key.codec.newest_format) > 1}

    def read(self, data: Any, lenient: bool = False) -> T:
        values = dict(self._defaults)
        for name, each in OBJECT.read(data).items():
            if (key := self.keys.get(name)) is None:
                if not lenient:
                    raise Malformed(f"unknown key {name!r}")
            elif each is not None or key.default is not None:
                values[key.attribute or name] = key.codec.read(each, lenient)
        if len(values) < len(self.keys):
            missing = [key.name for name, key in self.attributes.items() if name not in values]
            raise Malformed(f"missing {', '.join(missing)}")
        return self.build(**values)

    def write(self, value: T) -> dict[str, Any]:
        data: dict[str, Any] = self._written()
        for attribute, name, default, write in self._writers:
            if (held := getattr(value, attribute)) is not default and held != default:
                data[name] = write(held)
        return data

    def format_needed(self, data: Any) -> int:
        needed = 1
        for name in self._later_keys.intersection(data):
            key = self.keys[name]
            needed = max(needed, key.since, key.codec.format_needed(data[name]))
        return needed

    def list_names(self, data: Mapping[str, Any]) -> tuple[str, ...]:
        """Returns the texts in a record's identity. Unlike its other values, they can be hashed."""
        return tuple(each for name in self._identity if isinstance(each := data.get(name), str))

    def is_same(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
        return all(old.get(name) == new.get(name) for name in self._identity)

    def restore_unknown(self, old: Any, new: Any) -> bool:
        restored = False
        for name, each in (old or {}).items():
            if name not in self.keys:
                new[name], restored = each, True
            elif name in new and each is not None:
                restored |= self.keys[name].codec.restore_unknown(each, new[name])
        return restored


to_line = partial(to_json, ascii=True, compact=True, strict=True)
"""Returns written data as one line of JSON."""
