"""Reads the files that a suite's `files` names, and refuses those that a target or a judge could not take."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any, TypeVar

from digline._util.files import make_relative, read_bytes
from digline._util.reads import unnoted
from digline.checks.identity import judge_of
from digline.checks.wrappers import list_leaves
from digline.core.errors import RUN_UNREDACTED, Refusal
from digline.core.files import MEDIA_TYPES, File, guess_media_type, list_attachments, list_files
from digline.core.wording import describe, suggest
from digline.load.artifacts import resolve_declared_file
from digline.load.locations import Location
from digline.run.case import Case, list_checks_of
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

T = TypeVar("T")
_MOST_MEGABYTES = 50


class FileReader:
    """Replaces the paths in cases by their files. Each file is read once."""

    def __init__(self, loaded: LoadedSuite) -> None:
        self._names = loaded.suite.files
        self._folder = loaded.path.parent
        self._read = cache(self._read_file)

    def fill(self, case: Case) -> Case:
        """Returns a copy of the case that holds its files. A case that has none gets empty text."""
        variables = dict(case.vars)
        for name in self._names:
            value = variables.get(name)
            if value is None and name in variables:
                variables[name] = ""  # A prompt would say "null".
            if value is None or value == "" or isinstance(value, File):
                continue
            if not isinstance(value, str | PurePath):
                raise Refusal(f"`{name}` is in `files`, so it takes one file's path, not {describe(value)}.")
            variables[name] = self._read(str(value))
        return _copy_with(case, "vars", variables)

    def _read_file(self, written: str) -> File:
        path = resolve_declared_file(self._folder, written)
        if path.stat().st_size > _MOST_MEGABYTES * 2**20:
            raise Refusal(f"`{written}` is over the limit of {_MOST_MEGABYTES} MB. Use a smaller file.")
        with unnoted():  # An edit is one of its cases, and must not cost the others their stored answers.
            file = File(path, read_bytes(path), name=make_relative(path, self._folder))
        named_type = guess_media_type(path)
        if named_type in MEDIA_TYPES and not _is_signed(file):
            raise Refusal(
                f"`{written}` is named as {named_type}, but holds something else. "
                "Replace it, or run `git lfs pull` if Git LFS keeps it."
            )
        if file.text is None and file.media_type.startswith("text/"):
            raise Refusal(f"`{written}` is not UTF-8 text. Save it as UTF-8.")
        return file


def _is_signed(file: File) -> bool:
    """Tells whether its content alone shows its kind."""
    return File("", file.data).media_type in MEDIA_TYPES


def _copy_with(frozen: T, field: str, value: Any) -> T:
    """Unlike `replace`, this builds nothing again, so the checks stay the objects that were digested."""
    changed = copy.copy(frozen)
    object.__setattr__(changed, field, value)
    return changed


def load_files(loaded: LoadedSuite) -> LoadedSuite:
    """Returns the suite with a `File` in place of each path. Raises a `Refusal` that lists every problem."""
    suite = loaded.suite
    location = Location(loaded.path).on_line(loaded.cases_line)
    for name in suite.files:
        if not any(name in case.vars for case in suite.cases):
            known = dict.fromkeys(key for case in suite.cases for key in case.vars)
            location.report(f"`files` names `{name}`, which is no case's variable. {suggest(name, known)}")
    reader = FileReader(loaded)
    cases = []
    for case in suite.cases:
        try:
            if suite.files:
                case = reader.fill(case)
            problems = list(dict.fromkeys(_find_problems(loaded, case)))
        except Refusal as refusal:
            problems = [str(refusal)]
        cases.append(case)
        if case.suspended:
            continue
        at = location.on_line(loaded.case_lines.get(case.id, [loaded.cases_line])[0])
        for problem in problems:
            at.report(f"in case `{case.id}`, {problem}", f"a case's file cannot be used. {RUN_UNREDACTED}")
    if location.problems:
        raise location.to_refusal()
    if not suite.files:
        return loaded
    return replace(loaded, suite=_copy_with(suite, "cases", tuple(cases)))


def _find_problems(loaded: LoadedSuite, case: Case) -> Iterator[str]:
    if not list_files(case.vars):
        return
    if isinstance(loaded.target, BuiltInTarget) and not case.calibration:
        yield from loaded.target.file_problems(case)
    attachments = list_attachments(case.vars)
    if not attachments:
        return
    checks = list_checks_of(case, loaded.suite.assertions)
    for check in list_leaves(*checks):
        find_problems = getattr(judge_of(check), "find_file_problems", None)
        if find_problems:
            for problem in find_problems(attachments):
                yield f"the judge {problem}"
