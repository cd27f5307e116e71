"""Adaptive sampling, for suites that set `false_alarms`. The rest of the gate uses only `AdaptiveGate`.

Each case is asked once, and again only where a row looks worse. A row is red only when a statistical test
confirms its fall. The tests' alphas add up to `false_alarms`, so an unchanged application turns at most that
share of runs red.
"""

from collections.abc import Mapping, Sequence

from digline.core.verdict import DECIMALS, at_least
from digline.gate.adaptive.allocation import AlphaAllocation
from digline.gate.adaptive.case_rows import decide_tested_row, get_test_status
from digline.gate.adaptive.drift import Drift, decide_drift_row
from digline.gate.adaptive.estimate import decide_estimated_row
from digline.gate.adaptive.power import describe_power
from digline.gate.adaptive.sign_test import decide_sign_test_row, warn_of_too_few_cases
from digline.gate.aggregate_calculator import AggregateCalculator, RowResults
from digline.gate.baseline import Baseline
from digline.gate.decide import TOO_FEW_SAMPLES, RowFlags, apply, error
from digline.gate.pairwise import ApprovedAnswers
from digline.gate.rows import Row
from digline.gate.spec import CheckSpec, GateConfig
from digline.gate.statistics import mean
from digline.run.results import CheckResult


class AdaptiveGate:
    def __init__(self, config: GateConfig, baseline: Baseline, *, strict: bool = False) -> None:
        self._allocation = AlphaAllocation(config, baseline, strict)

    def plan_samples(self, case: str, check: CheckSpec) -> tuple[int, int] | None:
        """Returns the least and most samples that a row can take. None if it takes the full `samples`."""
        if (test := self._allocation.make_test(case, check)) is None:
            return None
        return 1, 1 if test.fails_on_any_sample and not test.must_keep_failing else test.limit

    def count_wanted(self, case: str, check: CheckSpec, scores: Sequence[float | None]) -> int:
        """Returns how many samples a row wants in all, given the scores so far."""
        if (test := self._allocation.make_test(case, check)) is None:
            return self._allocation.config.samples
        judged = [score for score in scores if score is not None]
        # After an error the row is an ERROR, whatever more samples would say.
        return test.wanted(judged) if judged and len(judged) == len(scores) else max(len(scores), 1)

    def decide_case_row(self, row: Row, check: CheckSpec, now: CheckResult, flags: RowFlags) -> Row:
        test = self._allocation.make_test(row.case, check)
        return decide_tested_row(row, test, now, flags) if test else apply(error(TOO_FEW_SAMPLES), row)

    def decide_aggregate_row(
        self, calculator: AggregateCalculator, results: Mapping[str, CheckResult]
    ) -> Row:
        return decide_estimated_row(calculator, results, self._allocation)

    def decide_drift_row(self, name: str, results: RowResults) -> Row:
        return decide_drift_row(Drift(self._allocation, name, results))

    def decide_sign_test_row(self, name: str, results: RowResults, approved: ApprovedAnswers) -> Row:
        return decide_sign_test_row(name, results, approved, self._allocation.find_sign_test_alpha(name))

    def warn_of_too_few_cases(self, approved: ApprovedAnswers) -> tuple[str, ...]:
        return tuple(warn_of_too_few_cases(self._allocation, approved))

    def may_drift(self, name: str, results: RowResults) -> bool:
        """Tells whether results like these could turn a run-wide row red."""
        return Drift(self._allocation, name, results).may_be_confirmed

    def is_confirmed(self, case: str, check: CheckSpec, now: CheckResult) -> bool:
        test = self._allocation.make_test(case, check)
        return test is not None and get_test_status(test, now) == "confirmed"

    def count_for_baseline(self, case: str, check: CheckSpec, scores: Sequence[float | None]) -> int:
        """Returns how many samples a promotion wants: `baseline_samples` if the first `samples` pass.

        It is the cases that pass whose few samples cannot tell a steady case from a lucky one.
        """
        config, entry = self._allocation.config, self._allocation.entry(case, check)
        most, first = (
            config.count_most_promoted(case, check),
            [each for each in scores[: config.samples] if each is not None],
        )
        if most == config.samples or len(first) < config.samples:
            return config.samples
        score = round(min(first) if check.cap is not None else mean(first), DECIMALS)
        passes = mean([at_least(each, check.threshold) for each in first])
        if not at_least(score, check.threshold) or not at_least(
            max(passes, 1 - passes), config.min_agreement or 0
        ):
            return config.samples
        has_enough = entry is not None and entry.status == "pass" and len(entry.samples) >= most
        tolerance = self._allocation.baseline.tolerance(check, case)
        # An entry that the promotion would keep has been paid for already.
        return (
            config.samples if entry and has_enough and at_least(tolerance, abs(entry.score - score)) else most
        )

    def describe_power(self) -> tuple[str, ...]:
        return tuple(describe_power(self._allocation))
