"""Runs the product's gate on a simulated system, with no target and no pytest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from digline.core import Accuracy, Contains, Levenshtein, Mean
from digline.core.verdict import DECIMALS, status_of
from digline.gate.baseline import BaselineLookup
from digline.gate.decide import Movement, RowPolicy, decide
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import promote
from digline.gate.spec import build_spec
from digline.run.case import Case
from digline.run.results import CaseResult, CheckResult
from digline.run.suite import LoadedSuite, Suite

GRADED = Levenshtein(name="score", threshold=0.3, tolerance=0.05)
PASS_FAIL = Contains("yes", name="score", threshold="3/5")
MEAN = Mean("score", threshold=0.5, tolerance=0.01)
ACCURACY = Accuracy("score", threshold=0.9, tolerance=0.01)


def reduce_scores(scores, check, adaptive):
    """What the engine gives for samples that were all judged, without the wording."""
    score = round(math.fsum(scores) / len(scores), DECIMALS)
    return CheckResult(status_of(score, check.threshold), score, samples=tuple(scores), adaptive=adaptive)


def measured(gate, case, check, sample, fall=0.0):
    scores = []
    while (missing := gate.count_wanted(case, check, scores) - len(scores)) > 0:
        scores += [sample(fall) for _ in range(missing)]
    return reduce_scores(scores, check, gate.is_adaptive(case, check))


@dataclass(frozen=True)
class World:
    """A suite, and the kind of system that it is run on."""

    system: object
    check: object
    cases: int = 100
    checks: int = 1
    aggregate: object = None
    promotions: int = 1
    strict: bool = False
    samples: int = 5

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
            min_agreement=f"{self.samples // 2 + 1}/{self.samples}",
            false_alarms="1/20",
        )
        return build_spec(LoadedSuite(Path("suite.py"), suite, lambda case: "yes", suite.environment))


class Team:
    """One system drawn from a world, with a baseline that was promoted from it."""

    def __init__(self, world, rng):
        self.config = config = world.spec.config
        self.samplers = {
            (case, check): world.system(rng, index)
            for index, case in enumerate(config.cases)
            for check in config.checks
        }
        self.baseline = None
        for _ in range(world.promotions):
            rows, results = self.run(Gate(config, BaselineLookup(self.baseline), GateMode(promote=True)))
            self.baseline = promote(self.baseline, world.spec, rows, results)
        self.gate = Gate(config, BaselineLookup(self.baseline), GateMode(strict=world.strict))
        self.floor_gate = Gate(replace(config, false_alarms=None), BaselineLookup(self.baseline))

    def run(self, gate, fall=0.0):
        results, rows = {case: CaseResult(case, {}) for case in self.config.cases}, []
        for (case, check), sample in self.samplers.items():
            now = results[case].checks[check.key] = measured(gate, case, check, sample, fall)
            rows.append(gate.case_row(case, check, now))
        return rows + [gate.run_row(name, results) for name in self.config.run_rows], results

    def is_red(self, gate, row, fall=0.0):
        """One row alone: its outcome does not depend on the others."""
        return gate.case_row(*row, measured(gate, *row, self.samplers[row], fall)).is_red

    def is_red_by_tolerance(self, row, fall=0.0):
        """The outcome table on five samples, with no allowance for noise."""
        now, before = (
            measured(self.floor_gate, *row, self.samplers[row], fall),
            self.baseline.entry(row[0], self.gate.config.cases[row[0]].digest, row[1]),
        )
        moved = Movement(before.score - now.score, row[1].tolerance)
        return decide(row[1], now, before, moved, RowPolicy())[0] == "failed"
