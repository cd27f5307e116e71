"""Lets a suite import the modules beside it, without showing them to any other suite or test."""

import hashlib
import os
import sys
from collections.abc import Iterator, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType

Family = dict[str, ModuleType]
"""A top-level module and its submodules, by full name."""

# Replacing one of these would break the run itself.
_NEVER_REPLACED = sys.stdlib_module_names | {"__main__", "digline", "pytest", "_pytest"}


def siblings(loaded_path: Path) -> AbstractContextManager[None]:
    """While it is active, the suite's folder is importable. It may be entered again, nested or not."""
    return _Siblings(loaded_path.absolute().parent.resolve())


def package_of(folder: Path) -> tuple[str, Path]:
    """The dotted name of the package that a folder is, or "", and the folder that it is imported from."""
    names: list[str] = []
    while folder.name.isidentifier() and (folder / "__init__.py").is_file():
        names.insert(0, folder.name)
        folder = folder.parent
    return ".".join(names), folder


def unique_name(path: Path) -> str:
    return "_digline_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


class _Siblings(AbstractContextManager[None]):
    def __init__(self, folder: Path) -> None:
        self._folders = dict.fromkeys([package_of(folder)[1], folder])
        self._entries: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as stack:
            for folder in self._folders:
                stack.enter_context(_importable(folder))
            self._entries.append(stack.pop_all())

    def __exit__(self, *exception: object) -> None:
        self._entries.pop().close()


class _Shelf(ModuleType):
    """Holds a folder's modules between uses.

    It lives in `sys.modules`, so whatever resets that between runs in one process resets this too.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.families: dict[str, Family] = {}
        self.users = 0


def _shelf_of(folder: Path) -> _Shelf:
    name = unique_name(folder)
    shelf = sys.modules.get(name)
    if not isinstance(shelf, _Shelf):
        shelf = sys.modules[name] = _Shelf(name)
    return shelf


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    shelf = _shelf_of(folder)
    offered = {entry.name.partition(".")[0] for entry in folder.iterdir()} - _NEVER_REPLACED
    present = _imported(offered)
    hidden = {top: family for top, family in present.items() if _is_in_the_way(top, family, folder, shelf)}
    shared = present.keys() - hidden.keys() - shelf.families.keys()
    for family in hidden.values():
        _withdraw(family)
    for family in shelf.families.values():
        sys.modules.update(family)
    sys.path.insert(0, str(folder))
    shelf.users += 1
    try:
        yield
    finally:
        shelf.users -= 1
        with suppress(ValueError):
            sys.path.remove(str(folder))
        for top, family in _imported(offered - shared).items():
            if top in hidden or any(_origins(family, folder)):
                shelf.families[top] = family
                if top in hidden or not shelf.users:
                    _withdraw(family)
        for family in hidden.values():
            sys.modules.update(family)


def _imported(tops: Set[str]) -> dict[str, Family]:
    families: dict[str, Family] = {}
    for name, module in sys.modules.copy().items():
        if (top := name.partition(".")[0]) in tops:
            families.setdefault(top, {})[name] = module
    return families


def _is_in_the_way(top: str, family: Family, folder: Path, shelf: _Shelf) -> bool:
    if top in shelf.families:
        return shelf.families[top].get(top) is not family.get(top)
    return not all(_origins(family, folder))


def _origins(family: Family, folder: Path) -> Iterator[bool]:
    """For each module that the folder has a file for: was it imported from that file?"""
    for name, module in family.items():
        stem = folder.joinpath(*name.split("."))
        files = [file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        if files:
            source = getattr(module, "__file__", None)
            yield source is not None and Path(source).resolve() == files[0].resolve()


def _withdraw(family: Family) -> None:
    for name in family:
        sys.modules.pop(name, None)
