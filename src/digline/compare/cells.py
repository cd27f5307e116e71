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
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from digline.checks.aggregates import Aggregate, CaseScore
from digline.checks.budgets import budget_score
from digline.compare.sides import Measure, Side, are_comparable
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


AMOUNTS: Mapping[Measure, Subject] = {
    "cost_usd": Subject("cost", "cost"),
    "latency_ms": Subject("latency", "latency"),
}


@dataclass(frozen=True, slots=True)
class Amounts:
    """The cost of one answer in dollars, without judges, or its latency in milliseconds."""

    cases: int
    mean: float
    median: float
    p95: float


@dataclass(frozen=True, slots=True)
class Measured:
    """A budget's mean measurement, and its difference from the first side."""

    budget: CheckSpec
    mean: float
    difference: PairedDifference | None


@dataclass(frozen=True, slots=True)
class Cell:
    """One side's figures on one line."""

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
    latencies: tuple[float, float] | None = None
    """If the value is a latency or is scored from one: its paired mean on the first side, and here."""
    is_carried_over: bool = False
    """Its baseline is a cost that the run last promoted did not measure."""
    promoted_cost: float | None = None
    """If so, what a case cost in that run. A merge has none."""
    tolerance: float = 0.0

    failed_rows: int = 0
    """How many of the rows behind it the gate failed."""
    failed_run_rows: tuple[str, ...] = ()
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


CellsByGroup = dict[str | None, Cell]
"""The cell over all cases is under None."""


