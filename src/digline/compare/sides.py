"""A `Side` is one of the things that a table compares: a run's results, or a baseline.

A sample is fair if it would have been taken whatever the earlier ones scored. Those that were taken to
confirm a fall are not, and would bias a mean.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from digline.core.verdict import at_least, status_of
from digline.gate.baseline import Baseline, BaselineEntry, Figures
from digline.gate.decide import fail_on_any_sample
from digline.gate.rows import Row
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig
from digline.gate.stats import Scored, Tally, mean
from digline.run.results import CaseResult, CheckResult

_SAME_COST_SHARE = 0.05


@dataclass
class Side:
    """What was judged of the counted cases. Suspended, canary and calibration cases are not among them."""

    config: GateConfig
    scored: Mapping[str, Mapping[str, Scored]]
    """By case, then check key. A row that could not be judged, or whose score does not count, is absent."""
    samples: int
    """How many fair samples a case has, unless it was sampled adaptively: then it has one."""
    classes: frozenset[str]
    """The classes that a prediction could name."""
    environment: str = ""
    results: Mapping[str, CaseResult] = field(default_factory=dict)
    rows: Sequence[Row] = ()
    """What the gate made of the results."""
    is_baseline: bool = False
    promoted_cost: float | None = None
    """Of a baseline whose costs were carried over: what a case cost in the run that was last promoted."""
    is_merged: bool = False
    """It is a baseline that no one promotion left, so all its costs are carried over."""

    @classmethod
    def of_run(
        cls,
        config: GateConfig,
        results: Mapping[str, CaseResult],
        rows: Sequence[Row] = (),
        environment: str = "",
    ) -> Self:
        """Takes a run's results, with the rows that the gate made of them."""
        counted = {}
        scored = {}
        for case in select_counted(config):
            if case in results:
                counted[case] = results[case]
                scored[case] = _select_scored(config, case, results[case])
        return cls(config, scored, config.samples, config.classes, environment, counted, rows)

    @classmethod
    def of_baseline(
        cls, baseline: Baseline, config: GateConfig, cases: Iterable[str], key: str | None = None
    ) -> Self:
        """Takes the entries that hold for these cases and their checks, as `config` has them today.

        The baseline's `key` tells which of the figures in it are current.
        """
        scored: dict[str, dict[str, Scored]] = {}
        for case in cases:
            scored[case] = {}
            for check in config.checks_of(case):
                if entry := baseline.entry(case, config.cases[case].digest, check):
                    scored[case][check.key] = entry
        # A top-up, or a promotion of single rows, adds samples and leaves the baseline's rules as they were.
        samples = max(baseline.config.samples, config.samples)
        side = cls(config, scored, samples, baseline.config.classes, is_baseline=True)
        if key and baseline.figures:
            figures = find_figures(baseline, key)
            side.is_merged = figures is None
            if figures and figures.cost and not _agrees_with_entries(figures.cost.value, baseline):
                side.promoted_cost = figures.cost.value
        return side

    @classmethod
    def of_whole_baseline(cls, baseline: Baseline) -> Self:
        """Takes all its entries, under its own rules."""
        return cls.of_baseline(baseline, baseline.config, select_counted(baseline.config))

    def list_results(self, case: str, checks: Iterable[CheckSpec]) -> list[CheckResult]:
        """Returns the results of those of these checks that ran on the case."""
        if case not in self.results:
            return []
        ran = self.results[case].checks
        return [ran[check.key] for check in checks if check.key in ran]

    def has_error(self, case: str, checks: Iterable[CheckSpec]) -> bool:
        return any(result.score is None for result in self.list_results(case, checks))

    def tally_fair_samples(self, scored: Scored, check: CheckSpec) -> Tally:
        """Returns the mean score and the pass rate of the fair samples."""
        samples = self._select_fair_samples(scored)
        return Tally(mean(samples), mean([at_least(sample, check.threshold) for sample in samples]))

    def measure(self, case: str, budget: CheckSpec) -> float:
        """Returns the mean of what a budget measured on the case's fair samples."""
        scored = self.scored[case][budget.key]
        fair = self._select_fair_samples(scored)
        return mean(scored.measured[: len(fair)] or [0.0])

    def reduce_to_first_sample(self, scored: Scored, check: CheckSpec) -> CheckResult:
        score = self._select_fair_samples(scored)[0]
        return CheckResult(status_of(score, check.threshold), score, predictions=scored.predictions[:1])

    def _select_fair_samples(self, scored: Scored) -> Sequence[float]:
        if isinstance(scored, BaselineEntry):
            return scored.answer_scores[: self.samples]
        if scored.adaptive:
            return scored.samples[:1]
        # With one answer, any samples are a repeated judge's votes.
        if self.samples > 1 and scored.samples:
            return scored.samples[: self.samples]
        return [scored.score or 0.0]

    def collect_amounts(self, measure: str) -> dict[str, list[float]]:
        """Returns the cost or the latency of each fair sample, by case."""
        by_case = {}
        for case in self.scored:
            fair = self._find_amounts(case, measure)[: self.samples]
            if case in self.results and self.results[case].adaptive:
                fair = fair[:1]
            if known := [amount for amount in fair if amount is not None]:
                by_case[case] = known
        return by_case

    def _find_amounts(self, case: str, measure: str) -> Sequence[float | None]:
        """Returns a case's amounts as the run recorded them, or else as a budget measured them."""
        if result := self.results.get(case):
            recorded = result.costs if measure == "cost_usd" else result.latencies
            if recorded:
                return recorded
        for check in self.config.checks_of(case):
            if check.measure == measure and check.key in self.scored[case]:
                return self.scored[case][check.key].measured
        return ()


def select_counted(config: GateConfig) -> dict[str, CaseSpec]:
    return {case: spec for case, spec in config.cases.items() if spec.is_counted}


def find_figures(baseline: Baseline, key: str | None) -> Figures | None:
    """Returns the figures of the run whose promotion left the baseline with this key."""
    for figures in baseline.figures.values():
        if figures.key == key:
            return figures
    return None


def _agrees_with_entries(cost: float, baseline: Baseline) -> bool:
    """The entries may hold another cost than the promoting run had: those within tolerance were kept."""
    kept = list(map(mean, Side.of_whole_baseline(baseline).collect_amounts("cost_usd").values()))
    return not kept or math.isclose(mean(kept), cost, rel_tol=_SAME_COST_SHARE)


def _select_scored(config: GateConfig, case: str, result: CaseResult) -> dict[str, Scored]:
    scored: dict[str, Scored] = {}
    for check in config.checks_of(case):
        judged = result.checks.get(check.key)
        if judged is None or judged.score is None:
            continue
        if judged.pairing and judged.pairing.approved is None:
            continue  # With no approved answer to be judged against, any answer gets a tie.
        scored[check.key] = fail_on_any_sample(config, check, judged)
    return scored


def are_comparable(before: Scored, now: Scored) -> bool:
    """Tells whether two scores of one check were judged against the same approved answer, if against any.

    A baseline's entry is always comparable, since its answer is the approved one.
    """
    if isinstance(before, CheckResult) and isinstance(now, CheckResult) and before.pairing and now.pairing:
        return before.pairing.approved == now.pairing.approved
    return True
