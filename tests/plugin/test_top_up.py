"""Thin entries: how they are counted, and real runs of `--digline-top-up`."""

import json
import re
import shlex

import pytest

from digline.cli import main
from digline.store.figure_lines import take_figures

# An answer is a list of draws, which a run takes in turn.
TARGET = """
    asked = []

    def target(case):
        asked.append(case.id)
        answer = look_up(case)
        return answer[(asked.count(case.id) - 1) % len(answer)] if isinstance(answer, list) else answer
"""


def read_accepted(project):
    """Returns the baseline without the figures of the runs that were promoted."""
    baseline = json.loads(project.baseline().read_bytes())
    take_figures(baseline)
    return baseline


def make_thin(project, thin, checks='Contains("ok")', cases="abcd", settings=""):
    """Promotes a suite, and cuts the entries of these cases, or of these `case::check`s, to one sample."""
    project.suite(checks, cases, f'false_alarms="1/20", {settings}', TARGET)
    assert project.promote().status == 0
    baseline = json.loads(project.baseline().read_bytes())
    for case, held in baseline["cases"].items():
        for entry in held["entries"]:
            if case in thin or f"{case}::{entry['check']}" in thin:
                del entry["samples"]
    project.baseline().write_text(json.dumps(baseline))


def top_up(project, *arguments):
    return project.run("--digline-top-up", *arguments)


def test_the_summarys_command_asks_only_the_thin_rows_and_then_has_nothing_to_do(project, capfd):
    make_thin(project, {"a", "c"})
    project.write("test_other.py", "def test_other(): raise AssertionError")
    seen = project.run("suite.py", "--digline-report=report.md", "--digline-report=report.json")
    command = re.search(r"has 2 thin entries.*`pytest (.*)`", seen.text)[1]
    main(["compare"])
    for text in (capfd.readouterr().out, *(path.read_text() for path in project.path.glob("report.*"))):
        assert f"pytest {command}" in text

    ran = project.run(*shlex.split(command))
    assert (ran.status, set(ran.calls)) == (0, {"a", "c"})
    assert list(ran.outcomes) == ["a::contains", "c::contains", "@run::drift[contains]"]
    assert "Topped up 2 rows" in ran.text and "thin entr" not in project.run("suite.py").text
    again = top_up(project)
    assert (again.status, again.calls, "nothing to top up" in again.text) == (0, [], True)


def test_a_row_that_broke_or_wavers_keeps_its_entry_until_it_is_promoted(project):
    make_thin(project, {"a", "b", "c"})
    project.answer(a="no", b=["ok", "no", "ok"])
    ran = top_up(project)
    assert (ran.status, ran.rows("failed")) == (1, ["a::contains", "b::contains"])
    assert "2 rows got worse" in ran.text and "has 2 thin entries" in ran.text
    assert "wavers or fell" in ran.text and "Topped up 1 row" in ran.text
    assert project.entries()["a::contains"] == project.entries()["b::contains"] == ("pass", 1)
    accepted = project.promote("--digline-replay", "suite.py::a::contains")
    assert (accepted.calls, project.entries()["a::contains"]) == ([], ("fail", 0))


def test_a_row_that_wavered_in_a_top_up_is_still_red_when_it_dies(project):
    make_thin(project, set("abcd"))
    project.answer({case: ["ok", "no", "no"] for case in "abc"})
    assert top_up(project).red == ["a::contains", "b::contains", "c::contains"]
    project.answer(dict.fromkeys("abc", "no"))
    assert {"a::contains", "b::contains", "c::contains"} <= set(project.run().red)


def test_the_hint_accepts_a_row_that_wavers(project):
    make_thin(project, {"a"})
    project.answer(a=["ok", "no", "no"])
    accepted = project.run(*top_up(project).suggested)
    assert (accepted.calls, project.entries()["a::contains"][0]) == ([], "fail")


