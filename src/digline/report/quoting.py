"""Finds the names that digline's own sentences quote in backticks."""

import re

# The name itself may hold backticks, so only those at the edge of a word count.
_QUOTED = re.compile(r"(?<![^\s(])`(.{1,500}?)`(?![^\s,.:;)'])")


def split_at_quotes(sentence: str) -> list[str]:
    """Plain words at the even places, and quoted names at the odd ones."""
    return _QUOTED.split(sentence)
