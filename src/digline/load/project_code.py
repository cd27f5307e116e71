"""Reads the user's Python files as a graph of module-level names. Nothing is imported or run.

A name stands for the statements that bind or change it. Those read other names, in the same file or, through
imports, in the user's other files. A file is analysed only once a name leads to it, or if it spells a name
that was reached, which it might change. A credential that is written into a file is blanked before any digest
sees it, since a file that git ignores may hold another on each machine.
"""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

from digline._util.secrets import names_credential
from digline.checks.function_digest import dump_syntax, index_functions, read_source_file
from digline.load.detect import get_called_name, walk_scope
from digline.load.imports import find_imports, list_candidates, list_import_roots, list_origins
from digline.load.scopes import (
    find_variables,
    list_bound,
    list_effects,
    list_field_types,
    list_positional,
    list_reads,
    name_dotted,
    pair_defaults,
)

# Without a limit, modules that import each other's attributes could make a name grow for ever.
_MOST_DOTS = 12


class Effect(NamedTuple):
    """What a module-level statement changes or runs. The first two are from `list_effects`."""

    dotted: str
    calls: int
    statement: ast.stmt
    depth: int
    """0 if it happens on import, 1 if in the function that is defined, and 2 if in one inside that."""


class SourceFile:
    """One file, parsed and indexed. If it cannot be read or parsed, it is empty."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.tree = ast.Module([], [])
        with suppress(SyntaxError, ValueError):
            self.tree = ast.parse(source)
        self.imports = find_imports(walk_scope(self.tree))
        self.functions = cache(lambda: index_functions(self.tree))
        self.statements: dict[str, list[ast.stmt]] = {}
        """The module-level statements that bind or change each name."""
        for statement in self.tree.body:
            changed = [dotted.partition(".")[0] for dotted, calls in list_effects(statement) if not calls]
            for name in {*list_bound(statement), *changed} - {""}:
                self.statements.setdefault(name, []).append(statement)

    @cached_property
    def effects(self) -> list[Effect]:
        effects = []

        def add(node: ast.stmt, statement: ast.stmt, depth: int, local: Set[str]) -> None:
            found = list(list_effects(node))
            if depth:  # What a function binds, and is not local, it has declared global.
                found += product(list_bound(node), [0])
            for dotted, calls in found:
                if dotted.partition(".")[0] not in local:
                    effects.append(Effect(dotted, calls, statement, depth))
            for function in walk_scope(node):
                if isinstance(function, ast.FunctionDef) and depth < 2:
                    variables = local | find_variables(function)
                    for inner in function.body:
                        add(inner, statement, depth + 1, variables)

        for statement in self.tree.body:
            is_for_script = isinstance(statement, ast.If) and "__name__" in list_reads(statement.test)
            if not is_for_script:
                add(statement, statement, 0, set())
        return effects

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        parents = {}
        for node in ast.walk(self.tree):
            parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        return parents


class Name(NamedTuple):
    """A module-level name."""

    file: SourceFile
    text: str


class Code(NamedTuple):
    """A statement or an expression."""

    file: SourceFile
    node: ast.AST

    def list_enclosing(self) -> list[ast.AST]:
        """Returns the node and those around it, from the inside out. The last is a module-level statement."""
        nodes = [self.node]
        while (parent := self.file.parents[nodes[-1]]) is not self.file.tree:
            nodes.append(parent)
        return nodes


class ProjectCode:
    """The files that a suite can import. Each is read once, so this must not outlive the suite's loading."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._roots = [*list_import_roots(path.parent), *_list_project_folders(path.parent)]
        self._resolve_path = cache(os.path.realpath)
        self._read = cache(read_source_file)
        self._parse = cache(lambda path: SourceFile(Path(path), self._read(path)))
        self._find_imported = cache(self._search_files)
        self.list_statements = cache(self._list_statements)
        self._find_statement_reads = cache(self.find_reads)

    def open(self, path: str | Path) -> SourceFile:
        return self._parse(self._resolve_path(str(path)))

    @property
    def suite_file(self) -> SourceFile:
        return self.open(self._path)

    def resolve_in_suite(self, names: Iterable[str]) -> Iterator[Name]:
        for name in names:
            yield from self.resolve(self.suite_file, name)

    def follow(
        self, start: Iterable[Name], enters: Callable[[Name], bool], skipped: Set[Code] = frozenset()
    ) -> set[Name]:
        """Returns these names and all that they lead to.

        It leaves out the names that `enters` refuses, and does not look at what `skipped` statements read.
        """
        reached: set[Name] = set()
        waiting = list(start)
        for name in waiting:
            if name not in reached and enters(name):
                reached.add(name)
                for statement in set(self.list_statements(name)) - skipped:
                    waiting += self._find_statement_reads(statement)
        return reached

    def _list_statements(self, name: Name) -> list[Code]:
        """Returns what binds a name, and what changes it as the suite file is imported.

        Another file may do that, as in `rules.MOST = 3`. So may a function, when it is called or decorates.
        """
        statements = [Code(name.file, statement) for statement in name.file.statements[name.text]]
        if name.text in name.file.imports:
            return statements  # An importer's name for a module would lead to all that is done with it.
        sought = [(name, 0)]  # It grows by each function that makes the change, with the calls that it takes.
        for wanted, needed in sought:
            for file, effect in self._find_effects_on(wanted):
                if effect.calls < needed or (effect.calls and not needed):
                    continue
                if effect.depth:
                    for text in list_bound(effect.statement):
                        if (Name(file, text), effect.depth) not in sought:
                            sought.append((Name(file, text), effect.depth))
                else:
                    statements.append(Code(file, effect.statement))
        return list(dict.fromkeys(statements))

    def _find_effects_on(self, name: Name) -> Iterator[tuple[SourceFile, Effect]]:
        spellings = [name.text]
        for word in spellings:
            for file in map(self.open, self._paths_by_word.get(word, ())):
                for alias, origins in file.imports.items():
                    if alias not in spellings and any(origin.endswith(f".{word}") for origin in origins):
                        spellings.append(alias)
                for effect in file.effects:
                    is_spelt = word in effect.dotted.split(".")
                    if is_spelt and name in self.resolve(file, effect.dotted, whole_modules=False):
                        yield file, effect

    @cached_property
    def _paths_by_word(self) -> dict[str, list[Path]]:
        """The files that spell each word, of the suite file and all that it imports."""
        paths: set[Path] = set()
        waiting = [self.suite_file.path]
        for path in waiting:
            if path not in paths:
                paths.add(path)
                for origin in list_origins(path):
                    waiting += [found for found, _ in self._find_imported(origin, path.parent)]
        by_word: dict[str, list[Path]] = {}
        # By name, since neither the order of imports nor the project's place may change a digest.
        for path in sorted(paths, key=lambda path: path.parts[::-1]):
            for word in set(re.findall(r"\w+", self._read(str(path)))):
                by_word.setdefault(word, []).append(path)
        return by_word

    def find_reads(self, code: Code, local: Set[str] = frozenset()) -> set[Name]:
        """Returns the names in the user's files that some code reads directly, other than `local` ones."""
        own_imports = find_imports(ast.walk(code.node))
        names: set[Name] = set()
        for dotted in set(list_reads(code.node, local)):
            for file, wanted in [(code.file, dotted), *self._list_imported(code.file, dotted, own_imports)]:
                names |= self.resolve(file, wanted)
        return names

    def resolve(self, file: SourceFile, dotted: str, *, whole_modules: bool = True) -> set[Name]:
        """Returns the names that `a.b.c` stands for in a file: its own `a`, and what an import leads to."""
        names: set[Name] = set()
        seen: set[tuple[SourceFile, str]] = set()
        waiting = [(file, dotted)]
        for file, dotted in waiting:
            if (file, dotted) in seen or dotted.count(".") > _MOST_DOTS:
                continue
            seen.add((file, dotted))
            top = dotted.partition(".")[0]
            if not dotted and whole_modules:  # It is passed on, so any of its names may be read.
                waiting += [(file, name) for name in (*file.statements, *file.imports)]
            elif top in file.statements and not self._sets_up_library(file, top):
                names.add(Name(file, top))
            waiting += self._list_imported(file, dotted, file.imports)
        return names

    def _sets_up_library(self, file: SourceFile, name: str) -> bool:
        """Tells whether the statements of a name only use a library, as `os.environ.setdefault(...)` does."""
        is_library = name in file.imports and not any(self._list_imported(file, name, file.imports))
        return is_library and name not in list_bound(*file.statements[name])

    def _list_imported(
        self, file: SourceFile, dotted: str, imports: Mapping[str, list[str]]
    ) -> Iterator[tuple[SourceFile, str]]:
        top, dot, attributes = dotted.partition(".")
        for origin in imports.get(top, ()):
            for path, wanted in self._find_imported(origin + dot + attributes, file.path.parent):
                yield self.open(path), wanted
        for star in imports.get("*", ()):
            for path, wanted in self._find_imported(star.removesuffix("*") + dotted, file.path.parent):
                # Not the packages on the way, whose own stars would multiply the names without end.
                if len(wanted) <= len(dotted):
                    yield self.open(path), wanted

    def _search_files(self, origin: str, importer: Path) -> list[tuple[Path, str]]:
        """Returns the files that an origin leads through, each with the name that is wanted from it."""
        for candidates in list_candidates(origin, importer, self._roots):
            if found := [(path.resolve(), wanted) for path, wanted in candidates if path.is_file()]:
                return found
        return []

    def dump(self, code: Code) -> object:
        """Returns syntax as plain data, with the types of its classes' fields and with no credential."""
        types: list[ast.expr] = []
        for node in ast.walk(code.node):
            types += list_field_types(node)
            for name, value in self._list_named_values(code.file, node):
                match value:
                    case ast.Constant(value=str()) if names_credential(name):
                        value.value = ""
        return dump_syntax([code.node, types] if types else code.node)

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
                yield from self._name_arguments(file, name_dotted(function), arguments)
            case ast.Call():
                yield from self._name_arguments(file, name_dotted(node.func), node.args)

    def _name_arguments(
        self, file: SourceFile, called: str, arguments: Sequence[ast.expr]
    ) -> Iterator[tuple[str, ast.expr]]:
        """Pairs positional arguments with the parameters of one of the user's functions or classes."""
        if called and any(isinstance(argument, ast.Constant) for argument in arguments):
            for name in self.resolve(file, called, whole_modules=False):
                for statement in name.file.statements[name.text]:
                    if getattr(statement, "name", None) == name.text:
                        yield from zip(list_positional(statement), arguments, strict=False)


def _list_project_folders(folder: Path) -> list[Path]:
    """Returns where the project's own package is, so that it is followed however it was installed."""
    for parent in (folder, *folder.parents):
        if (parent / "pyproject.toml").is_file() or (parent / "setup.py").is_file():
            return [parent, parent / "src"]
    return []
