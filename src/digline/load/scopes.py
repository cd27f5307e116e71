"""Answers questions about the names in a syntax tree: which are bound, changed, imported or read.

`symtable` would do for reads, but it gives no attributes, and treats comprehensions otherwise from Python
3.12 on. These answers feed digests, so they must be the same on every version.
"""

import ast
from collections.abc import Iterable, Iterator, Set

from digline.checks.function_digest import Function
from digline.load.import_paths import list_origins

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def name_dotted(node: ast.AST) -> str:
    """Returns `a.b.c` for such an expression, and empty text for any other."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := name_dotted(node.value)):
        return f"{owner}.{node.attr}"
    return ""


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and those below it, but not the insides of functions and classes."""
    yield node
    if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from walk_scope(child)


def list_bound(statement: ast.AST) -> Iterator[str]:
    """Yields the names that a statement assigns, defines or deletes in its own scope."""
    for node in walk_scope(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, Definition | ast.MatchAs | ast.MatchStar | ast.ExceptHandler) and node.name:
            yield node.name


def list_changed(statement: ast.AST) -> Iterator[str]:
    """Yields the names whose values a statement changes: `a.b = 1`, `a["b"].append(1)`, `@a.register`."""
    for node in walk_scope(statement):
        match node:
            case (
                ast.Attribute(value=owner, ctx=ast.Store() | ast.Del())
                | ast.Subscript(value=owner, ctx=ast.Store() | ast.Del())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
                | ast.Call(func=ast.Name(id="setattr"), args=[owner, *_])
                | ast.FunctionDef(decorator_list=[*_, ast.Attribute(value=owner)])
                | ast.FunctionDef(decorator_list=[*_, ast.Call(func=ast.Attribute(value=owner))])
            ):
                while isinstance(owner, ast.Attribute | ast.Subscript | ast.Call):
                    owner = owner.func if isinstance(owner, ast.Call) else owner.value
                if isinstance(owner, ast.Name):
                    yield owner.id


def find_imports(nodes: Iterable[ast.AST]) -> dict[str, list[str]]:
    """Returns the origins of each name that these nodes import. Star imports are under `*`."""
    imports: dict[str, list[str]] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias, origin in zip(node.names, list_origins(node), strict=True):
                if isinstance(node, ast.Import) and not alias.asname:
                    top = origin.partition(".")[0]  # `import a.b` binds `a`.
                    imports.setdefault(top, []).append(top)
                else:
                    imports.setdefault(alias.asname or alias.name, []).append(origin)
    return imports


def list_reads(node: ast.AST, local: Set[str] = frozenset()) -> Iterator[str]:
    """Yields the names that a node imports or reads from outside itself, each with its attributes."""
    if dotted := name_dotted(node):
        is_assigned = isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
        if not is_assigned and dotted.partition(".")[0] not in local:
            yield dotted
        return
    outside, inside = _split_children(node)
    for child in outside:
        yield from list_reads(child, local)
    if inside:
        local = local | find_variables(node)
        for child in inside:
            yield from list_reads(child, local)


def _split_children(node: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """Returns the children that run in the scope around a node, and those that run in its own."""
    if isinstance(node, Function):
        body = node.body if isinstance(node.body, list) else [node.body]
        return [*getattr(node, "decorator_list", ()), *pair_defaults(node).values()], list(body)
    if isinstance(node, Comprehension):
        first, *later = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return [first.iter], [*first.ifs, *later, *results]
    not_run = [getattr(node, "annotation", None), *getattr(node, "type_params", ())]
    return [child for child in ast.iter_child_nodes(node) if child not in not_run], []


def find_variables(node: ast.AST) -> set[str]:
    """Returns the local variables of a function or a comprehension. Any other node has none."""
    variables: set[str] = set()
    if isinstance(node, Comprehension):
        for loop in node.generators:
            variables.update(list_bound(loop.target))
    elif isinstance(node, Function):
        variables.update(child.arg for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg))
        declared_global: set[str] = set()
        for statement in _split_children(node)[1]:
            variables.update(list_bound(statement))
            for part in walk_scope(statement):
                if isinstance(part, ast.Global):
                    declared_global.update(part.names)
        variables -= declared_global
    return variables


def pair_defaults(function: Function) -> dict[str, ast.expr]:
    """Returns the default of each parameter that has one."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    parameters = [*positional[len(positional) - len(given.defaults) :], *given.kwonlyargs]
    pairs = zip(parameters, [*given.defaults, *given.kw_defaults], strict=True)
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
