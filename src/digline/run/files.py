"""Reading and writing a user's text files, and showing their paths."""

import json
from pathlib import Path

from digline.core.errors import Refusal

MOST_MEGABYTES = 256


def read_text(path: Path, legacy_encoding: str | None = None) -> str:
    """The text with LF line ends and no byte-order mark."""
    data = _read_bytes(path)
    encoding = json.detect_encoding(data)  # Tells UTF-8, -16 and -32 apart, whatever the text is.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not legacy_encoding or encoding != "utf-8":
            line = data.count(b"\n", 0, error.start) + 1
            raise Refusal(f"line {line} of `{path.name}` is not UTF-8 text. Save it as UTF-8.") from None
        text = data.decode(legacy_encoding, "replace")
    return with_lf(text)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_MEGABYTES * 2**20:
            raise Refusal(f"`{path.name}` is over the limit of {MOST_MEGABYTES} MB. Split it up.")
        return path.read_bytes()
    except OSError as error:
        raise Refusal(f"`{path.name}` cannot be read: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        is_blocked = isinstance(error, FileExistsError)
        cause = "a file stands where a folder is needed" if is_blocked else error.strerror
        raise Refusal(f"{format_path(path)} cannot be written: {cause}. Choose another place.") from None


def format_path(path: Path, start: Path | None = None) -> str:
    """Writes a path from `start` or the working directory, if it lies there, so a terminal can link it."""
    start = start or Path.cwd()
    return (path.relative_to(start) if path.is_relative_to(start) else path).as_posix()
