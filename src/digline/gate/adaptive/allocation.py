"""Shares a suite's `false_alarms` out among its rows, as a Bonferroni correction does.

Each row's alpha comes from the suite and the baseline, never from the run. So a row's outcome does not depend
on which other rows were selected.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from digline.core.verdict import DECIMALS
from digline.gate.adaptive.sequential import PooledNoise, SequentialTest
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig
from digline.gate.statistics import variance

# Drift rows and aggregates share this much of the allowance, and the cases' rows the rest.
_RUN_WIDE_SHARE = 0.25


def _is_compared(case: CaseSpec) -> bool:
    return not (case.suspended or case.calibration)


@dataclass(frozen=True)
class AlphaAllocation:
    """Gives each row its alpha, and builds the sequential test of each case's row."""

    config: GateConfig
    baseline: Baseline
    strict: bool = False

    @cached_property
    def row_alpha(self) -> float:
        cases = (case_id for case_id, case in self.config.cases.items() if _is_compared(case))
        rows = sum(len(self.config.checks_of(case_id)) for case_id in cases)
        return (self.config.false_alarms or 0) * (1 - _RUN_WIDE_SHARE) / max(rows, 1)

    @property
    def run_alpha(self) -> float:
        rows = len(self.config.drifts) + len(self.config.aggregates)
        return (self.config.false_alarms or 0) * _RUN_WIDE_SHARE / max(rows, 1)

    @cached_property
    def pooled(self) -> Mapping[str, PooledNoise]:
        """Each check's noise over the whole baseline, by check key."""
        squares: dict[str, float] = defaultdict(float)
        degrees: Counter[str] = Counter()
        ranges: dict[str, list[float]] = defaultdict(list)
        for case_id in sorted(self.config.cases):
            for check in self.config.checks_of(case_id):
                if (entry := self.entry(case_id, check)) and len(samples := entry.answer_scores) > 1:
                    squares[check.key] += variance(samples) * (len(samples) - 1)
                    degrees[check.key] += len(samples) - 1
                    ranges[check.key].append(round(max(samples) - min(samples), DECIMALS))
        return {
            key: PooledNoise(squares[key] / count, count, tuple(sorted(ranges[key])))
            for key, count in degrees.items()
        }

    def entry(self, case_id: str, check: CheckSpec) -> BaselineEntry | None:
        case = self.config.cases[case_id]
        return self.baseline.entry(case_id, case.digest, check) if _is_compared(case) else None

    def make_test(self, case_id: str, check: CheckSpec) -> SequentialTest | None:
        """Returns None for a row that takes the full `samples` and is decided as in any other suite."""
        entry = self.entry(case_id, check)
        if entry is None or entry.is_outdated(self.config, check):
            return None
        canary, passed = self.config.cases[case_id].canary, entry.status == "pass"
        return SequentialTest(
            check,
            entry.answer_scores,
            passed,
            self.baseline.tolerance(check, case_id),
            self.config.samples,
            self.row_alpha / (1 if passed and not canary else 2),
            self.pooled.get(check.key, PooledNoise()),
            canary,
            must_keep_failing=self.strict and not passed and not self.config.is_counted_only(case_id, check),
            fails_on_any_sample=self.config.fails_on_any_sample(check),
        )
