"""What a kind of row must provide, and what it may ask of the gate.

A `RowRule` (in `fixed.py`) governs one check on one case. A `RunRow` is a row under `@run`. Each answers
every question on its row: which samples it needs, its outcome, and what promoting it stores. So the engine
and the plugin need not tell the kinds apart. To add a kind, write its subclass and add it to `list_kinds`.

Both must be pure: the same suite, baseline and results give the same row in any process, whichever other
rows were selected.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self, TypeVar

from msgspec import Struct

from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup
from digline.gate.decide import Decision, RowFlags
from digline.gate.draft import Draft
from digline.gate.rows import Row
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

SharedT = TypeVar("SharedT")
_PLAIN_CASE = CaseSpec("")

Stage = Literal["first", "second", "confirm", "rematch"]
"""A run's passes over its cases: a first look, a second at all of them, and one at the rows that fell.

"rematch" takes the place of "confirm", and also asks again the cases that lost to an approved answer.
"""

Look = Literal["red", "doubtful", "steady", "calm"]
"""What a test of the whole run makes of the samples so far. "steady" is calm, but calls for a rematch."""

SECOND_LOOK = 3
"""The samples that each case has after the second stage of an ordinary run."""

Inputs = Mapping[str, Sequence[CheckSpec]]
"""Checks, by case."""

RowResults = Sequence[tuple[str, CheckSpec, CheckResult]]
"""The case, the check and the result of each of a row's inputs."""


class GateContext(Protocol):
    """The `Gate`, as its rows see it."""

    config: GateConfig
    lookup: BaselineLookup
    baseline: Baseline | None
    promoting: bool
    strict: bool
    named: frozenset[str]

    @property
    def run_rows(self) -> Mapping[str, "RunRow"]: ...

    @property
    def blocked(self) -> str | None: ...

    def find_terms(self, case: str, check: CheckSpec) -> "RowTerms": ...

    def review(self, case: str, check: CheckSpec, now: CheckResult) -> CheckResult: ...

    def share(self, build: Callable[["GateContext"], SharedT]) -> SharedT: ...


class RowTerms(Struct):
    """What the suite and the baseline say of one check on one case."""

    case: str
    check: CheckSpec
    before: BaselineEntry | None = None
    tolerance: float = 0.0
    samples: int = 1
    flags: RowFlags = RowFlags()
    is_one_part: bool = False
    """They are of one part of the row's verdict, which scores 0 or 1: see `parts.py`."""

    def make_row(self, decision: Decision, now: CheckResult) -> Row:
        return Row(self.case, self.check.row_name, *decision, self.check, now, self.before, self.tolerance)


class RunRow(ABC):
    """A row under `@run`."""

    name: str
    """The last part of its node id."""
    check: CheckSpec | None = None
    """Its own limits, if it has any. The baseline then keeps an entry for it, under this check's key."""
    over: CheckSpec | None = None
    """The check of the suite that it is computed from, if that is a single one."""
    tests_noise: bool = False
    """It makes a statistical test, and so has a share of `false_alarms`."""

    def __init__(self, gate: GateContext) -> None:
        self.gate = gate

    @classmethod
    def list_for(cls, gate: GateContext) -> Iterable[Self]:
        """Returns the suite's rows of this kind. Only `gate.config` may bear on that."""
        return [cls(gate)]

    def inputs(self) -> Inputs:
        """Returns the checks whose results it needs. Selecting the row runs these, and no others."""
        return {}

    @abstractmethod
    def decide(self, results: RowResults) -> Row: ...

    def make_row(self, decision: Decision, **fields: Any) -> Row:
        return Row(RUN, self.name, *decision, **fields)

    def look(self, results: RowResults) -> Look:
        """Tests the run between two stages. `results` are those of its inputs that were judged."""
        return "calm"

    def accept(self, row: Row, draft: Draft) -> None:
        """Records the promoted row in the next baseline."""
        return

    def is_stale(self, row: Row, draft: Draft) -> bool:
        """Tells whether the promoted row could still be red against the draft, which is the gate's baseline.

        That can happen to a row that is worked out from its cases' entries, since a promotion keeps each
        entry that moved by less than its tolerance.
        """
        return False

    def renew(self, row: Row, draft: Draft) -> None:
        """Records the cases of a stale row afresh, however little they moved."""
        return

    def only_repeats(self, row: Row, red: Sequence[Row]) -> bool:
        """Tells whether the red row says nothing that its cases' own rows among `red` do not."""
        if self.check or not row.moved_cases:
            return False
        inputs = self.inputs()
        red_cases = {other.case for other in red if other.check in inputs.get(other.case, ())}
        return all(moved.case in red_cases for moved in row.moved_cases)

    @classmethod
    def describe_power(cls, gate: GateContext) -> Iterable[str]:
        """Returns sentences on the least changes that the rows of this kind can detect."""
        return ()

    @classmethod
    def list_notes(cls, gate: GateContext, rows: Sequence[Row]) -> Iterable[str]:
        """Returns the summary's sentences on the rows of this kind. `rows` are all that were reported."""
        return ()

    def select_results(self, results: Mapping[str, CaseResult]) -> RowResults:
        """Returns the results of its inputs. A case that did not run is an error, and is never left out."""
        selected = []
        for case, checks in self.inputs().items():
            for check in checks:
                now = find_result(results, case, check) or CheckResult("error")
                selected.append((case, check, self.gate.review(case, check, now)))
        return selected


class PooledRow(RunRow):
    """A test over many cases. `@run::NAME[check]` covers a check of the suite, and `@run::NAME` their own."""

    tests_noise = True

    def __init__(self, gate: GateContext, over: CheckSpec | None = None) -> None:
        super().__init__(gate)
        self.over = over
        if over:
            self.name += f"[{over.row_name}]"

    @staticmethod
    @abstractmethod
    def covers(check: CheckSpec, case: CaseSpec) -> bool:
        """Tells whether the test reads this check on this case, unless the case is suspended."""

    @classmethod
    def list_for(cls, gate: GateContext) -> Iterable[Self]:
        rows = [cls(gate, check) for check in gate.config.checks if cls.covers(check, _PLAIN_CASE)]
        for case in gate.config.cases.values():
            for check in case.checks:
                if cls.covers(check, case):
                    return [*rows, cls(gate)]
        return rows

    def inputs(self) -> Inputs:
        inputs: dict[str, Sequence[CheckSpec]] = {}
        shared = [self.over] if self.over else []
        for case_id, case in self.gate.config.cases.items():
            if case.suspended:
                continue
            if self.over is None:
                if own := [check for check in case.checks if self.covers(check, case)]:
                    inputs[case_id] = own
            elif self.over.name not in case.without and not case.calibration and self.covers(self.over, case):
                inputs[case_id] = shared
        return inputs


def find_result(results: Mapping[str, CaseResult], case: str, check: CheckSpec) -> CheckResult | None:
    """Returns the check's result on the case, or None if it did not run."""
    return results[case].checks.get(check.key) if case in results else None
