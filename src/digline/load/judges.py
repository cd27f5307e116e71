"""Gives a suite's `judge` to each judged check that names none, and makes a check of a case's `criteria`.

This happens once, at load, before any identity or digest is computed. So nothing later can tell such a check
from one that was written out in full. The user's own objects are not changed: suites may share them.
"""

import dataclasses
import operator
import typing
from functools import cache
from typing import Any

from digline.checks.wrappers import replace_leaves
from digline.core.base import AssertionBase, BuiltInCheck
from digline.core.errors import Refusal
from digline.core.judges import ClaimJudge
from digline.core.wording import join_names
from digline.judges.criteria import Criteria
from digline.providers.registry import find_provider, split_coordinate
from digline.run.case import Case
from digline.run.suite import Suite

_EXAMPLE = '"anthropic/claude-haiku-4-5"'
ADD_JUDGE_IN_TOML = f"Put a line such as this under `[suite]`:\njudge = {_EXAMPLE}"
_ADD_JUDGE_IN_PYTHON = f"Pass one to `Suite(...)`, such as:\njudge={_EXAMPLE}"


class NamedJudges:
    """Makes judges from "provider/model". Checks that name the same one share it, and so its connections."""

    def __init__(self) -> None:
        self._make = cache(_make_judge)

    def get(self, coordinate: str, check: type = Criteria) -> Any:
        return self._make(coordinate, _takes_claim_judge(check))


def _make_judge(coordinate: str, counts_claims: bool) -> Any:
    name, model = split_coordinate(coordinate)
    provider = find_provider(name)
    if counts_claims:
        return provider.claim_judge(model=model)
    return provider.judge(model=model)


@cache
def _takes_claim_judge(check: type) -> bool:
    if not issubclass(check, BuiltInCheck):
        return False
    return ClaimJudge in typing.get_args(typing.get_type_hints(check)["judge"])


class JudgeBinder:
    """Binds one suite's judge, which is a function, a "provider/model" or None."""

    def __init__(self, judge: object, named: NamedJudges) -> None:
        self._judge = judge
        self._named = named
        self._unserved: dict[str, None] = {}

    def bind_case(self, case: Case) -> Case:
        checks = tuple(map(self.bind, case.assertions))
        if case.criteria:
            checks += (self.bind(Criteria(case.criteria)),)
        elif all(map(operator.is_, checks, case.assertions)):
            return case
        return dataclasses.replace(case, assertions=checks, criteria=())

    def bind(self, check: AssertionBase) -> AssertionBase:
        """Returns a copy of the check with the judge, or the check itself if it needs none."""
        return replace_leaves(check, self._bind_leaf)

    def _bind_leaf(self, check: AssertionBase) -> AssertionBase:
        if check.KIND != "judged" or not dataclasses.is_dataclass(check):
            return check
        takes_judge = any(field.init and field.name == "judge" for field in dataclasses.fields(check))
        if not takes_judge or getattr(check, "judge", None) is not None:
            return check
        if isinstance(self._judge, str):
            return dataclasses.replace(check, judge=self._named.get(self._judge, type(check)))
        if self._judge is not None:
            return dataclasses.replace(check, judge=self._judge)
        if isinstance(check, BuiltInCheck):  # A custom check may do without.
            self._unserved[check.name] = None
        return check

    def explain_missing_judge(self, fix: str) -> str | None:
        """Returns the refusal, if any check so far was left with no judge."""
        if not self._unserved:
            return None
        return f"there is no judge for {join_names(self._unserved)}. {fix}"


def bind_suite(suite: Suite) -> Suite:
    """Returns a Python suite as it is to run. Raises `Refusal`."""
    named = NamedJudges()
    if isinstance(suite.judge, str):
        named.get(suite.judge)  # A misspelt one is refused even while no check uses it.
    if isinstance(suite.simulator, str):
        suite = dataclasses.replace(suite, simulator=named.get(suite.simulator))
    binder = JudgeBinder(suite.judge, named)
    checks = [binder.bind(check) for check in suite.assertions]
    cases = [binder.bind_case(case) for case in suite.cases]
    if message := binder.explain_missing_judge(_ADD_JUDGE_IN_PYTHON):
        raise Refusal(message)
    if all(map(operator.is_, (*checks, *cases), (*suite.assertions, *suite.cases))):
        return suite
    return dataclasses.replace(suite, assertions=checks, cases=cases)
