"""The pool under `concurrency = "auto"`: it asks the coordinator for each call's slot."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from digline.engine.auto_limit import MOST_CALLS
from digline.engine.coordinator import Coordinator
from digline.engine.endpoints import Endpoint, Slot
from digline.engine.pool import CaseCancelled, Pool
from digline.engine.settings import DEFAULT_CONCURRENCY

_STOP_CHECK_SECONDS = 0.1


class _Queue:
    """Lets one waiting thread at a time ask whether it may go on."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._turn = threading.Lock()
        self.changed = threading.Event()

    def wait(self, ask: Callable[[], float]) -> None:
        """Returns once `ask` gives 0. It otherwise gives the seconds to wait. Raises `CaseCancelled`."""
        with self._turn:
            while not self._stop.is_set():
                self.changed.clear()
                if not (seconds := ask()):
                    return
                self.changed.wait(min(seconds, _STOP_CHECK_SECONDS))
        raise CaseCancelled


class AutoPool(Pool):
    def __init__(self, coordinator: Coordinator, worker: str, index: int) -> None:
        super().__init__(MOST_CALLS)
        self._coordinator, self._worker, self._index = coordinator, worker, index
        self._queues: dict[Endpoint, _Queue] = {}
        self._limits: dict[Endpoint, int] = {}
        """As last heard."""
        self._case_queue = _Queue(self.stop)
        self._cases: set[int] = set()
        """The threads that are running one."""

    @contextmanager
    def hold_case(self) -> Iterator[None]:
        """Waits until there are no more cases than slots. One more then waits, which shows the demand."""

        def ask() -> float:
            if len(self._cases) > max(DEFAULT_CONCURRENCY, sum(list(self._limits.values()))):
                return math.inf
            self._cases.add(threading.get_ident())
            return 0

        self._case_queue.wait(ask)
        try:
            yield
        finally:
            self._cases.remove(threading.get_ident())
            self._case_queue.changed.set()

    @contextmanager
    def hold_slot(self, endpoint: Endpoint) -> Iterator[Slot]:
        queue = self._queues.get(endpoint) or self._queues.setdefault(endpoint, _Queue(self.stop))
        slot = Slot()

        def ask() -> float:
            nonlocal slot
            slot = self._coordinator.take_slot(self._worker, self._index, endpoint)
            if self._limits.get(endpoint) != slot.limit:
                self._limits[endpoint] = slot.limit
                self._case_queue.changed.set()
            return slot.wait

        queue.wait(ask)
        try:
            with super().hold_slot(endpoint):
                yield slot
        finally:
            self._coordinator.give_back_slot(endpoint, slot)
            queue.changed.set()
