"""Functions that stream their answer."""

import asyncio
import itertools
import json
import queue
import re
import threading
from functools import partial

import openai
import pytest

from digline import Case, Contains, LatencyBudget, Response, Suite
from digline.core import Usage
from digline.engine import ask, streams
from digline.run.suite import LoadedSuite
from tests.support.engine import run_suite
from tests.support.models import stay_on_loopback
from tests.support.project import ROOT
from tests.support.server import Reply, Server

CHECKS, CASES = [Contains("At nine.")], [Case("a", {"q": "When?"})]
FIRST_TOKEN = LatencyBudget(10_000, 0.1, measure="first_token")


def generator(script, case):
    yield from script(case)


async def async_generator(script, case):
    for piece in script(case):
        yield piece


def returning_a_generator(script, case):
    return script(case)


def returning_an_async_generator(script, case):
    return async_generator(script, case)


async def async_returning_a_generator(script, case):
    return script(case)


async def async_returning_an_async_generator(script, case):
    return async_generator(script, case)


@pytest.fixture(
    params=[
        generator,
        async_generator,
        returning_a_generator,
        returning_an_async_generator,
        async_returning_a_generator,
        async_returning_an_async_generator,
    ]
)
def form(request):
    """Makes one kind of target out of a plain generator function."""
    return lambda script: partial(request.param, script)


@pytest.fixture
def run(tmp_path):
    def run(target, checks=CHECKS, cases=CASES, **settings):
        """Returns the reasons of the rows in error, and the stored answers by case."""
        suite = Suite("acme", "dev", "desk", checks, cases, **{"samples": 1, **settings})
        rows = run_suite(LoadedSuite(tmp_path / "suite.py", suite, target, "dev")).report.rows
        lines = map(json.loads, max(tmp_path.rglob("*.jsonl")).read_text().splitlines())
        assert not [row for row in rows if row.outcome == "failed"]
        errors = [row.now.reason for row in rows if row.outcome == "error" and row.now]
        return errors, {line["answer"]["case"]: line["answer"] for line in lines if "answer" in line}

    return run


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        seconds = 0.0

        def now(self):
            return self.seconds

    monkeypatch.setattr(streams, "CLOCK", clock := Clock())
    monkeypatch.setattr(ask, "CLOCK", clock)
    return clock


def test_the_pieces_are_joined_and_the_first_with_text_is_timed(run, form, clock):
    def script(case):
        for piece in ("", "At ", "nine."):
            clock.seconds += 0.25
            yield piece

    errors, answers = run(form(script), [Contains("At nine."), FIRST_TOKEN])
    assert (errors, answers["a"]["output"], answers["a"]["first_token_ms"]) == ([], "At nine.", 500)
    assert json.loads(answers["a"]["input"]) == {"q": "When?"}


def test_a_last_response_reports_the_rest(run, form):
    def script(case):
        yield from ("At ", "nine.")
        yield Response(None, "When?", cost_usd=0.5, usage=Usage(3, 4), tool_calls=[{"tool": "sailings"}])

    errors, answers = run(form(script))
    answer = answers["a"]
    assert (errors, answer["output"], answer["input"], answer["cost_usd"]) == ([], "At nine.", "When?", 0.5)
    assert (answer["usage"]["output_tokens"], answer["metadata"]["tools"]) == (4, ["sailings"])


def returns_a_response(case):
    yield "At nine."
    return Response(None, cost_usd=0.5)


async def wraps_its_stream(case):
    return Response(async_generator(lambda case: ["At ", "nine."], case), cost_usd=0.5)


@pytest.mark.parametrize(
    "target",
    [
        returns_a_response,
        wraps_its_stream,
        lambda case: Response(iter(["At ", "nine."]), cost_usd=0.5),
        lambda case: iter(["At ", "nine.", Response("At nine.", cost_usd=0.5)]),
    ],
)
def test_a_response_may_also_be_returned_hold_the_stream_or_repeat_its_text(run, target):
    errors, answers = run(target, [Contains("At nine."), FIRST_TOKEN])
    assert (errors, answers["a"]["output"], answers["a"]["cost_usd"]) == ([], "At nine.", 0.5)


def test_a_stream_that_raises_midway_is_an_error_and_no_answer(run, form):
    def script(case):
        yield "At nine."
        raise ConnectionResetError("the peer went away")

    (error,), answers = run(form(script))
    assert "ConnectionResetError: the peer went away" in error and "in script" in error
    assert "output" not in answers.get("a", {})


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        (["At nine.", None], "piece 2 of the target's stream is None, not text"),
        ([b"At nine."], "piece 1 of the target's stream is of type `bytes`"),
        (["At nine.", Response(None), "!"], "went on after a `Response`"),
        (["At ten.", Response("At nine.")], "other text than the pieces before it"),
    ],
)
def test_a_piece_that_does_not_belong_is_an_error_and_the_stream_is_closed(run, pieces, reason):
    stream = (piece for piece in pieces)
    (error,), _ = run(lambda case: stream)
    assert reason in error
    assert stream.gi_frame is None


