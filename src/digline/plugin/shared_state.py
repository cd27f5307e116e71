"""Tells from a module's syntax whether its functions set state that another suite's calls would see.

A counter, whose new value comes from its old one, and a record under a key that varies, such as a case's id,
change no answer. State that is set in any other way, as through a method, is not seen.
"""

import ast
import warnings
from functools import cache

_SETTERS = frozenset({"patch", "MonkeyPatch", "chdir", "putenv", "unsetenv"})
_READERS_OF_ENVIRON = frozenset({"get", "copy", "items", "keys", "values"})


@cache  # Many suites import one application.
def sets_shared_state(source: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return False  # None of its functions can run.
    imported = {}
    functions = []
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            imported[node.asname or node.name.partition(".")[0]] = node.name.split(".")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            functions.append(node)
    return any(_sets_state(node, imported) for function in functions for node in ast.walk(function))


def _sets_state(node: ast.AST, imported: dict[str, list[str]]) -> bool:
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name) and node.func.id == "setattr" and node.args:
            return bool(_spell(node.args[0], imported))
        names = _spell(node.func, imported)
        changes_environ = names[-2:-1] == ["environ"] and names[-1] not in _READERS_OF_ENVIRON
        return changes_environ or not _SETTERS.isdisjoint(names)
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return False
    read = []
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Load):
            read.append(_spell(part, imported))
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            names = _spell(part, imported)
            is_record = isinstance(part, ast.Subscript) and not isinstance(part.slice, ast.Constant)
            if "environ" in names or (names and names not in read and not is_record):
                return True
    return False


def _spell(node: ast.expr, imported: dict[str, list[str]]) -> list[str]:
    """Returns the steps of `app.config["mode"]`, or none if it does not start at something imported."""
    if isinstance(node, ast.Name):
        return imported.get(node.id, [])
    if isinstance(node, ast.Attribute | ast.Subscript) and (start := _spell(node.value, imported)):
        return [*start, node.attr if isinstance(node, ast.Attribute) else ast.unparse(node.slice)]
    return []
