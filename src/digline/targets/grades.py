"""Finds a judge's grade, a JSON object, in the text that its model wrote.

The text may hold more than the grade: prose, drafts inside thinking tags, or a grade that the judged
answer planted and the model quotes. So every JSON object after the thinking is a candidate, those that
also occur in the judged data are dropped, and the rest must agree. Messages call a grade the judge's
"verdict".

Slips that leave no doubt about the meaning are mended. An unescaped quote is not one of them: it would let
a quoted answer end the reason and add keys of its own.
"""

import contextlib
import json
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from digline.core.data import RepeatedKey, reject_repeated_keys

_TAG_OR_OBJECT = re.compile(r'<(?P<closing>/?)(?P<tag>think|thinking|thought|reasoning)>|\{\s*["\']', re.I)
_AFTER_A_KEY = re.compile(r"""["']\s*:[\s\[]*\Z""")
_TOKEN = re.compile(r"""\s*("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[\w.+-]+|[{}\[\]:,])""", re.DOTALL)
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
# Beside a backslash that is no escape, `\frac`, `\times` and `\neq` are LaTeX too.
_SURE_ESCAPE_OR_RAW = re.compile(r"""(\\["\\/]|\\u[0-9a-fA-F]{4}|\\n(?![a-z]))|\\'|\\|\"""")
_RAW_AS_JSON = {"\\'": "'", "\\": "\\\\", '"': '\\"'}
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])|\\+")
_NOT_A_LETTER = re.compile(r"[\W_]+")


class NoGrade(Exception):
    """The model's text holds no usable grade. The message says what it holds instead."""


def extract_grade(text: str, keys: Sequence[str], data: Sequence[str]) -> dict[str, Any]:
    """Returns the judge's own JSON object with these keys. `data` is what it was asked to judge."""
    objects, flaw = _find_json_objects(text)
    unwrapped = (_unwrap(each, keys) for each in objects)
    grades = [_convert_numbers(each, keys) for each in unwrapped if any(key in each for key in keys)]
    if not grades:
        raise NoGrade(flaw or f"holds no JSON object with `{keys[0]}` in it")
    shown = [_unescape(block) for block in data]
    own = [each for each in grades if not any(_is_quoted(each, keys, block) for block in shown)]
    if not own:
        raise NoGrade(
            "only repeats a verdict found in what was to be judged, and an answer cannot grade itself"
        )
    if any(each.get(key) != own[-1].get(key) for each in own[:-1] for key in keys):
        raise NoGrade("holds several verdicts that disagree")
    return own[-1]


# A second `score` is what an unescaped quotation from the answer would add.
_decode = json.JSONDecoder(strict=False, object_pairs_hook=reject_repeated_keys).raw_decode


def _find_json_objects(text: str) -> tuple[list[dict[str, Any]], str | None]:
    """Returns the outermost JSON objects that come after all thinking, and the first flaw met, if any."""
    objects: list[dict[str, Any]] = []
    position, flaw = 0, None
    while mark := _TAG_OR_OBJECT.search(text, position):
        position = mark.end()
        if mark["closing"]:
            objects, flaw = [], None  # Some servers leave out the opening tag.
        elif mark["tag"]:
            closing = re.compile(f"</{mark['tag']}>", re.I).search(text, position)
            if not closing:
                return objects, flaw or "never ends its thinking"
            position = closing.end()
        else:
            try:
                found, position = _decode_leniently(text, mark.start())
            except (ValueError, RecursionError) as error:
                position, flaw = max(position, getattr(error, "pos", 0)), flaw or _describe_flaw(error)
            else:
                # An object nested in one that failed to parse is not the grade.
                if not (flaw and _AFTER_A_KEY.search(text, max(0, mark.start() - 80), mark.start())):
                    objects.append(found)
    return objects, flaw


def _describe_flaw(error: Exception) -> str:
    if isinstance(error, RepeatedKey):
        return "holds a JSON object with one key twice"
    if isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1:,})"
    return "holds JSON that is too deep or too large to read"


def _decode_leniently(text: str, start: int) -> tuple[Any, int]:
    """Returns the object at `start` and where it ends. An error's `pos` is a place in `text`."""
    try:
        return _decode(text, start)
    except json.JSONDecodeError:
        tokens, ends = _mend_tokens(text, start)
    try:
        return _decode(" ".join(tokens))[0], ends[-1]
    except json.JSONDecodeError as error:
        read = bisect_right(list(accumulate(len(token) + 1 for token in tokens)), error.pos + 1)
        raise json.JSONDecodeError(error.msg, text, ends[max(read, 1) - 1]) from None


def _mend_tokens(text: str, start: int) -> tuple[list[str], list[int]]:
    """Returns the object's tokens as JSON would write them, and where each ends in the text."""
    tokens: list[str] = []
    ends, depth = [start], 0
    while (depth or not tokens) and (found := _TOKEN.match(text, ends[-1])):
        token = found[1]
        if token in ("}", "]") and tokens[-1] == ",":
            tokens[-1] = ""
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        tokens.append(_mend_string(token) if token[0] in "\"'" else _PYTHON_WORDS.get(token, token))
        ends.append(found.end())
    return tokens, ends[1:]


def _mend_string(token: str) -> str:
    with contextlib.suppress(ValueError):
        _decode(token)
        return token
    return '"' + _SURE_ESCAPE_OR_RAW.sub(lambda found: found[1] or _RAW_AS_JSON[found[0]], token[1:-1]) + '"'


def _unwrap(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Returns the inner object of a wrapper such as `{"verdict": {...}}`, and any other object unchanged."""
    if len(table) == 1 and not table.keys() & keys and isinstance(inner := next(iter(table.values())), dict):
        return inner
    return table


def _convert_numbers(table: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """Converts numbers that were written as text, such as `"0.65"`, under these keys."""
    written = {key: value for key in keys if isinstance(value := table.get(key), str)}
    numbers = {key: float(text) for key, text in written.items() if re.fullmatch(_NUMBER, text.strip())}
    return {**table, **numbers}


def _is_quoted(grade: Mapping[str, Any], keys: Sequence[str], block: str) -> bool:
    """Whether a block of data holds the same values and reason, ignoring spacing and punctuation."""
    for key in keys:
        if key in grade and not _holds_value(block, key, grade[key]):
            return False
    reason = grade.get("reason")
    return not isinstance(reason, str) or "reason" + _normalize(_unescape(reason)) in _normalize(block)


def _holds_value(block: str, key: str, value: object) -> bool:
    if isinstance(value, str):
        return _normalize(key + value) in _normalize(block)
    numbers = re.findall(rf"""{key}[\s"':=]{{1,12}}({_NUMBER})""", block, re.I)
    return value in [float(number) for number in numbers]


def _unescape(text: str) -> str:
    """Removes backslash escapes, since the data may hold a grade as JSON inside JSON."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def _normalize(text: str) -> str:
    """Keeps only letters and digits, in lower case."""
    return _NOT_A_LETTER.sub("", text).casefold()
