"""Streams that are read by paths."""

import gzip
import itertools
import re
import threading
import tomllib

import pytest

from digline.core.calls import CallError
from digline.core.errors import Refusal
from digline.core.values import Usage
from digline.run.endings import SIGNALS, STREAM_END, explain_unseen, read_endings
from digline.targets import http_errors, streams
from tests.support.server import Reply
from tests.support.streams import NDJSON, SERVICES, SSE, cut_off, encode_events, named, sse, stream, unframed

TEXT = "text/plain; charset=utf-8"
PIECE = {"answer": "At "}
WHOLE = {
    SSE: (
        '\ufeff: hello\r\n\r\nevent: message\r\ndata: {"answer": "Café\u2028 ", "usd": 1}\r\n\r\n'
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
    failed = {"type": "tool_result", "error": "no ferry"}
    first, later = ({"type": "text_after_tool", "answer": text} for text in ("At ", "ten."))
    step = {"event": "node_finished", "data": {"status": "failed"}}
    assert ask(sse(first, failed, step, later)).output == "At ten."


def test_one_event_may_hold_a_structured_answer(ask):
    assert ask(sse({"step": 1}, {"answer": {"hour": 9}})).output == {"hour": 9}


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (sse("At", " ", "9", b"event: done\ndata: bye\n\n", {"usd": 1}, "[DONE]"), "At 9"),
        (sse('"At "', '"nine."'), "At nine."),
        (stream([b"Caf\xc3", b"\xa9"], TEXT), "Café"),
        (Reply(b"1.50", headers={"Content-Type": TEXT}), "1.50"),
        (Reply(b"At nine.", headers={"Content-Type": ""}), "At nine."),
        (Reply(b"data: 5 rows\nand no more", headers={"Content-Type": TEXT}), "data: 5 rows\nand no more"),
        (unframed(b'{"errors": ["no hour"]}', kind=TEXT), {"errors": ["no hour"]}),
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
        (sse(PIECE, {"status": "error"}, "[DONE]"), "answer", "error event"),
        (sse(PIECE, {"type": "server_error"}), "answer", "error event"),
        (sse(PIECE, {"event": "on_chain_error"}), "answer", "error event"),
        (sse(PIECE, {"type": "finish", "finishReason": "error"}), "answer", "error event"),
        (sse(PIECE, {"event": "workflow_finished", "data": {"status": "failed"}}), "answer", "error event"),
        (sse(PIECE, "Internal Server Error", {"type": "done"}), "answer", "error event"),
        (sse(PIECE, {"success": False}), "answer", "error event"),
        (sse(PIECE, {"stop_reason": "pause_turn"}), "answer", "`pause_turn`, which is no known ending"),
        (stream([b'{"answer": "At", "done": false}\n'], NDJSON), "answer", "promises more"),
        ({"answer": "", "error": "model crashed"}, "answer", "with an error.*model crashed"),
        ({"answer": "At", "success": False}, "answer", "with an error"),
        ({"data": {"answer": "At", "status": "failed"}}, "data.answer", "with an error"),
        ({"error": "model crashed"}, ".", "with an error"),
        (unframed(*encode_events(PIECE)), "answer", "a closed socket is no end marker"),
        (unframed(b'{"answer": "At"}\n', kind=NDJSON), "answer", "a closed socket is no end marker"),
        (unframed(b"At ni", kind=TEXT), ".", "a closed socket is no end marker"),
        (stream([b'0:"Pi"\n0:"er"\n'], TEXT), ".", "frames of the AI SDK"),
        (stream([b'f:{"messageId":"1"}\n0:"Pi"\n'], TEXT), ".", "frames of the AI SDK"),
        (stream([b'{"a": "Pi"}\n{"a": "er"}\n'], TEXT), ".", "application/x-ndjson"),
        (stream([b": hi\n\nid: 1\ndata: At\n\n"], "application/json"), ".", "text/event-stream"),
    ],
)
def test_a_stream_that_is_no_whole_answer_is_an_error_and_is_not_sent_again(app, ask, reply, path, words):
    with pytest.raises(CallError, match=words):
        ask(reply, output_path=path)
    assert len(app.requests) == 1


