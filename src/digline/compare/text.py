"""The table in words, as every format says them.

It has two layouts. A summary shows the last column alone, with its figures across the line. Side by side,
every column has a cell of a few lines. Both take a finding's words from `describe_finding`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from digline.compare.cells import Amounts, Cell
from digline.compare.table import Line, Table
from digline.core.wording import format_dollars, format_milliseconds, join_names, pluralize
from digline.gate.rows import format_amount
from digline.gate.stats import PairedDifference

METHOD = "Intervals are 95%. Between equal systems, at most 1 table in 20 calls anything different."
ABSENT = "-"
INCOMPARABLE = "not comparable"
EDITED = "its check or judge was edited"

_HEADINGS = ("Cases", "Passed", "Score")
_CHANGE_HEADINGS = ("Baseline", "Change", "95% interval")
_AMOUNT_LABELS = {"cost": "cost a case", "latency": "mean latency"}
_AMOUNT_WORDS = {
    ("cost", "better"): "cheaper",
    ("cost", "worse"): "costlier",
    ("latency", "better"): "faster",
    ("latency", "worse"): "slower",
}
_UNDECIDED_WORDS = {"same": "same", "about_same": "about the same", "too_close": "too close to call"}
_KINDS = ("worse on", "failed rows on", "better on", "undecided on", "the same on", "not comparable on")
_MOST_GROUPS = 5
_MOST_CASES = 1_000_000


class FindingText(NamedTuple):
    """A finding in words."""

    words: str = ""
    tone: str = ""
    """`better` or `worse` if the words should stand out."""


def describe_finding(line: Line, cell: Cell) -> FindingText:
    """Words a cell's finding so that it never plays down a row that the gate failed.

    The table asks whether the system changed in general, and a row whether one case did. So the table can be
    undecided where a row is not, and it then gives the gate's answer in place of its own.
    """
    rows = [f"the {name.partition('[')[0]} row" for name in cell.failed_run_rows]
    if others := cell.failed_rows - len(rows):
        rows.insert(0, pluralize(others, "row"))
    failed = f"{' and '.join(rows)} failed"
    words = _AMOUNT_WORDS.get((line.kind, cell.finding or ""), cell.finding or "")
    if cell.is_edited and rows:
        return FindingText(f"{INCOMPARABLE}, {failed}", "worse")
    if cell.is_edited:
        return FindingText(INCOMPARABLE)
    if cell.finding == "worse":
        return FindingText(f"{words}, {failed}" if cell.failed_within_limit else words, "worse")
    if cell.finding == "better" and rows:
        return FindingText(f"{words}, but {failed}", "better")
    if cell.finding == "better":
        # The cases that it lacks tend to be the hard ones, so it does not stand out as a winner.
        return FindingText(words, "" if cell.missing else "better")
    if cell.failed_rows:
        return FindingText(failed, "worse")
    if cell.worse_rows:
        return FindingText(f"{pluralize(cell.worse_rows, 'row')} got worse", "worse")
    difference = line.get_difference(cell)
    if cell.finding == "too_close" and difference:
        if difference.is_significant:  # Alone it would count, but not after Holm's adjustment.
            return FindingText("too many comparisons")
        if not (difference.interval and difference.interval[0] <= 0 <= difference.interval[1]):
            return FindingText("too few cases")
    return FindingText(_UNDECIDED_WORDS.get(words, ""))


def describe_coverage(cell: Cell) -> str:
    """Says how many cases a value is over, if that is not all of them."""
    if not cell.missing:
        return ""
    noun = "judged" if cell.not_judged == cell.missing else "cases"
    return f"{cell.cases:,} of {cell.cases + cell.missing:,} {noun}"


def _describe_pairs(cell: Cell) -> str:
    """Says how many cases a change is over, if they are fewer than its value's."""
    if cell.difference is None or cell.difference.pairs == cell.cases:
        return ""
    return f"over {pluralize(cell.difference.pairs, 'case')}"


def _add_aside(words: str, *asides: str) -> str:
    aside = "; ".join(filter(None, asides))
    return f"{words} ({aside})" if aside else words


