"""Digests the user's code behind each check, so that `@run::baseline` notices when it changes.

A check's identity leaves out the helpers and constants that it reads, the methods of a custom class and a
judge's code. This digest covers them. It must be the same on every machine and Python, and no secret may
feed it, so only syntax goes in. The live objects serve only to find where to start:

1. The roots of a check are the definitions of its functions and classes. For a closure, an instance or a
   `partial`, they are also what made it: the statements that bind it to a name in the suite file, or else the
   calls of its factory or class. Where it is unclear which call that was, all of them count.
2. From the roots, every name that is read is followed through the user's files. One kind is left out: prose
   that `target` leads to, outside the suite file and the roots' files. That is the prompt under test, which a
   check may read to see that it has not leaked. The digest is then marked as partial.

The check's own limits are taken out of its roots, since they are compared by value.
"""

import ast
import copy
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

from digline._util.files import is_users_file
from digline._util.reads import Lines, Names, index_users_modules
from digline.checks.custom import FunctionCheck
from digline.checks.function_digest import Function, pick_source
from digline.checks.identity import has_only_plain_values, read_parameters
from digline.checks.pii import PiiPattern
from digline.checks.wrappers import list_leaves
from digline.core.base import AssertionBase
from digline.core.digest import digest
from digline.load.detect import get_called_name
from digline.load.imports import find_imports
from digline.load.project_code import Code, Name, ProjectCode
from digline.load.python_lines import find_check_expressions
from digline.load.scopes import Comprehension, find_variables, list_reads, name_dotted, pair_defaults
from digline.run.suite import CODE_DIGEST_PREFIX, PARTIAL_CODE_SUFFIX, Suite

_LIMITS = frozenset({"name", "threshold", "tolerance", "accepts"})
_MOST_WRAPPERS = 20


def digest_check_code(
    project: ProjectCode, module: ModuleType, suite: Suite
) -> tuple[dict[int, str], Mapping[str, Lines], Mapping[str, Names]]:
    """Returns a digest for each check that runs the user's code, and for such a simulator, by its `id`.

    With them come the lines and the names that each covers. The suite's folder must be importable.
    """
    checks = [*suite.assertions, suite.simulator]
    for case in suite.cases:
        checks += case.assertions
    return _digest_all(_RootFinder(project, module, ["suite"], suite), checks, ["target"])


def digest_test_code(
    path: Path, module: ModuleType, names: Sequence[str], checks: Sequence[AssertionBase]
) -> dict[int, str]:
    """Does the same for an ordinary test. The `names` of the test and its fixtures are suite and target."""
    return _digest_all(_RootFinder(ProjectCode(path), module, names, None), checks, names)[0]


