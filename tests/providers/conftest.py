"""Every test here has the SDKs pointed at a loopback server, with dummy keys and no other credentials."""

from functools import partial

import pytest

from digline.providers.registry import find_provider
from digline.run import Case
from tests.support.models import ModelServer
from tests.targets.fixtures import isolated, prompt, waits  # noqa: F401

PROTOCOLS = {
    "anthropic": ("anthropic", {"model": "claude-haiku-4-5"}),
    "chat": ("openai", {"model": "gpt-5.6-sol"}),
    "responses": ("openai", {"model": "gpt-5.6-sol", "api": "responses"}),
    "bedrock": ("bedrock", {"model": "global.anthropic.claude-haiku-4-5-20251001-v1:0"}),
}


@pytest.fixture(scope="session")
def _server():
    """One for all, since each new endpoint costs a new SDK client."""
    with ModelServer() as server:
        yield server


@pytest.fixture(autouse=True)
def models(_server, isolated, monkeypatch, tmp_path_factory):  # noqa: F811
    for name, value in _server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path_factory.getbasetemp() / "no-profiles"))
    _server.script = lambda asked: "At nine."
    _server.asked.clear()
    _server.requests.clear()
    return _server


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def target(protocol, prompt):  # noqa: F811
    name, settings = PROTOCOLS[protocol]
    return partial(find_provider(name).target, prompt_file=prompt, **settings)


@pytest.fixture
def judge(protocol):
    name, settings = PROTOCOLS[protocol]
    return partial(find_provider(name).judge, **settings)


@pytest.fixture
def claim_judge(protocol):
    name, settings = PROTOCOLS[protocol]
    return partial(find_provider(name).claim_judge, **settings)


@pytest.fixture
def case():
    return Case("ferry", {"question": "When does the ferry leave?"})
