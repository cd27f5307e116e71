"""The real model that these tests call. It may be too small to answer or judge well."""

import os
from dataclasses import dataclass

import pytest

HOW = (
    "Set DIGLINE_LIVE_BASE_URL to the root (without /v1) of a server that speaks the OpenAI and Anthropic "
    "protocols, DIGLINE_LIVE_MODEL to its model, and DIGLINE_LIVE_API_KEY if it checks a key."
)


@dataclass(frozen=True)
class Live:
    provider: str
    model: str
    key_variable: str
    checks_key: bool


def required(name):
    if not (value := os.environ.get(name, "").strip()):
        pytest.fail(f"{name} is not set. {HOW}", pytrace=False)
    return value


@pytest.fixture(params=["openai", "anthropic"])
def live(request, monkeypatch):
    """Points one SDK at the server. The developer's own keys are dropped, so none is sent there."""
    root, model = required("DIGLINE_LIVE_BASE_URL").rstrip("/"), required("DIGLINE_LIVE_MODEL")
    key = os.environ.get("DIGLINE_LIVE_API_KEY", "").strip()
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name == "DIGLINE_ENV":
            monkeypatch.delenv(name)
    prefix = request.param.upper()
    monkeypatch.setenv(f"{prefix}_BASE_URL", f"{root}/v1" if request.param == "openai" else root)
    monkeypatch.setenv(f"{prefix}_API_KEY", key or "no-key-needed")
    return Live(request.param, model, f"{prefix}_API_KEY", bool(key))
