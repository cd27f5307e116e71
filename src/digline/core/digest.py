"""Digests of values and of code, the same on every machine and supported Python. Baselines store them."""

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import linecache
import re
from collections.abc import Iterator, Mapping, Set
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

from digline.core.errors import Refusal
from digline.core.jsontext import to_data, to_json
from digline.core.scopes import Function

ADDED = {"digline": "added"}
"""The `metadata` of a field that a released dataclass has gained. At its default, it changes no digest."""

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_to_json = functools.partial(to_json, ascii=True, compact=True, sort_keys=True)
_IGNORED = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


def digest(value: object) -> str:
    """Returns 16 hex digits that change when the value does."""
    try:
        text = _to_json(canonical(value))
    except RecursionError:
        raise Refusal("a value contains itself or is nested too deeply. Pass plain data.") from None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def callable_name(function: object) -> str:
    """Returns a function's name without its module, which depends on how the suite file was imported."""
    if isinstance(function, functools.partial):
        return callable_name(function.func)
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def canonical(value: object) -> Any:
    """Returns JSON data in which equal declarations are equal: 800 and 800.0, a list and a tuple."""
    return to_data(value, _canonical_value)


def _canonical_value(value: object) -> Any:
    if isinstance(value, enum.Enum):
        return canonical(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return sorted(map(canonical, value), key=_to_json) if isinstance(value, Set) else _canonical_object(value)


def _canonical_object(value: object) -> Any:
    if isinstance(value, PurePath):
        return value.name if value.is_absolute() else value.as_posix()
    if isinstance(value, functools.partial):
        return canonical([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return callable_name(value)
    if dataclasses.is_dataclass(value):
        compared = [each.name for each in dataclasses.fields(value) if _is_digested(each, value)]
        return canonical({name: getattr(value, name) for name in compared})
    if isinstance(pattern := getattr(value, "pattern", None), str):
        return [pattern, canonical(getattr(value, "flags", 0))]
    if not _ADDRESS.search(text := repr(value)):
        return text
    # An object that prints its address may hold clients and locks; only its plain settings are stable.
    public = {key: each for key, each in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
    settings = {key: each for key, each in public.items() if isinstance(each, str | int | float)}
    return [type(value).__qualname__, canonical(settings)]


def _is_digested(field: "dataclasses.Field[Any]", owner: object) -> bool:
    return field.compare and not (field.metadata == ADDED and getattr(owner, field.name) == field.default)


def code_digest(function: Any) -> str:
    """Digests what a function does: its syntax tree, and the plain values that it was built with.

    Layout, comments, docstrings, annotations, decorators and the function's own name are left out.
    """
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return digest([code_digest(function.func), function.args, function.keywords])
    if inspect.ismethod(function):
        return digest([code_digest(function.__func__), function.__self__])
    if isinstance(function, FunctionType):
        bound = {name: value for name, value in find_bound_values(function).items() if _is_constant(value)}
        node = find_source(function)
        return digest(
            [
                [dump_syntax(node.args), dump_syntax(node.body)]
                if node
                else _describe_bytecode(function.__code__),
                bound,
            ]
        )
    call = type(function).__call__
    return digest([code_digest(call), function] if inspect.isfunction(call) else callable_name(function))


def find_bound_values(function: FunctionType) -> dict[str, Any]:
    """Returns the defaults and closure values, which tell apart two functions made by one factory."""
    values = {str(place): value for place, value in enumerate(function.__defaults__ or ())}
    values |= function.__kwdefaults__ or {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            values[name] = cell.cell_contents
    return values


def _is_constant(value: object, depth: int = 20) -> bool:
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return depth > 0 and all(_is_constant(each, depth - 1) for each in value)
    return value is None or isinstance(value, str | int | float | re.Pattern)


def find_source(function: FunctionType) -> Function | None:
    """Returns a function's syntax tree, if its file can be read."""
    code = function.__code__
    return pick_source(_index_source(read_source_file(code.co_filename, function.__globals__)), code)


def pick_source(functions: Mapping[int, list[Function]], code: CodeType) -> Function | None:
    nodes = [node for node in functions.get(code.co_firstlineno, ()) if _is_source_of(node, code)]
    return nodes[-1] if nodes else None  # Of nested lambdas on one line, the innermost that fits.


def read_source_file(file: str, module_globals: dict[str, Any] | None = None) -> str:
    linecache.checkcache(file)  # The file may have been edited and imported again.
    return "".join(linecache.getlines(file, module_globals))


def _describe_bytecode(code: CodeType) -> Any:
    """For a function typed at a prompt. This one does change with the version of Python."""
    constants = [_describe_bytecode(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


@functools.lru_cache(maxsize=16)
def _index_source(source: str) -> dict[int, list[Function]]:
    try:
        return index_functions(ast.parse(source))
    except SyntaxError:
        return {}


def index_functions(tree: ast.AST) -> dict[int, list[Function]]:
    """Returns a file's functions, by the line that their code objects give as their first."""
    found: dict[int, list[Function]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Function):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            found.setdefault(first, []).append(node)
    return found


def _is_source_of(node: Function, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    if code.co_name != "<lambda>":
        return False
    body, last = (node.body.lineno, node.body.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    spans = {((a or 0, c or 0), (b or 0, d or 0)) for a, b, c, d in code.co_positions() if c or d}
    if not spans and isinstance(node.body, ast.Constant):
        # Python 3.12 gives no position to a lambda that only returns a constant.
        return ascii(node.body.value) == ascii(code.co_consts[-1])
    return bool(spans) and all(body <= start and end <= last for start, end in spans)


def dump_syntax(node: Any) -> Any:
    """Like `ast.dump`, whose own text differs from one Python to the next."""
    if isinstance(node, list):
        return [dump_syntax(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        pieces = list(_split_f_string(node))
        return pieces[0] if len(pieces) == 1 else pieces
    if not isinstance(node, ast.AST):
        return node
    fields = {key: value for key, value in ast.iter_fields(node) if key not in _IGNORED}
    return [type(node).__name__, {k: dump_syntax(v) for k, v in fields.items() if v is not None and v != []}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _split_f_string(text: ast.JoinedStr) -> Iterator[Any]:
    """Each version of the parser cuts an f-string's literal text in its own places."""
    literal = ""
    for part in text.values:
        if isinstance(part, ast.Constant):
            literal += str(part.value)
        else:
            yield from (ascii(literal), dump_syntax(part))
            literal = ""
    yield ascii(literal)
