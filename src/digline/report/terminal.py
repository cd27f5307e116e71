"""The summary that closes a suite's run in the terminal."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from digline.compare.table import Table
from digline.compare.text import lay_out_summary, list_summary_notes
from digline.core.wording import join_names, pluralize
from digline.gate.rows import Row, format_score
from digline.report import text
from digline.report.breakdowns import measure_fields
from digline.report.failures import format_difference
from digline.report.model import NO_CASE
from digline.report.text import make_printable, to_one_line
from digline.report.view import ReportView, format_opening

_MOST_FIELDS = 12
_MOST_SCORE_LINES = 20
_EXAMPLE_ROWS = 3


def format_summary(
    report: ReportView,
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
    lines = [text.format_spend(report.spend)]
    lines += [f"cause: {cause}" for cause in report.causes]
    for difference in report.differences:
        lines.append(
            format_difference(difference, full, "  ") if diffs else text.describe_difference(difference)
        )
    lines += _list_findings(report, verbose, tables)
    for line in lines:
        yield from (f"  {part}".rstrip() for part in make_printable(line).split("\n"))


def _list_findings(report: ReportView, verbose: bool, tables: bool) -> Iterator[str]:
    list_rows = partial(_list_rows, report, verbose=verbose)
    yield from summarize_worse_rows(report, verbose=verbose)
    dips = [row for row in report.rows if row.change == "dip"]
    losses = dict.fromkeys(row.label for row in dips if row.code == "lost_to_approved_answer")
    dips = [row for row in dips if row.label not in losses]
    yield from list_rows(dips, "dipped without being confirmed", lambda row: row.why)
    if losses:  # Every run of a noisy system has many, so they share a line.
        names = join_names(map(to_one_line, losses), len(losses) if verbose else MOST_LISTED_ROWS)
        yield f"{pluralize(len(losses), 'row')} dipped by losing to the approved answer: {names}"
    yield from list_rows(find_known_failures(report.rows), "accepted as failing", _format_change)
    if verbose:
        scored = [row for row in report.rows if row.now and row.now.score is not None]
        yield from list_rows(scored, "scored", _format_change)
    if tables:
        yield from _list_scores(report.scores, verbose)
    if changed := text.describe_changed_answers(report):
        yield to_one_line(changed) + ("" if report.redacted else " `digline explain` shows how.")
    if tables:
        yield from _list_field_accuracy(report.rows)
    yield from report.notes


def _list_scores(table: Table, verbose: bool) -> Iterator[str]:
    summary = lay_out_summary(table)
    every_line = summary.lines + summary.folded
    shown = every_line if verbose else summary.lines[:_MOST_SCORE_LINES]
    if shown:
        grid = [("", *map(str.lower, summary.headings), "")]
        grid += [(to_one_line(line.label), *figures, finding.words) for line, figures, finding in shown]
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
    return [row for row in rows if row.accepted and row.why and row.now and row.now.status == "fail"]


def _list_rows(
    report: ReportView, rows: Sequence[Row], what: str, format_row: Callable[[Row], str], *, verbose: bool
) -> Iterator[str]:
    """Yields a line a row or, for many rows, their counts by check and the first few."""
    shown = rows if verbose or len(rows) <= MOST_LISTED_ROWS else rows[:_EXAMPLE_ROWS]
    is_cut = len(shown) < len(rows)
    if rows:
        yield f"{pluralize(len(rows), 'row')} {what}:" + (f" {count_by_check(rows)}" if is_cut else "")
    for row in shown:
        yield f"  {to_one_line(row.label)}  {format_row(row)}{format_opening(report.cases.get(row.case))}"
    if is_cut:
        yield f"  … and {len(rows) - len(shown):,} more (`pytest -v` or a report shows all)"


def _format_change(row: Row) -> str:
    now = format_score(row.now.score or 0) if row.now else "?"
    return now + (f" (was {format_score(row.before.score)})" if row.before else "")


MOST_LISTED_ROWS = 5
"""More rows than this are counted rather than listed."""
_FEWEST_WORSE_ROWS = 3
_MOST_NAMES = 5


def summarize_worse_rows(report: ReportView, *, verbose: bool) -> Iterator[str]:
    """Yields a line for checks, groups and tags: "worse rows by check: `tone` 12 of 40, `size` 3 of 40"."""
    rows = [row for row in report.rows if not row.is_run_wide and row.outcome != "skipped"]
    worse = [row for row in rows if row.change == "worse"]
    if len(worse) < _FEWEST_WORSE_ROWS:
        return
    for kind in ("check", "group", "tag"):
        totals, counts = _count_names(report, rows, kind), _count_names(report, worse, kind)
        parts = [
            f"`{to_one_line(name)}` {count:,} of {totals[name]:,}" for name, count in counts.most_common()
        ]
        if parts:
            yield f"worse rows by {kind}: {_join(parts, len(parts) if verbose else _MOST_NAMES)}"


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


def count_by_check(rows: Sequence[Row]) -> str:
    """Returns "120 in `tone`, 49 in `length`"."""
    counts = Counter(row.name for row in rows).most_common()
    return _join([f"{count:,} in `{to_one_line(name)}`" for name, count in counts], _MOST_NAMES)


def _join(parts: Sequence[str], most: int) -> str:
    return ", ".join(parts[:most]) + (f" and {len(parts) - most:,} more" if len(parts) > most else "")
