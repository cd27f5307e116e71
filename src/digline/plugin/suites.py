"""A collected suite file: what its nodes share."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from digline.gate.outline import outline_of
from digline.gate.rules import CheckRule, Outline
from digline.load.suites import load_suite
from digline.plugin.runner import Runner
from digline.run.loaded import LoadedSuite
from digline.run.target import fixture_names

ENVIRONMENT_FIXTURE = "digline_env"


@dataclass(eq=False)
class CollectedSuite:
    loaded: LoadedSuite
    outline: Outline
    path: str
    """From the root directory, which is the same on every worker."""
    nodeid: str
    skipped: str | None = None
    """Why none of its rows runs: it does not declare the chosen environment."""
    rehearsed: set[str] = field(default_factory=set)
    """The cases whose fixtures `--setup-plan` has shown."""
    places: Iterator[int] = field(default_factory=itertools.count)
    fixture_info: Any = None
    definitions: dict[str, Any] = field(default_factory=dict)
    runner: Runner | None = None
    """Set when collection ends, if any of its items is selected."""

    @classmethod
    def load(cls, path: Path, root: Path, nodeid: str, environment: str | None) -> "CollectedSuite":
        """Raises `Refusal`."""
        loaded = load_suite(path, environment)
        declared = environment in (None, loaded.environment)
        skipped = None if declared else f"this suite does not declare the environment `{environment}`"
        return cls(loaded, outline_of(loaded), Path(os.path.relpath(path, root)).as_posix(), nodeid, skipped)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return fixture_names(self.loaded.target)

    @property
    def fixtures(self) -> list[str]:
        # A target gets its own suite's environment, which the session-wide fixture cannot know.
        return [name for name in self.parameters if name != ENVIRONMENT_FIXTURE]

    @cached_property
    def _lines(self) -> dict[str, int]:
        rules = self.outline.rules
        whole: Sequence[CheckRule] = [
            *rules.checks,
            *(rule for rule in rules.aggregates if rule.group is None),
        ]
        return {rule.key: line for rule, line in zip(whole, self.loaded.check_lines, strict=False)}

    def line_of(self, rule: CheckRule | None) -> int:
        """Where the check is declared in the suite file, counted from 1."""
        if rule is None:
            return 1
        whole_run_key = rule.key.replace(f"[group={rule.group}]@", "@") if rule.group else rule.key
        return self._lines.get(whole_run_key, 1)
