"""The end of one suite's run: close the journal, promote if asked, and say what happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from digline.core.errors import Refusal
from digline.core.wording import counted
from digline.gate.comparison import CUT_SHORT, Comparison, compared_run, unfinished
from digline.gate.promotion import promoted
from digline.gate.rows import Row
from digline.gate.rules import BASELINE_ROW
from digline.plugin.record import Record
from digline.run.files import shown
from digline.store.baselines import update_baseline
from digline.store.format import RunEnd

_LONG_WAIT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Closed:
    path: str
    comparison: Comparison
    remarks: tuple[str, ...]
    """For the terminal alone."""
    failed: bool
    """A promotion was not written."""
    started: bool


def close_all(records: Sequence[Record], *, interrupted: bool) -> list[Closed]:
    # If any suite needs resuming, the others' answers must serve that run too.
    resumable = interrupted or any(
        len(record.rows) < record.plan.rows or any(row.outcome == "error" for row in record.rows.values())
        for record in records
    )
    return [_close(record, interrupted, resumable) for record in records]


def _close(record: Record, session_interrupted: bool, resumable: bool) -> Closed:
    rows = _in_declared_order(record)
    interrupted = len(rows) < record.plan.rows or (session_interrupted and record.plan.mode.promote)
    _close_journal(record, rows, RunEnd(record.spend, interrupted, resumable))
    remarks, failed = list(_remarks(record)), record.plan.mode.promote and interrupted
    if record.plan.mode.promote:
        try:
            remarks.append(_promote(record, rows, interrupted))
        except Refusal as refusal:
            remarks.append(f"Nothing was promoted: {refusal}")
            failed = True
        if failed:
            rows = [replace(row, accepted=False) for row in rows]
    comparison = _comparison(record, rows)
    if interrupted:
        comparison = unfinished(comparison, CUT_SHORT)
    return Closed(record.plan.path, comparison, tuple(remarks), failed, started=bool(rows or record.journal))


def _comparison(record: Record, rows: list[Row]) -> Comparison:
    return compared_run(
        record.plan.outline.heading,
        record.gate,
        rows,
        record.results,
        spend=record.spend,
        run_key=record.key if record.is_stored else None,
        notes=filter(None, [record.reuse.note]),
    )


def _in_declared_order(record: Record) -> list[Row]:
    """Workers report in any order, and no stored byte may depend on that."""
    rules = record.gate.rules
    names = ((case, rule.row) for case in rules.cases for rule in rules.checks_of(case))
    return [
        record.rows[name]
        for name in chain(names, ((None, row) for row in rules.run_rows))
        if name in record.rows
    ]


def _close_journal(record: Record, rows: list[Row], end: RunEnd) -> None:
    if record.journal is None:
        return
    for row in rows:
        # Its fixtures failed. Stored as an error, the run tells the story that pytest told.
        if row.outcome == "error" and row.case is not None and record.lacks(row.case):
            record.give_up(row.case, row.why)
    record.journal.close(end)


def _remarks(record: Record) -> Iterator[str]:
    if record.journal and record.journal.problem:
        yield (
            "Warning: this run was not stored, "
            f"so it cannot be replayed or resumed ({record.journal.problem})."
        )
    if record.plan.why_serial and len(record.results) > 1 and record.seconds_in_cases >= _LONG_WAIT_SECONDS:
        yield f"Cases ran one at a time, for {record.seconds_in_cases:.0f} s: {record.plan.why_serial}."


def _promote(record: Record, rows: list[Row], interrupted: bool) -> str:
    accepted = [row for row in rows if row.accepted]
    if interrupted:
        return "Nothing was promoted, because the run was cut short."
    if not accepted or (
        record.gate.baseline is None and all(row.now is None for row in accepted) and record.plan.needs
    ):
        return "Nothing was promoted, because no selected row could be judged."
    outline = record.plan.outline
    written = update_baseline(
        record.paths,
        outline.heading,
        lambda reference: promoted(reference.baseline, outline, accepted, record.results),
        rename=any(row.case is None and row.name == BASELINE_ROW for row in accepted),
    )
    errors = sum(row.outcome == "error" for row in rows)
    left = f" {counted(errors, 'row')} could not be judged and stayed out." if errors else ""
    if not written.changed:
        return f"Nothing moved, so {shown(written.path)} is unchanged.{left}"
    return f"Promoted {counted(len(accepted), 'row')} to {shown(written.path)}; commit it.{left}"
