"""Digests the user's own code behind a check, so that `@run::baseline` notices when it changes.

A check's identity leaves out the constants that it reads, the methods of a custom class and a judge's code.
This digest covers them. It starts from each function and custom object that the check holds, and follows

- a function into its body, its defaults and closure, and the module-level names that it reads;
- a name into the statements that define it in that file, and on to the names that those read;
- an imported name into its assignments in the user's other file, but not into functions there, which are as
  likely to be the application under test.

The digest must be the same on every machine. So a module-level name counts by how it is written, not by its
value, which may come from the environment. Installed libraries, and values that say how to connect, are left
out.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from digline.core.base import AssertionBase
from digline.core.checks.judged import unwrap
from digline.core.checks.pii import PiiPattern
from digline.core.digest import (
    canonical,
    digest,
    dump_syntax,
    find_bound_values,
    find_source,
    read_source_file,
)
from digline.core.judges import coordinate_of

_LIBRARY_PATHS = tuple(map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")))
_CONNECTION_NAME = re.compile(
    r"(?:^|_)(?:key|token|secret|password|url|host|port|endpoint|client)$", re.IGNORECASE
)
_LIMITS = frozenset({"name", "threshold", "tolerance", "accepts"})
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_MOST_DEPTH = 8


def digest_check_code(check: AssertionBase, name_path: Callable[[PurePath], str]) -> str | None:
    """Returns None for a check that runs none of the user's code. `name_path` makes a path portable."""
    description = _Describer(name_path).describe(unwrap(check), _MOST_DEPTH)
    return None if description is None else digest(description)


class _Describer:
    def __init__(self, name_path: Callable[[PurePath], str]) -> None:
        self._name_path = name_path
        self._seen: set[int] = set()

    def describe(self, value: Any, depth: int, *, constants: bool = False) -> Any:
        """Returns plain data, or None if there is nothing to watch.

        `constants` is False inside digline's own checks, whose parameters are in their identity.
        """
        if isinstance(value, str | int | float | re.Pattern | enum.Enum):
            is_address = isinstance(value, str) and ("://" in value or os.path.isabs(value))  # noqa: PTH117
            return canonical(value) if constants and not (is_address and " " not in str(value)) else None
        if isinstance(value, PurePath):
            return self._name_path(value) if constants else None
        if value is None or not depth:
            return None
        if isinstance(value, Mapping):
            return self._describe_all(value, depth, constants=constants)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.describe(each, depth - 1, constants=constants) for each in value]
            found = [each for each in items if each is not None]
            return (found if isinstance(value, list | tuple) else sorted(found, key=repr)) or None
        if id(value) in self._seen:
            return None
        self._seen.add(id(value))
        return self._describe_code(value, depth)

    def _describe_all(self, values: Mapping[Any, Any], depth: int, *, constants: bool = True) -> Any:
        named = ((str(canonical(name)), each) for name, each in values.items())
        found = {name: self.describe(each, depth - 1, constants=constants) for name, each in named}
        return {name: each for name, each in found.items() if each is not None} or None

    def _describe_variables(self, variables: Mapping[str, Any], depth: int, *, constants: bool = True) -> Any:
        kept = {name: each for name, each in variables.items() if not _CONNECTION_NAME.search(name)}
        return self._describe_all(kept, depth, constants=constants)

    def _describe_code(self, value: Any, depth: int) -> Any:
        if isinstance(value, functools.partial):
            return self._describe_variables({"func": value.func, "args": value.args, **value.keywords}, depth)
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__], depth)
        if isinstance(value, property):
            return self.describe(value.fget, depth)
        if isinstance(value, FunctionType) and _is_users(value.__code__.co_filename):
            return self._describe_function(value, depth)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # A library's decorator.
            return self.describe(getattr(value, "__wrapped__", wrapped), depth)
        return None if isinstance(value, type | ModuleType) else self._describe_object(value, depth)

    def _describe_function(self, function: FunctionType, depth: int) -> Any:
        if (node := find_source(function)) is None:
            return None
        bound = find_bound_values(function)
        for place, name in enumerate(_name_defaults(node)):
            bound[name] = bound.pop(str(place), None)
        reads: dict[str, Any] = {}
        body = node.body if isinstance(node.body, list) else [node.body]
        local = {*function.__code__.co_varnames, *function.__code__.co_cellvars, *bound}
        _follow_names(function.__code__.co_filename, body, reads, local)
        return [
            dump_syntax(body),
            self._describe_variables(bound, depth),
            {k: v for k, v in reads.items() if v},
        ]

    def _describe_object(self, value: object, depth: int) -> Any:
        members = [_read_members(cls) for cls in reversed(type(value).__mro__)]
        is_custom = any(members)
        # Of a library's objects, only digline's checks and patterns hold the user's functions.
        if coordinate_of(value) or not (is_custom or isinstance(value, AssertionBase | PiiPattern)):
            return None
        slots = (each.name for each in dataclasses.fields(value)) if dataclasses.is_dataclass(value) else ()
        attributes = {name: getattr(value, name, None) for name in (*slots, *getattr(value, "__dict__", ()))}
        own = self._describe_variables(_drop_limits(attributes), depth, constants=is_custom)
        classes = [self._describe_variables(_drop_limits(each), depth) for each in members if each]
        return [own, classes] if own or classes else None


