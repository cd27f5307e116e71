"""Says what a piece of Python syntax binds, reads and changes.

`symtable` would do for reads, but it gives no attributes, and treats comprehensions otherwise from Python
3.12 on. These answers feed digests, so they must be the same on every version.
"""

import ast
import re
from collections.abc import Iterator, Set

from digline.checks.function_digest import Function
from digline.load.detect import walk_scope

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def name_dotted(node: ast.AST | None) -> str:
    """Returns `a.b.c` for such an expression, and empty text for any other."""
    if isinstance(node, ast.Attribute) and (owner := name_dotted(node.value)):
        return f"{owner}.{node.attr}"
    return getattr(node, "id", "")


def list_bound(*statements: ast.AST) -> Iterator[str]:
    """Yields the names that statements assign, define or delete in their own scope."""
    for node in walk_scope(*statements):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, Definition | ast.MatchAs | ast.MatchStar | ast.ExceptHandler) and node.name:
            yield node.name


def list_effects(statement: ast.AST) -> Iterator[tuple[str, int]]:
    """Yields the dotted names that a statement changes or runs, each with how often it is called in a row.

    That is 0 for the `a` of `a["b"].append(1)`, 1 for that of `a(1)` or `@a`, and 2 for that of `@a(1)`.
    """
    for node in walk_scope(statement):
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield _name_owner(node), 0
            case ast.Call(func=ast.Name(id="setattr"), args=[owner, *_]):
                yield _name_owner(owner), 0
            case ast.Expr(value=ast.Call(func=function)):
                yield from _list_call_effects(function, 1)
        for decorator in getattr(node, "decorator_list", ()):
            if isinstance(decorator, ast.Call):
                yield from _list_call_effects(decorator.func, 2)
            else:
                yield from _list_call_effects(decorator, 1)


def _list_call_effects(function: ast.expr, calls: int) -> Iterator[tuple[str, int]]:
    yield name_dotted(function), calls
    if isinstance(function, ast.Attribute):  # A method may change its object.
        yield _name_owner(function.value), 0


def _name_owner(node: ast.expr) -> str:
    while not name_dotted(node) and isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return name_dotted(node)


def list_reads(node: ast.AST, local: Set[str] = frozenset()) -> Iterator[str]:
    """Yields the names that a node reads from outside itself, each with its attributes."""
    if dotted := name_dotted(node):
        is_assigned = isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        if not is_assigned and dotted.partition(".")[0] not in local:
            yield dotted
        return
    # Decorators, defaults and a comprehension's first iterable run in the scope around.
    outside = list(getattr(node, "decorator_list", ()))
    if isinstance(node, Function):
        outside += pair_defaults(node).values()
    elif isinstance(node, Comprehension):
        outside.append(node.generators[0].iter)
    for child in (*outside, *list_field_types(node)):
        yield from list_reads(child, local)
    not_run = [getattr(node, "annotation", None), getattr(node, "returns", None)]
    inside = local | find_variables(node)
    for child in ast.iter_child_nodes(node):
        if child not in not_run:
            yield from list_reads(child, inside)


def list_field_types(node: ast.AST) -> Iterator[ast.expr]:
    """Yields the annotations of a class's fields, which may decide what is valid, and what they quote."""
    if not isinstance(node, ast.ClassDef):
        return
    for field in walk_scope(*node.body):
        if isinstance(field, ast.AnnAssign):
            yield field.annotation
            for part in ast.walk(field.annotation):
                if isinstance(part, ast.Constant) and isinstance(part.value, str):
                    for quoted in re.findall(r"[\w.]+", part.value):
                        yield ast.Name(quoted, ast.Load())


def find_variables(node: ast.AST) -> set[str]:
    """Returns the local variables of a function or a comprehension. Any other node has none."""
    if isinstance(node, Comprehension):
        return set(list_bound(*(loop.target for loop in node.generators)))
    if not isinstance(node, Function):
        return set()
    body = node.body if isinstance(node.body, list) else [node.body]
    variables = {part.arg for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)}
    variables.update(list_bound(*body))
    for part in walk_scope(*body):
        if isinstance(part, ast.Global):
            variables -= set(part.names)
    return variables


def pair_defaults(function: Function) -> dict[str, ast.expr]:
    """Returns the default of each parameter that has one."""
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args]
    parameters = [*positional[len(positional) - len(signature.defaults) :], *signature.kwonlyargs]
    pairs = zip(parameters, [*signature.defaults, *signature.kw_defaults], strict=True)
    return {parameter.arg: default for parameter, default in pairs if default}


def list_positional(definition: ast.AST) -> list[str]:
    """Returns the names that positional arguments get in a call of this function or class."""
    if isinstance(definition, Function):
        return [parameter.arg for parameter in (*definition.args.posonlyargs, *definition.args.args)]
    if not isinstance(definition, ast.ClassDef):
        return []
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return list_positional(member)[1:]
    if definition.bases:  # The fields of a dataclass's bases would come first.
        return []
    return [name_dotted(member.target) for member in definition.body if isinstance(member, ast.AnnAssign)]
