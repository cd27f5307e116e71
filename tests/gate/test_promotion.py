from hypothesis import given, settings
from hypothesis import strategies as st

from digline.core import Accuracy, Mean
from digline.gate.promotion import Obstacle
from digline.report.model import build_report
from digline.run import Case
from digline.run.results import Spend
from tests.support.gating import PROMISED, SAMPLED, Quality, Run, promote, suite_of

SUITE, OTHER = suite_of("ab"), Quality("other")
BASELINE = promote(SUITE, {})


def scores(baseline):
    return {case: [entry.score for entry in entries.values()] for case, entries in baseline.entries.items()}


def test_accepted_rows_pass_and_a_failing_one_becomes_a_known_failure():
    run = Run(SUITE, {"a": 0.1}, BASELINE, promote=True)
    assert (run.red, run["a"].accepted) == ([], True)
    assert Run(SUITE, {"a": 0.1}, run.promoted_over(BASELINE))["a"].outcome == "xfail"


def test_only_the_selected_rows_are_accepted():
    fallen = {"a": 0.6, "b": 0.6}
    assert Run(SUITE, fallen, promote(SUITE, fallen, BASELINE, only=["a::quality"])).red == ["b::quality"]


def test_an_errored_row_is_never_written_and_stays_an_error():
    run = Run(SUITE, {"a": None, "b": 0.6}, BASELINE, promote=True)
    assert (run.red, scores(run.promoted_over(BASELINE))) == (["a::quality"], {"a": [0.8], "b": [0.6]})


def test_a_suspended_case_keeps_its_entry():
    assert scores(promote(suite_of([Case("a", suspended="storm"), "b"]), {}, BASELINE))["a"] == [0.8]


def test_small_falls_cannot_creep_past_the_tolerance():
    baseline = promote(SUITE, {"a": 0.76}, BASELINE)
    assert baseline == BASELINE
    assert Run(SUITE, {"a": 0.72}, baseline).red == ["a::quality"]


def test_a_new_status_is_recorded_even_within_tolerance():
    assert scores(promote(SUITE, {"a": 0.49}, promote(SUITE, {"a": 0.5})))["a"] == [0.49]


def test_only_the_baseline_row_accepts_todays_rules_and_drops_entries():
    smaller = suite_of("a", Quality(threshold=0.4))
    assert promote(smaller, {}, BASELINE, only=["a::quality"]) == BASELINE
    accepted = promote(smaller, {"a": 0.6}, BASELINE, only=["@run::baseline"])
    assert (scores(accepted), accepted.config.checks[0].threshold) == ({"a": [0.8]}, 0.4)


def test_a_first_promotion_records_the_rules_whatever_was_selected():
    baseline = promote(SUITE, {}, only=["a::quality"], artifacts={"prompt.md": "Be brief"})
    assert (list(baseline.entries), list(baseline.config.cases)) == (["a"], ["a", "b"])
    assert baseline.config.artifacts == {"prompt.md": "Be brief"}


def test_what_was_accepted_on_its_own_is_watched_from_then_on():
    baseline = promote(suite_of("abc", Quality(), OTHER), {}, BASELINE, only=["c::other"])
    assert Run(SUITE, {}, baseline)["@run::baseline"].details == (
        "check `other` was removed",
        "case `c` was removed",
    )


def test_a_check_that_was_accepted_for_a_case_cannot_be_dropped_from_it_unseen():
    without = suite_of([Case("a", without=["other"]), "b"], Quality(), OTHER)
    baseline = promote(suite_of("ab", Quality(), OTHER), {}, promote(without, {}), only=["a::other"])
    assert Run(without, {}, baseline).red == ["@run::baseline"]


def test_answers_are_kept_only_on_request_and_follow_their_entries():
    keeping = suite_of(keep_answers=True)
    baseline = promote(keeping, {"a": 0.78, "b": 0.6}, promote(keeping, {}))
    assert (BASELINE.answers, baseline.answers) == ({}, {"a": "0.8", "b": "0.6"})


def test_a_comparison_counts_the_rows_and_shows_a_changed_prompt():
    baseline = promote(SUITE, {}, artifacts={"prompt.md": "Be brief"})
    run = Run(SUITE, {"a": 0.6}, baseline, artifacts={"prompt.md": "Be kind"})
    comparison = build_report(run.spec.info, run.gate, [*run.rows.values()], run.results, spend=Spend())
    assert (comparison.outcome, comparison.changes) == ("failed", {"worse": 1, "unchanged": 1})
    assert [(each.before, each.now) for each in comparison.differences] == [("Be brief", "Be kind")]


def test_under_false_alarms_it_takes_the_full_samples_however_they_look():
    suite = suite_of(**PROMISED)
    assert Run(suite, {"a": 0.1}, promote(suite, {}), promote=True).calls == {"a": 5, "b": 5}


def test_under_false_alarms_a_real_fall_that_is_only_just_within_tolerance_is_recorded():
    suite = suite_of("a", **PROMISED)
    baseline = promote(suite, {"a": [0.79, 0.81, 0.8]})
    assert scores(promote(suite, {"a": [0.742, 0.762, 0.752]}, baseline)) == {"a": [0.752]}
    assert promote(suite, {"a": [0.76, 0.78, 0.77]}, baseline) == baseline


_score = st.sampled_from([0, 0.45, 0.5, 0.55, 0.76, 0.8, 0.84, 1])
_script = st.fixed_dictionaries({case: st.lists(_score, min_size=1, max_size=5) for case in "abcde"})


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    _script,
    _script,
    st.sampled_from([{}, SAMPLED, PROMISED, {**PROMISED, "never_noise": ["quality"]}]),
    st.sampled_from([0, 0.05, 0.3]),
    st.sampled_from(["abcde", "abc"]),
)
def test_a_run_is_never_worse_than_its_own_promotion_and_promoting_it_again_changes_nothing(
    before, now, keys, tolerance, accepted
):
    def suite(ids):
        cases = [Case(case, label="positive", group="xy"[n % 2]) for n, case in enumerate(ids)]
        aggregates = Mean("quality", 0.6, 0.02, by_group=True), Accuracy("quality", 0.6, 0.2)
        return suite_of(cases, Quality(tolerance=tolerance), *aggregates, **keys)

    old = promote(suite(accepted), before)
    run = Run(suite("abcde"), now, old, promote=True)
    baseline = run.promoted_over(old)
    rows = run.held_against(baseline, strict=True).values()
    assert [row.label for row in rows if row.is_red or row.change == "worse"] == []
    assert run.promoted_over(baseline) == baseline


def test_a_plan_names_the_red_rows_that_would_turn_green_unchosen():
    run = Run(suite_of("ab", Quality(tolerance=0.3)), {"a": 0.6, "b": 0.1}, BASELINE)
    plan = run.plan_over(BASELINE, ["@run::baseline"])
    assert (plan.also_cleared, plan.still_red) == (["a::quality"], ["b::quality"])
    assert run.plan_over(BASELINE, ["@run::baseline", "a::quality"]).also_cleared == []


def test_a_plan_says_why_it_refuses_each_row():
    unjudged = Run(SUITE, {"a": None}, BASELINE).plan_over(BASELINE, ["a::quality"])
    assert (unjudged.refused, unjudged.new_baseline) == ({Obstacle.NOT_JUDGED: ["a::quality"]}, None)
