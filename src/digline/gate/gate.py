"""One suite held against its baseline: how often to ask, and the outcome of each row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.wording import counted, listed
from digline.gate.aggregating import Tally, aggregate_row
from digline.gate.baseline import Baseline, Entry, Reference
from digline.gate.decide import Movement, Standing, decide
from digline.gate.rows import Row
from digline.gate.rules import BASELINE_ROW, CheckRule, Rules
from digline.gate.watch import additions, changed_pins, weakenings
from digline.run.results import CaseResult, Measure


@dataclass(frozen=True, slots=True)
class Mode:
    strict: bool = False
    promote: bool = False
    promote_rules: bool = False
    """`@run::baseline` is among the rows being promoted."""


@dataclass(frozen=True)
class Gate:
    rules: Rules
    reference: Reference
    mode: Mode = Mode()

    @property
    def baseline(self) -> Baseline | None:
        return self.reference.baseline

    @property
    def strict(self) -> bool:
        return self.mode.strict and not self.mode.promote

    @cached_property
    def blocked(self) -> str | None:
        """Why no row can be trusted, and so no call should be made."""
        if self.reference.problem:
            return self.reference.problem
        if self.strict and (self.baseline is None or self.reference.borrowed):
            return (
                "this suite has no baseline for this environment, and --digline-strict requires one. "
                "Run it with --digline-promote, and commit the file."
            )
        if (
            self.baseline
            and not self.mode.promote_rules
            and (pins := changed_pins(self.rules, self.baseline))
        ):
            return (
                f"pinned {listed(pins)} changed since the baseline. "
                "Restore it, or accept it by promoting `@run::baseline`."
            )
        return None

    def wanted(self, case: str, key: str, scores: Sequence[float | None]) -> int:
        """How many draws this row wants in all, given those so far."""
        return self.rules.samples

    def planned(self, case: str, key: str) -> tuple[int, int]:
        """The least and the most draws that this row can take."""
        return self.rules.samples, self.rules.samples

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary: how small a fall this baseline can detect."""
        return ()

    def is_adaptive(self, case: str, key: str) -> bool:
        return False

    def entry(self, case_id: str, rule: CheckRule) -> Entry | None:
        return self.baseline.entry(case_id, self.rules.cases[case_id].digest, rule) if self.baseline else None

    def case_row(self, case_id: str, rule: CheckRule, now: Measure | None) -> Row:
        case = self.rules.cases[case_id]
        if case.suspended:
            return Row(case_id, rule.row, "skipped", "skipped", f"suspended: {case.suspended}", rule)
        if self.blocked or now is None:
            return Row(case_id, rule.row, "error", "not_judged", self.blocked or "it did not run", rule)
        before = self.entry(case_id, rule)
        tolerance = self.baseline.tolerance(rule, case_id) if self.baseline else rule.tolerance
        moved = Movement(before.score - now.score, tolerance) if before and now.score is not None else None
        # Only what an aggregate really counts may lean on it: not a canary, nor a case's own check.
        counted_only = rule.name in self.rules.counted_only and not case.canary and rule not in case.checks
        outcome, change, why = decide(
            rule, now, before, moved, Standing(case.canary, case.band, counted_only, self.strict)
        )
        return self._accepted(Row(case_id, rule.row, outcome, change, why, rule, now, before, tolerance))

    def run_row(self, name: str, results: Mapping[str, CaseResult]) -> Row:
        """A row under `@run`, from the results of the cases that `Rules.needs_of` names."""
        if self.blocked:
            return Row(None, name, "error", "not_judged", self.blocked)
        if name == BASELINE_ROW:
            return self._accepted(self._baseline_row())
        rule = next(each for each in self.rules.aggregates if each.row == name)
        return self._accepted(aggregate_row(Tally(self.rules, rule), results, self.baseline, self.strict))

    def _baseline_row(self) -> Row:
        row = Row(None, BASELINE_ROW, "passed", "unchanged")
        if all(case.suspended or case.band for case in self.rules.cases.values()):
            why = "no case is left to judge. Bring a suspended one back, or add one."
            return replace(row, outcome="error", change="not_judged", why=why)
        found = list(weakenings(self.rules, self.reference))
        if self.baseline is None and not found:
            outcome = "passed" if self.mode.promote else "skipped"
            return Row(None, BASELINE_ROW, outcome, "new", "no baseline yet, so only thresholds gate")  # type: ignore[arg-type]
        if self.baseline and self.strict:
            found += additions(self.rules, self.baseline)
        if not found:
            return row
        why = f"the suite has {counted(len(found), 'change')} that the baseline has not accepted"
        return replace(row, outcome="failed", change="worse", why=why, details=tuple(found))

    def _accepted(self, row: Row) -> Row:
        if self.mode.promote and row.outcome not in ("error", "skipped"):
            return replace(row, outcome="passed", accepted=True)
        return row
