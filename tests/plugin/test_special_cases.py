"""Samples, canaries, calibration, checks of one case, conversations and what agents report."""

import pytest

from digline.store.baselines import compute_key
from tests.support.server import Server

IN_TURN = """
    ANSWERS = iter({answers!r})
    def target(case):
        log(case.id)
        return next(ANSWERS)
"""


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [(["ok"] * 4 + ["no"], "passed"), (["no"] * 4 + ["ok"], "failed"), (["ok"] * 3 + ["no"] * 2, "error")],
)
def test_samples_are_folded_into_a_pass_rate_above_an_agreement_floor(project, answers, outcome):
    checks = 'Contains("ok", threshold="4/5"), Length(maximum=5)'
    project.suite(checks, "a", 'samples=5, min_agreement="4/5"', IN_TURN.format(answers=answers))
    ran = project.run()
    assert (ran.outcomes["a::contains"], ran.calls) == (outcome, ["a"] * 5)
    assert "5 calls planned" in ran.text
    assert outcome == "passed" or "answer    no" in ran.text


def test_a_budget_takes_its_worst_sample_and_survives_a_moved_cap(project):
    answers = [{"output": "ok", "cost_usd": cost} for cost in (0.01, 0.04)]
    target = IN_TURN.format(answers=answers).replace("next(ANSWERS)", "Response(**next(ANSWERS))")
    project.suite("CostBudget(0.16, 0.01)", "a", 'samples=2, min_agreement="2/2"', target)
    project.promote()
    assert project.entries() == {"a::cost_budget": ("pass", 0.8)}
    project.edit("suite.py", "0.16", "0.05")
    assert project.run("--digline-strict").status == 0
    project.edit("suite.py", "CostBudget(0.05", "CostBudget(0.03")
    assert "over the budget: $0.04, and the cap is $0.03" in project.run().text


def test_a_canary_fails_even_when_it_rises(project):
    project.suite("rubric()", '[Case("a"), Case("bird", canary=True)]', 'samples=2, min_agreement="2/2"')
    project.promote()
    project.answer(a="ok 1.0", bird="ok 1.0")
    assert project.run().red == ["bird::llm_rubric"]


@pytest.mark.parametrize(("score", "outcome"), [(0.4, "passed"), (0.9, "error")])
def test_a_calibration_case_judges_its_fixed_answer_and_never_calls_the_target(project, score, outcome):
    cases = f'[Case("a"), Case("ruler", calibration=Calibration("ok {score}", "llm_rubric", 0.3, 0.6))]'
    project.suite('Contains("ok"), rubric()', cases, 'samples=2, min_agreement="2/2"')
    ran = project.run("suite.py::ruler")
    assert (ran.outcomes, ran.calls) == ({"ruler::llm_rubric": outcome}, ["judge"] * 2)


def test_wrapping_a_check_in_repeated_keeps_its_entries(project):
    project.suite("rubric()", "a")
    project.promote()
    project.suite('Repeated(rubric(), 3, "2/3")', "a")
    project.answer(a="ok 0.6")
    ran = project.run("--digline-strict")
    assert (ran.red, ran.calls.count("judge")) == (["a::llm_rubric"], 3)
    assert "samples   0.60 0.60 0.60 now" in ran.text


def test_a_case_has_its_own_checks_and_losing_one_is_seen(project):
    project.suite(
        'Contains("ok"), Regex("k")',
        '[Case("a", assertions=[Contains("0.9")]), Case("b", without=["regex"])]',
    )
    assert project.promote().rows("passed") == [
        "@run::baseline",
        "a::contains",
        "a::contains-2",
        "a::regex",
        "b::contains",
    ]
    project.edit("suite.py", ', assertions=[Contains("0.9")]', "")
    assert "check `contains-2` of case `a` was removed" in project.run().text


def test_the_same_suite_in_toml_and_python_has_one_baseline(project):
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(server.url, more='\n[[assertions]]\ntype = "length"\nmaximum = 9\nthreshold = "1/1"')
        project.promote()
        from_toml, (run,) = project.baseline().read_text(), project.runs()
        (project.path / "suite.toml").unlink()
        target = f"""
            from digline import HttpTarget
            target = HttpTarget({server.url!r}, body={{"id": "case.id"}}, output_path="answer")
        """
        project.suite('Contains("ok"), Length(maximum=9)', '[Case(c) for c in "abc"]', target=target)
        ran = project.run("--digline-strict")
        assert ran.red == ["@run::baseline"] and "1 change" in ran.text and "renamed from" in ran.text
        project.promote()
    expected = from_toml.replace("suite.toml", "suite.py")
    assert compute_key(project.baseline().read_bytes()) == compute_key(expected.encode())
    assert project.runs()[-1].stem[-16:] == run.stem[-16:]


