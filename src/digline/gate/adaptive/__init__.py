"""Adaptive sampling, for suites that set `false_alarms`. The rest of the gate uses only `AdaptiveGate`.

Each case is asked once, and again only where a row looks worse. A row is red only when a statistical test
confirms its fall. The tests' alphas add up to `false_alarms`, so an unchanged application turns at most that
share of runs red.
"""

from collections.abc import Mapping, Sequence

from digline.gate.adaptive.allocation import AlphaAllocation
from digline.gate.adaptive.drift import Drift, decide_drift_row
from digline.gate.adaptive.estimate import decide_estimated_row
from digline.gate.adaptive.power import describe_power
from digline.gate.adaptive.sequential import decide_tested_row
from digline.gate.aggregate_rows import AggregateCalculator
from digline.gate.baseline import Baseline
from digline.gate.decide import TOO_FEW_SAMPLES, RowPolicy, apply, error
from digline.gate.rows import Row
from digline.gate.spec import CheckSpec, GateConfig
from digline.run.results import CheckResult


class AdaptiveGate:
    def __init__(self, config: GateConfig, baseline: Baseline, *, strict: bool = False) -> None:
        self._allocation = AlphaAllocation(config, baseline, strict)

    def plan_samples(self, case: str, check: CheckSpec) -> tuple[int, int] | None:
        """Returns the least and most samples that a row can take. None if it takes the full `samples`."""
        if (test := self._allocation.make_test(case, check)) is None:
            return None
        return 1, 1 if test.fails_on_any_sample and not test.must_keep_failing else test.most

    def count_wanted(self, case: str, check: CheckSpec, scores: Sequence[float | None]) -> int:
        """Returns how many samples a row wants in all, given the scores so far."""
        if (test := self._allocation.make_test(case, check)) is None:
            return self._allocation.config.samples
        judged = [score for score in scores if score is not None]
        # After an error the row is an ERROR, whatever more samples would say.
        return test.wanted(judged) if judged and len(judged) == len(scores) else max(len(scores), 1)

    def decide_case_row(self, row: Row, check: CheckSpec, now: CheckResult, policy: RowPolicy) -> Row:
        test = self._allocation.make_test(row.case, check)
        return decide_tested_row(row, test, now, policy) if test else apply(error(TOO_FEW_SAMPLES), row)

    def decide_aggregate_row(
        self, calculator: AggregateCalculator, results: Mapping[str, CheckResult]
    ) -> Row:
        return decide_estimated_row(calculator, results, self._allocation)

    def decide_drift_row(self, name: str, check: CheckSpec, results: Mapping[str, CheckResult]) -> Row:
        return decide_drift_row(name, Drift(self._allocation, check, results))

    def may_drift(self, check: CheckSpec, results: Mapping[str, CheckResult]) -> bool:
        """Tells whether results like these could turn a run-wide row red."""
        return Drift(self._allocation, check, results).may_be_confirmed

    def describe_power(self) -> tuple[str, ...]:
        return tuple(describe_power(self._allocation))
