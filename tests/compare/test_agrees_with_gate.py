"""No finding plays down a row that the gate failed."""

import random

import pytest

from digline.compare.cells import OWN_CHECKS
from digline.compare.sides import Side
from digline.compare.table import compare
from digline.compare.text import describe_cells, lay_out_summary
from digline.core import LatencyBudget, Mean
from digline.run.case import Case
from digline.run.response import Response
from tests.support.gating import PROMISED, Quality, Run, after, names, suite_of

UNDECIDED = ("too close to call", "too few cases", "about the same")


def side_of(run):
    return Side.of_run(run.config, run.results, run.rows.values())


def findings_of(run):
    """The summary's words, by line."""
    table = compare([Side.of_baseline(run.baseline, run.config, side_of(run).scored), side_of(run)])
    summary = lay_out_summary(table)
    return {shown.line.label: shown.finding.words for shown in summary.lines + summary.folded}


def test_a_failed_row_counts_on_its_own_lines_and_no_other():
    cases = [Case("a", group="x"), Case("b", group="y"), Case("c", assertions=[Quality("own", edition=2)])]
    suite = suite_of(cases, run_assertions=[Mean("quality", 0.1, 0.5)])
    assert findings_of(after(suite, {}, {"a": 0.1, "b": 0.9, "c": 0.1})) == {
        "quality": "2 rows failed",
        "quality[group=x]": "1 row failed",
        "quality[group=y]": "too close to call",
        OWN_CHECKS: "1 row failed",
        "mean": "too close to call",
    }


def test_a_failed_aggregate_counts_on_its_line():
    suite = suite_of("abc", run_assertions=[Mean("quality", 0.1, 0)])
    run = after(suite, {}, {"a": 0.79})
    assert run.red == ["@run::mean"]
    assert findings_of(run) == {"quality": "too close to call", "mean": "1 row failed"}


def test_a_failed_drift_row_counts_on_its_checks_line():
    run = after(suite_of(names(40), **PROMISED), {}, dict.fromkeys(names(40), 0.7))
    [cell] = compare([side_of(run)]).lines[0].cells
    assert "@run::drift[quality]" in run.red
    assert cell.failed_rows == len(run.red)


def test_a_rise_in_general_does_not_hide_a_case_that_fell():
    run = after(suite_of(names(30)), {}, {**dict.fromkeys(names(30), 1.0), "c0": 0.4})
    assert findings_of(run) == {"quality": "better, but 1 row failed"}


def test_a_latency_is_not_about_the_same_where_its_budget_failed():
    suite = suite_of(names(9), LatencyBudget(205, 0.5))
    first = Run(suite, {}, rest=Response("0.8", latency_ms=200), promote=True)
    later = Run(suite, {}, first.promoted_over(None), rest=Response("0.8", latency_ms=210))
    assert findings_of(later) == {"latency_budget": "9 rows failed"}
    latency = compare([side_of(first), side_of(later)]).lines[-1]
    assert (latency.kind, describe_cells(latency)[1].finding.words) == ("latency", "9 rows failed")


@pytest.mark.parametrize("settings", [{}, PROMISED], ids=["fixed", "adaptive"])
def test_no_line_with_a_failed_row_is_undecided(settings):
    draw = random.Random(1)
    failed = 0
    for _ in range(25):
        groups = {case: draw.choice("xy") for case in names(draw.randint(1, 10))}
        suite = suite_of([Case(case, group=group) for case, group in groups.items()], **settings)
        before, now = ({case: draw.choice([0.2, 0.6, 0.8, 0.8]) for case in groups} for _ in "ab")
        run = after(suite, before, now)
        findings = findings_of(run)
        for row in run.rows.values():
            if row.outcome == "failed" and not row.is_run_wide:
                failed += 1
                assert findings["quality"] not in UNDECIDED
                assert findings[f"quality[group={groups[row.case]}]"] not in UNDECIDED
    assert failed > 10
