"""The items. A row's work is done in its set-up, where a failure is what pytest calls an ERROR."""

from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import pytest

from digline.gate.rows import Row, worst
from digline.gate.rules import CheckRule
from digline.plugin.explaining import explanation, skip_reason
from digline.plugin.ids import item_id
from digline.plugin.options import SETTINGS
from digline.plugin.runner import Fixtures, Runner, Stopping
from digline.plugin.suites import ENVIRONMENT_FIXTURE, CollectedSuite

_STOPPED = "not asked: -x or --maxfail had been met"


@pytest.mark.digline
def _row() -> None:
    """pytest wants a function for an item; `runtest` never calls it."""


class RowItem(pytest.Function):
    suite: CollectedSuite
    case: str | None
    row: str | None
    """None when the item stands for all the rows of its case."""
    place: int
    """Its rank in declared order."""
    rows: tuple[Row, ...] = ()
    """The gate's answer, once set-up has got that far."""
    headline: str | None = None
    """Set when the gate, and not some fixture, made the item red."""

    @classmethod
    def make(
        cls,
        parent: pytest.Collector,
        suite: CollectedSuite,
        name: str,
        case: str | None,
        row: str | None = None,
    ) -> Self:
        item = cls.from_parent(parent, name=name, callobj=_row, fixtureinfo=suite.fixture_info)
        item.suite, item.case, item.row, item.place = suite, case, row, next(suite.places)
        return item

    @property
    def runner(self) -> Runner:
        assert self.suite.runner, "a selected item's suite is planned when collection ends"
        return self.suite.runner

    @property
    def ihook(self) -> Any:
        return self.parent.ihook if self.parent else None

    def decide(self) -> list[Row]:
        raise NotImplementedError

    def rule(self) -> CheckRule | None:
        raise NotImplementedError

    def setup(self) -> None:
        self.rows, self.headline = (), None
        if reason := self.suite.skipped:
            pytest.skip(reason)
        if self.config.option.setuponly:
            self.rehearse()
            return
        try:
            self.rows = tuple(self.decide())
        except Stopping:
            pytest.skip(_STOPPED)
        row = worst(list(self.rows))
        if row.outcome == "skipped":
            pytest.skip(skip_reason(self, row))
        if row.outcome == "error":
            self._fail()

    def rehearse(self) -> None:
        """What `--setup-only` and `--setup-plan` do in place of any call."""

    def runtest(self) -> None:
        row = worst(list(self.rows))
        if row.outcome == "failed" or (row.outcome == "xfail" and self.config.option.runxfail):
            self._fail()
        if row.outcome == "xfail":
            pytest.xfail(row.why)

    def _fail(self) -> NoReturn:
        self.headline, text = explanation(self, self.rows)
        pytest.fail(text, pytrace=False)

    @cached_property
    def location(self) -> tuple[str, int | None, str]:
        # pytest would work out the file's relative path anew for each item.
        return self.suite.path, *self.reportinfo()[1:]

    def reportinfo(self) -> tuple[Path, int, str]:
        # Given the node id's own tail, `pytest -v` would print each dot in it as `::`.
        return self.path, self.suite.line_of(self.rule()) - 1, f"[digline] {item_id(self.case, self.row)}"


class CaseItem(RowItem):
    case: str

    def rule(self) -> CheckRule | None:
        rules = self.suite.outline.rules.checks_of(self.case) if self.row else ()
        return next((rule for rule in rules if rule.row == self.row), None)

    def decide(self) -> list[Row]:
        self.secure()
        return self.runner.rows_of(self.case, None if self.row is None else (self.row,))

    def secure(self) -> None:
        if self.runner.lacks(self.case):
            self.runner.secure(self.case, self._fixtures)

    def rehearse(self) -> None:
        if self.runner.lacks(self.case) and self.case not in self.suite.rehearsed:
            self.suite.rehearsed.add(self.case)
            self._fixtures()

    def _fixtures(self) -> Fixtures:
        """Only the item that runs a case sets fixtures up; its siblings just read the result."""
        if self.config.stash[SETTINGS].replay:
            return {}
        pytest.Function.setup(self)
        values = {**self.funcargs, ENVIRONMENT_FIXTURE: self.suite.loaded.environment}
        return {name: values[name] for name in self.suite.parameters}


class StandIn(CaseItem):
    """Runs a case that an aggregate needs and no selected item has run. It is never reported."""

    def setup(self) -> None:
        try:
            self.secure()
        except Stopping:
            pytest.skip(_STOPPED)

    def runtest(self) -> None:
        pass


class _WithPlainId(pytest.Item):
    # pytest 9 builds an id that, for a name with brackets, never equals the one that --lf reads back.
    def __init__(self, name: str, parent: pytest.Collector, **arguments: Any) -> None:
        super().__init__(name, parent, **{**arguments, "nodeid": f"{parent.nodeid}::{name}"})


class RunItem(RowItem, _WithPlainId):
    row: str
    obstacle: pytest.TestReport | None = None
    """The set-up report of a case that it needs and that could not be run."""

    def rule(self) -> CheckRule | None:
        rules = self.suite.outline.rules
        return rules.drifts.get(self.row) or next(
            (each for each in rules.aggregates if each.row == self.row), None
        )

    def decide(self) -> list[Row]:
        if self.obstacle and isinstance(self.obstacle.longrepr, tuple):
            pytest.skip(self.obstacle.longrepr[2].removeprefix("Skipped: "))
        if self.obstacle:
            pytest.fail(
                f"a case that this row needs could not be set up:\n{self.obstacle.longreprtext}",
                pytrace=False,
            )
        return [self.runner.gate.run_row(self.row, self.runner.results)]
