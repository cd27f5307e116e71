"""Values that must reach no output or stored file, even when the application echoes them."""

import json
import re
from urllib.parse import quote

MASK = "[secret]"

_SHORT = 8

# Process-wide on purpose: a secret that one suite sent may come back in another suite's answer.
_known: tuple[str, ...] = ()


def keep_secret(value: str) -> None:
    """Mask this value, in each spelling that an echo is likely to have, from now on."""
    global _known
    value = value.strip()
    if value and value not in _known:
        spellings = {value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="")}
        _known = tuple(sorted(spellings.union(_known), key=len, reverse=True))


def any_secrets() -> bool:
    return bool(_known)


def scrub(text: str) -> str:
    """Call it before shortening a text: half a secret is no longer recognised."""
    for secret in _known:
        if secret in text:
            text = text.replace(secret, MASK) if len(secret) >= _SHORT else _as_a_word(secret).sub(MASK, text)
    return text


def _as_a_word(secret: str) -> re.Pattern[str]:
    # A header such as `en` would otherwise be found in half the words of every answer.
    return re.compile(rf"(?:(?<![^\W_])|(?<=\\[nrt])){re.escape(secret)}(?![^\W_])")
