"""A file that a case holds in a variable, and the label that stands for it in text.

A run keeps no file's content. Where an answer's input holds some, the label takes its place, and a text
file's content is put back from the case for the checks. An image or a PDF has no place in text at all: its
label marks where a provider is to put it among the parts of a message.
"""

import base64
import codecs
import hashlib
import json
import mimetypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

PDF = "application/pdf"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    PDF: rb"%PDF-\d",
}
MEDIA_TYPES = tuple(_SIGNATURES)
"""The kinds that are told by their content, and that a model may take as a part of a message."""
IMAGE_TYPES = tuple(kind for kind in MEDIA_TYPES if kind != PDF)

_TextT = TypeVar("_TextT", str, str | None)


class File:
    """A file's content, as it was when the suite was loaded."""

    def __init__(self, path: str | os.PathLike[str], data: bytes, *, name: str | None = None) -> None:
        self.path = Path(path)
        self.data = data
        self.name = name or self.path.name
        """The path from the suite's folder, which is the same on every checkout."""
        signed = next((kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.S)), None)
        self.text = None if signed else _decode(data)
        """With LF line ends. None unless the file is text."""
        unknown = "application/octet-stream" if self.text is None else "text/plain"
        self.media_type = signed or guess_media_type(self.path) or unknown

    @cached_property
    def digest(self) -> str:
        """Of its content, whatever line ends a checkout gave a text."""
        return hashlib.sha256(self.data if self.text is None else self.text.encode()).hexdigest()[:12]

    @property
    def label(self) -> str:
        return f"[file {self.name} #{self.digest}]"

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.label if self.text is None else self.text

    def __repr__(self) -> str:
        # A case's digest is made of this.
        return self.label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.label == other.label

    def __hash__(self) -> int:
        return hash(self.label)


def guess_media_type(path: Path) -> str | None:
    """Goes by the extension, and leaves out the machine's own tables, which differ."""
    return _TYPES_BY_SUFFIX.get(path.suffix.lower())


_TYPES_BY_SUFFIX = {**mimetypes.MimeTypes().types_map[True], ".webp": "image/webp", ".md": "text/markdown"}


def _decode(data: bytes) -> str | None:
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf_16 else "utf-8-sig")
    except UnicodeError:
        return None
    if "\0" in text:
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def list_files(variables: Mapping[str, Any]) -> list[File]:
    return list(dict.fromkeys(value for value in variables.values() if isinstance(value, File)))


def list_attachments(variables: Mapping[str, Any]) -> list[File]:
    """Returns the files that are not text."""
    return [file for file in list_files(variables) if file.text is None]


def list_forms(file: File) -> dict[str, str]:
    """Returns the ways in which a text may hold the file's content, by name."""
    forms = {"a data URL": file.data_url, "Base64": file.base64}
    if file.text is None:
        return forms
    content = file.text.strip()
    if not content:
        return {}
    escaped = json.dumps(content, ensure_ascii=False)[1:-1]
    return {**forms, "ASCII JSON": json.dumps(content)[1:-1], "JSON": escaped, "text": content}


def hide_files(text: _TextT, files: Sequence[File]) -> _TextT:
    """Puts each file's label in place of its content, whether that is plain, in JSON or in Base64."""
    if not (text and files):
        return text
    return replace_all(text, _list_labels(files))


def _list_labels(files: Iterable[File]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for file in files:
        # The label stands for itself, so that a short text is not found inside it.
        labels.update(dict.fromkeys([*list_forms(file).values(), file.label], file.label))
    return labels


def replace_all(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces the longest first, and never looks inside what it has put in."""
    present = {old: new for old, new in replacements.items() if old in text}
    if not present:
        return text
    longest = max(present, key=len)
    return present[longest].join([replace_all(piece, present) for piece in text.split(longest)])


def show_texts(text: _TextT, files: Iterable[File]) -> _TextT:
    """Puts each text file's content back in place of its label."""
    for file in files:
        if text and file.text is not None:
            text = text.replace(file.label, file.text.strip())
    return text


def split_at_labels(text: str, files: Iterable[File]) -> list[str | File]:
    """Returns the text in pieces, with each file in place of its label."""
    by_label = {file.label: file for file in files}
    if not by_label:
        return [text]
    pieces = re.split(f"({'|'.join(map(re.escape, by_label))})", text)
    return [by_label.get(piece, piece) for piece in pieces]
