"""Suites with `trace`, through the engine, the store and the reports."""

import asyncio
import json
import sys
import threading
import time
from contextlib import suppress

import anthropic
import pytest

from digline import (
    Case,
    ClaimReply,
    Contains,
    CostBudget,
    Faithfulness,
    JudgeReply,
    LatencyBudget,
    LlmRubric,
    PiiAbsent,
    Response,
    Retrieval,
    Suite,
    ToolCalledWith,
    ToolsCalled,
    ToolsNotCalled,
    Usage,
)
from digline._util.secrets import keep_secret
from digline.core.errors import Refusal
from digline.engine.tracing import call
from digline.gate.build_spec import build_spec
from digline.report import render
from digline.report.failures import describe_failure, format_failure
from digline.report.redaction import Visibility, redact
from tests.support.engine import run_suite
from tests.support.models import KEY, ModelServer
from tests.support.spans import AGENT, USD, chat, emit, load_traced, span, tool


def run(folder, target, checks=None, cases="a", settings=None, **more):
    return run_suite(load_traced(folder, target, checks, cases, **more), **(settings or {})).report


def statuses(comparison):
    return [row.now.status for row in comparison.rows if not row.is_run_wide]


def show(comparison, **visibility):
    shown = redact(comparison, Visibility(**visibility))
    red = next(row for row in shown.rows if row.is_red)
    return format_failure(describe_failure(shown.view_row(red), full=False))


@pytest.mark.parametrize("kind", ["blocking", "awaited", "generator", "async_generator"])
def test_16_cases_in_flight_each_get_their_own_spans(tmp_path, kind):
    threads, tasks = threading.Barrier(16), asyncio.Barrier(16)

    def blocking(case):
        emit(tool("find", {"id": case.id}))
        threads.wait(30)
        emit(chat(tokens=int(case.id)))
        return "ok"

    async def awaited(case):
        emit(tool("find", {"id": case.id}))
        await tasks.wait()
        await asyncio.to_thread(emit, chat(tokens=int(case.id)))
        return "ok"

    def generator(case):
        with span(AGENT):
            yield "It is "
            yield blocking(case)

    async def async_generator(case):
        with span(AGENT):
            yield "It is "
            yield await awaited(case)

    target = {each.__name__: each for each in (blocking, awaited, generator, async_generator)}[kind]
    cases = [Case(str(n), assertions=[ToolCalledWith("find", {"id": str(n)})]) for n in range(1, 17)]
    checks = [ToolsCalled(["find"]), CostBudget(1, 0.1)]
    ran = run(tmp_path, target, checks, cases, concurrency=16, timeout=30)
    assert statuses(ran) == ["pass"] * 48
    costs = {row.case: row.now.measured[0] for row in ran.rows if row.name == "cost_budget"}
    assert costs == {str(n): pytest.approx(n * 2.5e-6 + 1e-4, abs=1e-6) for n in range(1, 17)}


@pytest.mark.skipif(anthropic.__version__.startswith("0."), reason="this SDK makes no spans of its own")
def test_a_judge_on_the_anthropic_sdk_is_not_counted_while_another_case_is_in_flight(tmp_path):
    judged, waiting = threading.Event(), threading.Event()
    with ModelServer() as server:
        client = anthropic.Anthropic(base_url=server.url, api_key=KEY)

        def ask():
            messages = [{"role": "user", "content": "Hello"}]
            client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=messages)

        def judge(prompt):
            assert waiting.wait(30)
            ask()
            judged.set()
            return JudgeReply(1, "fine")

        def target(case):
            ask()
            if case.id == "b":
                waiting.set()
                assert judged.wait(30)
            return "ok"

        checks = [LlmRubric("Good?", judge=judge, threshold=0.5, tolerance=0), CostBudget(1, 0.1)]
        ran = run(tmp_path, target, checks, "ab", concurrency=2)
    assert statuses(ran) == ["pass"] * 4
    assert (ran.spend.target.tokens, len(server.requests)) == (2 * 240, 4)


@pytest.mark.parametrize(
    ("own", "called", "usd", "tokens"),
    [
        ({}, ["find"], USD, 110),
        ({"cost_usd": 0}, ["find"], 0, 110),
        ({"usage": Usage(1, 2), "tool_calls": []}, [], USD, 3),
        ({"usage": Usage(1000, 0), "model": "openai/gpt-4o"}, ["find"], 1000 * 2.5e-6, 1000),
        ({"metadata": {"tools": ["own"]}}, ["own"], USD, 110),
        ({"metadata": {"tool_calls": None}}, ["find"], USD, 110),
    ],
)
def test_what_the_target_reports_wins_field_by_field(tmp_path, own, called, usd, tokens):
    ran = run(
        tmp_path, lambda case: emit(chat(), tool("find")) or Response("ok", **own), [ToolsCalled(called)]
    )
    assert (statuses(ran), ran.spend.target.usd, ran.spend.target.tokens) == (
        ["pass"],
        pytest.approx(usd),
        tokens,
    )


