"""Puts what was read from a TOML suite's files together as a `Suite`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from digline.core.base import AssertionBase
from digline.load.forms import Form
from digline.load.places import Finding, Place
from digline.run.case import Case
from digline.run.suite import Suite

NO_DISCLOSURE = (
    "it widens what may leave your perimeter, and a data file is too easily generated or copied "
    "to be trusted with that. Write a suite.py, where it gets reviewed as code."
)
NO_RUN_ASSERTIONS = "aggregates are `[[assertions]]` entries like any other check."
SUITE = Form(
    Suite,
    "a suite",
    {
        "disclosure": NO_DISCLOSURE,
        "assertions": "each check is an `[[assertions]]` table of its own, outside `[suite]`.",
        "run_assertions": NO_RUN_ASSERTIONS,
        "environments": "declare each further environment with an `[env.NAME]` table.",
    },
)
_ABOUT_CHECKS = {"assertions", "counted_only"}


@dataclass(frozen=True)
class Assembly:
    arguments: Mapping[str, Any]
    checks: list[tuple[AssertionBase, Place]]
    cases: list[tuple[Case, Place]]
    place: Place
    """Of `[suite]`."""

    def build(self) -> Suite | None:
        suite, findings = self._attempt([check for check, _ in self.checks], [case for case, _ in self.cases])
        self._report(findings)
        return suite

    def inspect(self, checks_are_whole: bool) -> None:
        """Report what can be said while some entries are unreadable.

        Cases and checks are tried apart, since a gap among the ones would echo among the others.
        """
        cases = [replace(case, assertions=()) if case.assertions else case for case, _ in self.cases]
        echoes = {*_ABOUT_CHECKS, "never_noise", *([] if cases else ["cases"])}
        _, findings = self._attempt([], cases)
        self._report(each for each in findings if _key(each) not in echoes)
        if checks_are_whole and self.checks:
            _, findings = self._attempt([check for check, _ in self.checks], [])
            self._report(each for each in findings if _key(each) in _ABOUT_CHECKS)

    def _attempt(self, checks: list[AssertionBase], cases: list[Case]) -> tuple[Suite | None, list[Finding]]:
        aside = replace(self.place, findings=[])
        return SUITE.construct(
            {**self.arguments, "assertions": checks, "cases": cases}, aside
        ), aside.findings

    def _report(self, findings: Iterable[Finding]) -> None:
        self.place.findings.extend(Finding(self._place_of(each), each.message) for each in findings)

    def _place_of(self, finding: Finding) -> Place:
        """`Suite` blames a whole parameter. The entry that its message names first is a better place."""
        if _key(finding) == "cases":
            named = {case.id: place.at(entry="") for case, place in self.cases}
        elif _key(finding) == "assertions":
            named = {check.name: place for check, place in self.checks}
        elif _key(finding) == "environments":
            return replace(self.place, address=("env",), entry="[env]")
        else:
            return finding.place
        names = re.findall(r"`([^`]*)`", finding.message)
        return next((named[name] for name in names if name in named), finding.place)


def _key(finding: Finding) -> str | int:
    return finding.place.address[-1]
