"""The few lines that close a suite's run."""

from collections.abc import Callable, Iterator, Sequence

from digline.core.wording import counted, listed
from digline.gate.comparison import Comparison
from digline.gate.rows import Row, figure
from digline.report.wording import difference_headline, one_line, printable, spending, tally


def summary_lines(comparison: Comparison, label: str) -> Iterator[str]:
    """`comparison` has been disclosed."""
    yield f"{one_line(label)} ({comparison.heading.environment}): {tally(comparison)}"
    for line in _body(comparison):
        yield from (f"  {part}" for part in printable(line).split("\n"))


def _body(comparison: Comparison) -> Iterator[str]:
    yield spending(comparison.spend)
    yield from (f"cause: {cause}" for cause in comparison.causes)
    if patchy := [row for row in comparison.rows if row.now and row.now.errored and row.outcome != "error"]:
        names = listed((one_line(row.label) for row in patchy), 3)
        yield f"{counted(len(patchy), 'row')} left out samples that could not be judged: {names}"
    yield from map(difference_headline, comparison.differences)
    dips = [row for row in comparison.rows if row.change == "dip"]
    yield from _listing(dips, "dipped without being confirmed", lambda row: row.why)
    yield from _listing(known_failures(comparison.rows), "accepted as failing", _scores)
    yield from comparison.notes


def known_failures(rows: Sequence[Row]) -> list[Row]:
    """The failing rows that a promotion accepts. A calibration case within its band is not one."""
    return [row for row in rows if row.accepted and row.why and row.now and row.now.status == "fail"]


def _listing(rows: Sequence[Row], what: str, said: Callable[[Row], str]) -> Iterator[str]:
    if rows:
        yield f"{counted(len(rows), 'row')} {what}:"
    for row in rows:
        yield f"  {one_line(row.label)}  {said(row)}"


def _scores(row: Row) -> str:
    now = figure(row.now.score or 0) if row.now else "?"
    return now + (f" (was {figure(row.before.score)})" if row.before else "")
