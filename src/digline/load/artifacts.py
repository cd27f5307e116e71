"""Reads a suite's artifacts (the files under test, such as prompts), and limits the paths it may name.

A declared file may be sent to a model or committed in a baseline. So, with links followed, it must lie in
the suite's git work tree and outside `.git` and `.digline`.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from digline._util.files import find_project_root, make_relative, read_text, with_lf
from digline._util.git import run_git
from digline._util.globs import expand_glob
from digline.core.errors import Refusal
from digline.core.wording import describe, suggest
from digline.load.locations import Location
from digline.run.target import BuiltInTarget

_PRIVATE_FOLDERS = {".git", ".digline"}


def resolve_declared_file(folder: Path, written: str | Path) -> Path:
    """Returns the file that a suite in `folder` names. Refuses one that is missing or not allowed."""
    path = folder / written
    try:
        real = Path(os.path.realpath(path))
        exists = path.is_file()
    except (OSError, ValueError):
        raise Refusal(f"`{written}` cannot be opened. Check the path and its permissions.") from None
    root = find_project_root(folder)
    if not real.is_relative_to(root):
        raise Refusal(
            f"`{written}` leads outside {root}. A suite reads only from its git work tree "
            "(without one, from its own folder), so move the file in."
        )
    if private := _PRIVATE_FOLDERS.intersection(map(str.lower, real.relative_to(root).parts)):
        raise Refusal(f"`{written}` lies under `{min(private)}`, which a suite may not read. Move it out.")
    if not exists:
        raise Refusal(f"`{written}` is not a file. Paths start from the suite's folder, {folder}.")
    return path


def read_artifacts(
    declared: Iterable[Path | str],
    target: Any,
    pinned: Iterable[Path | str],
    location: Location,
    other_targets: Iterable[BuiltInTarget] = (),
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Returns the text of each artifact by name, and the names of the pinned ones.

    `declared` and `pinned` are the suite's settings, and the target adds what its `artifacts` gives and its
    inline prompts. `other_targets` are those of the suite's other environments: pinning an artifact of theirs
    is no error, and has no effect in this environment.
    """
    folder = location.file.parent
    texts: dict[str, str] = {}
    paths = list(declared)
    with location.catch_refusal():
        texts, own_paths = _read_target_artifacts(target)
        paths += own_paths
    if isinstance(target, BuiltInTarget):
        texts.update(target.facts().prompts)
    other_paths: list[Path | str] = []
    for other in other_targets:
        other_paths += [*chain(*_read_target_artifacts(other)), *other.facts().prompts]
    for path in paths:
        with location.at("artifacts").catch_refusal():
            texts[_name_artifact(path, folder)] = read_text(resolve_declared_file(folder, path))
    known = list(texts) + [_name_artifact(path, folder) for path in (*paths, *other_paths)]
    pinned_here = []
    for name in dict.fromkeys(_name_artifact(path, folder) for path in pinned):
        if name in texts:
            pinned_here.append(name)
        elif name not in known:
            guess = suggest(name, dict.fromkeys(known))
            location.at("pinned").report(f"`pinned` names `{name}`, which is not in `artifacts`. {guess}")
    return texts, tuple(pinned_here)


def find_ignored(folder: Path, names: Iterable[str]) -> frozenset[str]:
    """Returns the artifacts that git ignores. Where it cannot say, any that an ignore file might cover."""
    root = find_project_root(folder)
    real = {name: Path(os.path.realpath(folder / name)) for name in names if os.path.lexists(folder / name)}
    if not real or not (root / ".git").exists():
        return frozenset()
    paths = b"".join(os.fsencode(path) + b"\0" for path in real.values())
    with suppress(OSError):
        done = run_git(root, "check-ignore", "-z", "--stdin", stdin=paths)
        if done.returncode in (0, 1):
            ignored = done.stdout.split(b"\0")
            return frozenset(name for name, path in real.items() if os.fsencode(path) in ignored)
    covered = set()
    for name, path in real.items():
        if any((above / ".gitignore").exists() for above in path.parents):
            covered.add(name)
    return frozenset(covered)


def validate_globs(globs: Iterable[str], location: Location) -> None:
    """Reports each glob of `depends_on` that matches no file, since it would watch nothing."""
    folder = location.file.parent
    at = location.at("depends_on")
    for glob in globs:
        try:
            if not any(path.is_file() for path in expand_glob(folder, glob)):
                at.report(
                    f"`depends_on` has `{glob}`, which matches no file. "
                    f"Globs start from the suite's folder, {folder}. Correct it, or take it out."
                )
        except OSError as error:
            at.report(f"`depends_on` has `{glob}`, which cannot be searched: {error}. Check its permissions.")


def _name_artifact(path: Path | str, folder: Path) -> str:
    """Returns a relative path that is the same on every machine, however the path was written."""
    path = folder / path
    real = Path(os.path.realpath(path.parent), path.name)
    return make_relative(real, folder.resolve())


def _read_target_artifacts(target: Any) -> tuple[dict[str, str], list[Path | str]]:
    """Returns the texts by name, or else the paths, that a target's `artifacts` gives."""
    given = getattr(target, "artifacts", ())
    if callable(given):
        given = given()
    found = describe(given)
    if isinstance(given, Mapping):
        if all(isinstance(text, str) for text in (*given, *given.values())):
            return {name: with_lf(text.removeprefix("\ufeff")) for name, text in given.items()}, []
        found = "a table that holds something else"
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        paths = list(given)
        if all(isinstance(path, str | os.PathLike) and "\0" not in str(path) for path in paths):
            return {}, list(map(Path, paths))
        found = "a list that holds something else"
    raise Refusal(f"the target's `artifacts()` must give a list of paths, or texts by name, not {found}.")
