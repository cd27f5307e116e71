"""Lets a waiting retry learn that the run has been interrupted."""

import threading
import time
from contextvars import ContextVar

from digline.core.errors import CallError

STOP: ContextVar[threading.Event | None] = ContextVar("digline_stop", default=None)


def pause(seconds: float) -> None:
    """Sleep, or raise as soon as the run wants no further call."""
    stop = STOP.get()
    if stop is None:
        time.sleep(seconds)
    elif stop.wait(seconds):
        raise CallError("the run was interrupted before this call was made")