def paste(error, choice=0):
    """Returns the settings of one of the choices that an error prints."""
    lines = re.findall(r"`((?:output_when|join|end_when) = .*?)`", str(error).split("; or ")[choice])
    assert lines
    return tomllib.loads("\n".join(lines))


def follow_advice(ask, make_reply, **settings):
    with pytest.raises(CallError) as caught:
        ask(make_reply(), **settings)
    return settings | paste(caught.value)


def say(*texts, **fields):
    return [{**fields, "answer": text} for text in texts]


@pytest.mark.parametrize(
    ("events", "path"),
    [
        (
            [*say("Pier 9?", type="status"), *say("4", "2", type="token"), *say("Done", type="status")],
            "answer",
        ),
        ([*say("Pier 9?", status="searching"), *say("42")], "answer"),
        ([*say("Pier 9?", stage="search"), *say("42", stage="reply")], "answer"),
        ([*say("42", role="assistant"), *say("Pier", " 9?", role="user")], "answer"),
        ([*say("4", "2", type="delta"), *say("42", type="final")], "answer"),
        ([*say("Pier 9?", role="user"), *say("42")], "answer"),
        ([*say("Pier 9?", step="search"), *say("4", "2")], "answer"),
        ([*say("Pier 9?", is_status=True), *say("42")], "answer"),
        ([*say("Pier 9?", status="Looking it up"), *say("42")], "answer"),
        ([*say("Pier 9?", type=1), *say("42", type=2)], "answer"),
        ([*say("4", "2"), *say("42", final=True)], "answer"),
        ([*say("4", "42"), *say("42", "", done=True)], "answer"),
        ([named("status", "Pier 9?"), "4", "2"], "."),
    ],
)
def test_pieces_that_may_not_be_the_answer_are_an_error_whose_lines_mend_it(ask, events, path):
    settings = follow_advice(ask, lambda: sse(*events), output_path=path)
    assert ask(sse(*events), **settings).output == "42"


@pytest.mark.parametrize("texts", [["Pier", " 4", "Pier 4"], ["Pi", "Pier", "Pier", ""], ["Yes", "Yes"]])
def test_pieces_that_repeat_are_read_as_the_target_says(ask, texts):
    with pytest.raises(CallError, match="pieces that repeat") as caught:
        ask(sse(*say(*texts)))
    assert ask(sse(*say(*texts)), **paste(caught.value)).output == max(texts, key=len)
    assert ask(sse(*say(*texts)), **paste(caught.value, -1)).output == "".join(texts)


@pytest.mark.parametrize("texts", [["1", "1"], ["1", "10", "100"], ["4", "2", "42"], ["ha", "ha"]])
def test_tokens_may_repeat_by_chance(ask, texts):
    assert ask(sse(*say(*texts), {"done": True})).output == "".join(texts)


def test_a_piece_may_replace_those_before_it(ask):
    assert ask(sse(*say("Pier 9"), *say("No", replace=True), *say(" idea"))).output == "No idea"


def find_objection(ask, before, now, **settings):
    """A list stands for a stream's last events, and a table for the fields beside a whole answer."""

    def end(shape):
        reply = sse(PIECE, *shape) if isinstance(shape, list) else PIECE | shape
        return read_endings(ask(reply, **settings).metadata)

    seen = set().union(*map(end, before))
    try:
        return explain_unseen(end(now), seen)
    except CallError as error:
        return str(error)


@pytest.mark.parametrize(
    "fields",
    [
        *({key: True} for key in ("partial", "truncated", "timed_out", "is_error")),
        *({"status": code} for code in ("incomplete", "in_progress", "Ran out", 500)),
        *({key: "Boom"} for key in ("Error", "error_message", "exception")),
        {"done": False},
        {"statusCode": 500},
        {"success": "false"},
        {"meta": {"error": "Boom"}},
    ],
)
def test_a_signal_that_the_baseline_has_not_seen_is_an_error(ask, fields):
    done = {"type": "done"}
    assert find_objection(ask, [{}, {"status": "ok"}], fields)
    assert find_objection(ask, [[done]], [done | fields], end_when=done)
    assert find_objection(ask, [[done]], [fields, done])


