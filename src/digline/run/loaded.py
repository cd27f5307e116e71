"""A suite as read from its file, for one environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from digline.run.suite import Suite
from digline.run.target import Target


@dataclass(frozen=True, slots=True)
class LoadedSuite:
    path: Path
    suite: Suite
    target: Target
    environment: str
    """The one in use: `suite.environment`, or one of `suite.environments`."""
    artifacts: Mapping[str, str] = field(default_factory=dict)
    """The text, with LF line ends, of the suite's and the target's files, by path from the suite's folder."""
    pinned: tuple[str, ...] = ()
    """Keys of `artifacts`."""
    module: ModuleType | None = None
    """Of a Python suite."""
    cases_file: str | None = None
    """Of a TOML suite, as written."""
    check_lines: tuple[int, ...] = ()
    """The line in the file, from 1, of each of `suite.assertions` and then of `suite.run_assertions`."""
