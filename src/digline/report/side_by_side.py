"""Several runs of one suite side by side: their table on a terminal, and their answers case by case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Self

from digline.compare.sides import Side
from digline.compare.table import Table, compare
from digline.compare.text import ABSENT, METHOD, describe_cells, describe_table, label_line, list_column_notes
from digline.core.wording import shorten
from digline.gate.rows import Row
from digline.gate.spec import GateConfig
from digline.report.model import NO_CASE, SuiteReport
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
        sides = [
            Side.of_run(config, results, report.rows, report.info.environment)
            for report, config, results in runs
        ]
        table = compare(sides)
        return cls(table, tuple(report for report, _, _ in runs), tuple(list_column_notes(table)))

    @property
    def models(self) -> list[str]:
        """Each column's model, or nothing if no column names one."""
        models = [report.config.get("model") for report in self.reports]
        return [str(model or ABSENT) for model in models] if any(models) else []


@dataclass(frozen=True, slots=True)
class SideBySideView(SideBySide):
    """What a renderer is given, by `redaction.py`."""

    reports: tuple[ReportView, ...]


def format_side_by_side(runs: SideBySideView, path: str, width: int) -> list[str]:
    """Returns the lines for a terminal. Columns that do not fit the width continue below."""
    table = runs.table
    grid = [["", *(_clip_name(column.name) for column in table.columns)]]
    if runs.models:
        grid.append(["model", *map(_clip_name, runs.models)])
    for line in table.whole_lines:
        stacks = [[_clip_name(label_line(line))]]
        for cell in describe_cells(line):
            texts = [f"{cell.value}  {cell.change}".rstrip(), cell.finding.words, *cell.details]
            stacks.append([text for text in texts if text])
        grid += map(list, zip_longest(*stacks, fillvalue=""))
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]

    lines = [to_one_line(f"{path} side by side: {describe_table(table)}")]
    for block in _split_columns(widths, max(width, _LEAST_WIDTH)):
        laid_out = format_grid(list(map(itemgetter(*block), grid)), gap=_GAP)
        lines += ["", *(f"  {text}" for text in laid_out if text)]
    return [*lines, "", *(f"  {to_one_line(note)}" for note in (*runs.notes, METHOD))]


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
    evidence = [report.cases.get(case, NO_CASE).evidence for report in reports]
    texts = set()
    answers = []
    for rows, of_column in zip(by_column, evidence, strict=True):
        answer = _choose_answer(rows, of_column)
        texts.add(answer.text)
        tools = [call.tool or "?" for call in answer.tool_calls or ()]
        answers.append(ShownAnswer(_clip_text(answer.text), tools, rows))

    gap = _measure_gap(by_column)
    how_different = ""
    if gap:
        how_different = "scores differ"
    elif len(texts) > 1:
        how_different = "answers differ"
    asked = next((of_column for of_column in evidence if of_column.input or of_column.expected), Evidence())
    return CaseAnswers(case, _clip_text(asked.input), _clip_text(asked.expected), answers, gap, how_different)


def _measure_gap(by_column: Sequence[Sequence[Row]]) -> float:
    """Returns the widest gap between two columns' scores on one check. A budget counts as passed or not."""
    by_check = defaultdict(list)
    for row in chain.from_iterable(by_column):
        if row.now and row.now.score is not None:
            by_check[row.name].append(float(row.now.status == "pass") if row.now.measured else row.now.score)
    return max((max(scores) - min(scores) for scores in by_check.values()), default=0.0)


def _choose_answer(rows: Sequence[Row], evidence: Evidence) -> AnswerView:
    """Returns the sample that explains the lowest score."""
    results = [row.now for row in rows if row.now and not row.now.measured]
    lowest = min(results, key=lambda result: result.score or 0.0, default=None)
    return evidence.answer(lowest.shown_sample if lowest else 0)


def _clip_text(text: str | None) -> str | None:
    return text and shorten(text, _MOST_ANSWER_CHARACTERS)
