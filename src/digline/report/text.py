"""What every report says alike: safe text, a run's outcome and spend, a row's status, and their order."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

from digline._util.hidden_ids import hide_ids
from digline.compare.text import describe_comparison
from digline.core.wording import format_dollars, join_names, pluralize, shorten
from digline.gate.amounts import format_amounts
from digline.gate.baseline import Difference
from digline.gate.rows import WORST_FIRST, Row, format_amount, format_score
from digline.report.model import NO_RESULT, SuiteReport
from digline.run.results import CallStats, Spend

_Report = TypeVar("_Report", bound=SuiteReport)
_Sides = tuple[float | None, float | None]

HEADLINE_CHARACTERS = 300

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

# Control codes, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


# A name in backticks. It may hold backticks itself, so only those at the edge of a word count.
_QUOTED = re.compile(r"(?<![^\s(])`(.{1,500}?)`(?![^\s,.:;)'])")


def make_printable(text: str) -> str:
    """Escapes what could move a cursor or break an encoder. Line breaks and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], hide_ids(text))


def to_one_line(text: str) -> str:
    return make_printable(text).replace("\n", "\\n").replace("\t", "\\t")


def split_at_quotes(sentence: str) -> list[str]:
    """Splits one of digline's sentences: plain words at the even places, names in backticks at the odd."""
    return _QUOTED.split(sentence)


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
    headline = row.why
    if row.now and row.now.status == "error" and not row.is_run_wide:
        cause = row.now.reason.partition("\n")[0]
        if cause:
            headline += f": {shorten(cause, HEADLINE_CHARACTERS)}"
    return to_one_line(headline)


def describe_changed_answers(report: SuiteReport) -> str | None:
    cases = report.changed_answers
    if not cases:
        return None
    count = pluralize(len(cases), "answer")
    whose = "its" if len(cases) == 1 else "their"
    return f"{count} changed while {whose} scores stayed within tolerance or noise: {join_names(cases, 3)}."


def format_changes(report: SuiteReport) -> str:
    """Counts the rows by how they moved: `1 worse, 0 better, 7 unchanged, 0 new, 0 not judged`."""
    changes = report.changes
    unchanged = f"{changes['unchanged'] + changes['within_noise'] + changes['dip']:,} unchanged"
    moved = {"within noise": changes["within_noise"], "dipped and not confirmed": changes["dip"]}
    if asides := _list_counts(moved):
        unchanged += f" ({', '.join(asides)})"
    better = f"{changes['better']:,} better"
    if budgets := report.better_budgets:
        better = f"{changes['better'] - budgets:,} better in quality and {budgets:,} in budgets"
    new = f"{changes['new'] - report.incomparable:,} new"
    always = f"{changes['worse']:,} worse, {better}, {unchanged}, {new}, {changes['not_judged']:,} not judged"
    rare = _list_counts({"not comparable": report.incomparable, "skipped": changes["skipped"]})
    return ", ".join([always, *rare])


def _list_counts(counts: Mapping[str, int]) -> list[str]:
    """Returns those that are not 0, each before its words."""
    return [f"{count:,} {words}" for words, count in counts.items() if count]


def format_spend(spend: Spend) -> str:
    """Returns, for example, `12 calls, $0.0240; 12 judge calls, $0.0030`."""
    words = format_stats(spend.target, "call", "answer", "answers")
    if spend.judges.calls or spend.judges.reused:
        words += "; " + format_stats(spend.judges, "judge call", "reply", "replies")
    if spend.simulator.calls:
        words += "; " + format_stats(spend.simulator, "simulator call")
    return words


def format_stats(stats: CallStats, call: str, *reused: str) -> str:
    """Counts calls and what they cost. `call` is the noun for one, and `reused` the nouns for its result."""
    words = pluralize(stats.calls, call)
    counts = {"failed": stats.failed, "retried": stats.retries, "abandoned": stats.unfinished}
    if parts := _list_counts(counts):
        words += f" ({', '.join(parts)})"
    if stats.unpriced and not stats.usd:
        words += ", no cost reported"
    elif stats.calls:
        words += f", {format_dollars(stats.usd)}"
        if stats.unpriced:
            words += f" ({stats.unpriced:,} with no cost reported)"
    if stats.tokens:
        words += f", {pluralize(stats.tokens, 'token')}"
    if stats.reused:
        words += f", {pluralize(stats.reused, *reused)} reused"
    return words


def describe_difference(difference: Difference) -> str:
    subject = f"`{difference.name}`"
    if difference.kind == "list_price":
        subject = f"the list price {subject}"
    if difference.withheld:
        return f"{subject} changed since the baseline (withheld)"
    if difference.kind == "artifact":
        if difference.before is None:
            return f"{subject} is new since the baseline"
        if difference.now is None:
            return f"{subject} is gone since the baseline"
        return f"{subject} changed since the baseline"
    sentence = f"{subject} changed from {difference.before or 'unset'} to {difference.now or 'unset'}"
    if difference.kind == "list_price":
        sentence += ", which moves costs by itself"
    return sentence


def diff_lines(difference: Difference) -> list[str]:
    """Returns a changed prompt as a unified diff, without the file header."""
    if difference.kind != "artifact" or difference.withheld:
        return []
    return list(_diff_texts(difference.before or "", difference.now or ""))


@lru_cache(maxsize=256)  # Every red row of a suite shows the same diffs.
def _diff_texts(before: str, now: str) -> tuple[str, ...]:
    return tuple(difflib.unified_diff(before.split("\n"), now.split("\n"), lineterm="", n=2))[2:]


