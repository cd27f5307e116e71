"""JSON and JSON Lines as people write them: strict, with the line and the cause of each slip."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from digline.core.wording import described
from digline.load.places import Address, Place
from digline.load.plain import MOST_LEVELS, TOO_DEEP, UNREADABLE

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]|[^\s"\[\]{},:]+')


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        raise _RepeatedKey
    return table


_decode = json.JSONDecoder(object_pairs_hook=_object).decode


def json_records(text: str, place: Place) -> Iterator[tuple[Any, Place]]:
    records = read_json(text, place, first_line=1)
    if isinstance(records, list):
        place = replace(place, lines=cache(lambda: dict(_positions(text))))
        for index, record in enumerate(records):
            yield record, place.at(index, entry=f"case #{index + 1}")
    elif records is not UNREADABLE:
        place.report(f"a JSON cases file is one list, `[{{…}}, {{…}}]`, and this is {described(records)}.")


def json_lines_records(text: str, place: Place) -> Iterator[tuple[Any, Place]]:
    if text.lstrip().startswith("["):
        place.report("this is a JSON list, not one case a line. Give the file the extension `.json`.")
        return
    # Not `splitlines`, which also splits at U+2028 inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and (record := read_json(line, place, first_line=number)) is not UNREADABLE:
            yield record, place.on_line(number)


def read_json(text: str, place: Place, first_line: int) -> Any:
    """The value, or UNREADABLE once the reason is reported."""
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        line, message = _syntax_slip(text, error)
    except (_RepeatedKey, RecursionError):
        line, message = _structure_slip(text)
    except ValueError:
        line, message = 1, "a number has thousands of digits. Put it in quotes."
    place.on_line(first_line + line - 1).report(message)
    return UNREADABLE


def _syntax_slip(text: str, error: json.JSONDecodeError) -> tuple[int, str]:
    before, after = text[: error.pos].rstrip(), text[error.pos :].lstrip()
    if re.match(r",\s*[\]}]", after):  # From Python 3.13 the error points at the comma itself.
        before, after = before + ",", after[1:].lstrip()
    if before.endswith(",") and after.startswith(("]", "}")):
        return before.count("\n") + 1, f"JSON allows no trailing comma. Remove the one before `{after[0]}`."
    return error.lineno, _cause(after, error)


def _cause(after: str, error: json.JSONDecodeError) -> str:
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


def _structure_slip(text: str) -> tuple[int, str]:
    seen = set()
    for address, line in _positions(text):
        if len(address) > MOST_LEVELS:
            return line, TOO_DEEP
        if address in seen:
            return line, (
                f"the key `{address[-1]}` is there twice in one object, so one value would be lost. "
                "Remove one, or put back the `}, {` between two cases."
            )
        seen.add(address)
    return 1, TOO_DEEP


def _positions(text: str) -> Iterator[tuple[Address, int]]:
    """The line of every key and list item, which the `json` module does not keep."""
    address: list[str | int] = []
    line, starts_member = 1, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in "]}":
            del address[-1:]
            starts_member = False
        elif token == ",":
            starts_member = True
        else:
            if starts_member:
                last = address[-1]
                address[-1] = last + 1 if isinstance(last, int) else json.loads(token)
                yield tuple(address), line
            if starts_member := token in "[{":
                address.append(-1 if token == "[" else "")
