"""Recognises a JSON Schema that no value can break. When in doubt, it says that one can."""

from collections.abc import Container, Mapping
from typing import Any

_HOLD_SCHEMAS = {
    "allOf", "items", "prefixItems", "additionalProperties", "propertyNames",
    "unevaluatedItems", "unevaluatedProperties",
}  # fmt: skip
_HOLD_TABLES = {"properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies"}
_IDLE_WHEN_EMPTY = {"required", "uniqueItems", "minLength", "minItems", "minProperties", "pattern"}


def accepts_everything(schema: Any, rules: Container[str]) -> bool:
    """`rules` are the keywords that the schema's draft acts on. A list stands for all of its schemas."""
    if isinstance(schema, list):
        return all(accepts_everything(each, rules) for each in schema)
    if not isinstance(schema, Mapping):
        return schema is True
    return all(_is_idle(keyword, schema, rules) for keyword in schema if keyword in rules)


def _is_idle(keyword: str, schema: Mapping[str, Any], rules: Container[str]) -> bool:
    value = schema[keyword]
    if keyword in _HOLD_SCHEMAS:
        return accepts_everything(value, rules)
    if keyword in _HOLD_TABLES:
        return accepts_everything(list(value.values()), rules)
    if keyword in _IDLE_WHEN_EMPTY:
        return not value
    if keyword == "anyOf":
        return any(accepts_everything(each, rules) for each in value)
    if keyword == "if":
        return accepts_everything([schema.get("then", True), schema.get("else", True)], rules)
    if keyword == "not":
        return value is False or (isinstance(value, Mapping) and accepts_everything(value.get("not"), rules))
    if keyword == "additionalItems":
        return not isinstance(schema.get("items"), list) or accepts_everything(value, rules)
    if keyword == "contains":
        return schema.get("minContains") == 0 and "maxContains" not in schema
    return keyword == "format"
