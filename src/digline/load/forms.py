"""Builds dataclasses, and checks in particular, from the tables in a TOML or cases file.

A `Form` takes its keys and their types from the dataclass's own annotations, and ends by calling the
constructor that Python callers use. So a file and a Python suite are validated by the same code, and the
editor schemas, which are made from the forms, agree with both.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING
from functools import cache, cached_property, lru_cache, partial
from types import MappingProxyType
from typing import Any, Generic, Literal, TypeVar

from digline import catalog
from digline.checks.turns import SPANS_TURNS
from digline.core.base import AssertionBase
from digline.core.errors import Refusal
from digline.core.fields import (
    DOTTED_PATH,
    REQUIRED,
    TURN_NUMBER,
    FieldType,
    field_type_of,
    is_number,
    parameters,
    value_problems,
)
from digline.core.wording import describe, find_near_miss, join_names, shorten
from digline.load.judges import NamedJudges
from digline.load.locations import UNREADABLE, KeyPath, Location
from digline.load.syntax import MAX_DEPTH, TOO_DEEP
from digline.run.target import CONFIG_KEYS


def _list_check_types() -> dict[str, type]:
    types = {}
    for export in vars(catalog).values():
        # A data file holds no code, so it cannot name a check that is made from the user's.
        if hasattr(export, "TYPE") and not getattr(export, "HOLDS_USERS_CODE", False):
            types[export.TYPE] = export
    return types


CHECK_TYPES: Mapping[str, type] = MappingProxyType(_list_check_types())
"""Every check and aggregate that a data file can name, by its `type`."""

T = TypeVar("T")
Reader = Callable[[Any, Location], Any]
"""Converts a file's value to an argument. On failure it raises a `Refusal`, or reports and returns None."""

_cached_near_miss = lru_cache(maxsize=64)(find_near_miss)  # One typo is often in every case of a file.

_JUDGE_SETTINGS = "a coordinate names a judge with its default settings. For others, write a suite.py."
_EMBEDDER_SETTINGS = (
    "a coordinate names an embedder with its default settings. Set its provider's variable, such as "
    "`OPENAI_BASE_URL`, for another server, or write a suite.py."
)
NO_API_KEY = "a suite file gets committed, so each provider's SDK reads its key from the environment."
_CHECK_FORBIDDEN = {
    "api_key": NO_API_KEY,
    "patterns": "a pattern may carry a checksum function. Name built-in ones in `sets`, or write a suite.py.",
}


