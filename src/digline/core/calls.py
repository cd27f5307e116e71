"""Calling the user's code: how a call fails, how it is awaited, and what a running check may call.

Awaitables run on one long-lived event loop with a thread of its own. Being private, it cannot be closed by
another test, and a client made on it stays usable.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from digline.core.clock import CLOCK
from digline.core.errors import Refusal
from digline.core.values import Usage

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_starting = threading.Lock()
T = TypeVar("T")
Role = Literal["judge", "embedder"]
"""What a check calls. An embedder is asked as a judge is, with a list of texts for its prompt."""


class Overload(NamedTuple):
    """A server was too busy for a call."""

    is_rate_limit: bool
    retry_after: float | None

    @classmethod
    def of(cls, status: int, retry_after: float | None) -> Overload | None:
        return cls(status == 429, retry_after) if status in (429, 503, 529) else None


class CallError(Exception):
    """A target or judge gave no usable reply. Shown as it is, never with a traceback.

    `systemic` means that every other call would fail alike (nothing listening, a bad key), so
    the run stops calling after a few. A failed call may still have been billed: hence the cost.
    """

    overload: Overload | None = None

    def __init__(
        self,
        message: str,
        *,
        systemic: bool = False,
        cost_usd: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.systemic = systemic
        self.cost_usd = cost_usd
        self.usage = usage


class SpendLimitReached(CallError):
    """The call was not made."""


def explain(error: BaseException) -> str:
    """Returns an exception as a reason. Ours are already sentences; others need their type."""
    if isinstance(error, CallError | Refusal):
        return str(error)
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class DeadlineExceeded(BaseException):
    """A call ran past its deadline. Not an `Exception`, so that a retry loop cannot swallow it."""


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    import asyncio

    from digline.core.executor import DaemonExecutor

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


def wait_for_result(future: Future[T], deadline: float) -> T:
    """Returns a future's result. Raises `DeadlineExceeded` once `CLOCK` has passed the deadline."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    if not CLOCK.wait_until(deadline, done.wait):
        raise DeadlineExceeded
    return future.result()


def wait_for(value: Any, timeout: float | None = None) -> Any:
    """Returns the value, awaited first if it is awaitable. Raises `DeadlineExceeded`."""
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio

    with _starting:
        loop = _start_loop()
    future = asyncio.run_coroutine_threadsafe(_capture_outcome(value), loop)
    try:
        result, error = wait_for_result(future, math.inf if timeout is None else CLOCK.now() + timeout)
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result


class CheckContext:
    """How a running check asks a judge, awaits a value, or runs jobs side by side.

    This default does each in the plainest way, for a check that is called directly. During a run, the engine
    puts a subclass in `CHECK_CONTEXT`, which adds the spend limits, the timeout and the reuse of stored
    replies.
    """

    __slots__ = ()

    def ask_judge(
        self, judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], T], role: Role = "judge"
    ) -> T:
        """Returns the judge's reply, as `read` converts it. Raises whatever either raised."""
        return read(wait_for(judge(prompt)))

    def wait_for(self, value: Any) -> Any:
        """Returns the value, awaited first if it is awaitable."""
        return wait_for(value)

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Returns the results of independent jobs, in their order."""
        return [job() for job in jobs]

    def note_exception(self, error: Exception) -> None:
        """Is told of an exception of the user's code that a check turns into its verdict."""


_DIRECT = CheckContext()
CHECK_CONTEXT: ContextVar[CheckContext] = ContextVar("digline_check_context", default=_DIRECT)
