"""The verbs that read stored runs: `compare`, `explain`, `list`, `report` and `view`."""

import webbrowser
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from digline._util.files import format_path, write_text
from digline.cli.common import EXIT_CODES, ChosenSuite, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import format_dollars, pluralize
from digline.gate.gate import GateMode
from digline.gate.rows import WORST_FIRST, Row, format_score
from digline.report import SUFFIXES, render
from digline.report.commands import is_in_ci
from digline.report.failure_text import (
    describe_compacting,
    describe_failure,
    format_changed_answer,
    format_failures,
)
from digline.report.json_report import build_document
from digline.report.model import SuiteReport
from digline.report.next_step import IN_A_TERMINAL, format_for_terminal, next_step
from digline.report.redaction import Visibility, redact
from digline.report.terminal_text import format_summary
from digline.report.text import make_printable, to_one_line
from digline.store.format import NewerFormat
from digline.store.runs import list_run_keys, read_run, read_summary


def compare_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    run = suite.read_whole_run(arguments.run)
    report = suite.compare(run, suite.lookup, GateMode(strict=arguments.strict))
    print_comparison(suite, report, arguments, lambda row: False)
    if not arguments.json:
        # A step with no command is advice on the job's own pytest run.
        steps = [step for step in next_step(report, report.rows, is_in_ci(), IN_A_TERMINAL) if step.command]
        for line in format_for_terminal(steps):
            print_text(f"  {line}")
    return EXIT_CODES[report.outcome]


def explain_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    report = suite.compare(read_run(suite.paths, arguments.run), suite.lookup, GateMode())
    print_comparison(suite, report, arguments, _is_notable, with_answers=True)
    return 0


def _is_notable(row: Row) -> bool:
    return row.outcome in ("xfail", "skipped") or row.change == "better"


def print_comparison(
    suite: ChosenSuite,
    report: SuiteReport,
    arguments: Namespace,
    is_listed: Callable[[Row], bool],
    *,
    with_answers: bool = False,
) -> None:
    shown = redact(report, Visibility(suite.redact, tool_arguments=arguments.full))
    if arguments.json:
        print_json(build_document([shown]))
        return
    rows = sorted(shown.rows, key=lambda row: WORST_FIRST.index(row.outcome))
    red = tuple(row for row in rows if row.is_red)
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
    scores = [format_score(side.score) for side in (row.before, row.now) if side and side.score is not None]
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
        "usd": None if run.usd is None else round(run.usd, 9),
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
    check_report_suffix(arguments.output)
    _write_report(ChosenSuite.of(arguments), arguments, arguments.output)
    return 0


def check_report_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise Refusal(f"--output: `{path.name}` must end in .html, .md or .json.")


def view_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    # Beside the runs, where neither git nor another user sees it.
    path = suite.paths.runs / "report.html"
    _write_report(suite, arguments, path)
    if not webbrowser.open(path.as_uri()):
        print_text("No browser could be started. Open that file yourself.")
    return 0


def _write_report(suite: ChosenSuite, arguments: Namespace, path: Path) -> None:
    report = suite.compare(read_run(suite.paths, arguments.run), suite.lookup, GateMode())
    write_text(path, render([report], path.suffix, redact=suite.redact))
    print_text(format_path(path))
