"""Copies that keep the user's code from changing what a check is then judged on."""

from typing import Any, TypeVar

T = TypeVar("T")


def detached(value: T) -> T:
    """With its own lists, dicts and sets. Other objects may hold clients or locks, and are shared."""
    try:
        copy: T = _copied(value)
    except RecursionError:
        return value
    return copy


def _copied(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _copied(each) for key, each in value.items()}
    return kind(map(_copied, value)) if kind in (list, tuple, set) else value
