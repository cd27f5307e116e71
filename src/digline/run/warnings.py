"""Finds what is allowed in a suite, and yet is probably a mistake."""

import re
from collections.abc import Iterable, Iterator, Sequence

from digline.checks.aggregates import Precision
from digline.checks.fields import Fields
from digline.checks.parsing import read_expected
from digline.checks.reading import Reading, list_readers_of_expected
from digline.checks.wrappers import list_leaves, walk
from digline.core.base import AssertionBase, BuiltInCheck
from digline.core.wording import join_names, pluralize
from digline.run.case import list_all_checks, list_checks_of
from digline.run.suite import Suite
from digline.run.validation import select_counted_cases

_LIST_OF_TEXT = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*""", re.DOTALL)
_TYPES_THAT_READ_LISTS = ("contains_expected", "equals")


def find_warnings(suite: Suite) -> list[str]:
    """Returns each warning once, as whole sentences."""
    checks = list_all_checks(suite.assertions, suite.cases)
    found: list[str] = []
    for check in list_leaves(*checks):
        if isinstance(check, BuiltInCheck):
            found += check._list_warnings()
    found += _warn_of_groups_without_negatives(suite)
    found += _warn_of_unused_ignores(suite, checks)
    found += _warn_of_lists_read_as_text(suite)
    found += _warn_of_cases_with_no_row(suite)
    return list(dict.fromkeys(found))


def _warn_of_groups_without_negatives(suite: Suite) -> Iterator[str]:
    for aggregate in suite.run_assertions:
        if not isinstance(aggregate, Precision) or not aggregate.by_group:
            continue
        labels_by_group: dict[str, set[str | None]] = {}
        for case in select_counted_cases(suite, aggregate):
            if case.group and not case.suspended:
                labels_by_group.setdefault(case.group, set()).add(case.label)
        groups = sorted(group for group, labels in labels_by_group.items() if "negative" not in labels)
        if groups:
            yield (
                f"Warning: `{aggregate.name}` is 1 whatever happens in a group with no case labelled "
                f"negative: {join_names(groups)}. Add such a case to each."
            )


def _warn_of_unused_ignores(suite: Suite, checks: Sequence[AssertionBase]) -> Iterator[str]:
    # Many cases may declare the same check, and each search reads every case.
    distinct = {}
    for outer in checks:
        if any(isinstance(inner, Reading) for inner in walk(outer)):  # It reads only a part of each case.
            continue
        for declared in list_leaves(outer):
            if isinstance(declared, Fields) and declared.ignore:
                distinct[declared.name, *declared.ignore] = declared
    for check in distinct.values():
        values: Iterable[object] = (case.expected for case in suite.cases)
        if suite.parse:
            values = map(read_expected, values)
        try:
            unused = check.find_unused_ignores(values)
        except RecursionError:  # That case's row says that it is nested too deeply.
            continue
        if unused:
            yield (
                f"Warning: in the `ignore` of `{check.name}`, no field of any case's `expected` matches "
                f"{join_names(unused)}. Write the whole path, such as `lines.*.note`, or remove it."
            )


def _warn_of_lists_read_as_text(suite: Suite) -> Iterator[str]:
    if suite.parse:
        return
    listed = []
    for case in suite.cases:
        if isinstance(case.expected, str) and _LIST_OF_TEXT.fullmatch(case.expected):
            checks = list_checks_of(case, suite.assertions)
            readers = [leaf for check in checks for leaf in list_readers_of_expected(check)]
            if any(getattr(leaf, "TYPE", None) in _TYPES_THAT_READ_LISTS for leaf in readers):
                listed.append(case)
    if listed:
        yield (
            f"Warning: in {pluralize(len(listed), 'case')}, such as `{listed[0].id}`, `expected` looks like "
            'a list but is compared as text, brackets included. To read it as a list, add `parse = "json"` '
            "to the suite."
        )


def _warn_of_cases_with_no_row(suite: Suite) -> Iterator[str]:
    ids = []
    for case in suite.cases:
        if case.suspended and not list_checks_of(case, suite.assertions):
            ids.append(case.id)
    if ids:
        yield f"Warning: a suspended case with no check has no row to be skipped: {join_names(ids)}."
