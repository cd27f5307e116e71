"""Decides what may be shown. Every output passes through `redact`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from digline.core.values import Disclosure
from digline.gate.comparison import Comparison, Difference
from digline.gate.rows import Row
from digline.gate.side_by_side import Column, SideBySide
from digline.gate.spec import SuiteInfo
from digline.run.results import CheckResult, Evidence, ToolCallView, keep_numbers
from digline.run.target import CONFIG_KEYS

if TYPE_CHECKING:
    from digline.gate.history import History, HistoryEntry

WITHHELD = "(withheld)"


@dataclass(frozen=True, slots=True)
class Visibility:
    redact: bool = False
    """No inputs, answers, reasons, captured output or prompts."""
    tool_arguments: bool = False
    """Tool arguments and results are the end user's data, so even unredacted output hides them."""


def redact(comparison: Comparison, visibility: Visibility) -> Comparison:
    """Returns the comparison without what this output may not show."""
    if visibility.redact:
        return _withhold_text(comparison)
    if visibility.tool_arguments:
        return comparison
    return replace(
        comparison,
        rows=tuple(map(_row_without_arguments, comparison.rows)),
        evidence={case: _evidence_without_arguments(each) for case, each in comparison.evidence.items()},
    )


def redact_side_by_side(table: SideBySide, visibility: Visibility) -> SideBySide:
    """The table's own lines and notes hold only names and numbers."""
    columns = tuple(Column(each.name, redact(each.comparison, visibility)) for each in table.columns)
    return SideBySide(columns, table.lines, table.cases, table.notes)


def _drop_arguments(calls: tuple[ToolCallView, ...] | None) -> tuple[ToolCallView, ...] | None:
    return calls and tuple(ToolCallView(call.tool, status=call.status) for call in calls)


def _row_without_arguments(row: Row) -> Row:
    if row.now is None or not row.now.expected_calls:
        return row
    return replace(row, now=replace(row.now, expected_calls=_drop_arguments(row.now.expected_calls)))


def _evidence_without_arguments(evidence: Evidence) -> Evidence:
    if not any(answer.tool_calls or answer.trace for answer in evidence.answers):
        return evidence
    answers = tuple(
        replace(
            each,
            tool_calls=_drop_arguments(each.tool_calls),
            trace=each.trace and each.trace.without_arguments(),
        )
        for each in evidence.answers
    )
    return replace(evidence, answers=answers)


def _withhold_text(comparison: Comparison) -> Comparison:
    # Built anew rather than edited, so that a field added later is withheld until it is listed here.
    info = comparison.info
    return Comparison(
        info,
        tuple(_withhold_row(row, info.disclosure) for row in comparison.rows),
        in_flight=comparison.in_flight,
        differences=tuple(_withhold_difference(each, info) for each in comparison.differences),
        causes=(f"every call failed in the same way {WITHHELD}",) if comparison.causes else (),
        config={key: value for key, value in comparison.config.items() if _may_show(key, info)},
        spend=comparison.spend,
        run_key=comparison.run_key,
        baseline_key=comparison.baseline_key,
        notes=comparison.notes,
        redacted=True,
        scores=comparison.scores,
        groups=comparison.groups,
        changed_answers=comparison.changed_answers,
        path=comparison.path,
        saved_to=comparison.saved_to,
        saved_file=comparison.saved_file,
        live_costs=comparison.live_costs,
        needs_whole_promotion=comparison.needs_whole_promotion,
        is_diff=comparison.is_diff,
    )


def _withhold_row(row: Row, disclosure: Disclosure) -> Row:
    if row.now is None:
        return row
    named = disclosure.score_metadata if not row.is_run_wide else disclosure.run_metadata
    now = row.now
    metadata = keep_numbers(now.metadata, named)
    bare = CheckResult(now.status, now.score, "", now.samples, now.errored, now.measured, metadata)
    class_table = row.class_table if "classes" in disclosure.run_metadata else None
    return replace(row, now=replace(bare, adaptive=now.adaptive), class_table=class_table)


def _may_show(config_key: str, info: SuiteInfo) -> bool:
    if config_key in info.disclosure.run_metadata:
        return True
    # A Python target's `config` may hold anything, so only the closed table's keys are trusted.
    return config_key in CONFIG_KEYS and not (config_key == "base_url" and info.named_endpoint)


def _withhold_difference(difference: Difference, info: SuiteInfo) -> Difference:
    shown = {
        "artifact": info.disclosure.artifacts,
        "config": _may_show(difference.name, info) and difference.name != "base_url",
        "list_price": True,
    }
    withheld = Difference(difference.kind, difference.name, None, None, withheld=True)
    return difference if shown[difference.kind] else withheld


def redact_history(history: "History") -> "History":
    """Returns the history without prompts, commit subjects, or what a damaged file's error may quote."""
    entries = tuple(_withhold_entry(each, history.info) for each in history.entries)
    return replace(history, entries=entries, redacted=True)


def _withhold_entry(entry: "HistoryEntry", info: SuiteInfo) -> "HistoryEntry":
    return replace(
        entry,
        commit=replace(entry.commit, subject=None),
        problem=entry.problem if entry.state == "newer" else None,
        differences=tuple(_withhold_difference(each, info) for each in entry.differences),
    )