def _is_users(file: str) -> bool:
    is_installed = file.startswith(_LIBRARY_PATHS) or "site-packages" in file or "dist-packages" in file
    return not (is_installed or file.startswith(("<", str(PurePath(__file__).parents[1]))))


def _is_written_by_user(function: FunctionType) -> bool:
    """Looks through wrappers, such as the one that `AssertionBase` puts around every `__call__`."""
    layers = (function, inspect.unwrap(function))
    return any(isinstance(each, FunctionType) and _is_users(each.__code__.co_filename) for each in layers)


def _drop_limits(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Limits are compared by value, so that tightening one is no change of code."""
    return {name: each for name, each in variables.items() if name.lstrip("_") not in _LIMITS}


def _name_defaults(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    return positional[len(positional) - len(node.args.defaults) :]


def _read_members(cls: type) -> dict[str, Any]:
    """Returns the methods and class constants of one of the user's classes, and nothing for any other."""
    members = {name: getattr(each, "__func__", each) for name, each in vars(cls).items()}
    written = {
        name for name, each in members.items() if isinstance(each, FunctionType) and _is_written_by_user(each)
    }
    if not written and not _is_users(getattr(sys.modules.get(cls.__module__), "__file__", None) or "<"):
        return {}
    return {
        name: each for name, each in members.items() if name in written or not name.startswith(("__", "_abc"))
    }


def _follow_names(
    file: str, nodes: Sequence[ast.AST], found: dict[str, Any], local: Container[str] = (), prefix: str = ""
) -> None:
    """Adds to `found` the syntax of each module-level name of this file that these nodes read.

    `prefix` is set in an imported file, where only assignments are followed.
    """
    walked = [each for node in nodes for each in ast.walk(node)]
    names = {each.id for each in walked if isinstance(each, ast.Name)}
    inner = {each.arg for each in walked if isinstance(each, ast.arg)}
    attributes = {ast.unparse(each) for each in walked if isinstance(each, ast.Attribute)}
    definitions = _index_definitions(read_source_file(file))
    for name in sorted(names - inner):
        for statement in () if name in local else definitions.get(name, ()):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                for other, constant in _find_imported(file, statement, name, attributes):
                    if (stem := f"{PurePath(other).stem}.") + constant not in found:
                        found[stem + constant] = []
                        _follow_names(other, [ast.Name(constant)], found, prefix=stem)
            elif not (prefix and isinstance(statement, _Definition)):
                syntax, known = dump_syntax(statement), found.setdefault(prefix + name, [])
                if syntax not in known:
                    known.append(syntax)
                    _follow_names(file, [statement], found, _find_locals(statement), prefix)


def _find_locals(statement: ast.stmt) -> set[str]:
    stored = (
        each for each in ast.walk(statement) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    )
    return {each.id for each in stored} if isinstance(statement, _Definition) else set()


@functools.lru_cache(maxsize=16)
def _index_definitions(source: str) -> dict[str, list[ast.stmt]]:
    """Returns a file's module-level statements, by each name that they define or change."""
    found: dict[str, list[ast.stmt]] = {}
    with contextlib.suppress(SyntaxError):
        for statement in ast.parse(source).body:
            for name in set(_list_defined(statement)):
                found.setdefault(name, []).append(statement)
    return found


def _list_defined(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
        ):
            yield name
        case ast.comprehension():
            pass  # Its variables are its own.
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _list_defined(child)


def _find_imported(
    file: str, statement: ast.Import | ast.ImportFrom, name: str, attributes: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yields the user's file, and the name in it, of each constant that is read through this import."""
    alias = next(each for each in statement.names if name in _list_defined(each))
    package, level = (
        (statement.module or "", statement.level) if isinstance(statement, ast.ImportFrom) else ("", 0)
    )
    imported = f"{package}.{alias.name if package or level or alias.asname else name}".strip(".")
    for read in sorted({name, *(each for each in attributes if each.startswith(f"{name}."))}):
        module, _, constant = (imported + read.removeprefix(name)).rpartition(".")
        beside = PurePath(file).parents[max(level - 1, 0)].joinpath(*module.split("."))
        installed = None if level else getattr(sys.modules.get(module), "__file__", None)
        places = [f"{beside}.py", str(beside / "__init__.py"), installed or "<"] if module else []
        if other := next((each for each in places if _is_users(each) and read_source_file(each)), None):
            yield other, constant
