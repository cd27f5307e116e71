"""Reads a streamed reply, server-sent events or NDJSON, as its bytes arrive, and notes when each event came.

A stream that fails is still returned, with its `failure`, so that the spend it reported can be counted. It is
retried only if it broke before its first event: after that the application has acted, and may have moved a
session on.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from digline.core.calls import CallError
from digline.targets.http_errors import HttpReply, excerpt, limit_size

_SSE = "text/event-stream"
_NDJSON = re.compile(r"application/(x-)?(ndjson|jsonl|json-?lines|stream\+json)")
_BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")
_FIELD = re.compile(rb"(?:^|[\r\n])[^:\s]")
_ERROR_NAME = re.compile(rb"(?:^|[\r\n])event: ?error(?:[\r\n]|$)")
_LOOKS_LIKE_SSE = re.compile(rb"(?:event:.*\n)?data:.*\n\r?\n")
# Of the whole reply, as in `RUN_ERROR` or `response.failed`. An agent may recover from a tool's failure.
_FAILURE = re.compile(r"((run|response|stream|message)[._-]?)?(error|failed|abort(ed)?|cancell?ed)", re.I)
_ASIDE = re.compile(r"((on|response)[._])?(reasoning|thinking|thought|tool|function_call)s?([._-]|$)", re.I)
_FAILURE_TEXT = re.compile(r"\W*error\b", re.I)

NOT_JSON: Any = object()
DONE = "[DONE]"


@dataclass(frozen=True, slots=True)
class Event:
    text: str
    data: Any
    """The text read as JSON, or `NOT_JSON`."""
    ms: float
    """When it arrived, from the start of the request."""
    name: str = "message"

    @property
    def labels(self) -> list[str]:
        """What it says of its own kind: its name, and the `type`, `event` or `object` in its data."""
        labels = [self.name]
        if isinstance(self.data, dict):
            labels += [str(self.data[key]) for key in ("type", "event", "object") if key in self.data]
        return labels

    @property
    def is_aside(self) -> bool:
        """Whether it is about reasoning or a tool, which several protocols send under the answer's key."""
        return any(map(_ASIDE.match, self.labels))

    @property
    def is_error(self) -> bool:
        if self.text.startswith("[ERROR]") or any(map(_FAILURE.fullmatch, self.labels)):
            return True
        if not isinstance(self.data, dict) or self.is_aside:
            return False
        return bool(self.data.get("error") or self.data.get("errors")) or self.data.keys() == {"detail"}


@dataclass(frozen=True, slots=True)
class EventStream(HttpReply):
    events: Sequence[Event]
    failure: str | None
    """Why the events are not the whole answer, as a sentence."""

    def require_json(self) -> None:
        """Raises `CallError` for an event of damaged JSON, or for one that reports an error in words."""
        for event in self.events:
            if event.data is not NOT_JSON:
                continue
            if event.text.lstrip().startswith("{"):
                raise CallError(f"{self.source} sent an event that is not JSON: `{excerpt(event.text)}`.")
            if _FAILURE_TEXT.match(event.text):
                raise CallError(f"{self.source} sent an error event: `{excerpt(event.text)}`.")


@dataclass(frozen=True, slots=True)
class TextStream(HttpReply):
    """Plain text that was sent in chunks."""

    first_ms: float | None


def is_stream(headers: Mapping[str, str]) -> bool:
    kind = get_media_type(headers)
    is_chunked = "chunked" in headers.get("transfer-encoding", "").lower()
    return kind == _SSE or bool(_NDJSON.fullmatch(kind)) or (kind == "text/plain" and is_chunked)


def refuse_mislabelled_events(reply: HttpReply) -> None:
    """Raises `CallError` for server-sent events of another content type, lest they be judged as text."""
    if _LOOKS_LIKE_SSE.match(reply.body):
        raise CallError(reply.describe(f"server-sent events, which need the content type `{_SSE}`"))


def get_media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def read_stream(head: HttpReply, chunks: Iterable[bytes], started: float) -> EventStream | TextStream:
    """Reads the body that follows `head`. `chunks` may raise `CallError`; `started` is by `perf_counter`."""
    body = _TimedBody(limit_size(head.source, chunks), started)
    kind = get_media_type(head.headers)
    if kind == "text/plain":
        return _read_text(head, body)
    read_events = _read_sse if kind == _SSE else _read_ndjson
    events: list[Event] = []
    failure = None
    try:
        for event in read_events(head.source, body):
            events.append(event)
            if event.is_error:
                break
    except CallError as error:
        if not events:
            raise
        failure = str(error)
    return EventStream(head.source, head.status, head.headers, bytes(body.data), events, failure)


class _TimedBody:
    """Passes the chunks on, and keeps them and the time at which the latest came."""

    def __init__(self, chunks: Iterable[bytes], started: float) -> None:
        self._chunks = chunks
        self._started = started
        self.data = bytearray()
        self.ms = 0.0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self.ms = (time.perf_counter() - self._started) * 1000
            self.data += chunk
            yield chunk


def _read_text(head: HttpReply, body: _TimedBody) -> TextStream:
    first_ms = None
    try:
        for _ in body:
            if first_ms is None:
                first_ms = body.ms
    except CallError as error:
        if not body.data:
            raise
        raise CallError(str(error)) from None  # Not transient, since the application has acted.
    return TextStream(head.source, head.status, head.headers, bytes(body.data), first_ms)


def _make_event(text: str, ms: float) -> Event:
    try:
        return Event(text, json.loads(text), ms)
    except (ValueError, RecursionError):
        return Event(text, NOT_JSON, ms)


def _read_sse(source: str, body: _TimedBody) -> Iterator[Event]:
    from sseclient import SSEClient

    last = None
    for sent in SSEClient(iter(body)).events():
        last = sent.data
        yield replace(_make_event(last, body.ms), name=sent.event)
    # The library passes on half an event as if it were whole, and drops an event that has no data.
    if last != DONE and _FIELD.search(_BLANK_LINE.split(body.data)[-1]):
        raise CallError(f"the stream from {source} broke off within an event: no blank line ends it.")
    if _ERROR_NAME.search(body.data):
        yield Event("", NOT_JSON, body.ms, "error")


def _read_ndjson(source: str, body: _TimedBody) -> Iterator[Event]:
    for line in _split_lines(body):
        if text := line.decode("utf-8-sig", "replace").strip():
            event = _make_event(text, body.ms)
            if event.data is NOT_JSON and text != DONE:
                raise CallError(f"the stream from {source} broke off at a line that is not JSON.")
            yield event


def _split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pending, end])
            pending.clear()
        pending.append(rest)
    yield b"".join(pending)
