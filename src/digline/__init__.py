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
    _PACKAGES = ("digline.core", "digline.run", "digline.targets")

    def __getattr__(name: str) -> object:
        if name == "__all__":
            names = {"load_cases"}
            for package in _PACKAGES:
                names.update(import_module(package).__all__)
            return sorted(names)
        if name == "load_cases":
            return import_module("digline.load.python_suite").load_cases
        # Tools probe modules for all sorts of names, and that must import nothing.
        if name[:1].isupper() or name == "check":
            for package in _PACKAGES:
                module = import_module(package)
                if name in module.__all__:
                    return getattr(module, name)
        raise AttributeError(f"module 'digline' has no attribute {name!r}")
