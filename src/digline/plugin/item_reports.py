"""Puts a row's outcome on pytest's `TestReport`, and finds the row again from that report.

Under xdist a report crosses from a worker to the controller. It carries only a small tag that names its rows:
the controller has the results, and the gate is pure, so it can decide the same rows again.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict

import pytest

from digline.engine.suite_run import FinishedRun, SuiteRun
from digline.gate.decide import error, skip
from digline.gate.rows import Row
from digline.plugin import compat
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import RowItem, UncheckedItem
from digline.plugin.options import OPTIONS
from digline.plugin.redacting import format_withheld
from digline.report.text import make_printable, to_one_line
from digline.run.case import RUN
from digline.run.node_ids import format_id_suffix, format_item_id, unescape_name
from digline.run.secrets import scrub

_TAG = "digline"
SKIPPED_UNDER_STRICT = (
    "--digline-strict requires every selected row to be judged. "
    "Suspend the case and promote that, or deselect the row."
)

Sections = list[tuple[str, str]]


class ReportTag(TypedDict):
    run: int
    """An index into the coordinator's runs."""
    item: str
    """The node id after the file, without an environment. Escaped, since execnet cannot send every text."""
    decided: bool
    """The outcome is the gate's, rather than a fixture's, a mark's or a crash's."""
    skipped: bool
    """A mark or a fixture skipped it, which `--digline-strict` has made an error."""


class ReportUpdater:
    def __init__(self, config: pytest.Config) -> None:
        self._redact = config.stash[OPTIONS].redact
        settings = config.stash[OPTIONS].settings
        self._strict = settings.strict and not (settings.promote or config.option.setuponly)
        self._junit_per_item = _find_junit_element(config) == "testcase"
        self._case: tuple[CollectedSuite, str] | None = None
        self._case_output: Sections = []

    def update_report(self, report: pytest.TestReport, item: RowItem, call: pytest.CallInfo[None]) -> None:
        """Adds the failure's line, the case's output, the tag and JUnit properties, and masks secrets."""
        if call.excinfo is not None:
            self._update_failure(report, item, call.when, call.excinfo)
        is_unjudged = self._strict and report.skipped and self._refuse_skip(report, item)
        if call.when == "setup":
            self._attach_output(report, item)
        shown = [] if self._redact else report.sections
        report.sections = [(title, _mask(item, text)) for title, text in shown]
        if item.suite.worker and (call.when == "call" or not report.passed):
            if call.when == "teardown":
                item.rows = ()  # pytest calls it an ERROR now, so it must not be promoted.
            item_id = format_item_id(item.case, item.row)
            tag = ReportTag(
                run=item.worker.handle.index, item=item_id, decided=bool(item.rows), skipped=is_unjudged
            )
            setattr(report, _TAG, tag)
            for row in item.rows if self._junit_per_item else ():
                ours = _list_junit_properties(row, "" if item.row else row.name)
                item.user_properties += [each for each in ours if each not in item.user_properties]

    def update_unchecked_report(self, report: pytest.TestReport, item: UncheckedItem) -> None:
        if self._strict and report.skipped and item.unchecked.is_red:
            _keep_red(report, to_one_line(item.unchecked.why))

    def _refuse_skip(self, report: pytest.TestReport, item: RowItem) -> bool:
        """Lets no mark or fixture hide a row from `--digline-strict`. Returns True if it had no outcome."""
        if red := [row for row in item.rows if row.is_red]:
            _keep_red(report, item.headline or f"{red[0].name} is red, and a hook skipped it")
        cases = item.suite.spec.config.cases
        is_suspended = item.case != RUN and cases[item.case].suspended
        if item.rows or is_suspended or item.suite.skipped or item.was_stopped:
            return False
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "an `xfail` that is not run"
        compat.undo_xfail(report)
        report.outcome = "failed"
        report.longrepr = (
            f"{_mask(item, reason.removeprefix('Skipped: '))}: this row was skipped, "
            f"and {SKIPPED_UNDER_STRICT}"
        )
        return True

    def _update_failure(
        self, report: pytest.TestReport, item: RowItem, phase: str, error: pytest.ExceptionInfo[BaseException]
    ) -> None:
        line = (item.location[1] or 0) + 1
        if isinstance(report.longrepr, tuple):  # A skip, located where it was raised.
            report.longrepr = str(item.path), line, report.longrepr[2]
            return
        if phase == "setup" and not error.errisinstance(pytest.xfail.Exception):
            # An `xfail` mark expects a failure; it says nothing of a row that could not be judged.
            compat.undo_xfail(report)
        headline = None if phase == "teardown" else item.headline
        if headline is not None and compat.set_crash_line(report, item.path, line, headline):
            return
        if self._redact:
            report.longrepr = format_withheld(error.type, phase)
        elif (masked := _mask(item, report.longreprtext)) != report.longreprtext:
            report.longrepr = masked

    def _attach_output(self, report: pytest.TestReport, item: RowItem) -> None:
        """Puts a case's output on its first row, and again on each later row that is red."""
        if self._case == (item.suite, item.case):
            if self._case_output and not report.sections and any(row.is_red for row in item.rows):
                _add_sections(report, item, self._case_output)
            return
        self._case = item.suite, item.case
        result = item.suite.worker.results.get(item.case) if item.suite.worker else None
        by_engine = list(result.evidence.captured.items()) if result else []
        captured = [(title, text) for title, text in report.sections if title.startswith("Captured ")]
        by_pytest = [(title.split()[1], text) for title, text in captured]
        self._case_output = by_pytest + by_engine
        _add_sections(report, item, by_engine)


