"""Accepting rows from an ordinary run under the noise gate, which has few samples of a case."""

import random

import pytest

from digline.core import Mean, Repeated
from digline.gate.baseline import BaselineLookup
from digline.gate.promotion import HeldRun, plan_promotion
from tests.support.gating import Quality, Run, names, promote, suite_of

NOISE = {"false_alarms": "1/20"}
DRIFT = "@run::drift[quality]"
GRADED = suite_of(names(30), **NOISE)
PASS_FAIL = Quality(threshold=1, tolerance=0)
MEAN = Mean(over="quality", threshold=0.3, tolerance=0.02)


def list_red(run, baseline, **mode):
    return [label for label, row in run.held_against(baseline, **mode).items() if row.is_red]


def test_a_broken_row_is_accepted_and_the_others_keep_their_entries():
    baseline = promote(GRADED, {})
    run = Run(GRADED, {"c0": 0.1, "c1": 0.1, "c2": 0.78}, baseline)
    one = run.plan_over(baseline, ["c0::quality"], spare_others=True)
    assert (run.red[2:], one.still_red) == (["@run::drift[quality]"], ["c1::quality"])
    whole = run.promoted_over(baseline)
    assert [case for case in names(30) if whole.entries[case] != baseline.entries[case]] == ["c0", "c1"]
    assert (list_red(run, whole, strict=True), run.promoted_over(whole)) == ([], whole)


def test_a_drift_is_accepted_from_the_cases_that_moved():
    baseline = promote(GRADED, {})
    run = Run(GRADED, {"c0": 0.8}, baseline, rest=0.76)
    plan = run.plan_over(baseline, [DRIFT], spare_others=True)
    assert (run.red, plan.still_red) == ([DRIFT], [])
    assert plan.new_baseline.entries["c0"] == baseline.entries["c0"]
    assert Run(GRADED, {}, plan.new_baseline, rest=0.76).red == []


def test_a_drift_of_red_rows_is_not_accepted_without_them():
    baseline = promote(GRADED, {})
    run = Run(GRADED, dict.fromkeys(names(12), 0.1), baseline)
    plan = run.plan_over(baseline, [DRIFT], spare_others=True)
    assert plan.taken_along == plan.also_cleared == [f"{case}::quality" for case in names(12)]


def test_an_aggregate_is_accepted_without_its_red_cases():
    suite = suite_of(names(30), run_assertions=[MEAN], **NOISE)
    baseline = promote(suite, {})
    run = Run(suite, dict.fromkeys(names(12), 0.1), baseline)
    (mean,) = [label for label in run.red if "mean" in label]
    plan = run.plan_over(baseline, [mean], spare_others=True)
    assert plan.still_red == [label for label in run.red if label != mean]


def test_a_dip_is_not_written_as_a_known_failure_even_in_an_environments_first_baseline():
    suite = suite_of(names(30), PASS_FAIL, **NOISE)
    baseline = promote(suite, {}, rest=1)
    run = Run(suite, {"c0": [0, 1]}, baseline, rest=1)
    assert (run.said("c0"), run.promoted_over(baseline)) == (("passed", "dip"), baseline)
    first = plan_promotion(HeldRun(BaselineLookup(baseline, borrowed=True), run.spec, run.results))
    statuses = [entry.status for entries in first.new_baseline.entries.values() for entry in entries.values()]
    assert (statuses, first.still_red) == (["pass"] * 30, [])


def test_a_known_failure_that_now_passes_is_accepted_for_a_strict_run():
    suite = suite_of(names(8), PASS_FAIL, **NOISE)
    baseline = promote(suite, {"c0": 0}, rest=1)
    run = Run(suite, {}, baseline, rest=1, strict=True)
    assert (run.red, list_red(run, run.promoted_over(baseline, run.red), strict=True)) == (
        ["c0::quality"],
        [],
    )


def test_only_a_judges_votes_on_one_answer_are_stored_as_votes():
    suite = suite_of("a", Repeated(Quality(), samples=3, min_agreement="2/3"), **NOISE)
    baseline = promote(suite, {})
    for run, old in ((Run(suite, {}), None), (Run(suite, {"a": 0.1}, baseline), baseline)):
        (entry,) = run.promoted_over(old).entries["a"].values()
        assert len(entry.answer_scores) == run.calls["a"]


@pytest.mark.parametrize("seed", range(24))
def test_a_run_that_is_accepted_whole_is_green(seed):
    chance = random.Random(seed)
    is_graded = seed % 2
    cases = names(chance.choice([8, 40]))
    suite = suite_of(cases, Quality() if is_graded else PASS_FAIL, run_assertions=[MEAN], **NOISE)
    levels = {case: chance.choice([1, 1, 0.9, 0.6]) for case in cases}

    def script(fall):
        draws = {}
        for case, level in levels.items():
            if is_graded:
                draws[case] = [round(level - fall / 2 - chance.random() / 5, 2) for _ in range(40)]
            else:
                draws[case] = [int(chance.random() < level - fall) for _ in range(40)]
        return draws

    baseline = promote(suite, script(0))
    run = Run(suite, script(chance.choice([0.1, 0.3, 0.5])), baseline)
    assert list_red(run, run.promoted_over(baseline)) == []
    if run.red:
        assert run.plan_over(baseline, run.red, spare_others=True).still_red == []
