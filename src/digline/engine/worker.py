"""Runs one suite's cases in this process, in one batch where its fixtures allow.

A caller asks for one case at a time, and gives a function that sets up the target's fixtures. The worker runs
that case and all the others on a pool of threads, and returns only when the whole batch has ended. So no
call is alive while fixtures are torn down or another test runs, and later cases find their results waiting.
Shorter batches would each end by waiting for their slowest call.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from digline.calls.deadline import CLOCK
from digline.calls.pool import CaseCancelled, Pool
from digline.core.calls import explain
from digline.engine.ask import TargetSetup
from digline.engine.capture import CaseOutput, capture_into, route_output
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.debugging import RunningCase, StartDebugger, running_case
from digline.engine.plan import RunPlan
from digline.engine.sampling import CaseJob, Sampler
from digline.engine.settings import Settings
from digline.engine.suite_run import Lease
from digline.gate.gate import Gate
from digline.run.results import CaseResult
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

_POLL_SECONDS = 0.02
LOOK_AHEAD = 64
"""How many further results to fetch from the coordinator along with one that is needed."""


class SessionStopping(Exception):
    """The case will not be asked, because the session has had its `max_failures`."""


@dataclass(frozen=True, slots=True)
class WorkerContext:
    """What the workers of one process share, and what they need from the program that hosts them."""

    settings: Settings
    coordinator: Coordinator
    name: str = "main"
    heartbeat: Callable[[], None] = lambda: None
    """Called while a batch makes progress, so that a watchdog does not take it for hung."""
    watchdog_errors: tuple[type[BaseException], ...] = ()
    """What that watchdog raises. The cases in flight then become errors, and the session goes on."""
    capture_streams: bool = True
    """False lets what cases print through to the terminal."""
    always_capture: bool = False
    """Capture a case's output even on the caller's own thread, where the caller could do it."""
    log_handlers: Callable[[], Sequence[logging.Handler]] = tuple
    """Gives the handlers whose records are kept with the case that logged them."""
    start_debugger: StartDebugger | None = None
    """Given the first frame of each call to a target that is the user's code."""


