"""Runs a suite file through the engine and the real store, with no pytest session."""

from digline.engine.ask import TargetSetup
from digline.engine.coordinator import Coordinator
from digline.engine.plan import choose_concurrency, plan_run
from digline.engine.settings import Settings
from digline.engine.worker import SuiteWorker, WorkerContext
from digline.gate.build_spec import build_spec
from digline.gate.gate import Gate
from digline.run.case import RUN


def run_in(coordinator, loaded, *, only=None, set_up=TargetSetup, stop_after=None, take_files=lambda: None):
    """Runs and reports the rows whose `case::name` passes `only`. Stops dead after `stop_after` cases."""
    spec, settings = build_spec(loaded), coordinator.settings
    names = {case: [check.row_name for check in spec.config.checks_of(case)] for case in spec.config.cases}
    names[RUN] = list(Gate(spec.config).run_rows)
    if only:
        names = {case: kept for case in names if (kept := [n for n in names[case] if only(f"{case}::{n}")])}
    concurrency = choose_concurrency(loaded, settings)
    plan = plan_run(loaded, spec, settings, names, concurrency, path=loaded.path.name)
    worker = SuiteWorker(WorkerContext(settings, coordinator), loaded, plan, take_files=take_files)
    run = coordinator.runs[worker.handle.index]
    for case in list(plan.checks_by_case)[:stop_after]:
        worker.ensure_result(case, set_up)
    if stop_after is not None:
        return
    for case in names.keys() - {RUN}:
        run.report(worker.gate.case_rows(case, worker.results, names[case]))
    run.report(worker.gate.run_row(name, worker.results) for name in names.get(RUN, ()))


def run_suite(loaded, *, only=None, set_up=TargetSetup, **settings):
    """One session of one suite. Returns its `FinishedRun`."""
    coordinator = Coordinator(Settings(**settings), loaded.path.parent)
    run_in(coordinator, loaded, only=only, set_up=set_up)
    return coordinator.close()[0]
