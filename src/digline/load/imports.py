"""Lets a Python suite import the modules in its folder, and finds the files that an import could load.

Two folders may each have a `helpers.py`, but `sys.modules` holds only one module of each name. So while a
suite is loaded or run, its folder is on `sys.path` and modules of the same names from elsewhere are taken
out of `sys.modules`. Afterwards those are put back, and the folder's own modules move to a cache, so that
the next use sees the same module objects. A module that was already imported from the folder, by a
`conftest.py` for example, is shared and left in place.

An import is given as its origin: a dotted name with the dots of a relative import, such as `..limits.MOST`.
The syntax does not say where the module's name ends, so every prefix of an origin may be a file.
"""

import ast
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from digline._util.files import is_installed, is_users_file
from digline._util.reads import unnoted
from digline.load.detect import get_called_name

_ModuleTree = dict[str, ModuleType]
"""A top-level module and its submodules, by full name."""

# Replacing one of these would break the run itself.
_NEVER_REPLACED = sys.stdlib_module_names | {"__main__", "digline", "pytest", "_pytest"}


def allow_sibling_imports(suite_path: Path) -> AbstractContextManager[None]:
    """Returns a context manager in which the suite's folder is importable. It is reusable and reentrant."""
    return _SiblingImports(suite_path.absolute().parent.resolve())


def find_package(folder: Path) -> tuple[str, Path]:
    """Returns the folder's dotted package name (empty if it is none), and the root to import it from."""
    names: list[str] = []
    while folder.name.isidentifier() and (folder / "__init__.py").is_file():
        names.insert(0, folder.name)
        folder = folder.parent
    return ".".join(names), folder


def name_suite_module(path: Path) -> str:
    """Returns the name of a suite file's module, under which another process can import it too."""
    return f"_digline_suites.{make_module_name(path.parent.resolve() / path.name)}"


def make_module_name(path: Path) -> str:
    """Returns a name for `sys.modules` that is unique to the path."""
    return "_digline_" + hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


class _SiblingImports(AbstractContextManager[None]):
    def __init__(self, folder: Path) -> None:
        self._folders = dict.fromkeys([find_package(folder)[1], folder])
        self._stacks: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as stack:
            for folder in self._folders:
                stack.enter_context(_make_importable(folder))
            self._stacks.append(stack.pop_all())

    def __exit__(self, *exception: object) -> None:
        self._stacks.pop().close()


@contextmanager
def _make_importable(folder: Path) -> Iterator[None]:
    cache = _get_cache(folder)
    with unnoted():
        local_names = {path.name.partition(".")[0] for path in folder.iterdir()} - _NEVER_REPLACED
    present = _find_imported(local_names)
    hidden = {top: tree for top, tree in present.items() if _is_conflicting(top, tree, folder, cache)}
    shared = present.keys() - hidden.keys() - cache.trees.keys()
    for tree in hidden.values():
        _unload(tree)
    for tree in cache.trees.values():
        sys.modules.update(tree)
    sys.path.insert(0, str(folder))
    cache.depth += 1
    try:
        yield
    finally:
        cache.depth -= 1
        with suppress(ValueError):
            sys.path.remove(str(folder))
        for top, tree in _find_imported(local_names - shared).items():
            if top in hidden or any(_compare_sources(tree, folder)):
                cache.trees[top] = tree
                if top in hidden or not cache.depth:
                    _unload(tree)
        for tree in hidden.values():
            sys.modules.update(tree)


class ModuleCache(ModuleType):
    """Holds a folder's modules while they are out of `sys.modules`.

    The cache is itself stored in `sys.modules`, so a tool that resets that between runs in one process, as
    pytester does, resets the cache too.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.trees: dict[str, _ModuleTree] = {}
        self.depth = 0  # How many nested blocks are using the folder.


def _get_cache(folder: Path) -> ModuleCache:
    name = make_module_name(folder)
    cache = sys.modules.get(name)
    if not isinstance(cache, ModuleCache):
        cache = sys.modules[name] = ModuleCache(name)
    return cache


def _find_imported(top_names: Set[str]) -> dict[str, _ModuleTree]:
    """Returns what `sys.modules` holds under each of these top-level names."""
    trees: dict[str, _ModuleTree] = {}
    for name, module in sys.modules.copy().items():
        if (top := name.partition(".")[0]) in top_names:
            trees.setdefault(top, {})[name] = module
    return trees


def _is_conflicting(top: str, tree: _ModuleTree, folder: Path, cache: ModuleCache) -> bool:
    """Whether the modules imported under the name `top` are other than the folder's own."""
    if top in cache.trees:
        return cache.trees[top].get(top) is not tree.get(top)
    return not all(_compare_sources(tree, folder))


