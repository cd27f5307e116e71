"""Works out the figures of one column: how good a side is, and how it differs from the first side.

A case is paired only if it has the same digest on both sides, and both judged it. A cell's value is over all
the cases that its own side judged, and its difference over the paired ones. Adaptive sampling asks again
where a row looks worse, which would bias a mean of all samples. So if any side was sampled that way, all are
read by single answers: a check by the samples that every case got, and an aggregate by the first.

Every cell knows how many of the table's cases it lacks, and what the gate made of the rows behind it, so that
its words can neither pass a part off as the whole nor contradict the gate.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import structs

from digline.checks.aggregates import Aggregate, CaseScore
from digline.checks.budgets import budget_score
from digline.compare.sides import Side, are_comparable
from digline.core.verdict import DECIMALS, at_least
from digline.gate.aggregate_scores import AggregateCalculator
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig
from digline.gate.stats import PairedDifference, Scored, Tally, compare_jackknifed, compare_paired, mean

OWN_CHECKS = "(own checks)"
_LEAST_SHOWN = 0.0005  # Scores are written to three decimals.

LineKind = Literal["check", "aggregate", "cost", "latency"]
Finding = Literal["better", "worse", "too_close", "same", "about_same"]


class Subject(NamedTuple):
    """What a line is about."""

    name: str
    """A row name without its group, `OWN_CHECKS` for all that single cases declare, `cost` or `latency`."""
    kind: LineKind


AMOUNTS = {"cost_usd": Subject("cost", "cost"), "latency_ms": Subject("latency", "latency")}


class Amounts:
    """The cost of one answer in dollars, without judges, or its latency in milliseconds."""

    def __init__(self, by_case: Sequence[Sequence[float]]) -> None:
        ordered = sorted(chain.from_iterable(by_case))
        self.cases = len(by_case)
        self.mean = mean(list(map(mean, by_case)))
        self.median = _find_quantile(ordered, 0.5)
        self.p95 = _find_quantile(ordered, 0.95)


def _find_quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolates between the two nearest values, as NumPy does. `statistics` rounds in another way."""
    place = share * (len(ordered) - 1)
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)


class Measured(NamedTuple):
    """A budget's mean measurement, and its difference from the first side."""

    budget: CheckSpec
    mean: float
    difference: PairedDifference | None


@dataclass(slots=True)
class Cell:
    """One side's figures on one line. `ColumnScorer` fills it in, and the table adds its finding."""

    value: float
    """A score, or a mean amount."""
    cases: int
    """How many `value` and `pass_rate` are over, paired or not."""
    missing: int = 0
    """The further cases that its line is about: not run, not reported or not judged."""
    not_judged: int = 0
    """Those of them that ran, and ended in an error."""
    is_edited: bool = False
    """The first side has another version of its check, judge or budget."""
    pass_rate: float | None = None
    """Only of a check whose score is a level of quality."""
    amounts: Amounts | None = None

    difference: PairedDifference | None = None
    """From the first side. None there, and when no case is paired."""
    pass_difference: PairedDifference | None = None
    amounts_before: Amounts | None = None
    """The first side's, over the paired cases."""
    measured: Measured | None = None
    """Of a budget: what a reader is shown in place of its scores."""
    latency: PairedDifference | None = None
    """In milliseconds, if the value is a latency or is scored from one."""
    is_carried_over: bool = False
    """Its baseline is a cost that the run last promoted did not measure."""
    promoted_cost: float | None = None
    """If so, what a case cost in that run. A merge has none."""
    tolerance: float = 0.0

    failed_rows: int = 0
    """How many of the rows behind it the gate failed."""
    failed_run_rows: list[str] = field(default_factory=list)
    """The names of those that test all cases together, as drift does."""
    failed_within_limit: bool = False
    """The gate failed rows that its pass rate counts as passing: they meet their limit, but got worse."""
    worse_rows: int = 0
    """How many it would have failed as worse, but for a promotion."""
    finding: Finding | None = None
    adjusted_p_value: float | None = None
    cases_to_settle: int | None = None

    @property
    def has_moved(self) -> bool:
        """Whether its change would be significant on its own, or is more than its tolerance."""
        if self.difference is None or self.finding == "about_same":
            return False
        return self.difference.is_significant or not at_least(self.tolerance, abs(self.difference.change))

    def count_row(self, row: Row) -> None:
        """Counts a row behind it that failed, or would have but for a promotion."""
        if row.outcome != "failed":
            self.worse_rows += 1
            return
        self.failed_rows += 1
        if row.is_run_wide and not (row.check and row.check.over):
            self.failed_run_rows.append(row.name)
        meets_limit = not row.is_run_wide and row.now and row.now.status == "pass"
        if self.pass_rate == 1 or (meets_limit and self.pass_rate is not None):
            self.failed_within_limit = True


