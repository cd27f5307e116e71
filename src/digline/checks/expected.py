"""Checks that compare the output with the case's `expected`, and the deep comparison behind them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

from digline.checks.text import explain_look_alikes, normalize
from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.data import dump_expected, dump_value, to_data
from digline.core.fields import Share, Text, Threshold, is_number
from digline.core.values import ALL_KINDS, SET_PARSE, TEXT_ONLY, EvaluatorInputs, output_kind
from digline.core.verdict import Verdict
from digline.core.wording import pluralize

JsonPath = tuple[Any, ...]
"""The keys and indexes that lead to a nested value. Empty for the value itself."""

_JSON_ANSWER = re.compile(r"\s*+(?:[`~]{3,}+[\w \t]*+\s*+)?[{\[]")


@dataclass(frozen=True, slots=True)
class Equals(BuiltInCheck):
    """The output is exactly the case's `expected`."""

    TYPE = "equals"
    READS_EXPECTED = True
    BINARY = True
    accepts = ALL_KINDS

    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _accept(self, output: object) -> Verdict | None:
        return None if _is_scalar(output) else BuiltInCheck._accept(self, output)

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        output = inputs.output
        expected = _read_expected(inputs)
        path = find_difference(output, expected)
        if path is not None and not isinstance(output, str):  # It may have been a model.
            output = _dump_leaves(output)
            path = find_difference(output, _dump_leaves(dump_expected(expected, output)))
        if path is None:
            return self._binary(True, "the output equals `expected`")
        reason = "the output differs from `expected`"
        if isinstance(expected, str):
            reason += f" {_describe_text_difference(normalize(output), normalize(expected))}"
            reason += _suggest_json(output, expected)
        elif not _is_scalar(output):
            reason += f" at `{format_json_path(path)}`"
        return self._binary(False, reason)


@dataclass(frozen=True, slots=True)
class Levenshtein(BuiltInCheck):
    """The text is close to the case's `expected`: 1 - edits / the longer length."""

    TYPE = "levenshtein"
    READS_EXPECTED = True
    accepts = TEXT_ONLY

    name: Text = TYPE
    threshold: Threshold = 0.9
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        from rapidfuzz.distance import Levenshtein as edits  # Here, so that other suites start sooner.

        output = normalize(inputs.output)
        expected = normalize(read_expected_alike(inputs))
        distance = edits.distance(output, expected)
        length = max(len(output), len(expected))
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


def _read_expected(inputs: EvaluatorInputs) -> Any:
    """Returns what `Equals` compares with. Raises `CannotJudge` if no output of this kind could equal it."""
    output, expected = inputs.output, expected_of(inputs)
    if isinstance(output, str) and is_structure(expected):
        raise CannotJudge(f"the output is text and `expected` is structured. To read JSON text, {SET_PARSE}.")
    if is_structure(output) and starts_like_json(expected):
        raise CannotJudge(f"the output is structured and `expected` is text. To read JSON text, {SET_PARSE}.")
    if not _is_scalar(output):
        return read_expected_alike(inputs)
    if not _is_scalar(expected := dump_value(expected)):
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


def read_expected_alike(inputs: EvaluatorInputs) -> Any:
    """Returns the case's `expected`. Raises `CannotJudge` unless it is of the same kind as the output."""
    expected = expected_of(inputs)
    kind = output_kind(inputs.output)
    if output_kind(expected) == kind or (kind == "conversation" and _is_message_dict_list(expected)):
        return expected
    given = output_kind(expected) or f"of type `{type(expected).__name__}`"
    raise CannotJudge(
        f"the output is {kind} and `expected` is {given}. Nothing is converted: write `expected` as {kind}."
    )


def _is_message_dict_list(value: object) -> bool:
    """Returns whether the value is a conversation as a cases file writes one, without `Message`."""
    if not isinstance(value, list | tuple):
        return False
    return all(isinstance(item, Mapping) and set(item) == {"role", "content"} for item in value)


def _describe_text_difference(output: str, expected: str) -> str:
    if hint := explain_look_alikes(str.__eq__, output, expected):
        return f"in typography only{hint}"
    if output.split() == expected.split():
        return "in white space only"
    if output.casefold() == expected.casefold():
        return "in letter case only"
    same = len(commonprefix([output, expected]))  # noqa: RUF071  # Characters are what is wanted.
    return f"from character {same + 1:,}"


def find_difference(actual: object, expected: object) -> JsonPath | None:
    """Returns the path to the first difference between two values, or None if they are equal.

    Values are compared as JSON: a tuple equals a list, and key order does not matter. Text is normalized.
    """
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        found, wanted = _normalize_keys(actual), _normalize_keys(expected)
    elif isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        found, wanted = dict(enumerate(actual)), dict(enumerate(expected))
    else:
        if isinstance(actual, str) and isinstance(expected, str):
            actual, expected = normalize(actual), normalize(expected)
        # Python holds that True == 1, and JSON does not.
        return None if isinstance(actual, bool) == isinstance(expected, bool) and actual == expected else ()
    for key in {**wanted, **found}:
        if key not in found or key not in wanted:
            return (key,)
        if (below := find_difference(found[key], wanted[key])) is not None:
            return (key, *below)
    return None


def _normalize_keys(table: Mapping[Any, Any]) -> Mapping[Any, Any]:
    renamed = {}
    for key, value in table.items():
        if isinstance(key, str):
            key = normalize(key)
        renamed[key] = value
    # If two keys differ only in their encoding, normalizing them would lose a value.
    return renamed if len(renamed) == len(table) else table


def format_json_path(path: JsonPath) -> str:
    """Returns the path in JSONPath notation, such as `$.items[0].name`."""
    text = "$"
    for step in path:
        text += f"[{step}]" if isinstance(step, int) else f".{step}"
    return text
