"""Refuses a suite whose cases lack what a check `NEEDS`, before any answer is paid for."""

from collections.abc import Iterator

from digline._util.files import is_users_class
from digline.checks.reading import list_readers_of_expected
from digline.checks.wrappers import list_leaves
from digline.core.base import AssertionBase, BuiltInCheck, Need
from digline.core.wording import join_names, pluralize
from digline.load.locations import Location
from digline.run.case import Case, list_checks_of
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

_FIXES: dict[Need, str] = {
    "expected": "Write the right answer there",
    "context": "The target reports no passages, so list them there (or set an HTTP target's `context_path`)",
}


def refuse_unmet_needs(loaded: LoadedSuite) -> None:
    lacking: dict[tuple[str, Need], list[Case]] = {}
    for case in loaded.suite.cases:
        if case.suspended:
            continue
        for unmet in list_unmet_needs(loaded, case):
            lacking.setdefault(unmet, []).append(case)
    location = Location(loaded.path).on_line(loaded.cases_line)
    for (name, need), cases in lacking.items():
        ids = list(dict.fromkeys(case.id for case in cases))
        location.report(
            f"`{name}` needs `{need}`, which is missing from {pluralize(len(ids), 'case')} "
            f"({join_names(ids)}). {_FIXES[need]}, or leave the check out of that case."
        )
    if location.problems:
        raise location.to_refusal()


def list_unmet_needs(loaded: LoadedSuite, case: Case) -> list[tuple[str, Need]]:
    """Returns the name of each check that cannot judge the case, with what it lacks."""
    unmet = []
    for check in list_checks_of(case, loaded.suite.assertions):
        for need in _list_needs(check):
            if not _may_have(loaded, case, need):
                unmet.append((check.name, need))
    return unmet


def _list_needs(check: AssertionBase) -> Iterator[Need]:
    readers = {"expected": list_readers_of_expected(check), "context": list_leaves(check)}
    for need in _FIXES:
        if any(isinstance(leaf, BuiltInCheck) and need in leaf.NEEDS for leaf in readers[need]):
            yield need


def _may_have(loaded: LoadedSuite, case: Case, need: Need) -> bool:
    if need == "expected":
        if isinstance(case.expected, str):
            return bool(case.expected.strip())
        return case.expected is not None
    if case.context:
        return True
    if case.calibration:  # The target is not asked.
        return False
    target = loaded.target
    if loaded.suite.trace or not isinstance(target, BuiltInTarget) or is_users_class(type(target)):
        return True
    return bool(getattr(target, "context_path", None))
