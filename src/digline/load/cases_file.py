"""Reads a cases file into `Case` objects.

Each format is first read into records, which are plain dicts. Those of a table, or of any file with
`columns`, are then mapped to a case's fields. So one code path builds the cases.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from digline.core.errors import Problem
from digline.core.values import Message
from digline.core.wording import shorten
from digline.load.case_formats import RecordReader
from digline.load.case_ids import PENDING_ID, assign_ids
from digline.load.case_options import CASE_FORM, IN_TOML, CaseOptions, Spelling
from digline.load.column_advice import ColumnAdvisor
from digline.load.column_names import KNOWN_NAMES, fold_name
from digline.load.columns import ColumnMapper
from digline.load.forms import CheckReader, Form, Reader
from digline.load.locations import Location
from digline.load.tables import Records
from digline.run.case import Calibration, Case

CALIBRATION_FORM = Form(Calibration, "`calibration`")


@dataclass(frozen=True, slots=True)
class CasesFile:
    cases: list[tuple[Case, Location]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    expected_fix: str | None = None
    """If no case has `expected` and a column could be it: the words and lines that map that column."""


def read_cases(
    path: Path,
    location: Location,
    options: CaseOptions,
    checks: CheckReader,
    variables: Set[str] | None,
    spelling: Spelling = IN_TOML,
    parse: bool = False,
) -> CasesFile:
    """Returns the valid cases with their locations, and reports the problems of the others.

    `variables` are the names that the target reads, to which columns are matched, or None if they are
    unknown. `parse` tells that the suite reads an `expected` that is text as JSON.
    """
    columns = options.columns
    reader = RecordReader(location.in_file(path), options, spelling)
    names = [
        *CASE_FORM.rules,
        *(variables or ()),
        *(each.partition(".")[0] for each in (columns or {}).values()),
    ]
    records = reader.read(KNOWN_NAMES.union(map(fold_name, names)))
    advisor = ColumnAdvisor(records, reader.header or reader.location, columns, variables, spelling)
    if reader.header or columns is not None:
        mapper = ColumnMapper(columns or {}, variables or set(), bool(reader.header), parse)
        if reader.header and not advisor.require_distinct_titles(mapper):
            return CasesFile()
        records = [(mapper.map(row, at) if isinstance(row, dict) else row, at) for row, at in records]
        if not advisor.require_fitting_columns(mapper, records):
            return CasesFile()
    else:
        records = advisor.refuse_unknown_keys()
    cases = list(_build_cases(records, checks))
    repeats = assign_ids([case for case, _ in cases], (columns or {}).get("expected", ""))
    advisor.warn_of_unlike_repeats([[cases[index] for index in group] for group in repeats])
    advisor.warn_of_empty_cases(cases)
    return CasesFile(cases, reader.warnings + advisor.warnings, advisor.offer_expected(cases))


def _build_cases(records: Records, checks: CheckReader) -> Iterator[tuple[Case, Location]]:
    readers: dict[str, Reader] = {
        "expected": read_output,
        "calibration": lambda table, at: CALIBRATION_FORM.build(table, at, {"output": read_output}),
        "assertions": checks.read_list,
    }
    for record, location in records:
        given = {}
        if isinstance(record, dict) and record.get("id") is None:
            record, given = {**record, "id": PENDING_ID}, {"derived_id": PENDING_ID}
        elif isinstance(record, dict) and isinstance(record["id"], str | int):
            location = location.at(label=f"case `{shorten(str(record['id']))}`")
        if case := CASE_FORM.build(record, location, readers, **given):
            yield case, location


def read_output(value: Any, location: Location) -> Any:
    """Converts a list of `{role, content}` objects to messages, and returns anything else unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(**each) for each in value)
    return value


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}
