import pytest
from scipy import stats

from digline.core import CostBudget, JudgeReply, LlmRubric, Repeated
from digline.gate.stats import compare_means
from digline.run import Response
from tests.support.gating import SAMPLED, Run, after, promote, suite_of

WOBBLY = [0.7, 0.9, 0.8, 0.7, 0.9]


def lower(samples, by):
    return [round(sample - by, 6) for sample in samples]


def test_the_standard_error_is_welchs():
    before, now = WOBBLY, [0.5, 0.55, 0.9]
    shift = compare_means(before, now)
    assert shift.change / shift.standard_error == pytest.approx(
        stats.ttest_ind(now, before, equal_var=False).statistic
    )


@pytest.mark.parametrize(
    ("fall", "said"),
    [
        (0.05, ("passed", "unchanged")),
        (0.12, ("passed", "within_noise")),
        (0.13, ("failed", "worse")),
        (-0.1, ("passed", "within_noise")),
    ],
)
def test_a_move_within_two_standard_errors_is_noise(fall, said):
    run = after(suite_of(**SAMPLED), {"a": WOBBLY}, {"a": lower(WOBBLY, fall)})
    assert run.said("a") == said
    assert run["a"].interval == pytest.approx((-fall - 0.126491, -fall + 0.126491))


def test_a_failure_names_the_tolerance_and_the_noise():
    row = after(suite_of(**SAMPLED), {"a": WOBBLY}, {"a": lower(WOBBLY, 0.2)})["a"]
    assert row.why == "fell by 0.20, more than the tolerance of 0.05 and the noise of 0.126491"


def test_crossing_the_threshold_is_never_noise():
    assert after(suite_of(**SAMPLED), {"a": [1, 1, 1, 0, 0]}, {"a": [1, 1, 0]})["a"].outcome == "failed"


@pytest.mark.parametrize(("repeats", "change"), [(1, "within_noise"), (10, "worse")])
def test_it_narrows_as_samples_grow_for_a_pass_rate_too(repeats, change):
    suite = suite_of("a", samples=5 * repeats, min_agreement="3/5")
    assert after(suite, {"a": 1}, {"a": [1, 1, 1, 1, 0] * repeats})["a"].change == change


def test_a_steady_check_has_no_floor():
    assert after(suite_of(**SAMPLED), {"a": 0.9}, {"a": 0.84})["a"].outcome == "failed"


def test_an_entry_of_one_sample_is_taken_to_be_as_noisy_as_todays():
    run = Run(suite_of(**SAMPLED), {"a": WOBBLY}, promote(suite_of(), {"a": 1}))
    assert run.said("a") == ("passed", "within_noise")


def test_a_repeated_judges_votes_are_its_samples():
    votes = iter([*WOBBLY, *lower(WOBBLY, 0.1)])
    rubric = LlmRubric("Names the pier", lambda prompt: JudgeReply(next(votes), "so it seems"), 0.5, 0.05)
    run = after(suite_of("a", Repeated(rubric, 5, "3/5")), {}, {})
    assert run.said("a::llm_rubric") == ("passed", "within_noise")


@pytest.mark.parametrize(
    ("costs", "change"), [([0.1, 0.8, 0.1], "within_noise"), ([0.3], "worse"), ([0.1, 1.1, 0.1], "worse")]
)
def test_one_dear_sample_is_noise_for_a_budget_unless_it_is_over_the_cap(costs, change):
    before, now = ({"a": [Response("ok", cost_usd=usd) for usd in each]} for each in ([0.1], costs))
    assert (
        after(suite_of("a", CostBudget(1.0, 0.05), **SAMPLED), before, now)["a::cost_budget"].change == change
    )
