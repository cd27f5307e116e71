"""Describes what a judge's code does not show: its server, and the values of its variables.

A `conftest.py`, a fixture or an option may set any module-level name that a judge reads, so the live values
count. They are described alike on every machine, and without credentials. Of a library's object, only the
class and the server are known.
"""

import inspect
import os
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, SimpleNamespace
from urllib.parse import urlsplit

from digline._util.files import is_users_class, is_users_file
from digline._util.reads import Lines
from digline._util.secrets import hide_keys, scrub
from digline.core.digest import digest
from digline.core.judges import coordinate_of


class NotReusable(Exception):
    """What produces a judge's replies cannot all be known. The message goes on from "because"."""


def find_server(caller: object) -> str | None:
    """Returns where a provider's judge or an SDK's client sends requests now, unless that is its default."""
    url = None
    if coordinate_of(caller) and callable(endpoint := getattr(caller, "endpoint", None)):
        url, caller = endpoint(), getattr(caller, "client", None)
    url = (
        url
        or getattr(caller, "base_url", None)
        or getattr(getattr(caller, "meta", None), "endpoint_url", None)
    )
    if not url:
        return None
    parts = urlsplit(str(url))
    # The system chooses a loopback server's port anew in each run.
    is_loopback = parts.hostname in ("localhost", "::1") or str(parts.hostname).startswith("127.")
    host = parts.hostname if is_loopback else parts.netloc.rpartition("@")[2]
    return scrub(f"{host}{parts.path.rstrip('/')}")


def digest_values(values: Iterable[tuple[str, object]], lines: Lines, root: Path) -> str:
    """Digests values, each after its name. `lines` are the code that is digested already."""

    def describe(name: str, value: object, around: tuple[int, ...] = ()) -> object:
        if id(value) in around or hide_keys(name, "") is None:
            return None
        if isinstance(value, str | bytes | PurePath):
            text = hide_keys(name, os.fsdecode(value).replace(str(root), ""))
            return text and scrub(text.replace(os.sep, "/"))
        if isinstance(value, int | float | None):
            return repr(value)
        if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
            covered = lines.get(os.path.realpath(value.__code__.co_filename), ())
            if value.__code__.co_firstlineno not in covered:
                raise NotReusable(f"its `{name}` is replaced by a function from elsewhere")
        inner = [describe(*part, (*around, id(value))) for part in _list_parts(name, value)]
        if isinstance(value, set | frozenset):
            inner.sort(key=repr)
        named = value if isinstance(value, type | FunctionType) else type(value)
        return [named.__name__, inner]

    return digest(sorted(digest([name, describe(name, value)]) for name, value in values))


def _list_parts(name: str, value: object) -> list[tuple[str, object]]:
    """Returns what a value holds, each part with the nearest name, which may show it to be a credential."""
    if isinstance(value, list | tuple | set | frozenset):
        return [(name, item) for item in value]
    if isinstance(value, dict):
        return [(name, list(value)), *((str(key), item) for key, item in value.items())]
    if isinstance(value, partial):
        return [(name, [value.func, value.args, value.keywords])]
    if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
        return list(inspect.getclosurevars(value).nonlocals.items())
    if isinstance(value, MethodType):
        return [(name, [value.__func__, value.__self__])]
    if isinstance(value, type):
        public = [(key, item) for key, item in vars(value).items() if not key.startswith("_")]
        return public if is_users_class(value) else []
    if isinstance(value, SimpleNamespace | Namespace) or is_users_class(type(value)):
        keys = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        return [(key, getattr(value, key, None)) for key in keys]
    if hasattr(type(value), "base_url"):
        return [("server", find_server(value))]
    return []
