"""`Fields` compares a structured answer with the case's `expected`, one leaf field at a time."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

from digline.checks.expected import JsonPath, find_difference, is_structure, starts_like_json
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

FieldPath = Annotated[
    str,
    constrain(
        'a dotted path such as "payer.name" or "lines.*.note"',
        lambda value: isinstance(value, str) and all(value.split(".")) and not value.startswith("$."),
        type="string",
        pattern=r"^(?!\$\.)[^.]+(\.[^.]+)*$",
    ),
]


@dataclass(frozen=True, slots=True)
class _Leaf:
    path: JsonPath
    wanted: Any
    found: Any


@dataclass(frozen=True, slots=True)
class Fields(BuiltInCheck):
    """The share of the leaf fields of the case's `expected` that the output matches."""

    TYPE = "fields"
    accepts = STRUCTURED_ONLY

    abs_tol: NotNegative = 0
    rel_tol: NotNegative = 0
    ignore: Sequence[FieldPath] = ()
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
        matches = [self._matches(leaf.found, leaf.wanted) for leaf in leaves]
        wrong = [leaf for leaf, ok in zip(leaves, matches, strict=True) if not ok]
        counts = [{_name_field(leaf.path): (int(ok), 1)} for leaf, ok in zip(leaves, matches, strict=True)]
        metadata = {FIELD_COUNTS: sum_field_counts(counts)}
        return self._graded(sum(matches) / len(leaves), reason or _explain(wrong, len(leaves)), metadata)

    def _select_leaves(self, inputs: EvaluatorInputs, output: object) -> list[_Leaf]:
        expected = dump_value(dump_expected(expected_of(inputs), inputs.output))
        if starts_like_json(expected):
            raise CannotJudge(f"`expected` is text, which has no fields. To read it as JSON, {SET_PARSE}.")
        if not is_structure(expected):
            raise CannotJudge("`expected` has no fields. Write it as a table or a list.")
        if not expected:
            raise CannotJudge(
                "`expected` is empty, so there is no field to compare. Use `equals` for this case."
            )
        pairs = _pair_leaves((), expected, output)
        leaves = [leaf for leaf in pairs if not any(_covers(each, leaf.path) for each in self.ignore)]
        if any(leaf.wanted is not _MISSING for leaf in leaves):
            return leaves
        raise CannotJudge(
            "`ignore` covers every field of `expected`, so nothing would be compared. Narrow it."
        )

    def find_unused_ignores(self, expected_values: Iterable[object]) -> list[str]:
        """Returns the entries of `ignore` that cover no field of any of these values."""
        unused = list(self.ignore)
        for expected in expected_values:
            paths = [leaf.path for leaf in _pair_leaves((), dump_value(expected), _MISSING)]
            if not (unused := [each for each in unused if not any(_covers(each, path) for path in paths)]):
                break
        return unused

    def _matches(self, found: Any, wanted: Any) -> bool:
        found, wanted = to_python_scalar(found), to_python_scalar(wanted)
        if not (_is_numeric(found) and _is_numeric(wanted)):
            return find_difference(found, wanted) is None
        # As the decimals that were written: in binary, 1.01 is more than 0.01 away from 1.
        a, b, abs_tol, rel_tol = (Fraction(str(each)) for each in (found, wanted, self.abs_tol, self.rel_tol))
        return abs(a - b) <= max(abs_tol, rel_tol * abs(b))


def _is_numeric(value: object) -> bool:
    """Tells whether this is a number, or the text that stands for a `Decimal` too long for a float."""
    if isinstance(value, str) and _LONG_DECIMAL.fullmatch(value):
        return dump_decimal(Decimal(value)) == value
    return is_number(value)


def _covers(ignored: str, path: JsonPath) -> bool:
    # Split again, so that a key with a dot in it is written as the reports write it.
    pattern, steps = normalize(ignored).split("."), normalize(_join_path(path)).split(".")
    return len(pattern) <= len(steps) and all(
        a in (_ANY_STEP, b) for a, b in zip(pattern, steps, strict=False)
    )


def _pair_leaves(path: JsonPath, wanted: Any, found: Any) -> Iterator[_Leaf]:
    """Yields each leaf of `wanted`, with what `found` has there. An empty table or list is a leaf.

    So is each item that a list in `found` has too many.
    """
    if isinstance(wanted, Mapping) and wanted:
        table = found if isinstance(found, Mapping) else {}
        by_normal_key = {normalize(str(key)): each for key, each in table.items()}
        for key, each in wanted.items():
            other = table[key] if key in table else by_normal_key.get(normalize(str(key)), _MISSING)
            yield from _pair_leaves((*path, str(key)), each, other)
    elif isinstance(wanted, list | tuple) and wanted:
        items = found if isinstance(found, list | tuple) else ()
        for index, each in enumerate(wanted):
            yield from _pair_leaves((*path, index), each, items[index] if index < len(items) else _MISSING)
        for index in range(len(wanted), len(items)):
            yield _Leaf((*path, index), _MISSING, items[index])
    else:
        yield _Leaf(path, wanted, found)


def _join_path(path: JsonPath) -> str:
    return ".".join(map(str, path))


def _name_field(path: JsonPath) -> str:
    """Names a field for the whole suite, in which the items of a list count together."""
    return ".".join(_ANY_STEP if isinstance(step, int) else step for step in path)


def _explain(wrong: Sequence[_Leaf], total: int) -> str:
    headline = f"the output matches {total - len(wrong):,} of {pluralize(total, 'field')}"
    if len(wrong) > _MOST_WITHOUT_OVERVIEW:  # The terminal shows only the first lines of a reason.
        headline += f", and not {join_names((_join_path(leaf.path) for leaf in wrong), most=len(wrong))}"
    lines = (
        f"`{_join_path(each.path)}` is {_show(each.found)}, expected "
        + ("no such item" if each.wanted is _MISSING else _show(each.wanted))
        for each in wrong
    )
    return "\n".join([headline, *lines])


def _show(value: object) -> str:
    if value is _MISSING:
        return "missing"
    if isinstance(value, str):
        # Whole and unescaped or not at all, since a mask would miss a cut or escaped secret.
        is_short = len(value) <= _LONGEST_QUOTE and "\n" not in value
        return f'"{value}"' if is_short else f"a text of {pluralize(len(value), 'character')}"
    if isinstance(value, Mapping) and not value:
        return "an empty table"
    return str(value) if is_number(value) else describe(value)
