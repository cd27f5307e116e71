"""The plain data on a report that says which rows it stands for, also after crossing from a worker."""

from collections.abc import Sequence
from typing import TypedDict

import pytest

from digline.gate.rows import Row
from digline.plugin.ids import RUN, escaped, unescaped
from digline.plugin.record import Record

_ATTRIBUTE = "digline"


class Tag(TypedDict):
    suite: int
    case: str | None
    """Escaped, like `row`, since execnet cannot send every text."""
    row: str | None
    decided: bool
    """The outcome is the gate's, rather than a fixture's, a mark's or a crash's."""


def put_tag(
    report: pytest.TestReport, suite: int, case: str | None, row: str | None, *, decided: bool
) -> None:
    tag = Tag(suite=suite, case=case and escaped(case), row=row and escaped(row), decided=decided)
    setattr(report, _ATTRIBUTE, tag)


def tag_of(report: pytest.TestReport) -> Tag | None:
    return getattr(report, _ATTRIBUTE, None)


def claim_crash(report: pytest.TestReport, records: Sequence[Record]) -> None:
    """xdist reports the item that a dead worker held as FAILED. One of ours was not judged: an ERROR."""
    for number, record in enumerate(records):
        if report.nodeid.startswith(prefix := f"{record.plan.nodeid}::"):
            name, _, row = report.nodeid.removeprefix(prefix).partition("::")
            case = None if name == RUN else unescaped(name)
            if case is None or case in record.gate.rules.cases:
                report.when = "setup"
                put_tag(report, number, case, unescaped(row) or None, decided=False)
            return


def rows_behind(report: pytest.TestReport, tag: Tag, record: Record) -> list[Row]:
    """The gate is pure, so here it gives what it gave the item."""
    gate, name = record.gate, unescaped(tag["row"] or "")
    if tag["case"] is None:
        return [gate.run_row(name, record.results) if tag["decided"] else _undecided(None, name, report)]
    case = unescaped(tag["case"])
    names = [name] if name else [rule.row for rule in gate.rules.checks_of(case)]
    if tag["decided"]:
        return gate.case_rows(case, record.results, names)
    return [_undecided(case, each, report) for each in names]


def _undecided(case: str | None, name: str, report: pytest.TestReport) -> Row:
    if report.skipped:
        return Row(case, name, "skipped", "skipped", "skipped by a mark or a fixture")
    why = "a fixture failed, or its worker crashed; pytest's output has the cause"
    return Row(case, name, "error", "not_judged", why)
