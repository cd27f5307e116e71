"""Follows digline's items from collection to selection, so that none is dropped unseen."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pytest

from digline.engine.accounting import UnrunSuite, describe_dropped
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import RowItem, UnrunItem
from digline.plugin.options import OPTIONS


class SelectionHooks:
    def __init__(self, config: pytest.Config) -> None:
        settings = config.stash[OPTIONS].settings
        self._strict = settings.strict and not settings.promote
        self._wanted: dict[str, RowItem | UnrunItem] = {}
        """By node id: the items that were collected and not deselected."""

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, RowItem | UnrunItem):
            self._wanted[item.nodeid] = item

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        for item in items:
            if isinstance(item, RowItem | UnrunItem):  # pytest-testmon passes other objects.
                self._wanted.pop(item.nodeid, None)

    def list_unrun(self, selected: Sequence[pytest.Item]) -> Iterator[UnrunSuite]:
        """Yields what will not be judged, whatever marks and hooks go on to do with the items."""
        rows = [item for item in selected if isinstance(item, RowItem)]
        running, suites = {item.nodeid for item in rows}, {item.suite for item in rows}
        dropped: Counter[CollectedSuite] = Counter()
        for nodeid, item in self._wanted.items():
            if isinstance(item, UnrunItem):
                yield item.unrun
            elif nodeid not in running and not item.suite.skipped:
                dropped[item.suite] += len(item.row_names)
        for suite, count in dropped.items():
            unrun = describe_dropped(
                suite.path, suite.spec.info, count, is_partial=suite in suites, strict=self._strict
            )
            yield replace(unrun, compared=suite.compared)
