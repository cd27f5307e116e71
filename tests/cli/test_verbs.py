import json
import re
import subprocess
import sys

import pytest

from tests.support.project import HANGING, wait_until

LABELLED = '[Case(c, label="positive") for c in "abcd"] + [Case("e", label="negative", suspended="later")]'


def refused(said, words):
    return said.status == 64 and words in said.err and "Traceback" not in said.err and not said.out


@pytest.fixture
def promoted(project):
    project.suite('rubric(), Recall("llm_rubric", "1/4", 0)', LABELLED, 'environments=["prod"]')
    project.answer(d="ok 0.1")
    project.promote()
    return project


def test_run_prints_the_key_alone_and_exits_0_even_when_rows_fail(project):
    project.suite(
        target="@pytest.fixture\ndef word():\n    return 'no'\ndef target(case, word):\n    return word"
    )
    done = subprocess.run(
        [sys.executable, "-m", "digline", "run", "--suite", "suite.py"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, f"{project.runs()[0].stem}\n")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-\d{6}-00-00-[0-9a-f]{16}\n", done.stdout)
    assert "3 failed" in done.stderr


def test_run_is_not_a_success_when_nothing_was_judged_or_the_suite_is_broken(project, digline):
    project.suite()
    project.answer(b="RAISE")
    assert digline("run", "--", "-k", "b").status == 2
    project.edit("suite.py", "Contains(", "Contain(")
    assert digline("run").status == 64


@pytest.mark.parametrize(
    ("answers", "status"),
    [({}, 0), ({"d": "ok 0.1"}, 0), ({"a": "ok 0.7"}, 1), ({"a": "ok 0.2", "b": "RAISE"}, 2)],
)
def test_compare_agrees_with_pytest_on_every_row(promoted, digline, answers, status):
    promoted.answer(answers)
    ran = promoted.run()
    said = digline("compare", "--run", "latest", "--json")
    rows = said.json["suites"][0]["rows"]
    assert {f"{row['case'] or '@run'}::{row['check']}": row["outcome"] for row in rows} == ran.outcomes
    assert said.status == status


def test_compare_refuses_a_partial_run_and_another_version_of_the_suite(promoted, digline):
    whole = promoted.runs()[0].stem
    promoted.run("suite.py::a")
    assert refused(digline("compare"), "is partial: it lacks all or part of 3 cases")
    assert digline("compare", "--run", whole).status == 0
    promoted.edit("suite.py", '"abcd"', '"abcdf"')
    assert refused(digline("compare", "--run", whole), "its cases have changed")


def test_latest_is_never_silently_an_older_run(promoted, digline):
    promoted.run()
    killed = promoted.runs()[-1]
    killed.write_text("".join(killed.read_text().splitlines(keepends=True)[:-1]))
    assert refused(digline("compare"), "it did not end")
    killed.write_text("")
    assert refused(digline("compare"), "cannot be read")
    assert [run["state"] for run in digline("list", "--json").json["runs"]] == ["unreadable", "whole"]


def test_explain_needs_no_baseline_and_takes_a_partial_run(project, digline):
    project.suite()
    project.answer(b="no")
    project.run("suite.py::b")
    said = digline("explain", "--run", "latest")
    assert said.status == 0
    assert "FAILED b::contains: scored 0.00, under the threshold of 1.00" in said.out
    assert "This run is partial" in said.out


def test_promote_gives_pytests_bytes_and_only_over_the_baseline_named(promoted, digline):
    from_pytest = promoted.baseline().read_bytes()
    key = digline("list", "--json").json["baseline_key"]
    assert refused(digline("promote", "--run", "latest", "--replacing", "none"), f"--replacing {key}")
    promoted.baseline().unlink()
    said = digline("promote", "--run", "latest", "--replacing", "none", "--json")
    assert (said.json["baseline_key"], said.json["known_failures"]) == (key, ["d::llm_rubric"])
    assert promoted.baseline().read_bytes() == from_pytest


def test_promote_refuses_errors_and_a_changed_config_hash(promoted, digline):
    before, good = promoted.baseline().read_bytes(), promoted.runs()[0].stem
    key = digline("list", "--json").json["baseline_key"]
    promoted.answer(a="ok 0.6", b="RAISE")
    promoted.run()
    assert refused(digline("promote", "--run", "latest", "--replacing", key), "could not be judged")
    promoted.edit("suite.py", "tolerance=0.05", "tolerance=0.06")
    assert refused(digline("promote", "--run", good, "--replacing", key), "config_hash")
    assert promoted.baseline().read_bytes() == before


def test_diff_compares_runs_of_two_environments(promoted, digline):
    promoted.answer(a="ok 0.6", b="ok 1.0", d="ok 0.1")
    promoted.run("--digline-env=prod")
    dev, prod = (run.stem for run in promoted.runs())
    said = digline("diff", dev, prod)
    assert said.status == 0
    assert "a::llm_rubric: fell by 0.30" in said.out
    assert "before    ok 0.9" in said.out
    assert "PASSED b::llm_rubric: 0.90 -> 1.00, better" in said.out
    assert prod in digline("list", "--env", "prod").out


def test_report_writes_a_file_and_view_opens_one(promoted, digline, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", lambda url: opened.append(url) or True)
    assert digline("report", "-o", "out/r.json").status == digline("view").status == 0
    assert json.loads((promoted.path / "out/r.json").read_text())["verdict"] == "passed"
    assert opened == [(promoted.runs()[0].parent / "report.html").as_uri()]
    assert "<html" in (promoted.runs()[0].parent / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "required"),
        ("frobnicate", "invalid choice"),
        ("promote --run latest", "--replacing"),
        ("compare --suite nowhere.toml", "there is no file"),
        ("compare --run ../../x", "the run ../../x cannot be read"),
        ("list --env prd", "it has `dev`, `prod`"),
        ("explain --env prod", "no run of `desk` in `prod`"),
        ("report -o r.pdf", "must end in"),
    ],
)
def test_a_refusal_is_a_sentence_and_exit_64(promoted, digline, arguments, words):
    assert refused(digline(*arguments.split()), words)


def test_terminating_run_stops_pytest_and_closes_the_run(project):
    project.suite(target=HANGING)
    project.answer(b="HANG")
    with subprocess.Popen(
        [sys.executable, "-m", "digline", "run"], stdout=subprocess.PIPE, text=True
    ) as process:
        wait_until(lambda: "b" in project.calls())
        process.terminate()
        assert process.communicate(timeout=30)[0].strip() == project.runs()[0].stem
    assert (process.returncode, project.calls()) == (2, ["a", "b"])
