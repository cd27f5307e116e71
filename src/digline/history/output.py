"""A baseline's history as a table, which the terminal and the HTML page share, and as JSON."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from digline.core.verdict import DECIMALS
from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.spec import SuiteInfo
from digline.history.entries import History, HistoryEntry
from digline.report.json import convert_difference
from digline.report.redaction import WITHHELD, withhold_difference
from digline.report.text import diff_lines, format_grid, to_one_line

if TYPE_CHECKING:
    from digline.history.entries import History, HistoryEntry


FORMAT = 1
_SHORT_ID = 8
_STATES = {
    "deleted": "the baseline was deleted",
    "damaged": "the baseline cannot be read",
    "newer": "a newer digline wrote the baseline",
}


@dataclass(frozen=True, slots=True)
class Series:
    """One figure through the history. Each sequence has an item for each entry, the newest first."""

    name: str
    kind: Literal["check", "aggregate", "cost"]
    values: Sequence[float | None]
    pass_rates: Sequence[float | None]

    def format(self, place: int) -> str:
        value = self.values[place]
        rate = self.pass_rates[place]
        if value is None:
            return "-"
        if self.kind == "cost":
            return format_dollars(value)
        return f"{value:.3f}" if rate is None else f"{value:.3f} ({_format_rate(rate)})"


def _format_rate(rate: float) -> str:
    # One failure among many must not read as 100%, nor one pass as 0%.
    if 0.99 < rate < 1:
        return ">99%"
    if 0 < rate < 0.01:
        return "<1%"
    return f"{rate:.0%}"


def build_series(history: History) -> list[Series]:
    """Returns a series for each check, each aggregate over all cases, and the cost if any entry has it."""
    entries = history.entries
    check_names = []
    aggregate_names = []
    for entry in entries:
        check_names += list(entry.checks)
        aggregate_names += [name for name, aggregate in entry.aggregates.items() if aggregate.group is None]

    series = []
    for name in dict.fromkeys(check_names):
        checks = [entry.checks.get(name) for entry in entries]
        means = [check.mean if check else None for check in checks]
        series.append(Series(name, "check", means, [check.pass_rate if check else None for check in checks]))
    no_rates = [None] * len(entries)
    for name in dict.fromkeys(aggregate_names):
        scores = [entry.aggregates[name].score if name in entry.aggregates else None for entry in entries]
        series.append(Series(name, "aggregate", scores, no_rates))
    costs = [entry.cost_per_case for entry in entries]
    if any(cost is not None for cost in costs):
        series.append(Series("cost a case", "cost", costs, no_rates))
    return series


def label_commit(entry: HistoryEntry) -> tuple[str, str]:
    """Returns its short id and its day."""
    return entry.commit.id[:_SHORT_ID], entry.commit.date.partition("T")[0]


def get_subject(entry: HistoryEntry) -> str:
    return WITHHELD if entry.commit.subject is None else entry.commit.subject


def list_changes(entry: HistoryEntry) -> Iterator[str]:
    """Yields a phrase for each thing that this commit changed, other than scores."""
    if entry.state != "read":
        yield _STATES[entry.state] + (f": {entry.problem.removesuffix('.')}" if entry.problem else "")
    yield from map(describe_change, entry.differences)
    if (carried := entry.carried_over) and carried.rows:
        yield f"{carried.rows:,} of {pluralize(carried.total, 'row')} carried over unchanged"
    yield from (f"check `{name}` edited" for name in entry.edited_checks)
    if entry.moved_from:
        yield f"moved from `{entry.moved_from}`"


def describe_change(difference: Difference) -> str:
    subject = ("list price " if difference.kind == "list_price" else "") + f"`{difference.name}`"
    if difference.withheld:
        return f"{subject} changed"
    if difference.kind != "artifact":
        return f"{subject} {shorten(difference.before or 'unset')} -> {shorten(difference.now or 'unset')}"
    if difference.before is None or difference.now is None:
        return f"{subject} {'added' if difference.before is None else 'removed'}"
    signs = [line[0] for line in diff_lines(difference)]
    return f"{subject} +{signs.count('+')} -{signs.count('-')} lines"


def list_notes(history: History) -> Iterator[str]:
    if history.is_shallow:
        yield (
            "This clone is shallow, so earlier commits may be missing, and the oldest here may not be the "
            "one that wrote its baseline. Get them with `git fetch --unshallow`."
        )
    if history.has_uncommitted_changes:
        yield "The baseline has changes that are not committed, and so not shown."
    if any(entry.carried_over and entry.carried_over.rows for entry in history.entries):
        yield (
            "A promotion keeps a row's entry while its score is within tolerance, so a row that was carried "
            "over may have the score and cost of an earlier prompt or model."
        )
    readable = [entry for entry in history.entries if entry.state == "read"]
    if readable and readable[0].cost_per_case is None:
        yield "To record the cost a case, add a `cost_budget` check (`CostBudget`) and promote."


def format_history(history: History) -> list[str]:
    """Returns the terminal's lines: a title, a table with a line for each commit, and notes."""
    columns = build_series(history)
    table = [["commit", "date", "cases", *(series.name for series in columns), "subject [what changed]"]]
    for place, entry in enumerate(history.entries):
        words = shorten(get_subject(entry), 72)
        if changes := "; ".join(list_changes(entry)):
            words += f" [{changes}]"
        cases = "-" if entry.cases is None else f"{entry.cases:,}"
        table.append([*label_commit(entry), cases, *(series.format(place) for series in columns), words])
    info = history.info
    title = f"{info.tenant}/{info.name} ({info.environment}): {pluralize(len(history.entries), 'commit')}"
    return [
        to_one_line(f"{title}, the newest first. A check has its mean (and pass rate)."),
        *format_grid([list(map(to_one_line, row)) for row in table]),
        *list_notes(history),
    ]


