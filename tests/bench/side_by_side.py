"""Prints how often a side-by-side table calls equal systems different.

Run it from the root: `python -m tests.bench.side_by_side`.
"""

from tests.support.side_by_side import measure_false_findings

TABLES = 2_000

if __name__ == "__main__":
    for cases in (5, 12, 30, 200):
        print(f"{cases:>4} cases: {measure_false_findings(cases, TABLES):.1%} of {TABLES:,} tables")
