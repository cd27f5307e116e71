"""The hooks of a process that collects and runs suites: the only process, or under xdist each worker.

They are registered when the first suite or baseline is found, and register most other hooks. In order:

- During collection, `nodes.py` loads each suite through `SessionHooks.collect`.
- When collection ends, they put each suite's items in declared order, plan its run from those that are
  selected, and start its `SuiteWorker`. Rows that are not selected are neither run nor promoted.
  Then `groups.py` finds the suites that may overlap.
- Before an item's set-up, they have `visits.py` make the visits to cases that cannot be made inside it.
- After each phase of an item, they have `item_reports.py` put the outcome on pytest's report.
"""

from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import WarningMessage

import pytest

from digline._util.files import format_path
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.engine.plan import RowNames, choose_concurrency, digest_sources, plan_run
from digline.engine.unchecked import UncheckedBaseline
from digline.engine.worker import SuiteWorker, WorkerContext
from digline.gate.spec import SuiteInfo
from digline.plugin import compat
from digline.plugin.channel import find_coordinator
from digline.plugin.collected import CollectedSuite
from digline.plugin.debugging import DebuggingHooks
from digline.plugin.environments import EnvironmentHooks, find_environment
from digline.plugin.groups import form_groups
from digline.plugin.item_reports import Durations, ReportUpdater
from digline.plugin.items import HiddenItem, RowItem, UncheckedItem
from digline.plugin.loops import LoopHooks
from digline.plugin.options import DECLARED_ENVIRONMENTS, OPTIONS, read_engine_settings
from digline.plugin.other_plugins import OtherPluginHooks, find_case_fixtures
from digline.plugin.redacting import RedactionHooks
from digline.plugin.reporting import ReportingHooks
from digline.plugin.selection import SelectionHooks, TagHooks, find_named_rows
from digline.plugin.sigterm import interrupt_on_sigterm
from digline.plugin.visits import SKIPPING_MARKS, HiddenVisits
from digline.plugin.watching import watch_reads
from digline.run.case import RUN
from digline.run.results import CaseResult
from digline.store.baselines import refuse_others_baseline
from digline.store.paths import BaselineIndex, StorePaths, fold_case

if TYPE_CHECKING:
    from digline.plugin.changes import Changes

_PLUGIN_NAME = "digline-session"


class SessionHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._options = config.stash[OPTIONS]
        self._suites: dict[tuple[Path, str | None], CollectedSuite] = {}
        """By file and environment."""
        self._changes: Changes | None = config.pluginmanager.get_plugin("digline-changes")
        self._reads = watch_reads(config)
        self._by_baseline: dict[str, CollectedSuite] = {}
        self._index_baselines = cache(BaselineIndex)
        self._reports = ReportUpdater(config)
        self._tags = TagHooks(config)
        config.pluginmanager.register(self._tags, "digline-tags")
        self._selection = SelectionHooks(config)
        config.pluginmanager.register(self._selection, "digline-selection")
        self._timer: dict[str, Any] | None = None
        """The arguments with which pytest-timeout has started the running item's timer."""
        if self._options.redact:
            RedactionHooks.register(config)
        interrupt_on_sigterm(config)
        settings = read_engine_settings(config)
        self.coordinator = find_coordinator(config)
        self._is_xdist_worker = compat.is_xdist_worker(config)
        if not self._is_xdist_worker:
            ReportingHooks.register(config, self.coordinator)
        self._durations = Durations()
        self.environments: EnvironmentHooks | None = None
        self._visits = HiddenVisits(self._restart_timer)
        debugging = DebuggingHooks.of(config)
        self._context = WorkerContext(
            settings,
            self.coordinator,
            compat.get_process_name(config),
            heartbeat=self._restart_timer,
            watchdog_errors=(pytest.fail.Exception,),
            capture_streams=self._options.redact or config.getoption("capture", "no") != "no",
            always_capture=self._options.redact,
            log_handlers=partial(compat.get_log_handlers, config),
            start_debugger=debugging.start_debugger if settings.break_on_call else None,
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: WarningMessage, nodeid: str) -> None:
        self._reports.update_warning(warning_message, nodeid)

    @classmethod
    def of(cls, config: pytest.Config) -> "SessionHooks":
        hooks: SessionHooks | None = config.pluginmanager.get_plugin(_PLUGIN_NAME)
        if hooks is None:
            hooks = cls(config)
            config.pluginmanager.register(hooks, _PLUGIN_NAME)
            config.pluginmanager.register(OtherPluginHooks(), "digline-other-plugins")
            LoopHooks.register(config)
            if config.stash[OPTIONS].compared:
                hooks.environments = EnvironmentHooks(config)
                config.pluginmanager.register(hooks.environments, "digline-environments")
        return hooks

    def collect(self, path: Path, nodeid: str, compared: str | None) -> CollectedSuite:
        """Loads a suite file, once for each environment. Raises `Refusal`."""
        environment = compared or self._options.env
        key = path, environment
        if key not in self._suites:
            with self.environments.loading(environment) if self.environments else nullcontext():
                suite = CollectedSuite.load(path, self._config.rootpath, nodeid, environment, self._reads)
            suite.compared = compared
            self._refuse_shared_baseline(suite)
            suite.marks = self._tags.make_marks(chain.from_iterable(suite.spec.tags.values()))
            self._suites[key] = suite
            self._config.stash.setdefault(DECLARED_ENVIRONMENTS, set()).add(suite.loaded.suite.environment)
        return self._suites[key]

    def list_suites(self, folder: Path) -> list[SuiteInfo]:
        return [suite.spec.info for (path, _), suite in self._suites.items() if path.parent == folder]

    def _refuse_shared_baseline(self, suite: CollectedSuite) -> None:
        paths = StorePaths.of(suite.loaded.path.parent, suite.spec.info)
        place = fold_case(paths.baseline)
        owner = self._by_baseline.get(place, suite)
        if owner.path != suite.path:
            raise Refusal(
                f"{format_path(suite.loaded.path)} and {format_path(owner.loaded.path)} have the same "
                "`tenant`, `name` and environment, so they would share one baseline. "
                "Give one another `name`; letter case makes no difference."
            )
        refuse_others_baseline(paths, suite.spec.info, self._index_baselines(paths.folder))
        self._by_baseline[place] = suite

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if message := self._explain_unknown_environment(session):
            if not self._is_xdist_worker:
                raise pytest.UsageError(message)
            self.coordinator.refuse(message)
        for unchecked in self._selection.list_unchecked(session.items):
            self.coordinator.add_unchecked(unchecked)
        # The controller must know of this worker, and of a refusal, before xdist sends it the node ids.
        self.coordinator.confirm_receipt()
        if names := self._options.compared:
            # So that the fixtures that depend on the environment are set up once for each.
            session.items.sort(key=lambda item: names.index(find_environment(item)))
        selected = _regroup(session.items, keep_case_order=self._config.getoption("failedfirst", False))
        if self._changes:
            self._changes.decide([suite for suite in selected if not suite.skipped])
        for suite, items in selected.items():
            if suite.skipped:
                info = suite.spec.info if suite.is_unchanged else None
                unchecked = UncheckedBaseline(suite.path, info, suite.skipped, compared=suite.compared)
                self.coordinator.add_unchecked(unchecked)
            else:
                suite.worker = self._start_worker(suite, items)
        # Overlap would use `--maxfail` up out of order, and run what xdist gave to another worker. And no
        # price is known ahead, so a later suite could spend the dollars that an earlier one needs.
        settings = self._context.settings
        is_in_turn = settings.max_failures or settings.max_usd is not None or self._is_xdist_worker
        if len(selected) > 1 and not (is_in_turn or settings.replay or settings.dry_run):
            form_groups(session.items, self.environments)
        self._reads.is_collected = True

    def _explain_unknown_environment(self, session: pytest.Session) -> str | None:
        known: set[str] = set()
        for suite in self._suites.values():
            known.update([suite.loaded.suite.environment, *suite.loaded.suite.environments])
        wanted = self._options.compared or [self._options.env]
        unknown = [name for name in wanted if name and name not in known]
        # A suite that failed to load may be the one that declares it.
        if not unknown or not known or session.testsfailed:
            return None
        env = unknown[0]
        return (
            f"no collected suite declares the environment `{env}`; they declare {join_names(sorted(known))}. "
            f"To add it, write an [env.{env}] table in a TOML suite, "
            f'or Suite(environments=["{env}"]) in Python.'
        )

    def _start_worker(self, suite: CollectedSuite, items: Sequence[RowItem]) -> SuiteWorker:
        settings = self._context.settings
        loaded = suite.loaded
        marked = {item for item in items if _has_skipping_mark(item) and compat.will_not_run(item)}
        running = [item for item in items if item not in marked]
        self._durations.assign_cases(running)
        self._visits.add_items(running)
        fixtures = None if settings.replay else find_case_fixtures(self._config, suite, running)
        plan = plan_run(
            loaded,
            suite.spec,
            settings,
            _group_row_names(running),
            choose_concurrency(loaded, settings, fixtures),
            path=suite.path,
            nodeid=suite.nodeid,
            skipped_rows=sum(len(item.row_names) for item in marked),
        )
        if not settings.replay:
            plan.first_params = tuple(fixture.argname for fixture in suite.varied)
        plan.why_run = suite.why_run
        if settings.promote:
            plan.mode = replace(plan.mode, named=find_named_rows(self._config, running))
        if self._is_xdist_worker:
            plan.sources = digest_sources(loaded)
        start = partial(SuiteWorker, self._context, loaded, plan)
        if not settings.replay:
            suite.dependencies.prepare()
            start = partial(start, take_files=suite.dependencies.take_files)
        if not settings.max_failures:
            return start()
        can_fail = _group_row_names(item for item in running if not item.get_closest_marker("xfail"))
        return start(partial(self._count_failing_items, suite, can_fail))

    def _count_failing_items(self, suite: CollectedSuite, can_fail: RowNames, result: CaseResult) -> int:
        """Tells the engine what `--maxfail` will count, before pytest has reached the case's items."""
        assert suite.worker
        red = 0
        for check in suite.worker.plan.list_checks(result.case):
            if check.key in result.checks and check.row_name in can_fail.get(result.case, ()):
                red += suite.worker.gate.case_row(result.case, check, result.checks[check.key]).is_red
        return min(red, 1) if self._options.item_per_case else red

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        if not isinstance(item, RowItem) or not item.suite.worker or self._config.option.setuponly:
            return
        if not (_has_skipping_mark(item) and compat.will_not_run(item)):
            self._visits.prepare(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, RowItem):
            self._reports.update_report(report, item, call)
            if call.when == "setup" and not isinstance(item, HiddenItem):
                self._durations.correct(report, item)
        elif isinstance(item, UncheckedItem):
            self._reports.update_unchecked_report(report, item)
        return report

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> None:
        self._timer = {"item": item, "settings": settings}

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> None:
        if not isinstance(item, HiddenItem):  # One that fails is cancelled too, but has no timer.
            self._timer = None

    def _restart_timer(self) -> None:
        # pytest-timeout would charge a whole batch to one item. Restarted as calls end, it still sees a hang.
        if timer := self._timer:
            self._config.hook.pytest_timeout_cancel_timer(item=timer["item"])
            self._config.hook.pytest_timeout_set_timer(**timer)