def _digest_all(
    finder: "_RootFinder", checks: Sequence[object], calling: Sequence[str]
) -> tuple[dict[int, str], Mapping[str, Lines], Mapping[str, Names]]:
    """`calling` are the suite file's names that call the application."""
    project = finder.project
    distinct = {id(check): check for check in checks}
    # All must be found first, since the search for the application stops at their definitions.
    roots = {key: frozenset(finder.find(check)) for key, check in distinct.items()}

    @cache
    def find_application() -> set[Name]:
        """A check that the target uses stays a check, with its helpers."""

        def enters(name: Name) -> bool:
            is_suite = name == Name(project.suite_file, "suite")
            return not is_suite and finder.defining.isdisjoint(project.list_statements(name))

        return project.follow(project.resolve_in_suite(calling), enters)

    dump = cache(project.dump)
    lines: defaultdict[str, defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    names: defaultdict[str, dict[tuple[Path, str], ModuleType | None]] = defaultdict(dict)

    @cache  # Thousands of cases may each have a check from one factory.
    def digest_roots(own: frozenset[tuple[Code, type]]) -> str:
        digests: set[str] = set()
        reads: set[Name] = set()
        skipped: set[Code] = set()
        own_files = {project.suite_file}
        for root, cls in own:
            skipped.add(root)
            own_files.add(root.file)
            dump(root)  # It blanks credentials, which are told by position, before any limit is taken out.
            bare = Code(root.file, _strip_limits(root.node, cls))
            digests.add(digest(project.dump(bare)))
            local = set[str]().union(*map(find_variables, root.list_enclosing()[1:]))
            reads |= project.find_reads(bare, local)
            if isinstance(root.node, ast.ClassDef):  # It may be changed after its definition.
                reads |= project.resolve(root.file, root.node.name)
        prompts: set[Name] = set()

        def enters(name: Name) -> bool:
            if name.file not in own_files and _is_prose(project, name) and name in find_application():
                prompts.add(name)
            return name not in prompts

        covered = list(skipped)
        reached = project.follow(reads, enters, skipped)
        for name in reached:
            if statements := [code for code in project.list_statements(name) if code not in skipped]:
                digests.add(digest([name.text, list(map(dump, statements))]))
                covered += statements
        found = CODE_DIGEST_PREFIX + digest(digests) + (PARTIAL_CODE_SUFFIX if prompts else "")
        for code in covered:
            lines[found][str(code.file.path)].update(_list_lines(code.node))
        for file, text in reached:
            names[found][file.path, text] = finder.modules.get(file.path)
        return found

    return {key: digest_roots(own) for key, own in roots.items() if own}, lines, names


def _list_lines(node: ast.AST) -> range:
    """Goes by its parts too: a decorator stands above its definition, and a comprehension has no line."""
    parts: list[Any] = [part for part in ast.walk(node) if hasattr(part, "lineno")]
    return range(min(part.lineno for part in parts), max(part.end_lineno for part in parts) + 1)


class _RootFinder:
    """Finds the syntax of live objects. `declaring` are the suite file's names that make the checks."""

    def __init__(
        self, project: ProjectCode, module: ModuleType, declaring: Sequence[str], suite: Suite | None
    ) -> None:
        self.project = project
        self.defining: set[Code] = set()
        """The module-level statements that hold the definition of any check so far."""
        self._declaring = declaring
        self._suite = suite
        self._module = module
        self._names_by_id: dict[int, list[str]] = {}
        for name, value in vars(module).items():
            self._names_by_id.setdefault(id(value), []).append(name)
        self._find_classes = cache(self._search_classes)
        self._list_feeding = cache(_list_feeding)

    @cached_property
    def modules(self) -> dict[Path, ModuleType]:
        """The user's, by file. A suite's siblings leave `sys.modules` once it is loaded."""
        return {**index_users_modules(), self.project.suite_file.path: self._module}

    def find(self, check: object) -> Iterator[tuple[Code, type]]:
        """Yields the roots of a check or a simulator, each with the class whose limits it may set."""
        if not isinstance(check, AssertionBase):
            layers = list(_list_layers(check))
            if roots := self._find_all_definitions(layers):
                yield from product(roots | self._find_making(layers, check, check), [object])
            return
        for leaf in list_leaves(check):
            for part in _list_callables(leaf):
                layers = list(_list_layers(part))
                roots = self._find_all_definitions(layers)
                self.defining.update(Code(code.file, code.list_enclosing()[-1]) for code in roots)
                is_the_check = part is leaf or isinstance(leaf, FunctionCheck)
                # The check's identity already holds plain values, wherever they came from.
                if roots and not (is_the_check and has_only_plain_values(leaf)):
                    roots |= self._find_making(layers, leaf, check)
                yield from product(roots, [type(leaf)])

    def _find_all_definitions(self, layers: Sequence[object]) -> set[Code]:
        return set[Code]().union(*map(self._find_definitions, layers))

    def _find_definitions(self, value: object) -> list[Code]:
        """Returns the syntax of a function, or of a class and its bases, as far as those are the user's."""
        if not isinstance(value, FunctionType):
            return self._find_classes(value if isinstance(value, type) else type(value))
        if is_users_file(value.__code__.co_filename):
            file = self.project.open(value.__code__.co_filename)
            if node := pick_source(file.functions(), value.__code__):
                return [Code(file, node)]
        return []

    def _search_classes(self, cls: type) -> list[Code]:
        definitions = []
        for base in cls.__mro__:
            path = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
            if is_users_file(path):
                file = self.project.open(path)
                for node in file.parents:
                    if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                        definitions.append(Code(file, node))
        return definitions

    def _find_making(self, layers: Sequence[object], leaf: object, check: object) -> set[Code]:
        """Returns the code that made these objects, each of which wraps the next."""
        waiting: list[Code] = []
        bound: list[Code] = []
        for layer in layers:
            definitions = self._find_definitions(layer)
            is_definition = isinstance(layer, FunctionType | type)
            if is_definition and all(code.node in code.file.tree.body for code in definitions):
                continue
            names = self._names_by_id.get(id(layer), [])
            if not names and isinstance(leaf, FunctionCheck):
                names = self._names_by_id.get(id(leaf), [])
            for name in self.project.resolve_in_suite(names):
                bound += self.project.list_statements(name)
            if bound:
                break
            waiting += definitions
            if isinstance(layer, partial):
                waiting += self._list_calls(getattr(layer.func, "__name__", ""), check)
            elif definitions and not is_definition:
                waiting += self._list_calls(type(layer).__name__, check)
        making: set[Code] = set()
        for code in waiting:
            if code not in making:
                making.add(code)
                for source, called in self._list_feeding(code):
                    waiting.append(source)
                    if called:
                        waiting += self._list_calls(called, check)
        return making.union(bound)

    def _list_calls(self, name: str, check: object) -> list[Code]:
        """Returns the calls of a factory or a class, but not those that plainly belong to other checks."""
        return self._calls.get((name, id(check)), []) + self._calls.get((name, None), [])

    @cached_property
    def _calls(self) -> dict[tuple[str, int | None], list[Code]]:
        """The calls that go into `suite`, by the name called and the `id` of their check, if it is known."""
        project = self.project
        declared = find_check_expressions(project.suite_file.tree, self._suite) if self._suite else {}
        names = project.follow(project.resolve_in_suite(self._declaring), lambda name: True)
        calls: dict[tuple[str, int | None], list[Code]] = {}
        for file, statement in set[Code]().union(*map(project.list_statements, names)):
            for node in ast.walk(statement):
                call = Code(file, node)
                for called in self._find_called_names(call):
                    for owner in _list_owners(call, declared):
                        calls.setdefault((called, owner), []).append(_extend_to_methods(call))
        return calls

    def _find_called_names(self, code: Code) -> set[str]:
        """Returns every name under which a call, or a definition with decorators, may call something."""
        called = [getattr(node, "func", node) for node in getattr(code.node, "decorator_list", ())]
        if isinstance(code.node, ast.Call):
            called = [code.node.func]
            if get_called_name(code.node) in ("partial", "map"):
                called = code.node.args[:1]
        names = {function.attr for function in called if isinstance(function, ast.Attribute)}
        for dotted in filter(None, map(name_dotted, called)):
            names.update(dotted.split("."), (name.text for name in self.project.resolve(code.file, dotted)))
        return names


def _list_owners(call: Code, declared: Mapping[ast.AST, Sequence[object]]) -> Sequence[int | None]:
    """Returns the `id` of each check that a call may be part of, or only None if it could be any."""
    for node in call.list_enclosing():
        if node in declared:
            return list(map(id, declared[node]))
    return [None]


def _list_feeding(code: Code) -> list[tuple[Code, str]]:
    """Returns the loops and functions around some code that give it values, and what each is called by."""
    reads = {dotted.partition(".")[0] for dotted in list_reads(code.node)}
    feeding = []
    for scope in code.list_enclosing()[1:]:
        if not isinstance(scope, Comprehension | Function):
            continue
        if reads.isdisjoint([*find_variables(scope), *find_imports(ast.walk(scope))]):
            continue
        match scope, code.file.parents[scope]:
            case ast.Lambda(), ast.Assign(targets=[ast.Name(id=name)]):
                feeding.append((Code(code.file, scope), name))
            case _:
                for source in getattr(scope, "generators", [scope]):
                    feeding.append((Code(code.file, source), getattr(source, "name", "")))
    return feeding


def _extend_to_methods(call: Code) -> Code:
    """Returns a call together with the methods that are called on its result: `Judge().at_most(3)`."""
    node, *parents = call.list_enclosing()
    for parent in parents:
        if not (isinstance(parent, ast.Attribute) or getattr(parent, "func", None) is node):
            break
        node = parent
    return Code(call.file, node)


def _is_prose(project: ProjectCode, name: Name) -> bool:
    """Tells whether a name is only assigned a text of several words, perhaps dedented or stripped."""
    match project.list_statements(name):
        case [Code(node=ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value))]:
            while isinstance(value, ast.Call) and get_called_name(value) in ("dedent", "cleandoc", "strip"):
                value = value.args[0] if value.args else getattr(value.func, "value", value.func)
            for part in value.values if isinstance(value, ast.JoinedStr) else [value]:
                if isinstance(part, ast.Constant) and len(str(part.value).split()) > 1:
                    return isinstance(part.value, str)
    return False


