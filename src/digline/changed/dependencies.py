"""Finds the files that a suite or a module is made of: what it imports, and what it reads as it loads.

Imports are read from the syntax, so those inside functions count, and so does a module that another suite
imported first. Reads are seen through Python's audit events. Each is credited to all of the user's files
on the stack, up to the module that is being imported, because any of them may keep what was read for others.
"""

import ast
import contextlib
import importlib.util
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from digline._util.files import is_installed, is_users_file
from digline.load.imports import list_import_roots, list_module_files, list_origins, list_search_folders

_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect", "subprocess.Popen"})


class Sources:
    """Notes the files that are read, from its creation until `stop`."""

    def __init__(self) -> None:
        self._read: defaultdict[str, set[Path]] = defaultdict(set)
        """By the real path of the reader."""
        self._suite: Path | None = None
        _install_hook().add(self)

    def stop(self) -> None:
        _install_hook().discard(self)

    @contextlib.contextmanager
    def loading(self, suite: Path) -> Iterator[None]:
        """Credits the suite with the files that digline's loader reads."""
        self._suite = suite
        try:
            yield
        finally:
            self._suite = None

    def list_paths(self, files: Iterable[Path], folder: Path) -> list[Path]:
        """Returns these files with all that they are made of, for a suite in `folder`.

        A folder among them was listed. A path that does not exist was looked for, or could be imported.
        """
        roots = list_import_roots(folder)
        reached: dict[Path, None] = {}
        waiting = list(files)
        for path in waiting:
            if path in reached:
                continue
            reached[path] = None
            if path.is_file():
                waiting += sorted(self._read.get(os.path.realpath(path), ()))
                if path.suffix.lower() == ".py":
                    waiting += _list_importable(path, roots)
        return list(reached)

    def note(self, event: str, arguments: tuple[Any, ...], caller: FrameType) -> None:
        """Records the file or folder of an audit event."""
        is_listing = event.startswith("os.")
        if is_listing and caller.f_code.co_filename.startswith("<frozen importlib"):
            return  # It lists every folder on `sys.path`.
        suite = None if is_listing else self._suite
        # A bad argument is left for the audited call to refuse.
        with contextlib.suppress(OSError, TypeError, ValueError):
            for path in _list_named_paths(event, arguments):
                if path.parent.name == "__pycache__":
                    path = path.parents[1] / f"{path.name.partition('.')[0]}.py"
                if not is_installed(str(path)):
                    for reader in _list_readers(caller, suite):
                        self._read[os.path.realpath(reader)].add(path)


def _list_named_paths(event: str, arguments: tuple[Any, ...]) -> list[Path]:
    """Returns what an event reads. Of another program, only the files among its arguments are known."""
    if event == "subprocess.Popen":
        _, words, folder, _ = arguments
        paths = []
        for word in words[1:]:
            path = Path(folder or ".", os.fsdecode(word)).absolute()
            if os.path.isfile(path):  # noqa: PTH113  `Path.is_file` raises if the word is too long.
                paths.append(path)
        return paths
    if isinstance(arguments[0], int) or (event == "open" and arguments[2] & os.O_WRONLY):
        return []
    name = os.fsdecode(arguments[0] or ".")
    if event == "sqlite3.connect":
        path = Path(name.removeprefix("file:").partition("?")[0]).absolute()
        return [path] if path.is_file() else []
    return [Path(name).absolute()]


@cache
def _install_hook() -> set[Sources]:
    """Returns the listeners of the process's one hook, since an audit hook cannot be removed."""
    listeners: set[Sources] = set()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if listeners and event in _EVENTS and (here := inspect.currentframe()) and here.f_back:
            for sources in tuple(listeners):
                sources.note(event, arguments, here.f_back)

    sys.addaudithook(hook)
    return listeners


def _list_readers(frame: FrameType | None, suite: Path | None) -> list[str]:
    """Returns the user's files on the stack, up to the innermost module that is being imported.

    So what a library reads as it is imported is credited to nobody. Outside any import, `suite` counts too.
    """
    readers = []
    while frame:
        file = frame.f_code.co_filename
        if is_users_file(file):
            readers.append(file)
        is_import = frame.f_code.co_name == "<module>" and not file.startswith("<")
        if is_import and frame.f_globals.get("__name__") != "__main__":
            return readers
        frame = frame.f_back
    if suite:
        readers.append(str(suite))
    return readers


def _list_importable(file: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Yields each of the user's paths that an import in the file could load, whether it exists or not."""
    for origin in _list_origins(file):
        for folder in list_search_folders(origin, file, roots):
            for path, _ in list_module_files(origin, folder):
                yield path


def _list_origins(file: Path) -> Iterator[str]:
    """Yields all that a file imports. A file that is not Python imports nothing."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from list_origins(node)
            elif name := _find_imported_by_call(node):
                yield name


def _find_imported_by_call(node: ast.AST) -> str | None:
    """Returns the module of a call to `import_module` or `__import__` that names it literally."""
    match node:
        case ast.Call(ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module")):
            given = dict[str | None, ast.expr](zip(("name", "package"), node.args, strict=False))
            given |= {keyword.arg: keyword.value for keyword in node.keywords}
        case _:
            return None
    texts = {key: str(value.value) for key, value in given.items() if isinstance(value, ast.Constant)}
    name = texts.get("name", "")
    with contextlib.suppress(ImportError):  # Without a literal package, it is taken to be the file's own.
        name = importlib.util.resolve_name(name, texts.get("package"))
    if all(part.isidentifier() for part in name.lstrip(".").split(".")):
        return name
    return None
