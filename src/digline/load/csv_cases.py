"""Reads a CSV or TSV file, as spreadsheets save it, into the records that a JSON cases file would hold.

The header is the first line with an `id` cell, and the separator is the one that gives it that cell. Title
lines above it, blank rows and repeats of the header are skipped. A column named after a field of `Case`
sets that field, `metadata.KEY` and `vars.KEY` set one key, and any other column is a variable.
"""

import csv
import io
import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

from digline.core.fields import parameters
from digline.core.wording import find_near_miss, pluralize, shorten
from digline.load.locations import Location
from digline.load.parsers import parse_json
from digline.run.case import Case

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
# A column named `tags` is a variable, which prompts and bodies may read.
_FIELDS = {name: each for name, each in parameters(Case).items() if name != "tags"}
_MAPPING_FIELDS = ("vars", "metadata")
_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True, slots=True)
class _CsvRow:
    line: int
    cells: list[str]


@dataclass(frozen=True, slots=True)
class _Column:
    """The part of a case that a column sets."""

    field: str
    key: str | None = None
    """Set when the column fills one key of `vars` or `metadata`, not the whole field."""


def read_csv_records(
    text: str, location: Location, variables: Set[str] | None
) -> Iterator[tuple[Any, Location]]:
    """Yields a record for each row, with its location.

    `variables` are the names that the target reads, or None if the target is invalid and they are unknown.
    """
    # A long document exceeds the default limit of 128 KB a cell. The limit is process-wide, so restore it.
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        table = _read_table(text, location)
    finally:
        csv.field_size_limit(usual_limit)
    if table:
        header, rows = table
        columns = _read_columns(header, rows, variables, location.on_line(header.line))
        for row in rows:
            yield _build_record(row, columns, location), location.on_line(row.line)


def _read_table(text: str, location: Location) -> tuple[_CsvRow, list[_CsvRow]] | None:
    """Returns the header and the data rows, or None after reporting why there is no header."""
    top = list(islice(io.StringIO(text), _MAX_LINES_ABOVE_HEADER))
    if not (found := _find_header(top)):
        first = shorten(text.strip().partition("\n")[0])
        location.report(
            f"no header row has an `id` column (the file starts with `{first}`). "
            "Add one, with a lasting name for each case: baselines are kept by id."
        )
        return None
    index, separator = found
    rows = _parse_rows(text, index, separator, _is_padded(top[index:], separator), location)
    if not (header := next(rows, None)):
        return None
    for number, line in enumerate(top[:index], 1):
        cells = _split_line(line, separator)
        if len(cells) == len(header.cells) and sum(map(bool, cells)) > max(1, len(cells) // 2):
            location.on_line(number).report(
                f"this could be a title or a case, but it is above the header on line {header.line}. "
                "Move it below the header, or remove it."
            )
    data = [row for row in rows if row.cells != header.cells and _require_width(row, header, location)]
    return header, data


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Returns the index of the header line, and the separator."""
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            if any(cell.strip().lower() == "id" for cell in _split_line(line, separator)):
                return index, separator
    return None


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the header and the first row were typed with a space after each separator."""
    typed = "".join([line for line in lines if line.strip()][:2])
    return f"{separator} " in lines[0] and not re.search(rf'{re.escape(separator)}[^\s"]', typed)


def _split_line(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _parse_rows(
    text: str, skipped: int, separator: str, padded: bool, location: Location
) -> Iterator[_CsvRow]:
    """Yields the rows that are not blank, from the header on. Stops at a quoting error."""
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _CsvRow(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error:
        location.on_line(line).report(
            "a cell in this row opens with a quote and does not end with one. "
            'Put the whole cell in quotes, and double each quote inside it ("").'
        )


def _require_width(row: _CsvRow, header: _CsvRow, location: Location) -> bool:
    """Reports a row with more or fewer cells than the header, ignoring blanks. Returns whether it fits."""
    width = len(header.cells)
    if len(row.cells) == width or not "".join(row.cells[width:] + header.cells[len(row.cells) :]).strip():
        return True
    location.on_line(row.line).report(
        f"this row has {pluralize(len(row.cells), 'cell')} and the header has {width}. Give it one cell "
        "a column, even if empty, and put quotes round a cell that holds the separator or a line break."
    )
    return False


def _read_columns(
    header: _CsvRow, rows: list[_CsvRow], variables: Set[str] | None, location: Location
) -> dict[int, _Column]:
    """Returns the columns by their index in a row, without those that have no name."""
    columns: dict[int, _Column] = {}
    for index, title in enumerate(cell.strip() for cell in header.cells):
        if not title:
            if any("".join(row.cells[index : index + 1]).strip() for row in rows):
                location.report(f"column {index + 1} has values and no name. Name it, or remove it.")
        elif (column := _read_column(title, variables, location)) in columns.values():
            location.report(f"two columns both set `{column.key or column.field}`. Rename or remove one.")
        else:
            columns[index] = column
    return columns


def _read_column(title: str, variables: Set[str] | None, location: Location) -> _Column:
    head, dot, key = (part.strip() for part in title.partition("."))
    field = _to_snake_case(head)
    if field in _FIELDS and not dot:
        return _Column(field)
    if field == "metadata" and key:
        # A header whose `metadata` was capitalised has had its key capitalised too.
        return _Column(field, key if head == field else _to_snake_case(key))
    if field == "vars" and key:
        return _Column(field, _match_variable(key, variables or set()))
    name = _match_variable(title, variables or set())
    if variables is not None and name not in variables and (close := find_near_miss(field, _FIELDS, 0.75)):
        meant = f"{close}.{key}" if key and close in _MAPPING_FIELDS else close
        location.report(
            f"the column `{title}` is not a case field, and no body or prompt uses it. "
            f"Did you mean `{meant}`? To keep it as a variable, name it `vars.{title}`."
        )
    return _Column("vars", name)


def _match_variable(title: str, variables: Set[str]) -> str:
    """Returns the variable's name as the target spells it, so that `Order ID` fills `{order_id}`."""
    if title in variables:
        return title
    letters = _to_snake_case(title).replace("_", "")
    matches = [name for name in variables if _to_snake_case(name).replace("_", "") == letters]
    return matches[0] if len(matches) == 1 else _to_snake_case(title)


def _to_snake_case(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.lower())


def _build_record(row: _CsvRow, columns: dict[int, _Column], location: Location) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for index, column in columns.items():
        if column.key is None and row.cells[index].strip():
            record[column.field] = _convert_cell(column.field, row.cells[index], row.line, location)
    for index, column in columns.items():
        if column.key is not None and isinstance(mapping := record.setdefault(column.field, {}), dict):
            if column.key in mapping and row.cells[index]:
                message = f"`{column.key}` is set by its own column and by `{column.field}`. Remove one."
                location.on_line(row.line).report(message)
            mapping.setdefault(column.key, row.cells[index])
    return record


def _convert_cell(field: str, cell: str, line: int, location: Location) -> Any:
    """Returns the cell as text, unless the field takes a boolean, a list or a table."""
    if field == "expected":
        return cell
    cell, json_type = cell.strip(), _FIELDS[field].schema.get("type")
    if json_type == "boolean":
        return _BOOLEANS.get(cell.lower(), cell)
    if json_type == "array" and not cell.startswith("["):
        return [cell]
    if json_type in ("array", "object") or field == "calibration":
        return parse_json(cell, location.at(label=f"column `{field}`"), first_line=line)
    return cell
