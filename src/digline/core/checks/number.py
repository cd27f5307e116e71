"""The `Number` check, and how it finds the last number in a text.

Numbers are compared as decimals, so that 1.1 is within 0.1 of 1.0 and long integers keep every digit.
"""

import decimal
import re
from dataclasses import dataclass
from decimal import Decimal

from digline.core.base import BuiltInCheck, CannotJudge, expected_of
from digline.core.checks.typography import to_plain
from digline.core.fields import NotNegative, Share, Text, Threshold
from digline.core.values import TEXT_ONLY, EvaluatorInputs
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
CURRENCIES = "$€£¥₹"
_POWER = r"\^[{(]?-?"
_UNIT_POWER = re.compile(rf"[^\W\d]}}?{_POWER}\Z")
_COMPOUND_BEFORE = re.compile(
    rf"""(?:
        [\d)}}](?:[ ]?[/\u2044][ ]?-?|[ ]?{_POWER})  # 1/2, 2^10
        | \d(?::|\*\*-?|%?-[{CURRENCIES}]?)          # 3:30, 2**10, 3-5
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
        wanted = _read_expected(inputs)
        try:
            found = _read_number(inputs.output)
        except _Compound:
            reason = f"the output's last number is part of {_COMPOUND}, and {_format(wanted)} is expected"
            return self._binary(False, reason)
        if found is None:
            return self._binary(False, f"the output has no number, and {_format(wanted)} is expected")
        relative = _EXACT.multiply(Decimal(str(self.rel_tol)), wanted.copy_abs())
        allowed = max(Decimal(str(self.abs_tol)), relative)
        within = f", give or take {_format(_EXACT.normalize(allowed))}" if allowed else ""
        subject = "the output's last number" if isinstance(inputs.output, str) else "the output"
        reason = f"{subject} is {_format(found)}, and {_format(wanted)} is expected{within}"
        return self._binary(_EXACT.subtract(found, wanted).copy_abs() <= allowed, reason)


def _read_expected(inputs: EvaluatorInputs) -> Decimal:
    try:
        wanted = _read_number(expected_of(inputs))
    except _Compound:
        raise CannotJudge(
            f"the last number in `expected` is part of {_COMPOUND}. "
            "Write it as one number, such as 0.5, or compare it as text with `contains_expected`."
        ) from None
    if wanted is None:
        raise CannotJudge("`expected` is neither a number nor a text with one in it. Write it in digits.")
    return wanted


def _format(number: Decimal) -> str:
    return shorten(f"{number:f}" if abs(number.adjusted()) < 30 else str(number))


def _to_decimal(value: object) -> Decimal | None:
    """Converts a value that is itself a number. A float is taken as it prints."""
    if isinstance(value, Decimal):
        return value
    value = to_python_scalar(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return Decimal(str(value) if isinstance(value, float) else value)


def _read_number(value: object) -> Decimal | None:
    number = _find_last_number(value) if isinstance(value, str) else _to_decimal(value)
    return number if number is not None and number.is_finite() else None


def _find_last_number(text: str) -> Decimal | None:
    text = to_plain(_OTHER_SEPARATOR.sub(",", text)).translate(_SIGNS)
    for found in reversed(list(_DIGITS.finditer(text))):
        digits, before = found["digits"], text[max(0, found.start() - 8) : found.start()]
        if "," in digits and not _GROUPED.fullmatch(digits):
            raise _Compound
        # Neither `1.2.3` nor the end of `CO2` or `m^2` is a number.
        if digits.count(".") > 1 or _has_case(before[-1:]) or _UNIT_POWER.search(before):
            continue
        if _COMPOUND_BEFORE.search(before) or _COMPOUND_AFTER.match(text, found.end()):
            raise _Compound
        sign = "-" if _ends_with_minus(before) else ""
        return Decimal(sign + digits.replace(",", "") + (found["exponent"] or ""))
    return None


def _has_case(character: str) -> bool:
    """Tells whether a letter makes one word with a digit after it. A Chinese one, say, does not."""
    return character.islower() or character.isupper()


def _ends_with_minus(text: str) -> bool:
    """A hyphen that joins two things, as in `B-12`, is no sign."""
    text = text.rstrip(CURRENCIES + "\\*")  # LaTeX escapes the dollar, and Markdown's bold may start here.
    joined = text[-2:-1]
    return text.endswith("-") and not (joined.isdigit() or _has_case(joined) or joined in (*")]%-",))