def test_no_spans_is_an_error_that_says_why(tmp_path):
    ran = run(tmp_path, lambda case: "ok", [ToolsNotCalled(["refund"]), CostBudget(1, 0.1)])
    assert statuses(ran) == ["error", "error"]
    assert "Turn the framework's instrumentation on" in show(ran)


@pytest.mark.parametrize("no_claims", ["error", "pass"])
def test_documents_without_text_feed_retrieval_but_not_faithfulness(tmp_path, no_claims):
    found = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": '[{"id": "d1", "score": 1}]'}
    faithful = Faithfulness(
        judge=lambda _: ClaimReply(0, 0, "none"), threshold=1, tolerance=0, no_claims=no_claims
    )
    case = Case("a", metadata={"relevant": ["d1"]})
    ran = run(tmp_path, lambda case: emit(found) or "ok", [Retrieval(), faithful], [case])
    assert statuses(ran) == ["pass", "error"]


@pytest.mark.parametrize("ending", ["returns", "raises", "hangs"])
def test_the_spend_cap_sees_traced_cost_however_the_call_ends(tmp_path, ending):
    async def target(case):
        emit(chat())
        if ending == "raises":
            raise RuntimeError("it fell over")
        if ending == "hangs":
            with span(chat(tokens=None)):
                await asyncio.Event().wait()
        return "ok"

    timeout = 0.3 if ending == "hangs" else 60
    ran = run(
        tmp_path, target, cases="abcde", settings={"max_usd": 1.5 * USD}, concurrency=1, timeout=timeout
    )
    spend = ran.spend.target
    assert (spend.calls, spend.usd, spend.unpriced) == (2, pytest.approx(2 * USD), 2 * (ending == "hangs"))
    if ending != "returns":
        assert "steps     model gpt-4o [110 tokens, $0.000350, " in show(ran)
        assert ("RuntimeError: it fell over" if ending == "raises" else "within 0.3 s") in show(ran)
        assert "include_usage" not in show(ran)


def test_reading_the_spans_is_no_part_of_the_latency(tmp_path, monkeypatch):
    clock, read = [0.0], call.read_recording

    def spend(seconds, value):
        clock[0] += seconds
        return value

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(call, "read_recording", lambda recording: spend(5, read(recording)))
    ran = run(tmp_path, lambda case: spend(0.25, "ok"), [LatencyBudget(1000, 0.1)])
    assert [row.now.measured[0] for row in ran.rows if not row.is_run_wide] == [250]


def test_a_target_that_runs_its_own_loop_with_a_shared_client_is_told_to_be_async(tmp_path):
    shared = asyncio.Event()

    async def ask(case):
        with suppress(TimeoutError):
            await asyncio.wait_for(shared.wait(), 0.001)
        return "ok"

    ran = run(tmp_path, lambda case: asyncio.run(ask(case)), cases="ab")
    assert statuses(ran) == ["pass", "error"]
    assert "Make it `async def` and await the call" in show(ran)
    already = show(run(tmp_path, ask))
    assert "bound to a different event loop" in already and "Make it" not in already


def test_a_conversation_adds_up_its_turns(tmp_path):
    def target(case):
        emit(chat(), tool(case.history[-1].content))
        return "ok"

    ran = run(tmp_path, target, [ToolsCalled(["one", "two"])], [Case("a", turns=["one", "two"])])
    assert (statuses(ran), ran.spend.target.tokens) == (["pass"], 220)
    assert [step.name for step in ran.cases["a"].evidence.answers[0].trace.steps] == [
        "gpt-4o",
        "one",
        "gpt-4o",
        "two",
    ]


def agent(case):
    result = json.dumps({"to": "Dear\nguest@example.com"}).replace("@", "\\u0040")
    with span(AGENT):
        with span(tool("find", {"reference": "B-101"}, **{"gen_ai.tool.call.result": result})):
            emit(chat())
        emit(tool("</script>\x1b[2J"))
    return "no"


def test_the_steps_follow_the_rules_for_arguments_masking_and_redaction_in_a_replay_too(tmp_path):
    checks = [Contains("ok"), PiiAbsent(sets=["email"])]
    live = run(tmp_path, agent, checks)
    for ran in (live, run(tmp_path, lambda case: 1 / 0, checks, settings={"replay": True})):
        tree = [line[12:].rpartition(" [")[0] for line in show(ran).splitlines()[-4:]]
        assert tree[:3] == ["agent desk", "├─ tool find", "│  └─ model gpt-4o"]
        assert tree[3].startswith("└─ tool </script>") and "\x1b" not in tree[3]
        assert "B-101" not in show(ran)
        assert ran.config == {"model": "gpt-4o"}  # As any target's model, it is shown under redaction too.
        verbose = show(ran, tool_arguments=True)
        assert 'tool find({"reference": "B-101"}) -> {"to": "Dear' in verbose and "example.com" not in verbose
        assert "find" not in show(ran, redact=True)
    page = render([live], ".html", redact=False)
    assert '"branch":"├─ ","kind":"tool","name":"find"' in page and "tool </script>" not in page
    markdown = render([live], ".md", redact=False)
    assert "**Steps**\n\n```text\nagent desk [" in markdown and "│  └─ model gpt-4o [" in markdown
    assert "B-101" not in markdown
    for suffix in (".html", ".md"):
        redacted = render([live], suffix, redact=True)
        assert not any(step in redacted for step in ("├─", "└─", "model gpt-4o", '"name":"gpt-4o"', "B-101"))


