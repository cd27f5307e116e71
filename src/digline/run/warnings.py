"""Finds what is allowed in a suite, and yet is probably a mistake."""

import re
from collections.abc import Iterator

from digline.checks.aggregates import Precision
from digline.checks.fields import Fields
from digline.checks.parsing import read_expected
from digline.checks.repeated import unwrap
from digline.core.base import BuiltInCheck
from digline.core.wording import join_names, pluralize
from digline.run.case import select_checks
from digline.run.suite import Suite
from digline.run.validation import select_counted_cases

_LIST_OF_TEXT = re.compile(r"""\s*\[\s*["'].*["']\s*\]\s*""", re.DOTALL)
_READ_LISTS = ("contains_expected", "equals")


def find_warnings(suite: Suite) -> Iterator[str]:
    """Yields each warning once, as whole sentences."""
    yield from dict.fromkeys(_list_checks_own_warnings(suite))
    yield from _warn_of_groups_without_negatives(suite)
    yield from dict.fromkeys(_warn_of_unused_ignores(suite))
    yield from _warn_of_lists_read_as_text(suite)


def _list_checks_own_warnings(suite: Suite) -> Iterator[str]:
    own = (check for case in suite.cases for check in case.assertions)
    for check in map(unwrap, (*suite.assertions, *own)):
        if isinstance(check, BuiltInCheck):
            yield from check._list_warnings()


def _warn_of_lists_read_as_text(suite: Suite) -> Iterator[str]:
    listed = [
        case
        for case in (() if suite.parse else suite.cases)
        if isinstance(case.expected, str) and _LIST_OF_TEXT.fullmatch(case.expected)
        if any(
            getattr(unwrap(check), "TYPE", None) in _READ_LISTS
            for check in select_checks(suite.assertions, case.assertions, case.without, None)
        )
    ]
    if listed:
        yield (
            f"Warning: in {pluralize(len(listed), 'case')}, such as `{listed[0].id}`, `expected` looks like "
            'a list but is compared as text, brackets included. To read it as a list, add `parse = "json"` '
            "to the suite."
        )


def _warn_of_groups_without_negatives(suite: Suite) -> Iterator[str]:
    for aggregate in suite.run_assertions:
        if isinstance(aggregate, Precision) and aggregate.by_group:
            cases = [case for case in select_counted_cases(suite, aggregate) if not case.suspended]
            with_negative = {case.group for case in cases if case.label == "negative"}
            if groups := sorted({case.group for case in cases if case.group} - with_negative):
                yield (
                    f"Warning: `{aggregate.name}` is 1 whatever happens in a group with no case labelled "
                    f"negative: {join_names(groups)}. Add such a case to each."
                )


def _warn_of_unused_ignores(suite: Suite) -> Iterator[str]:
    own = (check for case in suite.cases for check in case.assertions)
    checks = map(unwrap, (*suite.assertions, *own))
    by_ignore = {
        (each.name, *each.ignore): each for each in checks if isinstance(each, Fields) and each.ignore
    }
    for check in by_ignore.values():
        values = (read_expected(case.expected) if suite.parse else case.expected for case in suite.cases)
        try:
            unused = check.find_unused_ignores(values)
        except RecursionError:  # That case's row says that it is nested too deeply.
            continue
        if unused:
            yield (
                f"Warning: in the `ignore` of `{check.name}`, no field of any case's `expected` matches "
                f"{join_names(unused)}. Write the whole path, such as `lines.*.note`, or remove it."
            )
