"""The rules for rows with a fixed number of samples: a plain one, and one for a calibration case."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

from digline.core.verdict import at_least
from digline.core.wording import pluralize
from digline.gate import decide, parts
from digline.gate.decide import Decision, Movement
from digline.gate.draft import Draft
from digline.gate.protocols import GateContext, RowTerms, Stage
from digline.gate.rows import Change, Row, format_score
from digline.gate.spec import CalibrationRange
from digline.gate.stats import compare_means, mean, samples_of
from digline.run.endings import CUT
from digline.run.results import CheckResult


class RowRule:
    """Samples, decides and promotes one check on one case, by the fixed rule. The other rules subclass it."""

    def __init__(self, terms: RowTerms) -> None:
        self.terms = terms

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        """Returns the rule for this row, or None if the row is not of this kind."""
        return cls(terms)

    def samples_wanted(self, scores: Sequence[float | None], stage: Stage = "confirm") -> int:
        """Returns how many samples the row wants in all by the end of the stage.

        `scores` are those so far, with None for an error. It is asked again until it wants no more.
        """
        return self.terms.samples

    def samples_wanted_for_parts(self, samples: parts.SampleParts, endings: parts.SampleParts) -> int:
        """Returns how many samples it wants in all to confirm a newly wrong part, which no score shows."""
        check, before = self.terms.check, self.terms.before
        traces = list(parts.trace_new_parts(before, samples).values())
        traces += parts.trace_new_cuts(check, before, endings).values()
        if not traces or self._fails_on_sight or not self.is_adaptive():
            return 0
        return max(map(self._make_part_rule().samples_wanted, traces))

    def is_adaptive(self) -> bool:
        """Tells whether it starts with one sample, and takes more only if that looks different."""
        return False

    def plan_samples(self) -> tuple[int, int]:
        """Returns the least and the most samples that the row can take."""
        wanted = self.samples_wanted([])
        return wanted, wanted

    def plan_judge_calls(self, replayed: int | None = None) -> tuple[int, int]:
        """Returns the least and the most calls to a judge. In a replay, give the count of stored answers."""
        check = self.terms.check
        if not check.judge:
            return 0, 0
        least, most = self.plan_samples()
        if replayed is not None:
            most = max(least, replayed)
        calls = check.repeats * check.judge_calls
        return least * calls, most * calls

    def decide(self, now: CheckResult) -> Row:
        terms = self.terms
        if now.score is None:
            return terms.make_row(decide.error(), now)
        if terms.flags.strict and now.unjudged_samples:
            return terms.make_row(decide.error_in_samples(now.unjudged_samples), now)
        return self.add_hidden_faults(self.decide_judged(now, now.score), now)

    def add_hidden_faults(self, row: Row, now: CheckResult) -> Row:
        """Fails the row for a newly broken ban, wrong part or cut answer, whatever its score."""
        terms = self.terms
        traces = parts.trace_new_cuts(terms.check, terms.before, now.endings)
        row, cuts = self._confirm_parts(row, now, traces)
        for cut in cuts:
            row = decide.add_fault(row, f"the answer was {CUT[cut]}, and the baseline's was not", terms.flags)
        if not parts.is_unbroken_ban(terms.check, terms.before):
            return self._add_new_parts(row, now)
        violations = parts.count_violations(terms.check, now)
        if not violations or (row.outcome == "failed" and now.status == "fail"):
            return row
        why = f"{violations} of {pluralize(len(samples_of(now)), 'sample')} broke this ban, and one is enough"
        return decide.add_fault(row, why, terms.flags)

    def _confirm_parts(
        self, row: Row, now: CheckResult, traces: Mapping[str, Sequence[float]]
    ) -> tuple[Row, list[str]]:
        """Returns the parts that are worse, after the row, which is an error if one could not be settled."""
        if not traces or self._fails_on_sight:
            return row, list(traces)
        worse = []
        unsettled = None
        for part, scores in traces.items():
            part_row = self._make_part_rule().decide_judged(parts.make_part_result(now, scores), mean(scores))
            if part_row.outcome == "failed":
                worse.append(part)
            elif part_row.outcome == "error":
                unsettled = decide.error(part_row.why, part_row.code)
        if unsettled and not (worse or row.is_red):
            row = decide.apply(unsettled, row)
        return row, worse

    def _add_new_parts(self, row: Row, now: CheckResult) -> Row:
        row, worse = self._confirm_parts(row, now, parts.trace_new_parts(self.terms.before, now.wrong_parts))
        if not worse:
            return row
        why = f"went wrong in {pluralize(len(worse), 'part')} that the baseline had right"
        if now.cut_short and len(now.wrong_parts) == 1 and row.outcome != "failed":
            why += " (seen once)"
        row = decide.add_fault(row, why, self.terms.flags)
        if row.outcome == "failed":
            row.new_parts = tuple(worse)
        return row

    @property
    def _fails_on_sight(self) -> bool:
        """Whether a new part needs no confirming, or the row has no test that could confirm it."""
        check = self.terms.check
        return check.is_ban or self.terms.flags.fails_on_any_sample or not check.scores_quality

    def _make_part_rule(self) -> Self:
        """Returns this rule as it would be for a row that checks one new part, and nothing else."""
        terms = self.terms
        assert terms.before, "only a row with an entry has new parts"
        check = terms.check.copy(threshold=parts.PART_THRESHOLD, tolerance=0.0, binary=True)
        rule = copy.copy(self)
        entry = parts.make_part_entry(terms.before)
        rule.terms = RowTerms(terms.case, check, entry, samples=terms.samples, is_one_part=True)
        return rule

    def decide_judged(self, now: CheckResult, score: float) -> Row:
        """Builds the row of a result that has a score to be trusted."""
        terms = self.terms
        moved = None
        if terms.before:
            moved = Movement(terms.before.score - score, terms.tolerance)
            is_never_noise = terms.check.pii or terms.flags.fails_on_any_sample
            if (terms.before.samples or now.samples) and not is_never_noise:
                moved.mean_change = compare_means(samples_of(terms.before), samples_of(now))
        row = terms.make_row(self.choose_outcome(now, score, moved), now)
        if moved and moved.mean_change:
            row.interval = moved.mean_change.interval
        return row

    def choose_outcome(self, now: CheckResult, score: float, moved: Movement | None) -> Decision:
        return decide.decide(self.terms.check, now, self.terms.before, moved, self.terms.flags)

    def accept(self, now: CheckResult, draft: Draft) -> None:
        """Records a promoted result in the next baseline."""
        draft.record_case(self.terms.case, self.terms.check, now)


class CalibrationRule(RowRule):
    """A score outside the declared range is an error, so that no promotion can accept it."""

    def __init__(self, terms: RowTerms, allowed: CalibrationRange) -> None:
        super().__init__(terms)
        self._allowed = allowed

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        allowed = gate.config.cases[terms.case].calibration
        return cls(terms, allowed) if allowed else None

    def add_hidden_faults(self, row: Row, now: CheckResult) -> Row:
        return row  # Its fixed answer may be meant to fail.

    def choose_outcome(self, now: CheckResult, score: float, moved: Movement | None) -> Decision:
        allowed = self._allowed
        if at_least(score, allowed.low) and at_least(allowed.high, score):
            change: Change = "unchanged" if self.terms.before else "new"
            return Decision("passed", change)
        limits = f"{format_score(allowed.low)} to {format_score(allowed.high)}"
        return decide.error(f"the judge is out of calibration: {format_score(score)} is outside {limits}")
