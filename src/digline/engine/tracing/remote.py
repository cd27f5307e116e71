"""Gathers the spans that a service exports for the requests of one call.

Each request starts a trace of its own, by its `traceparent` header. A span is exported some time after it
ends, and nothing marks a trace's last one. So a trace is whole once it has a root under that header and
every span's parent has arrived. Before the wait is over, that is believed only of a trace which has gone
quiet, and whose exporter has caught up with the reply. A span may still prove that belief wrong. Then
every later trace gets the whole wait, and the session ends with an error.

All the trace ids of this process begin alike. A span with any other has lost its context, and is a stray of
the calls in flight, as in `collector`.
"""

import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanKind

from digline.calls.errors import was_declined
from digline.calls.traceparent import START_TRACE
from digline.engine.debugging import CURRENT_CASE
from digline.engine.tracing.collector import Recording
from digline.engine.tracing.conventions import read_parent, read_span

_LONGEST_WAIT_SECONDS = 10.0  # Twice the time for which the SDKs hold a batch by default.
_QUIET_SECONDS = 0.25
_LINGER_SECONDS = 2.0
_PREFIX = secrets.randbits(64)

_EXPORT_PROMPTLY = (
    "Have the service end every span before it replies, and export promptly: set OTEL_BSP_SCHEDULE_DELAY=50."
)
_CONNECT = (
    "It must continue the request's `traceparent`, and export over OTLP/HTTP to the fixture "
    "`digline_otlp_endpoint` or the suite's `trace_port`."
)

_changed = threading.Condition()
_awaited: dict[int, "_Request"] = {}
"""By trace id."""
_judged: dict[int, "_Judged"] = {}
"""The traces that were taken for whole, by id."""
_late_cases: set[str] = set()
open_ports: set[int] = set()
"""Where `receiver` listens."""


class _Judged(NamedTuple):
    case: str
    replied_ns: int
    span_ids: frozenset[int]


@dataclass(eq=False, slots=True)
class _Request:
    trace_id: int = field(default_factory=lambda: _PREFIX << 64 | secrets.randbits(64))
    span_id: int = field(default_factory=lambda: secrets.randbits(64) or 1)
    sent_ns: int = field(default_factory=time.time_ns)
    sent: float = field(default_factory=time.monotonic)
    replied: float = 0.0
    replied_ns: int = 0
    last_arrival: float = 0.0
    spans: dict[int, ReadableSpan] = field(default_factory=dict)
    strays: list[ReadableSpan] = field(default_factory=list)
    refusal: str | None = None
    """Why an export, which may have held some of its spans, was refused."""

    def list_connected(self) -> dict[int, ReadableSpan]:
        """Returns the spans that lead up to the request's header, each after its parent."""
        children = defaultdict(list)
        for span_id, span in sorted(self.spans.items(), key=lambda pair: pair[1].start_time or 0):
            children[read_parent(span)].append(span_id)
        found = children.pop(self.span_id, [])
        for span_id in found:  # The list grows as it is read.
            found += children.pop(span_id, [])
        return {span_id: self.spans[span_id] for span_id in found}

    def find_gap(self, seconds: float) -> str | None:
        if self.refusal:
            return f"the service's spans may be incomplete, since an export was refused: {self.refusal}."
        if not self.spans:
            gap = f"no span of this request came from the service in {seconds:g} s."
            return f"{gap} {_CONNECT} {_EXPORT_PROMPTLY}"
        if len(self.list_connected()) < len(self.spans):
            gap = f"the service's trace was not whole in {seconds:g} s: a span's parent is missing."
            return f"{gap} {_EXPORT_PROMPTLY}"
        return None

    def is_settled(self) -> bool:
        if _late_cases:
            return False
        if self.find_gap(0) or time.monotonic() < max(self.replied, self.last_arrival) + _QUIET_SECONDS:
            return False
        if self.last_arrival > self.replied:  # Spans leave in the order in which they end.
            return True
        # The root may be only the first of several, unless it is the server's for the whole request.
        for span in self.spans.values():
            if span.kind is SpanKind.SERVER and read_parent(span) == self.span_id:
                seconds = ((span.end_time or 0) - (span.start_time or 0)) / 1e9
                return seconds > self.replied - self.sent - _QUIET_SECONDS
        return False


