"""What differs on Windows: file names, drives, quoting for the shell, and files that are held open."""

import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import PurePath

from digline.core.errors import Refusal

ON_WINDOWS = sys.platform == "win32"

_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[\w+=:./\\-][\w@+=:./\\-]*", re.ASCII)
_RETRY_WAITS = (0.05, 0.1, 0.25, 0.5, 1.0)


def is_reserved_name(name: str) -> bool:
    """Tells whether this system keeps a name from folders, as Windows does `aux` and `v1.`."""
    return ON_WINDOWS and (name.endswith(".") or bool(_DEVICE.fullmatch(name)))


def make_relative(path: PurePath, start: PurePath) -> str:
    """Returns the path from `start`, with forward slashes. One on another drive stays absolute."""
    try:
        return type(path)(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.as_posix()


def join_command(words: Iterable[str]) -> str:
    """Quotes words for this system's shell."""
    return " ".join(map(_quote_for_windows if ON_WINDOWS else shlex.quote, words))


def _quote_for_windows(word: str) -> str:
    # Not `subprocess.list2cmdline`: it leaves `&` and `|` bare, and `cmd.exe` takes its `\"` for an end.
    if _PLAIN_WORD.fullmatch(word):
        return word
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'


def retry_while_open(change: Callable[[], object], name: str) -> None:
    """Replaces or deletes a file, which Windows forbids while a scanner or an editor has it open."""
    for wait in (*_RETRY_WAITS, None):
        try:
            change()
            return
        except PermissionError:
            if not ON_WINDOWS:
                raise
            if wait is not None:
                time.sleep(wait)
    raise Refusal(f"{name} is open in another program, or read-only. Free it, and try again.")
