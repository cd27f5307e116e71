"""What the reports show by class, of a `Classification`, and by field, of a `Fields` check.

Fields are read from the rows' metadata. Redaction withholds that, and so withholds the fields' names too.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from digline.core.verdict import FieldCounts, get_field_counts, sum_field_counts
from digline.core.wording import pluralize, shorten
from digline.gate.aggregate_scores import ClassConfusion, ClassScore, ClassTable
from digline.gate.rows import Row
from digline.report.model import NO_CASE, ReportedCase, SuiteReport
from digline.report.text import to_one_line
from digline.report.view import preview_input

NO_CLASS = "(no class)"

_BRIEF_ITEMS = 5
_MOST_MAPPED = 100
_CELLS = ("true_positive", "false_negative", "false_positive", "true_negative")


class SharedFigure:
    """The aggregates over one check and group, which share a table of classes or a confusion matrix."""

    def __init__(self, report: SuiteReport, key: str, group: str | None) -> None:
        self.group = group
        self.rows: list[Row] = []
        self.check = key.rpartition("@")[0]
        """The counted check's row name, or the name in its key if no case has such a row."""
        for row in reversed(report.rows):
            if row.check and row.check.key == key and not row.is_run_wide:
                self.check = row.name
                break

    @property
    def row(self) -> Row:
        """Its first red row, or else its first."""
        return min(self.rows, key=lambda row: not row.is_red)

    @property
    def table(self) -> ClassTable:
        assert self.row.class_table is not None
        return self.row.class_table


def share_figures(report: SuiteReport, has_figure: Callable[[Row], object]) -> list[SharedFigure]:
    shared = {}
    for row in report.rows:
        if row.check and row.check.over and has_figure(row):
            over = row.check.over, row.check.group
            if over not in shared:
                shared[over] = SharedFigure(report, *over)
            shared[over].rows.append(row)
    return list(shared.values())


def count_confusion_cells(row: Row) -> dict[str, int]:
    """Returns the cases in each cell, such as `true positive`, if the row has a confusion matrix."""
    if row.now is None or not set(_CELLS).issubset(row.now.metadata):
        return {}
    return {cell.replace("_", " "): row.now.metadata[cell] for cell in _CELLS}


def find_class_tables(report: SuiteReport) -> list[SharedFigure]:
    return share_figures(report, lambda row: row.class_table)


def list_class_findings(
    table: ClassTable, cases: Mapping[str, ReportedCase], *, full: bool
) -> Iterator[tuple[str, str]]:
    """Yields a label and lines of text for the worst classes, and for the worst confusions."""
    if table.not_judged:
        yield "left out", describe_left_out(table)
    weak = [score for score in table.classes if score.counts.f1 < 1]
    if classes := table.fallen or weak:
        label = "fell" if table.fallen else "weakest"
        yield label, _join_first(list(map(_format_class, classes)), full, "class", "classes")
    if confusions := table.new_confusions or table.confusions:
        lines = [_format_confusion(confusion, cases) for confusion in confusions]
        noun = "new confusion" if table.new_confusions else "confusion"
        yield "confused", _join_first(lines, full, noun, f"{noun}s")


def describe_left_out(table: ClassTable) -> str:
    cases = table.not_judged + sum(score.counts.cases for score in table.classes)
    return f"The figures by class lack {table.not_judged:,} of {cases:,} cases, which could not be judged."


def _join_first(lines: Sequence[str], full: bool, noun: str, plural: str) -> str:
    if full or len(lines) <= _BRIEF_ITEMS:
        return "\n".join(lines)
    rest = pluralize(len(lines) - _BRIEF_ITEMS, f"more {noun}", f"more {plural}")
    return "\n".join([*lines[:_BRIEF_ITEMS], f"… and {rest}"])


def _format_text(text: str) -> str:
    return to_one_line(shorten(text, 100))


