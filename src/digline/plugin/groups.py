"""Finds the suites that may overlap with each other, and runs them as one batch.

A *group* is a row of suites, with no other test between them, for each of which pytest would set the process
up alike. The first item that needs a case sets its fixtures up, and runs the whole group inside that set-up.
Its suite is the *host*. The later items only report. A suite that is in doubt runs in its own turn.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby, takewhile
from pathlib import Path
from types import ModuleType

import pytest

from digline._util.installed import is_users_file
from digline._util.reads import unnoted
from digline.calls.pool import fit_to_open_files
from digline.engine.ask import TargetSetup
from digline.engine.worker import Member
from digline.plugin import compat
from digline.plugin.collected import ENVIRONMENT_FIXTURE
from digline.plugin.environments import EnvironmentHooks
from digline.plugin.items import RowItem
from digline.plugin.options import CONFIGURED_FIXTURES, OPTIONS
from digline.plugin.other_plugins import is_from_package
from digline.plugin.shared_state import sets_shared_state

_MOST_THREADS = 1024
_PHASES = ("protocol", "setup", "call", "teardown")
_FINDERS_OF_MODULES = frozenset(
    {"__import__", "importlib", "multiprocessing", "pickle", "ProcessPoolExecutor"}
)


class _Candidate:
    """A suite that has cases to run, with its selected items."""

    def __init__(self, items: Sequence[RowItem]) -> None:
        self._items = items
        self.config = items[0].config
        self.suite = items[0].suite
        self.worker = items[0].worker
        self.threads = min(self.worker.plan.concurrency.calls, len(self.worker.plan.checks_by_case))

    @cached_property
    def setting(self) -> list[object] | None:
        """What must be equal among the suites of a group. None if this one can be in no group."""
        concurrency = self.worker.plan.concurrency
        if not concurrency.is_batch or concurrency.is_per_sample or concurrency.calls == 1:
            return None
        if self._minds_neighbours() or self._has_own_fixtures() or self._has_users_hooks():
            return None
        if any(sets_shared_state(file.read_bytes()) for file in self._list_modules([self.suite.loaded.path])):
            return None
        return [
            concurrency,
            set(compat.list_definitions(self.suite.fixture_info)),
            set(self.suite.fixtures),
            set(map(repr, self._marks)),
            self._list_packages(),
            self.worker.masker,  # What a thread of no case prints goes with the host's item.
        ]

    @cached_property
    def _marks(self) -> list[pytest.Mark]:
        """Those that a plugin might act on. A skipped row is in no plan, and a tag only selects."""
        idle = {"digline", "skip", "skipif", "xfail", *(tag.name for tag in self.suite.marks.values())}
        nodes = dict.fromkeys(node for item in self._items for node in item.listchain())
        return [mark for node in nodes for mark in node.own_markers if mark.name not in idle]

    def _list_packages(self) -> list[pytest.Package]:
        """Returns those that may set something up: with a fixture of their scope, or in `__init__.py`."""
        packages = [node for node in self._items[0].listchain() if isinstance(node, pytest.Package)]
        if any(fixture.scope == "package" for fixture in compat.list_definitions(self.suite.fixture_info)):
            return packages
        return [package for package in packages if (package.path / "__init__.py").stat().st_size]

    def _minds_neighbours(self) -> bool:
        """Their load would count against a latency budget, and their stray spans against a trace."""
        checks = self.suite.spec.config.list_all_checks()
        return self.suite.loaded.suite.trace or any(check.is_latency_budget for check in checks)

    def _has_own_fixtures(self) -> bool:
        """Tells whether a fixture ends with its file, other than a plugin's that nobody has asked for."""
        needed = {*self.suite.list_target_fixtures(), *self.config.stash[CONFIGURED_FIXTURES]}
        for mark in self._marks:
            if mark.name == "usefixtures":
                needed.update(mark.args)
        for fixture in compat.list_definitions(self.suite.fixture_info):
            is_shared = fixture.scope in ("session", "package")
            if not is_shared and (fixture.argname in needed or not is_from_package(fixture.func)):
                return True
        return False

    def _has_users_hooks(self) -> bool:
        """One may skip the suite or prepare the process for it, and is called only in the suite's turn."""
        for phase in _PHASES:
            hooks = getattr(self._items[0].ihook, f"pytest_runtest_{phase}").get_hookimpls()
            if not all(is_from_package(hook.function) for hook in hooks):
                return True
        return False

    def can_run_in_turn_of(self, host: "_Candidate") -> bool:
        """`sys.path` and `sys.modules` are then those of the host's folder and environment."""
        mine, theirs = self.suite, host.suite
        if mine.loaded.module is None:
            return True
        if mine.compared != theirs.compared:
            return not (self._finds_modules_late or self._shares_modules_with_plugins())
        is_beside = theirs.loaded.module is not None and mine.loaded.path.parent == theirs.loaded.path.parent
        return is_beside or not self._finds_modules_late

    def _list_modules(self, files: Iterable[Path]) -> set[Path]:
        """Returns these files, and the project's modules that they import."""
        reached = self.suite.dependencies.list_loaded(files)
        return {path.resolve() for path in reached if is_users_file(str(path)) and path.is_file()}

    def _shares_modules_with_plugins(self) -> bool:
        """All the environments have one import of what a `conftest.py` holds, and take turns with it."""
        plugins = []
        for plugin in self.config.pluginmanager.get_plugins():
            if isinstance(plugin, ModuleType) and is_users_file(file := vars(plugin).get("__file__") or ""):
                plugins.append(Path(file))
        return not self._list_modules(plugins).isdisjoint(self._list_modules([self.suite.loaded.path]))

    @cached_property
    def _finds_modules_late(self) -> bool:
        """Whether a call may look one of the project's modules up by its name."""
        files = self._list_modules([self.suite.loaded.path])
        own_names = {"", *(part.removesuffix(".py") for file in files for part in file.parts)}
        for file in files:
            try:
                tree = ast.parse(file.read_bytes())
            except (OSError, SyntaxError, ValueError):
                return True
            for node in ast.walk(tree):
                if not _FINDERS_OF_MODULES.isdisjoint(_list_names(node)):
                    return True
                is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                if is_function and any(own_names.intersection(_list_imported(n)) for n in ast.walk(node)):
                    return True
        return False


