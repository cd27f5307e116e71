"""pydantic-ai's own usage objects and streams, with no `trace`."""

import json

import genai_prices
import pytest
from pydantic_ai.usage import RequestUsage, RunUsage

from digline import Response
from digline.core import Usage
from digline.run.response import add_list_price
from tests.support.models import ModelServer, Says

SUITE = """
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

from digline import *

async def words(messages, info):
    for word in ("At ", "nine."):
        yield word

billed, streaming = Agent("openai-chat:gpt-4o"), Agent(FunctionModel(stream_function=words))

async def target(case):
    if case.id == "billed":
        result = await billed.run("When?")
        yield Response(result.output, usage=result.usage, model="openai/gpt-4o")
        return
    async with streaming.run_stream("When?") as result:
        async for piece in result.stream_text(delta=True, debounce_by=None):
            yield piece
        yield Response(None, usage=result.usage, model="openai/gpt-4o")

cases = [Case("billed"), Case("streamed", assertions=[LatencyBudget(60_000, 0.1, measure="first_token")])]
suite = Suite("acme", "dev", "desk", [Contains("At nine."), CostBudget(1, 0.1)], cases, samples=1)
"""


def list_price(model, **counts):
    return float(genai_prices.calc_price(genai_prices.Usage(**counts), model).total_price)


def test_a_real_agent_is_streamed_and_billed_as_the_server_said(project, monkeypatch):
    project.write("suite.py", SUITE)
    with ModelServer(lambda asked: Says("At nine.", fresh=200, output=40, cache_read=600)) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        ran = project.spawn("--digline-max-usd=1")
    assert (ran.status, ran.red) == (0, []), ran.text
    lines = map(json.loads, project.runs()[-1].read_text().splitlines())
    answers = {line["answer"]["case"]: line["answer"] for line in lines if "answer" in line}
    assert Usage(**answers["billed"]["usage"]) == Usage(200, 40, 600)
    expected = list_price("gpt-4o", input_tokens=800, output_tokens=40, cache_read_tokens=600)
    assert answers["billed"]["cost_usd"] == pytest.approx(expected)
    assert answers["streamed"]["output"] == "At nine."


@pytest.mark.parametrize("kind", [RequestUsage, RunUsage])
def test_cached_tokens_are_counted_once(kind):
    usage = kind(input_tokens=900, output_tokens=40, cache_read_tokens=600, cache_write_tokens=100)
    assert Response("a", usage=usage).usage == Usage(200, 40, 600, 100)


def test_many_short_requests_are_not_priced_as_one_long_prompt():
    model, counts = "gpt-5.6-sol", {"input_tokens": 300_000, "output_tokens": 3000}
    response = add_list_price(Response("a", usage=RunUsage(requests=3, **counts), model=f"openai/{model}"))
    assert response.cost_usd == pytest.approx(3 * list_price(model, input_tokens=100_000, output_tokens=1000))
    assert response.cost_usd < list_price(model, **counts)


@pytest.mark.parametrize("counts", [{}, {"input_tokens": 9, "output_tokens": 2, "unmeasured_requests": 1}])
def test_a_run_that_was_not_counted_whole_has_no_cost(counts):
    response = add_list_price(Response("a", usage=RunUsage(requests=2, **counts), model="openai/gpt-4o"))
    assert (response.usage, response.cost_usd) == (None, None)
