"""The error for a declaration that cannot be used."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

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
        self.problems = tuple(Problem(given) if isinstance(given, str) else given for given in problems)
        prefix = f"{subject}: " if subject else ""
        messages = []
        redacted = []
        for problem in self.problems:
            messages.append(prefix + problem.message)
            redacted.append(prefix + (problem.redacted or problem.message))
        super().__init__("\n".join(messages))
        self.redacted = "\n".join(redacted)


def refuse_any(problems: Iterable[Problem | str], subject: str | None = None) -> None:
    """Raises all the problems together, if there are any, so that one edit can mend them."""
    problems = list(problems)
    if problems:
        raise Refusal(*problems, subject=subject)


def refuse(declared: object, key: str, message: str) -> NoReturn:
    """Refuses one parameter of an object, under the name of its class."""
    raise Refusal(Problem(message, key), subject=type(declared).__name__)
