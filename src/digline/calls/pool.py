"""Runs jobs side by side, with a bound on the calls in flight.

A call needs a slot from its endpoint's limiter, and one of the pool's `width` places, which all endpoints
share. At a fixed concurrency the limiters are the pool's own. Under `auto` they are the coordinator's, which
may be in another process, so a call that is given no slot waits here and asks again.

Threads are daemons, so a call that hangs does not keep the process alive.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from digline.calls.deadline import start_thread
from digline.calls.endpoint import Endpoint
from digline.calls.limiter import AUTO_START, EndpointKey, Slot, SlotOutcome
from digline.calls.limiters import Limiters
from digline.calls.ramp import Ramp

T = TypeVar("T")

GRACE_SECONDS = 5.0
"""How long an interrupted run waits for its calls in flight, which are paid for."""
_TICK_SECONDS = 0.1
_RAMP_SECONDS = 0.02
_FILES_PER_CALL = 4
"""Its socket, those left open to other endpoints, and the server's end if that runs in this process."""
_OTHER_FILES = 64

STOP: ContextVar[threading.Event | None] = ContextVar("digline_stop", default=None)
"""On a pool's threads, that pool's `stop`. It reaches the calls that the user's code makes itself."""


class CaseCancelled(BaseException):
    """Unwinds a case without further calls, because the run is stopping."""


class SlotSource(Protocol):
    """Whoever holds the limiters. Neither method waits."""

    def take_slot(self, worker: str, index: int, endpoint: EndpointKey) -> Slot: ...

    def give_back_slot(self, endpoint: EndpointKey, outcome: SlotOutcome) -> None: ...


