import itertools
import re
import threading
import time

import pytest

from tests.support.server import Reply, Server

AUTO = "--digline-concurrency=auto"


def name_cases(count):
    return [f"c{number}" for number in range(count)]


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("digline.calls.policy._FIRST_BACKOFF", 0.002)
    monkeypatch.setattr("digline.calls.policy._MAX_BACKOFF", 0.02)
    monkeypatch.setattr("digline.calls.policy._WINDOW", 0.5)


class Limited:
    """A handler that refuses a call when it has `room` already."""

    def __init__(self, room, status=429, seconds=0.1):
        self.room, self.status, self.seconds = room, status, seconds
        self.lock, self.serving, self.peak, self.answered, self.refused = threading.Lock(), 0, 0, 0, 0

    def __call__(self, request):
        with self.lock:
            if self.serving >= self.room:
                self.refused += 1
                return Reply({"detail": "busy"}, self.status)
            self.serving += 1
            self.peak = max(self.peak, self.serving)
        time.sleep(self.seconds)
        with self.lock:
            self.serving -= 1
            self.answered += 1
        return {"answer": "ok", "cost": 0.01}


def test_a_server_that_breaks_down_above_16_costs_no_answer(project):
    with Server(limited := Limited(16, 502, 0.3)) as server:
        project.toml(server.url, name_cases(80))
        ran = project.run()
    assert (ran.status, limited.answered) == (0, 80)
    assert limited.refused > 0


@pytest.mark.parametrize("status", [429, 503])
def test_refused_calls_are_made_again_and_counted(project, status):
    with Server(limited := Limited(4, status, 0.2)) as server:
        project.toml(server.url, name_cases(40))
        ran = project.run()
    assert (len(ran.rows("passed")), limited.answered) == (40, 40)
    assert limited.refused > 0
    assert "40 calls planned, up to 256 in flight (auto)" in ran.text
    assert f"  {40 + limited.refused} calls ({limited.refused} failed, {limited.refused} retried)" in ran.text
    assert re.search(r"Concurrency for the target settled at \d: above that it refused calls", ran.text)


def test_a_fixed_limit_above_the_server_s_costs_no_answer(project):
    with Server(limited := Limited(4)) as server:
        project.toml(server.url, name_cases(40))
        ran = project.run("--digline-concurrency=16")
    assert (len(ran.rows("passed")), limited.answered) == (40, 40)
    assert limited.refused > 0
    assert "Concurrency for" not in ran.text


def test_without_retries_it_falls_back_at_the_first_refusal(project):
    with Server(limited := Limited(20)) as server:
        project.toml(server.url, name_cases(200), target="retries = 0")
        ran = project.run()
    assert 0 < len(ran.rows("error")) == limited.refused
    assert "settled at" in ran.text
    assert "set `retries`" in ran.text


def test_unasked_it_wastes_no_call_of_a_cap(project):
    with Server(Limited(16)) as server:
        project.toml(server.url, name_cases(50))
        assert len(project.run("--digline-max-calls=50").rows("passed")) == 50


@pytest.mark.parametrize("caller", ["target", "judge"])
@pytest.mark.parametrize("settings", ["", "retries=30"])
def test_a_function_is_called_again_only_if_its_suite_asks(project, caller, settings):
    code = f"""
        import asyncio, threading
        from digline.targets import HttpTarget
        room = threading.Semaphore(8)

        async def sdk(_):
            log("call")
            if not room.acquire(blocking=False):
                error = RuntimeError("slow down")
                error.status_code = 429
                raise error
            await asyncio.sleep(0.1)
            room.release()
            return {"'ok'" if caller == "target" else "JudgeReply(1, 'fine')"}
    """
    with Server(lambda _: {"answer": "ok"}) as server:
        check, target = 'Contains("ok")', "sdk"
        if caller == "judge":
            check = 'LlmRubric("Good?", sdk, 0.5, 0)'
            target = f'HttpTarget({server.url!r}, output_path="answer", body={{"id": "case.id"}})'
        project.suite(check, name_cases(30), settings, target=f"{code}\n        target = {target}")
        ran = project.run()
    assert "up to 256 in flight (auto)" in ran.text
    if settings:
        assert (ran.status, len(ran.calls) > 30) == (0, True)
    else:
        assert (ran.status, len(ran.calls) <= 30, "retried" in ran.text) == (1, True, False)
        assert "set `retries`" in ran.text


