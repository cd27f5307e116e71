"""Every private or undocumented name of pytest and its plugins that digline uses, each with its reason.

When a new version of one of them breaks the plugin, look here first. Projects with no suite import this too,
so it imports nothing of ours.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn, Self

import pytest
from _pytest import debugging, python
from _pytest.config.findpaths import locate_config
from _pytest.junitxml import xml_key
from _pytest.mark import ParameterSet
from _pytest.runner import runtestprotocol
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

FixtureDefinitions = Mapping[str, "pytest.FixtureDef[Any]"]

_ANYIO_PLUGIN = "anyio.pytest_plugin"

# Configuration


def read_configuration(folder: Path) -> dict[str, Any]:
    """Returns the settings that pytest would find from a folder, and runs no plugin. Raises `ValueError`."""
    try:
        settings = locate_config(folder, [folder])[2]
    except (pytest.UsageError, pytest.fail.Exception) as error:
        raise ValueError(str(error)) from None
    # pytest 9 wraps each value.
    return {key: getattr(setting, "value", setting) for key, setting in settings.items()}


# Collection


def stop_rewriting_our_modules(manager: pytest.PytestPluginManager) -> None:
    """pytest rewrites the asserts of a plugin's whole package: seconds, where bytecode is not cached."""
    getattr(manager.rewrite_hook, "_must_rewrite", set()).discard("digline")


class CustomModule(pytest.Module):
    """A `Module` that says for itself which module object it stands for."""

    def load_module(self) -> ModuleType:
        raise NotImplementedError

    def _getobj(self) -> ModuleType:
        return self.load_module()

    @cached_property
    def file_id(self) -> str:
        """What its children's node ids start with.

        Several modules of one file need ids of their own, since pytest 8 scopes a file's fixtures by id.
        """
        return self.nodeid.partition("::")[0]


class CustomClass(pytest.Class):
    """A `Class` that says for itself which class it stands for."""

    def make_class(self) -> type:
        raise NotImplementedError

    def _getobj(self) -> type:
        return self.make_class()