def _is_ours(span: ReadableSpan) -> bool:
    return span.context is not None and span.context.trace_id >> 64 == _PREFIX


def file_spans(spans: Sequence[ReadableSpan]) -> None:
    with _changed:
        for span in spans:
            assert span.context
            if request := _awaited.get(span.context.trace_id):
                request.spans[span.context.span_id] = span
                request.last_arrival = time.monotonic()
            elif judged := _judged.get(span.context.trace_id):
                is_new = span.context.span_id not in judged.span_ids
                if is_new and (span.start_time or 0) <= judged.replied_ns and read_span(span):
                    _late_cases.add(judged.case)
            elif not _is_ours(span):
                for request in _awaited.values():
                    if (span.start_time or 0) >= request.sent_ns:
                        request.strays.append(span)
        _changed.notify_all()


def note_refusal(why: str) -> None:
    with _changed:
        for request in _awaited.values():
            request.refusal = why


def linger() -> None:
    """Gives the last traces of a session a moment in which to be proved wrong."""
    with _changed:
        last_ns = max((judged.replied_ns for judged in _judged.values()), default=0)
        seconds = _LINGER_SECONDS - max(0, time.time_ns() - last_ns) / 1e9
        _changed.wait_for(lambda: _late_cases, seconds)


def take_lateness() -> dict[str, str]:
    """Returns the error of each case that was judged without a later span, and forgets all traces."""
    errors = {}
    with _changed:
        for case in sorted(_late_cases):
            late = f"The service's spans came after digline had judged `{case}` without them"
            errors[case] = f"{late}, so that result does not count. {_EXPORT_PROMPTLY}"
        _late_cases.clear()
        _judged.clear()
    return errors


class ServiceTraces:
    """The traces that one call's requests start. Spans are kept for them inside its `with` block."""

    def __init__(self) -> None:
        self._requests: list[_Request] = []
        self._is_closed = False

    def __enter__(self) -> "ServiceTraces":
        self._token = START_TRACE.set(self._start_trace)
        return self

    def __exit__(self, *_: object) -> None:
        START_TRACE.reset(self._token)
        with _changed:
            self._is_closed = True  # A call that has timed out may go on.
            for request in self._requests:
                _awaited.pop(request.trace_id, None)

    @contextmanager
    def _start_trace(self) -> Iterator[dict[str, str]]:
        request = _Request()
        with _changed:
            if not self._is_closed:
                self._requests.append(request)
                _awaited[request.trace_id] = request
        try:
            yield {"traceparent": f"00-{request.trace_id:032x}-{request.span_id:016x}-01"}
        except Exception as error:
            with _changed:
                if was_declined(error) and request.trace_id in _awaited:
                    del _awaited[request.trace_id]
                    self._requests.remove(request)
            raise
        finally:
            request.replied = time.monotonic()
            request.replied_ns = time.time_ns()

    def add_to(self, recording: Recording, timeout: float) -> list[str]:
        """Waits for the service's spans, and adds them to the call's own. Returns why some may be missing."""
        if not open_ports:
            if self._requests and not recording.spans:
                return [f"digline is not listening for the service's spans. {_CONNECT}"]
            return []
        seconds = min(timeout, _LONGEST_WAIT_SECONDS)
        deadline = time.monotonic() + seconds
        gaps = []
        with _changed:
            while time.monotonic() < deadline:
                if all(request.refusal or request.is_settled() for request in self._requests):
                    break
                _changed.wait(_QUIET_SECONDS / 5)
            # A service on a thread of this process shows its spans twice.
            recording.strays = [span for span in recording.strays if not _is_ours(span)]
            for request in self._requests:
                recording.strays += request.strays
                recording.spans |= request.list_connected() | request.spans
                if gap := request.find_gap(seconds):
                    gaps.append(gap)
                elif case := CURRENT_CASE.get():
                    del _awaited[request.trace_id]
                    _judged[request.trace_id] = _Judged(case.id, request.replied_ns, frozenset(request.spans))
        return gaps
