"""Lays a red row out for the terminal, alone or in a list with a suite's other failures.

`describe_failure` words a row once, as a `FailureText`. `format_failure` then tells all about that row.
`format_failures` is for rows that are read together, and leaves out what was said for an earlier one: a
case's input and answer, or an error's cause. It leaves the differences from the baseline to the summary. If
the list is still long, every case after the first takes one line a field.
"""

import textwrap
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, islice, zip_longest

from digline.core.verdict import DIFFERENT_CALL
from digline.core.wording import pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import Row, format_amount, format_score
from digline.gate.stats import Scored
from digline.report import text
from digline.report.breakdowns import count_confusion_cells, list_class_findings
from digline.report.model import NO_CASE, NO_RESULT
from digline.report.text import HEADLINE_CHARACTERS, format_grid, make_printable, to_one_line
from digline.report.view import (
    ReportView,
    RowView,
    abridge_input,
    find_first_answer,
    find_missing_calls,
    find_opening,
    format_opening,
)
from digline.run.case import RUN
from digline.run.results import CheckResult, Evidence, ToolCallView

_LABEL_WIDTH = 10
_BRIEF_CHARACTERS = 400
_BRIEF_LINES = 8
_BRIEF_ITEMS = 12
_BRIEF_DIFF_RUN = 4
_BRIEF_PASSAGE_CHARACTERS = 90
_LEAST_CUT = 40  # Cutting fewer characters saves no room, since a notice takes their place.
_SHOW_ALL = "pytest's -vv or digline's --full shows all"
_SAME_ANSWER = "(the same answer)"

_MOST_LINES = 205
"""Forty rows of five lines, and one in full."""
_COMPACT_CHARACTERS = 140
_COMPACT_LEAD_CHARACTERS = 30
_OF_THE_ANSWER = {"answer", "before", "state", "finish", "retrieved", "tools", "steps", "trace"}
_OF_THE_CASE = {"input", "expected", *_OF_THE_ANSWER}
# The fields that a compact entry may keep, from most to fewest.
_COMPACT_FORMS = (
    ("input", "expected", "answer", "before"),
    ("input", "answer", "before"),
    ("input", "answer"),
)

Field = tuple[str, str | None]
"""A label, and a value unless there is nothing to show."""


@dataclass(frozen=True, slots=True)
class FailureText:
    """A red row in words. It is plain data, so an xdist worker can send it to where the terminal is."""

    case: str
    label: str
    why: str
    headline: str
    """`why`, with the start of an error's cause."""
    is_error: bool
    cause: str | None
    """Of a case's row that could not be judged. Rows with the same cause give it once."""
    fields: tuple[Field, ...]
    changes: tuple[Field, ...]
    """What changed in the whole suite."""
    compact_ending: str
    """The scores and the reason, which a compact entry puts after its headline."""
    compact_fields: tuple[Field, ...]
    """Not yet cut to one line, since where an input is cut depends on the other rows' inputs."""


def describe_failure(view: RowView, *, full: bool) -> FailureText:
    """Words a red row. Without `full`, long text is shortened."""
    row = view.row
    compact_ending = ""
    if movement := text.format_movement(row):
        compact_ending += f" [{movement}]"
    if view.reason:
        compact_ending += f": {_fit_on_one_line(view.reason)}"
    fields = []
    for label, value in list_row_fields(view, full):
        if value is not None:
            fields.append((label, value))
    changes = [("changed", format_difference(difference, full)) for difference in view.differences]
    return FailureText(
        case=row.case,
        label=to_one_line(row.label),
        why=to_one_line(row.why),
        headline=text.format_headline(row),
        is_error=row.outcome == "error",
        cause=view.reason if _is_case_error(row) else None,
        fields=tuple(fields),
        changes=tuple(changes),
        compact_ending=compact_ending,
        compact_fields=_list_compact_fields(view),
    )


def format_failure(failure: FailureText) -> str:
    """Returns all that a person needs to act on one red row."""
    return _format_entry(f"{failure.label}: {failure.headline}", [*failure.fields, *failure.changes])


def format_failures(
    failures: Sequence[FailureText], *, full: bool, heading_lines: int = 1
) -> tuple[list[str], bool]:
    """Returns a text for each of a suite's failures, and whether any had to be made compact."""
    failures = list(_leave_out_repeats(failures))
    whole = list(map(format_failure, failures))
    if full:
        return whole, False
    failed = [failure for failure in failures if not failure.is_error and failure.case != RUN]
    # The first case stays whole, to show what the others leave out.
    may_be_cut = {failure.label for failure in failed if failure.case != failed[0].case}
    input_start = _find_input_start(failed)
    texts = list(whole)
    for labels in _COMPACT_FORMS:
        if sum(entry.count("\n") + 1 + heading_lines for entry in texts) <= _MOST_LINES:
            break
        for place, failure in enumerate(failures):
            if failure.label in may_be_cut:
                texts[place] = _format_compact(failure, labels, input_start)
    return texts, texts != whole


