"""Finds the files that `cases` names, as a path, a glob or a list of those, and joins their cases."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from digline._util.files import format_path
from digline.core.errors import Refusal
from digline.core.wording import describe
from digline.load.cases.read import CasesFile
from digline.load.locations import Location
from digline.run.suite import WrittenCases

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


def read_each(
    paths: Sequence[Path], location: Location, read: Callable[[Path, Location], CasesFile]
) -> CasesFile | None:
    """Returns the cases of all the files as one list, or None after reporting a file that cannot be read.

    Each file derives its own ids, so that adding a file renames no case of another.
    """
    files = []
    for path in paths:
        with location.catch_refusal():
            files.append(read(path, location))
    if len(files) < len(paths):
        return None
    cases = []
    warnings = []
    written: dict[Path, WrittenCases] = {}
    first_with_id: dict[str, Location] = {}
    for file in files:
        warnings += file.warnings
        written |= file.written
        for case, at in file.cases:
            first = first_with_id.setdefault(case.id, at)
            if first.file == at.file:  # The suite reports a repeat within one file.
                cases.append((case, at))
                continue
            place = f"{format_path(first.file)}:{first.line or 1}"
            problem = f"the case at {place} has the same id. Give each its own."
            if case.has_derived_id:
                problem = f"the case at {place} has the same input, and so the same id. Give one an `id`."
            at.report(problem, redacted=problem)
    expected_fix = next((file.expected_fix for file in files if file.expected_fix), None)
    return CasesFile(cases, warnings, expected_fix, tuple(paths), written)
