"""Reading the files that a suite names: where they may lie, and how bytes become text."""

import json
import os
from pathlib import Path

from digline.core.errors import Refusal

MOST_MEGABYTES = 256
_PRIVATE_FOLDERS = {".git", ".digline"}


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


def perimeter_of(folder: Path) -> Path:
    """The git work tree that holds the folder, else the folder."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def declared_file(folder: Path, written: str | Path) -> Path:
    """The file that a suite in `folder` means. It may be sent to a model or committed, hence the limits."""
    path = folder / written
    try:
        real, exists = Path(os.path.realpath(path)), path.is_file()
    except (OSError, ValueError):
        raise Refusal(f"`{written}` cannot be opened. Check the path and its permissions.") from None
    perimeter = perimeter_of(folder)
    if not real.is_relative_to(perimeter):
        raise Refusal(
            f"`{written}` leads outside {perimeter}. A suite reads only from its git work tree "
            "(without one, from its own folder), so move the file in."
        )
    if private := _PRIVATE_FOLDERS.intersection(part.lower() for part in real.relative_to(perimeter).parts):
        raise Refusal(f"`{written}` lies under `{min(private)}`, which a suite may not read. Move it out.")
    if not exists:
        raise Refusal(f"`{written}` is not a file. Paths start from the suite's folder, {folder}.")
    return path


def shown(path: Path) -> str:
    """As a terminal can link it: from the working directory where that is shorter."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
