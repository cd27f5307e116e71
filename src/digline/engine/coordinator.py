"""The one object in a session that leases cases to workers, limits the spend and touches the disk.

A worker leases a case, visits it and hands in the result, as `stages.py` says, so no case is asked twice. In
one process, workers call the coordinator directly. Under xdist it lives on the controller, and each worker
reaches it through `plugin/channel.py`. The methods that workers call take and return plain data, and never
wait.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from digline._util.files import digest_file
from digline.calls.limiter import EndpointKey, Slot, SlotOutcome
from digline.calls.limiters import Limiters
from digline.calls.pool import GRACE_SECONDS
from digline.calls.spend import Admission, Billing, SpendLimits
from digline.core.wording import join_names
from digline.engine.plan import RunPlan
from digline.engine.settings import Settings
from digline.engine.stages import FailedSetup, Lease, Visit
from digline.engine.suite_run import FinishedRun, SuiteRun
from digline.engine.unchecked import UncheckedBaseline, describe_unrecorded
from digline.gate.baseline import BaselineLookup
from digline.gate.protocols import Stage
from digline.run.results import Answer, CaseResult, JudgeRecord, RunFiles, Spend
from digline.store.paths import BaselineIndex

_POLL_SECONDS = 0.1
_ROOM = 4
"""A first stage is allowed so many times the calls that are sure, for retries and for judging new answers."""
_LIMIT_REACHED = (
    "not asked: --digline-{option} stopped the run at {limit}. "
    "Raise it, and add --digline-resume to keep the answers so far."
)


@dataclass(slots=True)
class SuiteHandle:
    """The coordinator's reply to a worker that opens a run."""

    index: int
    """Names the run in later calls."""
    lookup: BaselineLookup
    run_key: str | None = None
    """None when the run will not be stored with its answers."""


@dataclass(slots=True)
class CaseStatus:
    """The coordinator's reply to a worker that needs a case. With nothing set, it must wait for another."""

    result: CaseResult | None = None
    failed_setup: FailedSetup | None = None
    lease: Lease | None = None
    """With stages, it may be on any case."""
    stopping: bool = False
    """It will not be run, because the session has had its `max_failures`."""


