import pytest

from digline.core import CostBudget, LatencyBudget, Message, Refusal
from tests.support.verdicts import judged

BUDGETS = pytest.mark.parametrize("budget", [CostBudget, LatencyBudget])


@BUDGETS
@pytest.mark.parametrize(
    ("measured", "score", "status"),
    [(0, 1, "pass"), (1, 0.75, "pass"), (3, 0.5, "pass"), (3.0000001, 0.499999, "fail"), (9, 0.25, "fail")],
)
def test_the_score_falls_to_a_half_at_the_cap(budget, measured, score, status):
    verdict = judged(budget(3, 0.1), **{budget(3, 0.1).measure_key: measured})
    assert (verdict.score.score, verdict.status, verdict.threshold) == (score, status, 0.5)


def test_the_measurement_the_cap_and_their_ratio_are_kept():
    cost = judged(CostBudget(0.04, 0.1), {"any": "kind"}, cost_usd=0.08)
    assert cost.score.metadata == {"cost_usd": 0.08, "max_usd": 0.04, "ratio": 2}
    assert cost.reason == "$0.08 is over the cap of $0.04"
    latency = judged(LatencyBudget(1200, 0.1), [Message("assistant", "hi")], latency_ms=300)
    assert latency.score.metadata == {"latency_ms": 300, "max_ms": 1200, "ratio": 0.25}
    assert latency.reason == "300 ms is within the cap of 1,200 ms"


@BUDGETS
@pytest.mark.parametrize("measured", [None, -1, float("nan"), float("inf"), "1", True])
def test_no_usable_measurement_is_an_error(budget, measured):
    verdict = judged(budget(3, 0.1), **{budget(3, 0.1).measure_key: measured})
    assert verdict.status == "error"
    assert budget(3, 0.1).measure_key in verdict.reason


@BUDGETS
def test_tolerance_has_no_default(budget):
    with pytest.raises(TypeError, match="tolerance"):
        budget(3)


@BUDGETS
@pytest.mark.parametrize(("cap", "threshold"), [(0, 0.5), ("3", 0.5), (3, 0.49)])
def test_a_budget_that_is_no_ceiling_is_refused(budget, cap, threshold):
    with pytest.raises(Refusal):
        budget(cap, 0.1, threshold=threshold)