@pytest.mark.parametrize("fields", [{"reason": "timeout"}, {"data": {"status": "stopped"}}])
def test_an_end_marker_does_not_vouch_for_its_codes(ask, fields):
    done = {"type": "done"}
    assert find_objection(ask, [[done]], [done | fields], end_when=done)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ([[{"done": True}]], [{"done": True, "sources": ["a"]}]),
        ([[{"done": True, "sources": ["a"]}]], [{"done": True}]),
        ([[{"usd": 1}]], [{"usd": 1, "sources": ["a"]}]),
        ([{"cached": False}], {"cached": True, "status": 200, "error": "none", "timeout": 30}),
        ([{"status": "shipped"}, {"status": "packed"}], {"status": "returned"}),
        ([{"done": False}, {"done": True}], {"done": False}),
        ([{}], {"order": {"status": "lost"}, "reason": "billing"}),
        ([], {"status": "shipped"}),
    ],
)
def test_data_around_the_answer_may_vary(ask, before, now):
    assert find_objection(ask, before, now) is None


def test_a_status_that_says_cut_is_never_taken_for_data(ask):
    before = [{"status": "answered"}, {"status": "cached"}]
    assert "incomplete" in find_objection(ask, before, {"status": "incomplete"})
    assert find_objection(ask, [{"status": "incomplete"}], {"status": "incomplete"}) is None


def test_a_cut_answer_needs_no_baseline(ask):
    assert "`truncated=true`" in find_objection(ask, [], {"truncated": True})


def test_accepting_one_error_accepts_no_other(ask):
    for settings in (follow_advice(ask, lambda: PIECE | {"error": "nil"}), {"end_when": {"error": True}}):
        with pytest.raises(CallError, match="model crashed"):
            ask(PIECE | {"error": "model crashed"}, **settings)


def test_the_inner_parts_of_an_openai_reply_are_read(ask):
    settings = {"format": "openai", "output_path": None}
    choice = {"message": {"audio": {"transcript": "At"}}, "finish_reason": "stop"}
    assert ask({"choices": [choice]}, **settings).output == "At"
    failed = {"choices": [choice | {"error": {"message": "Boom"}}]}
    item = {"type": "message", "status": "incomplete", "content": [{"type": "output_text", "text": "At"}]}
    for reply in (failed, sse(failed), {"status": "completed", "output": [item]}):
        with pytest.raises(CallError, match=r"Boom|status is `incomplete`"):
            ask(reply, **settings)


@pytest.mark.parametrize("service", SERVICES)
def test_a_frameworks_stream_works_as_it_is_or_with_the_lines_that_the_error_prints(ask, service):
    """The lines that one case prints must also do for the next, which takes another course."""
    path, needs_lines, build = SERVICES[service]
    settings = {"output_path": path}
    if needs_lines:
        settings = follow_advice(ask, lambda: sse(*build(["Pier", " 4"], True)), **settings)
    for has_detour in (True, False):
        assert ask(sse(*build(["At ", "nine", "."], has_detour)), **settings).output == "At nine."


@pytest.mark.parametrize(
    "events",
    [
        [{"answer": "At ", "role": "assistant", "model": "tern"}, {"answer": "100", "finish_reason": "stop"}],
        [{"answer": text, "id": id} for text, id in [("At ", "ab"), ("1", "cd"), ("0", "ef"), ("0", "gh")]],
        [*say("At ", "100", done=False), *say("", done=True, status="answered")],
        [*say("Hm.", thought=True), *say("At ", "100"), named("ping")],
    ],
)
def test_a_healthy_stream_needs_no_key(ask, events):
    assert ask(sse(*events)).output == "At 100"


def test_the_thinking_among_the_parts_of_a_whole_reply_is_left_out(ask):
    parts = [{"text": "Pier 9?", "thought": True}, {"text": "42"}]
    for path in ("parts.0.text", "parts.1.text", "parts.-1.text"):
        assert ask({"parts": parts}, output_path=path).output == "42"


