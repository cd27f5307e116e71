import math

import pytest

from digline import LatencyBudget
from digline.core.calls import CallError
from digline.core.values import Message, Usage
from digline.run.endings import SIGNALS
from digline.run.suite import LoadedSuite
from tests.support.engine import run_suite
from tests.support.gating import suite_of
from tests.support.server import Reply
from tests.support.verdicts import reported

PLAIN = {SIGNALS: []}
CALL = {"tool": "timetable", "arguments": {"port": "Oban"}, "status": "success", "result": "09:00"}


def answer(**more):
    return {"answer": "At nine.", **more}


def test_paths_go_through_tables_and_lists(ask):
    reply = {"choices": [{"message": {"content": "At nine."}}], "bill": {"usd": 0.004, "ms": 81}}
    response = ask(
        reply, output_path="choices.0.message.content", cost_path="bill.usd", latency_from_response="bill.ms"
    )
    assert (response.output, response.cost_usd, response.latency_ms) == ("At nine.", 0.004, 81)


def test_what_has_no_path_is_not_reported_and_the_round_trip_is_timed(ask):
    response = ask(answer())
    assert (response.cost_usd, response.usage, response.context, reported(response)) == (
        None,
        None,
        None,
        PLAIN,
    )
    assert response.latency_ms > 0


@pytest.mark.parametrize(
    ("value", "output"),
    [
        ({"intent": "times"}, {"intent": "times"}),
        ("", ""),
        ([{"role": "assistant", "content": "Hi"}], (Message("assistant", "Hi"),)),
        (["a", "b"], ["a", "b"]),
    ],
)
def test_the_output_is_never_turned_into_text(ask, value, output):
    assert ask({"answer": value}).output == output


def test_a_dot_is_the_whole_reply(ask):
    assert ask({"intent": "times"}, output_path=".").output == {"intent": "times"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_byte_order_mark_or_a_declared_charset_is_read(ask, encoding):
    headers = {"Content-Type": f"application/json; charset={encoding}"}
    assert ask(Reply('{"answer": "Café"}'.encode(encoding), headers=headers)).output == "Café"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            Reply(b"<h1>Sign\n in</h1>", headers={"Content-Type": "text/html"}),
            r"200 \(text/html\).*<h1>Sign in",
        ),
        ({}, r"200 \(application/json\) with nothing at its `output_path`, `answer`.*no keys.*`\{\}`"),
        ({"answer": None}, r'200 \(application/json\) with null at its `output_path`.*"answer": null'),
        ({"answers": "x"}, "did you mean `answers`"),
        ([1], "the reply is a list of 1"),
        (Reply(b""), "the body was empty"),
        (Reply(b'{"answer": "cut'), "not JSON"),
        (Reply(b'{"answer": "\xff"}'), "not JSON"),
        (Reply(b"[" * 100_000), "nested too deeply"),
        (Reply(b"\x1b[31mred"), "`\ufffd\\[31mred`"),
    ],
)
def test_a_reply_without_an_answer_shows_what_was_there(ask, reply, words):
    with pytest.raises(CallError, match=words) as caught:
        ask(reply)
    assert not caught.value.systemic


def test_a_bad_cost_is_passed_on_for_the_cost_checks_to_report(ask):
    assert [ask(answer(usd=bad), cost_path="usd").cost_usd for bad in (-1, "$1", "0.01")] == [-1, "$1", 0.01]
    assert math.isnan(ask(answer(usd=math.nan), cost_path="usd").cost_usd)
    assert ask(answer(), cost_path="usd").cost_usd is None


def test_a_missing_latency_is_not_replaced_by_the_round_trip(ask, tmp_path):
    response = ask(answer(), latency_from_response="ms")
    loaded = LoadedSuite(
        tmp_path / "suite.py", suite_of("a", LatencyBudget(900, 0.1)), lambda case: response, "dev"
    )
    row = run_suite(loaded).report.rows[0]
    assert (row.outcome, "`latency_from_response`" in row.now.reason) == ("error", True)


def test_names_come_from_the_calls_and_an_unnamed_call_keeps_its_place(ask):
    unnamed = {"tool": None, "status": "not_reported", "result_absence": "not_recorded"}
    metadata = reported(ask(answer(calls=[unnamed, {**CALL, "id": 7}]), tool_calls_path="calls"))
    assert metadata == PLAIN | {
        "tools": [None, "timetable"],
        "tool_calls": [{**unnamed, "arguments": None}, CALL],
    }


