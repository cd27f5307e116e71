"""Several runs of one suite side by side: their table on a terminal, and their answers case by case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

from digline.compare.sides import Side
from digline.compare.table import Table, compare
from digline.compare.text import ABSENT, METHOD, describe_cells, describe_table, label_line, list_column_notes
from digline.core.wording import shorten
from digline.gate.rows import Row
from digline.gate.spec import GateConfig
from digline.report.model import NO_CASE, NO_RESULT, SuiteReport
from digline.report.text import format_grid, to_one_line
from digline.report.view import ReportView
from digline.run.results import AnswerView, CaseResult, Evidence

_MOST_NAME_CHARACTERS = 40
_LEAST_WIDTH = 120  # A log in CI claims 80 columns, and is read in a wider window.
_GAP = 3
_MOST_CASES = 200
_MOST_ANSWER_CHARACTERS = 4_000


@dataclass(frozen=True, slots=True)
class SideBySide:
    """A table, with the report of the run in each of its columns."""

    table: Table
    reports: tuple[SuiteReport, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, runs: Sequence[tuple[SuiteReport, GateConfig, Mapping[str, CaseResult]]]) -> Self:
        """Holds each run against the first, given its report, its config and its results."""
        reports = []
        sides = []
        for report, config, results in runs:
            reports.append(report)
            sides.append(Side.of_run(config, results, report.rows, report.info.environment))
        table = compare(sides)
        return cls(table, tuple(reports), tuple(list_column_notes(table)))

    @property
    def models(self) -> list[str]:
        """Each column's model, or nothing if no column names one."""
        models = [report.config.get("model") for report in self.reports]
        if not any(models):
            return []
        return [str(model or ABSENT) for model in models]


@dataclass(frozen=True, slots=True)
class SideBySideView(SideBySide):
    """What a renderer is given: the same, with its reports redacted."""

    reports: tuple[ReportView, ...]


def format_side_by_side(runs: SideBySideView, path: str, width: int) -> list[str]:
    """Returns the lines for a terminal. Columns that do not fit the width continue below."""
    grid = _build_grid(runs)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [to_one_line(f"{path} side by side: {describe_table(runs.table)}"), ""]
    for block in _split_columns(widths, max(width, _LEAST_WIDTH)):
        rows = []
        for row in grid:
            rows.append([row[place] for place in block])
        for line in format_grid(rows, gap=_GAP):
            if line:
                lines.append(f"  {line}")
        lines.append("")
    for note in (*runs.notes, METHOD):
        lines.append(f"  {to_one_line(note)}")
    return lines


def _build_grid(runs: SideBySideView) -> list[Sequence[str]]:
    """Returns the table's rows of text. A cell takes several, one for each thing that it says."""
    names = [_clip_name(column.name) for column in runs.table.columns]
    grid: list[Sequence[str]] = [["", *names]]
    if runs.models:
        grid.append(["model", *map(_clip_name, runs.models)])
    for line in runs.table.whole_lines:
        stacks = [[_clip_name(label_line(line))]]
        for cell in describe_cells(line):
            texts = [f"{cell.value}  {cell.change}".rstrip(), cell.finding.words, *cell.details]
            stacks.append([text for text in texts if text])
        grid += zip_longest(*stacks, fillvalue="")
    return grid


def _clip_name(name: str) -> str:
    return shorten(to_one_line(name), _MOST_NAME_CHARACTERS)


def _split_columns(widths: Sequence[int], room: int) -> Iterator[list[int]]:
    """Yields the places of each block's columns. All start with the labels and the first run."""
    block = [0, 1, 2]
    for place in range(3, len(widths)):
        if sum(widths[column] + _GAP for column in (*block, place)) > room:
            yield block
            block = [0, 1]
        block.append(place)
    yield block


@dataclass(frozen=True, slots=True)
class ShownAnswer:
    text: str | None
    tools: list[str]
    rows: Sequence[Row]


@dataclass(frozen=True, slots=True)
class CaseAnswers:
    case: str
    input: str | None
    expected: str | None
    answers: list[ShownAnswer]
    """One for each column."""
    gap: float
    how_different: str


def gather_answers(reports: Sequence[ReportView]) -> tuple[list[CaseAnswers], int]:
    """Returns the cases whose scores differ most, and how many others were left out."""
    rows: defaultdict[str, list[list[Row]]] = defaultdict(lambda: [[] for _ in reports])
    for place, report in enumerate(reports):
        for row in report.rows:
            if not row.is_run_wide and row.outcome != "skipped":
                rows[row.case][place].append(row)
    cases = [_gather_case(reports, case, by_column) for case, by_column in rows.items()]
    cases.sort(key=lambda case: (-case.gap, not case.how_different))
    return cases[:_MOST_CASES], len(cases[_MOST_CASES:])


def _gather_case(reports: Sequence[ReportView], case: str, by_column: Sequence[Sequence[Row]]) -> CaseAnswers:
    asked = Evidence()  # Of the first column that knows the question.
    texts = set()
    answers = []
    for report, rows in zip(reports, by_column, strict=True):
        evidence = report.cases.get(case, NO_CASE).evidence
        if (evidence.input or evidence.expected) and not (asked.input or asked.expected):
            asked = evidence
        answer = _choose_answer(rows, evidence)
        texts.add(answer.text)
        tools = [call.tool or "?" for call in answer.tool_calls or ()]
        answers.append(ShownAnswer(_clip_text(answer.text), tools, rows))

    gap = _measure_gap(by_column)
    how_different = ""
    if gap:
        how_different = "scores differ"
    elif len(texts) > 1:
        how_different = "answers differ"
    return CaseAnswers(case, _clip_text(asked.input), _clip_text(asked.expected), answers, gap, how_different)


def _measure_gap(by_column: Sequence[Sequence[Row]]) -> float:
    """Returns the widest gap between two columns' scores on one check. A budget counts as passed or not."""
    by_check = defaultdict(list)
    for row in chain.from_iterable(by_column):
        if row.now is None or row.now.score is None:
            continue
        if row.now.measured:
            by_check[row.name].append(float(row.now.status == "pass"))
        else:
            by_check[row.name].append(row.now.score)
    return max((max(scores) - min(scores) for scores in by_check.values()), default=0.0)


def _choose_answer(rows: Sequence[Row], evidence: Evidence) -> AnswerView:
    """Returns the sample that explains the lowest score."""
    results = [row.now for row in rows if row.now and not row.now.measured]
    lowest = min(results, key=lambda result: result.score or 0.0, default=NO_RESULT)
    return evidence.answer(lowest.shown_sample)


def _clip_text(text: str | None) -> str | None:
    return text and shorten(text, _MOST_ANSWER_CHARACTERS)