def test_text_that_a_generator_returns_is_not_dropped_silently(run):
    def target(case):
        yield "At nine."
        return " Or not."

    assert "Yield it instead" in run(target)[0][0]


@pytest.mark.parametrize("concurrency", [1, 2])
def test_an_endless_stream_ends_at_the_deadline_and_is_closed(run, form, concurrency):
    closed = queue.SimpleQueue()

    def script(case):
        try:
            yield "At nine."
            yield from itertools.repeat("")
        finally:
            closed.put(True)

    errors, _ = run(form(script), cases=[Case("a"), Case("b")], timeout=0.05, concurrency=concurrency)
    assert ["did not finish within 0.05 s" in each for each in errors] == [True, True]
    assert closed.get(timeout=10)


def stalls_and_swallows_the_deadline(case):
    yield "At nine."
    try:
        threading.Event().wait(30)
    except BaseException:
        return


async def stalls_and_swallows_the_cancellation(case):
    yield "At nine."
    try:
        await asyncio.sleep(30)
    except BaseException:
        return


@pytest.mark.parametrize("target", [stalls_and_swallows_the_deadline, stalls_and_swallows_the_cancellation])
def test_a_stream_that_the_deadline_cut_is_never_a_short_answer(run, target):
    assert "did not finish within 0.05 s" in run(target, timeout=0.05)[0][0]


def test_async_generators_overlap_by_default_and_keep_their_own_pieces(run):
    cases, everyone = [Case(f"c{number}") for number in range(4)], asyncio.Barrier(4)

    async def target(case):
        yield case.id
        await everyone.wait()
        yield " At nine."

    errors, answers = run(target, cases=cases, timeout=30)
    assert errors == []
    assert [answers[case.id]["output"] for case in cases] == [f"{case.id} At nine." for case in cases]


def test_a_conversation_waits_as_long_as_its_slowest_turn(run, clock):
    waits = iter([0.25, 2, 0.5])

    def target(case):
        clock.seconds += next(waits)
        yield "At nine."

    errors, answers = run(target, [FIRST_TOKEN], [Case("a", turns=["One", "Two", "Three"])])
    assert (errors, answers["a"]["first_token_ms"]) == ([], 2000)


@pytest.mark.parametrize("target", [lambda case: "At nine.", lambda case: iter(["", ""])])
def test_without_streamed_text_there_is_no_first_token(run, target):
    assert "reported no `first_token_ms`" in run(target, [FIRST_TOKEN])[0][0]


def test_a_slower_first_token_is_red_also_in_a_replay(project):
    checks = 'LatencyBudget(9000, 0.1), LatencyBudget(1000, 0.1, measure="first_token")'
    target = """
        def target(case):
            yield "ok"
            yield look_up(case)
    """
    project.suite(checks, "a", target=target)
    project.answer(a={"output": None, "first_token_ms": 100, "latency_ms": 2000})
    assert project.promote().status == 0
    project.answer(a={"output": None, "first_token_ms": 900, "latency_ms": 2000})
    live, replayed = project.run(), project.run("--digline-replay")
    assert (live.asked, replayed.asked) == (["a"], [])
    for ran in (live, replayed):
        assert (ran.red, "a::latency_budget" in ran.rows("passed")) == (["a::first_token_budget"], True)
        assert "900 ms now, 100 ms in the baseline" in ran.text


def test_the_manuals_generator_reads_a_real_sdks_stream_and_fails_if_that_breaks_off(run, monkeypatch):
    stay_on_loopback(monkeypatch)
    manual, names = (ROOT / "docs" / "reference" / "targets.md").read_text(), {}
    exec(re.search(r"### Generators.*?```python(.*?)```", manual, re.DOTALL)[1], names)

    def send_events(question):
        chunks = [{"choices": [{"index": 0, "delta": {"content": each}}]} for each in (None, "At ", "nine.")]
        yield from (f"data: {json.dumps(each)}\n\n".encode() for each in chunks)
        if question == "cut":
            raise ConnectionResetError
        usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
        yield f"data: {json.dumps({'choices': [], 'usage': usage})}\n\ndata: [DONE]\n\n".encode()

    def answer(request):
        events = send_events(request.json["messages"][0]["content"])
        return Reply(events, headers={"Content-Type": "text/event-stream"})

    cases = [Case(each, {"question": each}) for each in ("whole", "cut")]
    with Server(answer) as server, openai.OpenAI(base_url=server.url, api_key="none") as client:
        (error,), answers = run(partial(names["target"], client=client), cases=cases)
    whole = answers["whole"]
    assert (whole["output"], whole["usage"]["input_tokens"]) == ("At nine.", 9)
    assert whole["cost_usd"] > 0 and 0 < whole["first_token_ms"] <= whole["latency_ms"]
    assert "the target raised" in error and "output" not in answers.get("cut", {})
