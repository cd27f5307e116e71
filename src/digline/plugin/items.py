"""The pytest items, and the text with which they fail.

An item runs in the process that collected it, so under xdist on a worker. In its set-up it has its case run,
and asks the gate for its rows. A row that could not be judged fails there, which pytest calls an ERROR. The
call phase only turns the outcome into a pass, a FAILED or an XFAIL.

A failure's message ends with the command that accepts the row. `AcceptHints` gathers what the session knows
for `report/next_step.py`, which chooses that command.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn, Self

import pytest

from digline._util.files import make_relative
from digline._util.hidden_ids import hide_ids
from digline.engine.ask import TargetSetup
from digline.engine.debugging import DebuggerQuit
from digline.engine.plan import RunPlan
from digline.engine.stages import FailedSetup, Lease
from digline.engine.unchecked import UncheckedBaseline
from digline.engine.worker import SessionStopping, SuiteWorker
from digline.gate.baseline import list_run_differences
from digline.gate.gate import Gate
from digline.gate.rows import WORST_FIRST, Row, find_worst
from digline.gate.spec import CheckSpec
from digline.plugin import compat
from digline.plugin.collected import ENVIRONMENT_FIXTURE, CollectedSuite
from digline.plugin.loops import LoopHooks
from digline.plugin.options import OPTIONS
from digline.report.failures import FailureText, describe_failure, format_failure
from digline.report.model import NamedRun, gather_cases
from digline.report.next_step import (
    IN_A_TERMINAL,
    FailedItem,
    format_for_terminal,
    format_pytest_command,
    is_acceptable_failure,
    is_in_ci,
    is_mended,
    next_step,
)
from digline.report.redaction import Visibility, view_rows
from digline.report.text import to_one_line
from digline.report.view import RowView, format_opening, list_named_cases
from digline.run.case import RUN
from digline.run.node_ids import format_id_suffix, format_item_id
from digline.run.results import CaseResult

_MARK = pytest.mark.digline


def _placeholder() -> None:
    """pytest wants a function for an item; `runtest` never calls it."""


@dataclass(frozen=True, slots=True)
class ItemFailure:
    """The words with which an item failed."""

    headline: str
    message: str
    rows: tuple[FailureText, ...]
    """Its red rows, worst first."""


class RowItem(compat.CustomFunction, compat.PlainIdItem):
    """Reports one row, or with `--digline-items=case` all the rows of one case."""

    suite: CollectedSuite
    case: str
    """A case's id, or `RUN`."""
    row: str | None
    """The row's name, or None for all the rows of the case."""
    rank: int
    """Its place in declared order."""
    rows: tuple[Row, ...]
    """The gate's answer, once set-up has got that far."""
    failure: ItemFailure | None
    """Set when the gate, and not some fixture, made the item red."""
    failed_setup: FailedSetup | None = None
    """Set when it reports what happened around a hidden visit to its case."""
    failed_teardown: str | None = None
    """What pytest said of the first teardown that failed after a round of cases that it waited for."""
    seconds_in_rounds = 0.0
    """How long the fixtures of those rounds took."""
    was_stopped = False
    """Its case was not asked, because the session had had its failures."""

    @classmethod
    def make(
        cls, parent: pytest.Collector, suite: CollectedSuite, name: str, case: str, row: str | None = None
    ) -> Self:
        name += format_id_suffix(suite.compared)
        item = cls.with_fixtures(parent, name, _placeholder, suite.fixture_info)
        item.suite = suite
        item.case = case
        item.row = row
        item.rank = next(suite.ranks)
        item.rows = ()
        item.failure = None
        item.add_marker(_MARK)
        if case != RUN:
            for tag in suite.spec.config.cases[case].tags:
                item.add_marker(suite.marks[tag])
        for fixture in suite.varied:
            _, marks = compat.read_first_param(fixture)
            item.own_markers += marks
        return item

    @property
    def worker(self) -> SuiteWorker:
        assert self.suite.worker, "a selected item's suite is planned when collection ends"
        return self.suite.worker

    @cached_property
    def row_names(self) -> list[str]:
        """The rows that it reports. A top-up narrows them."""
        if self.row:
            return [self.row]
        return [check.row_name for check in self.suite.spec.config.checks_of(self.case)]

    @cached_property
    def needed_cases(self) -> list[str]:
        """The cases whose results its rows are decided from. A top-up narrows them."""
        return [self.case]

    def get_rows(self) -> list[Row]:
        raise NotImplementedError

    def find_check(self) -> CheckSpec | None:
        raise NotImplementedError

    def setup(self) -> None:
        self.rows = ()
        self.failure = None
        if reason := self.suite.skipped:
            pytest.skip(reason)
        if self.config.option.setuponly:
            self.show_setup()
            return
        if self.case != RUN:  # `SessionHooks` runs the cases of a run-wide row before its set-up.
            with self._handle_stops():
                self._run_group()
                self.worker.ensure_result(self.case, self._set_up_target)
            self.failed_setup = self.worker.failed_setups.get(self.case)
            if self.failed_setup:
                _raise_failed_setup(self.failed_setup)
        self.rows = tuple(self.get_rows())
        row = find_worst(self.rows)
        if row.outcome == "skipped" and row.is_baseline:
            pytest.skip(f"{row.why}. To record one: {self._make_hints().format_promotion()}")
        if row.outcome == "skipped":
            pytest.skip(to_one_line(view_rows([row], {}, find_visibility(self.config))[0].row.why))
        if row.outcome == "error":
            self._fail()

    @contextmanager
    def _handle_stops(self) -> Iterator[None]:
        """Tells pytest why the engine gave up on a case. As a context, it adds no frame above the target."""
        try:
            yield
        except SessionStopping:
            self.was_stopped = True
            pytest.skip("not asked: -x or --maxfail had been met")
        except DebuggerQuit:
            pytest.exit("Quitting debugger")

    def _run_group(self) -> None:
        if self.suite.run_group and self.worker.lacks(self.case):
            self.suite.run_group(self._set_up_target())

    def _set_up_target(self) -> TargetSetup:
        """Only the item that runs a case sets fixtures up; the others just read the result."""
        if self.config.stash[OPTIONS].settings.replay:
            return TargetSetup()
        values = dict(self.set_up_fixtures(self.suite.varied))
        values[ENVIRONMENT_FIXTURE] = self.suite.loaded.environment
        setup = TargetSetup({name: values[name] for name in self.suite.parameters})
        return LoopHooks.of(self.config).add_loop(setup, self, self.suite)

    def show_setup(self) -> None:
        """Does what `--setup-only` and `--setup-plan` want in place of any call."""

    def runtest(self) -> None:
        row = find_worst(self.rows)
        if row.outcome == "failed" or (row.outcome == "xfail" and self.config.option.runxfail):
            self._fail()
        if row.outcome == "xfail":
            pytest.xfail(row.why)

    def teardown(self) -> None:
        if self.failed_teardown:
            pytest.fail(self.failed_teardown, pytrace=False)

    def _fail(self) -> NoReturn:
        red = select_failing(self.rows)
        views = self._view_rows(red)
        failures = [describe_failure(view, full=shows_full_text(self.config)) for view in views]
        texts = [format_failure(failure) for failure in failures]
        if hint := self._make_hints().format_for_item(red):
            texts.append(hint)
        headline = failures[0].headline + format_opening(views[0].case)
        self.failure = ItemFailure(headline, "\n\n".join(texts), tuple(failures))
        pytest.fail(self.failure.message, pytrace=False)

    def _view_rows(self, rows: Sequence[Row]) -> list[RowView]:
        spec = self.suite.spec
        known = self.worker.results
        named = [self.case]
        for row in rows:
            named += list_named_cases(row)
        results = {case: known[case] for case in named if case in known}
        cases = gather_cases(spec.config, results)
        differences = list_run_differences(self.worker.gate.baseline, spec.config, results)
        return view_rows(rows, cases, find_visibility(self.config), spec.info, differences)

    def _make_hints(self) -> "AcceptHints":
        worker = self.worker
        run_key = worker.handle.run_key if worker.is_stored else None
        return AcceptHints(self.config, worker.plan, worker.gate, worker.results, run_key)

    @cached_property
    def location(self) -> tuple[str, int | None, str]:
        # pytest would work out the file's relative path anew for each item.
        return self.suite.path, *self.reportinfo()[1:]

    def reportinfo(self) -> tuple[Path, int, str]:
        # Given the node id's own tail, `pytest -v` would print each dot in it as `::`.
        line = self.suite.find_line(self.case, self.find_check())
        return self.path, line - 1, f"[digline] {format_item_id(self.case, self.row, self.suite.compared)}"


