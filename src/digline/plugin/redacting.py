"""Under redaction, withholds case data that pytest would show outside digline's own rows.

These hooks are registered with the first suite, in each process that collects. They run at a collection
error, as each report is made, and as the session finishes.

A fixture that a target shares with other tests ends with the last test of its scope, whichever that is, or
after Ctrl-C with the session. What it prints or raises then may quote the cases that it has seen.
"""

import io
from collections.abc import Generator
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import pytest

from digline.plugin import compat
from digline.plugin.items import RowItem, find_skip_reason


def format_withheld(error: type[BaseException], phase: str) -> str:
    return f"{error.__name__} in {phase} (withheld by --digline-redact)"


class RedactionHooks:
    def __init__(self) -> None:
        self._fixtures: set[str] = set()
        """The names of those that rows have used."""
        self._scopes: set[object] = set()
        """The nodes above those rows."""
        self._shared_fixture_ended = False
        self._late_error: str | None = None

    @classmethod
    def register(cls, config: pytest.Config) -> None:
        # Either would print the plugin's own variables, which hold answers.
        config.option.showlocals = config.option.fulltrace = False
        config.pluginmanager.register(cls(), "digline-redaction")

    def pytest_exception_interact(self, node: object, report: pytest.CollectReport) -> None:
        """Drops what a suite file printed before it failed to load."""
        if isinstance(node, compat.CustomModule):
            report.sections.clear()

    def pytest_fixture_post_finalizer(self, fixturedef: Any, request: pytest.FixtureRequest) -> None:
        if fixturedef.argname in self._fixtures and request.node in self._scopes:
            self._shared_fixture_ended = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        ended = self._shared_fixture_ended
        self._shared_fixture_ended = False
        if isinstance(item, RowItem):
            if call.when == "setup":
                self._fixtures.update(item.list_used_fixtures())
                self._scopes.update(item.getparent(pytest.Module).listchain())  # type: ignore[union-attr]
        elif ended and call.when == "teardown":
            report.sections = [section for section in report.sections if not section[0].endswith(" teardown")]
            if call.excinfo and find_skip_reason(report) is None:
                report.longrepr = format_withheld(call.excinfo.type, "teardown")
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """After Ctrl-C, pytest would tear down what is left with its capture turned off."""
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                compat.tear_down_all(session)
        except (Exception, BaseExceptionGroup, pytest.fail.Exception) as error:
            self._late_error = format_withheld(type(error), "teardown")
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._late_error:
            terminalreporter.line(self._late_error, red=True)
