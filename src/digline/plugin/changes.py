"""`--digline-changed`: decides whether a suite has to run. Where that is in doubt, it runs.

From before the first `conftest.py` is loaded, each process notes the files that are read. When collection
ends, `SessionHooks` has each suite's files compared with the commit.
"""

import inspect
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest

from digline._util.files import is_users_file
from digline.changed.dependencies import Sources
from digline.changed.tree import GitTree
from digline.core.errors import Refusal
from digline.engine.unchecked import explain_unskippable
from digline.plugin.collected import CollectedSuite
from digline.plugin.options import OPTIONS
from digline.report.text import to_one_line
from digline.store.baselines import look_up_baseline
from digline.store.paths import BaselineIndex, StorePaths

_PYTHON_FILES = ("conftest.py", "__init__.py")
# All that pytest looks for, since an edit or a deletion may have made it take another.
_CONFIGURATION_FILES = (
    "pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg",
)  # fmt: skip

_SOURCES = pytest.StashKey[Sources]()


def watch_sources(config: pytest.Config) -> Sources:
    """Starts to note the files that are read, unless that has been started."""
    if _SOURCES not in config.stash:
        config.stash[_SOURCES] = Sources()
        config.add_cleanup(config.stash[_SOURCES].stop)
    return config.stash[_SOURCES]


class Changes:
    """Compares suites with a commit. Raises `pytest.UsageError` if git cannot give that commit."""

    def __init__(self, config: pytest.Config, ref: str) -> None:
        self._config = config
        self._index_baselines = cache(BaselineIndex)
        self.sources = watch_sources(config)
        try:
            self._tree = GitTree(config.rootpath, ref)
        except Refusal as refusal:
            raise pytest.UsageError(f"--digline-changed: {to_one_line(str(refusal))}") from None

    def decide(self, suites: list[CollectedSuite]) -> None:
        """Marks each suite as skipped, or notes why it runs.

        A file's compared environments run together or not at all, so that their table is whole.
        """
        self.sources.stop()
        reasons: dict[str, str | None] = {}
        for suite in suites:
            if not reasons.get(suite.path):
                reasons[suite.path] = self._explain_why_run(suite)
        for suite in suites:
            suite.why_run = reasons[suite.path]
            if not suite.why_run:
                suite.skipped = to_one_line(f"nothing that it depends on differs from {self._tree.ref}")
                suite.is_unchanged = True

    def _explain_why_run(self, suite: CollectedSuite) -> str | None:
        loaded = suite.loaded
        settings = self._config.stash[OPTIONS].settings
        if not (loaded.suite.depends_on or loaded.has_known_target):
            return "it has no `depends_on` to say which files its target is made of"
        paths = StorePaths.of(loaded.path.parent, suite.spec.info)
        lookup = look_up_baseline(paths, suite.spec.info, self._index_baselines(paths.folder))
        baselines = [paths.baseline]
        if lookup.borrowed or lookup.baseline is None:
            baselines.append(paths.in_environment(loaded.suite.environment).baseline)
        try:
            difference = self._tree.find_difference([*self._list_dependencies(suite), *baselines])
        except (OSError, Refusal) as error:
            return f"its files cannot be compared: {error}"
        return difference or explain_unskippable(loaded, suite.spec.config, lookup, settings)

    def _list_dependencies(self, suite: CollectedSuite) -> Iterator[Path]:
        loaded = suite.loaded
        folder = loaded.path.parent
        code = [loaded.path]
        configuration = []
        for parent in loaded.path.parents:
            if self._is_in_project(parent):
                code += [parent / name for name in _PYTHON_FILES]
                configuration += [parent / name for name in _CONFIGURATION_FILES]
        for path in self.sources.list_paths([*code, *self._list_plugins(suite)], folder):
            if not path.is_dir():
                yield path
                continue
            # The folder was listed, so a file that is gone from it would have been read.
            for name in sorted(self._tree.list_names(path)):
                if not os.path.lexists(path / name):
                    yield path / name
        yield from configuration
        if self._config.inipath:
            yield self._config.inipath
        # These were read, but a read is not noted where the path looks like that of an installed package.
        for data_file in (loaded.cases_file, *loaded.artifacts):
            if data_file:
                yield folder / data_file
        for glob in loaded.suite.depends_on:
            yield from self._tree.expand_glob(folder, glob)

    def _list_plugins(self, suite: CollectedSuite) -> Iterator[Path]:
        """Yields the files of the project's own pytest plugins, and of a provider that it adds."""
        plugins = self._config.pluginmanager.get_plugins()
        modules = [plugin for plugin in plugins if isinstance(plugin, ModuleType)]
        for module in (*modules, inspect.getmodule(type(suite.loaded.target))):
            file = getattr(module, "__file__", None) or ""
            if is_users_file(file):
                path = Path(file).absolute()
                if path.name != "conftest.py" and self._is_in_project(path):
                    yield path

    def _is_in_project(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._tree.top)
