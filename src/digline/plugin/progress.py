"""Shows how far the suites have come, since pytest has nothing to report while a batch of cases runs.

This lives in the process that reports, from the end of collection until the session finishes. The coordinator
calls it as cases start and end, on any thread.

A terminal gets a live line under pytest's own. Any other output, such as a CI log, gets a plain line now and
then. Both write to a descriptor of their own, because pytest points the usual one at a capture file while a
batch runs. They show only counts, spend, paths and case ids, none of which redaction withholds.
"""

import contextlib
import io
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator

import pytest

from digline._util.hidden_ids import hide_ids
from digline.calls.deadline import CLOCK
from digline.core.wording import pluralize
from digline.engine.coordinator import Coordinator
from digline.engine.suite_run import SuiteRun
from digline.plugin import compat
from digline.report.text import format_spend, to_one_line
from digline.run.results import CallStats, Spend

FIRST_LINE_SECONDS = 10.0
LATER_LINE_SECONDS = 30.0
_REDRAW_SECONDS = 0.1
_STAGE_NAMES = {"first": "", "second": "second look, ", "confirm": "confirming, ", "rematch": "confirming, "}
# Make room below, remember the cursor, write there without wrapping, and go back.
_WRITE_BELOW = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


class Progress:
    """Shows nothing. Every method is called with the coordinator's lock held."""

    def update(self, run: SuiteRun) -> None:
        """Takes note that one of this run's cases has started or ended, or that a call has."""

    def clear(self) -> None:
        """Makes way for pytest's report of an item."""

    def close(self) -> None:
        """Stops for good."""


def start_progress(config: pytest.Config, coordinator: Coordinator) -> Progress:
    """Returns the display that suits standard output. Call it while pytest is not capturing."""
    progress = Progress()
    with contextlib.suppress(io.UnsupportedOperation):  # A program that embeds pytest may keep its output.
        if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
            if config.getoption("capture", "no") != "no":
                progress = _LiveLine()
        elif config.pluginmanager.has_plugin("terminalreporter"):
            progress = _LogLines(config, coordinator)
    coordinator.on_progress = progress.update
    return progress


class _Output:
    """Standard output as it is now, wherever pytest points it later."""

    def __init__(self) -> None:
        descriptor = os.dup(sys.stdout.fileno())
        self._stream = os.fdopen(descriptor, "w", encoding=sys.stdout.encoding, errors="backslashreplace")

    def write(self, text: str) -> None:
        # A closed pipe is for pytest to report, when it next writes.
        with contextlib.suppress(OSError):
            if not self._stream.closed:
                self._stream.write(text)
                self._stream.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.close()


class _LiveLine(Progress):
    def __init__(self) -> None:
        self._output = _Output()
        self._drawn_at = time.monotonic()
        self._visible = False
        self._runs: set[SuiteRun] = set()
        """Those of the batch that is running."""

    def update(self, run: SuiteRun) -> None:
        self._runs.add(run)
        is_due = time.monotonic() - self._drawn_at >= _REDRAW_SECONDS
        # The last stage of most runs has no case to visit.
        if is_due and run.schedule.cases_in_stage and not CLOCK.is_paused:
            self._draw(f"digline: {_count_cases(self._runs)}; {_format_ended_calls(self._runs)}")

    def clear(self) -> None:
        self._runs.clear()
        if self._visible:
            self._draw("")

    def close(self) -> None:
        self.clear()
        self._output.close()

    def _draw(self, text: str) -> None:
        self._output.write(_WRITE_BELOW.format(text))
        self._drawn_at = time.monotonic()
        self._visible = bool(text)


class _LogLines(Progress):
    """Writes from a thread, so that lines keep coming while no call ends. It lives only while cases run."""

    def __init__(self, config: pytest.Config, coordinator: Coordinator) -> None:
        self._output = _Output()
        self._coordinator = coordinator
        self._interrupt = compat.share_terminal(config.get_terminal_writer(), self._output.write)
        self._updated: set[SuiteRun] = set()
        """The runs that have moved since the last line."""
        self._is_ticking = False
        self._closed = threading.Event()

    def update(self, run: SuiteRun) -> None:
        self._updated.add(run)
        if not self._is_ticking:
            self._is_ticking = True
            threading.Thread(target=self._tick, name="digline-progress", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._output.close()

    def _tick(self) -> None:
        seconds = FIRST_LINE_SECONDS
        while not self._closed.wait(seconds):
            with self._coordinator.lock:
                lines = list(self._list_lines())
                self._updated.clear()
                if not lines or self._closed.is_set():
                    self._is_ticking = False
                    return
                if not CLOCK.is_paused:
                    self._interrupt("".join(f"{line}\n" for line in lines))
            seconds = LATER_LINE_SECONDS

    def _list_lines(self) -> Iterator[str]:
        for run in self._coordinator.runs:
            running = run.schedule.time_running_cases()
            if running or (run in self._updated and run.schedule.count_open_cases()):
                yield to_one_line(_format_line(run, running))


def _format_ended_calls(runs: Collection[SuiteRun]) -> str:
    spend = sum((run.spend for run in runs), Spend())
    ended = (
        CallStats(calls=-stats.unfinished, unfinished=-stats.unfinished)
        for stats in (spend.target, spend.judges, spend.simulator)
    )
    return format_spend(spend + Spend(*ended))


def _count_cases(runs: Collection[SuiteRun]) -> str:
    total = sum(run.schedule.cases_in_stage for run in runs)
    done = total - sum(run.schedule.count_open_cases() for run in runs)
    earliest = min((run.schedule.stage for run in runs), key=list(_STAGE_NAMES).index)
    return f"{_STAGE_NAMES[earliest]}{done:,} of {pluralize(total, 'case')}"


def _format_line(run: SuiteRun, running: dict[str, float]) -> str:
    errors = 0
    so_far = [visit.result for visit in run.schedule.visits.values()]
    for result in [*run.results.values(), *so_far]:
        if any(check.status == "error" for check in result.checks.values()):
            errors += 1
    parts = [f"{_count_cases([run])} done, {errors:,} with errors", _format_ended_calls([run])]
    if running:
        case = max(running, key=running.__getitem__)
        longest = f"`{hide_ids(case)}` ({running[case]:.0f} s)"
        if len(running) > 1:
            parts.append(f"{len(running):,} running, the longest {longest}")
        else:
            parts.append(f"waiting for {longest}")
    return f"digline: {run.plan.path} ({run.plan.spec.info.environment}): {'; '.join(parts)}"