class _Reading(Struct, frozen=True, gc=False):
    """One case on a check's line. There is one a row, and tracking them all sets off garbage collections."""

    now: Tally
    pair: tuple[Tally, Tally] | None
    """The first side's and this one's, over the checks of the line that both judged."""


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
        self.incomparable: set[Subject] = set()
        """The lines with a case that both sides judged, but against different answers."""

    def score(self) -> dict[Subject, CellsByGroup]:
        """Returns the cells of every line that the side declares, in that order."""
        lines = {}
        for check in self._config.checks:
            subject = Subject(check.row_name, "check")
            lines[subject] = self._score_checks(subject, dict.fromkeys(self._cases, (check,)), check)
        # The checks that single cases declare read the same answers, so they share a line.
        subject = Subject(OWN_CHECKS, "check")
        own = {case: spec.checks for case, spec in self._cases.items() if spec.checks}
        lines[subject] = self._score_checks(subject, own, None)
        for check in self._config.aggregates:
            if check.group is None:
                lines[Subject(check.row_name, "aggregate")] = self._score_aggregate(check)
        for measure, subject in AMOUNTS.items():
            lines[subject] = self._score_amounts(measure)

        for (subject, group), rows in _sort_rows_by_line(self._side).items():
            if cell := lines.get(subject, {}).get(group):
                lines[subject][group] = _add_verdicts(cell, rows)
        return lines

    def _count_missing(
        self, cells: CellsByGroup, checks: Mapping[str, Sequence[CheckSpec]], covered: Container[str]
    ) -> CellsByGroup:
        """Tells each cell how many cases it lacks. `checks` has those that judge each case of the line."""
        lacking = self._split_by_group(case for case in checks if case not in covered)
        counted = {}
        for group, cell in cells.items():
            cases = lacking.get(group, [])
            errors = sum(self._side.has_error(case, checks[case]) for case in cases)
            counted[group] = replace(cell, missing=len(cases), not_judged=errors)
        return counted

    def _mark_edited(self, cell: Cell, check: CheckSpec) -> Cell:
        """Takes the differences from a cell whose sides were not held to one standard."""
        if not is_edited(check, self._config, self._first.config):
            return cell
        # A budget's scores are worked out anew under today's limit, so only its pass rate is lost.
        difference = cell.difference if check.measure else None
        return replace(cell, is_edited=True, difference=difference, pass_difference=None)

    def _score_checks(
        self, subject: Subject, checks: Mapping[str, Sequence[CheckSpec]], shared: CheckSpec | None
    ) -> CellsByGroup:
        """Scores a line from each case's checks on it. `shared` is the check, if all cases have the same."""
        readings = self._read_cases(subject, checks)
        cells = {}
        for group, cases in self._split_by_group(readings).items():
            cell = _average_readings([readings[case] for case in cases])
            if shared:
                paired = [case for case in cases if readings[case].pair]
                cell = self._fit_to_check(cell, shared, cases, paired)
            cells[group] = cell
        return self._count_missing(cells, checks, readings)

    def _fit_to_check(
        self, cell: Cell, check: CheckSpec, cases: Sequence[str], paired: Sequence[str]
    ) -> Cell:
        if check.measure:
            now = {case: self._side.measure(case, check) for case in cases}
            difference = None
            if paired:
                difference = _compare_pairs(
                    [(self._first.measure(case, check), now[case]) for case in paired]
                )
            cell = replace(cell, measured=Measured(check, mean(list(now.values())), difference))
            if check.is_latency_budget and difference:
                cell = replace(cell, latencies=(difference.before, difference.now))
            elif difference:
                cell = self._mark_carried_cost(cell)
        if not check.scores_quality:
            # An approved answer never loses to itself, so an equally good system would seem to pass less.
            cell = replace(cell, pass_rate=None, pass_difference=None)
        return self._mark_edited(replace(cell, tolerance=check.tolerance), check)

    def _mark_carried_cost(self, cell: Cell) -> Cell:
        cost = self._first.promoted_cost
        return replace(cell, is_carried_over=self._first.is_merged or cost is not None, promoted_cost=cost)

    def _read_cases(self, subject: Subject, checks: Mapping[str, Sequence[CheckSpec]]) -> dict[str, _Reading]:
        """Reads each case by the mean of the checks that are given for it, and notes those with no pair."""
        readings = {}
        unpaired = []
        for case, of_case in checks.items():
            reading = self._read_case(subject, case, of_case)
            if reading:
                readings[case] = reading
            is_paired = reading and reading.pair
            if not is_paired and self._side.has_run(case, of_case):
                unpaired.append(case)
        if any(reading.pair for reading in readings.values()):
            self.unpaired_cases.update(unpaired)
        return readings

    def _read_case(self, subject: Subject, case: str, checks: Sequence[CheckSpec]) -> _Reading | None:
        judged = []
        paired_before = []
        paired_now = []
        for check in checks:
            now = self._side.scored.get(case, {}).get(check.key)
            if now is None:
                continue
            judged.append(self._tally(self._side, now, check))
            before = self._find_before(case, check)
            if before is None:
                continue
            if are_comparable(before, now):
                paired_before.append(self._tally(self._first, before, check))
                paired_now.append(judged[-1])
            else:
                self.incomparable.add(subject)
        if not judged:
            return None
        if not paired_now:
            return _Reading(Tally.average(judged), None)
        return _Reading(Tally.average(judged), (Tally.average(paired_before), Tally.average(paired_now)))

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
        if before.samples:
            return structs.replace(before, score=min(scores), samples=scores)
        return structs.replace(before, score=min(scores))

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
        now = self._count_cases(calculator, self._side, scored_now)
        comparable_now = now
        if check.metric and self._first.classes and not self._side.classes <= self._first.classes:
            # An answer that named no class there may name a new one here, which is no change of the system.
            calculator = replace(calculator, other_classes=self._first.classes)
            comparable_now = self._count_cases(calculator, self._side, scored_now)
        before = self._count_cases(calculator, self._first, scored_before)

        rows = {row.name: row for row in self._side.rows if row.is_run_wide}
        declared = {aggregate.name for aggregate in self._config.aggregates}
        cells = {}
        for group, cases in self._split_by_group(now).items():
            if group is not None and f"{check.name}[group={group}]" not in declared:
                continue
            score = calculator.aggregate.compute_unrounded([now[case] for case in cases])
            if score is None:
                continue
            paired_before = []
            paired_now = []
            for case in cases:
                if case in before:
                    paired_before.append(before[case])
                    paired_now.append(comparable_now[case])
            difference = _compare_aggregate(calculator.aggregate, paired_before, paired_now)
            cell = Cell(score, len(cases), difference=difference, tolerance=check.tolerance)
            row = rows.get(check.row_name if group is None else f"{check.row_name}[group={group}]")
            if row and self._first.is_baseline:
                cell = _follow_row(cell, row)
            cells[group] = self._mark_edited(cell, check)
        return self._count_missing(cells, dict.fromkeys(self._cases, (calculator.over,)), scored_now)

    def _select_counted_rows(
        self, calculator: AggregateCalculator
    ) -> tuple[dict[str, Scored], dict[str, Scored]]:
        """Returns the scores of the check that an aggregate counts, by case: here, and on the first side."""
        now = {}
        before = {}
        for case, scored in self._side.scored.items():
            if calculator.over.key not in scored:
                continue
            now[case] = scored[calculator.over.key]
            earlier = self._find_before(case, calculator.over)
            if earlier and are_comparable(earlier, now[case]):
                before[case] = earlier
        lacks_predictions = any(row.status == "fail" and not row.predictions for row in before.values())
        if calculator.check.metric and lacks_predictions:
            return (
                now,
                {},
            )  # Scored before the aggregate was added, they do not say what a miss was taken for.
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

    def _score_amounts(self, measure: Measure) -> CellsByGroup:
        now = self._side.collect_amounts(measure)
        if not now:
            return {}
        amounts = _summarize_amounts(list(now.values()))
        cell = Cell(amounts.mean, amounts.cases, amounts=amounts)

        before = self._first.collect_amounts(measure)
        paired_before = []
        means = []
        for case in now:
            if case in before and self._is_on_first_side(case):
                paired_before.append(before[case])
                means.append((mean(before[case]), mean(now[case])))
        if paired_before:
            difference = _compare_pairs(means)
            cell = replace(cell, difference=difference, amounts_before=_summarize_amounts(paired_before))
            if measure == "latency_ms":
                cell = replace(cell, latencies=(difference.before, difference.now))
            else:
                cell = self._mark_carried_cost(cell)
        checks = {case: (*self._config.checks, *spec.checks) for case, spec in self._cases.items()}
        return self._count_missing({None: cell}, checks, now)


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


