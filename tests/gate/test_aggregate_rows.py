import pytest

from digline import Precision
from digline.core import Accuracy, Mean, Recall
from digline.gate.rows import MovedCase
from digline.run import Case
from tests.support.gating import PROMISED, SAMPLED, Quality, Run, after, names, promote, suite_of

ROW = "@run::accuracy"
MOSTLY, RARELY = [1, 1, 1, 0, 0], [0, 0, 0, 1, 1]


def labelled(ids, aggregate=None, **keys):
    cases = [Case(each, label="positive") if isinstance(each, str) else each for each in ids]
    return suite_of(cases, Quality(), aggregate or Accuracy("quality", 0.5, 0.05), **keys)


def test_a_fall_names_the_cases_that_moved():
    row = after(labelled("abcd"), {}, {"b": 0.1})[ROW]
    assert (row.outcome, row.before.score, row.now.score, row.interval) == ("failed", 1, 0.75, None)
    assert row.moved_cases == (MovedCase("b", "true positive", "false negative"),)


def test_adding_cases_neither_fakes_nor_hides_a_regression():
    baseline = promote(labelled("abcd"), {"a": 0.1})
    assert Run(labelled("abcde"), {"a": 0.1, "e": 0.1}, baseline)[ROW].outcome == "passed"
    hidden = Run(labelled("abcdefghijkl"), {"a": 0.1, "b": 0.1}, baseline)[ROW]
    assert (hidden.outcome, hidden.now.score) == ("failed", 0.833333)
    assert hidden.details == ("compared over the 4 cases that the baseline has too: 0.50 now, 0.75 then",)


@pytest.mark.parametrize("keys", [{}, PROMISED])
def test_its_threshold_applies_to_new_cases_too(keys):
    run = Run(labelled("abcde", **keys), dict.fromkeys("cde", 0.1), promote(labelled("ab", **keys), {}))
    assert (run[ROW].outcome, run[ROW].why) == ("failed", "scored 0.40, under the threshold of 0.50")


@pytest.mark.parametrize("keys", [{}, PROMISED])
def test_errors_on_the_cases_that_used_to_fail_are_no_improvement(keys):
    row = after(labelled("abcd", **keys), {"a": 0.1}, {"a": None})[ROW]
    assert (row.outcome, row.now.score) == ("error", None)
    assert row.why == "1 case of 4 could not be judged: `a`"


def test_it_is_never_computed_over_part_of_its_cases():
    run = Run(labelled("ab"), {})
    assert run.gate.run_row("accuracy", {"a": run.results["a"]}).outcome == "error"


def test_an_empty_denominator_is_skipped_only_in_a_group_with_no_positive():
    cases = [Case("a", label="positive", group="day"), Case("b", label="negative", group="night")]
    row = Run(labelled(cases, Recall("quality", 0.5, 0.1, by_group=True)), {})["@run::recall[group=night]"]
    assert (row.outcome, "no positive label" in row.why) == ("skipped", True)
    missed = Run(labelled(cases, Precision("quality", 0.5, 0.1, by_group=True)), {"a": 0.0})
    assert missed["@run::precision"].outcome == missed["@run::precision[group=day]"].outcome == "error"


def test_counted_only_leaves_the_gate_to_the_aggregate_but_not_errors_or_canaries():
    suite = labelled([*"abcde", Case("z", canary=True)], counted_only=["quality"], **SAMPLED)
    run = after(suite, {}, {"a": 0.1, "b": 0.6, "z": 0.1})
    assert (run["a"].outcome, run["b"].outcome, run.red) == ("xfail", "passed", ["z::quality", ROW])
    assert after(suite, {}, {"a": None})["a"].outcome == "error"


def test_promoting_its_cases_one_by_one_does_not_lower_the_bar():
    suite = labelled("abcd")
    baseline = promote(suite, {"a": 0.1}, promote(suite, {}), only=["a::quality"])
    assert Run(suite, {"a": 0.1}, baseline).red == [ROW]


@pytest.mark.parametrize("cases", ["abcde", "abc"])
def test_nor_does_adding_or_removing_a_case_afterwards_hide_that_fall(cases):
    suite = labelled("abcd")
    baseline = promote(suite, {"a": 0.1}, promote(suite, {}), only=["a::quality"])
    row = Run(labelled(cases), {"a": 0.1}, baseline)[ROW]
    assert (row.outcome, row.change) == ("failed", "worse")


def test_promoting_it_promotes_its_cases():
    suite = labelled("abcd")
    run = Run(suite, {"a": 0.1}, promote(suite, {"a": 0.1}, promote(suite, {}), only=[ROW]))
    assert (run.red, run["a"].outcome) == ([], "xfail")


def test_the_noise_floor_excuses_a_wavering_case_and_not_a_steady_one():
    suite = labelled("abcd", **SAMPLED)
    assert after(suite, {"a": MOSTLY}, {"a": RARELY}).said(ROW) == ("passed", "within_noise")
    assert after(suite, {}, {"a": 0}).said(ROW) == ("failed", "worse")