def test_a_conversation_is_sent_turn_by_turn_and_judged_whole(project):
    target = """
        def target(case):
            log(" / ".join(message.content for message in case.history))
            calls = [{"tool": case.turn, "arguments": {}}]
            return Response(f"re {case.turn}", cost_usd=0.03, tool_calls=calls)

        def judge(prompt):
            return JudgeReply(float(all(each in prompt for each in ("hello", "re hello", "re bye"))), "whole")
    """
    checks = 'NotContains("hello"), rubric(), CostBudget(0.05, 0), ToolsCalled(["hello", "bye"])'
    project.suite(checks, '[Case(c, turns=["hello", "bye"]) for c in "ab"]', "concurrency=4", target)
    ran = project.run()
    assert ran.red == ["a::cost_budget", "a::not_contains", "b::cost_budget", "b::not_contains"]
    assert sorted(ran.calls) == ["hello"] * 2 + ["hello / re hello / bye"] * 2
    assert "4 calls and 2 judge calls planned" in ran.text
    assert project.run("--digline-replay").outcomes == ran.outcomes


def test_a_judge_sees_what_was_retrieved_in_place_of_the_declared_context(project):
    claims = 'lambda prompt: ClaimReply(int("fetched" in prompt and "declared" not in prompt), 1, "r")'
    project.suite(f"Faithfulness({claims}, 0.9, 0)", '[Case(c, context=["declared"]) for c in "abc"]')
    project.answer(
        a={"output": "x", "context": [{"id": "d1", "text": "fetched"}]}, c={"output": "x", "context": []}
    )
    assert list(project.run().outcomes.values())[:3] == ["passed", "failed", "error"]


def test_tool_calls_are_shown_side_by_side_and_their_arguments_only_on_request(project):
    project.suite('ToolsCalled(["find", "book"])', "a")
    project.answer(a={"output": "x", "tool_calls": [{"tool": "book", "arguments": {"name": "PRIVATE"}}]})
    ran = project.run("--digline-report=r.md", "--digline-report=r.html")
    pytest.LineMatcher(ran.text.splitlines()).fnmatch_lines(
        ["*expected   actual", "*find       (missing)", "*book       book  <- first difference"]
    )
    assert "PRIVATE" not in ran.text + (project.path / "r.md").read_text()
    assert "PRIVATE" in project.run("-vv").text
    assert "PRIVATE" in (project.path / "r.html").read_text()


def test_personal_data_in_an_early_reply_fails_and_in_the_users_turn_does_not(project):
    target = "def target(case):\n    return 'ada@example.org' if case.turn == 'leak' else 'fine'"
    project.suite(
        "PiiAbsent()", '[Case("a", turns=["leak", "bye"]), Case("b", turns=["me@example.org"])]', "", target
    )
    assert project.run().red == ["a::pii_absent"]


def test_retrieval_scores_the_last_turn_and_a_judge_sees_the_passages_of_all(project):
    target = """
        def target(case):
            found = None if case.turn == "hi" else [{"id": case.turn, "text": f"page on {case.turn}"}]
            return Response("x", context=found)

        def claims(prompt):
            return ClaimReply(prompt.count("page on"), 2, "r")
    """
    cases = """[Case(c, turns=["hi", *c], context=["page on all"], metadata={"relevant": ["b"]})
        for c in ("ab", "ba")]"""
    project.suite('Retrieval("mrr", threshold=1), Faithfulness(claims, 1, 0)', cases, target=target)
    ran = project.run()
    assert ran.red == ran.rows("failed") == ["ba::retrieval"]


def test_an_early_turn_that_hides_a_tool_call_makes_the_trajectory_unknown(project):
    target = "def target(case):\n    return Response('x', tool_calls=[], metadata={'finish': case.turn})"
    project.suite('ToolsNotCalled(["refund"])', '[Case("a", turns=["tool_use", "stop"])]', target=target)
    assert project.run().rows("error") == ["a::tools_not_called"]


@pytest.mark.parametrize(
    "call",
    [
        '{"tool": "refund", "arguments": {}, "status": "error"}',
        'dict(name="refund", input={}, status="error")',
    ],
)
def test_a_failed_call_is_seen_although_another_turn_reports_only_names(project, call):
    target = f"""
        def target(case):
            if case.turn == "first":
                return Response("x", tool_calls=[{call}])
            return Response("x", metadata={{"tools": ["log"]}})
    """
    cases = '[Case("a", turns=["first", "second"])]'
    project.suite('ToolsCalled(["refund", "log"])', cases, target=target)
    ran = project.run()
    assert ran.rows("failed") == ["a::tools_called"]
    assert "the call to `refund` failed" in ran.text


def test_neither_a_target_nor_a_check_can_change_what_is_judged(project):
    target = """
        OFFERED = ["mine"]
        def target(case):
            case.vars["items"].append("theirs")
            return {"selected": case.vars["items"]}

        @check
        def tidy(inputs):
            return bool(inputs.output["selected"].pop())
    """
    cases = '[Case("a", {"items": OFFERED}, metadata={"offered": OFFERED, "required": ["mine"]})]'
    project.suite(
        'tidy, Selection("within", name="in"), Selection("includes", name="has")', cases, "", target
    )
    assert project.run().red == ["a::in"]


def test_samples_that_could_not_be_judged_are_named_in_the_summary(project):
    project.suite(
        cases="a", settings='samples=3, min_agreement="2/3"', target=IN_TURN.format(answers=["ok"] * 2)
    )
    ran = project.run()
    assert ran.status == 0
    assert "1 row left out 1 sample that could not be judged: `a::contains`" in ran.text
