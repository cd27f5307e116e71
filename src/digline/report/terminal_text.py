"""What the terminal shows: the text of a red row, and the summary of a suite.

Each function takes a `SuiteReport` that has been through `redact`.
"""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice, zip_longest

from digline.core.wording import join_names, pluralize, shorten
from digline.gate.comparison import Difference, SuiteReport
from digline.gate.rows import Row, format_score
from digline.gate.scores import ScoreTable
from digline.report import score_table, text
from digline.report.classes import list_class_findings
from digline.report.field_accuracy import measure_fields
from digline.report.row_counts import MOST_LISTED_ROWS, count_by_check, summarize_worse_rows
from digline.report.steps import describe_step, draw_branches
from digline.report.text import HEADLINE_CHARACTERS, make_printable, to_one_line
from digline.run.results import CheckResult, Evidence, ToolCallView
from digline.run.steps import Step, Trace

_LABEL_WIDTH = 10
_BRIEF_CHARACTERS = 400
_BRIEF_LINES = 8
_BRIEF_ITEMS = 12
_BRIEF_DIFF_RUN = 4
_MOST_SCORE_LINES = 20
_EXAMPLE_ROWS = 3
_OPENING_CHARACTERS = 80
_SHOW_ALL = "pytest's -vv or digline's --full shows all"

SAME_ANSWER = "(the same answer)"

Field = tuple[str, str | None]


def format_failure(report: SuiteReport, row: Row, *, full: bool) -> str:
    """Returns all that a person needs to act on a red row. Without `full`, long text is shortened."""
    headline = f"{to_one_line(row.label)}: {text.format_headline(row)}"
    changes = _list_difference_fields(report, full) if row.now and row.outcome != "error" else ()
    return format_entry(headline, [*list_row_fields(report, row, full), *changes])


def format_changed_answer(report: SuiteReport, case: str, *, full: bool) -> str:
    """Sets today's answer beside the kept one, for one of `changed_answers`."""
    evidence, kept = report.evidence.get(case, Evidence()), report.kept_answers.get(case)
    now = next((each.text for each in evidence.answers if each.text is not None), None)
    if now and kept and not full:
        now, kept = start_near_change(now, kept)
    fields = {"input": evidence.input, "answer": now, "before": kept}
    headline = f"{to_one_line(case)}: the answer changed, and its scores stayed within tolerance or noise"
    return format_entry(headline, ((label, limit_text(value, full)) for label, value in fields.items()))


def find_first_change(one: str, other: str) -> int:
    """Returns the index at which two texts first differ, or 0 if they are the same."""
    return next((n for n, (a, b) in enumerate(zip_longest(one, other)) if a != b), 0)


def start_near_change(
    now: str, kept: str, characters: int = _BRIEF_CHARACTERS // 2, lines: int = _BRIEF_LINES // 2
) -> tuple[str, str]:
    """Keeps only this much of two answers' common start, so that shortening leaves the words that changed."""
    same = now[: find_first_change(now, kept)]
    lead = "\n".join(same[-characters:].split("\n")[-lines:])
    start = len(same) - len(lead)
    return (f"…{now[start:]}", f"…{kept[start:]}") if start else (now, kept)


def format_entry(headline: str, fields: Iterable[Field]) -> str:
    lines = list(format_fields(fields))
    return "\n".join([headline, "", *lines]) if lines else headline


def format_fields(fields: Iterable[Field]) -> Iterator[str]:
    """Yields the lines of each field that has a value, indented beside its label."""
    for label, value in fields:
        if value is not None:
            yield from indent_field(label, make_printable(value))


def indent_field(label: str, printable: str) -> Iterator[str]:
    for index, line in enumerate(printable.split("\n")):
        yield f"  {'' if index else label:<{_LABEL_WIDTH}}{line}".rstrip()


def list_row_fields(report: SuiteReport, row: Row, full: bool) -> Iterator[Field]:
    """Yields what explains one red row, without what changed in the whole suite."""
    now = row.now
    evidence = report.evidence.get(row.case, Evidence()) if not row.is_run_wide else Evidence()
    if now and now.status == "error" and not row.is_run_wide:
        yield from _list_error_fields(now, evidence, find_opening(report, row.case), full)
        return
    if now and now.score is not None:
        yield from _list_score_fields(row, now)
        yield "reason", limit_text(now.reason or None, full)
        yield "load", _describe_load(report, row)
    yield "matrix", _format_matrix(now) if now and row.is_run_wide else None
    yield "changes" if now is None else "note", _limit_items(row.details, full)
    if row.class_table:
        yield from list_class_findings(report, row.class_table, full=full)
    moved = [
        f"{each.case}{format_opening(report, each.case)}: {each.before} -> {each.now}"
        for each in row.moved_cases
    ]
    yield "moved", _limit_items(moved, full)
    if now and not row.is_run_wide:
        yield from _list_evidence_fields(now, evidence, report.kept_answers.get(row.case), full)


