"""Collects the problems in a suite's files, each with its file and line.

Readers are passed a `Location` beside each value. They report a problem there and carry on, so that the
user sees every problem at once. All locations derived from one another append to the same list, which the
loader raises as one `Refusal` at the end. A reader that has reported a problem returns None, or
`UNREADABLE` where None is a valid value.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from typing import Final

from digline._util.files import format_path
from digline.core.errors import RUN_UNREDACTED, Problem, Refusal
from digline.core.wording import pluralize

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value from the top of its file."""

UNREADABLE: Final = object()
"""Replaces a value whose problem has already been reported, so that it is not reported again."""

_MAX_SHOWN = 40
_MAX_SAME_MESSAGE = 5


@dataclass(frozen=True, slots=True)
class Location:
    """A position in a file, at which problems can be reported."""

    file: Path
    lines: Callable[[], Mapping[KeyPath, int]] = dict
    """Returns the line of each key path. Called only on demand, because it costs more than parsing."""
    label: str = ""
    """Names the enclosing table or case in a message, such as `[[assertions]] #2`."""
    key_path: KeyPath = ()
    problems: list["LocatedProblem"] = field(default_factory=list)

    def at(self, *steps: str | int, label: str | None = None) -> "Location":
        """Returns the location of a value nested in this one, with a new label if one is given."""
        if label is None:
            label = self.label
        return Location(self.file, self.lines, label, self.key_path + steps, self.problems)

    def on_line(self, line: int | None) -> "Location":
        """Returns a location fixed to one line, which the values nested in it share."""
        lines: dict[KeyPath, int] = {(): line} if line else {}
        return Location(self.file, lambda: lines, self.label, (), self.problems)

    def in_file(self, file: Path) -> "Location":
        return Location(file, problems=self.problems)

    @property
    def line(self) -> int | None:
        """The line of the value, or else of the nearest table or list that holds it."""
        lines = self.lines()
        key_path = self.key_path
        while key_path and key_path not in lines:
            key_path = key_path[:-1]
        return lines.get(key_path)

    def report(self, message: str, redacted: str | None = None) -> None:
        """Records a problem here. `redacted` is the message without the values that it quotes."""
        self.problems.append(LocatedProblem(self, message, redacted))

    @contextmanager
    def catch_refusal(self) -> Iterator[None]:
        """Catches a `Refusal` from the block, and reports each of its problems at the key that it names."""
        try:
            yield
        except Refusal as refusal:
            for problem in refusal.problems:
                location = self.at(problem.key) if problem.key else self
                location.report(problem.message, problem.redacted)

    def to_refusal(self) -> Refusal:
        """Returns the problems so far. Repeats are capped, so that they cannot crowd out the rest."""
        seen: Counter[str] = Counter()
        kept: list[Problem | str] = []
        for problem in self.problems:
            seen[problem.message] += 1
            if seen[problem.message] <= _MAX_SAME_MESSAGE and len(kept) < _MAX_SHOWN:
                kept.append(Problem(str(problem), redacted=self._redact(problem)))
        if left_out := len(self.problems) - len(kept):
            kept.append(f"… and {pluralize(left_out, 'more problem')}.")
        return Refusal(*kept)

    def _redact(self, problem: "LocatedProblem") -> str:
        if problem.redacted:
            return str(replace(problem, message=problem.redacted))
        if problem.location.file == self.file:
            return str(problem)
        # Any message about a cases file may quote it, so only a wording that is known to be safe is kept.
        return str(replace(problem, message=f"this cannot be used. {RUN_UNREDACTED}"))


@dataclass(frozen=True, slots=True)
class LocatedProblem:
    """A problem that prints as `file:line: label: message`."""

    location: Location
    message: str
    redacted: str | None = None

    def __str__(self) -> str:
        heading = format_path(self.location.file)
        if line := self.location.line:
            heading += f":{line}"
        if self.location.label:
            heading += f": {self.location.label}"
        message = "\n".join(map(_escape_unprintable, self.message.split("\n")))
        return f"{_escape_unprintable(heading)}: {message}"


def _escape_unprintable(text: str) -> str:
    for character in filterfalse(str.isprintable, set(text)):
        text = text.replace(character, ascii(character)[1:-1])
    return text
