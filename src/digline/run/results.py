"""What a case came to. Plain data: it crosses processes and is stored as it is.

Nothing changes these once made. They are not frozen only because a run makes them by the
hundred thousand, and a frozen dataclass takes three times as long to build.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from digline.core.verdict import Status
from digline.run.target import Scalar


@dataclass(slots=True)
class ShownCall:
    tool: str | None
    arguments: str | None = None
    status: str | None = None
    result: str | None = None


@dataclass(slots=True)
class Passage:
    id: str | None = None
    text: str | None = None


@dataclass(slots=True)
class Shown:
    """One sample's answer as text for people. None means not reported; `()` means none."""

    text: str | None = None
    tool_calls: tuple[ShownCall, ...] | None = None
    passages: tuple[Passage, ...] | None = None
    finish: str | None = None


@dataclass(slots=True)
class Evidence:
    """A case's text, with secrets and personal data already masked."""

    input: str | None = None
    expected: str | None = None
    answers: tuple[Shown, ...] = ()
    captured: Mapping[str, str] = field(default_factory=dict)
    """What the case printed and logged, under `stdout`, `stderr` and `log`."""

    def answer(self, sample: int) -> Shown:
        """An empty one where the text was withheld or never stored."""
        return self.answers[sample] if sample < len(self.answers) else Shown()


@dataclass(slots=True)
class Measure:
    """One check's verdict on one case, folded over its samples."""

    status: Status
    score: float | None = None
    reason: str = ""
    samples: tuple[float, ...] = ()
    """The judged draws under a folded score, in the order in which they were asked."""
    errored: int = 0
    """Draws that could not be judged."""
    measured: tuple[float, ...] = ()
    """A budget's raw measurement of each draw."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    shown: int = 0
    """The sample that explains the verdict best: an index into `Evidence.answers`."""
    expected_calls: tuple[ShownCall, ...] | None = None
    adaptive: bool = False
    """The number of draws depended on how they looked, so they are no fair baseline."""


@dataclass(slots=True)
class CaseResult:
    case: str
    measures: Mapping[str, Measure]
    """By check key."""
    evidence: Evidence = field(default_factory=Evidence)
    causes: tuple[str, ...] = ()
    """In full, the failures that every call would meet. Rows give only their first words."""
    in_flight: int = 1
    """The most calls that were in flight while the target answered."""
    config: Mapping[str, Scalar] = field(default_factory=dict)
    """What the target said of itself."""
    rates: Mapping[str, Scalar] = field(default_factory=dict)
    replayable: bool = True
    """Every answer could be stored just as it was judged."""

    @property
    def adaptive(self) -> bool:
        return any(measure.adaptive for measure in self.measures.values())


@dataclass(slots=True)
class Bill:
    calls: int = 0
    usd: float = 0.0
    tokens: int = 0
    unpriced: int = 0
    """Calls that reported no cost. They are not known to be free."""
    reused: int = 0

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(
            self.calls + other.calls,
            self.usd + other.usd,
            self.tokens + other.tokens,
            self.unpriced + other.unpriced,
            self.reused + other.reused,
        )


@dataclass(slots=True)
class Spend:
    target: Bill = field(default_factory=Bill)
    judges: Bill = field(default_factory=Bill)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.target + other.target, self.judges + other.judges)

    @property
    def total(self) -> Bill:
        return self.target + self.judges


def unjudged(case: str, keys: tuple[str, ...], reason: str) -> CaseResult:
    """The result of a case that could not be run at all."""
    return CaseResult(case, dict.fromkeys(keys, Measure("error", reason=reason)), replayable=False)


def numbers_only(metadata: Mapping[str, Any], named: Container[str] = ()) -> dict[str, Any]:
    """The metadata that cannot quote anything: numbers, lists of numbers, and the keys named."""

    def is_numeric(value: Any) -> bool:
        return all(
            isinstance(each, int | float) for each in (value if isinstance(value, list | tuple) else [value])
        )

    return {key: value for key, value in metadata.items() if key in named or is_numeric(value)}
