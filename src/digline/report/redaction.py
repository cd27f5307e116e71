"""Decides what may be shown. Every output passes through `redact`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msgspec import structs

from digline.core.values import Disclosure
from digline.gate.comparison import Difference, SuiteReport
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


def redact(report: SuiteReport, visibility: Visibility) -> SuiteReport:
    """Returns the report without what this output may not show."""
    if visibility.redact:
        return _withhold_text(report)
    if visibility.tool_arguments:
        return report
    return replace(
        report,
        rows=tuple(map(_row_without_arguments, report.rows)),
        evidence={case: _evidence_without_arguments(each) for case, each in report.evidence.items()},
    )


def redact_side_by_side(table: SideBySide, visibility: Visibility) -> SideBySide:
    """The table's own lines and notes hold only names and numbers."""
    columns = tuple(Column(each.name, redact(each.report, visibility)) for each in table.columns)
    return SideBySide(columns, table.lines, table.cases, table.notes)


def _drop_arguments(calls: tuple[ToolCallView, ...] | None) -> tuple[ToolCallView, ...] | None:
    return calls and tuple(ToolCallView(call.tool, status=call.status) for call in calls)


def _row_without_arguments(row: Row) -> Row:
    if row.now is None or not row.now.expected_calls:
        return row
    return replace(row, now=structs.replace(row.now, expected_calls=_drop_arguments(row.now.expected_calls)))


def _evidence_without_arguments(evidence: Evidence) -> Evidence:
    if not any(answer.tool_calls or answer.trace for answer in evidence.answers):
        return evidence
    answers = tuple(
        structs.replace(
            each,
            tool_calls=_drop_arguments(each.tool_calls),
            trace=each.trace and each.trace.without_arguments(),
        )
        for each in evidence.answers
    )
    return structs.replace(evidence, answers=answers)


def _withhold_text(report: SuiteReport) -> SuiteReport:
    # Built anew rather than edited, so that a field added later is withheld until it is listed here.
    info = report.info
    return SuiteReport(
        info,
        tuple(_withhold_row(row, info.disclosure) for row in report.rows),
        in_flight=report.in_flight,
        differences=tuple(_withhold_difference(each, info) for each in report.differences),
        causes=(f"every call failed in the same way {WITHHELD}",) if report.causes else (),
        config={key: value for key, value in report.config.items() if _may_show(key, info)},
        spend=report.spend,
        run_key=report.run_key,
        baseline_key=report.baseline_key,
        notes=report.notes,
        redacted=True,
        scores=report.scores,
        groups=report.groups,
        changed_answers=report.changed_answers,
        path=report.path,
        saved_to=report.saved_to,
        saved_file=report.saved_file,
        live_costs=report.live_costs,
        needs_whole_promotion=report.needs_whole_promotion,
        is_diff=report.is_diff,
    )


def _withhold_row(row: Row, disclosure: Disclosure) -> Row:
    if row.now is None:
        return row
    named = disclosure.score_metadata if not row.is_run_wide else disclosure.run_metadata
    now = row.now
    metadata = keep_numbers(now.metadata, named)
    bare = CheckResult(now.status, now.score, "", now.samples, now.errored, now.measured, metadata)
    class_table = row.class_table if "classes" in disclosure.run_metadata else None
    return replace(row, now=structs.replace(bare, adaptive=now.adaptive), class_table=class_table)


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
