"""One red row, with all that a person needs to act on it."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from digline.core.wording import counted, shortened
from digline.gate.comparison import Comparison
from digline.gate.rows import Row, figure
from digline.report.wording import (
    HEADLINE_CHARACTERS,
    diff_lines,
    difference_headline,
    headline,
    one_line,
    printable,
)
from digline.run.results import Evidence, Measure, ShownCall

_LABEL_WIDTH = 10
_BRIEF_CHARACTERS = 400
_BRIEF_LINES = 8
_BRIEF_ITEMS = 12

Field = tuple[str, str | None]


def failure_text(comparison: Comparison, row: Row, *, full: bool) -> str:
    """`comparison` has been disclosed. Without `full`, long text is shortened."""
    lines = [f"{one_line(row.label)}: {headline(row)}"]
    fields = [(label, text) for label, text in _fields(comparison, row, full) if text is not None]
    if fields:
        lines.append("")
    for label, text in fields:
        first, *rest = printable(text).split("\n")
        lines.append(f"  {label:<{_LABEL_WIDTH}}{first}".rstrip())
        lines += [f"  {'':<{_LABEL_WIDTH}}{line}".rstrip() for line in rest]
    return "\n".join(lines)


def _fields(comparison: Comparison, row: Row, full: bool) -> Iterator[Field]:
    now = row.now
    evidence = comparison.evidence.get(row.case, Evidence()) if row.case is not None else Evidence()
    if now and now.status == "error" and row.case is not None:
        yield from _error_fields(now, evidence, full)
        return
    if now and now.score is not None:
        yield from _score_fields(row, now)
        yield "reason", _brief(now.reason or None, full)
        yield "load", _load(comparison, row)
    yield "matrix", _matrix(now) if now and row.case is None else None
    yield "changes" if now is None else "note", _some(row.details, full)
    yield "moved", _some([f"{each.case}: {each.before} -> {each.now}" for each in row.movers], full)
    if now and row.case is not None:
        yield from _evidence_fields(now, evidence, comparison.kept_answers.get(row.case), full)
    if now and row.outcome != "error":
        for each in comparison.differences:
            diff = _some(diff_lines(each), full, escape=False)
            yield "changed", difference_headline(each) + (f"\n{diff}" if diff else "")


def _error_fields(now: Measure, evidence: Evidence, full: bool) -> Iterator[Field]:
    first, _, frames = now.reason.partition("\n")
    yield "cause", _brief(first, full, scale=5) if len(first) > HEADLINE_CHARACTERS else None
    yield "detail", _brief(textwrap.dedent(frames) or None, full, scale=5)
    # With no answer there is nothing more to see, and an outage's rows stay one line each.
    if frames or evidence.answer(now.shown).text is not None:
        yield from _evidence_fields(now, evidence, None, full)


def _score_fields(row: Row, now: Measure) -> Iterator[Field]:
    before, rule = row.before, row.rule
    then = f"{figure(before.score)} in the baseline" if before else "no baseline entry"
    limits = f" (threshold {figure(rule.threshold)}, tolerance {figure(row.tolerance)})" if rule else ""
    yield "score", f"{figure(now.score or 0)} now, {then}{limits}"
    if rule and rule.measure and now.measured:
        was = f", {max(before.measured):g} in the baseline" if before and before.measured else ""
        yield "measured", f"{rule.measure} {max(now.measured):g} now{was} (cap {rule.cap:g})"
    if now.samples and row.case is not None:
        errored = f", and {now.errored} not judged" if now.errored else ""
        was = f"\n{_figures(before.samples)} in the baseline" if before and before.samples else ""
        yield "samples", f"{_figures(now.samples)} now{errored}{was}"
    if row.interval:
        yield "interval", f"the score changed by {row.interval[0]:+.3f} to {row.interval[1]:+.3f}"


def _figures(scores: Sequence[float]) -> str:
    return " ".join(figure(round(score, 3)) for score in scores)


def _load(comparison: Comparison, row: Row) -> str | None:
    if row.rule is None or row.rule.measure != "latency_ms" or row.case not in comparison.in_flight:
        return None
    calls = comparison.in_flight[row.case or ""]
    advice = "; load changes latency, so try --digline-concurrency=1" if calls > 1 else ""
    return f"{counted(calls, 'call')} in flight in this process{advice}"


def _matrix(now: Measure) -> str | None:
    cells = now.metadata
    if "true_positive" not in cells:
        return None
    table = [
        ("", "said positive", "said negative"),
        ("labelled positive", f"TP {cells['true_positive']}", f"FN {cells['false_negative']}"),
        ("labelled negative", f"FP {cells['false_positive']}", f"TN {cells['true_negative']}"),
    ]
    return "\n".join(f"{label:<19}{left:<15}{right}" for label, left, right in table)


def _evidence_fields(now: Measure, evidence: Evidence, kept: str | None, full: bool) -> Iterator[Field]:
    answer = evidence.answer(now.shown)
    yield "input", _brief(evidence.input, full)
    yield "expected", _brief(evidence.expected, full)
    yield "answer", _brief(answer.text, full)
    yield "before", "(the same answer)" if kept is not None and kept == answer.text else _brief(kept, full)
    yield "finish", answer.finish if answer.finish not in ("stop", "tool_use") else None
    passages = [
        f"[{each.id}] {each.text or ''}" if each.id else each.text or "" for each in answer.passages or ()
    ]
    yield "retrieved", _some([each if full else shortened(each, 90) for each in passages], full)
    if answer.tool_calls or (now.expected_calls is not None and answer.tool_calls is not None):
        yield "tools", _side_by_side(now.expected_calls, answer.tool_calls, full)


def _side_by_side(
    expected: Sequence[ShownCall] | None, actual: Sequence[ShownCall], full: bool
) -> str | None:
    called = [_call(each) for each in actual] or ["(none)"]
    if expected is None:
        return _some(called, full)
    wanted = ["expected", *([_call(each) for each in expected] or ["(none)"])]
    width = max(map(len, wanted)) + 3
    return _some(
        [f"{left:<{width}}{right}" for left, right in zip_longest(wanted, ["actual", *called], fillvalue="")],
        full,
    )


def _call(call: ShownCall) -> str:
    arguments = "" if call.arguments is None else f"({call.arguments})"
    return one_line(f"{call.tool or '(unnamed)'}{arguments}") + (
        " [failed]" if call.status == "error" else ""
    )


def _some(items: Sequence[str], full: bool, *, escape: bool = True) -> str | None:
    most = len(items) if full or len(items) <= _BRIEF_ITEMS + 1 else _BRIEF_ITEMS
    lines = [one_line(item) if escape else item for item in items[:most]]
    more = [f"… and {len(items) - most:,} more (-vv shows all)"] if len(items) > most else []
    return "\n".join(lines + more) or None


def _brief(text: str | None, full: bool, scale: int = 1) -> str | None:
    if text is None:
        return None
    if not text.strip():
        return f"(empty: {text!r})"
    kept = "\n".join(text[: _BRIEF_CHARACTERS * scale].split("\n")[: _BRIEF_LINES * scale])
    if full or len(text) - len(kept) < 40:
        return text
    return f"{kept}… ({len(text) - len(kept):,} more characters; -vv shows all)"