def test_personal_data_in_one_sample_is_not_topped_up(project):
    make_thin(project, {"a"}, "PiiAbsent()")
    before = project.baseline().read_bytes()
    project.answer(a=["ok", "anna@example.com", "ok"])
    ran = top_up(project)
    assert (ran.rows("failed"), project.baseline().read_bytes()) == (["a::pii_absent"], before)


def test_rows_that_all_waver_where_they_passed_are_all_failed(project):
    cases = [f"c{n}" for n in range(30)]
    make_thin(project, set(cases), cases=cases)
    before = project.baseline().read_bytes()
    project.answer({case: ["ok", "no", "no"] for case in cases})
    ran = top_up(project)
    assert (ran.status, len(ran.red), project.baseline().read_bytes()) == (1, 30, before)


def test_rows_that_all_slip_within_their_tolerance_are_a_fall(project):
    cases = [f"c{n}" for n in range(30)]
    make_thin(project, set(cases[1:]), "rubric()", cases)
    before = project.baseline().read_bytes()
    project.answer(dict.fromkeys(cases, "ok 0.86"))
    ran = top_up(project)
    assert (ran.status, project.baseline().read_bytes()) == (1, before)
    assert "together, the rows are worse" in ran.text
    assert (ran.red, "c0" in ran.calls) == (["@run::drift[llm_rubric]"], False)
    unseen = top_up(project, "-k", "not drift")
    assert (unseen.status, project.baseline().read_bytes()) == (1, before)
    assert project.run(*ran.suggested).status == 0
    assert project.run().red == []


def test_it_accepts_no_change_of_the_suite_and_no_other_answer(project):
    make_thin(project, {"a"}, settings="keep_answers=True")
    before = read_accepted(project)
    project.suite(cases="abce", settings='false_alarms="1/20", keep_answers=True')
    project.answer(a="ok, but other")
    assert top_up(project).status == 0
    figures = json.loads(project.baseline().read_bytes())["cases"]["a"]["entries"][0]["promoted"]
    assert (figures["top_up"], figures["cases"], figures["checks"]["contains"]["lacks"]) == (True, 1, 3)
    after = read_accepted(project)
    assert after["cases"]["a"]["entries"][0].pop("samples")
    assert after == before


def test_an_aggregate_follows_its_cases_entries_and_stays_green(project):
    mean = 'run_assertions=[Mean(over="llm_rubric", threshold=0.5, tolerance=0.001)]'
    make_thin(project, {"a"}, "rubric()", settings=mean)
    project.answer(a=["ok 0.86", "ok 0.87", "ok 0.86"])
    assert top_up(project).status == 0
    assert project.run().red == []


def test_an_item_for_a_whole_case_runs_only_its_thin_rows(project):
    make_thin(project, {"a::contains"}, 'Contains("ok"), rubric()')
    ran = top_up(project, "--digline-items=case")
    assert (ran.status, set(ran.calls), "Topped up 1 row" in ran.text) == (0, {"a"}, True)


def test_it_works_under_xdist(project):
    make_thin(project, {"a", "b", "c"})
    project.answer(c="no")
    ran = project.xdist("-n2", "--digline-top-up")
    assert (ran.red, set(ran.calls), "Topped up 2 rows" in ran.text) == (["c::contains"], set("abc"), True)
    again = project.xdist("-n2", "--digline-top-up", "--deselect=suite.py::c")
    assert (again.status, again.calls, "nothing to top up" in again.text) == (0, [], True)


def test_a_borrowed_baseline_is_not_topped_up_and_a_damaged_one_is_an_error(project):
    make_thin(project, {"a"}, settings='environments=["prod"]')
    assert "thin entr" not in project.run("--digline-env=prod").text
    assert "nothing to top up" in top_up(project, "--digline-env=prod").text
    project.baseline().write_text("{")
    ran = top_up(project)
    assert (ran.status, ran.calls) == (1, [])


def test_an_ordinary_promotion_replaces_a_thin_entry(project):
    make_thin(project, {"a"})
    assert "thin entr" not in project.promote().text + project.run().text


