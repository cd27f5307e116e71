"""Dotted paths into a JSON reply, such as `choices.0.message.content`."""

from typing import Annotated, Any

from digline.core.fields import only
from digline.core.wording import described, listed, near_miss
from digline.targets.reply import excerpt

WHOLE_REPLY = "."
ABSENT: Any = object()


def _is_path(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return value == WHOLE_REPLY or (all(value.split(".")) and "[" not in value and not value.startswith("$."))


DottedPath = Annotated[
    str, only('a dotted path such as "choices.0.text"', _is_path, type="string", minLength=1)
]


def _step(node: Any, step: str) -> Any:
    if isinstance(node, dict):
        return node.get(step, ABSENT)
    if isinstance(node, list):
        try:
            return node[int(step)]
        except (ValueError, IndexError):
            return ABSENT
    return ABSENT


def at(data: Any, path: str) -> Any:
    """The value at a path, or `ABSENT`."""
    if path != WHOLE_REPLY:
        for step in path.split("."):
            data = _step(data, step)
    return data


def found(value: object) -> str:
    """`described`, for a value from a reply, which may echo a secret."""
    return described(excerpt(value) if isinstance(value, str) else value)


def dead_end(data: Any, path: str) -> str:
    """Where an absent path stops, and what is there instead."""
    steps = path.split(".")
    depth = 0
    while (inner := _step(data, steps[depth])) is not ABSENT:
        data, depth = inner, depth + 1
    place = f"`{'.'.join(steps[:depth])}`" if depth else "the reply"
    if isinstance(data, dict):
        keys = [excerpt(key, 40) for key in list(data)[:100]]
        close = near_miss(steps[depth], keys)
        return f"{place} has {listed(keys) or 'no keys'}" + (f"; did you mean `{close}`?" if close else "")
    return f"{place} is a list of {len(data)}" if isinstance(data, list) else f"{place} is {found(data)}"
