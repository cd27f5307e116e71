"""Text as Markdown that stays text.

Backslashes do not stop a forge from turning `@name` into a mention or `#12` into a link. Only code
does, so whatever is not plainly a word is set as code.
"""

import re

from digline.core.wording import shortened
from digline.report.quoting import split_at_quotes
from digline.report.wording import one_line, printable

_WORD = re.compile(r"""(?!\W*www\.)[("']?[-+±]?[^\W_]+(?:[-'.,/][^\W_]+)*%?[)",.:;]*|[,.:;()]+""", re.I)
_MARKUP = re.compile(r"[^\w :-]|_")


def code(text: str, most: int = 200) -> str:
    """One line of code, safe in a table's cell too."""
    # Parsers disagree on backslashes before a bar in a table; all of them read entities.
    if "|" in text:
        return html_code(text, most)
    line = _line(text, most) or " "
    ticks = _longer_than_any_in(line, least=1)
    padding = " " if "`" in line or line != line.strip() else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def html_code(text: str, most: int = 200) -> str:
    """One line of code, safe inside an HTML element too."""
    return "<code>" + _MARKUP.sub(lambda found: f"&#{ord(found[0])};", _line(text, most)) + "</code>"


def _line(text: str, most: int) -> str:
    return shortened(one_line(text[: most + 1]), most)


def prose(sentence: str, most: int = 400) -> str:
    """One line of digline's own words, which may quote a user's."""
    pieces = split_at_quotes(one_line(shortened(sentence, most)))
    return "".join(code(piece, most) if odd % 2 else _words(piece, most) for odd, piece in enumerate(pieces))


def _words(text: str, most: int) -> str:
    # The spaces keep a span's backticks from running into those of a quoted name beside it.
    return re.sub(
        r"\S+", lambda word: word[0] if _WORD.fullmatch(word[0]) else f" {code(word[0], most)} ", text
    )


def fenced(text: str, language: str = "text", most: int = 1_000) -> str:
    shown = printable(text[:most])
    fence = _longer_than_any_in(shown, least=3)
    cut = f"\n\n_Cut after {most:,} of {len(text):,} characters._" if len(text) > most else ""
    return f"{fence}{language}\n{shown}\n{fence}{cut}"


def _longer_than_any_in(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
