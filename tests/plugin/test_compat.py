import ast
from pathlib import Path

import digline.plugin

UNDOCUMENTED = {"gateway", "workerinput", "wasxfail", "reprcrash", "rewrite_hook", "shouldfail", "shouldstop"}


def is_private(node):
    """Our own private attributes are only ever reached through `self`."""
    foreign = ast.unparse(node.value) != "self" and node.attr != "_replace" and not node.attr.endswith("__")
    return node.attr in UNDOCUMENTED or (foreign and node.attr.startswith("_"))


def test_only_compat_touches_private_names():
    found = {
        path.name
        for path in Path(digline.plugin.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and is_private(node)
    }
    assert found == {"compat.py"}
