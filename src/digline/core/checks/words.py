"""The `ContainsExpected` check, and the search for whole words behind it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.checks.expected import starts_like_json
from digline.core.checks.number import CURRENCIES
from digline.core.checks.text import UNSPACED_CHARACTER, compile_pattern, normalize
from digline.core.checks.typography import to_plain
from digline.core.fields import Share, Text, Threshold, is_number
from digline.core.values import SET_PARSE, TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict

_LETTER = rf"(?:(?!{UNSPACED_CHARACTER})[\p{{L}}\p{{M}}\p{{Nd}}])"
_ALPHABETIC = rf"(?:(?!\d){_LETTER})"
_INSIDE_WORD = "|".join(
    [
        r"(?=\p{M})(?!\p{Variation_Selector})",
        rf"(?<={_LETTER})(?=_?{_LETTER})|(?<={_LETTER}_)(?={_LETTER})",
        r"(?<=\d)(?=\.\d|,\d{3}(?!\d))|(?<=\d\.)(?=\d)|(?<=\d,)(?=\d{3}(?!\d))",
        r"(?<=\d)(?=\p{No}|\{,\}\d|\}\{-?\d)|(?<=\d\{,\}|\d\}\{)(?=\d)",
        r"(?<=\d)(?=[-/:^]\d)|(?<=\d[-/:^])(?=\d)",
        rf"(?<={_ALPHABETIC})(?=-{_ALPHABETIC})|(?<={_ALPHABETIC}-)(?={_ALPHABETIC})",
        rf"(?<={_ALPHABETIC}\+?)(?=\+\+|[+#](?!{_LETTER}))|(?<={_ALPHABETIC}\+)(?=\+)",
        rf"(?<=[nN])(?='[tT](?!{_LETTER}))",
    ]
)
"""Matches where no word starts or ends: in `cafés`, `top_up`, `3.14`, `1/2`, `no-one`, `C++` or `can't`."""
_AMOUNT = rf"[{CURRENCIES}]?\.?\d"
_NO_START_OF_WORD = "|".join(
    [
        _INSIDE_WORD,
        rf"(?<=(?<!{_LETTER}|[-)\]%])-[{CURRENCIES}]?)(?={_AMOUNT})",  # After a minus sign.
        rf"(?<={_LETTER})(?=-{_AMOUNT})",  # At a hyphen, which is no minus sign.
        rf"(?<=(?<!{_LETTER}|[.)])\.)(?=\d)",  # After the point of `.5`.
    ]
)
_OTHER_MINUS = rf"[\u2212\u2013](?={_AMOUNT})"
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

    def find_named(self, output: str, phrases: Iterable[str]) -> list[set[str]]:
        """Returns the phrases that the text holds other than inside a longer one.

        Those that this check cannot tell apart share a set.
        """
        text = _fold(output, self.case_sensitive)
        alike: dict[str, set[str]] = {}
        for phrase in phrases:
            alike.setdefault(_fold(phrase, self.case_sensitive), set()).add(phrase)
        spans = [(start, start + len(each)) for each in alike if each for start in _find_words(text, each)]
        named, reached = set(), 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > reached:
                named.add(text[start:end])
                reached = end
        return [alike[each] for each in named]

    def _explain(self, output: str, phrases: list[str]) -> str:
        if any(_has_words(_fold(output, False), _fold(each, False)) for each in phrases):
            return ", except in another letter case"
        text = _fold(output, self.case_sensitive)
        is_part = any(_fold(each, self.case_sensitive) in text for each in phrases)
        if is_part:
            return ", except as part of a longer word or number"
        is_list = len(phrases) == 1 and starts_like_json(phrases[0]) and phrases[0].rstrip().endswith("]")
        return f", which is one text. To read it as a list, {SET_PARSE}." if is_list else ""


def _list_phrases(expected: object) -> list[str]:
    items = expected if isinstance(expected, list | tuple) else [expected]
    if not all(isinstance(each, str) or is_number(each) for each in items):
        raise CannotJudge("`expected` is not a text, a number or a list of those. Write it as one of them.")
    phrases = [each if isinstance(each, str) else str(each).removesuffix(".0") for each in items]
    if not phrases or not all(_fold(each, True) for each in phrases):
        raise CannotJudge("`expected` is empty, or lists an empty text. Give it the words to look for.")
    return phrases


def _fold(text: str, case_sensitive: bool) -> str:
    text = compile_pattern(_OTHER_MINUS).sub("-", to_plain(text))
    return " ".join(normalize(text, case_sensitive).split())


def _has_words(text: str, phrase: str) -> bool:
    return next(_find_words(text, phrase), None) is not None


def _find_words(text: str, phrase: str) -> Iterator[int]:
    """Yields each index at which the text has the phrase as whole words."""
    no_start, no_end = compile_pattern(_NO_START_OF_WORD), compile_pattern(_NO_END_OF_WORD)
    start = -1
    while (start := text.find(phrase, start + 1)) >= 0:
        if not (no_start.match(text, start) or no_end.match(text, start + len(phrase))):
            yield start