class _WaitingLine:
    """Lets one waiting thread at a time ask whether it may go on."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self.changed = threading.Event()
        """Set it when the answer may have changed."""

    def wait(self, ask: Callable[[], float], stop: threading.Event) -> None:
        """Returns once `ask` gives 0. It otherwise gives the seconds to wait. Raises `CaseCancelled`."""
        with self._turn:
            while not stop.is_set():
                self.changed.clear()
                seconds = ask()
                if not seconds:
                    return
                self.changed.wait(min(seconds, _TICK_SECONDS))
        raise CaseCancelled


def fit_to_open_files(calls: int) -> int:
    """Raises the soft limit on open files as far as so many calls need, and returns how many it allows."""
    try:
        import resource
    except ImportError:  # Windows has no such limit on sockets.
        return calls
    needed = _OTHER_FILES + calls * _FILES_PER_CALL
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return calls
    if hard != resource.RLIM_INFINITY:
        needed = min(needed, hard)
    with suppress(ValueError, OSError):  # macOS allows less than its hard limit says.
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        soft = needed
    return max(1, (soft - _OTHER_FILES) // _FILES_PER_CALL)


class Pool:
    """Threads and slots for up to `width` calls at once.

    Under `auto`, `coordinator` gives the slots, to this `worker` for the run at `index`.
    """

    def __init__(
        self, width: int, coordinator: SlotSource | None = None, worker: str = "", index: int = 0
    ) -> None:
        self.width = width
        self.stop = threading.Event()
        self.is_auto = coordinator is not None
        self.ramp: Ramp | None = None
        """Set while several suites share the pool."""
        self._slots = coordinator or Limiters(fixed=width)
        self._worker = worker
        self._index = index
        self._free_places: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(width):
            self._free_places.put(None)
        self._spare_threads = threading.Semaphore(width - 1)
        self._slot_lines: dict[tuple[EndpointKey, str], _WaitingLine] = {}
        self._limits: dict[EndpointKey, int] = {}
        """As last heard."""
        self._step_line = _WaitingLine()
        self._stepping: set[int] = set()
        """The threads that are inside a step of `repeat`."""

    @property
    def in_flight(self) -> int:
        return self.width - self._free_places.qsize()

    def acquire(self, endpoint: Endpoint) -> Slot:
        """Waits for leave to call an endpoint. `release` must follow. Raises `CaseCancelled`."""
        key = endpoint.key
        if self.ramp:
            key = replace(key, first_calls=self.ramp.start)
        route = key, key.route
        line = self._slot_lines.get(route) or self._slot_lines.setdefault(route, _WaitingLine())
        slot = Slot()

        def ask() -> float:
            nonlocal slot
            if self.ramp and not self.ramp.enter(endpoint):
                return _RAMP_SECONDS
            slot = self._slots.take_slot(self._worker, self._index, key)
            if self.ramp and slot.wait:
                self.ramp.leave(endpoint)
            if self._limits.get(key) != slot.limit:
                self._limits[key] = slot.limit
                self._step_line.changed.set()
            return slot.wait

        line.wait(ask, self._get_stop())
        self._free_places.get()
        if self.stop.is_set():
            self.release(endpoint, SlotOutcome(slot.number))
            raise CaseCancelled
        return slot

    def release(self, endpoint: Endpoint, outcome: SlotOutcome) -> None:
        self._free_places.put(None)
        self._slots.give_back_slot(endpoint.key, outcome)
        if self.ramp:
            self.ramp.leave(endpoint, outcome.seconds)
        self._slot_lines[endpoint.key, endpoint.key.route].changed.set()

    def is_stopped_within(self, seconds: float) -> bool:
        """Sleeps, but only until the run wants no further call."""
        return self._get_stop().wait(seconds)

    def _get_stop(self) -> threading.Event:
        return STOP.get() or self.stop

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Returns the jobs' results, in order. The calling thread works too, so nesting cannot deadlock."""
        results: list[Any] = [None] * len(jobs)
        pending = iter(list(enumerate(jobs)))
        if self.width == 1 or len(jobs) < 2:
            for index, job in pending:  # A comprehension would be one more frame above the target.
                results[index] = job()
            return results
        failures: list[BaseException] = []

        def work() -> None:
            try:
                for index, job in pending:
                    results[index] = job()
            except BaseException as error:
                failures.append(error)

        def help_out() -> None:
            STOP.set(self.stop)
            work()
            self._spare_threads.release()

        helpers: list[threading.Thread] = []
        while len(helpers) < len(jobs) - 1 and self._spare_threads.acquire(blocking=False):
            helpers.append(start_thread(help_out))
        work()
        for thread in helpers:
            thread.join()
        if failures:
            raise failures[0]
        return results

    def repeat(self, step: Callable[[], bool], threads: int, tick: Callable[[], None]) -> None:
        """Calls `step` on several threads until it returns False on each, and `tick` here meanwhile."""

        def work() -> None:
            STOP.set(self.stop)
            has_more = True
            while has_more and not self.stop.is_set():
                with self._hold_step():
                    has_more = step()

        try:
            run_threads([work] * threads, tick)
        except BaseException:
            self.stop.set()
            raise

    def wind_down(self) -> None:
        """Gives the threads of a `repeat` that was stopped a short time to end their steps."""
        deadline = time.monotonic() + GRACE_SECONDS
        while self._stepping and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS / 10)

    @contextmanager
    def _hold_step(self) -> Iterator[None]:
        """Under `auto`, waits until there are no more steps than slots, so that no case starts in vain.

        One step more is let in. Its call has to wait, which shows the limiter that there is demand.
        """

        def ask() -> float:
            slots = sum(self._limits.copy().values())
            if len(self._stepping) > max(AUTO_START, slots):
                return math.inf
            self._stepping.add(threading.get_ident())
            return 0

        if self.is_auto:
            self._step_line.wait(ask, self.stop)
        else:
            self._stepping.add(threading.get_ident())
        try:
            yield
        finally:
            self._stepping.remove(threading.get_ident())
            self._step_line.changed.set()


def run_threads(jobs: Sequence[Callable[[], None]], tick: Callable[[], None]) -> None:
    """Gives each job a thread, and calls `tick` here until all have ended. Raises the first error at once."""
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            ended.put(error)
        else:
            ended.put(None)

    for job in jobs:
        start_thread(partial(work, job))
    for _ in jobs:
        if error := _wait_for_next(ended, tick):
            raise error


def _wait_for_next(events: "queue.SimpleQueue[T]", tick: Callable[[], None]) -> T:
    while True:
        try:
            return events.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            tick()
