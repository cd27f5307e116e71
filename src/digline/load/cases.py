"""A cases file, in any of its formats, as `Case` values."""

from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.values import Message
from digline.core.wording import listed, shortened
from digline.load.checks import CheckReader
from digline.load.columns import table_records
from digline.load.forms import Form, Reader
from digline.load.json_text import json_lines_records, json_records
from digline.load.places import Place
from digline.run.case import Calibration, Case
from digline.run.files import read_text

CASE = Form(Case, "a case")
CALIBRATION = Form(Calibration, "`calibration`")

_JSON_FORMATS = {".json": json_records, ".jsonl": json_lines_records, ".ndjson": json_lines_records}
_TABLE_FORMATS = (".csv", ".tsv")


def read_cases(
    path: Path, place: Place, checks: CheckReader, variables: Set[str] | None
) -> list[tuple[Case, Place]]:
    """The cases that can be made, and where each is. The problems of the others are reported."""
    readers: dict[str, Reader] = {
        "expected": _output,
        "calibration": lambda table, place: CALIBRATION.build(table, place, {"output": _output}),
        "assertions": checks.read_list,
    }
    cases = []
    for record, found_at in _records(path, place.in_file(path), variables):
        if isinstance(record, dict) and isinstance(record.get("id"), str | int):
            found_at = found_at.at(entry=f"case `{shortened(str(record['id']))}`")
        if case := CASE.build(record, found_at, readers):
            cases.append((case, found_at))
    return cases


def _records(path: Path, place: Place, variables: Set[str] | None) -> Iterator[tuple[Any, Place]]:
    suffix = path.suffix.lower()
    if suffix not in (formats := (*_JSON_FORMATS, *_TABLE_FORMATS)):
        raise Refusal(f"`{path.name}` is in no format for cases. Save it as one of {listed(formats)}.")
    text = read_text(path, "cp1252" if suffix in _TABLE_FORMATS else None)
    if not text.strip():
        raise Refusal(f"`{path.name}` is empty. Add a case.")
    if suffix in _TABLE_FORMATS:
        return table_records(text, place, variables)
    return _JSON_FORMATS[suffix](text, place)


def _output(value: Any, place: Place) -> Any:
    """A list of `{role, content}` objects is a conversation. Anything else is itself."""
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return tuple(Message(**each) for each in value)
    return value


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == {"role", "content"}
