"""Finds what to mark: the words that changed between two texts, and the wrong arguments of a tool call."""

import json
import re
from collections.abc import Container, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from rapidfuzz.distance import Indel

from digline.checks.expected import find_difference
from digline.core.data import to_json
from digline.gate.baseline import Difference
from digline.report.text import diff_lines
from digline.run.results import AnswerView, CheckResult

# Chinese and Japanese put no space between words, so each of their characters stands alone.
_TOKEN = re.compile(r"[^\W\u2e80-\u9fff]+|\s+|.", re.S)
# Aligning two texts takes one bit for each pair of their tokens.
_MOST_PAIRS = 400_000_000


class DiffSpan(NamedTuple):
    """The same part of both texts. It is unchanged when the two are equal."""

    before: str
    now: str


def word_diff(before: str, now: str) -> list[DiffSpan]:
    """Returns spans that add up to each text."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(now)
    if len(old) * len(new) > _MOST_PAIRS:
        old, new = before.splitlines(keepends=True), now.splitlines(keepends=True)
    if len(old) * len(new) > _MOST_PAIRS:
        return [DiffSpan(before, now)]
    steps = [
        DiffSpan("".join(old[step.src_start : step.src_end]), "".join(new[step.dest_start : step.dest_end]))
        for step in Indel.opcodes(old, new)
    ]

    def is_changed(index: int) -> bool:
        # A space between two changes joins them: a rewritten phrase reads better than its words one by one.
        step = steps[index]
        return step.before != step.now or (step.now.isspace() and 0 < index < len(steps) - 1)

    runs = ([steps[index] for index in run] for _, run in groupby(range(len(steps)), is_changed))
    return [span for run in runs for span in _join_spans(run)]


def _join_spans(run: list[DiffSpan]) -> list[DiffSpan]:
    """Joins spans into one, and splits off as unchanged a space that ends both its sides."""
    before, now = "".join(span.before for span in run), "".join(span.now for span in run)
    if before != now and before[-1:] == now[-1:] == " ":
        return [DiffSpan(before[:-1], now[:-1]), DiffSpan(" ", " ")]
    return [DiffSpan(before, now)]


Piece = tuple[str, bool]
"""Some text, and whether it is among the changed words."""


class Line(NamedTuple):
    sign: str
    """One of `" "`, `"-"` and `"+"`; or `"@"` where unchanged lines were passed over."""
    pieces: list[Piece]


def prompt_diff(difference: Difference) -> list[Line]:
    """A changed prompt's lines. Where some replace others, the words that differ are marked."""
    blocks: list[tuple[str, list[Piece]]] = []
    shown = diff_lines(difference)[1:]
    if shown[-1:] == [" "]:  # What follows a file's last line break.
        shown.pop()
    for sign, lines in groupby(shown, key=lambda line: line[0]):
        text = "\n".join(line[1:] for line in lines)
        if sign == "+" and blocks and blocks[-1][0] == "-":
            _, [(removed, _)] = blocks.pop()
            spans = word_diff(removed, text)
            blocks.append(("-", [(span.before, span.before != span.now) for span in spans]))
            blocks.append(("+", [(span.now, span.before != span.now) for span in spans]))
        else:
            blocks.append((sign, [("" if sign == "@" else text, False)]))
    return [line for sign, pieces in blocks for line in _split_lines(sign, pieces)]


def _split_lines(sign: str, pieces: list[Piece]) -> list[Line]:
    lines = [Line(sign, [])]
    for text, changed in pieces:
        first, *others = text.split("\n")
        lines[-1].pieces.append((first, changed))
        lines += [Line(sign, [(other, changed)]) for other in others]
    return lines


class WrongArguments(NamedTuple):
    place: int
    """Which of the answer's calls is the closest to the expected one."""
    expected: list[str]
    made: list[str]
    """Both are JSON in pieces, with the wrong arguments at the odd places."""


def find_wrong_arguments(result: CheckResult, answer: AnswerView) -> WrongArguments | None:
    """Compares the expected call with the closest that was made, as they read after masking."""
    if result.status != "fail" or not result.expected_calls:
        return None
    wanted = result.expected_calls[0]
    expected = _parse(wanted.arguments)
    calls = {
        place: made
        for place, call in enumerate(answer.tool_calls or ())
        if call.tool == wanted.tool and (made := _parse(call.arguments)) is not None
    }
    if expected is None or not calls:
        return None
    wrong = {
        place: [key for key in expected if _differs(key, made, expected)] for place, made in calls.items()
    }
    place = min(wrong, key=lambda place: len(wrong[place]))
    keys, made = wrong[place], calls[place]
    # Further keys are the fault only where the check found nothing else: `match = "subset"` allows them.
    if not keys and result.metadata.get("arguments_matched") == len(expected):
        keys = [key for key in made if key not in expected]
    return WrongArguments(place, _split(expected, keys), _split(made, keys)) if keys else None


def _differs(key: str, made: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    return key not in made or find_difference(made[key], expected[key]) is not None


def _parse(arguments: str | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(arguments or "")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _split(arguments: Mapping[str, Any], wrong: Container[str]) -> list[str]:
    pieces = ["{"]
    for place, (key, value) in enumerate(arguments.items()):
        pieces[-1] += ", " if place else ""
        pair = f"{to_json(key)}: {to_json(value)}"
        if key in wrong:
            pieces += [pair, ""]
        else:
            pieces[-1] += pair
    pieces[-1] += "}"
    return pieces
