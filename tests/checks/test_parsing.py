from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest

from digline.checks.parsing import explain_broken_json, parse_inputs
from digline.core import (
    STRUCTURED_ONLY,
    Contains,
    ContainsExpected,
    Equals,
    EvaluatorInputs,
    Fields,
    IsJson,
    JsonSchema,
    Levenshtein,
    LlmRubric,
    Repeated,
    Selection,
    Verdict,
    check,
)
from tests.support.verdicts import ScriptedJudge

JSON = '{"selected": ["a"]}'
FENCED = f"```json\n{JSON}\n```"


@check(accepts=STRUCTURED_ONLY)
def same(inputs):
    return inputs.output == inputs.expected


READERS = [
    Equals(),
    Fields(),
    IsJson("object"),
    JsonSchema({"type": "object"}),
    Selection("includes"),
    Repeated(Equals(), 2, 1),
    same,
]


def parsed(check, output, expected=JSON):
    inputs = parse_inputs(
        check, EvaluatorInputs(output, expected=expected, metadata={"case": {"required": ["a"]}})
    )
    return inputs if isinstance(inputs, Verdict) else check(inputs)


@pytest.mark.parametrize(
    "answer",
    [
        JSON,
        FENCED,
        f" ```JSON \r\n{JSON}\r\n```\n",
        f"```\n{JSON}\n````",
        f"```json{JSON}```",
        f"~~~\n{JSON}\n~~~",
    ],
)
def test_json_is_read_with_or_without_a_fence(answer):
    assert [each.name for each in READERS if not parsed(each, answer)] == []


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Sorry.",
        "42",
        "null",
        "```",
        JSON[:-1],
        FENCED[:-3],
        f"Here: {FENCED}",
        f"{FENCED}\n{FENCED}",
        "[NaN]",
        '{"selected": ["b"], "selected": ["a"]}',
        '{"selected": ["a"], "more": [{"a": 1, "a": 1}]}',
    ],
)
def test_an_answer_with_no_structure_fails(answer):
    for verdict in (parsed(each, answer) for each in READERS):
        assert (verdict.status, verdict.score.score) == ("fail", 0)
        assert "`parse" not in verdict.reason


def test_a_fence_inside_a_string_is_data():
    assert parsed(Equals(), '```\n{"code": "```"}\n```', {"code": "```"})


@pytest.mark.parametrize("check", [Equals(), Fields(), JsonSchema({"type": "array"}), same])
@pytest.mark.parametrize("answer", ["```\n[1, 2]\n```", [1, 2]])
@pytest.mark.parametrize("expected", ["[1,2]", [1, 2]])
def test_a_list_is_structure(check, answer, expected):
    assert parsed(check, answer, expected)
    assert parsed(check, JSON, expected).status == "fail"


def test_an_empty_list_is_an_answer():
    assert (parsed(Equals(), "[]", "[]").status, parsed(Equals(), "[]", "[1]").status) == ("pass", "fail")


def test_text_checks_and_judges_see_the_text():
    judge = ScriptedJudge(1.0)
    assert parsed(Contains("```json"), FENCED)
    assert parsed(Levenshtein(threshold=1), JSON)
    assert parsed(Equals(), "Sorry.", "Sorry.")
    assert parsed(check(lambda inputs: inputs.output == FENCED, name="any_kind"), FENCED)
    assert parsed(LlmRubric("Is right", judge, 1, 0), FENCED)
    assert FENCED in judge.prompts[0]


def test_a_text_check_gets_a_list_from_a_cell():
    assert parsed(ContainsExpected(), "We sail to Oslo.", '["Kiel", "Oslo"]')


def test_a_useless_expected_is_an_error_whatever_the_answer():
    assert parsed(Fields(), "Sorry.", {}).status == "error"


def test_deep_nesting_is_an_error():
    assert parsed(Fields(), "[" * 500_000).status == "error"


@pytest.mark.parametrize(
    ("check", "output", "expected"),
    [
        (Equals(), JSON, {"a": 1}),
        (Equals(), "[1]", [1]),
        (Equals(), {"a": 1}, JSON),
        (Equals(), [1], [1]),
        (Fields(), JSON, {"a": 1}),
        (Fields(), {"a": 1}, JSON),
        (JsonSchema({"type": "object"}), FENCED, None),
        (Selection("includes"), FENCED, None),
        (same, JSON, None),
    ],
)
def test_without_parse_the_error_names_it(check, output, expected):
    verdict = check(EvaluatorInputs(output, expected=expected))
    assert (verdict.status, '`parse = "json"`' in verdict.reason) == ("error", True)


@pytest.mark.parametrize(
    "expected", ["{'a': 1}", " [1,", '{"a": 1, "a": 2}', "[NaN]", f"[{'9' * 6000}]"], ids=range(5)
)
def test_a_broken_expected_is_explained(expected):
    assert explain_broken_json(expected)


def test_a_repeated_key_is_named_unless_redacted():
    twice = '{"iban": 1, "iban": 2}'
    assert explain_broken_json(twice) == "an object has the key `iban` twice. Remove one of the two."
    assert "iban" not in explain_broken_json(twice, redacted=True)
    assert "the key `iban` twice" in parsed(Fields(), twice).reason


@pytest.mark.parametrize("answer", ['{"selected":["a"]}', FENCED])
def test_json_that_is_compared_as_text_gets_advice(answer):
    assert '`parse = "json"`' in Equals()(EvaluatorInputs(answer, expected=JSON)).reason
    verdict = parsed(Equals(), answer, "a")
    assert (verdict.status, "write `expected` as the whole JSON" in verdict.reason) == ("fail", True)


class Payment(pydantic.BaseModel):
    amounts: list[Decimal]
    made: datetime


@pytest.mark.parametrize("check", [Equals(), Fields()])
@pytest.mark.parametrize("as_model", [True, False])
def test_a_decimal_or_a_time_matches_any_spelling_of_its_value(check, as_model):
    paid = Payment(amounts=[Decimal("12.50")], made=datetime(2024, 1, 2, 3, tzinfo=UTC))
    expected, own = paid if as_model else dict(paid), paid.model_dump_json()
    for answer in (own, own.replace("Z", "+00:00"), own.replace('"12.50"', "12.5")):
        assert parsed(check, answer, expected).status == "pass"
    for answer in (own.replace("12.50", "12.51"), own.replace("Z", "+01:00"), own.replace("12.50", "sNaN")):
        assert parsed(check, answer, expected).status == "fail"
