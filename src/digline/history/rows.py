"""`digline history --row`: single rows' accepted scores and answers, at each commit that changed them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from digline._util.hidden_ids import make_opaque
from digline.core.wording import pluralize
from digline.gate.baseline import Baseline
from digline.history.entries import History, HistoryEntry
from digline.history.output import convert_commit, describe_commit, label_commit
from digline.report.row_names import RowName, match_rows
from digline.report.text import make_printable, to_one_line
from digline.run.case import RUN
from digline.run.masking import Masker


class Accepted(NamedTuple):
    """A row as one version of the baseline has it."""

    case: str
    status: str
    score: float
    answer: str | None


RowHistories = dict[RowName, list[tuple[HistoryEntry, Accepted | None]]]
"""Each row's changes, the newest first, with None where the commit removed the row."""


def trace_rows(
    history: History, names: Sequence[str], versions: Iterable[HistoryEntry], masker: Masker
) -> RowHistories:
    """Returns the history of each row that the names fit, under the newest id of its case.

    `versions` are read anew, since the history has kept only their rules.
    """
    newest_ids = _find_newest_ids(history)
    known: dict[RowName, RowName] = {}
    for entry in history.versions:
        for row in _list_rows(entry):
            known.setdefault(row, row._replace(case=newest_ids[entry.commit.id][row.case]))
    wanted = sorted({known[row] for row in match_rows(names, known, "the baseline's history")})

    found: dict[tuple[str | None, RowName], Accepted | None] = {}
    previous = {}
    for version in versions:
        previous[version.commit.id] = version.previous
        if version.baseline:
            ids = {newest: case for case, newest in newest_ids[version.commit.id].items()}
            for row in wanted:
                accepted = _read_row(version.baseline, ids.get(row.case), row.check, masker)
                found[version.commit.id, row] = accepted

    traced: RowHistories = {}
    for row in wanted:
        changes = traced[row._replace(case=make_opaque(row.case)) if history.redacted else row] = []
        for entry in history.versions:
            earlier = entry.previous
            while earlier and (earlier, row) not in found:
                earlier = previous[earlier]
            accepted = found.get((entry.commit.id, row))
            if entry.baseline and accepted != found.get((earlier, row)):
                if accepted and history.redacted:
                    accepted = accepted._replace(case=make_opaque(accepted.case), answer=None)
                changes.append((entry, accepted))
    return traced


def _find_newest_ids(history: History) -> dict[str, dict[str, str]]:
    """Returns, by commit, the id that each of its cases came to have."""
    by_commit = {}
    later: dict[str, str] = {}
    for entry in history.versions:
        by_commit[entry.commit.id] = {case: later.get(case, case) for case in (*entry.config.cases, RUN)}
        later.update({old: later.get(new, new) for old, new in entry.renames.items()})
    return by_commit


def _list_rows(entry: HistoryEntry) -> Iterator[RowName]:
    for case in entry.config.cases:
        for check in entry.config.checks_of(case):
            yield RowName(case, check.row_name)
    for check in entry.config.aggregates:
        yield RowName(RUN, check.row_name)


def _read_row(baseline: Baseline, case: str | None, row_name: str, masker: Masker) -> Accepted | None:
    if case is None:
        return None
    if case == RUN:
        checks, entries = list(baseline.config.aggregates), baseline.aggregates
    else:
        checks, entries = list(baseline.config.checks_of(case)), baseline.entries.get(case, {})
    # An edited check that was accepted row by row stands after its earlier self.
    for check in reversed(checks):
        if check.row_name == row_name and (entry := entries.get(check.key)):
            answer = baseline.answers.get(case) if entry.answer is None else entry.answer
            return Accepted(case, entry.status, entry.score, answer and masker.whole_text(answer))
    return None


def format_rows(history: History, rows: RowHistories) -> Iterator[str]:
    has_answers = False
    for row, changes in rows.items():
        yield to_one_line(f"{row.label}: {pluralize(len(changes), 'change')}, the newest first")
        for entry, accepted in changes:
            verdict = f"{accepted.status} {accepted.score:.3f}" if accepted else "removed"
            if accepted and accepted.case != row.case:
                verdict += f" as `{accepted.case}`"
            yield to_one_line("  ".join([*label_commit(entry), verdict, describe_commit(entry)]))
            if accepted and accepted.answer is not None:
                has_answers = True
                for line in make_printable(accepted.answer).split("\n"):
                    yield f"  | {line}"
    if history.redacted:
        yield "Answers are withheld."
    elif not has_answers:
        yield "A baseline holds answers only if its suite sets `keep_answers`."


def convert_rows(rows: RowHistories) -> list[Mapping[str, Any]]:
    converted: list[Mapping[str, Any]] = []
    for row, changes in rows.items():
        commits = []
        for entry, accepted in changes:
            held = accepted._asdict() if accepted else dict.fromkeys(Accepted._fields)
            commits.append({**convert_commit(entry), **held})
        converted.append({"case": row.case, "check": row.check, "commits": commits})
    return converted
