"""Works out what the selected rows of a suite need: which checks on which cases, and how many at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from digline._util.files import digest_file
from digline.calls.limiter import MOST_CALLS
from digline.calls.pool import fit_to_open_files
from digline.checks.repeated import count_runs
from digline.core.base import is_built_in
from digline.core.wording import join_names
from digline.engine.settings import Settings
from digline.gate.gate import Gate, GateMode
from digline.gate.spec import BASELINE_ROW, CheckSpec, GateConfig, SuiteSpec
from digline.run.case import RUN, count_calls
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget, is_async

_RAISE_IT = "set `concurrency` on the suite or pass --digline-concurrency=auto"

RowNames = Mapping[str, Sequence[str]]
"""Names of rows, by case id. The rows of the whole run are under `RUN`."""


@dataclass(frozen=True, slots=True)
class Concurrency:
    calls: int
    """The most calls in flight in one process."""
    is_batch: bool
    """Cases overlap inside one set-up of the fixtures, and do not each have their own."""
    why_serial: str | None = None
    """Why cases do not overlap, when nobody asked for that, and how to change it."""
    is_auto: bool = False
    """Each endpoint has a lower limit of its own, which is found as the calls go."""
    is_per_case: bool = False
    """Each case has fixtures that it may share with no other."""
    is_per_sample: bool = False
    """No two samples of a case share a set-up of the fixtures, even where cases do."""


@dataclass(frozen=True, slots=True)
class CaseFixtures:
    """What is set up anew for each case of a suite."""

    taken: tuple[str, ...] = ()
    """The fixtures that the target takes."""
    autouse: tuple[str, ...] = ()
    """The fixtures that the target does not take, which cases may share if the user says so."""
    cassette: bool = False
    """A recording of the case's HTTP calls, which serves one call at a time in the whole process."""
    has_function_scope: bool = False
    """One of them lasts for a single test, so no two samples may share it."""


@dataclass(slots=True)
class RunPlan:
    """One suite in one environment, and what the selected rows need of it."""

    path: str
    """The suite file, from the root directory, which is the same on every worker."""
    nodeid: str
    """What the caller calls that file."""
    spec: SuiteSpec
    checks_by_case: Mapping[str, tuple[str, ...]]
    """The keys of the checks to run on each case, in running order."""
    mode: GateMode
    expected_rows: int
    """How many rows will be reported, unless the run is cut short."""
    whole: bool
    """Every row is selected."""
    concurrency: Concurrency
    turns: Mapping[str, tuple[int, int]]
    """The `count_calls` of each case that is a conversation."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """From a worker in another process: a digest of each of the suite's files."""
    quoting_warnings: tuple[str, ...] = ()
    """Warnings that quote a cases file, for the terminal. The spec has each of them without the quotation."""
    first_params: tuple[str, ...] = ()
    """The fixtures with `params`, of which only the first is used."""
    why_run: str | None = None
    """Why `--digline-changed` does not skip it."""

    def list_checks(self, case: str) -> list[CheckSpec]:
        """Returns the checks to run on a case, in the order of its rows."""
        needed = self.checks_by_case[case]
        return [check for check in self.spec.config.checks_of(case) if check.key in needed]


def choose_concurrency(
    loaded: LoadedSuite, settings: Settings, fixtures: CaseFixtures | None = None
) -> Concurrency:
    """Decides how far a suite's cases may overlap, and what may share a set-up of its fixtures."""
    fixtures = fixtures or CaseFixtures()
    concurrency = _choose_overlap(loaded, settings, fixtures)
    concurrency = replace(concurrency, calls=fit_to_open_files(concurrency.calls))
    if concurrency.is_batch:
        return replace(concurrency, is_per_sample=fixtures.has_function_scope)
    if not (fixtures.taken or fixtures.autouse or fixtures.cassette):
        return concurrency
    return replace(concurrency, is_per_case=True, is_per_sample=fixtures.has_function_scope)


