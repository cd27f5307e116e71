"""One suite held against its baseline: how often to ask, and the outcome of each row."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.wording import counted, listed
from digline.gate.aggregating import aggregate_row
from digline.gate.baseline import Baseline, Entry, Reference
from digline.gate.confirming import TOO_FEW_DRAWS, tried_row
from digline.gate.decide import Movement, Standing, decide
from digline.gate.drift import drift_row
from digline.gate.estimating import estimated_row
from digline.gate.noise import draws_of, shift_between
from digline.gate.promise import Promise, on_sight
from digline.gate.rows import Outcome, Row
from digline.gate.rules import BASELINE_ROW, CheckRule, Rules
from digline.gate.sensitivity import sensitivity_notes
from digline.gate.tally import Tally, measures_of
from digline.gate.trial import Trial
from digline.gate.watch import additions, changed_pins, weakenings
from digline.run.results import CaseResult, Measure

_UNFIT_TO_PROMOTE = (
    "this run asked again only where a row looked worse, so it is no fair baseline. "
    "Promote with a live run, which takes the full `samples`."
)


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

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary: how small a fall this baseline can detect."""
        return tuple(sensitivity_notes(self._promise)) if self._promise and not self.mode.promote else ()

    def wanted(self, case: str, key: str, scores: Sequence[float | None]) -> int:
        """How many draws this row wants in all, given those so far (None for an error)."""
        if (trial := self._live_trial(case, key)) is None:
            return self.rules.samples
        judged = [score for score in scores if score is not None]
        # After an error the row is an ERROR, whatever more draws would say.
        return trial.wanted(judged) if judged and len(judged) == len(scores) else max(len(scores), 1)

    def planned(self, case: str, key: str) -> tuple[int, int]:
        """The least and the most draws that this row can take."""
        if (trial := self._live_trial(case, key)) is None:
            return self.rules.samples, self.rules.samples
        return 1, 1 if trial.first_sight and not trial.must_keep_failing else trial.most

    def is_adaptive(self, case: str, key: str) -> bool:
        return self._live_trial(case, key) is not None

    def entry(self, case_id: str, rule: CheckRule) -> Entry | None:
        return self.baseline.entry(case_id, self.rules.cases[case_id].digest, rule) if self.baseline else None

    def case_row(self, case_id: str, rule: CheckRule, now: Measure | None) -> Row:
        case = self.rules.cases[case_id]
        if case.suspended:
            return Row(case_id, rule.row, "skipped", "skipped", f"suspended: {case.suspended}", rule)
        if self.blocked or now is None:
            return Row(case_id, rule.row, "error", "not_judged", self.blocked or "it did not run", rule)
        now, before = on_sight(self.rules, rule, now), self.entry(case_id, rule)
        tolerance = self.baseline.tolerance(rule, case_id) if self.baseline else rule.tolerance
        standing = Standing(case.canary, case.band, self.rules.is_counted_only(case_id, rule), self.strict)
        if now.adaptive and now.score is not None:
            why = _UNFIT_TO_PROMOTE if self.mode.promote else TOO_FEW_DRAWS
            row = Row(case_id, rule.row, "error", "not_judged", why, rule, now, before, tolerance)
            trial = self._live_trial(case_id, rule.key)
            return tried_row(row, trial, now, standing) if trial else row
        moved = self._movement(rule, before, now, tolerance)
        outcome, change, why = decide(rule, now, before, moved, standing)
        row = Row(case_id, rule.row, outcome, change, why, rule, now, before, tolerance)
        return self._accepted(replace(row, interval=moved.shift.interval) if moved and moved.shift else row)

    def case_rows(
        self, case_id: str, results: Mapping[str, CaseResult], names: Container[str] | None = None
    ) -> list[Row]:
        """The rows of these names, or all of the case's."""
        measures = results[case_id].measures if case_id in results else {}
        rules = (rule for rule in self.rules.checks_of(case_id) if names is None or rule.row in names)
        return [self.case_row(case_id, rule, measures.get(rule.key)) for rule in rules]

    def run_row(self, name: str, results: Mapping[str, CaseResult]) -> Row:
        """A row under `@run`, from the results of the cases that `Rules.needs_of` names."""
        if self.blocked:
            return Row(None, name, "error", "not_judged", self.blocked)
        if name == BASELINE_ROW:
            return self._accepted(self._baseline_row())
        if check := self.rules.drifts.get(name):
            measures = measures_of(self.rules, check, self.rules.counted(check.key), results)
            return self._unfit(name, measures) or self._accepted(
                drift_row(name, check, measures, self._promise)
            )
        tally = Tally(self.rules, next(each for each in self.rules.aggregates if each.row == name))
        measures = tally.measures(results)
        return self._unfit(name, measures) or self._accepted(self._aggregate_row(tally, measures))

    @cached_property
    def _promise(self) -> Promise | None:
        if self.rules.false_alarms is None or self.baseline is None:
            return None
        return Promise(self.rules, self.baseline, self.strict)

    def _live_trial(self, case: str, key: str) -> Trial | None:
        """A promotion has none: it takes the full samples, however they look."""
        if self._promise is None or self.mode.promote:
            return None
        return self._promise.trial(case, next(rule for rule in self.rules.checks_of(case) if rule.key == key))

    def _movement(
        self, rule: CheckRule, before: Entry | None, now: Measure, tolerance: float
    ) -> Movement | None:
        if before is None or now.score is None:
            return None
        if not (before.samples or now.samples) or rule.pii or self.rules.fails_on_sight(rule):
            return Movement(before.score - now.score, tolerance)
        return Movement(before.score - now.score, tolerance, shift_between(draws_of(before), draws_of(now)))

    def _aggregate_row(self, tally: Tally, measures: Mapping[str, Measure]) -> Row:
        if not _any_adaptive(measures):
            return aggregate_row(tally, measures, self.baseline, self.strict)
        if self._promise is None:
            return Row(None, tally.rule.row, "error", "not_judged", TOO_FEW_DRAWS, tally.rule)
        return estimated_row(tally, measures, self._promise)

    def _unfit(self, name: str, measures: Mapping[str, Measure]) -> Row | None:
        if self.mode.promote and _any_adaptive(measures):
            return Row(None, name, "error", "not_judged", _UNFIT_TO_PROMOTE)
        return None

    def _baseline_row(self) -> Row:
        row = Row(None, BASELINE_ROW, "passed", "unchanged")
        if all(case.suspended or case.band for case in self.rules.cases.values()):
            why = "no case is left to judge. Bring a suspended one back, or add one."
            return replace(row, outcome="error", change="not_judged", why=why)
        found = list(weakenings(self.rules, self.reference))
        if self.baseline is None and not found:
            outcome: Outcome = "passed" if self.mode.promote else "skipped"
            return Row(None, BASELINE_ROW, outcome, "new", "no baseline yet, so only thresholds gate")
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


def _any_adaptive(measures: Mapping[str, Measure]) -> bool:
    return any(measure.adaptive for measure in measures.values())