def _list_difference_fields(report: SuiteReport, full: bool) -> Iterator[Field]:
    return (("changed", _format_difference(each, full)) for each in report.differences)


def _format_difference(difference: Difference, full: bool, indent: str = "") -> str:
    diff = _limit_diff(text.diff_lines(difference), full)
    return text.describe_difference(difference) + (f"\n{textwrap.indent(diff, indent)}" if diff else "")


def find_opening(report: SuiteReport, case: str) -> str | None:
    """Returns the start of a case's input, if its id was derived and so may say little. None if redacted."""
    evidence = report.evidence.get(case) if case in report.derived_ids else None
    return to_one_line(shorten(evidence.input, _OPENING_CHARACTERS)) if evidence and evidence.input else None


def format_opening(report: SuiteReport, case: str) -> str:
    """Returns what follows a case's id in a line that does not show its input."""
    return f" (input: {opening})" if (opening := find_opening(report, case)) else ""


def _list_error_fields(
    now: CheckResult, evidence: Evidence, opening: str | None, full: bool
) -> Iterator[Field]:
    first, _, frames = now.reason.partition("\n")
    yield "cause", limit_text(first, full, scale=5) if len(first) > HEADLINE_CHARACTERS else None
    yield "detail", limit_text(textwrap.dedent(frames) or None, full, scale=5)
    # With no answer there is nothing more to see, and an outage's rows stay one line each.
    answer = evidence.answer(now.shown_sample)
    if frames or answer.text is not None or (answer.trace and answer.trace.steps):
        yield from _list_evidence_fields(now, evidence, None, full)
    else:
        yield "input", opening


def _list_score_fields(row: Row, now: CheckResult) -> Iterator[Field]:
    before, check = row.before, row.check
    then = f"{format_score(before.score)} in the baseline" if before else "no baseline entry"
    scores = f"{format_score(now.score or 0)} now, {then}"
    if check:
        scores += f" (threshold {format_score(check.threshold)}, tolerance {format_score(row.tolerance)})"
    yield "score", scores
    if check and check.measure and now.measured:
        was = f", {max(before.measured):g} in the baseline" if before and before.measured else ""
        yield "measured", f"{check.measure} {max(now.measured):g} now{was} (cap {check.cap:g})"
    if now.samples and not row.is_run_wide:
        errored = f", and {now.errored} not judged" if now.errored else ""
        was = f"\n{_format_samples(before.samples)} in the baseline" if before and before.samples else ""
        yield "samples", f"{_format_samples(now.samples)} now{errored}{was}"
    if row.interval:
        yield "interval", f"the score changed by {row.interval[0]:+.3f} to {row.interval[1]:+.3f}"


def _format_samples(scores: Sequence[float]) -> str:
    return " ".join(format_score(round(score, 3)) for score in scores)


def _describe_load(report: SuiteReport, row: Row) -> str | None:
    if row.check is None or not row.check.is_latency_budget or row.case not in report.in_flight:
        return None
    calls = report.in_flight[row.case]
    advice = "; load changes latency, so try --digline-concurrency=1" if calls > 1 else ""
    return f"{pluralize(calls, 'call')} in flight in this process{advice}"


def _format_matrix(now: CheckResult) -> str | None:
    cells = now.metadata
    if "true_positive" not in cells:
        return None
    table = [
        ("", "said positive", "said negative"),
        ("labelled positive", f"TP {cells['true_positive']}", f"FN {cells['false_negative']}"),
        ("labelled negative", f"FP {cells['false_positive']}", f"TN {cells['true_negative']}"),
    ]
    return "\n".join(f"{label:<19}{left:<15}{right}" for label, left, right in table)


