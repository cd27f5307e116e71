import random

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from digline.compare.cells import OWN_CHECKS
from digline.compare.sides import Side
from digline.compare.table import compare
from digline.core import F1, Accuracy, Classification, CostBudget, Equals, LatencyBudget, Mean, Precision
from digline.run.case import Calibration, Case
from digline.run.response import Response
from tests.support.gating import PROMISED, SAMPLED, Quality, Run, after, names, promote, suite_of


def table_of(run, other=None):
    now = Side.of_run(run.config, run.results)
    if other:
        return compare([Side.of_run(other.config, other.results), now])
    if run.baseline:
        return compare([Side.of_baseline(run.baseline, run.config, now.scored), now])
    return compare([now])


def cells_of(run, other=None):
    return {line.label: cell for line, cell in table_of(run, other).list_last_scores()}


def jackknife_interval(statistic, before, now):
    """By brute force. `statistic` takes the values of some cases and their numbers."""
    count = len(before)

    def change(kept):
        return statistic([now[n] for n in kept], kept) - statistic([before[n] for n in kept], kept)

    without = [change([n for n in range(count) if n != out]) for out in range(count)]
    margin = stats.t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var(without))
    return pytest.approx((change(range(count)) - margin, change(range(count)) + margin), abs=1e-5)


def test_every_kind_of_line_counts_the_cases_that_could_not_be_judged():
    cases = [
        Case(each, group="north" if each < "c" else "south", assertions=[Quality("own")]) for each in "abc"
    ]
    cells = cells_of(Run(suite_of(cases, run_assertions=[Mean("quality", 0.5, 0.1)]), {"a": None}))
    counts = [(cells[name].cases, cells[name].not_judged) for name in ("quality", OWN_CHECKS, "mean")]
    assert counts == [(2, 1)] * 3
    assert [cells[f"quality[group={each}]"].not_judged for each in ("north", "south")] == [1, 0]


def test_the_unit_is_the_case_and_a_baseline_pairs_as_a_run_does():
    draw = random.Random(3)
    before, now = ({c: [round(draw.uniform(0.5, 1), 2) for _ in range(5)] for c in names(12)} for _ in "ab")
    suite = suite_of(names(12), run_assertions=[Mean("quality", 0.5, 0.1)], **SAMPLED)
    run = after(suite, before, now)
    cells = cells_of(run)
    expected = stats.ttest_rel(*([np.mean(each) for each in side.values()] for side in (now, before)))
    for cell in cells.values():
        assert cell.difference.pairs == 12
        assert cell.difference.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert (cells["quality"].pass_rate, cells["mean"].value) == (
        1,
        pytest.approx(run["@run::mean"].now.score),
    )
    assert cells_of(run, Run(suite, before)) == cells


def test_only_the_targets_cases_that_both_sides_judged_alike_are_paired():
    fixed = Case("fixed", calibration=Calibration("0.1", "quality", 0.05, 0.2))
    judged = type("Judged", (Quality,), {"KIND": "judged"})()
    old = suite_of(["same", "failing", Case("edited", vars={"q": 1})], judged, **SAMPLED)
    new = suite_of(["same", "failing", Case("edited", vars={"q": 2}), "added", fixed], judged, **SAMPLED)
    script = {"same": 0.6, "failing": None, "edited": 0.2, "added": 0.4}
    for table in table_of(Run(new, script, promote(old, {}))), table_of(Run(new, script), Run(old, {})):
        [(_, cell)] = table.list_last_scores()
        assert (table.cases, table.columns[1].unpaired_cases, cell.cases, cell.difference.pairs) == (
            4,
            3,
            3,
            1,
        )
        assert (cell.value, cell.pass_rate, cell.difference.change) == pytest.approx((0.4, 1 / 3, -0.2))


def test_asking_again_does_not_bias_the_mean():
    run = after(suite_of("abcd", **PROMISED), {"b": [0.9, 0.9, 0.9, 0.9, 0.4]}, {"a": [0.0, 0.8]})
    table = table_of(run)
    [(_, cell)] = table.list_last_scores()
    assert run.calls["a"] > 1
    assert table.by_first_sample
    assert (cell.value, cell.difference.before, cell.pass_difference.before) == pytest.approx(
        (0.6, 0.8, 0.95)
    )


