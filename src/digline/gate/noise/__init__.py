"""The kinds of row of a suite that sets `false_alarms`.

Each case is asked once, and again only where a row looks worse. A row is red only when a statistical test
confirms its fall. The tests' alphas add up to `false_alarms`, so an unchanged application turns at most that
share of runs red.

`allocation.py` gives each row its alpha. A case's row (`rule.py`) is decided by the test in `sequential.py`.
The drift rows (`drift.py`) and the aggregates (`estimate.py`) use the test in `permutation.py`.
"""
