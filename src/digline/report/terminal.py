"""The summary that closes a suite's run in the terminal: whole, or in three lines for a green run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from digline.compare.table import Table
from digline.compare.text import Summary, list_summary_notes
from digline.core.wording import join_names, pluralize
from digline.gate.rows import Row
from digline.report import text
from digline.report.breakdowns import measure_fields
from digline.report.failures import format_difference
from digline.report.model import NO_CASE
from digline.report.next_step import format_verb_command
from digline.report.text import make_printable, to_one_line
from digline.report.view import ReportView, format_opening

MOST_LISTED_ROWS = 5
"""More rows than this are counted rather than listed."""
_EXAMPLE_ROWS = 3
_FEWEST_WORSE_ROWS = 3
_MOST_NAMES = 5
_MOST_FIELDS = 12
_MOST_SCORE_LINES = 20

_RowWriter = Callable[[Row], str]


def format_brief_summary(report: ReportView, label: str, remarks: Sequence[str]) -> Iterator[str]:
    """Yields a green run's counts and spend, and a third line if its reader has something to do or to doubt.

    That line gives the first such sentence whole, and names the topics of the others.
    """
    yield _format_headline(report, label)
    yield f"  {text.format_spend(report.spend)}"
    if cautions := list(_list_cautions(report, remarks)):
        (_, line), *others = cautions
        if topics := ", ".join(dict(others)):
            line = f"{line.removesuffix('.')}. `pytest -v` says more on: {topics}."
        yield f"  {to_one_line(line)}"


def _list_cautions(report: ReportView, remarks: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields topics and their sentences. What befell this run alone comes first, as no later run says it."""
    for cause in report.causes:
        yield "failed calls", f"cause: {cause}"
    for remark in remarks:
        yield "how this run went", remark
    for topic, sentences in report.cautions.items():
        for sentence in sentences:
            yield topic, sentence
    for difference in report.differences:
        yield "what changed since the baseline", text.describe_difference(difference)
    if changed := _describe_changed_answers(report):
        yield "changed answers", changed


def _format_headline(report: ReportView, label: str) -> str:
    return f"{to_one_line(label)} ({report.info.environment}): {text.format_changes(report)}"


def format_summary(
    report: ReportView,
    label: str,
    *,
    verbose: bool = False,
    diffs: bool = False,
    full: bool = False,
    tables: bool = True,
) -> Iterator[str]:
    """Yields the whole summary, with its tables and notes.

    `verbose` lists every row and group. `diffs` adds each changed prompt's diff, and `full` all of it.
    Without `tables`, the scores and the accuracy by field are left out.
    """
    lines = [text.format_spend(report.spend)]
    for cause in report.causes:
        lines.append(f"cause: {cause}")
    for difference in report.differences:
        if diffs:
            lines.append(format_difference(difference, full, "  "))
        else:
            lines.append(text.describe_difference(difference))
    lines += _count_worse_rows(report, verbose)
    lines += _list_dips(report, verbose)
    lines += _list_rows(report, find_known_failures(report.rows), "accepted as failing", verbose)
    if verbose:
        scored = [row for row in report.rows if row.now and row.now.score is not None]
        lines += _list_rows(report, scored, "scored", verbose)
    if tables:
        lines += _list_scores(report.scores, verbose)
    if changed := _describe_changed_answers(report):
        lines.append(changed)
    if tables:
        lines += _list_field_accuracy(report.rows)
    lines += report.notes
    if verbose:
        lines += report.power
    yield _format_headline(report, label)
    for line in make_printable("\n".join(lines)).split("\n"):
        yield f"  {line}".rstrip()


def _describe_changed_answers(report: ReportView) -> str:
    changed = text.describe_changed_answers(report) or ""
    if changed and not (report.redacted or report.is_diff):
        command = format_verb_command("explain", report, report.saved_to or report.run_key)
        changed += f" `{command}` shows how."
    return to_one_line(changed)


def _count_worse_rows(report: ReportView, verbose: bool) -> Iterator[str]:
    """Yields a line for checks, groups and tags: "worse rows by check: `tone` 12 of 40, `size` 3 of 40"."""
    rows = [row for row in report.rows if not row.is_run_wide and row.outcome != "skipped"]
    worse = [row for row in rows if row.change == "worse"]
    if len(worse) < _FEWEST_WORSE_ROWS:
        return
    for kind in ("check", "group", "tag"):
        totals = _count_names(report, rows, kind)
        parts = []
        for name, count in _count_names(report, worse, kind).most_common():
            parts.append(f"`{to_one_line(name)}` {count:,} of {totals[name]:,}")
        if parts:
            most = len(parts) if verbose else _MOST_NAMES
            yield f"worse rows by {kind}: {_join_first(parts, most)}"


