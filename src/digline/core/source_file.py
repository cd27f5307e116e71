"""One of the user's Python files, parsed and indexed, and the way from an import to such a file."""

import ast
import contextlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType

from digline.core.digest import index_functions, pick_source, read_source_file
from digline.core.scopes import (
    ENVIRONMENT_NAMES,
    Definition,
    Function,
    list_bound,
    list_changed,
    list_imports,
    name_dotted,
    pair_defaults,
    uses_any,
)

CREDENTIAL_NAME = re.compile(
    r"(?:api[_-]?key|(?:access|secret|private)_key|(?:api|auth|access|bearer)_token|client_secret|password"
    r"|authorization)$",
    re.IGNORECASE,
)
_LIBRARY_PATHS = (
    *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1] / "_").removesuffix("_"),
)


def is_installed(file: str) -> bool:
    return file.startswith(_LIBRARY_PATHS) or "site-packages" in file or "dist-packages" in file


def is_users_file(file: str) -> bool:
    return file.lower().endswith(".py") and not is_installed(file)


class SourceFile:
    """A file that cannot be read or parsed is empty. Credentials written into it are blanked."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._tree = ast.Module([], [])
        with contextlib.suppress(SyntaxError):
            self._tree = ast.parse(read_source_file(path))
        self._parents: dict[ast.AST, ast.AST] = {}
        self._classes: list[ast.ClassDef] = []
        for node in ast.walk(self._tree):
            _blank_credentials(node)
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            self._classes += [node] if isinstance(node, ast.ClassDef) else []
        self.statements: dict[str, list[ast.stmt]] = {}
        """The module-level statements that bind or change each name."""
        self.imports: dict[str, list[str]] = {}
        """The origins of each imported name."""
        for statement in self._tree.body:
            for name in {*list_bound(statement), *list_changed(statement)}:
                self.statements.setdefault(name, []).append(statement)
            for name, origin in list_imports(statement):
                self.imports.setdefault(name, []).append(origin)

    def list_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yields the nodes around this one, from the inside out."""
        while node in self._parents:
            yield (node := self._parents[node])

    @cached_property
    def _functions(self) -> dict[int, list[Function]]:
        return index_functions(self._tree)

    def find_function(self, code: CodeType) -> Function | None:
        return pick_source(self._functions, code)

    def find_classes(self, qualified_name: str) -> list[ast.ClassDef]:
        """Returns more than one if the name is defined more than once, as in the branches of an `if`."""
        wanted = qualified_name.replace(".<locals>", "").split(".")[::-1]
        return [
            node
            for node in self._classes
            if [each.name for each in (node, *self.list_ancestors(node)) if isinstance(each, Definition)]
            == wanted
        ]

    def has_literal(self, text: str | bytes) -> bool:
        """Tells whether a text is written in the file, other than as an environment variable's fallback."""
        return text.strip().lower() in self._literals  # Constructors often tidy what they are given.

    @cached_property
    def _literals(self) -> set[str | bytes]:
        found: set[str | bytes] = set()
        waiting: list[ast.AST] = [self._tree]
        while waiting:
            match node := waiting.pop():
                case ast.Constant(value=str(text) | bytes(text)) | ast.keyword(arg=str(text)):
                    found.add(text.strip().lower())
            if not _is_environment_lookup(node):
                waiting += ast.iter_child_nodes(node)
        return found - {"", b""}


def _is_environment_lookup(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=owner) | ast.Subscript(value=owner):
            return not ENVIRONMENT_NAMES.isdisjoint((name_dotted(owner) or "").split("."))
        case ast.BoolOp(values=[condition, *_]) | ast.IfExp(test=condition):
            return uses_any(condition, ENVIRONMENT_NAMES)
    return False


def _blank_credentials(node: ast.AST) -> None:
    """A file that git ignores may hold a key, which differs between machines and must not be hashed."""
    named: list[tuple[object, ast.expr | None]] = []
    match node:
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            named = [(name_dotted(target), node.value)]
        case ast.keyword():
            named = [(node.arg, node.value)]
        case ast.Dict():
            named = [
                (getattr(key, "value", None), value)
                for key, value in zip(node.keys, node.values, strict=True)
            ]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            named = list(pair_defaults(node).items())
    for name, value in named:
        if isinstance(value, ast.Constant) and isinstance(name, str) and CREDENTIAL_NAME.search(name):
            value.value = ""


def find_imported(origin: str, importer: str) -> tuple[str, str] | None:
    """Splits a dotted origin into the user's file and the name in it, without importing anything."""
    level, folder = len(origin) - len(origin.lstrip(".")), Path(importer).parent
    parts = origin.lstrip(".").split(".")
    if level:
        folder = folder.joinpath(*[".."] * (level - 1)).resolve()
        file, folders = str(folder / "__init__.py"), [str(folder)]
    elif spec := _find_top_module(parts.pop(0), folder):
        file, folders = spec.origin or "", list(spec.submodule_search_locations or ())
    else:
        return None
    while len(parts) > 1 and (spec := PathFinder.find_spec(parts[0], folders)):
        file, folders, parts = spec.origin or "", list(spec.submodule_search_locations or ()), parts[1:]
    return (file, ".".join(parts)) if is_users_file(file) else None


def _find_top_module(name: str, folder: Path) -> ModuleSpec | None:
    """Looks beside the importer first: a suite's neighbours are importable only while it loads or runs."""
    if name in sys.stdlib_module_names:
        return None
    root = next((each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file()), folder)
    beside = PathFinder.find_spec(name, [str(folder), str(root)])
    if beside and beside.origin:
        return beside
    with contextlib.suppress(ImportError, ValueError):
        return importlib.util.find_spec(name) or beside
    return beside
