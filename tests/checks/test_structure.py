from types import MappingProxyType

import pytest

from digline.core import IsJson, JsonSchema
from tests.support.verdicts import judged

BOOKING = {"type": "object", "required": ["seats"], "properties": {"seats": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("text", "top_level", "status", "kind"),
    [
        (" {} ", "any", "pass", "object"),
        ("[]", "array", "pass", "array"),
        ("[]", "object", "fail", "array"),
        ("null", "any", "pass", "scalar"),
        pytest.param("9" * 6000, "any", "pass", "scalar", id="huge-integer"),
        ("", "any", "fail", "invalid"),
        ("[1,]", "any", "fail", "invalid"),
        ("[NaN]", "any", "fail", "invalid"),
        ("```json\n{}\n```", "any", "fail", "invalid"),
    ],
)
def test_is_json_tells_what_kind_it_found(text, top_level, status, kind):
    verdict = judged(IsJson(top_level), text)
    assert (verdict.status, verdict.score.metadata) == (status, {"json_kind": kind})


def test_is_json_reads_only_text():
    assert judged(IsJson(), {"a": 1}).status == "error"


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ('{"seats": 2}', "pass"),
        ({"seats": 2}, "pass"),
        ({"seats": True}, "fail"),
        (MappingProxyType({}), "fail"),
        ("[]", "fail"),
        ("two seats", "error"),
        ('{"seats": Infinity}', "error"),
        ({"seats": float("nan")}, "error"),
        ({"seats": b"2"}, "error"),
    ],
)
def test_a_schema_reads_text_and_objects(output, status):
    verdict = judged(JsonSchema(BOOKING), output)
    assert (verdict.status, verdict.score.metadata) == (status, {})


def test_a_tuple_is_an_array():
    assert judged(JsonSchema({"properties": {"a": {"maxItems": 1}}}), {"a": (1, 2)}).status == "fail"


@pytest.mark.parametrize("depth", [*range(400, 405), 100_000])
def test_deep_nesting_is_an_error(depth):
    verdict = judged(JsonSchema({"type": "array", "items": {"$ref": "#"}}), "[" * depth + "]" * depth)
    assert (verdict.status, verdict.reason) == ("error", "the data is nested too deeply to be checked")


def test_is_json_does_not_call_deep_nesting_invalid():
    assert judged(IsJson(), "[" * 100_000 + "]" * 100_000).status != "fail"
