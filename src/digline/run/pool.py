"""Runs jobs side by side, with a bound on the calls in flight.

Threads are daemons and are never joined on the way out, so Ctrl-C does not wait for a slow call.
"""

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")

_TICK_SECONDS = 0.1


class Abandoned(BaseException):
    """The run is stopping; unwinds a case without making further calls."""


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """The thread inherits the caller's context, which routes its output to the right case."""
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

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Held for the length of one call."""
        self._free_slots.get()
        try:
            if self.stop.is_set():
                raise Abandoned
            yield
        finally:
            self._free_slots.put(None)

    def spread(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """The jobs' results, in order. The caller works too, so nested use cannot deadlock."""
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

        def help_out() -> None:
            work()
            self._spare_threads.release()

        helpers = [start_thread(help_out) for _ in jobs[1:] if self._spare_threads.acquire(blocking=False)]
        work()
        for helper in helpers:
            helper.join()
        if failures:
            raise failures[0]
        return results

    def drain(self, step: Callable[[], bool], threads: int, tick: Callable[[], None]) -> None:
        """Call `step` on some threads until each is told False, and `tick` here meanwhile."""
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
                if error := _next_ticking(ended, tick):
                    raise error
        except BaseException:
            self.stop.set()
            raise


def _next_ticking(events: "queue.SimpleQueue[T]", tick: Callable[[], None]) -> T:
    while True:
        try:
            return events.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            tick()
