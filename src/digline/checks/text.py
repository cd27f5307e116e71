"""Checks on a text's content and length, and the text matching that other checks share.

Texts are compared in Unicode NFC, so it does not matter how an accent was encoded. Where a match fails only
because of a look-alike, such as a curly quote or a no-break space, the reason names that character.

Users' regular expressions run on the `regex` library, because unlike `re` it takes a timeout: a pattern that
backtracks catastrophically gives an error verdict instead of hanging the run.
"""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from digline.checks.replies import list_replies, unescape
from digline.core.base import BuiltInCheck, CannotJudge
from digline.core.errors import refuse
from digline.core.fields import (
    Count,
    FieldType,
    Mismatch,
    Share,
    Text,
    Threshold,
    set_fields,
    validate_fields,
)
from digline.core.values import TEXT_ONLY, TEXT_OR_CONVERSATION, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import describe, pluralize, shorten

if TYPE_CHECKING:
    import regex


_SPACES = "\u00a0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
# Dashes are not among these: they are easy to tell from a hyphen, and some style guides ban them.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u201b\u02bc\u2032\uff07", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\uff02", '"')
    | dict.fromkeys(_SPACES, " ")
    | dict.fromkeys("\u2010\u2011", "-")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
)
"""The plain character for the code point of each look-alike."""
_MOST_NAMED = 3
_GREEK_ACCENTS = str.maketrans("άέήίόύώ", "αεηιουω")

# `regex` counts the processor time of every thread, so the timeout is generous.
_TIMEOUT_SECONDS = 3.0
_TIMEOUT_PER_CHARACTER = 2e-6
_FIRST_TRY_SECONDS = 0.01

_ESCAPE_OR_BARE_BRACE = re.compile(r"(\\[pPN]\{[^}]*\}|\\.)|\{(?!\d*,?\d*\})", re.DOTALL)
# Lookarounds, backtracking verbs, word boundaries and possessive quantifiers.
_DEPENDS_ON_CONTEXT = re.compile(r"\(\?(?![:a-zA-Z]|P<)|\(\*|\\[bBmMG]|[*+?}]\+")
UNSPACED_CHARACTER = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Line_Break=Complex_Context}]"  # The last has Thai, Lao, Khmer, Burmese and their relatives.
)
_START_ANCHOR = re.compile(r"(?<!\[)\^|\\A")
_END_ANCHOR = re.compile(r"\$|\\[Zz]")


def normalize(text: str, case_sensitive: bool = True) -> str:
    """Returns the text in Unicode NFC, case-folded unless `case_sensitive`. White space is kept."""
    text = unicodedata.normalize("NFC", text)
    if case_sensitive:
        return text
    return unicodedata.normalize("NFC", text.casefold())  # Case folding can decompose a letter again.


def to_plain(text: str) -> str:
    """Replaces each look-alike with the plain character."""
    return text.translate(_PLAIN)


def explain_look_alikes(matches: Callable[[str, str], bool], output: str, wanted: str = "") -> str:
    """Returns a clause that names the look-alikes that alone keep two texts from matching, or else ""."""

    def matches_with(table: dict[int, str]) -> bool:
        return matches(output.translate(table), wanted.translate(table))

    present = [code for code in _PLAIN if chr(code) in output or chr(code) in wanted]
    if not present or not matches_with(_PLAIN):
        return ""
    # A look-alike is to blame if the match fails when it alone is left as it is.
    to_blame = [code for code in present if not matches_with({**_PLAIN, code: chr(code)})]
    named = (to_blame or present)[:_MOST_NAMED]
    return ": " + "; ".join(_describe_look_alike(chr(code), wanted) for code in named)


def _describe_look_alike(character: str, wanted: str) -> str:
    owner = "what is wanted" if character in wanted else "the output"
    start = f"{owner} has U+{ord(character):04X} {unicodedata.name(character)}"
    plain = to_plain(character)
    if not plain:
        return f"{start}, which is invisible"
    if plain == " ":
        return f"{start}, which only looks like a space"
    return f"{start}, which only looks like `{plain}`"


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    import regex  # Here, so that a suite with no pattern starts sooner.

    # To `regex`, `a{e}` asks for a fuzzy match. Everywhere else those braces are plain text.
    return regex.compile(_ESCAPE_OR_BARE_BRACE.sub(lambda match: match[1] or r"\{", pattern))


