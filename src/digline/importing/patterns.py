"""Regular expressions for imported checks."""

import re

from digline.importing.document import Node

JSON_OBJECT = (
    r'(?<object>\{\s*(?:(?<pair>(?<text>"(?:[^"\\]|\\.)*+")\s*:\s*'
    r"(?<value>(?:(?&text)|(?&object)|\[\s*(?:(?&value)(?:,\s*(?&value))*+)?\]"
    r"|-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|true|false|null)\s*))(?:,\s*(?&pair))*+)?\})"
)
"""Finds a JSON object amid other text."""

_TOKEN = re.compile(r"\\.|\[\^?\]|\(\?[a-zA-Z#>]|\[:|.", re.DOTALL)
_IN_CLASS = {r"\d": "0-9", r"\w": "A-Za-z0-9_", "[": r"\[", "[:": r"\[:"}
_OUTSIDE = {
    "$": r"\Z",
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[A-Za-z0-9_]",
    r"\W": "[^A-Za-z0-9_]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "[^]": r"[\s\S]",
    "[]": "(?!)",
}
_SHARED_ESCAPES = "bBdDsSwWfnrtvux"


def translate_pattern(node: Node) -> str:
    """Returns a JavaScript pattern in Python's syntax, where `$` allows a line break and `\\d` any script."""
    translated = ""
    in_class = False
    for token in _TOKEN.findall(node.text):
        is_own_escape = re.fullmatch(r"\\[a-zA-Z]", token) and token[1] not in _SHARED_ESCAPES
        if is_own_escape or (token.startswith("(?") and not in_class):
            raise node.gap(f"`{token}` does not mean in JavaScript's patterns what it does in Python's")
        if in_class:
            translated += _IN_CLASS.get(token, token)
            in_class = token not in ("]", "[]", "[^]")
        else:
            translated += _OUTSIDE.get(token, token)
            in_class = token in ("[", "[:")
    return translated
