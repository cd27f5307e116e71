"""Runs one suite's cases in this process, in one batch where its fixtures allow.

A caller asks for one case at a time, and gives a function that sets up the target's fixtures. The worker
visits that case and all the others on a pool of threads, and returns only when the whole batch has ended. So
no call is alive while fixtures are torn down or another test runs, and later cases find their results
waiting. Shorter batches would each end by waiting for their slowest call.

Where visits cannot share a set-up, the caller makes one for each: it takes a lease from `wait_for_lease`,
calls `visit` inside the set-up, and `end_visit` after the teardown. If cases may share a set-up and only the
samples of one case may not, `visit` runs a batch of one sample of each case, and hands those in itself.

Either way, the worker stays for every later visit to the cases whose samples it holds, which `stages.py`
relies on. With stages, no case has a result until the last stage has ended.

Where the caller knows that one set-up serves several suites, `run_together` makes one batch of them all.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial

from digline.calls.deadline import CLOCK
from digline.calls.limiter import EndpointKey, Slot, SlotOutcome
from digline.calls.pool import CaseCancelled, Pool, run_threads
from digline.calls.ramp import Ramp
from digline.core.calls import explain
from digline.engine.ask import TargetSetup
from digline.engine.capture import CaseOutput, capture_into, route_output
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.debugging import RunningCase, StartDebugger, running_case
from digline.engine.plan import RunPlan
from digline.engine.sampling import CaseJob, Sampler
from digline.engine.settings import Settings
from digline.engine.stages import FailedSetup, Lease, runs_in_stages
from digline.gate.gate import Gate
from digline.run.results import CaseResult, RunFiles, make_error_result
from digline.run.suite import LoadedSuite
from digline.run.target import BuiltInTarget

_POLL_SECONDS = 0.02
LOOK_AHEAD = 64
"""How many further results to fetch from the coordinator along with one that is needed."""
_SLOT_USER: ContextVar[int] = ContextVar("digline_slot_user")
"""Where suites share a pool: the index of the run that this thread works for."""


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


@dataclass(frozen=True, slots=True)
class Member:
    """One of the suites of a batch."""

    worker: "SuiteWorker"
    setup: TargetSetup
    on_start: Callable[[], None]
    """Called in the context that all of the suite's threads, and no others, inherit."""


@dataclass(frozen=True, slots=True)
class _Slots:
    """The coordinator's slots, each counted for the run that uses it, whoever owns the pool."""

    coordinator: Coordinator

    def take_slot(self, worker: str, index: int, endpoint: EndpointKey) -> Slot:
        return self.coordinator.take_slot(worker, _SLOT_USER.get(index), endpoint)

    def give_back_slot(self, endpoint: EndpointKey, outcome: SlotOutcome) -> None:
        self.coordinator.give_back_slot(endpoint, outcome)


