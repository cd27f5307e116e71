"""What passes between the process that runs cases and the one that keeps the record."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from digline.gate.baseline import Reference
from digline.gate.gate import Mode
from digline.gate.rules import Outline
from digline.run.answers import Stored
from digline.run.results import CaseResult


@dataclass(slots=True)
class Plan:
    """A suite, and what the selected items need of it."""

    path: str
    """The suite file, from the root directory."""
    nodeid: str
    outline: Outline
    needs: Mapping[str, tuple[str, ...]]
    """The keys of the checks to run on each case, in running order."""
    mode: Mode
    rows: int
    """How many are selected."""
    whole: bool
    """Every row is selected."""
    width: int
    turns: Mapping[str, int]
    """Of each conversation."""
    sources: Mapping[str, str]
    """From an xdist worker: a digest of each of the suite's files."""
    why_serial: str | None = None
    """Why cases do not overlap, when nobody asked for that, and how to change it."""


@dataclass(slots=True)
class Opening:
    suite: int
    """What to call the suite from now on."""
    reference: Reference
    run_key: str | None = None
    """None when the run will not be stored with its answers."""


@dataclass(slots=True)
class Grant:
    """The right, and the duty, to run one case."""

    case: str
    stored: Stored = field(default_factory=Stored)


@dataclass(slots=True)
class Sighting:
    """Where a case stands. With nothing set, another worker is running it."""

    result: CaseResult | None = None
    grant: Grant | None = None
    stopping: bool = False
    """It will not be run, because `-x` or `--maxfail` has been met."""
