"""Parses JSON and TOML, explains syntax errors, and finds the line of each key.

Neither `json` nor `tomli` keeps positions, so the text is gone over again for them. That validates nothing:
it relies on the parser having accepted the text.
"""

import json
import re
import unicodedata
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
_JSON_CAUSES = {
    r"//|/\*|#": "JSON allows no comment. Remove it, or move the note into `metadata`.",
    "```": "a Markdown code fence is not JSON. Remove the lines with ```.",
    "['“”‘]": 'JSON strings take straight double quotes. Replace these with ".',
    "True|False|None": "JSON spells these `true`, `false` and `null`.",
    r"\Z": "the JSON stops before it is complete. Look for a missing `]` or `}`.",
}
"""The usual mistakes in hand-written JSON, by the text that follows the error."""

_QUOTED = r"""  (?!"{3}) " (?: [^"\\] | \\. )*+ "  |  (?!'{3}) ' [^']*+ '  """
_KEY = rf"(?: {_QUOTED} | [\w.\ \t-] )++"
_TOML_TOKEN = re.compile(
    rf"""
      (?P<header> ^ [ \t]* \[ {_KEY} \] | ^ [ \t]* \[\[ {_KEY} \]\] )
    | \# [^\n]*  |  {_KEY} =                                 # a comment, or a key
    | (?P<value> "{{3}} (?: [^\\] | \\. )*? "{{3,5}} | '{{3}} .*? '{{3,5}} | {_QUOTED} | [\w+-] [\w.:+\ -]* )
    | [ \t]+ | .
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_LINE_KEY = "\0"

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
    if error.msg.startswith("Invalid control"):
        return "a string holds a raw line break or tab, or lacks its closing quote. Write `\\n` or `\\t`."
    for start, cause in _JSON_CAUSES.items():
        if re.match(start, after):
            return cause
    if error.msg != "Extra data":
        return f"this is not JSON at column {error.colno}: {error.msg.removesuffix(' at')}."
    if after.startswith("{"):
        return "a second value starts here. Put cases in one list (`.json`), or one a line (`.jsonl`)."
    return f"text follows the end of the JSON, at column {error.colno}. Remove it, or move it inside."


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
    lines: dict[KeyPath, int] = {}

    def record(value: Any, key_path: KeyPath) -> None:
        if isinstance(value, dict):
            if _LINE_KEY in value:
                record(value.pop(_LINE_KEY), key_path)
            for key, member in value.items():
                record(member, (*key_path, key))
        elif isinstance(value, list):
            if isinstance(value[0], int):  # An array of tables has no line but theirs.
                record(value.pop(0), key_path)
            for index, member in enumerate(value):
                record(member, (*key_path, index))
        else:
            for length in range(1, len(key_path) + 1):
                lines[key_path[:length]] = min(value, lines.get(key_path[:length], value))

    with suppress(RecursionError, tomli.TOMLDecodeError):
        record(tomli.loads("".join(_number_values(text))), ())
    return lines


def _number_values(text: str) -> Iterator[str]:
    """Yields the document with its line in place of each value, and as a first member of each container."""
    line = 1
    depth = 0
    place = 0
    while token := _TOML_TOKEN.match(text, place):
        written = token[0]
        if token.lastgroup == "header" and depth:  # It is a list inside a list.
            written = written[: written.index("[") + 1]
        place += len(written)
        if token.lastgroup == "header" and not depth:
            yield f"{written}\n{json.dumps(_LINE_KEY)} = {line}"
        elif token.lastgroup == "value":
            yield str(line)
        elif written == "{":
            yield f"{{{json.dumps(_LINE_KEY)} = {line},"
        elif written.lstrip() == "[":
            depth += 1
            yield f"[{line},"
        else:
            if written == "]":
                depth -= 1
            yield written
        line += written.count("\n")
