"""Builds the score table: how good a run is, and how it differs from a baseline or from another run.

A case is paired only if it has the same digest on both sides, and both judged it. Adaptive sampling asks
again where a row looks worse, which would bias a mean of all samples. So if either side was sampled that way,
both are read by single answers: a check by the samples that every case got, and an aggregate by the first.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from msgspec import structs

from digline.core.aggregates import Aggregate, CaseScore
from digline.core.checks.budgets import budget_score
from digline.core.verdict import at_least
from digline.gate.aggregate_calculator import AggregateCalculator
from digline.gate.paired import PairedDifference, compare_jackknifed, compare_paired
from digline.gate.sides import Measure, Side
from digline.gate.spec import CheckSpec
from digline.gate.statistics import Scored, mean
from digline.run.results import CheckResult

OWN_CHECKS = "(own checks)"


@dataclass(frozen=True, slots=True)
class ScoreLine:
    """One check or aggregate, over all cases or over one group."""

    name: str
    """Its row name without the group, or `OWN_CHECKS` for all the checks that single cases declare."""
    kind: Literal["check", "aggregate"]
    group: str | None
    cases: int
    """How many were judged now. `score` and `pass_rate` are over all of these, paired or not."""
    score: float
    pass_rate: float | None = None
    """None for an aggregate, and for a `Pairwise` check."""
    difference: PairedDifference | None = None
    """None when no case is paired."""
    pass_difference: PairedDifference | None = None
    tolerance: float = 0.0
    is_timed: bool = False
    """Load slows all of a run's calls together, so their latencies are not independent evidence."""
    not_judged: int = 0
    """The cases that ran, and are not among `cases` because of an error."""

    @property
    def label(self) -> str:
        return self.name if self.group is None else f"{self.name}[group={self.group}]"

    @property
    def moved(self) -> bool:
        """Whether its change is significant, or more than its tolerance."""
        if (found := self.difference) is None:
            return False
        return (found.is_significant and not self.is_timed) or not at_least(self.tolerance, abs(found.change))


@dataclass(frozen=True, slots=True)
class Amounts:
    """The cost or the latency of one answer."""

    cases: int
    mean: float
    median: float
    p95: float


@dataclass(frozen=True, slots=True)
class AmountLine:
    now: Amounts | None = None
    """None when it was not recorded."""
    before: Amounts | None = None
    """Over the paired cases."""
    difference: PairedDifference | None = None
    """Of the mean."""


@dataclass(frozen=True, slots=True)
class ScoreTable:
    lines: tuple[ScoreLine, ...] = ()
    """The checks and then the aggregates, in declared order, each followed by its groups."""
    cost: AmountLine = AmountLine()
    """The target's, in dollars. Judges are not in it."""
    latency: AmountLine = AmountLine()
    """In milliseconds."""
    cases: int = 0
    left_out: int = 0
    """The cases that lack a pair on some check which has pairs: new, edited, or not judged on one side."""
    by_first_sample: bool = False


def build_score_table(now: Side, before: Side | None = None) -> ScoreTable:
    """Scores one side and, if there is another, compares it with that."""
    return _Tabulator(now, before).build()


class _Value(NamedTuple):
    score: float
    passed: float


@lru_cache(maxsize=256, typed=True)  # Most cases share a few scores.
def _make_value(score: float, status: str) -> _Value:
    return _Value(score, float(status == "pass"))


class _Case(NamedTuple):
    """One case on one line. `today` differs from `now` where only some of its own checks are paired."""

    now: _Value
    before: _Value | None
    today: _Value


