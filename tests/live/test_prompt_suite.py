"""A prompt suite against a real model. Nothing here depends on what the model says."""

import json
from dataclasses import dataclass

import pytest

SUITE = """
[suite]
tenant = "corner-bakery"
environment = "live"
name = "labels"
cases = "cases.json"
concurrency = 2
timeout = 40  # A small judge can ramble for minutes, and TOML cannot cap its tokens.

[target]
type = "provider"
provider = "{coordinate}"
prompt_file = "prompt.txt"
max_tokens = {max_tokens}
temperature = 0
pricing = {{ input_per_mtok = 10, output_per_mtok = 1 }}

[[assertions]]
type = "cost_budget"
max_usd = 0.002
tolerance = 0.1

[[assertions]]
type = "llm_rubric"
name = "tempting"
rubric = "The label makes the item sound good to eat."
judge = "{coordinate}"
threshold = 0.5
tolerance = 0.5
"""
CASES = [
    {"id": "rye", "vars": {"item": "a rye loaf"}},
    {"id": "bun", "vars": {"item": "a cardamom bun"}, "without": ["tempting"]},
]
PROMPT = "Write a shelf label of one sentence for {item}.\n"
# Over 200 tokens for any tokenizer, which is over the budget whatever the answer.
LONGER_PROMPT = PROMPT + "Mention the oven.\n" + "Keep it warm, plain and honest. " * 40 + "\n"


@dataclass
class Run:
    result: pytest.RunResult
    suite: dict

    def row(self, case, check):
        (row,) = (row for row in self.suite["rows"] if (row["case"], row["check"]) == (case, check))
        return row


@pytest.fixture
def run(pytester, live, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (pytester.path / "cases.json").write_text(json.dumps(CASES))

    def run(*arguments, prompt=PROMPT, max_tokens=24):
        suite = SUITE.format(coordinate=f"{live.provider}/{live.model}", max_tokens=max_tokens)
        (pytester.path / "suite.toml").write_text(suite)
        (pytester.path / "prompt.txt").write_text(prompt)
        result = pytester.runpytest_subprocess("-p", "digline", "--digline-report=report.json", *arguments)
        return Run(result, json.loads((pytester.path / "report.json").read_text("utf-8"))["suites"][0])

    return run


def assert_graded_or_explained(row):
    if row["status"] == "error":
        assert (row["outcome"], row["score"]) == ("error", None)
        assert "judge" in row["reason"]
    else:
        assert 0 <= row["score"] <= 1
        assert row["reason"]


def test_an_edited_prompt_is_shown_beside_the_cost_that_it_raised(run, pytester):
    first = run()
    spent = first.suite["spend"]
    assert (spent["target"]["calls"], spent["target"]["unpriced"], spent["judges"]["calls"]) == (2, 0, 1)
    assert spent["target"]["tokens"] > 0
    costs = [first.row(case, "cost_budget")["measured"][0] for case in ("rye", "bun")]
    assert all(0 < cost < 0.002 for cost in costs)
    assert sum(costs) == pytest.approx(spent["target"]["usd"])
    assert all(case["answers"][0]["text"].strip() for case in first.suite["cases"].values())
    assert_graded_or_explained(first.row("rye", "tempting"))

    promoted = run("--digline-promote", "--digline-replay")
    assert promoted.suite["spend"]["target"]["calls"] == 0
    baseline = json.loads((pytester.path / ".digline/corner-bakery/baselines/labels/live.json").read_bytes())
    stored = {entry["check"] for entry in baseline["cases"]["rye"]["entries"]}
    was_judged = promoted.row("rye", "tempting")["status"] != "error"
    assert stored == ({"cost_budget", "tempting"} if was_judged else {"cost_budget"})

    edited = run("-k", "not tempting and not total_cost", prompt=LONGER_PROMPT)
    edited.result.assert_outcomes(failed=2, passed=1)
    edited.result.stdout.fnmatch_lines(["*over the cap of $0.002*", "*+Mention the oven.*"])
    assert [each["name"] for each in edited.suite["differences"]] == ["prompt.txt"]
    assert edited.suite["spend"]["judges"]["calls"] == 0


def test_an_answer_cut_off_at_the_cap_says_so(run):
    cut = run("-k", "bun", max_tokens=2)
    assert cut.suite["cases"]["bun"]["answers"][0]["finish"] == "length"


def test_a_wrong_key_makes_every_row_an_error_and_is_never_shown(run, live, monkeypatch):
    if not live.checks_key:
        pytest.skip("without DIGLINE_LIVE_API_KEY, the server is taken to check no key")
    monkeypatch.setenv(live.key_variable, "not-the-right-key")
    refused = run()
    refused.result.assert_outcomes(errors=3, skipped=1)
    refused.result.stdout.fnmatch_lines(["*401*"])
    assert "not-the-right-key" not in refused.result.stdout.str() + json.dumps(refused.suite)
