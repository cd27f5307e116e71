"""When two texts, or two pieces of data, are the same."""

import unicodedata
from collections.abc import Mapping
from typing import Any

Path = tuple[Any, ...]


def normal(text: str, case_sensitive: bool = True) -> str:
    """Composed, so that one letter is one letter however it was typed. Never trimmed."""
    text = unicodedata.normalize("NFC", text)
    # Folding can take a letter apart again.
    return text if case_sensitive else unicodedata.normalize("NFC", text.casefold())


def difference(found: object, wanted: object) -> Path | None:
    """The keys and indexes that lead to the first difference, or None when there is none."""
    if isinstance(found, str) and isinstance(wanted, str):
        return None if normal(found) == normal(wanted) else ()
    if isinstance(found, Mapping) and isinstance(wanted, Mapping):
        return _first_difference(_by_normal_key(found), _by_normal_key(wanted))
    if isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        return _first_difference(dict(enumerate(found)), dict(enumerate(wanted)))
    # Python holds that True == 1, and JSON does not.
    return None if isinstance(found, bool) == isinstance(wanted, bool) and found == wanted else ()


def _by_normal_key(table: Mapping[Any, Any]) -> Mapping[Any, Any]:
    renamed = {normal(key) if isinstance(key, str) else key: value for key, value in table.items()}
    return renamed if len(renamed) == len(table) else table


def _first_difference(found: Mapping[Any, Any], wanted: Mapping[Any, Any]) -> Path | None:
    for key, value in wanted.items():
        below = difference(found[key], value) if key in found else ()
        if below is not None:
            return (key, *below)
    return next(((key,) for key in found if key not in wanted), None)


def written_path(path: Path) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
