"""`@run::total_cost` and the wording of budgets, through the real engine, gate and promotion."""

import random
from dataclasses import replace

import pytest

from digline import Case, CostBudget, LatencyBudget, Response
from digline.checks.identity import identity
from digline.core import Refusal
from digline.report.text import format_movement
from digline.store.baselines import write_baseline
from tests.support.gating import PROMISED, SAMPLED, Run, names, promote, suite_of

TOTAL = "@run::total_cost"
GATES = pytest.mark.parametrize("keys", [{"samples": 1}, SAMPLED, PROMISED], ids=["one", "fixed", "noise"])


def costing(cases, usd):
    return dict.fromkeys(cases, Response("1", cost_usd=usd))


def budgeted(cases="ab", tolerance=0.05, max_increase=0.5, **keys):
    return suite_of(cases, CostBudget(10, tolerance, max_increase=max_increase), **(keys or {"samples": 1}))


@GATES
def test_a_rise_far_under_the_cap_is_red_until_it_is_accepted_from_its_run(keys):
    suite = budgeted(**keys)
    baseline = promote(suite, costing("ab", 0.002))
    assert Run(suite, costing("ab", 0.003), baseline).red == []

    run = Run(suite, costing("ab", 0.03), baseline)
    assert run.red == [TOTAL]
    assert run[TOTAL].why == "the cost of 2 cases rose from $0.004 to $0.06, and `max_increase` allows $0.006"
    accepted = run.promoted_over(baseline, [TOTAL])
    assert not any(row.is_red for row in run.held_against(accepted).values())
    assert write_baseline(run.promoted_over(accepted, [TOTAL])) == write_baseline(accepted)
    assert Run(suite, costing("ab", 0.05), accepted).red == [TOTAL]


@GATES
@pytest.mark.parametrize("tolerance", [0, 0.05])
def test_promotions_cannot_creep_past_it(keys, tolerance):
    suite = budgeted(tolerance=tolerance, **keys)
    baseline = promote(suite, costing("ab", 0.010))
    for usd in (0.012, 0.014):
        assert Run(suite, costing("ab", usd), baseline).said(TOTAL) == ("passed", "unchanged")
        baseline = promote(suite, costing("ab", usd), baseline)
    assert TOTAL in Run(suite, costing("ab", 0.016), baseline).red


@GATES
@pytest.mark.parametrize("budget", [CostBudget(0.05, 0.1), LatencyBudget(5, 0.1)], ids=["cost", "latency"])
def test_what_a_merge_brings_from_another_model_is_compared_nowhere(keys, budget):
    def answers(model, size):
        response = Response("1", cost_usd=size / 100, latency_ms=size, model=f"acme/{model}")
        return dict.fromkeys(cases, response)

    cases = names(16)
    suite = suite_of(cases, budget, **keys)
    small, large = promote(suite, answers("small", 1)), promote(suite, answers("large", 4))
    merged = replace(large, entries={**large.entries, **{case: small.entries[case] for case in cases[10:]}})
    run = Run(suite, answers("large", 4), merged)
    assert run.red == []
    assert [row.case for row in run.rows.values() if row.change == "new" and row.check] == cases[10:]
    assert run.promoted_over(merged).entries["c15"] != small.entries["c15"]

    # A row that is accepted by itself counts, although the baseline's model is still the old one.
    label = f"c0::{budget.name}"
    run = Run(suite, answers("large", 4), small)
    assert run.held_against(run.promoted_over(small, [label]))[label].change == "unchanged"


def test_accepting_another_model_keeps_the_costs_held():
    def answers(model, usd):
        return dict.fromkeys("ab", Response("1", cost_usd=usd, model=f"acme/{model}"))

    baseline = promote(budgeted(), answers("one", 0.010))
    baseline = promote(budgeted(), answers("two", 0.014), baseline)
    assert Run(budgeted(), answers("two", 0.016), baseline).red == [TOTAL]


def test_a_promoted_saving_is_kept():
    baseline = promote(budgeted(), costing("ab", 0.02))
    cheap = Run(budgeted(), costing("ab", 0.002), baseline)
    assert cheap.said(TOTAL) == ("passed", "better")
    assert Run(budgeted(), costing("ab", 0.02), cheap.promoted_over(baseline)).red == [TOTAL]


