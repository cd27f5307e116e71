import asyncio
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest

from digline import ALL_KINDS, AssertionBase, Case, Contains, Mean, Response, Suite
from digline.engine.ask import TargetSetup
from digline.engine.coordinator import Coordinator
from digline.engine.settings import Settings
from digline.run.suite import LoadedSuite
from tests.support.engine import run_in, run_suite
from tests.support.project import ROOT


class Application:
    def __init__(self):
        self.asked, self.broken = [], ()

    def __call__(self, case):
        self.asked.append(case.id)
        return Response("no" if case.id in self.broken else "ok", cost_usd=0.01)


@pytest.fixture
def loaded(tmp_path):
    checks, cases = [Contains("ok"), Mean("contains", 0.5, 0.1)], [Case(each) for each in "abc"]
    suite = Suite("acme", "dev", "desk", checks, cases, environments=["prod"], concurrency=2, samples=1)
    return LoadedSuite(tmp_path / "suite.py", suite, Application(), "dev")


def red(finished):
    return [row.label for row in finished.report.rows if row.is_red]


def test_a_suite_is_promoted_gated_and_accepted_from_a_replay(loaded):
    assert "Promoted 5 rows" in run_suite(loaded, promote=True).remarks[0]
    assert red(run_suite(loaded, strict=True)) == []
    loaded.target.broken = ["b"]
    finished = run_suite(loaded)
    assert red(finished) == ["b::contains", "@run::mean"]
    assert finished.report.spend.target.usd == pytest.approx(0.03)
    loaded.target.asked.clear()
    run_suite(loaded, promote=True, replay=True)
    assert (red(run_suite(loaded, replay=True)), loaded.target.asked) == ([], [])


def test_equal_results_of_a_check_are_held_once(loaded):
    loaded.target.broken = ["c"]
    a, b, c = (row.now for row in run_suite(loaded, concurrency=1).report.rows[:3])
    assert a is b
    assert [result.status for result in (a, b, c)] == ["pass", "pass", "fail"]


def test_equal_numbers_in_metadata_keep_their_types(loaded):
    @dataclass(frozen=True)
    class Noted(AssertionBase):
        name, threshold, tolerance, accepts = "noted", 1.0, 0.0, ALL_KINDS

        def __call__(self, inputs):
            return self._binary(True, "fine", inputs.metadata["case"])

    cases = [Case(repr(each), metadata={"n": each}) for each in (1, 1.0, True)]
    suite = Suite("acme", "dev", "desk", [Noted()], cases, samples=1)
    rows = run_suite(replace(loaded, suite=suite)).report.rows[:3]
    assert [repr(row.now.metadata["n"]) for row in rows] == ["1", "1.0", "True"]


def test_only_the_selected_rows_are_paid_for_and_a_limit_stops_the_rest(loaded):
    run_suite(loaded, only=lambda row: row == "c::contains")
    assert loaded.target.asked == ["c"]
    assert red(run_suite(loaded, max_calls=2, concurrency=1)) == ["c::contains", "@run::mean"]


def test_one_session_keeps_a_run_for_each_environment_of_a_suite(loaded):
    coordinator = Coordinator(Settings(promote=True), loaded.path.parent)
    for environment in ("dev", "prod"):
        run_in(coordinator, replace(loaded, environment=environment))
    assert [each.report.info.environment for each in coordinator.close()] == ["dev", "prod"]
    assert sorted(path.stem for path in loaded.path.parent.rglob("*.json")) == ["dev", "prod"]


def test_the_caller_says_how_an_async_target_is_awaited(loaded):
    async def target(case, loop):
        return "ok" if asyncio.get_running_loop() is loop else "another loop"

    with asyncio.Runner() as runner:
        setup = TargetSetup({"loop": runner.get_loop()}, lambda value, timeout: runner.run(value))
        assert red(run_suite(replace(loaded, target=target), set_up=lambda: setup, concurrency=1)) == []


def test_the_engine_does_not_import_pytest():
    program = "import sys, tests.support.engine; assert 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
