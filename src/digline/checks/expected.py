"""Checks that compare the output with the case's `expected`, and the deep comparison behind them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from digline.checks.text import explain_look_alikes, normalize
from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.data import dump_expected, dump_value, to_data
from digline.core.fields import Share, Text, Threshold, is_number
from digline.core.values import ALL_KINDS, SET_PARSE, TEXT_ONLY, EvaluatorInputs, Message, output_kind
from digline.core.verdict import Verdict
from digline.core.wording import pluralize

JsonPath = tuple[Any, ...]
"""The keys and indexes that lead to a nested value. Empty for the value itself."""

_JSON_ANSWER = re.compile(r"\s*+(?:[`~]{3,}+[\w \t]*+\s*+)?[{\[]")


@dataclass(frozen=True, slots=True)
class Equals(BuiltInCheck):
    """The output is exactly the case's `expected`."""

    TYPE = "equals"
    BINARY = True
    accepts = ALL_KINDS

    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _accept(self, output: object) -> Verdict | None:
        return None if _is_scalar(output) else BuiltInCheck._accept(self, output)

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        if _is_scalar(inputs.output):
            is_equal = find_difference(inputs.output, _read_expected_scalar(inputs)) is None
            return self._binary(is_equal, f"the output {'equals' if is_equal else 'differs from'} `expected`")
        _require_parsed(inputs)
        expected = read_expected_alike(inputs)
        path = find_difference(_convert_messages(inputs.output), _convert_messages(expected))
        if path is not None and is_structure(expected):  # The output may have been a model.
            output = _dump_leaves(inputs.output)
            path = find_difference(output, _dump_leaves(dump_expected(expected, output)))
        if path is None:
            return self._binary(True, "the output equals `expected`")
        if isinstance(expected, str):
            where = _describe_text_difference(normalize(inputs.output), normalize(expected))
            where += _suggest_json(inputs.output, expected)
        else:
            where = f"at `{format_json_path(path)}`"
        return self._binary(False, f"the output differs from `expected` {where}")


@dataclass(frozen=True, slots=True)
class Levenshtein(BuiltInCheck):
    """The text is close to the case's `expected`: 1 - edits / the longer length."""

    TYPE = "levenshtein"
    accepts = TEXT_ONLY

    name: Text = TYPE
    threshold: Threshold = 0.9
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        from rapidfuzz.distance import Levenshtein as edits

        found, wanted = normalize(inputs.output), normalize(read_expected_alike(inputs))
        distance, length = edits.distance(found, wanted), max(len(found), len(wanted))
        gap = f"{pluralize(distance, 'edit')} from `expected`, in {pluralize(length, 'character')}"
        metadata = {"distance": distance, "length": length}
        return self._graded(1 - distance / (length or 1), f"the output is {gap}", metadata)


def starts_like_json(value: object) -> bool:
    """Tells whether this is text that opens as a JSON object or list does."""
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def is_structure(value: object) -> bool:
    """Tells whether this is a table, or a list that is no conversation."""
    return isinstance(value, Mapping | list | tuple) and output_kind(value) != "conversation"


def _is_scalar(value: object) -> bool:
    return isinstance(value, bool) or is_number(value)


def _read_expected_scalar(inputs: EvaluatorInputs) -> Any:
    expected = dump_value(expected_of(inputs))
    if not _is_scalar(expected):
        raise CannotJudge(
            "the output is a bare number or boolean, and `expected` is neither. "
            "Write `expected` as one, or use the check `number`, which also reads a number in text."
        )
    return expected


def _dump_leaves(value: Any) -> Any:
    """Converts dates, decimals and the like as in a model. Keys stay as they are, so that 1 is not "1"."""
    return to_data(value, dump_value, lambda key: key)