def test_a_means_noise_floor_narrows_as_samples_grow():
    def mean_row(repeats):
        suite = suite_of(
            "ab", Quality(), Mean("quality", 0.5, 0.01), samples=2 * repeats, min_agreement="1/2"
        )
        return after(suite, {"a": [0.7, 0.9] * repeats}, {"a": [0.6, 0.8] * repeats})["@run::mean"]

    assert (mean_row(2).change, mean_row(10).change) == ("within_noise", "worse")
    assert mean_row(2).interval == pytest.approx((-0.05 - 0.08165, -0.05 + 0.08165), abs=1e-5)


class TestUnderFalseAlarms:
    suite = labelled(names(20), Accuracy("quality", 0.9, 0.01), counted_only=["quality"], **PROMISED)

    def test_one_sample_is_compared_with_single_samples_and_not_with_their_fold(self):
        # Every case passes four samples in five, so every fold passes, and a fifth of first samples fail.
        before = {case: [float(sample != n % 5) for sample in range(5)] for n, case in enumerate(names(20))}
        row = after(self.suite, before, before)[ROW]
        assert (row.outcome, row.change, row.now.score) == ("passed", "unchanged", 1)
        assert "first samples alone give 0.80" in row.details[0]

    def test_a_bad_sample_that_is_not_confirmed_is_a_dip(self):
        assert after(self.suite, {}, {"c0": [0, 0.8]}).said(ROW) == ("passed", "dip")

    def test_one_confirmed_case_is_enough(self):
        run = after(self.suite, {}, {"c0": 0})
        assert (run.red, run[ROW].now.score) == ([ROW], 0.95)

    def test_a_gain_elsewhere_offsets_it(self):
        assert after(self.suite, {"c1": 0}, {"c0": 0}).red == []

    def test_confirmed_cases_count_in_full_though_they_wavered_before(self):
        suite = labelled(names(20), Accuracy("quality", 0.92, 0.1), counted_only=["quality"], **PROMISED)
        run = after(suite, dict.fromkeys(names(2), MOSTLY), dict.fromkeys(names(2), 0))
        assert (run.red, run[ROW].now.score) == ([ROW], 0.9)

    def test_passing_cases_that_pass_more_often_offset_nothing(self):
        run = after(self.suite, {case: [0, 1] for case in names(19)}, {"c19": 0})
        assert (run.red, run[ROW].now.score) == ([ROW], 0.95)

    def test_one_lucky_sample_of_a_wavering_failure_offsets_nothing(self):
        run = after(self.suite, {"c1": [0, 0, 0, 0, 1], "c2": [0, 0, 0, 0, 1]}, {"c0": 0})
        assert (run.red, run[ROW].now.score) == ([ROW], 0.85)

    def test_a_confirmed_rise_of_the_other_cases_offsets_a_fall_in_a_mean(self):
        suite = suite_of(names(20), Quality(), Mean("quality", 0.5, 0.01), **PROMISED)
        baseline = promote(suite, {}, rest=[0.75, 0.85, 0.8])
        assert Run(suite, {"c0": 0.3}, baseline, rest=0.85).red == ["c0::quality"]

    def test_many_bad_first_samples_are_enough(self):
        assert after(self.suite, {}, {case: [0, 0.8] for case in names(6)})[ROW].outcome == "failed"

    def test_a_suspect_whose_further_samples_errored_makes_it_an_error(self):
        assert after(self.suite, {}, {"c0": [0, None]})[ROW].outcome == "error"

    def test_recall_is_not_confirmed_by_cases_that_it_does_not_count(self):
        negatives = [Case(each, label="negative") for each in names(8)]
        suite = labelled(
            [*"abcd", *negatives], Recall("quality", 0.5, 0.01), counted_only=["quality"], **PROMISED
        )
        run = after(suite, {}, {case: [0, 0.8] for case in ["a", *names(8)]})
        assert run.said("@run::recall") == ("passed", "dip")

    def test_strict_wants_a_known_failure_promoted_only_when_its_rise_is_confirmed(self):
        before = dict.fromkeys(names(3), RARELY)
        lucky = after(self.suite, before, {case: [1, 0] for case in names(3)}, strict=True)
        assert lucky.said(ROW) == ("passed", "within_noise")
        mended = after(self.suite, dict.fromkeys(names(5), 0), {}, strict=True)
        assert mended.said(ROW) == ("failed", "better")

    def test_accepting_it_makes_it_green_though_no_case_moved_past_tolerance(self):
        suite = suite_of(names(20), Quality(), Mean("quality", 0.5, 0.02), **PROMISED)
        baseline = promote(suite, {})
        assert Run(suite, {}, baseline, rest=0.77)["@run::mean"].outcome == "failed"
        assert (
            Run(suite, {}, promote(suite, {}, baseline, rest=0.77, only=["@run::mean"]), rest=0.77).red == []
        )
