"""The hooks of the xdist controller: a channel to each worker, and what to do when one dies.

The controller collects nothing. It makes the coordinator at a worker's first message, and registers the
reporting hooks once a worker has finished collecting. So a project with no suite never imports the engine,
which is why the imports below stand inside functions.

xdist's scheduler is left alone. Items go wherever it sends them, and whichever worker first needs a case
leases it from the coordinator.
"""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from digline.plugin import compat
from digline.plugin.options import OPTIONS

if TYPE_CHECKING:
    from digline.engine.coordinator import Coordinator


class ControllerHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._starting = threading.Lock()
        self._coordinator: Coordinator | None = None
        self._is_reporting = False

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        compat.open_worker_channel(node, self._receive)
        compat.set_worker_input(node, "digline_strict", self._config.stash[OPTIONS].settings.strict)

    def _receive(self, channel: Any, message: Any) -> None:
        with self._starting:
            from digline.plugin.channel import find_coordinator, serve

            self._coordinator = find_coordinator(self._config)
        serve(self._coordinator, channel, message)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._coordinator and self._coordinator.usage_error:
            raise pytest.UsageError(self._coordinator.usage_error)
        if self._coordinator is None or self._is_reporting:
            return
        from digline.plugin.reporting import ReportingHooks
        from digline.plugin.sigterm import interrupt_on_sigterm

        interrupt_on_sigterm(self._config)
        hooks = ReportingHooks.register(self._config, self._coordinator)
        self._is_reporting = True
        # pytest asks for the header only in a process that collects.
        header = hooks.pytest_report_collectionfinish()
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._config.get_verbosity() >= 0:
            if terminal.isatty:  # Not callable in pytest 8.4.0; a truth value in every version.
                terminal.line("")  # xdist is still rewriting its status line.
            for line in header:
                terminal.write_line(line)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._coordinator and excinfo.type is KeyboardInterrupt:
            with suppress(KeyboardInterrupt):  # A second Ctrl-C ends the wait.
                self._coordinator.wind_down()

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._coordinator:
            from digline.plugin.expect import write_expect_summary

            write_expect_summary(terminalreporter, self._coordinator)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if self._coordinator:
            worker = compat.get_worker_name(node)
            self._coordinator.abandon(worker, f"worker {worker} crashed while this case was in flight")

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        if self._coordinator:
            from digline.plugin.item_reports import tag_crash

            tag_crash(report, self._coordinator.runs, is_comparing=bool(self._config.stash[OPTIONS].compared))
