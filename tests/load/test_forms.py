import re
from dataclasses import dataclass

import pytest

from digline.core import Contains, Regex
from digline.load import forms
from digline.load.forms import CHECK_TYPES
from digline.providers.anthropic import AnthropicClaimJudge, AnthropicJudge
from tests.support.suite_files import CASES, CHECK

LIMITS = "threshold = 0.5, tolerance = 0.1"
JUDGE = f'judge = "anthropic/claude-haiku-4-5", {LIMITS}'
COUNTING = f'over = "first", {LIMITS}'
WRITTEN = {
    "equals": "",
    "contains": 'needle = "a"',
    "not_contains": 'needle = "a"',
    "affix": 'affix = "a", at = "end"',
    "is_json": 'top_level = "object"',
    "json_schema": 'schema = { type = "object" }',
    "length": 'maximum = 9, unit = "words"',
    "levenshtein": "",
    "number": "abs_tol = 0.5, rel_tol = 0.01",
    "contains_expected": "case_sensitive = false",
    "regex": "pattern = '\\d'",
    "llm_rubric": f'rubric = "Kind?", {JUDGE}',
    "faithfulness": JUDGE,
    "pii_absent": "",
    "tools_called": 'expected = ["find"]',
    "tool_called_with": 'tool = "find", arguments = { pier = 4 }, match = "subset"',
    "cost_budget": "max_usd = 0.1, tolerance = 0.1",
    "latency_budget": "max_ms = 900, tolerance = 0.1",
    "repeated": 'samples = 3, min_agreement = "2/3", inner = { type = "equals" }',
    **dict.fromkeys(["precision", "recall", "accuracy", "f1"], COUNTING),
}
FIRST = CHECK + 'name = "first"\n'
LABELLED = [{**CASES[0], "id": label, "label": label, "group": "piers"} for label in ("positive", "negative")]


def entry(token, keys=""):
    """Takes the keys on one line, as an inline table has them."""
    lines = re.sub(r", (?![^{]*})", "\n", keys)
    return f'[[assertions]]\ntype = "{token}"\n{lines}\n'


@pytest.mark.parametrize("token", WRITTEN)
def test_each_type_builds_its_class(project, token):
    suite = project.load(checks=FIRST + entry(token, WRITTEN[token]), cases=LABELLED).suite
    assert type([*suite.assertions, *suite.run_assertions][-1]) is CHECK_TYPES[token]


def test_checks_keep_their_order_and_aggregates_land_apart(project):
    written = (
        entry("f1", f"{COUNTING}, by_group = true") + entry("regex", 'pattern = "^P", name = "upper"') + FIRST
    )
    loaded = project.load(checks=written, cases=LABELLED)
    assert loaded.suite.assertions == (Regex("^P", name="upper"), Contains("pier", name="first"))
    assert [(each.name, each.by_group) for each in loaded.suite.run_assertions] == [("f1", True)]
    assert loaded.check_lines == (17, 21, 11)


def test_a_new_check_needs_only_its_entry_in_the_catalogue(project, monkeypatch):
    @dataclass(frozen=True)
    class Shouts(Contains):
        pass

    monkeypatch.setattr(forms, "CHECK_TYPES", {**CHECK_TYPES, "shouts": Shouts})
    assert project.load(checks=entry("shouts", 'needle = "!"')).suite.assertions == (Shouts("!"),)


def test_one_coordinate_gives_each_check_its_kind_of_judge(project):
    rubric = entry("llm_rubric", WRITTEN["llm_rubric"])
    first, claims, second = project.load(
        checks=rubric + entry("faithfulness", JUDGE) + rubric
    ).suite.assertions
    assert (type(first.judge), type(claims.judge)) == (AnthropicJudge, AnthropicClaimJudge)
    assert first.judge is second.judge
    assert first.judge.config == AnthropicJudge(model="claude-haiku-4-5").config


def test_the_model_half_of_a_coordinate_arrives_whole(project):
    model = "arn:aws:bedrock:eu-west-1:1:application-inference-profile/ferry/1"
    [check] = project.load(
        checks=entry("faithfulness", f'judge = "bedrock/{model}", {LIMITS}')
    ).suite.assertions
    assert check.judge.model == model


@pytest.mark.parametrize(
    ("token", "keys", "words"),
    [
        ("contains", 'needle = "a", treshold = 1', "has no key `treshold`. Did you mean `threshold`?"),
        ("recall", f'{COUNTING}, group = "piers"', "has no key `group`. Did you mean `by_group`?"),
        ("contains", "", "`contains` needs `needle`"),
        ("contians", "", "Did you mean `contains`?"),
        ("contains", 'needle = "a", case_sensitive = "false"', "`case_sensitive` takes true or false"),
        ("cost_budget", 'max_usd = "0.02", tolerance = 0', "`max_usd` takes a number"),
        ("cost_budget", "max_usd = inf, tolerance = 0", "`max_usd` holds an infinite number"),
        ("levenshtein", "threshold = 1.5", "`threshold` takes a number above 0 and at most 1"),
        ("tools_called", 'expected = "find"', "`expected` takes a list"),
        ("tool_called_with", 'tool = "a", arguments = { on = 2031-01-05 }', "`on` holds a date or time"),
        ("recall", f'over = "frist", {LIMITS}', "Did you mean `first`?"),
        (
            "repeated",
            'samples = 2, min_agreement = 1, inner = { type = "equals", nmae = "" }',
            "mean `name`?",
        ),
        ("repeated", 'samples = 2, min_agreement = 1, inner = "equals"', "a check is a table"),
        ("faithfulness", f'judge = "claude-haiku-4-5", {LIMITS}', "provider/model"),
        ("faithfulness", f'judge = "antropic/x", {LIMITS}', "`anthropic`"),
        ("faithfulness", f'{JUDGE}, api_key = "k"', "from the environment"),
        ("faithfulness", f"{JUDGE}, temperature = 0", "write a suite.py"),
        ("faithfulness", f'judge = {{ model = "x", max_tokens = 9 }}, {LIMITS}', "write a suite.py"),
        ("from_autoevals", LIMITS, "needs a suite.py"),
        ("checks.Polite", "", "needs a suite.py"),
        ("pii_absent", 'patterns = ["x"]', "write a suite.py"),
    ],
)
def test_a_mistake_names_the_entry_the_key_and_the_fix(project, token, keys, words):
    [line] = project.refusal(checks=FIRST + entry(token, keys), cases=LABELLED).splitlines()
    assert re.match(r"suite.toml:\d+: \[\[assertions]] #2: ", line)
    assert words in line


def test_an_aggregate_over_two_checks_asks_for_a_name(project):
    assert "a `name` of its own" in project.refusal(checks=FIRST * 2 + entry("f1", COUNTING), cases=LABELLED)


def test_a_mistake_in_a_wrapped_check_has_its_own_line(project):
    inner = '[assertions.inner]\ntype = "contains"\nneedle = 4'
    message = project.refusal(checks=entry("repeated", "samples = 2, min_agreement = 1") + inner)
    assert message.startswith("suite.toml:17: [[assertions]] #1: `needle` takes")


def test_a_check_without_a_type_lists_the_types(project):
    assert "`levenshtein`" in project.refusal(checks='[[assertions]]\nneedle = "a"')
