"""Each field's accuracy over a suite, added up from the rows of its `Fields` checks.

It is read from the rows' metadata, so redaction, which withholds that, withholds the fields' names too.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from digline.core.verdict import FieldCounts, get_field_counts, sum_field_counts
from digline.gate.rows import Row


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
