"""Reads a test's variables: their files, the lists that expand, and those that name one another."""

import math
from itertools import product
from pathlib import Path
from typing import Any

from digline.importing.document import FILE, Node
from digline.importing.templates import VARIABLE, dump, has_syntax, render

_MOST_COMBINATIONS = 10_000
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


def expand(layers: list[Node], *, lists_expand: bool) -> list[dict[str, Node]]:
    """Returns each combination of a test's `vars`. A list of texts and a glob give one for each member."""
    variables: dict[str, Node] = {}
    for layer in layers:
        if isinstance(layer["vars"].value, str | list):  # These name files that hold the variables.
            for entry in layer["vars"].entries():
                for path in entry.find_files():
                    variables |= entry.open(path).members()
        else:
            variables |= layer["vars"].members()
    choices = []
    for node in variables.values():
        if lists_expand and node.names_file:
            choices.append([node.holding(f"{FILE}{path}") for path in node.find_files()])
        elif lists_expand and isinstance(node.value, list) and node.value and isinstance(node.value[0], str):
            choices.append(node.entries())
        else:
            choices.append([node])
        if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
            raise node.gap(f"the lists among these variables make over {_MOST_COMBINATIONS:,} cases")
    return [dict(zip(variables, chosen, strict=True)) for chosen in product(*choices)]


def read_variables(nodes: dict[str, Node]) -> tuple[dict[str, Any], dict[str, Path]]:
    """Returns a case's `vars` and its `files`."""
    values = {}
    files = {}
    for name, node in nodes.items():
        if not node.names_file:
            values[name] = node.value.removesuffix("\n") if isinstance(node.value, str) else node.value
            continue
        path = node.find_file()
        if path.suffix in (".yaml", ".yml"):
            values[name] = dump(node.open(path).value)
            continue
        files[name] = path
        if path.suffix.lower() not in _MEDIA:
            values[name] = node.read(path).strip()
    for name, value in values.items():
        if isinstance(value, str) and (value.startswith("package:") or "{{env." in value.replace(" ", "")):
            raise nodes[name].gap(f"`{name}` comes from a package or the environment")
        if isinstance(value, str) and has_syntax(value) and set(VARIABLE.findall(value)) & values.keys():
            for _ in range(5):  # As often as promptfoo does.
                value = render(nodes[name].holding(value), values)
            values[name] = value
            files.pop(name, None)
    return values, files
