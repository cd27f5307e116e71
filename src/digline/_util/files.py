"""Reads and writes the user's files, and allows for Windows."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import stat
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath

from digline._util.installed import is_installed as is_installed
from digline._util.installed import is_users_file as is_users_file
from digline.core.errors import Refusal

MOST_MEGABYTES = 256
_MOST_DIGESTED_BYTES = 2**26  # Reading a model's weights in every run would take too long.

ON_WINDOWS = sys.platform == "win32"

_DEVICE = re.compile(r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[\w+=:./\\-][\w@+=:./\\-]*", re.ASCII)
_RETRY_WAITS = (0.05, 0.1, 0.25, 0.5, 1.0)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_MEGABYTES * 2**20:
            raise Refusal(f"`{path.name}` is over the limit of {MOST_MEGABYTES} MB. Split it up.")
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"`{path.name}` cannot be read: {error.strerror}.") from None


def decode(data: bytes, encoding: str | None = None) -> str:
    """Reads bytes in this encoding, or as Unicode, without a byte-order mark. Raises `UnicodeError`."""
    return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")


def read_text(path: Path) -> str:
    """Returns a file's text, with LF line ends and no byte-order mark. Raises `Refusal`."""
    data = read_bytes(path)
    try:
        return with_lf(decode(data))
    except UnicodeError as error:
        line = find_error_line(data, error)
        raise Refusal(f"line {line} of `{path.name}` is not UTF-8 text. Save it as UTF-8.") from None


def find_error_line(data: bytes, error: UnicodeError) -> int:
    return data.count(b"\n", 0, getattr(error, "start", 0)) + 1


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Replaces a file atomically, so that no reader sees half of it. Raises `Refusal`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _replace_bytes(path, data)
    except OSError as error:
        is_blocked = isinstance(error, FileExistsError)
        cause = "a file stands where a folder is needed" if is_blocked else error.strerror
        raise Refusal(f"{format_path(path)} cannot be written: {cause}. Choose another place.") from None


def _replace_bytes(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # Such as a pipe.
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".digline-{os.getpid()}.draft")
    try:
        draft.touch()
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.write_bytes(data)
        retry_while_open(lambda: draft.replace(path), format_path(path))
    finally:
        draft.unlink(missing_ok=True)


def format_path(path: Path, start: Path | None = None) -> str:
    """Writes a path from `start` or the working directory, if it lies there, so a terminal can link it."""
    start = start or Path.cwd()
    if path.is_relative_to(start):
        path = path.relative_to(start)
    return path.as_posix()


def find_project_root(folder: Path) -> Path:
    """Returns the git work tree that holds the folder, or the folder itself if there is none."""
    folder = folder.resolve()
    for parent in (folder, *folder.parents):
        if (parent / ".git").exists():
            return parent
    return folder


def digest_file(path: Path) -> str | None:
    """Returns a digest of a file's content, whatever its line ends, or of the names in a folder.

    None if there is neither.
    """
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            names = sorted(child.name for child in path.iterdir() if not child.name.startswith((".", "__")))
            data = ascii(names).encode()
        elif not stat.S_ISREG(status.st_mode):
            return None
        elif status.st_size > _MOST_DIGESTED_BYTES:
            data = f"{status.st_size} {status.st_mtime_ns}".encode()
        else:
            data = _read_settled(path).replace(b"\r\n", b"\n")
    except (OSError, ValueError):
        return None
    return hashlib.sha256(data).hexdigest()[:16]


def _read_settled(path: Path) -> bytes:
    """Reads a file. An SQLite database is read as it will be once its write-ahead log is folded in."""
    if Path(f"{path}-wal").exists():
        import sqlite3

        with contextlib.suppress(sqlite3.Error):
            uri = f"{path.absolute().as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
                return database.serialize()
    return path.read_bytes()


def is_users_class(cls: type) -> bool:
    return is_users_file(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")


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
    if ON_WINDOWS:
        return " ".join(map(_quote_for_windows, words))
    return shlex.join(words)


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
