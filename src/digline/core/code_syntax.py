"""Digests how a function or a class is written, together with the names that it reads.

A name is followed into the module-level statements that bind or change it, and on to the names that those
read. An imported name is followed into the user's other file, but there only into assignments and the
constants of classes: its functions are as likely to be the application under test.
"""

import ast
import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache
from types import CodeType, FunctionType
from typing import NamedTuple

from digline.core.digest import digest, dump_syntax
from digline.core.scopes import (
    Function,
    find_passed_attributes,
    find_passed_variables,
    find_variables,
    list_bound,
    list_imports,
    list_reads,
    mentions,
    name_dotted,
    pair_defaults,
)
from digline.core.source_file import SourceFile, find_imported, is_users_file

LIMITS = frozenset({"name", "threshold", "tolerance", "accepts"})
"""A check's limits are compared by value, so that tightening one is no change of code."""
_MOST_DOTS = 8


class Syntax(NamedTuple):
    digest: str
    files: frozenset[SourceFile]
    """Those that were followed."""
    variables: Set[str]
    """The names around it that hold what a factory was given."""
    given: Set[str]
    """Likewise a function's defaults, or the attributes of a class's instances."""


class _Read(NamedTuple):
    file: SourceFile
    name: str
    """With its attributes."""
    is_imported: bool = False


class _Summary(NamedTuple):
    digest: str
    reads: tuple[_Read, ...]


class SyntaxReader:
    """Reads each file, function and class once, so it must not outlive the loading of a suite."""

    def __init__(self, suite_file: str) -> None:
        self._suite_file = suite_file
        self._functions: dict[int, tuple[CodeType, Syntax | None]] = {}
        """By `id`, since the code objects of two functions may be equal."""
        self.open = cache(SourceFile)
        self.read_class: Callable[..., Syntax | None] = cache(self._read_class)
        self._find_imported = cache(find_imported)
        self._find_passed = cache(find_passed_variables)
        self._summarize = cache(self._summarize_uncached)
        self._look_up = cache(self._look_up_uncached)

    def read_function(self, code: CodeType) -> Syntax | None:
        """Returns None for a function that is not the user's, or has no source."""
        if id(code) not in self._functions:
            self._functions[id(code)] = code, self._read_function(code)
        return self._functions[id(code)][1]

    def _read_function(self, code: CodeType) -> Syntax | None:
        if not is_users_file(code.co_filename):
            return None
        file = self.open(code.co_filename)
        if (node := file.find_function(code)) is None:
            return None
        variables = self._find_variables(file, node)
        defaults = {name for name, default in pair_defaults(node).items() if mentions(default, variables)}
        # Its own body tells it from the other functions of its factory.
        own, (written, files) = dump_syntax(node.body), self._follow([(file, node)], is_check=False)
        return Syntax(digest([own, written]), files, variables, defaults)

    def _read_class(self, cls: type, *, is_check: bool) -> Syntax | None:
        """Covers its bases too. Returns None if none of them is the user's."""
        nodes = [pair for each in cls.__mro__ for pair in self._find_class(each)]
        if not nodes:
            return None
        variables = {name for file, node in nodes for name in self._find_variables(file, node)}
        attributes = {name for _, node in nodes for name in find_passed_attributes(node)}
        return Syntax(*self._follow(nodes, is_check=is_check), variables, attributes)

    def _find_class(self, cls: type) -> list[tuple[SourceFile, ast.ClassDef]]:
        methods = (
            getattr(each, "__wrapped__", each) for each in vars(cls).values() if type(each) is FunctionType
        )
        beside = self._find_imported(f"{cls.__module__}.{cls.__name__}", self._suite_file)
        paths = [
            *(each.__code__.co_filename for each in methods if type(each) is FunctionType),
            beside[0] if beside else "",
            getattr(sys.modules.get(cls.__module__), "__file__", None) or "",
        ]
        for file in map(self.open, filter(is_users_file, paths)):
            if nodes := file.find_classes(cls.__qualname__):
                return [(file, node) for node in nodes]
        return []

    def _find_variables(self, file: SourceFile, node: ast.AST) -> set[str]:
        ancestors = list(file.list_ancestors(node))
        factories = (each for each in ancestors if isinstance(each, Function))
        loops = (each for each in ancestors if not isinstance(each, Function))
        return find_variables(loops).union(*map(self._find_passed, factories))

    def _follow(
        self, nodes: Sequence[tuple[SourceFile, Function | ast.ClassDef]], *, is_check: bool
    ) -> tuple[str, frozenset[SourceFile]]:
        """Digests these definitions, each with the factory around it, and all that they read."""
        roots = [(file, _find_outermost(file, node)) for file, node in nodes]
        summaries = [self._summarize(file, root, is_check) for file, root in roots]
        waiting = [read for each in summaries for read in each.reads]
        # A class may be changed after its definition.
        waiting += [_Read(file, root.name) for file, root in roots if isinstance(root, ast.ClassDef)]
        covered = frozenset(root for _, root in roots if isinstance(root, ast.ClassDef))
        seen, found, files = set(waiting), set(), {file for file, _ in roots}
        while waiting:
            summary = self._look_up(read := waiting.pop(), covered)
            if summary.digest:
                found.add(summary.digest)
                files.add(read.file)
            waiting += (new := set(summary.reads) - seen)
            seen |= new
        return digest([[each.digest for each in summaries], found]), frozenset(files)

    def _summarize_uncached(
        self, file: SourceFile, root: Function | ast.ClassDef, is_check: bool
    ) -> _Summary:
        node = copy.deepcopy(root)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.name, node.decorator_list = (
                "",
                [],
            )  # The user's decorators are reached through their results.
        _drop_limits(node, in_classes=is_check)
        reads = self._list_reads(file, [node], False, find_variables(file.list_ancestors(root)))
        return _Summary(digest(dump_syntax(node)), tuple(reads))

    def _look_up_uncached(self, read: _Read, covered: frozenset[ast.ClassDef]) -> _Summary:
        """Digests the statements behind one name, but not the `covered` ones.

        With none, the digest is empty.
        """
        file, (name, _, rest) = read.file, read.name.partition(".")
        imported = list(self._resolve(file, read.name, file.imports))
        statements: Sequence[ast.stmt] = [
            each for each in file.statements.get(name, ()) if each not in covered
        ]
        origins = (self._find_imported(each, file.path) for each in file.imports.get(name, ()))
        if name in file.imports and not any(origins):
            # Setting a library up, as in `os.environ.setdefault(...)`, defines nothing.
            statements = [each for each in statements if name in list_bound(each)]
        if read.is_imported:
            statements = _keep_constants(copy.deepcopy(statements), rest.partition(".")[0])
        reads = self._list_reads(file, statements, read.is_imported)
        return _Summary(digest([name, dump_syntax(statements)]) if statements else "", (*imported, *reads))

    def _list_reads(
        self, file: SourceFile, nodes: Iterable[ast.AST], is_imported: bool, local: Set[str] = frozenset()
    ) -> Iterator[_Read]:
        for node in nodes:
            imports: dict[str, list[str]] = {}
            for name, origin in list_imports(node, nested=True):
                imports.setdefault(name, []).append(origin)
            for name in set(list_reads(node, local)):
                yield from self._resolve(file, name, imports)
                # Only an import makes the attributes matter.
                top = name.partition(".")[0]
                is_whole = is_imported or top in file.imports or top not in file.statements
                yield _Read(file, name if is_whole else top, is_imported)

    def _resolve(self, file: SourceFile, read: str, imports: dict[str, list[str]]) -> Iterator[_Read]:
        """Yields what a name stands for in the user's other files."""
        name, *attributes = read.split(".")[
            :_MOST_DOTS
        ]  # Or a circle of imports could make it grow for ever.
        starred = (each.removesuffix("*") + name for each in imports.get("*", ()))
        for origin in (*imports.get(name, ()), *starred):
            if found := self._find_imported(".".join([origin, *attributes]), file.path):
                yield _Read(self.open(found[0]), found[1], is_imported=True)


