"""The gate's answer for one row."""

from dataclasses import dataclass
from typing import Literal

from digline.core.wording import counted, listed
from digline.gate.baseline import Entry
from digline.gate.rules import CheckRule
from digline.run.results import Measure

Outcome = Literal["passed", "failed", "error", "xfail", "skipped"]
Change = Literal["worse", "better", "unchanged", "within_noise", "dip", "new", "not_judged", "skipped"]

WORST_FIRST: tuple[Outcome, ...] = ("error", "failed", "xfail", "passed", "skipped")


@dataclass(frozen=True, slots=True)
class Mover:
    """A case that an aggregate now counts differently: its confusion cells, or its scores."""

    case: str
    before: str
    now: str


@dataclass(slots=True)
class Row:
    case: str | None
    """None for a row under `@run`."""
    name: str
    outcome: Outcome
    change: Change
    why: str = ""
    """The limit crossed, in digline's own words. Like `details`, it never holds a case's data."""
    rule: CheckRule | None = None
    now: Measure | None = None
    before: Entry | None = None
    tolerance: float = 0.0
    details: tuple[str, ...] = ()
    movers: tuple[Mover, ...] = ()
    interval: tuple[float, float] | None = None
    """Where the true change in score is likely to lie, when it was sampled."""
    accepted: bool = False
    """It passes because it is being promoted."""

    @property
    def label(self) -> str:
        return f"{'@run' if self.case is None else self.case}::{self.name}"

    @property
    def is_red(self) -> bool:
        return self.outcome in ("failed", "error")


def worst(rows: list[Row]) -> Row:
    return min(rows, key=lambda row: WORST_FIRST.index(row.outcome))


def not_judged(errored: list[str], cases: int) -> str:
    """Why a row that needs all its cases is an error."""
    return f"{counted(len(errored), 'case')} of {cases:,} could not be judged: {listed(errored, 5)}"


def figure(value: float) -> str:
    """A score or limit, with as many of its six decimals as it needs."""
    whole, _, decimals = f"{value:.6f}".partition(".")
    return f"{whole}.{decimals.rstrip('0').ljust(2, '0')}"


def amount(budget: CheckRule, value: float, digits: int = 3) -> str:
    """What a budget measures, in its own unit, to so many significant digits."""
    rounded = float(f"{value:.{digits}g}")
    if budget.measure == "latency_ms":
        return f"{rounded:,.10g} ms"
    return f"${figure(rounded)}"