class SuiteWorker:
    """Runs one suite's cases in this process.

    `count_failures` says how many of the session's `max_failures` a finished case uses up.
    """

    def __init__(
        self,
        context: WorkerContext,
        loaded: LoadedSuite,
        plan: RunPlan,
        count_failures: Callable[[str], int] = lambda case: 0,
    ) -> None:
        self.plan = plan
        self.handle = context.coordinator.open(context.name, plan)
        self.gate = Gate(plan.spec.config, self.handle.lookup, plan.mode)
        self.results: dict[str, CaseResult] = {}
        self.raised: dict[str, list[BaseException]] = {}
        """By case: what the user's code raised, if the settings ask for a post-mortem."""
        self.seconds_waited = 0.0
        """The time that `ensure_result` has spent on batches, its own or other workers'."""
        self._context = context
        self._coordinator = context.coordinator
        self._index = self.handle.index
        self._count_failures = count_failures
        self._cases = {case.id: case for case in loaded.suite.cases}
        self._order = list(plan.checks_by_case)
        self._position = {case: index for index, case in enumerate(self._order)}
        self._recorder = Recorder(context.coordinator, context.settings, run=self._index)
        self._sampler = Sampler(loaded, self.gate, self._recorder, context.settings, context.start_debugger)
        self.timeout = self._sampler.scoring.timeout
        self.masker = self._sampler.scoring.masker
        self._pool = self._make_pool()
        self._captures = plan.concurrency.calls > 1 or context.always_capture
        self._is_built_in = isinstance(loaded.target, BuiltInTarget)
        self._last_failure = 0
        """The position of the furthest case that has failed."""
        self._stop_after = len(self._order)
        """The position of the last case that will be reported."""

    def _make_pool(self) -> Pool:
        if self.plan.concurrency.is_auto:
            return Pool(self.plan.concurrency.calls, self._coordinator, self._context.name, self._index)
        return Pool(self.plan.concurrency.calls)

    @property
    def is_stored(self) -> bool:
        return self.handle.run_key is not None and self._coordinator.is_stored(self._index)

    def lacks(self, case: str) -> bool:
        """Tells whether this case has yet to be run or fetched."""
        return case not in self.results and case in self.plan.checks_by_case and not self.gate.blocked

    def fetch_results(self, cases: Sequence[str]) -> None:
        """Takes over those of these results that other workers have finished."""
        if lacking := tuple(case for case in cases if case not in self.results):
            self.results.update(self._coordinator.get_results(self._index, lacking))

    def ensure_result(self, case: str, set_up: Callable[[], TargetSetup] = TargetSetup) -> None:
        """Returns once the case has a result: runs it, or runs others while another worker does."""
        setup: TargetSetup | None = None
        while self.lacks(case):
            status = self._coordinator.request_case(self._context.name, self._index, case)
            if status.stopping:
                raise SessionStopping
            if status.result:
                self.results[case] = status.result
                position = self._position[case]
                self.fetch_results(self._order[position : position + LOOK_AHEAD])
            elif lease := status.lease or self._lease_next(case):
                setup = setup or self._set_up(set_up, lease)
                with self._waiting(), self._open_batch(setup):
                    if self._needs_threads(setup):
                        self._run_overlapping(lease, setup)
                    else:
                        self._run_case(lease, setup)
            else:
                self._context.heartbeat()
                with self._waiting():
                    time.sleep(_POLL_SECONDS)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds_waited += time.perf_counter() - started

    def _lease_next(self, case: str) -> Lease | None:
        if not self.plan.concurrency.is_batch:
            return None
        return self._coordinator.lease_next(self._context.name, self._index, case)

    def _set_up(self, set_up: Callable[[], TargetSetup], lease: Lease) -> TargetSetup:
        try:
            return set_up()
        except BaseException:
            self._coordinator.release(self._index, lease.case)
            raise

    def _needs_threads(self, setup: TargetSetup) -> bool:
        # A fixture's loop may serve the application that a built-in target calls, so it must keep running.
        return self.plan.concurrency.calls > 1 or (setup.loop is not None and self._is_built_in)

    @contextmanager
    def _open_batch(self, setup: TargetSetup) -> Iterator[None]:
        """Routes the cases' output while they run, and gives up those in flight if they are interrupted."""
        context = self._context
        try:
            with ExitStack() as stack:
                if self._captures:
                    handlers = context.log_handlers()
                    stack.enter_context(route_output(handlers, streams=context.capture_streams))
                if setup.loop:
                    stack.enter_context(setup.loop.open_batch())
                yield
        except BaseException as error:
            # Under a debugger, the session goes on after Ctrl-C.
            if isinstance(error, KeyboardInterrupt) and not context.settings.post_mortem:
                raise
            self._pool = self._make_pool()  # The old one is stopped, and hung calls fill it.
            self._coordinator.abandon(context.name, f"its batch of cases was interrupted: {explain(error)}")
            if not isinstance(error, context.watchdog_errors):
                raise

    def _run_overlapping(self, first: Lease, setup: TargetSetup) -> None:
        """Runs the leased case on the pool's threads, and in a batch all the free cases after it."""
        pool = self._pool
        leased = iter([first])
        calls_seen = self._recorder.calls_ended

        def run_next() -> bool:
            if lease := next(leased, None) or self._lease_next(first.case):
                self._run_case(lease, setup)
            return lease is not None

        def tick() -> None:
            nonlocal calls_seen
            if calls_seen != self._recorder.calls_ended:
                calls_seen = self._recorder.calls_ended
                self._context.heartbeat()

        threads = min(pool.width, len(self._order)) if self.plan.concurrency.is_batch else 1
        if setup.loop is None:
            pool.repeat(run_next, threads, tick)
            return
        try:
            setup.loop.run_during(partial(pool.repeat, run_next, threads, lambda: None), tick)
        except BaseException:
            pool.stop.set()
            raise

    def _run_case(self, lease: Lease, setup: TargetSetup) -> None:
        case = self._cases[lease.case]
        checks = self.plan.list_checks(case.id)
        pool = self._pool  # An interrupted batch gets a new one, while this case may still be running.
        output = CaseOutput() if self._captures else None
        job = CaseJob(case, checks, setup, lease.stored, output, partial(self._will_be_reported, case.id))
        running = RunningCase(case.id, overlaps=pool.width > 1)
        if self._context.settings.post_mortem:
            running.raised = {}

        started = CLOCK.now()
        try:
            with running_case(running), capture_into(output):
                result = self._sampler.run(job, pool)
        except CaseCancelled:
            if not pool.stop.is_set():
                self._coordinator.release(self._index, case.id)
            return
        result.seconds = CLOCK.now() - started
        if running.raised:
            self.raised[case.id] = list(running.raised.values())
        self._finish(result)

    def _finish(self, result: CaseResult) -> None:
        self.results.setdefault(result.case, result)
        failures = self._count_failures(result.case)
        self._coordinator.finish(self._index, result, failures)
        if failures:
            self._last_failure = max(self._last_failure, self._position[result.case])
            if self._coordinator.is_stopping():
                self._stop_after = min(self._stop_after, self._last_failure)

    def _will_be_reported(self, case: str) -> bool:
        """Once the session is stopping, only the cases that come before the last failure are worth a call."""
        return self._position[case] <= self._stop_after
