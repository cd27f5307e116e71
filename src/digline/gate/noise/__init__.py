"""The kinds of row of a suite that is gated at a rate of `false_alarms`.

Each case is asked once, and the run is tested before its rows. A red run ends there, and a doubtful one takes
a second look at every case. Otherwise only the rows that look worse are asked again, and are red when a test
confirms their fall. The tests' alphas add up to `false_alarms`, so an unchanged application turns at most
that share of runs red.

`allocation.py` gives each row its alpha. A case's row (`rule.py`) is decided by the test in `sequential.py`.
The drift rows (`drift.py`) and the aggregates (`estimate.py`) use the test in `permutation.py`.
"""
