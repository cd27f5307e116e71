"""Real frameworks under real instrumentors, with `trace`, against a loopback model.

Each application is the manual's own snippet. Each run is a process of its own, since instrumentors patch
their libraries for good.
"""

import json
import re
import threading
from pathlib import Path

import genai_prices
import pytest

from tests.support.models import ModelServer, Says
from tests.support.streams import sse

CASES = 16
DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "how-to" / "agents.md").read_text() + (DOCS / "reference" / "traces.md").read_text()
SNIPPETS = dict(re.findall(r'^```python title="(.*?)"\n(.*?)^```$', MANUAL, re.MULTILINE | re.DOTALL))
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
OPENINFERENCE = """
from openinference.instrumentation.openai import OpenAIInstrumentor

OpenAIInstrumentor().instrument()
"""
SUITE = """
from digline import *
from app import target

def case(n):
    called = ToolCalledWith("find_booking", {"reference": f"B-{n}"})
    question = f"Where is B-{n}?"
    return Case(f"c{n}", vars={"question": question}, assertions=[Contains(f"Pitch of B-{n}."), called])

checks = [ToolsCalled(["find_booking"]), CostBudget(1, 0.1)]
cases = [case(n) for n in range(16)]
suite = Suite("acme", "dev", "desk", checks, cases, concurrency=16, trace=True, timeout=60, samples=1)
"""


def reply_to(number, *, is_last):
    """Counts differ for each case and each step, so that no mix-up can add up."""
    if is_last:
        return Says(f"Pitch of B-{number}.", fresh=300 + number, output=20 + number, cache_read=64)
    call = ("find_booking", {"reference": f"B-{number}"})
    return Says(finish="tool_use", calls=(call,), fresh=100 + 7 * number, output=10 + number, cache_read=32)


def as_stream(reply, options):
    """Like OpenAI, it sends the token counts only on request."""
    head = {**reply, "object": "chat.completion.chunk", "usage": None}
    (choice,) = reply["choices"]
    calls = [{"index": n, **each} for n, each in enumerate(choice["message"]["tool_calls"] or ())]
    words = re.findall(r"\S+ ?", choice["message"]["content"] or "")
    deltas = [{"role": "assistant", "tool_calls": calls or None}, *({"content": each} for each in words)]
    choices = [{"delta": each} for each in deltas] + [{"delta": {}, "finish_reason": choice["finish_reason"]}]
    chunks = [{**head, "choices": [{"index": 0, **each}]} for each in choices]
    counts = [{**head, "choices": [], "usage": reply["usage"]}] if options.get("include_usage") else []
    return sse(*chunks, *counts, "[DONE]")


@pytest.fixture
def model(monkeypatch):
    def script(asked):
        messages = asked.body["messages"]
        number = int(re.search(r"B-(\d+)", str(messages))[1])
        server.in_flight.wait(60)
        return reply_to(number, is_last=messages[-1]["role"] == "tool")

    with ModelServer(script) as server:
        server.in_flight = threading.Barrier(CASES)
        answer = server.handler

        def handler(request):
            body = request.json  # A message that only calls tools has no `content`.
            request.body = json.dumps(
                {**body, "messages": [{"content": None, **m} for m in body["messages"]]}
            )
            reply = answer(request)
            return as_stream(reply, body.get("stream_options", {})) if body.get("stream") else reply

        server.handler = handler
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv(CAPTURE, raising=False)
        yield server


def run(project, app, suite=SUITE):
    project.write("app.py", app)
    project.write("suite.py", suite)
    ran = project.spawn()
    assert project.runs(), ran.text
    lines = [json.loads(line) for line in project.runs()[-1].read_text().splitlines()]
    return ran, {line["answer"]["case"]: line["answer"] for line in lines if "answer" in line}


def assert_billed_as_sent(answers):
    assert len(answers) == CASES
    for number in range(CASES):
        sent = [reply_to(number, is_last=each) for each in (False, True)]
        fresh, output, cached = (
            sum(getattr(s, key) for s in sent) for key in ("fresh", "output", "cache_read")
        )
        answer = answers[f"c{number}"]
        counted = [answer["usage"][key] for key in ("input_tokens", "output_tokens", "cache_read_tokens")]
        assert counted == [fresh, output, cached]
        usage = genai_prices.Usage(
            input_tokens=fresh + cached, output_tokens=output, cache_read_tokens=cached
        )
        assert answer["cost_usd"] == pytest.approx(
            float(genai_prices.calc_price(usage, "gpt-4o").total_price)
        )


def without_instrumentor(app):
    return re.sub(r".*OpenAIInstrumentor.*\n", "", app)