class SuiteWorker:
    """Runs one suite's cases in this process.

    `count_failures` says how many of the session's `max_failures` the checks of a result use up.
    `take_files` is as for a `Recorder`.
    """

    def __init__(
        self,
        context: WorkerContext,
        loaded: LoadedSuite,
        plan: RunPlan,
        count_failures: Callable[[CaseResult], int] = lambda result: 0,
        take_files: Callable[[], RunFiles | None] = lambda: None,
    ) -> None:
        self.plan = plan
        self.handle = context.coordinator.open(context.name, plan)
        self.gate = Gate(plan.spec.config, self.handle.lookup, plan.mode)
        self.results: dict[str, CaseResult] = {}
        self.failed_setups: dict[str, FailedSetup] = {}
        self.raised: dict[str, list[BaseException]] = {}
        """By case: what the user's code raised, if the settings ask for a post-mortem."""
        self.seconds_waited = 0.0
        """The time that has been spent on batches, its own or other workers'."""
        self._context = context
        self._coordinator = context.coordinator
        self._index = self.handle.index
        self._count_failures = count_failures
        self._cases = {case.id: case for case in loaded.suite.cases}
        self._order = list(plan.checks_by_case)
        self._position = {case: index for index, case in enumerate(self._order)}
        self._recorder = Recorder(
            context.coordinator, context.settings, run=self._index, take_files=take_files
        )
        self._sampler = Sampler(loaded, self.gate, self._recorder, context.settings, context.start_debugger)
        self.timeout = self._sampler.scoring.timeout
        self.masker = self._sampler.scoring.masker
        self._pool = self._make_pool()
        self._has_stages = runs_in_stages(self.gate, context.settings)
        shares_setup = self._has_stages and not plan.concurrency.is_per_case
        self._captures = plan.concurrency.calls > 1 or shares_setup or context.always_capture
        self._is_built_in = isinstance(loaded.target, BuiltInTarget)
        self._jobs: dict[str, CaseJob] = {}
        """The cases whose samples this worker holds, until they are final."""
        self._visited: set[str] = set()
        """The cases whose visit has ended, and is not yet handed in."""
        self._last_failure = 0
        """The position of the furthest case that has failed."""
        self._stop_after = len(self._order)
        """The position of the last case that will be reported."""

    def _make_pool(self) -> Pool:
        chosen = self.plan.concurrency
        if not chosen.is_auto:
            return Pool(chosen.calls)
        return Pool(chosen.calls, _Slots(self._coordinator), self._context.name, self._index)

    @property
    def is_stored(self) -> bool:
        return self.handle.run_key is not None and self._coordinator.is_stored(self._index)

    def lacks(self, case: str) -> bool:
        """Tells whether this case has yet to be run or fetched."""
        if case in self.results or case in self.failed_setups:
            return False
        return case in self.plan.checks_by_case and not self.gate.blocked

    def fetch_results(self, cases: Sequence[str]) -> None:
        """Takes over those of these results that other workers have finished."""
        if lacking := tuple(case for case in cases if case not in self.results):
            self.results.update(self._coordinator.get_results(self._index, lacking))

    def needs_own_setups(self, case: str) -> bool:
        """Tells whether one set-up would not do for all the visits that the case's result waits for."""
        concurrency = self.plan.concurrency
        if self._has_stages:
            return concurrency.is_per_case or concurrency.is_per_sample
        if not concurrency.is_per_sample:
            return False
        if concurrency.is_batch:
            return self._any_takes_several_samples
        return self._takes_several_samples(case)

    @cached_property
    def _any_takes_several_samples(self) -> bool:
        return any(map(self._takes_several_samples, self._order))

    def _takes_several_samples(self, case: str) -> bool:
        rules = [self.gate.rule_for(case, check) for check in self.plan.list_checks(case)]
        return any(rule.plan_samples()[1] > 1 for rule in rules)

    def ensure_result(self, case: str, set_up: Callable[[], TargetSetup] = TargetSetup) -> None:
        """Returns once the case has a result, making all the visits that fall to it inside one set-up."""
        setup: TargetSetup | None = None
        while lease := self.wait_for_lease(case):
            setup = setup or self._set_up(set_up, lease)
            with self._open_batch(setup, [self]):
                if self._needs_threads(setup):
                    self._run_overlapping(lease, setup)
                else:
                    self._take_samples(lease, setup)
                self._hand_in(lease.case)
            self._context.heartbeat()

    def run_together(self, members: Sequence[Member]) -> None:
        """Runs all the cases of these suites, of which this is the first, through all their stages.

        They must have the same `Concurrency` and loop. They share this worker's pool, so that no more calls
        are in flight than for one suite. Under a cap on calls, a suite waits while those before it may need
        what is left. What an interruption leaves is run when it is asked for.
        """
        setup = members[0].setup
        workers = [member.worker for member in members]
        if len(workers) > 1 and self._pool.is_auto:
            self._pool.ramp = Ramp(max(len(worker._order) for worker in workers))
        servers = defaultdict(list)
        for worker in workers:
            worker._pool = self._pool
            self._coordinator.runs[worker._index].may_share_state = (
                len(workers) > 1 and not worker._is_built_in
            )
            target = worker._sampler.target
            if isinstance(target.function, BuiltInTarget) and (server := target.function.server):
                servers[server].append(target)
        # With a limit each, the routes of one server would together go far above what it takes.
        for targets in servers.values():
            keys = [target.endpoint.key for target in targets]
            if len(set(keys)) > 1:
                for target, key in zip(targets, keys, strict=True):
                    target.endpoint = replace(target.endpoint, key=replace(keys[0], route=key.address))
        unfinished = [worker._index for worker in workers]
        jobs = [partial(member.worker._run_rounds, member, self._pool, unfinished) for member in members]
        with self._open_batch(setup, workers):
            self._supervise(jobs, setup, workers)
        self._context.heartbeat()

    def _run_rounds(self, member: Member, pool: Pool, unfinished: list[int]) -> None:
        _SLOT_USER.set(self._index)
        member.on_start()
        for case in filter(self.lacks, self._order):
            while self._wait_for_room(pool, unfinished):
                lease = self._coordinator.request_case(self._context.name, self._index, case).lease
                if lease is None:
                    break
                self._run_round(lease, member.setup, pool)
        unfinished.remove(self._index)

    def _wait_for_room(self, pool: Pool, unfinished: list[int]) -> bool:
        """Returns False if the batch is stopped, or this run is over."""
        schedule = self._coordinator.runs[self._index].schedule
        while schedule.count_open_cases() and not pool.stop.is_set():
            runs = unfinished.copy()
            if self._coordinator.has_room_for(runs[: runs.index(self._index) + 1], schedule.stage):
                return True
            pool.stop.wait(_POLL_SECONDS)
        return False

    def add_files(self) -> None:
        """Stores the files that the run has come to depend on since its last answer."""
        if self._recorder.calls_ended:
            self._recorder.add_files()

    def wait_for_lease(self, case: str) -> Lease | None:
        """Returns a visit to make on the way to this case's result, or None once there is no need."""
        if lease := self._wait_for_case(case):
            return lease
        if self._has_stages and self._jobs:
            self._close_jobs()
        if self.plan.concurrency.is_batch and self.needs_own_setups(case):
            return self._wait_for_begun_cases()
        return None

    def _wait_for_begun_cases(self) -> Lease | None:
        """No other worker can finish the cases that a batch has begun, and this may be the last item here."""
        with suppress(SessionStopping):  # The caller's own case has its result, which must be reported.
            for case in list(self._jobs):
                if lease := self._wait_for_case(case):
                    return lease
        self._jobs.clear()
        return None

    def _wait_for_case(self, case: str) -> Lease | None:
        while self.lacks(case):
            status = self._coordinator.request_case(self._context.name, self._index, case)
            if status.stopping:
                raise SessionStopping
            if status.result:
                self.results[case] = status.result
                position = self._position[case]
                self.fetch_results(self._order[position : position + LOOK_AHEAD])
            elif status.failed_setup:
                self.failed_setups[case] = status.failed_setup
            elif lease := status.lease or self._lease_next(case):
                return lease
            else:
                self._context.heartbeat()
                started = time.perf_counter()
                time.sleep(_POLL_SECONDS)
                self.seconds_waited += time.perf_counter() - started
        return None

    def _close_jobs(self) -> None:
        """After the last stage: lets go of the samples, and counts the failures of this worker's cases."""
        cases = list(self._jobs)
        self._jobs.clear()
        if self._context.settings.max_failures:
            self.fetch_results(cases)
            failures = sum(self._count_failures(self.results[case]) for case in cases if case in self.results)
            self._coordinator.add_failures(failures)

    def visit(self, lease: Lease, setup: TargetSetup) -> None:
        """Takes the samples that one set-up may serve. Except for a batch, `end_visit` must follow."""
        with self._open_batch(setup, [self]):
            if self._needs_threads(setup):
                self._run_overlapping(lease, setup)
            else:
                self._take_samples(lease, setup)

    def end_visit(self, case: str, output: Mapping[str, str], seconds: float) -> None:
        """Hands a visit in. `output` and `seconds` are what the caller captured and timed around it."""
        if case not in self._visited:
            return
        job = self._jobs[case]
        job.output = job.output or CaseOutput()
        for stream, text in output.items():
            job.output.write(stream, text)
        job.seconds += seconds
        self._hand_in(case)

    def set_aside(self, case: str, failure: FailedSetup) -> None:
        """Ends a visit whose set-up or teardown did not pass. The case is not visited again."""
        self._visited.discard(case)
        self._jobs.pop(case, None)
        failures = 0
        if failure.outcome == "failed":
            failures = self._count_failures(make_error_result(case, self.plan.checks_by_case[case], ""))
        self._coordinator.set_aside(self._index, case, failure, failures)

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
    def _open_batch(self, setup: TargetSetup, workers: Sequence["SuiteWorker"]) -> Iterator[None]:
        """Routes the cases' output while they run, and gives up those in flight if they are interrupted."""
        context = self._context
        started = time.perf_counter()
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
            for worker in workers:
                worker._pool = worker._make_pool()  # The old one is stopped, and hung calls fill it.
            reason = f"its batch of cases was interrupted: {explain(error)}"
            self._coordinator.abandon_leases(context.name, reason)
            if not isinstance(error, context.watchdog_errors):
                if not (self.plan.concurrency.is_per_case or context.settings.post_mortem):
                    # This may be the worker's last item of the suite, and others must not wait for its cases.
                    self._coordinator.abandon(context.name, reason)
                raise
        self.seconds_waited += time.perf_counter() - started

    def _run_overlapping(self, first: Lease, setup: TargetSetup) -> None:
        self._supervise([partial(self._run_round, first, setup, self._pool)], setup, [self])

    def _run_round(self, first: Lease, setup: TargetSetup, pool: Pool) -> None:
        """Visits the leased case on the pool's threads, and in a batch all the others that are due."""
        leased = iter([first])

        def run_next() -> bool:
            if lease := next(leased, None) or self._lease_next(first.case):
                self._take_samples(lease, setup)
                if self.plan.concurrency.is_batch:
                    self._hand_in(lease.case)
            return lease is not None

        threads = min(pool.width, len(self._order)) if self.plan.concurrency.is_batch else 1
        try:
            pool.repeat(run_next, threads, lambda: None)
        finally:
            if next(leased, None):  # The pool was stopped first.
                self._coordinator.release(self._index, first.case)

    def _supervise(
        self, jobs: Sequence[Callable[[], None]], setup: TargetSetup, workers: Sequence["SuiteWorker"]
    ) -> None:
        """Gives each job a thread. This one runs the fixtures' loop, shows progress and takes interrupts."""
        pool = self._pool
        calls_seen = sum(worker._recorder.calls_ended for worker in workers)

        def tick() -> None:
            nonlocal calls_seen
            calls = sum(worker._recorder.calls_ended for worker in workers)
            if calls != calls_seen:
                calls_seen = calls
                self._context.heartbeat()

        try:
            if setup.loop is None:
                run_threads(jobs, tick)
            else:
                setup.loop.run_during(partial(run_threads, jobs, lambda: None), tick)
        except BaseException as error:
            pool.stop.set()
            # The answers on their way are paid for. A second Ctrl-C ends the wait, and `quit` has none.
            if type(error) is KeyboardInterrupt:
                if setup.loop is None:
                    pool.wind_down()
                else:
                    setup.loop.run_during(pool.wind_down, tick)
            raise

    def _take_samples(self, lease: Lease, setup: TargetSetup) -> None:
        case = lease.case
        if case not in self._jobs:
            output = CaseOutput() if self._captures else None
            is_wanted = partial(self._will_be_reported, case)
            checks = self.plan.list_checks(case)
            self._jobs[case] = CaseJob(self._cases[case], checks, lease.stored, output, is_wanted)
        job = self._jobs[case]
        pool = self._pool  # An interrupted batch gets a new one, while this case may still be running.
        running = RunningCase(case, overlaps=pool.width > 1)
        if self._context.settings.post_mortem:
            running.raised = job.raised

        started = CLOCK.now()
        try:
            with running_case(running), capture_into(job.output if self._captures else None):
                asks_once = self.plan.concurrency.is_per_sample
                self._sampler.visit(job, lease.stage, setup, pool, asks_once=asks_once)
        except CaseCancelled:
            if not pool.stop.is_set():
                self._coordinator.release(self._index, case)
            return
        # A visit that has a set-up to itself is timed by the caller, with its fixtures.
        if self.plan.concurrency.is_batch or not self.needs_own_setups(case):
            job.seconds += CLOCK.now() - started
        if pool is self._pool:
            self._visited.add(case)

    def _hand_in(self, case: str) -> None:
        """Does nothing if the visit was cut off, or is handed in already."""
        if case not in self._visited:
            return
        self._visited.remove(case)
        self._recorder.add_files()
        job = self._jobs[case]
        visit = self._sampler.sum_up(job)
        if job.raised:
            self.raised[case] = list(job.raised.values())
        if self._has_stages:
            errors = {key: now for key, now in visit.result.checks.items() if now.score is None}
            self._coordinator.hand_in(self._index, visit, self._count_failures(CaseResult(case, errors)))
            return
        if visit.wanting:
            self._coordinator.hand_in(self._index, visit, 0)
            return

        del self._jobs[case]
        self.results.setdefault(case, visit.result)
        failures = self._count_failures(visit.result)
        self._coordinator.hand_in(self._index, visit, failures)
        if failures:
            self._last_failure = max(self._last_failure, self._position[case])
            if self._coordinator.is_stopping():
                self._stop_after = min(self._stop_after, self._last_failure)

    def _will_be_reported(self, case: str) -> bool:
        """Once the session is stopping, only the cases that come before the last failure are worth a call."""
        return self._position[case] <= self._stop_after
