"""The values that every layer shares. Nothing here does I/O, or starts a thread or an event loop.

To users, `digline.core` is also the home of the checks, which lie in higher layers. So it hands out the names
of `digline.catalog`, and loads them on first use. `__init__.pyi` says the same to type checkers.
"""

from importlib import import_module


def __dir__() -> list[str]:
    catalog = import_module("digline.catalog")
    # pytest may have rewritten the module's asserts, which adds names such as `@py_builtins`.
    return sorted(name for name in vars(catalog) if name[0].isalpha())


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    # Python asks for a submodule's name before it imports it, and that must not load the checks.
    if (name[:1].isupper() or name == "check") and name in __dir__():
        return getattr(import_module("digline.catalog"), name)
    raise AttributeError(f"module 'digline.core' has no attribute {name!r}")
