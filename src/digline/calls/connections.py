"""Closes the clients of targets and judges when a suite ends, so that a session's sockets do not pile up.

Clients are tracked for the whole process, since a suite's own function may hide the target that holds one.
Whoever caches a client asks `is_open` before each use, and builds another if it was closed.
"""

import threading
import weakref
from typing import Protocol, TypeVar


class Client(Protocol):
    def close(self) -> None: ...


ClientT = TypeVar("ClientT", bound=Client)

_open: weakref.WeakSet[Client] = weakref.WeakSet()
_lock = threading.Lock()


def track_client(client: ClientT) -> ClientT:
    with _lock:
        _open.add(client)
    return client


def is_open(client: Client | None) -> bool:
    return client in _open


def close_clients() -> None:
    with _lock:
        clients = list(_open)
        _open.clear()
    for client in clients:
        client.close()
