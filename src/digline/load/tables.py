"""CSV and TSV as spreadsheets save them: finds the separator and the header, and gives the rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from digline.core.wording import counted, shortened
from digline.load.places import Place

_SEPARATORS = ",;\t|"
_MOST_LINES_ABOVE_HEADER = 50


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]


def read_table(text: str, place: Place) -> tuple[Row, list[Row]] | None:
    """The header, and the rows below it that are not blank and have a cell for each of its names."""
    # The limit is process-wide, and 128 KB is less than a long document.
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        return _read_table(text, place)
    finally:
        csv.field_size_limit(usual_limit)


def _read_table(text: str, place: Place) -> tuple[Row, list[Row]] | None:
    top = list(islice(io.StringIO(text), _MOST_LINES_ABOVE_HEADER))
    if not (found := _find_header(top)):
        first = shortened(text.strip().partition("\n")[0])
        place.report(
            f"no header row has an `id` column (the file starts with `{first}`). "
            "Add one, with a lasting name for each case: baselines are kept by id."
        )
        return None
    index, separator = found
    rows = _rows(text, index, separator, _is_padded(top[index:], separator), place)
    if not (header := next(rows, None)):
        return None
    for number, line in enumerate(top[:index], 1):
        cells = _cells(line, separator)
        if len(cells) == len(header.cells) and sum(map(bool, cells)) > max(1, len(cells) // 2):
            place.on_line(number).report(
                f"this could be a title or a case, but it is above the header on line {header.line}. "
                "Move it below the header, or remove it."
            )
    return header, [row for row in rows if row.cells != header.cells and _fits(row, header, place)]


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    for index, line in enumerate(lines):
        for separator in _SEPARATORS:
            if any(cell.strip().lower() == "id" for cell in _cells(line, separator)):
                return index, separator
    return None


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the header and the first row were typed with a space after each separator."""
    typed = "".join([line for line in lines if line.strip()][:2])
    return f"{separator} " in lines[0] and not re.search(rf'{re.escape(separator)}[^\s"]', typed)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _rows(text: str, skipped: int, separator: str, padded: bool, place: Place) -> Iterator[Row]:
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error:
        place.on_line(line).report(
            "a cell in this row opens with a quote and does not end with one. "
            'Put the whole cell in quotes, and double each quote inside it ("").'
        )


def _fits(row: Row, header: Row, place: Place) -> bool:
    width = len(header.cells)
    if len(row.cells) == width or not "".join(row.cells[width:] + header.cells[len(row.cells) :]).strip():
        return True
    place.on_line(row.line).report(
        f"this row has {counted(len(row.cells), 'cell')} and the header has {width}. Give it one cell "
        "a column, even if empty, and put quotes round a cell that holds the separator or a line break."
    )
    return False
