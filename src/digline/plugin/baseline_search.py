"""Finds the baselines that a collected folder or session answers for.

This runs in projects with no suite too, so it only looks at paths. The engine is imported once it finds one.
"""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest

from digline.store.paths import ROOT, list_baselines, read_owner


def find_covered_baselines(collector: pytest.Collector, report: pytest.CollectReport) -> list[Path]:
    if isinstance(collector, pytest.Session):
        return sorted(set(_find_by_testpaths(collector))) if report.passed else []
    if report.skipped:
        return list(_find_below(collector.path, collector.session))
    return list_baselines(collector.path) if report.passed else []


def is_ignored(path: Path, session: pytest.Session) -> bool:
    """Tells whether the user left a path out, with `--ignore`, `collect_ignore` or `norecursedirs`."""
    hooks = session.gethookproxy(path.parent)
    return bool(hooks.pytest_ignore_collect(collection_path=path, config=session.config))


def _find_below(top: Path, session: pytest.Session) -> Iterator[Path]:
    """For a folder that was skipped, as by its `conftest.py`: pytest looks at nothing in it."""
    for name, children, _ in os.walk(top):
        folder = Path(name)
        children[:] = sorted(each for each in children if not is_ignored(folder / each, session))
        for baseline in list_baselines(folder):
            if not ((owner := read_owner(baseline)) and is_ignored(folder / owner, session)):
                yield baseline


def _find_by_testpaths(session: pytest.Session) -> Iterator[Path]:
    """For `testpaths` that name suite files: pytest says nothing of a name that no longer matches a file."""
    config = session.config
    if config.args_source is not pytest.Config.ArgsSource.TESTPATHS:
        return
    for folders, files in map(os.path.split, config.getini("testpaths")):
        pattern = os.path.join(folders, ROOT)  # noqa: PTH118
        for store in glob.iglob(pattern, root_dir=config.rootpath, recursive=True):  # noqa: PTH207
            folder = Path(os.path.normpath(config.rootpath / store)).parent
            if any(map(session.isinitpath, (folder, *folder.parents))):
                continue  # The folder is collected whole, with its baselines.
            for baseline in list_baselines(folder):
                if (
                    (owner := read_owner(baseline))
                    and fnmatch(owner, files)
                    and not (folder / owner).exists()
                ):
                    yield baseline
