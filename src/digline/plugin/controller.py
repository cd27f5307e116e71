"""The xdist controller's side: a channel to each worker, and what to do when one dies.

xdist's scheduler is left alone. Items go wherever it sends them, and whichever worker first
needs a case claims it from the keeper. Nothing of ours is imported until a worker finds a suite.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from digline.plugin.conclusion import Conclusion
    from digline.plugin.keeper import Keeper

CHANNEL = "digline_channel"


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._starting = threading.Lock()
        self._keeper: Keeper | None = None
        self._conclusion: Conclusion | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        channel.setcallback(partial(self._receive, channel))
        node.workerinput[CHANNEL] = channel

    def _receive(self, channel: Any, message: str) -> None:
        with self._starting:
            from digline.plugin.channel import serve
            from digline.plugin.keeper import Keeper

            self._keeper = self._keeper or Keeper(self._config)
        serve(self._keeper, channel, message)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._keeper and self._keeper.usage_error:
            raise pytest.UsageError(self._keeper.usage_error)
        if self._keeper is None or self._conclusion is not None:
            return
        from digline.plugin.conclusion import Conclusion

        self._conclusion = Conclusion(self._config, self._keeper)
        self._config.pluginmanager.register(self._conclusion, "digline-conclusion")
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and terminal.verbosity >= 0:
            if terminal.isatty():
                terminal.line("")  # xdist is still rewriting its status line.
            for line in self._conclusion.pytest_report_collectionfinish():
                terminal.write_line(line)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if self._keeper:
            worker = node.gateway.id
            self._keeper.abandon(worker, f"worker {worker} crashed while this case was in flight")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        if self._keeper:
            from digline.plugin.tags import claim_crash

            claim_crash(report, self._keeper.records)