def test_groups_and_own_checks_have_lines():
    own = [Quality("brief", edition=2), Quality("kind", threshold=0.9)]
    cases = [Case("a", group="x", assertions=own), Case("b", group="y"), Case("c", group="y")]
    cells = cells_of(after(suite_of(cases), {}, {"a": 0.6, "b": 0.82}))
    assert [label for label, cell in cells.items() if not cell.has_moved] == ["quality[group=y]"]
    assert (cells[OWN_CHECKS].pass_rate, cells[OWN_CHECKS].difference.change) == (0.5, -0.2)


def test_ratios_get_the_jackknifes_interval_and_accuracy_mcnemars_test():
    draw, labels = random.Random(5), ["positive", "negative"] * 15
    before, now = ([int(draw.random() < rate) for _ in labels] for rate in (0.6, 0.85))
    cases = [Case(f"c{n}", label=label) for n, label in enumerate(labels)]
    suite = suite_of(cases, run_assertions=[each("quality", 0.1, 0) for each in (Accuracy, Precision, F1)])
    cells = cells_of(after(suite, *(dict(zip(names(30), side, strict=True)) for side in (before, now))))

    def f1(right, kept):
        truth = [n % 2 == 0 for n in kept]
        return metrics.f1_score(truth, [t == bool(r) for t, r in zip(truth, right, strict=True)])

    assert cells["f1"].difference.interval == jackknife_interval(f1, before, now)
    found = cells["accuracy"].difference
    assert found.interval == pytest.approx(
        tuple(stats.ttest_rel(now, before).confidence_interval()), abs=1e-5
    )
    assert found.p_value == pytest.approx(stats.binomtest(found.wins, found.wins + found.losses).pvalue)


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_a_classification_gets_the_jackknifes_interval(average):
    draw, truth = random.Random(2), [*"abc" * 6, "d"]
    before, now = ([t if draw.random() < 0.6 else draw.choice("abc") for t in truth] for _ in "ab")
    cases = [Case(f"c{n}", expected=each) for n, each in enumerate(truth)]
    suite = suite_of(cases, Equals(), run_assertions=[Classification("equals", f"{average}_f1", 0.1, 0)])
    cells = cells_of(after(suite, *(dict(zip(names(19), side, strict=True)) for side in (before, now))))

    def f1(said, kept):
        return metrics.f1_score([truth[n] for n in kept], said, average=average)

    assert cells[f"{average}_f1"].difference.interval == jackknife_interval(f1, before, now)


def test_cost_and_latency_and_what_a_baseline_knows_of_them():
    times = [120, 80, 950, 200, 310]

    def script(usd):
        return {f"c{n}": Response("0.8", cost_usd=usd, latency_ms=ms) for n, ms in enumerate(times)}

    table = table_of(after(suite_of(names(5), CostBudget(1, 0.1)), script(0.002), script(0.003)))
    cost, latency = map(table.find_last_amounts, ("cost", "latency"))
    assert (latency.amounts.median, latency.amounts.p95) == pytest.approx(np.percentile(times, [50, 95]))
    assert latency.amounts_before is None
    assert (cost.amounts_before.mean, cost.difference.change) == pytest.approx((0.002, 0.001))
    assert table_of(Run(suite_of(), {})).find_last_amounts("cost") is None
    under = [Run(suite_of(names(5), CostBudget(cap, 0.1)), script(0.002)) for cap in (1, 0.01)]
    assert cells_of(*under)["cost_budget"].difference.change == 0


@pytest.mark.parametrize("tolerance", [0, 0.5])
@pytest.mark.parametrize(
    ("before", "now", "finding"),
    [(200, 219, "about_same"), (200, 221, "worse"), (5, 14, "about_same"), (200, 90, "better")],
)
def test_a_budget_and_a_latency_line_share_one_rule(tolerance, before, now, finding):
    suite = suite_of(names(9), LatencyBudget(1000, tolerance))
    first = Run(suite, {}, rest=Response("0.8", latency_ms=before), promote=True)
    later = Run(suite, {}, first.promoted_over(None), rest=Response("0.8", latency_ms=now))
    budget = cells_of(later)["latency_budget"]
    assert budget.finding == table_of(later, first).find_last_amounts("latency").finding == finding
    assert budget.has_moved == (finding != "about_same")
