"""Ends a call that runs too long.

Python cannot stop a running function, so there are three ways. An awaitable is cancelled. A plain function
on the main thread, where it stays in case it is not thread-safe, is interrupted by an alarm signal. One that
is called from any other thread gets a thread of its own, which is abandoned. All three go by `CLOCK`.
"""

import contextvars
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from digline._util.awaiting import await_value, run_into

T = TypeVar("T")

Awaiter = Callable[[Any, float], Any]
"""Returns a value, awaited first if it is awaitable. Raises `DeadlineExceeded` after so many seconds."""

_SHORTEST_WAIT_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 1e6  # Timers refuse much more.


class DeadlineExceeded(BaseException):
    """A call ran past its deadline. Not an `Exception`, so that a retry loop cannot swallow it.

    Its argument, if it has one, is the stack of the thread that was abandoned.
    """


class Clock:
    """The clock of deadlines and latencies. It stops while a debugger waits at its prompt."""

    def __init__(self) -> None:
        self._pausing = threading.RLock()
        self._state: tuple[float, float | None] = 0.0, None
        """The seconds left out so far, and the time shown while paused. One value, so no reader locks."""

    @property
    def is_paused(self) -> bool:
        return self._state[1] is not None

    def now(self) -> float:
        """Returns seconds since some fixed moment, without the pauses."""
        left_out, stopped_at = self._state
        if stopped_at is not None:
            return stopped_at
        return time.perf_counter() - left_out

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Stops the clock while active. Threads take turns."""
        with self._pausing:
            was_paused = self.is_paused
            stopped_at = self.now()
            try:
                self._state = 0.0, stopped_at
                yield
            finally:
                if not was_paused:
                    self._state = time.perf_counter() - stopped_at, None

    def wait_while_paused(self) -> None:
        """Returns once no other thread has the clock paused."""
        with self._pausing:
            pass

    def time_until(self, deadline: float) -> float:
        """Returns how long to wait before looking again, or 0 once the deadline has passed."""
        shortest = _SHORTEST_WAIT_SECONDS if self.is_paused else 0
        return min(max(deadline - self.now(), shortest), _LONGEST_WAIT_SECONDS)


CLOCK = Clock()


def wait_for(value: Any, seconds: float = math.inf) -> Any:
    """The `Awaiter` that uses digline's own event loop."""
    return await_value(value, partial(wait_for_result, deadline=CLOCK.now() + seconds))


def wait_for_result(future: Future[T], deadline: float) -> T:
    """Returns a future's result. Raises `DeadlineExceeded` once `CLOCK` has passed the deadline."""
    if not _wait_until_done(future, deadline):
        raise DeadlineExceeded
    return future.result()


def _wait_until_done(future: Future[Any], deadline: float) -> bool:
    done = threading.Event()  # Not `concurrent.futures.wait`, which a plain `cancel` does not wake.
    future.add_done_callback(lambda _: done.set())
    while left := CLOCK.time_until(deadline):
        if done.wait(left):
            return True
    return done.is_set()


def call_with_deadline(
    seconds: float, function: Callable[[], Any], *, blocking: bool = True, awaiter: Awaiter = wait_for
) -> Any:
    """Returns the function's result, awaited if need be. Raises `DeadlineExceeded`.

    `blocking` is False when the function cannot hang this thread: it is `async`, or keeps its own deadline.
    """
    if not blocking or seconds == math.inf:
        value = function()
    elif threading.current_thread() is threading.main_thread():
        with _alarm_after(seconds):
            value = function()
    else:
        value = _call_on_own_thread(seconds, function)
    return awaiter(value, seconds)


@contextmanager
def _alarm_after(seconds: float) -> Iterator[None]:
    """Raises `DeadlineExceeded` inside its block when the time is up, unless the signal is another's."""
    if not hasattr(signal, "SIGALRM") or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    deadline = CLOCK.now() + seconds
    set_alarm = partial(_set_alarm, deadline)
    signal.signal(signal.SIGALRM, set_alarm)
    try:
        set_alarm()
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if not CLOCK.time_until(deadline):
        raise DeadlineExceeded  # The block caught it, so what it gave is a fallback.


def _set_alarm(deadline: float, *_: object) -> None:
    """Raises `DeadlineExceeded` if it is time. It handles the alarm too, which a pause makes early."""
    left = CLOCK.time_until(deadline)
    if not left:
        raise DeadlineExceeded
    signal.setitimer(signal.ITIMER_REAL, left, max(left, 1))  # Again, if the call goes on.


def _call_on_own_thread(seconds: float, function: Callable[[], Any]) -> Any:
    future: Future[Any] = Future()
    thread = start_thread(partial(run_into, future, function))
    if _wait_until_done(future, CLOCK.now() + seconds):
        return future.result()
    frame = sys._current_frames().get(thread.ident or 0)
    raise DeadlineExceeded(traceback.extract_stack(frame) if frame else [])


def start_thread(work: Callable[[], object]) -> threading.Thread:
    """Starts a daemon thread in the caller's context, which routes its output to the right case."""
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=(work,), name="digline", daemon=True)
    thread.start()
    return thread