@dataclasses.dataclass(frozen=True)
class Form(Generic[T]):
    """Describes how a file writes one dataclass, and builds it from such a table."""

    cls: type[T]
    noun: str
    """What messages call the table, such as "a case"."""
    forbidden: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Keys that a file may not set, each with the reason and what to do instead."""
    discriminators: tuple[str, ...] = ()
    """Keys such as `type`, which select the class and are not passed to its constructor."""
    other_keys: tuple[str, ...] = ()
    """Keys of the same table that another form reads."""
    undeclared: Mapping[str, FieldType] = dataclasses.field(default_factory=dict)
    """Optional keys that the constructor takes beyond its fields, or in more ways than they say."""

    @cached_property
    def _parameters(self) -> Mapping[str, FieldType]:
        cls: type = self.cls
        return {**parameters(cls), **self.undeclared}

    @cached_property
    def rules(self) -> Mapping[str, FieldType]:
        """The keys that a file may set, each with the values that it takes."""
        return {key: rule for key, rule in self._parameters.items() if key not in self.forbidden}

    @cached_property
    def fields(self) -> list["dataclasses.Field[Any]"]:
        cls: type = self.cls
        return [field for field in dataclasses.fields(cls) if field.name in self.rules]

    @cached_property
    def required(self) -> list[str]:
        names = []
        for field in self.fields:
            if field.default is REQUIRED or field.default is field.default_factory is MISSING:
                names.append(field.name)
        return names

    def build(
        self, table: object, location: Location, readers: Mapping[str, Reader], **given: Any
    ) -> T | None:
        """Returns the object, or None if it cannot be built. Reports every problem in either case.

        `readers` convert the keys that a file writes differently from Python. `given` are arguments that do
        not come from the table.
        """
        if not require_table(table, location, self.noun):
            return None
        arguments = self.read_arguments(table, location, readers)
        with location.catch_refusal():
            return self.construct({**given, **arguments})
        return None

    def read_arguments(self, table: Any, location: Location, readers: Mapping[str, Reader]) -> dict[str, Any]:
        """Returns the constructor's arguments, with `UNREADABLE` for each that is missing or invalid."""
        arguments = {}
        meant = set()  # The keys that unknown ones are probably typos of.
        for key, value in table.items():
            if key in self.rules:
                arguments[key] = _read_value(key, value, location, readers.get(key))
            elif key not in (*self.discriminators, *self.other_keys):
                known = [*self.discriminators, *self.rules, *self.other_keys]
                meant.add(report_unknown_key(key, known, location, self.noun, self.forbidden))
        for key in self.required:
            if key not in arguments:
                arguments[key] = UNREADABLE
                if key not in meant:
                    words = "text" if key in readers else self.rules[key].words
                    location.report(f"{self.noun} needs `{key}`. Add it; it takes {words}.")
        return arguments

    def construct(self, arguments: Mapping[str, Any]) -> T:
        """Calls the constructor, or raises a `Refusal`.

        If an argument is `UNREADABLE`, the refusal holds only the problems of the others, and may be empty.
        """
        usable = {key: value for key, value in arguments.items() if value is not UNREADABLE}
        if len(usable) < len(arguments):
            raise Refusal(*value_problems(self._parameters, usable))
        return self.cls(**usable)


def _read_value(key: str, value: Any, location: Location, reader: Reader | None) -> Any:
    """Returns the argument for one key, or `UNREADABLE` after reporting why there is none."""
    if value is UNREADABLE:
        return value
    if non_json := list(_find_non_json(value, (*location.key_path, key))):
        for key_path, message in non_json:
            dataclasses.replace(location, key_path=key_path).report(message)
        return UNREADABLE
    if reader is None or value is None:
        return value
    location = location.at(key)
    with location.catch_refusal():
        if (argument := reader(value, location)) is not None:
            return argument
    return UNREADABLE


