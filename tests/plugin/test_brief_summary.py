"""What a green run prints without `-v`."""

from digline.cli import main
from tests.support.project import DEFAULT_GATE


def summary(ran):
    lines = ran.text.split("= digline =")[1].splitlines()[1:]
    return [line for line in lines if line and not line.startswith("=")]


def test_the_table_comes_with_v_with_a_failure_and_with_a_promotion(project):
    project.suite()
    assert "passed  score" in project.promote().text
    assert summary(project.run()) == [
        "suite.py (dev): 0 worse, 0 better, 3 unchanged, 0 new, 0 not judged",
        "  3 calls, no cost reported",
    ]
    assert "95% interval" in project.run("-v").text
    project.answer(a="no")
    assert "95% interval" in project.run().text


def test_the_third_line_gives_one_note_and_names_the_others(project):
    project.suite(settings=f"keep_answers=True, {DEFAULT_GATE}")
    assert summary(project.run())[2:] == [
        "  No baseline yet, so only thresholds count. To record one, run `pytest suite.py --digline-promote`."
    ]
    assert main(["promote", "--run", "latest", "--replacing", "none"]) == 0
    project.answer(a="ok, reworded")
    (third,) = summary(project.run())[2:]
    assert third.endswith("--digline-top-up`. `pytest -v` says more on: changed answers.")
    assert "1 answer changed" in project.run("-v").text


def test_new_rows_that_ci_would_fail_are_named(project):
    project.suite('Contains("o")')
    project.promote()
    project.suite('Contains("o"), Contains("k")')
    assert summary(project.run())[2:] == ["  Promote the 3 new rows, or strict mode will be red in CI."]
    assert project.run("--digline-strict").status == 1


def test_many_suites_share_a_header(project):
    for number in range(6):
        project.suite(name=f"desk{number}", file=f"s{number}/suite.py")
    ran = project.run()
    assert "digline: 6 suites: 18 cases, 18 calls planned; `-v` lists them" in ran.text
    assert "digline: s0/suite.py" not in ran.text
    assert "digline: s0/suite.py (dev): 3 cases" in project.run("-v").text
