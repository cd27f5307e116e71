"""Calls the keeper's methods from an xdist worker, as JSON over an execnet channel."""

import itertools
import json
import threading
import traceback
import types
import typing
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from digline.plugin.keeper import Keeper
from digline.run.plain import reader, to_json


@cache
def _signature(method: str) -> tuple[list[Any], Any]:
    hints = typing.get_type_hints(getattr(Keeper, method))
    returns = hints.pop("return")
    return list(hints.values()), returns


def serve(keeper: Keeper, channel: Any, message: str) -> None:
    """Answer one message. This runs on execnet's thread, so nothing here may wait."""
    number, method, arguments = json.loads(message)
    parameters, returns = _signature(method)
    try:
        values = [reader(hint)(argument) for hint, argument in zip(parameters, arguments, strict=True)]
        reply = to_json({"value": getattr(keeper, method)(*values)})
    except Exception:
        # A closed channel makes the worker fail; a silent one would make it wait for ever.
        channel.close(traceback.format_exc())
        return
    if returns is not types.NoneType:
        channel.send((number, reply))


class _Remote:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._asking = threading.Lock()
        self._numbers = itertools.count()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        _, returns = _signature(method)
        number = next(self._numbers)
        message = to_json([number, method, arguments])
        if returns is types.NoneType:
            self._channel.send(message)
            return None
        with self._asking:
            self._channel.send(message)
            answered = None
            # A timeout may have cut an earlier wait short, leaving its reply here.
            while answered != number:
                answered, reply = self._channel.receive()
        return reader(returns)(json.loads(reply)["value"])


def remote_keeper(channel: Any) -> Keeper:
    return typing.cast(Keeper, _Remote(channel))
