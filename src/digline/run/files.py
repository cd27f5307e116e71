"""Reading and writing a user's text files, and showing their paths."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from digline.core.errors import Refusal

MOST_MEGABYTES = 256
_MOST_CHAOS = 0.2  # charset-normalizer's own limit for text that it believes.


@dataclass(frozen=True, slots=True)
class DecodedText:
    text: str
    is_legacy: bool
    """The bytes were not Unicode."""
    is_plausible: bool
    """It looks like writing, which bytes that were read in the wrong encoding seldom do."""


def decode(data: bytes, legacy_encoding: str | None = None) -> DecodedText | None:
    """Reads bytes as Unicode or else in the legacy encoding, without a byte-order mark.

    None if neither fits.
    """
    from charset_normalizer import from_bytes

    # The library sees UTF-16 only by its byte-order mark. And valid Unicode is right however odd it looks,
    # so there is no threshold, and the order of the candidates decides.
    unicode = json.detect_encoding(data).removesuffix("-sig").replace("-", "_")
    candidates = [unicode, legacy_encoding or unicode]
    matches = from_bytes(data, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    found = [
        DecodedText(str(m), unicode not in m.could_be_from_charset, m.chaos < _MOST_CHAOS) for m in matches
    ]
    return min(found, key=lambda each: each.is_legacy, default=None)


def read_text(path: Path, legacy_encoding: str | None = None) -> str:
    """The text with LF line ends and no byte-order mark."""
    data = read_bytes(path)
    if not (decoded := decode(data, legacy_encoding)):
        raise Refusal(
            f"line {find_non_utf8_line(data)} of `{path.name}` is not UTF-8 text. Save it as UTF-8."
        )
    return with_lf(decoded.text)


def find_non_utf8_line(data: bytes) -> int:
    lines = enumerate(data.splitlines(), 1)
    return next((number for number, line in lines if line.decode(errors="ignore").encode() != line), 1)


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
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
