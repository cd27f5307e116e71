"""Finds a judge's own verdict in its reply: not a draft, and not one that the answer supplied."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

Verdict = dict[str, Any]

_MARK = re.compile(r'<(?P<closing>/?)(?P<tag>think|thinking|reasoning)>|\{\s*"', re.I)
_AFTER_A_KEY = re.compile(r'"\s*:[\s\[]*\Z')
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])|\\+")
_NOT_A_LETTER = re.compile(r"[\W_]+")


class NoVerdict(Exception):
    """The message says what the reply is instead."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # A second `score` is what an unescaped quotation from the answer would add.
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError("a key is repeated")
    return table


_decode = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats).raw_decode


def own_verdict(reply: str, keys: Sequence[str], data: Sequence[str]) -> Verdict:
    """The object that has these numeric keys, given the blocks of data that the judge was shown."""
    unwrapped = (_unwrapped(each, keys) for each in _objects(reply))
    verdicts = [_with_numbers(each, keys) for each in unwrapped if any(key in each for key in keys)]
    if not verdicts:
        raise NoVerdict(f"holds no JSON object with `{keys[0]}` in it just once")
    shown = [_unescaped(block) for block in data]
    own = [each for each in verdicts if not any(_is_quoted(each, keys, block) for block in shown)]
    if not own:
        raise NoVerdict(
            "only repeats a verdict found in what was to be judged, and an answer cannot grade itself"
        )
    if any(each.get(key) != own[-1].get(key) for each in own[:-1] for key in keys):
        raise NoVerdict("holds several verdicts that disagree")
    return own[-1]


def _objects(reply: str) -> list[dict[str, Any]]:
    """The outermost JSON objects that come after all thinking."""
    objects: list[dict[str, Any]] = []
    position, broken = 0, False
    while mark := _MARK.search(reply, position):
        position = mark.end()
        if mark["closing"]:
            objects.clear()  # Some servers leave out the opening tag.
        elif mark["tag"]:
            closing = re.compile(f"</{mark['tag']}>", re.I).search(reply, position)
            position = closing.end() if closing else len(reply)
        else:
            try:
                found, position = _decode(reply, mark.start())
            except (ValueError, RecursionError) as error:
                position, broken = max(position, getattr(error, "pos", 0)), True
            else:
                # A part of an object that could not be read is a detail, not the verdict.
                if not (broken and _AFTER_A_KEY.search(reply, max(0, mark.start() - 80), mark.start())):
                    objects.append(found)
    return objects


def _unwrapped(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """`{"verdict": {...}}` stands for what it wraps."""
    if len(table) == 1 and not table.keys() & keys and isinstance(inner := next(iter(table.values())), dict):
        return inner
    return table


def _with_numbers(table: Mapping[str, Any], keys: Sequence[str]) -> Verdict:
    written = {key: value for key in keys if isinstance(value := table.get(key), str)}
    return {
        **table,
        **{key: float(text) for key, text in written.items() if re.fullmatch(_NUMBER, text.strip())},
    }


def _unescaped(text: str) -> str:
    """Data may hold a verdict as JSON inside JSON."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def _letters(text: str) -> str:
    return _NOT_A_LETTER.sub("", text).casefold()


def _is_quoted(verdict: Verdict, keys: Sequence[str], block: str) -> bool:
    """Same numbers and same reason, however the judge respaced or requoted them."""
    for key in keys:
        numbers = re.findall(rf"""{key}[\s"':=]{{1,12}}({_NUMBER})""", block, re.I)
        if key in verdict and verdict[key] not in [float(number) for number in numbers]:
            return False
    reason = verdict.get("reason")
    return not isinstance(reason, str) or "reason" + _letters(_unescaped(reason)) in _letters(block)
