"""The headers that an HTTP target sends."""

import re
from collections.abc import Mapping
from typing import Annotated

from digline.core.errors import CallError
from digline.core.fields import Mismatch, Takes
from digline.targets.credentials import is_credential, keep_key
from digline.targets.variables import check_variables, expanded

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_UNSENDABLE = re.compile(r"[^\t\x20-\x7e\xa0-\xff]")
_UNSENDABLE_WORDS = "a line break, a control character or a letter outside Latin-1"
_COMPUTED = ("content-length", "transfer-encoding")


def _read_headers(table: object) -> dict[str, str]:
    """No refusal quotes a value: it may be a key."""
    if not isinstance(table, Mapping):
        raise Mismatch(f"a value of type `{type(table).__name__}`")
    for name, value in table.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise Mismatch("a table with a key that is no header name (no spaces or colons)")
        if name.lower() in _COMPUTED:
            raise Mismatch(f"a table with `{name}`, which is worked out for each request")
        if not isinstance(value, str):
            raise Mismatch(f"a table whose `{name}` is not text (put it in quotes)")
        if _UNSENDABLE.search(value.strip()):
            raise Mismatch(f"a table whose `{name}` holds {_UNSENDABLE_WORDS}")
        check_variables(value)
    return {name: value.strip() for name, value in table.items()}


Headers = Annotated[
    Mapping[str, str],
    Takes(
        "a table of header names and their text",
        _read_headers,
        {"type": "object", "additionalProperties": {"type": "string"}},
    ),
]


def _is_written_key(name: str, value: str) -> bool:
    return is_credential(name) and "${" not in value


def keep_header_secrets(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if _is_written_key(name, value):
            keep_key(value)


def without_keys(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: "" if _is_written_key(name, value) else value for name, value in headers.items()}


def filled(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers to send now."""
    return {name: _filled(name, value) if "${" in value else value for name, value in headers.items()}


def _filled(name: str, written: str) -> str:
    value = expanded(written, f"the header `{name}`", secret=True)
    if is_credential(name):
        keep_key(value)  # The variable may hold `Bearer …`, and an echo only what follows.
    if _UNSENDABLE.search(value):
        message = (
            f"the header `{name}` comes to text with {_UNSENDABLE_WORDS}. Correct the variable it reads."
        )
        raise CallError(message, systemic=True)
    return value