def render_history(history: History) -> str:
    """Returns the HTML page. Its template calls this module's public functions, as `words`."""
    # Imported here because Jinja2 is slow to import.
    from digline.report.charts import build_trend
    from digline.report.html import render_page

    styles = ("page.css", "rows.css", "figures.css", "history.css")
    values = {"history": history, "words": sys.modules[__name__], "build_trend": build_trend}
    return render_page("history.html", styles, ("main.js",), **values)


def build_history_document(history: History) -> Mapping[str, Any]:
    return {
        "format": FORMAT,
        "tenant": history.info.tenant,
        "name": history.info.name,
        "environment": history.info.environment,
        "shallow": history.is_shallow,
        "uncommitted_changes": history.has_uncommitted_changes,
        "redacted": history.redacted,
        "notes": list(list_notes(history)),
        "commits": [_convert_entry(entry) for entry in history.entries],
    }


def _convert_entry(entry: HistoryEntry) -> Mapping[str, Any]:
    return {
        "commit": entry.commit.id,
        "date": entry.commit.date,
        "subject": entry.commit.subject,
        "path": entry.commit.path,
        "moved_from": entry.moved_from,
        "state": entry.state,
        "problem": entry.problem,
        "baseline_key": entry.key,
        "cases": entry.cases,
        "checks": {
            name: {
                "mean": round(check.mean, DECIMALS),
                "pass_rate": round(check.pass_rate, DECIMALS),
                "cases": check.cases,
            }
            for name, check in entry.checks.items()
        },
        "aggregates": {
            name: {"score": aggregate.score, "passed": aggregate.passed, "group": aggregate.group}
            for name, aggregate in entry.aggregates.items()
        },
        "cost_per_case_usd": None if entry.cost_per_case is None else round(entry.cost_per_case, 9),
        "model": entry.model,
        "differences": [convert_difference(difference) for difference in entry.differences],
        "carried_over": entry.carried_over
        and {"rows": entry.carried_over.rows, "total": entry.carried_over.total},
        "edited_checks": list(entry.edited_checks),
    }


def redact_history(history: "History") -> "History":
    """Returns the history without prompts, commit subjects, or what a damaged file's error may quote."""
    entries = tuple(_withhold_entry(entry, history.info) for entry in history.entries)
    return replace(history, entries=entries, redacted=True)


def _withhold_entry(entry: "HistoryEntry", info: SuiteInfo) -> "HistoryEntry":
    return replace(
        entry,
        commit=replace(entry.commit, subject=None),
        problem=entry.problem if entry.state == "newer" else None,
        differences=tuple(withhold_difference(difference, info) for difference in entry.differences),
    )
