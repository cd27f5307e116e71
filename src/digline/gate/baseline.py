"""A baseline: what a team has accepted, and what has changed under test since."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec
from msgspec import structs

from digline.checks.budgets import budget_score
from digline.core.verdict import status_of
from digline.gate.spec import CheckSpec, GateConfig, SuiteInfo, check_key
from digline.run.results import CaseResult, Number, Record, get_reported_config
from digline.run.target import Scalar


class BaselineEntry(Record):
    """One accepted row."""

    check: str
    identity: str
    case_digest: str = msgspec.field(name="case")
    """The digest of the case that it was measured with; for an aggregate, of all its cases."""
    status: Literal["pass", "fail"]
    score: Number
    samples: tuple[Number, ...] = ()
    measured: tuple[Number, ...] = ()
    """A budget's raw measurements."""
    nth: int = 0
    votes: bool = False
    """Its samples are a repeated judge's votes on one answer."""
    predictions: tuple[str | None, ...] = ()
    """One for each of `answer_scores`. Empty if no `Classification` counted it when it was accepted."""
    masked: tuple[str, ...] = ()
    """If its check approves an answer: the names of the PII patterns that masked part of that answer."""

    @property
    def key(self) -> str:
        return check_key(self.check, self.identity, self.nth)

    @property
    def answer_scores(self) -> tuple[float, ...]:
        """One score for each answer. A judge's votes on a single answer say nothing of the target's noise."""
        return self.samples if self.samples and not self.votes else (self.score,)

    def score_under_cap(self, cap: float | None) -> Self:
        """Returns a budget's entry as it scores under today's cap, and any other as it is."""
        if cap is None or not self.measured:
            return self
        # The status stays as accepted: a tighter cap must not make a known failure that nobody approved.
        scores = tuple(budget_score(measured, cap) for measured in self.measured)
        return structs.replace(self, score=min(scores), samples=scores if self.samples else ())

    def is_outdated(self, config: GateConfig, check: CheckSpec) -> bool:
        """Tells whether the threshold has moved across this score, which no test for a change would see."""
        return self.status != status_of(self.score, check.threshold) and not config.fails_on_any_sample(check)


@dataclass(frozen=True, slots=True)
class Baseline:
    """The content of one baseline file."""

    file: str
    """The name of the suite file that it belongs to."""
    config: GateConfig
    entries: Mapping[str, Mapping[str, BaselineEntry]] = field(default_factory=dict)
    """By case id, then check key."""
    aggregates: Mapping[str, BaselineEntry] = field(default_factory=dict)
    answers: Mapping[str, str] = field(default_factory=dict)
    """With `keep_answers`: the accepted answer of each case."""
    reported_config: Mapping[str, Scalar] = field(default_factory=dict)
    rates: Mapping[str, Scalar] = field(default_factory=dict)

    def entry(self, case_id: str, case_digest: str, check: CheckSpec) -> BaselineEntry | None:
        """Returns the entry for this version of the case and check.

        A budget's is scored under today's cap.
        """
        of_case = self.entries.get(case_id)
        entry = of_case.get(check.key) if of_case else None
        if entry is None or entry.case_digest != case_digest:
            return None
        return entry.score_under_cap(check.cap)

    def approved_answer(self, config: GateConfig, case_id: str) -> str | None:
        """Returns the kept answer, if it was given to today's version of the case."""
        entries = self.entries.get(case_id, {})
        # Where a case has checks that approve its answer, only their rows replace it.
        approving = [
            entries[check.key] for check in config.approving_checks_of(case_id) if check.key in entries
        ]
        versions = {entry.case_digest for entry in approving or entries.values()}
        return self.answers.get(case_id) if versions == {config.cases[case_id].digest} else None

    def tolerance(self, check: CheckSpec, case_id: str | None = None) -> float:
        """Returns the stricter of the accepted tolerance and today's."""
        if not check.tolerance:
            return 0.0
        accepted = self.config.checks_by_key.get(check.key)
        if accepted is None and case_id and case_id in self.config.cases:
            accepted = next((own for own in self.config.cases[case_id].checks if own.key == check.key), None)
        if accepted is None:
            return check.tolerance
        return min(accepted.tolerance, check.tolerance)


@dataclass(frozen=True, slots=True)
class BaselineLookup:
    """What the search for a suite's baseline found."""

    baseline: Baseline | None = None
    key: str | None = None
    problem: str | None = None
    """Why it cannot be read, and the way out."""
    borrowed: bool = False
    """It is the declared environment's, for want of this one's."""
    older: tuple[str, ...] = ()
    """This suite file's baselines that lie under another tenant, name or environment."""
    undeclared: tuple[str, ...] = ()
    """Its baselines of environments that it does not declare, which no run can be held against."""
    foreign: str | None = None
    """With no baseline of ours: the file in which the published `digline` package keeps this suite's."""
    renamed_from: str | None = None
    """The suite file that the baseline names, if that is gone and this one has taken its place."""

    @property
    def own(self) -> "BaselineLookup":
        """The same without a borrowed baseline, which no promotion starts from or replaces."""
        return BaselineLookup() if self.borrowed else self

    def needs_whole_promotion(self, info: SuiteInfo) -> bool:
        """Tells whether this is a further environment's first baseline, which must have every row."""
        first = self.borrowed or self.baseline is None
        return first and info.environment != info.declared_environment


DifferenceKind = Literal["artifact", "config", "list_price"]
_Table = Mapping[str, Scalar]


@dataclass(frozen=True, slots=True)
class Difference:
    """Something under test that changed since the baseline. It explains failures, and gates nothing."""

    kind: DifferenceKind
    name: str
    before: str | None
    now: str | None
    withheld: bool = False


def list_run_differences(
    baseline: Baseline | None, config: GateConfig, results: Mapping[str, CaseResult]
) -> tuple[Difference, ...]:
    """Returns what changed between the baseline and the run that gave these results."""
    if baseline is None:
        return ()
    return tuple(find_differences(baseline, config, *get_reported_config(results)))


def find_differences(
    baseline: Baseline, config: GateConfig, reported: _Table, rates: _Table
) -> Iterator[Difference]:
    """Yields the prompts, target settings and list prices that are not as the baseline has them."""
    yield from _compare_tables("artifact", baseline.config.artifacts, config.artifacts)
    # With no answer in hand, nothing is known of what the target would have reported.
    before = {**baseline.config.target_config, **(baseline.reported_config if reported else {})}
    now = {**config.target_config, **reported}
    yield from _compare_tables("config", before, now)
    same_model = before.get("model") == now.get("model")
    if same_model and baseline.rates.get("pricing") == rates.get("pricing") == "list":
        yield from _compare_tables("list_price", baseline.rates, rates)


def _compare_tables(kind: DifferenceKind, before: _Table, now: _Table) -> Iterator[Difference]:
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            texts = [None if side.get(name) is None else str(side[name]) for side in (before, now)]
            yield Difference(kind, name, texts[0], texts[1])
