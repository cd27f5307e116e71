"""Works out the calls that it takes to promote rows for which a stored run has too few samples."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from digline.gate.rows import Row
from digline.gate.spec import GateConfig


class SampleCost(NamedTuple):
    """The most calls that a promotion makes for one check on one case."""

    case: str
    check: str
    target_calls: int
    judge_calls: int


def list_sample_costs(config: GateConfig, row: Row, turns: Mapping[str, int]) -> tuple[SampleCost, ...]:
    """`turns` gives the calls that one sample takes, for the cases where that is not 1."""
    inputs = config.inputs_of(row.name) if row.is_run_wide else {row.case: [row.check] if row.check else []}
    costs = []
    for case, checks in inputs.items():
        per_sample = 0 if config.cases[case].calibration else turns.get(case, 1)
        for check in checks:
            samples = config.count_most_promoted(case, check)
            judged = samples * check.repeats if check.judge else 0
            costs.append(SampleCost(case, check.key, samples * per_sample, judged))
    return tuple(costs)


def add_up_calls(costs: Iterable[SampleCost]) -> tuple[int, int]:
    """Returns the calls to the target and to judges. The checks of a case share its answers."""
    distinct = set(costs)
    by_case: dict[str, int] = {}
    for each in distinct:
        by_case[each.case] = max(by_case.get(each.case, 0), each.target_calls)
    return sum(by_case.values()), sum(each.judge_calls for each in distinct)
