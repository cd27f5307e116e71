"""Fits a report's sections into the room that a pull request comment has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from digline.core.wording import counted


@dataclass(frozen=True, slots=True)
class Section:
    noun: str
    """What one item is, for saying how many were left out."""
    items: Sequence[str]
    total: int
    """How many there are, counting those that were not written."""
    head: str = ""
    separator: str = "\n"
    tail: str = ""

    def text(self, kept: int) -> str:
        return f"{self.head}{self.separator.join(self.items[:kept])}{self.tail}\n\n" if kept else ""

    def cost(self, index: int) -> int:
        # In bytes, which are never fewer than characters, however a forge counts those.
        added = self.separator + self.items[index] if index else self.text(1)
        return len(added.encode())


def fitted(ranked: Sequence[tuple[int, Section]], room: int) -> str:
    """The sections in their order. The lowest ranks get room first, and equal ranks share it."""
    queue = sorted(
        (rank, index, place) for place, (rank, each) in enumerate(ranked) for index in range(len(each.items))
    )
    kept: Counter[int] = Counter()
    for _, index, place in queue:
        room -= ranked[place][1].cost(index)
        if room < 0:
            break
        kept[place] += 1
    left_out: Counter[str] = Counter()
    for place, (_, section) in enumerate(ranked):
        left_out[section.noun] += section.total - kept[place]
    return "".join(section.text(kept[place]) for place, (_, section) in enumerate(ranked)) + _notice(left_out)


def _notice(left_out: Counter[str]) -> str:
    if not (parts := [counted(number, noun) for noun, number in left_out.items() if number]):
        return ""
    return f"_Left out for length: {', '.join(parts)}. The HTML and JSON reports hold everything._\n"
