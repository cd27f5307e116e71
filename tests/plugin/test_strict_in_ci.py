"""Strict mode is the default in CI, for pytest and for the verbs that decide a stored run."""

import json

import pytest

from digline.cli import main

ON, OFF = "--digline-strict", "--digline-no-strict"


@pytest.fixture
def grown(project):
    """A suite with a case that its baseline lacks, which only strict mode minds."""
    project.suite(cases="a")
    project.promote()
    project.suite(cases="ab")
    return project


@pytest.mark.parametrize(
    ("variables", "ini", "arguments", "header"),
    [
        ({}, "", (), "off, because this is not CI"),
        ({"CI": ""}, "", (), "off, because this is not CI"),
        ({"CI": "true"}, "", (), "on, because `CI` is set"),
        ({"BUILD_NUMBER": "7"}, "", (), "on, because `BUILD_NUMBER` is set"),
        ({"CI": "true"}, "", (OFF,), f"off, because {OFF} was given"),
        ({"CI": "true"}, "digline_strict = false", (), "off, because `digline_strict` is false"),
        ({"CI": "true"}, f"addopts = {OFF}", (), f"off, because {OFF} was given"),
        ({}, "digline_strict = true", (), "on, because `digline_strict` is true"),
        ({}, "digline_strict = true", (OFF,), f"off, because {OFF} was given"),
        ({}, "digline_strict = false", (ON,), f"on, because {ON} was given"),
        ({}, f"addopts = {ON}", (OFF,), f"off, because {OFF} was given"),
    ],
)
def test_the_command_line_beats_the_ini_file_and_that_beats_ci(
    grown, monkeypatch, variables, ini, arguments, header
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    grown.write("pytest.ini", f"[pytest]\n{ini}\n")
    status = int(header.startswith("on"))
    ran = grown.run(*arguments)
    assert (ran.status, f"strict mode is {header}" in ran.text) == (status, True)
    assert (ON in ran.text) == (ON in arguments)
    assert main(["compare", *(flag.replace("digline-", "") for flag in arguments)]) == status


def test_a_report_of_a_stored_run_agrees_with_the_gate(grown, monkeypatch):
    grown.run()
    monkeypatch.setenv("CI", "true")
    for flags, is_red in [((), True), (("--no-strict",), False)]:
        assert main(["report", "-o", "report.json", *flags]) == 0
        (suite,) = json.loads((grown.path / "report.json").read_bytes())["suites"]
        assert any(row["outcome"] == "failed" for row in suite["rows"]) == is_red


def test_a_promotion_in_ci_needs_no_baseline(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.suite()
    ran = project.promote()
    assert (ran.status, "strict mode is off, because this is a promotion" in ran.text) == (0, True)


@pytest.mark.parametrize(("controller", "worker", "is_red"), [("1", "", True), ("", "1", False)])
def test_workers_follow_the_controller(grown, monkeypatch, controller, worker, is_red):
    monkeypatch.setenv("CI", controller)
    ran = grown.xdist("--dist=load", f"--tx=popen//env:CI={worker}")
    assert ("b::contains" in ran.red, ran.status, ran.text.count("strict mode is")) == (is_red, is_red, 1)


def test_a_deleted_suite_is_red_in_ci_until_its_baseline_goes_too(grown, monkeypatch):
    monkeypatch.setenv("CI", "true")
    grown.write("test_other.py", "def test_other(): pass")
    (grown.path / "suite.py").unlink()
    for ran in (grown.run(), grown.xdist("-n1")):
        assert (ran.status, "suite.py, is gone" in ran.text, "strict mode is on" in ran.text) == (
            1,
            True,
            True,
        )
    assert grown.run(OFF).status == 0
    grown.baseline().unlink()
    ran = grown.run()
    assert (ran.status, "digline" in ran.text.replace(str(grown.path), "")) == (0, False)


@pytest.mark.parametrize("arguments", [(), (ON,), ("-q", "--digline-redact")])
def test_every_summary_names_a_mended_known_failure(project, arguments):
    project.suite()
    project.answer(b="bad")
    project.promote()
    assert "known failure passed" not in project.run().text
    project.answer()
    ran = project.run(*arguments, "--digline-report=report.md")
    for text in (ran.text, (project.path / "report.md").read_text(encoding="utf-8")):
        assert "1 known failure passed in this run: `b::contains`" in text
    assert "known failure passed" not in project.promote().text + project.run().text


def test_every_summary_names_a_pairwise_row_that_was_never_promoted(project):
    project.suite(cases="a")
    project.promote()
    target = "from digline import Pairwise\ntarget = look_up"
    project.suite('Contains("ok"), Pairwise("Is it clear?", judge)', "a", "keep_answers=True", target)
    for arguments in [(), (ON,), ("-q", "--digline-redact"), ("-k", "contains")]:
        ran = project.run(*arguments, "--digline-report=report.md")
        for text in (ran.text, (project.path / "report.md").read_text(encoding="utf-8")):
            assert "has no approved answer, and so was not judged: `a::pairwise`" in text
