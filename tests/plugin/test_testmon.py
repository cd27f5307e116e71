"""Beside pytest-testmon, which cannot see all that a row depends on and so must never deselect one."""

import pytest

from tests.support.server import Server

TESTMON = ("-p", "pytest-testmon", "--testmon")
APP = """
    def early():
        return "ok"

    def late():
        return "ok, too"
"""
TARGET = """
    import app

    async def target(case):
        return app.late() if case.id == "c" else app.early()
"""


@pytest.mark.parametrize("flags", [(), ("suite.py",), ("-p", "xdist", "-n2")])
def test_a_later_case_whose_code_broke_is_red(project, flags):
    project.write("app.py", APP)
    project.suite('Contains("ok"), Mean("contains", 0.9, 0)', target=TARGET)
    assert project.spawn(*TESTMON, *flags).status == 0
    project.edit("app.py", "ok, too", "no")
    assert project.spawn(*TESTMON, *flags).rows("failed") == ["@run::mean", "c::contains"]


def test_rows_run_when_no_python_changed_and_other_tests_do_not(project):
    project.write("test_other.py", "def test_other(): pass")
    with Server(lambda request: {"answer": "no" if request.json["id"] == "d" else "ok"}) as server:
        project.toml(server.url)
        project.promote()
        rows = project.spawn(*TESTMON).rows("passed")
        rows.remove("test_other")
        assert project.spawn(*TESTMON).rows("passed") == rows
        project.toml(server.url, "abcd")
        assert project.spawn(*TESTMON).red == ["d::contains"]
        project.toml(server.url)
        assert project.spawn(*TESTMON).status == 0
        project.baseline().write_text("{")
        assert "@run::baseline" in project.spawn(*TESTMON).red


def test_a_changed_prompt_is_seen_in_a_suite_with_another_file_name(project):
    project.write("pytest.ini", "[pytest]\ndigline_files = eval_*.py")
    project.write("prompt.txt", "ok")
    target = "def target(case): return (HERE / 'prompt.txt').read_text()\ndef test_own(): pass"
    project.suite(cases="a", target=target, file="eval_desk.py")
    assert project.spawn(*TESTMON).rows("passed") == ["a::contains", "test_own"]
    project.write("prompt.txt", "no")
    ran = project.spawn(*TESTMON)
    assert (ran.red, ran.rows("passed")) == (["a::contains"], [])


def test_the_user_can_still_leave_rows_out(project):
    project.suite()
    project.spawn(*TESTMON)
    assert project.spawn(*TESTMON, "--testmon-forceselect", "-m", "not digline").asked == []
    assert project.spawn(*TESTMON, "--ignore=suite.py").asked == []
    assert project.spawn(*TESTMON, "--deselect=suite.py::b").asked == ["a", "c"]
