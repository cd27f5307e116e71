"""Each kind of red row under the noise gate, accepted in each way from its stored run."""

import io
import json

import pytest

from digline.cli import main

CASES = [f"c{n}" for n in range(12)]
MEAN = 'run_assertions=[Mean(over="llm_rubric", threshold=0.3, tolerance=0.02)]'

# The checks, further settings, the baseline's answers, today's, and a row that they turn red.
SITUATIONS = {
    "break": ("rubric()", "", {}, {"c0": "ok 0.1"}, "c0::llm_rubric"),
    "breaks": ('Contains("ok")', "", {}, dict.fromkeys(CASES[:9], "no"), "@run::drift[contains]"),
    "drift": ("rubric()", "", {}, dict.fromkeys(CASES, "ok 0.86"), "@run::drift[llm_rubric]"),
    "aggregate": ("rubric()", MEAN, {}, dict.fromkeys(CASES, "ok 0.86"), "@run::mean"),
    "mended": ('Contains("ok")', "", {"c0": "no"}, {}, "c0::contains"),
    "ban": ('NotContains("rude")', "", {}, {"c0": "rude"}, "c0::not_contains"),
    "first baseline": ('Contains("ok")', "", None, {"c0": "no"}, "c0::contains"),
}


def accept(way, project, red, monkeypatch, capfd):
    if way == "review":
        monkeypatch.setattr("sys.stdin", io.StringIO("y" * 40))
        return main(["review"])
    if way == "rows":
        return main(["promote", "--run=latest", *(f"--row={label}" for label in red)])
    if way == "whole":
        capfd.readouterr()
        main(["compare", "--json"])
        key = json.loads(capfd.readouterr().out)["suites"][0]["baseline_key"]
        return main(["promote", "--run=latest", f"--replacing={key or 'none'}"])
    ran = project.promote("--digline-replay", *(f"suite.py::{label}" for label in red if way == "node ids"))
    assert ran.calls == []
    return ran.status


@pytest.mark.parametrize("way", ["review", "rows", "whole", "replay", "node ids"])
@pytest.mark.parametrize("situation", SITUATIONS)
def test_the_same_run_is_green_afterwards(project, monkeypatch, capfd, situation, way):
    checks, settings, before, now, row = SITUATIONS[situation]
    project.suite(checks, CASES, f'false_alarms="1/20", {settings}')
    if before is not None:
        project.answer(before)
        project.promote()
    project.answer(now)
    seen = project.run(*(["--digline-strict"] if before is not None else []))
    key = project.runs()[-1].stem
    assert row in seen.red

    assert accept(way, project, seen.red, monkeypatch, capfd) == 0
    strict = ["--strict"] if before is not None else []
    assert main(["compare", f"--run={key}", *strict]) == 0
    assert project.run("--digline-top-up").status == 0
    again = project.run()
    assert (again.red, "thin entr" in again.text) == ([], False)


@pytest.mark.parametrize("way", ["rows", "node ids"])
def test_the_rows_that_were_not_chosen_stay_red(project, monkeypatch, capfd, way):
    project.suite(cases=CASES, settings='false_alarms="1/20"')
    project.promote()
    project.answer(dict.fromkeys(CASES, "no"))
    seen = project.run()
    key = project.runs()[-1].stem
    assert accept(way, project, ["c0::contains"], monkeypatch, capfd) == 0
    written = project.baseline().read_bytes()
    assert accept(way, project, ["@run::drift[contains]"], monkeypatch, capfd) != 0
    assert project.baseline().read_bytes() == written
    replayed = project.run("--digline-replay", f"--digline-run={key}")
    assert replayed.red == [label for label in seen.red if label != "c0::contains"]