def _suggest_json(output: str, expected: str) -> str:
    """Returns advice for an answer in JSON that was compared as text, or else ""."""
    if not _JSON_ANSWER.match(output):
        return ""
    if starts_like_json(expected):
        return f". Both were compared as text. To compare them as JSON, {SET_PARSE}."
    return (
        ". The output looks like JSON and `expected` is plain text. To compare them under `parse`, "
        'write `expected` as the whole JSON, in the form {"key": "value"}.'
    )


def _require_parsed(inputs: EvaluatorInputs) -> None:
    """Raises `CannotJudge` where one side is structure and the other is text that `parse` would read."""
    if isinstance(inputs.output, str) and is_structure(inputs.expected):
        raise CannotJudge(
            f"the output is text and `expected` is structured. To read the output as JSON, {SET_PARSE}."
        )
    if is_structure(inputs.output) and starts_like_json(inputs.expected):
        raise CannotJudge(
            f"the output is structured and `expected` is text. To read `expected` as JSON, {SET_PARSE}."
        )


def read_expected_alike(inputs: EvaluatorInputs) -> Any:
    """Returns the case's `expected`. Raises `CannotJudge` unless it is of the same kind as the output."""
    expected, kind = expected_of(inputs), output_kind(inputs.output)
    if output_kind(expected) == kind or (kind == "conversation" and _is_message_dict_list(expected)):
        return expected
    found = output_kind(expected) or f"of type `{type(expected).__name__}`"
    raise CannotJudge(
        f"the output is {kind} and `expected` is {found}. Nothing is converted: write `expected` as {kind}."
    )


def _is_message_dict_list(value: object) -> bool:
    """Returns whether the value is a conversation as a cases file writes one, without `Message`."""
    return isinstance(value, list | tuple) and all(
        isinstance(each, Mapping) and set(each) == {"role", "content"} for each in value
    )


def _convert_messages(value: Any) -> Any:
    """Turns each `Message` of a conversation into a dict. Any other value is returned as it is."""
    if not isinstance(value, list | tuple):
        return value
    return [{"role": m.role, "content": m.content} if isinstance(m, Message) else m for m in value]


def _describe_text_difference(found: str, wanted: str) -> str:
    if hint := explain_look_alikes(str.__eq__, found, wanted):
        return f"in typography only{hint}"
    if found.split() == wanted.split():
        return "in white space only"
    if found.casefold() == wanted.casefold():
        return "in letter case only"
    mismatches = (index for index, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b)
    return f"from character {next(mismatches, min(len(found), len(wanted))) + 1:,}"


def find_difference(found: object, wanted: object) -> JsonPath | None:
    """Returns the path to the first difference between two values, or None if they are equal.

    Values are compared as JSON: a tuple equals a list, and key order does not matter. Text is normalized.
    """
    if isinstance(found, str) and isinstance(wanted, str):
        return None if normalize(found) == normalize(wanted) else ()
    if isinstance(found, Mapping) and isinstance(wanted, Mapping):
        return _find_difference_by_key(_normalize_keys(found), _normalize_keys(wanted))
    if isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        return _find_difference_by_key(dict(enumerate(found)), dict(enumerate(wanted)))
    # Python holds that True == 1, and JSON does not.
    return None if isinstance(found, bool) == isinstance(wanted, bool) and found == wanted else ()


def _normalize_keys(table: Mapping[Any, Any]) -> Mapping[Any, Any]:
    renamed = {normalize(key) if isinstance(key, str) else key: value for key, value in table.items()}
    # If two keys differ only in their encoding, normalizing them would lose a value.
    return renamed if len(renamed) == len(table) else table


def _find_difference_by_key(found: Mapping[Any, Any], wanted: Mapping[Any, Any]) -> JsonPath | None:
    for key, value in wanted.items():
        below = find_difference(found[key], value) if key in found else ()
        if below is not None:
            return (key, *below)
    return next(((key,) for key in found if key not in wanted), None)


def format_json_path(path: JsonPath) -> str:
    """Returns the path in JSONPath notation, such as `$.items[0].name`."""
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
