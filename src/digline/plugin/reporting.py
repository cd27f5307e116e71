"""The hooks of the process that reports: the only process, or under xdist the controller. In order:

- When collection ends, they print what each suite is about to do.
- As each item's report comes in, they take its rows off it and hand them to the suite's run.
- As the session finishes, they close the coordinator. Each run then ends its file and, under
  `--digline-promote`, writes the rows that it was handed to the baseline (`SuiteRun.close`). After that they
  write the report files and settle the exit status.
- In pytest's terminal summary, they sum up each suite, and say what was promoted.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import pytest

from digline._util.files import format_path, write_text
from digline._util.hidden_ids import hide_ids
from digline.core.data import to_data
from digline.core.errors import Refusal
from digline.core.wording import pluralize
from digline.engine.coordinator import Coordinator
from digline.engine.suite_run import FinishedRun, SuiteRun
from digline.engine.unchecked import UncheckedBaseline
from digline.gate.baseline import Difference
from digline.gate.rows import Row
from digline.gate.spec import GateConfig
from digline.plugin import compat
from digline.plugin.failures import AnnotationHooks, FailureSection
from digline.plugin.item_reports import add_junit_suite_properties, take_tag
from digline.plugin.items import find_visibility
from digline.plugin.options import OPTIONS, Options
from digline.plugin.progress import Progress, start_progress
from digline.plugin.unfinished import REPORTING_PLUGIN
from digline.report import render
from digline.report.json import convert_row, convert_suite
from digline.report.model import SuiteReport, mark_unfinished
from digline.report.redaction import Visibility, redact, redact_side_by_side, view_rows
from digline.report.side_by_side import SideBySide, format_side_by_side
from digline.report.terminal import format_brief_summary, format_summary
from digline.report.text import to_one_line
from digline.run.masking import MASKER
from digline.run.results import CaseResult

_RAN_TO_THE_END = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
_NO_FAILURE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_MOST_HEADERS = 5
"""More suites than this share one header."""
_OVERRULED = "No item failed, but strict mode fails the session: a row is red, or was not judged."
_UNCOLLECTED = "a file could not be collected, and it may be a suite"


class ReportingHooks:
    def __init__(self, config: pytest.Config, coordinator: Coordinator, failures: FailureSection) -> None:
        self._config = config
        self._coordinator = coordinator
        self._options = config.stash[OPTIONS]
        self._progress: Progress | None = None
        self._failures = failures
        self._finished: list[FinishedRun] = []
        self._tables: dict[str, SideBySide] = {}
        """By suite file, under `--digline-compare`."""
        self._was_overruled = False
        """Marks or hooks kept every item from failing, in a strict session that is red."""
        self._report_problems: dict[str, str | None] = {}
        """Each report file, and why it could not be written."""

    @classmethod
    def register(cls, config: pytest.Config, coordinator: Coordinator) -> Self:
        failures = FailureSection(config)
        hooks = cls(config, coordinator, failures)
        config.pluginmanager.register(failures, "digline-failures")
        config.pluginmanager.register(hooks, REPORTING_PLUGIN)
        AnnotationHooks.register(config)
        return hooks

    def pytest_report_collectionfinish(self) -> list[str]:
        if self._coordinator.settings.dry_run:
            return []
        if self._progress is None:
            self._progress = start_progress(self._config, self._coordinator)
        runs = self._coordinator.runs
        lines: list[str] = []
        if len(runs) > _MOST_HEADERS and self._config.get_verbosity() <= 0:
            lines += _format_joint_header(runs, self._options.redact)
        else:
            for run in runs:
                lines.append(f"digline: {_name(run)}: {_format_plan(run)}")
                lines += [f"  {remark}" for remark in _list_plan_remarks(run, self._options.redact)]
        if self._coordinator.runs or self._coordinator.unchecked:
            lines.append(_format_strict_mode(self._options))
        return lines

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        tag = take_tag(report)
        with self._coordinator.lock:
            if self._progress:
                self._progress.clear()
            for case, reason in vars(report).pop("digline_retracted", {}).items():
                for suite_run in self._coordinator.runs:
                    suite_run.retract(case, reason)
            if tag is None:
                if report.failed:  # An ordinary test counts towards `--maxfail` too.
                    self._coordinator.failures += 1
                return
            run = self._coordinator.runs[tag.run]
            run.report(tag.rows)
            if tag.failures:
                self._failures.add(run, report, tag)
        is_final = report.passed or report.failed or report.skipped  # Not pytest-rerunfailures' "rerun".
        if is_final and self._config.hook.pytest_digline_row.get_hookimpls():
            self._call_row_hook(run, tag.rows, report.nodeid)

    def _call_row_hook(self, run: SuiteRun, rows: Sequence[Row], nodeid: str) -> None:
        info = run.plan.spec.info
        place = {"suite": run.plan.path, "environment": info.environment, "nodeid": nodeid}
        for view in view_rows(rows, {}, find_visibility(self._config), info):
            self._config.hook.pytest_digline_row(
                config=self._config, row=_hide_ids_in({**convert_row(view), **place})
            )

    @pytest.hookimpl(tryfirst=True)  # Before the JUnit file is written.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        with self._coordinator.lock:
            if self._progress:
                self._progress.close()
        interrupted = exitstatus not in _RAN_TO_THE_END or compat.is_stopping_early(session)
        self._finished = self._coordinator.close(interrupted=interrupted)
        if self._coordinator.settings.dry_run:
            return
        for finished in self._finished:
            add_junit_suite_properties(self._config, finished)
        self._tables = dict(self._set_side_by_side())
        for path in self._options.reports:
            self._report_problems[format_path(path)] = self._write_report(path)
        promotion_failed = any(finished.promotion_failed for finished in self._finished)
        has_problem = promotion_failed or any(self._report_problems.values()) or self._coordinator.cut_short
        if has_problem and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _set_side_by_side(self) -> Iterator[tuple[str, SideBySide]]:
        """Yields a table for each suite that ran in more than one of the compared environments."""
        by_file: dict[str, dict[str, tuple[SuiteReport, GateConfig, Mapping[str, CaseResult]]]] = {}
        for run, finished in zip(self._coordinator.runs, self._finished, strict=False):
            if finished.started:
                column = finished.report, run.gate.config, run.results
                by_file.setdefault(finished.path, {}).setdefault(run.plan.spec.info.environment, column)
        for path, by_environment in by_file.items():
            columns = [by_environment[name] for name in self._options.compared if name in by_environment]
            if len(columns) > 1:
                yield path, SideBySide.of(columns)

    def _write_report(self, path: Path) -> str | None:
        """Returns the reason, if it cannot."""
        reports = [finished.report for finished in self._finished]
        for unchecked in self._list_skipped():
            if unchecked.info:
                reports.append(unchecked.to_finished_run().report)
        if compat.had_collection_error(self._config):
            reports = [mark_unfinished(report, _UNCOLLECTED) for report in reports]
        tables = list(self._tables.values())
        try:
            write_text(path, render(reports, path.suffix, redact=self._options.redact, side_by_side=tables))
        except Refusal as refusal:
            return str(refusal)
        return None

    def _list_skipped(self) -> list[UncheckedBaseline]:
        """Returns what was not run, but for the red ones, which are among the finished runs."""
        return [unchecked for unchecked in self._coordinator.unchecked.values() if not unchecked.is_red]

    # Last, so that a user's hook that raises costs no JUnit file, and none sets the exit status after this.
    @pytest.hookimpl(specname="pytest_sessionfinish", trylast=True)
    def pytest_sessionfinish_last(self, session: pytest.Session) -> None:
        is_red = any(finished.report.outcome != "passed" for finished in self._finished)
        if is_red and self._options.enforces_strict and session.exitstatus in _NO_FAILURE:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            self._was_overruled = True
        hook = self._config.hook.pytest_digline_run_finished
        if hook.get_hookimpls():
            for finished in self._finished:
                visible = redact(finished.report, find_visibility(self._config))
                hook(config=self._config, run=_hide_ids_in(convert_suite(visible)))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        started = any(finished.started for finished in self._finished)
        skipped = self._list_skipped()
        if started or skipped or self._report_problems or self._was_overruled:
            terminalreporter.section("digline")
        diffed: set[tuple[str, tuple[Difference, ...]]] = set()
        # The red baselines that were not checked come last among the finished, and have no run.
        for finished, run in zip_longest(self._finished, self._coordinator.runs):
            if finished and finished.started:
                self._write_summary(terminalreporter, finished, run, diffed)
        for unchecked in skipped:
            terminalreporter.line(to_one_line(unchecked.describe_skip()), yellow=True)
        for path, table in self._tables.items():
            shown = redact_side_by_side(table, Visibility(self._options.redact))
            first, *rest = format_side_by_side(shown, path, shutil.get_terminal_size().columns)
            terminalreporter.line(f"\n{first}", bold=True)
            terminalreporter.line(hide_ids("\n".join(rest)))
        if self._was_overruled:
            terminalreporter.line(_OVERRULED, red=True)
        for path, problem in self._report_problems.items():
            if problem:
                terminalreporter.line(problem, red=True)
            else:
                terminalreporter.line(f"Report written to {path}")

    def _write_summary(
        self,
        terminal: pytest.TerminalReporter,
        finished: FinishedRun,
        run: SuiteRun | None,
        diffed: set[tuple[str, tuple[Difference, ...]]],
    ) -> None:
        """Writes one run's summary. `diffed` holds the diffs shown so far, which environments may share."""
        visible = redact(finished.report, find_visibility(self._config))
        verbosity = self._config.get_verbosity()
        prompts = finished.path, tuple(change for change in visible.differences if change.kind == "artifact")
        has_failed = any(row.outcome == "failed" for row in visible.rows)
        is_left_to_summary = run is not None and self._failures.is_left_to_summary(run)
        diffs = has_failed and is_left_to_summary and prompts not in diffed
        if diffs:
            diffed.add(prompts)
        green = finished.report.outcome == "passed"
        closing = list(finished.remarks)
        if run and run.may_share_state and not green:
            closing.append(
                "It overlapped with other suites. If it passes alone, they share state: "
                "give it `concurrency=1` to keep it apart."
            )
        if green and verbosity <= 0 and not self._options.settings.promote:
            first, *rest = format_brief_summary(visible, finished.path, closing)
            closing = []
        else:
            tables = verbosity > 0 or finished.path not in self._tables
            first, *rest = format_summary(
                visible, finished.path, verbose=verbosity > 0, diffs=diffs, full=verbosity >= 2, tables=tables
            )
        terminal.line(first, bold=True, green=green, red=not green)
        for line in rest:
            terminal.line(hide_ids(line))
        if run:
            closing += self._failures.list_closing_lines(run)
        for line in closing:
            terminal.line(f"  {hide_ids(line)}")


