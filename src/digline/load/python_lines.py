"""Finds where a Python suite declares things, as far as its source shows."""

import ast

from digline.load.places import Address
from digline.run.suite import Suite


def assignment_lines(tree: ast.Module) -> dict[Address, int]:
    """The line of the top-level statement that last binds each name."""
    lines: dict[Address, int] = {}
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            lines[(statement.name,)] = statement.lineno
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                lines[(node.id,)] = node.lineno
            elif isinstance(node, ast.alias):
                lines[(node.asname or node.name,)] = node.lineno
    return lines


def check_lines(tree: ast.Module, suite: Suite) -> tuple[int, ...]:
    """Pairs the checks of each class, in order, with the calls of that class."""
    calls = _outer_calls(tree, {type(check).__name__ for check in (*suite.assertions, *suite.run_assertions)})
    fallback = assignment_lines(tree).get(("suite",), 1)
    lines = []
    for check in (*suite.assertions, *suite.run_assertions):
        found = calls.get(type(check).__name__, [])
        # One call in a loop may have made all the rest.
        lines.append(found.pop(0) if len(found) > 1 else found[0] if found else fallback)
    return tuple(lines)


def _outer_calls(tree: ast.Module, classes: set[str]) -> dict[str, list[int]]:
    """Leaves out a check inside another, and a case's own checks."""
    calls: dict[str, list[int]] = {}
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        name = _called_name(node)
        if name in classes and isinstance(node, ast.Call):
            calls.setdefault(name, []).append(node.lineno)
        elif name != "Case":
            waiting.extend(ast.iter_child_nodes(node))
    return {name: sorted(lines) for name, lines in calls.items()}


def _called_name(node: ast.AST) -> str:
    called = node.func if isinstance(node, ast.Call) else None
    return getattr(called, "id", None) or getattr(called, "attr", "")
