"""The comparison table: a column for each side, and a finding for each difference from the first column.

A run's summary is the table of its baseline and itself. `--digline-compare` and `digline diff` have a column
for each run. A table holds many differences, and some would look real by chance. So Holm's method is applied
to them together: between equal systems, at most one table in twenty calls anything different. The lines over
all cases are adjusted among themselves, so that declaring groups costs them no power.

A cost or a latency is tested only once. A baseline knows it only through a budget, so against a baseline the
budget's score is tested. A run records the amounts themselves, so between runs those are tested, and of a
budget only its pass rate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import get_args

from digline.compare.cells import Cell, CellsByGroup, ColumnScorer, Finding, LineKind, Subject
from digline.compare.sides import Side, select_counted
from digline.gate.stats import ALPHA, PairedDifference, adjust_cases_to_settle, adjust_holm

# Sides are measured one after another, so a slow minute or a cold start moves all of one side's latencies
# together, and pairing cannot take that out. A change within either limit is not tested.
_SAME_LATENCY_SHARE = 0.1
_SAME_LATENCY_MS = 10.0

_SCORES = ("check", "aggregate")


@dataclass(slots=True)
class Column:
    """A side's name, and which of its cases the cells cover."""

    name: str = ""
    """Its environment, and its place too where several sides share one."""
    environment: str = ""
    cases: int = 0
    """How many it ran."""
    absent_cases: int = 0
    """How many more its suite or another side has."""
    edited_cases: int = 0
    """How many the first side has in another version."""
    has_scores: bool = False
    errored_cases: set[str] = field(default_factory=set)
    unpaired_cases: int = 0
    """How many lack a pair on some line which has pairs: new, edited, or not judged on one side."""
    incomparable: list[str] = field(default_factory=list)
    """The checks that it has no cell for, since it was judged against other answers than the first side."""


@dataclass(frozen=True, slots=True)
class Line:
    """A check, an aggregate, the cost or the latency, over all cases or over one group."""

    name: str
    kind: LineKind
    group: str | None
    cells: tuple[Cell | None, ...]
    """One for each column. None where nothing was judged or reported."""
    by_pass_rate: bool = False
    """Its findings are of its pass rate, and not of its score."""

    @property
    def label(self) -> str:
        if self.group is None:
            return self.name
        return f"{self.name}[group={self.group}]"

    @property
    def is_score(self) -> bool:
        return self.kind in _SCORES

    def get_value(self, cell: Cell) -> float:
        """Returns the figure that the cell's finding is about."""
        if self.by_pass_rate and cell.pass_rate is not None:
            return cell.pass_rate
        return cell.value

    def get_difference(self, cell: Cell) -> PairedDifference | None:
        """Returns that figure's difference from the first column."""
        return cell.pass_difference if self.by_pass_rate else cell.difference


@dataclass(frozen=True, slots=True)
class Table:
    """Holds only names and numbers, so redaction leaves it whole."""

    columns: tuple[Column, ...] = field(default_factory=lambda: (Column(),))
    lines: tuple[Line, ...] = ()
    """The checks and then the aggregates, each followed by its groups; then the cost and the latency."""
    cases: int = 0
    """How many ran on any side."""
    by_first_sample: bool = False

    @property
    def whole_lines(self) -> list[Line]:
        """The lines over all cases."""
        return [line for line in self.lines if line.group is None]

    def list_last_scores(self) -> list[tuple[Line, Cell]]:
        """Returns the last column's cell on each line of scores that it has one for."""
        scores = []
        for line in self.lines:
            if line.is_score and (cell := line.cells[-1]):
                scores.append((line, cell))
        return scores

    def find_last_amounts(self, kind: LineKind) -> Cell | None:
        """Returns the last column's cost or latency, if it was recorded."""
        for line in self.lines:
            if line.kind == kind:
                return line.cells[-1]
        return None

    def count_left_out(self, column: Column) -> int:
        """Returns how many of the table's cases the column's differences lack."""
        return column.unpaired_cases + self.cases - column.cases

    def select(self, place: int) -> "Table":
        """Returns the first column and one other, with the findings that they have in the whole table."""
        lines = []
        for line in self.lines:
            lines.append(replace(line, cells=(line.cells[0], line.cells[place])))
        return replace(self, columns=(self.columns[0], self.columns[place]), lines=tuple(lines))


