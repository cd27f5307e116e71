"""The verbs that only read: `compare`, `explain`, `list`, `report`, `view` and `diff`."""

import functools
import shutil
import webbrowser
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import structs

from digline._util.files import format_path, write_text
from digline.cli.common import (
    EXIT_CODES,
    ChosenSuite,
    explain_partial,
    print_json,
    print_text,
)
from digline.cli.options import is_strict_by_default
from digline.compare.cells import is_edited
from digline.compare.table import Table
from digline.compare.text import EDITED, INCOMPARABLE
from digline.core.errors import Refusal
from digline.core.wording import format_dollars, join_names, pluralize
from digline.gate.baseline import BaselineLookup
from digline.gate.decide import apply, error
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import HeldRun, decide_rows, plan_promotion
from digline.gate.rows import WORST_FIRST, Row
from digline.report import render
from digline.report.failures import (
    describe_compacting,
    describe_failure,
    format_changed_answer,
    format_failures,
)
from digline.report.json import build_document
from digline.report.model import SuiteReport
from digline.report.next_step import IN_A_TERMINAL, format_for_terminal, is_in_ci, next_step
from digline.report.redaction import Visibility, redact, redact_side_by_side
from digline.report.side_by_side import SideBySide, format_side_by_side
from digline.report.terminal import format_summary
from digline.report.text import format_sides, make_printable, to_one_line
from digline.store.format import NewerFormat
from digline.store.runs import StoredRun, is_run_path, list_run_keys, read_run, read_summary


def compare_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    report = _compare(suite, suite.read_whole_run(arguments.run), arguments.strict)
    _print_report(suite, report, arguments)
    if not arguments.json:
        # A step with no command is advice on the job's own pytest run.
        steps = [step for step in next_step(report, report.rows, is_in_ci(), IN_A_TERMINAL) if step.command]
        for line in format_for_terminal(steps):
            print_text(f"  {line}")
    return EXIT_CODES[report.outcome]


def _compare(suite: ChosenSuite, run: StoredRun, strict: bool | None) -> SuiteReport:
    if strict is None:
        strict = is_strict_by_default(suite.path)
    return suite.compare(run, suite.lookup, GateMode(strict=strict))


def explain_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    report = _compare(suite, suite.read_run(arguments.run), arguments.strict)
    _print_report(suite, report, arguments, _is_notable, with_answers=True)
    return 0


def _is_notable(row: Row) -> bool:
    return row.outcome in ("xfail", "skipped") or row.change == "better"


def _print_report(
    suite: ChosenSuite,
    report: SuiteReport,
    arguments: Namespace,
    is_listed: Callable[[Row], bool] = lambda row: False,
    *,
    with_answers: bool = False,
) -> None:
    """Prints the red rows in full, a line for each other row that `is_listed` picks, and the summary."""
    shown = redact(report, Visibility(suite.redact, tool_arguments=arguments.full))
    if arguments.json:
        print_json(build_document([shown]))
        return
    rows = sorted(shown.rows, key=lambda row: WORST_FIRST.index(row.outcome))
    red = [row for row in rows if row.is_red]
    failures = [describe_failure(shown.view_row(row), full=arguments.full) for row in red]
    texts, is_compact = format_failures(failures, full=arguments.full)
    for row, text in zip(red, texts, strict=True):
        print_text(f"{row.outcome.upper()} {text}\n")
    if lines := [_format_row(row) for row in rows if not row.is_red and is_listed(row)]:
        print_text("\n".join(lines) + "\n")
    if with_answers:
        for case in shown.changed_answers:
            print_text(f"CHANGED {format_changed_answer(shown, case, full=arguments.full)}\n")
    diffs = any(row.outcome == "failed" for row in red)
    summary = format_summary(shown, format_path(suite.path), diffs=diffs, full=arguments.full)
    print_text("\n".join(summary))
    print_text(f"  run {shown.run_key}, baseline {shown.baseline_key or 'none'}")
    if is_compact:
        print_text(f"  {describe_compacting('--full')}")


