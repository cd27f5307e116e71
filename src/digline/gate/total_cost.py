"""`@run::total_cost`, which fails when the suite's cost rises by more than its `CostBudget`s' `max_increase`.

Far under its cap a budget's score hardly moves, so the cases' own rows would pass many times the cost. This
row adds up the cost of one sample of each case that the baseline also has, on both sides.

A case is held to what it cost when this row last accepted a change, which is its entry's `held_to`. Replacing
the entry for any other reason leaves that as it is, so that small rises add up until they are seen.

The total must be over the limit by more than its noise. A case's noise is taken to be in proportion to its
cost, and is worked out at the limit, not at today's cost, so that a great rise cannot pass for great noise.
An unchanged suite is far from the limit, so the row needs no share of `false_alarms`.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple, Self

from digline.checks.budgets import budget_score
from digline.core.wording import pluralize
from digline.gate import decide
from digline.gate.amounts import format_amounts
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import Decision
from digline.gate.draft import Draft
from digline.gate.protocols import GateContext, Inputs, RowResults, RunRow
from digline.gate.rows import MovedCase, Row
from digline.gate.spec import CheckSpec
from digline.gate.stats import critical_value, mean, variance
from digline.run.case import RUN
from digline.run.masking import MASKER
from digline.run.results import CheckResult

_ALPHA = 0.025
_FEWEST_FOR_A_SPREAD = 3
_DEVIATIONS_A_MEDIAN = 1.4826  # A normal distribution's standard deviation over its median deviation.
_ROUNDING = 1 + 1e-9  # A total that equals its limit must not miss it by a float's error.


class _Cost(NamedTuple):
    """What the samples of one case cost, in the baseline and today."""

    case: str
    check: CheckSpec
    before: Sequence[float]
    now: Sequence[float]

    @property
    def limit(self) -> float:
        return mean(self.before) * (1 + (self.check.max_increase or 0))


class TotalCostRow(RunRow):
    name = "total_cost"

    @classmethod
    def list_for(cls, gate: GateContext) -> Iterator[Self]:
        if any(check.limits_total_cost for check in gate.config.list_all_checks()):
            yield cls(gate)

    def inputs(self) -> Inputs:
        """A case's budgets all measure the same cost, so only the strictest counts."""
        config = self.gate.config
        inputs = {}
        for case_id, case in config.cases.items():
            budgets = [check for check in config.checks_of(case_id) if check.limits_total_cost]
            if budgets and not (case.suspended or case.calibration):
                inputs[case_id] = [min(budgets, key=lambda budget: budget.max_increase or 0)]
        return inputs

    def decide(self, results: RowResults) -> Row:
        if errored := [case for case, _, now in results if now.status == "error"]:
            return self.make_row(decide.error_in_cases(errored, len(results)))
        costs = self._pair(results)
        left_out = self._describe_left_out(results)
        if not costs and (self.gate.promoting or left_out):
            return Row(RUN, self.name, "passed", "new", left_out)
        if not costs:
            return self.make_row(decide.NO_ENTRIES)

        before = math.fsum(mean(cost.before) for cost in costs)
        now = math.fsum(mean(cost.now) for cost in costs)
        limit = math.fsum(cost.limit for cost in costs)
        cap = math.fsum(cost.check.cap or 0 for cost in costs)
        decision = _decide_total(costs, before, now, limit)
        if left_out:
            change = decision.change if decision.change in ("worse", "better") else "new"
            decision = Decision(decision.outcome, change, "; ".join(filter(None, (decision.why, left_out))))
        totals = {"cost_usd": now, "baseline_cost_usd": before, "max_usd": limit}
        return self.make_row(
            decision,
            now=CheckResult("pass", budget_score(now, cap), measured=(now,), metadata=totals),
            before=BaselineEntry(self.name, "", "", "pass", budget_score(before, cap), measured=(before,)),
            moved_cases=_list_risen(costs) if decision.change == "worse" else (),
            amounts_of=costs[0].check,
        )

    def accept(self, row: Row, draft: Draft) -> None:
        results = self.select_results(draft.results)
        for case, check, now in results:
            if self._find_other_model(case, check) and now.status == "pass":
                draft.record_case(case, check, now)
        if row.change in ("worse", "better"):
            for cost in self._pair(results):
                draft.hold_to_cost(cost.case, tuple(cost.now))

    def _find_other_model(self, case: str, check: CheckSpec) -> str | None:
        return self.gate.baseline.find_other_model(case, check) if self.gate.baseline else None

    def _describe_left_out(self, results: RowResults) -> str:
        models = [model for case, check, _ in results if (model := self._find_other_model(case, check))]
        if not models:
            return ""
        names = MASKER.whole_text(", ".join(sorted(set(models))))
        return (
            f"it leaves out {pluralize(len(models), 'case')} whose cost was accepted under {names}, "
            "which is not the baseline's model. Promote to record today's cost"
        )

    def _pair(self, results: RowResults) -> list[_Cost]:
        costs = []
        for case, check, now in results:
            entry = self.gate.baseline and self.gate.baseline.find_cost_entry(self.gate.config, case)
            if entry and entry.held_costs and now.measured:
                costs.append(_Cost(case, check, entry.held_costs, now.measured))
        return costs