def _list_evidence_fields(
    now: CheckResult, evidence: Evidence, kept: str | None, full: bool
) -> Iterator[Field]:
    answer = evidence.answer(now.shown_sample)
    yield "input", limit_text(evidence.input, full)
    yield "expected", limit_text(evidence.expected, full)
    said = answer.text
    if said and kept and not full and said != kept and _cut(said) == _cut(kept):
        said, kept = start_near_change(said, kept)
    yield "answer", limit_text(said, full)
    yield "before", SAME_ANSWER if kept is not None and kept == said else limit_text(kept, full)
    yield "finish", answer.finish if answer.finish not in ("stop", "tool_use") else None
    passages = [
        f"[{each.id}] {each.text or ''}" if each.id else each.text or "" for each in answer.passages or ()
    ]
    yield "retrieved", _limit_items([each if full else shorten(each, 90) for each in passages], full)
    if answer.tool_calls or (now.expected_calls is not None and answer.tool_calls is not None):
        yield "tools", _format_calls_side_by_side(now.expected_calls, answer.tool_calls, full)
    if answer.trace:
        yield from _list_trace_fields(answer.trace, full)


def _list_trace_fields(trace: Trace, full: bool) -> Iterator[Field]:
    pairs = zip(draw_branches(trace.steps), trace.steps, strict=True)
    yield "steps", _limit_items([branch + _format_step(step) for branch, step in pairs], full, escape=False)
    yield "trace", _limit_items(trace.gaps, full)


def _format_step(step: Step) -> str:
    arguments = "" if step.arguments is None else f"({step.arguments})"
    result = "" if step.result is None else f" -> {shorten(step.result, 200)}"
    return to_one_line(f"{step.kind} {step.name or '(unnamed)'}{arguments}{result} [{describe_step(step)}]")


def _format_calls_side_by_side(
    expected: Sequence[ToolCallView] | None, actual: Sequence[ToolCallView], full: bool
) -> str | None:
    called = [_format_call(each) for each in actual] or ["(none)"]
    if expected is None:
        return _limit_items(called, full)
    wanted = ["expected", *([_format_call(each) for each in expected] or ["(none)"])]
    width = max(map(len, wanted)) + 3
    pairs = zip_longest(wanted, ["actual", *called], fillvalue="")
    return _limit_items([f"{left:<{width}}{right}" for left, right in pairs], full)


def _format_call(call: ToolCallView) -> str:
    arguments = "" if call.arguments is None else f"({call.arguments})"
    failed = " [failed]" if call.status == "error" else ""
    return to_one_line(f"{call.tool or '(unnamed)'}{arguments}{failed}")


def _limit_diff(lines: Sequence[str], full: bool) -> str:
    """Keeps the start of each removal and addition, so that a rewrite does not read as a deletion."""
    if full or len(lines) <= _BRIEF_ITEMS + 1:
        return "\n".join(lines)
    runs = groupby(lines, key=lambda line: line[:1])
    starts = (line for _, run in runs for line in islice(run, _BRIEF_DIFF_RUN))
    kept = list(islice(starts, _BRIEF_ITEMS))
    return "\n".join([*kept, f"… and {len(lines) - len(kept):,} more ({_SHOW_ALL})"])


def _limit_items(items: Sequence[str], full: bool, *, escape: bool = True) -> str | None:
    most = len(items) if full or len(items) <= _BRIEF_ITEMS + 1 else _BRIEF_ITEMS
    lines = [to_one_line(item) if escape else item for item in items[:most]]
    more = [f"… and {len(items) - most:,} more ({_SHOW_ALL})"] if len(items) > most else []
    return "\n".join(lines + more) or None


def _cut(value: str, scale: int = 1) -> str:
    return "\n".join(value[: _BRIEF_CHARACTERS * scale].split("\n")[: _BRIEF_LINES * scale])


def limit_text(value: str | None, full: bool, scale: int = 1) -> str | None:
    if value is None:
        return None
    if not value.strip():
        return f"(empty: {value!r})"
    kept = _cut(value, scale)
    if full or len(value) - len(kept) < 40:
        return value
    return f"{kept}… ({len(value) - len(kept):,} more characters; {_SHOW_ALL})"


def format_summary(
    report: SuiteReport,
    label: str,
    *,
    verbose: bool = False,
    diffs: bool = False,
    full: bool = False,
    tables: bool = True,
) -> Iterator[str]:
    """Yields the few lines that close a suite's run.

    `verbose` lists every row and group. `diffs` adds each changed prompt's diff, and `full` all of it.
    Without `tables`, the scores and the accuracy by field are left out.
    """
    yield f"{to_one_line(label)} ({report.info.environment}): {text.format_changes(report)}"
    lines = [
        text.format_spend(report.spend),
        *(f"cause: {cause}" for cause in report.causes),
        *(
            _format_difference(each, full, "  ") if diffs else text.describe_difference(each)
            for each in report.differences
        ),
        *_list_findings(report, verbose, tables),
    ]
    for line in lines:
        yield from (f"  {part}".rstrip() for part in make_printable(line).split("\n"))


