"""Puts what was read from a TOML suite's files together as a `Suite`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from digline.core.base import AssertionBase
from digline.core.errors import Problem, Refusal
from digline.load.forms import Form
from digline.load.places import Place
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

    def build(self, wanted: Callable[[str | None], bool] = lambda key: True) -> Suite | None:
        """Returns the suite, or None after reporting those of its problems whose key is `wanted`."""
        checks, cases = [check for check, _ in self.checks], [case for case, _ in self.cases]
        try:
            return SUITE.construct({**self.arguments, "assertions": checks, "cases": cases})
        except Refusal as refusal:
            for problem in refusal.problems:
                if wanted(problem.key):
                    self._place_of(problem).report(problem.message)
            return None

    def inspect(self, checks_are_whole: bool) -> None:
        """Report what can be said while some entries are unreadable.

        Cases and checks are tried apart, since a gap among the ones would echo among the others.
        """
        cases = [(replace(case, assertions=()) if case.assertions else case, at) for case, at in self.cases]
        echoes = {*_ABOUT_CHECKS, "never_noise", *([] if cases else ["cases"])}
        replace(self, checks=[], cases=cases).build(lambda key: key not in echoes)
        if checks_are_whole and self.checks:
            replace(self, cases=[]).build(lambda key: key in _ABOUT_CHECKS)

    def _place_of(self, problem: Problem) -> Place:
        for item, place in (*self.checks, *self.cases):
            if item is problem.item:
                # The message already names the case.
                return place.at(entry="") if isinstance(item, Case) else place
        if problem.key == "environments":
            return replace(self.place, address=("env",), entry="[env]")
        return self.place.at(problem.key) if problem.key else self.place
