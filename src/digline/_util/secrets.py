"""Tells from a name whether its value is a credential.

There are two degrees of certainty, because the safe guess depends on the use. Masking a harmless header
costs little, but ignoring a check's `ANSWER_KEY` would hide an edit. Both decide what goes into stored
digests, so a change to either pattern changes some of those.
"""

import re

_POSSIBLE = re.compile(r"auth(?!or$)|cookie|key$|token$|secret|passw|credential|^sig(nature)?$", re.I)
_CERTAIN = re.compile(
    r"(api[_-]?key|(access|secret|private)_key|(api|auth|access|bearer)_token|client_secret|password"
    r"|authorization)$",
    re.I,
)


def may_name_credential(name: str) -> bool:
    """Tells whether a header or a query parameter of this name could hold a credential."""
    return bool(_POSSIBLE.search(name))


def names_credential(name: str) -> bool:
    """Tells whether a variable or an argument of this name can hardly hold anything but a credential."""
    return bool(_CERTAIN.search(name))
