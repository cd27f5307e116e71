"""Calling the user's code: how a call fails, and what a running check may call."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypeVar

from digline._util.awaiting import await_value
from digline.core.errors import Refusal
from digline.core.values import Usage

T = TypeVar("T")
Role = Literal["judge", "embedder"]
"""What a check calls. An embedder is asked as a judge is, with a list of texts for its prompt."""


class CallError(Exception):
    """A target or judge gave no usable reply. Shown as it is, never with a traceback.

    `systemic` means that every other call would fail alike (nothing listening, a bad key), so
    the run stops calling after a few. A failed call may still have been billed: hence the cost.
    """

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
        return read(await_value(judge(prompt)))

    def wait_for(self, value: Any) -> Any:
        """Returns the value, awaited first if it is awaitable."""
        return await_value(value)

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Returns the results of independent jobs, in their order."""
        return [job() for job in jobs]

    def note_exception(self, error: Exception) -> None:
        """Is told of an exception of the user's code that a check turns into its verdict."""


_DIRECT = CheckContext()
CHECK_CONTEXT: ContextVar[CheckContext] = ContextVar("digline_check_context", default=_DIRECT)
