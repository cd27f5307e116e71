"""Finds the files that `cases` names, as a path, a glob or a list of those."""

import glob
import os
from pathlib import Path

from digline.core.errors import Refusal
from digline.core.wording import describe

_WILDCARDS = frozenset("*?[")
_EXCEL_LOCK = "~$"


def list_cases_files(folder: Path, written: object) -> list[str]:
    """Returns each file once, by its path from `folder`: in the list's order, and a glob's sorted by path."""
    entries = written if isinstance(written, list | tuple) and written else [written]
    names: dict[str, str] = {}
    for entry in entries:
        if not isinstance(entry, str | os.PathLike) or not str(entry) or "\0" in str(entry):
            raise Refusal(f"`cases` takes a file's path, a glob or a list of those, not {describe(entry)}.")
        for name in _expand(folder, os.fspath(entry)):
            names.setdefault(os.path.realpath(folder / name), name)
    return list(names.values())


def _expand(folder: Path, entry: str) -> list[str]:
    if _WILDCARDS.isdisjoint(entry) or os.path.lexists(folder / entry):
        return [entry]
    matches = []
    for name in glob.glob(entry, root_dir=folder, recursive=True):  # noqa: PTH207 (it skips hidden files)
        path = Path(name)
        if not (folder / path).is_dir() and not path.name.startswith(_EXCEL_LOCK):
            matches.append(path.as_posix())
    if not matches:
        raise Refusal(f"`{entry}` matches no file. Globs start from {folder}. Correct it, or add a file.")
    return sorted(matches)
