"""The one function that every output passes: it decides what may be shown."""

from dataclasses import dataclass, replace

from digline.core.values import Disclosure
from digline.gate.comparison import Comparison, Difference
from digline.gate.rows import Row
from digline.gate.rules import Heading
from digline.run.results import Evidence, Measure, ShownCall, numbers_only
from digline.run.target import CONFIG_KEYS

WITHHELD = "(withheld)"


@dataclass(frozen=True, slots=True)
class Audience:
    redact: bool = False
    """No inputs, answers, reasons, captured output or prompts."""
    tool_arguments: bool = False
    """Tool arguments and results are the end user's data, so even unredacted output hides them."""


def disclosed(comparison: Comparison, audience: Audience) -> Comparison:
    if audience.redact:
        return _redacted(comparison)
    if audience.tool_arguments:
        return comparison
    return replace(
        comparison,
        rows=tuple(map(_row_without_arguments, comparison.rows)),
        evidence={case: _evidence_without_arguments(each) for case, each in comparison.evidence.items()},
    )


def _names_only(calls: tuple[ShownCall, ...] | None) -> tuple[ShownCall, ...] | None:
    return calls and tuple(ShownCall(call.tool, status=call.status) for call in calls)


def _row_without_arguments(row: Row) -> Row:
    if row.now is None or not row.now.expected_calls:
        return row
    return replace(row, now=replace(row.now, expected_calls=_names_only(row.now.expected_calls)))


def _evidence_without_arguments(evidence: Evidence) -> Evidence:
    if not any(answer.tool_calls for answer in evidence.answers):
        return evidence
    answers = tuple(replace(each, tool_calls=_names_only(each.tool_calls)) for each in evidence.answers)
    return replace(evidence, answers=answers)


def _redacted(comparison: Comparison) -> Comparison:
    # Built anew rather than edited, so that a field added later is withheld until it is listed here.
    heading = comparison.heading
    return Comparison(
        heading,
        tuple(_redacted_row(row, heading.disclosure) for row in comparison.rows),
        in_flight=comparison.in_flight,
        differences=tuple(_redacted_difference(each, heading) for each in comparison.differences),
        causes=(f"every call failed in the same way {WITHHELD}",) if comparison.causes else (),
        config={key: value for key, value in comparison.config.items() if _is_open(key, heading)},
        spend=comparison.spend,
        run_key=comparison.run_key,
        baseline_key=comparison.baseline_key,
        notes=comparison.notes,
        redacted=True,
    )


def _redacted_row(row: Row, disclosure: Disclosure) -> Row:
    if row.now is None:
        return row
    named = disclosure.score_metadata if row.case is not None else disclosure.run_metadata
    now = row.now
    bare = Measure(now.status, now.score, "", now.samples, now.errored, now.measured, adaptive=now.adaptive)
    return replace(row, now=replace(bare, metadata=numbers_only(now.metadata, named)))


def _is_open(config_key: str, heading: Heading) -> bool:
    if config_key in heading.disclosure.run_metadata:
        return True
    # A Python target's `config` may hold anything, so only the closed table's keys are trusted.
    return config_key in CONFIG_KEYS and not (config_key == "base_url" and heading.named_endpoint)


def _redacted_difference(difference: Difference, heading: Heading) -> Difference:
    shown = {
        "artifact": heading.disclosure.artifacts,
        "config": _is_open(difference.name, heading) and difference.name != "base_url",
        "list_price": True,
    }
    return (
        difference
        if shown[difference.kind]
        else Difference(difference.kind, difference.name, None, None, True)
    )