def _list_findings(report: SuiteReport, verbose: bool, tables: bool) -> Iterator[str]:
    list_rows = partial(_list_rows, report, verbose=verbose)
    yield from summarize_worse_rows(report, verbose=verbose)
    dips = [row for row in report.rows if row.change == "dip"]
    losses = dict.fromkeys(row.label for row in dips if row.check and row.check.pairwise)
    dips = [row for row in dips if row.label not in losses]
    yield from list_rows(dips, "dipped without being confirmed", lambda row: row.why)
    if losses:  # Every run of a noisy system has many, so they share a line.
        names = join_names(map(to_one_line, losses), len(losses) if verbose else MOST_LISTED_ROWS)
        yield f"{pluralize(len(losses), 'row')} dipped by losing to the approved answer: {names}"
    yield from list_rows(find_known_failures(report.rows), "accepted as failing", _format_change)
    if verbose:
        scored = [row for row in report.rows if row.now and row.now.score is not None]
        yield from list_rows(scored, "scored", _format_change)
    if report.scores and tables:
        yield from _list_scores(report.scores, verbose)
    if changed := score_table.describe_changed_answers(report):
        yield to_one_line(changed) + ("" if report.redacted else " `digline explain` shows how.")
    if tables:
        yield from _list_field_accuracy(report.rows)
    yield from report.notes


def _list_scores(table: ScoreTable, verbose: bool) -> Iterator[str]:
    shown = score_table.lay_out(table)
    lines = shown.lines + shown.folded if verbose else shown.lines[:_MOST_SCORE_LINES]
    grid = [("", *map(str.lower, shown.headings), "")]
    grid += [(to_one_line(each.line.label), *each.cells, each.finding) for each in lines]
    first, *widths, _ = (max(map(len, column)) for column in zip(*grid, strict=True))
    for label, *cells, finding in grid if lines else ():
        yield "  ".join([label.ljust(first), *map(str.rjust, cells, widths), finding]).rstrip()
    if len(lines) < len(shown.lines):
        yield f"… and {len(table.lines) - len(lines):,} more lines (`pytest -v` or a report shows all)"
    elif shown.folded and not verbose:
        yield f"… and {shown.describe_folded()} (`pytest -v` or a report shows all)"
    yield from score_table.list_footnotes(table)


def _list_field_accuracy(rows: Sequence[Row]) -> Iterator[str]:
    for check, fields in measure_fields(rows).items():
        yield f"accuracy by field, in `{to_one_line(check)}`:"
        for each in fields[:_BRIEF_ITEMS]:
            yield f"  {each.format_accuracy():>6}  {to_one_line(each.field)} ({each.format_count()})"
        if rest := fields[_BRIEF_ITEMS:]:
            yield f"  … and {len(rest):,} more at {rest[0].format_accuracy()} or better (a report lists all)"


def find_known_failures(rows: Sequence[Row]) -> list[Row]:
    """Returns the failing rows that a promotion accepts. A calibration case within its range is not one."""
    return [row for row in rows if row.accepted and row.why and row.now and row.now.status == "fail"]


def _list_rows(
    report: SuiteReport, rows: Sequence[Row], what: str, format_row: Callable[[Row], str], *, verbose: bool
) -> Iterator[str]:
    """Yields a line a row or, for many rows, their counts by check and the first few."""
    shown = rows if verbose or len(rows) <= MOST_LISTED_ROWS else rows[:_EXAMPLE_ROWS]
    is_cut = len(shown) < len(rows)
    if rows:
        yield f"{pluralize(len(rows), 'row')} {what}:" + (f" {count_by_check(rows)}" if is_cut else "")
    for row in shown:
        yield f"  {to_one_line(row.label)}  {format_row(row)}{format_opening(report, row.case)}"
    if is_cut:
        yield f"  … and {len(rows) - len(shown):,} more (`pytest -v` or a report shows all)"


def _format_change(row: Row) -> str:
    now = format_score(row.now.score or 0) if row.now else "?"
    return now + (f" (was {format_score(row.before.score)})" if row.before else "")
