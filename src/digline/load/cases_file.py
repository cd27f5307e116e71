"""Reads a cases file (JSON, JSON Lines, CSV or TSV) into `Case` objects.

Each format is first read into records, which are plain dicts, so one code path builds the cases.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.values import Message
from digline.core.wording import describe, join_names, shorten
from digline.load.csv_cases import read_csv_records
from digline.load.forms import CheckReader, Form, Reader
from digline.load.locations import UNREADABLE, Location
from digline.load.parsers import parse_json, scan_json_key_lines
from digline.run.case import Calibration, Case
from digline.run.files import read_text

CASE_FORM = Form(Case, "a case")
CALIBRATION_FORM = Form(Calibration, "`calibration`")

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_CSV_SUFFIXES = (".csv", ".tsv")


def read_cases(
    path: Path, location: Location, checks: CheckReader, variables: Set[str] | None
) -> list[tuple[Case, Location]]:
    """Returns the valid cases with their locations, and reports the problems of the others.

    `variables` are the names that the target reads, to which CSV columns are matched.
    """
    readers: dict[str, Reader] = {
        "expected": _read_output,
        "calibration": lambda table, at: CALIBRATION_FORM.build(table, at, {"output": _read_output}),
        "assertions": checks.read_list,
    }
    cases = []
    for record, case_location in _read_records(path, location.in_file(path), variables):
        if isinstance(record, dict) and isinstance(record.get("id"), str | int):
            case_location = case_location.at(label=f"case `{shorten(str(record['id']))}`")
        if case := CASE_FORM.build(record, case_location, readers):
            cases.append((case, case_location))
    return cases


def _read_records(
    path: Path, location: Location, variables: Set[str] | None
) -> Iterator[tuple[Any, Location]]:
    suffix = path.suffix.lower()
    if suffix not in (formats := (*_JSON_SUFFIXES, *_CSV_SUFFIXES)):
        raise Refusal(f"`{path.name}` is in no format for cases. Save it as one of {join_names(formats)}.")
    # Excel on Windows saves CSV as cp1252 unless told otherwise.
    text = read_text(path, "cp1252" if suffix in _CSV_SUFFIXES else None)
    if not text.strip():
        raise Refusal(f"`{path.name}` is empty. Add a case.")
    if suffix in _CSV_SUFFIXES:
        return read_csv_records(text, location, variables)
    return (_read_json_records if suffix == ".json" else _read_json_lines_records)(text, location)


def _read_json_records(text: str, location: Location) -> Iterator[tuple[Any, Location]]:
    records = parse_json(text, location, first_line=1)
    if isinstance(records, list):
        location = replace(location, lines=cache(lambda: dict(scan_json_key_lines(text))))
        for index, record in enumerate(records):
            yield record, location.at(index, label=f"case #{index + 1}")
    elif records is not UNREADABLE:
        location.report(f"a JSON cases file is one list, `[{{…}}, {{…}}]`, and this is {describe(records)}.")


def _read_json_lines_records(text: str, location: Location) -> Iterator[tuple[Any, Location]]:
    if text.lstrip().startswith("["):
        location.report("this is a JSON list, not one case a line. Give the file the extension `.json`.")
        return
    # Not `splitlines`, which also splits at U+2028 inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and (record := parse_json(line, location, first_line=number)) is not UNREADABLE:
            yield record, location.on_line(number)


def _read_output(value: Any, location: Location) -> Any:
    """Converts a list of `{role, content}` objects to messages, and returns anything else unchanged."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(**each) for each in value)
    return value


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}
