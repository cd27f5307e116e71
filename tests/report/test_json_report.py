import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from digline.gate.rows import Row
from digline.report import SUFFIXES, render
from tests.support.comparisons import HOSTILE, comparison, ferry_desk, hostile, row, triage

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "reports.md"


def parsed(*comparisons, redact=False):
    return json.loads(render(comparisons, ".json", redact=redact))


def test_a_row_holds_both_scores_and_its_limits():
    (suite,) = parsed(ferry_desk())["suites"]
    dogs = next(each for each in suite["rows"] if (each["case"], each["check"]) == ("dogs", "helpful"))
    low, high = dogs.pop("interval")
    assert low < 0.4 - 0.9 < high
    assert dogs == {
        "case": "dogs",
        "check": "helpful",
        "outcome": "failed",
        "change": "worse",
        "accepted": False,
        "why": "scored 0.40, under the threshold of 0.70",
        "details": [],
        "status": "fail",
        "score": 0.4,
        "baseline_status": "pass",
        "baseline_score": 0.9,
        "threshold": 0.7,
        "tolerance": 0.05,
        "reason": "It invents a fee.",
        "samples": [0.8, 0.1, 0.3],
        "baseline_samples": [],
        "errored_samples": 1,
        "measured": [],
        "metadata": {},
        "entry_answer": None,
        "shown_answer": 1,
        "expected_calls": None,
        "movers": [],
    }
    assert suite["outcomes"] == {"passed": 5, "failed": 2, "error": 1, "xfail": 1, "skipped": 0}
    assert suite["cases"]["dogs"]["baseline_answer"] == "Dogs travel free on deck."
    assert suite["spend"]["judges"] == {
        "calls": 9,
        "usd": 0.006,
        "tokens": 0,
        "unpriced": 0,
        "retries": 0,
        "unfinished": 0,
        "reused": 2,
        "failed": 0,
    }


def test_the_verdict_is_that_of_the_worst_suite():
    green = comparison(row("a", 0.9, 0.9))
    report = parsed(green, triage())
    assert (report["format"], report["verdict"]) == (1, "failed")
    assert [suite["verdict"] for suite in report["suites"]] == ["passed", "failed"]
    assert parsed(green, triage(), ferry_desk())["verdict"] == "error"


def test_a_run_that_judged_nothing_has_not_passed():
    assert parsed() == {"format": 1, "verdict": "skipped", "suites": [], "side_by_side": []}
    assert parsed(comparison(Row("a", "helpful", "skipped", "skipped")))["verdict"] == "skipped"


def test_any_text_comes_back_as_it_was():
    (suite,) = parsed(hostile())["suites"]
    assert suite["cases"][HOSTILE]["input"] == suite["rows"][0]["reason"] == HOSTILE


def test_numbers_that_json_lacks_become_null():
    odd = replace(row("a", 0.9, 0.9, metadata={"ratio": float("nan")}), interval=(float("-inf"), 0.5))
    (written,) = parsed(comparison(odd))["suites"][0]["rows"]
    assert (written["metadata"], written["interval"]) == ({"ratio": None}, [None, 0.5])


def test_an_aggregate_has_a_threshold_and_a_drift_row_has_none():
    drift = replace(row("a", 0.9, 0.9), case="@run", name="drift[helpful]")
    rows = [each for suite in parsed(triage(), comparison(drift))["suites"] for each in suite["rows"]]
    limits = {each["check"]: each["threshold"] for each in rows if each["case"] is None}
    assert limits == {"precision": 0.6, "recall": 0.6, "baseline": None, "drift[helpful]": None}


def keys_of(value):
    if isinstance(value, list):
        return set().union(*map(keys_of, value))
    if not isinstance(value, dict):
        return set()
    inner = [
        list(each.values()) if key == "cases" and "rows" in value else each for key, each in value.items()
    ]
    users_own = [value.get("metadata"), value.get("config")]
    return set(value) | keys_of([each for each in inner if each not in users_own])


def test_the_manual_names_every_key():
    named = set(re.findall(r"`(\w+)`", MANUAL.read_text(encoding="utf-8")))
    keys = keys_of(parsed(ferry_desk(), triage()))
    assert {"passages", "movers", "within_noise"} <= keys <= named


@pytest.mark.parametrize("suffix", SUFFIXES)
class TestEveryFormat:
    def test_encodes_as_utf8_without_control_codes(self, suffix):
        assert not re.search(rb"[\x00-\x08\x0b-\x1f]", render([hostile()], suffix, redact=False).encode())

    def test_redaction_withholds_inputs_answers_reasons_and_prompts(self, suffix):
        private = ["spaniel", "Dogs travel", "invents a fee", "tariff", "find_sailing"]
        shown, redacted = (render([ferry_desk()], suffix, redact=redact) for redact in (False, True))
        assert [text for text in private if text in shown] == private
        assert [text for text in private if text in redacted] == []
        assert "SECRET" not in redacted
        assert "dogs" in redacted

    def test_only_html_shows_tool_arguments(self, suffix):
        assert ("SECRET" in render([ferry_desk()], suffix, redact=False)) == (suffix == ".html")


def test_an_unknown_suffix_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"`\.pdf`. Choose from `\.html`, `\.md`, `\.json`"):
        render([], ".pdf", redact=False)


def test_only_html_imports_jinja():
    script = (
        "import sys; from digline.report import render\n"
        "for suffix in ('.md', '.json', '.html'):\n"
        "    render([], suffix, redact=False); print('jinja2' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == ["False", "False", "True"]
