"""Several runs of one suite side by side: their table on a terminal, and their answers case by case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

from digline.compare.sides import Side
from digline.compare.table import Table, compare
from digline.compare.text import (
    ABSENT,
    METHOD,
    describe_cells,
    describe_table,
    label_line,
    list_column_notes,
    list_headlines,
)
from digline.core.wording import shorten
from digline.gate.rows import Row
from digline.gate.spec import GateConfig
from digline.gate.stats import mean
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
    lines = [to_one_line(f"{path} side by side: {describe_table(runs.table)}")]
    for headline in list_headlines(runs.table):
        lines.append(f"  {to_one_line(headline)}")
    lines.append("")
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
    grid: list[Sequence[str]] = [["", *shorten_apart([column.name for column in runs.table.columns])]]
    if runs.models:
        grid.append(["model", *shorten_apart(runs.models)])
    lines = runs.table.whole_lines
    for line, label in zip(lines, shorten_apart([label_line(line) for line in lines]), strict=True):
        stacks = [[label]]
        for cell in describe_cells(line):
            texts = [f"{cell.value}  {cell.change}".rstrip(), cell.finding.words, *cell.details]
            stacks.append([text for text in texts if text])
        grid += zip_longest(*stacks, fillvalue="")
    return grid


def shorten_apart(names: Sequence[str], most: int = _MOST_NAME_CHARACTERS) -> list[str]:
    """Shortens long names, and keeps of each the part where it differs from the one most like it."""
    from rapidfuzz.distance import Prefix  # Here, so that a run with no such table starts sooner.

    names = [to_one_line(name) for name in names]
    shortened = []
    for name in names:
        alike = max((Prefix.similarity(name, other) for other in names if other != name), default=0)
        start = min(alike - most // 3, len(name) - most + 1)
        if len(name) > most and start > 1:
            name = f"…{name[start:]}"
        shortened.append(shorten(name, most))
    return shortened if len(set(shortened)) == len(set(names)) else names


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
    asked: dict[str, str]
    """Its input and its expected answer, by label, unless all columns have the same."""

    @property
    def result(self) -> tuple[str, str]:
        """A status, and in words the mean of its quality scores and how many of its rows fail."""
        if not self.rows:
            return "skipped", "not run"
        results = [row.now or NO_RESULT for row in self.rows]
        if any(result.score is None for result in results):
            return "error", "not judged"
        scores = [result.score or 0.0 for result in results if not result.measured]
        words = f"{mean(scores):.2f}, " if scores else ""
        failed = sum(row.outcome == "failed" or (row.now or NO_RESULT).status == "fail" for row in self.rows)
        if failed:
            return "failed", f"{words}fails {failed} of {len(results)}"
        return "passed", f"{words}passes"


@dataclass(frozen=True, slots=True)
class CaseAnswers:
    case: str
    asked: dict[str, str]
    """What is the same in all columns."""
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
    texts = set()
    answers = []
    for report, rows in zip(reports, by_column, strict=True):
        evidence = report.cases.get(case, NO_CASE).evidence
        answer = _choose_answer(rows, evidence)
        texts.add(answer.text)
        tools = [call.tool or "?" for call in answer.tool_calls or ()]
        given = {"Input": evidence.input, "Expected": evidence.expected}
        asked = {label: text for label, text in given.items() if text}
        answers.append(ShownAnswer(_clip_text(answer.text), tools, rows, asked))

    shared = {}
    for label in ("Input", "Expected"):
        having = [shown.asked for shown in answers if label in shown.asked]
        if len({asked[label] for asked in having}) == 1:
            for asked in having:
                shared[label] = asked.pop(label)

    gap = _measure_gap(by_column)
    how_different = ""
    if gap:
        how_different = "scores differ"
    elif len(texts) > 1:
        how_different = "answers differ"
    return CaseAnswers(case, shared, answers, gap, how_different)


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
