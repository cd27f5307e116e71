"""Checks that find a short answer in a longer text: `Number` and `ContainsExpected`.

`Number` takes the text's last run of digits, and looks at what stands around it: digits that are a part of
`1/2` or `3:30` fail, rather than pass as 2 or 30. Numbers are compared as decimals, so that 1.1 is within 0.1
of 1.0 and long integers keep every digit.

`ContainsExpected` looks for the phrase as it is, and passes over a place where it would start or end inside a
word or a number.
"""

import decimal
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from digline.checks.expected import starts_like_json
from digline.checks.text import UNSPACED_CHARACTER, compile_pattern, normalize, to_plain
from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.fields import NotNegative, Share, Text, Threshold, is_number
from digline.core.values import SET_PARSE, TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict, to_python_scalar
from digline.core.wording import shorten

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
# The minus sign, the en dash, and the full-width minus, point and colon.
_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e\uff1a", "---.:")
# Thousands as typesetters and LaTeX set them apart.
_OTHER_SEPARATOR = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f]|\{,\}|,\\!|\\,)(?=\d{3}(?!\d))")
_DIGITS = re.compile(r"(?P<digits>(?:\d+|(?<![\w.)])\.\d+)(?:[.,]\d+)*)(?P<exponent>[eE][+-]?\d{1,4}(?!\w))?")
# In threes, or as in India: 12,50,000.
_GROUPED = re.compile(r"(?!0)(?:\d{1,3}(?:,\d{3})+|\d{1,2}(?:,\d\d)+,\d{3})(?:\.\d+)?")
_CURRENCIES = "$€£¥₹"
_POWER = r"\^[{(]?-?"
_UNIT_POWER = re.compile(rf"[^\W\d]}}?{_POWER}\Z")
_COMPOUND_BEFORE = re.compile(
    rf"""(?:
        [\d)}}](?:[ ]?[/\u2044][ ]?-?|[ ]?{_POWER})  # 1/2, 2^10
        | \d(?::|\*\*-?|%?-[{_CURRENCIES}]?)          # 3:30, 2**10, 3-5
        | \d(?:[ ]-[ ]|\u2014|\{{,\}})                # 3 - 5, with a long dash, 2{{,}}5
        | (?<![^\W\d])[^\W\d]/                       # x/2
        | (?:\}}\{{|sqrt[{{(]|√\(?)-?                # \frac{{1}}{{2}}, a root
    )\Z""",
    re.VERBOSE,
)
_COMPOUND_AFTER = re.compile(r"[²³¹⁰⁴-⁹⁻]| ?[¼-¾⅐-⅞π]")
_COMPOUND = "a fraction, a power, a time, a range, or digits with a comma that marks no thousands"


class _Compound(Exception):
    """The last digits of a text are only a part of a value, as in `1/2`."""


@dataclass(frozen=True, slots=True)
class Number(BuiltInCheck):
    """The answer's last number is the case's `expected`, or the last number in that."""

    TYPE = "number"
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
        expected = _read_expected_number(inputs)
        wanted = f"{_format(expected)} is expected"
        try:
            actual = _read_number(inputs.output)
        except _Compound:
            return self._binary(False, f"the output's last number is part of {_COMPOUND}, and {wanted}")
        if actual is None:
            return self._binary(False, f"the output has no number, and {wanted}")
        relative = _EXACT.multiply(Decimal(str(self.rel_tol)), expected.copy_abs())
        allowed = max(Decimal(str(self.abs_tol)), relative)
        subject = "the output's last number" if isinstance(inputs.output, str) else "the output"
        reason = f"{subject} is {_format(actual)}, and {wanted}"
        if allowed:
            reason += f", give or take {_format(_EXACT.normalize(allowed))}"
        return self._binary(_EXACT.subtract(actual, expected).copy_abs() <= allowed, reason)


def _read_expected_number(inputs: EvaluatorInputs) -> Decimal:
    try:
        expected = _read_number(expected_of(inputs))
    except _Compound:
        raise CannotJudge(
            f"the last number in `expected` is part of {_COMPOUND}. "
            "Write it as one number, such as 0.5, or compare it as text with `contains_expected`."
        ) from None
    if expected is None:
        raise CannotJudge("`expected` is neither a number nor a text with one in it. Write it in digits.")
    return expected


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


