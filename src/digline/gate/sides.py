"""A `Side` is one of the two things that a score table compares: a run's results, or a baseline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from digline.core.verdict import at_least, status_of
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.decide import fail_on_any_sample
from digline.gate.spec import CheckSpec, GateConfig
from digline.gate.statistics import Scored, mean
from digline.run.results import CaseResult, CheckResult

Measure = Literal["cost_usd", "latency_ms"]


@dataclass(frozen=True)
class Side:
    """What was judged of the counted cases. Suspended, canary and calibration cases are not among them."""

    config: GateConfig
    scored: Mapping[str, Mapping[str, Scored]]
    """By case, then check key. A row that could not be judged, or had no approved answer, is absent."""
    results: Mapping[str, CaseResult]
    """Empty for a baseline."""
    samples: int
    """How many samples every case got, however they looked, unless it was sampled adaptively."""
    classes: frozenset[str]
    """The classes that a prediction could name."""

    @classmethod
    def of_run(cls, config: GateConfig, results: Mapping[str, CaseResult]) -> Self:
        ran = {
            case: results[case] for case, spec in config.cases.items() if spec.is_counted and case in results
        }
        scored = {
            case: _reuse_if_equal(
                {
                    check.key: fail_on_any_sample(config, check, found)
                    for check in config.checks_of(case)
                    if (found := result.checks.get(check.key)) and found.score is not None
                    if not (found.pairing and found.pairing.approved is None)
                },
                result.checks,
            )
            for case, result in ran.items()
        }
        return cls(config, scored, ran, config.samples, config.classes)

    @classmethod
    def of_baseline(cls, baseline: Baseline, config: GateConfig, cases: Iterable[str]) -> Self:
        """Takes the entries that hold for these cases and their checks, as `config` has them today."""
        scored = {
            case: _reuse_if_equal(
                {
                    check.key: entry
                    for check in config.checks_of(case)
                    if (entry := baseline.entry(case, config.cases[case].digest, check))
                },
                baseline.entries.get(case, {}),
            )
            for case in cases
        }
        return cls(config, scored, {}, baseline.config.samples, baseline.config.classes)

    @cached_property
    def is_adaptive(self) -> bool:
        return any(result.adaptive for result in self.results.values())

    def has_error(self, case: str, checks: Iterable[CheckSpec]) -> bool:
        """Tells whether any of these checks ran on the case and could not judge it."""
        ran = self.results[case].checks
        return any(each.key in ran and ran[each.key].score is None for each in checks)

    @cached_property
    def errored_cases(self) -> frozenset[str]:
        return frozenset(case for case in self.results if self.has_error(case, self.config.checks_of(case)))

    def score_by_answer(self, scored: Scored, check: CheckSpec) -> tuple[float, float]:
        """Returns the mean score and the pass rate of the samples that were taken however they looked."""
        samples = self._select_fair_samples(scored)
        return mean(samples), mean([at_least(each, check.threshold) for each in samples])

    def reduce_to_first_sample(self, scored: Scored, check: CheckSpec) -> CheckResult:
        score = self._select_fair_samples(scored)[0]
        return CheckResult(status_of(score, check.threshold), score, predictions=scored.predictions[:1])

    def collect_amounts(self, measure: Measure) -> dict[str, list[float]]:
        """Returns each answer's cost or latency, by case: as recorded, or else as a budget has it."""
        found = {}
        for case, scored in self.scored.items():
            result = self.results.get(case)
            amounts: Sequence[float | None] = ()
            if result:
                amounts = result.costs if measure == "cost_usd" else result.latencies
            if not amounts:
                budgets = (each.key for each in self.config.checks_of(case) if each.measure == measure)
                amounts = next((scored[key].measured for key in budgets if key in scored), ())
            fair = amounts[: 1 if result and result.adaptive else self.samples]
            if known := [each for each in fair if each is not None]:
                found[case] = known
        return found

    def _select_fair_samples(self, scored: Scored) -> Sequence[float]:
        if isinstance(scored, BaselineEntry):
            return scored.answer_scores[: self.samples]
        if scored.adaptive:
            return scored.samples[:1]
        # With one answer, any samples are a repeated judge's votes.
        return (scored.samples[: self.samples] if self.samples > 1 else ()) or (scored.score or 0.0,)


def _reuse_if_equal(chosen: Mapping[str, Scored], whole: Mapping[str, Scored]) -> Mapping[str, Scored]:
    """Saves a copy for each case at the end of a run, when the most memory is in use."""
    return whole if chosen == whole else chosen