class CaseItem(RowItem):
    """A row of a case."""

    def find_check(self) -> CheckSpec | None:
        for check in self.suite.spec.config.checks_of(self.case):
            if check.row_name == self.row:
                return check
        return None

    def get_rows(self) -> list[Row]:
        return self.worker.gate.case_rows(self.case, self.worker.results, self.row_names)

    def show_setup(self) -> None:
        if self.worker.lacks(self.case) and self.case not in self.suite.shown_setups:
            self.suite.shown_setups.add(self.case)
            self._set_up_target()


class HiddenItem(CaseItem):
    """Gives real fixtures to a case outside its own rows' set-up. It is never reported."""

    lease: Lease | None = None
    """The one visit that it makes. With none, it makes all that its case needs."""

    def setup(self) -> None:
        with self._handle_stops():
            if self.lease:
                self.worker.visit(self.lease, self._set_up_target())
            else:
                self._run_group()
                self.worker.ensure_result(self.case, self._set_up_target)

    def runtest(self) -> None:
        pass


class RunItem(RowItem):
    """A row of the whole run, such as an aggregate or `@run::baseline`."""

    row: str
    failed_case: FailedSetup | None = None
    """Why a case that it needs could not be run."""

    @cached_property
    def needed_cases(self) -> list[str]:
        return list(self.suite.run_rows[self.row].inputs())

    def find_check(self) -> CheckSpec | None:
        run_row = self.suite.run_rows[self.row]
        return run_row.check or run_row.over

    def get_rows(self) -> list[Row]:
        if failure := self.failed_case:
            if failure.outcome == "skipped":
                pytest.skip(failure.headline)
            why = f"a case that this row needs could not be set up:\n{failure.text}"
            pytest.fail(why, pytrace=False)
        return [self.worker.gate.run_row(self.row, self.worker.results)]


