import pytest
from msgspec import structs

from digline.core import CostBudget, JudgeReply, LlmRubric, Mean, Repeated
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import Gate, GateMode
from digline.run import Case
from tests.support.gating import SAMPLED, Quality, Run, promote, suite_of

ROW = "@run::baseline"
OTHER, MEAN = Quality("other"), Mean("quality", 0.5, 0.1)


def watched(accepted, today, **mode):
    return Run(today, {}, promote(accepted, {}), **mode)[ROW]


def judged_by(judge):
    return suite_of("a", LlmRubric("Names the pier", judge, 0.5, 0.05))


def kind(prompt):
    return JudgeReply(1.0, "it does")


def kinder(prompt):
    return JudgeReply(1.0, "it surely does")


def test_with_no_baseline_it_is_skipped():
    assert Run(suite_of(), {})[ROW].outcome == "skipped"


@pytest.mark.parametrize(
    ("accepted", "today", "said"),
    [
        (suite_of("ab"), suite_of("a"), "case `b` was removed"),
        (suite_of("a"), suite_of([Case("a", {"to": "Mull"})]), "case `a` was edited"),
        (suite_of("ab"), suite_of(["a", Case("b", suspended="storm")]), "case `b` was suspended"),
        (suite_of("a", Quality(), OTHER), suite_of("a"), "check `other` was removed"),
        (suite_of("a"), suite_of("a", Quality(edition=2)), "check `quality` was edited"),
        (suite_of("a"), suite_of("a", Quality(threshold=0.4)), "lowered from 0.50 to 0.40"),
        (suite_of("a"), suite_of("a", Quality(tolerance=0.1)), "widened from 0.05 to 0.10"),
        (suite_of("a", CostBudget(1, 0.1)), suite_of("a", CostBudget(2, 0.1)), "raised from $1.00 to $2.00"),
        (suite_of("a", Repeated(Quality(), 3, "2/3")), suite_of("a"), "repeated less often"),
        (suite_of("a", Quality(), MEAN), suite_of("a"), "aggregate `mean` was removed"),
        (suite_of([Case("a", assertions=[OTHER])]), suite_of("a"), "`other` of case `a` was removed"),
        (
            suite_of("ab", Quality(), OTHER),
            suite_of([Case("a", without=["other"]), "b"], Quality(), OTHER),
            "case `a` now goes without `other`",
        ),
        (judged_by(kind), judged_by(kinder), "the judge changed from `kind` to `kinder`"),
        (suite_of(**SAMPLED), suite_of(samples=5, min_agreement="2/5"), "`min_agreement` changed"),
        (suite_of(**SAMPLED), suite_of(**SAMPLED, false_alarms="1/20"), "`false_alarms` changed"),
        (
            suite_of("a", Quality(), MEAN),
            suite_of("a", Quality(), MEAN, counted_only=["quality"]),
            "`counted_only` changed from none to [quality]",
        ),
    ],
)
def test_a_weakening_fails_until_it_is_promoted(accepted, today, said):
    row = watched(accepted, today)
    assert row.outcome == "failed"
    assert [said in detail for detail in row.details] == [True]
    assert Run(today, {}, promote(today, {}, promote(accepted, {})))[ROW].outcome == "passed"


@pytest.mark.parametrize(
    ("today", "strictly"),
    [
        (suite_of("ba"), "passed"),
        (suite_of("ab", Quality(threshold=0.6, tolerance=0.01)), "passed"),
        (suite_of("ab", Repeated(Quality(), 3, "2/3")), "passed"),
        (suite_of("abc"), "failed"),
        (suite_of("ab", Quality(), OTHER), "failed"),
        (suite_of("ab", Quality(), MEAN), "failed"),
        (suite_of([Case("a", assertions=[OTHER]), "b"]), "failed"),
    ],
)
def test_asking_more_passes_and_only_strict_minds_additions(today, strictly):
    assert watched(suite_of(), today).outcome == "passed"
    assert watched(suite_of(), today, strict=True).outcome == strictly


@pytest.mark.parametrize(
    "term", [{"declared_price": {"input_per_mtok": 1.0}}, {"expect_config": {"seed": 1}}]
)
def test_the_targets_terms_are_watched_except_in_a_borrowed_baseline(term):
    baseline = promote(suite_of(), {})
    own, borrowed = (
        Gate(structs.replace(baseline.config, **term), BaselineLookup(baseline, borrowed=lent)).run_row(
            "baseline", {}
        )
        for lent in (False, True)
    )
    assert (own.outcome, borrowed.outcome) == ("failed", "passed")


def test_a_baseline_under_an_older_name_fails():
    row = Gate(Run(suite_of(), {}).config, BaselineLookup(older=("ferries/old",))).run_row("baseline", {})
    assert row.outcome == "failed"
    assert "ferries/old" in row.details[0]


def test_an_unreadable_baseline_or_a_borrowed_one_under_strict_blocks_the_suite():
    baseline = promote(suite_of(), {})
    assert Gate(baseline.config, BaselineLookup(problem="it is empty")).blocked == "it is empty"
    assert Gate(baseline.config, BaselineLookup(baseline, borrowed=True), GateMode(strict=True)).blocked
    assert not Gate(baseline.config, BaselineLookup(baseline, borrowed=True)).blocked


def test_a_changed_pin_errors_every_row_and_a_changed_prompt_gates_nothing():
    files = {"policy.md": "No dogs", "prompt.md": "Be brief"}
    baseline = promote(suite_of(), {}, artifacts=files, pinned=("policy.md",))

    def edited(name, **mode):
        return Run(suite_of(), {}, baseline, artifacts={**files, name: "?"}, pinned=("policy.md",), **mode)

    assert {row.outcome for row in edited("policy.md").rows.values()} == {"error"}
    assert edited("policy.md", promote=True)["a"].outcome == "error"
    assert edited("policy.md", promote=True, accept_suite_changes=True).red == []
    assert edited("prompt.md").red == []
    assert Run(suite_of(), {}, baseline, artifacts=files)[ROW].details == ("`policy.md` is no longer pinned",)


def test_no_case_left_to_judge_is_an_error_even_when_promoting():
    assert Run(suite_of([Case("a", suspended="storm")]), {}, promote=True)[ROW].outcome == "error"
