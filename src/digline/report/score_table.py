"""The score table as every report words it: its cells, which lines fold away, and the sentences below it."""

from collections.abc import Iterator
from typing import NamedTuple

from digline.core.wording import join_names, pluralize
from digline.gate.paired import ALPHA, adjust_holm
from digline.gate.scores import AmountLine, ScoreLine, ScoreTable
from digline.report.model import SuiteReport
from digline.report.text import format_dollars, format_milliseconds

_HEADINGS = ("Cases", "Passed", "Score", "Baseline", "Change", "95% interval")
_HEADINGS_WITHOUT_BASELINE = 3
_MOST_GROUPS = 5


class ShownLine(NamedTuple):
    line: ScoreLine
    cells: tuple[str, ...]
    finding: str
    is_significant: bool


class ShownTable(NamedTuple):
    headings: tuple[str, ...]
    """One for each of a line's `cells`."""
    lines: list[ShownLine]
    folded: list[ShownLine]
    """The groups that did not move, or moved less than the few that are shown."""

    def describe_folded(self) -> str:
        moved = sum(each.line.moved for each in self.folded)
        return (
            pluralize(len(self.folded), "more line") + " by group" + (f", {moved:,} moved" if moved else "")
        )


def adjust_p_values(table: ScoreTable) -> list[float]:
    """Returns each line's p-value, adjusted for the others.

    The lines over all cases are adjusted among themselves, so that declaring groups costs them no power.
    """
    found = {n: line.difference.p_value for n, line in enumerate(table.lines) if line.difference}
    whole = {n: p_value for n, p_value in found.items() if table.lines[n].group is None}
    adjusted: dict[int, float] = {}
    for family in found, whole:
        adjusted.update(zip(family, adjust_holm(list(family.values())), strict=True))
    return [adjusted.get(n, 1.0) for n in range(len(table.lines))]


def lay_out(table: ScoreTable) -> ShownTable:
    headings = _HEADINGS[
        : None if any(line.difference for line in table.lines) else _HEADINGS_WITHOUT_BASELINE
    ]
    moves = {
        n: abs(line.difference.change)
        for n, line in enumerate(table.lines)
        if line.group is not None and line.difference and line.moved
    }
    unfolded = sorted(moves, key=lambda n: -moves[n])[:_MOST_GROUPS]
    shown = ShownTable(headings, [], [])
    for n, (line, p_value) in enumerate(zip(table.lines, adjust_p_values(table), strict=True)):
        is_significant = p_value <= ALPHA and line.moved
        cells, finding = _format_cells(line)[: len(headings)], _describe(line, is_significant)
        place = shown.lines if line.group is None or n in unfolded else shown.folded
        place.append(ShownLine(line, cells, finding, is_significant))
    return shown


def _format_cells(line: ScoreLine) -> tuple[str, ...]:
    passed = "" if line.pass_rate is None else _format_share(line.pass_rate)
    if line.pass_difference and (was := _format_share(line.pass_difference.before)) != passed:
        passed += f" (was {was})"
    cells, found = (f"{line.cases:,}", passed, f"{line.score:.3f}"), line.difference
    if found is None:
        return *cells, "", "", ""
    # With no case moved the interval has no width, which would read as certainty.
    interval = found.interval if found.change or found.wins else None
    span = " to ".join(f"{max(-1, min(1, end)):+z.3f}" for end in interval or ())
    return *cells, f"{found.before:.3f}", f"{found.change:+.3f}" if found.change else "0", span


def _format_share(share: float) -> str:
    """Never rounds to all or none."""
    return f"{min(max(share, 0.001), 0.999) if 0 < share < 1 else share:.1%}".replace(".0%", "%")


def _describe(line: ScoreLine, is_significant: bool) -> str:
    if (found := line.difference) is None or not found.change:
        return ""
    if is_significant:
        return "higher" if found.change > 0 else "lower"
    if found.interval is None or found.interval[0] <= 0 <= found.interval[1]:
        return "too close to call"
    # No number of cases would have a latency called that is within its tolerance.
    return "within tolerance" if line.is_timed and not line.moved else "too few cases"


def list_footnotes(table: ScoreTable) -> Iterator[str]:
    """Yields the cost and the latency, and how to read the table where that is not plain."""
    if table.cost.now or table.latency.now:
        yield f"Cost a case: {_format_cost(table.cost)}. Latency: {_format_latency(table.latency)}."
    if table.left_out:
        yield (
            f"The baseline and the change leave out {table.left_out:,} of {pluralize(table.cases, 'case')}: "
            "new, edited or not judged."
        )
    if table.by_first_sample and table.lines:
        yield "Scores are of each case's first sample."


def _format_cost(cost: AmountLine) -> str:
    if cost.now is None:
        return "not recorded"
    return format_dollars(cost.now.mean) + (
        f" (baseline {format_dollars(cost.before.mean)})" if cost.before else ""
    )


def _format_latency(latency: AmountLine) -> str:
    if latency.now is None:
        return "not recorded"
    now, *before = (
        f"median {format_milliseconds(side.median)}, p95 {format_milliseconds(side.p95)}"
        for side in (latency.now, latency.before)
        if side
    )
    return now + (f" (baseline {before[0]})" if before else "")


def describe_changed_answers(report: SuiteReport) -> str | None:
    if not (cases := report.changed_answers):
        return None
    count, whose = pluralize(len(cases), "answer"), "its" if len(cases) == 1 else "their"
    return f"{count} changed while {whose} scores stayed within tolerance or noise: {join_names(cases, 3)}."
