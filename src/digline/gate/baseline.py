"""What a team has accepted, and which baseline a run is held against."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from digline.core.checks.budgets import budget_score
from digline.gate.rules import CheckRule, Heading, Rules, check_key
from digline.run.target import Scalar


@dataclass(slots=True)
class Entry:
    """One accepted row."""

    check: str
    identity: str
    case: str
    """The digest of the case that it was measured with; for an aggregate, of all its cases."""
    status: Literal["pass", "fail"]
    score: float
    samples: tuple[float, ...] = ()
    measured: tuple[float, ...] = ()
    """A budget's raw measurements."""
    nth: int = 0
    votes: bool = False
    """Its samples are a repeated judge's votes on one answer."""

    @property
    def key(self) -> str:
        return check_key(self.check, self.identity, self.nth)


@dataclass(frozen=True, slots=True)
class Baseline:
    file: str
    rules: Rules
    entries: Mapping[str, Mapping[str, Entry]] = field(default_factory=dict)
    """By case id, then check key."""
    aggregates: Mapping[str, Entry] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)
    reported_config: Mapping[str, Scalar] = field(default_factory=dict)
    rates: Mapping[str, Scalar] = field(default_factory=dict)

    def entry(self, case_id: str, case_digest: str, rule: CheckRule) -> Entry | None:
        """The entry that still speaks of this case and this check, in today's terms."""
        of_case = self.entries.get(case_id)
        entry = of_case.get(rule.key) if of_case else None
        if entry is None or entry.case != case_digest:
            return None
        if rule.cap is None or not entry.measured:
            return entry
        # The status stays as accepted: a tighter cap must not make a known failure that nobody approved.
        scores = tuple(budget_score(measured, rule.cap) for measured in entry.measured)
        return replace(entry, score=min(scores), samples=scores if entry.samples else ())

    def tolerance(self, rule: CheckRule, case_id: str | None = None) -> float:
        """The stricter of the accepted tolerance and today's."""
        if not rule.tolerance:
            return 0.0
        case = self.rules.cases.get(case_id) if case_id else None
        for accepted in (*self.rules.checks, *self.rules.aggregates, *(case.checks if case else ())):
            if accepted.key == rule.key:
                return min(accepted.tolerance, rule.tolerance)
        return rule.tolerance


@dataclass(frozen=True, slots=True)
class Reference:
    """What the search for a suite's baseline found."""

    baseline: Baseline | None = None
    key: str | None = None
    problem: str | None = None
    """Why it cannot be read, and the way out."""
    borrowed: bool = False
    """It is the declared environment's, for want of this one's."""
    older: tuple[str, ...] = ()
    """This suite file's baselines that lie under another tenant, name or environment."""

    def needs_whole_promotion(self, heading: Heading) -> bool:
        """A further environment's first baseline replaces the borrowed one, so it must have every row."""
        first = self.borrowed or self.baseline is None
        return first and heading.environment != heading.declared_environment
