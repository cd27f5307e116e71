"""Computes an aggregate's score, its cases' weights and its table of classes, from results or entries."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from digline.checks.aggregates import (
    F1,
    Accuracy,
    Aggregate,
    CaseScore,
    ClassCounts,
    Classification,
    ClassPair,
    Mean,
    PassK,
    Precision,
    Recall,
    choose_wrong_prediction,
    count_classes,
    estimate_pass_k,
    pair_classes,
)
from digline.core.verdict import DECIMALS, Verdict
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.renames import digest_cases
from digline.gate.spec import CheckSpec, GateConfig
from digline.gate.stats import Scored, count_passes, samples_of
from digline.run.results import CheckResult

_BEST = CheckResult("pass", 1.0)
_WORST = CheckResult("fail", 0.0)

_AGGREGATE_TYPES: Mapping[str, Callable[..., Aggregate]] = {
    cls.TYPE: cls for cls in (Precision, Recall, Accuracy, F1, Mean, PassK, Classification)
}


@dataclass(frozen=True)
class AggregateCalculator:
    """Computes one aggregate over any results or baseline entries of its cases."""

    config: GateConfig
    check: CheckSpec
    other_classes: frozenset[str] | None = None
    """If given, a prediction that is not among these counts as no class."""

    def against(self, baseline: Baseline | None) -> "AggregateCalculator":
        """Returns a calculator that knows only the classes that the baseline has too.

        An answer that named no class then may name a new one now, and that is no change of the system.
        """
        if baseline is None or not self.check.metric:
            return self
        known = baseline.config.classes
        if not known or self.config.classes <= known:
            return self
        return replace(self, other_classes=known)

    @cached_property
    def over(self) -> CheckSpec:
        """The check whose results it counts."""
        return self.config.checks_by_key[self.check.over or ""]

    @cached_property
    def aggregate(self) -> Aggregate:
        options: dict[str, Any] = {"metric": self.check.metric} if self.check.metric else {}
        if self.check.k:
            options["k"] = self.check.k
        options.update(name=self.check.name, threshold=self.check.threshold, tolerance=self.check.tolerance)
        return _AGGREGATE_TYPES[self.check.type or ""](over=self.over.name, **options)

    @property
    def counts_statuses(self) -> bool:
        """Whether it counts passes and failures, rather than averaging scores."""
        return self.aggregate.COUNTS_STATUSES

    @cached_property
    def cases(self) -> list[str]:
        return self.config.counted_cases(self.over.key, self.check.group)

    @cached_property
    def cases_digest(self) -> str:
        return self.digest_of(self.cases)

    def digest_of(self, cases: Iterable[str]) -> str:
        return digest_cases(self.over.key, {case: self.config.cases[case].digest for case in cases})

    def select_entries(self, baseline: Baseline) -> dict[str, BaselineEntry]:
        entries = {}
        for case in self.cases:
            if entry := baseline.entry(case, self.config.cases[case].digest, self.over):
                entries[case] = entry
        return entries

    def score_entries(self, baseline: Baseline) -> float | None:
        """Returns the score of its cases' entries, if its own entry was accepted over just those cases."""
        entries = self.select_entries(baseline)
        accepted = baseline.aggregates.get(self.check.key)
        if accepted is None or accepted.case_digest != self.digest_of(entries):
            return None
        return self.compute_score(entries, entries)

    def compute_result(self, scored: Mapping[str, Scored]) -> CheckResult:
        """Computes it over every case, so that the reason counts those that were left out."""
        verdict = self._compute(scored, self.config.cases_of(self.over.key, self.check.group))
        score = verdict.score
        return CheckResult(verdict.status, score.score, verdict.reason, metadata=score.metadata)

    def compute_score(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> float | None:
        return self._compute(scored, cases).score.score

    def compute_weights(self, scored: Mapping[str, Scored]) -> dict[str, float]:
        """Returns how far the score moves when each case goes from worst to best."""
        if not self.counts_statuses:
            return dict.fromkeys(scored, 1 / max(len(scored), 1))
        if isinstance(self.aggregate, Classification):
            pairs = self.pair_classes(scored)
            by_class = self.aggregate.compute_weights(list(pairs.values())).miss
            return {case: by_class[expected] for case, (expected, _) in pairs.items()}

        # The last case of each label stands for all that have it.
        by_label = {}
        weights = {}
        for case in sorted(scored, reverse=True):
            label = self.config.cases[case].label
            if label not in by_label:
                best = self.compute_score({**scored, case: _BEST}, scored) or 0
                worst = self.compute_score({**scored, case: _WORST}, scored) or 0
                by_label[label] = best - worst
            weights[case] = by_label[label]
        return weights

    def pair_classes(self, scored: Mapping[str, Scored]) -> dict[str, ClassPair]:
        """Returns each case's class and the predicted one, for a `Classification`."""
        return {case: pair_classes(self.to_case_score(case, scored[case])) for case in scored}

    def _compute(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> Verdict:
        return self.aggregate.compute(self.to_case_score(case, scored.get(case)) for case in cases)

    def to_case_score(self, case_id: str, scored: Scored | None) -> CaseScore:
        case = self.config.cases[case_id]
        is_calibration = case.calibration is not None
        if scored is None:
            return CaseScore(case.label, None, None, case.canary, is_calibration, case.class_name, None)
        if self.check.k:
            status = scored.status if self.can_count(scored) else "error"
            score = estimate_pass_k(*self.count_passes(scored), self.check.k)
            return CaseScore(case.label, status, score, case.canary, is_calibration)
        predicted = None
        if scored.status == "fail" and self.check.metric:
            known = [name if name in self._classes else None for name in scored.predictions]
            predicted = choose_wrong_prediction(case.class_name, known)
        return CaseScore(
            case.label, scored.status, scored.score, case.canary, is_calibration, case.class_name, predicted
        )

    def can_count(self, scored: Scored) -> bool:
        """Tells whether a case was judged. A `PassK` needs every sample, since any may be the bad one."""
        if scored.status == "error":
            return False
        if self.check.k and isinstance(scored, CheckResult):
            return not scored.errored and self.count_passes(scored)[1] >= self.check.k
        return True

    def count_passes(self, scored: Scored) -> tuple[int, int]:
        """Returns how many answers passed, and of how many. Any beyond `samples` would be biased."""
        scores = (scored.score or 0.0,) if scored.votes else samples_of(scored)[: self.config.samples]
        return count_passes(scores, self.over.threshold), len(scores)

    @cached_property
    def _classes(self) -> frozenset[str]:
        return self.config.classes & (self.other_classes or self.config.classes)


@dataclass(frozen=True, slots=True)
class ClassScore:
    name: str
    counts: ClassCounts
    """Over all of today's cases."""
    compared_f1: tuple[float, float] | None
    """In the baseline and today, over the cases that both have."""

    @property
    def change(self) -> float | None:
        if self.compared_f1 is None:
            return None
        before, now = self.compared_f1
        return round(now - before, DECIMALS)


@dataclass(frozen=True, slots=True)
class ClassConfusion:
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
    confusions: tuple[ClassConfusion, ...]
    """The most grown first, then the commonest."""
    not_judged: int = 0
    """The cases that it lacks because of an error."""

    @property
    def fallen(self) -> list[ClassScore]:
        return [score for score in self.classes if (score.change or 0) < 0]

    @property
    def new_confusions(self) -> list[ClassConfusion]:
        return [confusion for confusion in self.confusions if (confusion.change or 0) > 0]


def build_class_table(
    now: Mapping[str, ClassPair], shared_before: Mapping[str, ClassPair], shared_now: Mapping[str, ClassPair]
) -> ClassTable:
    """All three are by case. `now` has all of today's cases, and the other two those that can be compared."""
    pairs_before = Counter(shared_before.values())
    pairs_now = Counter(shared_now.values())
    counts_before = count_classes(pairs_before.elements())
    counts_now = count_classes(pairs_now.elements())

    classes = []
    for name, counts in count_classes(now.values()).items():
        compared_f1 = None
        if name in counts_before and name in counts_now:
            compared_f1 = counts_before[name].f1, counts_now[name].f1
        classes.append(ClassScore(name, counts, compared_f1))
    classes.sort(key=lambda score: (min(score.change or 0, 0), score.counts.f1))

    # A pair's example is the first case that is new to it, or else the first that has it.
    examples: dict[ClassPair, str] = {}
    for case, pair in shared_now.items():
        if pair != shared_before[case] and pair == now[case]:
            examples.setdefault(pair, case)
    for case, pair in now.items():
        examples.setdefault(pair, case)

    confusions = []
    for pair, cases in Counter(now.values()).items():
        expected, predicted = pair
        if expected != predicted:
            change = pairs_now[pair] - pairs_before[pair] if shared_now else None
            confusions.append(ClassConfusion(expected, predicted, cases, change, examples[pair]))
    confusions.sort(key=lambda confusion: (-max(confusion.change or 0, 0), -confusion.cases))
    return ClassTable(tuple(classes), tuple(confusions))
