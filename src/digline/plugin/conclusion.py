"""The hooks of the process that reports: the header, the rows as they come in, and the end."""

import os
import sys
from collections.abc import Sequence

import pytest

from digline.gate.rows import Row
from digline.plugin import junit
from digline.plugin.closing import Closed, close_all
from digline.plugin.explaining import audience_of
from digline.plugin.header import header_lines
from digline.plugin.keeper import Keeper
from digline.plugin.observers import announce_rows, announce_run
from digline.plugin.options import SETTINGS
from digline.plugin.progress import LiveLine
from digline.plugin.tags import rows_behind, tag_of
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
        self._reports: dict[str, str | None] = {}
        """Each report file, and why it could not be written."""

    def pytest_report_collectionfinish(self) -> list[str]:
        if self._keeper.dry:
            return []
        on_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        if self._live is None and on_terminal and self._config.getoption("capture", "no") != "no":
            self._live = LiveLine(sys.stdout.fileno())
            self._keeper.on_progress = self._live.draw
        return [line for record in self._keeper.records for line in header_lines(record, self._settings)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        tag = tag_of(report)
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
            rows = decided if decided and nodeid == report.nodeid else rows_behind(report, tag, record)
            record.rows.update(((row.case, row.name), row) for row in rows)
        if report.passed or report.failed or report.skipped:  # Not pytest-rerunfailures' "rerun".
            announce_rows(self._config, record, rows, report.nodeid)

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit file is written.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        interrupted = exitstatus not in _RAN_TO_THE_END or bool(session.shouldfail or session.shouldstop)
        with self._keeper.lock:
            self._keeper.closed = True  # Workers may outlive an interrupted controller.
            if self._live:
                self._live.close()
            if self._keeper.dry:
                return
            self._closed = close_all(self._keeper.records, interrupted=interrupted)
        for closed in self._closed:
            junit.add_to_testsuite(self._config, closed.path, closed.comparison.rows)
        self._write_reports()
        fell_short = self._keeper.cut_short or any(self._reports.values())
        if session.exitstatus == pytest.ExitCode.OK and (fell_short or any(c.failed for c in self._closed)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _write_reports(self) -> None:
        for path in self._settings.reports:
            from digline.plugin.report_files import write_report

            self._reports[shown(path)] = write_report(
                self._config, path, [c.comparison for c in self._closed]
            )

    # Last, so that an observer that raises costs no JUnit file.
    @pytest.hookimpl(specname="pytest_sessionfinish", trylast=True)
    def pytest_sessionfinish_for_observers(self) -> None:
        for closed in self._closed:
            announce_run(self._config, closed.comparison)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        started = [each for each in self._closed if each.started]
        if started or self._reports:
            terminalreporter.section("digline")
        for each in started:
            first, *rest = summary_lines(disclosed(each.comparison, audience_of(self._config)), each.path)
            green = each.comparison.verdict == "passed"
            terminalreporter.line(first, bold=True, green=green, red=not green)
            for line in [*rest, *(f"  {remark}" for remark in each.remarks)]:
                terminalreporter.line(line)
        for path, problem in self._reports.items():
            terminalreporter.line(problem or f"Report written to {path}", red=bool(problem))
