"""Finds a value in a reply by a dotted path such as `choices.0.text`, or says why it is missing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from digline.core.fields import constrain
from digline.core.wording import describe, find_near_miss, join_names
from digline.targets.http_reply import excerpt
from digline.targets.streams import DONE, NOT_JSON, Event

WHOLE_BODY = "."
ABSENT: Any = object()

# The names of events whose data is no text for the user.
_SIGNALS = ("ping", "heartbeat", "start", "end", "done", "close")


def _is_path(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return value == WHOLE_BODY or (all(value.split(".")) and "[" not in value and not value.startswith("$."))


_PATH = constrain('a dotted path such as "choices.0.text"', _is_path, type="string", minLength=1)
DottedPath = Annotated[str, _PATH]


class UnusableBody(Exception):
    """The reply lacks a declared field, or has it in the wrong form. The message says what it holds."""


@dataclass(frozen=True, slots=True)
class Events:
    """Stands for a stream's data. A path finds its value in the last event that has one."""

    items: Sequence[Any]


def get_at_path(data: Any, path: str) -> Any:
    """Returns the value at a dotted path, or `ABSENT`."""
    if isinstance(data, Events):
        found = [value for each in data.items if (value := get_at_path(each, path)) is not ABSENT]
        return next((value for value in reversed(found) if value is not None), None if found else ABSENT)
    if path != WHOLE_BODY:
        for step in path.split("."):
            data = _get_child(data, step)
    return data


def get_optional(data: Any, path: str | None) -> Any:
    value = get_at_path(data, path) if path else None
    return None if value is ABSENT else value


def _get_child(node: Any, step: str) -> Any:
    if isinstance(node, dict):
        return node.get(step, ABSENT)
    if isinstance(node, list):
        with suppress(ValueError, IndexError):
            return node[int(step)]
    return ABSENT


def describe_missing_path(data: Any, path: str) -> str:
    """Says how far a missing path gets, and what is there instead."""
    steps = path.split(".")
    if isinstance(data, Events) and not data.items:
        return "no event holds JSON"
    whole, roots = ("an event", data.items) if isinstance(data, Events) else ("the reply", [data])
    ends = [_follow(root, steps) for root in roots]
    depth = max(reached for reached, _ in ends)
    nodes = [node for reached, node in ends if reached == depth]
    data = {key: None for node in nodes if isinstance(node, dict) for key in node} or nodes[0]
    place = f"`{'.'.join(steps[:depth])}`" if depth else whole
    if isinstance(data, dict):
        keys = [excerpt(key, 40) for key in list(data)[:100]]
        close = find_near_miss(steps[depth], keys)
        guess = f"; did you mean `{close}`?" if close else ""
        return f"{place} has {join_names(keys) or 'no keys'}{guess}"
    found = f"a list of {len(data)}" if isinstance(data, list) else describe_value(data)
    return f"{place} is {found}"


def _follow(node: Any, steps: Sequence[str]) -> tuple[int, Any]:
    """Returns how many steps of a missing path can be taken, and where they lead."""
    depth = 0
    while depth < len(steps) - 1 and (inner := _get_child(node, steps[depth])) is not ABSENT:
        node, depth = inner, depth + 1
    return depth, node


def join_pieces(events: Sequence[Event], path: str) -> tuple[Any, float | None]:
    """Returns a stream's output, or `ABSENT`, and the milliseconds to its first piece that is not empty."""
    if path == WHOLE_BODY:
        pieces = _list_bare_pieces(events)
    else:
        holding = [each for each in events if get_optional(each.data, path) is not None]
        spoken = [each for each in holding if not each.is_aside]
        pieces = [(get_at_path(each.data, path), each.ms) for each in spoken]
        if holding and not spoken:
            raise UnusableBody(f"only reasoning or tool events at its `output_path`, `{path}`")
    if not pieces:
        return ABSENT, None
    values, first_ms = [value for value, _ in pieces], next((ms for value, ms in pieces if value != ""), None)
    if all(isinstance(value, str) for value in values):
        # A character beyond U+FFFF may have come as two escapes, in two events.
        text = "".join(values).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return text, first_ms
    if len(values) > 1:
        odd = next(value for value in values if not isinstance(value, str))
        found = f"{describe_value(odd)} among the pieces at its `output_path`, `{path}`"
        raise UnusableBody(f"{found} (only text can be joined)")
    return values[0], first_ms


def _list_bare_pieces(events: Sequence[Event]) -> list[tuple[Any, float]]:
    """Returns the events that are text and nothing more. A piece such as `42` stays as it was written."""
    bare = [
        each
        for each in events
        if each.text != DONE and each.name not in _SIGNALS and not (isinstance(each.data, dict) and each.data)
    ]
    if len(names := dict.fromkeys(excerpt(each.name, 40) for each in bare)) > 1:
        raise UnusableBody(f"text in events of several names, {join_names(names)} (`.` can join only one)")
    if any(isinstance(each.data, str) for each in bare) and all(each.data is not NOT_JSON for each in bare):
        return [(each.data, each.ms) for each in bare]
    among = events[events.index(bare[0]) : events.index(bare[-1])] if bare else ()
    if any(each.name == bare[0].name and isinstance(each.data, dict) and each.data for each in among):
        raise UnusableBody(
            "a JSON object between pieces of bare text, which may or may not be part of the answer "
            "(send the pieces as JSON strings, or give other events a name)"
        )
    return [(each.text, each.ms) for each in bare]


def describe_value(value: object) -> str:
    """Describes a value from a reply for a message, with secrets masked."""
    return describe(excerpt(value) if isinstance(value, str) else value)
