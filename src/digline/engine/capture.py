"""Keeps what a case prints and logs with that case, although many run at once.

The standard streams and the log handlers belong to the whole process. So `route_output` intercepts them
once, for a whole batch, and `capture_into` says in a context variable whose output a thread is making.
"""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO

from digline._util.context import setting


class CaseOutput:
    """What one case has printed and logged."""

    def __init__(self) -> None:
        # Opened on the first write: most cases are silent, and a run with stages holds them all.
        self._streams: dict[str, io.StringIO] = {}

    def write(self, stream: str, text: str) -> int:
        if stream not in self._streams:
            self._streams.setdefault(stream, io.StringIO())  # Another of its threads may have come first.
        return self._streams[stream].write(text)

    def read(self) -> dict[str, str]:
        texts = dict.fromkeys(("stdout", "stderr", "log"), "")
        for name in texts:
            if name in self._streams:
                texts[name] = self._streams[name].getvalue()
        return texts


_CURRENT_OUTPUT: ContextVar[CaseOutput | None] = ContextVar("digline_captured", default=None)


def capture_into(output: CaseOutput | None) -> AbstractContextManager[None]:
    """Chooses where `route_output` sends what this thread, and those that it starts, print and log."""
    return setting(_CURRENT_OUTPUT, output)


class _StreamProxy:
    """Replaces a standard stream. Threads that belong to no case write straight through."""

    def __init__(self, name: str, stream: TextIO) -> None:
        self._name = name
        self._stream = stream

    def write(self, text: str) -> int:
        captured = _CURRENT_OUTPUT.get()
        if captured:
            return captured.write(self._name, text)
        return self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _divert_record(handler: logging.Handler, record: logging.LogRecord) -> bool:
    """A log filter that keeps a case's records from a handler, and writes them to the case's output."""
    if captured := _CURRENT_OUTPUT.get():
        captured.write("log", handler.format(record) + "\n")
    return captured is None


@contextmanager
def route_output(log_handlers: Sequence[logging.Handler], *, streams: bool) -> Iterator[None]:
    """While active, sends what is logged, and with `streams` printed, to the current case's output."""
    stdout: Any = sys.stdout
    stderr: Any = sys.stderr
    if streams:
        stdout = _StreamProxy("stdout", stdout)
        stderr = _StreamProxy("stderr", stderr)
    with ExitStack() as stack:
        # Redirected even without `streams`, so that they are put back if a case leaves them replaced.
        stack.enter_context(redirect_stdout(stdout))
        stack.enter_context(redirect_stderr(stderr))
        for handler in log_handlers:
            divert = partial(_divert_record, handler)
            handler.addFilter(divert)
            stack.callback(handler.removeFilter, divert)
        yield
