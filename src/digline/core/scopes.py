"""Answers questions about names in a syntax tree: which are bound, read, imported or passed in.

`symtable` would do for reads, but it gives no attributes, and treats comprehensions otherwise from Python
3.12 on. These answers feed digests, so they must be the same on every version.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence, Set

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

ENVIRONMENT_NAMES = frozenset({"environ", "environb", "getenv"})
_VOLATILE_NAMES = ENVIRONMENT_NAMES.union(
    (
        "time",
        "monotonic",
        "perf_counter",
        "now",
        "random",
        "uuid4",
        "getpid",
        "open",
        "read_text",
        "read_bytes",
    )
)
"""An expression that uses one of these may differ from one run to the next."""
_CONSTRUCTORS = ("__init__", "__post_init__")


def name_dotted(node: ast.AST) -> str | None:
    """Returns `a.b.c` for such an expression, and None for any other."""
    if isinstance(node, ast.Attribute):
        return (owner := name_dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _walk_scope(child)


def list_bound(statement: ast.AST) -> Iterator[str]:
    """Yields the names that a statement assigns, defines or deletes in its own scope."""
    for node in _walk_scope(statement):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
                yield name
            case (
                ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.ExceptHandler(name=str(name))
            ):
                yield name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name


def list_changed(statement: ast.AST) -> Iterator[str]:
    """Yields the names whose values a statement changes: `a.b = 1`, `del a[0]`, `a["b"].append(1)`."""
    for node in _walk_scope(statement):
        match node:
            case (
                ast.Attribute(value=owner, ctx=ast.Store() | ast.Del())
                | ast.Subscript(value=owner, ctx=ast.Store() | ast.Del())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
                | ast.Call(func=ast.Name(id="setattr"), args=[owner, *_])
            ):
                while isinstance(owner, ast.Attribute | ast.Subscript | ast.Call):
                    owner = owner.func if isinstance(owner, ast.Call) else owner.value
                if isinstance(owner, ast.Name):
                    yield owner.id


def list_imports(statement: ast.AST, *, nested: bool = False) -> Iterator[tuple[str, str]]:
    """Yields each imported name and its origin, as in `("N", "..limits.N")` and `("*", "limits.*")`."""
    for node in ast.walk(statement) if nested else _walk_scope(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            package = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((alias.asname or alias.name, package + alias.name) for alias in node.names)


def list_reads(node: ast.AST, local: Set[str] = frozenset()) -> Iterator[str]:
    """Yields the module-level and imported names that a node reads, each with its attributes."""
    outside: Iterable[ast.AST] = ()
    inside: Iterable[ast.AST] = ()
    own: set[str] = set()
    if isinstance(node, ast.Name | ast.Attribute) and (dotted := name_dotted(node)):
        is_read = isinstance(node, ast.Attribute) or isinstance(node.ctx, ast.Load)
        yield from [dotted] if is_read and dotted.partition(".")[0] not in local else ()
    elif isinstance(node, Function):
        outside = [*getattr(node, "decorator_list", ()), *pair_defaults(node).values()]
        inside = node.body if isinstance(node.body, list) else [node.body]
        own = {*_list_parameters(node), *(name for each in inside for name in list_bound(each))}
        declared = (part for each in inside for part in _walk_scope(each) if isinstance(part, ast.Global))
        own -= {name for each in declared for name in each.names}
    elif isinstance(node, Comprehension):
        first, *later = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        outside, inside, own = [first.iter], [*first.ifs, *later, *results], find_variables([node])
    elif isinstance(node, ast.AnnAssign):
        outside = [node.value] if node.value else []
    else:
        outside = (
            each for each in ast.iter_child_nodes(node) if each not in getattr(node, "type_params", ())
        )
    for child in outside:
        yield from list_reads(child, local)
    for child in inside:
        yield from list_reads(child, local | own)


def _list_parameters(function: Function) -> list[str]:
    given = function.args
    every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return [each.arg for each in every if each]


def pair_defaults(function: Function) -> dict[str, ast.expr]:
    """Returns the default of each parameter that has one, positional parameters first."""
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    named = [*positional[len(positional) - len(given.defaults) :], *given.kwonlyargs]
    defaults = [*given.defaults, *given.kw_defaults]
    return {each.arg: default for each, default in zip(named, defaults, strict=True) if default}


def find_variables(ancestors: Iterable[ast.AST]) -> set[str]:
    """Returns the names that differ with each pass through these nodes: parameters and loop variables."""
    found: set[str] = set()
    for node in ancestors:
        if isinstance(node, Function):
            found.update(_list_parameters(node))
        elif isinstance(node, Comprehension | ast.For):
            loops: Sequence[ast.For | ast.comprehension] = (
                [node] if isinstance(node, ast.For) else node.generators
            )
            found.update(name for loop in loops for name in list_bound(loop.target))
    return found


def find_passed_variables(factory: Function) -> set[str]:
    """Returns a factory's parameters, and the names that it works out from them."""
    assignments = [*_list_assignments(factory), *pair_defaults(factory).items()]
    return _spread(set(_list_parameters(factory)), assignments)


