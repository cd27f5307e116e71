"""`Similarity` through pytest: its calls are planned, counted, capped, retried and reused."""

import pytest

from digline.core import EvaluatorInputs, Similarity
from digline.providers.openai import OpenAIEmbedder
from tests.support.embeddings import serve_embeddings
from tests.support.models import stay_on_loopback
from tests.support.server import Reply, Server, in_turn

CASES = '[Case(each, expected="six") for each in "ab"]'
FUNCTION = """
    target = look_up

    async def embed(texts):
        log("judge")
        return Embeddings([[4, 3] if each == "six" else [3, 4] for each in texts], cost_usd=0.25)
"""
CHECK = """
    [[assertions]]
    type = "similarity"
    embedder = "openai/text-embedding-3-small"
    threshold = 0.9
    tolerance = 0.01
"""


def embed(texts):
    return [{"six": [4.000123, 3], "void": [0, 0]}.get(each, [3, 4]) for each in texts]


@pytest.fixture(scope="module")
def _server():
    with Server(None) as server:
        yield server


@pytest.fixture
def server(_server, monkeypatch):
    stay_on_loopback(monkeypatch)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{_server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "no-key-needed")
    _server.handler = serve_embeddings(embed)
    _server.requests.clear()
    return _server


def test_a_function_is_counted_capped_and_reused_until_its_code_changes(project):
    project.suite("Similarity(embed, 0.9, 0.01)", CASES, target=FUNCTION)
    ran = project.promote()
    assert project.entries() == {"a::similarity": ("pass", 0.96), "b::similarity": ("pass", 0.96)}
    assert "2 judge calls planned" in ran.text and "2 judge calls, $0.5000" in ran.text

    project.edit("suite.py", "0.9, 0.01", "0.95, 0.01")
    ran = project.run("--digline-replay")
    assert (ran.status, ran.calls) == (0, []) and "2 replies reused" in ran.text

    project.edit("suite.py", "[3, 4]", "[4, 3]")
    ran = project.run("--digline-replay")
    assert (ran.calls, ran.red) == (["judge"] * 2, ["@run::baseline"]) and "its code changed" in ran.text
    assert len(project.run("--digline-max-calls=3").calls) == 3


def test_a_function_whose_code_cannot_be_watched_is_called_again_in_a_replay(project):
    target = "from unittest.mock import Mock\ntarget = look_up"
    project.suite("Similarity(Mock(return_value=[[1], [1]]), 0.9, 0)", CASES, "", target)
    assert project.run().status == 0
    ran = project.run("--digline-replay")
    assert ran.status == 0 and "replies reused" not in ran.text


def test_a_coordinate_in_toml_is_priced_reused_and_watched(project, server):
    with Server(lambda request: {"answer": "ok"}) as application:
        project.toml(application.url, [{"id": each, "expected": "six"} for each in "ab"], more=CHECK)
        ran = project.promote()
    assert ran.status == 0 and "2 judge calls, $0.000040, 2,000 tokens" in ran.text
    assert server.requests[0].json["input"] == ["ok", "six"]
    assert "4.000123" not in project.runs()[0].read_text()

    assert project.run("--digline-replay").status == 0 and len(server.requests) == 2
    project.edit("suite.toml", "3-small", "3-large")
    ran = project.run("--digline-replay")
    assert (ran.red, len(server.requests)) == (["@run::baseline"], 4)
    assert "from `openai/text-embedding-3-small` to `openai/text-embedding-3-large`" in ran.text

    project.edit("suite.toml", "text-embedding-3-large", "our-own")
    ran = project.run("--digline-replay", "--digline-max-usd=1")
    assert "the embedder `openai/our-own` has no known price" in ran.text


def test_the_object_takes_settings_retries_and_reads_vectors_by_index(server):
    embedder = OpenAIEmbedder("text-embedding-3-small", dimensions=2)
    check, serve = Similarity(embedder, 0.9, 0), server.handler
    busy = in_turn(Reply({"error": {"message": "busy"}}, 429, {"Retry-After": "0"}), None)
    server.handler = lambda request: busy(request) or serve(request)
    assert check(EvaluatorInputs("ok", expected="six"))
    assert [each.json["dimensions"] for each in server.requests] == [2, 2]
    assert embedder.config == {"dimensions": 2}
    assert "for `expected` is all zeros" in check(EvaluatorInputs("ok", expected="void")).reason
    server.handler = lambda request: {"choices": []}
    assert "not a model's reply" in check(EvaluatorInputs("ok", expected="six")).reason
    with pytest.raises(TypeError, match="temperature"):
        OpenAIEmbedder("text-embedding-3-small", temperature=0)
