"""Streams that are read by paths."""

import gzip
import itertools
import threading

import pytest

from digline.core.calls import CallError
from digline.core.values import Usage
from digline.targets import http_errors, streams
from tests.support.server import Reply
from tests.support.streams import NDJSON, SSE, cut_off, encode_events, sse, stream

TEXT = "text/plain; charset=utf-8"
PIECE = {"answer": "At "}
WHOLE = {
    SSE: (
        '\ufeff: hello\r\n\r\nevent: delta\r\ndata: {"answer": "Café\u2028 ", "usd": 1}\r\n\r\n'
        'data: {"answer": null}\n\ndata:{"answer":\ndata: "\\ud83d"}\r\r'
        'data: {"answer": "\\udea2", "usd": 2, "error": null}\n\ndata: {"usd": null}\n\ndata: [DONE]\n'
    ),
    NDJSON: '{"answer": "Café\u2028 ", "usd": 1}\r\n\n{"answer": "🚢"}\n{"usd": 2}',
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("kind", WHOLE)
def test_pieces_are_joined_wherever_the_bytes_are_split(ask, kind, size):
    body = WHOLE[kind].encode()
    chunks = [body[start : start + size] for start in range(0, len(body), size)]
    response = ask(stream(chunks, kind), cost_path="usd")
    assert (response.output, response.cost_usd) == ("Café\u2028 🚢", 2)


def test_a_compressed_stream_is_read(ask):
    body = gzip.compress(b"".join(encode_events(PIECE, {"answer": "nine."})))
    reply = Reply(iter([body[:20], body[20:]]), headers={"Content-Type": SSE, "Content-Encoding": "gzip"})
    assert ask(reply).output == "At nine."


def test_reasoning_and_tools_are_no_part_of_the_answer_even_if_a_tool_fails(ask):
    asides = [
        {"type": kind, "answer": "Hm. "} for kind in ("reasoning-delta", "TOOL_CALL_ARGS", "tool_error")
    ]
    assert ask(sse(*asides, b'event: thinking\ndata: {"answer": "So. "}\n\n', PIECE)).output == "At "
    failed, later = (
        {"type": "tool_result", "error": "no ferry"},
        {"type": "text_after_tool", "answer": "ten."},
    )
    assert ask(sse(PIECE, failed, later)).output == "At ten."


def test_one_event_may_hold_a_structured_answer(ask):
    assert ask(sse({"step": 1}, {"answer": {"hour": 9}})).output == {"hour": 9}


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (sse("At", " ", "9", b"event: done\ndata: bye\n\n", {"usd": 1}, "[DONE]"), "At 9"),
        (sse('"At "', '"nine."'), "At nine."),
        (stream([b"Caf\xc3", b"\xa9"], TEXT), "Café"),
        (Reply(b"1.50", headers={"Content-Type": TEXT}), "1.50"),
        (Reply({"hour": 9}, headers={"Content-Type": TEXT}), {"hour": 9}),
    ],
)
def test_a_dot_reads_bare_text(ask, reply, output):
    assert ask(reply, output_path=".").output == output


