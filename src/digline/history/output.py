"""A baseline's history as a table, which the terminal and the HTML page share, and as JSON."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from msgspec import structs

from digline.core.verdict import at_least
from digline.core.wording import format_dollars, pluralize, shorten
from digline.gate.baseline import Difference, Figure, Figures
from digline.gate.rows import format_amount
from digline.gate.spec import CheckSpec, GateConfig, SuiteInfo
from digline.history.entries import History, HistoryEntry
from digline.report.charts import Trend
from digline.report.json import convert_difference, pick
from digline.report.redaction import WITHHELD, withhold_difference
from digline.report.text import diff_lines, format_grid, to_one_line

_JSON_FORMAT = 1
_SHORT_ID = 8
_STATES = {
    "deleted": "the baseline was deleted",
    "damaged": "the baseline cannot be read",
    "newer": "a newer digline wrote the baseline",
    "not_promoted": "no promotion",
}


@dataclass(frozen=True, slots=True)
class Series:
    """One line of the score table, through the history."""

    name: str
    kind: Literal["check", "aggregate", "cost"]
    budget: CheckSpec | None = None

    def find(self, entry: HistoryEntry) -> Figure | None:
        if entry.figures is None:
            return None
        if self.kind == "cost":
            return entry.figures.cost
        by_name = entry.figures.checks if self.kind == "check" else entry.figures.aggregates
        figure = by_name.get(self.name)
        if figure is None or self.budget is None:
            return figure
        return None if figure.amount is None else structs.replace(figure, value=figure.amount)

    def format_value(self, value: float, decimals: int = 3) -> str:
        if self.budget:
            return format_amount(self.budget, value)
        return format_dollars(value) if self.kind == "cost" else f"{value:.{decimals}f}"

    def format(self, entry: HistoryEntry) -> str:
        """Returns the figure, with whatever sets it apart from a whole run's."""
        figure = self.find(entry)
        if figure is None or entry.figures is None:
            return "-"
        text = self.format_value(figure.value)
        if entry.is_carried_over:
            text = f"~{text}"
        if figure.pass_rate is not None:
            text += f" ({_format_rate(figure.pass_rate)})"
        if self.kind == "cost" and (rate := _find_share_in_budget(entry.config, entry.figures)) < 1:
            text += f" ({_format_rate(rate)})"
        if figure.lacks:
            text += f", {figure.cases:,} of {figure.cases + figure.lacks:,}"
        elif entry.figures.top_up:
            text += ", top-up"
        elif entry.figures.left_red:
            text += ", part accepted"
        if self.name in entry.edited_checks:
            text += ", edited"
        return text


def _find_share_in_budget(config: GateConfig, figures: Figures) -> float:
    """Returns the lowest pass rate of its cost budgets, which have no column but the cost's."""
    rates = [1.0]
    for check in config.checks:
        figure = figures.checks.get(check.row_name)
        if check.measure == "cost_usd" and figure and figure.pass_rate is not None:
            rates.append(figure.pass_rate)
    return min(rates)


def _format_rate(rate: float) -> str:
    # One failure among many must not read as 100%, nor one pass as 0%.
    if 0.99 < rate < 1:
        return ">99%"
    if 0 < rate < 0.01:
        return "<1%"
    return f"{rate:.0%}"


def build_series(history: History) -> list[Series]:
    """Returns a series for each check, each aggregate over all cases, and the cost if any entry has it."""
    budgets = {}
    of_groups: set[str] = set()
    for entry in history.entries:
        of_groups.update(spec.row_name for spec in entry.config.aggregates if spec.group is not None)
        budgets.update({check.row_name: check for check in entry.config.checks if check.measure})
    checks, aggregates, cost = {}, {}, []
    for figures in filter(None, (entry.figures for entry in history.entries)):
        for name in figures.checks:
            if name not in budgets or budgets[name].is_latency_budget:
                checks[name] = Series(name, "check", budgets.get(name))
        for name in figures.aggregates:
            if name not in of_groups:
                aggregates[name] = Series(name, "aggregate")
        if figures.cost:
            cost = [Series("cost a case", "cost")]
    return [*checks.values(), *aggregates.values(), *cost]


def build_plot(history: History, series: Series) -> Trend | None:
    """Leaves out what is partial, and breaks the line where the check was edited."""
    is_score = series.kind != "cost" and series.budget is None
    rates: dict[int, float] = {}
    values: dict[int, float] = {}
    breaks = []
    for place, entry in enumerate(history.versions):
        figure = series.find(entry)
        if figure and not (figure.lacks or (entry.figures and entry.figures.top_up)):
            values[place] = figure.value
            if is_score and figure.pass_rate is not None:
                rates[place] = figure.pass_rate
        if series.name in entry.edited_checks:
            breaks.append(place)
    if not values:
        return None
    return Trend([rates, values], len(history.versions), is_score=is_score, breaks=breaks)


def format_cases(entry: HistoryEntry) -> str:
    figures = entry.figures
    if figures is None:
        return "-"
    if figures.cases < figures.suite_cases:
        return f"{figures.cases:,} of {figures.suite_cases:,}"
    return f"{figures.cases:,}"


def label_commit(entry: HistoryEntry) -> tuple[str, str]:
    """Returns its short id and its day."""
    return entry.commit.id[:_SHORT_ID], entry.commit.date.partition("T")[0]


def get_subject(entry: HistoryEntry) -> str:
    return WITHHELD if entry.commit.subject is None else entry.commit.subject


def describe_commit(entry: HistoryEntry) -> str:
    words = shorten(get_subject(entry), 72)
    if changes := "; ".join(list_changes(entry)):
        words += f" [{changes}]"
    return words