@pytest.mark.parametrize(
    "end", [{"type": "done"}, {"answer": "", "done": True}, {"usage": {"tokens": 2}}, named("end"), "END"]
)
def test_the_end_marker_that_the_error_prints_tells_a_whole_body_from_a_killed_server(ask, end):
    settings = follow_advice(ask, lambda: unframed(*encode_events(PIECE, end)))
    response = ask(unframed(*encode_events(PIECE, end)), **settings)
    assert (response.output, response.metadata) == ("At ", {SIGNALS: []})
    for reply in (unframed(*encode_events(PIECE)), sse(PIECE), sse(PIECE, "[DONE]"), sse()):
        with pytest.raises(CallError, match="ended before `end_when"):
            ask(reply, **settings)


def test_a_finish_reason_is_read_and_an_unknown_one_can_be_accepted(ask):
    assert ask(sse(PIECE, {"finishReason": "MAX_TOKENS"})).metadata["finish"] == "length"
    reply = {**PIECE, "finish_reason": "answered"}
    assert ask(reply, **follow_advice(ask, lambda: reply)).metadata["finish"] == "stop"


@pytest.mark.parametrize("fields", [{"status": "failed"}, {"success": False}, {"errors": ["no hour"]}])
def test_a_failure_that_is_part_of_the_answer_can_be_accepted(ask, fields):
    settings = follow_advice(ask, lambda: PIECE | fields)
    for reply in (PIECE | fields, PIECE | {"status": "cancelled", "error": {"code": 0}}):
        assert ask(reply, **settings).output == "At "


def test_the_end_marker_of_a_format_applies_beside_output_path(ask):
    def chunk(finish):
        return {"choices": [{"delta": {"content": "At "}, "finish_reason": finish}]}

    settings = {"format": "openai", "output_path": "choices.0.delta.content"}
    assert ask(sse(chunk("length")), **settings).metadata["finish"] == "length"
    with pytest.raises(CallError, match="ended without"):
        ask(sse(chunk(None)), **settings)


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        ([], "answer"),
        ([{"type": "done", "sources": [], "text": "Pier"}, named("ping")], "type=done"),
        ([{"usage": {}, "usd": 1, "error": None}], "usage usd"),
        ([{"event": "finished", "data": {"status": "stopped"}}], "event=finished"),
        ([{"type": "At nine, I think"}, "[DONE]"], "an event with no keys, then [DONE]"),
    ],
)
def test_with_no_marker_the_ending_is_reported_without_any_text(ask, last, ending):
    assert ask(sse(PIECE, *last)).metadata[STREAM_END] == ending


@pytest.mark.parametrize(("end", "settings"), [("[DONE]", {}), ({"done": 1}, {"end_when": {"done": True}})])
def test_reading_stops_at_the_marker(ask, end, settings):
    pings = itertools.repeat(b'data: {"answer": "ping"}\n\n')
    assert ask(stream(itertools.chain(encode_events(PIECE, end), pings)), **settings).output == "At "


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"end_when": {}}, "an empty one"),
        ({"end_when": "done"}, 'such as { type = "done" }'),
        ({"output_when": {"type": []}}, "`type` is not text"),
        ({"join": "first"}, "last"),
        ({"join": "last", "format": "openai", "output_path": None}, "`join` needs `output_path`"),
    ],
)
def test_a_bad_setting_is_refused(target, settings, words):
    with pytest.raises(Refusal, match=words):
        target(**settings)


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
    read, times, make_event = threading.Semaphore(0), [], streams.BodyReader._make_event

    def note(*arguments):
        event = make_event(*arguments)
        times.append(event.ms)
        read.release()
        return event

    def send():
        for event in encode_events({"answer": ""}, PIECE, {"answer": "nine."}):
            yield event
            read.acquire(timeout=60)

    monkeypatch.setattr(streams.BodyReader, "_make_event", note)
    response = ask(stream(send()))
    assert times[0] < response.first_token_ms == times[1] < times[2] < response.latency_ms
    assert ask(PIECE).first_token_ms is None
    assert ask(stream([b"At"], TEXT), output_path=".").first_token_ms > 0