def clip_interval(line: Line, difference: PairedDifference) -> Sequence[float]:
    """Returns the ends of the interval, if it has any. No score can move by more than 1."""
    ends = difference.interval or ()
    if line.is_score:
        return [max(-1.0, min(end, 1.0)) for end in ends]
    return ends


class SummaryLine(NamedTuple):
    line: Line
    figures: tuple[str, ...]
    finding: FindingText


class Summary:
    """The last column, laid out with its figures across each line."""

    def __init__(self, table: Table) -> None:
        scores = table.list_last_scores()
        self.headings: tuple[str, ...] = _HEADINGS
        """One for each of a line's figures."""
        moves = {}
        for place, (line, cell) in enumerate(scores):
            if cell.difference:
                self.headings = _HEADINGS + _CHANGE_HEADINGS
                if line.group is not None and cell.has_moved:
                    moves[place] = abs(cell.difference.change)
        unfolded = sorted(moves, key=lambda place: -moves[place])[:_MOST_GROUPS]
        self._folded_that_moved = len(moves) - len(unfolded)

        self.lines: list[SummaryLine] = []
        self.folded: list[SummaryLine] = []
        """The groups that did not move, or moved less than the few that are shown."""
        for place, (line, cell) in enumerate(scores):
            finding = describe_finding(line, cell)
            if cell.finding == "same" and not (cell.failed_rows or cell.worse_rows):
                finding = FindingText()  # It would repeat the change beside it.
            part = self.lines if line.group is None or place in unfolded else self.folded
            part.append(SummaryLine(line, _format_figures(line, cell)[: len(self.headings)], finding))

    def describe_folded(self) -> str:
        words = f"{pluralize(len(self.folded), 'more line')} by group"
        if self._folded_that_moved:
            words += f", {self._folded_that_moved:,} moved"
        return words


def _format_figures(line: Line, cell: Cell) -> tuple[str, ...]:
    cases = f"{cell.cases:,}"
    if cell.missing:
        cases += f" of {cell.cases + cell.missing:,}"
    passed = ""
    if cell.pass_rate is not None:
        share = _format_share(cell.pass_rate)
        passed = f"{share} in limit" if cell.failed_within_limit else share
        if cell.pass_difference and (was := _format_share(cell.pass_difference.before)) != share:
            passed += f" (was {was})"
    now, before, change, interval = _format_numbers(line, cell)
    stale = "carried over" if cell.is_carried_over else ""
    return cases, passed, now, _add_aside(before, stale, _describe_pairs(cell)), change, interval


def _format_numbers(line: Line, cell: Cell) -> tuple[str, ...]:
    """Writes a score, its baseline, the change and its interval. A budget's are dollars or milliseconds."""
    write: Callable[[float], str] = "{:.3f}".format
    write_change = partial(_add_sign, write)
    value, difference = cell.value, cell.difference
    if cell.measured:
        budget, value, difference = cell.measured
        write = partial(format_amount, budget)
        write_change = partial(_add_sign, partial(format_amount, budget, digits=2))
    if difference is None:
        return write(value), "", "", ""
    change, interval = "0", ""
    if difference.change:
        change = write_change(difference.change)
    # With no case moved the interval has no width, which would read as certainty.
    has_moved = difference.change or difference.wins
    if cell.measured and has_moved:
        interval = " to ".join(map(write_change, difference.interval or ()))
    elif not cell.measured and (has_moved or cell.finding == "too_close"):
        interval = " to ".join(f"{end:+z.3f}" for end in clip_interval(line, difference))
    return write(value), write(difference.before), change, interval


def _add_sign(write: Callable[[float], str], change: float) -> str:
    return ("-" if change < 0 else "+") + write(abs(change))


def _format_share(share: float) -> str:
    """Writes a percentage, which never rounds to all or none."""
    if 0 < share < 1:
        share = min(max(share, 0.001), 0.999)
    return f"{share:.1%}".replace(".0%", "%")