@pytest.mark.parametrize(
    ("reply", "path", "words"),
    [
        (sse(PIECE, {"error": {"message": "overloaded"}}), "answer", "error event.*overloaded"),
        (sse(PIECE, {"type": "error"}, PIECE), "answer", "error event"),
        (sse(PIECE, b"event: error\ndata: no GPU\n\n"), "answer", "error event.*no GPU"),
        (sse(PIECE, b"event: error\n\n"), "answer", "error event"),
        (sse(PIECE, {"type": "RUN_ERROR"}), "answer", "error event"),
        (sse(PIECE, {"type": "response.failed"}), "answer", "error event"),
        (sse("At ", {"detail": "no GPU"}), ".", "error event.*no GPU"),
        (sse(PIECE, {"type": "abort"}), "answer", "error event"),
        (sse(PIECE, {"object": "error"}), "answer", "error event"),
        (sse(PIECE, {"errors": ["no GPU"]}), "answer", "error event.*no GPU"),
        (sse(PIECE, "Error: no GPU", "[DONE]"), "answer", "error event.*no GPU"),
        (sse("At ", "[ERROR] no GPU"), ".", "error event.*no GPU"),
        (sse({"type": "reasoning-delta", **PIECE}), "answer", "only reasoning or tool events"),
        (sse("At ", {"hour": 9}, "."), ".", "a JSON object between pieces"),
        (sse('"At "', "9"), ".", "only text can be joined"),
        (stream(encode_events("At "), TEXT), ".", "need the content type `text/event-stream`"),
        (stream([b'{"answer": "At"}\n{"error": "no GPU"}\n'], NDJSON), "answer", "error event.*no GPU"),
        (cut_off(encode_events(PIECE)), "answer", "broke: the reply stopped before its end"),
        (cut_off([b'{"answer": "At"}\n'], NDJSON), "answer", "connection .* broke"),
        (cut_off([b"At "], TEXT), ".", "connection .* broke"),
        (sse(PIECE, b'data: {"answer": "ni'), "answer", "broke off within an event"),
        (sse("At ", b"data: ni"), ".", "broke off within an event"),
        (stream([b'{"answer": "At"}\n{"answ'], NDJSON), "answer", "broke off at a line"),
        (sse(PIECE, '{"answer": ni}', PIECE), "answer", "an event that is not JSON"),
        (sse(PIECE, {"answer": 9}), "answer", "only text can be joined"),
        (sse({"answers": "At"}), "answer", "did you mean `answers`"),
        (sse(), "answer", "no event holds JSON"),
        (sse(PIECE), ".", "no event of bare text"),
        (sse(b"event: status\ndata: Looking\n\n", "At"), ".", "several names, `status`.*`message`"),
    ],
)
def test_a_stream_that_is_no_whole_answer_is_an_error_and_is_not_sent_again(app, ask, reply, path, words):
    with pytest.raises(CallError, match=words):
        ask(reply, output_path=path)
    assert len(app.requests) == 1


def test_a_stream_that_broke_before_its_first_event_is_retried(ask, waits):
    assert ask(cut_off([b": wait\n\n"]), sse(PIECE)).output == "At "


def test_a_failed_stream_still_counts_its_spend(ask):
    spent = {"usd": 0.5, "tokens": {"input_tokens": 3, "output_tokens": 1}}
    with pytest.raises(CallError) as caught:
        ask(sse(PIECE, spent, {"error": "late"}), cost_path="usd", usage_path="tokens")
    assert (caught.value.cost_usd, caught.value.usage) == (0.5, Usage(3, 1))


def test_an_endless_stream_meets_the_deadline_or_the_size_limit(ask, monkeypatch):
    (event,) = encode_events(PIECE)
    with pytest.raises(CallError, match=r"no whole reply within 0\.1 s"):
        ask(stream(itertools.repeat(event)), timeout=0.1)
    monkeypatch.setattr(http_errors, "MAX_BODY_BYTES", 1000)
    with pytest.raises(CallError, match="over the limit"):
        ask(stream(itertools.repeat(event)))


def test_the_first_token_is_timed_as_it_arrives_and_an_empty_piece_is_not_one(ask, monkeypatch):
    """The server sends each event only once the last has been read, so a buffering reader would hang."""
    read, times, make_event = threading.Semaphore(0), [], streams._make_event

    def note(text, ms):
        times.append(ms)
        read.release()
        return make_event(text, ms)

    def send():
        for event in encode_events({"answer": ""}, PIECE, PIECE):
            yield event
            read.acquire(timeout=60)

    monkeypatch.setattr(streams, "_make_event", note)
    response = ask(stream(send()))
    assert times[0] < response.first_token_ms == times[1] < times[2] < response.latency_ms
    assert ask(PIECE).first_token_ms is None
    assert ask(stream([b"At"], TEXT), output_path=".").first_token_ms > 0
