import re

import jsonschema
import pytest

from digline.core import JsonSchema, Refusal
from tests.support.verdicts import judged

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"
BOOKING = {"type": "object", "required": ["seats"], "properties": {"seats": {"type": "integer"}}}
RUNAWAY, BAIT = "^(a|aa)+$", "a" * 80 + "!"


def test_a_violation_names_the_place_and_the_rule_but_not_the_value():
    reason = judged(JsonSchema(BOOKING), {"seats": "kim@example.org"}).reason
    assert reason == '`$.seats` breaks the rule `type`: "integer"'


def test_the_declared_draft_is_used():
    check = JsonSchema({"$schema": DRAFT_7, "items": [{"type": "string"}]})
    assert [judged(check, text).status for text in ('["a", 1]', "[1]")] == ["pass", "fail"]


def test_unicode_classes_work_in_patterns():
    check = JsonSchema({"patternProperties": {r"^\p{L}+$": True}, "additionalProperties": False})
    assert [judged(check, output).status for output in ({"π": 1}, {"3": 1})] == ["pass", "fail"]


def test_annotations_and_extensions_are_left_alone():
    schema = {**BOOKING, "title": "t", "example": {}, "x-type": 1, "nullable": True}
    assert judged(JsonSchema({**schema, "properties": {"requird": {"const": 1}}}), {"seats": 1}).passed


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({}, "accepts every output"),
        ({"title": "x", "format": "email"}, "accepts every output"),
        ({"properties": {"a": {}}, "required": []}, "accepts every output"),
        ({"anyOf": [{"type": "null"}, True]}, "accepts every output"),
        ({"type": "text"}, "not a valid JSON Schema at `$.type`"),
        ({"type": "array", "items": {"minlength": 1}}, "Did you mean `minLength`?"),
        ({"$ref": "#/parts/a", "parts": {"a": {"tpye": "null"}}}, "Did you mean `type`?"),
        ({"type": "object", "dependencies": {"a": ["b"]}}, "its draft ignores"),
        ({"items": {"$ref": "#/$defs/gone"}}, "`#/$defs/gone`, which is not in it"),
        ({"$ref": "other.json"}, "Nothing is fetched"),
        ({"$ref": "#/required", "required": ["a"]}, "not a valid JSON Schema"),
        ({"$ref": "#"}, "refers to itself"),
        ({"$schema": "draft-99", "type": "null"}, "unknown draft"),
        ({"pattern": "("}, "not a regular expression"),
        ({"patternProperties": {"[": False}}, "not a regular expression"),
        ({"const": float("nan")}, "not a JSON number"),
        ('{"type": "null"}', "takes a table"),
    ],
)
def test_a_schema_that_would_check_less_than_it_says_is_refused(schema, cause):
    with pytest.raises(Refusal, match=re.escape(cause)) as caught:
        JsonSchema(schema)
    assert caught.value.problems[0].key == "schema"


def test_a_reference_to_a_file_is_not_followed(tmp_path):
    (tmp_path / "part.json").write_text('{"type": "null"}')
    with pytest.raises(Refusal, match="Nothing is fetched"):
        JsonSchema({"$ref": (tmp_path / "part.json").as_uri()})


@pytest.mark.parametrize(
    ("schema", "output"),
    [
        ({"properties": {"a": {"pattern": RUNAWAY}}}, {"a": BAIT}),
        ({"patternProperties": {RUNAWAY: False}}, {BAIT: 1}),
        ({"additionalProperties": False, "patternProperties": {RUNAWAY: True}}, {BAIT: 1}),
        ({"unevaluatedProperties": False, "patternProperties": {RUNAWAY: True}}, {BAIT: 1}),
        ({"$schema": DRAFT_2020, "properties": {"a": {"$ref": "#"}}, "pattern": RUNAWAY}, {"a": BAIT}),
        ({"properties": {"a": {"$schema": DRAFT_7, "pattern": RUNAWAY}}}, {"a": BAIT}),
    ],
)
def test_a_runaway_pattern_in_a_schema_is_an_error(monkeypatch, schema, output):
    monkeypatch.setattr("digline.checks.text._TIMEOUT_SECONDS", 0.02)
    verdict = judged(JsonSchema(schema), output)
    assert verdict.status == "error"
    assert "was stopped" in verdict.reason


def test_the_library_is_left_as_it_was():
    assert judged(JsonSchema({"pattern": r"\p{L}"}), '"a"').passed
    with pytest.raises(re.error):
        jsonschema.Draft202012Validator({"pattern": r"\p{L}"}).is_valid("a")
