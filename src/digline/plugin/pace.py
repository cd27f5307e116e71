"""How many of a suite's calls may be in flight, given its target and its fixtures."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pytest

from digline.plugin.options import Settings
from digline.run.loaded import LoadedSuite
from digline.run.target import BuiltInTarget, fixture_names, is_async

_DEFAULT_WIDTH = 16
# A wave ends by waiting for its slowest call. At this length that idles the pool for a few percent.
_WAVE_LENGTHS = 32
_RAISE_IT = "set `concurrency` on the suite or pass --digline-concurrency=N"

Definitions = Mapping[str, "pytest.FixtureDef[Any]"]


@dataclass(frozen=True, slots=True)
class Pace:
    width: int
    wave: int
    """The most cases that run inside one set-up of the fixtures."""
    why_serial: str | None = None


def pace_of(loaded: LoadedSuite, definitions: Definitions, settings: Settings) -> Pace:
    asked = settings.concurrency or loaded.suite.concurrency
    if settings.replay:
        definitions = {}
    elif named := next(
        (name for name in fixture_names(loaded.target) if _is_per_case(name, definitions)), None
    ):
        why = (
            f"the target takes the function-scoped fixture `{named}`. Give it a wider scope to overlap cases"
        )
        return Pace(asked or 1, 1, why)
    if asked:
        return _overlapping(asked)
    if autouse := next((name for name, each in definitions.items() if _is_projects_per_case(each)), None):
        return Pace(
            1, 1, f"the autouse fixture `{autouse}` runs for each case. If cases may share it, {_RAISE_IT}"
        )
    if isinstance(loaded.target, BuiltInTarget) or is_async(loaded.target):
        return _overlapping(_DEFAULT_WIDTH)
    return Pace(1, 1, f"a plain function may not be thread-safe. If this target is, {_RAISE_IT}")


def _overlapping(width: int) -> Pace:
    return Pace(width, 1 if width == 1 else width * _WAVE_LENGTHS)


def _is_per_case(name: str, definitions: Definitions) -> bool:
    return name == "request" or (name in definitions and definitions[name].scope in ("function", "class"))


def _is_projects_per_case(definition: "pytest.FixtureDef[Any]") -> bool:
    """Installed plugins bring autouse fixtures too, which say nothing about this project's needs."""
    if definition.scope not in ("function", "class"):
        return False
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return code is None or not any(
        folder in code.co_filename for folder in ("site-packages", "dist-packages")
    )
