"""Finds the event loop of a case's async fixtures, so that an `async` target can run on it.

pytest-asyncio and anyio each set a fixture up on a loop of their choosing. That loop is noted as any async
fixture is set up, since a suite may later get the fixture from pytest's cache. Among several loops,
that of the fixture closest to the target is chosen.
"""

import inspect
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

import pytest

from digline.calls.deadline import Awaiter, DeadlineExceeded
from digline.core.calls import CallError
from digline.core.wording import join_names
from digline.engine.ask import TargetSetup
from digline.engine.debugging import describe_failure
from digline.plugin import compat
from digline.plugin.collected import CollectedSuite

ANYIO_BACKEND = "anyio_backend"

_PLUGIN_NAME = "digline-loops"
_NOT_ASKED_FOR = (
    "It ran on digline's own loop. If it needs the loop of {}, make that a parameter of the target."
)


@dataclass(frozen=True, slots=True)
class _AsyncFixture:
    name: str
    runner: compat.FixtureRunner
    gave_data: bool
    """Its value is plain data, such as a token."""


class LoopHooks:
    """Keeps the loop of each async fixture that is set up and not yet torn down."""

    def __init__(self) -> None:
        self._alive: dict[pytest.FixtureDef[Any], _AsyncFixture] = {}
        self._used: dict[CollectedSuite, set[pytest.FixtureDef[Any]]] = {}
        self._in_row = False

    @classmethod
    def register(cls, config: pytest.Config) -> None:
        config.pluginmanager.register(cls(), _PLUGIN_NAME)

    @classmethod
    def of(cls, config: pytest.Config) -> "LoopHooks":
        hooks: LoopHooks | None = config.pluginmanager.get_plugin(_PLUGIN_NAME)
        assert hooks, "it is registered when the first suite is found"
        return hooks

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._in_row = isinstance(item, compat.CustomFunction)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_fixture_setup(
        self, fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """Runs inside the plugins' wrappers, which have replaced the function of a fixture that they run."""
        try:
            value = yield
        except (pytest.fail.Exception, pytest.PytestWarning):
            self._refuse_if_unclaimed(fixturedef, request)
            raise
        if inspect.iscoroutine(value) or inspect.isasyncgen(value):  # pytest 8 only warns.
            self._refuse_if_unclaimed(fixturedef, request)
        if runner := compat.find_fixture_runner(fixturedef, request):
            self._alive[fixturedef] = _AsyncFixture(fixturedef.argname, runner, _is_data(value))
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: "pytest.FixtureDef[Any]") -> None:
        self._alive.pop(fixturedef, None)

    def _refuse_if_unclaimed(self, fixture: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest) -> None:
        if not (self._in_row and _is_async(fixture)):
            return
        if compat.has_pytest_asyncio(request.config):
            fix = "Declare it with `@pytest_asyncio.fixture`, or set `asyncio_mode = auto`"
        elif compat.has_anyio(request.config):
            fix = f'Add `pytestmark = pytest.mark.usefixtures("{ANYIO_BACKEND}")` to the suite file'
        else:
            fix = "Install or enable anyio, or pytest-asyncio with `asyncio_mode = auto`"
        message = f"the fixture `{fixture.argname}` is `async`, and no plugin runs it. {fix}."
        compat.fail_fixture(fixture, request, message)

    def add_loop(self, setup: TargetSetup, item: compat.CustomFunction, suite: CollectedSuite) -> TargetSetup:
        """Returns the set-up with the loop of the item's async fixtures, if it has any."""
        # Only the first item sees what a cached fixture asked for with `getfixturevalue`.
        used = self._used.setdefault(suite, set())
        used.update(item.list_used_definitions())
        alive = {each: fixture for each, fixture in self._alive.items() if each in used}
        if not alive:
            return setup
        from digline.calls.loops import HostLoop

        # One that has returned plain data, or is a plain function, gives way to those that may hold on.
        holding = [fixture for each, fixture in alive.items() if _may_hold_loop(each, fixture)]
        fixtures, reached = holding or list(alive.values()), suite.list_target_fixtures()
        fixtures.sort(key=lambda each: reached.index(each.name) if each.name in reached else len(reached))
        runner = fixtures[0].runner
        if runner.loop is not None:
            assert suite.worker
            loop = HostLoop(runner.loop, suite.worker.timeout, runner.read_variables())
            # A client made at import cannot move to a new loop for each case, so that takes asking for.
            is_asked_for = any(each.name in reached or each.name not in suite.definitions for each in holding)
            if not is_asked_for and all(each.runner.ends_with_case for each in alive.values()):
                hint = _NOT_ASKED_FOR.format(join_names([each.name for each in holding]))
                awaiter = partial(_await_with_hint, setup.awaiter, hint) if holding else setup.awaiter
                return replace(setup, awaiter=awaiter, loop=loop)
            setup = replace(setup, awaiter=loop.wait_for, loop=loop)
        if runner.loop is None or any(each.runner.loop is not runner.loop for each in fixtures):
            # The target may never touch what lives on another loop, so only a failure brings this up.
            return replace(setup, awaiter=partial(_await_with_hint, setup.awaiter, _explain_loops(fixtures)))
        return setup


def needs_anyio(config: pytest.Config, fixtures: "Iterable[pytest.FixtureDef[Any]]") -> bool:
    """Tells whether any of these fixtures is left for anyio to run, which it does only beside its backend."""
    unclaimed = (each for each in fixtures if _is_async(each) and not compat.is_asyncio_fixture(config, each))
    return compat.has_anyio(config) and any(unclaimed)


def _is_async(fixture: "pytest.FixtureDef[Any]") -> bool:
    return inspect.iscoroutinefunction(fixture.func) or inspect.isasyncgenfunction(fixture.func)


def _may_hold_loop(definition: "pytest.FixtureDef[Any]", fixture: _AsyncFixture) -> bool:
    return inspect.isasyncgenfunction(definition.func) or (_is_async(definition) and not fixture.gave_data)


def _is_data(value: object, depth: int = 8) -> bool:
    """`None` alone is not data: a fixture that returns nothing has kept its work somewhere else."""
    if isinstance(value, dict | list | tuple) and type(value) in (dict, list, tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and all(each is None or _is_data(each, depth - 1) for each in parts)
    return issubclass(type(value), str | bytes | int | float | PurePath)


def _explain_loops(fixtures: list[_AsyncFixture]) -> str:
    if on_trio := [each.name for each in fixtures if each.runner.loop is None]:
        return (
            f"An `async` target runs on asyncio, but anyio runs {join_names(on_trio)} on trio. "
            f'Give the suite an `{ANYIO_BACKEND}` fixture that returns "asyncio".'
        )
    places = ", ".join(f"`{each.name}` on {each.runner.label}" for each in fixtures)
    if all(each.runner.is_pytest_asyncio for each in fixtures):
        fix = "Give them one `loop_scope`, or set `asyncio_default_fixture_loop_scope = session`"
    else:
        fix = "Have one plugin run them all: declare each with `@pytest_asyncio.fixture`, or none"
    return f"It ran on {fixtures[0].runner.label}, but its async fixtures are on several: {places}. {fix}."


def _await_with_hint(awaiter: Awaiter, hint: str, value: object, seconds: float) -> object:
    try:
        return awaiter(value, seconds)
    except CallError:
        raise
    except (Exception, DeadlineExceeded) as error:
        raise CallError(f"{describe_failure('the target', error, seconds)}\n{hint}") from error
