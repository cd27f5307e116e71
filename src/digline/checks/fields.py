"""`Fields` compares a structured answer with the case's `expected`, one leaf field at a time."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

from digline.checks.expected import JsonPath, find_difference, is_structure, starts_like_json
from digline.checks.part_names import name_path
from digline.checks.text import normalize
from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.data import dump_decimal, dump_expected, dump_value
from digline.core.fields import NotNegative, Share, Text, Threshold, constrain, is_number
from digline.core.values import SET_PARSE, STRUCTURED_ONLY, EvaluatorInputs
from digline.core.verdict import FIELD_COUNTS, Verdict, sum_field_counts, to_python_scalar
from digline.core.wording import describe, join_names, pluralize

_MISSING = object()
_ANY_STEP = "*"
_LONG_DECIMAL = re.compile(r"-?\d{1,300}\.\d{1,300}")
_LONGEST_QUOTE = 80
_MOST_WITHOUT_OVERVIEW = 5


def _is_field_path(value: object) -> bool:
    return isinstance(value, str) and all(value.split(".")) and not value.startswith("$.")


_PATH_WORDS = 'a dotted path such as "payer.name" or "lines.*.note"'
_PATH = constrain(_PATH_WORDS, _is_field_path, type="string", pattern=r"^(?!\$\.)[^.]+(\.[^.]+)*$")


class _Leaf(NamedTuple):
    """A field that holds no further fields. Either side may be `_MISSING`."""

    path: JsonPath
    expected: Any
    actual: Any


@dataclass(frozen=True, slots=True)
class Fields(BuiltInCheck):
    """The share of the leaf fields of the case's `expected` that the output matches."""

    TYPE = "fields"
    READS_EXPECTED = True
    NAMES_PARTS = True
    accepts = STRUCTURED_ONLY

    abs_tol: NotNegative = 0
    rel_tol: NotNegative = 0
    ignore: Sequence[Annotated[str, _PATH]] = ()
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _accept(self, output: object) -> Verdict | None:
        return None if is_structure(output) else BuiltInCheck._accept(self, output)

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {**parameters, "ignore": sorted(set(self.ignore))}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        return self._score(inputs, dump_value(inputs.output))

    def fail_every_field(self, inputs: EvaluatorInputs, reason: str) -> Verdict:
        """Scores an answer that holds no structure. Raises `CannotJudge` if `expected` is of no use."""
        return self._score(inputs, _MISSING, reason)

    def _score(self, inputs: EvaluatorInputs, output: object, reason: str | None = None) -> Verdict:
        leaves = self._select_leaves(inputs, output)
        wrong = []
        counts = []
        for leaf in leaves:
            is_match = self._matches(leaf)
            counts.append({_name_field(leaf.path): (int(is_match), 1)})
            if not is_match:
                wrong.append(leaf)
        score = (len(leaves) - len(wrong)) / len(leaves)
        metadata = {FIELD_COUNTS: sum_field_counts(counts)}
        verdict = self._graded(score, reason or _explain(wrong, len(leaves)), metadata)
        return self._with_wrong_parts(verdict, map(_name_part, wrong))

    def _select_leaves(self, inputs: EvaluatorInputs, output: object) -> list[_Leaf]:
        expected = dump_value(dump_expected(expected_of(inputs), inputs.output))
        if starts_like_json(expected):
            raise CannotJudge(f"`expected` is text, which has no fields. To read it as JSON, {SET_PARSE}.")
        if not is_structure(expected):
            raise CannotJudge("`expected` has no fields. Write it as a table or a list.")
        if not expected:
            raise CannotJudge("`expected` is empty, so it has no field to compare. Use `equals` for it.")
        leaves = []
        for leaf in _pair_leaves((), expected, output):
            if not any(_covers(ignored, leaf.path) for ignored in self.ignore):
                leaves.append(leaf)
        if all(leaf.expected is _MISSING for leaf in leaves):
            raise CannotJudge(
                "`ignore` covers every field of `expected`. Narrow it, so that one is compared."
            )
        return leaves

    def find_unused_ignores(self, expected_values: Iterable[object]) -> list[str]:
        """Returns the entries of `ignore` that cover no field of any of these values."""
        unused = list(self.ignore)
        for expected in expected_values:
            for leaf in _pair_leaves((), dump_value(expected), _MISSING):
                unused = [ignored for ignored in unused if not _covers(ignored, leaf.path)]
            if not unused:
                break
        return unused

    def _matches(self, leaf: _Leaf) -> bool:
        actual = to_python_scalar(leaf.actual)
        expected = to_python_scalar(leaf.expected)
        if not (_is_numeric(actual) and _is_numeric(expected)):
            return find_difference(actual, expected) is None
        allowed = max(_to_fraction(self.abs_tol), _to_fraction(self.rel_tol) * abs(_to_fraction(expected)))
        return abs(_to_fraction(actual) - _to_fraction(expected)) <= allowed


