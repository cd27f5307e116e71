"""Imports an SDK on first use, and keeps its clients, which are slow to build and hold the connections."""

import importlib
import os
import threading
from collections.abc import Callable, Hashable
from importlib.util import find_spec
from typing import Any

from digline.core.errors import CallError

_KEPT = 32
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_")

_clients: dict[Hashable, Any] = {}
_building = threading.Lock()


def imported(sdk: str) -> Any:
    try:
        return importlib.import_module(sdk)
    except ImportError as error:
        needed = sdk if find_spec("genai_prices") else f"{sdk} genai-prices"
        state = "is not installed" if error.name == sdk else f"cannot be imported ({error})"
        raise CallError(f"the `{sdk}` library {state}: run `pip install {needed}`.", systemic=True) from None


def shared_client(prefix: str, settings: Hashable, build: Callable[[], Any]) -> Any:
    """One client for these settings and the variables that start with the vendor's prefix.

    A fixture may change a key or a proxy between suites, and an SDK reads them only once.
    """
    prefixes = (prefix, *_NETWORK_VARIABLES)
    variables = tuple(
        (name, os.environ.get(name)) for name in os.environ if name.upper().startswith(prefixes)
    )
    key = (prefix, settings, variables)
    if (client := _clients.get(key)) is not None:
        return client
    with _building:
        if key not in _clients:
            if len(_clients) >= _KEPT:
                del _clients[next(iter(_clients))]
            _clients[key] = build()
        return _clients[key]
