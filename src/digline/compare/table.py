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
from dataclasses import dataclass, replace
from typing import get_args

from digline.compare.cells import AMOUNTS, Cell, CellsByGroup, ColumnScorer, Finding, LineKind, Subject
from digline.compare.sides import Side
from digline.gate.stats import ALPHA, PairedDifference, adjust_cases_to_settle, adjust_holm

# Sides are measured one after another, so a slow minute or a cold start moves all of one side's latencies
# together, and pairing cannot take that out. A change within either limit is not tested.
_SAME_LATENCY_SHARE = 0.1
_SAME_LATENCY_MS = 10.0

_Place = tuple[int, int]
"""A cell's line and column."""


@dataclass(frozen=True, slots=True)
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
    errored_cases: frozenset[str] = frozenset()
    unpaired_cases: int = 0
    """How many lack a pair on some line which has pairs: new, edited, or not judged on one side."""
    incomparable: tuple[str, ...] = ()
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
        return self.kind in ("check", "aggregate")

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

    columns: tuple[Column, ...] = (Column(),)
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

    def select(self, place: int) -> "Table":
        """Returns the first column and one other, with the findings that they have in the whole table."""
        lines = []
        for line in self.lines:
            lines.append(replace(line, cells=(line.cells[0], line.cells[place])))
        return replace(self, columns=(self.columns[0], self.columns[place]), lines=tuple(lines))


def compare(sides: Sequence[Side]) -> Table:
    """Scores each side of one suite, and holds the later ones against the first."""
    first = sides[0]
    by_first_sample = any(side.is_adaptive for side in sides)
    columns = []
    cells_by_column = []
    cases: set[str] = set()
    counted = {}
    for side in sides:
        counted.update({case: spec for case, spec in side.config.cases.items() if spec.is_counted})
    for place, side in enumerate(sides):
        cases.update(side.scored)
        scorer = ColumnScorer(side, first if place else None, counted, by_answer=by_first_sample)
        cells = scorer.score()
        has_scores = False
        incomparable = []
        for subject, by_group in cells.items():
            if by_group and subject not in AMOUNTS.values():
                has_scores = True
            if subject in scorer.incomparable and not (by_group[None].difference or by_group[None].is_edited):
                incomparable.append(subject.name)
                by_group.clear()
        cells_by_column.append(cells)
        columns.append(
            Column(
                name=_name_column(sides, place),
                environment=side.environment,
                cases=len(side.scored),
                absent_cases=len(counted) - len(side.scored),
                edited_cases=_count_edited_cases(first, side),
                has_scores=has_scores,
                errored_cases=side.errored_cases,
                unpaired_cases=len(scorer.unpaired_cases),
                incomparable=tuple(incomparable),
            )
        )
    lines = _add_findings(_gather_lines(sides, columns, cells_by_column), tests_amounts=not first.is_baseline)
    return Table(tuple(columns), tuple(lines), len(cases), by_first_sample)


def _count_edited_cases(first: Side, side: Side) -> int:
    shared = first.scored.keys() & side.scored.keys()
    return sum(first.config.cases[case].digest != side.config.cases[case].digest for case in shared)


def _name_column(sides: Sequence[Side], place: int) -> str:
    environments = [side.environment for side in sides]
    name = environments[place]
    if environments.count(name) > 1:
        name += f" ({place + 1})"
    return name


def _gather_lines(
    sides: Sequence[Side],
    columns: Sequence[Column],
    cells_by_column: Sequence[Mapping[Subject, CellsByGroup]],
) -> list[Line]:
    subjects: dict[Subject, None] = {}
    budgets: set[Subject] = set()
    incomparable: set[Subject] = set()
    for side, column, cells in zip(sides, columns, cells_by_column, strict=True):
        subjects.update(dict.fromkeys(cells))
        for check in side.config.checks:
            if check.measure:
                budgets.add(Subject(check.row_name, "check"))
        for name in column.incomparable:
            incomparable.add(Subject(name, "check"))

    lines = []
    for subject in sorted(subjects, key=lambda subject: get_args(LineKind).index(subject.kind)):
        by_column = [cells.get(subject, {}) for cells in cells_by_column]
        if subject in incomparable and not any(by_column[1:]):
            continue
        by_pass_rate = subject in budgets and not sides[0].is_baseline
        for group in sorted(set().union(*by_column), key=lambda group: group or ""):
            of_group = tuple(by_group.get(group) for by_group in by_column)
            lines.append(Line(subject.name, subject.kind, group, of_group, by_pass_rate))
    return lines


def _add_findings(lines: Sequence[Line], *, tests_amounts: bool) -> list[Line]:
    """Gives each difference its finding."""
    decided: dict[_Place, Cell] = {}
    tested: dict[_Place, PairedDifference] = {}
    tested_over_all_cases: dict[_Place, PairedDifference] = {}
    for row, line in enumerate(lines):
        if not (line.is_score or tests_amounts):
            continue
        for column, cell in enumerate(line.cells):
            if cell is None or cell.finding or (difference := line.get_difference(cell)) is None:
                continue
            if finding := _find_sameness(line, cell, difference):
                decided[row, column] = replace(cell, finding=finding)
                continue
            tested[row, column] = difference
            if line.group is None:
                tested_over_all_cases[row, column] = difference

    decided.update(_test_together(lines, tested))
    # These findings replace those that the lines over all cases got among the groups.
    decided.update(_test_together(lines, tested_over_all_cases))

    with_findings = []
    for row, line in enumerate(lines):
        cells = []
        for column, cell in enumerate(line.cells):
            cells.append(decided.get((row, column), cell))
        with_findings.append(replace(line, cells=tuple(cells)))
    return with_findings


def _find_sameness(line: Line, cell: Cell, difference: PairedDifference) -> Finding | None:
    """Returns the finding of a difference that needs no test."""
    if line.kind != "latency" and difference.ties == difference.pairs and not difference.change:
        return "same"
    if cell.latencies and not line.by_pass_rate:
        before, now = cell.latencies
        if abs(now - before) < max(_SAME_LATENCY_SHARE * before, _SAME_LATENCY_MS):
            return "about_same"
    return None


def _test_together(lines: Sequence[Line], family: Mapping[_Place, PairedDifference]) -> dict[_Place, Cell]:
    """Returns the cells of these differences with their findings, after Holm's adjustment among them."""
    p_values = adjust_holm([difference.p_value for difference in family.values()])
    unsettled = sum(p_value > ALPHA for p_value in p_values)
    decided = {}
    for ((row, column), difference), p_value in zip(family.items(), p_values, strict=True):
        line = lines[row]
        cell = line.cells[column]
        assert cell is not None
        finding: Finding = "too_close"
        needed = None
        if p_value <= ALPHA:
            is_better = difference.change > 0 if line.is_score else difference.change < 0
            finding = "better" if is_better else "worse"
        elif difference.cases_to_settle:
            needed = adjust_cases_to_settle(difference.cases_to_settle, unsettled)
        decided[row, column] = replace(
            cell, finding=finding, adjusted_p_value=p_value, cases_to_settle=needed
        )
    return decided