def _keep_red(report: pytest.TestReport, why: str) -> None:
    """Turns a skip or an expected failure back into a failure."""
    compat.undo_xfail(report)
    if report.skipped:
        report.outcome, report.longrepr = "failed", why


def _add_sections(report: pytest.TestReport, item: RowItem, sections: Sections) -> None:
    for stream, text in sections:
        item.add_report_section("setup", stream, make_printable(text))
        report.sections.append((f"Captured {stream} setup", make_printable(text)))


def _mask(item: RowItem, text: str) -> str:
    return item.suite.worker.masker.text(text) if item.suite.worker else scrub(text)


def get_tag(report: pytest.TestReport) -> ReportTag | None:
    return getattr(report, _TAG, None)


def tag_crash(report: pytest.TestReport, runs: Sequence[SuiteRun], *, is_comparing: bool) -> None:
    """Makes an ERROR of the item that a dead worker held, if it is ours. xdist reports it as FAILED."""
    for index, run in enumerate(runs):
        prefix = f"{run.plan.nodeid}::"
        suffix = format_id_suffix(run.plan.spec.info.environment if is_comparing else None)
        if report.nodeid.startswith(prefix) and report.nodeid.endswith(suffix):
            item_id = report.nodeid.removeprefix(prefix).removesuffix(suffix)
            case = item_id.partition("::")[0]
            if case == RUN or unescape_name(case) in run.gate.config.cases:
                report.when = "setup"
                setattr(report, _TAG, ReportTag(run=index, item=item_id, decided=False, skipped=False))
            return


def find_rows(report: pytest.TestReport, tag: ReportTag, run: SuiteRun) -> list[Row]:
    """Returns the rows that a tagged report stands for."""
    gate, (case, _, name) = run.gate, map(unescape_name, tag["item"].partition("::"))
    names = [name] if name else [check.row_name for check in gate.config.checks_of(case)]
    if tag["decided"]:
        return [gate.run_row(name, run.results)] if case == RUN else gate.case_rows(case, run.results, names)
    if tag["skipped"]:
        decision = error("skipped by a mark or a fixture, under --digline-strict")
    elif report.skipped:
        decision = skip("skipped by a mark or a fixture")
    else:
        decision = error("a fixture failed, or its worker crashed; pytest's output has the cause")
    return [Row(case, each, *decision) for each in names]


def _find_junit_element(config: pytest.Config) -> Literal["testcase", "testsuite"] | None:
    """Says where properties go. xunit2, pytest's default, allows them on the test suite only."""
    if not config.getoption("--junitxml", None):
        return None
    return "testsuite" if config.getini("junit_family") == "xunit2" else "testcase"


def add_junit_suite_properties(config: pytest.Config, run: FinishedRun) -> None:
    compared = run.report.info.environment if config.stash[OPTIONS].compared else None
    for row in run.report.rows if _find_junit_element(config) == "testsuite" else ():
        nodeid = f"{run.path}::{format_item_id(row.case, row.name, compared)}"
        for name, value in _list_junit_properties(row, nodeid):
            compat.add_junit_property(config, name, value)


def _list_junit_properties(row: Row, prefix: str) -> list[tuple[str, object]]:
    numbers = {
        "score": row.now.score if row.now else None,
        "baseline_score": row.before.score if row.before else None,
        "threshold": row.check.threshold if row.check else None,
    }
    prefix = f"{to_one_line(prefix)}::" if prefix else ""
    return [(prefix + name, value) for name, value in numbers.items() if value is not None]