def test_a_target_without_retries_is_not_asked_twice(project):
    with Server(limited := Limited(4, 503)) as server:
        project.toml(server.url, name_cases(20), target="retries = 0")
        ran = project.run(AUTO)
    assert (limited.answered + limited.refused, len(ran.rows("error"))) == (20, limited.refused)


def test_an_endpoint_that_refuses_everything_is_given_up(project):
    with Server(limited := Limited(0)) as server:
        project.toml(server.url, name_cases(200))
        ran = project.run(AUTO)
    assert len(ran.rows("error")) == 200
    assert limited.refused < 100
    assert ran.text.count("Gave up after 5 attempts") == 1


def test_it_grows_for_the_target_while_a_judge_that_raises_429_is_held_down(project):
    target = """
        import threading, types
        asking, judging = threading.Barrier(40), threading.Semaphore(2)

        def target(case):
            time.sleep(0.2)
            if 60 <= int(case.id[1:]) < 100:
                asking.wait(20)
            return "ok"

        def busy_judge(prompt):
            if not judging.acquire(blocking=False):
                error = RuntimeError("slow down")
                error.response = types.SimpleNamespace(status_code=429, headers={"retry-after": "0.01"})
                raise ValueError("the SDK failed") from error
            time.sleep(0.02)
            judging.release()
            return JudgeReply(1, "fine")
    """
    project.suite('LlmRubric("Good?", busy_judge, 0.5, 0)', name_cases(100), 'concurrency="auto"', target)
    ran = project.run()
    assert len(ran.rows("passed")) == 100
    assert re.search(r"for the judge `\S*busy_judge` settled at \d: ", ran.text)


def test_workers_share_the_limit(project):
    # With a latency budget it starts at 4, and so few calls leave no room to grow.
    budget = '\n[[assertions]]\ntype = "latency_budget"\nmax_ms = 1e6\ntolerance = 0'
    with Server(limited := Limited(99, seconds=0.3)) as server:
        project.toml(server.url, name_cases(24), 'concurrency = "auto"', more=budget)
        ran = project.xdist()
    assert (ran.status, limited.answered) == (0, 24)
    assert limited.peak <= 5
    assert "Concurrency for" not in ran.text


def test_a_dollar_cap_is_overshot_by_no_more_than_at_16(project):
    with Server(limited := Limited(999)) as server:
        project.toml(server.url, name_cases(300), target='cost_path = "cost"')
        ran = project.run(AUTO, "--digline-max-usd=1", "--tb=no")
    assert 100 <= limited.answered <= 115
    assert len(ran.rows("passed")) == limited.answered


def test_a_case_that_is_always_refused_fails_alone(project):
    numbers = itertools.count()

    def handle(request):
        next(numbers)
        return Reply({}, 503) if request.json["id"] == "c3" else {"answer": "ok"}

    with Server(handle) as server:
        project.toml(server.url, name_cases(30))
        ran = project.run(AUTO)
    assert (ran.red, next(numbers)) == (["c3::contains"], 34)
    assert "above that it refused" not in ran.text
    assert "turned away 5 attempts" in ran.text


def test_an_endpoint_that_stops_answering_is_waited_for_only_once(project):
    numbers = itertools.count()
    with Server(lambda _: {"answer": "ok"} if next(numbers) < 20 else Reply({}, 429)) as server:
        project.toml(server.url, name_cases(200))
        ran = project.run(AUTO)
    assert len(ran.rows("error")) == 180
    assert re.search(r"cause: .* Gave up after [1-9] attempts", ran.text)


def test_timeouts_lower_the_limit(project):
    serving = threading.Semaphore(2)

    def handle(request):
        if not serving.acquire(blocking=False):
            time.sleep(1.5)
        else:
            time.sleep(0.1)
            serving.release()
        return {"answer": "ok"}

    with Server(handle) as server:
        project.toml(server.url, name_cases(30), target="timeout = 1")
        ran = project.run(AUTO)
    assert "above that its calls timed out" in ran.text
    assert f"{len(ran.rows('error'))} calls to the target timed out" in ran.text


def test_a_misspelling_is_refused_with_what_is_allowed(project):
    project.suite(settings='concurrency="Auto"')
    assert re.search(r"`concurrency` .*auto.* or a whole number", project.run().text)
    assert "1 or more, or `auto`, not `many`" in project.run("--digline-concurrency=many").text
