"""Turns cases' tags into marks, and follows items through selection, so that none is dropped unseen.

These hooks run in each process that collects, from the first suite until the items have been selected.

A tag is data, often from another tool's file, so it must not skip a row or switch a plugin on. One with the
name of such a mark gets a prefix, and characters that a mark's name cannot hold are replaced. While pytest
selects items, the `-m` expression is translated likewise, so that it takes a tag as it is written.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from digline.engine.unchecked import UncheckedBaseline, describe_dropped
from digline.gate.rows import format_label
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import RowItem, RunItem, UncheckedItem
from digline.plugin.options import CONFIGURED_MARKERS, OPTIONS
from digline.run.case import RUN

_PREFIX = "tag_"
_OPERATORS = frozenset({"and", "or", "not"})
# Reserved even where their plugin is absent, or does not register them, or the project declares them too.
_WELL_KNOWN = frozenset({
    "skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "tryfirst", "trylast",
    "digline", "timeout", "vcr", "default_cassette", "block_network", "asyncio", "anyio", "trio", "flaky",
    "xdist_group", "forked", "repeat", "order", "dependency", "django_db", "no_cover",
})  # fmt: skip
# `-m` can spell a colon, but a name that has one cannot be registered.
_UNUSABLE = re.compile(r"[^\w+./\\\[\]-]+")
# In a `-m` expression: a keyword's quoted value, which stays as it is, or a name with no `(` or `=` after it.
_QUOTED_OR_NAME = re.compile(r"""=\s*(?:"[^"]*"|'[^']*')|(?<![^\s()])[^\s()=]++(?!\s*[(=])""")


class SelectionHooks:
    """Notices the rows that a plugin drops without reporting them as deselected."""

    def __init__(self, config: pytest.Config) -> None:
        self._options = config.stash[OPTIONS]
        self._wanted: dict[str, RowItem | UncheckedItem] = {}
        """By node id: the items that were collected and not deselected."""

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if isinstance(item, RowItem | UncheckedItem):
            self._wanted[item.nodeid] = item

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if not self._options.settings.promote:
            return
        if unnamed := _list_unnamed_rows(config, items):
            config.hook.pytest_deselected(items=unnamed)
            items[:] = [item for item in items if item not in unnamed]

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        for item in items:
            if isinstance(item, RowItem | UncheckedItem):  # pytest-testmon passes other objects.
                self._wanted.pop(item.nodeid, None)

    def list_unchecked(self, selected: Sequence[pytest.Item]) -> Iterator[UncheckedBaseline]:
        """Yields what will not be judged, whatever marks and hooks go on to do with the items."""
        rows = [item for item in selected if isinstance(item, RowItem)]
        running = {item.nodeid for item in rows}
        suites = {item.suite for item in rows}
        dropped: Counter[CollectedSuite] = Counter()
        for nodeid, item in self._wanted.items():
            if isinstance(item, UncheckedItem):
                yield item.unchecked
            elif nodeid not in running and not item.suite.skipped:
                dropped[item.suite] += len(item.row_names)
        strict = self._options.enforces_strict
        for suite, count in dropped.items():
            is_partial = suite in suites
            unchecked = describe_dropped(
                suite.path, suite.spec.info, count, is_partial=is_partial, strict=strict
            )
            yield replace(unchecked, compared=suite.compared)


def find_named_rows(config: pytest.Config, items: Iterable[RowItem]) -> frozenset[str]:
    """Returns the labels of the selected rows that a node id, or a word of `-k`, picks within their file.

    Any other row was only left in, as by `-k "not slow"`, or came with its file.
    """
    arguments = _parse_arguments(config)
    words = set(re.findall(r"[^\s()]+", config.option.keyword.lower())) - _OPERATORS
    labels: set[str] = set()
    for item in items:
        name = item.nodeid.partition("::")[2]
        node_ids = {name, name.partition("::")[0], name.partition("[")[0]}
        file = item.path.resolve()
        has_node_id = any((file, node_id) in arguments for node_id in node_ids)
        if has_node_id or any(word in name.lower() for word in words):
            labels.update(format_label(item.case, row) for row in item.row_names)
    return frozenset(labels)


def _parse_arguments(config: pytest.Config) -> set[tuple[Path, str]]:
    """Returns the path of each of pytest's arguments, and the rest of its node id."""
    arguments = set()
    for argument in config.args:
        path, _, name = argument.partition("::")
        arguments.add((Path(config.invocation_params.dir, path).resolve(), name))
    return arguments


def _list_unnamed_rows(config: pytest.Config, items: Sequence[pytest.Item]) -> list[RunItem]:
    """Returns the rows such as `recall[group=x]` that pytest took only because the row `recall` was named."""
    named = _parse_arguments(config)
    rows = {}
    for item in items:
        if isinstance(item, RunItem):
            rows[item.path.resolve(), f"{RUN}::{item.name}"] = item
    unnamed = []
    for (file, name), item in rows.items():
        bare = file, name.partition("[")[0]
        # The arguments that would select it in its own right: the row, `@run`, its file or a folder above.
        covering = {(file, name), (file, RUN), (file, "")} | {(folder, "") for folder in file.parents}
        if bare in rows and bare in named and named.isdisjoint(covering):
            unnamed.append(item)
    return unnamed


class TagHooks:
    """Registers a mark for each tag, and has `-m` find those whose name is not the tag's."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._names: dict[str, str] = {}
        """The name of each tag's mark."""
        self._own_lines: set[str] = set()

    def make_marks(self, tags: Iterable[str]) -> dict[str, pytest.MarkDecorator]:
        """Returns the mark of each tag, registered so that `--strict-markers` accepts it."""
        distinct = dict.fromkeys(tags)
        lines = [line for line in self._config.getini("markers") if line not in self._own_lines]
        by_plugins = _count_names(lines) - _count_names(self._config.stash.get(CONFIGURED_MARKERS, ()))
        reserved = {*_OPERATORS, *_WELL_KNOWN, *by_plugins}
        for tag in distinct:
            if tag not in self._names:
                name = _UNUSABLE.sub("_", tag)
                while name in reserved or name.startswith("_"):
                    name = _PREFIX + name
                self._names[tag] = name
                self._register(name)
        # Only now, since pytest reads all the registered names again for each one that is new to it.
        return {tag: getattr(pytest.mark, self._names[tag]) for tag in distinct}

    def _register(self, name: str) -> None:
        line = f"{name}: a tag of digline cases."
        if line not in self._own_lines:
            self._own_lines.add(line)
            self._config.addinivalue_line("markers", line)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self) -> Generator[None, None, None]:
        option = self._config.option
        written = option.markexpr
        option.markexpr = _QUOTED_OR_NAME.sub(lambda match: self._translate(match[0]), written)
        try:
            return (yield)
        finally:
            option.markexpr = written

    def _translate(self, word: str) -> str:
        name = self._names.get(word, word)
        if name == word or word in _OPERATORS:
            return word
        if _UNUSABLE.search(word):
            return name
        self._register(word)  # It may be the mark of a plugin that is not installed.
        return f"({word} or {name})"


def _count_names(lines: Iterable[str]) -> Counter[str]:
    """Counts the names in lines of the `markers` setting, such as `timeout(seconds): …`."""
    return Counter(re.split(r"[:(]", line)[0].strip() for line in lines)