def _find_outermost(file: SourceFile, node: Function | ast.ClassDef) -> Function | ast.ClassDef:
    return [node, *(each for each in file.list_ancestors(node) if isinstance(each, Function))][-1]


def _drop_limits(root: ast.AST, *, in_classes: bool) -> None:
    """Takes the limits out of `check(...)` and, if asked, out of classes and their constructors."""
    for node in ast.walk(root):
        if isinstance(node, ast.Call) and _name_last(node.func) == "check":
            node.keywords = [each for each in node.keywords if each.arg not in LIMITS]
        elif in_classes and isinstance(node, ast.ClassDef):
            node.body = [each for each in node.body if not _sets_limits(each)]
        elif in_classes and isinstance(node, ast.FunctionDef) and node.name == "__init__":
            node.body = [each for each in node.body if not _sets_limits(each)]
            dropped = [default for name, default in pair_defaults(node).items() if name in LIMITS]
            given = node.args
            given.defaults = [ast.Constant(None) if each in dropped else each for each in given.defaults]
            given.kw_defaults = [None if each in dropped else each for each in given.kw_defaults]


def _name_last(node: ast.AST) -> str:
    return (name_dotted(node) or "").rpartition(".")[2]


def _sets_limits(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return all(_name_last(each).lstrip("_") in LIMITS for each in getattr(target, "elts", [target]))
    return False


def _keep_constants(statements: Sequence[ast.stmt], member: str) -> list[ast.stmt]:
    """Takes out every function, and of a class all but the `member` that is read, if that stands alone."""
    module = ast.Module(list(statements), [])
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            own = [each for each in node.body if member in list_bound(each)]
            others = {name for each in node.body for name in list_bound(each)}
            if own and not any(mentions(each, others - {member}) for each in own):
                node.body = own
    for parent in ast.walk(module):
        for field, children in ast.iter_fields(parent):
            if isinstance(children, list):
                kept = [
                    each for each in children if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
                ]
                setattr(parent, field, kept)
    return module.body
