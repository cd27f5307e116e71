"""Breaks a `Classification` down by class and by confusion, today and against the baseline."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from digline.checks.classification import ClassCounts, ClassPair, count_classes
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
        return [score for score in self.classes if (score.change or 0) < 0]

    @property
    def new_confusions(self) -> list[Confusion]:
        return [confusion for confusion in self.confusions if (confusion.change or 0) > 0]


def build_class_table(
    now: Mapping[str, ClassPair], shared: Mapping[str, tuple[ClassPair, ClassPair]]
) -> ClassTable:
    """Both are by case. `shared` has the baseline's pair and today's, for the cases that can be compared."""
    before = Counter(then for then, _ in shared.values())
    today = Counter(pair for _, pair in shared.values())
    counts_before = count_classes(before.elements())
    counts_today = count_classes(today.elements())

    classes = []
    for name, counts in count_classes(now.values()).items():
        compared_f1 = None
        if name in counts_before and name in counts_today:
            compared_f1 = counts_before[name].f1, counts_today[name].f1
        classes.append(ClassScore(name, counts, compared_f1))
    classes.sort(key=lambda score: (min(score.change or 0, 0), score.counts.f1))

    examples = _choose_examples(now, shared)
    confusions = []
    for pair, cases in Counter(now.values()).items():
        expected, predicted = pair
        if expected != predicted:
            change = today[pair] - before[pair] if shared else None
            confusions.append(Confusion(expected, predicted, cases, change, examples[pair]))
    confusions.sort(key=lambda confusion: (-max(confusion.change or 0, 0), -confusion.cases))
    return ClassTable(tuple(classes), tuple(confusions))


def _choose_examples(
    now: Mapping[str, ClassPair], shared: Mapping[str, tuple[ClassPair, ClassPair]]
) -> dict[ClassPair, str]:
    """Returns the first case that is new to each pair, or else the first that has it."""
    examples: dict[ClassPair, str] = {}
    for case, (before, today) in shared.items():
        if before != today and today == now[case]:
            examples.setdefault(today, case)
    for case, pair in now.items():
        examples.setdefault(pair, case)
    return examples
