"""Sums rows up by what they have in common: their check, and their case's group and tags."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from digline.gate.rows import Row
from digline.report.model import NO_CASE
from digline.report.text import to_one_line
from digline.report.view import ReportView

MOST_LISTED_ROWS = 5
"""More rows than this are counted rather than listed."""
_FEWEST_WORSE_ROWS = 3
_MOST_NAMES = 5


def summarize_worse_rows(report: ReportView, *, verbose: bool) -> Iterator[str]:
    """Yields a line for checks, groups and tags: "worse rows by check: `tone` 12 of 40, `size` 3 of 40"."""
    rows = [row for row in report.rows if not row.is_run_wide and row.outcome != "skipped"]
    worse = [row for row in rows if row.change == "worse"]
    if len(worse) < _FEWEST_WORSE_ROWS:
        return
    for kind in ("check", "group", "tag"):
        totals, counts = _count_names(report, rows, kind), _count_names(report, worse, kind)
        parts = [
            f"`{to_one_line(name)}` {count:,} of {totals[name]:,}" for name, count in counts.most_common()
        ]
        if parts:
            yield f"worse rows by {kind}: {_join(parts, len(parts) if verbose else _MOST_NAMES)}"


def _count_names(report: ReportView, rows: Iterable[Row], kind: str) -> Counter[str]:
    names: Counter[str] = Counter()
    for row in rows:
        case = report.cases.get(row.case, NO_CASE)
        if kind == "check":
            names[row.name] += 1
        elif kind == "tag":
            names.update(case.tags)
        elif case.group:
            names[case.group] += 1
    return names


def count_by_check(rows: Sequence[Row]) -> str:
    """Returns "120 in `tone`, 49 in `length`"."""
    counts = Counter(row.name for row in rows).most_common()
    return _join([f"{count:,} in `{to_one_line(name)}`" for name, count in counts], _MOST_NAMES)


def _join(parts: Sequence[str], most: int) -> str:
    return ", ".join(parts[:most]) + (f" and {len(parts) - most:,} more" if len(parts) > most else "")
