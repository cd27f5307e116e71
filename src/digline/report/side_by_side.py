"""Several runs of one suite side by side: their table on a terminal, and their answers case by case."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import itemgetter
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
from digline.run.results import CaseResult, Evidence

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
        for line in filter(None, format_grid(list(map(itemgetter(*block), grid)), gap=_GAP)):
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
    for line, label in zip(lines, shorten_apart(list(map(label_line, lines))), strict=True):
        stacks = [[label]]
        for cell in describe_cells(line):
            texts = [f"{cell.value}  {cell.change}".rstrip(), cell.finding.words, *cell.details]
            stacks.append(list(filter(None, texts)))
        grid += zip_longest(*stacks, fillvalue="")
    return grid


def shorten_apart(names: Sequence[str], most: int = _MOST_NAME_CHARACTERS) -> list[str]:
    """Shortens long names, and keeps of each the part where it differs from the one most like it."""
    from rapidfuzz.distance import Prefix  # Here, so that a run with no such table starts sooner.

    names = list(map(to_one_line, names))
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


class ShownAnswer:
    """One column's answer to a case: the sample that explains its lowest score."""

    def __init__(self, rows: Sequence[Row], evidence: Evidence) -> None:
        self.rows = rows
        self._of_quality = [row.now for row in rows if row.now and not row.now.measured]
        lowest = min(self._of_quality, key=lambda result: result.score or 0.0, default=NO_RESULT)
        answer = evidence.answer(lowest.shown_sample)
        self.whole_text = answer.text
        self.text = answer.text and shorten(answer.text, _MOST_ANSWER_CHARACTERS)
        self.tools = [call.tool or "?" for call in answer.tool_calls or ()]
        given = {"Input": evidence.input, "Expected": evidence.expected}
        self.asked = {label: text for label, text in given.items() if text}
        """By label, unless all columns have the same."""

    @property
    def result(self) -> tuple[str, str]:
        """A status, and in words the mean of its quality scores and how many of its rows fail."""
        if not self.rows:
            return "skipped", "not run"
        failed = 0
        for row in self.rows:
            if row.now is None or row.now.score is None:
                return "error", "not judged"
            failed += row.outcome == "failed" or row.now.status == "fail"
        words = ""
        if self._of_quality:
            words = f"{mean([result.score or 0.0 for result in self._of_quality]):.2f}, "
        if failed:
            return "failed", f"{words}fails {failed} of {len(self.rows)}"
        return "passed", f"{words}passes"


class CaseAnswers:
    """A case with an answer for each column."""

    def __init__(self, case: str, answers: list[ShownAnswer]) -> None:
        self.case = case
        self.answers = answers
        self.asked = {}
        """What is the same in all columns."""
        for label in ("Input", "Expected"):
            having = [answer.asked for answer in answers if label in answer.asked]
            if len({asked[label] for asked in having}) == 1:
                for asked in having:
                    self.asked[label] = asked.pop(label)

        by_check = defaultdict(list)
        for answer in answers:
            for row in answer.rows:
                if row.now and row.now.score is not None:
                    by_check[row.name].append(row.now.status == "pass" if row.now.measured else row.now.score)
        self.gap = max((max(scores) - min(scores) for scores in by_check.values()), default=0.0)
        """The widest between two columns' scores on one check. A budget counts as passed or not."""
        self.how_different = ""
        if self.gap:
            self.how_different = "scores differ"
        elif len({answer.whole_text for answer in answers}) > 1:
            self.how_different = "answers differ"


def gather_answers(reports: Sequence[ReportView]) -> tuple[list[CaseAnswers], int]:
    """Returns the cases whose scores differ most, and how many others were left out."""
    rows: dict[str, defaultdict[int, list[Row]]] = {}
    for place, report in enumerate(reports):
        for row in report.rows:
            if not row.is_run_wide and row.outcome != "skipped":
                rows.setdefault(row.case, defaultdict(list))[place].append(row)
    cases = []
    for case, by_column in rows.items():
        answers = []
        for place, report in enumerate(reports):
            answers.append(ShownAnswer(by_column[place], report.cases.get(case, NO_CASE).evidence))
        cases.append(CaseAnswers(case, answers))
    cases.sort(key=lambda case: (-case.gap, not case.how_different))
    return cases[:_MOST_CASES], len(cases[_MOST_CASES:])
