"""Finds which words changed between two answers or prompts."""

import re
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel

from digline.gate.baseline import Difference
from digline.report.text import diff_lines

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
