"""A case under a new id is held to its old entries."""

import json
import re
import shlex

import pytest

from digline.cli import main
from tests.release.test_stored_data import DATA, keep_the_rule, unpack
from tests.support.project import DEFAULT_GATE

BASELINE = "@run::baseline"


def write_suite(project, questions, settings="", checks="rubric()"):
    cases = ", ".join(f"Case({case!r}, vars={{'q': {question!r}}})" for case, question in questions.items())
    project.suite(checks, f"[{cases}]", settings)


def read_cases(project):
    cases = json.loads(project.baseline().read_bytes())["cases"]
    return {case: (held["entries"], held.get("answer")) for case, held in cases.items()}


@pytest.mark.parametrize("gate", ["", DEFAULT_GATE])
def test_a_rename_is_green_and_the_printed_command_records_it_with_no_call(project, gate):
    settings = f"keep_answers=True, {gate}"
    write_suite(project, {"a": "one", "b": "two"}, settings)
    project.answer(a="ok 0.2", z="ok 0.2")
    project.promote()
    before = read_cases(project)
    write_suite(project, {"z": "one", "b": "two"}, settings)

    ran = project.run("--digline-strict")
    assert ran.status == 0
    assert "case `z` was renamed from `a`" in ran.text
    for run in project.runs():
        run.unlink()
    recorded = project.run(*shlex.split(re.search(r"no call, run `pytest (.*?)`", ran.text)[1]))
    assert (recorded.status, recorded.calls) == (0, [])
    assert read_cases(project) == {"z": before["a"], "b": before["b"]}
    ran = project.run("--digline-strict")
    assert ran.status == 0 and "renamed" not in ran.text


@pytest.mark.parametrize("how", ["run", "xdist"])
def test_a_renamed_case_that_got_worse_is_red(project, how):
    write_suite(project, {"a": "one", "b": "two"})
    project.promote()
    write_suite(project, {"z": "one", "b": "two"})
    project.answer(z="ok 0.6")
    ran = project.run() if how == "run" else project.xdist("-n2")
    assert ran.red == ["z::llm_rubric"]
    assert "case `z` was renamed from `a`" in ran.text


@pytest.mark.parametrize(
    ("questions", "change"),
    [
        ({"z": "other", "b": "two"}, "was removed"),
        ({"a": "two", "b": "one"}, "was edited"),
        ({"y": "one", "z": "one", "b": "two"}, "was removed"),
    ],
)
def test_what_is_not_plainly_the_same_case_is_no_rename(project, questions, change):
    write_suite(project, {"a": "one", "b": "two"})
    project.promote()
    write_suite(project, questions)
    ran = project.run()
    assert ran.red == [BASELINE]
    assert f"case `a` {change}" in ran.text and "renamed" not in ran.text


@pytest.mark.parametrize("more", ["", ", group='x'"])
def test_a_case_with_nothing_but_an_id_is_not_renamed(project, more):
    project.suite(cases=f"[Case('a'{more})]")
    project.promote()
    project.suite(cases=f"[Case('z'{more})]")
    assert project.run().red == [BASELINE]


def test_repeats_are_paired_whatever_their_order(project):
    write_suite(project, {"a": "one", "b": "one"})
    project.answer(b="ok 0.6", y="ok 0.6")
    project.promote()
    write_suite(project, {"y": "one", "x": "one"})
    assert project.run("--digline-strict").red == []
    project.answer(x="ok 0.6", y="ok 0.6")
    assert project.run().red == ["x::llm_rubric"]


def test_an_aggregate_keeps_its_accepted_score(project):
    settings = "run_assertions=[Mean(over='llm_rubric', threshold=0.1, tolerance=0.05)]"
    write_suite(project, {"a": "one", "b": "two"}, settings)
    project.promote()
    project.answer(b="ok 0.6")
    project.promote("suite.py::b")
    [aggregate] = project.run().red
    write_suite(project, {"z": "one", "b": "two"}, settings)
    for _ in ("before it is recorded", "and after"):
        ran = project.run()
        assert ran.red == [aggregate]
        assert "that the baseline has too" not in ran.text
        project.promote(f"suite.py::{BASELINE}")


def test_a_run_from_before_the_rename_can_be_replayed_and_promoted(project, capsys):
    write_suite(project, {"a": "one", "b": "two"})
    project.promote()
    project.answer(a="ok 0.6")
    project.run()
    key = project.runs()[-1].stem
    write_suite(project, {"z": "one", "b": "two"})

    replayed = project.run("--digline-replay")
    assert (replayed.red, replayed.asked) == (["z::llm_rubric"], [])
    capsys.readouterr()
    assert main(["promote", "--run", key, "--row", "z::llm_rubric"]) == 0
    assert "renamed z::@rule (from `a`)" in capsys.readouterr().out
    assert project.entries() == {"z::llm_rubric": ("pass", 0.6), "b::llm_rubric": ("pass", 0.9)}
    assert main(["compare", "--run", key]) == 0
    assert "renamed" not in capsys.readouterr().out


@pytest.mark.parametrize("release", ["459e54d", "f45df8d"])
def test_a_baseline_of_an_earlier_format_follows_a_rename(project, release):
    unpack(project, DATA / release / "every-check")
    keep_the_rule(project)
    before = project.run().outcomes
    project.edit("suite.py", 'Case("chat"', 'Case("talk"')
    ran = project.run()
    assert "case `talk` was renamed from `chat`" in ran.text
    assert ran.outcomes == {name.replace("chat::", "talk::"): outcome for name, outcome in before.items()}


def test_redaction_hides_a_derived_former_id(project):
    project.suite(cases="[Case('where-is-my-parcel-0a1b2c3d4e', vars={'q': 1})]")
    project.promote()
    project.suite(cases="[Case('z', vars={'q': 1})]")
    ran = project.run("--digline-redact")
    assert "case `z` was renamed" in ran.text and "parcel" not in ran.text