def _regroup(items: list[pytest.Item], *, keep_case_order: bool) -> dict[CollectedSuite, list[RowItem]]:
    """Makes each suite's items adjacent and in declared order, whatever other plugins did to them."""
    by_suite: dict[CollectedSuite, dict[str, RowItem]] = {}
    # The new order, with a suite standing where its first item stood.
    slots: list[pytest.Item | CollectedSuite] = []
    for item in items:
        if not isinstance(item, RowItem):
            slots.append(item)
            continue
        if item.suite not in by_suite:
            slots.append(item.suite)
        by_suite.setdefault(item.suite, {}).setdefault(item.nodeid, item)
    ordered = {}
    items.clear()
    for slot in slots:
        if isinstance(slot, CollectedSuite):
            ordered[slot] = _sort_items(slot, by_suite[slot].values(), keep_case_order)
            items += ordered[slot]
        else:
            items.append(slot)
    return ordered


def _sort_items(suite: CollectedSuite, items: Collection[RowItem], keep_case_order: bool) -> list[RowItem]:
    cases: Collection[str] = suite.spec.config.cases
    if keep_case_order:
        cases = dict.fromkeys(item.case for item in items)
    position = {case: index for index, case in enumerate(cases)}
    position[RUN] = len(cases)
    return sorted(items, key=lambda item: (position[item.case], item.rank))


def _has_skipping_mark(item: RowItem) -> bool:
    return any(mark.name in SKIPPING_MARKS for mark in item.iter_markers())


def _group_row_names(items: Iterable[RowItem]) -> RowNames:
    names: dict[str, list[str]] = {}
    for item in items:
        names.setdefault(item.case, []).extend(item.row_names)
    return names
