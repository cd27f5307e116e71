"""The error for a declaration that cannot be used."""

from collections.abc import Iterable
from dataclasses import dataclass, field

RUN_UNREDACTED = "Run without redaction to see the rest."


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing wrong with a declaration. The message names the key, the cause and the fix."""

    message: str
    key: str | None = None
    """The parameter at fault, so that a loader can find its line."""
    item: object = field(default=None, compare=False, repr=False)
    """The case or check at fault, when that parameter is a list of them. If several are, one of them."""
    redacted: str | None = field(default=None, compare=False, repr=False)
    """The message for redacted output, if `message` may quote a case."""


class Refusal(ValueError):
    """A declaration that cannot be used. Shown as it is, never with a traceback."""

    def __init__(self, *problems: Problem | str, subject: str | None = None) -> None:
        self.problems = tuple(Problem(each) if isinstance(each, str) else each for each in problems)
        prefix = f"{subject}: " if subject else ""
        super().__init__("\n".join(prefix + problem.message for problem in self.problems))
        self.redacted = "\n".join(prefix + (each.redacted or each.message) for each in self.problems)


def refuse_any(problems: Iterable[Problem | str], subject: str | None = None) -> None:
    """Raise all the problems together, so that one edit can mend them."""
    if found := list(problems):
        raise Refusal(*found, subject=subject)
