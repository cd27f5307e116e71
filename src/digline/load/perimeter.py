"""Where the files that a suite names may lie."""

import os
from pathlib import Path

from digline.core.errors import Refusal

_PRIVATE_FOLDERS = {".git", ".digline"}


def perimeter_of(folder: Path) -> Path:
    """The git work tree that holds the folder, else the folder."""
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def declared_file(folder: Path, written: str | Path) -> Path:
    """The file that a suite in `folder` means. It may be sent to a model or committed, hence the limits."""
    path = folder / written
    try:
        real, exists = Path(os.path.realpath(path)), path.is_file()
    except (OSError, ValueError):
        raise Refusal(f"`{written}` cannot be opened. Check the path and its permissions.") from None
    perimeter = perimeter_of(folder)
    if not real.is_relative_to(perimeter):
        raise Refusal(
            f"`{written}` leads outside {perimeter}. A suite reads only from its git work tree "
            "(without one, from its own folder), so move the file in."
        )
    if private := _PRIVATE_FOLDERS.intersection(part.lower() for part in real.relative_to(perimeter).parts):
        raise Refusal(f"`{written}` lies under `{min(private)}`, which a suite may not read. Move it out.")
    if not exists:
        raise Refusal(f"`{written}` is not a file. Paths start from the suite's folder, {folder}.")
    return path
