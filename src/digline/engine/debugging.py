"""Helps the user to debug their own code: says where it failed, and keeps what a debugger needs of a case."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from digline._util.context import setting
from digline._util.files import is_users_file
from digline.calls.deadline import DeadlineExceeded
from digline.core.calls import CallError, explain
from digline.core.errors import Refusal
from digline.run.results import Trace

StartDebugger = Callable[[FrameType], None]

_MOST_FRAMES = 8
_WRONG_LOOP = re.compile(r"(bound|attached) to a different (event )?loop|Event loop is closed")
_USE_ONE_LOOP = (
    "It runs an event loop of its own, as `run_sync` and `asyncio.run` do, with a client that another loop "
    "has used. Make it `async def` and await the call, so that all cases share one loop."
)


class DebuggerQuit(KeyboardInterrupt):
    """The user has quit the debugger. The engine lets it through as it does Ctrl-C."""


class TracedFailure(CallError):
    """A call to a target failed, in a suite with `trace`."""

    trace: Trace | None = None
    known_usd = 0.0
    """What the call is known to have cost, even if the total is unknown."""


@dataclass(slots=True)
class RunningCase:
    id: str
    overlaps: bool = False
    """Other calls may be in flight beside its own."""
    raised: dict[object, BaseException] | None = None
    """The first exception from each place in the user's code, if these are wanted."""


CURRENT_CASE: ContextVar[RunningCase | None] = ContextVar("digline_current_case", default=None)
"""For what the user's code sets off, and so can be given no argument: a `breakpoint()`, or a span."""


def running_case(case: RunningCase) -> AbstractContextManager[None]:
    return setting(CURRENT_CASE, case)


def describe_failure(who: str, error: BaseException, timeout: float) -> str:
    """Says why a call of the user's code gave nothing, with the frames that are the user's own.

    Every exception that becomes a reason comes through here, so this also keeps it for `--pdb`.
    """
    keep_for_post_mortem(error)
    if isinstance(error, CallError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, DeadlineExceeded):
        lines = [f"{who} did not finish within {timeout:g} s, the suite's `timeout`"]
        if (case := CURRENT_CASE.get()) and case.overlaps:
            lines[0] += ". If its calls wait in a queue, lower `concurrency`"
        if error.args:
            frames = error.args[0]
    else:
        what = "was refused:" if isinstance(error, Refusal) else "raised"
        lines = [f"{who} {what} {explain(error)}"]
        if _WRONG_LOOP.search(lines[0]) and any(frame.name == "run_until_complete" for frame in frames):
            lines.append(_USE_ONE_LOOP)
    own_frames = [frame for frame in frames if is_users_file(frame.filename)]
    for frame in own_frames[-_MOST_FRAMES:]:
        lines.append(f"  {frame.filename}:{frame.lineno} in {frame.name}\n    {frame.line or ''}".rstrip())
    return "\n".join(lines)


def keep_for_post_mortem(error: BaseException) -> None:
    """Keeps an exception that came through the user's code with the current case."""
    case = CURRENT_CASE.get()
    if case is None or case.raised is None:
        return
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, CallError):
        places = places[-1:]  # One of our own stands for an exception that is kept already, or for none.
    for file, line in reversed(places):
        if is_users_file(file):
            case.raised.setdefault((file, line), error)
            return


@dataclass(slots=True)
class EntryBreakpoint:
    """Starts a debugger, if one is given, where one call enters the target.

    The code of a generator or a coroutine starts after the call has returned, and maybe on another thread.
    """

    target: Any
    start_debugger: StartDebugger | None
    _was_hit: bool = field(default=False, init=False)

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Looks out for the target on this thread."""
        start_debugger = self.start_debugger
        if start_debugger is None or self._was_hit:
            yield
            return
        code = getattr(inspect.unwrap(self.target), "__code__", None)
        earlier_tracer = sys.gettrace()

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if frame.f_code is code or is_users_file(frame.f_code.co_filename):
                self._was_hit = True
                sys.settrace(earlier_tracer)
                start_debugger(frame)
            return frame.f_trace

        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(earlier_tracer)
