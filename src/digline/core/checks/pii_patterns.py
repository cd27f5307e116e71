"""What personal data looks like.

Each built-in pattern has a bounded length, or can start only where a word does, so a scan takes
linear time. Checksums are `python-stdnum`'s.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from digline.core.checks.patterns import Pattern, search
from digline.core.fields import Text, conform


@dataclass(frozen=True, slots=True)
class PiiPattern:
    """One kind of personal data: a regular expression, and optionally a test of each match."""

    name: Text
    pattern: Pattern
    verify: Callable[[str], bool] | None = None

    def __post_init__(self) -> None:
        conform(self)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while position < len(text) and (found := search(self.pattern, text, position)):
            if found[0] and (self.verify is None or self.verify(found[0])):
                yield found.span()
            position = max(found.end(), found.start() + 1)


class BuiltInPattern(PiiPattern):
    """A number written in groups runs into the words around it, so each of its ends is tried."""

    __slots__ = ()

    def __post_init__(self) -> None:
        """Checking the pattern would import `regex` along with this module."""

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while found := search(self.pattern, text, position):
            length = self._verified_length(found[0])
            if length:
                yield found.start(), found.start() + length
            position = found.start() + (length or 1)

    def _verified_length(self, candidate: str) -> int:
        if self.verify is None:
            return len(candidate)
        breaks = (index for index in range(len(candidate) - 1, 0, -1) if not candidate[index].isalnum())
        return next((end for end in (len(candidate), *breaks) if self.verify(candidate[:end])), 0)


def _valid(module: str, shortest: int, **options: bool) -> Callable[[str], bool]:
    def verify(candidate: str) -> bool:
        compact = "".join(filter(str.isalnum, candidate))
        return len(compact) >= shortest and bool(
            importlib.import_module(f"stdnum.{module}").is_valid(compact, **options)
        )

    return verify


def _is_partita_iva(candidate: str) -> bool:
    """By its check digit alone: `stdnum.it.iva` misses numbers from tax offices that it does not list."""
    digits = "".join(filter(str.isdigit, candidate))
    return not digits.startswith("0" * 7) and _valid("luhn", 11)(digits)


_SPACE = r"[ \xa0\u202f]"
_GAP = r"[ \xa0\u202f.-]"
_DASH = r"[ \xa0\u202f-]"
_CODED_DIGIT = "[0-9LMNPQRSTUV]"  # Letters stand in for digits where two people's codes would be alike.


def _alone(*shapes: str) -> str:
    """Not part of a longer word or number, nor the decimals of one."""
    return rf"(?ai)(?<![A-Z0-9])(?!(?<=\d\.)\d)(?:{'|'.join(shapes)})(?![A-Z0-9])"


_IBAN = BuiltInPattern(
    "iban",
    _alone(rf"[A-Z]{{2}}{_SPACE}?\d\d(?:{_DASH}?[A-Z0-9]){{11,30}}"),
    _valid("iban", 15, check_country=False),
)
_CODICE_FISCALE = BuiltInPattern(
    "codice_fiscale",
    _alone(
        rf"(?:[A-Z]{{3}}{_SPACE}?){{2}}{_CODED_DIGIT}{{2}}[A-Z]{_CODED_DIGIT}{{2}}"
        rf"{_SPACE}?[A-Z]{_CODED_DIGIT}{{3}}{_SPACE}?[A-Z]"
    ),
    _valid("it.codicefiscale", 16),
)
_PARTITA_IVA = BuiltInPattern(
    "partita_iva",
    _alone(r"(?:IT)?\d{11}", rf"(?<!\+|\d{_SPACE})(?:IT)?\d(?:{_SPACE}?\d){{10}}(?!{_SPACE}\d)"),
    _is_partita_iva,
)
_EMAIL = BuiltInPattern("email", r"(?:\G|(?<![\w.%+-]))[\w.%+-]++@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,63}")
_PHONE_IT = BuiltInPattern(
    "phone_it",
    _alone(
        rf"(?:\+|00)39\)?{_GAP}?[03](?:{_GAP}?\d){{5,10}}",
        rf"3[1-9]\d/?(?:{_GAP}?\d){{7}}",
        rf"3[36]\d(?:/|{_DASH})\d{{6}}",
        rf"(?=(?:\D{{0,2}}\d){{9}})0[1-9]\d{{0,2}}\)?(?:/|{_GAP})?(?:\d{{5,8}}|\d{{3,4}}{_SPACE}\d{{3,4}})",
    ),
)
_PAYMENT_CARD = BuiltInPattern(
    "payment_card",
    _alone(
        r"[2-6]\d{12,18}",
        rf"[2-6]\d{{3}}(?:{_GAP}\d{{4}}){{3}}(?:{_GAP}\d{{3}})?",
        rf"3\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}",
    ),
    _valid("luhn", 13),
)
_US_SSN = BuiltInPattern(
    "us_ssn",
    # Nine digits in a row could be anything, so they count only after words that say what they are.
    _alone(rf"\d{{3}}({_DASH})\d\d\1\d{{4}}", r"(?=\d{9})(?<=(?:SSN|social security)\D{0,20})\d{9}"),
    _valid("us.ssn", 9),
)
_PHONE_INTERNATIONAL = BuiltInPattern(
    "phone_international", _alone(r"\+(?!\d+\.\d+(?![.\d]))[1-9](?:[ \xa0\u202f.()-]{0,2}\d){7,14}")
)

ITALIAN_PII: tuple[PiiPattern, ...] = (_IBAN, _CODICE_FISCALE, _PARTITA_IVA, _EMAIL, _PHONE_IT)
EMAIL_PII: tuple[PiiPattern, ...] = (_EMAIL,)
IBAN_PII: tuple[PiiPattern, ...] = (_IBAN,)
PAYMENT_CARD_PII: tuple[PiiPattern, ...] = (_PAYMENT_CARD,)
US_SSN_PII: tuple[PiiPattern, ...] = (_US_SSN,)
INTERNATIONAL_PHONE_PII: tuple[PiiPattern, ...] = (_PHONE_INTERNATIONAL,)

PiiSet = Literal["italian", "email", "iban", "payment_card", "us_ssn", "international_phone"]
PII_SETS: Mapping[PiiSet, tuple[PiiPattern, ...]] = {
    "italian": ITALIAN_PII,
    "email": EMAIL_PII,
    "iban": IBAN_PII,
    "payment_card": PAYMENT_CARD_PII,
    "us_ssn": US_SSN_PII,
    "international_phone": INTERNATIONAL_PHONE_PII,
}