def _find_non_json(value: object, key_path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Yields the path of each date, NaN, infinity or too deeply nested value, with a message.

    A file can hold these, but a request, a digest or a baseline cannot.
    """
    if isinstance(value, dict | list):
        if len(key_path) >= MAX_DEPTH:
            yield key_path, TOO_DEEP
            return
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for step, member in members:
            yield from _find_non_json(member, (*key_path, step))
    elif not (value is None or isinstance(value, str | bool) or is_number(value)):
        key = [step for step in key_path if isinstance(step, str)][-1]
        kind, fix = "a date or time", "Put it in quotes."
        if isinstance(value, float):
            kind = "NaN" if math.isnan(value) else "an infinite number"
            fix = "Write a finite number, or leave it out."
        elif isinstance(value, int):
            kind = "a huge number"
        yield key_path, f"`{key}` holds {kind}, which JSON cannot carry. {fix}"


def require_table(value: object, location: Location, noun: str) -> bool:
    """Reports a value that is not a table, and returns whether it is one."""
    if not isinstance(value, dict):
        location.report(f"{noun} is a table of keys and values, not {describe(value)}.")
    return isinstance(value, dict)


def report_unknown_key(
    key: str, known: Sequence[str], location: Location, noun: str, forbidden: Mapping[str, str]
) -> str | None:
    """Reports the key, and returns the one probably meant, which need not be reported as missing too."""
    if key in forbidden:
        location.at(key).report(f"`{key}` cannot be set here: {forbidden[key]}")
        return None
    close = _cached_near_miss(key, tuple(known))
    guess = f" Did you mean `{close}`?" if close else ""
    message = f"{noun} has no key `{shorten(key)}`.{guess} It takes {join_names(known, most=40)}."
    location.at(key).report(message)
    return close


@cache
def get_check_form(token: str) -> Form[AssertionBase]:
    """Returns the form of the check whose `type` is `token`."""
    own = parameters(CHECK_TYPES[token])
    forbidden = dict(_CHECK_FORBIDDEN)
    model_settings = [key for key in CONFIG_KEYS if key not in own]
    if "judge" in own:
        forbidden |= dict.fromkeys(model_settings, _JUDGE_SETTINGS)
    elif "embedder" in own:
        forbidden |= dict.fromkeys(model_settings, _EMBEDDER_SETTINGS)
    cls: Any = CHECK_TYPES[token]
    undeclared = {}
    if cls.READS_ANSWER:
        undeclared["at"] = DOTTED_PATH
        undeclared["on"] = field_type_of(Literal["state"])
    else:
        forbidden["at"] = forbidden["on"] = f"`{token}` reads no answer. Remove it."
    if cls.KIND in SPANS_TURNS:
        forbidden["turn"] = f"`{token}` is of the whole conversation. Remove it."
    else:
        undeclared["turn"] = TURN_NUMBER
    if getattr(cls, "READS_EXPECTED", False):
        undeclared["expected"] = field_type_of(Any)
    return Form(cls, f"`{token}`", forbidden, discriminators=("type",), undeclared=undeclared)


class CheckReader:
    """Builds one suite's checks from tables that hold a `type` and that check's parameters."""

    def __init__(self) -> None:
        self.judges = NamedJudges()

    def read(self, table: Any, location: Location) -> AssertionBase | None:
        if not require_table(table, location, "a check"):
            return None
        token = table.get("type")
        if not isinstance(token, str) or token not in CHECK_TYPES:
            location.at("type").report(_explain_unknown_type(token))
            return None
        form = get_check_form(token)
        readers: dict[str, Reader] = {
            "inner": self.read,
            "checks": partial(self.read_list, key="checks"),
            "judge": lambda value, _: self.judges.get(_require_coordinate(value), form.cls),
        }
        return form.build(table, location, readers)

    def read_list(
        self, tables: Any, location: Location, key: str = "assertions"
    ) -> list[AssertionBase] | None:
        """Returns the checks in a list such as a case's own `assertions`, or None if any is invalid."""
        if not isinstance(tables, list):
            raise Refusal(f"`{key}` takes a list of checks, not {describe(tables)}.")
        checks = []
        for index, table in enumerate(tables):
            label = f"{location.label}, {key} #{index + 1}"
            if check := self.read(table, location.at(index, label=label)):
                checks.append(check)
        return checks if len(checks) == len(tables) else None

    def read_suite_judge(self, value: object, location: Location) -> str:
        coordinate = _require_coordinate(value)
        self.judges.get(coordinate)  # A misspelt one is refused even while no check uses it.
        return coordinate

    def read_simulator(self, value: object, location: Location) -> Any:
        if not isinstance(value, str):
            raise Refusal(f'`simulator` takes "provider/model", not {describe(value)}.')
        return self.judges.get(value)


def _require_coordinate(value: object) -> str:
    if not isinstance(value, str):
        raise Refusal(f'`judge` takes "provider/model", not {describe(value)}: {_JUDGE_SETTINGS}')
    return value


def _explain_unknown_type(token: object) -> str:
    choices = f"Choose from {join_names(CHECK_TYPES, most=60)}."
    if not isinstance(token, str):
        return f"a check needs a `type`, as text. {choices}"
    if close := find_near_miss(token, CHECK_TYPES):
        return f"`type` names no check: `{token}`. Did you mean `{close}`?"
    return (
        f"`type` names no check that data can describe: `{shorten(token)}`. A custom check or an "
        f"autoevals scorer is a Python object, so it needs a suite.py. {choices}"
    )
