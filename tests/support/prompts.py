"""Reads a judge's prompt as a model would: from its text alone."""

import re

_BLOCK = re.compile(r"^<(data-[0-9a-f]{16}) name=[^\n]*>\n(.*?)\n</\1>$", re.DOTALL | re.MULTILINE)


def find_fenced_data(prompt):
    return [block[2] for block in _BLOCK.finditer(prompt)]
