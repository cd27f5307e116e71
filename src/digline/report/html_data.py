"""What the HTML report's script draws the grid and each row's evidence from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from digline.core.verdict import at_least
from digline.gate.comparison import Comparison
from digline.gate.rows import Row, figure
from digline.report import overview
from digline.report.quoting import split_at_quotes
from digline.report.word_diff import word_diff
from digline.report.wording import dollars, printable
from digline.run.results import Evidence, Measure, Shown, ShownCall

Json = dict[str, Any]


def script_data(comparison: Comparison, rows: Sequence[Row]) -> str:
    """JSON that is safe inside a `<script>` element. The page names a row by its place in `rows`."""
    data = {
        "words": overview.STANDING_WORDS,
        "checks": list(dict.fromkeys(row.name for row in comparison.rows if row.case is not None)),
        "rows": [_row(row) for row in rows],
        "cases": [
            _case(case, evidence, comparison.kept_answers.get(case))
            for case, evidence in comparison.evidence.items()
        ],
        "redacted": comparison.redacted,
    }
    return json.dumps(_shown(data), ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _shown(value: Any) -> Any:
    """Every text made printable, and every null left out."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, Mapping):
        return {key: _shown(each) for key, each in value.items() if each is not None}
    return [_shown(each) for each in value] if isinstance(value, list | tuple) else value


def _row(row: Row) -> Json:
    # A budget's score means little to a reader, so its cell gives the measurement.
    before, score = _measured(row) if row.now and row.now.measured else overview.brief_scores(row)
    now = row.now or Measure("error")
    return {
        "case": row.case,
        "check": row.name,
        "standing": overview.standing(row),
        "before": before,
        "score": score,
        "why": split_at_quotes(row.why) if row.why else None,
        "details": [split_at_quotes(detail) for detail in row.details] or None,
        "reason": now.reason or None,
        "figures": list(_figures(row)),
        "votes": _votes(row, now.samples),
        "baselineVotes": _votes(row, row.before.samples if row.before else ()),
        "errored": now.errored if now.samples and now.errored else None,
        "shown": now.shown or None,
        "expectedCalls": _calls(now.expected_calls),
        "movers": [(mover.case, mover.before, mover.now) for mover in row.movers] or None,
        "metadata": [(key, _as_text(value)) for key, value in now.metadata.items()] or None,
    }


def _figures(row: Row) -> Iterator[tuple[str, str]]:
    before, score = overview.scores(row)
    numbers = {"Score": score, "Baseline": before}
    if row.rule:
        numbers |= {"Threshold": overview.threshold(row), "Tolerance": row.tolerance}
    yield from ((name, figure(number)) for name, number in numbers.items() if number is not None)
    if row.interval:
        yield "Likely change", f"{row.interval[0]:+.2f} to {row.interval[1]:+.2f}"
    if row.rule and row.rule.cap is not None:
        then, today = _measured(row)
        amounts = {"Measured": today, "Measured before": then, "Cap": _amount(row, row.rule.cap)}
        yield from ((name, amount) for name, amount in amounts.items() if amount)


def _measured(row: Row) -> list[str | None]:
    """A budget's worst sample, in the baseline and today."""
    sides = (row.before, row.now)
    return [_amount(row, max(side.measured)) if side and side.measured else None for side in sides]


def _amount(row: Row, amount: float) -> str:
    if row.rule and row.rule.measure == "cost_usd":
        return dollars(amount)
    return f"{amount:,.0f} ms" if amount >= 10 else f"{amount:.2f} ms"


def _votes(row: Row, samples: Sequence[float]) -> list[tuple[str, bool]] | None:
    """Each draw, and whether it reached the threshold."""
    threshold = overview.threshold(row) or 0
    return [(figure(sample), at_least(sample, threshold)) for sample in samples] or None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def _case(case: str, evidence: Evidence, kept: str | None) -> Json:
    return {
        "id": case,
        "input": evidence.input,
        "expected": evidence.expected,
        "kept": kept,
        "answers": [_answer(answer, kept) for answer in evidence.answers],
        "captured": list(evidence.captured.items()) or None,
    }


def _answer(answer: Shown, kept: str | None) -> Json:
    text, passages = answer.text, answer.passages
    return {
        "text": text,
        "diff": word_diff(kept, text) if kept is not None and text is not None and kept != text else None,
        "finish": answer.finish,
        "calls": _calls(answer.tool_calls),
        "passages": None if passages is None else [{"id": each.id, "text": each.text} for each in passages],
    }


def _calls(calls: Sequence[ShownCall] | None) -> list[Json] | None:
    if calls is None:
        return None
    return [{"tool": c.tool, "arguments": c.arguments, "status": c.status, "result": c.result} for c in calls]
