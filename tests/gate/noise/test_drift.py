import pytest

from digline import Suite
from digline.core import LatencyBudget, Mean
from digline.gate.noise.permutation import PermutationTest
from digline.run import Case, Response
from tests.support.gating import PROMISED, Quality, Run, after, names, promote, suite_of

ROW = "@run::drift[quality]"
SUITE = suite_of(names(20), **PROMISED)
BASELINE = promote(SUITE, {})


def test_a_fall_within_every_rows_tolerance_is_seen_over_all_of_them():
    run = Run(SUITE, {"c3": 0.76, "c4": 0.8}, BASELINE, rest=0.77)
    row = run[ROW]
    assert (run.red, set(run.calls.values())) == ([ROW], {1})
    assert (row.before.score, row.now.score, row.moved_cases[0].case) == (0.8, 0.771, "c3")
    assert row.why == "the mean over 20 cases fell by 0.029, more than noise explains"
    assert row.interval[0] < -0.029 < row.interval[1] < 0


@pytest.mark.parametrize(("now", "change"), [(0.8, "unchanged"), (0.79, "unchanged"), (0.83, "better")])
def test_a_rise_or_a_fifth_of_the_tolerance_passes(now, change):
    assert Run(SUITE, {}, BASELINE, rest=now).said(ROW) == ("passed", change)


def test_the_drift_of_a_counted_only_check_is_shown_and_left_to_its_aggregates():
    suite = suite_of(names(20), Quality(), Mean("quality", 0.5, 0.1), counted_only=["quality"], **PROMISED)
    run = Run(suite, {}, promote(suite, {}), rest=0.77)
    assert (run.red, run.said(ROW)) == ([], ("passed", "worse"))


def test_samples_that_differ_only_by_float_error_are_no_change():
    permutation = PermutationTest([(1, [0.3], [0.1 + 0.2] * 5)] * 20)
    assert (permutation.change, permutation.p_value) == (0, 1)


def test_one_case_is_no_drift():
    assert Run(SUITE, {"c0": 0}, BASELINE).red == ["c0::quality"]


def test_asking_again_does_not_move_it():
    recovering, staying = (Run(SUITE, {"c0": [0.6, later]}, BASELINE)[ROW] for later in (1, 0.6))
    assert recovering == staying


def test_cases_that_rarely_pass_do_not_drift_by_not_passing():
    assert after(suite_of(names(8), **PROMISED), {case: [1, 0] for case in names(8)}, {}, rest=0).red == []


def test_new_cases_and_canaries_are_left_out():
    cases = [*names(20), Case("canary", canary=True)]
    baseline = promote(suite_of(cases, **PROMISED), {})
    row = Run(suite_of([*cases, "new"], **PROMISED), {"new": 0, "canary": 0}, baseline)[ROW]
    assert (row.outcome, row.now.score) == ("passed", 0.8)


def test_it_is_skipped_with_no_baseline_and_an_error_when_a_case_errored():
    assert Run(SUITE, {})[ROW].outcome == "skipped"
    assert Run(SUITE, {"c0": None}, BASELINE)[ROW].outcome == "error"


@pytest.mark.parametrize(("ms", "outcome"), [(140, "passed"), (200, "failed")])
def test_latency_may_drift_by_its_whole_tolerance(ms, outcome):
    suite = suite_of(names(20), LatencyBudget(1000, 0.05), **PROMISED)
    baseline = promote(suite, {}, rest=Response("ok", latency_ms=100))
    assert (
        Run(suite, {}, baseline, rest=Response("ok", latency_ms=ms))["@run::drift[latency_budget]"].outcome
        == outcome
    )


def test_accepting_it_makes_it_green():
    assert Run(SUITE, {}, promote(SUITE, {}, BASELINE, rest=0.77, only=[ROW]), rest=0.77).red == []


def test_accepting_the_cases_alone_does_not():
    rows = [f"{case}::quality" for case in names(20)]
    assert promote(SUITE, {}, BASELINE, rest=0.77, only=rows) == BASELINE


def test_accepting_it_when_nothing_drifted_leaves_a_red_case_red():
    assert promote(SUITE, {"c0": 0}, BASELINE, only=[ROW]) == BASELINE


def test_the_cases_own_checks_drift_together():
    cases = [
        Case(name, assertions=[Quality(name="own", edition=number)]) for number, name in enumerate(names(20))
    ]
    suite = Suite("ferries", "dev", "timetable", [], cases, false_alarms="1/20")
    baseline = promote(suite, {})
    assert (Run(suite, {}, baseline).red, Run(suite, {}, baseline, rest=0.77).red) == ([], ["@run::drift"])
    assert Run(suite, {}, promote(suite, {}, baseline, rest=0.77, only=["@run::drift"]), rest=0.77).red == []
