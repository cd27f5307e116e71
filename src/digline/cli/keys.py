"""Asks questions that one key answers, so that no stray text can answer them.

In a terminal, an answer is one key that arrives by itself. Anything else, like pasted text or a typed word,
is dropped with all that follows it up to Enter. From a pipe, a line must be all keys before the first
of them counts, and a wrong one is refused, since no script can correct it.
"""

import contextlib
import os
import select
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from digline.cli.common import print_text
from digline.core.errors import Refusal
from digline.report.text import to_one_line

_ALL_KEYS = "ynasq?"
_END_OF_INPUT = "\x04"
_PAUSE_SECONDS = 0.015
"""Shorter than the time between two repeats of a key that is held down."""
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True, slots=True)
class Keyboard:
    inputs: Iterator[str]
    is_typed: bool

    def ask(self, question: str, meanings: Mapping[str, str]) -> str:
        """Returns one of the keys of `meanings`, or `q`, which the end of the input stands for."""
        while True:
            print_text(f"{question} [{','.join(meanings)},?]? ", end="")
            sys.stdout.flush()
            key = next(filter(None, self.inputs), "q")
            if key in meanings or key == "q":
                print_text(key)
                return key
            if key != "?" and not self.is_typed:
                raise _refuse(key, meanings)
            print_text("\n" + "\n".join(f"  {name}: {meaning}" for name, meaning in meanings.items()))
            if key != "?":
                self._wait_for_enter()

    def _wait_for_enter(self) -> None:
        print_text("That was not one of these keys by itself, so it was ignored. Press Enter to go on.")
        sys.stdout.flush()
        for typed in self.inputs:
            if not typed:
                return


def _refuse(key: str, keys: Iterable[str]) -> Refusal:
    known = ", ".join(keys)
    return Refusal(f"`{to_one_line(key)}` on standard input is none of {known}, so nothing was written.")


@contextlib.contextmanager
def open_keyboard() -> Iterator[Keyboard]:
    if sys.stdin is None or not sys.stdin.isatty():
        yield Keyboard(_read_piped_keys(), is_typed=False)
    elif sys.platform == "win32":
        yield Keyboard(map(str.strip, sys.stdin), is_typed=True)
    else:
        import termios
        import tty

        descriptor = sys.stdin.fileno()
        before = termios.tcgetattr(descriptor)
        try:
            # This drops what was typed before, and leaves Ctrl-C a signal.
            tty.setcbreak(descriptor)
            yield Keyboard(_read_bursts(descriptor), is_typed=True)
        finally:
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


def _read_piped_keys() -> Iterator[str]:
    try:
        while sys.stdin and (line := sys.stdin.readline(_LONGEST_LINE)):
            keys = "".join(line.removeprefix("\N{BYTE ORDER MARK}").split())
            for key in keys:
                if key not in _ALL_KEYS:
                    raise _refuse(key, _ALL_KEYS)
            yield from keys
    except UnicodeDecodeError:
        raise Refusal("standard input is not text, so nothing was written.") from None


def _read_bursts(descriptor: int) -> Iterator[str]:
    """Yields what arrives between two pauses, less white space around it. Enter alone is the empty text."""
    while burst := os.read(descriptor, 1024):
        while select.select([descriptor], [], [], _PAUSE_SECONDS)[0] and (more := os.read(descriptor, 1024)):
            burst += more
        text = burst.decode(errors="replace")
        if text == _END_OF_INPUT:
            return
        # An arrow or Alt key starts with an escape. The space between two typed words is no Enter.
        if not text.startswith("\x1b") and text.strip(" \t"):
            yield text.strip()
