"""An aggregate's figure over any set of cases, and how much each case weighs in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from digline.core.aggregates import Aggregate, CaseOutcome
from digline.core.catalogue import CHECK_TYPES
from digline.core.digest import digest
from digline.core.values import Label
from digline.core.verdict import Score, Status, Verdict
from digline.gate.baseline import Baseline, Entry
from digline.gate.noise import Scored
from digline.gate.promise import on_sight
from digline.gate.rules import CheckRule, Rules
from digline.run.results import CaseResult, Measure

_BEST, _WORST = Measure("pass", 1.0), Measure("fail", 0.0)


@dataclass(frozen=True)
class Tally:
    """One aggregate of one suite."""

    rules: Rules
    rule: CheckRule

    @cached_property
    def over(self) -> CheckRule:
        return next(check for check in self.rules.checks if check.key == self.rule.over)

    @cached_property
    def aggregate(self) -> Aggregate:
        built: Aggregate = CHECK_TYPES[self.rule.type or ""](
            over=self.over.name,
            threshold=self.rule.threshold,
            tolerance=self.rule.tolerance,
            name=self.rule.name,
        )
        return built

    @property
    def counts_statuses(self) -> bool:
        """As opposed to scores."""
        return self.aggregate.NEEDS_LABELS

    @cached_property
    def counted(self) -> list[str]:
        return self.rules.counted(self.over.key, self.rule.group)

    @cached_property
    def cases_digest(self) -> str:
        return self.digest_of(self.counted)

    def digest_of(self, cases: Iterable[str]) -> str:
        return digest([self.over.key, {case: self.rules.cases[case].digest for case in cases}])

    def measures(self, results: Mapping[str, CaseResult]) -> dict[str, Measure]:
        return measures_of(self.rules, self.over, self.counted, results)

    def entries(self, baseline: Baseline) -> dict[str, Entry]:
        over, cases = self.over, self.rules.cases
        found = {case: baseline.entry(case, cases[case].digest, over) for case in self.counted}
        return {case: entry for case, entry in found.items() if entry}

    def measure(self, scored: Mapping[str, Scored]) -> Measure:
        """Over every case, so that its reason counts the ones that were left out."""
        verdict = self._verdict(scored, self.rules.cases_of(self.over.key, self.rule.group))
        return Measure(verdict.status, verdict.score.score, verdict.reason, metadata=verdict.score.metadata)

    def figure(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> float | None:
        return self._verdict(scored, cases).score.score

    def weights(self, scored: Mapping[str, Scored]) -> dict[str, float]:
        """How far the figure moves when one case goes from worst to best. Only its label matters."""
        if not self.counts_statuses:
            return dict.fromkeys(scored, 1 / max(len(scored), 1))
        labels = {case: self.rules.cases[case].label for case in sorted(scored)}
        by_label = {}
        for label, case in {label: case for case, label in labels.items()}.items():
            best, worst = (self.figure({**scored, case: each}, scored) or 0 for each in (_BEST, _WORST))
            by_label[label] = best - worst
        return {case: by_label[label] for case, label in labels.items()}

    def _verdict(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> Verdict:
        return self.aggregate([self._outcome(case, scored.get(case)) for case in cases])

    def _outcome(self, case_id: str, scored: Scored | None) -> CaseOutcome:
        case = self.rules.cases[case_id]
        status, score = (scored.status, scored.score) if scored else (None, None)
        if score is not None and self.counts_statuses:
            score = float(status == "pass")
        return _outcome(case.label, status, score, case.canary, case.band is not None)


def measures_of(
    rules: Rules, rule: CheckRule, cases: Iterable[str], results: Mapping[str, CaseResult]
) -> dict[str, Measure]:
    """A case that did not run is an error, never left out."""
    missing = Measure("error")
    found = ((case, results[case].measures.get(rule.key) if case in results else None) for case in cases)
    return {case: on_sight(rules, rule, measure or missing) for case, measure in found}


@lru_cache(maxsize=1024)
def _outcome(
    label: Label | None, status: Status | None, score: float | None, canary: bool, calibration: bool
) -> CaseOutcome:
    """Shared by the cases that count alike, since building one validates it."""
    if status == "fail" and score == 1:
        score = 0.999999
    # The status is the recorded one, whatever today's threshold, so the limit is chosen to imply it.
    verdict = status and Verdict(Score("counted", score), 0.0 if status == "pass" else 1.0, status, "")
    return CaseOutcome("counted", label, verdict, canary, calibration)
