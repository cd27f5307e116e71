"""Promotions that race, die and merge, in real processes."""

import subprocess
import sys

import pytest
from filelock import FileLock

from tests.support.project import wait_until

# Starting pytest costs far more than promoting, so one process forks a pair of them for each race.
RACES = """
import os
import filelock, pytest
import digline.plugin.nodes

def promote(*arguments):
    if pid := os.fork():
        return pid
    os._exit(pytest.main(["-q", "-p", "no:cacheprovider", "--digline-promote", *arguments]))

for race in range(30):
    pids = [promote(f"suite.py::{side}{race}") for side in "lr"]
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0, 0]
"""

# The two promotions leave their last item together, so that they do meet at the file.
MEET = """
import pathlib, time

def pytest_runtest_teardown(item):
    pathlib.Path(f"ready-{item.case}").touch()
    while not all(pathlib.Path(f"ready-{side}{item.case[1:]}").exists() for side in "lr"):
        time.sleep(0.001)
"""

DIE_IN = """
import os, pathlib, signal

def dying(real, calls=[]):
    def step(*arguments):
        calls.append(1)
        if len(calls) == {call}:
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments)
    return step

{step} = dying({step})
"""


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=project.path, check=True, capture_output=True, text=True
    ).stdout


def commit_baseline(project):
    git(project, "add", ".digline")
    git(project, "commit", "-m", "Accept")


def test_thirty_races_between_two_promotions_lose_nothing(project):
    cases = [f"{side}{race}" for race in range(30) for side in "lr"]
    project.suite("rubric()", cases)
    project.promote()
    project.answer(dict.fromkeys(cases, "ok 0.6"))
    project.write("conftest.py", MEET)
    subprocess.run([sys.executable, "-c", RACES], check=True, stdout=subprocess.DEVNULL, timeout=300)
    assert project.entries() == {f"{case}::llm_rubric": ("pass", 0.6) for case in cases}


# The first `fsync` is the trial write that precedes any call.
@pytest.mark.parametrize(("step", "call"), [("os.fsync", 2), ("pathlib.Path.replace", 1)])
def test_kill_9_during_a_promotion_tears_nothing_and_leaves_nothing_to_commit(project, step, call):
    git(project, "init")
    project.suite("rubric()")
    project.promote()
    commit_baseline(project)
    project.answer(a="ok 0.6")
    killer = project.write("conftest.py", DIE_IN.format(step=step, call=call))
    killed = project.spawn("--digline-promote", "-p", "no:cacheprovider", "--assert=plain")
    assert (killed.status, killed.asked) == (-9, ["a", "b", "c"])
    assert git(project, "status", "--porcelain", "--untracked-files=all", ".digline") == ""
    killer.unlink()
    project.promote("--digline-replay")
    assert project.entries()["a::llm_rubric"] == ("pass", 0.6)


def test_git_merges_two_branches_that_promoted_neighbouring_cases(project):
    git(project, "init", "-b", "trunk")
    project.suite("rubric()", settings="keep_answers=True")
    project.promote()
    commit_baseline(project)
    for branch, answers in {"left": {"a": "ok 0.6"}, "right": {"b": "ok 0.1"}}.items():
        git(project, "switch", "-c", branch, "trunk")
        project.answer(answers)
        project.promote()
        commit_baseline(project)
    git(project, "merge", "left", "-m", "Merge")
    project.answer(a="ok 0.6", b="ok 0.1")
    assert list(project.run("--digline-strict").outcomes.values()) == ["passed", "xfail", "passed", "passed"]


def test_workers_do_not_wait_for_the_lock_of_another_promotion(project):
    project.suite()
    project.promote()
    project.answer(a="no")
    (project.path / "calls.log").unlink()
    with FileLock(project.runs()[0].with_name("baseline.lock")):
        process = project.start("-p", "xdist", "-n1", "--digline-promote")
        wait_until(lambda: len(project.calls()) == 3)
    process.communicate(timeout=60)
    assert project.entries()["a::contains"] == ("fail", 0)


def test_a_lock_that_is_never_freed_is_named(project, monkeypatch):
    project.suite()
    project.run()
    monkeypatch.setattr("digline.store.baselines._LOCK_WAIT_SECONDS", 0)
    with FileLock(project.runs()[0].with_name("baseline.lock")):
        ran = project.promote()
    assert ran.status == 1 and "another promotion has held" in ran.text
