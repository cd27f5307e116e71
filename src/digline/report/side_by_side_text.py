"""The side-by-side table in words: what every format says alike, and its layout for a terminal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from digline.core.wording import pluralize, shorten
from digline.gate.side_by_side import Cell, Finding, Line, SideBySide
from digline.report.text import to_one_line

METHOD = "Intervals are 95%. Between equal systems, at most 1 table in 20 calls anything different."

_ABSENT = "-"
_AMOUNT_LABELS = {"cost": "cost a case", "latency": "mean latency"}
_AMOUNT_FINDINGS = {
    ("cost", "better"): "cheaper",
    ("cost", "worse"): "costlier",
    ("latency", "better"): "faster",
    ("latency", "worse"): "slower",
    ("latency", "same"): "about the same",
}
_MOST_CASES = 1_000_000
_MOST_NAME_CHARACTERS = 40
_LEAST_WIDTH = 120  # A log in CI claims 80 columns, and is read in a wider window.
_GAP = "   "


@dataclass(frozen=True, slots=True)
class CellText:
    value: str
    change: str = ""
    finding: Finding | None = None
    verdict: str = ""
    """The finding in words, with the interval of a real difference."""
    details: tuple[str, ...] = ()


def describe_table(table: SideBySide) -> str:
    return f"{pluralize(table.cases, 'case')}, each column against `{table.columns[0].name}`"


def label_line(line: Line) -> str:
    return _AMOUNT_LABELS.get(line.kind, line.name)


def list_models(table: SideBySide) -> list[str]:
    """Returns each column's model, or nothing if no column names one."""
    models = [str(column.report.config.get("model") or _ABSENT) for column in table.columns]
    return models if set(models) != {_ABSENT} else []


def format_value(line: Line, value: float) -> str:
    """Writes a number of a line. All have the same decimals: enough for two digits of its least amount."""
    if line.is_score:
        return f"{value:.3f}"
    least = min((cell.value for cell in line.cells if cell and cell.value), default=1.0)
    places = 1 - math.floor(math.log10(least))
    if line.kind == "cost":
        return f"${value:,.{min(max(places, 2), 9)}f}"
    return f"{value:,.{min(max(places, 0), 2)}f} ms"


def _format_change(line: Line, change: float) -> str:
    return ("-" if change < 0 else "+") + format_value(line, abs(change))


def describe_cells(line: Line) -> list[CellText]:
    return [_describe_cell(line, cell, is_first=not place) for place, cell in enumerate(line.cells)]


def _describe_cell(line: Line, cell: Cell | None, *, is_first: bool) -> CellText:
    if cell is None:
        return CellText(_ABSENT)
    value, found, details = format_value(line, cell.value), cell.difference, _list_details(line, cell)
    if found is None or cell.finding is None:
        return CellText(value, verdict="" if is_first else "nothing to compare with", details=details)
    words: str = "too close to call" if cell.finding == "too_close" else cell.finding
    words = _AMOUNT_FINDINGS.get((line.kind, cell.finding), words)
    if cell.finding == "same":
        return CellText(value, "", cell.finding, words, details)
    if cell.finding != "too_close" and found.interval:
        most = 1.0 if line.is_score else math.inf  # No score can move by more.
        low, high = (_format_change(line, max(-most, min(end, most))) for end in found.interval)
        words += f" ({low})" if low == high else f" ({low} to {high})"
    return CellText(value, _format_change(line, found.change), cell.finding, words, details)


def describe_judged(cell: Cell) -> str:
    """Says how many cases a score covers, if errors left some out."""
    return f"{cell.cases:,} of {cell.cases + cell.not_judged:,} judged" if cell.not_judged else ""


def _list_details(line: Line, cell: Cell) -> tuple[str, ...]:
    details = [describe_judged(cell)] if cell.not_judged else []
    if needed := cell.cases_to_settle:
        count = f"about {needed:,}" if needed <= _MOST_CASES else f"over {_MOST_CASES:,}"
        details.append(f"{count} {'judged ' if cell.not_judged else ''}cases would settle it")
    if line.is_score and (found := cell.difference):
        losses = pluralize(found.losses, "loss", "losses")
        details.append(f"{pluralize(found.wins, 'win')}, {pluralize(found.ties, 'tie')}, {losses}")
    if cell.pass_rate is not None and any(each and each.pass_rate != each.value for each in line.cells):
        details.append(f"{cell.pass_rate:.1%} pass")
    if line.kind == "latency" and cell.amounts:
        details.append(f"median {format_value(line, cell.amounts.median)}")
        details.append(f"p95 {format_value(line, cell.amounts.p95)}")
    return tuple(details)


def format_side_by_side(table: SideBySide, path: str, width: int) -> list[str]:
    """Returns the lines for a terminal. Columns that do not fit the width continue below."""
    rows = [[[""], *([_clip(column.name)] for column in table.columns)]]
    if models := list_models(table):
        rows.append([["model"], *([_clip(model)] for model in models)])
    for line in table.lines:
        cells = (
            [f"{each.value}  {each.change}".rstrip(), *filter(None, [each.verdict]), *each.details]
            for each in describe_cells(line)
        )
        rows.append([[_clip(label_line(line))], *cells])
    grid = [texts for row in rows for texts in zip_longest(*row, fillvalue="")]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [to_one_line(f"{path} side by side: {describe_table(table)}")]
    for block in _split_columns(widths, max(width, _LEAST_WIDTH)):
        laid_out = (
            _GAP.join(texts[place].ljust(widths[place]) for place in block).rstrip() for texts in grid
        )
        lines += ["", *(f"  {each}" for each in laid_out if each)]
    return [*lines, "", *(f"  {to_one_line(note)}" for note in (*table.notes, METHOD))]


def _clip(name: str) -> str:
    return shorten(to_one_line(name), _MOST_NAME_CHARACTERS)


def _split_columns(widths: Sequence[int], room: int) -> Iterator[list[int]]:
    """Yields the places of each block's columns. All start with the labels and the first run."""
    block = [0, 1, 2]
    for place in range(3, len(widths)):
        if sum(widths[each] + len(_GAP) for each in (*block, place)) > room:
            yield block
            block = [0, 1]
        block.append(place)
    yield block