def describe_compacting(how: str) -> str:
    return f"Most failures above are cut to one line a field; `{how}` shows each whole."


def format_changed_answer(report: ReportView, name: str, *, full: bool) -> str:
    """Sets today's answer beside the kept one, for one of `changed_answers`."""
    case = report.cases.get(name, NO_CASE)
    now, kept = find_first_answer(case), case.kept_answer
    if now and kept and not full:
        now, kept = _start_near_change(now, kept)
    headline = f"{to_one_line(name)}: the answer changed, and its scores stayed within tolerance or noise"
    answers = ("answer", limit_text(now, full)), ("before", limit_text(kept, full))
    return _format_entry(headline, [("input", limit_input(case.evidence, full)), *answers])


def _leave_out_repeats(failures: Iterable[FailureText]) -> Iterator[FailureText]:
    """Yields each failure without the suite's changes, and without what an earlier one has shown."""
    first_with_cause: dict[str | None, FailureText] = {}
    first_with_field: dict[tuple[str, Field], FailureText] = {}
    for failure in failures:
        headline = failure.headline
        first = first_with_cause.setdefault(failure.cause, failure)
        repeats_cause = failure.cause and first is not failure
        if repeats_cause:
            headline = f"{failure.why}, for the same cause as {first.label}"
        elif "cause" in dict(failure.fields):  # The headline would repeat its start.
            headline = failure.why

        fields, shown_for = [], []
        for label, value in failure.fields:
            if repeats_cause and label in ("cause", "detail"):
                continue
            if label in _OF_THE_CASE:
                first = first_with_field.setdefault((failure.case, (label, value)), failure)
                if first is not failure:
                    shown_for.append(first.label)
                    continue
            fields.append((label, value))
        if shown_for and not failure.is_error:
            fields.append(("case", f"as shown for {shown_for[0]}"))
        yield replace(failure, headline=headline, fields=tuple(fields), changes=())


def _list_compact_fields(view: RowView) -> tuple[Field, ...]:
    answer, kept = view.answer, view.kept_answer
    if kept is not None and kept == answer:
        kept = _SAME_ANSWER
    elif answer and kept and max(len(answer), len(kept)) > _COMPACT_CHARACTERS:
        answer, kept = _start_near_change(answer, kept, _COMPACT_LEAD_CHARACTERS)
    asked = abridge_input(view.case.evidence, _COMPACT_CHARACTERS)
    return ("input", asked), ("expected", view.expected), ("answer", answer), ("before", kept)


def _find_input_start(failures: Iterable[FailureText]) -> int:
    """Returns how many characters to cut from the start of a long input.

    What all inputs start with is often a prompt's template, and says nothing of the case.
    """
    given = [dict(failure.compact_fields)["input"] for failure in failures]
    inputs = sorted(filter(None, given)) or [""]
    # What the first and the last in sorted order share, all share.
    return max(0, _find_first_change(inputs[0], inputs[-1]) - _COMPACT_LEAD_CHARACTERS)


def _format_compact(failure: FailureText, labels: Container[str], input_start: int) -> str:
    not_yet_shown = dict(failure.fields)
    fields = []
    for label, value in failure.compact_fields:
        if value is None or label not in labels or label not in not_yet_shown:
            continue
        if label == "input" and input_start and len(value) > _COMPACT_CHARACTERS:
            value = f"…{value[input_start:]}"
        fields.append((label, _fit_on_one_line(value)))
    return "\n".join([f"{failure.label}: {failure.headline}{failure.compact_ending}", *format_fields(fields)])


def list_row_fields(view: RowView, full: bool) -> Iterator[Field]:
    """Yields what explains one row, without what changed in the whole suite."""
    row, now = view.row, view.row.now
    if _is_case_error(row):
        yield from _list_error_fields(view, full)
        return
    if now and now.score is not None:
        yield from _list_score_fields(row, now)
        yield "reason", limit_text(view.reason, full)
        yield "load", _describe_load(view)
    if row.is_run_wide:
        yield "matrix", _format_matrix(row)
    yield "note" if now else "changes", _limit_items(row.details, full)
    if row.class_table:
        yield from list_class_findings(row.class_table, view.other_cases, full=full)
    moves = []
    for moved in row.moved_cases:
        opening = format_opening(view.other_cases.get(moved.case))
        moves.append(f"{moved.case}{opening}: {moved.before} -> {moved.now}")
    yield "moved", _limit_items(moves, full)
    if now:
        yield from _list_evidence_fields(view, view.kept_answer, full)


