"""Books each case's time to its own first row, for `--durations`, JUnit and IDEs.

pytest times a row's set-up, which may hold a whole batch of cases, a wait for another worker, or nothing.
"""

from collections.abc import Iterable

import pytest

from digline.plugin.items import RowItem


class Durations:
    def __init__(self) -> None:
        self._cases: dict[RowItem, list[str]] = {}

    def assign_cases(self, items: Iterable[RowItem]) -> None:
        """Gives each case to the first of a suite's items that needs it. Every xdist worker picks alike."""
        first: dict[str, RowItem] = {}
        for item in items:
            for case in item.needed_cases:
                first.setdefault(case, item)
        for case, item in first.items():
            self._cases.setdefault(item, []).append(case)

    def correct(self, setup: pytest.TestReport, item: RowItem) -> None:
        """Replaces the time that an item waited with that of its cases. Fixtures' time stays."""
        worker = item.suite.worker
        if worker is None:
            return
        setup.duration = max(0.0, setup.duration - worker.seconds_waited)
        worker.seconds_waited = 0.0
        for case in self._cases.pop(item, ()):
            if case in worker.results:
                setup.duration += worker.results[case].seconds
