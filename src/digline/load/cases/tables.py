"""Reads the rows of a CSV or TSV file, or of a sheet, into records, by the names in the header.

The header is the row near the top that has the most known names. Those are a case's fields, the target's
variables, the sources in `columns`, and the names that other tools give their columns. Titles above the
header, blank rows and repeats of the header are skipped. A CSV file is split at whichever separator gives
the best header.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

from digline.core.wording import pluralize
from digline.load.cases.columns import explain_set_twice, fold_name
from digline.load.locations import Location

MAX_LINES_ABOVE_HEADER = 50
_LONGEST_TITLE = 200
_MOST_LINES_NAMED = 10
_SEPARATORS = ",;\t|"

Records = list[tuple[Any, Location]]


@dataclass(frozen=True, slots=True)
class TableRow:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many of the cells are not blank."""
        return len(list(filter(str.strip, self.cells)))

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True, slots=True)
class CasesTable:
    above: list[TableRow]
    header: TableRow
    rows: list[TableRow]
    separator: str = "\t"
    """For a sheet, the one of text that is pasted into it."""

    def __post_init__(self) -> None:
        self.rows[:] = [row for row in self.rows if row.filled and row.cells != self.header.cells]


def _count_known_names(row: TableRow, known: Set[str]) -> int:
    """Counts the names in a row that are in `known`, which holds them as `fold_name` returns them."""
    names = set()
    for cell in row.cells:
        if len(cell) < _LONGEST_TITLE:
            names.add(fold_name(cell.strip().partition(".")[0]))
    return len(names & known)


def find_header(top: Sequence[TableRow], known: Set[str]) -> TableRow:
    """Returns the header among the first rows that are not blank, of which there is at least one."""
    best = max(top, key=lambda row: (_count_known_names(row, known), row.filled > 1))
    if _count_known_names(best, known):
        return best
    # A title has one cell, so the first row with more is the header, if most rows are that wide.
    wide = [row for row in top if row.filled > 1]
    if wide:
        alike = sum(len(row.cells) == len(wide[0].cells) for row in wide)
        if 2 * alike >= len(top) - top.index(wide[0]):
            return wide[0]
    return top[0]


