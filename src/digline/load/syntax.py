"""Parses JSON and TOML, explains syntax errors, and finds the line of each key.

Neither `json` nor `tomli` keeps positions. So each format has a small scanner that goes over the text again
and maps key paths to lines. The scanners validate nothing: they rely on the parser having accepted the text
that they read.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomli

from digline.core.data import RepeatedKey, reject_repeated_keys
from digline.load.locations import UNREADABLE, KeyPath, Location

MAX_DEPTH = 200
TOO_DEEP = f"the data is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_TOO_MANY_DIGITS = "a number has thousands of digits. Put it in quotes."

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]|[^\s"\[\]{},:]+')
_TOML_TOKEN = re.compile(
    r"""
      "{3} (?: [^\\] | \\. )*? "{3,5}  |  '{3} .*? '{3,5}   # multi-line strings
    | " (?: [^"\\] | \\. )* "  |  ' [^']* '                # strings
    | \# [^\n]*                                            # a comment
    | [][{}=,\n]  |  [^][{}=,\s"'\#]+                      # punctuation, or anything else
    """,
    re.DOTALL | re.VERBOSE,
)

decode_json = json.JSONDecoder(object_pairs_hook=reject_repeated_keys).decode


def parse_json(text: str, location: Location, first_line: int) -> Any:
    """Returns the value, or `UNREADABLE` after reporting why. A key repeated in one object is an error.

    `first_line` is the line of the file on which `text` starts.
    """
    try:
        return decode_json(text)
    except json.JSONDecodeError as error:
        line, message = _explain_json_error(text, error)
    except (RepeatedKey, RecursionError):
        line, message = _find_repeated_or_deep_key(text)
    except ValueError:
        line, message = 1, _TOO_MANY_DIGITS
    location.on_line(first_line + line - 1).report(message)
    return UNREADABLE


def _explain_json_error(text: str, error: json.JSONDecodeError) -> tuple[int, str]:
    """Returns the line and the message for a syntax error."""
    before = text[: error.pos].rstrip()
    after = text[error.pos :].lstrip()
    if re.match(r",\s*[\]}]", after):  # From Python 3.13 the error points at the comma itself.
        before += ","
        after = after[1:].lstrip()
    if before.endswith(",") and after.startswith(("]", "}")):
        return before.count("\n") + 1, f"JSON allows no trailing comma. Remove the one before `{after[0]}`."
    return error.lineno, _guess_json_cause(after, error)


def _guess_json_cause(after: str, error: json.JSONDecodeError) -> str:
    """Recognises the usual mistakes in hand-written JSON from the text `after` the error."""
    if error.msg.startswith("Invalid control"):
        return "a string holds a raw line break or tab, or lacks its closing quote. Write `\\n` or `\\t`."
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comment. Remove it, or move the note into `metadata`."
    if after.startswith("```"):
        return "a Markdown code fence is not JSON. Remove the lines with ```."
    if after.startswith(("'", "“", "”", "‘")):
        return 'JSON strings take straight double quotes. Replace these with ".'
    if after.startswith(("True", "False", "None")):
        return "JSON spells these `true`, `false` and `null`."
    if error.msg == "Extra data" and after.startswith("{"):
        return "a second value starts here. Put cases in one list (`.json`), or one a line (`.jsonl`)."
    if error.msg == "Extra data":
        return f"text follows the end of the JSON, at column {error.colno}. Remove it, or move it inside."
    if not after:
        return "the JSON stops before it is complete. Look for a missing `]` or `}`."
    return f"this is not JSON at column {error.colno}: {error.msg.removesuffix(' at')}."


def _find_repeated_or_deep_key(text: str) -> tuple[int, str]:
    """Returns the line and the message for the two errors to which `json` gives no position."""
    seen = set()
    for key_path, line in scan_json_key_lines(text):
        if len(key_path) > MAX_DEPTH:
            return line, TOO_DEEP
        if key_path in seen:
            return line, (
                f"the key `{key_path[-1]}` is there twice in one object, so one value would be lost. "
                "Remove one, or put back the `}, {` between two cases."
            )
        seen.add(key_path)
    return 1, TOO_DEEP


def scan_json_key_lines(text: str) -> Iterator[tuple[KeyPath, int]]:
    """Yields the path and the line of every key and list item."""
    key_path: list[str | int] = []  # One step for each open bracket: an index in a list, a key in an object.
    line = 1
    starts_member = False
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "]}":
            del key_path[-1:]
            starts_member = False
        elif token == ",":
            starts_member = True
        else:
            if starts_member:
                last = key_path[-1]
                key_path[-1] = last + 1 if isinstance(last, int) else json.loads(token)
                yield tuple(key_path), line
            starts_member = token in "[{"
            if token == "[":
                key_path.append(-1)
            elif token == "{":
                key_path.append("")


def parse_toml(text: str, location: Location) -> dict[str, Any] | None:
    """Returns the document, or None after reporting why it is not TOML."""
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        fix = _suggest_toml_fix(error.msg, text.split("\n")[error.lineno - 1][error.colno - 1 :])
        location.on_line(error.lineno).report(f"this is not TOML at column {error.colno}: {error.msg}.{fix}")
    except RecursionError:
        location.report(TOO_DEEP)
    except ValueError:
        location.report(_TOO_MANY_DIGITS)
    return None


def _suggest_toml_fix(cause: str, rest: str) -> str:
    """Returns advice for a syntax error. `rest` is the line from the error on."""
    character = rest[:1]
    if not character.isascii() and not character.isalnum():
        return f" Retype the {unicodedata.name(character, 'character').lower()} there as plain ASCII."
    if "\\" in cause or "hex value" in cause:
        return " For a pattern or a path, use 'single quotes', in which a backslash is itself."
    if cause.startswith(("Cannot overwrite", "Cannot declare")):
        return " A key or table is there twice. Each check starts with its own `[[assertions]]`."
    if rest.startswith("```"):
        return " Remove the lines of the Markdown code fence."
    if cause == "Invalid value":
        return ' Text goes in "straight quotes", and `true` and `false` are lower-case.'
    return ""


def find_toml_key_lines(text: str) -> dict[KeyPath, int]:
    """Returns the first line of each table, key and list item. The text must be valid TOML."""
    scanner = _TomlScanner(text)
    with suppress(RecursionError):
        scanner.scan()
    return scanner.lines


class _TomlScanner:
    """Walks the tokens of a document by recursive descent, and records where each key path first appears."""

    def __init__(self, text: str) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._line = 1
        self._tokens = self._read_tokens(text)
        self._array_lengths: Counter[KeyPath] = Counter()

    def _read_tokens(self, text: str) -> Iterator[str]:
        for token in _TOML_TOKEN.findall(text):
            if not token.startswith("#"):
                yield token
            self._line += token.count("\n")

    def scan(self) -> None:
        table: KeyPath = ()
        for token in self._tokens:
            if token == "[":
                table = self._read_header()
            elif token != "\n":
                self._read_pair(table, token)
            # Skip what is left of the line: a second `]`, or the time after a date.
            while token != "\n":
                token = next(self._tokens, "\n")

    def _read_header(self) -> KeyPath:
        """Reads the rest of a `[table]` or `[[array]]` header, and returns the table's path."""
        first = next(self._tokens)
        in_array = first == "["
        if in_array:
            first = next(self._tokens)
        *parents, last = self._read_key(first, until="]")
        key_path: KeyPath = ()
        for step in parents:
            key_path = (*key_path, step)
            if key_path in self._array_lengths:
                # Under an array of tables, a header refers to the array's latest table.
                key_path = (*key_path, self._array_lengths[key_path] - 1)
        key_path = (*key_path, last)
        if in_array:
            self._array_lengths[key_path] += 1
            key_path = (*key_path, self._array_lengths[key_path] - 1)
        return self._record_line(key_path)

    def _read_key(self, first: str, until: str) -> list[str]:
        """Returns the parts of a dotted key. `tomli` undoes its quotes and escapes."""
        written = first + "".join(iter(self._tokens.__next__, until))
        steps = []
        nested = tomli.loads(f"{written} = 0")
        while nested:
            [(step, nested)] = nested.items()
            steps.append(step)
        return steps

    def _read_pair(self, table: KeyPath, first: str) -> None:
        key_path = self._record_line((*table, *self._read_key(first, until="=")))
        self._read_value(key_path, next(self._tokens))

    def _read_value(self, key_path: KeyPath, first: str) -> None:
        if first == "{":
            for token in self._read_member_starts("}"):
                self._read_pair(key_path, token)
        elif first == "[":
            for index, token in enumerate(self._read_member_starts("]")):
                self._read_value(self._record_line((*key_path, index)), token)

    def _read_member_starts(self, closing_bracket: str) -> Iterator[str]:
        """Yields the first token of each member of an array or inline table. The caller reads the rest."""
        starts_member = True
        for token in iter(self._tokens.__next__, closing_bracket):
            if token == ",":
                starts_member = True
            elif starts_member and token != "\n":
                starts_member = False
                yield token

    def _record_line(self, key_path: KeyPath) -> KeyPath:
        for length in range(1, len(key_path) + 1):
            self.lines.setdefault(key_path[:length], self._line)
        return key_path
