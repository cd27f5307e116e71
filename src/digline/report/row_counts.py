"""Sums rows up by what they have in common: their check, and their case's group and tags."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from digline.gate.comparison import SuiteReport
from digline.gate.rows import Row
from digline.report.text import to_one_line

MOST_LISTED_ROWS = 5
"""More rows than this are counted rather than listed."""
_FEWEST_WORSE_ROWS = 3
_MOST_NAMES = 5


def summarize_worse_rows(report: SuiteReport, *, verbose: bool) -> Iterator[str]:
    """Yields a line for checks, groups and tags: "worse rows by check: `tone` 12 of 40, `size` 3 of 40"."""
    rows = [row for row in report.rows if not row.is_run_wide and row.outcome != "skipped"]
    worse = [row for row in rows if row.change == "worse"]
    if len(worse) < _FEWEST_WORSE_ROWS:
        return
    kinds: dict[str, Callable[[Row], Iterable[str]]] = {
        "check": lambda row: [row.name],
        "group": lambda row: [report.groups[row.case]] if row.case in report.groups else [],
        "tag": lambda row: report.tags.get(row.case, ()),
    }
    for kind, list_names in kinds.items():
        totals, counts = (Counter(name for row in each for name in list_names(row)) for each in (rows, worse))
        parts = [
            f"`{to_one_line(name)}` {count:,} of {totals[name]:,}" for name, count in counts.most_common()
        ]
        if parts:
            yield f"worse rows by {kind}: {_join(parts, len(parts) if verbose else _MOST_NAMES)}"


def count_by_check(rows: Sequence[Row]) -> str:
    """Returns "120 in `tone`, 49 in `length`"."""
    counts = Counter(row.name for row in rows).most_common()
    return _join([f"{count:,} in `{to_one_line(name)}`" for name, count in counts], _MOST_NAMES)


def _join(parts: Sequence[str], most: int) -> str:
    return ", ".join(parts[:most]) + (f" and {len(parts) - most:,} more" if len(parts) > most else "")
