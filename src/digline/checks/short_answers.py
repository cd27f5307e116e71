"""Checks that find a short answer in a longer text: `Number` and `ContainsExpected`.

Both read numbers with `numerals.py`, and compare them as decimals, so that 1.1 is within 0.1 of 1.0 and long
integers keep every digit. `ContainsExpected` looks for any other phrase as it is, and passes over a place
where it would start or end inside a word or a number.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

from digline.checks.expected import starts_like_json
from digline.checks.numerals import EXACT, Numeral, find_answer, find_numerals, is_unit, to_readable
from digline.checks.text import UNSPACED_CHARACTER, compile_pattern, normalize
from digline.checks.wrappers import mark_unread
from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.fields import NotNegative, Share, Text, Threshold, is_number
from digline.core.values import SET_PARSE, TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict, to_python_scalar
from digline.core.wording import shorten

_NOT_ONE_NUMBER = (
    "is part of a fraction, a time, a range or a sum, or has a sign, separator or scale that is unclear"
)


@dataclass(frozen=True, slots=True)
class Number(BuiltInCheck):
    """The answer's last number is the case's `expected`, or the last number in that."""

    TYPE = "number"
    READS_EXPECTED = True
    BINARY = True
    accepts = TEXT_ONLY

    abs_tol: NotNegative = 0
    rel_tol: NotNegative = 0
    """A share of `expected`. The wider of the two tolerances applies."""
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _accept(self, output: object) -> Verdict | None:
        return None if _to_decimal(output) is not None else BuiltInCheck._accept(self, output)

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        reference = _read_numeral(expected_of(inputs))
        if reference is None:
            raise CannotJudge("`expected` is neither a number nor a text with one in it. Write it in digits.")
        expected = reference.value
        if expected is None or reference.is_linked:
            raise CannotJudge(
                f"the last number in `expected` {_NOT_ONE_NUMBER}. "
                "Write it as one number, such as 0.5, or compare it as text with `contains_expected`."
            )
        wanted = f"{_format(expected)} is expected"
        numeral = _read_numeral(inputs.output)
        if numeral is None:
            return mark_unread(self._binary(False, f"the output has no number, and {wanted}"))
        actual = numeral.value
        if actual is None or numeral.is_linked:
            reason = f"the output's last number {_NOT_ONE_NUMBER}, and {wanted}"
            return mark_unread(self._binary(False, reason))
        relative = EXACT.multiply(Decimal(str(self.rel_tol)), expected.copy_abs())
        allowed = max(Decimal(str(self.abs_tol)), relative)
        subject = "the output's last number" if isinstance(inputs.output, str) else "the output"
        reason = f"{subject} is {_format(actual)}, and {wanted}"
        if allowed:
            reason += f", give or take {_format(EXACT.normalize(allowed))}"
        is_near = EXACT.subtract(actual, expected).copy_abs() <= allowed
        if is_near and (doubt := _find_doubt(numeral, reference, inputs)):
            return mark_unread(self._binary(False, f"{reason}, but {doubt}"))
        return self._binary(is_near, reason)


def _find_doubt(first: Numeral, second: Numeral, inputs: EvaluatorInputs) -> str | None:
    """Says why two numerals of one value may yet be different numbers."""
    if first.has_two_readings != second.has_two_readings:
        return (
            "only one of them has three decimals that end in 0, where the point may mark thousands. "
            "If it does not, write `expected` as text, with the decimals that the output has."
        )
    words = {first.next_word.casefold().removesuffix("s"), second.next_word.casefold().removesuffix("s")}
    if len(words) == 1 or not all(words) or any(map(is_unit, words)):
        return None
    # In English prose any word may follow a number. Elsewhere it may be a scale that digline does not know.
    is_prose = first.next_word.isascii() and not _is_quantity(first, inputs.output)
    if _is_quantity(second, inputs.expected) and not is_prose:
        return "different words follow the two, and may be scales. If they are not, write `expected` bare."
    return None


def _is_quantity(numeral: Numeral, text: str) -> bool:
    """Tells whether the text is no more than this numeral and one word."""
    return numeral.start <= 1 and len(text[numeral.end :].split()) == 1


def _format(number: Decimal) -> str:
    if abs(number.adjusted()) < 30:  # Few enough digits to write with no exponent.
        return shorten(f"{number:f}")
    return shorten(str(number))


def _to_decimal(value: object) -> Decimal | None:
    """Converts a value that is itself a number. A float is taken as it prints."""
    if isinstance(value, Decimal):
        return value
    value = to_python_scalar(value)
    if isinstance(value, float):
        return Decimal(str(value))
    if isinstance(value, int) and not isinstance(value, bool):
        return Decimal(value)
    return None


def _read_numeral(value: object) -> Numeral | None:
    if isinstance(value, str):
        return find_answer(value)
    number = _to_decimal(value)
    if number is None or not number.is_finite():
        return None
    return Numeral(0, 0, number)


_LETTER = rf"(?:(?!{UNSPACED_CHARACTER})[\p{{L}}\p{{M}}\p{{Nd}}])"
_ALPHABETIC = rf"(?:(?!\d){_LETTER})"
_INSIDE_WORD = (
    r"(?=\p{M})(?!\p{Variation_Selector})"
    rf"|(?<={_LETTER})(?=_?{_LETTER})|(?<={_LETTER}_)(?={_LETTER})"
    rf"|(?<={_ALPHABETIC})(?=-{_ALPHABETIC})|(?<={_ALPHABETIC}-)(?={_ALPHABETIC})"
    rf"|(?<={_ALPHABETIC}\+?)(?=\+\+|[+#](?!{_LETTER}))|(?<={_ALPHABETIC}\+)(?=\+)"
    rf"|(?<=[nN])(?='[tT](?!{_LETTER}))"
)
"""Matches where no word starts or ends: in `cafés`, `top_up`, `no-one`, `C++` or `can't`."""
_AMOUNT = r"\p{Sc}?\.?\d"
_NO_START_OF_WORD = rf"{_INSIDE_WORD}|(?<={_LETTER})(?=-{_AMOUNT})"  # A hyphen is no minus sign.
_OTHER_MINUS = rf"[\u2212\u2013](?={_AMOUNT})"
# Zeros that matter, as in `007` or the version `3.10`.
_CODE = re.compile(r"0\d.*")
_ENDS_IN_ZERO = re.compile(r"\.\d*0\s*$")
# Korean writes its particles on to the word before them.
_NO_END_OF_WORD = rf"(?!\p{{Hangul}})(?:{_INSIDE_WORD})"


@dataclass(frozen=True, slots=True)
class ContainsExpected(BuiltInCheck):
    """The text holds the case's `expected`, or any one of a list, as whole words."""

    TYPE = "contains_expected"
    READS_EXPECTED = True
    BINARY = True
    accepts = TEXT_ONLY

    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        phrases = _list_phrases(expected_of(inputs))
        if _SearchedText(inputs.output, self.case_sensitive).has_any(phrases):
            return self._binary(True, "the output contains what is expected")
        # The phrases are not quoted, since one that was cut short could escape masking.
        what = "`expected`" if len(phrases) == 1 else f"any of the {len(phrases):,} texts in `expected`"
        hint = self._explain_near_miss(inputs.output, phrases)
        return self._binary(False, f"the output does not contain {what}{hint}")

    def find_named(self, output: str, phrases: Iterable[str]) -> list[set[str]]:
        """Returns the phrases that the text holds other than inside a longer one.

        Those that this check cannot tell apart share a set.
        """
        text = _SearchedText(output, self.case_sensitive)
        alike: dict[str, set[str]] = {}
        spans = []
        for phrase in phrases:
            if folded := _fold(phrase, self.case_sensitive):
                alike.setdefault(folded, set()).add(phrase)
                spans += [(start, end, folded) for start, end in text.find(phrase)]
        named = set()
        reached = 0
        for _, end, folded in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > reached:
                named.add(folded)
                reached = end
        return [alike[folded] for folded in named]

    def _explain_near_miss(self, output: str, phrases: list[str]) -> str:
        """Returns a clause on how the output nearly holds a phrase, or else ""."""
        if _SearchedText(output, case_sensitive=False).has_any(phrases):
            return ", except in another letter case"
        text = _fold(output, self.case_sensitive)
        if any(_fold(phrase, self.case_sensitive) in text for phrase in phrases):
            return ", except as part of a longer word or number"
        if len(phrases) == 1 and starts_like_json(phrases[0]) and phrases[0].rstrip().endswith("]"):
            return f", which is one text. To read it as a list, {SET_PARSE}."
        return ""