def test_an_absent_trajectory_is_not_an_empty_one(ask):
    paths = {"tools_path": "names", "tool_calls_path": "calls"}
    assert reported(ask(answer(), **paths)) == PLAIN
    assert reported(ask(answer(names=[], calls=[]), **paths)) == PLAIN | {"tools": [], "tool_calls": []}
    assert reported(ask(answer(names=["a", None]), tools_path="names")) == PLAIN | {"tools": ["a", None]}


def test_two_trajectories_must_agree_in_order(ask):
    calls, paths = [CALL, {**CALL, "tool": "book"}], {"tools_path": "names", "tool_calls_path": "calls"}
    assert ask(answer(names=["timetable", "book"], calls=calls), **paths).tool_calls == tuple(calls)
    with pytest.raises(CallError, match="`tools_path` has `book`, `timetable`; `tool_calls_path` has `time"):
        ask(answer(names=["book", "timetable"], calls=calls), **paths)


def test_counts_are_read_by_their_own_names(ask):
    counts = {"input_tokens": 90, "output_tokens": 12.0, "cache_read_tokens": 5, "thinking_tokens": None}
    assert ask(answer(n=counts), usage_path="n").usage == Usage(90, 12, 5)
    assert ask(answer(n=None), usage_path="n").usage is None


def test_passages_are_text_or_tables(ask):
    passages = ["Boats sail daily.", {"id": 7, "text": "No dogs.", "rank": 2}, {"id": "d9"}]
    context = ask(answer(docs=passages), context_path="docs").context
    assert context == ({"text": "Boats sail daily."}, {"id": "7", "text": "No dogs."}, {"id": "d9"})
    assert ask(answer(docs=[]), context_path="docs").context == ()


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("tools_path", "timetable", "not a list"),
        ("tools_path", [""], "a tool named by empty text"),
        ("tool_calls_path", [{**CALL, "tool": ""}], "a tool named by empty text"),
        ("tool_calls_path", [CALL, {"tool": "book"}], "call 2 is a table with no `status`"),
        ("tool_calls_path", [{**CALL, "status": "ok"}], 'the text "ok" as its `status`'),
        ("tool_calls_path", [{"name": "book", "status": "success"}], "not a table with a `tool`"),
        ("tool_calls_path", [{**CALL, "result_absence": "lost"}], "`result_absence` other than"),
        ("tool_calls_path", [{**CALL, "result_absence": "not_reported"}], "both a `result` and"),
        ("usage_path", {"input_tokens": 1}, "without `output_tokens`"),
        ("usage_path", {"input_tokens": 1, "output_tokens": 1, "total": 2}, "unknown key `total`"),
        ("usage_path", {"input_tokens": True, "output_tokens": 1}, "`input_tokens` is true, not a count"),
        ("usage_path", {"input_tokens": 1, "output_tokens": 1, "thinking_tokens": 2}, "counts that disagree"),
        ("context_path", [{"title": "Fares"}], "item 1 is neither text nor"),
        ("context_path", None, "null at its"),
        ("config_path", {"model": "m", "owner": "x"}, "unknown key `owner`"),
        ("config_path", {"model": {"id": "m"}}, "`model` is a table"),
    ],
)
def test_a_malformed_report_errors_the_case_and_keeps_its_cost(ask, key, value, words):
    with pytest.raises(CallError, match=words) as caught:
        ask(answer(there=value, usd=0.02), cost_path="usd", **{key: "there"})
    assert f"`{key}`" in str(caught.value)
    assert caught.value.cost_usd == 0.02


@pytest.mark.parametrize("key", ["usage_path", "context_path", "config_path"])
def test_a_misspelt_path_does_not_go_unnoticed(ask, key):
    with pytest.raises(CallError, match=f"nothing at its `{key}`"):
        ask(answer(), **{key: "nowhere"})


def test_only_the_expected_keys_are_reviewed_and_all_are_recorded(ask):
    config = {"model": "tern-2", "temperature": 0.0, "seed": 4, "base_url": "https://u:p@llm.test:8443/v1"}
    response = ask(answer(c=config), config_path="c", expect_config={"model": "tern-2", "temperature": 0})
    assert response.metadata["config"] == {**config, "base_url": "llm.test:8443"}


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        ({"model": "tern-3"}, '`model` is "tern-2" where "tern-3" is expected'),
        ({"region": "north"}, '`region` is not reported where "north" is expected'),
        ({"json_mode": True}, "`json_mode` is 1 where true is expected"),
    ],
)
def test_a_contradicted_configuration_names_both_values(ask, expected, words):
    with pytest.raises(CallError, match=words):
        ask(answer(c={"model": "tern-2", "json_mode": 1}), config_path="c", expect_config=expected)
