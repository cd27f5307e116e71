"""Reads a cases file of any format into records, each with its location, and those into `Case` objects.

Each format is first read into records, which are plain dicts. Those of a table, or of any file with
`columns`, are then mapped to a case's fields. So one code path builds the cases.
"""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from digline._util.files import decode, find_error_line, format_path, read_bytes, with_lf
from digline.core.errors import Problem, Refusal
from digline.core.values import Message
from digline.core.wording import describe, join_names, shorten
from digline.load.cases.advice import ColumnAdvisor, label_by_id
from digline.load.cases.columns import KNOWN_NAMES, PROMPTFOO_NOT_RUN, ColumnMapper, find_path, fold_name
from digline.load.cases.ids import PENDING_ID, assign_ids
from digline.load.cases.options import CASE_FORM, IN_TOML, CaseOptions, Spelling
from digline.load.cases.tables import (
    CasesTable,
    Records,
    find_unnamed_cells,
    read_csv_table,
    read_table_records,
)
from digline.load.forms import CheckReader, Form, Reader
from digline.load.locations import UNREADABLE, KeyPath, Location
from digline.load.syntax import parse_json, scan_json_key_lines
from digline.run.case import Calibration, Case, SimulatedUser
from digline.run.suite import WrittenCases

CALIBRATION_FORM = Form(Calibration, "`calibration`")
USER_FORM = Form(SimulatedUser, "`user`")

_CSV = (".csv", ".tsv")
_LINES = (".jsonl", ".ndjson")
_YAML = (".yaml", ".yml")
_SUFFIXES = (".json", *_LINES, *_CSV, *_YAML, ".xlsx")
_ENCODINGS = '"cp1250" (Central European), "cp1251" (Cyrillic), "gbk" or "shift_jis"'


@dataclass(slots=True)
class CasesNotes:
    """What a suite learns from its cases files, beside the cases."""

    warnings: list[Problem] = field(default_factory=list)
    written: dict[Path, WrittenCases] = field(default_factory=dict)
    expected_fix: str | None = None
    """If no case has `expected` and a column could be it: the words and lines that map that column."""


@dataclass(slots=True)
class CasesReader:
    """Gathers the valid cases of a suite's files, with their locations, and reports the others' problems."""

    options: CaseOptions
    checks: CheckReader
    variables: Set[str] | None
    """The names that the target reads, to which columns are matched, or None if they are unknown."""
    parse: bool
    """Whether the suite reads an `expected` that is text as JSON."""
    notes: CasesNotes
    spelling: Spelling = IN_TOML

    def read(self, paths: Sequence[Path], location: Location) -> list[tuple[Case, Location]] | None:
        """Returns None after reporting a file that cannot be read.

        Each file derives its own ids, so that adding a file renames no case of another.
        """
        files = []
        for path in paths:
            with location.catch_refusal():
                files.append(self._read_file(location.in_file(path)))
        if len(files) < len(paths):
            return None
        cases = []
        first_with_id: dict[str, Location] = {}
        for case, at in chain.from_iterable(files):
            first = first_with_id.setdefault(case.id, at)
            if first.file == at.file:  # The suite reports a repeat within one file.
                cases.append((case, at))
                continue
            place = f"{format_path(first.file)}:{first.line or 1}"
            problem = f"the case at {place} has the same id. Give each its own."
            if case.has_derived_id:
                problem = f"the case at {place} has the same input, and so the same id. Give one an `id`."
            at.report(problem, redacted=problem)
        return cases

    def _read_file(self, location: Location) -> list[tuple[Case, Location]]:
        columns = self.options.columns or {}
        variables = frozenset(self.variables or ())
        names = [*(CASE_FORM.rules.keys() - {"criteria", "user"}), *variables]  # No fields until mapped.
        names += [source.partition(".")[0] for source in columns.values()]
        reader = RecordReader(location, self.options, self.spelling, warnings=self.notes.warnings)
        records = reader.read(KNOWN_NAMES.union(map(fold_name, names)))
        advisor = ColumnAdvisor(
            records,
            reader.header or location,
            self.options.columns,
            self.variables,
            self.spelling,
            reader.warnings,
        )
        if reader.header or self.options.columns is not None:
            records = advisor.map_records(ColumnMapper(columns, variables, bool(reader.header), self.parse))
        else:
            records = advisor.refuse_unknown_keys()
        built = list(_build_cases(records, self.checks))
        cases = [(case, at) for case, at, _ in built]
        advisor.warn_of_cases(cases, assign_ids([case for case, _ in cases], columns.get("expected", "")))
        self.notes.expected_fix = self.notes.expected_fix or advisor.offer_expected(cases)
        self.notes.written[location.file] = WrittenCases(
            location.file,
            self.options.columns,
            self.options.cases_encoding,
            variables,
            reader.list_path,
            reader.titles,
            reader.separator,
            example=next(iter(advisor.rows), {}),
            simulated={case.id: record for case, _, record in built if case.user},
        )
        return cases