CellsByGroup = dict[str | None, Cell]
"""The cell over all cases is under None."""
_ChecksByCase = Mapping[str, Sequence[CheckSpec]]
_Tallies = dict[str, Tally]


class ColumnScorer:
    """Scores one side, and pairs its cases with those of the first, if it is not itself the first."""

    def __init__(
        self, side: Side, first: Side | None, cases: Mapping[str, CaseSpec], *, by_answer: bool
    ) -> None:
        """`cases` are those that any side counts, whether or not it ran them."""
        self._side = side
        self._cases = {**cases, **{case: side.config.cases[case] for case in side.scored}}
        self._config = side.config
        self._first = first or Side(side.config, {}, side.samples, side.classes)
        self._by_answer = by_answer
        self.unpaired_cases: set[str] = set()
        """Those that lack a pair on some line which has pairs: new, edited, or not judged on one side."""
        self.incomparable: set[str] = set()
        """The lines with a case that both sides judged, but against different answers."""

    def score(self) -> dict[Subject, CellsByGroup]:
        """Returns the cells of every line that the side declares, in that order."""
        lines = {}
        for check in self._config.checks:
            checks = dict.fromkeys(self._cases, (check,))
            lines[Subject(check.row_name, "check")] = self._score_checks(check.row_name, checks, check)
        # The checks that single cases declare read the same answers, so they share a line.
        own = {case: spec.checks for case, spec in self._cases.items() if spec.checks}
        lines[Subject(OWN_CHECKS, "check")] = self._score_checks(OWN_CHECKS, own, None)
        for check in self._config.aggregates:
            if check.group is None:
                lines[Subject(check.row_name, "aggregate")] = self._score_aggregate(check)
        for measure, subject in AMOUNTS.items():
            lines[subject] = self._score_amounts(measure)

        gate = Gate(self._config)
        for row in self._side.rows:
            if row.outcome == "failed" or (row.accepted and row.change == "worse"):
                for subject, group in _find_lines_of_row(gate, row):
                    if cell := lines.get(subject, {}).get(group):
                        cell.count_row(row)
        return lines

    def _score_checks(self, name: str, checks: _ChecksByCase, shared: CheckSpec | None) -> CellsByGroup:
        """Scores a line from each case's checks on it. `shared` is the check, if all cases have the same."""
        judged, before, now = self._tally_cases(name, checks)
        cells = {}
        for group, cases in self._split_by_group(judged).items():
            whole = Tally.average([judged[case] for case in cases])
            cell = cells[group] = Cell(whole.score, len(cases))
            paired = [case for case in cases if case in before]
            scores, rates = [], []
            for case in paired:
                scores.append((before[case].score, now[case].score))
                rates.append((before[case].pass_rate, now[case].pass_rate))
            cell.difference = _compare_pairs(scores)
            # An approved answer never loses to itself, so an equally good system would seem to pass less.
            if shared is None or shared.scores_quality:
                cell.pass_rate = whole.pass_rate
                cell.pass_difference = _compare_pairs(rates)
            if shared and shared.measure:
                amounts = {case: self._side.measure(case, shared) for case in cases}
                moved = _compare_pairs((self._first.measure(case, shared), amounts[case]) for case in paired)
                cell.measured = Measured(shared, mean(list(amounts.values())), moved)
                self._note_amounts(cell, shared.measure, moved)
            if shared:
                self._hold_to_standard(cell, shared)
        return self._count_missing(cells, checks, judged)

    def _tally_cases(self, name: str, checks: _ChecksByCase) -> tuple[_Tallies, _Tallies, _Tallies]:
        """Returns each case's mean over its checks, and each side's over those that both judged."""
        judged, before, now = {}, {}, {}
        unpaired = []
        for case, of_case in checks.items():
            all_ours, theirs, ours = [], [], []
            for check in of_case:
                if scored := self._side.scored.get(case, {}).get(check.key):
                    all_ours.append(self._tally(self._side, scored, check))
                    earlier = self._find_before(case, check)
                    if earlier and are_comparable(earlier, scored):
                        theirs.append(self._tally(self._first, earlier, check))
                        ours.append(all_ours[-1])
                    elif earlier:
                        self.incomparable.add(name)
            if all_ours:
                judged[case] = Tally.average(all_ours)
            if ours:
                before[case], now[case] = Tally.average(theirs), Tally.average(ours)
            elif self._side.list_results(case, of_case):
                unpaired.append(case)
        if before:
            self.unpaired_cases.update(unpaired)
        return judged, before, now

    def _tally(self, side: Side, scored: Scored, check: CheckSpec) -> Tally:
        # The noise gate holds answers against answers, so a promotion's table must read as a run's does.
        if self._by_answer or self._config.false_alarms is not None:
            return side.tally_fair_samples(scored, check)
        return Tally.of(scored)

    def _is_on_first_side(self, case: str) -> bool:
        if case not in self._first.scored:
            return False
        return self._first.config.cases[case].digest == self._config.cases[case].digest

    def _find_before(self, case: str, check: CheckSpec) -> Scored | None:
        """Returns what the first side scored on this version of the case and the check."""
        if not self._is_on_first_side(case):
            return None
        before = self._first.scored[case].get(check.key)
        if before is None or check.cap is None or not before.measured:
            return before
        # It may have had another cap, which is no change of the system.
        scores = tuple(budget_score(amount, check.cap) for amount in before.measured)
        return structs.replace(before, score=min(scores), samples=before.samples and scores)

    def _split_by_group(self, cases: Iterable[str]) -> dict[str | None, list[str]]:
        """Returns all the cases under None, and each group's under its name."""
        groups: dict[str | None, list[str]] = defaultdict(list)
        for case in cases:
            groups[None].append(case)
            if group := self._cases[case].group:
                groups[group].append(case)
        return groups

    def _score_aggregate(self, check: CheckSpec) -> CellsByGroup:
        calculator = AggregateCalculator(self._config, check)
        scored_now, scored_before = self._select_counted_rows(calculator)
        now = comparable_now = self._count_cases(calculator, self._side, scored_now)
        if check.metric and self._first.classes and not self._side.classes <= self._first.classes:
            # An answer that named no class there may name a new one here, which is no change of the system.
            calculator = replace(calculator, other_classes=self._first.classes)
            comparable_now = self._count_cases(calculator, self._side, scored_now)
        before = self._count_cases(calculator, self._first, scored_before)

        rows = {row.name: row for row in self._side.rows if row.is_run_wide}
        declared = {aggregate.name for aggregate in self._config.aggregates}
        cells = {}
        for group, cases in self._split_by_group(now).items():
            suffix = "" if group is None else f"[group={group}]"
            if check.name + suffix not in declared:
                continue
            score = calculator.aggregate.compute_unrounded([now[case] for case in cases])
            if score is None:
                continue
            cell = cells[group] = Cell(score, len(cases))
            if pairs := [(before[case], comparable_now[case]) for case in cases if case in before]:
                cell.difference = _compare_aggregate(calculator.aggregate, pairs)
            if self._first.is_baseline and (row := rows.get(check.row_name + suffix)):
                _follow_row(cell, row)
            self._hold_to_standard(cell, check)
        return self._count_missing(cells, dict.fromkeys(self._cases, (calculator.over,)), scored_now)

    def _select_counted_rows(
        self, calculator: AggregateCalculator
    ) -> tuple[dict[str, Scored], dict[str, Scored]]:
        """Returns the scores of the check that an aggregate counts, by case: here, and on the first side."""
        now, before = {}, {}
        for case, scored in self._side.scored.items():
            if calculator.over.key in scored:
                now[case] = scored[calculator.over.key]
                earlier = self._find_before(case, calculator.over)
                if earlier and are_comparable(earlier, now[case]):
                    before[case] = earlier
        # Rows that were scored before the aggregate was added do not say what a miss was taken for.
        lacks_predictions = any(row.status == "fail" and not row.predictions for row in before.values())
        if calculator.check.metric and lacks_predictions:
            before.clear()
        return now, before

    def _count_cases(
        self, calculator: AggregateCalculator, side: Side, by_case: Mapping[str, Scored]
    ) -> dict[str, CaseScore]:
        """Returns the cases that the aggregate counts, as it sees them."""
        counted = {}
        for case, scored in by_case.items():
            if self._by_answer and not calculator.check.k:
                scored = side.reduce_to_first_sample(scored, calculator.over)
            case_score = calculator.to_case_score(case, scored)
            if calculator.aggregate.counts(case_score):
                counted[case] = case_score
        return counted

    def _score_amounts(self, measure: str) -> CellsByGroup:
        now = self._side.collect_amounts(measure)
        if not now:
            return {}
        amounts = Amounts(list(now.values()))
        cell = Cell(amounts.mean, amounts.cases, amounts=amounts)
        before = self._first.collect_amounts(measure)
        if paired := [case for case in now if case in before and self._is_on_first_side(case)]:
            cell.amounts_before = Amounts([before[case] for case in paired])
            cell.difference = _compare_pairs((mean(before[case]), mean(now[case])) for case in paired)
            self._note_amounts(cell, measure, cell.difference)
        checks = {case: (*self._config.checks, *spec.checks) for case, spec in self._cases.items()}
        return self._count_missing({None: cell}, checks, now)

    def _note_amounts(self, cell: Cell, measure: str, difference: PairedDifference | None) -> None:
        """Notes what casts doubt on a difference: a latency is noisy, and a baseline's cost may be stale."""
        if measure == "latency_ms":
            cell.latency = difference
        elif difference:
            cell.promoted_cost = self._first.promoted_cost
            cell.is_carried_over = self._first.is_merged or cell.promoted_cost is not None

    def _hold_to_standard(self, cell: Cell, check: CheckSpec) -> None:
        """Gives a cell its check's tolerance, and takes its differences if the sides had other versions."""
        cell.tolerance = check.tolerance
        if is_edited(check, self._config, self._first.config):
            cell.is_edited = True
            cell.pass_difference = None
            if not check.measure:  # A budget's scores are worked out anew under today's limit.
                cell.difference = None

    def _count_missing(
        self, cells: CellsByGroup, checks: _ChecksByCase, covered: Container[str]
    ) -> CellsByGroup:
        """Tells each cell how many cases it lacks. `checks` has those that judge each case of the line."""
        for group, cases in self._split_by_group(case for case in checks if case not in covered).items():
            if cell := cells.get(group):
                cell.missing = len(cases)
                cell.not_judged = sum(self._side.has_error(case, checks[case]) for case in cases)
        return cells