def _hide_ids_in(document: dict[str, Any]) -> Any:
    return to_data(document, lambda value: hide_ids(value) if isinstance(value, str) else value, hide_ids)


def _format_strict_mode(options: Options) -> str:
    if options.settings.promote:
        return "digline's strict mode is off, because this is a promotion"
    state = "on" if options.settings.strict else "off"
    return f"digline's strict mode is {state}, because {options.why_strict}"


def _name(run: SuiteRun) -> str:
    return f"{to_one_line(run.plan.path)} ({run.plan.spec.info.environment})"


def _format_joint_header(runs: Sequence[SuiteRun], is_redacted: bool) -> Iterator[str]:
    """Adds up what many suites are about to do, and makes each remark once."""
    cases = least = most = 0
    names_by_remark: dict[str, list[str]] = {}
    for run in runs:
        cases += len(run.plan.checks_by_case)
        if not run.gate.blocked:
            target, judged, simulated = run.estimate_calls()
            for calls in [judged] if run.settings.replay else [target, judged, simulated]:
                least += calls.least
                most += calls.most
        for remark in _list_plan_remarks(run, is_redacted):
            names_by_remark.setdefault(remark, []).append(_name(run))
    planned = f"{pluralize(least, 'call')} planned"
    if most > least:
        planned += f" (up to {most:,})"
    yield f"digline: {len(runs):,} suites: {pluralize(cases, 'case')}, {planned}; `-v` lists them"
    for remark, names in names_by_remark.items():
        who = names[0]
        if len(names) > 1:
            who += f" and {len(names) - 1:,} more"
        yield f"  {who}: {remark}"


