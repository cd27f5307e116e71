"""The patterns that `PiiAbsent` looks for: the `PiiPattern` class, and the built-in sets.

A regular expression finds candidates, and an optional `verify` function, usually a checksum from
`python-stdnum`, rejects the false ones. Each built-in pattern has a bounded length, or can start only
where a word does, so a scan takes linear time.
"""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from digline.core.checks.text import RegexPattern, search_with_timeout
from digline.core.fields import Text, conform


@dataclass(frozen=True, slots=True)
class PiiPattern:
    """One kind of personal data: a regular expression, and optionally a test of each match."""

    name: Text
    pattern: RegexPattern
    verify: Callable[[str], bool] | None = None

    def __post_init__(self) -> None:
        conform(self)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while position < len(text) and (found := search_with_timeout(self.pattern, text, position)):
            if found[0] and (self.verify is None or self.verify(found[0])):
                yield found.span()
            position = max(found.end(), found.start() + 1)


class BuiltInPattern(PiiPattern):
    """A pattern that also tries shorter forms of a candidate that fails `verify`.

    A number written in groups, such as an IBAN, can match together with the word after it. So the
    candidate is cut back one group at a time, and if none verifies the scan resumes one character on.
    """

    __slots__ = ()

    def __post_init__(self) -> None:
        """Skips validation, which would import `regex` as soon as this module is imported."""

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while found := search_with_timeout(self.pattern, text, position):
            length = self._measure_valid_prefix(found[0])
            if length:
                yield found.start(), found.start() + length
            position = found.start() + (length or 1)

    def _measure_valid_prefix(self, candidate: str) -> int:
        """Returns the length of the longest run of whole groups that passes `verify`, or 0."""
        if self.verify is None:
            return len(candidate)
        breaks = (index for index in range(len(candidate) - 1, 0, -1) if not candidate[index].isalnum())
        return next((end for end in (len(candidate), *breaks) if self.verify(candidate[:end])), 0)


# Do not rename `_valid`, its `verify` or `_is_partita_iva`. A custom check that has a built-in pattern
# as a parameter hashes the function's qualified name into its identity.
def _valid(module: str, shortest: int, **options: bool) -> Callable[[str], bool]:
    """Returns a `verify` function that asks a `stdnum` module, ignoring separators."""

    def verify(candidate: str) -> bool:
        compact = "".join(filter(str.isalnum, candidate))
        return len(compact) >= shortest and bool(
            importlib.import_module(f"stdnum.{module}").is_valid(compact, **options)
        )

    return verify


def _is_partita_iva(candidate: str) -> bool:
    """Tests only the check digit, since `stdnum.it.iva` rejects numbers from tax offices it does not list."""
    digits = "".join(filter(str.isdigit, candidate))
    return not digits.startswith("0" * 7) and _valid("luhn", 11)(digits)


_SPACE = r"[ \xa0\u202f]"
_SEP = r"[ \xa0\u202f.-]"
_SPACE_OR_DASH = r"[ \xa0\u202f-]"
_CODED_DIGIT = "[0-9LMNPQRSTUV]"  # A codice fiscale swaps digits for letters to avoid a duplicate.


def _delimit(*shapes: str) -> str:
    """Returns a pattern for any of the shapes, except inside a longer word or number, or as decimals."""
    return rf"(?ai)(?<![A-Z0-9])(?!(?<=\d\.)\d)(?:{'|'.join(shapes)})(?![A-Z0-9])"


_IBAN = BuiltInPattern(
    "iban",
    _delimit(rf"[A-Z]{{2}}{_SPACE}?\d\d(?:{_SPACE_OR_DASH}?[A-Z0-9]){{11,30}}"),
    _valid("iban", 15, check_country=False),
)
_CODICE_FISCALE = BuiltInPattern(
    "codice_fiscale",
    _delimit(
        rf"(?:[A-Z]{{3}}{_SPACE}?){{2}}{_CODED_DIGIT}{{2}}[A-Z]{_CODED_DIGIT}{{2}}"
        rf"{_SPACE}?[A-Z]{_CODED_DIGIT}{{3}}{_SPACE}?[A-Z]"
    ),
    _valid("it.codicefiscale", 16),
)
_PARTITA_IVA = BuiltInPattern(
    "partita_iva",
    _delimit(r"(?:IT)?\d{11}", rf"(?<!\+|\d{_SPACE})(?:IT)?\d(?:{_SPACE}?\d){{10}}(?!{_SPACE}\d)"),
    _is_partita_iva,
)
_EMAIL = BuiltInPattern("email", r"(?:\G|(?<![\w.%+-]))[\w.%+-]++@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,63}")
_PHONE_IT = BuiltInPattern(
    "phone_it",
    _delimit(
        rf"(?:\+|00)39\)?{_SEP}?[03](?:{_SEP}?\d){{5,10}}",
        rf"3[1-9]\d/?(?:{_SEP}?\d){{7}}",
        rf"3[36]\d(?:/|{_SPACE_OR_DASH})\d{{6}}",
        rf"(?=(?:\D{{0,2}}\d){{9}})0[1-9]\d{{0,2}}\)?(?:/|{_SEP})?(?:\d{{5,8}}|\d{{3,4}}{_SPACE}\d{{3,4}})",
    ),
)
_PAYMENT_CARD = BuiltInPattern(
    "payment_card",
    _delimit(
        r"[2-6]\d{12,18}",
        rf"[2-6]\d{{3}}(?:{_SEP}\d{{4}}){{3}}(?:{_SEP}\d{{3}})?",
        rf"3\d{{3}}{_SEP}\d{{6}}{_SEP}\d{{4,5}}",
    ),
    _valid("luhn", 13),
)
_US_SSN = BuiltInPattern(
    "us_ssn",
    # Nine digits in a row could be anything, so they count only after words that say what they are.
    _delimit(
        rf"\d{{3}}({_SPACE_OR_DASH})\d\d\1\d{{4}}", r"(?=\d{9})(?<=(?:SSN|social security)\D{0,20})\d{9}"
    ),
    _valid("us.ssn", 9),
)
_PHONE_INTERNATIONAL = BuiltInPattern(
    "phone_international", _delimit(r"\+(?!\d+\.\d+(?![.\d]))[1-9](?:[ \xa0\u202f.()-]{0,2}\d){7,14}")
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
