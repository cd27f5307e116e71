"""Keeps plugins that work item by item right about cases, which are not items.

One row of a case sets the fixtures up, and in a batch other cases run inside that set-up too. So a plugin
sees only that row: it would name a cassette after the row, play it to the whole batch, and credit the row
with all the code that ran.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import pytest

from digline._util.files import is_installed
from digline.engine.plan import CaseFixtures
from digline.plugin import compat
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import CaseItem, RowItem
from digline.plugin.options import CONFIGURED_FIXTURES
from digline.run.case import hide_conversation_ids

_PER_CASE_SCOPES = ("function", "class")
_CASSETTES_OFF = ("--disable-recording", "--disable-vcr")


class OtherPluginHooks:
    """Adapts pytest-recording and pytest-testmon. Does nothing where they are not in use."""

    def __init__(self) -> None:
        self._in_case = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # A row depends on its baseline, data files and a model, and testmon sees only Python code.
        compat.keep_items_from_testmon(config, (item for item in items if isinstance(item, RowItem)))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._in_case = isinstance(item, CaseItem)
        if (
            isinstance(item, CaseItem)
            and "vcr_markers" in item.fixturenames
            and item.get_closest_marker("vcr")
        ):
            item.add_marker(pytest.mark.default_cassette(item.suite.make_file_stem(item.case)), append=False)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_recording_configure(self, vcr: Any) -> None:
        # A case's target and judges may post to one URL. Told apart only by their order, one would get
        # another's reply whenever a row is left out. This is the default, so the user's `match_on` wins.
        if self._in_case:
            vcr.register_matcher("digline_body", _have_same_body)
            vcr.match_on = (*vcr.match_on, "digline_body")


def _have_same_body(first: Any, second: Any) -> bool:
    """Compares the bodies of two VCR.py requests, but for the conversation ids, which no two runs share."""
    from vcr.util import read_body

    def read(request: Any) -> Any:
        body = read_body(request)
        text = body.decode("latin-1") if isinstance(body, bytes | bytearray) else body
        return hide_conversation_ids(text) if isinstance(text, str) else text

    return bool(read(first) == read(second))


def find_case_fixtures(
    config: pytest.Config, suite: CollectedSuite, items: Iterable[RowItem]
) -> CaseFixtures:
    """Finds the fixtures that are set up for each case and so keep these items' cases from overlapping."""
    per_case = {name: each.func for name, each in suite.definitions.items() if each.scope in _PER_CASE_SCOPES}
    marks = [mark for item in items for mark in item.iter_markers()]
    names = {mark.name for mark in marks}
    asked_for = {name for mark in marks if mark.name == "usefixtures" for name in mark.args}
    asked_for.update(config.stash[CONFIGURED_FIXTURES])
    read = {name: _find_marks_read(function, names) for name, function in per_case.items()}
    # Installed plugins bring autouse fixtures too, which matter only once the project asks for their work.
    used = (
        name for name, each in per_case.items() if name in asked_for or read[name] or not _is_installed(each)
    )
    has_cassette = any("vcr" in each for each in read.values())
    reached = suite.list_target_fixtures()
    return CaseFixtures(
        taken=tuple(name for name in suite.parameters if name == "request" or name in per_case),
        autouse=tuple(name for name in used if name not in reached),
        cassette=has_cassette and not any(config.getoption(flag, False) for flag in _CASSETTES_OFF),
    )


def _find_marks_read(fixture: Callable[..., object], marks: set[str]) -> set[str]:
    """Returns those of the marks that a fixture's own code looks up by name."""
    code = getattr(inspect.unwrap(fixture), "__code__", None)
    if code is None or {"get_closest_marker", "iter_markers", "keywords"}.isdisjoint(code.co_names):
        return set()
    return marks.intersection(code.co_consts)


def _is_installed(fixture: Callable[..., object]) -> bool:
    code = getattr(inspect.unwrap(fixture), "__code__", None)
    return code is not None and is_installed(code.co_filename)
