"""Finds the baselines that a collected folder or session answers for.

This runs in each process that collects, after every folder and after the session. It does so in projects
with no suite too, so it only looks at paths. `nodes.py` decides whether a baseline has lost its suite.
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
        if report.passed:
            return sorted(set(_find_by_testpaths(collector)))
    elif report.skipped:
        return list(_find_below(collector.path, collector.session))
    elif report.passed:
        return list_baselines(collector.path)
    return []


def is_ignored(path: Path, session: pytest.Session) -> bool:
    """Tells whether the user left a path out, with `--ignore`, `collect_ignore` or `norecursedirs`."""
    hooks = session.gethookproxy(path.parent)
    return bool(hooks.pytest_ignore_collect(collection_path=path, config=session.config))


def _find_below(top: Path, session: pytest.Session) -> Iterator[Path]:
    """For a folder that was skipped, as by its `conftest.py`: pytest looks at nothing in it."""
    for name, children, _ in os.walk(top):
        folder = Path(name)
        children[:] = sorted(child for child in children if not is_ignored(folder / child, session))
        for baseline in list_baselines(folder):
            owner = read_owner(baseline)
            if not owner or not is_ignored(folder / owner, session):
                yield baseline


def _find_by_testpaths(session: pytest.Session) -> Iterator[Path]:
    """For `testpaths` that name suite files: pytest says nothing of a name that no longer matches a file."""
    config = session.config
    if config.args_source is not pytest.Config.ArgsSource.TESTPATHS:
        return
    for testpath in config.getini("testpaths"):
        folders, files = os.path.split(testpath)
        pattern = os.path.join(folders, ROOT)  # noqa: PTH118
        for store in glob.iglob(pattern, root_dir=config.rootpath, recursive=True):  # noqa: PTH207
            folder = Path(os.path.normpath(config.rootpath / store)).parent
            if any(session.isinitpath(path) for path in (folder, *folder.parents)):
                continue  # The folder is collected whole, with its baselines.
            for baseline in list_baselines(folder):
                owner = read_owner(baseline)
                if owner and fnmatch(owner, files) and not (folder / owner).exists():
                    yield baseline
