"""Closes the clients of targets and judges when a suite ends, so that a session's sockets do not pile up.

Clients are tracked for the whole process, since a suite's own function may hide the target that holds one.
A `ClientCache` builds a client again if it is needed after it was closed.
"""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Protocol


class Client(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakSet[Client] = weakref.WeakSet()
_lock = threading.Lock()


class ClientCache:
    """Holds at most `size` clients by their settings, and drops the oldest first. Threads may share it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._clients: dict[Hashable, Client] = {}
        self._building = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], Client]) -> Any:
        """Returns the open client for this key, or builds one."""
        if (client := self._clients.get(key)) in _open:
            return client
        with self._building:
            if self._clients.get(key) not in _open:
                if len(self._clients) >= self._size:
                    del self._clients[next(iter(self._clients))]
                client = build()
                with _lock:
                    _open.add(client)
                self._clients[key] = client
            return self._clients[key]


def close_clients() -> None:
    with _lock:
        clients = list(_open)
        _open.clear()
    for client in clients:
        client.close()
