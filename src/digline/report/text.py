"""What every report says alike: a run's outcome, a row's status, the order of rows, and safe text."""

import difflib
import re
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from digline.core.wording import format_dollars, join_names, pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.rows import WORST_FIRST, Row
from digline.report.model import SuiteReport
from digline.run.results import CallStats, Spend

_Report = TypeVar("_Report", bound=SuiteReport)

HEADLINE_CHARACTERS = 300

# Control codes, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def make_printable(text: str) -> str:
    """Escapes what could move a cursor or break an encoder. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def to_one_line(text: str) -> str:
    return make_printable(text).replace("\n", "\\n").replace("\t", "\\t")


def format_grid(rows: Sequence[Sequence[str]], *, right: Container[int] = (), gap: int = 2) -> list[str]:
    """Lays cells out in columns, a line a row. `right` holds the places of the right-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for place, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cells.append(cell.rjust(width) if place in right else cell.ljust(width))
        lines.append((" " * gap).join(cells).rstrip())
    return lines


def format_headline(row: Row) -> str:
    """Says in one line what is wrong with a row."""
    reason = row.now.reason.split("\n", 1)[0] if row.now and row.now.status == "error" else ""
    cause = f": {shorten(reason, HEADLINE_CHARACTERS)}" if reason and not row.is_run_wide else ""
    return to_one_line(row.why + cause)


def describe_changed_answers(report: SuiteReport) -> str | None:
    cases = report.changed_answers
    if not cases:
        return None
    count = pluralize(len(cases), "answer")
    whose = "its" if len(cases) == 1 else "their"
    return f"{count} changed while {whose} scores stayed within tolerance or noise: {join_names(cases, 3)}."


def format_changes(report: SuiteReport) -> str:
    """`1 worse, 0 better, 7 unchanged, 0 new, 0 not judged`."""
    changes = report.changes
    asides = {"within noise": changes["within_noise"], "dipped and not confirmed": changes["dip"]}
    aside = ", ".join(f"{number:,} {words}" for words, number in asides.items() if number)
    unchanged = f"{changes['unchanged'] + sum(asides.values()):,} unchanged"
    unchanged += f" ({aside})" if aside else ""
    parts = [f"{changes['worse']:,} worse", f"{changes['better']:,} better", unchanged]
    parts += [f"{changes['new']:,} new", f"{changes['not_judged']:,} not judged"]
    return ", ".join(parts + ([f"{changes['skipped']:,} skipped"] if changes["skipped"] else []))


def format_spend(spend: Spend) -> str:
    """`12 calls, $0.0240; 12 judge calls, $0.0030`."""
    target = format_stats(spend.target, "call", "answer", "answers")
    judges = format_stats(spend.judges, "judge call", "reply", "replies")
    return f"{target}; {judges}" if spend.judges.calls or spend.judges.reused else target


def format_stats(stats: CallStats, call: str, *reused: str) -> str:
    parts = [pluralize(stats.calls, call) + (f" ({stats.failed:,} failed)" if stats.failed else "")]
    if stats.unpriced and not stats.usd:
        parts.append("no cost reported")
    elif stats.calls:
        unpriced = f" ({stats.unpriced:,} with no cost reported)" if stats.unpriced else ""
        parts.append(format_dollars(stats.usd) + unpriced)
    if stats.tokens:
        parts.append(pluralize(stats.tokens, "token"))
    if stats.reused:
        parts.append(f"{pluralize(stats.reused, *reused)} reused")
    return ", ".join(parts)


def describe_difference(difference: Difference) -> str:
    is_price = difference.kind == "list_price"
    subject = f"the list price `{difference.name}`" if is_price else f"`{difference.name}`"
    if difference.withheld:
        return f"{subject} changed since the baseline (withheld)"
    if difference.kind != "artifact":
        moved = f"{subject} changed from {difference.before or 'unset'} to {difference.now or 'unset'}"
        return moved + (", which moves costs by itself" if is_price else "")
    verb = "is new" if difference.before is None else "is gone" if difference.now is None else "changed"
    return f"{subject} {verb} since the baseline"


def diff_lines(difference: Difference) -> list[str]:
    """A changed prompt as a unified diff, without the file header."""
    if difference.kind != "artifact" or difference.withheld:
        return []
    return list(_diff_texts(difference.before or "", difference.now or ""))


@lru_cache(maxsize=256)  # Every red row of a suite shows the same diffs.
def _diff_texts(before: str, now: str) -> tuple[str, ...]:
    return tuple(difflib.unified_diff(before.split("\n"), now.split("\n"), lineterm="", n=2))[2:]


# The name itself may hold backticks, so only those at the edge of a word count.
_QUOTED = re.compile(r"(?<![^\s(])`(.{1,500}?)`(?![^\s,.:;)'])")


def split_at_quotes(sentence: str) -> list[str]:
    """Splits one of digline's sentences: plain words at the even places, names in backticks at the odd."""
    return _QUOTED.split(sentence)


RunOutcome = Literal["error", "failed", "passed", "skipped"]

OUTCOME_WORDS = {"error": "Error", "failed": "Failed", "passed": "Passed", "skipped": "Not checked"}

# A row's outcome and change as one word for readers, worst first.
STATUS_WORDS = {
    "error": "Not judged",
    "worse": "Worse",
    "failed": "Failed",
    "missed": "Worse, not gating",
    "dip": "Dipped",
    "known": "Known failure",
    "accepted": "Accepted",
    "better": "Better",
    "new": "New",
    "passed": "Passed",
    "skipped": "Skipped",
}
_RANKS = {name: rank for rank, name in enumerate(STATUS_WORDS)}