def compare(sides: Sequence[Side]) -> Table:
    """Scores each side of one suite, and holds the later ones against the first."""
    first = sides[0]
    by_first_sample = False
    ran: set[str] = set()
    counted = {}
    for side in sides:
        by_first_sample |= any(result.adaptive for result in side.results.values())
        ran.update(side.scored)
        counted.update(select_counted(side.config))

    columns = []
    cells_by_column = []
    for place, side in enumerate(sides):
        scorer = ColumnScorer(side, first if place else None, counted, by_answer=by_first_sample)
        cells = scorer.score()
        column = _describe_side(sides, place, len(counted))
        column.unpaired_cases = len(scorer.unpaired_cases)
        for (name, kind), by_group in cells.items():
            column.has_scores |= bool(by_group) and kind in _SCORES
            is_doubtful = kind == "check" and name in scorer.incomparable
            if is_doubtful and not (by_group[None].difference or by_group[None].is_edited):
                column.incomparable.append(name)
                by_group.clear()
        columns.append(column)
        cells_by_column.append(cells)

    lines = _gather_lines(sides, columns, cells_by_column)
    _add_findings([line for line in lines if line.is_score or not first.is_baseline])
    return Table(tuple(columns), tuple(lines), len(ran), by_first_sample)


def _describe_side(sides: Sequence[Side], place: int, all_cases: int) -> Column:
    first, side = sides[0], sides[place]
    column = Column(side.environment, side.environment, len(side.scored), all_cases - len(side.scored))
    if sum(other.environment == side.environment for other in sides) > 1:
        column.name += f" ({place + 1})"
    for case in side.scored:
        if case in first.scored and first.config.cases[case].digest != side.config.cases[case].digest:
            column.edited_cases += 1
        if side.has_error(case, side.config.checks_of(case)):
            column.errored_cases.add(case)
    return column


def _gather_lines(
    sides: Sequence[Side],
    columns: Sequence[Column],
    cells_by_column: Sequence[Mapping[Subject, CellsByGroup]],
) -> list[Line]:
    budgets: set[Subject] = set()
    for side in sides:
        budgets.update(Subject(check.row_name, "check") for check in side.config.checks if check.measure)
    lines = []
    subjects = dict.fromkeys(chain.from_iterable(cells_by_column))
    for subject in sorted(subjects, key=lambda subject: get_args(LineKind).index(subject.kind)):
        by_column = [cells.get(subject, {}) for cells in cells_by_column]
        is_incomparable = any(subject.name in column.incomparable for column in columns)
        if subject.kind == "check" and is_incomparable and not any(by_column[1:]):
            continue
        by_pass_rate = subject in budgets and not sides[0].is_baseline
        for group in sorted(set().union(*by_column), key=lambda group: group or ""):
            of_group = tuple(by_group.get(group) for by_group in by_column)
            lines.append(Line(subject.name, subject.kind, group, of_group, by_pass_rate))
    return lines


def _add_findings(lines: Sequence[Line]) -> None:
    """Gives each difference its finding."""
    tested = []
    for line in lines:
        for cell in filter(None, line.cells):
            if not cell.finding and (difference := line.get_difference(cell)):
                cell.finding = _find_sameness(line, cell, difference)
                if not cell.finding:
                    tested.append((line, cell, difference))
    _test_together(tested)
    # These findings replace those that the lines over all cases got among the groups.
    _test_together([test for test in tested if test[0].group is None])


def _find_sameness(line: Line, cell: Cell, difference: PairedDifference) -> Finding | None:
    """Returns the finding of a difference that needs no test."""
    if line.kind != "latency" and difference.ties == difference.pairs and not difference.change:
        return "same"
    if cell.latency and not line.by_pass_rate:
        before, now = cell.latency.before, cell.latency.now
        if abs(now - before) < max(_SAME_LATENCY_SHARE * before, _SAME_LATENCY_MS):
            return "about_same"
    return None


def _test_together(family: Sequence[tuple[Line, Cell, PairedDifference]]) -> None:
    """Gives these cells their findings, after Holm's adjustment among them."""
    p_values = adjust_holm([difference.p_value for _, _, difference in family])
    unsettled = sum(p_value > ALPHA for p_value in p_values)
    for (line, cell, difference), p_value in zip(family, p_values, strict=True):
        cell.finding, cell.adjusted_p_value, cell.cases_to_settle = "too_close", p_value, None
        if p_value <= ALPHA:
            is_better = difference.change > 0 if line.is_score else difference.change < 0
            cell.finding = "better" if is_better else "worse"
        elif difference.cases_to_settle:
            cell.cases_to_settle = adjust_cases_to_settle(difference.cases_to_settle, unsettled)
