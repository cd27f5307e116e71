"""`compare`, `explain` and `diff`: what a stored run says."""

import argparse
from collections.abc import Callable
from dataclasses import replace

from digline.cli.printing import say, say_json
from digline.cli.subject import Subject
from digline.gate.baseline import Reference
from digline.gate.comparison import Comparison
from digline.gate.gate import Mode
from digline.gate.promotion import promoted
from digline.gate.rows import WORST_FIRST, Row, figure
from digline.report.disclose import Audience, disclosed
from digline.report.failure import failure_text
from digline.report.json_report import document
from digline.report.summary import summary_lines
from digline.report.wording import one_line
from digline.run.files import shown
from digline.store.runs import StoredRun, list_run_keys, read_run

EXIT_CODES = {"passed": 0, "failed": 1, "error": 2}


def compare(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    run = subject.whole_run(arguments.run)
    comparison = subject.comparison(run, subject.reference, Mode(strict=arguments.strict))
    _show(subject, comparison, arguments, lambda row: False)
    return EXIT_CODES[comparison.verdict]


def explain(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    comparison = subject.comparison(read_run(subject.paths, arguments.run), subject.reference, Mode())
    _show(
        subject,
        comparison,
        arguments,
        lambda row: row.outcome in ("xfail", "skipped") or row.change == "better",
    )
    return 0


def diff(arguments: argparse.Namespace) -> int:
    subject = Subject.of(arguments)
    before, after = (_anywhere(subject, key) for key in (arguments.before, arguments.after))
    accepted = subject.comparison(before, Reference(), Mode(promote=True)).rows
    baseline = promoted(None, replace(before.outline, keep_answers=True), accepted, before.results)
    comparison = subject.comparison(after, Reference(baseline, before.key), Mode(promote_rules=True))
    note = f"The baseline here is run {before.key}, of `{before.outline.heading.environment}`."
    _show(subject, replace(comparison, notes=(note, *comparison.notes)), arguments, _moved)
    return 0


def _moved(row: Row) -> bool:
    return row.now is not None and (row.before is None or row.before.score != row.now.score)


def _anywhere(subject: Subject, key: str) -> StoredRun:
    heading = subject.outline.heading
    everywhere = map(subject.paths.in_environment, (heading.declared_environment, *heading.environments))
    return read_run(next((each for each in everywhere if key in list_run_keys(each)), subject.paths), key)


def _show(
    subject: Subject,
    comparison: Comparison,
    arguments: argparse.Namespace,
    worth_a_line: Callable[[Row], bool],
) -> None:
    comparison = disclosed(comparison, Audience(arguments.redact, tool_arguments=arguments.full))
    if arguments.json:
        say_json(document([comparison]))
        return
    rows = sorted(comparison.rows, key=lambda row: WORST_FIRST.index(row.outcome))
    for row in rows:
        if row.is_red:
            say(f"{row.outcome.upper()} {failure_text(comparison, row, full=arguments.full)}\n")
    if lines := [_line(row) for row in rows if not row.is_red and worth_a_line(row)]:
        say("\n".join(lines) + "\n")
    say("\n".join(summary_lines(comparison, shown(subject.path))))
    say(f"  run {comparison.run_key}, baseline {comparison.baseline_key or 'none'}")


def _line(row: Row) -> str:
    scores = [figure(each.score) for each in (row.before, row.now) if each and each.score is not None]
    facts = [" -> ".join(scores), row.why or row.change.replace("_", " ")]
    return one_line(f"{row.outcome.upper()} {row.label}: {', '.join(filter(None, facts))}")