class UncheckedItem(compat.PlainIdItem):
    """Stands in the place of `@run::baseline` for a baseline that nothing is held against."""

    def __init__(self, *, unchecked: UncheckedBaseline, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.unchecked = unchecked
        self.add_marker("digline")

    def runtest(self) -> None:
        if not self.unchecked.is_red:
            pytest.skip(to_one_line(self.unchecked.why))
        pytest.fail(to_one_line(self.unchecked.why), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"[digline] {self.unchecked.path}"


def _raise_failed_setup(failure: FailedSetup) -> NoReturn:
    if failure.outcome == "skipped":
        pytest.skip(failure.headline)
    if failure.outcome == "xfailed":
        pytest.xfail(failure.headline)
    pytest.fail(failure.text, pytrace=False)


def find_skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str | None:
    """Returns what was given to `pytest.skip`, if that ended the phase."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return None


def select_failing(rows: Sequence[Row]) -> list[Row]:
    """Returns the rows that a failed item shows, worst first. Known failures count under `--runxfail`."""
    failing = [row for row in rows if row.is_red]
    if not failing:
        failing = [row for row in rows if row.outcome == "xfail"]
    return sorted(failing, key=lambda row: WORST_FIRST.index(row.outcome))


def shows_full_text(config: pytest.Config) -> bool:
    return config.get_verbosity() >= 2


def find_visibility(config: pytest.Config) -> Visibility:
    """Returns what the terminal may show: what `--digline-redact` leaves and, from `-vv`, tool arguments."""
    return Visibility(config.stash[OPTIONS].redact, tool_arguments=shows_full_text(config))


@dataclass(frozen=True, slots=True)
class AcceptHints:
    """Writes the hints of one suite's run, on a worker or on the controller."""

    config: pytest.Config
    plan: RunPlan
    gate: Gate
    results: Mapping[str, CaseResult]
    run_key: str | None
    """None if the run is not stored."""

    def format_for_item(self, rows: Sequence[Row]) -> str | None:
        """Returns the end of an item's own message. `rows` are its red ones, worst first."""
        if not is_acceptable_failure(rows[0]):
            return None
        # Its own cases stand for the run: a look at every result, for each red row, would be quadratic.
        return self._format(rows, self._list_cases(rows[0]), is_only_failure=True)

    def format_for_suite(self, items: Sequence[Sequence[Row]]) -> str | None:
        """Returns the end of the summary. Its example is the first item that can be accepted."""
        acceptable = [rows for rows in items if is_acceptable_failure(rows[0])]
        if not acceptable:
            return None
        mended = [row for row in chain(*items) if is_mended(row)]
        return self._format(acceptable[0], self.results, is_only_failure=len(items) == 1, mended=mended)

    def format_promotion(self) -> str:
        """Returns the pytest command that promotes the whole suite file."""
        return format_pytest_command([self._path], self._environment_flags)

    def _format(
        self,
        rows: Sequence[Row],
        run_cases: Collection[str],
        *,
        is_only_failure: bool,
        mended: Sequence[Row] = (),
    ) -> str:
        """`run_cases` are those that must be replayable for the whole run to be offered."""
        options = self.config.stash[OPTIONS]
        in_ci = is_in_ci()
        run_key = self.run_key
        if options.settings.top_up and rows[0].is_run_wide:
            run_key = None  # The run holds only the thin ones of its cases, so it cannot accept the row.
        saved_to = None
        if run_key and in_ci:  # Outside CI the key is at hand, and later runs go to the same folder.
            saved_to = options.settings.save_to
        run = NamedRun(
            self.plan.spec.info,
            run_key=run_key,
            redacted=options.redact,
            path=self._path,
            saved_to=saved_to,
            needs_whole_promotion=self.gate.lookup.needs_whole_promotion(self.plan.spec.info),
        )
        worst = rows[0]
        item_id = format_item_id(worst.case, worst.name)
        item_flags = []
        if options.item_per_case:
            item_flags.append("--digline-items=case")
            if not worst.is_run_wide:
                item_id = format_item_id(worst.case, None)
        flags = self._environment_flags
        if any(hide_ids(row.case) != row.case for row in (worst, *mended)):
            flags.append("--digline-redact")  # Without it, the item has another name.
        item = FailedItem(
            item_id,
            is_only_failure,
            flags=flags,
            item_flags=item_flags,
            can_replay=self._is_replayable(self._list_cases(worst)),
            can_replay_whole_run=self.plan.whole and self._is_replayable(run_cases),
            mended=mended,
        )
        return "\n".join(format_for_terminal(next_step(run, rows, in_ci, IN_A_TERMINAL, item)))

    @property
    def _path(self) -> str:
        return make_relative(self.config.rootpath / self.plan.path, self.config.invocation_params.dir)

    @property
    def _environment_flags(self) -> list[str]:
        options = self.config.stash[OPTIONS]
        environment = self.plan.spec.info.environment if options.compared else options.env
        return [f"--digline-env={environment}"] if environment else []

    def _list_cases(self, row: Row) -> Collection[str]:
        if row.is_run_wide:
            return self.gate.run_rows[row.name].inputs()
        return [row.case]

    def _is_replayable(self, cases: Collection[str]) -> bool:
        results = [self.results[case] for case in cases if case in self.results]
        return bool(results) and all(result.replayable for result in results)
