"""Reads single keys: as they are pressed in a terminal, or else from the text on standard input."""

import contextlib
import os
import sys
from collections.abc import Iterator

from digline.core.errors import Refusal

_END_OF_INPUT = "\x04"


def is_typed() -> bool:
    """Tells whether the keys come from a person, who can correct a wrong one."""
    return sys.stdin is not None and sys.stdin.isatty()


@contextlib.contextmanager
def open_keys() -> Iterator[Iterator[str]]:
    """Yields the keys, without white space, until the input ends or Ctrl-D is pressed."""
    if sys.platform == "win32" or not is_typed():
        yield _read_text()
    else:
        import termios
        import tty

        descriptor = sys.stdin.fileno()
        before = termios.tcgetattr(descriptor)
        try:
            # This drops what was typed before, and leaves Ctrl-C a signal.
            tty.setcbreak(descriptor)
            yield _read_presses(descriptor)
        finally:
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


def _read_text() -> Iterator[str]:
    try:
        while sys.stdin and (key := sys.stdin.read(1)):
            if not key.isspace() and key != "\N{BYTE ORDER MARK}":
                yield key
    except UnicodeDecodeError:
        raise Refusal("standard input is not text, so nothing was written.") from None


def _read_presses(descriptor: int) -> Iterator[str]:
    while pressed := os.read(descriptor, 1024):
        # An arrow or Alt key sends an escape and then letters, which nobody meant as answers.
        for key in pressed.decode(errors="replace").partition("\x1b")[0]:
            if key == _END_OF_INPUT:
                return
            if not key.isspace():
                yield key