def _list_callables(check: AssertionBase) -> Iterator[object]:
    """Yields the check, and what it was given to call: a function, a judge or a scorer."""
    yield check
    for value in read_parameters(check).values():
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, PiiPattern):
                yield from (item, item.verify)
            elif callable(item):
                yield item


def _list_layers(value: object) -> Iterator[object]:
    """Yields a callable, and then each that it wraps."""
    for _ in range(_MOST_WRAPPERS):
        if value is None:
            return
        yield value
        if isinstance(value, partial):
            value = value.func
        elif isinstance(value, MethodType):
            yield value.__func__
            value = value.__self__
        else:
            value = inspect.getattr_static(value, "__wrapped__", None)


def _strip_limits(root: ast.AST, cls: type) -> ast.AST:
    """Returns a copy of a root without its own name, and without the limits of a check of this class."""
    nothing = ast.Expr(ast.Constant(None))  # It is left out of a dump, as a docstring is.
    root = copy.deepcopy(root, {id(limit): nothing for limit in _list_limits(root, cls)})
    if isinstance(root, ast.FunctionDef | ast.AsyncFunctionDef):
        root.name = ""
    return root


def _list_limits(root: ast.AST, cls: type) -> Iterator[ast.AST]:
    """Yields the arguments, defaults and assignments that set a limit."""
    named: list[tuple[str | None, ast.AST]] = []
    classes = {base.__name__ for base in cls.__mro__}
    for node in ast.walk(root):
        if isinstance(node, ast.ClassDef) and node.name in classes:
            yield from filter(_sets_limits, node.body)
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                    yield from filter(_sets_limits, method.body)
                    named += pair_defaults(method).items()
        elif isinstance(node, ast.Call) and get_called_name(node) in ("check", cls.__name__):
            named += [(keyword.arg, keyword) for keyword in node.keywords]
            is_unpacked = any(isinstance(argument, ast.Starred) for argument in node.args)
            if get_called_name(node) == cls.__name__ and not is_unpacked:
                named += zip(inspect.signature(cls).parameters, node.args, strict=False)
    for name, node in named:
        if name in _LIMITS:
            yield node


def _sets_limits(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            names = map(name_dotted, getattr(target, "elts", [target]))
            return all(name.rpartition(".")[2].lstrip("_") in _LIMITS for name in names)
    return False
