"""How a check reaches outside itself: to ask a judge, to await, or to do things side by side.

Called directly, a check does these in the plainest way. During a run, the engine puts its own
`Ambient` in place, which adds the limits, the timeout, the bill and the reuse of stored replies.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from digline.core.loop import settled

T = TypeVar("T")


class Ambient:
    __slots__ = ()

    def consult(self, judge: Callable[[str], Any], prompt: str) -> Any:
        """A judge's reply. Raises whatever the judge raised."""
        return settled(judge(prompt))

    def settle(self, value: Any) -> Any:
        """The value, awaited first if it is awaitable."""
        return settled(value)

    def spread(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """The results of independent jobs, in their order."""
        return [job() for job in jobs]


_DIRECT = Ambient()
AMBIENT: ContextVar[Ambient] = ContextVar("digline_ambient", default=_DIRECT)
