"""One long-lived event loop on its own thread, for `async` targets, judges and checks.

Being private, it cannot be closed by another test, and a client made on it stays usable.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_starting = threading.Lock()


class Overdue(BaseException):
    """A call ran past its deadline. Not an `Exception`, so that a retry loop cannot swallow it."""


@cache
def _loop() -> asyncio.AbstractEventLoop:
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="digline-loop", daemon=True).start()
    return loop


async def _contained(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    # A `SystemExit` that escapes a task would stop the loop for every later call.
    try:
        return await awaitable, None
    except BaseException as error:
        return None, error


def settled(value: Any, timeout: float | None = None) -> Any:
    """The value, awaited first if it is awaitable."""
    if not hasattr(value, "__await__"):
        return value
    import asyncio

    with _starting:
        loop = _loop()
    future = asyncio.run_coroutine_threadsafe(_contained(value), loop)
    try:
        result, error = future.result(timeout)
    except TimeoutError:
        raise Overdue from None
    finally:
        future.cancel()
    if error is not None:
        raise error
    return result
