"""How a suite's `false_alarms` is shared out among its rows.

Everything here comes from the suite and the baseline, never from the run, so a row's outcome does
not depend on which other rows were selected.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.verdict import DECIMALS, at_least, status_of
from digline.gate.baseline import Baseline, Entry
from digline.gate.noise import draws_of, mean, variance
from digline.gate.rules import CheckRule, Rules
from digline.gate.trial import Pooled, Trial
from digline.run.results import Measure

# Drift rows and aggregates share this much of the allowance, and the cases' rows the rest.
_RUN_WIDE_SHARE = 0.25


@dataclass(frozen=True)
class Promise:
    rules: Rules
    baseline: Baseline
    strict: bool = False

    @cached_property
    def row_level(self) -> float:
        cases = (case_id for case_id, case in self.rules.cases.items() if not (case.suspended or case.band))
        rows = sum(len(self.rules.checks_of(case_id)) for case_id in cases)
        return (self.rules.false_alarms or 0) * (1 - _RUN_WIDE_SHARE) / max(rows, 1)

    @property
    def run_level(self) -> float:
        rows = len(self.rules.drifts) + len(self.rules.aggregates)
        return (self.rules.false_alarms or 0) * _RUN_WIDE_SHARE / max(rows, 1)

    @cached_property
    def pooled(self) -> Mapping[str, Pooled]:
        """By check key."""
        squares: dict[str, float] = defaultdict(float)
        degrees: Counter[str] = Counter()
        ranges: dict[str, list[float]] = defaultdict(list)
        for case_id in sorted(self.rules.cases):
            for rule in self.rules.checks_of(case_id):
                if (entry := self.entry(case_id, rule)) and len(draws := answers_of(entry)) > 1:
                    squares[rule.key] += variance(draws) * (len(draws) - 1)
                    degrees[rule.key] += len(draws) - 1
                    ranges[rule.key].append(round(max(draws) - min(draws), DECIMALS))
        return {
            key: Pooled(squares[key] / count, count, tuple(sorted(ranges[key])))
            for key, count in degrees.items()
        }

    def entry(self, case_id: str, rule: CheckRule) -> Entry | None:
        case = self.rules.cases[case_id]
        return None if case.suspended or case.band else self.baseline.entry(case_id, case.digest, rule)

    def trial(self, case_id: str, rule: CheckRule) -> Trial | None:
        """None for a row that takes the full samples and is decided as in any other suite."""
        entry = self.entry(case_id, rule)
        if entry is None or is_outdated(self.rules, rule, entry):
            return None
        canary, passed = self.rules.cases[case_id].canary, entry.status == "pass"
        return Trial(
            rule,
            answers_of(entry),
            passed,
            self.baseline.tolerance(rule, case_id),
            self.rules.samples,
            self.row_level / (1 if passed and not canary else 2),
            self.pooled.get(rule.key, Pooled()),
            canary,
            must_keep_failing=self.strict and not passed and not self.rules.is_counted_only(case_id, rule),
            first_sight=self.rules.fails_on_sight(rule),
        )


def answers_of(entry: Entry) -> tuple[float, ...]:
    """One score for each answer. A judge's votes on a single answer say nothing of the target's noise."""
    return (entry.score,) if entry.votes else draws_of(entry)


def is_outdated(rules: Rules, rule: CheckRule, entry: Entry) -> bool:
    """A limit has moved across the entry. No test for a change would see that, since no score changed."""
    return entry.status != status_of(entry.score, rule.threshold) and not rules.fails_on_sight(rule)


def on_sight(rules: Rules, rule: CheckRule, now: Measure) -> Measure:
    """One failing draw fails such a check, whatever the mean, the agreement and the errors beside it."""
    if now.status == "fail" or not now.samples or not rules.fails_on_sight(rule):
        return now
    if at_least(min(now.samples), rule.threshold):
        return now
    return replace(now, status="fail", score=round(mean(now.samples), DECIMALS))