def _list_phrases(expected: object) -> list[str]:
    items = expected if isinstance(expected, list | tuple) else [expected]
    phrases = []
    for item in items:
        if is_number(item):
            item = str(item).removesuffix(".0")
        if not isinstance(item, str):
            raise CannotJudge("`expected` is not a text, a number or a list of those. Write it as one.")
        phrases.append(item)
    if not phrases or not all(_fold(phrase, case_sensitive=True) for phrase in phrases):
        raise CannotJudge("`expected` is empty, or lists an empty text. Give it the words to look for.")
    return phrases


def _fold(text: str, case_sensitive: bool) -> str:
    """Returns the text as it is compared: in plain typography, with one space between words."""
    return normalize(_tidy(text), case_sensitive).replace("\n", " ")


def _tidy(text: str) -> str:
    """Leaves one character between words. Where there was more than a space, that is a line break."""
    text = compile_pattern(_OTHER_MINUS).sub("-", to_readable(text))
    return re.sub(r"\s{2,}|[^\S ]", "\n", text.strip())


class _SearchedText:
    """An answer in which phrases are looked for. Every place is an index into its folded text."""

    def __init__(self, output: str, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self._text = _fold(output, case_sensitive)
        # Numbers are read before folding, which would turn `5M` into `5m`, and may change the length.
        tidy = _tidy(output)
        self._numerals: list[Numeral] = []
        position = end = 0
        for numeral in find_numerals(tidy):
            start = end + len(normalize(tidy[position : numeral.start], case_sensitive))
            end = start + len(normalize(tidy[max(position, numeral.start) : numeral.end], case_sensitive))
            position = numeral.end
            self._numerals.append(replace(numeral, start=start, end=end))

    def has_any(self, phrases: Iterable[str]) -> bool:
        return any(next(self.find(phrase), None) for phrase in phrases)

    def find(self, phrase: str) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each place that has the phrase as whole words, or as its number."""
        if (number := _read_bare_number(phrase)) is not None:
            keeps_zeros = _ENDS_IN_ZERO.search(phrase)
            for numeral in self._numerals:
                if numeral.value is None or numeral.has_two_readings:
                    continue
                if numeral.value == number and (not keeps_zeros or number.same_quantum(numeral.value)):
                    yield numeral.start, numeral.end
            if not keeps_zeros:
                return
        phrase = _fold(phrase, self._case_sensitive)
        no_start = compile_pattern(_NO_START_OF_WORD)
        no_end = compile_pattern(_NO_END_OF_WORD)
        start = -1
        while (start := self._text.find(phrase, start + 1)) >= 0:
            end = start + len(phrase)
            cuts_word = no_start.match(self._text, start) or no_end.match(self._text, end)
            if not (cuts_word or self._cuts_number(start, end)):
                yield start, end

    def _cuts_number(self, start: int, end: int) -> bool:
        """Tells whether this span has digits of a numeral, and not all of it."""
        for edge in (start, end):
            index = bisect_left(self._numerals, edge, key=lambda numeral: numeral.start)
            if index and edge < (numeral := self._numerals[index - 1]).end:
                shared = self._text[max(start, numeral.start) : min(end, numeral.end)]
                if any(map(str.isdecimal, shared)):
                    return True
        return False


def _read_bare_number(phrase: str) -> Decimal | None:
    """Returns the value of a phrase that is one number in digits, and nothing else."""
    phrase = _tidy(phrase)
    if not phrase[-1:].isdecimal() or _CODE.fullmatch(phrase):
        return None
    match find_numerals(phrase):
        case [numeral] if numeral.start == 0 and numeral.end == len(phrase) and not numeral.has_two_readings:
            return numeral.value
    return None
