"""The collection tree: a suite is a Module, a case a Class, and a row a Function.

Those are the node types that fixture scopes and IDEs understand. The tree is built during collection, under
xdist by every worker, and building it only reads. Under `--digline-compare` a file has a Module for each
environment, and only items' names tell them apart, so `suite.py::case` selects a case in all of them.

A committed baseline whose suite was not collected gets a node too, so that a suite cannot vanish unseen.
`engine/unchecked.py` says whether that is red.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import pytest

from digline._util.files import format_path
from digline.calls.connections import close_clients
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.engine.unchecked import (
    describe_orphan,
    describe_self_skipped,
    describe_skipped,
    is_orphan,
)
from digline.gate.spec import BASELINE_ROW
from digline.load.detect import looks_like_suite
from digline.load.imports import allow_sibling_imports
from digline.plugin import compat
from digline.plugin.baseline_search import is_ignored
from digline.plugin.collected import CollectedSuite
from digline.plugin.item_reports import SKIPPED_UNDER_STRICT
from digline.plugin.items import CaseItem, RunItem, UncheckedItem, find_skip_reason
from digline.plugin.late_spans import LateSpanHooks
from digline.plugin.loops import ANYIO_BACKEND, needs_anyio
from digline.plugin.options import OPTIONS
from digline.plugin.session import SessionHooks
from digline.report.text import make_printable
from digline.run.case import RUN
from digline.run.masking import MASKER
from digline.run.node_ids import escape_name, escape_run_row, format_id_suffix
from digline.store.paths import StorePaths, find_baselines, read_owner

_FIRST_TO_FAIL = pytest.StashKey[dict[tuple[Path, str], str]]()
"""By suite file and collection error: the node that reports it."""


class SuiteFile(compat.CustomModule):
    suite: CollectedSuite

    def __init__(self, *, compared: str | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._compared = compared

    @classmethod
    def make_all(cls, parent: pytest.Collector, path: Path) -> list[Self]:
        """Returns a file's node, or one for each environment that is compared."""
        names = parent.config.stash[OPTIONS].compared
        first = cls.from_parent(parent, path=path, compared=names[0] if names else None)
        nodes = [first]
        for name in names[1:]:
            nodeid = f"{first.nodeid}::@{escape_name(name)}"
            nodes.append(cls.from_parent(parent, path=path, compared=name, nodeid=nodeid))
        return nodes

    def load_module(self) -> ModuleType:
        try:
            if not looks_like_suite(self.path):
                raise Refusal(
                    f"{format_path(self.path)} no longer looks like a digline suite, "
                    f"but {format_path(find_baselines(self.path)[0])} is its baseline. "
                    "Restore the suite, or delete that baseline if the suite is meant to be gone."
                )
            self.suite = SessionHooks.of(self.config).collect(self.path, self.file_id, self._compared)
        except Refusal as refusal:
            text = refusal.redacted if self.config.stash[OPTIONS].redact else str(refusal)
            raise self.CollectError(make_printable(MASKER.text(text))) from None
        except pytest.skip.Exception as skip:
            self._account_for_skip(f"it skips itself: {skip}")
            raise
        if self.suite.loaded.suite.trace:
            LateSpanHooks.register(self.config)
        return self.suite.loaded.module or ModuleType(self.path.stem)

    def _account_for_skip(self, why: str) -> None:
        options = self.config.stash[OPTIONS]
        unchecked = describe_self_skipped(self.path, self.file_id, why, self._compared or options.env)
        if unchecked.info and options.enforces_strict:
            raise self.CollectError(
                f"{format_path(self.path)} has a baseline, but {why}. {SKIPPED_UNDER_STRICT}"
            )
        SessionHooks.of(self.config).coordinator.add_unchecked(unchecked)

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        try:
            # pytest's own collection gives the file's fixtures, marks and any ordinary tests in it.
            ordinary = list(super().collect())
            self._look_up_fixtures()
        except self.CollectError as error:
            reporters = self.config.stash.setdefault(_FIRST_TO_FAIL, {})
            if reporters.setdefault((self.path, str(error)), self.nodeid) == self.nodeid:
                raise
            return  # Another environment has reported the same.
        item_per_case = self.config.stash[OPTIONS].item_per_case
        for case in self.suite.spec.config.cases:
            if item_per_case:
                yield CaseItem.make(self, self.suite, escape_name(case), case)
            else:
                yield self._make_node(CaseNode, escape_name(case), case)
        yield self._make_node(RunNode, RUN, RUN)
        if self.nodeid == self.file_id:  # Only in the first of the compared environments.
            yield from ordinary

    def _make_node(self, kind: "type[CaseNode]", name: str, case: str) -> "CaseNode":
        return kind.from_parent(
            self, name=name, nodeid=f"{self.file_id}::{name}", suite=self.suite, case=case
        )

    def _look_up_fixtures(self) -> None:
        suite = self.suite
        wanted = suite.fixtures
        suite.fixture_info, suite.definitions = compat.look_up_fixtures(self, wanted)
        if needs_anyio(self.config, compat.list_definitions(suite.fixture_info)):
            suite.fixture_info, suite.definitions = compat.look_up_fixtures(self, [ANYIO_BACKEND, *wanted])
        if missing := [name for name in wanted if name not in suite.definitions and name != "request"]:
            raise self.CollectError(
                f"{format_path(self.path)}: the target takes {join_names(missing)}, and no such fixture is "
                "defined. Its parameters after the case are fixtures: define them in this file or a "
                "conftest.py, or give them defaults."
            )
        suite.varied = compat.list_parametrized(suite.fixture_info)
        if suite.varied:
            self._refuse_variants()

    def _refuse_variants(self) -> None:
        """Refuses `params` that are there for the target's sake, where using one would leave the rest out."""
        _, autouse = compat.look_up_fixtures(self, [])
        ambient = {ANYIO_BACKEND, *autouse}.difference(self.suite.fixtures)
        if empty := [fixture.argname for fixture in self.suite.varied if not fixture.params]:
            raise self.CollectError(
                f"{format_path(self.path)}: the fixture {join_names(empty)} has empty `params`. Give it one."
            )
        if varied := [fixture.argname for fixture in self.suite.varied if fixture.argname not in ambient]:
            raise self.CollectError(
                f"{format_path(self.path)}: the fixture {join_names(varied)} has `params`, but a case has "
                "one baseline entry and so is asked in one way. "
                "Use an environment or a suite for each variant."
            )

    def setup(self) -> None:
        self.suite.dependencies.resume()
        self.addfinalizer(self.suite.dependencies.pause)
        self.addfinalizer(close_clients)
        module = self.suite.loaded.module
        if module is not None:
            sys.modules[module.__name__] = module  # Each environment has run the file under this name.
            stack = ExitStack()
            stack.enter_context(allow_sibling_imports(self.path))
            self.addfinalizer(stack.close)


