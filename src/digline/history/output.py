"""A baseline's history as a table, which the terminal and the HTML page share, and as JSON."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from digline.core.verdict import DECIMALS
from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.baseline import Difference
from digline.gate.spec import SuiteInfo
from digline.history.entries import History, HistoryEntry
from digline.report.json import convert_difference
from digline.report.redaction import WITHHELD, withhold_difference
from digline.report.text import diff_lines, format_grid, to_one_line

_JSON_FORMAT = 1
_SHORT_ID = 8
_SeriesKind = Literal["check", "aggregate", "cost"]
_STATES = {
    "deleted": "the baseline was deleted",
    "damaged": "the baseline cannot be read",
    "newer": "a newer digline wrote the baseline",
}


@dataclass(frozen=True, slots=True)
class Series:
    """One figure through the history. Each list has an item for each entry, the newest first."""

    name: str
    kind: _SeriesKind
    values: list[float | None]
    pass_rates: list[float | None]

    @classmethod
    def blank(cls, name: str, kind: _SeriesKind, length: int) -> Self:
        return cls(name, kind, [None] * length, [None] * length)

    def format(self, place: int) -> str:
        value = self.values[place]
        rate = self.pass_rates[place]
        if value is None:
            return "-"
        if self.kind == "cost":
            return format_dollars(value)
        if rate is None:
            return f"{value:.3f}"
        return f"{value:.3f} ({_format_rate(rate)})"


def _format_rate(rate: float) -> str:
    # One failure among many must not read as 100%, nor one pass as 0%.
    if 0.99 < rate < 1:
        return ">99%"
    if 0 < rate < 0.01:
        return "<1%"
    return f"{rate:.0%}"


def build_series(history: History) -> list[Series]:
    """Returns a series for each check, each aggregate over all cases, and the cost if any entry has it."""
    checks: dict[str, Series] = {}
    aggregates: dict[str, Series] = {}
    length = len(history.entries)
    cost = Series.blank("cost a case", "cost", length)
    for place, entry in enumerate(history.entries):
        for name, check in entry.checks.items():
            if name not in checks:
                checks[name] = Series.blank(name, "check", length)
            checks[name].values[place] = check.mean
            checks[name].pass_rates[place] = check.pass_rate
        for name, aggregate in entry.aggregates.items():
            if aggregate.group is None:
                if name not in aggregates:
                    aggregates[name] = Series.blank(name, "aggregate", length)
                aggregates[name].values[place] = aggregate.score
        cost.values[place] = entry.cost_per_case
    series = [*checks.values(), *aggregates.values()]
    if any(entry.cost_per_case is not None for entry in history.entries):
        series.append(cost)
    return series


def label_commit(entry: HistoryEntry) -> tuple[str, str]:
    """Returns its short id and its day."""
    return entry.commit.id[:_SHORT_ID], entry.commit.date.partition("T")[0]


def get_subject(entry: HistoryEntry) -> str:
    return WITHHELD if entry.commit.subject is None else entry.commit.subject


def list_changes(entry: HistoryEntry) -> Iterator[str]:
    """Yields a phrase for each thing that this commit changed, other than scores."""
    if entry.problem:
        yield f"{_STATES[entry.state]}: {entry.problem.removesuffix('.')}"
    elif entry.state != "read":
        yield _STATES[entry.state]
    for difference in entry.differences:
        yield _describe_difference(difference)
    if (carried := entry.carried_over) and carried.rows:
        yield f"{carried.rows:,} of {pluralize(carried.total, 'row')} carried over unchanged"
    for name in entry.edited_checks:
        yield f"check `{name}` edited"
    if entry.moved_from:
        yield f"moved from `{entry.moved_from}`"


def _describe_difference(difference: Difference) -> str:
    subject = f"`{difference.name}`"
    if difference.kind == "list_price":
        subject = f"list price {subject}"
    if difference.withheld:
        return f"{subject} changed"
    if difference.kind != "artifact":
        return f"{subject} {shorten(difference.before or 'unset')} -> {shorten(difference.now or 'unset')}"
    if difference.before is None:
        return f"{subject} added"
    if difference.now is None:
        return f"{subject} removed"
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
    names = [to_one_line(series.name) for series in columns]
    table = [["commit", "date", "cases", *names, "subject [what changed]"]]
    for place, entry in enumerate(history.entries):
        words = shorten(get_subject(entry), 72)
        if changes := "; ".join(list_changes(entry)):
            words += f" [{changes}]"
        cases = "-" if entry.cases is None else f"{entry.cases:,}"
        figures = [series.format(place) for series in columns]
        table.append([*label_commit(entry), cases, *figures, to_one_line(words)])
    info = history.info
    title = f"{info.tenant}/{info.name} ({info.environment}): {pluralize(len(history.entries), 'commit')}"
    return [
        to_one_line(f"{title}, the newest first. A check has its mean (and pass rate)."),
        *format_grid(table),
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
        "format": _JSON_FORMAT,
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
    checks = {}
    for name, check in entry.checks.items():
        mean = round(check.mean, DECIMALS)
        checks[name] = {"mean": mean, "pass_rate": round(check.pass_rate, DECIMALS), "cases": check.cases}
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
        "checks": checks,
        "aggregates": {name: asdict(aggregate) for name, aggregate in entry.aggregates.items()},
        "cost_per_case_usd": None if entry.cost_per_case is None else round(entry.cost_per_case, 9),
        "model": entry.model,
        "differences": [convert_difference(difference) for difference in entry.differences],
        "carried_over": asdict(entry.carried_over) if entry.carried_over else None,
        "edited_checks": list(entry.edited_checks),
    }


def redact_history(history: History) -> History:
    """Returns the history without prompts, commit subjects, or what a damaged file's error may quote."""
    entries = tuple(_withhold_entry(entry, history.info) for entry in history.entries)
    return replace(history, entries=entries, redacted=True)


def _withhold_entry(entry: HistoryEntry, info: SuiteInfo) -> HistoryEntry:
    return replace(
        entry,
        commit=replace(entry.commit, subject=None),
        problem=entry.problem if entry.state == "newer" else None,
        differences=tuple(withhold_difference(difference, info) for difference in entry.differences),
    )