def read_table_records(table: CasesTable, location: Location, short_rows_fix: str | None) -> Records:
    """Returns a record for each row. A short row is refused with `short_rows_fix`, or else padded."""
    header = table.header
    # A title is told by its few cells. In a lone column of questions it looks like any of them.
    is_lone_column = len(header.cells) == 1 and fold_name(header.cells[0]) != "id"
    for row in table.above:
        is_mostly_filled = row.filled > max(1, len(row.cells) // 2)
        if len(row.cells) == len(header.cells) and (is_lone_column or is_mostly_filled):
            location.on_line(row.line).report(
                f"this could be a title or a case, but it is above the header on line {header.line}. "
                "Move it below the header, or remove it."
            )
    rows = _require_width(table.rows, header, location, short_rows_fix)
    titles = _read_titles(header, location.on_line(header.line))
    records = []
    for row in rows:
        record = {title: row.get_cell(index) for title, index in titles.items()}
        records.append((record, location.on_line(row.line)))
    return records


def _require_width(
    rows: Iterable[TableRow], header: TableRow, location: Location, short_rows_fix: str | None
) -> list[TableRow]:
    """Returns the rows that fit the header, ignoring blanks, and reports the others."""
    width = len(header.cells)
    fitting = []
    short = []
    for row in rows:
        if "".join(row.cells[width:]).strip():
            location.on_line(row.line).report(
                f"this row has {pluralize(len(row.cells), 'cell')} and the header has {width}. Give it one "
                "cell a column, and put quotes round a cell that holds the separator or a line break."
            )
        elif short_rows_fix and "".join(header.cells[len(row.cells) :]).strip():
            short.append(row)
        else:
            fitting.append(row)
    if short:
        others = ""
        if later_lines := [row.line for row in short[1:]]:
            others = f" (also short: {describe_lines(later_lines)})"
        location.on_line(short[0].line).report(
            f"this row has {pluralize(len(short[0].cells), 'cell')} and the header has {width}{others}. "
            f"To read the missing cells as empty, {short_rows_fix}"
        )
    return fitting


def describe_lines(lines: Sequence[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    text = f"lines {', '.join(map(str, lines[:_MOST_LINES_NAMED]))}"
    if len(lines) > _MOST_LINES_NAMED:
        text += f" and {len(lines) - _MOST_LINES_NAMED:,} more"
    return text


def _read_titles(header: TableRow, location: Location) -> dict[str, int]:
    """Returns the index of each column that has a name."""
    titles: dict[str, int] = {}
    for index, cell in enumerate(header.cells):
        title = cell.strip()
        if title in titles:
            location.report(explain_set_twice(title))
        elif title:
            titles[title] = index
    return titles


def find_unnamed_cells(table: CasesTable) -> Iterator[tuple[TableRow, int]]:
    """Yields the row and the index of the first value in each column that has no name."""
    for index, title in enumerate(table.header.cells):
        if title.strip():
            continue
        filled = [row for row in table.rows if row.get_cell(index).strip()]
        values = {row.cells[index].strip() for row in filled}
        is_pandas_index = index == 0 and all(map(str.isdigit, values)) and len(values) == len(table.rows)
        if filled and not is_pandas_index:
            yield filled[0], index


def read_csv_table(text: str, location: Location, known: Set[str]) -> CasesTable | None:
    """Returns the table, or None after reporting why there is none. `known` are names that mark a header."""
    # A long document exceeds the default limit of 128 KB a cell. The limit is process-wide, so restore it.
    usual_limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        return _parse_csv(text, location, known)
    finally:
        csv.field_size_limit(usual_limit)


def _parse_csv(text: str, location: Location, known: Set[str]) -> CasesTable | None:
    lines = list(islice(io.StringIO(text), MAX_LINES_ABOVE_HEADER))
    tops = {separator: _split_top(lines, separator, known) for separator in _SEPARATORS}
    # Lines such as `;;;` are blank with one separator only. The others would take them for a header.
    if not all(tops.values()):
        location.report(f"there is no header in the first {MAX_LINES_ABOVE_HEADER} lines. Name the columns.")
        return None
    headers = {separator: find_header(top, known) for separator, top in tops.items()}

    def rank(separator: str) -> tuple[int, bool, int, int]:
        header = headers[separator]
        return _count_known_names(header, known), header.filled > 1, -header.line, header.filled

    separator = max(headers, key=rank)
    skipped = headers[separator].line - 1
    padded = _is_padded(lines[skipped:], separator)
    rows = list(_parse_rows(text, skipped, separator, padded, location))
    if not rows:
        return None
    last = next((row for row in reversed(rows) if row.filled), rows[0])
    if lines[0].startswith("```") and last.cells == ["```"]:
        location.on_line(last.line).report("a Markdown code fence is no case. Remove the lines with ```.")
        return None
    above = [row for row in tops[separator] if row.line <= skipped]
    width = len(rows[0].cells)
    is_lone_column = width == 1 and location.file.suffix.lower() == ".tsv"
    for row in rows:
        if "\n" not in "".join(row.cells) or not (
            is_lone_column or _holds_rows(row, width, separator, padded)
        ):
            continue
        location.on_line(row.line).report(
            "a quote opens a cell that takes in the lines below, which look like rows. If the quote is part "
            'of the text, put that cell in quotes and double each quote inside it (""). If the lines are '
            "one cell, save the file as .xlsx or .jsonl."
        )
    return CasesTable(above, rows[0], rows[1:], separator)


def _holds_rows(row: TableRow, width: int, separator: str, padded: bool) -> bool:
    """Whether a cell of several lines looks like rows between two stray quotes, which is valid CSV too."""
    if separator == "\t":
        # Text has tabs only to indent.
        return any(re.search(r"\S[^\S\n]*\t", cell) for cell in row.cells if "\n" in cell)
    between = re.escape(separator)
    if not padded:
        between += "(?! )"  # In prose, a space follows a comma.
    lines = list(filter(str.strip, separator.join(row.cells).split("\n")))
    if width < 2 or len(lines) < 2:
        return False
    return all(len(re.findall(between, line)) >= width - 1 for line in lines)


def _split_top(lines: list[str], separator: str, known: Set[str]) -> list[TableRow]:
    """Splits each line on its own, since a title need not be valid CSV. Leaves out blank ones."""
    rows: list[TableRow] = []
    for number, line in enumerate(lines, 1):
        # Below a possible header, an open quote starts a cell of several lines, which are no rows.
        if line.count('"') % 2 and any(_count_known_names(row, known) for row in rows):
            break
        row = TableRow(number, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        if row.filled:
            rows.append(row)
    return rows


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the header and the first row were typed with a space after each separator."""
    typed = "".join(islice(filter(str.strip, lines), 2))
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