class CaseNode(compat.CustomClass):
    def __init__(self, *, suite: CollectedSuite, case: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.suite = suite
        self.case = case

    def make_class(self) -> type:
        return _make_case_class(self.suite.make_file_stem(self.case), self.suite.find_line(self.case))

    def collect(self) -> Iterator[pytest.Item]:
        for check in self.suite.spec.config.checks_of(self.case):
            yield CaseItem.make(self, self.suite, escape_name(check.row_name), self.case, check.row_name)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.suite.find_line(self.case) - 1, self.name


class RunNode(CaseNode):
    """`@run`, which holds the rows of the whole run."""

    def collect(self) -> Iterator[pytest.Item]:
        suite = self.suite
        for row in suite.run_rows:
            if row == BASELINE_ROW and suite.skipped:
                unchecked = describe_skipped(self.path.parent, suite.path, suite.spec.info, suite.skipped)
                if unchecked.is_red:
                    name = row + format_id_suffix(suite.compared)
                    unchecked = replace(unchecked, compared=suite.compared)
                    yield UncheckedItem.from_parent(self, name=name, unchecked=unchecked)
                    continue
            yield RunItem.make(self, suite, escape_run_row(row), RUN, row)


@dataclass(frozen=True)
class _LineLoader:
    """Loads a module that has a `class` statement on the given line."""

    line: int

    def get_source(self, name: str) -> str:
        return "\n" * (self.line - 1) + "class Case: ...\n"


def _make_case_class(name: str, line: int) -> type:
    """Returns the class of a case. Plugins name a test's files after its class, so each case has its own.

    VS Code places a class on the line that `inspect.getsourcelines` gives. Before Python 3.13, that searches
    the module's source for a `class` statement. A suite has no such statement, so the class belongs to a
    module whose source is just one, on the case's line.
    """
    module = f"_digline_line_{line}"
    if module not in sys.modules:
        loader: Any = _LineLoader(line)
        sys.modules[module] = ModuleType(module)
        vars(sys.modules[module]).update(
            __file__=module, __loader__=loader, __spec__=ModuleSpec(module, loader)
        )
    return type(name, (), {"__module__": module, "__qualname__": "Case", "__firstlineno__": line})


class BaselineFile(pytest.File):
    """A committed baseline. It has an item only if no suite in its folder accounts for it."""

    def __init__(self, *, skipped: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._skipped = skipped
        """Why a folder above it was skipped."""

    def collect(self) -> Iterator[pytest.Item]:
        suites = SessionHooks.of(self.config).list_suites(StorePaths.of_baseline(self.path).folder)
        if not is_orphan(self.path, suites, partial(is_ignored, session=self.session)):
            return
        path = format_path(self.path, self.config.rootpath)
        strict = self.config.stash[OPTIONS].enforces_strict
        unchecked = describe_orphan(self.path, path, self._skipped, strict=strict)
        yield UncheckedItem.from_parent(self, name=BASELINE_ROW, unchecked=unchecked)


def add_baselines(
    collector: pytest.Collector, report: pytest.CollectReport, baselines: Iterable[Path]
) -> None:
    """Adds to a collector's report a node for each baseline whose suite file is not among its nodes."""
    skipped = None
    if report.skipped:
        # pytest takes no nodes from a skipped report. So the skip is reported here, and the report passes.
        collector.ihook.pytest_collectreport(
            report=pytest.CollectReport(report.nodeid, "skipped", report.longrepr, [])
        )
        reason = find_skip_reason(report) or report.longreprtext
        folder = format_path(collector.path, collector.config.rootpath)
        skipped = f"the folder {folder} was skipped ({MASKER.text(reason)})"
        report.outcome = "passed"
        report.longrepr = None
        report.result = []
    collected = {node.path for node in report.result if isinstance(node, compat.CustomModule)}
    parent = collector.session if skipped else collector  # A skipped package must not be set up.
    for path in baselines:
        if _find_owner(path) not in collected:
            report.result.append(BaselineFile.from_parent(parent, path=path, skipped=skipped))


def collect_named_baseline(
    parent: pytest.Collector, path: Path, is_suite_file: Callable[[Path, pytest.Collector], bool]
) -> list[BaselineFile]:
    """Returns the node, if any, of a baseline named on the command line, as when an IDE reruns its item."""
    owner = _find_owner(path)
    if owner.is_file() and is_suite_file(owner, parent):
        return []
    return [BaselineFile.from_parent(parent, path=path)]


def _find_owner(baseline: Path) -> Path:
    """Returns the suite file that a baseline names, or the suite's folder if it names none."""
    return StorePaths.of_baseline(baseline).folder / (read_owner(baseline) or "")