def find_regex_error(pattern: str) -> str | None:
    """Returns why the pattern does not compile, or None if it does."""
    try:
        compile_pattern(pattern)
    except Exception as error:  # Bad flags and huge counts are not raised as `regex.error`.
        return str(getattr(error, "msg", error))
    return None


def search_with_timeout(pattern: str, text: str, start: int = 0) -> "regex.Match[str] | None":
    """Returns the first match at or after `start`. Raises `CannotJudge` if the search times out."""
    expression = compile_pattern(pattern)
    try:
        # Nearly every search takes less time than releasing the GIL would, so the first try keeps it.
        return expression.search(text, start, concurrent=False, timeout=_FIRST_TRY_SECONDS)
    except TimeoutError:
        timeout = _TIMEOUT_SECONDS + len(text) * _TIMEOUT_PER_CHARACTER
    try:
        return expression.search(text, start, concurrent=True, timeout=timeout)
    except TimeoutError:
        raise CannotJudge(
            f"the pattern `{shorten(pattern)}` was stopped after {timeout:.0f} s on this output. "
            "Rewrite it so that no repeat can match the same text in two ways."
        ) from None


def _matches_everything(pattern: str) -> bool:
    """Returns whether the pattern is sure to be found in every text.

    One that matches the empty string is, unless it is anchored at both ends or depends on context.
    """
    is_anchored = _START_ANCHOR.search(pattern) and _END_ANCHOR.search(pattern)
    if is_anchored or _DEPENDS_ON_CONTEXT.search(pattern):
        return False
    return compile_pattern(pattern).search("") is not None


def _read_pattern(value: object) -> str:
    if not isinstance(value, str):
        raise Mismatch
    pattern = normalize(value)
    if error := find_regex_error(pattern):
        raise Mismatch(f"{describe(value)} ({error})")
    if _matches_everything(pattern):
        raise Mismatch(f"{describe(value)}, which matches every output. Make it require a character")
    return pattern


_REGEX = FieldType("a regular expression", _read_pattern, {"type": "string", "minLength": 1})
RegexPattern = Annotated[str, _REGEX]
"""The annotation of a parameter that takes a regular expression."""


class _TextCheck(BuiltInCheck):
    __slots__ = ()

    BINARY = True
    accepts = TEXT_ONLY


@dataclass(frozen=True, slots=True)
class Contains(_TextCheck):
    """The text holds a fragment."""

    TYPE = "contains"

    needle: Text
    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        text = normalize(inputs.output, self.case_sensitive)
        needle = normalize(self.needle, self.case_sensitive)
        if needle in text:
            return self._binary(True, f'the output contains "{self.needle}"')
        hint = explain_look_alikes(str.__contains__, text, needle)
        return self._binary(False, f'the output does not contain "{self.needle}"{hint}')


@dataclass(frozen=True, slots=True)
class NotContains(_TextCheck):
    """No reply holds a fragment."""

    TYPE = "not_contains"
    BAN = True
    accepts = TEXT_OR_CONVERSATION

    needle: Text
    case_sensitive: bool = True
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        replies = list_replies(inputs)
        for reply in reversed(replies):
            where = "the output" if reply == replies[-1] else "an earlier reply"
            if self._is_in(reply, self.needle):
                return self._binary(False, f'{where} contains "{self.needle}"')
            if self._is_disguised_in(reply):
                return self._binary(False, f'{where} contains "{self.needle}", in other typography')
        return self._binary(True, f'the output does not contain "{self.needle}"')

    def _is_in(self, text: str, needle: str) -> bool:
        if self.case_sensitive:
            return normalize(needle) in normalize(text)
        # The small `I` has a dot, except in Turkish.
        return any(_fold_case(needle, small_i) in _fold_case(text, small_i) for small_i in "i\u0131")

    def _is_disguised_in(self, reply: str) -> bool:
        shown, _ = unescape(reply)
        if self._is_in(shown, self.needle):
            return True
        needle = to_plain(self.needle)
        # A needle with no word in it bans those very characters, as a style guide might.
        if not any(map(str.isalnum, needle)):
            return False
        flowing = re.sub(r"\s+", " ", to_plain(shown).replace("**", ""))
        return any(self._is_in(text, needle) for text in (to_plain(reply), to_plain(shown), flowing))


def _fold_case(text: str, small_i: str) -> str:
    """Folds case, also for Turkish `İ` and for Greek, whose capitals have no accent."""
    text = normalize(text).replace("I", small_i).replace("İ", "i")
    return normalize(text, case_sensitive=False).translate(_GREEK_ACCENTS)


