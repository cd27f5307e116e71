"""Breaks a `Classification` down by class and by confusion, today and against the baseline."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from digline.core.classification import ClassCounts, ClassPair, count_classes
from digline.core.verdict import DECIMALS


@dataclass(frozen=True, slots=True)
class ClassScore:
    name: str
    counts: ClassCounts
    """Over all of today's cases."""
    compared_f1: tuple[float, float] | None
    """In the baseline and today, over the cases that both have."""

    @property
    def change(self) -> float | None:
        return round(self.compared_f1[1] - self.compared_f1[0], DECIMALS) if self.compared_f1 else None


@dataclass(frozen=True, slots=True)
class Confusion:
    """The cases of one class that were taken for one other, or for no class."""

    expected: str
    predicted: str | None
    cases: int
    change: int | None
    """How many more there are than in the baseline, among the cases that both have."""
    example: str
    """One of the cases: if possible, one that the baseline did not confuse in this way."""


@dataclass(frozen=True, slots=True)
class ClassTable:
    classes: tuple[ClassScore, ...]
    """The furthest fallen first, then the weakest."""
    confusions: tuple[Confusion, ...]
    """The most grown first, then the commonest."""

    @property
    def fallen(self) -> list[ClassScore]:
        return [each for each in self.classes if (each.change or 0) < 0]

    @property
    def new_confusions(self) -> list[Confusion]:
        return [each for each in self.confusions if (each.change or 0) > 0]


def build_class_table(
    now: Mapping[str, ClassPair], shared: Mapping[str, tuple[ClassPair, ClassPair]]
) -> ClassTable:
    """Both are by case. `shared` has the baseline's pair and today's, for the cases that can be compared."""
    before, today = (Counter(pairs[side] for pairs in shared.values()) for side in (0, 1))
    counts_before, counts_today = count_classes(before.elements()), count_classes(today.elements())

    def compare_f1(name: str) -> tuple[float, float] | None:
        if name in counts_before and name in counts_today:
            return counts_before[name].f1, counts_today[name].f1
        return None

    classes = [ClassScore(name, each, compare_f1(name)) for name, each in count_classes(now.values()).items()]
    examples = {pair: case for case, pair in reversed(list(now.items()))}
    examples |= {new: case for case, (old, new) in reversed(list(shared.items())) if old != new == now[case]}
    confusions = [
        Confusion(*pair, cases, today[pair] - before[pair] if shared else None, examples[pair])
        for pair, cases in Counter(now.values()).items()
        if pair[0] != pair[1]
    ]
    return ClassTable(
        tuple(sorted(classes, key=lambda each: (min(each.change or 0, 0), each.counts.f1))),
        tuple(sorted(confusions, key=lambda each: (-max(each.change or 0, 0), -each.cases))),
    )
