"""An HTTP target that reads a model's protocol."""

import pytest

from digline.core.calls import CallError
from digline.core.values import Usage
from digline.run.usage import ModelPrice
from tests.support.models import ModelServer, Says
from tests.support.streams import sse

OPENAI = {"format": "openai", "output_path": None}
ANTHROPIC = {"format": "anthropic", "output_path": None}
PRICE = ModelPrice(1_000_000, 2_000_000, 100_000)
COUNTS = {"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 10}}
CALLS = [("timetable", {"port": "Oban"}), ("weather", {})]


def chunk(finish=None, id="c1", **delta):
    return {"id": id, "model": "tern-2", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index, id=None, **function):
    return chunk(tool_calls=[{"index": index, "id": id, "function": function}])


def block(index, **content):
    return {"type": "content_block_start", "index": index, "content_block": content}


def delta(index, **content):
    return {"type": "content_block_delta", "index": index, "delta": content}


CHAT = [
    chunk(role="assistant", content=None),
    chunk(content="At "),
    chunk(content="nine."),
    fragment(0, "a", name="timetable", arguments='{"po'),
    fragment(1, "b", name="weather"),
    fragment(0, arguments='rt": "Oban"}'),
    chunk("tool_calls"),
    {"choices": [], "usage": COUNTS},
    "[DONE]",
]
STARTED = {"input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 1}
MESSAGE = [
    {"type": "message_start", "message": {"model": "tern-2", "content": [], "usage": STARTED}},
    block(0, type="thinking", thinking=""),
    delta(0, thinking="Let me see."),
    {"type": "ping"},
    block(1, type="text", text=""),
    delta(1, text="At "),
    delta(1, text="nine."),
    block(2, type="tool_use", name="timetable", input={}),
    delta(2, partial_json='{"po'),
    delta(2, partial_json='rt": "Oban"}'),
    block(3, type="tool_use", name="weather", input={}),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 5}},
    {"type": "message_stop"},
]
RESPONSE = {
    "model": "tern-2",
    "status": "completed",
    "output": [
        {"type": "message", "content": [{"type": "output_text", "text": "At nine."}]},
        {"type": "function_call", "name": "timetable", "arguments": '{"port": "Oban"}'},
        {"type": "function_call", "name": "weather", "arguments": "{}"},
    ],
    "usage": {"input_tokens": 30, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 10}},
}
RESPONSES = [
    {"type": "response.created", "response": {}},
    {"type": "response.output_text.delta", "delta": "At nine."},
    {"type": "response.completed", "response": RESPONSE},
]
STREAMS = {"chat": (CHAT, OPENAI), "responses": (RESPONSES, OPENAI), "anthropic": (MESSAGE, ANTHROPIC)}


def list_calls(response):
    return [(call["tool"], call["arguments"]) for call in response.tool_calls]


@pytest.mark.parametrize(("events", "settings"), STREAMS.values(), ids=STREAMS)
def test_a_stream_gives_text_calls_usage_and_cost(ask, events, settings):
    response = ask(sse(*events), pricing=PRICE, expect_config={"model": "tern-2"}, **settings)
    assert (response.output, list_calls(response)) == ("At nine.", CALLS)
    assert (response.usage, response.cost_usd) == (Usage(20, 5, 10), pytest.approx(31))
    assert 0 < response.first_token_ms < response.latency_ms


@pytest.mark.parametrize(
    ("path", "settings", "model", "usd"),
    [
        ("chat/completions", OPENAI, "gpt-4o-mini", (200 * 0.15 + 40 * 0.6) / 1e6),
        ("responses", OPENAI, "claude-haiku-4-5", (200 * 1 + 40 * 5) / 1e6),
        ("messages", ANTHROPIC, "tern-2", None),
    ],
)
def test_a_whole_reply_is_priced_by_the_model_that_it_names(target, case, path, settings, model, usd):
    body = {"model": model, "messages": [{"role": "user", "content": "case.vars.question"}]}
    with ModelServer(lambda asked: Says("At nine.")) as server:
        response = target(f"{server.url}/{path}", body=body, **settings)(case)
    assert (response.output, list_calls(response), response.usage) == ("At nine.", [], Usage(200, 40))
    assert (response.cost_usd, response.first_token_ms) == (pytest.approx(usd), None)


@pytest.mark.parametrize(
    ("name", "whole_from"), [("chat", len(CHAT) - 2), ("responses", 3), ("anthropic", len(MESSAGE))]
)
def test_a_stream_that_stops_early_is_an_error_wherever_it_stops(ask, name, whole_from):
    events, settings = STREAMS[name]
    for count in range(whole_from):
        with pytest.raises(CallError, match="ended without"):
            ask(sse(*events[:count]), **settings)


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment(i, id, name=name, arguments=given) for id, (name, given) in zip("ab", CALLS, strict=True)]
        for i in (0, None)
    ]
    + [
        [
            fragment(0, name=CALLS[0][0], arguments=CALLS[0][1]),
            chunk("tool_calls"),
            fragment(0, name="weather"),
        ]
    ],
)
def test_calls_that_share_an_index_stay_apart(ask, fragments):
    assert list_calls(ask(sse(*fragments, chunk("stop")), **OPENAI)) == CALLS


