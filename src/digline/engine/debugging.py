"""What a debugger needs of a running case: the exceptions of the user's code, and the target's first line."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from digline._util.files import is_users_file
from digline.calls.deadline import DeadlineExceeded
from digline.core.calls import CallError, explain
from digline.core.errors import Refusal

_MOST_FRAMES = 8
_WRONG_LOOP = re.compile(r"(bound|attached) to a different (event )?loop|Event loop is closed")
_USE_ONE_LOOP = (
    "It runs an event loop of its own, as `run_sync` and `asyncio.run` do, with a client that another loop "
    "has used. Make it `async def` and await the call, so that all cases share one loop."
)


class DebuggerQuit(KeyboardInterrupt):
    """The user has quit the debugger. The engine lets it through as it does Ctrl-C."""


@dataclass(slots=True)
class DebuggedCase:
    id: str
    overlaps: bool
    """Other calls may be in flight beside its own."""
    start_debugger: Callable[[FrameType], None] | None
    """Given the first frame of each call to the target."""
    raised: dict[object, BaseException] | None
    """The first exception from each place in the user's code, if these are wanted."""


CURRENT_CASE: ContextVar[DebuggedCase | None] = ContextVar("digline_debugged_case", default=None)


def keep_for_post_mortem(error: BaseException) -> None:
    """Keeps an exception that came through the user's code with the current case."""
    if (case := CURRENT_CASE.get()) is None or case.raised is None:
        return
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    # Our own `CallError` stands for an exception that is kept already, or for none.
    candidates = places[-1:] if isinstance(error, CallError) else places
    if own := [place for place in candidates if is_users_file(place[0])]:
        case.raised.setdefault(own[-1], error)


def describe_failure(who: str, error: BaseException, timeout: float) -> str:
    """Says why a call of the user's code gave nothing, with the frames that are the user's own.

    Every exception that becomes a reason comes through here, so this also keeps it for `--pdb`.
    """
    keep_for_post_mortem(error)
    if isinstance(error, CallError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, DeadlineExceeded):
        headline = f"{who} did not finish within {timeout:g} s, the suite's `timeout`"
        frames = error.args[0] if error.args else frames
    else:
        headline = f"{who} {'was refused:' if isinstance(error, Refusal) else 'raised'} {explain(error)}"
        if _WRONG_LOOP.search(headline) and any(each.name == "run_until_complete" for each in frames):
            headline += f"\n{_USE_ONE_LOOP}"
    own = [frame for frame in frames if is_users_file(frame.filename)][-_MOST_FRAMES:]
    lines = (f"  {each.filename}:{each.lineno} in {each.name}\n    {each.line or ''}" for each in own)
    return "\n".join([headline, *map(str.rstrip, lines)])


@dataclass(slots=True)
class EntryBreakpoint:
    """Starts the current case's debugger, if it has one, where one call enters the target.

    The code of a generator or a coroutine starts after the call has returned, and maybe on another thread.
    """

    target: Any
    _was_hit: bool = field(default=False, init=False)

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Looks out for the target on this thread."""
        case = CURRENT_CASE.get()
        if case is None or (start := case.start_debugger) is None or self._was_hit:
            yield
            return
        code, before = getattr(inspect.unwrap(self.target), "__code__", None), sys.gettrace()

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            if frame.f_code is code or is_users_file(frame.f_code.co_filename):
                self._was_hit = True
                sys.settrace(before)
                start(frame)
            return frame.f_trace

        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(before)