def find_run_outcome(reports: Iterable[SuiteReport]) -> RunOutcome:
    """Returns the worst of the suites' outcomes. A run that judged nothing has not passed."""
    outcomes: list[RunOutcome] = []
    for report in reports:
        if any(row.outcome != "skipped" for row in report.rows):
            outcomes.append(report.outcome)
    return min(outcomes, key=WORST_FIRST.index, default="skipped")


class Heading(NamedTuple):
    kind: RunOutcome | Literal["compared"]
    word: str
    description: str


def build_heading(reports: Sequence[SuiteReport]) -> Heading:
    """Returns what a report leads with. Runs that are only held against each other have no verdict."""
    if not any(report.is_diff for report in reports):
        outcome = find_run_outcome(reports)
        return Heading(outcome, OUTCOME_WORDS[outcome], _describe_outcome(reports))
    if len(reports) == 1:
        return Heading("compared", "Compared", describe_comparison(reports[0].scores))
    words = f"{len(reports)} runs against the first"
    columns = [reports[0].scores.columns[0], *(report.scores.columns[-1] for report in reports)]
    if errored := sum(bool(column.errored_cases) for column in columns):
        words = f"cases could not be judged in {errored} of {len(columns)} runs; {words}"
    return Heading("compared", "Compared", words)


def _describe_outcome(reports: Sequence[SuiteReport]) -> str:
    """Returns the words that follow the outcome: `3 of 48 rows got worse`."""
    rows = list(chain.from_iterable(report.rows for report in reports))
    if not rows:
        return "no suite ran"
    if find_run_outcome(reports) == "skipped":
        return "every row was skipped"
    scored = [row for row in rows if not row.is_baseline and row.outcome != "skipped"]
    problems = [_describe_red_rows(scored)]
    if any(row.is_red and row.is_baseline for row in rows):
        problems.append("the baseline needs attention")
    return "; ".join(filter(None, problems)) or _describe_pass(scored)


def _describe_red_rows(scored: Sequence[Row]) -> str | None:
    outcomes = Counter(row.outcome for row in scored)
    errored, failed = outcomes["error"], outcomes["failed"]
    # "Got worse" must agree with the count of worse rows, which stands beneath the outcome.
    same_rows = all((row.change == "worse") == (row.outcome == "failed") for row in scored)
    how = "got worse" if same_rows else "failed"
    of_all = f"of {pluralize(len(scored), 'row')}"
    if errored and failed:
        return f"{errored:,} {of_all} could not be judged, and {failed:,} {how}"
    if errored:
        return f"{errored:,} {of_all} could not be judged"
    if failed:
        return f"{failed:,} {of_all} {how}"
    return None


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
        if row.change == "worse" and not row.is_baseline:
            return "worse"
        return "failed"
    if row.accepted:
        return "accepted"
    if row.outcome == "xfail" and row.change not in ("worse", "dip"):
        return "known"
    return {"worse": "missed", "dip": "dip", "better": "better", "new": "new"}.get(row.change, "passed")


def get_scores(row: Row) -> _Sides:
    """Returns the baseline's score and today's."""
    return row.before.score if row.before else None, (row.now or NO_RESULT).score


def get_amounts(row: Row) -> _Sides:
    """Returns the most that a budget measured, in the baseline and today."""
    before, now = row.before or NO_RESULT, row.now or NO_RESULT
    return max(before.measured, default=None), max(now.measured, default=None)


def get_threshold(row: Row) -> float | None:
    """Returns a row's threshold. Of the run-wide rows, only an aggregate is held against one."""
    if row.check is None or (row.is_run_wide and not row.check.over):
        return None
    return row.check.threshold


def format_sides(row: Row) -> tuple[str | None, str | None]:
    """Writes the baseline's score and today's in full or, for a budget, the most that each measured."""
    before, now = get_amounts(row)
    if row.budget is None or (before is None and now is None):
        return _write_both(get_scores(row), format_score)
    if before is None or now is None:
        return _write_both((before, now), partial(format_amount, row.budget))
    then, today = format_amounts(row.budget, before, now)
    return then, today


def _write_both(sides: _Sides, write: Callable[[float], str]) -> tuple[str | None, str | None]:
    before, now = (None if number is None else write(number) for number in sides)
    return before, now


def format_scores(row: Row) -> tuple[str | None, str | None]:
    """Writes both scores, with the fewest decimals that keep a move, the threshold, 0 and 1 apart."""
    if row.budget:
        return format_sides(row)
    before, now = get_scores(row)
    numbers = [now, get_threshold(row), 0.0, 1.0]
    if row.change != "unchanged" or row.is_red:
        numbers.append(before)
    distinct = {round(number, 6) for number in numbers if number is not None}
    places = 2
    while len({round(number, places) for number in distinct}) < len(distinct):
        places += 1
    return _write_both((before, now), lambda score: f"{score:.{places}f}")


def format_movement(row: Row) -> str:
    """Returns `0.90 → 0.40`, or as much of it as there is."""
    before, now = format_scores(row)
    if before is None:
        return now or ""
    return f"{before} → {now or 'none'}"


def sort_rows(rows: Iterable[Row]) -> list[Row]:
    """Puts the worst status first. Among equals the largest fall comes first, and then the declared order."""

    def rank(row: Row) -> tuple[int, float]:
        status = get_status(row)
        before, now = get_scores(row)
        if before is None or now is None or status == "passed":
            return _RANKS[status], 0
        return _RANKS[status], round(now - before, 6)

    return sorted(rows, key=rank)


def sort_suites(reports: Iterable[_Report]) -> list[_Report]:
    return sorted(reports, key=lambda report: WORST_FIRST.index(find_run_outcome([report])))
