"""A digest of what a function does, the same on every supported Python.

It covers the syntax tree, and the plain values that the function was built with. Layout, comments,
docstrings, annotations, decorators and the function's own name are left out.
"""

import ast
import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from digline.core.digest import callable_name, digest

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_IGNORED = {"annotation", "returns", "type_comment", "type_params", "kind", "ctx"}


def code_digest(function: Any) -> str:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return digest([code_digest(function.func), function.args, function.keywords])
    if inspect.ismethod(function):
        return digest([code_digest(function.__func__), function.__self__])
    if isinstance(function, FunctionType):
        return digest([_syntax(function), _bound_values(function)])
    call = type(function).__call__
    return digest([code_digest(call), function] if inspect.isfunction(call) else callable_name(function))


def _bound_values(function: FunctionType) -> dict[str, Any]:
    """What tells apart two functions made by one factory."""
    values = {str(place): value for place, value in enumerate(function.__defaults__ or ())}
    values |= function.__kwdefaults__ or {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A variable that has no value yet.
            values[name] = cell.cell_contents
    return {name: value for name, value in values.items() if _is_plain(value)}


def _is_plain(value: object, depth: int = 20) -> bool:
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return depth > 0 and all(_is_plain(each, depth - 1) for each in value)
    return value is None or isinstance(value, str | int | float | re.Pattern)


def _syntax(function: FunctionType) -> Any:
    code = function.__code__
    linecache.checkcache(code.co_filename)  # The file may have been edited and imported again.
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    nodes = [node for node in _functions(source).get(code.co_firstlineno, ()) if _is_source_of(node, code)]
    if not nodes:
        return _without_source(code)
    node = nodes[-1]  # Of nested lambdas on one line, the innermost that fits.
    return [_written(node.args), _written(node.body)]


def _without_source(code: CodeType) -> Any:
    """For a function typed at a prompt. This one does change with the version of Python."""
    constants = [_without_source(c) if isinstance(c, CodeType) else c for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


@functools.lru_cache(maxsize=16)
def _functions(source: str) -> dict[int, list[_Function]]:
    """A file's functions, by the line that their code objects give as their first."""
    found: dict[int, list[_Function]] = {}
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, _Function):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                found.setdefault(first, []).append(node)
    return found


def _is_source_of(node: _Function, code: CodeType) -> bool:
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


def _written(node: Any) -> Any:
    """Like `ast.dump`, whose own text differs from one Python to the next."""
    if isinstance(node, list):
        return [_written(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        pieces = list(_pieces(node))
        return pieces[0] if len(pieces) == 1 else pieces
    if not isinstance(node, ast.AST):
        return node
    fields = {key: value for key, value in ast.iter_fields(node) if key not in _IGNORED}
    return [type(node).__name__, {k: _written(v) for k, v in fields.items() if v is not None and v != []}]


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _pieces(text: ast.JoinedStr) -> Iterator[Any]:
    """Each version of the parser cuts an f-string's literal text in its own places."""
    literal = ""
    for part in text.values:
        if isinstance(part, ast.Constant):
            literal += str(part.value)
        else:
            yield from (ascii(literal), _written(part))
            literal = ""
    yield ascii(literal)
