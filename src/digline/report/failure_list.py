"""The texts of a suite's failures when they are read together, in one terminal.

`format_failure` tells all about one row. Here, what was said for an earlier row is left out: a case's input
and answer, or an error's cause. The differences from the baseline are left to the summary. If the list is
still long, every case after the first takes one line a field.
"""

from collections.abc import Iterable, Iterator

from digline.core.wording import shorten
from digline.gate.comparison import SuiteReport
from digline.gate.rows import Row
from digline.report import text
from digline.report.terminal_text import (
    SAME_ANSWER,
    Field,
    find_first_change,
    format_entry,
    format_fields,
    list_row_fields,
    start_near_change,
)
from digline.report.text import to_one_line

_MOST_LINES = 205
"""Forty rows of five lines, and one in full."""
_LINE_CHARACTERS = 140
_LEAD_CHARACTERS = 30
_OF_THE_CASE = {"input", "expected", "answer", "before", "finish", "retrieved", "tools", "steps", "trace"}
# The fields that a compact entry may keep, from most to fewest.
_COMPACT_FORMS = (
    ("input", "expected", "answer", "before"),
    ("input", "answer", "before"),
    ("input", "answer"),
)


def format_failures(report: SuiteReport, *, full: bool, heading_lines: int = 1) -> tuple[list[str], bool]:
    """Returns a text for each row of a redacted report, and whether any had to be made compact."""
    entries = list(_leave_out_repeats(report, full))
    texts = [format_entry(f"{to_one_line(row.label)}: {why}", fields) for row, why, fields in entries]
    whole = list(texts)
    failed = [row for row in report.rows if row.outcome != "error" and not row.is_run_wide]
    cut = {row.label for row in failed if row.case != failed[0].case}
    inputs = _drop_common_start(report, {row.case for row in failed})
    for labels in () if full else _COMPACT_FORMS:
        if sum(each.count("\n") + 1 + heading_lines for each in texts) <= _MOST_LINES:
            break
        for index, (row, why, fields) in enumerate(entries):
            if row.label in cut:
                kept = {label for label, _ in fields if label in labels}
                texts[index] = _format_compact(report, row, why, inputs.get(row.case), kept)
    return texts, texts != whole


def describe_compacting(how: str) -> str:
    return f"Most failures above are cut to one line a field; `{how}` shows each whole."


def _leave_out_repeats(report: SuiteReport, full: bool) -> Iterator[tuple[Row, str, list[Field]]]:
    """Yields each row with its headline, and those of its fields that no earlier row has shown."""
    first_with_cause: dict[str, Row] = {}
    first_with_field: dict[tuple[str, Field], Row] = {}
    for row in report.rows:
        why = text.format_headline(row)
        fields = [each for each in list_row_fields(report, row, full) if each[1] is not None]
        if row.now and row.now.status == "error" and row.now.reason and not row.is_run_wide:
            first = first_with_cause.setdefault(row.now.reason, row)
            if first is not row:
                why = to_one_line(f"{row.why}, for the same cause as {first.label}")
                fields = [each for each in fields if each[0] not in ("cause", "detail")]
            elif any(label == "cause" for label, _ in fields):  # The headline would repeat its start.
                why = to_one_line(row.why)
        shown_by = {
            each: first_with_field.setdefault((row.case, each), row)
            for each in fields
            if each[0] in _OF_THE_CASE
        }
        fields = [each for each in fields if shown_by.get(each, row) is row]
        earlier = next((each for each in shown_by.values() if each is not row), None)
        if earlier and row.outcome != "error":
            fields.append(("case", f"as shown for {to_one_line(earlier.label)}"))
        yield row, why, fields


def _drop_common_start(report: SuiteReport, cases: Iterable[str]) -> dict[str, str]:
    """Returns the cases' inputs. Long ones lose what all start with, which is often a prompt's template."""
    evidence = report.evidence
    inputs = {case: each for case in cases if case in evidence and (each := evidence[case].input) is not None}
    # What the first and the last in sorted order share, all share.
    first, last = min(inputs.values(), default=""), max(inputs.values(), default="")
    start = find_first_change(first, last) - _LEAD_CHARACTERS
    return {
        case: f"…{each[start:]}" if start > 0 and len(each) > _LINE_CHARACTERS else each
        for case, each in inputs.items()
    }


def _format_compact(report: SuiteReport, row: Row, why: str, asked: str | None, labels: set[str]) -> str:
    evidence = report.evidence.get(row.case)
    values: dict[str, str | None] = {}
    if evidence and row.now:
        answer, kept = evidence.answer(row.now.shown_sample).text, report.kept_answers.get(row.case)
        if kept is not None and kept == answer:
            kept = SAME_ANSWER
        elif answer and kept and max(len(answer), len(kept)) > _LINE_CHARACTERS:
            answer, kept = start_near_change(answer, kept, _LEAD_CHARACTERS)
        values = {"input": asked, "expected": evidence.expected, "answer": answer, "before": kept}
    fields = [
        (label, _fit(value)) for label, value in values.items() if label in labels and value is not None
    ]
    reason = f": {_fit(row.now.reason)}" if row.now and row.now.reason else ""
    movement = f" [{moved}]" if (moved := text.format_movement(row)) else ""
    return "\n".join([f"{to_one_line(row.label)}: {why}{movement}{reason}", *format_fields(fields)])


def _fit(value: str) -> str:
    return to_one_line(shorten(value, _LINE_CHARACTERS)) if value.strip() else f"(empty: {shorten(value)!r})"
