import subprocess
import sys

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
