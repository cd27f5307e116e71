"""Runs jobs side by side, with a bound on the calls in flight.

Threads are daemons and are never joined on the way out, so Ctrl-C does not wait for a slow call.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from digline.engine.endpoints import Endpoint, Slot

T = TypeVar("T")

_TICK_SECONDS = 0.1


class CaseCancelled(BaseException):
    """Unwinds a case without further calls, because the run is stopping."""


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """Starts a daemon thread in the caller's context, which routes its output to the right case."""
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(work,), name="digline", daemon=True)
    thread.start()
    return thread


class Pool:
    def __init__(self, width: int) -> None:
        self.width = width
        self.stop = threading.Event()
        self._free_slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(width):
            self._free_slots.put(None)
        self._spare_threads = threading.Semaphore(width - 1)

    @property
    def in_flight(self) -> int:
        return self.width - self._free_slots.qsize()

    def hold_case(self) -> AbstractContextManager[None]:
        """Waits until a further case may start. With a fixed limit, the number of threads sees to that."""
        return nullcontext()

    @contextmanager
    def hold_slot(self, endpoint: Endpoint) -> Iterator[Slot]:
        """Waits for a free slot, and holds it for the length of one call."""
        self._free_slots.get()
        try:
            if self.stop.is_set():
                raise CaseCancelled
            yield Slot()
        finally:
            self._free_slots.put(None)

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Returns the jobs' results, in order. The calling thread works too, so nesting cannot deadlock."""
        if self.width == 1 or len(jobs) < 2:
            return [job() for job in jobs]
        results: list[Any] = [None] * len(jobs)
        failures: list[BaseException] = []
        pending = iter(list(enumerate(jobs)))

        def work() -> None:
            try:
                for index, job in pending:
                    results[index] = job()
            except BaseException as error:
                failures.append(error)

        def work_and_release() -> None:
            work()
            self._spare_threads.release()

        threads = [
            start_thread(work_and_release) for _ in jobs[1:] if self._spare_threads.acquire(blocking=False)
        ]
        work()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        return results

    def repeat(self, step: Callable[[], bool], threads: int, tick: Callable[[], None]) -> None:
        """Calls `step` on several threads until it returns False on each, and `tick` here meanwhile."""
        ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

        def work() -> None:
            try:
                while not self.stop.is_set() and step():
                    pass
            except BaseException as error:
                ended.put(error)
            else:
                ended.put(None)

        try:
            for _ in range(threads):
                start_thread(work)
            for _ in range(threads):
                if error := _wait_for_next(ended, tick):
                    raise error
        except BaseException:
            self.stop.set()
            raise


def _wait_for_next(events: "queue.SimpleQueue[T]", tick: Callable[[], None]) -> T:
    while True:
        try:
            return events.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            tick()
