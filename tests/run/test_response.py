import pytest

from digline.core import Refusal, ToolCalledWith, ToolsCalled
from digline.run import Response
from tests.support.verdicts import judged, reported

ARGUMENTS, AS_TEXT = {"port": "Kiel"}, '{"port": "Kiel"}'


def anthropic_call():
    from anthropic.types import ToolUseBlock

    return ToolUseBlock(type="tool_use", id="1", name="sailings", input=ARGUMENTS)


def openai_chat_call():
    from openai.types.chat import ChatCompletionMessageFunctionToolCall as Call

    return Call(type="function", id="1", function={"name": "sailings", "arguments": AS_TEXT})


def openai_responses_call():
    from openai.types.responses import ResponseFunctionToolCall as Call

    return Call(type="function_call", call_id="1", name="sailings", arguments=AS_TEXT, status="completed")


@pytest.mark.parametrize(
    "make",
    [
        anthropic_call,
        openai_chat_call,
        openai_responses_call,
        lambda: anthropic_call().model_dump(),
        lambda: openai_chat_call().model_dump(),
        lambda: openai_responses_call().model_dump(),
        lambda: {"toolUse": {"toolUseId": "1", "name": "sailings", "input": ARGUMENTS}},
        lambda: {"tool": "sailings", "arguments": ARGUMENTS},
    ],
)
def test_an_sdks_own_call_reaches_the_checks(make):
    response = reported(Response("Two today.", tool_calls=[make()]))
    assert judged(ToolsCalled(["sailings"]), response=response).passed
    assert judged(ToolCalledWith("sailings", ARGUMENTS), response=response).passed
    assert response["tool_calls"][0]["status"] == "not_reported"


def test_absent_is_not_empty():
    assert reported(Response("a")) == {}
    assert reported(Response("a", tool_calls=[], context=[])) == {
        "context": [],
        "tool_calls": [],
        "tools": [],
    }


def test_passages_are_text_or_tables():
    response = Response("a", context=["Fares", {"id": "p2", "text": "Pets", "score": 0.4}, {"id": "p3"}])
    assert reported(response)["context"] == [{"text": "Fares"}, {"id": "p2", "text": "Pets"}, {"id": "p3"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": ["sailings"]},
        {"tool_calls": [{"tool": ""}]},
        {"tool_calls": [{"tool": "sailings", "status": "ok"}]},
        {"context": "Fares"},
        {"context": [{"id": 2}]},
    ],
)
def test_malformed_calls_and_passages_are_refused(fields):
    with pytest.raises(Refusal, match=next(iter(fields))):
        Response("a", **fields)


def test_a_bad_output_or_cost_is_left_to_the_checks_that_read_it():
    response = Response(None, cost_usd="free")
    assert (response.output, response.cost_usd) == (None, "free")


def test_tool_calls_given_twice_are_refused():
    with pytest.raises(ValueError, match="given twice"):
        Response("x", tool_calls=[], metadata={"tool_calls": [{"tool": "refund"}]})


def test_a_targets_own_metadata_keeps_its_order():
    metadata = {"z": 1, "tool_calls": [{"tool": "book"}], "context": [], "a": 2}
    assert list(reported(Response("ok", metadata=metadata))) == [*metadata, "tools"]
