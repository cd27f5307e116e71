"""No finding plays down a row that the gate failed."""

from digline.compare.cells import OWN_CHECKS
from digline.compare.sides import Side
from digline.compare.table import compare
from digline.compare.text import Summary, describe_cells
from digline.core import LatencyBudget, Mean
from digline.run.case import Case
from digline.run.response import Response
from tests.support.gating import PROMISED, Quality, Run, after, names, promote, suite_of


def side_of(run):
    return Side.of_run(run.config, run.results, run.rows.values())


def summary_of(run):
    now = side_of(run)
    return Summary(compare([Side.of_baseline(run.baseline, run.config, now.scored), now]))


def findings_of(run):
    """The summary's words, by line."""
    summary = summary_of(run)
    return {shown.line.label: shown.finding.words for shown in summary.lines + summary.folded}


def test_a_failed_row_counts_on_its_own_lines_and_no_other():
    cases = [Case("a", group="x"), Case("b", group="y"), Case("c", assertions=[Quality("own", edition=2)])]
    suite = suite_of(cases, run_assertions=[Mean("quality", 0.1, 0.5)])
    assert findings_of(after(suite, {}, {"a": 0.1, "b": 0.9, "c": 0.1})) == {
        "quality": "2 rows failed",
        "quality[group=x]": "1 row failed",
        "quality[group=y]": "too few cases",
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


def test_a_budget_does_not_say_that_all_passed_beside_its_failed_rows():
    suite = suite_of(names(9), LatencyBudget(900, 0.01))
    baseline = promote(suite, {}, rest=Response("0.8", latency_ms=200))
    [shown] = summary_of(Run(suite, {}, baseline, rest=Response("0.8", latency_ms=400))).lines
    assert (shown.figures[1], shown.finding.words) == ("100% in limit", "worse, 9 rows failed")


def test_an_aggregate_has_the_baseline_that_its_row_is_held_to():
    suite = suite_of("abc", run_assertions=[Mean("quality", 0.1, 0.05)])
    mended = promote(
        suite, {}, promote(suite, {}, rest=0), only=[f"{case}::quality" for case in "abc"], rest=1
    )
    run = Run(suite, {}, mended, rest=1)
    assert run["@run::mean"].before.score == 0
    shown = summary_of(run).lines[-1]
    assert (shown.figures[2:], shown.finding.words) == (("1.000", "0.000", "+1.000", ""), "too few cases")


def test_an_edited_judge_is_named_in_a_comparison():
    def side(edition):
        return side_of(after(suite_of("abc", Quality("quality", edition=edition)), {}, {}))

    for edition, is_edited in ((1, False), (2, True)):
        table = compare([side(1), side(edition)])
        assert table.lines[0].cells[1].is_edited == is_edited
        assert ("judge was edited" in str(describe_cells(table.lines[0]))) == is_edited