def _list_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [node.attr]
    return list(_list_imported(node))


def _list_imported(node: ast.AST) -> Iterator[str]:
    """Yields the top-level modules that a statement imports. That of a relative import is empty."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.name.partition(".")[0]
    elif isinstance(node, ast.ImportFrom):
        yield "" if node.level else str(node.module).partition(".")[0]


def form_groups(items: Iterable[pytest.Item], environments: EnvironmentHooks | None) -> None:
    """Sets the `run_group` of each suite that may overlap with others. `items` are in running order."""
    groups: list[list[_Candidate]] = [[]]
    for suite, own in groupby(items, lambda item: item.suite if isinstance(item, RowItem) else None):
        if suite is None:
            groups.append([])
        elif suite.worker and suite.worker.plan.checks_by_case:
            candidate = _Candidate([item for item in own if isinstance(item, RowItem)])
            if groups[-1] and not _may_join(groups[-1], candidate):
                groups.append([])
            groups[-1].append(candidate)
    for group in groups:
        if len(group) > 1:
            for index, host in enumerate(group):
                host.suite.run_group = partial(_run_group, group[index:], environments)


def _may_join(group: Sequence[_Candidate], new: _Candidate) -> bool:
    if group[0].setting is None or group[0].setting != new.setting:
        return False
    threads = sum(member.threads for member in group) + new.threads
    # Each suite keeps its connections open until the whole group has ended.
    return threads <= _MOST_THREADS and fit_to_open_files(threads) >= threads


def _run_group(
    group: Sequence[_Candidate], environments: EnvironmentHooks | None, setup: TargetSetup
) -> None:
    """Runs the first suite, whose fixtures are set up, together with all the others that can run now."""
    host = group[0]
    if environments and environments.has_dependent_fixtures:
        group = [candidate for candidate in group if candidate.suite.compared == host.suite.compared]
    with unnoted():
        # Under a cap, no suite may overtake one that has to wait for its turn.
        choose = takewhile if host.config.stash[OPTIONS].settings.has_spend_limit else filter
        waiting = [other for other in group if other.suite.run_group]
        group = list(choose(lambda other: other.can_run_in_turn_of(host), waiting))
    members = []
    with ExitStack() as stack:
        for candidate in group:
            suite = candidate.suite
            suite.run_group = None
            values = {**setup.fixtures, ENVIRONMENT_FIXTURE: suite.loaded.environment}
            own = replace(setup, fixtures={name: values[name] for name in suite.parameters})
            members.append(Member(candidate.worker, own, suite.dependencies.claim_reads))
            stack.callback(candidate.worker.add_files)
            stack.enter_context(suite.dependencies.overlapping())
        host.worker.run_together(members)
