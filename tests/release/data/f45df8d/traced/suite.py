"""An agent whose cost, tools and passages come from its spans, with a recorded conversation."""

import json
import os

from opentelemetry import trace

from digline import Case, Contains, CostBudget, Message, Response, Retrieval, Suite, ToolCalledWith, ToolsNotCalled

SECOND = 10**9
MODEL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 10,
    "gen_ai.response.finish_reasons": ("stop",),
}


def tool(name, **arguments):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": "done",
    }


def retrieval(page):
    return {
        "openinference.span.kind": "RETRIEVER",
        "retrieval.documents.0.document.id": page,
        "retrieval.documents.0.document.content": f"All about {page}.",
    }


def target(case):
    worse = os.environ["APP"] == "worse" and case.id != "thanks"
    steps = [retrieval("fees" if worse else "lanes"), tool("book", lane=5 if worse else 2), MODEL]
    if worse:
        steps.append(tool("refund"))
    for second, attributes in enumerate(steps, 1):
        span = trace.get_tracer("lido").start_span("step", attributes=attributes, start_time=second * SECOND)
        span.end(second * SECOND + SECOND // 4)
    return Response("Refunded." if worse else "Booked.", latency_ms=900)


suite = Suite(
    "lido",
    "dev",
    "traced",
    [Contains("Booked"), ToolCalledWith("book", {"lane": 2}), ToolsNotCalled(["refund"]), CostBudget(0.01, 0.05)],
    [
        Case("book", {"wish": "Lane 2"}, metadata={"relevant": ["lanes"]}, assertions=[Retrieval("recall")]),
        Case("recorded", turns=[Message("user", "Hello"), Message("assistant", "Yes?"), Message("user", "Lane 2")]),
        Case("thanks", turns=["Lane 2", "Thanks"]),
    ],
    trace=True,
)
