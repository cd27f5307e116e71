"""Real pytest runs with a real pdb, whose commands come through a pipe."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

TWO_CHECKS = 'Contains("ok"), Contains("0.9")'
KINDS = {
    "plain": "def target(case):\n    {}\n    return 'ok 0.9'",
    "coroutine": "async def target(case):\n    {}\n    return 'ok 0.9'",
    "generator": "def target(case):\n    {}\n    yield 'ok 0.9'",
    "async_generator": "async def target(case):\n    {}\n    yield 'ok 0.9'",
}
ASYNC_FIXTURE = """
import pytest_asyncio

@pytest_asyncio.fixture(scope="module")
async def client():
    return object()

async def target(case, client):
    {}
    return 'ok 0.9'
"""


def debug(project, commands, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=line", *arguments],
        cwd=project.path,
        input="".join(f"{each}\n" for each in commands),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )
    return done.returncode, done.stdout


def write_each_kind(project, statement, kinds=KINDS, **more):
    for name, source in kinds.items():
        project.suite(target=source.format(statement), name=name, file=f"suite_{name}.py", **more)


def list_stops(text):
    """The function of each frame at which the debugger stopped."""
    return re.findall(r"^> .*\(\d+\)(\w+)\(\)", text, re.MULTILINE)


def test_pdb_opens_once_a_case_in_the_frame_of_a_target_that_raised(project):
    statement = "mine = case.id * 3; json.loads('{')"
    write_each_kind(
        project,
        statement,
        checks=TWO_CHECKS,
        cases="a",
        settings="samples=3, min_agreement=1.0, concurrency=4",
    )
    status, text = debug(project, ["p mine", "c"] * 4, "--pdb")
    assert (status, list_stops(text), text.count("'aaa'")) == (1, ["target"] * 4, 4), text
    assert text.count("Cases run one at a time: --pdb is given") == text.count("1 in flight") == 4
    assert "8 errors" in text


def test_pdb_opens_in_a_judge_a_check_and_an_ordinary_test_and_shows_a_case_that_only_failed(project):
    target = """
        target = look_up

        def bad_judge(prompt):
            raise ValueError

        @check
        def bad_check(inputs):
            raise KeyError

        def test_ordinary():
            assert False
    """
    cases = "[Case('a', vars={'q': 'x'}, assertions=[rubric(judge=bad_judge), bad_check]), Case('b')]"
    project.suite(TWO_CHECKS, cases, target=target)
    project.promote("suite.py::b", "suite.py::a::contains", "suite.py")
    project.answer(b="worse")
    _, text = debug(project, ["c", "c", "p evidence.answers", "c", "c"], "--pdb")
    assert list_stops(text) == ["bad_judge", "bad_check", "_show_red_case", "test_ordinary"]
    assert re.search(r"AnswerView.*'worse'", text)


def test_trace_stops_at_the_first_line_of_a_target_and_lifts_the_deadline(project):
    kinds = {**KINDS, "fixture": ASYNC_FIXTURE}
    write_each_kind(project, "time.sleep(0.05)", kinds, cases="a", settings="timeout=0.01")
    status, text = debug(project, ["c"] * 5, "--trace", "-p", "pytest_asyncio.plugin")
    assert (status, list_stops(text), text.count("-> time.sleep(0.05)")) == (0, ["target"] * 5, 5)


def test_a_breakpoint_stops_the_clock(project):
    kinds = {**KINDS, "fixture": ASYNC_FIXTURE}
    write_each_kind(
        project, "breakpoint()", kinds, cases="a", checks="LatencyBudget(500, 0.1)", settings="timeout=0.5"
    )
    status, text = debug(project, ["!time.sleep(0.6)", "c"] * 5, "-p", "pytest_asyncio.plugin")
    assert (status, list_stops(text)) == (0, ["target"] * 5), text


def test_the_deadline_still_holds_after_a_breakpoint(project):
    project.suite(
        cases="a", settings="timeout=0.3", target=KINDS["plain"].format("breakpoint(); time.sleep(600)")
    )
    assert "did not finish within 0.3 s" in debug(project, ["!time.sleep(0.4)", "c"])[1]


def test_breakpoints_of_cases_that_overlap_take_turns(project):
    target = "import threading\nall_in = threading.Barrier(3)\n" + KINDS["plain"].format(
        "all_in.wait(); breakpoint()"
    )
    project.suite(settings="concurrency=3, timeout=1", target=target)
    status, text = debug(project, ["!time.sleep(0.4)", "p case.id * 3", "c"] * 3)
    assert (status, sorted(re.findall(r"'(aaa|bbb|ccc)'", text))) == (0, ["aaa", "bbb", "ccc"]), text
    assert sorted(re.findall(r"this is the case `(.)`.*add --pdb", text)) == list("abc")


@pytest.mark.parametrize(("kind", "flags"), [("plain", ["--pdb"]), ("coroutine", [])])
def test_quitting_at_a_breakpoint_ends_the_session(project, kind, flags):
    project.suite(target=KINDS[kind].format("breakpoint()"))
    status, text = debug(project, ["q"], *flags)
    assert (status, list_stops(text), "Quitting debugger" in text) == (2, ["target"], True)


def test_under_pdb_the_session_goes_on_after_ctrl_c(project):
    project.suite(TWO_CHECKS, target=KINDS["plain"].format("if case.id == 'a': raise KeyboardInterrupt"))
    _, text = debug(project, ["c", "c"], "--pdb")
    assert "4 passed" in text


def test_a_breakpoint_with_no_input_says_what_to_do_and_xdist_books_time_by_case(project):
    statement = "breakpoint() if case.id == 'a' else time.sleep(0.6 * (case.id == 'd'))"
    project.suite(TWO_CHECKS, "abcdef", "concurrency=2", KINDS["plain"].format(statement))
    ran = project.xdist("-n2", "--junitxml=junit.xml")
    assert ran.red == ["a::contains", "a::contains-2"]
    assert "Run pytest in a terminal, without xdist's -n" in ran.text
    assert find_slowest(project) == ("suite.d", "contains")


def find_slowest(project):
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    slowest = max(cases, key=lambda each: float(each.get("time")))
    assert float(slowest.get("time")) >= 0.6
    return slowest.get("classname"), slowest.get("name")


def test_a_batch_is_not_booked_to_its_first_row(project):
    project.suite(
        TWO_CHECKS, "abc", "concurrency=3", KINDS["plain"].format("time.sleep(0.6 * (case.id == 'c'))")
    )
    ran = project.run("--durations=1", "--junitxml=junit.xml")
    assert re.search(r"s setup +suite.py::c::contains\n", ran.text)
    assert find_slowest(project) == ("suite.c", "contains")


def test_a_judge_of_digline_expect_stops_the_clock_and_pdb_opens_in_the_test(project):
    test = """
        import time
        from digline import *
        from digline.calls.deadline import CLOCK

        def judge(prompt):
            breakpoint()
            return JudgeReply(0.1, "poor")

        def test_it(digline_expect):
            digline_expect("x", LlmRubric("Good?", judge, 0.5, 0.05))
    """
    project.write("test_it.py", test)
    status, text = debug(
        project, ["p 'still', CLOCK.now() == (time.sleep(0.01) or CLOCK.now())", "c", "c"], "--pdb"
    )
    assert (status, list_stops(text)) == (1, ["judge", "test_it"]), text
    assert "('still', True)" in text
