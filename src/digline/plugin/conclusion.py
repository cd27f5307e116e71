"""The hooks of the process that reports: the header, the rows as they come in, and the end."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from digline.gate.comparison import compared, unfinished
from digline.gate.rows import Row
from digline.plugin import junit, private
from digline.plugin.closing import Closed, close_all
from digline.plugin.explaining import audience_of
from digline.plugin.header import header_lines
from digline.plugin.ids import RUN, item_id, unescaped
from digline.plugin.keeper import Keeper
from digline.plugin.options import SETTINGS
from digline.plugin.progress import LiveLine
from digline.plugin.record import Record
from digline.report.disclose import disclosed
from digline.report.summary import summary_lines
from digline.run.files import shown

_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class Conclusion:
    def __init__(self, config: pytest.Config, keeper: Keeper) -> None:
        self._config = config
        self._keeper = keeper
        self._settings = config.stash[SETTINGS]
        self.just_decided: tuple[str, Sequence[Row]] = "", ()
        """From an item in this very process, which saves asking the gate again."""
        self._live: LiveLine | None = None
        self._closed: list[Closed] = []
        self._remarks: list[str] = []

    def pytest_report_collectionfinish(self) -> list[str]:
        option = self._config.option
        if option.collectonly or option.setuponly:
            return []
        if self._live is None and sys.stdout.isatty() and getattr(option, "capture", "no") != "no":
            self._start_live_line()
        return [line for record in self._keeper.records for line in header_lines(record, self._settings)]

    def _start_live_line(self) -> None:
        if os.environ.get("TERM") != "dumb":
            self._live = LiveLine(sys.stdout.fileno())
            self._keeper.on_progress = self._live.draw

    def claim_crash(self, report: pytest.TestReport) -> None:
        """xdist reports the item that a dead worker held as FAILED. One of ours was not judged: an ERROR."""
        for number, record in enumerate(self._keeper.records):
            if report.nodeid.startswith(prefix := f"{record.plan.nodeid}::"):
                case, _, row = report.nodeid.removeprefix(prefix).partition("::")
                if case == RUN or unescaped(case) in record.gate.rules.cases:
                    tag = {"suite": number, "case": None if case == RUN else case, "row": row or None}
                    report.when, report.digline = "setup", {**tag, "decided": False}  # type: ignore[attr-defined]
                return

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        tag = getattr(report, "digline", None)
        if not (tag or report.failed or self._live):
            return
        with self._keeper.lock:
            if self._live:
                self._live.clear()
            if tag is None:
                self._keeper.failures += report.failed
                return
            record = self._keeper.records[tag["suite"]]
            nodeid, decided = self.just_decided
            rows = list(decided if decided and nodeid == report.nodeid else _rows(record, tag, report))
            record.rows.update(((row.case, row.name), row) for row in rows)
        if report.outcome != "rerun" and self._config.hook.pytest_digline_row.get_hookimpls():  # type: ignore[comparison-overlap]
            self._announce(record, rows, report.nodeid)

    def _announce(self, record: Record, rows: list[Row], nodeid: str) -> None:
        from digline.report.json_report import document

        results = {row.case: record.results[row.case] for row in rows if row.case in record.results}
        comparison = compared(
            record.plan.outline.heading, record.gate.rules, record.gate.reference, rows, results
        )
        (suite,) = document([disclosed(comparison, audience_of(self._config))])["suites"]
        for row in suite["rows"]:
            self._config.hook.pytest_digline_row(
                config=self._config, row={**row, "suite": record.plan.path, "nodeid": nodeid}
            )

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit file is written.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        interrupted = exitstatus not in _RAN_TO_THE_END or bool(session.shouldfail or session.shouldstop)
        with self._keeper.lock:
            self._keeper.closed = True  # Workers may outlive an interrupted controller.
            if self._live:
                self._live.close()
            dry = self._config.option.setuponly or self._config.option.collectonly
            records = [] if dry else self._keeper.records
            self._closed = close_all(records, interrupted=interrupted)
        self._add_junit_properties()
        reported = self._write_reports()
        if session.exitstatus == pytest.ExitCode.OK and (
            self._keeper.cut_short or not reported or any(each.failed for each in self._closed)
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _add_junit_properties(self) -> None:
        for closed in self._closed if junit.place(self._config) == "testsuite" else ():
            for row in closed.comparison.rows:
                for name, value in junit.properties(row, f"{closed.path}::{item_id(row.case, row.name)}"):
                    private.add_junit_property(self._config, name, value)

    def _write_reports(self) -> bool:
        if not self._settings.reports or self._config.option.collectonly:
            return True
        from digline.report.formats import render

        written, comparisons = True, [each.comparison for each in self._closed]
        if self._had_collection_errors():
            comparisons = [
                unfinished(each, "a file could not be collected, and it may be a suite")
                for each in comparisons
            ]
        for path in self._settings.reports:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(
                    render(comparisons, path.suffix.lower(), redact=self._settings.redact).encode()
                )
                self._remarks.append(f"Report written to {shown(path)}")
            except OSError as error:
                self._remarks.append(
                    f"The report {shown(path)} could not be written: {error.strerror or error}."
                )
                written = False
        return written

    def _had_collection_errors(self) -> bool:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        return (
            any(report.when == "collect" for report in terminal.stats.get("error", ())) if terminal else False
        )

    # Last, so that an observer that raises costs no JUnit file.
    @pytest.hookimpl(specname="pytest_sessionfinish", trylast=True)
    def pytest_sessionfinish_for_observers(self) -> None:
        hook = self._config.hook.pytest_digline_run_finished
        if hook.get_hookimpls():
            from digline.report.json_report import document

            audience = audience_of(self._config)
            for suite in document([disclosed(each.comparison, audience) for each in self._closed])["suites"]:
                hook(config=self._config, run=suite)

    @property
    def _started(self) -> list[Closed]:
        return [each for each in self._closed if each.started]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._started or self._remarks:
            terminalreporter.section("digline")
        for each in self._started:
            first, *rest = summary_lines(disclosed(each.comparison, audience_of(self._config)), each.path)
            green = each.comparison.verdict == "passed"
            terminalreporter.line(first, bold=True, green=green, red=not green)
            for line in [*rest, *(f"  {remark}" for remark in each.remarks)]:
                terminalreporter.line(line)
        for remark in self._remarks:
            terminalreporter.line(remark)


def _rows(record: Record, tag: dict[str, Any], report: pytest.TestReport) -> Iterator[Row]:
    """The rows behind a report. The gate is pure, so here it gives what it gave the item."""
    gate, name = record.gate, tag["row"] and unescaped(tag["row"])
    if tag["case"] is None:
        yield gate.run_row(name, record.results) if tag["decided"] else _undecided(None, name, report)
        return
    case = unescaped(tag["case"])
    measures = record.results[case].measures if case in record.results else {}
    for rule in gate.rules.checks_of(case):
        if name in (None, rule.row):
            yield (
                gate.case_row(case, rule, measures.get(rule.key))
                if tag["decided"]
                else _undecided(case, rule.row, report)
            )


def _undecided(case: str | None, name: str, report: pytest.TestReport) -> Row:
    if report.skipped:
        return Row(case, name, "skipped", "skipped", "skipped by a mark or a fixture")
    return Row(
        case,
        name,
        "error",
        "not_judged",
        "a fixture failed, or its worker crashed; pytest's output has the cause",
    )
