"""What the nodes of one collected suite share. Each process that collects has its own."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from digline._util.files import make_relative
from digline._util.reads import Reads
from digline.core.digest import digest
from digline.engine.ask import TargetSetup
from digline.engine.worker import SuiteWorker
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate
from digline.gate.protocols import RunRow
from digline.gate.spec import CheckSpec, SuiteSpec
from digline.load.dependencies import Dependencies
from digline.load.loader import load_suite
from digline.plugin.compat import FixtureDefinitions
from digline.run.case import RUN
from digline.run.suite import LoadedSuite
from digline.run.target import fixture_names

ENVIRONMENT_FIXTURE = "digline_env"

_MAX_READABLE = 60


@dataclass(eq=False)
class CollectedSuite:
    loaded: LoadedSuite
    spec: SuiteSpec
    path: str
    """From the root directory, which is the same on every worker."""
    nodeid: str
    dependencies: Dependencies
    skipped: str | None = None
    """Why none of its rows runs: it does not declare the chosen environment, or it is unchanged."""
    is_unchanged: bool = False
    """`--digline-changed` skips it."""
    why_run: str | None = None
    """Why `--digline-changed` does not."""
    compared: str | None = None
    """The environment of `--digline-compare` that it was collected for."""
    shown_setups: set[str] = field(default_factory=set)
    """The cases whose fixtures `--setup-plan` has shown."""
    ranks: Iterator[int] = field(default_factory=itertools.count)
    """Numbers its items as they are made."""
    marks: Mapping[str, pytest.MarkDecorator] = field(default_factory=dict)
    """The mark of each of its cases' tags."""
    fixture_info: Any = None
    """pytest's record of the fixtures that its rows need."""
    definitions: FixtureDefinitions = field(default_factory=dict)
    varied: "Sequence[pytest.FixtureDef[Any]]" = ()
    """Those of its fixtures that have `params`. Each is set up with its first."""
    worker: SuiteWorker | None = None
    """Set when collection ends, if any of its items is selected."""
    run_group: Callable[[TargetSetup], None] | None = None
    """Given its fixtures, runs it together with the suites that follow. None once it has been run."""

    @classmethod
    def load(
        cls, path: Path, root: Path, nodeid: str, environment: str | None, reads: Reads
    ) -> "CollectedSuite":
        """Raises `Refusal`."""
        with reads.loading(path):
            loaded = load_suite(path, environment)
        skipped = None
        if environment not in (None, loaded.environment):
            skipped = f"this suite does not declare the environment `{environment}`"
        dependencies = Dependencies(reads, loaded, root)
        return cls(loaded, build_spec(loaded), make_relative(path, root), nodeid, dependencies, skipped)

    @cached_property
    def run_rows(self) -> Mapping[str, RunRow]:
        """For their names and inputs. Only the worker's gate has the baseline to decide them."""
        return Gate(self.spec.config).run_rows

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The target's parameters after the case."""
        return fixture_names(self.loaded.target)

    @property
    def fixtures(self) -> list[str]:
        # A target gets its own suite's environment, which the session-wide fixture cannot know.
        return [name for name in self.parameters if name != ENVIRONMENT_FIXTURE]

    def find_line(self, case: str, check: CheckSpec | None = None) -> int:
        """Returns the line of the suite file, from 1, that declares a check, or else the case."""
        if case == RUN:
            return check.line if check else 1
        own = self.spec.config.cases[case].checks
        if check is not None and check not in own:
            return check.line
        lines = self.loaded.case_lines.get(case)
        if not lines:
            return self.loaded.cases_line
        if check is None:
            return lines[0]
        return lines[1 + own.index(check)]

    def list_target_fixtures(self) -> list[str]:
        """Returns the fixtures that the target takes, followed by those that they take."""
        names = list(self.fixtures)
        for name in names:  # The list grows meanwhile, which makes this a breadth-first search.
            if name in self.definitions:
                names += [taken for taken in self.definitions[name].argnames if taken not in names]
        return names

    def make_file_stem(self, case: str) -> str:
        """Returns a name for a case's files, which no other case, suite or environment has on any system."""
        readable = re.sub(r"[^A-Za-z0-9_-]+", "_", case)[:_MAX_READABLE]
        return f"{readable}-{digest([self.loaded.path.name, self.loaded.environment, case])[:12]}"
