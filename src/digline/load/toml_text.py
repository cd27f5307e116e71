"""Parses TOML, and finds the lines of its keys, which no parser here keeps."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomli

from digline.load.places import Address, Place
from digline.load.plain import TOO_DEEP

_TOKEN = re.compile(
    r"""
      "{3} (?: [^\\] | \\. )*? "{3,5}  |  '{3} .*? '{3,5}   # multi-line strings
    | " (?: [^"\\] | \\. )* "  |  ' [^']* '                # strings
    | \# [^\n]*                                            # a comment
    | [][{}=,\n]  |  [^][{}=,\s"'\#]+                      # punctuation, or anything else
    """,
    re.DOTALL | re.VERBOSE,
)


def read_toml(text: str, place: Place) -> dict[str, Any] | None:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        message = f"this is not TOML at column {error.colno}: {error.msg}.{_advice(text, error)}"
        place.on_line(error.lineno).report(message)
    except RecursionError:
        place.report(TOO_DEEP)
    except ValueError:
        place.report("a number has thousands of digits. Put it in quotes.")
    return None


def _advice(text: str, error: tomli.TOMLDecodeError) -> str:
    if not (character := text[error.pos : error.pos + 1]).isascii() and not character.isalnum():
        return f" Retype the {unicodedata.name(character, 'character').lower()} there as plain ASCII."
    if "\\" in error.msg or "hex value" in error.msg:
        return " For a pattern or a path, use 'single quotes', in which a backslash is itself."
    if error.msg.startswith(("Cannot overwrite", "Cannot declare")):
        return " A key or table is there twice. Each check starts with its own `[[assertions]]`."
    if text.startswith("```", error.pos):
        return " Remove the lines of the Markdown code fence."
    if error.msg == "Invalid value":
        return ' Text goes in "straight quotes", and `true` and `false` are lower-case.'
    return ""


def toml_lines(text: str) -> dict[Address, int]:
    """The first line of each table, key and list item of a text that is known to parse."""
    scanner = _Scanner(text)
    with suppress(RecursionError):
        scanner.document()
    return scanner.lines


class _Scanner:
    def __init__(self, text: str) -> None:
        self.lines: dict[Address, int] = {}
        self._line = 1
        self._tokens = self._read_tokens(text)
        self._array_lengths: Counter[Address] = Counter()

    def _read_tokens(self, text: str) -> Iterator[str]:
        for token in _TOKEN.findall(text):
            if not token.startswith("#"):
                yield token
            self._line += token.count("\n")

    def document(self) -> None:
        table: Address = ()
        for token in self._tokens:
            if token == "[":
                table = self._header()
            elif token != "\n":
                self._pair(table, token)
            # What is left of the line: a second `]`, or the time after a date.
            while token != "\n":
                token = next(self._tokens, "\n")

    def _header(self) -> Address:
        first = next(self._tokens)
        in_array = first == "["
        *parents, last = self._key("" if in_array else first, until="]")
        address: Address = ()
        for step in parents:
            address = (*address, step)
            if address in self._array_lengths:
                address = (*address, self._array_lengths[address] - 1)
        address = (*address, last)
        if in_array:
            self._array_lengths[address] += 1
            address = (*address, self._array_lengths[address] - 1)
        return self._note(address)

    def _key(self, first: str, until: str) -> list[str]:
        written = first + "".join(iter(self._tokens.__next__, until))
        steps, nested = [], tomli.loads(f"{written} = 0")
        while nested:
            [(step, nested)] = nested.items()
            steps.append(step)
        return steps

    def _pair(self, table: Address, first: str) -> None:
        address = self._note((*table, *self._key(first, until="=")))
        self._value(address, next(self._tokens))

    def _value(self, address: Address, first: str) -> None:
        if first in ("[", "{"):
            for index, token in enumerate(self._member_starts("]" if first == "[" else "}")):
                if first == "{":
                    self._pair(address, token)
                else:
                    self._value(self._note((*address, index)), token)

    def _member_starts(self, closer: str) -> Iterator[str]:
        starts_member = True
        for token in iter(self._tokens.__next__, closer):
            if token == ",":
                starts_member = True
            elif starts_member and token != "\n":
                starts_member = False
                yield token

    def _note(self, address: Address) -> Address:
        for length in range(1, len(address) + 1):
            self.lines.setdefault(address[:length], self._line)
        return address