def _is_case_error(row: Row) -> bool:
    return row.now is not None and row.now.status == "error" and not row.is_run_wide


def _list_error_fields(view: RowView, full: bool) -> Iterator[Field]:
    first_line, _, frames = (view.reason or "").partition("\n")
    if len(first_line) > HEADLINE_CHARACTERS:
        yield "cause", limit_text(first_line, full, scale=5)
    yield "detail", limit_text(textwrap.dedent(frames) or None, full, scale=5)
    # With no answer there is nothing more to see, and an outage's rows stay one line each.
    if frames or view.answer is not None or view.steps:
        yield from _list_evidence_fields(view, None, full)
    else:
        yield "input", find_opening(view.case)


def _list_score_fields(row: Row, now: CheckResult) -> Iterator[Field]:
    before, check = row.before, row.check
    then, today = text.format_sides(row)
    sides = f"{today} now, no baseline entry"
    if then:
        sides = f"{today} now, {then} in the baseline"
    if check and check.cap is not None:
        sides += f" (cap {format_amount(check, check.cap)})"
    elif check:
        sides += f" (threshold {format_score(check.threshold)}, tolerance {format_score(row.tolerance)})"
    yield "measured" if row.budget else "score", sides

    if now.samples and not row.is_run_wide:
        samples = f"{_format_samples(row, now)} now"
        if now.errored:
            samples += f", and {now.errored} not judged"
        if before and before.samples:
            samples += f"\n{_format_samples(row, before)} in the baseline"
        yield "samples", samples
    if row.interval and not row.budget:
        yield "interval", f"the score changed by {row.interval[0]:+.3f} to {row.interval[1]:+.3f}"


def _format_samples(row: Row, scored: Scored) -> str:
    if row.budget and scored.measured:
        return ", ".join(format_amount(row.budget, amount) for amount in scored.measured)
    return " ".join(format_score(round(score, 3)) for score in scored.samples)


def _describe_load(view: RowView) -> str | None:
    check = view.row.check
    in_flight = view.case.in_flight
    if check is None or not check.is_latency_budget or in_flight is None:
        return None
    words = f"{pluralize(in_flight, 'call')} in flight in this process"
    if in_flight > 1:
        words += "; load changes latency, so try --digline-concurrency=1"
    return words


def _format_matrix(row: Row) -> str | None:
    cells = count_confusion_cells(row)
    if not cells:
        return None
    grid = [
        ("", "said positive", "said negative"),
        ("labelled positive", f"TP {cells['true positive']}", f"FN {cells['false negative']}"),
        ("labelled negative", f"FP {cells['false positive']}", f"TN {cells['true negative']}"),
    ]
    return "\n".join(format_grid(grid))


def _list_evidence_fields(view: RowView, kept: str | None, full: bool) -> Iterator[Field]:
    answer, passages = view.answer, view.passages
    if not full:
        passages = [shorten(passage, _BRIEF_PASSAGE_CHARACTERS) for passage in passages]
        if answer and kept and answer != kept and _cut(answer) == _cut(kept):
            answer, kept = _start_near_change(answer, kept)
    yield "input", limit_input(view.case.evidence, full)
    yield "expected", limit_text(view.expected, full)
    yield "answer", limit_text(answer, full)
    if kept is not None and kept == answer:
        kept = _SAME_ANSWER
    yield "before", limit_text(kept, full)
    yield "state", limit_text(view.state, full)
    yield "finish", view.finish
    yield "missing", limit_text(view.missing, full)
    yield "retrieved", _limit_items(passages, full)
    if view.calls is not None:
        yield "tools", _limit_items(_set_calls_side_by_side(view, view.calls), full)
    yield "steps", _limit_items(view.steps, full)
    yield "trace", _limit_items(view.trace_gaps, full)


def _set_calls_side_by_side(view: RowView, made: Sequence[ToolCallView]) -> list[str]:
    expected, actual = view.expected_calls, _format_calls(made)
    if expected is None:
        return actual
    different = (view.row.now or NO_RESULT).metadata.get(DIFFERENT_CALL)
    for place in range(len(made)):
        # A check that read only one turn's calls numbers them in another way.
        if different == [place + 1, len(made)]:
            actual[place] += "  <- first difference"
    wanted = _format_calls(expected)
    missing = find_missing_calls(expected, made)
    # Calls of one tool share a line, so that one which is left out of `only`, or failed, shifts no other.
    names = [None if place in missing else call.tool for place, call in enumerate(expected)]
    completed = ["" if call.status == "error" else call.tool or "" for call in made]
    lines = [("expected", "actual")]
    for kind, start, end, first, last in SequenceMatcher(None, names, completed, False).get_opcodes():
        if kind == "equal":
            lines += zip(wanted[start:end], actual[first:last], strict=True)
            continue
        for place in range(start, end):
            lines.append((wanted[place], "(missing)" if place in missing else "(not at this point)"))
        lines += [("", call) for call in actual[first:last]]
    if not expected:
        lines[1:2] = [(wanted[0], actual[0])]
    return format_grid(lines, gap=3)