def _list_plan_remarks(run: SuiteRun, is_redacted: bool) -> Iterator[str]:
    """Yields what the header says of a suite besides its calls."""
    info = run.plan.spec.info
    if run.plan.why_run:
        yield f"Not skipped, because {to_one_line(run.plan.why_run)}."
    if run.gate.lookup.borrowed:
        declared = info.declared_environment
        yield f"`{info.environment}` has no baseline, so it is compared with `{declared}`'s."
    if run.plan.concurrency.why_serial and run.plan.checks_by_case and not run.gate.blocked:
        yield f"Cases run one at a time: {run.plan.concurrency.why_serial}."
    for name in run.plan.first_params:
        yield f"The fixture `{name}` has `params`, and only the first is used."
    if run.reuse.note:
        yield run.reuse.note
    if not is_redacted:
        for warning in run.plan.quoting_warnings:
            yield to_one_line(MASKER.text(warning))


def _format_plan(run: SuiteRun) -> str:
    if run.gate.blocked:
        return "no call will be made; its rows say why"
    settings = run.settings
    target, judged, simulated = run.estimate_calls()
    calls = pluralize(target.least, "call")
    if settings.replay:
        calls = "no call"
    elif simulated.most:
        calls += f" (up to {target.most:,}), {pluralize(simulated.least, 'simulator call')}"
        calls += f" (up to {simulated.most:,})"
    elif target.most > target.least:
        where = "to top up rows that pass" if settings.promote else "where rows look worse"
        calls += f" (up to {target.most:,} {where})"
    if judged.most and (settings.replay or settings.resume or not judged.least):
        calls += f" and at most {pluralize(judged.most, 'judge call')}"
    elif judged.most:
        calls += f" and {pluralize(judged.least, 'judge call')}"
        if judged.most > judged.least:
            calls += f" (up to {judged.most:,})"
    in_flight = f"{run.plan.concurrency.calls} in flight"
    if run.plan.concurrency.is_auto:
        in_flight = f"up to {in_flight} (auto)"
    return f"{pluralize(len(run.plan.checks_by_case), 'case')}, {calls} planned, {in_flight}"