def _format_row(row: Row) -> str:
    scores = filter(None, format_sides(row))
    facts = [" -> ".join(scores), row.why or row.change.replace("_", " ")]
    return to_one_line(f"{row.outcome.upper()} {row.label}: {', '.join(filter(None, facts))}")


def list_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    lookup = suite.lookup
    key = None if lookup.borrowed else lookup.key
    runs = [_summarize_run(suite, run_key) for run_key in list_run_keys(suite.paths)]
    if arguments.json:
        baseline = {"baseline_key": key, "baseline_problem": lookup.problem}
        print_json({"format": 1, "environment": suite.paths.environment, **baseline, "runs": runs})
        return 0
    print_text(f"{format_path(suite.path)} ({suite.paths.environment})")
    print_text(f"baseline: {make_printable(lookup.problem or key or 'none')}")
    print_text("\n".join(map(_format_run, runs)) or "no stored run")
    return 0


def _summarize_run(suite: ChosenSuite, key: str) -> dict[str, Any]:
    try:
        run = read_summary(suite.paths, key)
    except Refusal as refusal:
        needs_upgrade = isinstance(refusal.__cause__, NewerFormat)
        return {"key": key, "state": "unreadable", "needs_upgrade": needs_upgrade}
    return {
        "key": key,
        "state": "whole" if run.is_whole else "partial",
        "kind": run.kind,
        "cases": run.cases,
        "pass": run.passed,
        "fail": run.failed,
        "error": run.errors,
        "calls": run.calls,
        "usd": run.usd and round(run.usd, 9),
    }


def _format_run(facts: dict[str, Any]) -> str:
    if facts["state"] == "unreadable":
        fix = ": upgrade digline to open it" if facts["needs_upgrade"] else ""
        return f"{facts['key']}  unreadable{fix}"
    line = f"{facts['key']}  {facts['kind']:<6}  {facts['state']:<7}  {pluralize(facts['cases'], 'case')}: "
    line += f"{facts['pass']:,} pass, {facts['fail']:,} fail, {facts['error']:,} error"
    if facts["calls"] is not None:
        line += f"; {pluralize(facts['calls'], 'call')}"
    if facts["usd"]:
        line += f", {format_dollars(facts['usd'])}"
    return line


def report_verb(arguments: Namespace) -> int:
    _write_report(arguments)
    return 0


def view_verb(arguments: Namespace) -> int:
    if not webbrowser.open(_write_report(arguments).as_uri()):
        print_text("No browser could be started. Open that file yourself.")
    return 0


def _write_report(arguments: Namespace) -> Path:
    suite = ChosenSuite.of(arguments)
    report = _compare(suite, suite.read_run(arguments.run), arguments.strict)
    path: Path | None = arguments.output
    if path is None:  # Beside the runs, where neither git nor another user sees it.
        path = suite.paths.runs / "report.html"
        with suppress(OSError):  # Writing the report gives the cause.
            suite.paths.make_runs_folder()
    write_text(path, render([report], path.suffix, redact=suite.redact))
    print_text(format_path(path))
    return path


def diff_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    runs = [_find_run(suite, key) for key in (arguments.first, *arguments.others)]
    compared = _set_side_by_side(runs, _report_runs(suite, runs))
    later = compared.reports[1:]
    for path in arguments.output:
        write_text(path, render(later, path.suffix, redact=suite.redact, side_by_side=[compared]))
    visibility = Visibility(suite.redact, tool_arguments=arguments.full)
    visible = redact_side_by_side(compared, visibility)
    if arguments.json:
        print_json(build_document(visible.reports[1:], [visible]))
        return 0
    if len(later) == 1:
        # Its own score table would say the same as the one below.
        _print_report(suite, replace(later[0], find_scores=Table), arguments, _has_moved)
        print_text("")
    lines = format_side_by_side(visible, format_path(suite.path), shutil.get_terminal_size().columns)
    print_text("\n".join(lines))
    for path in arguments.output:
        print_text(f"Report written to {format_path(path)}")
    return 0


