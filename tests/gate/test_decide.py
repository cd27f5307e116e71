import ast
import inspect
from pathlib import Path

import pytest

import digline
from digline.core import CostBudget, JudgeReply, LlmRubric, Repeated
from digline.gate.gate import list_kinds
from digline.gate.spec import GateConfig
from digline.run import Calibration, Case, Response
from tests.support.gating import SAMPLED, Quality, Run, after, promote, suite_of


@pytest.mark.parametrize(
    ("before", "now", "said"),
    [
        (0.8, None, ("error", "not_judged")),
        (0.2, None, ("error", "not_judged")),
        (0.51, 0.49, ("failed", "worse")),
        (0.9, 0.8, ("failed", "worse")),
        (0.9, 0.849999, ("failed", "worse")),
        (0.9, 0.85, ("passed", "unchanged")),
        (0.4, 0.2, ("failed", "worse")),
        (0.4, 0.38, ("xfail", "unchanged")),
        (0.2, 0.4, ("xfail", "better")),
        (0.49, 0.5, ("passed", "better")),
        (0.6, 0.9, ("passed", "better")),
    ],
)
def test_a_row_is_held_against_its_entry(before, now, said):
    assert after(suite_of(), {"a": before}, {"a": now}).said("a") == said


def test_with_no_entry_the_threshold_gates():
    run = Run(suite_of(), {"a": 0.5, "b": 0.499999})
    assert (run.said("a"), run.said("b")) == (("passed", "new"), ("failed", "new"))
    assert run["b"].why == "scored 0.499999, under the threshold of 0.50"


def test_a_suspended_case_is_skipped_with_its_reason():
    row = Run(suite_of([Case("a", suspended="the pier is shut"), "b"]), {})["a"]
    assert (row.outcome, row.why) == ("skipped", "suspended: the pier is shut")


def test_a_row_that_did_not_run_is_an_error():
    run = Run(suite_of(), {})
    assert run.gate.case_row("a", run.config.checks[0], None).outcome == "error"


@pytest.mark.parametrize(("accepted", "today"), [(0.05, 0.3), (0.3, 0.05)])
def test_the_stricter_tolerance_applies(accepted, today):
    baseline = promote(suite_of("a", Quality(tolerance=accepted)), {"a": 0.9})
    row = Run(suite_of("a", Quality(tolerance=today)), {"a": 0.8}, baseline)["a"]
    assert (row.outcome, row.tolerance) == ("failed", 0.05)


@pytest.mark.parametrize("edited", [suite_of([Case("a", {"to": "Mull"})]), suite_of("a", Quality(edition=2))])
def test_an_edit_ends_a_known_failure(edited):
    baseline = promote(suite_of("a"), {"a": 0.2})
    assert Run(edited, {"a": 0.2}, baseline).said("a") == ("failed", "new")


def test_checks_of_one_name_pair_on_identity_whatever_their_order():
    strict, lax = Quality(threshold=0.9), Quality(edition=2)
    run = Run(suite_of("a", lax, strict), {}, promote(suite_of("a", strict, lax), {}))
    assert [run[f"a::{row}"].outcome for row in ("quality", "quality-2")] == ["passed", "xfail"]


def test_wrapping_a_check_in_repeated_keeps_its_entry():
    wrapped = suite_of("a", Repeated(Quality(), 3, "2/3"))
    run = Run(wrapped, {"a": 0.7}, promote(suite_of("a"), {"a": 0.9}))
    assert run.red == ["a::quality"]


def costing(usd):
    return Response("ok", cost_usd=usd)


def test_a_budgets_entry_is_scored_again_with_todays_cap():
    baseline = promote(suite_of("a", CostBudget(1.0, 0.01)), {"a": costing(0.1)})
    tighter, too_tight = (suite_of("a", CostBudget(cap, 0.01)) for cap in (0.2, 0.05))
    assert Run(tighter, {"a": costing(0.1)}, baseline).said("a::cost_budget") == ("passed", "unchanged")
    row = Run(too_tight, {"a": costing(0.1)}, baseline)["a::cost_budget"]
    assert (row.outcome, row.why) == ("failed", "over the budget: $0.10, and the cap is $0.05")


@pytest.mark.parametrize(("now", "outcome"), [(0.9, "failed"), (0.7, "failed"), (0.85, "passed")])
def test_a_canary_may_not_move_either_way(now, outcome):
    assert after(suite_of([Case("a", canary=True)], **SAMPLED), {}, {"a": now})["a"].outcome == outcome


@pytest.mark.parametrize(("score", "outcome"), [(0.3, "passed"), (0.6, "passed"), (0.61, "error")])
def test_a_calibration_is_held_to_its_band_and_not_to_the_threshold(score, outcome):
    rubric = LlmRubric("Names the pier", lambda prompt: JudgeReply(score, "so it seems"), 0.5, 0.05)
    fixed = Case("a", calibration=Calibration("Somewhere west", "llm_rubric", 0.3, 0.6))
    assert Run(suite_of([fixed, "b"], rubric, **SAMPLED), {})["a::llm_rubric"].outcome == outcome


def test_strict_fails_additions_and_known_failures_that_now_pass():
    baseline = promote(suite_of("abc"), {"a": 0.2, "b": 0.2})
    run = Run(suite_of("abcd"), {"b": 0.2}, baseline, strict=True)
    assert run.red == ["a::quality", "d::quality", "@run::baseline"]


def test_strict_with_no_baseline_makes_every_row_an_error():
    assert {row.outcome for row in Run(suite_of(), {}, strict=True).rows.values()} == {"error"}


def test_only_the_table_and_the_kinds_of_row_choose_an_outcome():
    def chooses(call):
        words = [
            *(call.args[2:3] if ast.unparse(call.func) == "Row" else ()),
            *(k.value for k in call.keywords if k.arg == "outcome"),
        ]
        return ast.unparse(call.func) == "Decision" or any(
            not isinstance(word, ast.Starred) for word in words
        )

    trees = {
        path.name: ast.parse(path.read_text("utf-8")) for path in Path(digline.__file__).parent.rglob("*.py")
    }
    calls = (
        (name, node) for name, tree in trees.items() for node in ast.walk(tree) if isinstance(node, ast.Call)
    )
    rules, run_rows = list_kinds(GateConfig(false_alarms=0.05))
    kinds = {Path(inspect.getfile(kind)).name for kind in (*rules, *run_rows)}
    assert {name for name, call in calls if chooses(call)} - kinds == {"decide.py"}
