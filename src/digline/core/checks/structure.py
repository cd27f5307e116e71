"""Checks that the output is JSON, and JSON of the right shape."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from digline.core.checks.built_in import BuiltInCheck
from digline.core.checks.strict_json import JsonTable, NotJson, decoded, plain
from digline.core.fields import Share, Text, Threshold, conform
from digline.core.values import TEXT_ONLY, TEXT_OR_STRUCTURED, EvaluatorInputs
from digline.core.verdict import Verdict

_KINDS: dict[type, str] = {dict: "object", list: "array"}


@dataclass(frozen=True, slots=True)
class IsJson(BuiltInCheck):
    """The text parses as strict JSON."""

    TYPE = "is_json"
    BINARY = True
    accepts = TEXT_ONLY

    top_level: Literal["any", "object", "array"] = "any"
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        try:
            kind = _KINDS.get(type(decoded(inputs.output, shape_only=True)), "scalar")
        except NotJson as error:
            return self._binary(False, str(error), {"json_kind": "invalid"})
        fits = self.top_level in ("any", kind)
        reason = f"the output is a JSON {kind}" + ("" if fits else f", not an {self.top_level}")
        return self._binary(fits, reason, {"json_kind": kind})


@dataclass(frozen=True, slots=True)
class JsonSchema(BuiltInCheck):
    """The output, an object or JSON text, is valid under a JSON Schema."""

    TYPE = "json_schema"
    BINARY = True
    accepts = TEXT_OR_STRUCTURED

    schema: JsonTable = field(hash=False)
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _violation: Callable[[Any], str | None] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        from digline.core.checks.schema_reading import read_schema

        conform(self)
        object.__setattr__(self, "_violation", read_schema(self.schema))

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        output = inputs.output
        violation = self._violation(decoded(output) if isinstance(output, str) else plain(output))
        return self._binary(violation is None, violation or "the output fits the schema")
