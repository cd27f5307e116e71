"""Awaits a target on an event loop that belongs to the engine's host, such as that of async fixtures.

Such a loop runs only while its own thread runs it. So that thread runs it whenever it waits: for its own
call, or for a batch whose threads submit theirs. Each call is a task of its own. When a batch ends, however
it ends, its tasks are cancelled and given time to unwind, so that none is alive while fixtures are torn down.
"""

import asyncio
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from typing import Any

from digline._util.awaiting import DaemonExecutor, run_into
from digline.calls.deadline import CLOCK, DeadlineExceeded, call_with_deadline, start_thread, wait_for_result

_TICK_SECONDS = 0.1
_ALARM_MARGIN_SECONDS = 1
_UNWINDING_SECONDS = 5
_UNSET = object()

# An exception is a value here, so that a target's own `TimeoutError` is not taken for the deadline.
_Ending = Future[tuple[Any, BaseException | None]]


class HostLoop:
    """An idle event loop, lent by the thread that makes this object.

    `timeout` is the suite's. `variables` are context variables for each call, unless the engine sets them.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, timeout: float, variables: Mapping[ContextVar[Any], Any]
    ) -> None:
        self._loop = loop
        self._timeout = timeout
        self._variables = variables
        self._host = threading.current_thread()
        self._host_context = copy_context()
        self._lock = threading.Lock()
        self._is_open = False
        self._awaited: set[_Ending] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @contextmanager
    def open_batch(self) -> Iterator[None]:
        """Accepts calls while active, and ends those that are left afterwards."""
        self._is_open = True
        try:
            with _use_daemon_threads(self._loop):
                yield
        finally:
            with self._lock:
                self._is_open = False
                for ending in self._awaited:
                    ending.cancel()
            self._run(self._wait_for_tasks())

    def run_during(self, work: Callable[[], None], tick: Callable[[], None]) -> None:
        """Does the work on another thread, while this one runs the loop and calls `tick` now and then."""
        done: Future[None] = Future()
        start_thread(partial(run_into, done, work))
        self._run_until(done, math.inf, tick)
        done.result()

    def wait_for(self, value: Any, seconds: float) -> Any:
        """An `Awaiter`, for any thread. The task gets the caller's context, and is cancelled at the end."""
        if not inspect.isawaitable(value):
            return value
        deadline = CLOCK.now() + seconds
        ending = _Ending()
        try:
            with self._lock:
                if not self._is_open:
                    _discard(value)
                    raise CancelledError
                self._awaited.add(ending)
                self._loop.call_soon_threadsafe(self._start, value, ending, deadline, self._make_context())
            if threading.current_thread() is self._host:
                self._run_until(ending, deadline)
            result, error = wait_for_result(ending, deadline)
        except CancelledError:
            # The batch was interrupted. Any other exception would be stored as the case's result.
            raise KeyboardInterrupt from None
        finally:
            with self._lock:
                self._awaited.discard(ending)
                ending.cancel()
        if error is not None:
            raise error
        return result

    def _make_context(self) -> Context:
        context = copy_context()
        for variable, value in self._variables.items():
            if context.get(variable, _UNSET) is self._host_context.get(variable, _UNSET):
                context.run(variable.set, value)
        return context

    def _start(self, value: Awaitable[Any], ending: _Ending, deadline: float, context: Context) -> None:
        if ending.cancelled():
            _discard(value)
            return
        task = self._loop.create_task(_settle(value, ending, deadline), context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

        def cancel_task(_: object) -> None:
            if ending.cancelled():
                self._call_soon(task.cancel)

        ending.add_done_callback(cancel_task)

    def _call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # After Ctrl-C, a thread may outlive the loop.
            self._loop.call_soon_threadsafe(callback)

    def _run_until(self, done: Future[Any], deadline: float, tick: Callable[[], None] = lambda: None) -> None:
        woken = self._loop.create_future()
        done.add_done_callback(lambda _: self._call_soon(partial(woken.set_result, None)))
        while not done.done() and (left := deadline - CLOCK.now()) > 0:
            self._run(asyncio.wait([woken], timeout=min(left, _TICK_SECONDS)))
            tick()

    def _run(self, awaitable: Awaitable[Any]) -> None:
        def run() -> None:
            self._loop.run_until_complete(awaitable)

        # A target that blocks the loop cannot be cancelled. The alarm raises inside it, as in a plain one.
        seconds = self._timeout + _ALARM_MARGIN_SECONDS
        with suppress(DeadlineExceeded):
            call_with_deadline(seconds, run, blocking=self._host is threading.main_thread())

    async def _wait_for_tasks(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=min(self._timeout, _UNWINDING_SECONDS))


async def _settle(value: Awaitable[Any], ending: _Ending, deadline: float) -> None:
    if ending.cancelled():
        _discard(value)
        return
    ended: tuple[Any, BaseException | None]
    try:
        ended = await value, None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # A `SystemExit` that escapes a task would stop the loop.
        ended = None, error
    if CLOCK.now() > deadline and not isinstance(ended[1], DeadlineExceeded):
        ended = None, DeadlineExceeded()
    with suppress(InvalidStateError):  # Its caller has stopped waiting.
        ending.set_result(ended)


def _discard(value: object) -> None:
    """Drops an awaitable that will never be awaited, without Python's warning."""
    if inspect.iscoroutine(value):
        value.close()


_get_executor = cache(DaemonExecutor)


@contextmanager
def _use_daemon_threads(loop: Any) -> Iterator[None]:
    """Runs `asyncio.to_thread` as digline's own loop does, unless the project chose the loop's executor."""
    # asyncio has no public way to read a loop's executor, or to unset it.
    before = getattr(loop, "_default_executor", _UNSET)
    if before is not None and getattr(before, "_thread_name_prefix", None) != "asyncio":
        yield
        return
    loop.set_default_executor(_get_executor())
    try:
        yield
    finally:
        loop._default_executor = before
