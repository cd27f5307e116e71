"""The `ContainsExpected` check, and the search for whole words behind it."""

from dataclasses import dataclass

from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.checks.text import UNSPACED_CHARACTER, compile_pattern, normalize
from digline.core.checks.typography import to_plain
from digline.core.fields import Share, Text, Threshold, is_number
from digline.core.values import TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict

_LETTER = rf"(?:(?!{UNSPACED_CHARACTER})[\p{{L}}\p{{M}}\p{{Nd}}])"
_INSIDE_WORD = "|".join(
    [
        r"(?=\p{M})(?!\p{Variation_Selector})",
        rf"(?<={_LETTER})(?=_?{_LETTER})|(?<={_LETTER}_)(?={_LETTER})",
        r"(?<=\d)(?=\.\d|,\d{3}(?!\d))|(?<=\d\.)(?=\d)|(?<=\d,)(?=\d{3}(?!\d))",
    ]
)
"""Matches at a position where no word starts or ends: in `cafés`, `top_up`, `3.14` or `1,250`."""
# Korean writes its particles on to the word before them.
_NO_END_OF_WORD = rf"(?!\p{{Hangul}})(?:{_INSIDE_WORD})"


@dataclass(frozen=True, slots=True)
class ContainsExpected(BuiltInCheck):
    """The text holds the case's `expected`, or any one of a list, as whole words."""

    TYPE = "contains_expected"
    BINARY = True
    accepts = TEXT_ONLY

    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        phrases = _list_phrases(expected_of(inputs))
        text = _fold(inputs.output, self.case_sensitive)
        for phrase in phrases:
            if _has_words(text, _fold(phrase, self.case_sensitive)):
                return self._binary(True, "the output contains what is expected")
        # The phrases are not quoted, since one that was cut short could escape masking.
        what = "`expected`" if len(phrases) == 1 else f"any of the {len(phrases):,} texts in `expected`"
        return self._binary(
            False, f"the output does not contain {what}{self._explain(inputs.output, phrases)}"
        )

    def _explain(self, output: str, phrases: list[str]) -> str:
        if any(_has_words(_fold(output, False), _fold(each, False)) for each in phrases):
            return ", except in another letter case"
        text = _fold(output, self.case_sensitive)
        is_part = any(_fold(each, self.case_sensitive) in text for each in phrases)
        return ", except as part of a longer word or number" if is_part else ""


def _list_phrases(expected: object) -> list[str]:
    items = expected if isinstance(expected, list | tuple) else [expected]
    if not all(isinstance(each, str) or is_number(each) for each in items):
        raise CannotJudge("`expected` is not a text, a number or a list of those. Write it as one of them.")
    phrases = [each if isinstance(each, str) else str(each).removesuffix(".0") for each in items]
    if not phrases or not all(_fold(each, True) for each in phrases):
        raise CannotJudge("`expected` is empty, or lists an empty text. Give it the words to look for.")
    return phrases


def _fold(text: str, case_sensitive: bool) -> str:
    return " ".join(normalize(to_plain(text), case_sensitive).split())


def _has_words(text: str, phrase: str) -> bool:
    no_start, no_end = compile_pattern(_INSIDE_WORD), compile_pattern(_NO_END_OF_WORD)
    start = text.find(phrase)
    while start >= 0 and (no_start.match(text, start) or no_end.match(text, start + len(phrase))):
        start = text.find(phrase, start + 1)
    return start >= 0