def _follow_row(cell: Cell, row: Row) -> Cell:
    """Gives an aggregate's cell the figures of its row, if it has others.

    The gate holds an aggregate to the score that was accepted, and reads all samples. The cell is worked out
    from the cases' entries, which may have been accepted one by one since, and from first samples.
    """
    paired = cell.difference
    if not (paired and row.before and row.now) or row.now.score is None:
        return cell
    before, value = row.before.score, row.now.score
    if abs(before - paired.before) < _LEAST_SHOWN and abs(value - cell.value) < _LEAST_SHOWN:
        return cell
    now = value if paired.pairs == cell.cases else paired.now
    difference = replace(paired, before=before, now=now, change=round(now - before, DECIMALS))
    if difference.change * paired.change > 0 or difference.change == paired.change:
        # Both moved the same way, so the test over the cases still speaks of this change.
        if paired.interval:
            shift = difference.change - paired.change
            difference = replace(
                difference, interval=(paired.interval[0] + shift, paired.interval[1] + shift)
            )
        return replace(cell, value=value, difference=difference)
    if not difference.change or not (row.interval or row.change in ("better", "worse")):
        return replace(cell, value=value, difference=replace(difference, interval=None), finding="about_same")
    # Which cases made this change is no longer known, so it is tested as that of the fewest that could.
    total = difference.change * paired.pairs
    moved = min(max(math.ceil(round(abs(total), 3)), 1), paired.pairs)
    least = compare_paired([0.0] * paired.pairs, [total / moved] * moved + [0.0] * (paired.pairs - moved))
    interval = least.interval if moved < paired.pairs else None  # It would have no width.
    difference = replace(
        difference, interval=interval, p_value=least.p_value, cases_to_settle=least.cases_to_settle
    )
    return replace(cell, value=value, difference=difference)


def _add_verdicts(cell: Cell, rows: Sequence[Row]) -> Cell:
    failed = [row for row in rows if row.outcome == "failed"]
    within_limit = bool(failed) and cell.pass_rate == 1
    for row in failed:
        if not row.is_run_wide and row.now and row.now.status == "pass" and cell.pass_rate is not None:
            within_limit = True
    worse = len(rows) - len(failed)
    of_run = tuple(row.name for row in failed if row.is_run_wide and not (row.check and row.check.over))
    cell = replace(cell, failed_rows=len(failed), failed_run_rows=of_run)
    return replace(cell, failed_within_limit=within_limit, worse_rows=worse)


