"""Runs scripted scores through the real engine and gate, with no pytest in between.

A script maps each case to its draws, and the last draw repeats. None is a draw that cannot be judged.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from digline.calls.pool import Pool
from digline.core import ALL_KINDS, AssertionBase
from digline.engine.ask import TargetSetup
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.sampling import CaseJob, Sampler
from digline.engine.settings import Settings
from digline.engine.stages import Schedule
from digline.gate.baseline import BaselineLookup
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import HeldRun, plan_promotion
from digline.run.case import Case
from digline.run.response import Response
from digline.run.suite import LoadedSuite, Suite

DEFAULT = {"false_alarms": None}
SAMPLED = {"samples": 5, "min_agreement": "3/5"}
PROMISED = {**SAMPLED, "false_alarms": "1/20"}


@dataclass(frozen=True, slots=True)
class Quality(AssertionBase):
    """Its score is the answer."""

    name: str = "quality"
    threshold: float = 0.5
    tolerance: float = 0.05
    accepts: frozenset = ALL_KINDS
    edition: int = 1

    def __call__(self, inputs):
        return self._graded(float(inputs.output), "as scripted")


def suite_of(cases="ab", *checks, **keys):
    """Unless a key is about noise, the suite has one sample and the fixed rule. `**DEFAULT` is about it."""
    if not keys.keys() & {"samples", "min_agreement", "false_alarms", "baseline_samples", "never_noise"}:
        keys["samples"] = 1
    cases = [case if isinstance(case, Case) else Case(case) for case in cases]
    return Suite("ferries", "dev", "timetable", checks or [Quality()], cases, **keys)


def names(count):
    return [f"c{n}" for n in range(count)]


class Run:
    def __init__(self, suite, script, baseline=None, *, rest=0.8, artifacts=None, pinned=(), **mode):
        self.calls = Counter()
        self._script, self._rest = script, rest
        loaded = LoadedSuite(Path("suite.py"), suite, self._answer, "dev", artifacts or {}, pinned)
        self.spec, self.baseline = build_spec(loaded), baseline
        self.config = self.spec.config
        self.gate = Gate(self.config, BaselineLookup(baseline), GateMode(**mode))
        settings = Settings()
        sampler = Sampler(loaded, self.gate, Recorder(Coordinator(settings, Path()), settings), settings)
        self.results = {}
        jobs, keys = {}, {}
        for case in suite.cases:
            if not case.suspended:
                jobs[case.id] = CaseJob(case, self.config.checks_of(case.id))
                keys[case.id] = tuple(check.key for check in jobs[case.id].checks)
        schedule = Schedule(keys, self.gate, settings, lambda final: self.results.update({final.case: final}))
        while jobs and (lease := schedule.lease("main", next(iter(jobs)))):
            sampler.visit(jobs[lease.case], lease.stage, TargetSetup(), Pool(1))
            schedule.hand_in(sampler.sum_up(jobs[lease.case]))
            schedule.start_round("main")
        self.rows = self.held_against(baseline, **mode)

    def _answer(self, case):
        draws = self._script.get(case.id, self._rest)
        draws = draws if isinstance(draws, list) else [draws]
        draw = draws[min(self.calls[case.id], len(draws) - 1)]
        self.calls[case.id] += 1
        if draw is None:
            raise ConnectionError("the ferry office is closed")
        return draw if isinstance(draw, Response) else str(draw)

    def held_against(self, baseline, **mode):
        """These results' rows, by label."""
        gate, config = Gate(self.config, BaselineLookup(baseline), GateMode(**mode)), self.config
        rows = [
            gate.case_row(case, check, self.results[case].checks[check.key] if case in self.results else None)
            for case in config.cases
            for check in config.checks_of(case)
        ]
        rows += [gate.run_row(name, self.results) for name in gate.run_rows]
        return {row.label: row for row in rows}

    def __getitem__(self, label):
        """A row by its label; a bare case id means its `quality` row."""
        return self.rows[label if "::" in label else f"{label}::quality"]

    def said(self, label):
        return self[label].outcome, self[label].change

    @property
    def red(self):
        return [label for label, row in self.rows.items() if row.is_red]

    def promoted_over(self, baseline, only=None):
        return self.plan_over(baseline, only).new_baseline or baseline

    def plan_over(self, baseline, only=None, **options):
        return plan_promotion(HeldRun(BaselineLookup(baseline), self.spec, self.results), only, **options)


def promote(suite, script, baseline=None, *, only=None, **settings):
    run = Run(suite, script, baseline, promote=True, accept_suite_changes=True, **settings)
    return run.promoted_over(baseline, only)


def after(suite, before, now, **settings):
    """A run of `now` against a baseline of `before`."""
    return Run(suite, now, promote(suite, before, rest=settings.get("rest", 0.8)), **settings)