class _Tabulator:
    def __init__(self, now: Side, before: Side | None) -> None:
        self._now = now
        self._before = before or Side(now.config, {}, {}, 1, now.classes)
        self._config = now.config
        self._by_answer = now.is_adaptive or self._before.is_adaptive
        self._left_out: set[str] = set()

    def build(self) -> ScoreTable:
        lines = [line for check in self._config.checks for line in self._tabulate_check(check)]
        lines += self._tabulate_own_checks()
        for check in self._config.aggregates:
            if check.group is None:
                lines += self._tabulate_aggregate(check)
        cost, latency = self._compare_amounts("cost_usd"), self._compare_amounts("latency_ms")
        return ScoreTable(
            tuple(lines), cost, latency, len(self._now.scored), len(self._left_out), self._by_answer
        )

    @cached_property
    def _earlier(self) -> Mapping[str, Mapping[str, Scored]]:
        """The other side's scores, of the cases that are the same on both."""
        then, today = self._before.config.cases, self._config.cases
        scored = self._before.scored.items()
        return {
            case: each for case, each in scored if case in today and then[case].digest == today[case].digest
        }

    def _read_case(self, case: str, check: CheckSpec) -> _Case | None:
        if (now := self._now.scored[case].get(check.key)) is None:
            return None
        value, before = self._read_value(self._now, now, check), self._find_earlier(case, check)
        return _Case(value, self._read_value(self._before, before, check) if before else None, value)

    def _find_earlier(self, case: str, check: CheckSpec) -> Scored | None:
        found = self._earlier[case].get(check.key) if case in self._earlier else None
        if check.pairwise and not _share_approved_answer(found, self._now.scored[case][check.key]):
            return None
        if found is None or check.cap is None or not found.measured or self._before.config is self._config:
            return found
        # Another run may have had another cap, which is no change of the system.
        scores = tuple(budget_score(each, check.cap) for each in found.measured)
        return structs.replace(found, score=min(scores), samples=scores if found.samples else ())

    def _read_value(self, side: Side, scored: Scored, check: CheckSpec) -> _Value:
        if self._by_answer:
            return _Value(*side.score_by_answer(scored, check))
        return _make_value(scored.score or 0.0, scored.status)

    def _tabulate_check(self, check: CheckSpec) -> Iterator[ScoreLine]:
        cases = {case: found for case in self._now.scored if (found := self._read_case(case, check))}
        if any(each.before for each in cases.values()):
            ran = (case for case, result in self._now.results.items() if check.key in result.checks)
            self._left_out.update(case for case in ran if case not in cases or cases[case].before is None)
        unscored = (case for case in self._now.results if case not in cases)
        errored = [case for case in unscored if self._now.has_error(case, [check])]
        for line in self._tabulate_cases(check.row_name, cases, errored):
            limited = replace(line, tolerance=check.tolerance, is_timed=check.is_latency_budget)
            # An approved answer never loses to itself, so an equally good system would seem to pass less.
            yield replace(limited, pass_rate=None, pass_difference=None) if check.pairwise else limited

    def _tabulate_own_checks(self) -> Iterator[ScoreLine]:
        """A case's own checks read the same answers, so they count together, by their mean."""
        cases, owners = {}, [case for case in self._now.scored if self._config.cases[case].checks]
        for case in owners:
            rows = [row for check in self._config.cases[case].checks if (row := self._read_case(case, check))]
            if paired := [(row.before, row.now) for row in rows if row.before]:
                before, today = map(_average, zip(*paired, strict=True))
                cases[case] = _Case(_average([row.now for row in rows]), before, today)
            elif rows:
                value = _average([row.now for row in rows])
                cases[case] = _Case(value, None, value)
        if any(each.before for each in cases.values()):
            self._left_out.update(case for case in owners if case not in cases or cases[case].before is None)
        unscored = (case for case in self._now.results if case not in cases)
        errored = [case for case in unscored if self._now.has_error(case, self._config.cases[case].checks)]
        return self._tabulate_cases(OWN_CHECKS, cases, errored)

    def _tabulate_cases(
        self, name: str, cases: Mapping[str, _Case], errored: list[str]
    ) -> Iterator[ScoreLine]:
        errors = self._split_by_group(errored)
        for group, ids in self._split_by_group(list(cases)).items():
            found = [cases[case] for case in ids]
            score, passed = _average([each.now for each in found])
            paired = [(each.before, each.today) for each in found if each.before]
            difference = pass_difference = None
            if paired:
                scores, passes = (
                    [[pair[side][part] for pair in paired] for side in (0, 1)] for part in (0, 1)
                )
                difference = compare_paired(*scores)
                pass_difference = difference if passes == scores else compare_paired(*passes)
            line = ScoreLine(name, "check", group, len(found), score, passed, difference, pass_difference)
            yield replace(line, not_judged=len(errors.get(group, ())))

    def _split_by_group(self, cases: list[str]) -> dict[str | None, list[str]]:
        """Returns all the cases under None, and then each group's."""
        groups = defaultdict(list)
        for case in cases:
            if group := self._config.cases[case].group:
                groups[group].append(case)
        return {None: cases, **dict(sorted(groups.items()))} if cases else {}

    def _tabulate_aggregate(self, check: CheckSpec) -> Iterator[ScoreLine]:
        calculator = AggregateCalculator(self._config, check)
        aggregate, over = calculator.aggregate, calculator.over
        scored = {case: each[over.key] for case, each in self._now.scored.items() if over.key in each}
        earlier = {case: found for case in scored if (found := self._find_earlier(case, over))}
        if check.metric and any(each.status == "fail" and not each.predictions for each in earlier.values()):
            earlier = {}  # They are older than the aggregate, and do not say what a miss was taken for.
        now = today = self._count(calculator, self._now, scored)
        if check.metric and self._before.classes and not self._now.classes <= self._before.classes:
            calculator = replace(calculator, other_classes=self._before.classes)
            today = self._count(calculator, self._now, scored)
        before = self._count(calculator, self._before, earlier)
        errors = self._split_by_group(
            [case for case in self._now.results if self._now.has_error(case, [over])]
        )
        declared = {each.name for each in self._config.aggregates}
        for group, cases in self._split_by_group(list(now)).items():
            if group is not None and f"{check.name}[group={group}]" not in declared:
                continue
            if (score := aggregate.compute_unrounded([now[case] for case in cases])) is None:
                continue
            paired = [case for case in cases if case in before]
            difference = _compare_aggregate(
                aggregate, [before[c] for c in paired], [today[c] for c in paired]
            )
            line = ScoreLine(check.row_name, "aggregate", group, len(cases), score, difference=difference)
            yield replace(line, tolerance=check.tolerance, not_judged=len(errors.get(group, ())))

    def _count(
        self, calculator: AggregateCalculator, side: Side, scored: Mapping[str, Scored]
    ) -> dict[str, CaseScore]:
        """Returns the cases that the aggregate counts, as it sees them."""
        if self._by_answer:
            scored = {
                case: side.reduce_to_first_sample(each, calculator.over) for case, each in scored.items()
            }
        found = ((case, calculator.to_case_score(case, each)) for case, each in scored.items())
        return {case: each for case, each in found if calculator.aggregate.counts(each)}

    def _compare_amounts(self, measure: Measure) -> AmountLine:
        now, earlier = self._now.collect_amounts(measure), self._before.collect_amounts(measure)
        if not now:
            return AmountLine()
        whole = _summarize_amounts(list(now.values()))
        if not (paired := [case for case in now if case in earlier and case in self._earlier]):
            return AmountLine(whole)
        difference = compare_paired([mean(earlier[c]) for c in paired], [mean(now[c]) for c in paired])
        return AmountLine(whole, _summarize_amounts([earlier[case] for case in paired]), difference)


