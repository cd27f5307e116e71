"""The nodes for baselines that nothing is held against. `engine/unchecked.py` says which those are."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from digline._util.files import format_path
from digline._util.secrets import scrub
from digline.engine.unchecked import describe_orphan, is_orphan
from digline.gate.spec import BASELINE_ROW
from digline.plugin import compat
from digline.plugin.baseline_search import is_ignored
from digline.plugin.items import UncheckedItem, find_skip_reason
from digline.plugin.options import OPTIONS
from digline.plugin.session import SessionHooks
from digline.store.paths import StorePaths, read_owner


class BaselineFile(pytest.File):
    """A committed baseline. It has an item only if no suite in its folder accounts for it."""

    def __init__(self, *, skipped: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._skipped = skipped
        """Why a folder above it was skipped."""

    def collect(self) -> Iterator[pytest.Item]:
        hooks, folder = SessionHooks.of(self.config), StorePaths.of_baseline(self.path).folder
        if not is_orphan(self.path, hooks.list_suites(folder), partial(is_ignored, session=self.session)):
            return
        settings = self.config.stash[OPTIONS].settings
        path = format_path(self.path, self.config.rootpath)
        unchecked = describe_orphan(
            self.path, path, self._skipped, strict=settings.strict and not settings.promote
        )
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
        skipped = f"the folder {folder} was skipped ({scrub(reason)})"
        report.outcome, report.longrepr, report.result = "passed", None, []
    collected = {node.path for node in report.result if isinstance(node, compat.CustomModule)}
    parent = collector.session if skipped else collector  # A skipped package must not be set up.
    report.result += [
        BaselineFile.from_parent(parent, path=path, skipped=skipped)
        for path in baselines
        if StorePaths.of_baseline(path).folder / (read_owner(path) or "") not in collected
    ]


def collect_named_baseline(
    parent: pytest.Collector, path: Path, is_suite_file: Callable[[Path, pytest.Collector], bool]
) -> list[BaselineFile]:
    """Does the same for a baseline that is named on the command line, as when an IDE runs its item again."""
    owner = StorePaths.of_baseline(path).folder / (read_owner(path) or "")
    return (
        []
        if owner.is_file() and is_suite_file(owner, parent)
        else [BaselineFile.from_parent(parent, path=path)]
    )
