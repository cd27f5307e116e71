"""The nodes for baselines that nothing is held against. `engine/accounting.py` says which those are."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from digline.engine.accounting import UnrunSuite, describe_orphan, is_orphan
from digline.gate.spec import BASELINE_ROW
from digline.plugin import compat
from digline.plugin.options import OPTIONS
from digline.plugin.session import SessionHooks
from digline.report.text import to_one_line
from digline.run.files import format_path
from digline.store.paths import StorePaths, list_baselines, read_owner


class UnrunItem(pytest.Item):
    """Stands in the place of `@run::baseline`."""

    def __init__(self, *, unrun: UnrunSuite, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._unrun = unrun
        self.add_marker("digline")

    def runtest(self) -> None:
        SessionHooks.of(self.config).coordinator.add_unrun(self._unrun)
        if not self._unrun.is_red:
            pytest.skip(to_one_line(self._unrun.why))
        pytest.fail(to_one_line(self._unrun.why), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"[digline] {self._unrun.path}"


class BaselineFile(pytest.File):
    """A committed baseline. It has an item only if no suite in its folder accounts for it."""

    def collect(self) -> Iterator[pytest.Item]:
        hooks, folder = SessionHooks.of(self.config), StorePaths.of_baseline(self.path).folder
        if not is_orphan(self.path, hooks.list_suites(folder), self._is_ignored):
            return
        settings = self.config.stash[OPTIONS].settings
        path = format_path(self.path, self.config.rootpath)
        unrun = describe_orphan(self.path, path, strict=settings.strict and not settings.promote)
        yield UnrunItem.from_parent(self, name=BASELINE_ROW, unrun=unrun)

    def _is_ignored(self, suite_file: Path) -> bool:
        """Tells whether the user left a file out, with `--ignore` or `collect_ignore`."""
        return bool(
            self.session.gethookproxy(suite_file).pytest_ignore_collect(
                collection_path=suite_file, config=self.config
            )
        )


def collect_baselines(
    folder: pytest.Directory, nodes: Iterable[pytest.Item | pytest.Collector]
) -> list[BaselineFile]:
    """Returns a node for each baseline whose suite file is not among the folder's nodes."""
    collected = {node.path.name for node in nodes if isinstance(node, compat.CustomModule)}
    stray = (path for path in list_baselines(folder.path) if read_owner(path) not in collected)
    return [BaselineFile.from_parent(folder, path=path) for path in stray]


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
