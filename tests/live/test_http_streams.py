"""An HTTP target that streams from a real model. Nothing here depends on what the model says."""

import json
import os

import pytest

SUITE = """
[suite]
tenant = "corner-bakery"
environment = "live"
name = "streams"
cases = "cases.json"
concurrency = 16

[target]
type = "http"
url = "${{DIGLINE_LIVE_BASE_URL}}/v1/{path}"
timeout = 300
format = "{format}"
pricing = {{ input_per_mtok = 1, output_per_mtok = 3, cache_read_per_mtok = 1, cache_write_per_mtok = 1 }}

[target.headers]
Authorization = "Bearer ${{DIGLINE_KEY}}"
x-api-key = "${{DIGLINE_KEY}}"
anthropic-version = "2023-06-01"

[target.body]
model = "{model}"
messages = [{{ role = "user", content = "case.vars.question" }}]
max_tokens = 8
stream = true
{more}

[[assertions]]
type = "latency_budget"
measure = "first_token"
max_ms = 300000
tolerance = 0.4
"""
PROTOCOLS = {
    "openai": {"path": "chat/completions", "more": "stream_options = { include_usage = true }"},
    "anthropic": {"path": "messages", "more": ""},
}
CASES = [{"id": str(n), "vars": {"question": "Describe" + " bread" * n + "."}} for n in range(1, 17)]


def test_sixteen_streams_at_once_each_get_their_own_counts(pytester, live, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("DIGLINE_KEY", os.environ[live.key_variable])
    monkeypatch.setenv("DIGLINE_LIVE_BASE_URL", os.environ["DIGLINE_LIVE_BASE_URL"].rstrip("/"))
    suite = SUITE.format(format=live.provider, model=live.model, **PROTOCOLS[live.provider])
    (pytester.path / "suite.toml").write_text(suite)
    (pytester.path / "cases.json").write_text(json.dumps(CASES))

    result = pytester.runpytest_subprocess("-p", "digline")
    result.assert_outcomes(passed=16, skipped=1)
    result.stdout.fnmatch_lines(["*up to 256 in flight (auto)*"])

    (run,) = pytester.path.glob(".digline/*/runs/**/*.jsonl")
    records = map(json.loads, run.read_text("utf-8").splitlines())
    answers = sorted((each["answer"] for each in records if "answer" in each), key=lambda a: int(a["case"]))
    prompts = []
    for answer in answers:
        usage = answer["usage"]
        prompts.append(sum(usage.get(f"{part}_tokens", 0) for part in ("input", "cache_read", "cache_write")))
        assert answer["output"].strip()
        assert 0 < usage["output_tokens"] <= 8
        assert answer["cost_usd"] == pytest.approx((prompts[-1] + 3 * usage["output_tokens"]) / 1e6)
        assert 0 < answer["first_token_ms"] < answer["latency_ms"]
    # Each question is one word longer than the last, so a count given to the wrong case breaks the order.
    assert prompts == sorted(set(prompts))
    assert len(prompts) == 16
