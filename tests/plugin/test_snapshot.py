import json

import pytest

from digline import Contains, CostBudget, EvaluatorInputs, JudgeReply, LlmRubric, Repeated, check
from digline.engine.expectation import read_verdict
from digline.gate.snapshots import SnapshotEntry, SnapshotSuite
from digline.run.masking import Masker

TEST = """
    import os
    from digline import *
    def test_reply(digline_snapshot):
        rubric = LlmRubric("Good?", lambda _: JudgeReply(float(os.environ["SCORE"]), "r"), 0.5, {tolerance})
        verdicts = [check(EvaluatorInputs("hello")) for check in (rubric, Contains("h"), Contains("e"))]
        assert verdicts == digline_snapshot
"""


@pytest.fixture
def run(project, monkeypatch):
    def run(score, *arguments, tolerance=0.05):
        monkeypatch.setenv("SCORE", str(score))
        project.write("test_it.py", TEST.format(tolerance=tolerance))
        return project.run("-p", "syrupy", *arguments)

    assert run(0.8).status == 1
    assert run(0.8, "--snapshot-update").status == 0
    return run


def test_a_score_may_fall_by_its_tolerance_and_no_more(run):
    assert run(0.75).status == 0
    ran = run(0.7)
    assert ran.status == 1
    assert "llm_rubric: 0.80 (pass) -> 0.70 (pass)" in ran.text
    assert run(0.7, tolerance=0.2).status == 1


def test_a_gain_passes_and_an_update_records_it(run):
    assert run(0.95).status == 0
    run(0.95, "--snapshot-update")
    assert run(0.8).status == 1


def test_an_error_is_never_recorded(project, run):
    (snapshot,) = project.path.rglob("*.verdicts")
    before = snapshot.read_bytes()
    ran = run(7, "--snapshot-update")
    assert (ran.status, snapshot.read_bytes()) == (1, before)
    assert "could not be judged" in ran.text
    assert "Traceback" not in ran.text


def test_without_syrupy_the_fixture_says_what_to_install(project):
    project.write("test_it.py", TEST.format(tolerance=0))
    assert "pip install syrupy" in project.run().text


def test_a_raised_cap_is_seen_although_the_score_is_the_same(project):
    test = """
        from digline import *
        def test_cost(digline_snapshot):
            assert CostBudget({0}, 0)(EvaluatorInputs("x", cost_usd={0} / 2)) == digline_snapshot
    """
    project.write("test_it.py", test.format(0.01))
    project.run("-p", "syrupy", "--snapshot-update")
    project.write("test_it.py", test.format(1))
    assert "the cap was raised from $0.01 to $1.00" in project.run("-p", "syrupy").text


def objections(before, now):
    return SnapshotSuite(SnapshotSuite(None, before).promote(), now).list_objections(strict=False)


def entries(*checks, cost=0.4):
    verdicts = [asked(EvaluatorInputs("hello", cost_usd=cost)) for asked in checks]
    judged = [read_verdict(verdict, "t", Masker.for_checks(checks), {}) for verdict in verdicts]
    return dict(zip(("it", "it-2"), judged, strict=False))


def rubric(text="Good?"):
    return LlmRubric(text, lambda prompt: JudgeReply(0.8, "r"), 0.5, 0.05)


def test_an_edited_check_is_noticed_and_a_moved_one_is_not():
    before = entries(Contains("h"), Contains("e"))
    assert objections(before, entries(Contains("e"), Contains("h"))) == []
    assert objections(before, entries(Contains("h"), Contains("l"))) == [
        "check `it-2` of case `t` was edited"
    ]
    assert objections(entries(rubric()), entries(rubric("Kind?"))) == ["check `it` of case `t` was edited"]
    assert "repeated less often" in objections(entries(Repeated(rubric(), 3, "2/3")), entries(rubric()))[0]


def test_a_tighter_cap_passes_as_in_a_suite_unless_the_cost_rose():
    before = entries(CostBudget(1, 0))
    assert objections(before, entries(CostBudget(0.5, 0))) == []
    assert "rose from $0.40 to $0.45" in objections(before, entries(CostBudget(0.5, 0), cost=0.45))[0]


def test_an_entry_with_no_identity_passes_until_an_update_adds_it():
    released = {"it": SnapshotEntry("pass", 0.8, 0.5, 0.05, {})}
    comparison = SnapshotSuite(released, entries(rubric()))
    assert comparison.list_objections(strict=True) == []
    updated = comparison.promote()
    assert updated["it"].identity and updated["it"].case_digest
    assert SnapshotSuite(updated, entries(rubric())).promote() == updated


