import contextvars

import pytest

from digline.checks.context import CHECK_CONTEXT, CheckContext
from digline.core import Contains, CostBudget, LlmRubric, Mean, Refusal, Repeated
from digline.core.verdict import reduce_samples
from tests.support.verdicts import ScriptedJudge, judged

DOWN = OSError("down")


def repeated(votes, floor):
    return Repeated(LlmRubric("Is clear", ScriptedJudge(*votes), 0.6, 0.1, "clear"), len(votes), floor)


@pytest.mark.parametrize(
    ("votes", "floor", "score", "status"),
    [
        ([1.0, 0.75, 0.5], "2/3", 0.75, "pass"),
        ([0.6, 0.6, 0.0], "2/3", 0.4, "fail"),
        ([0.5, 0.5, 1.0], 0.666667, 0.666667, "pass"),
        ([1.0, DOWN, 0.8], "2/3", 0.9, "pass"),
        ([1.0, 1.0, 0.5], "3/3", None, "error"),
        ([0.0, 0.0, 1.0], "3/3", None, "error"),
        ([1.0, DOWN, 0.5], "2/3", None, "error"),
        ([DOWN, DOWN], "1/2", None, "error"),
    ],
)
def test_the_mean_counts_once_enough_votes_agree(votes, floor, score, status):
    verdict = judged(repeated(votes, floor))
    assert (verdict.score.score, verdict.status) == (score, status)


def test_name_and_limits_are_the_inner_checks_and_the_votes_are_kept():
    check = repeated([1.0, DOWN, 0.25, 0.75], "2/4")
    verdict = judged(check)
    assert (check.name, check.threshold, check.tolerance) == ("clear", 0.6, 0.1)
    assert (verdict.name, verdict.threshold, verdict.tolerance) == ("clear", 0.6, 0.1)
    assert verdict.score.metadata == {
        "samples": 4,
        "agreement": 0.5,
        "spread": 0.75,
        "errored_samples": 1,
        "scores": [1, 0.25, 0.75],
    }
    assert verdict.reason.endswith("worth 0.25")


def test_an_error_carries_the_first_errors_reason():
    assert judged(repeated([1.0, DOWN, OSError("later")], "2/3")).reason.endswith("OSError: down")


def test_a_floor_that_cannot_occur_is_refused_with_those_that_can():
    with pytest.raises(Refusal, match=r'"3/3".*"2/3".*"1/3"') as caught:
        repeated([1.0] * 3, 0.67)
    assert caught.value.problems[0].key == "min_agreement"


@pytest.mark.parametrize(("inner", "samples"), [(Contains("a"), 1), (Mean("a", 1, 0), 2), ("contains", 2)])
def test_only_a_per_case_check_is_repeated_and_at_least_twice(inner, samples):
    with pytest.raises(Refusal):
        Repeated(inner, samples, 1)


def test_votes_go_through_the_ambient():
    seen = []

    class Watching(CheckContext):
        def run_all(self, jobs):
            seen.append(len(jobs))
            return super().run_all(jobs)

        def ask_judge(self, *arguments):
            seen.append("asked")
            return super().ask_judge(*arguments)

    context = contextvars.copy_context()
    context.run(CHECK_CONTEXT.set, Watching())
    assert context.run(judged, repeated([1.0, 1.0], 1)).passed
    assert seen == [2, "asked", "asked"]


def test_without_a_floor_a_threshold_is_a_pass_rate():
    samples = [judged(Contains("a", threshold="3/4"), output) for output in ("a", "a", "b", "a", None)]
    assert reduce_samples(samples, None).passed
    assert reduce_samples(samples[1:], None).status == "fail"
    assert reduce_samples(samples[4:], None).status == "error"


@pytest.mark.parametrize(
    ("costs", "status", "kept"), [([1, 3, 1], "fail", 3), ([1, 1.0000001, 0.5], "pass", 1.0000001)]
)
def test_a_budget_takes_its_worst_sample_whatever_the_agreement(costs, status, kept):
    verdict = reduce_samples([judged(CostBudget(2, 0.1), cost_usd=cost) for cost in costs], 1.0, worst=True)
    assert (verdict.status, verdict.score.metadata["cost_usd"]) == (status, kept)
    assert verdict.score.score == min(verdict.score.metadata["scores"])