class Coordinator:
    def __init__(self, settings: Settings, root: Path) -> None:
        self.settings = settings
        self.lock = threading.RLock()
        self.runs: list[SuiteRun] = []
        self.unchecked: dict[tuple[str, str | None], UncheckedBaseline] = {}
        """By path and compared environment."""
        self.usage_error: str | None = None
        self.failures = 0
        """Red rows known so far, reported or not, and other tests' failures."""
        self.cut_short = False
        """A case that a row needed was not run, because of `max_failures`."""
        self.on_progress: Callable[[SuiteRun], None] = lambda run: None
        self.spend_outside_runs = Spend()
        """Of the calls that belong to no suite's run: those of `digline_expect`, or of an audit."""
        self.expectations = 0
        """The answers that `digline_expect` has checked."""
        self.expectation_causes: list[str] = []
        """In full, the systemic failures that their checks met."""
        self._root = root
        self._index_baselines = cache(BaselineIndex)
        self._estimate_calls = cache(SuiteRun.estimate_calls)
        self._indexes: dict[tuple[str, str, str], int] = {}
        self._closed = False
        self._limits = SpendLimits(settings.max_calls, settings.max_usd, _LIMIT_REACHED)
        self._limiters = Limiters(spend=self._limits)

    def open(self, worker: str, plan: RunPlan) -> SuiteHandle:
        """Starts the run of a suite in an environment, or joins it if another worker has."""
        folder = (self._root / plan.path).parent
        stale = [name for name, theirs in plan.sources.items() if digest_file(folder / name) != theirs]
        if stale:
            self.refuse(f"worker {worker} has another version of {join_names(stale)}. Update its checkout.")
        owner = worker if self.settings.run_per_worker else ""
        key = plan.path, plan.spec.info.environment, owner
        with self.lock:
            if key not in self._indexes:
                self.runs.append(SuiteRun(plan, self._root, self.settings, self._index_baselines(folder)))
                self._indexes[key] = len(self.runs) - 1
            run = self.runs[self._indexes[key]]
        if plan.spec != run.plan.spec:
            self.refuse(
                f"worker {worker} loaded another version of {plan.path} than the others. Update its checkout."
            )
        run_key = run.key if plan.spec.record_responses else None
        return SuiteHandle(self._indexes[key], run.gate.lookup, run_key)

    def refuse(self, message: str) -> None:
        """Records why the session must not go on."""
        self.usage_error = self.usage_error or message

    def add_unchecked(self, baseline: UncheckedBaseline) -> None:
        with self.lock:
            key = baseline.path, baseline.compared
            if baseline.is_red or key not in self.unchecked:
                self.unchecked[key] = baseline

    def confirm_receipt(self) -> bool:
        """Returns once all that the worker has sent is handled. Only a call with a result is waited for."""
        return True

    def request_case(self, worker: str, index: int, case: str) -> CaseStatus:
        """Returns what has become of the case, or else a lease that brings its end nearer, in a new round."""
        with self.lock:
            run = self.runs[index]
            schedule = run.schedule
            schedule.start_round(worker)
            if case in run.results:
                return CaseStatus(result=run.results[case])
            # A worker that left during the stages would take its cases' samples with it.
            if not schedule.is_in_stages:
                if case in schedule.failed_setups:
                    return CaseStatus(failed_setup=schedule.failed_setups[case])
                if schedule.is_leased(case):
                    return CaseStatus()
            elif schedule.is_stopped:
                return CaseStatus()
            if self.is_stopping() or schedule.is_stopped:
                self.cut_short = True
                return CaseStatus(stopping=True)
            if schedule.is_held_by_another(case, worker) and not schedule.is_in_stages:
                return CaseStatus()
            self.on_progress(run)
            return CaseStatus(lease=run.lease(worker, case))

    def lease_next(self, worker: str, index: int, after: str) -> Lease | None:
        with self.lock:
            if self.is_stopping():
                return None
            return self.runs[index].lease(worker, after)

    def is_stopping(self) -> bool:
        return self._closed or self._has_met_max_failures()

    def _has_met_max_failures(self) -> bool:
        return 0 < self.settings.max_failures <= self.failures

    def release(self, index: int, case: str) -> None:
        """Frees a case that was not run after all: its fixtures failed or skipped, or the run is stopping."""
        with self.lock:
            self.runs[index].schedule.release(case)

    def abandon_leases(self, worker: str, reason: str) -> None:
        """Gives up the cases that a worker has in flight."""
        with self.lock:
            for run in self.runs:
                run.schedule.abandon_leases(worker, reason)
            self._limiters.abandon(worker)

    def abandon(self, worker: str, reason: str) -> None:
        """Gives up all the cases of a worker that will not be back for them."""
        with self.lock:
            for run in self.runs:
                run.schedule.abandon_cases(worker, reason)
            self._limiters.abandon(worker)

    def hand_in(self, index: int, visit: Visit, failures: int) -> None:
        """With stages, `failures` are only the errors, since no other row can be decided yet."""
        with self.lock:
            self._count_failures(index, visit.result.case, failures)
            self.runs[index].schedule.hand_in(visit)
            self.on_progress(self.runs[index])

    def set_aside(self, index: int, case: str, failure: FailedSetup, failures: int) -> None:
        with self.lock:
            self._count_failures(index, case, failures)
            self.runs[index].schedule.set_aside(case, failure)

    def _count_failures(self, index: int, case: str, failures: int) -> None:
        schedule = self.runs[index].schedule
        if not schedule.has_stages:
            self.failures += failures
        elif failures:
            schedule.errors[case] = failures
            if self.failures + sum(schedule.errors.values()) >= self.settings.max_failures:
                schedule.stop()
        else:
            schedule.errors.pop(case, None)

    def add_failures(self, failures: int) -> None:
        with self.lock:
            self.failures += failures

    def get_results(self, index: int, cases: tuple[str, ...]) -> Mapping[str, CaseResult]:
        """Returns the results of those of these cases that are final."""
        with self.lock:
            known = self.runs[index].results
            return {case: known[case] for case in cases if case in known}

    def is_stored(self, index: int) -> bool:
        with self.lock:
            return self.runs[index].is_stored

    def has_room_for(self, indexes: Sequence[int], stage: Stage) -> bool:
        """Tells whether the last of these runs can go through a stage and leave the others their calls.

        For a first stage, any one of them may turn out to need its most. After that, all of them may.
        """
        if self.settings.max_calls is None or len(indexes) == 1:
            return True
        with self.lock:
            least = []
            most = []
            for index in indexes:
                ranges = self._estimate_calls(self.runs[index])
                least.append(sum(calls.least for calls in ranges))
                most.append(sum(calls.most for calls in ranges))
            needed = sum(most)
            if stage == "first":
                needed = min(needed, sum(least) * _ROOM + max(most))
            made = sum(self.runs[index].spend.total.calls for index in indexes)
            return self._limits.calls + max(0, needed - made) <= self.settings.max_calls

    def hold_room(self, index: int | None, kind: str, turns: int, calls: int) -> Admission:
        with self.lock:
            return self._limits.hold_room((index, kind), turns, calls)

    def free_room(self, index: int | None, kind: str, calls: int) -> None:
        with self.lock:
            self._limits.free_room((index, kind), calls)

    def admit_call(self, index: int | None, kind: str, timeout: float, wording: str | None) -> Admission:
        """Counts one attempt against the session's limits, unless it may not be sent."""
        with self.lock:
            return self._limits.admit((index, kind), timeout, wording)

    def settle_call(self, index: int | None, kind: str, usd: float, billing: Billing) -> None:
        with self.lock:
            self._limits.settle((index, kind), usd, billing)

    def take_slot(self, worker: str, index: int, endpoint: EndpointKey) -> Slot:
        """Under `auto`: gives leave to call an endpoint, or says when to ask again."""
        with self.lock:
            return self._limiters.take_slot(worker, index, endpoint)

    def give_back_slot(self, endpoint: EndpointKey, outcome: SlotOutcome) -> None:
        with self.lock:
            self._limiters.give_back_slot(endpoint, outcome)

    def add_spend(self, index: int | None, spend: Spend) -> None:
        """`index` is None for calls that belong to no run."""
        with self.lock:
            if index is None:
                self.spend_outside_runs += spend
                return
            self.runs[index].spend += spend
            self.on_progress(self.runs[index])

    def add_expectation(self, causes: tuple[str, ...]) -> None:
        """Counts an answer that `digline_expect` has checked."""
        with self.lock:
            self.expectations += 1
            for cause in causes:
                if cause not in self.expectation_causes:
                    self.expectation_causes.append(cause)

    def add_answer(self, index: int, answer: Answer) -> None:
        with self.lock:
            self.runs[index].open_writer().add_answer(answer)

    def add_files(self, index: int, files: RunFiles) -> None:
        with self.lock:
            self.runs[index].add_files(files)

    def add_reply(self, index: int, reply: JudgeRecord) -> None:
        with self.lock:
            self.runs[index].open_writer().add_reply(reply)

    def wind_down(self) -> None:
        """Gives no further lease, and gives other processes a short time to hand in their calls in flight."""
        self._closed = True
        deadline = time.monotonic() + GRACE_SECONDS
        while any(run.spend.total.unfinished for run in self.runs) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        time.sleep(_POLL_SECONDS)  # An answer follows its cost.

    def close(self, *, interrupted: bool = False) -> list[FinishedRun]:
        """Ends every run. Workers may outlive an interrupted session, and get no further lease."""
        with self.lock:
            self._closed = True
            if self.settings.dry_run:
                return []
            # If one run can be resumed, all are marked so, or the next session would ask the finished ones
            # again. A session that stopped at `max_failures` ended as it was meant to.
            at_failure = self._has_met_max_failures()
            resumable = any(run.has_errors or (run.is_cut_short and not at_failure) for run in self.runs)
            finished = []
            for index, run in enumerate(self.runs):
                closed = run.close(session_interrupted=interrupted, others_resumable=resumable)
                finished.append(replace(closed, remarks=(*self._limiters.describe(index), *closed.remarks)))
                if names := run.list_unrecorded():
                    self.add_unchecked(describe_unrecorded(run.plan, names))
            for baseline in self.unchecked.values():
                if baseline.is_red:
                    finished.append(baseline.to_finished_run())
            return finished


