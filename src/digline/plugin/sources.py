"""Tells whether a worker on another machine read the same files as the controller has."""

from collections.abc import Mapping
from pathlib import Path

from digline.core.digest import digest
from digline.core.errors import Refusal
from digline.core.wording import listed
from digline.run.files import read_text
from digline.run.loaded import LoadedSuite


def sources_of(loaded: LoadedSuite) -> dict[str, str]:
    """A digest of each file that the suite is known to be made of, by path from its folder."""
    names = filter(None, [loaded.path.name, loaded.cases_file, *loaded.artifacts])
    digests = {name: _digest_of(loaded.path.parent / name) for name in names}
    return {name: found for name, found in digests.items() if found}


def why_stale(worker: str, sources: Mapping[str, str], folder: Path) -> str | None:
    if stale := [name for name, theirs in sources.items() if _digest_of(folder / name) != theirs]:
        return f"worker {worker} has another version of {listed(stale)}. Update its checkout."
    return None


def _digest_of(path: Path) -> str | None:
    try:
        return digest(read_text(path, "latin-1"))
    except Refusal:
        return None  # An artifact that a target gave as text, not as a file.
