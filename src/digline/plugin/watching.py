"""Starts to note the files that a session reads, as early as it looks likely to have a suite."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from digline._util.reads import Reads

_READS = pytest.StashKey["Reads"]()
_SIGNS_OF_A_SUITE = (".digline", "suite.py", "suite_*.py")


def watch_if_needed(config: pytest.Config) -> None:
    """A `conftest.py` may import the application, which then reads its prompts before any suite is found."""
    arguments = config.known_args_namespace
    if getattr(arguments, "digline_changed", None) or _has_suite_nearby(config, arguments.file_or_dir):
        watch_reads(config)


def _has_suite_nearby(config: pytest.Config, arguments: list[str]) -> bool:
    start = config.invocation_params.dir
    folders: set[Path] = set()
    for argument in (*arguments, *config.getini("testpaths")):
        path = start / argument.partition("::")[0]
        folders.add(path.parent if path.suffix else path)
    for folder in folders | {start}:
        for depth in ("", "*/", "test*/*/"):
            for sign in _SIGNS_OF_A_SUITE:
                if next(glob.iglob(depth + sign, root_dir=folder), None):  # noqa: PTH207  It never raises.
                    return True
    return False


def watch_reads(config: pytest.Config) -> "Reads":
    from digline._util.reads import Reads
    from digline.plugin.garbage import GarbageHooks

    if _READS not in config.stash:
        config.stash[_READS] = Reads()
        config.add_cleanup(config.stash[_READS].stop)
        config.pluginmanager.register(GarbageHooks(config), "digline-garbage")
    return config.stash[_READS]
