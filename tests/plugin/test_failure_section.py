"""Many failures in one terminal: what they share is said once, and each report stays complete."""

import difflib
import json
import re
import shlex
from xml.etree import ElementTree

import pytest

from digline.cli import main
from tests.support.server import Reply, Server

CHECKS = ", ".join(f"Contains('ok', name='check{number}')" for number in range(4))
SETTINGS = "artifacts=['prompt.md'], keep_answers=True"
SAME_START = "".join(f"Line {number} of an answer that goes on for a while.\n" for number in range(12))


def break_the_prompt(project, count, checks='Contains("ok")'):
    """Promotes a suite, then edits its prompt so that every row fails. Returns the cases' ids."""
    ids = [f"c{number:02}" for number in range(count)]
    cases = ", ".join(
        f"Case({each!r}, vars={{'q': 'about {each}'}}, group='g{n % 2}', tags={['vip'][n:]})"
        for n, each in enumerate(ids)
    )
    project.write("prompt.md", "".join(f"Be kind, rule {number}.\n" for number in range(30)))
    project.suite(checks, f"[{cases}]", SETTINGS)
    project.answer({each: f"{SAME_START}ok, said {each}" for each in ids})
    project.promote()
    project.edit("prompt.md", "kind", "curt")
    project.answer({each: f"{SAME_START}no, said {each}" for each in ids})
    return ids


@pytest.mark.parametrize(("count", "checks"), [(40, 'Contains("ok")'), (10, CHECKS)], ids=["40x1", "10x4"])
def test_forty_failing_rows_take_under_300_lines_and_junit_has_each_whole(
    project, monkeypatch, count, checks
):
    ids = break_the_prompt(project, count, checks)
    project.edit("prompt.md", "rule 29", f"rule {count}")  # A diff that no other test has left in the cache.
    diffs, unified_diff = [], difflib.unified_diff
    monkeypatch.setattr(difflib, "unified_diff", lambda *a, **k: diffs.append(a) or unified_diff(*a, **k))
    ran = project.run("--junitxml=junit.xml")
    assert (len(ran.red), len(diffs)) == (40, 1)
    assert len(ran.text.splitlines()) < 300
    assert {ran.text.count(each) for each in ("-Be kind, rule 0.", "digline review", "To accept")} == {1}
    assert ran.text.index("digline review") < ran.text.index("--digline-promote")
    assert [ran.text.count(f"about {each}") for each in ids] == [1] * count
    assert [ran.text.count(f"no, said {each}") for each in ids] == [1] * count
    assert "worse rows by group: `g0` 20 of 20, `g1` 20 of 20" in ran.text
    assert f"worse rows by tag: `vip` {40 // count} of {40 // count}" in ran.text
    messages = [each.text for each in ElementTree.parse(project.path / "junit.xml").iter("failure")]
    whole = ("about c", "no, said c", "ok, said c", "-Be kind, rule 0.", "digline review")
    assert [all(part in each for part in whole) for each in messages] == [True] * 40


def test_each_way_of_printing_says_what_is_shared_once(project):
    break_the_prompt(project, 2, CHECKS)
    project.write(
        "conftest.py",
        """
        def pytest_terminal_summary(terminalreporter):
            whole = ["about c" in each.longreprtext for each in terminalreporter.stats["failed"]]
            terminalreporter.line(f"whole for hooks: {all(whole)}")
        """,
    )
    inputs_shown = {"--tb=short": 2, "--tb=line": 0, "--tb=no": 0, "-vv": 2, "--digline-items=case": 2}
    texts = {flag: project.run(flag).text for flag in inputs_shown}
    texts["xdist"] = project.xdist("-n", "2").text
    for flag, text in texts.items():
        counts = [text.count(each) for each in ("about c", "-Be kind, rule 0.", "digline review")]
        assert (flag, counts) == (flag, [inputs_shown.get(flag, 2), 1, 1])
        assert "whole for hooks: True" in text
    assert "+Be curt, rule 29." in texts["-vv"]
    hidden = project.run("--digline-redact").text
    assert [each for each in ("about c", "said c", "Be kind", "vip") if each in hidden] == []
    assert "worse rows by check: `check0` 2 of 2" in hidden

    alone = project.run("suite.py::c01::check2").text
    failure, _, summary = alone.partition("= digline =")
    assert all(each in failure for each in ("about c01", "-Be kind, rule 0.", "digline review"))
    assert "Be kind" not in summary and "To accept" not in summary


def test_a_cause_and_what_a_case_printed_are_shown_once(project):
    target = """
        def target(case):
            print("asking " + case.id)
            return look_up(case)
    """
    project.suite(CHECKS, target=target)
    project.answer(dict.fromkeys("abc", "RAISE"))
    errors = project.run().text.partition("= digline =")[0]
    assert [errors.count(each) for each in ('raise RuntimeError("the', "asking b")] == [1, 1]
    assert errors.count("could not be judged, for the same cause as a::check0") == 11


