"""The JSON report. Its keys are a promise, so each is written out here rather than taken from a class."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from digline.gate.comparison import Comparison, Difference
from digline.gate.rows import Change, Outcome, Row
from digline.report.overview import scores, threshold, verdict_of
from digline.run.results import Bill, Evidence, Measure, Shown, ShownCall

FORMAT = 1

Json = dict[str, Any]


def document(comparisons: Sequence[Comparison]) -> Json:
    """Plain data, from comparisons that have been through `disclosed`."""
    return {
        "format": FORMAT,
        "verdict": verdict_of(comparisons),
        "suites": [_suite(comparison) for comparison in comparisons],
    }


def _suite(comparison: Comparison) -> Json:
    heading, changes = comparison.heading, comparison.changes
    outcomes = Counter(row.outcome for row in comparison.rows)
    return {
        "tenant": heading.tenant,
        "name": heading.name,
        "environment": heading.environment,
        "file": heading.file,
        "verdict": verdict_of([comparison]),
        "redacted": comparison.redacted,
        "run_key": comparison.run_key,
        "baseline_key": comparison.baseline_key,
        "config_hash": heading.config_hash,
        "config": _plain(comparison.config),
        "outcomes": {outcome: outcomes[outcome] for outcome in get_args(Outcome)},
        "changes": {change: changes[change] for change in get_args(Change)},
        "notes": list(comparison.notes),
        "causes": list(comparison.causes),
        "differences": [_difference(difference) for difference in comparison.differences],
        "spend": {"target": _bill(comparison.spend.target), "judges": _bill(comparison.spend.judges)},
        "rows": [_row(row) for row in comparison.rows],
        "cases": {
            case: _case(evidence, comparison.kept_answers.get(case))
            for case, evidence in comparison.evidence.items()
        },
    }


def _difference(difference: Difference) -> Json:
    return {
        "kind": difference.kind,
        "name": difference.name,
        "before": difference.before,
        "now": difference.now,
        "withheld": difference.withheld,
    }


def _bill(bill: Bill) -> Json:
    return {
        "calls": bill.calls,
        "usd": round(bill.usd, 9),
        "tokens": bill.tokens,
        "unpriced": bill.unpriced,
        "reused": bill.reused,
    }


def _row(row: Row) -> Json:
    before, score = scores(row)
    now = row.now or Measure("error")
    return {
        "case": row.case,
        "check": row.name,
        "outcome": row.outcome,
        "change": row.change,
        "accepted": row.accepted,
        "why": row.why,
        "details": list(row.details),
        "status": now.status if row.now else None,
        "score": score,
        "baseline_status": row.before.status if row.before else None,
        "baseline_score": before,
        "threshold": threshold(row),
        "tolerance": row.tolerance if row.rule else None,
        "interval": _plain(row.interval),
        "reason": now.reason or None,
        "samples": list(now.samples),
        "baseline_samples": list(row.before.samples) if row.before else [],
        "errored_samples": now.errored,
        "measured": list(now.measured),
        "metadata": _plain(now.metadata),
        "shown_answer": now.shown,
        "expected_calls": _calls(now.expected_calls),
        "movers": [{"case": each.case, "before": each.before, "now": each.now} for each in row.movers],
    }


def _case(evidence: Evidence, kept_answer: str | None) -> Json:
    return {
        "input": evidence.input,
        "expected": evidence.expected,
        "baseline_answer": kept_answer,
        "answers": [_answer(answer) for answer in evidence.answers],
    }


def _answer(answer: Shown) -> Json:
    passages = answer.passages
    return {
        "text": answer.text,
        "finish": answer.finish,
        "tool_calls": _calls(answer.tool_calls),
        "passages": None if passages is None else [{"id": each.id, "text": each.text} for each in passages],
    }


def _calls(calls: Sequence[ShownCall] | None) -> list[Json] | None:
    return None if calls is None else [{"tool": call.tool, "status": call.status} for call in calls]


def _plain(value: Any) -> Any:
    """Tuples as lists, and null for the numbers that JSON lacks."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
