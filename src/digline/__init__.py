"""Regression tests for LLM applications, as a pytest plugin.

The names of `digline.core`, `digline.run` and `digline.targets` are here too. They load on
first use, because pytest imports this package in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from digline.core import *  # noqa: F403
    from digline.run import *  # noqa: F403
    from digline.targets import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if not name.startswith("_") and name not in _SUBMODULES and name != "pytest_plugins":
            for package in ("core", "run", "targets"):
                module = import_module(f"digline.{package}")
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'digline' has no attribute {name!r}")


_SUBMODULES = ("cli", "core", "gate", "load", "plugin", "providers", "report", "run", "store", "targets")
