import shutil
import subprocess
import sys

import pytest

from tests.support.project import wait_until

CASES = '[Case(f"c{n:02}", label=["positive", "negative"][n % 2], group="xyz"[n % 3]) for n in range(40)]'
IDS = [f"c{number:02}" for number in range(40)]
CHECKS = 'Contains("ok"), rubric(), Accuracy("contains", "1/2", 0, by_group=True)'
SLOW = "def target(case):\n    time.sleep(0.01)\n    return look_up(case)"

ORDINARY = """
    import os, pathlib, pytest
    @pytest.mark.xdist_group("together")
    @pytest.mark.parametrize("n", range(6))
    def test_where(n):
        pathlib.Path(f"on-{os.environ.get('PYTEST_XDIST_WORKER')}").touch()
"""

SOCKET_WORKER = """
import pathlib, socket
from execnet.script import socketserver
listener = socket.create_server(("127.0.0.1", 0))
pathlib.Path("port").write_text(f"{listener.getsockname()[1]}\\n")
socketserver.execmodel = __import__("execnet").gateway_base.get_execmodel("main_thread_only")
socketserver.startserver(listener)
"""


@pytest.fixture
def serial_baseline(project):
    project.suite(CHECKS, CASES, "concurrency=2, keep_answers=True", SLOW)
    project.answer(c03="no ok 0.2", c10="ok 0.6")
    project.promote()
    data = project.baseline().read_bytes()
    shutil.rmtree(project.path / ".digline")
    return data


@pytest.mark.parametrize("mode", ["load", "loadfile", "loadscope", "loadgroup", "worksteal"])
def test_each_case_is_asked_once_and_the_baseline_is_the_serial_one(project, serial_baseline, mode):
    project.write("test_ordinary.py", ORDINARY)
    ran = project.xdist("-n3", f"--dist={mode}", "--digline-promote")
    assert (ran.status, ran.asked, ran.calls.count("judge")) == (0, IDS, 40)
    assert len(ran.reported) == 40 * 2 + 5 + 6
    assert project.baseline().read_bytes() == serial_baseline
    assert len(project.runs()) == 1
    assert "40 calls and 40 judge calls planned" in ran.text
    if mode in ("loadfile", "loadscope", "loadgroup"):
        assert len(list(project.path.glob("on-*"))) == 1


def test_workers_gate_and_explain_as_one_process_does(project):
    project.suite(CHECKS, CASES, "concurrency=2", SLOW)
    project.promote()
    project.answer(c05="ok 0.6", c07="RAISE", c09="no")
    serial, spread = project.run(), project.xdist("-n2")
    assert spread.outcomes == serial.outcomes
    assert "@run::accuracy[group=x]" in spread.rows("failed")
    assert "c09: true negative -> false positive" in spread.text
    assert project.xdist("-n2", "--digline-replay", "--digline-items=case").asked == []


def test_a_row_reaches_the_controller_whatever_its_text_holds(project):
    odd = "lambda prompt: JudgeReply(0.1, 'odd \\ud800 \\x00 reason')"
    project.suite(f"rubric(judge={odd})", "[Case('a'), Case('b')]")
    ran = project.xdist("-n1")
    assert ran.status == 1 and ran.text.count("reason    odd \\ud800 \\x00 reason") >= 2


def test_cases_with_their_own_fixtures_spread_and_an_aggregate_gathers_the_rest(project):
    project.suite(CHECKS, CASES, target="def target(case, tmp_path):\n    return look_up(case)")
    ran = project.xdist("-n2", "-k", "c0 or accuracy")
    assert (ran.status, ran.asked) == (0, IDS)


def test_dist_each_runs_everything_everywhere_and_refuses_to_promote(project):
    project.suite()
    assert project.xdist("--dist=each", "--tx=2*popen").asked == list("aabbcc")
    refused = project.xdist("--dist=each", "--tx=2*popen", "--digline-promote")
    assert (refused.status, refused.calls) == (pytest.ExitCode.USAGE_ERROR, [])


