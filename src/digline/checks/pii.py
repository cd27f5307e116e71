"""The check that an answer holds no personal data (PII). Verdicts give counts, never the data itself.

A pattern finds candidates with a regular expression, and may verify each, as by its check digit. Matches
that overlap count once. `PiiAbsent.mask` uses the same matches to take the data out of stored and shown text.
"""

import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from digline.checks.replies import list_replies, unescape
from digline.checks.text import RegexPattern, normalize, search_with_timeout
from digline.core.base import BuiltInCheck, CannotJudge
from digline.core.errors import refuse
from digline.core.fields import Share, Text, Threshold, Validated, set_fields, validate_fields
from digline.core.values import TEXT_OR_CONVERSATION, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import join_names

UNSCANNED = "[withheld: this text could not be scanned for personal data]"
_LOOK_ALIKES = dict.fromkeys([*range(0x2010, 0x2016), 0x2212, 0xFF0D], "-") | {0x3000: " "}
_LOOK_ALIKES |= {0xFF10 + digit: str(digit) for digit in range(10)}  # Full-width.


@dataclass(frozen=True, slots=True)
class PiiPattern(Validated):
    """One kind of personal data: a regular expression, and optionally a test of each match."""

    name: Text
    pattern: RegexPattern
    verify: Callable[[str], bool] | None = None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while position < len(text) and (match := search_with_timeout(self.pattern, text, position)):
            if match[0] and (self.verify is None or self.verify(match[0])):
                yield match.span()
            position = max(match.end(), match.start() + 1)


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
        while match := search_with_timeout(self.pattern, text, position):
            start = match.start()
            end = start + self._measure_valid_prefix(match[0])
            if end > start and not _is_impersonal(text, start, end):
                yield start, end
            position = max(end, start + 1)

    def _measure_valid_prefix(self, candidate: str) -> int:
        """Returns the length of the longest run of whole groups that passes `verify`, or 0."""
        if self.verify is None or self.verify(candidate):
            return len(candidate)
        for end in range(len(candidate) - 1, 0, -1):
            if not candidate[end].isalnum() and self.verify(candidate[:end]):
                return end
        return 0


class _DefaultPattern(BuiltInPattern):
    """A pattern that `PiiAbsent()` has beside the Italian set.

    Baselines know that check by the Italian set alone. So such a pattern is no part of the check's identity,
    and is in its metadata only where it hits.
    """

    __slots__ = ()


