"""Decides from a file's text whether it is a suite, without running it.

The plugin calls this in projects that have no suite, so it must import nothing from digline. A broken file
that might be a suite counts as one: loading it gives an error, whereas ignoring it would leave the run
green.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

_OWN_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.comprehension)
_MAX_BYTES = 4 * 2**20
_LONG_STRING_OR_COMMENT = re.compile(r"(\"\"\"|''').*?\1|^[ \t]*#[^\n]*", re.DOTALL | re.MULTILINE)
_TARGET_FUNCTION = re.compile(r"^(?:async )?def target\(\s*case\b", re.MULTILINE)

_KEY = r"(?:^|[{,.])[ \t]*[\"']?(?:%s)[\"']?[ \t]*=[ \t]*"
_TABLE = r"^[ \t]*\[{1,2}[ \t]*[\"']?%s\b"
# Any two of these make a suite, so that a single typo cannot hide one.
_TOML_SIGNS = (
    _TABLE % "suite" + r"|^[ \t]*suite[ \t]*[=.]",
    _TABLE % "assertions" + "|" + _KEY % "assertions",
    _KEY % "tenant",
    _KEY % "cases" + r"[\"'\[][^\n]*\.(?:jsonl?|ndjson|csv|tsv|ya?ml)\b",
    _KEY % "prompt_file" + "|" + _KEY % "type" + r"[\"'](?:http|provider)[\"']",
)


def looks_like_suite(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in {".toml", ".py"} or path.name == "conftest.py":
        return False
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES)
    except OSError:
        return True  # It may be a suite, and loading it will say why it cannot be read.
    text = data.decode(json.detect_encoding(data), "replace").replace("\r", "\n")
    if suffix == ".toml":
        return _is_toml_suite(text)
    return _is_python_suite(text, path.stem)


def _is_toml_suite(text: str) -> bool:
    text = _LONG_STRING_OR_COMMENT.sub("", text)
    signs = [sign for sign in _TOML_SIGNS if re.search(sign, text, re.MULTILINE | re.IGNORECASE)]
    return len(signs) >= 2


def _is_python_suite(text: str, stem: str) -> bool:
    """Whether the module defines `suite` and `target`, or imports digline and seems to try to."""
    # A suite built by a helper need not name digline at all.
    if not ("digline" in text or _TARGET_FUNCTION.search(text)) or "suit" not in text.lower():
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _is_broken_python_suite(text, stem)
    nodes = list(walk_scope(tree))
    names = set(map(get_bound_name, nodes))
    complete = {"suite", "target"} <= names
    if any(map(_is_test, nodes)):
        # A test module may build suites of its own, and is left to pytest.
        return complete and not _is_named_like_tests(stem)
    if complete:
        return True
    misspelt = "target" in names and any(name.lower().startswith("suit") for name in names)
    builds_one = "Suite" in map(get_called_name, nodes)
    return (builds_one or misspelt or "suite" in names) and any(map(_imports_digline, ast.walk(tree)))


def _is_broken_python_suite(text: str, stem: str) -> bool:
    """Guesses with regular expressions, for a file that does not parse."""
    code = _LONG_STRING_OR_COMMENT.sub("", text)
    if _is_named_like_tests(stem) and re.search(r"^(?:async def test|def test|class Test)", code, re.M):
        return False
    declares_one = re.search(r"^suite\b|^\S.*\bSuite\(|^from .* import .*\bsuite\b", code, re.M)
    return bool(declares_one and re.search(r"^[ \t]*\w+[ \t]+digline\b|^(?:def )?target\b", code, re.M))


def walk_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Yields these nodes and those below them, in order, but not what has a scope of its own inside."""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        yield node
        if not isinstance(node, _OWN_SCOPE):
            stack += reversed(list(ast.iter_child_nodes(node)))


def get_bound_name(node: ast.AST) -> str:
    """Returns the variable, function or import that a node binds, or empty text."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return node.name
    if isinstance(node, ast.alias) and node.name != "Suite":
        return node.asname or node.name
    return ""


def get_called_name(node: ast.AST) -> str:
    """Returns the last part of the name that a call is made to, or empty text for any other node."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def _imports_digline(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name.partition(".")[0] == "digline" for alias in node.names)
    return isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "digline"


def _is_test(node: ast.AST) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or node.name.endswith(("Test", "Tests"))
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def _is_named_like_tests(stem: str) -> bool:
    return stem.startswith("test_") or stem.endswith("_test")