def _build_cases(records: Records, checks: CheckReader) -> Iterator[tuple[Case, Location, Any]]:
    readers: dict[str, Reader] = {
        "expected": read_output,
        "calibration": lambda table, at: CALIBRATION_FORM.build(table, at, {"output": read_output}),
        "user": lambda table, at: USER_FORM.build(table, at, {}),
        "assertions": checks.read_list,
    }
    for record, location in records:
        location = label_by_id(record, location)
        given = {}
        if isinstance(record, dict) and record.get("id") is None:
            record = {**record, "id": PENDING_ID}
            given["derived_id"] = PENDING_ID
        if case := CASE_FORM.build(record, location, readers, **given):
            yield case, location, record


def read_output(value: Any, location: Location) -> Any:
    """Converts a list of `{role, content}` objects to messages, and returns anything else unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(**message) for message in value)
    return value


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}


@dataclass(slots=True)
class RecordReader:
    """Reads one file into records, and keeps what the user should be warned of."""

    location: Location
    """The cases file."""
    options: CaseOptions
    spelling: Spelling
    header: Location | None = None
    """Once a table has been read: its header."""
    titles: tuple[str, ...] = ()
    separator: str = ""
    list_path: KeyPath = ()
    warnings: list[Problem] = field(default_factory=list)

    def read(self, known: Set[str]) -> Records:
        """Returns the file's records. `known` are the names that mark a table's header."""
        name = self.location.file.name
        suffix = self.location.file.suffix.lower()
        if suffix not in _SUFFIXES:
            raise Refusal(f"`{name}` is in no format for cases. Save it as one of {join_names(_SUFFIXES)}.")
        if self.options.cases_path and suffix in (*_CSV, *_LINES):
            raise Refusal(
                f"{self.spelling.path} has no effect on `{name}`, which is one list of cases. Remove it."
            )
        if suffix == ".xlsx":
            if self.options.cases_encoding:
                raise Refusal(f"{self.spelling.encoding} has no effect on a workbook. Remove it.")
            try:
                from digline.load.cases.xlsx import read_xlsx_table
            except ImportError:
                raise Refusal(
                    f"`{name}` needs the `xlsx` extra. Run `pip install openpyxl defusedxml`."
                ) from None
            return self._read_table(
                read_xlsx_table(self.options.cases_path, self.location, known, self.spelling)
            )
        text = with_lf(self._decode(read_bytes(self.location.file)))
        if not text.strip():
            raise Refusal(f"`{name}` is empty. Add a case.")
        if suffix in _CSV:
            return self._read_table(read_csv_table(text, self.location, known))
        if suffix in _LINES:
            return list(_read_json_lines(text, self.location))
        if suffix in _YAML:
            from digline.load.cases.yaml import find_yaml_key_lines, parse_yaml  # PyYAML is slow to import.

            location = replace(self.location, lines=cache(lambda: find_yaml_key_lines(text)))
            return self._read_list(parse_yaml(text, self.location), location)
        location = replace(self.location, lines=cache(lambda: dict(scan_json_key_lines(text))))
        return self._read_list(parse_json(text, location, first_line=1), location)

    def _decode(self, data: bytes) -> str:
        name = self.location.file.name
        declared = self.options.cases_encoding
        try:
            text = decode(data, declared)
        except UnicodeError as error:
            line = find_error_line(data, error)
            if declared:
                raise Refusal(
                    f"line {line} of `{name}` is not {declared} text. Correct {self.spelling.encoding}."
                ) from None
            raise Refusal(
                f"line {line} of `{name}` is not UTF-8 text. Set {self.spelling.encoding} to its encoding: "
                f'"cp1252" (Western), {_ENCODINGS}. For the first, '
                + self.spelling.advise_setting("cases_encoding", "cp1252")
            ) from None
        with suppress(UnicodeError):
            if declared and not data.isascii() and decode(data) != text:
                fix = f"Remove {self.spelling.encoding}."
                raise Refusal(f"`{name}` is Unicode, and not {declared} text. {fix}")
        return text

    def _read_table(self, table: CasesTable | None) -> Records:
        if table is None:
            return []
        self.header = self.location.on_line(table.header.line)
        self.titles, self.separator = tuple(table.header.cells), table.separator
        for row, index in find_unnamed_cells(table):
            if self.options.columns is None:
                self.header.report(f"column {index + 1} has values and no name. Name it, or remove it.")
                continue
            start = (
                f"Warning: in `{self.location.file.name}`, column {index + 1} has no name, and is not read."
            )
            place = f"Its first value is on line {row.line}"
            note = shorten(row.cells[index].strip())
            self.warnings.append(Problem(f"{start} {place}: `{note}`.", redacted=f"{start} {place}."))
        if self.options.columns is None:
            return read_table_records(table, self.location, self.spelling.advise_columns({}))
        return read_table_records(table, self.location, short_rows_fix=None)

    def _read_list(self, document: Any, location: Location) -> Records:
        """Returns the items of the document's list, or of the one at `cases_path`."""
        if document is UNREADABLE:
            return []
        path = self.options.cases_path
        steps: KeyPath = ()
        items = document
        if path:
            steps, items = find_path(document, path) or ((), None)
        if isinstance(items, list):
            if path and find_path(document, "defaultTest.assert"):
                self.location.report(f"`defaultTest.assert` {PROMPTFOO_NOT_RUN} Then remove it.")
            self.list_path = steps
            records = []
            for index, item in enumerate(items):
                records.append((item, location.at(*steps, index, label=f"case #{index + 1}")))
            return records
        if not path:
            problem = f"a cases file is one list, and this is {describe(document)}."
        elif steps:
            problem = f"{self.spelling.path} names `{path}`, which is {describe(items)}."
        else:
            problem = f"{self.spelling.path} names `{path}`, which is not in the file."
        self.location.report(f"{problem} {self._advise_list(document)}")
        return []

    def _advise_list(self, document: Any) -> str:
        """Says how to get at the cases. The likeliest list is named like cases, or else is the longest."""
        if lists := list(_find_lists(document)):
            path, _ = max(lists, key=lambda pair: (pair[0].endswith(("cases", "tests")), pair[1]))
            return f"To name the list of cases, {self.spelling.advise_setting('cases_path', path)}"
        if isinstance(document, list):
            return f"Remove {self.spelling.path}."
        return "Put the cases in a list."


def _find_lists(value: Any, depth: int = 3) -> Iterator[tuple[str, int]]:
    """Yields the dotted path and the length of each list of objects near the top of a document."""
    if not depth or not isinstance(value, dict):
        return
    for key, member in value.items():
        if isinstance(member, list) and member and isinstance(member[0], dict):
            yield key, len(member)
        for path, length in _find_lists(member, depth - 1):
            yield f"{key}.{path}", length


def _read_json_lines(text: str, location: Location) -> Iterator[tuple[Any, Location]]:
    if text.lstrip().startswith("["):
        location.report("this is a JSON list, not one case a line. Give the file the extension `.json`.")
        return
    # Not `splitlines`, which also splits at U+2028 inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and (record := parse_json(line, location, first_line=number)) is not UNREADABLE:
            yield record, location.on_line(number)
