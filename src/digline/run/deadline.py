"""Calls the user's code with a deadline, and says what went wrong in the user's own frames."""

import signal
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from digline.core.errors import CallError, Refusal, explain
from digline.core.loop import Overdue, settled
from digline.run.pool import start_thread

_NOT_THEIRS = (str(Path(__file__).parent.parent), "<", *map(sysconfig.get_path, ("stdlib", "purelib")))
_MOST_FRAMES = 8


def within(seconds: float, call: Callable[[], Any], *, blocking: bool = True) -> Any:
    """The call's result, awaited if need be. Raises `Overdue`."""
    seconds = min(seconds, 1e8)  # Timers refuse more.
    if not blocking:
        value = call()
    elif threading.current_thread() is threading.main_thread():
        value = _under_alarm(seconds, call)
    else:
        value = _on_own_thread(seconds, call)
    return settled(value, seconds)


def _ring(*_: object) -> NoReturn:
    raise Overdue


def _under_alarm(seconds: float, call: Callable[[], Any]) -> Any:
    # A function that may not be thread-safe stays on pytest's thread, where only a signal can cut it.
    if not hasattr(signal, "SIGALRM") or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        return call()
    signal.signal(signal.SIGALRM, _ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _on_own_thread(seconds: float, call: Callable[[], Any]) -> Any:
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = start_thread(work)
    thread.join(seconds)
    if outcome.done():
        return outcome.result()
    frame = sys._current_frames().get(thread.ident or 0)
    raise Overdue(traceback.extract_stack(frame) if frame else [])


def blame(who: str, error: BaseException, timeout: float) -> str:
    """Why a call of the user's code gave nothing, with the frames that are theirs."""
    if isinstance(error, CallError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, Overdue):
        headline = f"{who} did not finish within {timeout:g} s, the suite's `timeout`"
        frames = error.args[0] if error.args else frames
    else:
        headline = f"{who} {'was refused:' if isinstance(error, Refusal) else 'raised'} {explain(error)}"
    theirs = [frame for frame in frames if not frame.filename.startswith(_NOT_THEIRS)][-_MOST_FRAMES:]
    return "\n".join([headline, *(_frame_line(frame) for frame in theirs)])


def _frame_line(frame: traceback.FrameSummary) -> str:
    return f"  {frame.filename}:{frame.lineno} in {frame.name}\n    {frame.line or ''}".rstrip()
