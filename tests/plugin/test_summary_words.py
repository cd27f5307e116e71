"""What real runs under the default gate say in their summaries."""

import re
import shlex

import pytest

from digline.cli import main
from tests.plugin.test_pairwise import approve
from tests.plugin.test_top_up import TARGET
from tests.support.project import DEFAULT_GATE


def find_line(ran, check):
    return " ".join(re.search(rf"^  {check}  +\d.*", ran.text, re.MULTILINE)[0].split())


def test_budgets_are_tabled_and_plotted_in_their_own_units(project):
    def answer(usd, milliseconds):
        project.answer(
            {case: {"output": "ok", "cost_usd": usd, "latency_ms": milliseconds} for case in "abc"}
        )

    budgets = "CostBudget(max_usd=1, tolerance=0.1), LatencyBudget(max_ms=5000, tolerance=0.1)"
    project.suite(budgets, settings=DEFAULT_GATE)
    answer(0.0001, 100)
    project.promote()
    answer(0.00012, 90)
    ran = project.run("-v", "--digline-report=report.html")
    assert "100% $0.00012 $0.0001 +$0.00002 " in find_line(ran, "cost_budget")
    assert "100% 90 ms 100 ms -10 ms " in find_line(ran, "latency_budget")
    page = (project.path / "report.html").read_text(encoding="utf-8")
    assert "mean $0.0001 → $0.00012" in page and "mean 100 ms → 90 ms" in page


def test_a_loser_whose_approved_answer_is_kept_is_neither_accepted_as_failing_nor_played_down(project):
    approve(project, "abcdefgh", DEFAULT_GATE)
    project.answer(a="poor 0.1")
    assert project.run().red == ["a::pairwise"]
    ran = project.promote("--digline-replay")
    assert "kept 1 approved answer" in ran.text and "accepted as failing" not in ran.text
    assert find_line(ran, "pairwise").endswith("1 row got worse")


def test_the_baselines_share_is_of_its_answers_in_a_run_as_in_a_promotion(project):
    project.suite(cases="abcd", settings=DEFAULT_GATE, target=TARGET)
    project.answer({case: ["ok", "no", "ok"] for case in "abc"})
    project.promote()
    project.answer(dict.fromkeys("abc", "ok"))
    for ran in (project.run("-v"), project.promote()):
        assert "100% (was 75%) 1.000 0.750" in find_line(ran, "contains")


def test_the_baselines_share_counts_the_samples_that_a_top_up_added(project):
    project.suite("rubric()", "abcd", "samples=1", TARGET)
    project.answer(dict.fromkeys("abcd", "ok 0.52"))
    project.promote()
    project.suite("rubric()", "abcd", DEFAULT_GATE, TARGET)
    project.answer({case: ["ok 0.52", "ok 0.55", "ok 0.58"] for case in "abcd"})
    assert "Topped up 4 rows" in project.run("--digline-top-up").text
    assert "0.520 0.550" in find_line(project.run(), "llm_rubric")


@pytest.mark.parametrize("flags", [[], ["--digline-items=case"], ["--digline-save-run=saved"]])
def test_one_command_accepts_every_mended_known_failure_and_no_regression(project, monkeypatch, flags):
    project.suite(cases="abcdefgh", settings=DEFAULT_GATE)
    project.answer(dict.fromkeys("bcd", "no"))
    project.promote()
    project.answer(dict.fromkeys("bcd", "ok"), a="no")
    monkeypatch.setenv("CI", "true")
    ran = project.run(*flags)
    command = re.search(r"To accept all 3 known failures that now pass:\n(.*)", ran.text)[1]
    program, *arguments = shlex.split(command)
    status = main(arguments) if program == "digline" else project.run(*arguments).status
    assert (status, project.run().red) == (0, ["a::contains"])
