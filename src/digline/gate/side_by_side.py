"""Sets several runs of one suite side by side, and says where each differs from the first. It gates nothing.

Every cell is a paired difference from the first column. A table holds many, and some would look real by
chance. So Holm's method is applied to all of them together: between equal systems, at most one table in
twenty calls anything different.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from digline.core.wording import join_names, pluralize
from digline.gate.paired import ALPHA, PairedDifference, adjust_cases_to_settle, adjust_holm
from digline.gate.scores import (
    AmountLine,
    Amounts,
    ScoreLine,
    ScoreTable,
    build_score_table,
    find_lines_judged_apart,
)
from digline.gate.sides import Side
from digline.report.model import SuiteReport

Finding = Literal["better", "worse", "too_close", "same"]
LineKind = Literal["check", "aggregate", "cost", "latency"]

# Runs take place one after another, so a slow minute or a cold start moves all of one run's latencies
# together, and pairing cannot take that out. A change within either limit is not tested.
_SAME_LATENCY_SHARE = 0.1
_SAME_LATENCY_MS = 10.0


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    """Its environment, and its place too where several runs share one."""
    report: SuiteReport


@dataclass(frozen=True, slots=True)
class Cell:
    value: float
    """A score, or the mean cost or latency of one answer."""
    cases: int
    pass_rate: float | None = None
    amounts: Amounts | None = None
    difference: PairedDifference | None = None
    """From the first column. Its wins are the better cases, so for a cost the cheaper ones."""
    finding: Finding | None = None
    adjusted_p_value: float | None = None
    cases_to_settle: int | None = None
    not_judged: int = 0
    """The cases that a score leaves out because of an error."""


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    kind: LineKind
    cells: tuple[Cell | None, ...]
    """One for each column. None where nothing was judged or reported."""

    @property
    def is_score(self) -> bool:
        return self.kind in ("check", "aggregate")


@dataclass(frozen=True, slots=True)
class SideBySide:
    columns: tuple[Column, ...]
    lines: tuple[Line, ...]
    cases: int
    notes: tuple[str, ...]


def build_side_by_side(runs: Sequence[tuple[SuiteReport, Side]]) -> SideBySide:
    """Compares each run of one suite with the first."""
    environments, sides = [each.info.environment for each, _ in runs], [side for _, side in runs]
    columns = tuple(
        Column(name if environments.count(name) == 1 else f"{name} ({place + 1})", runs[place][0])
        for place, name in enumerate(environments)
    )
    # Beside a run that was sampled adaptively, the first is read by single answers too.
    adaptive = next((side for side in sides[1:] if side.is_adaptive), None)
    tables = [
        build_score_table(sides[0], adaptive),
        *(build_score_table(each, sides[0]) for each in sides[1:]),
    ]
    lines = [
        *_list_score_lines(tables, sides),
        _make_line("cost", "cost", [_read_amount(table.cost) for table in tables]),
        _make_line("latency", "latency", [_read_amount(table.latency) for table in tables]),
    ]
    lines = [line for line in lines if any(line.cells)]
    cases = len({case for side in sides for case in side.scored})
    notes = list(_make_notes(columns, sides, tables, lines, cases))
    lines, apart = _drop_judged_apart(lines, columns, sides)
    return SideBySide(columns, _decide(lines), cases, (*notes, *apart))


def _list_score_lines(tables: Sequence[ScoreTable], sides: Sequence[Side]) -> Iterator[Line]:
    budgets = {check.row_name for side in sides for check in side.config.checks if check.cap is not None}
    by_name = [{(each.name, each.kind): each for each in table.lines if not each.group} for table in tables]
    for name, kind in dict.fromkeys(key for each in by_name for key in each):
        found = [each.get((name, kind)) for each in by_name]
        yield _make_line(name, kind, [_read_score(each, name in budgets) if each else None for each in found])


def _read_score(line: ScoreLine, is_budget: bool) -> Cell:
    cell = Cell(
        line.score, line.cases, line.pass_rate, difference=line.difference, not_judged=line.not_judged
    )
    # A budget's score only restates the cost or the latency, which have their own lines.
    if is_budget and line.pass_rate is not None:
        return replace(cell, value=line.pass_rate, difference=line.pass_difference)
    return cell


def _read_amount(line: AmountLine) -> Cell | None:
    found = line.difference
    turned = found and replace(found, wins=found.losses, losses=found.wins)
    return Cell(line.now.mean, line.now.cases, amounts=line.now, difference=turned) if line.now else None


def _make_line(name: str, kind: LineKind, cells: Sequence[Cell | None]) -> Line:
    return Line(name, kind, (cells[0] and replace(cells[0], difference=None), *cells[1:]))


def _drop_judged_apart(
    lines: Sequence[Line], columns: Sequence[Column], sides: Sequence[Side]
) -> tuple[list[Line], list[str]]:
    """Drops the `Pairwise` scores that share no approved answer with the first column's, and says so."""
    apart = [find_lines_judged_apart(side, sides[0]) for side in sides]
    each_one = "environment" if all(c.name == c.report.info.environment for c in columns) else "run"
    why = f"each {each_one} was judged against its own approved answers, so the scores cannot be compared."
    kept, notes = [], []
    for line in lines:
        places = [n for n, c in enumerate(line.cells) if c and not c.difference and line.name in apart[n]]
        cells = tuple(None if n in places else cell for n, cell in enumerate(line.cells))
        if not (places and line.kind == "check"):
            kept.append(line)
        elif any(cells[1:]):
            kept.append(replace(line, cells=cells))
            notes.append(
                f"`{line.name}` is left out for {join_names(columns[n].name for n in places)}: {why}"
            )
        else:
            notes.append(f"`{line.name}` is left out: {why}")
    return kept, notes


