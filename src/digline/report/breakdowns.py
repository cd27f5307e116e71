"""What the reports show by class, of a `Classification`, and by field, of a `Fields` check.

It is read from the rows' metadata, so redaction, which withholds that, withholds the fields' names too.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from digline.core.verdict import FieldCounts, get_field_counts, sum_field_counts
from digline.core.wording import pluralize, shorten
from digline.gate.aggregate_scores import ClassScore, ClassTable, Confusion
from digline.gate.rows import Row
from digline.report.model import NO_CASE, ReportedCase
from digline.report.text import to_one_line
from digline.report.view import ReportView

NO_CLASS = "(no class)"

_BRIEF_ITEMS = 5
_MOST_MAPPED = 100


@dataclass(frozen=True, slots=True)
class SharedTable:
    """One table for all the metrics over a check and group."""

    check: str
    group: str | None
    rows: list[Row]
    table: ClassTable


def find_class_tables(report: ReportView) -> list[SharedTable]:
    """Returns each table once, as its first red row has it, or else its first row."""
    names = {row.check.key: row.name for row in report.rows if row.check and not row.is_run_wide}
    sharing: dict[tuple[str, str | None], list[Row]] = {}
    for row in report.rows:
        if row.class_table and row.check and row.check.over:
            sharing.setdefault((row.check.over, row.check.group), []).append(row)
    return [
        SharedTable(names.get(over, over.rpartition("@")[0]), group, rows, table)
        for (over, group), rows in sharing.items()
        if (table := min(rows, key=lambda row: not row.is_red).class_table)
    ]


def list_class_findings(
    table: ClassTable, cases: Mapping[str, ReportedCase], *, full: bool
) -> Iterator[tuple[str, str]]:
    """Yields a label and lines of text for the worst classes, and for the worst confusions."""
    most = None if full else _BRIEF_ITEMS
    weak = [score for score in table.classes if score.counts.f1 < 1]
    if classes := table.fallen or weak:
        lines = [_format_class(score) for score in classes[:most]]
        yield "fell" if table.fallen else "weakest", _join(lines, len(classes), "class", "classes")
    if confusions := table.new_confusions or table.confusions:
        lines = [_format_confusion(confusion, cases) for confusion in confusions[:most]]
        noun = "new confusion" if table.new_confusions else "confusion"
        yield "confused", _join(lines, len(confusions), noun, f"{noun}s")


def _join(items: Sequence[str], total: int, noun: str, plural: str) -> str:
    lines = list(items)
    if left_out := total - len(items):
        lines.append(f"… and {pluralize(left_out, f'more {noun}', f'more {plural}')}")
    return "\n".join(lines)


def _format_text(text: str) -> str:
    return to_one_line(shorten(text, 100))


def _format_class(score: ClassScore) -> str:
    counts, compared = score.counts, score.compared_f1
    f1 = f"{compared[0]:.3f} -> {compared[1]:.3f}" if compared and score.change else f"{counts.f1:.3f}"
    found = f"{counts.right:,} of {counts.cases:,} found, {counts.predicted - counts.right:,} wrongly given"
    return f"{_format_text(score.name)}: F1 {f1} ({found})"


def _format_confusion(confusion: Confusion, cases: Mapping[str, ReportedCase]) -> str:
    evidence = cases.get(confusion.example, NO_CASE).evidence
    change = f" ({confusion.change:+,})" if confusion.change else ""
    example = _format_text(confusion.example) + (
        f": {_format_text(evidence.input)}" if evidence.input else ""
    )
    # Among several samples, the one that named no class is not known here.
    answers = {answer.text for answer in evidence.answers}
    if confusion.predicted is None and len(answers) == 1 and (answer := answers.pop()) is not None:
        example += f"\n  answered: {_format_text(answer)}"
    pair = f"{_format_text(confusion.expected)} taken for {_format_text(confusion.predicted or NO_CLASS)}"
    return f"{pair}: {pluralize(confusion.cases, 'case')}{change}\n  e.g. {example}"


@dataclass(frozen=True, slots=True)
class HeatCell:
    row: int
    column: int
    cases: int
    strength: float
    """From 0 to 1."""
    confusion: Confusion | None = None
    """None on the diagonal."""


@dataclass(frozen=True, slots=True)
class HeatMap:
    """The cells of a confusion matrix that are not empty. The column after the classes is for no class."""

    names: list[str]
    cells: list[HeatCell]
    outlined: list[Confusion]
    """Those that grew most."""


def build_heat_map(table: ClassTable) -> HeatMap:
    """Maps every class, or if they are too many to read, those that take part in most confusions."""
    involved: Counter[str | None] = Counter()
    for confusion in table.confusions:
        involved.update({confusion.expected: confusion.cases, confusion.predicted: confusion.cases})
    shown = sorted(table.classes, key=lambda score: -involved[score.name])[:_MOST_MAPPED]
    counts = dict(sorted((score.name, score.counts) for score in shown))
    places = {name: place for place, name in enumerate([*counts, None])}
    cells = [
        HeatCell(places[name], places[name], count.right, count.recall)
        for name, count in counts.items()
        if count.right
    ]
    confusions = [
        confusion
        for confusion in table.confusions
        if confusion.expected in places and confusion.predicted in places
    ]
    most = max((confusion.cases for confusion in confusions), default=1)
    cells += [
        HeatCell(
            places[confusion.expected],
            places[confusion.predicted],
            confusion.cases,
            confusion.cases / most,
            confusion,
        )
        for confusion in confusions
    ]
    return HeatMap(list(counts), cells, table.new_confusions[:10])


@dataclass(frozen=True, slots=True)
class FieldAccuracy:
    check: str
    field: str
    matched: float
    """With several samples, a case adds their mean, so this need not be whole."""
    total: int

    @property
    def accuracy(self) -> float:
        return self.matched / self.total

    def format_accuracy(self) -> str:
        """`83.3%`. A field that missed even once never reads 100%."""
        return f"{min(self.accuracy, 0.999 if self.matched < self.total else 1):.1%}"

    def format_count(self) -> str:
        """`10 of 12`."""
        return f"{round(self.matched, 2):,.10g} of {self.total:,}"


def measure_fields(rows: Iterable[Row]) -> dict[str, list[FieldAccuracy]]:
    """Returns the fields of each check that counts any, the least accurate first."""
    by_check: dict[str, list[FieldCounts]] = {}
    for row in rows:
        if row.now and row.now.score is not None and (counts := get_field_counts(row.now.metadata)):
            by_check.setdefault(row.name, []).append(counts)
    return {check: _rank_fields(check, sum_field_counts(tables)) for check, tables in by_check.items()}


def _rank_fields(check: str, counts: FieldCounts) -> list[FieldAccuracy]:
    fields = [
        FieldAccuracy(check, name, round(matched, 6), max(round(total), 1))
        for name, (matched, total) in counts.items()
    ]
    return sorted(fields, key=lambda field: (field.accuracy, field.field))
