"""Recognises credentials among headers and query parameters, so that they are masked."""

import re

from digline.run.secrets import keep_secret

_CREDENTIAL_NAME = re.compile(r"auth(?!or$)|cookie|key$|token$|secret|passw|credential|^sig(nature)?$", re.I)
_SCHEME = re.compile(r"^(bearer|basic|token|apikey|api-key)\s+", re.I)
_SHORTEST_KEY = 8


def is_credential(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


def keep_key(value: str) -> None:
    """A short key is a placeholder such as `dummy`, and masking it would garble ordinary text."""
    for spelling in (value.strip(), _SCHEME.sub("", value.strip())):
        if len(spelling) >= _SHORTEST_KEY:
            keep_secret(spelling)
