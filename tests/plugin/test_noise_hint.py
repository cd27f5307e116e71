"""The note that a red row of a suite with one sample may be noise."""

import json

import pytest

from tests.support.server import Server

HINT = "This may be noise"
SENTENCE = "ok, the ferry leaves from the north pier at nine"
WITH_USAGE = """
    def target(case):
        return Response(look_up(case), usage=Usage(input_tokens=9, output_tokens=3))
"""
WITH_COST = """
    def target(case):
        return Response(look_up(case), cost_usd=0.001)
"""
WITH_MODEL = """
    def target(case):
        return look_up(case)

    target.config = {"model": "small"}
"""


def worsen(project, *arguments, **suite):
    project.suite(**suite)
    project.promote()
    project.answer(a="not ok 0.1" if "rubric" in suite.get("checks", "") else "no")
    ran = project.run(*arguments)
    assert ran.status == 1
    return ran


@pytest.mark.parametrize(
    "suite",
    [
        {"target": WITH_USAGE},
        {"target": WITH_COST},
        {"target": WITH_MODEL},
        {"checks": "rubric()"},
        {"checks": 'Repeated(rubric(), samples=3, min_agreement="2/3")'},
    ],
    ids=["usage", "cost", "model", "judge", "repeated judge"],
)
def test_it_gives_a_line_that_works(project, suite):
    text = worsen(project, **suite).text
    assert text.count(HINT) == 1
    assert 'add `false_alarms="1/20"` to `Suite(...)`' in text
    project.suite(**suite, settings='false_alarms="1/20"')
    project.answer()
    assert project.promote().status == project.run("--digline-strict").status == 0


@pytest.mark.parametrize(
    "suite",
    [
        {},
        {"checks": 'Contains("not"), Contains("0.9"), rubric(threshold=0.05, tolerance=0.9)'},
        {"target": WITH_USAGE, "settings": 'false_alarms="1/20"'},
        {"target": WITH_USAGE, "settings": 'samples=3, min_agreement="2/3"'},
    ],
    ids=["plain function", "the judged row held", "false_alarms", "samples"],
)
def test_other_suites_get_none(project, suite):
    project.suite(**suite)
    project.answer(dict.fromkeys("abc", "not ok 0.9"))
    project.promote()
    project.answer(a="not ok 0.1" if "checks" in suite else "no", b="not ok 0.9", c="not ok 0.9")
    ran = project.run()
    assert ran.rows("failed") and HINT not in ran.text


def test_a_promotion_a_changed_suite_and_personal_data_get_none(project):
    checks = 'Contains("ok"), PiiAbsent()'
    assert HINT in worsen(project, target=WITH_USAGE, checks=checks).text
    assert HINT not in project.promote("--digline-replay").text
    project.suite(checks, cases="ab", target=WITH_USAGE)
    project.answer(a="no", b="ok, write to anna@example.com")
    ran = project.run()
    assert ran.red == ["@run::baseline", "b::pii_absent"]
    assert HINT not in ran.text


def test_a_plain_function_gets_it_when_scores_move_both_ways(project):
    project.suite()
    project.answer(b="no")
    project.promote()
    project.answer(a="no")
    assert f"{HINT}, if a model is behind the target" in project.run().text


@pytest.mark.parametrize(
    ("before", "now", "hints"), [(SENTENCE, SENTENCE, 0), (SENTENCE, f"{SENTENCE}!", 1), ("ok", "ok", 1)]
)
def test_a_cost_alone_is_overruled_by_sentences_that_repeat(project, before, now, hints):
    project.suite(cases="abcd", target=WITH_COST, settings="keep_answers=True")
    project.answer(dict.fromkeys("abcd", before))
    project.promote()
    project.answer(a="no", b=now, c=before, d=before)
    assert project.run().text.count(HINT) == hints


def test_a_toml_suite_is_told_once_in_its_own_form_under_xdist_and_in_each_report(project):
    reports = ["report.json", "report.md", "report.html"]
    with Server(lambda request: {"answer": "ok"}) as server:
        project.toml(server.url)
        project.promote()
        server.handler = lambda request: {"answer": "no"}
        ran = project.xdist("-n", "2", "--digline-redact", *(f"--digline-report={each}" for each in reports))
    texts = [ran.text, *((project.path / each).read_text() for each in reports)]
    assert [text.count(HINT) for text in texts] == [1, 1, 1, 1]
    (note,) = json.loads(texts[1])["suites"][0]["notes"]
    assert 'add `false_alarms = "1/20"` under `[suite]`' in note