def _decide(lines: Sequence[Line]) -> tuple[Line, ...]:
    """Gives each difference its finding."""
    tested = {
        (row, column): cell.difference.p_value
        for row, line in enumerate(lines)
        for column, cell in enumerate(line.cells)
        if cell and cell.difference and not _is_same(line, cell.difference)
    }
    adjusted = dict(zip(tested, adjust_holm(list(tested.values())), strict=True))
    unsettled = sum(each > ALPHA for each in adjusted.values())

    def decide(line: Line, cell: Cell | None, p_value: float | None) -> Cell | None:
        if cell is None or cell.difference is None:
            return cell
        if p_value is None:
            return replace(cell, finding="same")
        if p_value <= ALPHA:
            is_better = (cell.difference.change > 0) == line.is_score
            return replace(cell, finding="better" if is_better else "worse", adjusted_p_value=p_value)
        alone = cell.difference.cases_to_settle
        needed = alone and adjust_cases_to_settle(alone, unsettled)
        return replace(cell, finding="too_close", adjusted_p_value=p_value, cases_to_settle=needed)

    return tuple(
        replace(line, cells=tuple(decide(line, c, adjusted.get((row, n))) for n, c in enumerate(line.cells)))
        for row, line in enumerate(lines)
    )


def _is_same(line: Line, difference: PairedDifference) -> bool:
    if line.kind == "latency":
        return abs(difference.change) < max(_SAME_LATENCY_SHARE * difference.before, _SAME_LATENCY_MS)
    return difference.ties == difference.pairs and not difference.change


def _make_notes(
    columns: Sequence[Column],
    sides: Sequence[Side],
    tables: Sequence[ScoreTable],
    lines: Sequence[Line],
    cases: int,
) -> Iterator[str]:
    for place, column in enumerate(columns):
        cells = [(line, cell) for line in lines if (cell := line.cells[place])]
        errored, has_scores = sides[place].errored_cases, any(line.is_score for line, _ in cells)
        if not has_scores:
            yield f"Nothing could be judged in `{column.name}`."
        elif errored:
            yield (
                f"In `{column.name}`, {len(errored):,} of {pluralize(tables[place].cases, 'case')} could not "
                "be judged. Its scores and the differences leave those rows out, and so may flatter it."
            )
        left_out = tables[place].left_out + cases - tables[place].cases
        if place and has_scores and left_out and left_out != len(errored | sides[0].errored_cases):
            yield (
                f"The differences of `{column.name}` leave out {left_out:,} of {pluralize(cases, 'case')}, "
                f"not judged alike there and in `{columns[0].name}`."
            )
        for line, cell in cells:
            if not line.is_score and cell.cases < tables[place].cases:
                yield f"`{column.name}` reported the {line.name} of only {pluralize(cell.cases, 'case')}."
    if adaptive := [each.name for each, table in zip(columns, tables, strict=True) if table.by_first_sample]:
        yield f"Scores of {join_names(adaptive)} leave out the samples that were taken to confirm a fall."
