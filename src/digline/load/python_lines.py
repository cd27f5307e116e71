"""Finds the lines on which a Python suite declares its names, checks and cases.

Objects do not know where they were created, so their lines come from the file's syntax tree.
"""

import ast
from collections.abc import Iterator, Sequence, Set

from digline.checks.aggregates import Aggregate
from digline.load.detect import get_bound_name, get_called_name, walk_scope
from digline.load.forms import CHECK_TYPES
from digline.load.locations import KeyPath
from digline.run.case import Case
from digline.run.suite import Suite

# A suite moves these out of its `assertions`.
_AGGREGATES = {cls.__name__ for cls in CHECK_TYPES.values() if issubclass(cls, Aggregate)}


def find_assignment_lines(tree: ast.Module) -> dict[KeyPath, int]:
    """Returns, for each top-level name, the line of the last statement that binds it."""
    lines: dict[KeyPath, int] = {}
    for node in walk_scope(tree):
        if name := get_bound_name(node) or (isinstance(node, ast.ClassDef) and node.name):
            lines[(name,)] = getattr(node, "lineno", 1)
    return lines


def find_check_lines(tree: ast.AST, checks: Sequence[object], fallback: int) -> tuple[int, ...]:
    """Returns a line for each check, from the calls in `tree` that are not inside another check or a case.

    The nth check of a class is taken to come from the nth call of that class. A check with no such call gets
    the `fallback`.
    """
    classes = [type(check).__name__ for check in checks]
    calls: dict[str, list[int]] = {}
    for node in _walk_outside(tree, {"Case", *classes}):
        if isinstance(node, ast.Call):
            calls.setdefault(get_called_name(node), []).append(node.lineno)
    lines = []
    for name in classes:
        unused = calls.get(name, [fallback])
        line = min(unused)
        lines.append(line)
        if len(unused) > 1:  # The last call stays: in a loop, it may have made all the rest.
            unused.remove(line)
    return tuple(lines)


def find_case_lines(
    tree: ast.Module, cases: Sequence[Case], fallback: int
) -> tuple[dict[str, tuple[int, ...]], int]:
    """Returns the `case_lines` and the `cases_line` of a `LoadedSuite`.

    A case is declared by the `Case(...)` that spells out its id. If the file also computes ids, from a table
    say, it is declared where its id stands, provided that this is in one place only.
    """
    declared: dict[object, ast.expr] = {}
    computed: list[ast.Call] = []
    texts: dict[object, list[ast.expr]] = {}
    for node in _walk_outside(tree, {"Case"}):
        if isinstance(node, ast.Constant):
            texts.setdefault(node.value, []).append(node)
        elif isinstance(node, ast.Call) and get_called_name(node) == "Case":
            case_id = _get_argument(node, Case, "id")
            if isinstance(case_id, ast.Constant):
                declared[case_id.value] = node
            else:
                computed.append(node)
        elif isinstance(node, ast.Call) and get_called_name(node) == "Suite":
            fallback = (_get_argument(node, Suite, "cases") or node).lineno
    if computed:
        for text, nodes in texts.items():
            if len(nodes) == 1:
                declared.setdefault(text, nodes[0])
    lines = {}
    for case in cases:
        if declaration := declared.get(case.id):
            check_lines = find_check_lines(declaration, case.assertions, declaration.lineno)
            lines[case.id] = (declaration.lineno, *check_lines)
    if len(computed) == 1:
        return lines, computed[0].lineno
    return lines, fallback


def find_check_expressions(tree: ast.Module, suite: Suite) -> dict[ast.AST, Sequence[object]]:
    """Returns the expressions that plainly declare some of a suite's checks, each with those checks.

    These are the `assertions` of a `Suite(...)` and of a `Case(...)` that spells out its id. If they are a
    list with one element for each check, its elements are among them too.
    """
    cases: dict[object, Case] = {case.id: case for case in suite.cases}
    declared: list[tuple[ast.expr | None, Sequence[object]]] = []
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    suites = [call for call in calls if get_called_name(call) == "Suite"]
    if len(suites) == 1:
        declared.append((_get_argument(suites[0], Suite, "assertions"), suite.assertions))
    for call in calls:
        case_id = _get_argument(call, Case, "id")
        if get_called_name(call) == "Case" and isinstance(case_id, ast.Constant) and case_id.value in cases:
            declared.append((_get_argument(call, Case, "assertions"), cases[case_id.value].assertions))

    expressions: dict[ast.AST, Sequence[object]] = {}
    for written, checks in declared:
        if written:
            expressions[written] = checks
        if isinstance(written, ast.List | ast.Tuple):
            elements = [element for element in written.elts if get_called_name(element) not in _AGGREGATES]
            if len(elements) == len(checks) and not any(isinstance(node, ast.Starred) for node in elements):
                for element, check in zip(elements, checks, strict=True):
                    expressions[element] = [check]
    return expressions


def _get_argument(call: ast.Call, cls: type[Case] | type[Suite], name: str) -> ast.expr | None:
    given = dict[str | None, ast.expr](zip(cls.__match_args__, call.args, strict=False))
    for keyword in call.keywords:
        given[keyword.arg] = keyword.value
    return given.get(name)


def _walk_outside(tree: ast.AST, called: Set[str]) -> Iterator[ast.AST]:
    """Yields the nodes below `tree`, without going into a call of one of these names."""
    stack = list(ast.iter_child_nodes(tree))
    while stack:
        node = stack.pop()
        yield node
        if get_called_name(node) not in called:
            stack.extend(ast.iter_child_nodes(node))
