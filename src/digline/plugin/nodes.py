"""The collection tree: a suite is a Module, a case a Class, and a row a Function.

Those are the node types that fixture scopes and IDEs understand. Collecting only reads.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from digline.core.errors import Refusal
from digline.core.wording import listed
from digline.load.modules import siblings
from digline.load.recognise import looks_like_suite
from digline.plugin import private
from digline.plugin.ids import RUN, escaped, run_row_id
from digline.plugin.items import CaseItem, RunItem
from digline.plugin.options import SETTINGS
from digline.plugin.session import Session
from digline.plugin.suites import CollectedSuite
from digline.report.wording import printable
from digline.run.files import shown
from digline.store.paths import find_baselines


class SuiteFile(pytest.Module):
    suite: CollectedSuite

    def _getobj(self) -> ModuleType:
        try:
            self._refuse_if_unrecognisable()
            self.suite = Session.of(self.config).collect(self.path, self.nodeid)
        except Refusal as refusal:
            raise self.CollectError(printable(str(refusal))) from None
        return self.suite.loaded.module or ModuleType(self.path.stem)

    def _refuse_if_unrecognisable(self) -> None:
        if not looks_like_suite(self.path):
            baseline = find_baselines(self.path)[0]
            raise Refusal(
                f"{shown(self.path)} no longer looks like a digline suite, "
                f"but {shown(baseline)} is its baseline. "
                "Restore the suite, or delete that baseline if the suite is meant to be gone."
            )

    def collect(self) -> Iterator[pytest.Item | pytest.Collector]:
        # pytest's own collection gives the file's fixtures, marks and any ordinary tests in it.
        ordinary = list(super().collect())
        self._look_up_fixtures()
        settings = self.config.stash[SETTINGS]
        for case in self.suite.outline.rules.cases:
            if settings.item_per_case:
                yield CaseItem.make(self, self.suite, escaped(case), case)
            else:
                yield CaseNode.from_parent(self, name=escaped(case), case=case)
        yield CaseNode.from_parent(self, name=RUN, case=None)
        yield from ordinary

    def _look_up_fixtures(self) -> None:
        suite = self.suite
        needs = _needing(suite.fixtures)
        probe = pytest.Function.from_parent(self, name="target", callobj=needs)
        suite.fixture_info, suite.definitions = (
            private.fixture_info(probe),
            private.fixture_definitions(probe),
        )
        if missing := [
            name for name in suite.fixtures if name not in suite.definitions and name != "request"
        ]:
            raise self.CollectError(
                f"{shown(self.path)}: the target takes {listed(missing)}, and no such fixture is defined. "
                "Its parameters after the case are fixtures: define them in this file or a conftest.py, "
                "or give them defaults."
            )
        if varied := [name for name, each in suite.definitions.items() if each.params is not None]:
            raise self.CollectError(
                f"{shown(self.path)}: the fixture {listed(varied)} has `params`, "
                "but a case has one baseline entry "
                "and so is asked in one way. Use an environment or a suite for each variant."
            )

    def setup(self) -> None:
        if self.suite.loaded.module is not None:
            stack = ExitStack()
            stack.enter_context(siblings(self.path))
            self.addfinalizer(stack.close)

    @cached_property
    def ihook(self) -> Any:
        # pytest works this out anew at every use, several times an item.
        return self.session.gethookproxy(self.path)


def _needing(fixtures: list[str]) -> Any:
    def target() -> None:
        """Stands for the target, whose first parameter is no fixture."""

    return pytest.mark.usefixtures(*fixtures)(target) if fixtures else target


class _Rows:
    """What pytest takes for a case's test class."""


class CaseNode(pytest.Class):
    """A case, or with no case, `@run`."""

    def __init__(self, *, case: str | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case

    def _getobj(self) -> type:
        return _Rows

    @property
    def ihook(self) -> Any:
        return self.parent.ihook if self.parent else None

    def collect(self) -> Iterator[pytest.Item]:
        assert isinstance(self.parent, SuiteFile)
        suite = self.parent.suite
        rules = suite.outline.rules
        if self.case is None:
            yield from (RunItem.make(self, suite, run_row_id(row), None, row) for row in rules.run_rows)
        else:
            for rule in rules.checks_of(self.case):
                yield CaseItem.make(self, suite, escaped(rule.row), self.case, rule.row)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
