"""Collects what is wrong with a suite's files, each problem with its file, line and entry."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from digline.core.errors import Refusal
from digline.core.wording import counted
from digline.run.files import shown

Address = tuple[str | int, ...]
"""The keys and positions that lead to a value from the top of its file."""

MOST_SHOWN = 40
_MOST_ALIKE = 5


@dataclass(frozen=True, slots=True)
class Finding:
    place: "Place"
    message: str

    def __str__(self) -> str:
        place, line = self.place, self.place.line
        where = shown(place.file) + (f":{line}" if line else "")
        heading = _printable(f"{where}: {place.entry}" if place.entry else where)
        return f"{heading}: " + "\n".join(map(_printable, self.message.split("\n")))


@dataclass(frozen=True, slots=True)
class Place:
    """A spot in a file. Places made from one another share their list of findings."""

    file: Path
    lines: Callable[[], Mapping[Address, int]] = dict
    """Called only when a line is wanted, because finding lines costs more than parsing."""
    entry: str = ""
    address: Address = ()
    findings: list[Finding] = field(default_factory=list)

    def at(self, *steps: str | int, entry: str | None = None) -> "Place":
        entry = self.entry if entry is None else entry
        return Place(self.file, self.lines, entry, self.address + steps, self.findings)

    def on_line(self, line: int | None) -> "Place":
        """For where no finer position is known than one line."""
        return replace(self, lines=lambda: {(): line} if line else {}, address=())

    def in_file(self, file: Path) -> "Place":
        return Place(file, findings=self.findings)

    @property
    def line(self) -> int | None:
        """Of the value, else of the nearest thing around it."""
        lines = self.lines()
        around = (self.address[:length] for length in range(len(self.address), -1, -1))
        return next((lines[address] for address in around if address in lines), None)

    def report(self, message: str) -> None:
        self.findings.append(Finding(self, message))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Note a `Refusal` from the block, and go on after it."""
        try:
            yield
        except Refusal as refusal:
            for problem in refusal.problems:
                (self.at(problem.key) if problem.key else self).report(problem.message)

    def refusal(self) -> Refusal:
        """Everything found so far. One slip made in every case must not crowd out the others."""
        seen: dict[str, int] = {}
        kept: list[str] = []
        for finding in self.findings:
            seen[finding.message] = seen.get(finding.message, 0) + 1
            if seen[finding.message] <= _MOST_ALIKE and len(kept) < MOST_SHOWN:
                kept.append(str(finding))
        if left_out := len(self.findings) - len(kept):
            kept.append(f"… and {counted(left_out, 'more problem')}.")
        return Refusal(*kept)


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
