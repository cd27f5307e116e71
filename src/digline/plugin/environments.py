"""Under `--digline-compare`, gives each environment its own `digline_env`, and all that is built on it.

These hooks run in each process that runs items, around the set-up and teardown of every item and fixture.

Each environment has its own Module, so pytest ends the fixtures of module scope or less by itself. Wider
ones would outlive the environment. So this notes each fixture that asks for `digline_env`, directly or
through others, by a parameter or by `request.getfixturevalue`. After an environment's last item it ends
those, and undoes what they left in `os.environ`. The project's modules are each environment's own too
(`load/project_modules.py`), so a fixture that uses them is ended likewise. Every other fixture stays set up.
"""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import pytest

from digline._util.files import find_project_root
from digline.load.project_modules import ProjectModules
from digline.plugin import compat
from digline.plugin.collected import ENVIRONMENT_FIXTURE
from digline.plugin.items import RowItem
from digline.plugin.options import CURRENT_ENVIRONMENT, OPTIONS


def find_environment(item: pytest.Item) -> str:
    """Returns the compared environment that an item runs in. Ordinary tests run in the first."""
    if isinstance(item, RowItem) and item.suite.compared:
        return item.suite.compared
    return item.config.stash[OPTIONS].compared[0]


class EnvironmentHooks:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._dependent: dict[pytest.FixtureDef[Any], pytest.FixtureRequest] = {}
        """The fixtures that are set up and depend on the environment, each after those that it uses."""
        self._variables: dict[str, tuple[str | None, str | None]] = {}
        """Each variable that they changed: its value before the first of them, and after the last."""
        root = find_project_root(config.rootpath).resolve()
        self._modules = ProjectModules(root, config.stash[OPTIONS].compared[0])

    def pytest_plugin_registered(self, plugin: object) -> None:
        if isinstance(plugin, ModuleType):
            self._modules.share(plugin)

    @contextmanager
    def loading(self, environment: str | None) -> Iterator[None]:
        """In this block a suite imports the project's modules of its own environment."""
        before = self._modules.environment
        self._modules.switch(environment or before)
        try:
            yield
        finally:
            self._modules.switch(before)

    @property
    def has_dependent_fixtures(self) -> bool:
        """Whether a fixture that is set up now serves only the current environment."""
        return bool(self._dependent)

    def pytest_collection_finish(self) -> None:
        self._modules.note_start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._enter(find_environment(item))

    # Innermost, so that what a fixture prints or raises as it ends goes to the environment that it served.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if nextitem:
                self._enter(find_environment(nextitem))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        get_value = request.getfixturevalue
        function = fixturedef.func
        before = dict(os.environ)
        set_by_others: set[str] = set()

        def get_and_note(argname: str) -> object:
            outer = dict(os.environ)
            try:
                return get_value(argname)
            finally:
                set_by_others.update(_list_changed_variables(outer))
                if any(dependent.argname == argname for dependent in self._dependent):
                    # Put last, so that it is ended before the fixture that it has just asked for.
                    self._dependent.pop(fixturedef, None)
                    self._dependent[fixturedef] = request

        compat.route_fixture_requests(request, get_and_note)
        if fixturedef.argname == ENVIRONMENT_FIXTURE:
            self._dependent[fixturedef] = request
        try:
            return (yield)
        finally:
            if fixturedef.scope in ("session", "package") and self._modules.is_used_by(function):
                self._dependent.setdefault(fixturedef, request)
            if fixturedef in self._dependent:
                for name in _list_changed_variables(before) - set_by_others:
                    original = before.get(name)
                    if name in self._variables:
                        original, _ = self._variables[name]
                    self._variables[name] = original, os.environ.get(name)

    def pytest_fixture_post_finalizer(self, fixturedef: "pytest.FixtureDef[Any]") -> None:
        self._dependent.pop(fixturedef, None)

    def _enter(self, environment: str) -> None:
        """On a change of environment, ends the dependent fixtures, last first, and restores `os.environ`."""
        if self._config.stash.get(CURRENT_ENVIRONMENT, None) == environment:
            return
        self._config.stash[CURRENT_ENVIRONMENT] = environment
        with ExitStack() as stack:
            stack.callback(self._modules.switch, environment)
            stack.callback(self._restore_variables)
            for fixture, request in self._dependent.items():
                stack.callback(compat.end_fixture, fixture, request)

    def _restore_variables(self) -> None:
        while self._variables:
            name, (original, left) = self._variables.popitem()
            if os.environ.get(name) != left:
                continue  # The fixture has cleaned up after itself.
            if original is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = original


def _list_changed_variables(before: Mapping[str, str]) -> set[str]:
    return {name for name, _ in before.items() ^ os.environ.items()}