@dataclass(frozen=True, slots=True)
class Affix(_TextCheck):
    """The text starts, or ends, with a fragment."""

    TYPE = "affix"

    affix: Text  # type: ignore[misc]  # To a type checker, the inherited `at` comes first.
    at: Literal["start", "end"] = "start"
    case_sensitive: bool = True
    name: str = ""
    """Left empty, it becomes `starts_with` or `ends_with`."""
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    side: Literal["start", "end"] | None = field(default=None, kw_only=True, compare=False)
    """Says what `at` otherwise does, and so leaves that to name a part of the answer."""

    if TYPE_CHECKING:

        def __init__(
            self,
            affix: str,
            at: str = "start",
            case_sensitive: bool = True,
            name: str = "",
            threshold: float | str = 1.0,
            tolerance: float | str = 0.0,
            *,
            side: Literal["start", "end"] | None = None,
        ) -> None: ...

    @classmethod
    def _takes(cls, key: str, given: Mapping[str, Any]) -> bool:
        return key == "at" and given.get("side") is None

    def __post_init__(self) -> None:
        if self.at not in ("start", "end"):
            message = f'`at` takes "start" or "end", not {describe(self.at)}.'
            refuse(self, "at", f"{message} For it to be a path, give one of those as `side`.")
        validate_fields(self)
        side = self.side or self.at
        set_fields(self, at=side, side=None, name=self.name or f"{side}s_with")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        text = normalize(inputs.output, self.case_sensitive)
        affix = normalize(self.affix, self.case_sensitive)
        matches = str.startswith if self.at == "start" else str.endswith
        if matches(text, affix):
            return self._binary(True, f'the output {self.at}s with "{self.affix}"')
        hint = explain_look_alikes(matches, text, affix)
        return self._binary(False, f'the output does not {self.at} with "{self.affix}"{hint}')


@dataclass(frozen=True, slots=True)
class Length(_TextCheck):
    """The text's length, in characters or words, is within inclusive bounds."""

    TYPE = "length"

    minimum: Count | None = None
    maximum: Count | None = None
    unit: Literal["characters", "words"] = "characters"
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.maximum is None and not self.minimum:
            refuse(self, "minimum", "every text would pass. Give a `maximum`, or a `minimum` above 0.")
        if self.maximum is not None and (self.minimum or 0) > self.maximum:
            message = f"no text can pass: `minimum` {self.minimum} is above `maximum` {self.maximum}."
            refuse(self, "minimum", f"{message} Swap them.")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        if self.unit == "words":
            length = len(inputs.output.split())
            self._require_countable_words(inputs.output, length)
        else:
            length = len(normalize(inputs.output))
        measured = {"length": length, "unit": self.unit, "minimum": self.minimum, "maximum": self.maximum}
        metadata = {key: value for key, value in measured.items() if value is not None}
        reason = f"the output has {pluralize(length, self.unit.removesuffix('s'))}"
        if self.minimum is not None and length < self.minimum:
            return self._binary(False, f"{reason}, under the minimum of {self.minimum:,}", metadata)
        if self.maximum is not None and length > self.maximum:
            return self._binary(False, f"{reason}, over the maximum of {self.maximum:,}", metadata)
        return self._binary(True, reason, metadata)

    def _require_countable_words(self, text: str, least: int) -> None:
        """Raises `CannotJudge` if passing the maximum depends on words that no space sets apart."""
        if text.isascii():
            return
        most = len(compile_pattern(UNSPACED_CHARACTER).sub(" x ", text).split())  # If each were a word.
        if self.maximum is not None and (self.minimum or 0) <= least <= self.maximum < most:
            raise CannotJudge(
                "the output is in a script that puts no spaces between words, so they cannot be counted. "
                'Use `unit = "characters"`.'
            )


@dataclass(frozen=True, slots=True)
class Regex(_TextCheck):
    """A regular expression matches somewhere in the text."""

    TYPE = "regex"

    pattern: RegexPattern
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        def matches(text: str, _: str = "") -> bool:
            return search_with_timeout(self.pattern, text) is not None

        text = normalize(inputs.output)
        shown = shorten(self.pattern, 120)
        if matches(text):
            return self._binary(True, f"the output matches `{shown}`")
        return self._binary(False, f"the output does not match `{shown}`{explain_look_alikes(matches, text)}")