def _decide_total(costs: Sequence[_Cost], before: float, now: float, limit: float) -> Decision:
    if now > limit * _ROUNDING:
        if now <= limit + _measure_noise(costs):
            return Decision("passed", "within_noise")
        old, new, most = format_amounts(costs[0].check, before, now, limit)
        cases = pluralize(len(costs), "case")
        why = f"the cost of {cases} rose from {old} to {new}, and `max_increase` allows {most}"
        return Decision("failed", "worse", why)
    # A fall from which going back would be red is worth promoting, or the saving could be lost unseen.
    if before and now * limit / before * _ROUNDING < before - _measure_noise(costs):
        return Decision("passed", "better")
    return Decision("passed", "unchanged")


def _measure_noise(costs: Sequence[_Cost]) -> float:
    """Returns how far sampling alone can put a total that is truly at the limit over it."""
    unsampled_variance = _estimate_variance_across(costs)
    total_variance = 0.0
    degrees = 0
    for cost in costs:
        relative_variance, own_degrees = _pool_relative_variance(cost.before, cost.now)
        if not own_degrees:
            relative_variance = unsampled_variance
        total_variance += cost.limit**2 * relative_variance * (1 / len(cost.before) + 1 / len(cost.now))
        degrees += own_degrees or 1
    return critical_value(_ALPHA, degrees) * math.sqrt(total_variance)


def _pool_relative_variance(*sides: Sequence[float]) -> tuple[float, int]:
    """Returns the variance of a case's samples as shares of their mean, and its degrees of freedom."""
    squares = 0.0
    degrees = 0
    for samples in sides:
        if centre := mean(samples):
            squares += variance([sample / centre for sample in samples]) * (len(samples) - 1)
            degrees += len(samples) - 1
    return squares / max(degrees, 1), degrees


def _estimate_variance_across(costs: Sequence[_Cost]) -> float:
    """Estimates that variance for a case with one sample a side, from how unevenly the cases moved.

    It uses medians, so that a few cases that run away do not count as noise.
    """
    moves = []
    for cost in costs:
        if mean(cost.before) and mean(cost.now):
            moves.append(math.log(mean(cost.now)) - math.log(mean(cost.before)))
    if len(moves) < _FEWEST_FOR_A_SPREAD:
        return 0.0
    centre = median(moves)
    deviation = _DEVIATIONS_A_MEDIAN * median([abs(move - centre) for move in moves])
    return deviation**2 / 2  # A move has the noise of two samples.


def _list_risen(costs: Sequence[_Cost]) -> tuple[MovedCase, ...]:
    """Returns the cases that are over their own share of the limit, the greatest rise first."""
    risen = []
    for cost in sorted(costs, key=lambda cost: mean(cost.before) - mean(cost.now)):
        if mean(cost.now) > cost.limit:
            risen.append(MovedCase(cost.case, *format_amounts(cost.check, mean(cost.before), mean(cost.now))))
    return tuple(risen)
