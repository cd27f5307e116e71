"""Gathers the spans of each call to a target, and leaves the application's own tracing as it is.

One processor on the global tracer provider files each span as it starts: with the call that its parent
belongs to, or else with the call in whose context it starts. digline opens no span and sets no baggage, so it
adds nothing to what exporters receive or to a request's headers.

A span that starts in a case but outside its target is a judge's or a check's, and is passed over. One that
starts in no case at all has lost its context, as in a thread pool. It may belong to any call in flight, so
each of them gets it as a stray.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, SamplingResult

from digline._util.context import setting
from digline.engine.debugging import CURRENT_CASE
from digline.engine.tracing.conventions import read_parent


@dataclass(eq=False, slots=True)
class Recording:
    """The spans of one call."""

    spans: dict[int, ReadableSpan] = field(default_factory=dict)
    """By span id. Some may not have ended."""
    strays: list[ReadableSpan] = field(default_factory=list)
    missed_start: bool = False
    """The application set its tracer provider during the call, so some spans may have gone unseen."""
    abandoned: bool = False
    """The call raised or timed out. What it goes on to do is no other call's."""


_CURRENT: ContextVar[Recording | None] = ContextVar("digline_recording", default=None)
_lock = threading.RLock()
_in_flight: set[Recording] = set()
_watched: list[object] = []


@contextmanager
def record() -> Iterator[Recording]:
    """Gathers the spans that start in this context, and in the threads and tasks that inherit it."""
    recording = Recording()
    with _lock:
        provider = _watch_global_provider()
        _in_flight.add(recording)
    try:
        with setting(_CURRENT, recording):
            yield recording
    except BaseException:
        recording.abandoned = True
        raise
    finally:
        with _lock:
            _in_flight.remove(recording)
        recording.missed_start = _get_provider() is not provider


def _is_wanted() -> bool:
    """Tells whether a span that starts here may be part of a call in flight."""
    if current := _CURRENT.get():
        return bool(_in_flight) and not current.abandoned
    return bool(_in_flight) and CURRENT_CASE.get() is None


class _Processor(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if not _is_wanted():
            return
        parent = read_parent(span)
        with _lock:
            owner = next((call for call in _in_flight if parent in call.spans), _CURRENT.get())
            if owner is not None and owner in _in_flight:
                owner.spans[span.get_span_context().span_id] = span
            else:
                for call in _in_flight:
                    call.strays.append(span)


def _get_provider() -> Any:
    """Returns the provider that makes spans. Logfire's wraps one, which each `configure()` replaces."""
    provider = trace.get_tracer_provider()
    wrapped = getattr(provider, "provider", None)
    return wrapped if isinstance(wrapped, TracerProvider) else provider


def _watch_global_provider() -> object:
    provider = _get_provider()
    if type(provider) is trace.ProxyTracerProvider:
        # `set_tracer_provider` works once in a process, and that one time is the application's.
        provider = trace._TRACER_PROVIDER = _StandbyProvider()
    elif provider not in _watched and hasattr(provider, "add_span_processor"):
        _watched.append(provider)
        provider.add_span_processor(_Processor())
        if sampler := getattr(provider, "sampler", None):
            # Changed in place, because the tracers that exist already hold this very object.
            sampler.should_sample = partial(_record_dropped, sampler.should_sample)
    return provider


def _record_dropped(should_sample: Callable[..., SamplingResult], *args: Any, **more: Any) -> SamplingResult:
    """Has a span that the sampler drops recorded all the same. Unsampled, it reaches no exporter."""
    result = should_sample(*args, **more)
    if result.decision is Decision.DROP and _is_wanted():
        attributes = ALWAYS_ON.should_sample(*args, **more).attributes
        return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
    return result


class _StandbyProvider(trace.ProxyTracerProvider):
    """The global provider until the application sets one. To code that asks, it still looks like none."""

    def get_tracer(self, *args: Any, **more: Any) -> trace.Tracer:
        return _StandbyTracer(lambda provider: provider.get_tracer(*args, **more))


class _StandbyTracer(trace.ProxyTracer):
    """Chooses its provider for each span, so that one which the application sets later gets them all."""

    def __init__(self, get_from: Callable[[trace.TracerProvider], trace.Tracer]) -> None:
        self._get_from = get_from

    @property
    def _tracer(self) -> trace.Tracer:
        provider = trace.get_tracer_provider()
        if not isinstance(provider, _StandbyProvider):
            return self._get_from(provider)
        if _is_wanted():
            return self._get_from(_make_private_provider())
        return trace.NoOpTracer()


@cache
def _make_private_provider() -> TracerProvider:
    """Returns a provider with no exporter. A long prompt overruns the usual limit on attributes."""
    limits = SpanLimits(max_span_attributes=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
    provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False, span_limits=limits)
    provider.add_span_processor(_Processor())
    return provider
