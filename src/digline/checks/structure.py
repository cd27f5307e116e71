"""Checks that the output is JSON or fits a JSON Schema, and the strict JSON parsing that checks share.

Python's `json` also reads `NaN` and `Infinity`. The standard does not, so they are refused here.
"""

import contextlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, NoReturn

from digline.core.base import BuiltInCheck, CannotJudge
from digline.core.data import RepeatedKey, build_dump_schema, is_pydantic_class, reject_repeated_keys
from digline.core.fields import FieldType, Mismatch, Share, Text, Threshold, set_fields, validate_fields
from digline.core.values import SET_PARSE, TEXT_ONLY, TEXT_OR_STRUCTURED, EvaluatorInputs
from digline.core.verdict import Verdict

_JSON_KINDS: dict[type, str] = {dict: "object", list: "array"}

_FindViolation = Callable[[Any], Any]
"""Gives a `json_schema.Violation` or None. That module is too slow to import for an annotation."""
_FITS = "the output fits the schema"


class NotJson(CannotJudge):
    """Raised for a value that is not valid JSON. The message gives the cause but never quotes the data."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the output is not JSON: {cause}")
        self.cause = cause


def _refuse_constant(word: str) -> NoReturn:
    raise NotJson(f"`{word}` is not a JSON number")


@cache
def _get_decoder(shape_only: bool, unique_keys: bool) -> json.JSONDecoder:
    options: dict[str, Any] = {"parse_constant": _refuse_constant}
    if shape_only:
        options["parse_int"] = float  # `int` refuses a number of thousands of digits, which is valid JSON.
    if unique_keys:
        options["object_pairs_hook"] = reject_repeated_keys
    return json.JSONDecoder(**options)


def parse_strict_json(text: str, *, shape_only: bool = False, unique_keys: bool = False) -> Any:
    """Parses the text, or raises `NotJson`.

    With `shape_only`, integers are read as floats. With `unique_keys`, it may raise `RepeatedKey`.
    """
    try:
        return _get_decoder(shape_only, unique_keys).decode(text)
    except RepeatedKey:
        raise
    except json.JSONDecodeError as error:
        if text.lstrip().startswith("```"):
            cause = f"it opens with a Markdown code fence. To read what is inside, {SET_PARSE}"
            raise NotJson(cause) from None
        place = f"line {error.lineno}, column {error.colno}"
        raise NotJson(f"{error.msg.removesuffix(' at')} at {place}") from None
    except ValueError:
        raise CannotJudge("the JSON holds an integer with too many digits to read") from None


def _copy_as_json(value: object) -> Any:
    """Returns a copy made of dicts, lists and JSON scalars, or raises `NotJson`.

    jsonschema applies its object and array rules only to `dict` and `list`, and skips other containers.
    """
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJson(f"`{value}` is not a JSON number")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_copy_as_json(item) for item in value]
    if not isinstance(value, Mapping):
        raise NotJson(f"it holds a value of type `{type(value).__name__}`")
    if not all(isinstance(key, str) for key in value):
        raise NotJson("it has a key that is not text")
    return {key: _copy_as_json(item) for key, item in value.items()}


def _read_table(value: object) -> Any:
    if not isinstance(value, Mapping):
        raise Mismatch
    try:
        return _copy_as_json(value)
    except NotJson as error:
        raise Mismatch(f"this one: {error.cause}") from None
    except RecursionError:
        raise Mismatch("one that is nested this deeply") from None


JsonTable = Annotated[Mapping[str, Any], FieldType("a table of JSON values", _read_table, {"type": "object"})]
"""The annotation of a parameter that takes a JSON object."""


def _read_schema(value: Any) -> Any:
    if not is_pydantic_class(value):
        return _read_table(value)
    try:
        schema = value.model_json_schema()
    except Exception as error:
        raise Mismatch(f"`{value.__name__}`, for which pydantic can make no JSON Schema: {error}") from None
    return _read_table(schema)


_SCHEMA = FieldType("a table of JSON values, or in Python a pydantic class", _read_schema, {"type": "object"})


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
            value = parse_strict_json(inputs.output, shape_only=True)
        except NotJson as error:
            return self._binary(False, str(error), {"json_kind": "invalid"})
        kind = _JSON_KINDS.get(type(value), "scalar")
        reason = f"the output is a JSON {kind}"
        if self.top_level in ("any", kind):
            return self._binary(True, reason, {"json_kind": kind})
        return self._binary(False, f"{reason}, not an {self.top_level}", {"json_kind": kind})


@dataclass(frozen=True, slots=True)
class JsonSchema(BuiltInCheck):
    """The output, an object or JSON text, is valid under a JSON Schema."""

    TYPE = "json_schema"
    NAMES_PARTS = True
    BINARY = True
    accepts = TEXT_OR_STRUCTURED

    schema: Annotated[Any, _SCHEMA] = field(hash=False)
    """A pydantic class is replaced by its JSON Schema."""
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _find_violation: _FindViolation = field(init=False, repr=False, compare=False)
    _find_dump_violation: _FindViolation | None = field(init=False, repr=False, compare=False)
    """For a pydantic class, whose instances may be written with other names and fields than it reads."""

    def __post_init__(self) -> None:
        # Imported here because it loads jsonschema, which is slow to import.
        from digline.checks.json_schema import compile_schema

        given = self.schema
        validate_fields(self)
        set_fields(self, _find_violation=compile_schema(self.schema), _find_dump_violation=None)
        if is_pydantic_class(given):
            # A custom serializer may leave no schema, or one that accepts everything.
            with contextlib.suppress(Exception):
                set_fields(self, _find_dump_violation=compile_schema(build_dump_schema(given)))

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        output = inputs.output
        value = parse_strict_json(output) if isinstance(output, str) else _copy_as_json(output)
        violation = self._find_violation(value)
        if violation is None:
            return self._binary(True, _FITS)
        reason = violation.description
        if self._find_dump_violation and not isinstance(output, str):
            as_dump = self._find_dump_violation(value)
            if as_dump is None:
                return self._binary(True, _FITS)
            if as_dump.description != reason:
                reason += f"; taken as an instance of the class, {as_dump.description}"
        return self._with_wrong_parts(self._binary(False, reason), violation.rules)