def test_a_first_promotion_counts_its_known_failures_and_a_derived_id_comes_with_its_input(project, capsys):
    project.write("cases.json", json.dumps([{"vars": {"q": f"Why {number}?"}} for number in range(9)]))
    project.suite('Contains("absent")', "[Case('x')]")
    project.edit("suite.py", "[Case('x')]", "load_cases(HERE / 'cases.json')")
    project.edit("suite.py", "import pytest", "from digline import load_cases")
    project.run()
    assert main(["promote", "--run", "latest", "--replacing", "none"]) == 0
    assert "9 rows accepted as known failures: 9 in `contains`" in capsys.readouterr().out
    project.baseline().unlink()
    summary = project.promote().text
    assert "9 rows accepted as failing: 9 in `contains`" in summary and "… and 6 more" in summary
    assert len(re.findall(r'why-\d-\w+::contains  0.00 \(input: {"q": "Why \d\?"}\)', summary)) == 3
    assert "Why 8?" in project.promote("-v").text
    assert "Why" not in project.promote("-v", "--digline-redact").text


def test_in_ci_the_hint_names_the_saved_run(project, monkeypatch):
    break_the_prompt(project, 2)
    monkeypatch.setenv("CI", "true")
    unsaved = project.run().text
    assert "--digline-save-run=FOLDER" in unsaved and "digline review" not in unsaved
    assert "--digline-save-run" not in project.run("--digline-redact").text
    saved = project.run("--digline-save-run=out").text
    assert "digline review --suite suite.py --run out" in saved
    assert main(shlex.split(re.search(r"  digline (promote .*)", saved)[1])) == 0
    assert project.run().red == ["c01::contains"]


def test_one_line_of_a_long_input_holds_what_sets_its_case_apart(project):
    ids = break_the_prompt(project, 40)
    project.answer({each: {"output": "no", "input": f"{SAME_START}Tell me of {each}."} for each in ids})
    text = project.run().text
    assert [text.count(f"Tell me of {each}.") for each in ids[1:]] == [1] * 39
    assert "`pytest -vv` shows each whole" in text


def test_an_http_error_is_shown_once(project):
    with Server(lambda request: Reply({"error": "no such model"}, status=400)) as server:
        project.toml(server.url, more='[[assertions]]\ntype = "contains"\nneedle = "x"\nname = "other"')
        ran = project.run("-rN", "--junitxml=junit.xml")
    assert (len(ran.red), ran.text.count("no such model")) == (6, 1)
    errors = ElementTree.parse(project.path / "junit.xml").iter("error")
    assert ["no such model" in each.text for each in errors] == [True] * 6


def test_the_command_says_what_is_shared_once_too(project, capsys):
    ids = break_the_prompt(project, 10, CHECKS)
    project.run("--tb=no")
    capsys.readouterr()
    assert main(["compare"]) == 1
    said = capsys.readouterr().out
    shared = ("-Be kind, rule 0.", "digline review --suite suite.py", *(f"about {each}" for each in ids))
    assert ({said.count(each) for each in shared}, said.count("FAILED c")) == ({1}, 40)
    assert main(["compare", "--full"]) == 1
    assert capsys.readouterr().out.count("+Be curt, rule 29.") == 1


def test_a_new_environment_is_accepted_from_the_stored_run(project):
    project.suite(settings="environments=['mini']")
    project.promote()
    project.answer(a="no", b="no")
    ran = project.run("--digline-env=mini")
    assert ran.text.count("To accept this run as the first baseline of `mini`") == 1
    accepted = project.run(*ran.suggested)
    assert (accepted.status, accepted.calls, project.baseline("mini").exists()) == (0, [], True)


COUNT_STEPS = """
    import sys
    import pytest

    steps = 0

    def count(frame, event, argument):
        global steps
        steps += 1
        return count

    def counted():
        before = sys.gettrace()
        sys.settrace(count)
        try:
            return (yield)
        finally:
            sys.settrace(before)

    class Counter:
        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_call(self):
            return (yield from counted())

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_terminal_summary(self, terminalreporter):
            yield from counted()
            terminalreporter.line(f"{steps} steps")
            return []

    def pytest_collection_finish(session):  # Registered last, it is called first.
        session.config.pluginmanager.register(Counter())

    @pytest.fixture(autouse=True)
    def noisy():
        yield
        print("tidied up")
"""


@pytest.mark.parametrize("environment", ["dev", "mini"])
def test_each_further_failing_row_takes_the_same_number_of_steps_to_print(project, environment):
    project.write("conftest.py", COUNT_STEPS)
    steps = []
    for count in (4, 4, 24, 44):  # The first run fills caches.
        ids = [f"c{number:02}" for number in range(count)]
        project.suite(cases=ids, settings="environments=['mini']")
        project.answer(dict.fromkeys(ids, "no"))
        ran = project.run("-vv", f"--digline-env={environment}")
        assert (len(ran.red), ran.text.count("tidied up")) == (count, count)
        steps.append(int(re.search(r"(\d+) steps", ran.text)[1]))
    # One step for each pair of rows would add 800.
    assert steps[3] - steps[2] == pytest.approx(steps[2] - steps[1], abs=200)


def test_forty_failing_rows_take_under_300_lines_under_xdist_and_a_rewrite_shows_its_new_text(project):
    break_the_prompt(project, 40, 'Contains("ok")')
    project.write("prompt.md", "".join(f"New rule {number}.\n" for number in range(30)))
    ran = project.xdist("-n1")
    assert len(ran.text.splitlines()) < 300
    assert "-Be kind, rule 0." in ran.text
    assert "+New rule 0." in ran.text
