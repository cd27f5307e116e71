"""Lets an xdist worker call the coordinator on the controller, over an execnet channel.

The proxy lives on the worker, and `serve` runs on the controller, on execnet's thread.

A request is `(number, method, arguments)`, with the arguments as JSON. Their types, and the result's, are
read from the method's annotations. A method that returns None is not waited for, so answers and spend stream
to the controller while calls go on. Any other gets the reply `(number, JSON)`. Messages are handled in the
order sent. Both ends run the same digline, so these shapes are not a promise.
"""

import itertools
import threading
import traceback
import typing
from collections.abc import Callable
from functools import cache, partial
from types import GenericAlias, NoneType
from typing import Any

import pytest

from digline.engine.coordinator import Coordinator
from digline.plugin import compat
from digline.plugin.options import read_engine_settings
from digline.store.format import pack, unpack

_COORDINATOR = pytest.StashKey[Coordinator]()


def find_coordinator(config: pytest.Config) -> Coordinator:
    """Returns the session's coordinator. On an xdist worker, a proxy for its methods."""
    if _COORDINATOR not in config.stash:
        if compat.is_xdist_worker(config):
            proxy = _RemoteCoordinator(compat.get_controller_channel(config))
            config.stash[_COORDINATOR] = typing.cast(Coordinator, proxy)
        else:
            config.stash[_COORDINATOR] = Coordinator(read_engine_settings(config), config.rootpath)
    return config.stash[_COORDINATOR]


@cache
def _read_signature(method: str) -> tuple[Any, Any]:
    """Returns the type of a coordinator method's arguments, as one tuple, and the type of its result."""
    hints = typing.get_type_hints(getattr(Coordinator, method))
    result_type = hints.pop("return")
    return GenericAlias(tuple, tuple(hints.values())), result_type


def serve(coordinator: Coordinator, channel: Any, request: tuple[int, str, str]) -> None:
    """Answers one request. This runs on execnet's thread, so nothing here may wait."""
    number, method, arguments = request
    try:
        arguments_type, result_type = _read_signature(method)
        reply = pack(getattr(coordinator, method)(*unpack(arguments, arguments_type)))
    except Exception:
        # A closed channel makes the worker fail; a silent one would make it wait for ever.
        channel.close(traceback.format_exc())
        return
    if result_type is not NoneType:
        channel.send((number, reply))


class _RemoteCoordinator:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._asking = threading.Lock()
        self._numbers = itertools.count()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        _, result_type = _read_signature(method)
        number = next(self._numbers)
        request = (number, method, pack(arguments))
        if result_type is NoneType:
            self._channel.send(request)
            return None
        with self._asking:
            self._channel.send(request)
            answered = None
            # A timeout may have cut an earlier wait short, leaving its reply here.
            while answered != number:
                answered, reply = self._channel.receive()
        return unpack(reply, result_type)