def _read_number(value: object) -> Decimal | None:
    number = _find_last_number(value) if isinstance(value, str) else _to_decimal(value)
    if number is None or not number.is_finite():
        return None
    return number


def _find_last_number(text: str) -> Decimal | None:
    text = to_plain(_OTHER_SEPARATOR.sub(",", text)).translate(_SIGNS)
    for match in reversed(list(_DIGITS.finditer(text))):
        digits = match["digits"]
        before = text[max(0, match.start() - 8) : match.start()]
        if "," in digits and not _GROUPED.fullmatch(digits):
            raise _Compound
        # Neither `1.2.3` nor the end of `CO2` or `m^2` is a number.
        if digits.count(".") > 1 or _has_case(before[-1:]) or _UNIT_POWER.search(before):
            continue
        if _COMPOUND_BEFORE.search(before) or _COMPOUND_AFTER.match(text, match.end()):
            raise _Compound
        sign = "-" if _ends_with_minus(before) else ""
        return Decimal(sign + digits.replace(",", "") + (match["exponent"] or ""))
    return None


def _has_case(character: str) -> bool:
    """Tells whether a letter makes one word with a digit after it. A Chinese one, say, does not."""
    return character.islower() or character.isupper()


def _ends_with_minus(text: str) -> bool:
    """Tells whether the text ends with a minus sign. A hyphen that joins two things, as in `B-12`, is not."""
    text = text.rstrip(_CURRENCIES + "\\*")  # LaTeX escapes the dollar, and Markdown's bold may start here.
    previous = text[-2:-1]
    is_joined = previous.isdigit() or _has_case(previous) or previous in (")", "]", "%", "-")
    return text.endswith("-") and not is_joined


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
_AMOUNT = rf"[{_CURRENCIES}]?\.?\d"
_NO_START_OF_WORD = "|".join(
    [
        _INSIDE_WORD,
        rf"(?<=(?<!{_LETTER}|[-)\]%])-[{_CURRENCIES}]?)(?={_AMOUNT})",  # After a minus sign.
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
        hint = self._explain_near_miss(inputs.output, phrases)
        return self._binary(False, f"the output does not contain {what}{hint}")

    def find_named(self, output: str, phrases: Iterable[str]) -> list[set[str]]:
        """Returns the phrases that the text holds other than inside a longer one.

        Those that this check cannot tell apart share a set.
        """
        text = _fold(output, self.case_sensitive)
        alike: dict[str, set[str]] = {}
        for phrase in phrases:
            alike.setdefault(_fold(phrase, self.case_sensitive), set()).add(phrase)
        alike.pop("", None)
        spans = []
        for folded in alike:
            for start in _find_words(text, folded):
                spans.append((start, start + len(folded)))
        named = set()
        reached = 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > reached:
                named.add(text[start:end])
                reached = end
        return [alike[folded] for folded in named]

    def _explain_near_miss(self, output: str, phrases: list[str]) -> str:
        """Returns a clause on how the output nearly holds a phrase, or else ""."""
        caseless = _fold(output, case_sensitive=False)
        if any(_has_words(caseless, _fold(phrase, case_sensitive=False)) for phrase in phrases):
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
            raise CannotJudge(
                "`expected` is not a text, a number or a list of those. Write it as one of them."
            )
        phrases.append(item)
    if not phrases or not all(_fold(phrase, case_sensitive=True) for phrase in phrases):
        raise CannotJudge("`expected` is empty, or lists an empty text. Give it the words to look for.")
    return phrases


def _fold(text: str, case_sensitive: bool) -> str:
    """Returns the text as it is compared: in plain typography, with one space between words."""
    text = compile_pattern(_OTHER_MINUS).sub("-", to_plain(text))
    return " ".join(normalize(text, case_sensitive).split())


def _has_words(text: str, phrase: str) -> bool:
    return next(_find_words(text, phrase), None) is not None


def _find_words(text: str, phrase: str) -> Iterator[int]:
    """Yields each index at which the text has the phrase as whole words."""
    no_start = compile_pattern(_NO_START_OF_WORD)
    no_end = compile_pattern(_NO_END_OF_WORD)
    start = -1
    while (start := text.find(phrase, start + 1)) >= 0:
        if not (no_start.match(text, start) or no_end.match(text, start + len(phrase))):
            yield start