def list_summary_notes(table: Table) -> Iterator[str]:
    """Yields the last column's cost and latency, and how to read its figures where that is not plain."""
    cost = table.find_last_amounts("cost")
    latency = table.find_last_amounts("latency")
    if cost or latency:
        cost_words = _describe_amounts(cost, lambda amounts: format_dollars(amounts.mean))
        yield f"Cost a case: {cost_words}. Latency: {_describe_amounts(latency, _format_quantiles)}."
    column = table.columns[-1]
    if column.unpaired_cases:
        yield (
            f"The baseline and the change leave out {column.unpaired_cases:,} of "
            f"{pluralize(column.cases, 'case')}: new, edited or not judged."
        )
    if table.by_first_sample and column.has_scores:
        yield "A check's scores are of each case's first sample."


def _describe_amounts(cell: Cell | None, write: Callable[[Amounts], str]) -> str:
    if cell is None or cell.amounts is None:
        return "not recorded"
    asides = [describe_coverage(cell)]
    if cell.amounts_before:
        asides.append(f"baseline {write(cell.amounts_before)} {_describe_pairs(cell)}".rstrip())
    if cell.is_carried_over:
        asides[-1] += ", carried over"
    if cell.promoted_cost is not None:
        asides[-1] += f": the run last promoted cost {format_dollars(cell.promoted_cost)}"
    return _add_aside(write(cell.amounts), *asides)


def _format_quantiles(latency: Amounts) -> str:
    return f"median {format_milliseconds(latency.median)}, p95 {format_milliseconds(latency.p95)}"


class CellText(NamedTuple):
    """A cell as it reads side by side with others."""

    value: str
    change: str = ""
    finding: FindingText = FindingText()
    details: tuple[str, ...] = ()


def describe_table(table: Table) -> str:
    return f"{pluralize(table.cases, 'case')}, each column against `{table.columns[0].name}`"


def label_line(line: Line) -> str:
    return _AMOUNT_LABELS.get(line.kind, line.name)


def format_value(line: Line, value: float) -> str:
    """Writes one of a line's numbers. All get enough decimals to show two digits of its least amount."""
    if line.is_score:
        return f"{value:.3f}"
    least = min((cell.value for cell in line.cells if cell and cell.value), default=1.0)
    places = 1 - math.floor(math.log10(least))
    if line.kind == "cost":
        return f"${value:,.{min(max(places, 2), 9)}f}"
    return f"{value:,.{min(max(places, 0), 2)}f} ms"


def describe_cells(line: Line) -> list[CellText]:
    return [_describe_cell(line, cell, is_first=place == 0) for place, cell in enumerate(line.cells)]


def _describe_cell(line: Line, cell: Cell | None, *, is_first: bool) -> CellText:
    if cell is None:
        return CellText(ABSENT)
    value = format_value(line, line.get_value(cell))
    details = tuple(_list_details(line, cell))
    difference = line.get_difference(cell)
    finding = describe_finding(line, cell)
    if difference is None and not (is_first or cell.is_edited):
        words = "; ".join(filter(None, (finding.words, "nothing to compare with")))
        return CellText(value, "", FindingText(words, finding.tone), details)
    if difference is None or cell.finding in ("same", "about_same"):
        return CellText(value, "", finding, details)
    write_change = partial(_add_sign, partial(format_value, line))
    ends = dict.fromkeys(map(write_change, clip_interval(line, difference)))
    finding = FindingText(_add_aside(finding.words, " to ".join(ends)), finding.tone)
    return CellText(value, write_change(difference.change), finding, details)


def _list_details(line: Line, cell: Cell) -> Iterator[str]:
    difference = line.get_difference(cell)
    if cell.is_edited:
        yield EDITED
    if cell.missing:
        yield describe_coverage(cell)
    if pairs := _describe_pairs(cell):
        yield f"compared {pairs}"
    if needed := cell.cases_to_settle:
        count = f"about {needed:,}" if needed <= _MOST_CASES else f"over {_MOST_CASES:,}"
        if cell.not_judged:
            count += " judged"
        what = "the mean" if cell.failed_rows else "it"  # The rows that failed are settled already.
        yield f"{count} cases would settle {what}"
    if line.is_score and difference:
        losses = pluralize(difference.losses, "loss", "losses")
        yield f"{pluralize(difference.wins, 'win')}, {pluralize(difference.ties, 'tie')}, {losses}"
    rates_say_more = any(other and other.pass_rate != line.get_value(other) for other in line.cells)
    if cell.failed_within_limit:
        yield f"{cell.pass_rate:.1%} in limit"
    elif cell.pass_rate is not None and rates_say_more:
        yield f"{cell.pass_rate:.1%} pass"
    if line.kind == "latency" and cell.amounts:
        yield f"median {format_value(line, cell.amounts.median)}"
        yield f"p95 {format_value(line, cell.amounts.p95)}"


