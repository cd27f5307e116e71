"""The executor behind `asyncio.to_thread` on digline's event loop.

Python joins the threads of an ordinary `ThreadPoolExecutor` at exit, so one call that timed out and still
hangs would keep the process alive. It also has few threads, which such calls would use up.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

_MOST_THREADS = 512


class DaemonExecutor(ThreadPoolExecutor):
    """Runs jobs on daemon threads that nobody joins. It is a subclass only because asyncio demands one."""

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
