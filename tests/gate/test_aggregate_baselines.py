"""What an aggregate is held to after a promotion."""

import pytest

from digline import Accuracy, Case, Contains
from digline.store.baselines import write_baseline
from digline.store.gaps import measure_gap
from tests.support.gating import DEFAULT, Run, names, promote, suite_of


@pytest.mark.parametrize("keys", [{"samples": 1}, DEFAULT], ids=["fixed", "noise"])
@pytest.mark.parametrize("first", [[], ["c1::contains"]], ids=["at once", "a case first"])
def test_a_whole_promotion_holds_it_to_its_accepted_cases(keys, first):
    def failing(*wrong):
        return {case: "no" if case in wrong else "yes" for case in names(10)}

    cases = [Case(case, label="positive") for case in names(10)]
    accuracy = Accuracy(over="contains", threshold=0.5, tolerance=0.15)
    suite = suite_of(cases, Contains("yes"), run_assertions=[accuracy], **keys)
    baseline = promote(suite, failing("c0", "c1"))
    [key] = baseline.aggregates
    run = Run(suite, failing("c0"), baseline)
    baseline = run.promoted_over(baseline, first)
    assert baseline.aggregates[key].score == 0.8

    baseline = run.promoted_over(baseline)
    assert (baseline.aggregates[key].score, measure_gap(baseline, key)) == (0.9, 0)
    assert write_baseline(run.promoted_over(baseline)) == write_baseline(baseline)
