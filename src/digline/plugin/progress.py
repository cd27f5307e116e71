"""A live line under pytest's own, since a wave reports nothing until it ends."""

import os
import time

from digline.plugin.record import Record
from digline.report.wording import spending

_REDRAW_SECONDS = 0.1
# Make room below, remember the cursor, write there without wrapping, and go back.
_BELOW = "\x1bD\x1b[A\x1b7\x1b[B\r\x1b[?7l{}\x1b[K\x1b[?7h\x1b8"


class LiveLine:
    def __init__(self, terminal: int) -> None:
        # Its own descriptor: while a wave runs, pytest has pointed the usual one at a capture file.
        self._terminal: int | None = os.dup(terminal)
        self._drawn_at = time.monotonic()
        self._visible = False

    def draw(self, record: Record) -> None:
        if time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            cases = f"{len(record.results):,} of {len(record.plan.needs):,} cases"
            self._write(f"digline: {cases}; {spending(record.spend)}")

    def clear(self) -> None:
        if self._visible:
            self._write("")

    def close(self) -> None:
        self.clear()
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def _write(self, text: str) -> None:
        if self._terminal is not None:
            os.write(self._terminal, _BELOW.format(text).encode())
        self._drawn_at, self._visible = time.monotonic(), bool(text)