FAILED = {"status": "failed", "output": [], "error": {"message": "no GPU"}}


@pytest.mark.parametrize(
    ("reply", "settings", "words"),
    [
        (sse(*MESSAGE), OPENAI, "in another format"),
        (sse(*CHAT), ANTHROPIC, "in another format"),
        ({"answer": "At nine."}, OPENAI, "not a model's reply"),
        (sse({"type": "message_delta", "delta": "At nine."}), ANTHROPIC, "not a model's reply"),
        (sse(chunk("length"), "[DONE]"), OPENAI, "it is empty, and the finish reason is `length`"),
        (sse(*CHAT[:-1], chunk("stop", id="c2", content="More.")), OPENAI, "several replies"),
        (sse(*CHAT[:4], "[DONE]"), OPENAI, "it broke off"),
        (sse(*CHAT[:-2], chunk(content="Your"), "[DONE]"), OPENAI, "it broke off"),
        (sse(*RESPONSES, *RESPONSES), OPENAI, "several replies"),
        (sse(*MESSAGE, *MESSAGE), ANTHROPIC, "several replies"),
        (sse({"type": "response.failed", "response": FAILED}), OPENAI, "no GPU"),
        (sse(*CHAT), {**OPENAI, "expect_config": {"model": "tern-3"}}, '`model` is "tern-2"'),
        (sse(*CHAT), {}, 'format = "openai"'),
        (sse(*MESSAGE), {}, 'format = "anthropic"'),
        ({"answer": "x", "usage": COUNTS}, {"usage_path": "usage"}, 'format = "openai"'),
        ({"answer": "x", "calls": [{"function": {}}]}, {"tool_calls_path": "calls"}, 'format = "openai"'),
    ],
)
def test_an_unusable_reply_says_why(ask, reply, settings, words):
    with pytest.raises(CallError, match=words):
        ask(reply, **settings)


def test_a_stream_that_fails_is_billed_for_what_it_had_reported(ask):
    with pytest.raises(CallError, match=r"error event.*Overloaded") as caught:
        ask(
            sse(*MESSAGE[:6], {"type": "error", "error": {"message": "Overloaded"}}),
            pricing=PRICE,
            **ANTHROPIC,
        )
    assert (caught.value.usage, caught.value.cost_usd) == (Usage(20, 1, 10), pytest.approx(23))


def test_done_is_no_finish_reason(ask):
    with pytest.raises(CallError, match="without a last `finish_reason`"):
        ask(sse(*CHAT[:6], "[DONE]"), **OPENAI)


def test_a_tool_that_failed_does_not_fail_a_models_stream(ask):
    failed = [{"type": "response.mcp_call.failed"}, {"type": "response.x.done", "item": {"status": "failed"}}]
    assert ask(sse(*failed, *RESPONSES), **OPENAI).output == "At nine."


def test_thinking_is_left_out_at_an_output_path_too(ask):
    response = ask({"answer": "<think>Ten?</think>At nine."}, format="openai")
    assert (response.output, response.metadata["thinking"]) == ("At nine.", "<think>Ten?</think>")


def test_the_first_output_count_of_a_message_is_not_its_last(ask):
    response = ask(sse(*MESSAGE[:7], {**MESSAGE[-2], "usage": None}, MESSAGE[-1]), pricing=PRICE, **ANTHROPIC)
    assert (response.output, response.usage, response.cost_usd) == ("At nine.", None, None)


@pytest.mark.parametrize("key", ["tool", "name"])
def test_a_call_keeps_the_status_that_says_it_failed(ask, key):
    calls = [{key: "timetable", "arguments": {}, "status": "error"}]
    reply = sse({"answer": "At nine."}, {"calls": calls})
    response = ask(reply, format="openai", tool_calls_path="calls")
    assert [call["status"] for call in response.tool_calls] == ["error"]


def test_paths_find_the_protocols_shapes_in_a_services_own_events(ask):
    calls = [{"type": "function", "function": {"name": "timetable", "arguments": '{"port": "Oban"}'}}]
    reply = sse({"answer": "At "}, {"answer": "nine."}, {"end": {"usage": COUNTS, "calls": calls}})
    response = ask(reply, format="openai", usage_path="end.usage", tool_calls_path="end.calls", pricing=PRICE)
    assert (response.output, list_calls(response)) == ("At nine.", CALLS[:1])
    assert (response.usage, response.cost_usd) == (Usage(20, 5, 10), pytest.approx(31))
