"""Reads one sheet of an Excel workbook into a table of text, through openpyxl.

A workbook is a zip file whose cells may share one text or lie far apart, so a small file can stand for a huge
table. Its unpacked size, cells and characters are each limited.
"""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Set
from contextlib import closing
from decimal import Decimal
from itertools import chain
from typing import Any

import openpyxl
from openpyxl.reader.strings import read_string_table
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel

from digline._util.files import MOST_MEGABYTES, read_bytes, with_lf
from digline.core.errors import Refusal
from digline.core.wording import join_names, suggest
from digline.load.cases.columns import fold_name
from digline.load.cases.options import Spelling
from digline.load.cases.tables import MAX_LINES_ABOVE_HEADER, CasesTable, TableRow, find_header
from digline.load.locations import Location

MAX_CELLS = 5_000_000

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
# In a number format: a digit's place, or text that is quoted, escaped or needs neither.
_CODE_PART = re.compile(r'(0)|"([^"]*)"|\\(.)|([-() ])')
# A spreadsheet escapes only control characters, and the underscore of text that looks like an escape.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_SHARED_STRINGS = "xl/sharedStrings.xml"
# The built-in formats of East Asia and Thailand, which openpyxl does not know for dates.
_LOCAL_DATE_FORMATS = {*range(27, 37), *range(50, 59), *range(71, 79), 81}
_TOTAL = re.compile(r"\b(?:SUM|AVERAGE|COUNT|MEDIAN|MIN|MAX|SUBTOTAL)\w*\((?:\d+,)?\$?([A-Z]+)\$?\d*:\$?\1")

_Texts = dict[int, list[str]]
"""The cells of each row that is not blank, by its line, without the blank ones at its end."""


class _TooLarge(Exception):
    """Its text is the limit that was passed."""


def _limit(*, cells: int = 0, size: int = 0) -> None:
    if size > MOST_MEGABYTES * 2**20:
        raise _TooLarge(f"{MOST_MEGABYTES} MB")
    if cells > MAX_CELLS:
        raise _TooLarge(f"{MAX_CELLS:,} cells, counting the empty ones between them")


def read_xlsx_table(
    sheet_name: str | None, location: Location, known: Set[str], spelling: Spelling
) -> CasesTable:
    """Returns the table on the named sheet, or on the only one. `known` are names that mark a header."""
    name = location.file.name
    data = io.BytesIO(read_bytes(location.file))
    try:
        archive = zipfile.ZipFile(data)
        _limit(size=sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles that it would not save.
        with warnings.catch_warnings(action="ignore"), _open(data, data_only=True) as book:
            sheet = _choose_sheet(book, sheet_name, name, known, spelling)
            texts = _read_texts(sheet, data, archive, location)
        width = max(map(len, texts.values()), default=0)
        _limit(cells=width * len(texts))
    except Refusal:
        raise
    except _TooLarge as limit:
        fix = "Delete the rows and columns that hold no case, or split it up."
        raise Refusal(f"`{name}` expands past the limit of {limit}. {fix}") from None
    except Exception as error:  # A damaged file fails in zipfile, zlib, the XML parser or openpyxl.
        fix = "Save it from the spreadsheet as .xlsx, without a password."
        raise Refusal(f"`{name}` cannot be read as a workbook ({type(error).__name__}). {fix}") from None
    if not texts:
        raise Refusal(f"the sheet in `{name}` is empty. Add a case.")
    rows = [TableRow(line, cells + [""] * (width - len(cells))) for line, cells in texts.items()]
    index = rows.index(find_header(rows[:MAX_LINES_ABOVE_HEADER], known))
    return CasesTable(rows[:index], rows[index], rows[index + 1 :])


def _open(data: io.BytesIO, *, data_only: bool) -> closing[Any]:
    """Read-only mode bounds the memory, but tells nothing of merged cells or of formulas."""
    return closing(openpyxl.load_workbook(data, read_only=True, data_only=data_only))


def _read_texts(sheet: Any, data: io.BytesIO, archive: zipfile.ZipFile, location: Location) -> _Texts:
    if _SHARED_STRINGS in archive.namelist():
        # openpyxl would undo this one escape, and leave text that looks like another.
        strings = archive.read(_SHARED_STRINGS).replace(b"x005F_", b"x005f_")
        if b"x005f_" in strings:
            sheet._shared_strings = read_string_table(io.BytesIO(strings))
    xml = archive.read(sheet._worksheet_path)
    _limit(cells=xml.count(b"<c ") + xml.count(b"<c>"))
    formulas = {}
    if _FORMULA_TAG.search(xml):
        with _open(data, data_only=False) as book:
            for cell in chain.from_iterable(_iterate_rows(book[sheet.title])):
                if cell.data_type == "f":
                    formulas[cell.row, cell.column] = str(cell.value)
    # Libraries that write formulas store 0 as each result, and ask the spreadsheet to calculate them.
    is_stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    rows: _Texts = {}
    characters = 0
    for line, cells in enumerate(_iterate_rows(sheet), 1):
        texts = [_read_cell(cell, formulas, is_stale, location) for cell in cells]
        characters += sum(map(len, texts))
        _limit(size=characters)
        while texts and not texts[-1].strip():
            texts.pop()
        if texts:
            rows[line] = texts
    _fill_merged_cells(rows, xml, characters)
    return rows


def _choose_sheet(book: Any, name: str | None, file_name: str, known: Set[str], spelling: Spelling) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        if name not in sheets:
            raise Refusal(
                f"{spelling.path} names `{name}`, which is no sheet of `{file_name}`. {suggest(name, sheets)}"
            )
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    known_names = {}
    for sheet in visible:
        corner = sheet.iter_rows(min_row=1, max_row=50, min_col=1, max_col=50, values_only=True)
        if values := {fold_name(str(value)) for row in corner for value in row if value}:
            known_names[sheet.title] = len(values & known)
    if len(known_names) > 1:
        raise Refusal(
            f"`{file_name}` has the sheets {join_names(known_names)}. To name the one with the cases, "
            + spelling.advise_setting("cases_path", max(known_names, key=known_names.__getitem__))
        )
    return sheets[next(iter(known_names), visible[0].title)]


def _iterate_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # The stored size may be wrong, and rows beyond it would be dropped.
    count = 0
    for cells in sheet.iter_rows():
        count += max(len(cells), 1)
        _limit(cells=count)
        yield cells


def _read_cell(cell: Any, formulas: dict[tuple[int, int], str], is_stale: bool, location: Location) -> str:
    if not hasattr(cell, "row"):  # A gap between the cells that the file holds.
        return ""
    formula = formulas.get((cell.row, cell.column))
    if cell.data_type == "e":
        problem = f"shows the error {cell.value}. Correct it, or clear it."
    elif formula and ((cell.value is None and cell.data_type != "str") or (is_stale and cell.value == 0)):
        problem = "has a formula whose result is not stored. Open the workbook in a spreadsheet, and save it."
    else:
        return _format_value(cell)
    column = get_column_letter(cell.column)
    total = _TOTAL.search(formula or "")
    if not (total and total[1] == column):  # The sum or average of a column is no case's data.
        location.on_line(cell.row).report(f"cell {column}{cell.row} {problem}")
    return ""


def _format_value(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return with_lf(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value or ""))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and cell.style_array.numFmtId in _LOCAL_DATE_FORMATS:
        value = from_excel(value, cell.parent.parent.epoch)
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format or "")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return str(value.isoformat())


