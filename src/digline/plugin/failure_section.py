"""Shortens pytest's ERRORS and FAILURES sections, where a suite's failures are read together.

Each report keeps its complete message, for JUnit, IDEs and hooks. Only while pytest writes those two
sections does it hold a text without what the suite's rows share, which the summary then gives once. This
happens where the terminal is, since under xdist only the controller knows what has been said already.
"""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from digline.engine.suite_run import SuiteRun
from digline.gate.comparison import compare
from digline.gate.rows import Row
from digline.plugin import compat
from digline.plugin.accept_hints import AcceptHints
from digline.plugin.items import redact_for_terminal, select_failing
from digline.report.failure_list import describe_compacting, format_failures
from digline.report.text import to_one_line


@dataclass(frozen=True, slots=True)
class _Failure:
    report: pytest.TestReport
    rows: list[Row]


class FailureSection:
    """Remembers each suite's failed reports, and swaps their texts while pytest prints them."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._failures: dict[SuiteRun, list[_Failure]] = {}
        self._compacted: set[SuiteRun] = set()
        self._swaps = ExitStack()

    def add(self, run: SuiteRun, report: pytest.TestReport, rows: Sequence[Row]) -> None:
        """Takes a failed report, unless something else than its rows wrote its message."""
        failing, message = select_failing(rows), compat.get_failure_message(report)
        if failing and message and message.startswith(to_one_line(failing[0].label)):
            self._failures.setdefault(run, []).append(_Failure(report, failing))

    def is_left_to_summary(self, run: SuiteRun) -> bool:
        """Tells whether the summary gives the diff and the way to accept. A lone failure gives its own."""
        count = len(self._failures.get(run, ()))
        return count > 0 if self._config.option.tbstyle in ("line", "no") else count > 1

    def list_closing_lines(self, run: SuiteRun) -> list[str]:
        """Returns what ends the suite's summary: how to see more, and how to accept."""
        if not self.is_left_to_summary(run):
            return []
        hints = AcceptHints(self._config, run.plan, run.gate, run.results, run.key if run.is_stored else None)
        hint = hints.format_for_suite([each.rows for each in self._failures[run]])
        lines = [describe_compacting("pytest -vv")] if run in self._compacted else []
        return lines + (hint.split("\n") if hint else [])

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # Around the terminal reporter's own wrapper.
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        if self._failures:
            compat.index_teardown_reports(terminalreporter)
        with self._swaps:
            for run, failures in self._failures.items() if self._config.option.tbstyle != "no" else ():
                if self.is_left_to_summary(run):
                    self._shorten(run, failures)
            return (yield)

    # The sections are written by now, and other plugins' summaries are still to come.
    @pytest.hookimpl(specname="pytest_terminal_summary", tryfirst=True)
    def pytest_terminal_summary_restore(self) -> None:
        self._swaps.close()

    def _shorten(self, run: SuiteRun, failures: list[_Failure]) -> None:
        # pytest prints ERRORS first, and leaves out what it showed on entering the debugger.
        printed = [each for each in failures if not compat.was_shown_by_debugger(each.report)]
        printed.sort(key=lambda each: each.report.when == "call")
        rows = [row for each in printed for row in each.rows]
        comparison = compare(run.plan.spec.info, run.gate.config, run.gate.lookup, rows, run.results)
        visible = redact_for_terminal(self._config, comparison)
        names_workers = self._config.pluginmanager.has_plugin("dsession")  # In a line of its own, each time.
        full = self._config.get_verbosity() >= 2
        texts, is_compact = format_failures(visible, full=full, heading_lines=1 + names_workers)
        is_one_line = self._config.option.tbstyle == "line"
        if is_compact and not is_one_line:
            self._compacted.add(run)
        remaining = iter(texts)
        seen: set[tuple[str, tuple[str, str]]] = set()
        for each in printed:
            report, case = each.report, each.rows[0].case
            message = "\n".join([next(remaining) for _ in each.rows])
            # What a case printed is attached to each of its red rows.
            sections = [section for section in report.sections if (case, section) not in seen]
            seen.update((case, section) for section in sections)
            shown = None if is_one_line and report.when == "call" else message
            self._swaps.enter_context(compat.swap_failure_message(report, shown, sections))
