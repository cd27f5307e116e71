"""Spans as real emitters write them, and suites that run with `trace`."""

import json
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.util._once import Once

from digline import Case, Contains, Suite
from digline.engine.tracing.call import call_traced
from digline.run.suite import LoadedSuite

# What `chat` and `llm` cost by default, at gpt-4o's $2.50 and $10 a million tokens.
USD = 100 * 2.5e-6 + 10 * 10e-6


def forget_provider(monkeypatch):
    """Lets one test set the global tracer provider, which a process may otherwise do once."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())


@contextmanager
def span(attributes, scope="app", name="work"):
    given = {key: each for key, each in attributes.items() if each is not None}
    with trace.get_tracer(scope).start_as_current_span(name, attributes=given) as opened:
        yield opened


def emit(*each, scope="app"):
    for attributes in each:
        with span(attributes, scope):
            pass


def chat(*calls, tokens=100, content=True, **more):
    """A GenAI model call. `calls` are pairs of name and arguments."""
    parts = [{"type": "tool_call", "name": name, "arguments": given} for name, given in calls]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": tokens and 10,
        "gen_ai.response.finish_reasons": ("tool_calls" if calls else "stop",),
        "gen_ai.output.messages": json.dumps([{"parts": parts}]) if content else None,
        **more,
    }


def llm(*calls, tokens=100, **more):
    """An OpenInference model call."""
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.system": "openai",
        "llm.model_name": "gpt-4o",
        "llm.token_count.prompt": tokens,
        "llm.token_count.completion": tokens and 10,
        "llm.output_messages.0.message.role": "assistant",
    }
    for number, (name, given) in enumerate(calls):
        prefix = f"llm.output_messages.0.message.tool_calls.{number}.tool_call.function"
        attributes |= {f"{prefix}.name": name, f"{prefix}.arguments": json.dumps(given)}
    return attributes | more


def tool(name, arguments=None, **more):
    given = None if arguments is None else json.dumps(arguments)
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": given,
        **more,
    }


AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "desk"}


def observe(work):
    return call_traced(work, 60).findings


def load_traced(folder, target, checks=None, cases="a", **settings):
    cases = [Case(each) if isinstance(each, str) else each for each in cases]
    settings = {"trace": True, "samples": 1, **settings}
    suite = Suite("acme", "dev", "desk", checks or [Contains("ok")], cases, **settings)
    return LoadedSuite(folder / "suite.py", suite, target, "dev")