def _format_number(value: float, number_format: str) -> str:
    """Returns a number unrounded, with the zeros and the percent sign that a plain format adds."""
    if isinstance(value, int):
        number = Decimal(value)
    else:
        # A spreadsheet keeps 15 digits. Any beyond them are noise from binary arithmetic.
        number = Decimal(f"{value:.15g}")
    number_format = number_format.removesuffix(";@")
    if number >= 0 and number == int(number) and (code := _format_code(int(number), number_format)):
        return code
    zeros = decimals = percent = ""
    # Quoted, escaped and bracketed text says nothing of the number, and later sections repeat the first.
    bare = re.sub(r'"[^"]*"|[\\_*].|\[[^]]*\]', "", number_format).partition(";")[0]
    if plain := re.fullmatch(r"(0+)(?:\.(0+))?", number_format):
        zeros, decimals = plain.groups("")
    elif "%" in bare:
        decimals = "".join(re.findall(r"\.(0+)", bare))
        percent = "%"
        number = number.scaleb(2)
    whole, _, fraction = f"{abs(number):f}".partition(".")
    text = whole.zfill(len(zeros))
    if fraction or decimals:
        text += "." + fraction.ljust(len(decimals), "0")
    sign = "-" if number < 0 else ""
    return sign + text + percent


def _format_code(number: int, number_format: str) -> str | None:
    """Returns a number as a format such as `00000-0000` shows it, or None for another kind of format."""
    parts = _CODE_PART.findall(number_format)
    places = sum(1 for zero, *_ in parts if zero)
    if places < 2 or _CODE_PART.sub("", number_format):
        return None
    digits = str(number).zfill(places)
    first = len(digits) - places + 1  # The first place takes the digits that have none.
    filling = iter([digits[:first], *digits[first:]])
    code = ""
    for zero, *literal in parts:
        code += next(filling) if zero else "".join(literal)
    return code


def _fill_merged_cells(rows: _Texts, xml: bytes, characters: int) -> None:
    """Gives the value of a cell that is merged downwards to each row that it spans."""
    count = 0
    last_line = max(rows, default=0)
    for merged in _MERGED_RANGE.finditer(xml):
        column, first, _, last = (bound or 1 for bound in range_boundaries(merged[1].decode()))
        value = TableRow(first, rows.get(first, [])).get_cell(column - 1)
        for line in range(first + 1, min(last, last_line) + 1):
            count += column
            characters += len(value)
            _limit(cells=count, size=characters)
            if value and (cells := rows.get(line)):
                cells.extend([""] * (column - len(cells)))
                cells[column - 1] = value
