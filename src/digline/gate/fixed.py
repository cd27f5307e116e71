"""The rules for rows with a fixed number of samples: a plain one, and one for a calibration case."""

from collections.abc import Sequence
from typing import Self

from digline.core.verdict import at_least
from digline.gate import decide
from digline.gate.decide import Decision, Movement
from digline.gate.draft import Draft
from digline.gate.protocols import GateContext, RowRule, RowTerms, Stage
from digline.gate.rows import Change, Row, format_score
from digline.gate.spec import CalibrationRange
from digline.gate.stats import compare_means, samples_of
from digline.run.results import CheckResult


class FixedRule(RowRule):
    """The rule of any row that no other claims. The others subclass it, and override what differs."""

    def __init__(self, terms: RowTerms) -> None:
        self.terms = terms

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        return cls(terms)

    def samples_wanted(
        self, scores: Sequence[float | None], stage: Stage = "confirm", *, replay_sampling: bool = False
    ) -> int:
        return self.terms.samples

    def is_adaptive(self, *, replay_sampling: bool = False) -> bool:
        return False

    def plan_samples(self) -> tuple[int, int]:
        wanted = self.samples_wanted([])
        return wanted, wanted

    def plan_judge_calls(self, replayed: int | None = None) -> tuple[int, int]:
        check = self.terms.check
        if not check.judge:
            return 0, 0
        least, most = self.plan_samples()
        if replayed is not None:
            most = max(least, replayed)
        return least * check.repeats, most * check.repeats

    def decide(self, now: CheckResult) -> Row:
        terms = self.terms
        if now.score is None:
            return terms.make_row(decide.error(), now)
        if terms.flags.strict and now.unjudged_samples:
            return terms.make_row(decide.error_in_samples(now.unjudged_samples), now)
        return self.decide_judged(now, now.score)

    def decide_judged(self, now: CheckResult, score: float) -> Row:
        """Builds the row of a result that has a score to be trusted."""
        moved = self._measure_movement(now, score)
        row = self.terms.make_row(self.choose_outcome(now, score, moved), now)
        if moved and moved.mean_change:
            row.interval = moved.mean_change.interval
        return row

    def choose_outcome(self, now: CheckResult, score: float, moved: Movement | None) -> Decision:
        return decide.decide(self.terms.check, now, self.terms.before, moved, self.terms.flags)

    def accept(self, now: CheckResult, draft: Draft) -> None:
        draft.record_case(self.terms.case, self.terms.check, now)

    def _measure_movement(self, now: CheckResult, score: float) -> Movement | None:
        terms = self.terms
        if terms.before is None:
            return None
        moved = Movement(terms.before.score - score, terms.tolerance)
        is_never_noise = terms.check.pii or terms.flags.fails_on_any_sample
        if (terms.before.samples or now.samples) and not is_never_noise:
            moved.mean_change = compare_means(samples_of(terms.before), samples_of(now))
        return moved


class CalibrationRule(FixedRule):
    """A score outside the declared range is an error, so that no promotion can accept it."""

    def __init__(self, terms: RowTerms, allowed: CalibrationRange) -> None:
        super().__init__(terms)
        self._allowed = allowed

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        allowed = gate.config.cases[terms.case].calibration
        return cls(terms, allowed) if allowed else None

    def choose_outcome(self, now: CheckResult, score: float, moved: Movement | None) -> Decision:
        allowed = self._allowed
        if at_least(score, allowed.low) and at_least(allowed.high, score):
            change: Change = "unchanged" if self.terms.before else "new"
            return Decision("passed", change)
        limits = f"{format_score(allowed.low)} to {format_score(allowed.high)}"
        return decide.error(f"the judge is out of calibration: {format_score(score)} is outside {limits}")
