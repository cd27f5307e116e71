import subprocess
import sys

import pytest

from digline.cli import main
from digline.store.runs import make_run_key

FILLS_UP = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
import pytest
raise SystemExit(pytest.main(["-s", "-p", "no:cacheprovider", *__import__("sys").argv[1:]]))
"""


def test_a_disk_that_fills_up_costs_the_record_and_not_the_verdict(project):
    project.suite(cases=[f"c{number}" for number in range(20)])
    project.answer(c19="no")

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-B", "-c", FILLS_UP, *arguments], capture_output=True, text=True
        ).stdout

    assert "cannot be written" in run("--digline-promote")
    assert project.calls() == []
    text = run()
    assert "1 failed, 19 passed" in text
    assert "Warning: this run was not stored" in text
    assert "--digline-replay" not in text


def leave_empty_run(project, text=""):
    path = project.runs()[-1].with_stem(make_run_key("0" * 16))
    path.write_text(text)
    return path


@pytest.mark.parametrize("text", ["", '{"start": {"form', "\0" * 99])
@pytest.mark.parametrize(("option", "asked"), [("--digline-replay", []), ("--digline-resume", ["c"])])
def test_a_run_file_that_a_full_disk_left_empty_is_passed_over_with_a_note(project, text, option, asked):
    project.suite()
    project.run(*(["--digline-max-calls=2"] if asked else []))
    empty = leave_empty_run(project, text)
    ran = project.run(option)
    assert (ran.status, ran.asked) == (0, asked)
    assert f"Passed over 1 empty run file (`{empty.stem}`)" in ran.text


def test_an_empty_run_is_forgotten_after_a_newer_one_and_never_outlives_a_paid_one(project):
    project.suite()
    project.run()
    leave_empty_run(project)
    project.run()
    assert "Passed over" not in project.run("--digline-replay").text
    paid = project.runs()[2]
    leave_empty_run(project)
    project.run("--digline-replay", "--digline-keep-runs=1")
    assert paid.exists()


def test_the_command_does_not_take_an_older_run_for_the_latest(project, capsys):
    project.suite()
    project.run()
    leave_empty_run(project)
    assert main(["compare"]) == 64
    assert "cannot be read" in capsys.readouterr().err
