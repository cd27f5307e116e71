"""Reads the user's Python files as a graph of module-level names.

A name stands for the statements that bind or change it. Those read other names, in the same file or, through
imports, in the user's other files. Nothing is imported or run. A credential that is written into a file is
blanked before any digest sees it, since a file that git ignores may hold another on each machine.
"""

import ast
import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from digline._util.secrets import names_credential
from digline.checks.function_digest import Function, index_functions, read_source_file
from digline.load.detect import get_called_name
from digline.load.import_paths import list_import_roots, list_module_files, list_search_folders
from digline.load.scopes import (
    find_imports,
    list_bound,
    list_changed,
    list_positional,
    list_reads,
    name_dotted,
    pair_defaults,
    walk_scope,
)

# Without a limit, modules that import each other's attributes could make a name grow for ever.
_MOST_DOTS = 12


class SourceFile:
    """One file, parsed and indexed. If it cannot be read or parsed, it is empty."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.tree = ast.Module([], [])
        with contextlib.suppress(SyntaxError, ValueError):
            self.tree = ast.parse(read_source_file(path))
        self.imports = find_imports(walk_scope(self.tree))
        self.statements: dict[str, list[ast.stmt]] = {}
        """The module-level statements that bind or change each name."""
        for statement in self.tree.body:
            for name in {*list_bound(statement), *list_changed(statement)}:
                self.statements.setdefault(name, []).append(statement)

    @cached_property
    def functions(self) -> dict[int, list[Function]]:
        return index_functions(self.tree)

    @cached_property
    def classes(self) -> list[ast.ClassDef]:
        return [node for node in self._parents if isinstance(node, ast.ClassDef)]

    def list_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yields the nodes around this one, from the inside out."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        parents = {}
        for node in ast.walk(self.tree):
            parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        return parents


class Name(NamedTuple):
    """A module-level name."""

    file: SourceFile
    text: str

    @property
    def statements(self) -> list["Code"]:
        return [Code(self.file, statement) for statement in self.file.statements[self.text]]


class Code(NamedTuple):
    """A statement or an expression."""

    file: SourceFile
    node: ast.AST


class ProjectCode:
    """The files that a suite can import. Each is read once, so this must not outlive the suite's loading."""

    def __init__(self, folder: Path) -> None:
        self._roots = [*list_import_roots(folder), *_list_project_folders(folder)]
        self._resolve_path = cache(os.path.realpath)
        self._parse = cache(SourceFile)
        self._find_imported = cache(self._search_files)
        self._find_statement_reads = cache(self.find_reads)

    def open(self, path: str | Path) -> SourceFile:
        return self._parse(self._resolve_path(str(path)))

    def follow(
        self,
        start: Iterable[Name],
        enters: Callable[[Name], bool] = lambda name: True,
        skipped: Set[Code] = frozenset(),
    ) -> set[Name]:
        """Returns these names and all that they lead to.

        It leaves out the names that `enters` refuses, and does not look at what `skipped` statements read.
        """
        found: set[Name] = set()
        waiting = list(start)
        while waiting:
            name = waiting.pop()
            if name in found or not enters(name):
                continue
            found.add(name)
            for statement in name.statements:
                if statement not in skipped:
                    waiting += self._find_statement_reads(statement)
        return found

    def find_reads(self, code: Code, local: Set[str] = frozenset()) -> set[Name]:
        """Returns the names in the user's files that some code reads directly, other than `local` ones."""
        own_imports = find_imports(ast.walk(code.node))
        names: set[Name] = set()
        for dotted in set(list_reads(code.node, local)):
            names |= self.resolve(code.file, dotted, own_imports)
        return names

    def resolve(
        self, file: SourceFile, dotted: str, own_imports: Mapping[str, list[str]] | None = None
    ) -> set[Name]:
        """Returns the names that `a.b.c` stands for in a file: its own `a`, and what an import leads to.

        `own_imports` are those of the function that reads it.
        """
        names: set[Name] = set()
        seen: set[tuple[SourceFile, str]] = set()
        waiting = [(file, dotted), *self._list_imported(file, dotted, own_imports or {})]
        while waiting:
            file, dotted = waiting.pop()
            if (file, dotted) in seen or dotted.count(".") > _MOST_DOTS:
                continue
            seen.add((file, dotted))
            top = dotted.partition(".")[0]
            if not dotted:  # The module itself is passed on, so any of its names may be read.
                waiting += [(file, name) for name in (*file.statements, *file.imports)]
            elif top in file.statements and not self._sets_up_library(file, top):
                names.add(Name(file, top))
            waiting += self._list_imported(file, dotted, file.imports)
        return names

    def _sets_up_library(self, file: SourceFile, name: str) -> bool:
        """Tells whether the statements of a name only use a library, as `os.environ.setdefault(...)` does."""
        if name not in file.imports or self._list_imported(file, name, file.imports):
            return False
        return not any(name in list_bound(statement) for statement in file.statements[name])

    def _list_imported(
        self, file: SourceFile, dotted: str, imports: Mapping[str, list[str]]
    ) -> list[tuple[SourceFile, str]]:
        top, dot, attributes = dotted.partition(".")
        origins = [origin + dot + attributes for origin in imports.get(top, ())]
        origins += [star.removesuffix("*") + dotted for star in imports.get("*", ())]
        found = []
        for origin in origins:
            found += self._find_imported(origin, file.path)
        return found

    def _search_files(self, origin: str, importer: Path) -> list[tuple[SourceFile, str]]:
        """Returns the files that an origin leads through, each with the name that is wanted from it."""
        if origin.partition(".")[0] in sys.stdlib_module_names:
            return []
        for folder in list_search_folders(origin, importer, self._roots):
            files = list_module_files(origin, folder)
            if found := [(self.open(file), rest) for file, rest in files if file.is_file()]:
                return found
        return []

    def blank_credentials(self, code: Code) -> None:
        """Empties each text that is assigned, or passed, under the name of a credential."""
        for node in ast.walk(code.node):
            for name, value in self._list_named_values(code.file, node):
                if (
                    isinstance(value, ast.Constant)
                    and isinstance(value.value, str)
                    and names_credential(name)
                ):
                    value.value = ""

    def _list_named_values(self, file: SourceFile, node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
        match node:
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
                yield name_dotted(target), node.value
            case ast.keyword(arg=str(name)):
                yield name, node.value
            case ast.Dict():
                for key, value in zip(node.keys, node.values, strict=True):
                    yield str(getattr(key, "value", "")), value
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                yield from pair_defaults(node).items()
            case ast.Call(args=[function, *arguments]) if get_called_name(node) == "partial":
                yield from self._name_arguments(file, function, arguments)
            case ast.Call(args=[_, *_]):
                yield from self._name_arguments(file, node.func, node.args)

    def _name_arguments(
        self, file: SourceFile, function: ast.expr, arguments: Sequence[ast.expr]
    ) -> Iterator[tuple[str, ast.expr]]:
        """Pairs positional arguments with the parameters of one of the user's functions or classes."""
        if dotted := name_dotted(function):
            for name in self.resolve(file, dotted):
                for statement in name.statements:
                    if getattr(statement.node, "name", None) == name.text:
                        yield from zip(list_positional(statement.node), arguments, strict=False)


def _list_project_folders(folder: Path) -> list[Path]:
    """Returns where the project's own package is, so that it is followed however it was installed."""
    for parent in (folder, *folder.parents):
        if (parent / "pyproject.toml").is_file() or (parent / "setup.py").is_file():
            return [parent, parent / "src"]
    return []
