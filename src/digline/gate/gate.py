"""Holds one suite against its baseline: chooses the rule of each row, and builds the rows.

The gate itself knows only what holds for every row: a suspended case is skipped, an unusable baseline blocks
them all, and a promotion accepts those that were judged. The rest is up to the kinds in `list_kinds`,
which `protocols.py` describes.

The gate is pure. The same results, baseline and mode always give the same rows, in whatever process and
order they are asked for.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from digline.core.wording import join_names, make_unique
from digline.gate import decide, suite_changes
from digline.gate.aggregates import AggregateRow
from digline.gate.baseline import BaselineEntry, BaselineLookup
from digline.gate.decide import RowFlags
from digline.gate.draft import Draft
from digline.gate.fixed import CalibrationRule, RowRule
from digline.gate.pairwise import ApprovedAnswers, PairwiseRule, SignTestRow
from digline.gate.parts import is_unbroken_ban
from digline.gate.protocols import GateContext, RowTerms, RunRow, SharedT, Stage, find_result
from digline.gate.rows import Row, format_label
from digline.gate.spec import BASELINE_ROW, CheckSpec, GateConfig
from digline.gate.stats import count_passes
from digline.gate.suite_changes import SuiteChangesRow
from digline.gate.total_cost import TotalCostRow
from digline.run.case import RUN
from digline.run.endings import explain_unseen
from digline.run.results import CaseResult, CheckResult, Judged


def list_kinds(config: GateConfig) -> tuple[list[type[RowRule]], list[type[RunRow]]]:
    """Returns the kinds of row that a suite can have.

    A case's row gets the first rule that claims it. The rows under `@run` stand in the order of their kinds.
    """
    rules: list[type[RowRule]] = [CalibrationRule, PairwiseRule]
    run_rows: list[type[RunRow]] = []
    if config.false_alarms is None:
        run_rows += [AggregateRow]
    else:
        # Imported here, since loading the statistical tests would add 12 ms to any other suite's start.
        from digline.gate.noise.drift import DriftRow
        from digline.gate.noise.estimate import EstimatedAggregateRow
        from digline.gate.noise.rule import SequentialRule

        rules += [SequentialRule]
        run_rows += [EstimatedAggregateRow, DriftRow, SignTestRow]
    return [*rules, RowRule], [*run_rows, TotalCostRow, SuiteChangesRow]


@dataclass(frozen=True, slots=True)
class GateMode:
    strict: bool = False
    promote: bool = False
    accept_suite_changes: bool = False
    """Rows are judged as if the suite's changes were accepted, so a changed pin blocks none."""
    top_up: bool = False
    """The promotion leaves red a row that would lower its entry."""
    named: frozenset[str] = frozenset()
    """In a promotion: the labels of the rows that the user picked by name, and not along with the rest."""


