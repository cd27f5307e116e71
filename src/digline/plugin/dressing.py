"""Puts a row's outcome on pytest's report, and takes out what may not be shown."""

import pytest

from digline.plugin import junit
from digline.plugin.items import RowItem
from digline.plugin.options import SETTINGS
from digline.plugin.tags import put_tag
from digline.report.wording import printable
from digline.run.secrets import scrub

Sections = list[tuple[str, str]]


class Dresser:
    def __init__(self, config: pytest.Config) -> None:
        self._redact = config.stash[SETTINGS].redact
        self._junit = junit.place(config) == "testcase"
        self._case: tuple[object, str | None] | None = None
        self._case_output: Sections = []

    def dress(self, report: pytest.TestReport, item: RowItem, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            self._dress_failure(report, item, call)
        if call.when == "setup":
            self._attach_output(report, item)
        if report.sections:
            report.sections = (
                [] if self._redact else [(title, _masked(item, text)) for title, text in report.sections]
            )
        if item.suite.runner and (call.when == "call" or not report.passed):
            if call.when == "teardown":
                item.rows = ()  # pytest calls it an ERROR now, so it must not be promoted.
            put_tag(report, item.runner.opening.suite, item.case, item.row, decided=bool(item.rows))
            if self._junit:
                ours = [
                    each for row in item.rows for each in junit.properties(row, "" if item.row else row.name)
                ]
                item.user_properties += [each for each in ours if each not in item.user_properties]

    def _dress_failure(self, report: pytest.TestReport, item: RowItem, call: pytest.CallInfo[None]) -> None:
        assert call.excinfo
        line = (item.location[1] or 0) + 1
        if isinstance(report.longrepr, tuple):  # A skip, located where it was raised.
            report.longrepr = str(item.path), line, report.longrepr[2]
            return
        if (
            call.when == "setup"
            and hasattr(report, "wasxfail")
            and not call.excinfo.errisinstance(pytest.xfail.Exception)
        ):
            # An `xfail` mark expects a failure; it says nothing of a row that could not be judged.
            del report.wasxfail
            report.outcome = "failed"
        crash = getattr(report.longrepr, "reprcrash", None)
        if item.headline is not None and crash is not None and call.when != "teardown":
            crash.path, crash.lineno, crash.message = str(item.path), line, item.headline
        elif self._redact:
            report.longrepr = f"{call.excinfo.typename} in {call.when} (withheld by --digline-redact)"
        elif (masked := _masked(item, report.longreprtext)) != report.longreprtext:
            report.longrepr = masked

    def _attach_output(self, report: pytest.TestReport, item: RowItem) -> None:
        """A case's output goes on its first row, and again on each later row that is red."""
        if self._case == (item.suite, item.case):
            if self._case_output and not report.sections and any(row.is_red for row in item.rows):
                _add(report, item, self._case_output)
            return
        self._case = item.suite, item.case
        result = item.suite.runner.results.get(item.case or "") if item.suite.runner else None
        routed = list(result.evidence.captured.items()) if result else []
        by_pytest = [
            (title.split()[1], text) for title, text in report.sections if title.startswith("Captured ")
        ]
        self._case_output = by_pytest + routed
        _add(report, item, routed)


def _add(report: pytest.TestReport, item: RowItem, sections: Sections) -> None:
    for stream, text in sections:
        item.add_report_section("setup", stream, printable(text))
        report.sections.append((f"Captured {stream} setup", printable(text)))


def _masked(item: RowItem, text: str) -> str:
    return item.suite.runner.masker.text(text) if item.suite.runner else scrub(text)
