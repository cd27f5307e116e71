"""Runs the product's gate on a simulated or resampled system, with no target and no pytest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from digline import Accuracy, Case, Contains, Levenshtein, Mean, Suite
from digline.core.verdict import DECIMALS, at_least, status_of
from digline.gate.baseline import BaselineLookup
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import plan_promotion
from digline.run.results import CaseResult, CheckResult
from digline.run.suite import LoadedSuite

GRADED = Levenshtein(name="score", threshold=0.3, tolerance=0.05)
PASS_FAIL = Contains("yes", name="score", threshold="3/5")
MEAN = Mean("score", threshold=0.5, tolerance=0.01)
ACCURACY = Accuracy("score", threshold=0.9, tolerance=0.01)


def measure(gate, case, check, sample, fall=0.0):
    """What the engine gives for samples that were all judged, without the wording."""
    rule = gate.rule_for(case, check)
    scores = []
    while (missing := rule.samples_wanted(scores) - len(scores)) > 0:
        scores += [sample(fall) for _ in range(missing)]
    score = round(math.fsum(scores) / len(scores), DECIMALS)
    return CheckResult(
        status_of(score, check.threshold),
        score,
        samples=tuple(scores),
        adaptive=rule.is_adaptive(),
    )


@dataclass(frozen=True)
class World:
    """A suite, and the kind of system that it is run on."""

    system: object
    """Takes a random generator and a case's number, and returns a function that samples its score."""
    check: object
    cases: int = 100
    checks: int = 1
    aggregate: object = None
    promotions: int = 1
    strict: bool = False
    samples: int = 5
    baseline_samples: int | None = None

    @cached_property
    def spec(self):
        checks = [self.check, *(replace(self.check, name=f"score{n}") for n in range(1, self.checks))]
        suite = Suite(
            "bench",
            "simulated",
            "noise",
            [*checks, *([self.aggregate] if self.aggregate else [])],
            [Case(f"case{n}", expected="yes", label="positive") for n in range(self.cases)],
            samples=self.samples,
            false_alarms="1/20",
            baseline_samples=self.baseline_samples,
        )
        return build_spec(LoadedSuite(Path("suite.py"), suite, lambda case: "yes", suite.environment))


class Team:
    """One system drawn from a world, with a baseline that was promoted from it."""

    def __init__(self, world, rng):
        self.world, self.config, self.baseline = world, world.spec.config, None
        self.samplers = {
            (case, check): world.system(rng, index)
            for index, case in enumerate(self.config.cases)
            for check in self.config.checks
        }
        for _ in range(world.promotions):
            self.accept(self.sample(self.make_gate(promote=True)))

    def make_gate(self, **mode):
        return Gate(self.config, BaselineLookup(self.baseline), GateMode(**mode))

    def accept(self, results):
        """Promotes these results, as `--digline-promote --digline-replay` would."""
        self.baseline = plan_promotion(BaselineLookup(self.baseline), self.world.spec, results).new_baseline
        self.gate = self.make_gate(strict=self.world.strict)

    def sample(self, gate, falls=None):
        """`falls` maps cases to how far each has fallen."""
        results = {case: CaseResult(case, {}) for case in self.config.cases}
        for (case, check), sample in self.samplers.items():
            results[case].checks[check.key] = measure(gate, case, check, sample, (falls or {}).get(case, 0.0))
        return results

    def decide(self, gate, results):
        rows = [gate.case_row(case, check, results[case].checks[check.key]) for case, check in self.samplers]
        return rows + [gate.run_row(name, results) for name in gate.run_rows]

    def is_red_without_false_alarms(self, falls):
        """One sample in the baseline and one today, held to the tolerance: a suite with no setting."""

        def is_worse(check, before, now):
            crossed = at_least(before, check.threshold) and not at_least(now, check.threshold)
            return crossed or not at_least(check.tolerance, before - now)

        return any(
            is_worse(check, sample(0.0), sample(falls.get(case, 0.0)))
            for (case, check), sample in self.samplers.items()
        )