def find_lines_judged_apart(one: Side, other: Side) -> set[str]:
    """Returns the lines with a case that the two sides judged against different approved answers."""
    names = set()
    for case in one.scored.keys() & other.scored.keys():
        for check in one.config.pairwise_checks_of(case):
            ours, theirs = one.scored[case].get(check.key), other.scored[case].get(check.key)
            if ours and theirs and not _share_approved_answer(theirs, ours):
                names.add(check.row_name if check in one.config.checks else OWN_CHECKS)
    return names


def _share_approved_answer(before: Scored | None, now: Scored) -> bool:
    """Tells whether two `Pairwise` scores can be compared. An entry's is of the answer that counts now."""
    pairings = (each.pairing for each in (before, now) if isinstance(each, CheckResult))
    return len({each.approved for each in pairings if each}) == 1


def _average(values: Sequence[_Value]) -> _Value:
    return _Value(mean([each.score for each in values]), mean([each.passed for each in values]))


def _compare_aggregate(
    aggregate: Aggregate, before: Sequence[CaseScore], now: Sequence[CaseScore]
) -> PairedDifference | None:
    then, today = aggregate.compute_unrounded(before), aggregate.compute_unrounded(now)
    if then is None or today is None:
        return None
    if not aggregate.COUNTS_STATUSES:
        return compare_paired([each.score or 0.0 for each in before], [each.score or 0.0 for each in now])
    without = zip(aggregate.compute_without_each(before), aggregate.compute_without_each(now), strict=True)
    changes = [None if old is None or new is None else new - old for old, new in without]
    moves = [
        None
        if (old.status, old.prediction) == (new.status, new.prediction)
        else (new.status == "pass") - (old.status == "pass")
        for old, new in zip(before, now, strict=True)
    ]
    return compare_jackknifed(then, today, changes, moves)


def _summarize_amounts(by_case: Sequence[Sequence[float]]) -> Amounts:
    ordered = sorted(amount for amounts in by_case for amount in amounts)
    average = mean([mean(amounts) for amounts in by_case])
    return Amounts(len(by_case), average, _find_quantile(ordered, 0.5), _find_quantile(ordered, 0.95))


def _find_quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolates between the two nearest values, as NumPy does."""
    place = share * (len(ordered) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)
