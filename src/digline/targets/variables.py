"""`${DIGLINE_NAME}` in a URL or a header: checked at load, read at each call."""

import os
import re

from digline.core.errors import CallError
from digline.core.fields import Mismatch
from digline.run.secrets import keep_secret

VARIABLE = re.compile(r"\$\{(DIGLINE_[A-Za-z0-9_]+)\}")
_LOOKALIKE = re.compile(r"\$\{\w*\}?|\$DIGLINE_\w*")


def check_variables(text: str) -> None:
    """The prefix is what keeps a data file from sending out any other secret."""
    if stray := _LOOKALIKE.search(VARIABLE.sub("", text)):
        raise Mismatch(f"text holding `{stray[0]}` (only variables written `${{DIGLINE_NAME}}` are read)")


def expanded(text: str, place: str, *, secret: bool = False) -> str:
    if "${" not in text:
        return text

    def value_of(match: re.Match[str]) -> str:
        # CI hands over a secret that was never defined as empty text, and a pasted one with its line break.
        value = os.environ.get(match[1], "").strip()
        if not value:
            state = "empty" if match[1] in os.environ else "not set"
            raise CallError(
                f"{place} reads `{match[1]}`, which is {state}. Set it in the environment or in a fixture.",
                systemic=True,
            )
        if secret:
            keep_secret(value)
        return value

    return VARIABLE.sub(value_of, text)
