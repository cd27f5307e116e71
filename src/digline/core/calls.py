"""How a call to a target or a judge fails, and how an exception becomes the reason on a row."""

from digline.core.errors import Refusal
from digline.core.values import Usage


class CallError(Exception):
    """A target or judge gave no usable reply. Shown as it is, never with a traceback.

    `systemic` means that every other call would fail alike (nothing listening, a bad key), so
    the run stops calling after a few. A failed call may still have been billed: hence the cost.
    """

    def __init__(
        self,
        message: str,
        *,
        systemic: bool = False,
        cost_usd: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.systemic = systemic
        self.cost_usd = cost_usd
        self.usage = usage


class SpendLimitReached(CallError):
    """The call was not made, because the run has reached a limit on its cost or its calls."""


def explain(error: BaseException) -> str:
    """Returns an exception as a reason. Ours are already sentences; others need their type."""
    if isinstance(error, CallError | Refusal):
        return str(error)
    try:
        text = str(error)
    except Exception:  # The user's exception may have a broken `__str__`.
        text = ""
    if not text:
        return type(error).__name__
    return f"{type(error).__name__}: {text}"
