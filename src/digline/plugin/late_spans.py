"""Takes back the results that were judged without some of their spans. Registered with a traced suite."""

import sys
from collections.abc import Generator

import pytest

from digline._util.hidden_ids import hide_ids

_PLUGIN_NAME = "digline-late-spans"
_RETRACTED = pytest.StashKey[dict[str, str]]()


class LateSpanHooks:
    @classmethod
    def register(cls, config: pytest.Config) -> None:
        if not config.pluginmanager.has_plugin(_PLUGIN_NAME):
            config.pluginmanager.register(cls(), _PLUGIN_NAME)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, None, None]:
        """Fails the last teardown of a process in which a case was judged without some of its spans."""
        remote = sys.modules.get("digline.engine.tracing.remote")  # Only a traced call loads it.
        if remote is None or nextitem is not None:
            return (yield)
        remote.linger()
        try:
            yield  # A service that stops here may export what it still holds.
        finally:
            item.stash[_RETRACTED] = remote.take_lateness()
        if errors := item.stash[_RETRACTED]:
            pytest.fail(hide_ids("\n".join(errors.values())), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Sends those cases to the process that stores and promotes their results."""
        report = yield
        if errors := item.stash.get(_RETRACTED, None):
            vars(report)["digline_retracted"] = errors
        return report
