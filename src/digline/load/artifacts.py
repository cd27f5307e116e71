"""Reads the files that are under test, such as prompts."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from digline.core.errors import Refusal
from digline.core.wording import described, suggestion
from digline.load.perimeter import declared_file
from digline.load.places import Place
from digline.run.files import read_text, with_lf


def read_artifacts(
    declared: Iterable[Path | str],
    offered: Any,
    pinned: Iterable[Path | str],
    place: Place,
    elsewhere: Iterable[Path] = (),
) -> tuple[dict[str, str], tuple[str, ...]]:
    """The text of the suite's and the target's files by name, and the names of the pinned ones.

    `elsewhere` are the files of the suite's other environments.
    """
    folder = place.file.parent
    texts: dict[str, str] = {}
    paths = list(declared)
    with place.reporting():
        if isinstance(offered, Mapping):
            texts = _offered_texts(offered)
        else:
            paths += _offered_paths(offered)
    for path in paths:
        with place.at("artifacts").reporting():
            texts[_name(path, folder)] = read_text(declared_file(folder, path))
    known = [*texts, *(_name(path, folder) for path in (*paths, *elsewhere))]
    names = tuple(dict.fromkeys(_name(path, folder) for path in pinned))
    for name in names:
        if name not in known:
            guess = suggestion(name, dict.fromkeys(known))
            place.at("pinned").report(f"`pinned` names `{name}`, which is not in `artifacts`. {guess}")
    return texts, tuple(name for name in names if name in texts)


def _name(path: Path | str, folder: Path) -> str:
    """The same on every machine, and for every way to write the path."""
    path = folder / path
    real = Path(os.path.realpath(path.parent), path.name)
    return Path(os.path.relpath(real, folder.resolve())).as_posix()


def _offered_texts(offered: Mapping[Any, Any]) -> dict[str, str]:
    if not all(isinstance(name, str) and isinstance(text, str) for name, text in offered.items()):
        raise _bad_offer("a table that holds something else")
    return {name: with_lf(text.removeprefix("\ufeff")) for name, text in offered.items()}


def _offered_paths(offered: Any) -> list[Path]:
    if isinstance(offered, str | bytes) or not isinstance(offered, Iterable):
        raise _bad_offer(described(offered))
    paths = list(offered)
    if not all(isinstance(path, str | os.PathLike) and "\0" not in str(path) for path in paths):
        raise _bad_offer("a list that holds something else")
    return [Path(path) for path in paths]


def _bad_offer(found: str) -> Refusal:
    return Refusal(f"the target's `artifacts()` must give a list of paths, or texts by name, not {found}.")