def list_changes(entry: HistoryEntry) -> Iterator[str]:
    """Yields a phrase for each thing that this commit changed, other than scores."""
    if entry.commit.is_merge:
        yield "merge"
    for name, (added, removed) in entry.prompt_edits.items():
        yield f"`{name}` +{added} -{removed} lines"
    for difference in entry.differences:
        is_credited = difference.name in entry.prompt_edits or difference.name in entry.earlier_edits
        if not (difference.kind == "artifact" and is_credited):
            yield _describe_difference(difference)
    for change, count in entry.case_changes.items():
        yield f"{pluralize(count, 'case')} {change}"
    for name in entry.edited_checks:
        yield f"check `{name}` edited"
    for name, commit in entry.earlier_edits.items():
        yield f"has `{name}` as edited in {commit[:_SHORT_ID]}"
    if entry.problem:
        yield f"{_STATES[entry.state]}: {entry.problem.removesuffix('.')}"
    elif entry.state != "read":
        yield _STATES[entry.state]
    if entry.figures and entry.figures.top_up:
        yield "top-up"
    if entry.figures and entry.figures.left_red:
        yield f"{pluralize(entry.figures.left_red, 'row')} left red"
    if entry.moved_from:
        yield f"moved from `{entry.moved_from}`"


def _describe_difference(difference: Difference) -> str:
    subject = f"`{difference.name}`"
    if difference.kind == "list_price":
        subject = f"list price {subject}"
    if difference.withheld:
        return f"{subject} changed"
    if (difference.kind, difference.name, difference.before) == ("config", "model", None):
        return f"{subject} {difference.now}, not recorded before"
    if difference.kind != "artifact":
        # In full, since long names of models differ at their ends.
        return f"{subject} {difference.before or 'unset'} -> {difference.now or 'unset'}"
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
    if any(entry.is_carried_over for entry in history.entries):
        yield (
            "A figure with ~ was not measured for its commit, as after a merge, a promotion of no case or "
            "an older digline. It was carried over, so it may be that of an earlier prompt or model."
        )


def format_history(history: History) -> list[str]:
    """Returns the terminal's lines: a title, a table with a line for each commit, and notes."""
    columns = build_series(history)
    names = [to_one_line(series.name) for series in columns]
    table = [["commit", "date", "cases", *names, "subject [what changed]"]]
    for entry in history.entries:
        figures = [series.format(entry) for series in columns]
        subject = to_one_line(describe_commit(entry))
        table.append([*label_commit(entry), format_cases(entry), *figures, subject])
    info = history.info
    title = f"{info.tenant}/{info.name} ({info.environment}): {pluralize(len(history.entries), 'commit')}"
    title += ", the newest first. A check has its mean (and pass rate)."
    return [to_one_line(title), *format_grid(table), *list_notes(history)]


def render_history(history: History) -> str:
    """Returns the HTML page. Its template calls this module's public functions, as `words`."""
    # Imported here because Jinja2 is slow to import.
    from digline.report.html import render_page

    styles = ("page.css", "rows.css", "figures.css", "history.css")
    values = {"history": history, "words": sys.modules[__name__]}
    return render_page("history.html", styles, ("main.js",), **values)


def build_history_document(history: History) -> dict[str, Any]:
    return {
        "format": _JSON_FORMAT,
        **pick(history.info, "tenant", "name", "environment"),
        "shallow": history.is_shallow,
        "uncommitted_changes": history.has_uncommitted_changes,
        "redacted": history.redacted,
        "notes": list(list_notes(history)),
        "commits": list(map(_convert_entry, history.entries)),
    }


def convert_commit(entry: HistoryEntry) -> dict[str, Any]:
    return {"commit": entry.commit.id, "date": entry.commit.date, "subject": entry.commit.subject}


def _convert_entry(entry: HistoryEntry) -> Mapping[str, Any]:
    return {
        **convert_commit(entry),
        "merge": entry.commit.is_merge,
        "path": entry.commit.path,
        **pick(entry, "moved_from", "state", "problem"),
        "baseline_key": entry.key,
        **_convert_figures(entry),
        "carried_over": _count_carried_over(entry),
        "differences": list(map(convert_difference, entry.differences)),
        **pick(entry, "prompt_edits", "earlier_edits", "case_changes", "edited_checks"),
    }


def _convert_figures(entry: HistoryEntry) -> Mapping[str, Any]:
    figures = entry.figures
    if figures is None:
        unknown = ("cases", "suite_cases", "model", "left_red", "top_up", "cost_per_case_usd", "cost_cases")
        return {**dict.fromkeys(unknown), "checks": {}, "aggregates": {}}
    checks = {}
    for name, figure in figures.checks.items():
        checks[name] = {"mean": figure.value, **pick(figure, "pass_rate", "cases", "lacks", "amount")}
    aggregates = {}
    for spec in entry.config.aggregates:
        if spec.row_name in figures.aggregates:
            figure = figures.aggregates[spec.row_name]
            aggregates[spec.row_name] = {
                "score": figure.value,
                "passed": at_least(figure.value, spec.threshold),
                "group": spec.group,
                **pick(figure, "cases", "lacks"),
            }
    return {
        **pick(figures, "cases", "suite_cases", "model", "left_red", "top_up"),
        "cost_per_case_usd": figures.cost and figures.cost.value,
        "cost_cases": figures.cost and figures.cost.cases,
        "checks": checks,
        "aggregates": aggregates,
    }


def _count_carried_over(entry: HistoryEntry) -> Mapping[str, int] | None:
    """A commit's figures are all its own run's, or all carried over."""
    if entry.figures is None or not (entry.differences or entry.is_carried_over):
        return None
    total = len(entry.figures.aggregates) + sum(figure.cases for figure in entry.figures.checks.values())
    return {"rows": total if entry.is_carried_over else 0, "total": total}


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
