"""Makes the class that pytest, other plugins and IDEs take for a case's test class.

Plugins name a test's files after its class, so each case has its own. VS Code places a class on the line
that `inspect.getsourcelines` gives, which before Python 3.13 is found by searching its module's source for a
`class` statement. A suite has no such statement, so the class belongs to a module whose source is just one,
on the case's line.
"""

import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class _LineLoader:
    """Loads a module that has a `class` statement on the given line."""

    line: int

    def get_source(self, name: str) -> str:
        return "\n" * (self.line - 1) + "class Case: ...\n"


def make_case_class(name: str, line: int) -> type:
    """A class takes over a kilobyte, so call this only when something asks for it."""
    module = f"_digline_line_{line}"
    if module not in sys.modules:
        loader: Any = _LineLoader(line)
        sys.modules[module] = ModuleType(module)
        vars(sys.modules[module]).update(
            __file__=module, __loader__=loader, __spec__=ModuleSpec(module, loader)
        )
    return type(name, (), {"__module__": module, "__qualname__": "Case", "__firstlineno__": line})