class Recorder:
    """A `SpendMeter` that also stores answers and replies, all through the coordinator. Thread-safe.

    `run` is the index of a suite's run. Calls that belong to none are counted, but not stored.
    `wording` is the message for a limit that is reached, where the one for a suite's run would not fit.
    `take_files` gives the files that the run has read since it was last called.
    """

    def __init__(
        self,
        coordinator: Coordinator,
        settings: Settings,
        *,
        run: int | None = None,
        wording: str | None = None,
        take_files: Callable[[], RunFiles | None] = lambda: None,
    ) -> None:
        self._take_files = take_files
        self.calls_ended = 0
        self.refusal: str | None = None
        """Why a call was first refused, if one was."""
        self._coordinator = coordinator
        self._has_limit = settings.has_spend_limit
        self._run = run
        self._wording = wording

    def hold_room(self, kind: str, turns: int, calls: int) -> Admission:
        if not self._has_limit:
            return Admission()
        admission = self._coordinator.hold_room(self._run, kind, turns, calls)
        self.refusal = self.refusal or admission.refusal
        return admission

    def free_room(self, kind: str, calls: int) -> None:
        if self._has_limit:
            self._coordinator.free_room(self._run, kind, calls)

    def admit_call(self, kind: str, timeout: float) -> Admission:
        if not self._has_limit:
            return Admission()  # So that no call waits for a coordinator in another process.
        admission = self._coordinator.admit_call(self._run, kind, timeout, self._wording)
        self.refusal = self.refusal or admission.refusal
        return admission

    def settle_call(self, kind: str, usd: float, billing: Billing) -> None:
        if self._has_limit:
            self._coordinator.settle_call(self._run, kind, usd, billing)

    def add_spend(self, spend: Spend) -> None:
        self.calls_ended += 1
        self._coordinator.add_spend(self._run, spend)

    def add_files(self) -> None:
        if self._run is not None and (files := self._take_files()):
            self._coordinator.add_files(self._run, files)

    def add_answer(self, answer: Answer) -> None:
        self.add_files()  # First, so that a killed run holds no answer without the files behind it.
        if self._run is not None:
            self._coordinator.add_answer(self._run, answer.to_stored())

    def add_reply(self, reply: JudgeRecord) -> None:
        if self._run is not None:
            self._coordinator.add_reply(self._run, reply)