def _find_run(suite: ChosenSuite, name: str) -> StoredRun:
    """Reads a run of any environment by its key or file, or an environment's newest run by that name."""
    info = suite.spec.info
    environments = (info.declared_environment, *info.environments)
    if name in environments and name != "latest":
        return read_run(suite.paths.in_environment(name), "latest")
    for environment in environments:
        paths = suite.paths.in_environment(environment)
        if name in list_run_keys(paths):
            return read_run(paths, name, any_environment=True)
    try:
        return suite.read_run(name, any_environment=True)
    except Refusal as refusal:
        if name == "latest" or is_run_path(name):
            raise
        raise Refusal(f"{refusal} Or name an environment: {join_names(environments)}.") from None


def _report_runs(suite: ChosenSuite, runs: list[StoredRun]) -> list[SuiteReport]:
    """Returns each run's report. A later run has the rows that it would get, had the first been promoted."""
    first = runs[0]
    promotion = plan_promotion(
        HeldRun(BaselineLookup(), structs.replace(first.spec, keep_answers=True), first.results)
    )
    lookup = BaselineLookup(promotion.new_baseline, first.key)
    reports = [suite.compare(first, BaselineLookup(), GateMode(promote=True))]
    note = f"The baseline here is run {first.key}, of `{first.spec.info.environment}`."
    unjudged = {(row.case, row.name) for row in reports[0].rows if row.outcome == "error"}
    for run in runs[1:]:
        gate = Gate(run.spec.config, lookup, GateMode(accept_suite_changes=True))
        comparable, notes = gate.approved.drop_incomparable(decide_rows(gate, run.results))
        rows = []
        for row in _unpair_edited(comparable, gate, run, first):
            if row.change == "new" and (row.case, row.name) in unjudged:
                row = apply(error("could not be judged in the first run"), row)
            rows.append(row)
        report = suite.build_report(run, gate, rows, notes)
        reports.append(replace(report, notes=(note, *report.notes), is_diff=True))
    return reports


def _unpair_edited(rows: list[Row], gate: Gate, run: StoredRun, first: StoredRun) -> Iterator[Row]:
    """Holds a row against its threshold alone if the first run had another version of its check or judge."""
    config = gate.config
    checks = [check for check in (*config.checks, *config.aggregates) if not check.measure]
    edited = {check.key for check in checks if is_edited(check, config, first.spec.config)}
    alone = decide_rows(Gate(config, BaselineLookup(), GateMode()), run.results) if edited else []
    by_label = {row.label: row for row in alone}
    for row in rows:
        behind = [row.check] if row.check else []
        if row.is_run_wide and not row.is_baseline and not row.check:
            behind = list(chain.from_iterable(gate.run_rows[row.name].inputs().values()))
        if row.change in ("not_judged", "skipped") or edited.isdisjoint(check.key for check in behind):
            yield row
        elif row.check and (unpaired := by_label.get(row.label)):
            why = unpaired.why if unpaired.is_red else f"{INCOMPARABLE}: {EDITED}"
            yield replace(unpaired, why=why, code="edited_check")


def _set_side_by_side(runs: list[StoredRun], reports: list[SuiteReport]) -> SideBySide:
    columns = [(report, run.spec.config, run.results) for run, report in zip(runs, reports, strict=True)]
    compared = SideBySide.of(columns)
    partial = []
    keys = []
    for column, run in zip(compared.table.columns, runs, strict=True):
        keys.append(f"`{column.name}` is run {run.key}.")
        if lack := explain_partial(run):
            partial.append(f"The run of `{column.name}` is partial: {lack}.")
    # A run's own scores come from the same table, so that one page cannot give two findings.
    scored = []
    for place, report in enumerate(reports):
        scored.append(replace(report, find_scores=functools.partial(compared.table.select, place)))
    return SideBySide(compared.table, tuple(scored), (*partial, *compared.notes, *keys))


def _has_moved(row: Row) -> bool:
    if row.code == "edited_check":
        return False
    return row.now is not None and (row.before is None or row.before.score != row.now.score)