def is_edited(check: CheckSpec, config: GateConfig, first: GateConfig) -> bool:
    """Tells whether `first` has another version of one of `config`'s checks, or of what that counts."""
    for earlier in (*first.checks, *first.aggregates):
        if earlier.row_name == check.row_name:
            # A budget is compared by its pass rate, which its limits move.
            if check.measure and (earlier.cap, earlier.threshold) != (check.cap, check.threshold):
                return True
            if earlier.code and check.code and earlier.code != check.code:
                return True
            if (earlier.key, earlier.over) != (check.key, check.over):
                return True
            over = config.checks_by_key.get(check.over or "")
            return over is not None and is_edited(over, config, first)
    return False


def _follow_row(cell: Cell, row: Row) -> None:
    """Gives an aggregate's cell the figures of its row, if it has others.

    The gate holds an aggregate to the score that was accepted, and reads all samples. The cell is worked out
    from the cases' entries, which may have been accepted one by one since, and from first samples.
    """
    paired = cell.difference
    if not (paired and row.before and row.now) or row.now.score is None:
        return
    before, value = row.before.score, row.now.score
    if abs(before - paired.before) < _LEAST_SHOWN and abs(value - cell.value) < _LEAST_SHOWN:
        return
    now = value if paired.pairs == cell.cases else paired.now
    change = round(now - before, DECIMALS)
    tested, interval = paired, None
    if change * paired.change > 0 or change == paired.change:
        # Both moved the same way, so the test over the cases still speaks of this change.
        shift = change - paired.change
        interval = paired.interval and (paired.interval[0] + shift, paired.interval[1] + shift)
    elif not change or not (row.interval or row.change in ("better", "worse")):
        cell.finding = "about_same"
    else:
        # Which cases made this change is no longer known, so it is tested as that of the fewest that could.
        total = change * paired.pairs
        moved = min(max(math.ceil(round(abs(total), 3)), 1), paired.pairs)
        least = compare_paired([0.0] * paired.pairs, [total / moved] * moved + [0.0] * (paired.pairs - moved))
        tested = replace(paired, p_value=least.p_value, cases_to_settle=least.cases_to_settle)
        if moved < paired.pairs:  # Or it would have no width.
            interval = least.interval
    cell.value = value
    cell.difference = replace(tested, before=before, now=now, change=change, interval=interval)


