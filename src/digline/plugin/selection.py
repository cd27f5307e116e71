"""Follows digline's items from collection to selection, so that none is dropped or promoted unseen."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from digline.engine.unchecked import UncheckedBaseline, describe_dropped
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import RowItem, RunItem, UncheckedItem
from digline.plugin.options import OPTIONS
from digline.run.case import RUN


class SelectionHooks:
    def __init__(self, config: pytest.Config) -> None:
        settings = config.stash[OPTIONS].settings
        self._strict = settings.strict and not settings.promote
        self._promotes = settings.promote
        self._wanted: dict[str, RowItem | UncheckedItem] = {}
        """By node id: the items that were collected and not deselected."""

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, RowItem | UncheckedItem):
            self._wanted[item.nodeid] = item

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if self._promotes and (unnamed := _list_unnamed_rows(config, items)):
            config.hook.pytest_deselected(items=unnamed)
            items[:] = [item for item in items if item not in unnamed]

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        for item in items:
            if isinstance(item, RowItem | UncheckedItem):  # pytest-testmon passes other objects.
                self._wanted.pop(item.nodeid, None)

    def list_unchecked(self, selected: Sequence[pytest.Item]) -> Iterator[UncheckedBaseline]:
        """Yields what will not be judged, whatever marks and hooks go on to do with the items."""
        rows = [item for item in selected if isinstance(item, RowItem)]
        running, suites = {item.nodeid for item in rows}, {item.suite for item in rows}
        dropped: Counter[CollectedSuite] = Counter()
        for nodeid, item in self._wanted.items():
            if isinstance(item, UncheckedItem):
                yield item.unchecked
            elif nodeid not in running and not item.suite.skipped:
                dropped[item.suite] += len(item.row_names)
        for suite, count in dropped.items():
            unchecked = describe_dropped(
                suite.path, suite.spec.info, count, is_partial=suite in suites, strict=self._strict
            )
            yield replace(unchecked, compared=suite.compared)


def _list_unnamed_rows(config: pytest.Config, items: Sequence[pytest.Item]) -> list[RunItem]:
    """Returns the rows such as `recall[group=x]` that pytest took only because the row `recall` was named."""
    arguments = (argument.partition("::") for argument in config.args)
    named = {(Path(config.invocation_params.dir, path).resolve(), rest) for path, _, rest in arguments}
    rows = {(item.path.resolve(), f"{RUN}::{item.name}"): item for item in items if isinstance(item, RunItem)}

    def is_unnamed(file: Path, name: str) -> bool:
        bare = file, name.partition("[")[0]
        covering = {(file, name), (file, RUN), *((path, "") for path in (file, *file.parents))}
        return bare in rows and bare in named and named.isdisjoint(covering)

    return [item for key, item in rows.items() if is_unnamed(*key)]
