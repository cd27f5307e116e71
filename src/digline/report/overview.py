"""What every written report leads with: the verdict, and the order from worst to best."""

import shlex
from collections.abc import Iterable, Sequence
from typing import Literal

from digline.core.wording import counted
from digline.gate.comparison import Comparison
from digline.gate.rows import WORST_FIRST, Row
from digline.gate.rules import BASELINE_ROW

RunVerdict = Literal["error", "failed", "passed", "skipped"]

VERDICT_WORDS = {"error": "Error", "failed": "Failed", "passed": "Passed", "skipped": "Not checked"}

# A row's outcome and change as one word for readers, worst first.
STANDING_WORDS = {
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
_RANKS = {name: rank for rank, name in enumerate(STANDING_WORDS)}


def verdict_of(comparisons: Iterable[Comparison]) -> RunVerdict:
    """A run that judged nothing has not passed."""
    verdicts = {each.verdict for each in comparisons if any(row.outcome != "skipped" for row in each.rows)}
    return min(verdicts, key=WORST_FIRST.index) if verdicts else "skipped"


def summary(comparisons: Sequence[Comparison]) -> str:
    """The words that follow the verdict: `3 of 48 rows got worse`."""
    if verdict_of(comparisons) == "skipped":
        return "every row was skipped" if any(each.rows for each in comparisons) else "no suite ran"
    rows = [row for each in comparisons for row in each.rows]
    scored = [row for row in rows if not is_baseline_row(row) and row.outcome != "skipped"]
    troubles = _troubles(scored)
    if any(row.is_red and is_baseline_row(row) for row in rows):
        troubles.append("the baseline needs attention")
    return "; ".join(troubles) or _all_clear(scored)


def _troubles(scored: Sequence[Row]) -> list[str]:
    errored = sum(row.outcome == "error" for row in scored)
    failed = [row for row in scored if row.outcome == "failed"]
    # Only when it is the number that the counts beneath the verdict give.
    same_rows = all((row.change == "worse") == (row.outcome == "failed") for row in scored)
    how = "got worse" if same_rows else "failed"
    of_all = f"of {counted(len(scored), 'row')}"
    if errored:
        also = f", and {len(failed):,} {how}" if failed else ""
        return [f"{errored:,} {of_all} could not be judged{also}"]
    return [f"{len(failed):,} {of_all} {how}"] if failed else []


def _all_clear(scored: Sequence[Row]) -> str:
    if accepted := sum(row.accepted for row in scored):
        return f"{counted(accepted, 'row')} accepted for the baseline"
    if not scored:
        return "the baseline is in step with the suite"
    if not any(row.before for row in scored):
        return f"{counted(len(scored), 'row')} held against thresholds only"
    return f"no regression in {counted(len(scored), 'row')}"


def next_step(comparison: Comparison) -> str | None:
    """Errors are never promoted, so only a failure has one."""
    if not any(row.outcome == "failed" for row in comparison.rows):
        return None
    heading = comparison.heading
    elsewhere = heading.environment != heading.declared_environment
    flag = f" --digline-env={shlex.quote(heading.environment)}" if elsewhere else ""
    return f"To accept a change that is intended, select its rows and run `pytest{flag} --digline-promote`."


def is_baseline_row(row: Row) -> bool:
    return row.case is None and row.name == BASELINE_ROW


def standing(row: Row) -> str:
    """A key of `STANDING_WORDS`."""
    if row.outcome in ("error", "skipped"):
        return row.outcome
    if row.outcome == "failed":
        return "worse" if row.change == "worse" and not is_baseline_row(row) else "failed"
    if row.accepted:
        return "accepted"
    if row.change in ("worse", "dip"):
        return "missed" if row.change == "worse" else "dip"
    if row.outcome == "xfail":
        return "known"
    return row.change if row.change in ("better", "new") else "passed"


def scores(row: Row) -> tuple[float | None, float | None]:
    """The baseline's score and today's."""
    return row.before.score if row.before else None, row.now.score if row.now else None


def threshold(row: Row) -> float | None:
    """A drift row carries its check's rule, but is not held against the threshold."""
    return row.rule.threshold if row.rule and (row.case is not None or row.rule.over) else None


def brief_scores(row: Row) -> tuple[str | None, str | None]:
    """Both scores, with the fewest decimals that keep a move, the threshold, 0 and 1 apart."""
    before, now = scores(row)
    marks = (None if row.change == "unchanged" and not row.is_red else before, now, threshold(row), 0.0, 1.0)
    distinct = {round(mark, 6) for mark in marks if mark is not None}
    places = next(n for n in range(2, 7) if len({round(mark, n) for mark in distinct}) == len(distinct))
    return None if before is None else f"{before:.{places}f}", None if now is None else f"{now:.{places}f}"


def movement(row: Row) -> str:
    """`0.90 → 0.40`, or as much of it as there is."""
    before, now = brief_scores(row)
    return (now or "") if before is None else f"{before} → {now or 'none'}"


def rows_worst_first(rows: Iterable[Row]) -> list[Row]:
    """Among equals, the largest fall comes first, and then the declared order."""

    def rank(row: Row) -> tuple[int, float]:
        before, now = scores(row)
        moved = before is not None and now is not None and standing(row) != "passed"
        return _RANKS[standing(row)], round((now or 0) - (before or 0), 6) if moved else 0

    return sorted(rows, key=rank)


def suites_worst_first(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda each: WORST_FIRST.index(verdict_of([each])))
