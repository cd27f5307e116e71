"""Finds the user's files that an import could load, without importing anything.

An import is given as its origin: a dotted name with the dots of a relative import, such as `..limits.MOST`.
The syntax does not say where the module's name ends, so every prefix of an origin may be a file.
"""

import ast
import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from digline._util.files import is_installed, is_users_file
from digline.load.imports import find_package


def list_import_roots(folder: Path) -> list[Path]:
    """Returns the user's folders that a suite in `folder` imports from, in the order of the search."""
    roots = [folder, find_package(folder)[1]]
    return roots + [Path(entry).absolute() for entry in sys.path if not is_installed(entry)]


def list_origins(statement: ast.Import | ast.ImportFrom) -> list[str]:
    """Returns the origin of each name that a statement imports. That of a star import ends in `*`."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    package = "." * statement.level
    if statement.module:
        package += f"{statement.module}."
    return [package + alias.name for alias in statement.names]


def list_search_folders(origin: str, importer: Path, roots: Sequence[Path]) -> list[Path]:
    """Returns the folders in which the first name of an origin is looked for."""
    dots = len(origin) - len(origin.lstrip("."))
    if dots:
        return [importer.parent.joinpath(*[".."] * (dots - 1)).resolve()]
    return list(dict.fromkeys([*roots, *_find_import_folders(origin.partition(".")[0])]))


def list_module_files(origin: str, folder: Path) -> Iterator[tuple[Path, str]]:
    """Yields each file in `folder` that an origin could load, existing or not, and the rest of the origin."""
    parts = origin.lstrip(".").split(".")
    candidates = [(folder / "__init__.py", parts)] if origin.startswith(".") else []
    for count, part in enumerate(parts, start=1):
        if part.isidentifier():
            candidates.append((folder / part / "__init__.py", parts[count:]))
            candidates.append((folder / f"{part}.py", parts[count:]))
            folder /= part
    for file, rest in candidates:
        if is_users_file(str(file)):
            yield file, ".".join(rest)


def _find_import_folders(top: str) -> Iterator[Path]:
    """Yields the folder that a module is imported from, which an editable install keeps off `sys.path`."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
        if spec and spec.submodule_search_locations:
            yield from (Path(location).parent for location in spec.submodule_search_locations)
        elif spec and spec.origin and spec.has_location:
            yield Path(spec.origin).parent
