"""Runs the product's gate on a simulated or resampled system, with no target and no pytest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from digline import Accuracy, Case, Contains, Levenshtein, LlmRubric, Mean, Suite
from digline.core.judges import JudgeReply
from digline.core.verdict import DECIMALS, at_least, status_of
from digline.engine.judged import JudgeSources, open_log
from digline.gate.baseline import BaselineLookup
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import HeldRun, plan_promotion
from digline.run.results import CaseResult, CheckResult
from digline.run.suite import LoadedSuite

GRADED = Levenshtein(name="score", threshold=0.3, tolerance=0.05)
PASS_FAIL = Contains("yes", name="score")
MAJORITY = replace(PASS_FAIL, threshold="3/5")
JUDGED = LlmRubric("Is it good?", judge=print, name="score", threshold=0.3, tolerance=0.05)
JUDGED_PASS_FAIL = replace(JUDGED, threshold=1, tolerance=0)
MEAN = Mean("score", threshold=0.5, tolerance=0.01)
ACCURACY = Accuracy("score", threshold=0.9, tolerance=0.01)


def fold(check, scores, rule):
    """What the engine gives for samples that were all judged, without the wording."""
    score = round(math.fsum(scores) / len(scores), DECIMALS)
    adaptive = rule.is_adaptive()
    samples = tuple(scores) if adaptive or len(scores) > 1 else ()
    return CheckResult(status_of(score, check.threshold), score, samples=samples, adaptive=adaptive)


def run_stages(gate, draws):
    """Samples a run as the engine does. `draws` maps each case and check to a function that gives a score."""
    rules = {row: gate.rule_for(*row) for row in draws}
    taken = {row: [] for row in draws}
    results = {case: CaseResult(case, {}) for case, _ in draws}
    stage = "first"
    while stage:
        for (case, check), draw in draws.items():
            rule, scores = rules[case, check], taken[case, check]
            while (missing := rule.samples_wanted(scores, stage) - len(scores)) > 0:
                scores += [draw() for _ in range(missing)]
                results[case].checks[check.key] = fold(check, scores, rule)
        ended, stage = stage, gate.next_stage(stage, results)
    if ended != "confirm" and not gate.promoting:
        for (case, check), scores in taken.items():
            if rules[case, check].samples_wanted(scores, "confirm") > len(scores):
                results[case].checks[check.key].cut_short = True
    return results


def count_calls(results):
    """Returns the calls a case. A case's checks share its answers."""
    calls = [max(len(now.samples) or 1 for now in result.checks.values()) for result in results.values()]
    return sum(calls) / len(calls)


class JudgedRow:
    """Draws a row's scores as the engine gets them: from the baseline where it can, or else the judge."""

    def __init__(self, log, draw_answer):
        """`draw_answer` returns an answer, and a function that asks the judge about it."""
        self.log, self._draw_answer = log, draw_answer
        self.samples = self.calls = 0

    def __call__(self):
        answer, ask_judge = self._draw_answer()
        _, reply = self.log.take_reply(answer, JudgeReply)
        if reply is None:
            reply = JudgeReply(ask_judge(), "as drawn")
            self.calls += 1
        self.log.add(self.samples, answer, reply)
        self.samples += 1
        return reply.score


@dataclass(frozen=True)
class World:
    """A suite, and the kind of system that it is run on."""

    system: object
    """Takes a random generator and a case's number, and returns a function that samples its score.

    Under a judged check, that function is a `JudgedRow`'s `draw_answer`.
    """
    check: object
    cases: int = 100
    checks: int = 1
    aggregate: object = None
    counted_only: bool = False
    promotions: int = 1
    strict: bool = False
    samples: int | None = None
    baseline_samples: int | None = None
    own: bool = False
    """Each case has checks of its own."""
    thin: bool = False
    """The baseline is accepted from a first run, so each entry has one sample."""

    @cached_property
    def spec(self):
        checks = [self.check, *(replace(self.check, name=f"score{n}") for n in range(1, self.checks))]
        cases = []
        for n in range(self.cases):
            own = [replace(check, needle=f"yes{n}") for check in checks] if self.own else ()
            cases.append(Case(f"case{n}", expected="yes", label="positive", assertions=own))
        settings = {"samples": self.samples} if self.samples else {}
        if self.aggregate:
            checks.append(self.aggregate)
            settings["counted_only"] = ["score"] if self.counted_only else ()
        suite = Suite(
            "bench",
            "simulated",
            "noise",
            [] if self.own else checks,
            cases,
            false_alarms="1/20",
            baseline_samples=self.baseline_samples,
            **settings,
        )
        return build_spec(LoadedSuite(Path("suite.py"), suite, lambda case: "yes", suite.environment))


class Team:
    """One system drawn from a world, with a baseline that was promoted from it."""

    def __init__(self, world, rng):
        self.world, self.config, self.baseline = world, world.spec.config, None
        self.samplers = {
            (case, check): world.system(rng, index)
            for index, case in enumerate(self.config.cases)
            for check in self.config.checks_of(case)
        }
        for _ in range(world.promotions):
            results = self.sample(self.make_gate(promote=not world.thin))
            self.accept(results)

    def make_gate(self, **mode):
        return Gate(self.config, BaselineLookup(self.baseline), GateMode(**mode))

    def accept(self, results):
        """Promotes these results, as `--digline-promote --digline-replay` would."""
        self.baseline = plan_promotion(
            HeldRun(BaselineLookup(self.baseline), self.world.spec, results)
        ).new_baseline
        self.gate = self.make_gate(strict=self.world.strict)

    def sample(self, gate, falls=None):
        """`falls` maps cases to how far each has fallen. It sets `calls`: a case's, to the judge if any."""
        falls = falls or {}
        draws = {row: partial(sample, falls.get(row[0], 0.0)) for row, sample in self.samplers.items()}
        if self.world.check.KIND != "judged":
            results = run_stages(gate, draws)
            self.calls = count_calls(results)
            return results

        sources = JudgeSources(LoadedSuite(Path("suite.py"), None, None, "dev"))
        rows = {row: JudgedRow(open_log(gate, *row, None, sources), draw) for row, draw in draws.items()}
        results = run_stages(gate, rows)
        for (case, check), row in rows.items():
            results[case].checks[check.key].judged = row.log.gather(range(row.samples))
        self.calls = sum(row.calls for row in rows.values()) / len(results)
        return results

    def list_steady_cases(self):
        """Returns the cases that passed every sample of the baseline."""
        steady = []
        for case, entries in self.baseline.entries.items():
            if all(
                at_least(min(entry.answer_scores), self.world.check.threshold) for entry in entries.values()
            ):
                steady.append(case)
        return steady

    def decide(self, gate, results):
        rows = [gate.case_row(case, check, results[case].checks[check.key]) for case, check in self.samplers]
        return rows + [gate.run_row(name, results) for name in gate.run_rows]