@pytest.mark.parametrize("mode", ["load", "loadfile"])
def test_a_crashed_workers_rows_are_errors_and_nothing_is_asked_twice(project, mode):
    target = """
        def target(case):
            answer = look_up(case)
            return __import__("os")._exit(1) if answer == "DIE" else answer
    """
    project.suite(CHECKS, CASES, "concurrency=2", target)
    project.promote()
    before = project.entries()
    project.answer(c21="DIE", c39="ok 0.6")
    ran = project.xdist("-n2", f"--dist={mode}", "--digline-promote")
    assert {"c21::contains", "c21::llm_rubric", "@run::accuracy"} <= set(ran.rows("error"))
    assert (ran.rows("failed"), len(ran.outcomes)) == ([], 85)
    assert len(set(ran.asked)) == len(ran.asked)
    assert project.entries() == {**before, "c39::llm_rubric": ("pass", 0.6)}


def test_caps_and_exitfirst_hold_across_workers(project):
    project.suite(cases=IDS, settings="concurrency=2", target=SLOW)
    capped = project.xdist("-n2", "--digline-max-calls=7")
    assert (len(capped.calls), len(capped.rows("error"))) == (7, 33)
    project.answer(dict.fromkeys(IDS, "no"))
    stopped = project.xdist("-n2", "-x")
    assert stopped.status != 0
    assert len(stopped.calls) <= 4


def test_each_case_reaches_the_journal_before_its_wave_ends(project):
    target = """
        def target(case):
            while case.id == "c" and not (HERE / "go").exists():
                time.sleep(0.01)
            return "ok"
    """
    project.suite(settings="concurrency=4", target=target)
    process = project.start("-p", "xdist", "-n1")
    try:
        wait_until(lambda: project.runs() and project.runs()[0].read_text().count('{"result"') == 2)
    finally:
        project.write("go", "")
        process.communicate(timeout=60)
    assert process.returncode == 0


@pytest.fixture
def remote(project, tmp_path):
    """Starts socket workers, each in a copy of the project without `.digline`, and gives their options."""
    processes = []

    def start(count):
        folders = [tmp_path / f"machine-{len(processes) + number}" for number in range(count)]
        for folder in folders:
            shutil.copytree(project.path, folder, ignore=shutil.ignore_patterns(".digline", "calls.log"))
            processes.append(
                subprocess.Popen([sys.executable, "-c", SOCKET_WORKER], cwd=folder, stdout=subprocess.DEVNULL)
            )
        ports = [folder / "port" for folder in folders]
        wait_until(lambda: all(port.exists() and port.read_text().endswith("\n") for port in ports))
        return folders, [
            "--dist=load",
            *(f"--tx=socket=127.0.0.1:{int(port.read_text())}//chdir=." for port in ports),
        ]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_socket_workers_need_no_shared_disk(project, serial_baseline, remote):
    folders, options = remote(2)
    assert project.xdist(*options, "--digline-promote").status == 0
    assert project.baseline().read_bytes() == serial_baseline
    asked = [
        line
        for log in (each / "calls.log" for each in folders)
        if log.exists()
        for line in log.read_text().split()
    ]
    assert sorted(set(asked) - {"judge"}) == IDS and len(asked) == 80
    project.answer(c03="no ok 0.2", c10="ok 0.6", c30="ok 0.7")
    more, options = remote(2)
    assert project.xdist(*options).red == ["c30::llm_rubric"]
    assert not any((folder / ".digline").exists() for folder in folders + more)


def test_a_worker_with_a_stale_checkout_is_refused(project, remote):
    project.suite(cases="ab")
    (folder,), options = remote(1)
    project.suite(cases="abc")
    ran = project.xdist(*options, "--digline-promote")
    assert ran.status == pytest.ExitCode.USAGE_ERROR
    assert "has another version of `suite.py`" in ran.text
    assert not (folder / "calls.log").exists()