# Kept apart from the patterns, whose text is hashed into the identity of a custom check that holds one.
_IMPERSONAL = re.compile(
    r"""(?<![\w.%+-])(?:
        [\w.%+-]++@[\w-]++(?:\.\d+x)?\.(?:png|jpe?g|gif|webp|avif|svg|ico|pdf)(?![\w-]|\.\w)  # logo@2x.png
      | (?:git|hg)@[\w.-]++[:/](?=[\w~/])                                      # A repository's address.
      | [\w.%+-]++@[\w.-]++:(?=~?/\w)                                          # A path on a host, for scp.
      | [\w.%+-]++@v?\d+\.\d+(?:\.\d+|-(?:alpha|beta|rc|dev|pre))[\w.-]*+      # A package's version.
      | ISBN(?:[ -]?1[03])?\W{0,6}(?:97[89][ -]?)?(?:\d[ -]?){9}[\dX](?!\d)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_SURROUNDINGS = 32


def _is_impersonal(text: str, start: int, end: int) -> bool:
    """Tells whether a match is part of something that only has the form of personal data."""
    around = _IMPERSONAL.finditer(text, max(0, start - _SURROUNDINGS), end + _SURROUNDINGS)
    return any(match.start() <= start and end <= match.end() for match in around)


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

# Nobody asked for the next three by name, so they take fewer ordinary numbers for personal data than those
# above do. An order's id passes a card's checksum one time in ten, and an SSN and a phone number have none.
_NOT_AN_ID = (
    r"(?=\d)(?<![A-Z0-9]-|#|\b(?:order|invoice|tracking|ticket|ref|reference|serial|sku|part|transaction)"
    r"(?:[ _]?(?:id|no|number|code))?(?: is)?[ .:#=*`\"']{0,6})"
)
_AFTER_CARD = r"(?=\d)(?<=(?:\bcard|\bcarta|visa|maestro|amex)\D{0,20})"
_AFTER_SSN = r"(?=\d)(?<=(?:SSN|social security)\D{0,20})"
_AFTER_PHONE = (
    r"(?=\d)(?<=(?i:(?<![a-z])(?:(?:tele|cell)?phone|tel|telefono?|mobile|cell|fax|(?:call|text) me)"
    r"(?:[ _-]?(?:number|num|no|nr|is|at|on)){0,2})[ .:#=*`\"']{0,6})"
)
_MAESTRO = r"50(?:18|20|38)|5893|6304|6759|676[1-3]"
_ISSUED_CARD = (
    rf"(?:(?=4|5[1-5]|2[2-7]|35|6[0245]|{_MAESTRO})\d{{16}}|3[47]\d{{13}}|3[068]\d{{12}}|62\d{{17}})"
)
_GAP = r"(?:[ \t\xa0\u202f._+-]|%20){1,3}"
_GROUPED_CARD = (
    rf"(?:2[2-7]|[3-6]\d)\d\d(?:{_GAP}\d{{4}}){{3}}(?:{_GAP}\d{{3}})?|3\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
)
# A card may touch a word. Capitals, a single letter or more digits make it part of a code instead.
_WORD = r"(?-i:[A-Z]?[a-z]{2,20}|CARD|VISA)"
_CARD_START = rf"(?=[2-6])(?:(?<![A-Z0-9]|\d\.)|(?<=%20|(?<![A-Z0-9]){_WORD}))"
_CARD_END = rf"(?={_WORD}?(?![A-Z0-9]))"


def _is_card(candidate: str) -> bool:
    return _valid("luhn", 13)(candidate.replace("%20", " "))


def _is_dialable(candidate: str) -> bool:
    """Tells a phone number from a signed amount, such as `+1 250 000` or `+20 000 000 000`."""
    digits = "".join(filter(str.isdigit, candidate))
    if digits.endswith("0" * 6):
        return False
    if digits[0] in "17":  # The only country codes of one digit. Both have numbers of ten.
        return len(digits) == 11
    return len(digits) >= 10 and candidate[2].isdigit()


LIKELY_CARD = _DefaultPattern(
    _PAYMENT_CARD.name,
    rf"(?ai){_CARD_START}(?:{_AFTER_CARD}\d{{13,19}}|{_NOT_AN_ID}{_ISSUED_CARD}|{_GROUPED_CARD}){_CARD_END}",
    _is_card,
)
_LIKELY_SSN = _DefaultPattern(
    _US_SSN.name,
    _delimit(
        rf"{_AFTER_SSN}\d{{3}}({_SPACE_OR_DASH}?)\d\d\1\d{{4}}", rf"{_NOT_AN_ID}\d{{3}}-\d\d-\d{{4}}(?!-\d)"
    ),
    _US_SSN.verify,
)
_LIKELY_PHONE = _DefaultPattern(
    _PHONE_INTERNATIONAL.name,
    rf"{_PHONE_INTERNATIONAL.pattern}(?!(?:{_SEP}\d{{3}})*(?:,\d\d)?{_SPACE}?(?:[€$£%]|EUR\b|USD\b))",
    _is_dialable,
)
LOOSE_PHONE = _DefaultPattern(
    "phone",
    _delimit(
        rf"\((?:[2-9]\d\d|0\d{{1,4}})\){_SEP}?\d(?:{_SEP}?\d){{5,7}}",
        rf"{_NOT_AN_ID}(?:1{_SEP})?[2-9]\d\d({_SEP})[2-9]\d\d\1\d{{4}}(?!-\d)",
        rf"(?:\+[1-9][\d ()]{{2,10}}|{_NOT_AN_ID}0[1-9]\d{{1,3}} ?)/ ?\d(?:{_SPACE_OR_DASH}?\d){{4,8}}",
        rf"{_NOT_AN_ID}(?<!\d )0[1-9]\d{{0,3}}(?: \d{{6,8}}|(?: \d{{3,4}}){{2}}|(?: \d\d){{4}})(?! \d)",
        rf"{_AFTER_PHONE}\d(?:{_SEP}?\d){{6,14}}",
    ),
)
"""National forms. Too many other numbers have them for a check to fail on one, so they are only masked."""
LATER_DEFAULTS = (LIKELY_CARD, _LIKELY_SSN, _LIKELY_PHONE)
"""What `PiiAbsent()` did not look for while entries had no parts."""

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


class _Match(NamedTuple):
    start: int
    end: int
    kind: str
    """The name of its pattern."""


@dataclass(frozen=True, slots=True)
class PiiAbsent(BuiltInCheck):
    """The text holds no personal data of the chosen kinds."""

    TYPE = "pii_absent"
    BAN = True
    NAMES_PARTS = True
    BINARY = True
    accepts = TEXT_OR_CONVERSATION

    patterns: Sequence[PiiPattern] | None = None
    """After construction: every pattern in use, those of `sets` included."""
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    sets: Sequence[PiiSet] | None = None
    """Built-in sets by name. With neither these nor `patterns`, every kind is looked for."""

    def __post_init__(self) -> None:
        validate_fields(self)
        chosen = list(self.patterns or ())
        for name in self.sets or ():
            chosen += PII_SETS[name]
        if self.patterns is None and self.sets is None:
            chosen += [*ITALIAN_PII, *LATER_DEFAULTS]
        # The sets overlap. Duplicates are found by `==`, because a `verify` may not be hashable.
        distinct = tuple(pattern for index, pattern in enumerate(chosen) if pattern not in chosen[:index])
        set_fields(self, patterns=distinct)
        if not distinct:
            key = "patterns" if self.sets is None else "sets"
            refuse(self, key, f"`{key}` is empty, so every text would pass. Fill it, or leave it out.")
        names = Counter(["total", *(pattern.name for pattern in distinct)])
        if taken := join_names(name for name, count in names.items() if count > 1):
            refuse(self, "patterns", f"counts are kept by name, and {taken} is taken. Rename that pattern.")

    @property
    def _declared_patterns(self) -> list[PiiPattern]:
        return [pattern for pattern in self.patterns or () if not isinstance(pattern, _DefaultPattern)]

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # Only the name of a built-in pattern is hashed, so that improving it invalidates no baseline.
        by_name = {}
        for pattern in self._declared_patterns:
            by_name[pattern.name] = None if isinstance(pattern, BuiltInPattern) else pattern
        return {"patterns": by_name}

    def mask(self, text: str) -> str:
        """Returns the text with each match replaced by its pattern's name, as in `[email]`."""
        try:
            return self.replace_matches(text, lambda kind, value: f"[{kind}]")
        except CannotJudge:
            return UNSCANNED

    def replace_matches(self, text: str, label: Callable[[str, str], str]) -> str:
        """Replaces each match by the `label` of its pattern's name and its text. Raises `CannotJudge`."""
        composed = normalize(text)
        matches = self._find_matches(composed)
        if not matches:
            return text
        pieces = []
        position = 0
        for start, end, kind in matches:
            pieces += [composed[position:start], label(kind, composed[start:end])]
            position = end
        return "".join(pieces) + composed[position:]

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        counts: Counter[str] = Counter()
        for reply in list_replies(inputs):
            for match in self._find_matches(normalize(reply)):
                counts[match.kind] += 1
        metadata = {f"pii_{pattern.name}": 0 for pattern in self._declared_patterns}
        for kind, count in counts.items():
            metadata[f"pii_{kind}"] = count
        metadata["pii_total"] = counts.total()
        if not counts:
            return self._binary(True, "no personal data was found", metadata)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        verdict = self._binary(False, f"the output holds personal data: {kinds}", metadata)
        return self._with_wrong_parts(verdict, counts)

    def _find_matches(self, text: str) -> list[_Match]:
        """Returns the matches of all the patterns, in order.

        Overlapping matches are merged, under the name of the one that starts first and then runs longest.
        """
        matches = []
        shown, locate = unescape(text)
        plain = shown.translate(_LOOK_ALIKES)
        for pattern in self.patterns or ():
            matches += _match_pattern(pattern, text)
            if plain != text:
                for start, end, kind in _match_pattern(pattern, plain):
                    matches.append(_Match(locate(start), locate(end), kind))
        merged: list[_Match] = []
        for match in sorted(matches, key=lambda match: (match.start, -match.end)):
            if merged and match.start < merged[-1].end:
                merged[-1] = merged[-1]._replace(end=max(match.end, merged[-1].end))
            else:
                merged.append(match)
        return merged


def _match_pattern(pattern: PiiPattern, text: str) -> list[_Match]:
    try:
        return [_Match(start, end, pattern.name) for start, end in pattern.spans(text)]
    except CannotJudge:
        raise
    except Exception as error:
        # The exception's own message would probably quote the match.
        raise CannotJudge(f"the `verify` of `{pattern.name}` raised {type(error).__name__}") from None
