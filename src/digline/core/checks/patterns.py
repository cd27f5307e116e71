"""Regular expressions that cannot hang a run: the `regex` library can be given a deadline."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from digline.core.checks.built_in import CannotJudge
from digline.core.checks.comparing import normal
from digline.core.fields import Mismatch, Takes
from digline.core.wording import described, shortened

if TYPE_CHECKING:
    import regex

# `regex` counts the processor time of every thread, so the allowance is generous.
SECONDS = 3.0
_SECONDS_PER_CHARACTER = 2e-6
_GLANCE_SECONDS = 0.01

_ESCAPE_OR_BARE_BRACE = re.compile(r"(\\[pPN]\{[^}]*\}|\\.)|\{(?!\d*,?\d*\})", re.DOTALL)
_LOOKS_AROUND = re.compile(r"\(\?(?![:a-zA-Z]|P<)|\(\*|\\[bBmMG]|[*+?}]\+")
_START, _END = re.compile(r"(?<!\[)\^|\\A"), re.compile(r"\$|\\[Zz]")


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> regex.Pattern[str]:
    import regex

    # To `regex`, `a{e}` asks for a fuzzy match. Everywhere else those braces are plain text.
    return regex.compile(_ESCAPE_OR_BARE_BRACE.sub(lambda found: found[1] or r"\{", pattern))


def syntax_error(pattern: str) -> str | None:
    try:
        compiled(pattern)
    except Exception as error:  # Bad flags and huge counts are not raised as `regex.error`.
        return str(getattr(error, "msg", error))
    return None


def search(pattern: str, text: str, start: int = 0) -> regex.Match[str] | None:
    expression = compiled(pattern)
    try:
        # Nearly every search is over sooner than the interpreter's lock could be handed round.
        return expression.search(text, start, concurrent=False, timeout=_GLANCE_SECONDS)
    except TimeoutError:
        allowance = SECONDS + len(text) * _SECONDS_PER_CHARACTER
    try:
        return expression.search(text, start, concurrent=True, timeout=allowance)
    except TimeoutError:
        raise CannotJudge(
            f"the pattern `{shortened(pattern)}` was stopped after {allowance:.0f} s on this output. "
            "Rewrite it so that no repeat can match the same text in two ways."
        ) from None


def _matches_everything(pattern: str) -> bool:
    """An empty match is found in any text, unless it is tied to both ends or looks around."""
    if _LOOKS_AROUND.search(pattern) or (_START.search(pattern) and _END.search(pattern)):
        return False
    return compiled(pattern).search("") is not None


def _read_pattern(value: object) -> str:
    if not isinstance(value, str):
        raise Mismatch
    pattern = normal(value)
    if error := syntax_error(pattern):
        raise Mismatch(f"{described(value)} ({error})")
    if _matches_everything(pattern):
        raise Mismatch(f"{described(value)}, which matches every output. Make it require a character")
    return pattern


Pattern = Annotated[str, Takes("a regular expression", _read_pattern, {"type": "string", "minLength": 1})]