def test_new_cases_and_more_samples_are_no_rise():
    baseline = promote(budgeted(), costing("ab", 0.002))
    run = Run(budgeted("abc", **SAMPLED), costing("ab", 0.002) | costing("c", 1), baseline)
    assert run.said(TOTAL) == ("passed", "unchanged")


def test_it_covers_the_cases_own_budgets_and_the_strictest_counts():
    loose, tight = CostBudget(10, 0.05, max_increase=2), CostBudget(10, 0.05, "tight", max_increase="1/10")
    suite = suite_of([Case("a", assertions=[loose]), "b"], samples=1)
    baseline = promote(suite, costing("ab", 0.01))
    assert Run(suite, costing("ab", 0.03), baseline).red == []
    assert Run(suite, costing("ab", 0.031), baseline).red == [TOTAL]
    stricter = suite_of([Case("a", assertions=[loose, tight]), "b"], samples=1)
    assert Run(stricter, costing("ab", 0.012), baseline).red == [TOTAL]


@pytest.mark.parametrize(
    ("max_increase", "change"), [(2, "was raised from 0.50 to 2.00"), (False, "was turned off")]
)
def test_loosening_it_fails_the_baseline_row_and_keeps_the_identity(max_increase, change):
    baseline = promote(budgeted(), costing("ab", 0.01))
    run = Run(budgeted(max_increase=max_increase), costing("ab", 0.02), baseline)
    assert run.red == ["@run::baseline"]
    assert run["@run::baseline"].details == (f"check `cost_budget`: `max_increase` {change}",)
    assert identity(CostBudget(1, 0, max_increase=max_increase)) == identity(CostBudget(1, 0))


@pytest.mark.parametrize("value", [-0.1, True, "50%", float("inf")])
def test_a_bad_max_increase_is_refused(value):
    with pytest.raises(Refusal, match=r"`max_increase` takes a share of 0 or more.* false for no limit"):
        CostBudget(1, 0, max_increase=value)


@pytest.mark.parametrize(("cases", "samples"), [(1, 3), (3, 3), (8, 1), (30, 1)])
def test_noise_passes_and_a_great_rise_does_not(cases, samples):
    rng = random.Random(1)
    suite = budgeted(names(cases), samples=samples, min_agreement=1)

    def draw(usd):
        script = {}
        for case in names(cases):
            script[case] = [Response("1", cost_usd=usd * rng.lognormvariate(0, 0.5)) for _ in range(samples)]
        return script

    def count_red(usd):
        return sum(TOTAL in Run(suite, draw(usd), promote(suite, draw(0.001))).red for _ in range(40))

    assert count_red(0.001) <= 1
    assert count_red(0.015) >= 39


def test_one_case_that_runs_away_is_not_noise():
    baseline = promote(budgeted(names(8)), costing(names(8), 0.001))
    run = Run(budgeted(names(8)), costing(names(8), 0.001) | costing(["c3"], 0.1), baseline)
    assert run.red == [TOTAL]
    assert [(moved.case, moved.before, moved.now) for moved in run[TOTAL].moved_cases] == [
        ("c3", "$0.001", "$0.10")
    ]


@pytest.mark.parametrize(
    ("milliseconds", "why"),
    [
        (900, "rose from 400 ms to 900 ms, and the tolerance allows 505 ms"),
        (1000.25, "over the budget: 1,000.2 ms, and the cap is 1,000 ms"),
    ],
)
def test_a_budgets_row_speaks_in_its_unit(milliseconds, why):
    suite = suite_of("a", LatencyBudget(1000, 0.05), samples=1)
    baseline = promote(suite, {"a": Response("1", latency_ms=400)})
    assert Run(suite, {"a": Response("1", latency_ms=milliseconds)}, baseline)["a::latency_budget"].why == why


def test_a_budgets_drift_speaks_in_its_unit():
    suite = suite_of(names(12), CostBudget(0.01, 0.1), **PROMISED)
    run = Run(suite, costing(names(12), 0.005), promote(suite, costing(names(12), 0.004)))
    drift = run["@run::drift[cost_budget]"]
    assert drift.why == "the mean over 12 cases rose from $0.004 to $0.005, more than noise explains"
    assert (drift.moved_cases[0].before, drift.moved_cases[0].now) == ("$0.004", "$0.005")
    assert format_movement(drift) == "$0.004 → $0.005"
