"""Whose call a span is, and what becomes of the application's own tracing."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

from digline import Usage
from tests.support.spans import AGENT, chat, emit, llm, observe, span, tool


def set_provider(**settings):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False, **settings)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return exporter


def on_a_thread(work):
    with ThreadPoolExecutor() as pool:
        pool.submit(work).result()


def test_exporters_and_headers_get_nothing_of_digline_s():
    exporter, headers = set_provider(), {}
    assert observe(lambda: (emit(chat()), propagate.inject(headers))).usage == Usage(100, 10)
    (exported,) = exporter.get_finished_spans()
    assert (exported.parent, dict(exported.attributes), headers) == (None, chat(), {})


def test_a_provider_that_is_set_later_gets_the_spans_of_tracers_made_before():
    early = trace.get_tracer("early")

    def work():
        early.start_span("one", attributes=chat()).end()

    assert observe(work).usage == Usage(100, 10)
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert not early.start_span("between calls").is_recording()
    exporter = set_provider()
    assert observe(work).usage == observe(work).usage == Usage(100, 10)
    assert len(exporter.get_finished_spans()) == 2


def test_a_provider_that_is_set_during_a_call_leaves_that_call_unknown():
    found = observe(lambda: (emit(chat()), set_provider(), emit(chat(), tool("refund"))))
    assert (found.usage, found.tool_calls) == (None, None)
    assert "set during this call" in found.trace.gaps[0]


def test_spans_that_the_sampler_drops_are_read_and_still_not_exported():
    exporter = set_provider(sampler=ParentBased(TraceIdRatioBased(0)))
    early = trace.get_tracer("early")

    def work():
        with early.start_as_current_span("agent", attributes=AGENT):
            emit(chat(), tool("find"))

    found = observe(work)
    assert (found.usage, len(found.tool_calls), exporter.get_finished_spans()) == (Usage(100, 10), 1, ())
    assert not early.start_span("between calls").is_recording()


def test_a_provider_that_is_not_the_global_one_reports_nothing():
    private = TracerProvider(shutdown_on_exit=False).get_tracer("app")
    found = observe(lambda: private.start_span("one", attributes=chat()).end())
    assert (found.usage, found.tool_calls) == (None, None)
    assert "global tracer provider" in found.trace.gaps[0]


def test_a_list_that_the_provider_cut_short_is_unknown():
    many = llm(*(("find", {}) for _ in range(100)))
    assert len(observe(lambda: emit(many)).tool_calls) == 100
    set_provider(span_limits=SpanLimits(max_span_attributes=128))

    def work():
        with span({}) as opened:
            opened.set_attributes(many | {"last": 1})
            opened.set_attributes(llm())

    assert observe(work).tool_calls is None


@pytest.mark.parametrize(
    ("stray", "usage", "tool_calls"),
    [(tool("refund"), Usage(100, 10), None), (chat(), None, []), (chat(("refund", {})), None, None)],
)
def test_a_span_that_lost_its_context_makes_unknown_what_it_bears_on(stray, usage, tool_calls):
    found = observe(lambda: (emit(chat()), on_a_thread(lambda: emit(stray))))
    assert (found.usage, found.tool_calls) == (usage, tool_calls)
    assert "copy_context" in found.trace.gaps[0]


def test_a_thread_that_is_given_either_context_stays_in_the_call():
    def under(parent):
        context.attach(parent)
        emit(chat())

    def work():
        copied = contextvars.copy_context()
        on_a_thread(lambda: copied.run(emit, chat()))
        with span(AGENT):
            parent = context.get_current()
            on_a_thread(lambda: under(parent))
        on_a_thread(lambda: emit({"db.system": "sqlite"}))

    assert observe(work).usage == Usage(200, 20)


def test_a_model_call_that_has_not_ended_makes_the_totals_unknown():
    found = observe(lambda: (emit(chat()), trace.get_tracer("app").start_span("late", attributes=chat())))
    assert (found.usage, found.cost_usd, found.tool_calls) == (None, None, None)
    assert [step.duration_ms is None for step in found.trace.steps] == [False, True]