def find_passed_attributes(cls: ast.ClassDef) -> set[str]:
    """Returns a class's fields, and the attributes that its constructor works out from its parameters."""
    fields = (each for each in cls.body if isinstance(each, ast.AnnAssign) and not _is_state(each))
    found = {name for each in fields for name in list_bound(each.target)}
    for method in cls.body:
        if isinstance(method, ast.FunctionDef) and method.name in _CONSTRUCTORS and method.args.args:
            found = _find_stored(method, found)
    return found


def _find_stored(constructor: ast.FunctionDef, fields: Set[str]) -> set[str]:
    this, *parameters = _list_parameters(constructor)
    assignments = [*_list_assignments(constructor), *pair_defaults(constructor).items()]
    passed = _spread({*parameters, *(f"{this}.{name}" for name in fields)}, assignments)
    derived = {name for name, value in assignments if name in passed and mentions(value, passed)}
    # A parameter may also be stored by a base class, or by `object.__setattr__`.
    implied = {f"{this}.{name}" for name in (*fields, *passed.intersection(parameters))}
    stored = derived | (implied - {name for name, _ in assignments})
    return {name.removeprefix(f"{this}.") for name in stored if name.startswith(f"{this}.")}


def mentions(expression: ast.AST, names: Set[str]) -> bool:
    return any(name_dotted(node) in names for node in ast.walk(expression))


def uses_any(expression: ast.AST, words: Set[str]) -> bool:
    """Tells whether one of these words is a name or an attribute in the expression."""
    return any(getattr(node, "attr", getattr(node, "id", None)) in words for node in ast.walk(expression))


def _is_state(field: ast.AnnAssign) -> bool:
    """Tells whether a field's default shows that the class fills it in by itself."""
    options = {each.arg: getattr(each.value, "value", None) for each in getattr(field.value, "keywords", ())}
    return options.get("init") is False or bool(field.value and uses_any(field.value, _VOLATILE_NAMES))


def _list_assignments(function: Function) -> Iterator[tuple[str, ast.expr]]:
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets=targets, value=value):
                pass
            case (
                ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.AugAssign(target=target, value=value)
                | ast.NamedExpr(target=target, value=value)
                | ast.For(target=target, iter=value)
            ):
                targets = [target]
            case _:
                continue
        yield from (pair for target in targets for pair in _pair_targets(target, value))


def _pair_targets(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Tuple | ast.List):
        is_parallel = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for index, each in enumerate(target.elts):
            yield from _pair_targets(each, value.elts[index] if is_parallel else value)  # type: ignore[attr-defined]
    elif isinstance(target, ast.Subscript | ast.Starred):
        yield from _pair_targets(target.value, value)
    elif name := name_dotted(target):
        yield name, value


def _spread(given: Set[str], assignments: Sequence[tuple[str, ast.expr]]) -> set[str]:
    """Adds what is assigned from the given names, but nothing that may differ in the next run."""
    volatile = {name for name, value in assignments if uses_any(value, _VOLATILE_NAMES)}
    volatile = _add_derived(volatile, assignments)
    return _add_derived(given, assignments) - volatile


def _add_derived(names: Set[str], assignments: Sequence[tuple[str, ast.expr]]) -> set[str]:
    found = set(names)
    while more := {name for name, value in assignments if name not in found and mentions(value, found)}:
        found |= more
    return found