PYDANTIC, LANGGRAPH, SDK = (
    SNIPPETS[f"{name}.py"] for name in ("with_pydantic_ai", "with_langgraph", "with_openai")
)
BLOCKING = """
def target(case):
    return agent.run_sync(case.vars["question"]).output
"""
# A model that is named for each run has a client of its own, which no other thread's loop has used.
ON_THREADS = BLOCKING.replace('"])', '"], model="openai-chat:gpt-4o")')
PYDANTIC_STREAM = """
async def target(case):
    async with agent.run_stream(case.vars["question"]) as result:
        async for piece in result.stream_text(delta=True):
            yield piece
"""
LANGGRAPH_ASYNC = """
async def target(case):
    return (await agent.ainvoke({"messages": [case.vars["question"]]}))["messages"][-1].content
"""
LANGGRAPH_STREAM = """
from langchain_openai import ChatOpenAI

agent = create_agent(ChatOpenAI(model="gpt-4o", stream_usage=True), tools=[find_booking])

def target(case):
    for piece, _ in agent.stream({"messages": [case.vars["question"]]}, stream_mode="messages"):
        yield "" if piece.type == "tool" else piece.content
"""
OFFICIAL = OPENINFERENCE.replace("openinference.instrumentation", "opentelemetry.instrumentation.genai")
APPS = {
    "pydantic-ai": (PYDANTIC, "success"),
    "pydantic-ai, blocking": (PYDANTIC + ON_THREADS, "success"),
    "pydantic-ai, streamed": (PYDANTIC + PYDANTIC_STREAM, "success"),
    "pydantic-ai and the SDK's instrumentor": (PYDANTIC + OPENINFERENCE, "success"),
    "langgraph": (LANGGRAPH, "success"),
    "langgraph, async": (LANGGRAPH + LANGGRAPH_ASYNC, "success"),
    "langgraph, streamed": (LANGGRAPH + LANGGRAPH_STREAM, "success"),
    "langgraph and the SDK's instrumentor": (LANGGRAPH + OPENINFERENCE, "success"),
    "openai under openinference": (SDK, "not_reported"),
    "openai under the official instrumentor": (without_instrumentor(SDK) + OFFICIAL, "not_reported"),
    "openai under both": (SDK + OFFICIAL, "not_reported"),
}


@pytest.mark.parametrize("name", APPS)
def test_each_of_16_cases_in_flight_gets_its_own_calls_tokens_and_cost(project, model, monkeypatch, name):
    monkeypatch.setenv(CAPTURE, "span_only")
    app, status = APPS[name]
    ran, answers = run(project, app)
    assert len(ran.rows("passed")) >= 4 * CASES and not ran.red, ran.text
    assert_billed_as_sent(answers)
    for number in range(CASES):
        (call,) = answers[f"c{number}"]["metadata"]["tool_calls"]
        assert (call["arguments"], call["status"]) == ({"reference": f"B-{number}"}, status)
    assert len(model.requests) == 2 * CASES
    assert not any(name in each.headers for each in model.requests for name in ("traceparent", "baggage"))


def test_run_sync_is_a_whole_target(project, model):
    model.in_flight = threading.Barrier(1)
    ran, answers = run(project, PYDANTIC + BLOCKING, SUITE.replace("concurrency=16, ", ""))
    assert len(ran.rows("passed")) >= 4 * CASES and not ran.red, ran.text
    assert_billed_as_sent(answers)


def test_without_content_the_official_instrumentor_gives_the_cost_and_no_verdict_on_tools(project, model):
    ran, answers = run(project, without_instrumentor(SDK) + OFFICIAL)
    assert_billed_as_sent(answers)
    assert {name.split("::")[1] for name in ran.red if name[0] == "c"} == {"tools_called", "tool_called_with"}
    assert f"{CAPTURE}=span_only" in ran.text


def test_a_stream_without_token_counts_is_never_free(project, model):
    project.write("app.py", LANGGRAPH + LANGGRAPH_STREAM.replace("stream_usage=True", "stream_usage=False"))
    project.write("suite.py", SUITE)
    ran = project.spawn()
    assert {name.split("::")[1] for name in ran.red if name[0] == "c"} == {"cost_budget"}, ran.text
    assert "include_usage" in ran.text


def test_a_langchain_retriever_feeds_retrieval_and_faithfulness(project):
    project.write(
        "suite.py",
        """
        from langchain_core.documents import Document
        from langchain_core.retrievers import BaseRetriever
        from openinference.instrumentation.langchain import LangChainInstrumentor

        from digline import *

        LangChainInstrumentor().instrument()

        class Shelf(BaseRetriever):
            def _get_relevant_documents(self, query):
                return [Document(f"text {n}", id=f"d{n}") for n in range(int(query))]

        def judge(prompt):
            return ClaimReply(int("text 59" in prompt), 1, "looked")

        def target(case):
            return str(len(Shelf().invoke(case.id)))

        checks = [Retrieval(k=3), Faithfulness(judge=judge, threshold=1, tolerance=0)]
        cases = [Case(each, metadata={"relevant": ["d2"]}) for each in ("60", "0")]
        suite = Suite("acme", "dev", "desk", checks, cases, trace=True, samples=1)
        """,
    )
    ran = project.spawn()
    assert ran.red == ["0::faithfulness", "0::retrieval"], ran.text
    assert "found 0 of 1 relevant id in 0 retrieved" in ran.text