def _format_calls(calls: Sequence[ToolCallView]) -> list[str]:
    lines = []
    for call in calls:
        line = call.tool or "(unnamed)"
        if call.arguments is not None:
            line += f"({call.arguments})"
        if call.status == "error":
            line += " [failed]"
        lines.append(to_one_line(line))
    return lines or ["(none)"]


def format_difference(difference: Difference, full: bool, indent: str = "") -> str:
    """Says what changed, with the diff of a prompt."""
    words = text.describe_difference(difference)
    if diff := _limit_diff(text.diff_lines(difference), full):
        words += "\n" + textwrap.indent(diff, indent)
    return words


def _format_entry(headline: str, fields: Iterable[Field]) -> str:
    return "\n\n".join(filter(None, [headline, "\n".join(format_fields(fields))]))


def format_fields(fields: Iterable[Field]) -> Iterator[str]:
    """Yields the lines of each field that has a value, indented beside its label."""
    for label, value in fields:
        if value is not None:
            yield from indent_field(label, make_printable(value))


def indent_field(label: str, printable: str) -> Iterator[str]:
    for line in printable.split("\n"):
        yield f"  {label:<{_LABEL_WIDTH}}{line}".rstrip()
        label = ""


def _find_first_change(left: str, right: str) -> int:
    """Returns the index at which two texts first differ, or 0 if they are the same."""
    for index, (ours, theirs) in enumerate(zip_longest(left, right)):
        if ours != theirs:
            return index
    return 0


def _start_near_change(now: str, kept: str, characters: int = _BRIEF_CHARACTERS // 2) -> tuple[str, str]:
    """Cuts two answers' common start to this length, so that shortening leaves the words that changed."""
    same = now[: _find_first_change(now, kept)]
    lead_lines = same[-characters:].split("\n")
    lead = "\n".join(lead_lines[-(_BRIEF_LINES // 2) :])
    start = len(same) - len(lead)
    if not start:
        return now, kept
    return f"…{now[start:]}", f"…{kept[start:]}"


def _limit_diff(lines: Sequence[str], full: bool) -> str | None:
    """Keeps the start of each removal and addition, so that a rewrite does not read as a deletion."""
    starts: list[str] = []
    for _, run in groupby(lines, key=lambda line: line[:1]):
        starts += islice(run, _BRIEF_DIFF_RUN)
    return _limit_lines(lines, full, starts)


def _limit_items(items: Sequence[str], full: bool) -> str | None:
    return _limit_lines(list(map(to_one_line, items)), full)


def _limit_lines(lines: Sequence[str], full: bool, preferred: Sequence[str] = ()) -> str | None:
    if not full and len(lines) > _BRIEF_ITEMS + 1:
        kept = (preferred or lines)[:_BRIEF_ITEMS]
        lines = [*kept, f"… and {len(lines) - len(kept):,} more ({_SHOW_ALL})"]
    return "\n".join(lines) or None


def _cut(value: str, scale: int = 1) -> str:
    lines = value[: _BRIEF_CHARACTERS * scale].split("\n")
    return "\n".join(lines[: _BRIEF_LINES * scale])


def limit_text(value: str | None, full: bool, scale: int = 1) -> str | None:
    """Returns a text as a field shows it. `scale` multiplies the room that it has without `full`."""
    if value is None:
        return None
    if not value.strip():
        return f"(empty: {value!r})"
    kept = _cut(value, scale)
    if full or len(value) - len(kept) < _LEAST_CUT:
        return value
    return f"{kept}… ({len(value) - len(kept):,} more characters; {_SHOW_ALL})"


def limit_input(evidence: Evidence, full: bool) -> str | None:
    """Returns an input as a field shows it. Where it is cut, its template goes first."""
    shown = limit_text(evidence.input, full)
    if evidence.input and shown != evidence.input:
        return limit_text(abridge_input(evidence, len(_cut(evidence.input))), full)
    return shown


def _fit_on_one_line(value: str) -> str:
    if not value.strip():
        return f"(empty: {shorten(value)!r})"
    return to_one_line(shorten(value, _COMPACT_CHARACTERS))
