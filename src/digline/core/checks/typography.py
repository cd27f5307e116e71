"""Characters that look like a plain quote, space or hyphen, or like nothing, and that models write freely.

Dashes are not among them: they are easy to tell from a hyphen, and some style guides ban them.
"""

import unicodedata
from collections.abc import Callable

_LOOK_ALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u02bc\u2032\uff07",
    '"': "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb\uff02",
    " ": "\u00a0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "-": "\u2010\u2011",
    "": "\u00ad\u200b\u2060\ufeff",
}
_PLAIN = {ord(each): plain for plain, characters in _LOOK_ALIKES.items() for each in characters}
_MOST_NAMED = 3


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
    to_blame = [code for code in present if not matches_with({**_PLAIN, code: chr(code)})] or present
    return ": " + "; ".join(_describe(chr(code), wanted) for code in to_blame[:_MOST_NAMED])


def _describe(character: str, wanted: str) -> str:
    name = f"U+{ord(character):04X} {unicodedata.name(character)}"
    plain = _PLAIN[ord(character)]
    looks = (
        "is invisible" if not plain else "only looks like " + ("a space" if plain == " " else f"`{plain}`")
    )
    return f"{'what is wanted' if character in wanted else 'the output'} has {name}, which {looks}"