def find_run_outcome(reports: Iterable[SuiteReport]) -> RunOutcome:
    """A run that judged nothing has not passed."""
    outcomes = {report.outcome for report in reports if any(row.outcome != "skipped" for row in report.rows)}
    return min(outcomes, key=WORST_FIRST.index) if outcomes else "skipped"


class Heading(NamedTuple):
    kind: RunOutcome | Literal["compared"]
    word: str
    description: str


def build_heading(reports: Sequence[SuiteReport]) -> Heading:
    """Returns what a report leads with. Runs that are only held against each other have no verdict."""
    if not any(report.is_diff for report in reports):
        outcome = find_run_outcome(reports)
        return Heading(outcome, OUTCOME_WORDS[outcome], describe_outcome(reports))
    if len(reports) > 1:
        return Heading("compared", "Compared", f"{len(reports)} runs against the first")
    changes = reports[0].changes
    moved = f"{pluralize(changes['better'], 'row')} better and {changes['worse']:,} worse"
    not_judged = f"; {changes['not_judged']:,} not judged" if changes["not_judged"] else ""
    return Heading("compared", "Compared", f"{moved} than in the first run{not_judged}")


def describe_outcome(reports: Sequence[SuiteReport]) -> str:
    """Returns the words that follow the outcome: `3 of 48 rows got worse`."""
    if find_run_outcome(reports) == "skipped":
        return "every row was skipped" if any(report.rows for report in reports) else "no suite ran"
    rows = [row for report in reports for row in report.rows]
    scored = [row for row in rows if not row.is_baseline and row.outcome != "skipped"]
    problems = _describe_red_rows(scored)
    if any(row.is_red and row.is_baseline for row in rows):
        problems.append("the baseline needs attention")
    return "; ".join(problems) or _describe_pass(scored)


def _describe_red_rows(scored: Sequence[Row]) -> list[str]:
    errored = sum(row.outcome == "error" for row in scored)
    failed = [row for row in scored if row.outcome == "failed"]
    # Only when it is the number that the counts beneath the outcome give.
    same_rows = all((row.change == "worse") == (row.outcome == "failed") for row in scored)
    how = "got worse" if same_rows else "failed"
    of_all = f"of {pluralize(len(scored), 'row')}"
    if errored:
        also = f", and {len(failed):,} {how}" if failed else ""
        return [f"{errored:,} {of_all} could not be judged{also}"]
    return [f"{len(failed):,} {of_all} {how}"] if failed else []


def _describe_pass(scored: Sequence[Row]) -> str:
    if accepted := sum(row.accepted for row in scored):
        return f"{pluralize(accepted, 'row')} accepted for the baseline"
    if not scored:
        return "the baseline is in step with the suite"
    if not any(row.before for row in scored):
        return f"{pluralize(len(scored), 'row')} held against thresholds only"
    return f"no regression in {pluralize(len(scored), 'row')}"


def get_status(row: Row) -> str:
    """Returns a key of `STATUS_WORDS`."""
    if row.outcome in ("error", "skipped"):
        return row.outcome
    if row.outcome == "failed":
        return "worse" if row.change == "worse" and not row.is_baseline else "failed"
    if row.accepted:
        return "accepted"
    if row.change in ("worse", "dip"):
        return "missed" if row.change == "worse" else "dip"
    if row.outcome == "xfail":
        return "known"
    return row.change if row.change in ("better", "new") else "passed"


def get_scores(row: Row) -> tuple[float | None, float | None]:
    """Returns the baseline's score and today's."""
    return row.before.score if row.before else None, row.now.score if row.now else None


def get_threshold(row: Row) -> float | None:
    """Of the run-wide rows, only an aggregate is held against a threshold."""
    return row.check.threshold if row.check and (not row.is_run_wide or row.check.over) else None


def format_scores(row: Row) -> tuple[str | None, str | None]:
    """Both scores, with the fewest decimals that keep a move, the threshold, 0 and 1 apart."""
    before, now = get_scores(row)
    has_moved = row.change != "unchanged" or row.is_red
    marks = (before if has_moved else None, now, get_threshold(row), 0.0, 1.0)
    distinct = {round(mark, 6) for mark in marks if mark is not None}
    places = next(n for n in range(2, 7) if len({round(mark, n) for mark in distinct}) == len(distinct))
    return None if before is None else f"{before:.{places}f}", None if now is None else f"{now:.{places}f}"


def format_movement(row: Row) -> str:
    """`0.90 → 0.40`, or as much of it as there is."""
    before, now = format_scores(row)
    return (now or "") if before is None else f"{before} → {now or 'none'}"


def sort_rows(rows: Iterable[Row]) -> list[Row]:
    """Among equals, the largest fall comes first, and then the declared order."""

    def rank(row: Row) -> tuple[int, float]:
        before, now = get_scores(row)
        moved = before is not None and now is not None and get_status(row) != "passed"
        return _RANKS[get_status(row)], round((now or 0) - (before or 0), 6) if moved else 0

    return sorted(rows, key=rank)


def sort_suites(reports: Iterable[_Report]) -> list[_Report]:
    return sorted(reports, key=lambda report: WORST_FIRST.index(find_run_outcome([report])))
