"""The confusion matrices behind a run's aggregates."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from digline.gate.comparison import Comparison
from digline.gate.rows import Mover

_CELLS = ("true_positive", "false_negative", "false_positive", "true_negative")


@dataclass(frozen=True, slots=True)
class Matrix:
    check: str
    group: str | None
    counts: Mapping[str, int]
    """By cell, in words: `true positive`."""
    movers: tuple[Mover, ...]

    @property
    def gains(self) -> Counter[str]:
        """How many cases each cell won from the others, or lost to them."""
        gains = Counter(mover.now for mover in self.movers)
        gains.subtract(mover.before for mover in self.movers)
        return gains


def matrices(comparison: Comparison) -> list[Matrix]:
    """One for each counted check and group, however many aggregates read it."""
    names = {row.rule.key: row.name for row in comparison.rows if row.rule and row.case is not None}
    found: dict[tuple[str, str | None], Matrix] = {}
    for row in comparison.rows:
        if row.rule and row.rule.over and row.now and all(cell in row.now.metadata for cell in _CELLS):
            counts = {cell.replace("_", " "): row.now.metadata[cell] for cell in _CELLS}
            check = names.get(row.rule.over, row.rule.over.rpartition("@")[0])
            found.setdefault(
                (row.rule.over, row.rule.group), Matrix(check, row.rule.group, counts, row.movers)
            )
    return list(found.values())