def _compare_sources(tree: _ModuleTree, folder: Path) -> Iterator[bool]:
    """Yields, for each module that the folder has a file for, whether it was imported from that file."""
    for name, module in tree.items():
        stem = folder.joinpath(*name.split("."))
        for file in (stem / "__init__.py", stem.with_suffix(".py")):
            if file.is_file():
                source = getattr(module, "__file__", None)
                yield source is not None and Path(source).resolve() == file.resolve()
                break


def _unload(tree: _ModuleTree) -> None:
    for name in tree:
        sys.modules.pop(name, None)


def list_import_roots(folder: Path) -> list[Path]:
    """Returns the user's folders that a suite in `folder` imports from, in the order of the search."""
    roots = [folder, find_package(folder)[1]]
    return roots + [Path(entry).absolute() for entry in sys.path if not is_installed(entry)]


def find_imports(nodes: Iterable[ast.AST]) -> dict[str, list[str]]:
    """Returns the origins of each name that these nodes import. Star imports are under `*`."""
    imports: dict[str, list[str]] = {}
    for node in nodes:
        for alias, origin in _pair_origins(node):
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.Import) and not alias.asname:
                origin = name  # `import a.b` binds `a`.
            imports.setdefault(name, []).append(origin)
    return imports


def _pair_origins(node: ast.AST) -> Iterator[tuple[ast.alias, str]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        package = "." * getattr(node, "level", 0)
        if module := getattr(node, "module", None):
            package += f"{module}."
        for alias in node.names:
            yield alias, package + alias.name


def list_origins(file: Path) -> list[str]:
    """Returns all that a file imports, at any depth. A file that is not Python imports nothing."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError), unnoted():
        return _scan_origins(file.read_bytes())
    return []


@functools.cache  # Each suite asks about the whole application, for its checks' digests and for its files.
def _scan_origins(source: bytes) -> list[str]:
    origins = []
    has_calls = b"import_module" in source or b"__import__" in source
    nodes: list[ast.AST] = [ast.parse(source)]
    for node in nodes:
        if has_calls or not isinstance(node, ast.expr):  # Most nodes lie inside expressions.
            nodes += ast.iter_child_nodes(node)
        origins += [origin for _, origin in _pair_origins(node)]
        if get_called_name(node) in ("import_module", "__import__"):
            origins += _list_imported_by_call(node)
    return list(dict.fromkeys(origins))


def _list_imported_by_call(call: Any) -> Iterator[str]:
    """Yields the module of a call to `import_module` or `__import__`, if it is named literally."""
    given = dict(zip(("name", "package"), call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    texts = {key: str(value.value) for key, value in given.items() if isinstance(value, ast.Constant)}
    name = texts.get("name", "")
    with suppress(ImportError):  # Without a literal package, it is taken to be the file's own.
        name = importlib.util.resolve_name(name, texts.get("package"))
    if all(part.isidentifier() for part in name.lstrip(".").split(".")):
        yield name


def list_candidates(origin: str, importer: Path, roots: Sequence[Path]) -> Iterator[list[tuple[Path, str]]]:
    """Yields, for each folder that is searched, the user's files that an import could load, existing or not.

    Each file comes with the rest of the origin. `importer` is the folder of the file that imports.
    """
    parts = origin.lstrip(".").split(".")
    dots = len(origin) - len(origin.lstrip("."))
    if dots:
        folders = [importer.joinpath(*[".."] * (dots - 1)).resolve()]
    elif parts[0] in sys.stdlib_module_names:
        return
    else:
        folders = [*roots, *_find_import_folders(parts[0])]
    for folder in dict.fromkeys(folders):
        files = [(folder / "__init__.py", parts)] if dots else []
        for count, part in enumerate(parts, start=1):
            if part.isidentifier():
                files.append((folder / part / "__init__.py", parts[count:]))
                files.append((folder / f"{part}.py", parts[count:]))
                folder /= part
        yield [(file, ".".join(rest)) for file, rest in files if is_users_file(str(file))]


def _find_import_folders(top: str) -> Iterator[Path]:
    """Yields the folder that a module is imported from, which an editable install keeps off `sys.path`."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
        if spec and spec.submodule_search_locations:
            for location in spec.submodule_search_locations:
                yield Path(location).parent
        elif spec and spec.origin and spec.has_location:
            yield Path(spec.origin).parent
