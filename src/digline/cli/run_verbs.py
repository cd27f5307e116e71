"""The verbs that read stored runs: `compare`, `explain`, `list`, `promote`, `report` and `view`."""

import webbrowser
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from digline.cli.common import EXIT_CODES, ChosenSuite, explain_partial, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.comparison import Comparison
from digline.gate.decide import UNDECLARED_BASELINE
from digline.gate.gate import UNFIT_TO_PROMOTE, GateMode
from digline.gate.pairwise import describe_replaced_answers, find_replaced_answers
from digline.gate.promotion import describe_kept_rows, promote
from digline.gate.rows import WORST_FIRST, Row, format_score
from digline.report import SUFFIXES, render
from digline.report.json_report import build_document
from digline.report.redaction import Visibility, redact
from digline.report.terminal_text import (
    find_known_failures,
    format_changed_answer,
    format_failure,
    format_summary,
)
from digline.report.text import format_dollars, make_printable, to_one_line
from digline.run.files import format_path, write_text
from digline.store.baselines import update_baseline
from digline.store.format import NewerFormat
from digline.store.runs import list_run_keys, read_run


def compare_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    run = suite.read_whole_run(arguments.run)
    comparison = suite.compare(run, suite.lookup, GateMode(strict=arguments.strict))
    print_comparison(suite, comparison, arguments, lambda row: False)
    return EXIT_CODES[comparison.outcome]


def explain_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    comparison = suite.compare(read_run(suite.paths, arguments.run), suite.lookup, GateMode())
    print_comparison(suite, comparison, arguments, _is_notable, with_answers=True)
    return 0


def _is_notable(row: Row) -> bool:
    return row.outcome in ("xfail", "skipped") or row.change == "better"


def print_comparison(
    suite: ChosenSuite,
    comparison: Comparison,
    arguments: Namespace,
    is_listed: Callable[[Row], bool],
    *,
    with_answers: bool = False,
) -> None:
    comparison = redact(comparison, Visibility(suite.redact, tool_arguments=arguments.full))
    if arguments.json:
        print_json(build_document([comparison]))
        return
    rows = sorted(comparison.rows, key=lambda row: WORST_FIRST.index(row.outcome))
    for row in rows:
        if row.is_red:
            print_text(f"{row.outcome.upper()} {format_failure(comparison, row, full=arguments.full)}\n")
    if lines := [_format_row(row) for row in rows if not row.is_red and is_listed(row)]:
        print_text("\n".join(lines) + "\n")
    for case in comparison.changed_answers if with_answers else ():
        print_text(f"CHANGED {format_changed_answer(comparison, case, full=arguments.full)}\n")
    print_text("\n".join(format_summary(comparison, format_path(suite.path))))
    print_text(f"  run {comparison.run_key}, baseline {comparison.baseline_key or 'none'}")


def _format_row(row: Row) -> str:
    scores = [format_score(each.score) for each in (row.before, row.now) if each and each.score is not None]
    facts = [" -> ".join(scores), row.why or row.change.replace("_", " ")]
    return to_one_line(f"{row.outcome.upper()} {row.label}: {', '.join(filter(None, facts))}")


def list_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    lookup = suite.lookup
    key = None if lookup.borrowed else lookup.key
    runs = [_summarize_run(suite, each) for each in list_run_keys(suite.paths)]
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
        run = read_run(suite.paths, key)
    except Refusal as refusal:
        needs_upgrade = isinstance(refusal.__cause__, NewerFormat)
        return {"key": key, "state": "unreadable", "needs_upgrade": needs_upgrade}
    statuses = [each.status for result in run.results.values() for each in result.checks.values()]
    total = run.end.spend.total if run.end else None
    return {
        "key": key,
        "state": "partial" if explain_partial(run) else "whole",
        "kind": run.start.kind,
        "cases": len(run.results),
        **{status: statuses.count(status) for status in ("pass", "fail", "error")},
        "calls": total.calls if total else None,
        "usd": round(total.usd, 9) if total else None,
    }


def _format_run(facts: dict[str, Any]) -> str:
    if facts["state"] == "unreadable":
        fix = ": upgrade digline to open it" if facts["needs_upgrade"] else ""
        return f"{facts['key']}  unreadable{fix}"
    verdicts = f"{facts['pass']:,} pass, {facts['fail']:,} fail, {facts['error']:,} error"
    calls = "" if facts["calls"] is None else f"; {pluralize(facts['calls'], 'call')}"
    cost = f", {format_dollars(facts['usd'])}" if facts["usd"] else ""
    sort = f"{facts['kind']:<6}  {facts['state']:<7}"
    return f"{facts['key']}  {sort}  {pluralize(facts['cases'], 'case')}: {verdicts}{calls}{cost}"


def promote_verb(arguments: Namespace) -> int:
    """Makes a stored run the baseline, if that is still the one that the user named."""
    suite = ChosenSuite.of(arguments)
    run = suite.read_whole_run(arguments.run)
    if undeclared := suite.lookup.undeclared:
        raise Refusal(f"{join_names(undeclared)}: {UNDECLARED_BASELINE.why}.")
    rows: list[Row] = []
    replaced: list[str] = []

    def merge(present: BaselineLookup) -> Baseline:
        _refuse_unless_named(present, arguments.replacing)
        rows.extend(suite.compare(run, present, GateMode(promote=True, promote_config=True)).rows)
        if unfit := [row.label for row in rows if row.needs_live_promotion and row.why == UNFIT_TO_PROMOTE]:
            raise Refusal(
                f"run {run.key} has too few samples to accept {join_names(unfit, 3)}. "
                "Promote with `pytest --digline-promote`, which takes the full samples."
            )
        if errors := [row.label for row in rows if row.outcome == "error"]:
            raise Refusal(
                f"run {run.key} has {pluralize(len(errors), 'row')} that could not be judged "
                f"({join_names(errors, 3)}). Finish it with `digline run -- --digline-resume`."
            )
        replaced.extend(find_replaced_answers(run.spec.config, present.baseline, rows, run.results))
        return promote(present.baseline, suite.spec, rows, run.results)

    written = update_baseline(suite.paths, suite.spec.info, merge, rename=True)
    known = [row.label for row in find_known_failures(rows)]
    if arguments.json:
        result = {"run_key": run.key, "baseline_key": written.key, "path": format_path(written.path)}
        found = {"changed": written.changed, "known_failures": known, "replaced_answers": replaced}
        print_json({"format": 1, **result, **found})
        return 0
    state = "was written; commit it" if written.changed else "is unchanged, as nothing moved"
    print_text(f"{format_path(written.path)} {state}. Its key is {written.key}.")
    for label in known:
        print_text(f"  accepted as a known failure: {to_one_line(label)}")
    for sentence in describe_replaced_answers(replaced):
        print_text(f"  {to_one_line(sentence)}")
    if kept := describe_kept_rows(rows):
        print_text(f"  {kept}")
    return 0


def _refuse_unless_named(present: BaselineLookup, named: str) -> None:
    key = present.key or "none"
    if named != key:
        raise Refusal(
            f"the baseline is `{key}`, not `{named}`, so it may hold something that you have not seen. "
            f"Look with `digline compare`, then promote with --replacing {key}."
        )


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
    comparison = suite.compare(read_run(suite.paths, arguments.run), suite.lookup, GateMode())
    write_text(path, render([comparison], path.suffix, redact=suite.redact))
    print_text(format_path(path))
