"""Checks that compare the output with the case's `expected`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from digline.core.checks.built_in import BuiltInCheck, CannotJudge, expected_of
from digline.core.checks.comparing import difference, normal, written_path
from digline.core.fields import Share, Text, Threshold
from digline.core.values import ALL_KINDS, TEXT_ONLY, EvaluatorInputs, Message, output_kind
from digline.core.verdict import Verdict
from digline.core.wording import counted


def _comparable_expected(inputs: EvaluatorInputs) -> Any:
    expected, kind = expected_of(inputs), output_kind(inputs.output)
    if output_kind(expected) == kind or (kind == "conversation" and _is_written_conversation(expected)):
        return expected
    found = output_kind(expected) or f"of type `{type(expected).__name__}`"
    raise CannotJudge(
        f"the output is {kind} and `expected` is {found}. Nothing is converted: write `expected` as {kind}."
    )


def _is_written_conversation(value: object) -> bool:
    """As a cases file has to write one."""
    return isinstance(value, list | tuple) and all(
        isinstance(each, Mapping) and set(each) == {"role", "content"} for each in value
    )


def _as_data(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return [{"role": m.role, "content": m.content} if isinstance(m, Message) else m for m in value]


def _how_texts_differ(found: str, wanted: str) -> str:
    if found.split() == wanted.split():
        return "in white space only"
    if found.casefold() == wanted.casefold():
        return "in letter case only"
    unlike = (index for index, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b)
    return f"from character {next(unlike, min(len(found), len(wanted))) + 1:,}"


@dataclass(frozen=True, slots=True)
class Equals(BuiltInCheck):
    """The output is exactly the case's `expected`."""

    TYPE = "equals"
    BINARY = True
    accepts = ALL_KINDS

    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        expected = _comparable_expected(inputs)
        path = difference(_as_data(inputs.output), _as_data(expected))
        if path is None:
            return self._binary(True, "the output equals `expected`")
        if isinstance(expected, str):
            where = _how_texts_differ(normal(inputs.output), normal(expected))
        else:
            where = f"at `{written_path(path)}`"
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

        found, wanted = normal(inputs.output), normal(_comparable_expected(inputs))
        distance, length = edits.distance(found, wanted), max(len(found), len(wanted))
        return self._graded(
            1 - distance / (length or 1),
            f"the output is {counted(distance, 'edit')} from `expected`, in {counted(length, 'character')}",
            {"distance": distance, "length": length},
        )
