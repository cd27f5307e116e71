"""A row is the gate's answer for one check on one case, or for one aggregate: one pytest item."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from digline.core.wording import join_names
from digline.gate.aggregate_scores import ClassTable
from digline.gate.baseline import BaselineEntry
from digline.gate.spec import BASELINE_ROW, CheckSpec
from digline.run.case import RUN
from digline.run.results import CheckResult

Outcome = Literal["passed", "failed", "error", "xfail", "skipped"]
Change = Literal["worse", "better", "unchanged", "within_noise", "dip", "new", "not_judged", "skipped"]
ReasonCode = Literal[
    "suspended", "undeclared_baseline", "other_approved_answer", "lost_to_approved_answer", "edited_check"
]

WORST_FIRST: tuple[Outcome, ...] = ("error", "failed", "xfail", "passed", "skipped")


@dataclass(frozen=True, slots=True)
class MovedCase:
    """A case that an aggregate now counts differently. `before` and `now` are confusion cells or scores."""

    case: str
    before: str
    now: str


@dataclass(slots=True)
class Row:
    case: str
    """A case's id, or `RUN`."""
    name: str
    outcome: Outcome
    """What pytest reports."""
    change: Change
    """How the score moved since the baseline."""
    why: str = ""
    """The limit crossed, in digline's own words. Like `details`, it never holds a case's data."""
    code: ReasonCode | None = None
    """Names the reason, where other code must tell it from the rest. Nothing compares `why`."""
    check: CheckSpec | None = None
    now: CheckResult | None = None
    before: BaselineEntry | None = None
    tolerance: float = 0.0
    details: tuple[str, ...] = ()
    moved_cases: tuple[MovedCase, ...] = ()
    class_table: ClassTable | None = None
    """Of a `Classification`. Its names are cases' `expected` and answers, so redaction withholds it."""
    interval: tuple[float, float] | None = None
    """Where the true change in score is likely to lie, when it was sampled."""
    amounts_of: CheckSpec | None = None
    """Of a run-wide row whose two sides hold a budget's measurements: that budget."""
    new_parts: tuple[str, ...] = ()
    """The newly wrong parts that `why` counts. They may be a case's data, so `name_new_parts` adds them."""
    accepted: bool = False
    """It passes because it is being promoted."""

    @property
    def label(self) -> str:
        return format_label(self.case, self.name)

    @property
    def budget(self) -> CheckSpec | None:
        """The budget in whose unit a reader is shown this row, in place of its scores."""
        if self.check and self.check.measure:
            return self.check
        return self.amounts_of

    @property
    def is_run_wide(self) -> bool:
        return self.case == RUN

    @property
    def is_baseline(self) -> bool:
        """Whether this is `@run::baseline`, which compares the suite itself and has no score."""
        return self.case == RUN and self.name == BASELINE_ROW

    @property
    def is_red(self) -> bool:
        return self.outcome in ("failed", "error")

    @property
    def has_fallen(self) -> bool:
        """Strict mode also fails a row for being better."""
        return self.outcome == "failed" and self.change != "better"

    @property
    def has_changed(self) -> bool:
        """Whether promoting it would accept a change. Never so for a row that was not judged."""
        is_judged = self.outcome not in ("error", "skipped")
        return is_judged and (self.is_red or self.change in ("worse", "new", "better"))


def format_label(case: str, name: str) -> str:
    """Names a row. Its last `::` ends the case's id, so no two rows have one label."""
    if "::" in name or name.startswith(":"):
        name = name.replace(":", "%3A")
    return f"{case}::{name}"


def name_new_parts(row: Row) -> Row:
    """Returns the row with its new parts named in `why`, for an output that may show them."""
    if not row.new_parts:
        return row
    return replace(row, why=f"{row.why}: {join_names(row.new_parts, 10)}", new_parts=())


def find_worst(rows: Sequence[Row]) -> Row:
    return min(rows, key=lambda row: WORST_FIRST.index(row.outcome))


def format_score(value: float) -> str:
    """Writes a score or a limit with as many of its six decimals as it needs, and at least two."""
    whole, _, decimals = f"{value:.6f}".partition(".")
    return f"{whole}.{decimals.rstrip('0').ljust(2, '0')}"


def format_amount(budget: CheckSpec, value: float, digits: int = 3) -> str:
    """Writes a measurement to so many significant digits, or to the whole millisecond or cent."""
    least_places = 0 if budget.is_latency_budget else 2
    places = least_places
    if 0 < value < math.inf:
        places = max(places, digits - 1 - math.floor(math.log10(value)))
    whole, _, decimals = f"{value:,.{places}f}".partition(".")
    number = f"{whole}.{decimals.rstrip('0').ljust(least_places, '0')}".rstrip(".")
    return f"{number} ms" if budget.is_latency_budget else f"${number}"