@pytest.mark.parametrize("other", ["--digline-promote", "--digline-replay"])
def test_it_is_refused_beside_an_option_that_contradicts_it(project, other):
    project.suite()
    ran = top_up(project, other)
    assert (ran.status, "Give one." in ran.text) == (4, True)


def test_a_rise_in_cost_is_not_topped_up_but_is_accepted_from_a_stored_run(project):
    def cost(usd):
        project.answer({case: {"output": "ok", "cost_usd": usd} for case in "abcd"})

    cost(0.001)
    make_thin(project, {"a", "b"}, "CostBudget(max_usd=1, tolerance=0.1)")
    before = project.baseline().read_bytes()
    cost(0.01)
    assert (top_up(project).status, project.baseline().read_bytes()) == (1, before)
    seen = project.run()
    assert (seen.red, project.accept_as_suggested(seen)) == (["@run::total_cost"], 0)
    assert project.run().red == []


def test_a_known_failure_that_goes_wrong_in_a_new_way_is_not_topped_up(project):
    cases = '[Case("a", expected={"total": 1, "note": 1})]'
    project.suite("Fields(threshold=1)", cases, 'false_alarms="1/20"')
    project.answer(a={"output": {"total": 1, "note": 2}})
    project.run()
    assert "1 thin entry" in project.promote("--digline-replay").text
    before = project.baseline().read_bytes()
    project.answer(a={"output": {"total": 2, "note": 1}})
    assert (top_up(project).red, project.baseline().read_bytes()) == (["a::fields"], before)


def make_older(project, settings):
    """Accepts an address in `a`, and leaves out of the baseline what an older digline did not write."""
    checks = "PiiAbsent(), Contains('ok'), is_short"
    target = f"{TARGET}\n    @check\n    def is_short(inputs):\n        return len(inputs.output) < 99\n"
    project.suite(checks, "ab", settings, target)
    project.answer(a="ann@example.org")
    project.promote()
    whole = read_accepted(project)
    older = json.loads(project.baseline().read_bytes())
    del older["rules"]["checks"][2]["code"]
    for entry in older["cases"]["a"]["entries"]:
        entry.pop("wrong_parts", None)
    project.baseline().write_text(json.dumps(older))
    return whole


@pytest.mark.parametrize("settings", ["false_alarms=None", "samples=1", "samples=3, min_agreement='2/3'"])
def test_a_known_failure_without_its_parts_is_thin(project, settings):
    whole = make_older(project, settings)
    seen = project.run()
    assert (seen.status, "has 1 thin entry" in seen.text) == (0, True)
    drift = ["@run::drift[pii_absent]"] if settings == "false_alarms=None" else []
    assert list(top_up(project).outcomes) == ["a::pii_absent", *drift]
    assert read_accepted(project) == whole
    project.answer(a="ann@example.org, 4111 1111 1111 1111")
    assert project.run().red == ["a::pii_absent"]


def test_a_top_up_accepts_no_kind_of_personal_data_that_an_older_digline_did_not_look_for(project):
    make_older(project, "false_alarms=None")
    project.answer(a="ann@example.org, 4111 1111 1111 1111")
    ran = top_up(project)
    assert (ran.red, "`payment_card`" in ran.text) == (["a::pii_absent"], True)
    assert "payment_card" not in project.baseline().read_text()
    project.promote("suite.py::a::pii_absent")
    assert "payment_card" in project.baseline().read_text()


@pytest.mark.parametrize("thin", ["a", "ab"])
def test_a_steady_slip_within_tolerance_passes_and_keeps_the_level_of_its_entry(project, thin):
    make_thin(project, set(thin), "rubric()")
    project.answer(a="ok 0.86")
    ran = top_up(project)
    assert (ran.status, project.entries()["a::llm_rubric"]) == (0, ("pass", 0.9))
    assert "1 row repeated a lower score" in ran.text and "has 1 thin entry" in ran.text
    project.answer(a="ok 0.82")
    assert project.run().red == ["a::llm_rubric"]
    assert "thin entr" not in project.promote().text + project.run().text