def _to_fraction(number: object) -> Fraction:
    """Returns the decimal that was written. In binary, 1.01 is more than 0.01 away from 1."""
    return Fraction(str(number))


def _is_numeric(value: object) -> bool:
    """Tells whether this is a number, or the text that stands for a `Decimal` too long for a float."""
    if isinstance(value, str) and _LONG_DECIMAL.fullmatch(value):
        return dump_decimal(Decimal(value)) == value
    return is_number(value)


def _covers(ignored: str, path: JsonPath) -> bool:
    """Tells whether an entry of `ignore` names this field, or one that holds it."""
    pattern = normalize(ignored).split(".")
    # Joined and split again, so that a key with a dot in it is written as the reports write it.
    steps = normalize(_join_path(path)).split(".")
    if len(pattern) > len(steps):
        return False
    return all(wanted in (_ANY_STEP, step) for wanted, step in zip(pattern, steps, strict=False))


def _pair_leaves(path: JsonPath, expected: Any, actual: Any) -> Iterator[_Leaf]:
    """Yields each leaf of `expected`, with what `actual` has there. An empty table or list is a leaf.

    So is each item that a list in `actual` has too many.
    """
    if isinstance(expected, Mapping) and expected:
        table = actual if isinstance(actual, Mapping) else {}
        by_normal_key = {normalize(str(key)): value for key, value in table.items()}
        for key, expected_value in expected.items():
            value = table[key] if key in table else by_normal_key.get(normalize(str(key)), _MISSING)
            yield from _pair_leaves((*path, str(key)), expected_value, value)
    elif isinstance(expected, list | tuple) and expected:
        items = actual if isinstance(actual, list | tuple) else ()
        for index, (expected_item, item) in enumerate(zip_longest(expected, items, fillvalue=_MISSING)):
            yield from _pair_leaves((*path, index), expected_item, item)
    else:
        yield _Leaf(path, expected, actual)


def _join_path(path: JsonPath) -> str:
    return ".".join(map(str, path))


def _name_field(path: JsonPath) -> str:
    """Names a field for the whole suite, in which the items of a list count together."""
    return ".".join(_ANY_STEP if isinstance(step, int) else step for step in path)


def _name_part(leaf: _Leaf) -> str:
    """Names a field within its case. The items that a list has too many are one part, however many."""
    if leaf.expected is _MISSING:
        return f"{name_path(leaf.path[:-1])}.{_ANY_STEP}".removeprefix(".")
    return name_path(leaf.path)


def _explain(wrong: Sequence[_Leaf], total: int) -> str:
    headline = f"the output matches {total - len(wrong):,} of {pluralize(total, 'field')}"
    if len(wrong) > _MOST_WITHOUT_OVERVIEW:  # The terminal shows only the first lines of a reason.
        paths = [_join_path(leaf.path) for leaf in wrong]
        headline += f", and not {join_names(paths, most=len(paths))}"
    lines = [headline]
    for leaf in wrong:
        expected = "no such item" if leaf.expected is _MISSING else _show(leaf.expected)
        lines.append(f"`{_join_path(leaf.path)}` is {_show(leaf.actual)}, expected {expected}")
    return "\n".join(lines)


def _show(value: object) -> str:
    if value is _MISSING:
        return "missing"
    if isinstance(value, str):
        # Whole and unescaped or not at all, since a mask would miss a cut or escaped secret.
        if len(value) <= _LONGEST_QUOTE and "\n" not in value:
            return f'"{value}"'
        return f"a text of {pluralize(len(value), 'character')}"
    if isinstance(value, Mapping) and not value:
        return "an empty table"
    return str(value) if is_number(value) else describe(value)