class CustomFunction(pytest.Function):
    """A `Function` that sets up its fixtures only when asked, and is cheap to make by the thousand."""

    @classmethod
    def with_fixtures(cls, parent: pytest.Collector, name: str, function: object, fixture_info: Any) -> Self:
        """Every row of a suite needs the same fixtures, so they are looked up once and shared."""
        return cls.from_parent(parent, name=name, callobj=function, fixtureinfo=fixture_info)

    def set_up_fixtures(self, varied: "Sequence[pytest.FixtureDef[Any]]") -> Mapping[str, object]:
        """Returns the value of each fixture. Those that are `varied` get their first parameter."""
        if varied:
            spec_class = vars(python).get("CallSpec") or vars(python)["CallSpec2"]
            # Removed again below: IDEs take an item with a `callspec` for a parametrized Python function.
            self.callspec = spec_class(
                params={fixture.argname: read_first_param(fixture)[0] for fixture in varied},
                indices={fixture.argname: 0 for fixture in varied},
                _arg2scope={fixture.argname: fixture._scope for fixture in varied},
            )
        try:
            pytest.Function.setup(self)
        finally:
            vars(self).pop("callspec", None)
        return self.funcargs

    def _traceback_filter(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:
        # pytest would look up each frame's file on the disk, although it shows none of such a failure.
        if isinstance(excinfo.value, pytest.fail.Exception) and not excinfo.value.pytrace:
            return excinfo.traceback[-1:]
        return super()._traceback_filter(excinfo)

    def list_used_definitions(self) -> "list[pytest.FixtureDef[Any]]":
        """Returns the definitions of its fixtures, with those asked for through `getfixturevalue`."""
        return [*list_definitions(self._fixtureinfo), *self._request._fixture_defs.values()]

    def list_used_fixtures(self) -> list[str]:
        """Returns the names of its fixtures, with those asked for through `request.getfixturevalue`."""
        return self._request.fixturenames


class PlainIdItem(pytest.Item):
    """pytest 9 builds an id that, for a name with brackets, never equals the one that --lf reads back."""

    def __init__(self, name: str, parent: pytest.Collector, **arguments: Any) -> None:
        prefix = parent.file_id if isinstance(parent, CustomModule) else parent.nodeid
        super().__init__(name, parent, **{**arguments, "nodeid": f"{prefix}::{name}"})


def look_up_fixtures(parent: pytest.Collector, names: Sequence[str]) -> tuple[Any, FixtureDefinitions]:
    """Returns pytest's record of the fixtures of a test that asks for these, and their definitions.

    Scopes decide whether cases may overlap, and that must be known before any set-up.
    """

    def target() -> None:
        """Stands for the real target, whose first parameter is no fixture."""

    function = pytest.mark.usefixtures(*names)(target) if names else target
    info = pytest.Function.from_parent(parent, name="target", callobj=function)._fixtureinfo
    return info, {name: definitions[-1] for name, definitions in info.name2fixturedefs.items()}


def list_definitions(info: Any) -> "Iterator[pytest.FixtureDef[Any]]":
    """Yields the definitions in such a record that get set up: an overridden one only if it is asked for."""
    for name, definitions in info.name2fixturedefs.items():
        for fixture in reversed(definitions):
            yield fixture
            if name not in fixture.argnames:
                break


def list_parametrized(info: Any) -> "list[pytest.FixtureDef[Any]]":
    """Returns, for each name in such a record, the closest definition that has `params`."""
    closest: dict[str, pytest.FixtureDef[Any]] = {}
    for fixture in list_definitions(info):
        if fixture.params is not None:
            closest.setdefault(fixture.argname, fixture)
    return list(closest.values())


def read_first_param(fixture: "pytest.FixtureDef[Any]") -> tuple[object, list[pytest.Mark]]:
    """Returns the value and the marks of the first of a fixture's `params`, which may be a `pytest.param`."""
    first = ParameterSet.extract_from((fixture.params or ())[0], force_tuple=True)
    marks = [mark if isinstance(mark, pytest.Mark) else mark.mark for mark in first.marks]
    return first.values[0], marks


def had_collection_error(config: pytest.Config) -> bool:
    """Under xdist, only the terminal reporter hears of these."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    return bool(terminal and any(report.when == "collect" for report in terminal.stats.get("error", ())))


# Running


def will_not_run(item: pytest.Item) -> bool:
    """Tells whether a mark will skip an item. A batch calls ahead of pytest, so it must know now."""
    try:
        if evaluate_skip_marks(item):
            return True
        expected = evaluate_xfail_marks(item)
    except (Exception, pytest.fail.Exception):
        return True  # A broken mark: pytest reports it when the item's turn comes.
    return bool(expected and not expected.run and not item.config.option.runxfail)


def run_unreported(hidden: pytest.Item, before: pytest.Item) -> list[pytest.TestReport]:
    """Sets an item up and tears it down unreported, so that a visit to a case gets real fixtures."""
    hidden.session._setupstate.teardown_exact(hidden)
    return runtestprotocol(hidden, log=False, nextitem=before)


def continue_cassette(cassette: Any, earlier: Any) -> None:
    """Has a VCR.py cassette go on where an earlier one of the same file stopped, as if the two were one."""
    vars(cassette).update(vars(earlier))
    # `--record-mode=rewrite` has just removed the file again.
    cassette.dirty = bool(cassette.data) and not cassette.rewound


def fail_fixture(fixture: "pytest.FixtureDef[Any]", request: Any, message: str) -> NoReturn:
    """Fails a fixture's set-up, and has pytest remember that as it does the fixture's own exceptions."""
    error = pytest.fail.Exception(message, pytrace=False)
    fixture.cached_result = (None, fixture.cache_key(request), (error, None))
    raise error from None


def route_fixture_requests(request: Any, get_value: Callable[[str], object]) -> None:
    """Has a fixture that is about to be set up get every other fixture through `get_value`.

    No hook tells of one that it asks for with `request.getfixturevalue` and that is already set up.
    """
    request.getfixturevalue = get_value


def end_fixture(fixture: "pytest.FixtureDef[Any]", request: Any) -> None:
    """Tears a fixture down before its scope ends, as pytest does when its parameter changes."""
    fixture.finish(request)


def tear_down_all(session: pytest.Session) -> None:
    """Ends the fixtures that an interruption left, as pytest is about to."""
    session._setupstate.teardown_exact(None)


def is_stopping_early(session: pytest.Session) -> bool:
    return bool(session.shouldfail or session.shouldstop)


def get_log_handlers(config: pytest.Config) -> list[logging.Handler]:
    """Returns the handlers that would give every thread's records to the item that hosts a batch."""
    plugin = config.pluginmanager.get_plugin("logging-plugin")
    return [plugin.report_handler] if plugin else []


# Debugging


def take_over_post_mortem(config: pytest.Config) -> Callable[[Any, Any, Any], None] | None:
    """Stops `--pdb` from opening at every failure, and returns the hook that opens it. None without it."""
    plugin = config.pluginmanager.unregister(name="pdbinvoke")
    if plugin is None:
        return None
    rest = ModuleType("pdbinvoke")
    vars(rest)["pytest_internalerror"] = plugin.pytest_internalerror
    config.pluginmanager.register(rest, "pdbinvoke")
    return partial(plugin.pytest_exception_interact)


def make_debugger(purpose: str) -> Any:
    """Returns the debugger that `--pdbcls` names, with capturing turned off for it."""
    return debugging.pytestPDB._init_pdb(purpose)  # type: ignore[no-untyped-call]


def set_capturing(config: pytest.Config, is_on: bool) -> None:
    """Turns the capture of output and of standard input on or off, as pytest does around a debugger."""
    manager = config.pluginmanager.get_plugin("capturemanager")
    if manager is None:
        return
    if is_on:
        manager.resume()
    else:
        manager.suspend(in_=True)


# Reports


def get_xfail_reason(report: pytest.TestReport) -> str | None:
    """Returns None unless the report is of an expected failure."""
    reason: str | None = getattr(report, "wasxfail", None)
    return None if reason is None else reason.removeprefix("reason: ")


def undo_xfail(report: pytest.TestReport) -> None:
    """Turns an expected failure back into a failure."""
    if hasattr(report, "wasxfail"):
        del report.wasxfail
        report.outcome = "failed"


def set_crash_line(report: pytest.TestReport, path: Path, line: int, message: str) -> bool:
    """Sets what the short summary, JUnit and IDEs show of a failure. False if the report has no such line."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.path = str(path)
        crash.lineno = line
        crash.message = message
    return crash is not None


def get_crash_line(report: pytest.TestReport) -> str | None:
    """Returns what the short summary shows of a failure, if the report has such a line."""
    crash = getattr(report.longrepr, "reprcrash", None)
    return crash.message if crash else None


def _find_message_entry(report: pytest.TestReport) -> Any:
    """Returns the traceback entry that holds the text of a `pytest.fail(..., pytrace=False)`, if any."""
    entries = getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", None)
    if entries and entries[-1].style == "value":
        return entries[-1]
    return None


def get_failure_message(report: pytest.TestReport) -> str | None:
    entry = _find_message_entry(report)
    return "\n".join(entry.lines) if entry else None


@contextmanager
def swap_failure_message(
    report: pytest.TestReport, message: str | None, sections: list[tuple[str, str]]
) -> Iterator[None]:
    """Has a report print another message and captured output for a while. What hooks added to it stays."""
    entry = _find_message_entry(report)
    if entry is None:
        yield
        return
    original = entry.lines, report.sections
    entry.lines = message.split("\n") if message else []
    report.sections = sections
    try:
        yield
    finally:
        entry.lines, report.sections = original


def index_teardown_reports(terminal: pytest.TerminalReporter) -> None:
    """Replaces the search through all reports that pytest makes for the teardown of each failure."""
    index: dict[object, list[pytest.TestReport]] = {}
    for report in terminal.getreports(""):  # type: ignore[no-untyped-call,unused-ignore]
        if report.when == "teardown":
            # Newer versions of pytest ask by `id`, and older ones by `nodeid`.
            index.setdefault(getattr(report, "id", report.nodeid), []).append(report)
    vars(terminal)["_get_teardown_reports"] = lambda node: index.get(node, [])


def share_terminal(writer: Any, write: Callable[[str], None]) -> Callable[[str], None]:
    """Returns a function by which another thread can `write` whole lines between pytest's own.

    pytest builds a line over the time that its tests take. One that is interrupted is written again before
    pytest goes on with it, so that the log holds it whole.
    """
    lock = threading.RLock()
    original = writer.write
    is_interrupted = False

    def write_for_pytest(text: str, *, flush: bool = False, **markup: bool) -> None:
        nonlocal is_interrupted
        with lock:
            if is_interrupted:
                is_interrupted = False
                unfinished = writer._current_line
                writer._current_line = ""
                original(unfinished)
            # A line's end that stayed in the buffer would come out after the other thread's lines.
            original(text, flush=True, **markup)

    def interrupt(lines: str) -> None:
        nonlocal is_interrupted
        with lock:
            if writer._current_line and not is_interrupted:
                lines = f"\n{lines}"
            write(lines)
            is_interrupted = True

    writer.write = write_for_pytest
    return interrupt


def was_shown_by_debugger(report: pytest.TestReport) -> bool:
    return hasattr(report, "_pdbshown")


def add_junit_property(config: pytest.Config, name: str, value: object) -> None:
    """Adds a property to the test suite. The public way, a fixture, does nothing under xdist."""
    if junit := config.stash.get(xml_key, None):
        junit.add_global_property(name, value)


# xdist


def open_worker_channel(node: Any, receive: Callable[[Any, Any], None]) -> None:
    """On the controller: opens an execnet channel to a worker. `receive` gets it and each message."""
    channel = node.gateway.newchannel()
    channel.setcallback(partial(receive, channel))
    node.workerinput["digline_channel"] = channel


def is_xdist_worker(config: pytest.Config) -> bool:
    return "digline_channel" in getattr(config, "workerinput", {})


def get_controller_channel(config: Any) -> Any:
    """On a worker: returns its end of the channel to the controller."""
    return config.workerinput["digline_channel"]


def get_process_name(config: Any) -> str:
    """Returns the name under which this process leases cases. A worker's is that of `get_worker_name`."""
    return config.workerinput["workerid"] if is_xdist_worker(config) else "main"


def set_worker_input(node: Any, key: str, value: object) -> None:
    """On the controller: gives plain data to a worker that is about to start."""
    node.workerinput[key] = value


def get_worker_input(config: pytest.Config, key: str) -> Any:
    """On a worker: returns what the controller gave it under this key. None in any other process."""
    return getattr(config, "workerinput", {}).get(key)


def get_worker_name(node: Any) -> str:
    """On the controller: returns a worker's name, such as `gw0`."""
    return str(node.gateway.id)


# pytest-asyncio and anyio, neither of which says on which loop it runs a fixture


class FixtureRunner(NamedTuple):
    """What runs an async fixture."""

    loop: Any
    """An asyncio loop, or None for trio."""
    label: str
    ends_with_case: bool
    """The next case gets another loop, unless a wider fixture keeps this one."""
    is_pytest_asyncio: bool = False
    read_variables: Callable[[], Mapping[ContextVar[Any], Any]] = dict
    """Gives the context variables of fixtures, where the plugin does not copy them to pytest's thread."""


def has_pytest_asyncio(config: pytest.Config) -> bool:
    return _is_loaded(config, "pytest_asyncio.plugin")


def has_anyio(config: pytest.Config) -> bool:
    return _is_loaded(config, _ANYIO_PLUGIN)


def _is_loaded(config: pytest.Config, module: str) -> bool:
    # By module, since a plugin's name depends on how it was loaded.
    return module in sys.modules and config.pluginmanager.is_registered(sys.modules[module])


def is_asyncio_fixture(config: pytest.Config, fixture: "pytest.FixtureDef[Any]") -> bool:
    """Tells whether pytest-asyncio will run an async fixture."""
    if not has_pytest_asyncio(config):
        return False
    mode = config.getoption("asyncio_mode") or config.getini("asyncio_mode")
    return mode == "auto" or hasattr(fixture.func, "_force_asyncio_fixture")


def find_fixture_runner(fixture: "pytest.FixtureDef[Any]", request: Any) -> FixtureRunner | None:
    """Inside `pytest_fixture_setup`, once the fixture has its value: returns what ran it, if either did."""
    if scope := getattr(fixture.func, "_loop_scope", None):
        name = f"_{scope}_scoped_runner"
        if name not in request.fixturenames:
            return None
        loop = request.getfixturevalue(name).get_loop()
        ends_with_case = scope in ("function", "class")
        return FixtureRunner(loop, f"the {scope} loop", ends_with_case, is_pytest_asyncio=True)
    if getattr(fixture.func, "__module__", None) != _ANYIO_PLUGIN:
        return None
    runner = getattr(sys.modules[_ANYIO_PLUGIN], "_current_runner", None)
    if runner is None:
        return None
    if not fixture.func.__qualname__.startswith("pytest_fixture_setup."):
        return None  # One of anyio's own fixtures.

    async def read_context() -> object:
        return copy_context()

    loop = runner.get_loop() if hasattr(runner, "get_loop") else None
    read_variables = partial(runner.run_fixture, read_context, {})
    return FixtureRunner(loop, "anyio's loop", fixture.scope == "function", read_variables=read_variables)


# pytest-testmon, which has no hook or mark by which a test could ask never to be deselected


def keep_file_from_testmon(config: pytest.Config, path: Path) -> None:
    """Has a file collected although testmon takes all its tests to be unaffected."""
    if selector := config.pluginmanager.get_plugin("TestmonSelect"):
        with suppress(ValueError):  # It is on another drive.
            name = Path(os.path.relpath(path, config.rootpath)).as_posix()
            selector.deselected_files = set(selector.deselected_files) - {name}


def keep_items_from_testmon(config: pytest.Config, items: Iterable[pytest.Item]) -> None:
    if selector := config.pluginmanager.get_plugin("TestmonSelect"):
        ids = {item.nodeid for item in items}
        selector.deselected_tests = set(selector.deselected_tests) - ids
        # Later versions also deselect by file.
        for file in {nodeid.partition("::")[0] for nodeid in ids}:
            getattr(selector, "unlisted_files", set()).discard(file)
            getattr(selector, "checked_files", {}).pop(file, None)


# syrupy


def write_snapshots_as_text(extension: Any) -> None:
    """A single-file extension otherwise takes bytes."""
    from syrupy.extensions.single_file import WriteMode

    extension._write_mode = WriteMode.TEXT