def _choose_overlap(loaded: LoadedSuite, settings: Settings, fixtures: CaseFixtures) -> Concurrency:
    chosen = settings.concurrency or loaded.suite.concurrency
    may_overlap = bool(chosen) or isinstance(loaded.target, BuiltInTarget) or is_async(loaded.target)
    is_auto = chosen == "auto"
    calls = MOST_CALLS if chosen == "auto" else chosen
    if flag := settings.debugging_flag:
        return _one_at_a_time(f"{flag} is given, which also lifts the suite's `timeout`")
    if chosen == 1:
        return Concurrency(1, is_batch=False)
    if fixtures.cassette:
        why = "the fixture `vcr` gives each its own cassette"
        return _one_at_a_time(f"{why}. To overlap them, use pytest-xdist or --disable-recording")
    if fixtures.taken:
        why = (
            f"the target takes {_name_fixtures(fixtures.taken)}, set up for each case. "
            'To overlap cases, take only fixtures with `scope="module"` or wider'
        )
        if not chosen and (fixtures.autouse or not may_overlap):
            why += f", and {_RAISE_IT}"
        return Concurrency(calls or 1, is_batch=False, why_serial=why, is_auto=is_auto)
    if not chosen and fixtures.autouse:
        why = f"each case has its own set-up of {_name_fixtures(fixtures.autouse)}"
        return _one_at_a_time(f"{why}. If cases may share one, {_RAISE_IT}")
    if not may_overlap:
        return _one_at_a_time(f"a plain function may not be thread-safe. If this target is, {_RAISE_IT}")
    if isinstance(chosen, int):
        return Concurrency(chosen, is_batch=True)
    return Concurrency(MOST_CALLS, is_batch=True, is_auto=True)


def count_custom_runs(check: CheckSpec) -> int:
    """Returns how often, on one answer, a check runs code that may call a model unseen."""
    assert check.implementation is not None
    return count_runs(check.implementation, lambda leaf: not is_built_in(leaf))


def _one_at_a_time(why: str) -> Concurrency:
    return Concurrency(1, is_batch=False, why_serial=why)


def _name_fixtures(names: Sequence[str]) -> str:
    noun = "fixtures" if len(names) > 1 else "fixture"
    return f"the {noun} {join_names(names)}"


def plan_run(
    loaded: LoadedSuite,
    spec: SuiteSpec,
    settings: Settings,
    selected: RowNames,
    concurrency: Concurrency,
    *,
    path: str,
    nodeid: str = "",
    skipped_rows: int = 0,
) -> RunPlan:
    """Plans the selected rows. `skipped_rows` counts those that the caller reports without running them."""
    accepts_suite_changes = settings.promote and BASELINE_ROW in selected.get(RUN, ())
    # In a top-up, the rows under `@run` test only what the others ask for.
    needy = {**selected, RUN: []} if settings.top_up else selected
    return RunPlan(
        path,
        nodeid,
        spec,
        checks_by_case=_find_needs(spec.config, needy),
        mode=GateMode(settings.strict, settings.promote, accepts_suite_changes, settings.top_up),
        expected_rows=sum(map(len, selected.values())) + skipped_rows,
        whole=_is_whole(spec.config, selected),
        concurrency=concurrency,
        turns={case.id: count_calls(case) for case in loaded.suite.cases if case.is_conversation},
        quoting_warnings=tuple(warning.message for warning in loaded.warnings if warning.redacted),
    )


def _is_whole(config: GateConfig, selected: RowNames) -> bool:
    for case_id, case in config.cases.items():
        if not case.suspended and len(selected.get(case_id, ())) != len(config.checks_of(case_id)):
            return False
    return len(selected.get(RUN, ())) == len(Gate(config).run_rows)


def _find_needs(config: GateConfig, selected: RowNames) -> dict[str, tuple[str, ...]]:
    """Returns the keys of the checks to run on each case: for its own rows, and for the run-wide ones."""
    needs: dict[str, list[str]] = {}
    for case, names in selected.items():
        if case != RUN and not config.cases[case].suspended:
            needs[case] = [check.key for check in config.checks_of(case) if check.row_name in names]
    run_rows = Gate(config).run_rows
    for name in selected.get(RUN, ()):
        for case, checks in run_rows[name].inputs().items():
            needs.setdefault(case, []).extend(check.key for check in checks)
    return {case: tuple(dict.fromkeys(keys)) for case, keys in needs.items()}


def digest_sources(loaded: LoadedSuite) -> dict[str, str]:
    """Returns a digest of each file that the suite is known to be made of, by path from its folder."""
    digests = {}
    for name in (loaded.path.name, *loaded.cases_files, *loaded.artifacts):
        if file_digest := digest_file(loaded.path.parent / name):
            digests[name] = file_digest
    return digests
