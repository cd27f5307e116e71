"""Decides what may be shown. It is the one way from a run to an output.

Renderers take only views (`ReportView`, `RowView`, `SideBySideView`), and only this module makes those. What
redaction keeps is listed field by field, so a field that is added later is withheld until it is listed here.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from digline.core.values import Disclosure
from digline.core.verdict import FIELD_COUNTS
from digline.gate.baseline import Difference
from digline.gate.rows import Row, name_new_parts
from digline.gate.spec import SuiteInfo
from digline.report.model import ReportedCase, SuiteReport, note_missing_input
from digline.report.side_by_side import SideBySide, SideBySideView
from digline.report.view import ReportView, RowView
from digline.run.results import AnswerView, CheckResult, ToolCallView, keep_numbers
from digline.run.target import CONFIG_KEYS

WITHHELD = "(withheld)"


@dataclass(frozen=True, slots=True)
class Visibility:
    redact: bool = False
    """No inputs, answers, reasons, captured output or prompts."""
    tool_arguments: bool = False
    """Tool arguments and results are the end user's data, so even unredacted output hides them."""


def redact(report: SuiteReport, visibility: Visibility) -> ReportView:
    """Returns the report without what this output may not show."""
    info, causes, config = report.info, report.causes, report.config
    if visibility.redact:
        if causes:
            causes = (f"every call failed in the same way {WITHHELD}",)
        config = {key: value for key, value in config.items() if _may_show(key, info)}
    return ReportView(
        info,
        tuple(_redact_row(row, visibility, info.disclosure) for row in report.rows),
        cases=_redact_cases(report.cases, visibility),
        differences=_redact_differences(report.differences, visibility, info),
        causes=causes,
        config=config,
        spend=report.spend,
        run_key=report.run_key,
        baseline_key=report.baseline_key,
        notes=report.notes,
        cautions=report.cautions,
        find_power=report.find_power,
        redacted=visibility.redact or report.redacted,
        find_scores=report.find_scores,
        changed_answers=report.changed_answers,
        previews=report.previews,
        path=report.path,
        saved_to=report.saved_to,
        saved_file=report.saved_file,
        needs_whole_promotion=report.needs_whole_promotion,
        is_diff=report.is_diff,
    )


def view_rows(
    rows: Iterable[Row],
    cases: Mapping[str, ReportedCase],
    visibility: Visibility,
    info: SuiteInfo | None = None,
    differences: Iterable[Difference] = (),
) -> list[RowView]:
    """Redacts rows that are shown without a report. An ordinary test's rows have no suite's `info`."""
    disclosure = info.disclosure if info else Disclosure()
    changes = _redact_differences(differences, visibility, info) if info else ()
    cases = _redact_cases(cases, visibility)
    rows = [_redact_row(note_missing_input(row), visibility, disclosure) for row in rows]
    return [RowView(row, cases, changes) for row in rows]


def redact_rows(rows: Iterable[Row], info: SuiteInfo) -> tuple[Row, ...]:
    """Redacts rows that are yet to join a report."""
    return tuple(_redact_row(row, Visibility(redact=True), info.disclosure) for row in rows)


def redact_side_by_side(runs: SideBySide, visibility: Visibility) -> SideBySideView:
    """Redacts each run's report. The table and its notes hold only names and numbers."""
    reports = tuple(redact(report, visibility) for report in runs.reports)
    return SideBySideView(runs.table, reports, runs.notes)


def _redact_row(row: Row, visibility: Visibility, disclosure: Disclosure) -> Row:
    now = row.now
    if visibility.redact and row.code == "suspended":
        return replace(row, why=f"suspended: {WITHHELD}")
    if now is None:
        return row
    if not visibility.redact or FIELD_COUNTS in disclosure.score_metadata:
        row = name_new_parts(row)
    if visibility.redact:
        named = disclosure.run_metadata if row.is_run_wide else disclosure.score_metadata
        numbers = CheckResult(
            now.status,
            now.score,
            samples=now.samples,
            errored=now.errored,
            measured=now.measured,
            metadata=keep_numbers(now.metadata, named),
            adaptive=now.adaptive,
            no_input=now.no_input,
        )
        class_table = row.class_table if "classes" in disclosure.run_metadata else None
        before = row.before and structs.replace(row.before, wrong_parts=None)
        return replace(row, now=numbers, before=before, class_table=class_table, new_parts=())
    if visibility.tool_arguments or not now.expected_calls:
        return row
    return replace(row, now=structs.replace(now, expected_calls=_drop_arguments(now.expected_calls)))


def _redact_cases(cases: Mapping[str, ReportedCase], visibility: Visibility) -> dict[str, ReportedCase]:
    return {name: _redact_case(case, visibility) for name, case in cases.items()}


def _redact_case(case: ReportedCase, visibility: Visibility) -> ReportedCase:
    if visibility.redact:
        return ReportedCase(in_flight=case.in_flight, group=case.group)
    answers = case.evidence.answers
    if visibility.tool_arguments or not any(answer.tool_calls or answer.trace for answer in answers):
        return case
    evidence = structs.replace(case.evidence, answers=tuple(map(_answer_without_arguments, answers)))
    return replace(case, evidence=evidence)


def _answer_without_arguments(answer: AnswerView) -> AnswerView:
    trace = answer.trace and answer.trace.without_arguments()
    return structs.replace(answer, tool_calls=_drop_arguments(answer.tool_calls), trace=trace)


def _drop_arguments(calls: tuple[ToolCallView, ...] | None) -> tuple[ToolCallView, ...] | None:
    if calls is None:
        return None
    return tuple(ToolCallView(call.tool, status=call.status) for call in calls)


def _redact_differences(
    differences: Iterable[Difference], visibility: Visibility, info: SuiteInfo
) -> tuple[Difference, ...]:
    if not visibility.redact:
        return tuple(differences)
    return tuple(withhold_difference(difference, info) for difference in differences)


def _may_show(config_key: str, info: SuiteInfo) -> bool:
    if config_key in info.disclosure.run_metadata:
        return True
    # A Python target's `config` may hold anything, so only the keys that digline knows are trusted.
    return config_key in CONFIG_KEYS and not (config_key == "base_url" and info.named_endpoint)


def withhold_difference(difference: Difference, info: SuiteInfo) -> Difference:
    """Returns a difference without its two values, unless a redacted output may show them."""
    if difference.kind == "artifact":
        is_shown = info.disclosure.artifacts
    elif difference.kind == "config":
        is_shown = _may_show(difference.name, info) and difference.name != "base_url"
    else:
        is_shown = difference.kind == "list_price"
    if is_shown:
        return difference
    return Difference(difference.kind, difference.name, None, None, withheld=True)