@pytest.mark.parametrize("record_responses", [True, False])
def test_the_run_file_holds_the_steps_without_secrets_unless_nothing_is_recorded(tmp_path, record_responses):
    key = "sk-traced-0123456789"
    keep_secret(key)
    run(tmp_path, lambda case: emit(tool("find", {"key": key})) or "no", record_responses=record_responses)
    (stored,) = (each.read_text() for each in tmp_path.rglob("*.jsonl"))
    assert key not in stored and ('"steps"' in stored) == ("find" in stored) == record_responses


def test_an_answer_stored_without_trace_is_not_replayed_as_traced(tmp_path):
    run(tmp_path, agent, trace=False)
    assert "changed since its answer was stored" in show(run(tmp_path, agent, settings={"replay": True}))
    plain, traced = (build_spec(load_traced(tmp_path, agent, trace=each)) for each in (False, True))
    assert plain.config == traced.config


def test_without_the_extra_the_suite_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk", None)
    with pytest.raises(Refusal, match=r"`otel` extra\. Run `pip install opentelemetry-sdk genai-prices`"):
        Suite("acme", "dev", "desk", [Contains("ok")], [Case("a")], trace=True)


def test_a_pytest_run_with_a_provider_from_a_fixture_and_then_explain(project, capsys):
    from digline.cli import main

    target = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from tests.support import spans

        @pytest.fixture(scope="session")
        def provider():
            trace.set_tracer_provider(made := TracerProvider(shutdown_on_exit=False))
            yield
            assert trace.get_tracer_provider() is made

        def target(case, provider):
            with spans.span(spans.AGENT):
                spans.emit(spans.chat(), spans.tool("refund" if case.id == "b" else "find", {"euros": 90}))
            return "ok"
    """
    project.suite('ToolsNotCalled(["refund"])', settings="trace=True", target=target)
    ran = project.run()
    assert ran.red == ["b::tools_not_called"]
    assert "└─ tool refund [" in ran.text and "euros" not in ran.text
    capsys.readouterr()
    main(["explain"])
    assert "└─ tool refund [" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("declare", "plugin"), [("pytest_asyncio.fixture", "asyncio"), ("pytest.fixture", "anyio")]
)
def test_cases_that_overlap_on_a_fixture_s_loop_each_get_their_own_spans(project, declare, plugin):
    loop_scope = ', loop_scope="session"' if plugin == "asyncio" else ""
    target = f"""
        import asyncio, pytest_asyncio
        from tests.support import spans

        @pytest.fixture(scope="session")
        def anyio_backend():
            return "asyncio"

        @{declare}(scope="session"{loop_scope})
        async def shared({"anyio_backend" * (plugin == "anyio")}):
            return asyncio.get_running_loop(), asyncio.Barrier(16)

        async def target(case, shared):
            assert asyncio.get_running_loop() is shared[0]
            with spans.span(spans.AGENT):
                await shared[1].wait()
                await asyncio.to_thread(spans.emit, spans.tool(case.id))
            spans.emit(spans.chat(tokens=int(case.id)))
            return "ok"
    """
    ids = [str(number) for number in range(1, 17)]
    project.suite(cases=ids, settings="trace=True, concurrency=16, timeout=30", target=target)
    ran = project.run("-p", plugin, "-W", "ignore:The configuration option")
    assert ran.status == 0, ran.text
    lines = map(json.loads, project.runs()[-1].read_text().splitlines())
    assert {
        each["case"]: (each["usage"]["input_tokens"], [step["name"] for step in each["trace"]["steps"]])
        for line in lines
        if (each := line.get("answer"))
    } == {each: (int(each), ["desk", each, "gpt-4o"]) for each in ids}


def test_toml_takes_the_key(project):
    from digline.load.loader import load_suite

    project.toml("${DIGLINE_APP}", settings="trace = true")
    assert load_suite(project.path / "suite.toml").suite.trace is True


@pytest.mark.parametrize("is_async", [False, True])
def test_the_spans_of_a_generator_are_read_to_its_end(tmp_path, is_async):
    def plain(case):
        yield "ok"
        emit(tool("find"), chat())

    async def on_a_loop(case):
        for piece in plain(case):
            yield piece

    checks = [ToolsCalled(["find"]), CostBudget(1, 0.1), LatencyBudget(60_000, 0.1, measure="first_token")]
    assert statuses(run(tmp_path, on_a_loop if is_async else plain, checks)) == ["pass"] * 3
