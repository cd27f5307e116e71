"""Holds one suite against its baseline: says how many samples each row needs, and builds its rows.

The gate is pure. The same results, baseline and mode always give the same rows, in whatever process and
order they are asked for.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from digline.core.checks.judged import TIE
from digline.core.wording import join_names
from digline.gate import decide, suite_changes
from digline.gate.aggregate_calculator import AggregateCalculator, select_row_results
from digline.gate.aggregate_rows import decide_aggregate_row
from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup
from digline.gate.decide import Movement, RowFlags
from digline.gate.pairwise import ApprovedAnswers
from digline.gate.rows import Row
from digline.gate.spec import BASELINE_ROW, CheckSpec, GateConfig
from digline.gate.statistics import compare_means, samples_of
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

if TYPE_CHECKING:
    from digline.gate.adaptive import AdaptiveGate

_UNFIT_TO_PROMOTE = (
    "the stored run has too few samples to accept this row. "
    "Promote it without --digline-replay, which takes the full `samples`."
)


@dataclass(frozen=True, slots=True)
class GateMode:
    strict: bool = False
    promote: bool = False
    accept_suite_changes: bool = False
    """`@run::baseline` is among the rows being promoted."""


@dataclass(frozen=True)
class Gate:
    config: GateConfig
    lookup: BaselineLookup
    mode: GateMode = GateMode()

    @property
    def baseline(self) -> Baseline | None:
        return self.lookup.baseline

    @property
    def strict(self) -> bool:
        return self.mode.strict and not self.mode.promote

    @cached_property
    def approved(self) -> ApprovedAnswers:
        return ApprovedAnswers(self.config, self.baseline, self.mode.promote)

    def find_kept_answer(self, case: str) -> str | None:
        """Returns the baseline's answer as it was stored, which may show what is masked today."""
        return self.baseline.answers.get(case) if self.baseline else None

    @cached_property
    def blocked(self) -> str | None:
        """Why no row can be trusted, and so no call should be made."""
        if self.lookup.problem:
            return self.lookup.problem
        if self.strict and (self.baseline is None or self.lookup.borrowed):
            return (
                "this suite has no baseline for this environment, and --digline-strict requires one. "
                "Run it with --digline-promote, and commit the file."
                + (
                    f" {self.lookup.foreign} is another package's, and cannot be read."
                    if self.lookup.foreign
                    else ""
                )
            )
        pins = suite_changes.find_changed_pins(self.config, self.baseline) if self.baseline else []
        if pins and not self.mode.accept_suite_changes:
            return (
                f"pinned {join_names(pins)} changed since the baseline. "
                "Restore it, or accept it by promoting `@run::baseline`."
            )
        return None

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary: pins that do not hold yet, and how small a fall can be detected."""
        pins = suite_changes.find_new_pins(self.config, self.baseline) if self.baseline else []
        notes = [f"The pin on `{name}` holds only once `@run::baseline` is promoted." for name in pins]
        power = self._adaptive.describe_power() if self._samples_adaptively else ()
        too_few = self._adaptive.warn_of_too_few_cases(self.approved) if self.config.sign_tests else ()
        return (*(() if self.mode.accept_suite_changes else notes), *power, *too_few)

    def count_wanted(
        self, case: str, check: CheckSpec, scores: Sequence[float | None], *, as_run: bool = False
    ) -> int:
        """Returns how many samples a row wants in all, given the scores so far (None for an error).

        With `as_run`, a promotion samples as an ordinary run does, because it replays one.
        """
        if self._is_sign_tested(check):
            return 1
        if self._samples_adaptively or (as_run and self.baseline):
            return self._adaptive.count_wanted(case, check, scores)
        return (
            self._adaptive.count_for_baseline(case, check, scores)
            if self.mode.promote
            else self.config.samples
        )

    def plan_samples(self, case: str, check: CheckSpec) -> tuple[int, int]:
        """Returns the least and the most samples that a row can take."""
        if self._is_sign_tested(check):
            return 1, 1
        adaptive = self._adaptive.plan_samples(case, check) if self._samples_adaptively else None
        most = self.config.count_most_promoted(case, check) if self.mode.promote else self.config.samples
        return adaptive or (self.config.samples, most)

    def is_adaptive(self, case: str, check: CheckSpec, *, as_run: bool = False) -> bool:
        return (self._samples_adaptively or as_run) and self._adaptive.plan_samples(case, check) is not None

    def case_row(self, case_id: str, check: CheckSpec, now: CheckResult | None) -> Row:
        case, baseline, name = self.config.cases[case_id], self.baseline, check.row_name
        if case.suspended:
            return Row(case_id, name, *decide.skip(f"suspended: {case.suspended}"), check)
        if self.blocked or now is None:
            return Row(case_id, name, *decide.error(self.blocked or "it did not run"), check)
        if check.pairwise:
            now, problem = self.approved.review(case_id, check, now)
            if problem:
                return Row(case_id, name, *problem, check, now)
        now = decide.fail_on_any_sample(self.config, check, now)
        before = baseline.entry(case_id, case.digest, check) if baseline else None
        tolerance = baseline.tolerance(check, case_id) if baseline else check.tolerance
        counted_only = self.config.is_counted_only(case_id, check)
        flags = RowFlags(case.canary, case.calibration, counted_only, self.strict)
        if self.strict and now.score is not None and now.unjudged_samples:
            return Row(
                case_id, name, *decide.error_in_samples(now.unjudged_samples), check, now, before, tolerance
            )
        if now.adaptive and now.score is not None:
            row = Row(case_id, name, *decide.error(), check, now, before, tolerance)
            row = self._adaptive.decide_case_row(row, check, now, flags)
            # A promotion is never strict, so its replay would not confirm that a known failure now passes.
            is_strict_rise = self.strict and row.change == "better"
            row.too_few_samples = is_strict_rise or not self._adaptive.is_confirmed(case_id, check, now)
            return self._promote(row)
        moved = self._measure_movement(check, before, now, tolerance)
        decision = decide.decide(check, now, before, moved, flags)
        if check.pairwise and now.score is not None:
            if self._is_sign_tested(check) and not self.config.fails_on_any_sample(check):
                decision = decide.decide_pairwise_under_noise(now.score, before, self.strict)
            else:
                decision = decide.decide_pairwise(decision, now)
        row = Row(case_id, name, *decision, check, now, before, tolerance)
        if moved and moved.mean_change:
            low, high = moved.mean_change.interval
            # A pairwise score moves from the tie, so only half as far as another can.
            row.interval = (max(low, -TIE), min(high, 1 - TIE)) if check.pairwise else (low, high)
        return self._promote(row)

    def case_rows(
        self, case_id: str, results: Mapping[str, CaseResult], names: Container[str] | None = None
    ) -> list[Row]:
        """Returns the case's rows of these names, or all of them."""
        found = results[case_id].checks if case_id in results else {}
        checks = (each for each in self.config.checks_of(case_id) if names is None or each.row_name in names)
        return [self.case_row(case_id, check, found.get(check.key)) for check in checks]

    def run_row(self, name: str, results: Mapping[str, CaseResult]) -> Row:
        """Returns a row under `@run`, from the results of the cases that `GateConfig.inputs_of` names."""
        if self.blocked:
            return Row(RUN, name, *decide.error(self.blocked))
        row = self._decide_baseline_row() if name == BASELINE_ROW else self._decide_scored_row(name, results)
        return self._promote(row)

    def _promote(self, row: Row) -> Row:
        """In a promotion, accepts the row.

        One with too few samples keeps its entry, and must be green as it is.
        """
        if not self.mode.promote:
            return row
        if not row.too_few_samples:
            return decide.accept(row)
        return (
            decide.apply(decide.error(_UNFIT_TO_PROMOTE, "unfit_to_promote"), row)
            if row.outcome == "failed"
            else row
        )

    @cached_property
    def _adaptive(self) -> "AdaptiveGate":
        from digline.gate.adaptive import AdaptiveGate  # Only a suite with `false_alarms` pays to load it.

        return AdaptiveGate(self.config, self.baseline or Baseline("", self.config), strict=self.strict)

    @cached_property
    def _samples_adaptively(self) -> bool:
        # A promotion takes the full samples, however they look.
        return self.config.false_alarms is not None and self.baseline is not None and not self.mode.promote

    def _is_sign_tested(self, check: CheckSpec) -> bool:
        return check.pairwise and self.config.false_alarms is not None

    def _measure_movement(
        self, check: CheckSpec, before: BaselineEntry | None, now: CheckResult, tolerance: float
    ) -> Movement | None:
        if before is None or now.score is None:
            return None
        fall = before.score - now.score
        if not (before.samples or now.samples) or check.pii or self.config.fails_on_any_sample(check):
            return Movement(fall, tolerance)
        return Movement(fall, tolerance, compare_means(samples_of(before), samples_of(now)))

    def _decide_scored_row(self, name: str, case_results: Mapping[str, CaseResult]) -> Row:
        """Decides an aggregate, a drift row or a sign test."""
        rows, aggregate = (
            select_row_results(self.config, name, case_results),
            self.config.find_aggregate(name),
        )
        if self.strict and any(each.unjudged_samples and each.score is not None for *_, each in rows):
            errored = dict.fromkeys(
                case for case, _, each in rows if each.unjudged_samples or each.score is None
            )
            return Row(
                RUN, name, *decide.error_in_cases(list(errored), len({case for case, *_ in rows})), aggregate
            )
        if name in self.config.sign_tests:
            return self._adaptive.decide_sign_test_row(name, rows, self.approved)
        is_adaptive = any(each.adaptive for *_, each in rows)
        if aggregate is None:
            if (
                is_adaptive and self.mode.promote
            ):  # Confirmed rows are accepted one by one, so only the rest can drift.
                rows = [
                    each for each in rows if not (each[2].adaptive and self._adaptive.is_confirmed(*each))
                ]
            row = self._adaptive.decide_drift_row(name, rows)
        else:
            calculator, results = (
                AggregateCalculator(self.config, aggregate),
                {case: each for case, _, each in rows},
            )
            if not is_adaptive:
                return decide_aggregate_row(calculator, results, self.baseline, self.strict)
            if self.baseline is None:
                return Row(RUN, name, *decide.error(decide.TOO_FEW_SAMPLES), aggregate)
            row = self._adaptive.decide_aggregate_row(calculator, results)
        row.too_few_samples = is_adaptive
        return row

    def _decide_baseline_row(self) -> Row:
        cases, baseline, lookup = self.config.cases.values(), self.baseline, self.lookup
        asking = [case for case in cases if not case.calibration] or cases
        if all(case.suspended for case in asking):
            why = "no case is left to judge. Bring a suspended one back, or add one."
            return Row(RUN, BASELINE_ROW, *decide.error(why))
        changes = list(suite_changes.find_weakenings(self.config, lookup))
        if baseline and not changes:  # Those would repeat most of these, in plainer words.
            changes += suite_changes.find_unused_entries(self.config, baseline)
        if baseline and self.strict:
            changes += suite_changes.find_additions(self.config, baseline, lookup.renamed_from)
        if lookup.undeclared:
            details = (*suite_changes.describe_undeclared(lookup.undeclared), *changes)
            return Row(RUN, BASELINE_ROW, *decide.UNDECLARED_BASELINE, details=details)
        promoting = self.mode.promote
        decision = decide.decide_suite_changes(
            len(changes), has_baseline=baseline is not None, promoting=promoting
        )
        return Row(RUN, BASELINE_ROW, *decision, details=tuple(changes))
