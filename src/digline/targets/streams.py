"""Reads a streamed reply, server-sent events or NDJSON, as its bytes arrive, and notes when each event came.

This module knows only how events are framed. What they say is left to `endings` and `pieces`.

A stream that fails is still returned, with its `failure`, so that the spend it reported can be counted. It is
retried only if it broke before its first event: after that the application has acted, and may have moved a
session on.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from digline.core.calls import CallError
from digline.targets.events import DONE, NOT_JSON, UNNAMED, Event
from digline.targets.http_errors import HttpReply, limit_size

_SSE = "text/event-stream"
_NDJSON = re.compile(r"application/(x-)?(ndjson|jsonl|json-?lines|stream\+json)")
_LINE_END = re.compile(rb"\r\n|\r|\n")
# How a body starts if it is made of frames. Each comes with what to do about it.
_FRAMES = {
    rb"(?:(?:event|id|retry|):.*\n\s*)*data:.*\n(?:\s*\Z|\r?\n|data:|id:|event:)": (
        f"server-sent events, which need the content type `{_SSE}`"
    ),
    rb"\{.*\}\r?\n\s*\{": "JSON on each line, which needs the content type `application/x-ndjson`",
    rb'[0-9a-z]:(?:"|\{["}]|\[[\[\]{"])': (
        "frames of the AI SDK's data stream, which are no prose (send its text stream, or server-sent events)"
    ),
}

_Lines = Iterator[tuple[str, bool]]
"""Each line, and whether a line break ended it."""


@dataclass(frozen=True, slots=True)
class AppReply(HttpReply):
    """An application's reply, and how it arrived. Times are from the start of the request."""

    is_framed: bool
    """Whether the body has chunks or a length, so that a killed server would have shown."""
    first_ms: float | None = None
    """When text that is sent in chunks began."""
    last_ms: float = 0
    """When the body ended, or the event came at which reading stopped."""
    is_stream: bool = False
    events: Sequence[Event] = ()
    failure: str | None = None
    """Why the events are not all that was sent, as a sentence."""


def is_streamed(headers: Mapping[str, str]) -> bool:
    """Whether the body is made of events, or is text that is sent in chunks."""
    kind = _get_media_type(headers)
    is_chunked = "chunked" in headers.get("transfer-encoding", "").lower()
    return kind == _SSE or bool(_NDJSON.fullmatch(kind)) or (is_text(headers) and is_chunked)


def is_text(headers: Mapping[str, str]) -> bool:
    return _get_media_type(headers) in ("text/plain", "")


def refuse_frames(reply: HttpReply) -> None:
    """Raises `CallError` for a stream under another content type, lest its frames be judged as text."""
    start = reply.body.removeprefix(b"\xef\xbb\xbf").lstrip()
    for pattern, cause in _FRAMES.items():
        if re.match(pattern, start):
            raise CallError(reply.describe(cause))


def _get_media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


@dataclass(frozen=True, slots=True)
class BodyReader:
    """Reads the body of one attempt. A stream is read until `is_last`."""

    path: str
    is_last: Callable[[Event], bool]
    started: float
    """By `perf_counter`."""

    def read(self, head: AppReply, chunks: Iterable[bytes]) -> AppReply:
        """Returns `head` with its body. `chunks` may raise `CallError`."""
        chunks = limit_size(head.source, chunks)
        if not (200 <= head.status < 300 and is_streamed(head.headers)):
            return replace(head, body=b"".join(chunks), last_ms=self._ms())
        if not is_text(head.headers):
            return self._read_events(head, chunks)
        first, first_ms = next(chunks, b""), self._ms()
        try:
            return replace(head, body=first + b"".join(chunks), first_ms=first_ms, last_ms=self._ms())
        except CallError as error:
            raise CallError(str(error)) from None  # Not transient, since the application has acted.

    def _ms(self) -> float:
        return (time.perf_counter() - self.started) * 1000

    def _read_events(self, head: AppReply, chunks: Iterator[bytes]) -> AppReply:
        read = self._read_sse if _get_media_type(head.headers) == _SSE else self._read_ndjson
        body = bytearray()
        events: list[Event] = []
        try:
            for event in read(head.source, _split_lines(chunks, body)):
                events.append(event)
                if self.is_last(event):
                    break
        except CallError as error:
            if not any(event.text for event in events):
                raise
            head = replace(head, failure=str(error))
        return replace(head, body=bytes(body), last_ms=self._ms(), is_stream=True, events=events)

    def _make_event(self, text: str, name: str) -> Event:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            data = NOT_JSON
        return Event(self.path, data, text, name, self._ms())

    def _read_sse(self, source: str, lines: _Lines) -> Iterator[Event]:
        """Unlike a browser or a library, keeps an event with only a name: it may be the end, or an error."""
        name = ""
        data: list[str] = []
        is_open = False
        for line, is_whole in lines:
            key, _, value = line.partition(":")
            if key == "event":
                name = value.strip()
            elif key == "data":
                data.append(value.removeprefix(" "))
            is_open |= bool(key.strip())
            if (is_whole and not line) or data == [DONE]:
                if name or data:
                    yield self._make_event("\n".join(data), name or UNNAMED)
                name, data, is_open = "", [], False
        if is_open:
            raise CallError(f"the stream from {source} broke off within an event: no blank line ends it.")

    def _read_ndjson(self, source: str, lines: _Lines) -> Iterator[Event]:
        for line, _ in lines:
            if text := line.strip():
                event = self._make_event(text, UNNAMED)
                if event.data is NOT_JSON and not event.is_done:
                    raise CallError(f"the stream from {source} broke off at a line that is not JSON.")
                yield event


def _split_lines(chunks: Iterable[bytes], body: bytearray) -> _Lines:
    """Adds the chunks to `body` as they come, and yields each line as soon as it is there."""
    start = 0
    for chunk in chunks:
        if chunk.startswith(b"\n") and body.endswith(b"\r"):
            start += 1
        searched = len(body)
        body += chunk
        while end := _LINE_END.search(body, max(start, searched)):
            yield body[start : end.start()].decode(errors="replace").removeprefix("\ufeff"), True
            start = end.end()
    yield body[start:].decode(errors="replace").removeprefix("\ufeff"), False