def _format_class(score: ClassScore) -> str:
    counts = score.counts
    f1 = f"{counts.f1:.3f}"
    if score.compared_f1 and score.change:
        before, now = score.compared_f1
        f1 = f"{before:.3f} -> {now:.3f}"
    tally = f"{counts.right:,} of {counts.cases:,} found, {counts.predicted - counts.right:,} wrongly given"
    return f"{_format_text(score.name)}: F1 {f1} ({tally})"


def _format_confusion(confusion: ClassConfusion, cases: Mapping[str, ReportedCase]) -> str:
    evidence = cases.get(confusion.example, NO_CASE).evidence
    pair = f"{_format_text(confusion.expected)} taken for {_format_text(confusion.predicted or NO_CLASS)}"
    words = f"{pair}: {pluralize(confusion.cases, 'case')}"
    if confusion.change:
        words += f" ({confusion.change:+,})"
    words += f"\n  e.g. {_format_text(confusion.example)}"
    if preview := preview_input(evidence, 100):
        words += f": {preview}"
    # Where the samples differ, it is not known here which of them named no class.
    answers = {answer.text for answer in evidence.answers}
    if confusion.predicted is None and len(answers) == 1 and (answer := answers.pop()) is not None:
        words += f"\n  answered: {_format_text(answer)}"
    return words


class HeatCell(NamedTuple):
    row: int
    column: int
    cases: int
    strength: float
    """From 0 to 1."""
    confusion: ClassConfusion | None = None
    """None on the diagonal."""


class HeatMap:
    """The cells of a confusion matrix that are not empty. The column after the classes is for no class.

    It maps every class, or if they are too many to read, those that take part in most confusions.
    """

    def __init__(self, table: ClassTable) -> None:
        involved: Counter[str | None] = Counter()
        for confusion in table.confusions:
            involved.update({confusion.expected: confusion.cases, confusion.predicted: confusion.cases})
        shown = sorted(table.classes, key=lambda score: -involved[score.name])[:_MOST_MAPPED]
        self.outlined = table.new_confusions[:10]
        """Those that grew most."""
        self.names = []
        self.cells = []
        for place, score in enumerate(sorted(shown, key=lambda score: score.name)):
            self.names.append(score.name)
            if score.counts.right:
                self.cells.append(HeatCell(place, place, score.counts.right, score.counts.recall))

        places = {name: place for place, name in enumerate([*self.names, None])}
        mapped = [pair for pair in table.confusions if pair.expected in places and pair.predicted in places]
        most = max((confusion.cases for confusion in mapped), default=1)
        for confusion in mapped:
            row, column = places[confusion.expected], places[confusion.predicted]
            self.cells.append(HeatCell(row, column, confusion.cases, confusion.cases / most, confusion))


class FieldAccuracy(NamedTuple):
    check: str
    field: str
    matched: float
    """With several samples, a case adds their mean, so this need not be whole."""
    total: int

    @property
    def accuracy(self) -> float:
        return self.matched / self.total

    def format_accuracy(self) -> str:
        """Returns `83.3%`. A field that missed even once never reads 100%."""
        most = 0.999 if self.matched < self.total else 1
        return f"{min(self.accuracy, most):.1%}"

    def format_count(self) -> str:
        """Returns `10 of 12`."""
        return f"{round(self.matched, 2):,.10g} of {self.total:,}"


def measure_fields(rows: Iterable[Row]) -> dict[str, list[FieldAccuracy]]:
    """Returns the fields of each check that counts any, the least accurate first."""
    counts_by_check: dict[str, list[FieldCounts]] = {}
    for row in rows:
        if row.now and row.now.score is not None and (counts := get_field_counts(row.now.metadata)):
            counts_by_check.setdefault(row.name, []).append(counts)
    fields_by_check = {}
    for check, all_counts in counts_by_check.items():
        fields = []
        for name, (matched, total) in sum_field_counts(all_counts).items():
            fields.append(FieldAccuracy(check, name, round(matched, 6), max(round(total), 1)))
        fields_by_check[check] = sorted(fields, key=lambda field: (field.accuracy, field.field))
    return fields_by_check
