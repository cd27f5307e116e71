"""Writes red rows as GitHub Actions annotations, for `--digline-annotate`.

The runner takes a line of the log that starts with `::` for a command. Failures quote answers, which may hold
such lines, so commands are turned off while pytest prints its summary. The annotations come after it.
"""

import os
import secrets
from collections.abc import Generator, Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

import pytest

from digline._util.files import make_relative
from digline.core.wording import pluralize, shorten
from digline.plugin import compat
from digline.plugin.item_reports import is_from_our_item
from digline.report.text import make_printable, to_one_line

# GitHub shows ten errors of a step. One is left for the count of the others.
_MOST_ANNOTATIONS = 9
_MESSAGE_CHARACTERS = 1000
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


class AnnotationHooks:
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter, config: pytest.Config
    ) -> Generator[None, object, object]:
        token = secrets.token_hex(16)
        terminalreporter.line(f"::stop-commands::{token}")
        try:
            return (yield)
        finally:
            terminalreporter.line(f"::{token}::")
            errors = _list_red_rows(terminalreporter, "error")
            failed = _list_red_rows(terminalreporter, "failed")
            for line in _format_annotations(errors, failed, config.rootpath):
                terminalreporter.line(line)


def _list_red_rows(terminal: pytest.TerminalReporter, category: str) -> list[pytest.TestReport]:
    return [report for report in terminal.stats.get(category, ()) if is_from_our_item(report)]


def _format_annotations(
    errors: Sequence[pytest.TestReport], failed: Sequence[pytest.TestReport], root: Path
) -> Iterator[str]:
    """Takes the two kinds in turn, so that many of one do not hide the other."""
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    reports = [report for report in chain.from_iterable(zip_longest(errors, failed)) if report]
    for report in reports[:_MOST_ANNOTATIONS]:
        path, line, _ = report.location
        yield _format_error(
            shorten(compat.get_crash_line(report) or report.longreprtext, _MESSAGE_CHARACTERS),
            file=make_relative((root / path).resolve(), workspace),
            line=str((line or 0) + 1),
            title=f"{'FAILED' if report.when == 'call' else 'ERROR'} {report.nodeid}",
        )
    if left_out := len(reports[_MOST_ANNOTATIONS:]):
        counts = f"In all, {len(failed):,} FAILED and {len(errors):,} ERROR. The log has every one."
        yield _format_error(counts, title=pluralize(left_out, "more red row"))


def _format_error(message: str, **properties: str) -> str:
    pairs = (f"{key}={to_one_line(text).translate(_PROPERTY_ESCAPES)}" for key, text in properties.items())
    return f"::error {','.join(pairs)}::{make_printable(message).translate(_MESSAGE_ESCAPES)}"
