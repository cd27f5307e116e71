"""The rule for a calibration case, whose fixed answer tests the judge and not the application."""

from typing import Self

from digline.core.verdict import at_least
from digline.gate.decide import Decision, Movement, error
from digline.gate.fixed import FixedRule
from digline.gate.protocols import GateContext, RowTerms
from digline.gate.rows import format_score
from digline.gate.spec import CalibrationRange
from digline.run.results import CheckResult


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
            return Decision("passed", "unchanged" if self.terms.before else "new")
        limits = f"{format_score(allowed.low)} to {format_score(allowed.high)}"
        return error(f"the judge is out of calibration: {format_score(score)} is outside {limits}")
