"""The hooks of a process that collects and runs suites. Registered when the first one is found."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from digline.core.errors import Refusal
from digline.core.wording import listed
from digline.plugin import private
from digline.plugin.channel import remote_keeper
from digline.plugin.conclusion import Conclusion
from digline.plugin.controller import CHANNEL
from digline.plugin.dressing import Dresser
from digline.plugin.ids import escaped
from digline.plugin.items import RowItem, RunItem, StandIn
from digline.plugin.keeper import Keeper
from digline.plugin.options import DECLARED_ENVIRONMENTS, SETTINGS
from digline.plugin.planning import regroup, start_runner
from digline.plugin.runner import Post
from digline.plugin.suites import CollectedSuite
from digline.run.files import shown
from digline.store.paths import StorePaths

_NAME = "digline-session"


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = config.stash[SETTINGS]
        self._suites: dict[Path, CollectedSuite] = {}
        self._dresser = Dresser(config)
        if self._settings.redact:
            # Either would print the plugin's own variables, which hold answers.
            config.option.showlocals = config.option.fulltrace = False
        self._timer: dict[str, Any] | None = None
        worker = getattr(config, "workerinput", {})
        self._is_worker = CHANNEL in worker
        keeper = remote_keeper(worker[CHANNEL]) if self._is_worker else Keeper(config)
        self._post = Post(config, keeper, worker.get("workerid", "main"), self._restart_timer)
        self._conclusion = None if self._is_worker else Conclusion(config, keeper)
        if self._conclusion:
            config.pluginmanager.register(self._conclusion, "digline-conclusion")

    @classmethod
    def of(cls, config: pytest.Config) -> "Session":
        session: Session | None = config.pluginmanager.get_plugin(_NAME)
        if session is None:
            config.pluginmanager.register(session := cls(config), _NAME)
        return session

    def collect(self, path: Path, nodeid: str) -> CollectedSuite:
        """Raises `Refusal`."""
        if path not in self._suites:
            suite = CollectedSuite.load(path, self._config.rootpath, nodeid, self._settings.env)
            self._refuse_shared_baseline(suite)
            self._suites[path] = suite
            self._config.stash.setdefault(DECLARED_ENVIRONMENTS, set()).add(suite.loaded.suite.environment)
        return self._suites[path]

    def _refuse_shared_baseline(self, suite: CollectedSuite) -> None:
        def baseline(each: CollectedSuite) -> Path:
            return StorePaths.of(each.loaded.path.parent, each.outline.heading).baseline

        for other in self._suites.values():
            if baseline(other) == baseline(suite):
                raise Refusal(
                    f"{shown(suite.loaded.path)} and {shown(other.loaded.path)} have the same "
                    "`tenant`, `name` and "
                    "environment, so they would share one baseline. Give one another `name`, "
                    "or run them apart."
                )

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if message := self._unknown_environment(session):
            if not self._is_worker:
                raise pytest.UsageError(message)
            self._post.keeper.refuse(message)
            # Any question waits for the controller, so that the refusal reaches it before the ids do.
            self._post.keeper.is_stopping()
        by_history = self._config.getoption("failedfirst", False)
        for suite, items in regroup(session.items, keep_case_order=by_history).items():
            if not suite.skipped:
                suite.runner = start_runner(self._post, suite, items)

    def _unknown_environment(self, session: pytest.Session) -> str | None:
        suites, name = self._suites.values(), self._settings.env
        # A suite that failed to load may be the one that declares it.
        if not suites or session.testsfailed or not all(suite.skipped for suite in suites):
            return None
        known = {
            each for suite in suites for each in (suite.loaded.environment, *suite.loaded.suite.environments)
        }
        return (
            f"no collected suite declares the environment `{name}`; they declare {listed(sorted(known))}. "
            f"To add it, write an [env.{name}] table in a TOML suite, "
            f'or Suite(environments=["{name}"]) in Python.'
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        if isinstance(item, RunItem) and item.suite.runner and not self._config.option.setuponly:
            item.obstacle = None if private.will_not_run(item) else self._gather_cases(item)

    def _gather_cases(self, item: RunItem) -> pytest.TestReport | None:
        """Get every case that the row needs, each inside its own fixtures. Gives the set-up that failed."""
        runner, module = item.runner, item.getparent(pytest.Module)
        assert module
        _, cases = runner.gate.rules.needs_of(item.row)
        runner.fetch(cases)
        for case in cases:
            if runner.lacks(case):
                report = private.run_unreported(StandIn.make(module, item.suite, escaped(case), case), item)
                self._restart_timer()
                if not report.passed:
                    return report
                runner.fetch(cases if self._is_worker else ())
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, RowItem):
            self._dresser.dress(report, item, call)
            if self._conclusion:
                self._conclusion.just_decided = item.nodeid, item.rows
        return report

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> None:
        self._timer = {"item": item, "settings": settings}

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._timer = None

    def _restart_timer(self) -> None:
        # pytest-timeout would charge a whole wave to one item. Restarted as calls end, it still sees a hang.
        if timer := self._timer:
            self._config.hook.pytest_timeout_cancel_timer(item=timer["item"])
            self._config.hook.pytest_timeout_set_timer(**timer)
