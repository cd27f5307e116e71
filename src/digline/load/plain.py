"""Keeps out the values that a file can hold and a request, a digest or a baseline cannot."""

from collections.abc import Iterator
from typing import Final

from digline.core.fields import is_number
from digline.load.places import Address

MOST_LEVELS = 200
TOO_DEEP = f"the data is nested deeper than the limit of {MOST_LEVELS} levels. Flatten it."

UNREADABLE: Final = object()
"""Stands for a value whose problem has been reported."""


def unusable_parts(value: object, address: Address) -> Iterator[tuple[Address, str]]:
    """Each date, NaN, infinity or overdeep part, with what to say about it."""
    if isinstance(value, dict | list):
        if len(address) >= MOST_LEVELS:
            yield address, TOO_DEEP
            return
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(each, str):
                yield from unusable_parts(each, (*address, step))
    elif not (value is None or isinstance(value, str | bool) or is_number(value)):
        key = next((step for step in reversed(address) if isinstance(step, str)), "")
        yield address, f"`{key}` holds {_named(value)}, which JSON cannot carry. {_fix(value)}"


def _named(value: object) -> str:
    if isinstance(value, float):
        return "NaN" if value != value else "an infinite number"
    return "a huge number" if isinstance(value, int) else "a date or time"


def _fix(value: object) -> str:
    return "Write a finite number, or leave it out." if isinstance(value, float) else "Put it in quotes."
