"""Reads a CSV or TSV file, as spreadsheets save it, into a table. The header decides the separator."""

import csv
import io
import re
from collections.abc import Iterator, Set
from itertools import islice

from digline.load.locations import Location
from digline.load.tables import MAX_LINES_ABOVE_HEADER, Table, TableRow, count_known_names, find_header

_SEPARATORS = ",;\t|"


def read_csv_table(text: str, location: Location, known: Set[str]) -> Table | None:
    """Returns the table, or None after reporting why there is none. `known` are names that mark a header."""
    # A long document exceeds the default limit of 128 KB a cell. The limit is process-wide, so restore it.
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        return _read_table(text, location, known)
    finally:
        csv.field_size_limit(usual_limit)


def _read_table(text: str, location: Location, known: Set[str]) -> Table | None:
    lines = list(islice(io.StringIO(text), MAX_LINES_ABOVE_HEADER))
    tops = {each: top for each in _SEPARATORS if (top := _split_top(lines, each, known))}
    # A line that is blank with one separator, such as `;;;`, is a cell with the others.
    if len(tops) < len(_SEPARATORS):
        location.report(f"there is no header in the first {MAX_LINES_ABOVE_HEADER} lines. Name the columns.")
        return None
    headers = {each: find_header(top, known) for each, top in tops.items()}

    def rank(separator: str) -> tuple[int, bool, int, int]:
        header = headers[separator]
        return count_known_names(header, known), header.filled > 1, -header.line, header.filled

    separator = max(headers, key=rank)
    skipped = headers[separator].line - 1
    padded = _is_padded(lines[skipped:], separator)
    rows = list(_parse_rows(text, skipped, separator, padded, location))
    last = next((row for row in reversed(rows) if row.filled), None)
    if last and last.cells == ["```"] and lines[0].startswith("```"):
        location.on_line(last.line).report("a Markdown code fence is no case. Remove the lines with ```.")
        return None
    above = [row for row in tops[separator] if row.line <= skipped]
    if not rows:
        return None
    width = len(rows[0].cells)
    if width == 1 and location.file.suffix.lower() == ".tsv":
        merged = [row.line for row in rows if "\n" in "".join(row.cells)]
    else:
        merged = [row.line for row in rows if _holds_rows(row, width, separator, padded)]
    return Table(above, rows[0], rows[1:], merged)


def _holds_rows(row: TableRow, width: int, separator: str, padded: bool) -> bool:
    """Whether a cell of several lines looks like rows between two stray quotes, which is valid CSV too."""
    if not (tall := [cell for cell in row.cells if "\n" in cell]):
        return False
    if separator == "\t":
        # Text has tabs only to indent.
        return any("\t" in line.lstrip() for cell in tall for line in cell.split("\n"))
    # In prose, a space follows a comma.
    between = re.compile(re.escape(separator) + ("" if padded else "(?! )"))
    lines = [line for line in separator.join(row.cells).split("\n") if line.strip()]
    return width > 1 and len(lines) > 1 and all(len(between.findall(line)) >= width - 1 for line in lines)


def _split_top(lines: list[str], separator: str, known: Set[str]) -> list[TableRow]:
    """Splits each line on its own, since a title need not be valid CSV. Leaves out blank ones."""
    rows: list[TableRow] = []
    for number, line in enumerate(lines, 1):
        # Below a possible header, an open quote starts a cell of several lines, which are no rows.
        if line.count('"') % 2 and any(count_known_names(row, known) for row in rows):
            break
        row = TableRow(number, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        if row.filled:
            rows.append(row)
    return rows


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the header and the first row were typed with a space after each separator."""
    typed = "".join([line for line in lines if line.strip()][:2])
    return f"{separator} " in lines[0] and not re.search(rf'{re.escape(separator)}[^\s"]', typed)


def _parse_rows(
    text: str, skipped: int, separator: str, padded: bool, location: Location
) -> Iterator[TableRow]:
    """Yields the rows from the header on. Stops at a quoting error."""
    lines = islice(io.StringIO(text), skipped, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield TableRow(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error:
        location.on_line(line).report(
            "a cell in this row opens with a quote and does not end with one. "
            'Put the whole cell in quotes, and double each quote inside it ("").'
        )