@pytest.mark.parametrize(("drop", "outcome"), [(0.15, "passed"), (0.2, "failed")])
def test_a_suite_and_a_snapshot_agree_on_the_noise_of_votes(project, monkeypatch, drop, outcome):
    checks = """
        import os
        from digline import *
        votes = iter([0.7, 0.8, 0.9])
        judge = lambda _: JudgeReply(next(votes) - float(os.getenv("DROP", 0)), "r")
        rubric = LlmRubric("Good?", judge, 0.1, 0.05)
        repeated = Repeated(rubric, 3, "2/3")
    """
    suite = """
        suite = Suite("t", "dev", "n", [repeated], [Case("a")], samples=1)
        def target(case):
            return "hello"
    """
    test = """
        def test_it(digline_snapshot):
            assert repeated(EvaluatorInputs("hello")) == digline_snapshot
    """
    project.write("suite.py", checks + suite)
    project.write("test_it.py", checks + test)
    assert project.run("-p", "syrupy", "--snapshot-update", "--digline-promote").status == 0
    monkeypatch.setenv("DROP", str(drop))
    outcomes = project.run("-p", "syrupy").outcomes
    assert (outcomes["a::llm_rubric"], outcomes["test_it"]) == (outcome, outcome)


def test_the_body_of_a_check_function_is_watched():
    before, now = (
        check(lambda inputs: "h" in inputs.output, name="has"),
        check(lambda inputs: "e" in inputs.output, name="has"),
    )
    assert objections(entries(before), entries(now)) == ["check `it` of case `t` was edited"]


SUMS = """
    import os, pytest
    from digline import *
    @pytest.mark.parametrize("asked", {ids}, ids={ids})
    def test_sum(asked, digline_snapshot):
        if asked == os.getenv("SKIPPED"):
            pytest.skip()
        answer = "12" if asked == {ids}[0] and not os.getenv("FALLEN") else "13"
        assert Levenshtein(threshold=0.4)(EvaluatorInputs(answer, expected="12")) == digline_snapshot
"""


@pytest.mark.parametrize("ids", [["6*2", "6/2"], ["6*2", "62"], ["A", "a"], ["x" * 300 + "a", "x" * 300]])
def test_each_test_has_a_file_of_its_own(project, monkeypatch, ids):
    project.write("test_it.py", SUMS.format(ids=ids))
    ran = project.run("-p", "syrupy", "--snapshot-update")
    assert (ran.status, "Warning" in ran.text) == (0, False)
    monkeypatch.setenv("SKIPPED", ids[0])
    project.run("-p", "syrupy", "--snapshot-update")
    assert len({path.name.lower() for path in project.path.rglob("*.verdicts")}) == 2
    monkeypatch.delenv("SKIPPED")
    monkeypatch.setenv("FALLEN", "1")
    assert "1 failed, 1 passed" in project.run("-p", "syrupy").text


def test_a_released_file_serves_under_its_old_name_until_an_update(project, monkeypatch):
    project.write("test_it.py", SUMS.format(ids=["6*2"]))
    entry = {"status": "pass", "score": 1, "threshold": 0.4, "tolerance": 0, "bounds": {}}
    project.write("__snapshots__/test_it/test_sum[62].verdicts", json.dumps({"levenshtein": entry}))
    assert project.run("-p", "syrupy", "--digline-strict").status == 0
    monkeypatch.setenv("FALLEN", "1")
    assert "1.00 (pass) -> 0.50 (pass)" in project.run("-p", "syrupy").text
    project.run("-p", "syrupy", "--snapshot-update")
    (file,) = project.path.rglob("*.verdicts")
    assert file.stem != "test_sum[62]"
    assert project.run("-p", "syrupy").status == 0


@pytest.mark.parametrize("flag", ["--snapshot-update", "--snapshot-update-new-only"])
def test_an_update_in_addopts_is_refused_and_changes_nothing(project, run, flag):
    (snapshot,) = project.path.rglob("*.verdicts")
    before = snapshot.read_bytes()
    ran = run(0.6, "--digline-strict", "-o", f"addopts={flag}")
    assert (ran.status, snapshot.read_bytes()) == (1, before)
    assert f"{flag} is in `addopts`" in ran.text


def test_a_refused_update_deletes_none_of_a_tests_later_snapshots(project):
    project.write(
        "test_two.py",
        """
        from digline import *
        def test_two(digline_snapshot):
            for needle in "he":
                assert Contains(needle)(EvaluatorInputs("hello")) == digline_snapshot
        """,
    )
    project.run("-p", "syrupy", "--snapshot-update")
    ran = project.run("-p", "syrupy", "-o", "addopts=--snapshot-update")
    assert (ran.status, len(list(project.path.rglob("*.verdicts")))) == (1, 2)


def test_a_damaged_snapshot_fails_until_an_update(project, run):
    (snapshot,) = project.path.rglob("*.verdicts")
    snapshot.write_text("<<<<<<< HEAD")
    assert "missing or damaged" in run(0.8).text
    run(0.8, "--snapshot-update")
    assert run(0.8).status == 0
