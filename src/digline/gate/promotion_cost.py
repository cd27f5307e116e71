"""Works out the calls that it takes to promote rows for which a stored run has too few samples."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from digline.gate.gate import Gate
from digline.gate.protocols import Inputs
from digline.gate.rows import Row


class SampleCost(NamedTuple):
    """The most calls that a promotion makes for one check on one case."""

    case: str
    check: str
    target_calls: int
    judge_calls: int


def list_sample_costs(promoting: Gate, row: Row, turns: Mapping[str, int]) -> tuple[SampleCost, ...]:
    """Asks the gate of a promotion. `turns` gives the calls of one sample, where that is not 1."""
    inputs: Inputs = {}
    if row.is_run_wide:
        inputs = promoting.run_rows[row.name].inputs()
    elif row.check:
        inputs = {row.case: [row.check]}
    costs = []
    for case, checks in inputs.items():
        per_sample = 0 if promoting.config.cases[case].calibration else turns.get(case, 1)
        for check in checks:
            rule = promoting.rule_for(case, check)
            _, samples = rule.plan_samples()
            _, judge_calls = rule.plan_judge_calls()
            costs.append(SampleCost(case, check.key, samples * per_sample, judge_calls))
    return tuple(costs)


def add_up_calls(costs: Iterable[SampleCost]) -> tuple[int, int]:
    """Returns the calls to the target and to judges. The checks of a case share its answers."""
    distinct = set(costs)
    by_case: dict[str, int] = {}
    for cost in distinct:
        by_case[cost.case] = max(by_case.get(cost.case, 0), cost.target_calls)
    return sum(by_case.values()), sum(cost.judge_calls for cost in distinct)
