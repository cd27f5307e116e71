"""Runs awaitables for code that is not `async`.

They all run on one long-lived event loop with a thread of its own. Being private, it cannot be closed by
another test, and a client made on it stays usable. Every thread here is a daemon, so a call that hangs does
not keep the process alive.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_MOST_THREADS = 512
_starting = threading.Lock()


def await_value(value: Any, wait: Callable[[Future[Any]], Any] = Future.result) -> Any:
    """Returns the value, awaited first if it is awaitable.

    `wait` blocks until a future has its result. If it raises instead, the awaitable is cancelled.
    """
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio  # Slow to load, and most suites await nothing.

    with _starting:
        loop = _start_loop()
    future = asyncio.run_coroutine_threadsafe(_capture_outcome(value), loop)
    try:
        result, error = wait(future)
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    loop.set_default_executor(DaemonExecutor())
    threading.Thread(target=loop.run_forever, name="digline-loop", daemon=True).start()
    return loop


async def _capture_outcome(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    # A `SystemExit` that escapes a task would stop the loop for every later call.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


class DaemonExecutor(ThreadPoolExecutor):
    """The executor behind `asyncio.to_thread`. It runs jobs on daemon threads that nobody joins.

    Python joins the threads of an ordinary `ThreadPoolExecutor` at exit, and it has so few that calls which
    timed out and still hang would use them up. This is a subclass only because asyncio demands one.
    """

    def __init__(self) -> None:
        super().__init__()
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(_MOST_THREADS)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(function, *args, **kwargs)))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name="digline-executor", daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            run_into(*self._jobs.get())
            self._idle.release()


def run_into(future: Future[Any], job: Callable[[], Any]) -> None:
    """Runs a job, unless its future is cancelled, and gives the future its result or exception."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
