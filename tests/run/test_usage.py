"""`Response(usage=..., model=...)`, with what the real SDKs return from a loopback server."""

import json
import sys
import time

import genai_prices
import pytest

from digline import Case, CostBudget, Response, Suite
from digline.core import Refusal, Usage
from digline.core.calls import CallError
from digline.engine import ask
from digline.run.response import add_list_price
from digline.run.suite import LoadedSuite
from tests.support.engine import run_suite
from tests.support.models import ModelServer, Says, stay_on_loopback

SENT = Says("At nine.", fresh=200, output=40, cache_read=600, cache_write=100)
MESSAGES = [{"role": "user", "content": "When?"}]


@pytest.fixture
def _model(monkeypatch, tmp_path):
    stay_on_loopback(monkeypatch)
    with ModelServer(lambda asked: SENT) as server:
        for name, value in {**server.environment, "ANTHROPIC_CONFIG_DIR": str(tmp_path)}.items():
            monkeypatch.setenv(name, value)
        yield


def ask_chat(model):
    import openai

    with openai.OpenAI() as client:
        return client.chat.completions.create(model=model, messages=MESSAGES).usage


def ask_responses(model):
    import openai

    with openai.OpenAI() as client:
        return client.responses.create(model=model, input=MESSAGES).usage


def ask_anthropic(model):
    import anthropic

    with anthropic.Anthropic() as client:
        return client.messages.create(model=model, max_tokens=99, messages=MESSAGES).usage


def ask_bedrock(model):
    import boto3

    messages = [{"role": "user", "content": [{"text": "When?"}]}]
    return boto3.Session().client("bedrock-runtime").converse(modelId=model, messages=messages)["usage"]


def run(tmp_path, target, cases="a", **settings):
    suite = Suite("acme", "dev", "desk", [CostBudget(1, 0.1)], [Case(each) for each in cases], samples=1)
    return run_suite(LoadedSuite(tmp_path / "suite.py", suite, target, "dev"), **settings).report


@pytest.mark.usefixtures("_model")
@pytest.mark.parametrize(
    ("ask", "provider", "model"),
    [
        (ask_chat, "openai", "gpt-5.6-sol"),
        (ask_responses, "openai", "gpt-5.6-sol"),
        (ask_anthropic, "anthropic", "claude-haiku-4-5"),
        (ask_bedrock, "bedrock", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
    ],
)
def test_tokens_and_cost_equal_what_the_server_sent(tmp_path, ask, provider, model):
    usage = ask(model)
    table = usage if isinstance(usage, dict) else usage.model_dump(exclude_none=True)
    assert Response("a", usage=usage).usage == Response("a", usage=table).usage == Usage(200, 40, 600, 100)
    comparison = run(
        tmp_path, lambda case: Response("a", usage=usage, model=f"{provider}/{model}"), max_usd=1
    )
    counts = genai_prices.Usage(
        input_tokens=900, output_tokens=40, cache_read_tokens=600, cache_write_tokens=100
    )
    listed = genai_prices.calc_price(counts, model, provider_id=provider.replace("bedrock", "aws"))
    assert (comparison.outcome, comparison.spend.target.tokens) == ("passed", 940)
    assert comparison.spend.target.usd == pytest.approx(float(listed.total_price))


@pytest.mark.parametrize(
    ("table", "usage"),
    [
        ({"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}, Usage(5, 2)),
        ({"input_tokens": 5, "output_tokens": 2, "cache_read_tokens": 3}, Usage(5, 2, 3)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
        ({"input_tokens": 8, "output_tokens": 2, "input_token_details": {"cache_read": 3}}, Usage(5, 2, 3)),
        ({}, None),
    ],
)
def test_a_plain_table_is_read_and_no_counts_have_no_cost(table, usage):
    response = add_list_price(Response("a", usage=table, model="openai/gpt-4o"))
    assert (response.usage, response.cost_usd is None) == (usage, usage is None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"usage": 240}, "`usage` takes a `Usage`, or the usage that OpenAI"),
        ({"usage": {"input_tokens": 5, "output_tokens": 2, "cached": 3}}, "unknown shape.*cached"),
        ({"usage": {"prompt_tokens": 5}}, "incomplete"),
        ({"usage": {"inputTokens": "5", "outputTokens": 2}}, "not whole numbers"),
        (
            {"usage": {"input_tokens": 5, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 9}}},
            "do not add up",
        ),
        ({"model": "gpt-4o"}, '`model` takes.*"openai/gpt-4o"'),
        ({"model": "openai/"}, "`model` takes"),
    ],
)
def test_what_cannot_be_read_is_refused(fields, reason):
    with pytest.raises(Refusal, match=reason):
        Response("a", **fields)


@pytest.mark.parametrize("model", ["openai/tern-2", "harbour/gpt-4o", "openai/whisper-1"])
def test_an_unknown_price_is_an_error_that_stops_the_calls(tmp_path, model):
    comparison = run(tmp_path, lambda case: Response("a", usage=Usage(5, 2), model=model), "abcde")
    assert {row.outcome for row in comparison.rows if row.case in set("abcde")} == {"error"}
    assert (comparison.spend.target.unpriced, comparison.spend.target.tokens) == (3, 21)
    (cause,) = comparison.causes
    assert f"`{model}`" in cause and "give the `Response` a `cost_usd`" in cause


def test_only_a_response_without_a_cost_needs_the_price_list(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert add_list_price(Response("a", cost_usd=0, usage=Usage(5, 2), model="ours/tern-2")).cost_usd == 0
    with pytest.raises(CallError, match="pip install genai-prices"):
        add_list_price(Response("a", usage=Usage(5, 2), model="openai/gpt-4o"))


def test_looking_up_the_price_is_not_part_of_the_latency(tmp_path, monkeypatch):
    def take_an_hour(response):
        monkeypatch.setattr(time, "perf_counter", lambda now=time.perf_counter: now() + 3600)
        return add_list_price(response)

    monkeypatch.setattr(ask, "add_list_price", take_an_hour)
    run(tmp_path, lambda case: Response("a", usage=Usage(5, 2), model="openai/gpt-4o"))
    lines = map(json.loads, next(tmp_path.rglob("*.jsonl")).read_text().splitlines())
    (answer,) = (line["answer"] for line in lines if "answer" in line)
    assert answer["cost_usd"] > 0 and answer["latency_ms"] < 3_600_000


def test_the_usage_of_several_requests_is_stored_and_replayed(tmp_path):
    summed = {"input_tokens": 9, "output_tokens": 2, "cache_read_tokens": 4, "requests": 3}
    live = run(tmp_path, lambda case: Response("a", usage=summed, model="openai/gpt-4o"))
    replayed = run(tmp_path, lambda case: Response("a", usage=summed, model="openai/gpt-4o"), replay=True)
    assert (live.spend.target.tokens, replayed.spend.target.calls, replayed.outcome) == (11, 0, "passed")