def describe_comparison(table: Table) -> str:
    """Sums up the second column against the first, with no name in it. What either lacks comes first."""
    parts = []
    for column, which in zip(table.columns, ("the first run", "this run"), strict=False):
        total = pluralize(column.cases + column.absent_cases, "case")
        if column.errored_cases:
            parts.append(f"{len(column.errored_cases):,} of {total} could not be judged in {which}")
        if column.absent_cases:
            parts.append(f"{which} lacks {column.absent_cases:,} of {total}")
    return "; ".join([*parts, *_sum_up_findings(table, -1)])


def _sum_up_findings(table: Table, place: int) -> Iterator[str]:
    """Yields a column's findings on quality, which no budget counts in, and then on cost and latency."""
    counts: Counter[str] = Counter()
    amounts = []
    for line in table.whole_lines:
        cell = line.cells[place]
        if line.is_score and not line.by_pass_rate:
            counts[_classify(cell)] += 1
        elif cell and (words := _AMOUNT_WORDS.get((line.kind, cell.finding or ""))):
            amounts.append(words)
        elif cell and line.is_score and cell.failed_rows:
            amounts.append("budget rows failed")
    parts = [f"{kind} {counts[kind]:,}" for kind in _KINDS if counts[kind]]
    if parts:
        yield f"{', '.join(parts)} of {pluralize(counts.total(), 'quality score')}"
    if amounts:
        yield ", ".join(dict.fromkeys(amounts))


def _classify(cell: Cell | None) -> str:
    worse, failed, better, undecided, same, incomparable = _KINDS
    if cell is None:
        return incomparable
    if cell.failed_rows and cell.finding != "worse":
        return failed
    kinds = {"worse": worse, "better": better, "too_close": undecided, None: incomparable}
    return kinds.get(cell.finding, same)


def list_headlines(table: Table) -> Iterator[str]:
    """Yields what stands above a table: any column's errors, and then each later column in a sentence."""
    for column in table.columns:
        if not column.has_scores:
            yield f"Nothing could be judged in `{column.name}`."
        elif column.errored_cases:
            yield (
                f"In `{column.name}`, {len(column.errored_cases):,} of {pluralize(column.cases, 'case')} "
                "could not be judged. Its figures leave those rows out, and so may flatter it."
            )
    for place, column in enumerate(table.columns):
        if place and column.has_scores:
            lacking = table.count_left_out(column) + table.columns[0].absent_cases + column.absent_cases
            scope = ", over part of the cases" if lacking else ""
            yield f"`{column.name}`{scope}: {'; '.join(_sum_up_findings(table, place))}."


def list_column_notes(table: Table) -> Iterator[str]:
    """Yields the reasons for what the columns leave out, errors aside."""
    first = table.columns[0]
    for column in table.columns[1:]:
        left_out = table.count_left_out(column)
        if column.has_scores and left_out not in (0, len(column.errored_cases | first.errored_cases)):
            yield (
                f"The differences of `{column.name}` leave out {left_out:,} of "
                f"{pluralize(table.cases, 'case')}, not judged alike there and in `{first.name}`."
            )
    if table.by_first_sample:
        all_names = join_names(column.name for column in table.columns)
        yield f"Scores of {all_names} leave out the samples that were taken to confirm a fall."

    columns_by_check: dict[str, list[str]] = {}
    noun = "environment"
    for column in table.columns:
        if column.name != column.environment:
            noun = "run"
        for check in column.incomparable:
            columns_by_check.setdefault(check, []).append(column.name)
    why = f"each {noun} was judged against its own approved answers, so the scores cannot be compared."
    for check, names in columns_by_check.items():
        has_line = any(line.name == check and line.kind == "check" for line in table.lines)
        where = f" for {join_names(names)}" if has_line else ""
        yield f"`{check}` is left out{where}: {why}"
