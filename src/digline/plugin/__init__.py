"""The pytest plugin's entry point.

pytest loads this in every project and in every process, so it only declares options and fixtures, and looks
at file names. The rest is imported, and its hooks registered, when the first suite or baseline is found. That
is why the imports below stand inside functions.

Without xdist one process does everything. With it, each worker collects and runs (steps 1 to 4), while the
controller holds the coordinator and reports (steps 5 and 6). A row's way through a session is:

1. `nodes.py` collects a suite file into items, one for each row.
2. `session.py` plans each suite's run when collection ends.
3. `items.py` runs the case in the item's set-up, asks the gate for the row, and fails if that is red.
4. `item_reports.py` puts the row on pytest's report, which takes it to the process that reports.
5. `reporting.py` hands it to the suite's run. As the session finishes it closes each run, and that is when
   `--digline-promote` writes the reported rows to the baseline.
6. `failures.py` and `reporting.py` write the failures and the summary.
"""

from collections.abc import Generator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from digline._util.hidden_ids import set_hiding
from digline.plugin import compat, hookspecs, options, watching

_DEFAULT_PATTERNS = ("suite.toml", "suite_*.toml", "suite.py", "suite_*.py")


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    compat.stop_rewriting_our_modules(pluginmanager)
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare_options(parser)


def _start_reports(config: pytest.Config, arguments: object) -> None:
    if options.read_report_paths(config, getattr(arguments, "digline_report", None)):
        from digline.plugin.unfinished import UnfinishedReports

        UnfinishedReports.start(config, arguments)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_reports(early_config, early_config.known_args_namespace)
    watching.watch_if_needed(early_config)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    config.stash[options.CONFIGURED_MARKERS] = tuple(config.getini("markers"))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "digline: a row of a suite, or a test with digline_expect; it may call a model."
    )
    _start_reports(config, config.option)  # If a conftest.py has loaded this plugin, it is only now.
    config.stash[options.OPTIONS] = options.read_options(config)
    if config.stash[options.OPTIONS].redact:
        set_hiding(True)
        config.add_cleanup(lambda: set_hiding(False))
    ref = config.option.digline_changed
    if ref is not None:
        from digline.plugin.changes import Changes

        config.pluginmanager.register(Changes(config, ref), "digline-changes")
    if config.option.digline_top_up:
        from digline.plugin.top_up import TopUpHooks

        config.pluginmanager.register(TopUpHooks(), "digline-top-up")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.stash[options.CONFIGURED_FIXTURES] = tuple(session.config.getini("usefixtures"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    from digline.plugin.distributed import ControllerHooks

    config.pluginmanager.register(ControllerHooks(config), "digline-controller")


@pytest.hookimpl(tryfirst=True)
def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> None:
    if _is_named_like_suite(collection_path, config):
        compat.keep_file_from_testmon(config, collection_path)


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(
    file_path: Path, parent: pytest.Collector
) -> Generator[None, Sequence[pytest.Collector], Sequence[pytest.Collector]]:
    collectors = yield
    if file_path.match(".digline/*/baselines/*/*.json") and parent.session.isinitpath(file_path):
        from digline.plugin.nodes import collect_named_baseline

        return [*collectors, *collect_named_baseline(parent, file_path, _is_suite_file)]
    if not _is_suite_file(file_path, parent):
        return collectors
    from digline.plugin.nodes import SuiteFile

    # Another `Module` would import the file a second time, under a name that may clash.
    others = [node for node in collectors if not isinstance(node, pytest.Module)]
    return [*SuiteFile.make_all(parent, file_path), *others]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Adds the baselines that a folder or the session answers for, after its files."""
    report = yield
    if isinstance(collector, pytest.Directory | pytest.Session):
        from digline.plugin.baseline_search import find_covered_baselines

        if baselines := find_covered_baselines(collector, report):
            from digline.plugin.nodes import add_baselines

            add_baselines(collector, report, baselines)
    return report


def _is_named_like_suite(path: Path, config: pytest.Config) -> bool:
    if any(fnmatch(path.name.lower(), pattern) for pattern in _DEFAULT_PATTERNS):
        return True
    return any(path.match(pattern) for pattern in config.stash[options.OPTIONS].files)


def _is_suite_file(path: Path, parent: pytest.Collector) -> bool:
    if not path.name.lower().endswith((".py", ".toml")):
        return False
    if not (_is_named_like_suite(path, parent.config) or parent.session.isinitpath(path)):
        return False
    from digline.load.detect import looks_like_suite
    from digline.store.paths import find_baselines

    return looks_like_suite(path) or any(find_baselines(path))


@pytest.fixture(scope="session")
def digline_env(pytestconfig: pytest.Config) -> str | None:
    """The environment in use: the one chosen or being compared, or else the one that the suites declare."""
    given = pytestconfig.stash[options.OPTIONS]
    if given.compared:
        return pytestconfig.stash.get(options.CURRENT_ENVIRONMENT, given.compared[0])
    chosen = given.env
    declared = pytestconfig.stash.get(options.DECLARED_ENVIRONMENTS, set())
    if chosen is None and len(declared) > 1:
        pytest.fail(
            f"`digline_env` is shared by suites that declare {', '.join(sorted(declared))}. "
            "Pick one with --digline-env, or name `digline_env` as a parameter of each target.",
            pytrace=False,
        )
    return chosen or next(iter(declared), None)


@pytest.fixture(scope="session")
def digline_otlp_endpoint(pytestconfig: pytest.Config) -> Generator[str, None, None]:
    """Where a traced service sends its spans: the value for its `OTEL_EXPORTER_OTLP_ENDPOINT`."""
    try:
        from digline.engine.tracing.receiver import listen
    except ModuleNotFoundError:
        fix = "Run `pip install opentelemetry-sdk opentelemetry-proto genai-prices`."
        pytest.fail(f"`digline_otlp_endpoint` needs the `otel` extra. {fix}", pytrace=False)
    with listen() as url:
        yield url


@pytest.fixture
def digline_expect(request: pytest.FixtureRequest) -> object:
    """Checks an answer: `digline_expect(answer, *checks, input=None, expected=None, context=None)`."""
    return _prepare_expect(request.node)


def _prepare_expect(item: pytest.Item) -> object:
    from digline.plugin.expect import Expect

    return Expect.of(item)


def _asks_for_expect(item: pytest.Item) -> bool:
    return "digline_expect" in getattr(item, "fixturenames", ())


def pytest_itemcollected(item: pytest.Item) -> None:
    if _asks_for_expect(item):
        item.add_marker("digline")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    # Ahead of the test's other fixtures, so that what they raise or print is masked too.
    if _asks_for_expect(item):
        _prepare_expect(item)


@pytest.fixture
def digline_snapshot(request: pytest.FixtureRequest) -> object:
    """A syrupy snapshot of verdicts: `assert verdicts == digline_snapshot`, within each tolerance."""
    if not request.config.pluginmanager.hasplugin("syrupy"):
        pytest.fail("`digline_snapshot` needs syrupy. Run `pip install syrupy`.", pytrace=False)
    from digline.plugin.snapshot import VerdictSnapshots

    return request.getfixturevalue("snapshot").use_extension(VerdictSnapshots)
