"""Puts a promotion's figures where they add no merge conflict: on the line before one that it changes anyway.

A *place* is an entry, a check's rule or a case's rule. Artifacts and settings are tables of the user's own
keys, with no room for a line. So each artifact, the target and the other rules have a place in the list
`promoted` at the top, which is always written, so that unchanged lines keep them apart.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from digline.gate.baseline import Figures
from digline.store.format import from_builtins

Table = dict[str, Any]
Place = tuple[str, ...]
"""Outside this module it is text, since xdist's workers are sent a baseline as JSON."""
_NAMING_KEYS = "with", "check", "name", "identity", "nth"


def list_top_places(artifacts: Iterable[str]) -> tuple[Table, ...]:
    names = ["rules", "target", *(f"artifact {name}" for name in artifacts)]
    return tuple({"with": name} for name in names)


def put_figures(document: Table, figures: Mapping[str, Table]) -> None:
    for place, table in _walk(document):
        if str(place) in figures:
            rest = dict(table)
            table.clear()
            table.update(promoted=figures[str(place)], **rest)


def take_figures(document: Table) -> dict[str, Figures]:
    """Takes them out of a parsed file. Raises `Malformed`."""
    figures = {}
    for place, table in _walk(document):
        if "promoted" in table:
            figures[str(place)] = from_builtins(
                table.pop("promoted"), Figures, "a `promoted` line is damaged: "
            )
    document.pop("promoted", None)
    return figures


def choose_place(old: Table, new: Table) -> Place:
    """Returns the place of a line that differs between two files."""
    before = dict(_list_lines(old))
    for place, line in _list_lines(new):
        if line != before.get(place):
            return place
    # What is left of a case is its kept answer, or its removal. The next case stands in for a removed one.
    follows_removed = False
    for case_id, case in old["cases"].items():
        if case_id not in new["cases"]:
            follows_removed = True
        elif follows_removed or case != new["cases"][case_id]:
            return "cases", case_id
    return "promoted", "rules"


def _list_lines(document: Table) -> Iterator[tuple[Place, object]]:
    """Yields each place with what it stands for."""
    for place, table in _walk(document):
        if place[0] != "promoted":
            yield place, table.get("rule", table)
    rules = document["rules"]
    for name, lines in document.get("artifacts", {}).items():
        yield ("promoted", f"artifact {name}"), (lines, rules.get("artifact_digests", {}).get(name))
    yield (
        ("promoted", "target"),
        (rules.get("config"), document.get("reported_config"), document.get("rates")),
    )


def _walk(document: Table) -> Iterator[tuple[Place, Table]]:
    """Yields each place with its table. It passes over what is damaged, which the reader then reports."""
    for case_id, case in document["cases"].items():
        if isinstance(case, dict):
            yield ("cases", case_id), case
            yield from _walk_list(case, "entries", "cases", case_id)
    yield from _walk_list(document.get("rules"), "checks", "rules")
    yield from _walk_list(document.get("rules"), "aggregates", "rules")
    yield from _walk_list(document, "aggregates")
    yield from _walk_list(document, "promoted")


def _walk_list(owner: object, key: str, *path: str) -> Iterator[tuple[Place, Table]]:
    if not (isinstance(owner, dict) and isinstance(owner.get(key), list | tuple)):
        return
    for table in owner[key]:
        if isinstance(table, dict):
            names = [str(table[name]) for name in _NAMING_KEYS if name in table]
            yield (*path, key, *names), table