def _sort_rows_by_line(side: Side) -> dict[tuple[Subject, str | None], list[Row]]:
    """Returns the rows that failed, or would have but for a promotion, by their line and group."""
    gate = Gate(side.config)
    by_line = defaultdict(list)
    for row in side.rows:
        if row.outcome == "failed" or (row.accepted and row.change == "worse"):
            for place in _find_lines_of_row(gate, row):
                by_line[place].append(row)
    return by_line


def _find_lines_of_row(gate: Gate, row: Row) -> set[tuple[Subject, str | None]]:
    """Returns the lines that are worked out from the same results as a row, each with its group."""
    config = gate.config
    if (aggregate := row.check) and aggregate.over:
        name = aggregate.row_name.removesuffix(f"[group={aggregate.group}]")
        return {(Subject(name, "aggregate"), None), (Subject(name, "aggregate"), aggregate.group)}

    checks: set[CheckSpec] = set()
    group = None
    if row.is_run_wide:
        for of_case in gate.run_rows[row.name].inputs().values():
            checks.update(of_case)
    elif row.check:
        checks.add(row.check)
        group = config.cases[row.case].group

    lines: set[tuple[Subject, str | None]] = set()
    for check in checks:
        name = check.row_name if check in config.checks else OWN_CHECKS
        subject = Subject(name, "check")
        lines.update([(subject, None), (subject, group)])
        for measure, amount in AMOUNTS.items():
            if check.measure == measure:
                lines.add((amount, None))
    return lines


def _average_readings(readings: Sequence[_Reading]) -> Cell:
    whole = Tally.average([reading.now for reading in readings])
    cell = Cell(whole.score, len(readings), pass_rate=whole.pass_rate)
    scores = []
    pass_rates = []
    for reading in readings:
        if reading.pair:
            before, now = reading.pair
            scores.append((before.score, now.score))
            pass_rates.append((before.pass_rate, now.pass_rate))
    if not scores:
        return cell
    return replace(cell, difference=_compare_pairs(scores), pass_difference=_compare_pairs(pass_rates))


def _compare_pairs(pairs: Sequence[tuple[float, float]]) -> PairedDifference:
    before, now = zip(*pairs, strict=True)
    return compare_paired(before, now)


def _compare_aggregate(
    aggregate: Aggregate, before: Sequence[CaseScore], now: Sequence[CaseScore]
) -> PairedDifference | None:
    score_before = aggregate.compute_unrounded(before)
    score_now = aggregate.compute_unrounded(now)
    if score_before is None or score_now is None:
        return None
    pairs = list(zip(before, now, strict=True))
    if not aggregate.COUNTS_STATUSES:
        return _compare_pairs([(old.score or 0.0, new.score or 0.0) for old, new in pairs])

    # The jackknife: how much the aggregate would have changed without each case in turn.
    changes: list[float | None] = []
    for old, new in zip(
        aggregate.compute_without_each(before), aggregate.compute_without_each(now), strict=True
    ):
        if old is None or new is None:
            changes.append(None)
        else:
            changes.append(new - old)
    moves = [_measure_move(old, new) for old, new in pairs]
    return compare_jackknifed(score_before, score_now, changes, moves)


def _measure_move(before: CaseScore, now: CaseScore) -> int | None:
    """Returns 1 for a case that now passes, -1 for one that now fails, and 0 for another wrong class."""
    if before.status != now.status:
        return 1 if now.status == "pass" else -1
    if before.prediction != now.prediction:
        return 0
    return None


def _summarize_amounts(by_case: Sequence[Sequence[float]]) -> Amounts:
    ordered = sorted(chain.from_iterable(by_case))
    average = mean([mean(amounts) for amounts in by_case])
    return Amounts(len(by_case), average, _find_quantile(ordered, 0.5), _find_quantile(ordered, 0.95))


def _find_quantile(ordered: Sequence[float], share: float) -> float:
    """Interpolates between the two nearest values, as NumPy does."""
    place = share * (len(ordered) - 1)
    low = ordered[math.floor(place)]
    high = ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)
