"""Builds a dataclass from a table in a file, through the constructor that Python callers use."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from digline.core.errors import Refusal
from digline.core.fields import Takes, parameters, value_problems
from digline.core.wording import described, listed, near_miss, shortened
from digline.load.places import Place
from digline.load.plain import UNREADABLE, unusable_parts

T = TypeVar("T")

_near_miss = lru_cache(maxsize=64)(near_miss)  # One slip is often in every case of a file.

Reader = Callable[[Any, Place], Any]
"""Turns what a file holds into what a parameter takes, or refuses, or reports and gives None."""


@dataclasses.dataclass(frozen=True)
class Form(Generic[T]):
    """The keys with which a file may write a dataclass. The editor schemas are made from it too."""

    cls: type[T]
    noun: str
    withheld: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Keys that a file may not hold, each with the reason and the way round."""
    choosers: tuple[str, ...] = ()
    """Keys that picked this class, and are not passed to it."""

    @cached_property
    def _parameters(self) -> Mapping[str, Takes]:
        cls: type = self.cls
        return parameters(cls)

    @cached_property
    def rules(self) -> Mapping[str, Takes]:
        return {key: rule for key, rule in self._parameters.items() if key not in self.withheld}

    @cached_property
    def fields(self) -> list["dataclasses.Field[Any]"]:
        return [each for each in dataclasses.fields(self.cls) if each.name in self.rules]  # type: ignore[arg-type]

    @cached_property
    def required(self) -> list[str]:
        return [
            each.name for each in self.fields if each.default is each.default_factory is dataclasses.MISSING
        ]

    def build(self, table: object, place: Place, readers: Mapping[str, Reader], **given: Any) -> T | None:
        """None when it cannot be made. Every problem is reported, whether or not it can."""
        if not is_table(table, place, self.noun):
            return None
        arguments = self.arguments(table, place, readers)
        with place.reporting():
            return self.construct({**given, **arguments})
        return None

    def arguments(self, table: Any, place: Place, readers: Mapping[str, Reader]) -> dict[str, Any]:
        """The constructor's arguments, with UNREADABLE for each that is missing or has been reported."""
        arguments, meant = {}, set()
        for key, value in table.items():
            if key in self.rules:
                arguments[key] = _read(key, value, place, readers.get(key))
            elif key not in self.choosers:
                meant.add(report_unknown(key, [*self.choosers, *self.rules], place, self.noun, self.withheld))
        for key in self.required:
            if key not in arguments:
                arguments[key] = UNREADABLE
                if key not in meant:
                    words = "text" if key in readers else self.rules[key].words
                    place.report(f"{self.noun} needs `{key}`. Add it; it takes {words}.")
        return arguments

    def construct(self, arguments: Mapping[str, Any]) -> T:
        """Raises a `Refusal` if an argument is wrong or UNREADABLE. The latter adds no problem to it."""
        usable = {key: value for key, value in arguments.items() if value is not UNREADABLE}
        if len(usable) < len(arguments):
            raise Refusal(*value_problems(self._parameters, usable))
        return self.cls(**usable)


def _read(key: str, value: Any, place: Place, reader: Reader | None) -> Any:
    if value is UNREADABLE:
        return value
    if not isinstance(value, str) and (parts := list(unusable_parts(value, (*place.address, key)))):
        for address, message in parts:
            dataclasses.replace(place, address=address).report(message)
        return UNREADABLE
    if reader is None or value is None:
        return value
    with (place := place.at(key)).reporting():
        if (result := reader(value, place)) is not None:
            return result
    return UNREADABLE


def is_table(value: object, place: Place, noun: str) -> bool:
    if not isinstance(value, dict):
        place.report(f"{noun} is a table of keys and values, not {described(value)}.")
    return isinstance(value, dict)


def report_unknown(
    key: str, known: Sequence[str], place: Place, noun: str, withheld: Mapping[str, str]
) -> str | None:
    """Returns the key that was probably meant, which then need not be reported as missing."""
    if key in withheld:
        place.at(key).report(f"`{key}` cannot be set here: {withheld[key]}")
        return None
    close = _near_miss(key, tuple(known))
    guess = f" Did you mean `{close}`?" if close else ""
    place.at(key).report(f"{noun} has no key `{shortened(key)}`.{guess} It takes {listed(known, most=40)}.")
    return close
