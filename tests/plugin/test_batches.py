"""Overlap is proved by counting calls in flight, never by the clock."""

import os
import pty
import re
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.project import wait_until
from tests.support.server import Reply, Server, closed_port

# A call passes the barrier only when `width` are in flight, and logs how many it found.
MEETING = """
    import threading
    BARRIER, FLYING = threading.Barrier({width}), []

    def meet():
        FLYING.append(1)
        BARRIER.wait(20)
        log(f"flying {{len(FLYING)}}")
        BARRIER.wait(20)
        FLYING.pop()
"""
MANY = [f"c{number:02}" for number in range(64)]


def peak(ran):
    return max(int(call.split()[1]) for call in ran.calls if call.startswith("flying"))


@pytest.mark.parametrize(("cases", "settings"), [(MANY, ""), ("a", 'samples=8, min_agreement="8/8",')])
def test_cases_and_samples_overlap_up_to_the_limit(project, cases, settings):
    target = MEETING.format(width=4) + "\n    def target(case):\n        meet()\n        return 'ok'"
    project.suite(cases=cases, settings=f"{settings} concurrency=4", target=target)
    ran = project.run()
    assert (ran.status, peak(ran)) == (0, 4)


def test_the_judge_calls_of_one_case_overlap(project):
    target = (
        MEETING.format(width=4)
        + "\n    target = look_up\n    def judge(prompt):\n        meet()\n        return JudgeReply(1, 'r')"
    )
    project.suite('rubric(name="one"), Repeated(rubric(), 3, "2/3")', "a", "concurrency=4", target)
    ran = project.run()
    assert (ran.status, peak(ran)) == (0, 4)


def test_a_latency_failure_says_how_many_calls_were_in_flight(project):
    barrier = threading.Barrier(16)
    with Server(lambda request: {"answer": "ok", "arrived": barrier.wait(20)}) as server:
        project.toml(
            server.url,
            MANY[:32],
            more='\n[[assertions]]\ntype = "latency_budget"\nmax_ms = 0.001\ntolerance = 0',
        )
        ran = project.run("-vv", "--digline-concurrency=16")
    assert len(ran.rows("passed")) == len(ran.rows("failed")) == 32
    assert "32 cases, 32 calls planned, 16 in flight" in ran.text
    assert "16 calls in flight in this process" in ran.text


def test_a_plain_function_stays_on_pytests_thread_and_a_long_wait_says_why(project, monkeypatch):
    monkeypatch.setattr("digline.engine.suite_run._LONG_WAIT_SECONDS", 0)
    here = threading.get_ident()
    project.suite(
        target=f"def target(case):\n    return 'ok' * (__import__('threading').get_ident() == {here})"
    )
    ran = project.run()
    assert ran.status == 0
    assert "a plain function may not be thread-safe" in ran.text


def test_no_call_of_a_wave_runs_outside_its_fixtures(project):
    target = """
        import os
        @pytest.fixture(autouse=True)
        def patched(monkeypatch):
            log("set up")
            monkeypatch.setenv("STATE", "ok")

        def target(case):
            time.sleep(0.002)
            return os.environ.get("STATE", "torn down")
    """
    project.suite(cases=[f"c{number}" for number in range(100)], settings="concurrency=2", target=target)
    ran = project.run()
    assert (len(ran.rows("passed")), ran.calls) == (100, ["set up"])


@pytest.mark.parametrize(("define", "concurrency"), [("def", 1), ("def", 8), ("async def", 8)])
def test_output_and_logs_stay_with_their_case(project, define, concurrency):
    target = f"""
        import logging, sys
        {define} target(case):
            print("out", case.id)
            print("err", case.id, file=sys.stderr)
            logging.warning("log %s", case.id)
            return look_up(case)
    """
    project.suite('Length(maximum=99), Contains("ok")', MANY[:20], f"concurrency={concurrency}", target)
    project.answer(c07="no")
    assert re.findall(r"\b(?:out|err|log) c\d+", project.run().text) == ["out c07", "err c07", "log c07"]


def test_a_slow_case_holds_up_no_other(project):
    target = """
        answered = []
        def target(case):
            while case.id == "c0" and len(answered) < 199:
                time.sleep(0.01)
            answered.append(case.id)
            return "ok"
    """
    project.suite(cases=[f"c{n}" for n in range(200)], settings="concurrency=2, timeout=30", target=target)
    assert len(project.run().rows("passed")) == 200


def test_exitfirst_starts_no_new_case(project):
    target = """
        def target(case):
            answer = look_up(case)
            stored = lambda: b'"result"' in next(HERE.rglob("*.jsonl")).read_bytes()
            while case.id != "c01" and not stored():
                time.sleep(0.01)
            return answer
    """
    project.suite(cases=MANY, settings="concurrency=4", target=target)
    project.answer(c01="no")
    ran = project.run("-x")
    assert ran.outcomes == {"c00::contains": "passed", "c01::contains": "failed"}
    assert set(ran.calls) <= set(MANY[:4])


def test_ctrl_c_leaves_calls_that_hang_and_makes_no_more(project):
    project.suite(
        cases=MANY,
        settings="concurrency=4",
        target="def target(case):\n    look_up(case)\n    time.sleep(600)",
    )
    process = project.start()
    wait_until(lambda: len(project.calls()) == 4)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, len(project.calls())) == (pytest.ExitCode.INTERRUPTED, 4)


def test_calls_stop_after_a_few_refusals_and_the_cause_is_stated_once(project):
    with Server(lambda request: Reply({"detail": "token-expired"}, 401)) as server:
        project.toml(server.url, MANY)
        ran = project.run("--digline-concurrency=2", "-rN")
    assert len(ran.rows("error")) == 64
    assert len([request for request in server.requests if request.method == "POST"]) <= 4
    assert ran.text.count("token-expired") == 1
    assert re.search(r"c00::contains: .*401", ran.text)
    assert "c40::contains: could not be judged, for the same cause as c00::contains\n" in ran.text


def test_nothing_listening_is_found_before_the_first_case(project):
    with closed_port() as url:
        project.toml(url)
        ran = project.run()
    assert len(ran.rows("error")) == 3
    assert "  0 calls" in ran.text


def test_a_terminal_shows_progress_and_spend_while_a_wave_runs(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    target = "def target(case):\n    time.sleep(0.15)\n    return Response('ok', cost_usd=0.25)"
    project.suite(cases="abcd", settings="concurrency=2", target=target)
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen([sys.executable, "-m", "pytest"], stdout=theirs, stderr=theirs),
        os.fdopen(ours, "rb") as screen,
    ):
        os.close(theirs)
        shown = b""
        while b" passed" not in shown:
            shown += screen.read1()
    assert re.search(rb"4 calls planned.*digline: \d of 4 cases; \d calls?, \$\d", shown, re.DOTALL)


@pytest.mark.parametrize("flag", ["-x", "--sw"])
def test_a_case_behind_the_failure_makes_no_further_call(project, flag):
    target = """
        def target(case):
            answer = look_up(case)
            while case.id != "c00" and b'"result"' not in next(HERE.rglob("*.jsonl")).read_bytes():
                time.sleep(0.01)
            time.sleep(0 if case.id == "c00" else 0.3)
            return answer
    """
    project.suite("rubric()", MANY, "concurrency=4", target)
    project.answer(c00="ok 0.1")
    ran = project.run(flag)
    assert (ran.outcomes, ran.calls.count("judge")) == ({"c00::llm_rubric": "failed"}, 1)
    assert set(ran.asked) <= set(MANY[:4])
