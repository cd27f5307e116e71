"""Runs the product's gate on a simulated system, with no target and no pytest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from digline.core import Accuracy, Contains, Levenshtein, Mean
from digline.core.verdict import DECIMALS, status_of
from digline.gate.baseline import Reference
from digline.gate.decide import Movement, Standing, decide
from digline.gate.gate import Gate, Mode
from digline.gate.outline import outline_of
from digline.gate.promotion import promoted
from digline.run.case import Case
from digline.run.loaded import LoadedSuite
from digline.run.results import CaseResult, Measure
from digline.run.suite import Suite

GRADED = Levenshtein(name="score", threshold=0.3, tolerance=0.05)
PASS_FAIL = Contains("yes", name="score", threshold="3/5")
MEAN = Mean("score", threshold=0.5, tolerance=0.01)
ACCURACY = Accuracy("score", threshold=0.9, tolerance=0.01)


def folded(scores, rule, adaptive):
    """What the engine's fold gives for draws that were all judged, without the wording."""
    score = round(math.fsum(scores) / len(scores), DECIMALS)
    return Measure(status_of(score, rule.threshold), score, samples=tuple(scores), adaptive=adaptive)


def measured(gate, case, rule, draw, fall=0.0):
    scores = []
    while (missing := gate.wanted(case, rule.key, scores) - len(scores)) > 0:
        scores += [draw(fall) for _ in range(missing)]
    return folded(scores, rule, gate.is_adaptive(case, rule.key))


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
    def outline(self):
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
        return outline_of(LoadedSuite(Path("suite.py"), suite, lambda case: "yes", suite.environment))


class Team:
    """One system drawn from a world, with a baseline that was promoted from it."""

    def __init__(self, world, rng):
        self.rules = rules = world.outline.rules
        self.draws = {
            (case, rule): world.system(rng, index)
            for index, case in enumerate(rules.cases)
            for rule in rules.checks
        }
        self.baseline = None
        for _ in range(world.promotions):
            rows, results = self.run(Gate(rules, Reference(self.baseline), Mode(promote=True)))
            self.baseline = promoted(self.baseline, world.outline, rows, results)
        self.gate = Gate(rules, Reference(self.baseline), Mode(strict=world.strict))
        self.floor_gate = Gate(replace(rules, false_alarms=None), Reference(self.baseline))

    def run(self, gate, fall=0.0):
        results, rows = {case: CaseResult(case, {}) for case in self.rules.cases}, []
        for (case, rule), draw in self.draws.items():
            now = results[case].measures[rule.key] = measured(gate, case, rule, draw, fall)
            rows.append(gate.case_row(case, rule, now))
        return rows + [gate.run_row(name, results) for name in self.rules.run_rows], results

    def is_red(self, gate, row, fall=0.0):
        """One row alone: its outcome does not depend on the others."""
        return gate.case_row(*row, measured(gate, *row, self.draws[row], fall)).is_red

    def is_red_by_tolerance(self, row, fall=0.0):
        """The outcome table on five samples, with no allowance for noise."""
        now, before = measured(self.floor_gate, *row, self.draws[row], fall), self.gate.entry(*row)
        moved = Movement(before.score - now.score, row[1].tolerance)
        return decide(row[1], now, before, moved, Standing())[0] == "failed"
