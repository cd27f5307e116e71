"""Finds what to mark: the words that changed between two texts, and the wrong arguments of a tool call."""

import json
import re
from collections.abc import Container, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from digline.checks.expected import find_difference
from digline.core.data import to_json
from digline.gate.baseline import Difference
from digline.report.text import diff_lines
from digline.run.results import AnswerView, CheckResult, ToolCallView

# Chinese and Japanese put no space between words, so each of their characters stands alone.
_TOKEN = re.compile(r"[^\W\u2e80-\u9fff]+|\s+|.", re.S)
# Aligning two texts takes one bit for each pair of their tokens.
_MOST_PAIRS = 400_000_000


class DiffSpan(NamedTuple):
    """The same part of both texts. It is unchanged when the two are equal."""

    before: str
    now: str


def word_diff(before: str, now: str) -> list[DiffSpan]:
    """Returns spans that add up to each text. Very long texts are compared by lines, or else as wholes."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(now)
    if len(old) * len(new) > _MOST_PAIRS:
        old, new = before.splitlines(keepends=True), now.splitlines(keepends=True)
    if len(old) * len(new) > _MOST_PAIRS:
        return [DiffSpan(before, now)]
    from rapidfuzz.distance import Indel, Opcode  # Here, so that a run with nothing to compare starts sooner.

    opcodes = list(Indel.opcodes(old, new))

    def is_changed(step: Opcode) -> bool:
        # A space between two changes joins them: a rewritten phrase reads better than its words one by one.
        is_space = "".join(new[step.dest_start : step.dest_end]).isspace()
        return step.tag != "equal" or (is_space and step not in (opcodes[0], opcodes[-1]))

    spans = []
    for _, steps in groupby(opcodes, is_changed):
        run = list(steps)
        before = "".join(old[run[0].src_start : run[-1].src_end])
        now = "".join(new[run[0].dest_start : run[-1].dest_end])
        if before != now and before.endswith(" ") and now.endswith(" "):
            spans += [DiffSpan(before[:-1], now[:-1]), DiffSpan(" ", " ")]
        else:
            spans.append(DiffSpan(before, now))
    return spans


Piece = tuple[str, bool]
"""Some text, and whether it is among the changed words."""


class DiffLine(NamedTuple):
    sign: str
    """One of `" "`, `"-"` and `"+"`; or `"@"` where unchanged lines were passed over."""
    pieces: list[Piece]


def prompt_diff(difference: Difference) -> list[DiffLine]:
    """Returns a changed prompt's lines. Where some replace others, the words that differ are marked."""
    shown = diff_lines(difference)[1:]
    if shown[-1:] == [" "]:  # What follows a file's last line break.
        shown.pop()
    blocks: list[DiffLine] = []  # Each holds a run of lines with one sign.
    for sign, run in groupby(shown, key=lambda line: line[0]):
        text = "" if sign == "@" else "\n".join(line[1:] for line in run)
        if sign == "+" and blocks and blocks[-1].sign == "-":
            removed, added = blocks[-1].pieces, []
            for before, now in word_diff(removed.pop()[0], text):
                removed.append((before, before != now))
                added.append((now, before != now))
            blocks.append(DiffLine(sign, added))
        else:
            blocks.append(DiffLine(sign, [(text, False)]))

    lines = []
    for sign, pieces in blocks:
        lines.append(DiffLine(sign, []))
        for text, changed in pieces:
            first, *rest = text.split("\n")
            lines[-1].pieces.append((first, changed))
            for part in rest:
                lines.append(DiffLine(sign, [(part, changed)]))
    return lines


class WrongArguments(NamedTuple):
    place: int
    """Which of the answer's calls is the closest to the expected one."""
    expected: list[str]
    made: list[str]
    """Both are JSON in pieces, with the wrong arguments at the odd places."""


def find_wrong_arguments(result: CheckResult, answer: AnswerView) -> WrongArguments | None:
    """Compares the first expected call that differs with the closest that was made, after masking."""
    if result.status != "fail":
        return None
    for wanted in result.expected_calls or ():
        if wrong := _compare_with_closest(wanted, result, answer):
            return wrong
    return None


def _compare_with_closest(
    wanted: ToolCallView, result: CheckResult, answer: AnswerView
) -> WrongArguments | None:
    expected = _parse_arguments(wanted.arguments)
    if expected is None:
        return None
    candidates = []
    for place, call in enumerate(answer.tool_calls or ()):
        if call.tool == wanted.tool and (made := _parse_arguments(call.arguments)) is not None:
            wrong = [key for key in expected if _differs(key, made, expected)]
            candidates.append((wrong, place, made))
    if not candidates:
        return None
    wrong, place, made = min(candidates, key=lambda candidate: len(candidate[0]))
    # Further keys are the fault only where the check found nothing else: `match = "subset"` allows them.
    if not wrong and result.metadata.get("arguments_matched") == len(expected):
        wrong = [key for key in made if key not in expected]
    if not wrong:
        return None
    return WrongArguments(place, _split_at_wrong(expected, wrong), _split_at_wrong(made, wrong))


def _differs(key: str, made: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    return key not in made or find_difference(made[key], expected[key]) is not None


def _parse_arguments(arguments: str | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(arguments or "")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def _split_at_wrong(arguments: Mapping[str, Any], wrong: Container[str]) -> list[str]:
    pieces = ["{"]
    for place, (key, value) in enumerate(arguments.items()):
        if place:
            pieces[-1] += ", "
        pair = f"{to_json(key)}: {to_json(value)}"
        if key in wrong:
            pieces += [pair, ""]
        else:
            pieces[-1] += pair
    pieces[-1] += "}"
    return pieces
