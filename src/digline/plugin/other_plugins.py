"""Keeps plugins that work item by item right about cases, which are not items.

These hooks are registered with the first suite, in each process that collects. They run as items are
selected, and before each item's set-up.

One row of a case sets the fixtures up, and in a batch other cases run inside that set-up too. So a plugin
sees only that row: it would name a cassette after the row, play it to the whole batch, and credit the row
with all the code that ran.
"""

import inspect
from collections.abc import Callable, Generator, Iterable
from typing import Any

import pytest

from digline._util.files import is_installed
from digline.engine.plan import CaseFixtures
from digline.plugin import compat
from digline.plugin.collected import CollectedSuite
from digline.plugin.items import CaseItem, HiddenItem, RowItem
from digline.plugin.options import CONFIGURED_FIXTURES
from digline.run.case import hide_conversation_ids

_PER_CASE_SCOPES = ("function", "class")
_CASSETTE_FIXTURES = ("vcr", "vcr_cassette")
_CASSETTES_OFF = ("--disable-recording", "--disable-vcr")


class OtherPluginHooks:
    """Adapts pytest-recording and pytest-testmon. Does nothing where they are not in use."""

    def __init__(self) -> None:
        self._in_case = False
        self._cassettes: dict[tuple[CollectedSuite, str], object] = {}
        """By suite and case: the cassette of its last visit."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        # A row depends on its baseline, data files and a model, and testmon sees only Python code.
        rows = [item for item in items if isinstance(item, RowItem)]
        compat.keep_items_from_testmon(config, rows)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._in_case = isinstance(item, CaseItem)
        if not isinstance(item, CaseItem):
            return
        if "vcr_markers" in item.fixturenames and item.get_closest_marker("vcr"):
            item.add_marker(pytest.mark.default_cassette(item.suite.make_file_stem(item.case)), append=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, object, object]:
        # Opened anew for each visit, a cassette would play its first answer again, and refuse to record more.
        value = yield
        item = request.node
        is_cassette = request.fixturename in _CASSETTE_FIXTURES and hasattr(value, "play_counts")
        if is_cassette and isinstance(item, HiddenItem) and item.lease:
            key = item.suite, item.case
            if key in self._cassettes:
                compat.continue_cassette(value, self._cassettes[key])
            self._cassettes[key] = value
        return value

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
        if isinstance(body, bytes | bytearray):
            body = body.decode("latin-1")
        return hide_conversation_ids(body) if isinstance(body, str) else body

    return bool(read(first) == read(second))


def find_case_fixtures(
    config: pytest.Config, suite: CollectedSuite, items: Iterable[RowItem]
) -> CaseFixtures:
    """Finds the fixtures that are set up for each case and so keep these items' cases from overlapping."""
    marks = set()
    asked_for = set(config.stash[CONFIGURED_FIXTURES])
    for item in items:
        for mark in item.iter_markers():
            marks.add(mark.name)
            if mark.name == "usefixtures":
                asked_for.update(mark.args)
    reached = suite.list_target_fixtures()
    per_case = {"request"}
    autouse = []
    has_cassette = False
    for name, fixture in suite.definitions.items():
        if fixture.scope not in _PER_CASE_SCOPES:
            continue
        per_case.add(name)
        marks_read = _find_marks_read(fixture.func, marks)
        if "vcr" in marks_read:
            has_cassette = True
        # Installed plugins bring autouse fixtures too, which matter only if the project asks for their work.
        if name not in reached and (name in asked_for or marks_read or not is_from_package(fixture.func)):
            autouse.append(name)
    scopes = {suite.definitions[name].scope for name in [*reached, *autouse] if name in suite.definitions}
    return CaseFixtures(
        has_function_scope="function" in scopes or "request" in suite.parameters,
        taken=tuple(name for name in suite.parameters if name in per_case),
        autouse=tuple(autouse),
        cassette=has_cassette and not any(config.getoption(flag, False) for flag in _CASSETTES_OFF),
    )


def _find_marks_read(fixture: Callable[..., object], marks: set[str]) -> set[str]:
    """Returns those of the marks that a fixture's own code looks up by name."""
    code = getattr(inspect.unwrap(fixture), "__code__", None)
    if code is None or {"get_closest_marker", "iter_markers", "keywords"}.isdisjoint(code.co_names):
        return set()
    return marks.intersection(code.co_consts)


def is_from_package(fixture: Callable[..., object]) -> bool:
    code = getattr(inspect.unwrap(fixture), "__code__", None)
    return code is not None and is_installed(code.co_filename)