class Gate:
    """`Gate(config)` is enough to list the rows under `@run`, and their inputs."""

    def __init__(
        self, config: GateConfig, lookup: BaselineLookup | None = None, mode: GateMode | None = None
    ) -> None:
        self.config = config
        self.lookup = (lookup or BaselineLookup()).under_ids_of(config)
        self.baseline = self.lookup.baseline
        self.mode = mode or GateMode()
        self.promoting = self.mode.promote
        self.strict = self.mode.strict and not self.promoting
        self.named = self.mode.named
        self._rule_kinds, self._run_kinds = list_kinds(config)
        self._shared: dict[object, Any] = {}

    @cached_property
    def run_rows(self) -> Mapping[str, RunRow]:
        """The rows under `@run` by name, in order."""
        rows: dict[str, RunRow] = {}
        for kind in self._run_kinds:
            for row in kind.list_for(self):
                row.name = make_unique(row.name, rows)  # An aggregate may have any name.
                rows[row.name] = row
        return rows

    def rule_for(self, case: str, check: CheckSpec) -> RowRule:
        """Returns a new rule each time: kept for every row, they would be a large part of a run's memory."""
        terms = self.find_terms(case, check)
        for kind in self._rule_kinds:
            if rule := kind.choose(terms, self):
                return rule
        raise AssertionError("`RowRule` claims any row")

    def share(self, build: Callable[[GateContext], SharedT]) -> SharedT:
        """Returns `build(gate)` and keeps it, so that the rows of a kind can share what they all need."""
        if build not in self._shared:
            self._shared[build] = build(self)
        shared: SharedT = self._shared[build]
        return shared

    @property
    def approved(self) -> ApprovedAnswers:
        return self.share(ApprovedAnswers)

    @cached_property
    def blocked(self) -> str | None:
        """Why no row can be trusted, and so no call should be made."""
        if self.lookup.problem:
            return self.lookup.problem
        if self.strict and (self.baseline is None or self.lookup.borrowed):
            why = (
                "this suite has no baseline for this environment, and strict mode requires one. "
                "Run it with --digline-promote, and commit the file."
            )
            if self.lookup.foreign:
                why += f" {self.lookup.foreign} is another package's, and cannot be read."
            return why
        if self.baseline is None or self.mode.accept_suite_changes:
            return None
        if pins := suite_changes.find_changed_pins(self.config, self.baseline):
            return (
                f"pinned {join_names(pins)} changed since the baseline. "
                "Restore it, or accept it by promoting `@run::baseline`."
            )
        return None

    @property
    def has_stages(self) -> bool:
        """Whether what one case is asked depends on how the others did. If not, "first" is the only stage."""
        if self.config.false_alarms is None or self.blocked:
            return False
        return self.promoting or self.baseline is not None

    def next_stage(self, stage: Stage, results: Mapping[str, CaseResult]) -> Stage | None:
        """Returns the stage that follows, or None, once every selected case has finished this one.

        `results` hold only the checks that the selected rows need, each with all its samples so far.
        """
        if stage in ("confirm", "rematch") or not self.has_stages:
            return None
        if self.promoting:
            if stage == "second":
                return None
            is_settled = self.config.may_promote_on_two and all(map(self._repeats_itself, results.values()))
            return None if is_settled else "second"

        looks = set()
        for row in self.run_rows.values():
            if judged := [item for item in row.select_results(results) if item[2].score is not None]:
                looks.add(row.look(judged))
        if "red" in looks:
            return None
        if stage == "first" and "doubtful" in looks:
            return "second"
        return "rematch" if "steady" in looks else "confirm"

    def _repeats_itself(self, result: CaseResult) -> bool:
        """Tells whether all of a case's samples gave one answer, and got one verdict from each check."""
        if len({(answer.text, repr(answer.tool_calls)) for answer in result.evidence.answers}) > 1:
            return False
        for check in self.config.checks_of(result.case):
            now = result.checks.get(check.key)
            if now and (now.errored or not _agree(check, now.samples)):
                return False
        return True

    def is_thin(self, entry: BaselineEntry) -> bool:
        """Tells whether a case's entry has fewer samples than a live promotion would take."""
        scores = entry.answer_scores
        if self.config.false_alarms is None or len(scores) >= self.config.samples:
            return False
        if len(scores) == 1 or not self.config.samples_unset:
            return True
        return scores[0] != scores[1] and not entry.measured

    def find_judged(self, case: str, check: CheckSpec) -> Judged:
        """Returns the judge's replies that a row may reuse. A promotion measures afresh, so it has none."""
        if self.baseline is None or self.promoting:
            return {}
        entry = self.baseline.entries.get(case, {}).get(check.key)
        return entry.judged if entry and entry.judged else {}

    def list_notes(self, rows: Sequence[Row]) -> list[str]:
        """Returns sentences for the summary of these rows, on what the gate cannot catch."""
        notes = []
        if self.baseline and not self.mode.accept_suite_changes:
            for name in suite_changes.find_new_pins(self.config, self.baseline):
                notes.append(f"The pin on `{name}` holds only once `@run::baseline` is promoted.")
        for kind in self._run_kinds:
            notes.extend(kind.list_notes(self, rows))
        return notes

    def describe_power(self) -> list[str]:
        sentences: list[str] = []
        for kind in self._run_kinds:
            sentences += kind.describe_power(self)
        return sentences

    def review(self, case: str, check: CheckSpec, now: CheckResult) -> CheckResult:
        """Returns a result as every row must read it, its own and those under `@run` alike."""
        if self._explain_unseen_ending(case, check, now):
            return CheckResult("error", shown_sample=now.shown_sample)
        return decide.fail_on_any_sample(self.config, check, now)

    def _explain_unseen_ending(self, case: str, check: CheckSpec, now: CheckResult) -> str | None:
        """A service's answer counts as whole only if one in the baseline ended in the same way."""
        if not now.endings:
            return None
        # A row may be named for other reasons, so that alone must not accept a broken stream.
        if self.promoting and {format_label(case, check.row_name), f"{RUN}::{BASELINE_ROW}"} <= self.named:
            return None
        entry = self.baseline.entries.get(case, {}).get(check.key) if self.baseline else None
        is_older = entry is not None and not entry.endings  # Other entries' endings say nothing of its own.
        if why := explain_unseen(now.distinct_endings, () if is_older else self._seen_endings):
            return f"{why}, or promote just this row and `{RUN}::{BASELINE_ROW}`, naming both"
        return None

    @cached_property
    def _seen_endings(self) -> set[str]:
        endings: set[str] = set()
        if self.baseline:
            for entries in self.baseline.entries.values():
                endings.update(*(entry.endings for entry in entries.values()))
        return endings

    def case_row(self, case: str, check: CheckSpec, now: CheckResult | None) -> Row:
        if suspended := self.config.cases[case].suspended:
            return Row(case, check.row_name, *decide.skip(f"suspended: {suspended}", "suspended"), check)
        if self.blocked or now is None:
            return Row(case, check.row_name, *decide.error(self.blocked or "it did not run"), check)
        if why := self._explain_unseen_ending(case, check, now):
            return self.find_terms(case, check).make_row(decide.error(why), self.review(case, check, now))
        row = self.rule_for(case, check).decide(decide.fail_on_any_sample(self.config, check, now))
        if self.baseline and row.before is None and (model := self.baseline.find_other_model(case, check)):
            row.details += (f"its entry measured another model, `{model}`: promote the suite to renew it",)
        if self.mode.top_up:
            row = decide.fail_if_lower(row)
            if row.outcome == "failed":
                return row
        return self._pass_if_promoting(row)

    def case_rows(
        self, case: str, results: Mapping[str, CaseResult], names: Container[str] | None = None
    ) -> list[Row]:
        """Returns the case's rows of these names, or all of them."""
        rows = []
        for check in self.config.checks_of(case):
            if names is None or check.row_name in names:
                rows.append(self.case_row(case, check, find_result(results, case, check)))
        return rows

    def run_row(self, name: str, results: Mapping[str, CaseResult]) -> Row:
        """Returns a row under `@run`, from the results of its inputs."""
        if self.blocked:
            return Row(RUN, name, *decide.error(self.blocked))
        run_row = self.run_rows[name]
        if self.mode.top_up:
            return self._test_top_up(run_row, results)
        inputs = run_row.select_results(results)
        if self.strict and any(now.unjudged_samples and now.score is not None for _, _, now in inputs):
            errored = [case for case, _, now in inputs if now.unjudged_samples or now.score is None]
            return run_row.make_row(
                decide.error_in_cases(errored, len(run_row.inputs())), check=run_row.check
            )
        return self._pass_if_promoting(run_row.decide(inputs))

    def _test_top_up(self, run_row: RunRow, results: Mapping[str, CaseResult]) -> Row:
        """Decides a row under `@run` as an ordinary run would, over only the rows that would be written."""
        written = []
        for case, checks in run_row.inputs().items():
            for check in checks:
                now = find_result(results, case, check)
                if now and self.case_row(case, check, now).accepted:
                    written.append((case, check, now))
        if not written:
            return Row(RUN, run_row.name, *decide.skip("none of its rows is topped up"))
        row = Gate(self.config, self.lookup).run_rows[run_row.name].decide(written)
        if row.outcome == "failed":
            row.why = f"together, the rows are worse than their thin entries: {row.why}"
        return row

    def accept(self, row: Row, draft: Draft) -> None:
        """Records an accepted row in the next baseline."""
        if row.is_run_wide:
            self.run_rows[row.name].accept(row, draft)
        else:
            assert row.check and row.now, "a row that was not judged is never accepted"
            self.rule_for(row.case, row.check).accept(row.now, draft)

    def _pass_if_promoting(self, row: Row) -> Row:
        return decide.accept(row) if self.promoting else row

    def find_terms(self, case: str, check: CheckSpec) -> RowTerms:
        spec = self.config.cases[case]
        before, tolerance = None, check.tolerance
        if self.baseline:
            before = self.baseline.entry(case, spec.digest, check)
            tolerance = self.baseline.tolerance(check, case)
        counted_only = self.config.is_counted_only(case, check)
        fails_on_any_sample = self.config.fails_on_any_sample(check) or is_unbroken_ban(check, before)
        flags = RowFlags(spec.canary, counted_only, self.strict, fails_on_any_sample)
        return RowTerms(case, check, before, tolerance, self.config.samples, flags)


def _agree(check: CheckSpec, scores: Sequence[float]) -> bool:
    """No two calls take the same time, so a budget's verdicts agree if all pass or all fail."""
    if check.cap is None:
        return len(set(scores)) <= 1
    return count_passes(scores, check.threshold) in (0, len(scores))
