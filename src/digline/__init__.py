"""Regression tests for LLM applications, as a pytest plugin.

The names of `digline.core`, `digline.run` and `digline.targets` are here too, with `load_cases`. They
load on first use, because pytest imports this package in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from digline.core import *  # noqa: F403
    from digline.load.python_suite import load_cases as load_cases
    from digline.run import *  # noqa: F403
    from digline.targets import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        modules = (import_module(f"digline.{package}") for package in ("core", "run", "targets"))
        if name == "__all__":
            return sorted({"load_cases", *(each for module in modules for each in module.__all__)})
        if name == "load_cases":
            return import_module("digline.load.python_suite").load_cases
        # Tools probe modules for all sorts of names, and that must import nothing.
        if name[:1].isupper() or name == "check":
            for module in modules:
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'digline' has no attribute {name!r}")
