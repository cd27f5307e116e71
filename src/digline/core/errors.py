"""The two ways things go wrong: a declaration is refused, or a call fails."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from digline.core.values import Usage


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing wrong with a declaration. The message names the key, the cause and the fix."""

    message: str
    key: str | None = None
    """The parameter at fault, so that a loader can find its line."""
    item: object = field(default=None, compare=False, repr=False)
    """The case or check at fault, when that parameter is a list of them. If several are, one of them."""


class Refusal(ValueError):
    """A declaration that cannot be used. Shown as it is, never with a traceback."""

    def __init__(self, *problems: Problem | str, subject: str | None = None) -> None:
        self.problems = tuple(Problem(each) if isinstance(each, str) else each for each in problems)
        prefix = f"{subject}: " if subject else ""
        super().__init__("\n".join(prefix + problem.message for problem in self.problems))


def refuse_any(problems: Iterable[Problem | str], subject: str | None = None) -> None:
    """Raise all the problems together, so that one edit can mend them."""
    if found := list(problems):
        raise Refusal(*found, subject=subject)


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


def explain(error: BaseException) -> str:
    """An exception as a reason. Ours are already sentences; others need their type."""
    if isinstance(error, CallError | Refusal):
        return str(error)
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