def _find_lines_of_row(gate: Gate, row: Row) -> set[tuple[Subject, str | None]]:
    """Returns the lines that are worked out from the same results as a row, each with its group."""
    if (aggregate := row.check) and aggregate.over:
        subject = Subject(aggregate.row_name.removesuffix(f"[group={aggregate.group}]"), "aggregate")
        return {(subject, None), (subject, aggregate.group)}

    checks: set[CheckSpec] = set()
    group = None
    if row.is_run_wide:
        checks.update(*gate.run_rows[row.name].inputs().values())
    elif row.check:
        checks.add(row.check)
        group = gate.config.cases[row.case].group
    lines: set[tuple[Subject, str | None]] = set()
    for check in checks:
        subject = Subject(check.row_name if check in gate.config.checks else OWN_CHECKS, "check")
        lines.update([(subject, None), (subject, group)])
        if check.measure in AMOUNTS:
            lines.add((AMOUNTS[check.measure], None))
    return lines


def _compare_pairs(pairs: Iterable[tuple[float, float]]) -> PairedDifference | None:
    sides = list(zip(*pairs, strict=True))
    return compare_paired(*sides) if sides else None


def _compare_aggregate(
    aggregate: Aggregate, pairs: Sequence[tuple[CaseScore, CaseScore]]
) -> PairedDifference | None:
    before, now = zip(*pairs, strict=True)
    score_before, score_now = aggregate.compute_unrounded(before), aggregate.compute_unrounded(now)
    if score_before is None or score_now is None:
        return None
    if not aggregate.COUNTS_STATUSES:
        return _compare_pairs((old.score or 0.0, new.score or 0.0) for old, new in pairs)
    # The jackknife: how much the aggregate would have changed without each case in turn.
    changes = []
    for old, new in zip(*map(aggregate.compute_without_each, (before, now)), strict=True):
        changes.append(None if old is None or new is None else new - old)
    return compare_jackknifed(score_before, score_now, changes, list(map(_measure_move, before, now)))


def _measure_move(before: CaseScore, now: CaseScore) -> int | None:
    """Returns 1 for a case that now passes, -1 for one that now fails, and 0 for another wrong class."""
    if before.status != now.status:
        return 1 if now.status == "pass" else -1
    if before.prediction != now.prediction:
        return 0
    return None