def _count_names(report: ReportView, rows: Iterable[Row], kind: str) -> Counter[str]:
    names: Counter[str] = Counter()
    for row in rows:
        case = report.cases.get(row.case, NO_CASE)
        if kind == "check":
            names[row.name] += 1
        elif kind == "tag":
            names.update(case.tags)
        elif case.group:
            names[case.group] += 1
    return names


def _list_dips(report: ReportView, verbose: bool) -> Iterator[str]:
    dips, losses = [], []
    for row in report.rows:
        if row.change == "dip" and row.code == "lost_to_approved_answer":
            losses.append(to_one_line(row.label))
        elif row.change == "dip":
            dips.append(row)
    yield from _list_rows(report, dips, "dipped without being confirmed", verbose, lambda row: row.why)
    if losses:  # Every run of a noisy system has many, so they share a line.
        most = len(losses) if verbose else MOST_LISTED_ROWS
        names = join_names(losses, most)
        yield f"{pluralize(len(losses), 'row')} dipped by losing to the approved answer: {names}"


def _list_scores(table: Table, verbose: bool) -> Iterator[str]:
    summary = Summary(table)
    every_line = summary.lines + summary.folded
    shown = every_line if verbose else summary.lines[:_MOST_SCORE_LINES]
    if shown:
        grid = [("", *map(str.lower, summary.headings), "")]
        for line, figures, finding in shown:
            grid.append((to_one_line(line.label), *figures, finding.words))
        yield from text.format_grid(grid, right=range(1, len(summary.headings) + 1))
    if len(shown) < len(summary.lines):
        yield f"… and {len(every_line) - len(shown):,} more lines (`pytest -v` or a report shows all)"
    elif len(shown) < len(every_line):
        yield f"… and {summary.describe_folded()} (`pytest -v` or a report shows all)"
    yield from list_summary_notes(table)


def _list_field_accuracy(rows: Sequence[Row]) -> Iterator[str]:
    for check, fields in measure_fields(rows).items():
        yield f"accuracy by field, in `{to_one_line(check)}`:"
        for field in fields[:_MOST_FIELDS]:
            yield f"  {field.format_accuracy():>6}  {to_one_line(field.field)} ({field.format_count()})"
        if rest := fields[_MOST_FIELDS:]:
            yield f"  … and {len(rest):,} more at {rest[0].format_accuracy()} or better (a report lists all)"


def find_known_failures(rows: Sequence[Row]) -> list[Row]:
    """Returns the failing rows that a promotion accepts. A calibration case within its range is not one."""
    known = []
    for row in rows:
        if row.check and row.check.pairwise:
            continue  # Its entry is always the approved answer's tie with itself.
        recorded = row.before if row.change == "dip" else row.now
        if row.accepted and row.why and recorded and recorded.status == "fail":
            known.append(row)
    return known


def _format_change(row: Row) -> str:
    before, now = text.format_sides(row)
    words = now or "?"
    if before:
        words += f" (was {before})"
    return words


def _list_rows(
    report: ReportView, rows: Sequence[Row], what: str, verbose: bool, say: _RowWriter = _format_change
) -> Iterator[str]:
    """Yields a line a row or, for many rows, their counts by check and the first few."""
    if not rows:
        return
    heading = f"{pluralize(len(rows), 'row')} {what}:"
    shown = rows
    if not verbose and len(rows) > MOST_LISTED_ROWS:
        heading += f" {count_by_check(rows)}"
        shown = rows[:_EXAMPLE_ROWS]
    yield heading
    for row in shown:
        yield f"  {to_one_line(row.label)}  {say(row)}{format_opening(report.cases.get(row.case))}"
    if len(shown) < len(rows):
        yield f"  … and {len(rows) - len(shown):,} more (`pytest -v` or a report shows all)"


def count_by_check(rows: Sequence[Row]) -> str:
    """Returns "120 in `tone`, 49 in `length`"."""
    parts = []
    for name, count in Counter(row.name for row in rows).most_common():
        parts.append(f"{count:,} in `{to_one_line(name)}`")
    return _join_first(parts, _MOST_NAMES)


def _join_first(parts: Sequence[str], most: int) -> str:
    joined = ", ".join(parts[:most])
    if len(parts) > most:
        joined += f" and {len(parts) - most:,} more"
    return joined
