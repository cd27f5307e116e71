"""Plans a promotion: which rows of a run are accepted, and the baseline that comes of it.

`pytest --digline-promote`, `digline promote` and `digline review` all go the same way:

1. `plan_promotion` has the gate decide the chosen rows, and merges the accepted ones into a `Draft`. It is
   pure, so a command may try several choices.
2. The command looks at the `Promotion`, and may refuse it for an `Obstacle`.
3. `store.baselines.write_promotion` writes exactly that plan, and only over the baseline it started from.

Rows are not independent: some share an approved answer, `@run::baseline` may widen a tolerance, and under
the noise gate every entry bears on the estimate of the noise. So a plan can hold the run against its own new
baseline, which shows the red rows that would turn green without having been chosen.

An ordinary run under the noise gate has few samples of a case, often one. A row that changed is accepted
from those, and gets a thin entry. A *steady* row, whose samples show no change, keeps the entry that it has.
But a row under `@run` can change although its cases are steady. Accepting it then takes as few of their
entries as will do: first those whose samples lie outside the old ones, and then all that differ. A failing
dip is spared, since it would become a known failure, unless a drift would stay red for it.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, lru_cache

from msgspec import structs

from digline.core.errors import Refusal
from digline.core.verdict import at_least, status_of
from digline.core.wording import pluralize
from digline.gate.aggregate_scores import AggregateCalculator
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.decide import UNDECLARED_BASELINE
from digline.gate.draft import Draft, keep_measured_answers
from digline.gate.edits import Edit, list_edits
from digline.gate.gate import Gate, GateMode
from digline.gate.parts import lacks_parts
from digline.gate.protocols import Inputs, RowResults, find_result
from digline.gate.rows import Row, format_label
from digline.gate.spec import BASELINE_ROW, SuiteSpec, index_by_key
from digline.gate.stats import samples_of
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

BASELINE_LABEL = f"{RUN}::{BASELINE_ROW}"

_Place = tuple[str, str]
"""An entry's case and check key."""


class Obstacle(Enum):
    """Each reason to refuse a promotion or one of its rows, with its sentence."""

    UNDECLARED_BASELINE = "{names}: " + UNDECLARED_BASELINE.why + "."
    PARTIAL_FIRST_BASELINE = (
        "`{environment}` has no baseline yet, and a partial one would leave the other rows with nothing to "
        "compare with."
    )
    ERRORS_IN_WHOLE_RUN = "run {run} has {rows} that could not be judged ({names})."
    NOT_JUDGED = "{names} could not be judged, and so cannot be accepted."
    CLEARS_OTHER_ROWS = "that would also turn {rows} green, so nothing was written."
    NOTHING_TO_ACCEPT = "none of these rows has anything to accept."
    UNSEEN_BASELINE = (
        "the baseline is `{key}`, not `{named}`, so it may hold something that you have not seen."
    )

    def refuse(self, way_out: str = "", **facts: str) -> Refusal:
        """Returns the error to raise. The way out is the caller's to give, since it names a command."""
        return Refusal(f"{self.value.format(**facts)} {way_out}".rstrip())


@dataclass(frozen=True)
class HeldRun:
    """A run held against a baseline. It is decided once, however many choices are planned from it."""

    lookup: BaselineLookup
    spec: SuiteSpec
    results: Mapping[str, CaseResult]
    labels: Container[str] | None = None
    """The only rows to decide. None is all of them."""

    @cached_property
    def rows(self) -> list[Row]:
        return self._decide(strict=False)

    @cached_property
    def changed(self) -> Mapping[str, Row]:
        """By label, the rows with a change to accept, and those that only a strict run fails."""
        changed = {row.label: row for row in self.rows if row.has_changed}
        for row in self._decide(strict=True):
            if row.outcome == "failed":
                changed.setdefault(row.label, row)
        return changed

    def against(self, baseline: Baseline, labels: Container[str] | None = None) -> "HeldRun":
        return HeldRun(BaselineLookup(baseline), self.spec, self.results, labels)

    def _decide(self, strict: bool) -> list[Row]:
        # A changed pin would otherwise hide every row behind an error.
        gate = Gate(self.spec.config, self.lookup, GateMode(strict=strict, accept_suite_changes=True))
        return decide_rows(gate, self.results, self.labels)


@dataclass(frozen=True)
class Promotion:
    """What comes of accepting some rows of a run. The properties decide the run again, when first read."""

    before: HeldRun
    chosen: frozenset[str]
    """The labels of the chosen rows that the run has."""
    new_baseline: Baseline | None
    """None if there is nothing to write."""
    accepted: Sequence[Row]
    refused: Mapping[Obstacle, Sequence[str]]
    """The labels of the chosen rows that cannot be accepted, by the reason."""
    kept: Sequence[Row]
    """The chosen rows of cases that are steady, and keep their old entries."""
    taken_along: Sequence[str]
    """The labels of red rows that were not chosen, but without which a chosen row would stay red."""
    answers: Sequence[str]
    """The cases whose kept answer was chosen."""
    replaced_approvals: Sequence[str]
    """The cases whose approved answer an accepted row replaces by another."""
    approval_notes: Sequence[str]
    """Sentences on the approved answers that were replaced or kept."""
    why_kept: str = "showed no change"

    @property
    def lookup(self) -> BaselineLookup:
        """The baseline that the run was held against."""
        return self.before.lookup

    @property
    def spec(self) -> SuiteSpec:
        return self.before.spec

    @property
    def results(self) -> Mapping[str, CaseResult]:
        return self.before.results

    @property
    def accepts_suite_changes(self) -> bool:
        return any(row.is_baseline for row in self.accepted)

    @cached_property
    def edits(self) -> list[Edit]:
        """All that writing it does. Whatever tells the user of a promotion counts and lists these."""
        if self.new_baseline is None:
            return []
        return list_edits(self.lookup.own.under_ids_of(self.spec.config).baseline, self.new_baseline)

    @cached_property
    def rows_after(self) -> list[Row]:
        return self._decide_after(None)

    def _decide_after(self, labels: Container[str] | None) -> list[Row]:
        if self.new_baseline is None:
            return self.before.rows
        return self.before.against(self.new_baseline, labels).rows

    @cached_property
    def still_red(self) -> list[str]:
        return [row.label for row in self.rows_after if row.is_red]

    @cached_property
    def also_cleared(self) -> list[str]:
        """The labels of the red rows that would turn green without having been chosen.

        A drift is not among them if it only repeats rows that are red by themselves: each of those is
        either chosen, or stays red, or is listed here.
        """
        return self.list_cleared(row.label for row in self.before.rows if row.is_red)

    def list_cleared(self, labels: Iterable[str]) -> list[str]:
        """Returns those of these labels that are `also_cleared`, and decides no other row."""
        red = [row for row in self.before.rows if row.is_red]
        others = set(labels) - self.chosen
        green = {row.label for row in self._decide_after(others) if not row.is_red} & others
        run_rows = Gate(self.spec.config).run_rows
        cleared = []
        for row in red:
            if row.label in green and not (row.is_run_wide and run_rows[row.name].only_repeats(row, red)):
                cleared.append(row.label)
        return cleared

    @cached_property
    def red_only_if_strict(self) -> list[str]:
        """The labels of the further rows that a required check would fail on, such as better ones."""
        gate = Gate(self.spec.config, BaselineLookup(self.new_baseline), GateMode(strict=True))
        red = set(self.still_red)
        rows = decide_rows(gate, self.before.results)
        return [row.label for row in rows if row.is_red and row.label not in red]

    def describe_kept(self) -> str | None:
        if not self.kept:
            return None
        rows = pluralize(len(self.kept), "row")
        return f"{rows} {self.why_kept}, and kept the old entry."


def plan_promotion(
    run: HeldRun,
    chosen: Collection[str] | None = None,
    *,
    named: Collection[str] | None = None,
    answers: Sequence[str] = (),
    spare_others: bool = False,
    allow_empty: bool = True,
) -> Promotion:
    """Works out what accepting the rows with the `chosen` labels would do. None chooses them all.

    The chosen rows count as picked by name, unless `named` says which were.

    The cases in `answers` get today's answer in place of the kept one. An accepted aggregate accepts the
    cases that it counts; with `spare_others`, not those that are red or better by themselves. Without
    `allow_empty`, there is no first baseline that holds no score. Raises `Refusal` if the gate is blocked.
    """
    spec, results = run.spec, run.results
    if named is None:
        named = chosen or ()
    accepts_suite_changes = chosen is None or BASELINE_LABEL in chosen
    mode = GateMode(promote=True, accept_suite_changes=accepts_suite_changes, named=frozenset(named))
    gate = Gate(spec.config, run.lookup, mode)
    if gate.blocked:
        raise Refusal(gate.blocked)
    rows = decide_rows(gate, results, None if chosen is None else set(chosen))
    labels = frozenset(row.label for row in rows)
    accepted = [row for row in rows if row.accepted]

    old = gate.lookup.own.baseline
    if old is None and not allow_empty and all(row.now is None for row in accepted):
        accepted = []
    merger = _Merger(gate, old, spec, results, accepted, answers)
    new_baseline = None
    if accepted or answers:
        new_baseline = keep_measured_answers(old, merger.close_gaps(merger.merge(run, spare_others)), results)
    return Promotion(
        run,
        labels,
        new_baseline,
        accepted,
        refused=_group_refused(rows),
        kept=merger.list_kept(),
        taken_along=merger.taken_along,
        answers=answers,
        replaced_approvals=gate.approved.find_replaced(accepted, results),
        approval_notes=list(gate.approved.describe_promotion(accepted, results)),
    )


def make_planner(run: HeldRun, answers: Mapping[str, str]) -> Callable[[Collection[str]], Promotion]:
    """Returns what plans the labels that are picked from a stored run.

    `answers` has the cases whose kept answer may be picked, by label. A choice is often weighed again
    beside the next one, so the last few plans are kept.
    """

    @lru_cache(maxsize=3)
    def plan(chosen: frozenset[str]) -> Promotion:
        cases = [case for label, case in answers.items() if label in chosen]
        return plan_promotion(run, chosen, answers=cases, spare_others=True, allow_empty=False)

    return lambda labels: plan(frozenset(labels))


def complete_choice(plan: Callable[[Collection[str]], Promotion], labels: Iterable[str]) -> list[str]:
    """Returns these labels, and then those that must be chosen with them. An added row can need others."""
    chosen = list(labels)
    while cleared := plan(chosen).also_cleared:
        chosen += cleared
    return chosen


def may_clear_others(row: Row) -> bool:
    """Tells, without a plan, whether accepting this row records results that other rows are decided from."""
    if row.is_baseline:
        return False
    return row.is_run_wide or (row.check is not None and row.check.approves_answer)


def decide_rows(
    gate: Gate, results: Mapping[str, CaseResult], labels: Container[str] | None = None
) -> list[Row]:
    """Returns every row whose results are at hand, or only those with these labels."""

    def is_wanted(case: str, name: str) -> bool:
        return labels is None or format_label(case, name) in labels

    rows = []
    for case_id, case in gate.config.cases.items():
        for check in gate.config.checks_of(case_id):
            if not is_wanted(case_id, check.row_name):
                continue
            now = find_result(results, case_id, check)
            if now or case.suspended:
                rows.append(gate.case_row(case_id, check, now))
    for name, run_row in gate.run_rows.items():
        if is_wanted(RUN, name) and _has_results(results, run_row.inputs()):
            rows.append(gate.run_row(name, results))
    return rows


def _has_results(results: Mapping[str, CaseResult], inputs: Inputs) -> bool:
    for case, checks in inputs.items():
        for check in checks:
            if find_result(results, case, check) is None:
                return False
    return True


def _group_refused(rows: Iterable[Row]) -> dict[Obstacle, list[str]]:
    refused: dict[Obstacle, list[str]] = {}
    for row in rows:
        if row.code == "undeclared_baseline":
            refused.setdefault(Obstacle.UNDECLARED_BASELINE, []).append(row.label)
        elif row.outcome == "error":
            refused.setdefault(Obstacle.NOT_JUDGED, []).append(row.label)
    return refused


@dataclass
class _Merger:
    """Merges accepted rows into the baseline, and chooses the entries that stay as they are."""

    gate: Gate
    old: Baseline | None
    spec: SuiteSpec
    results: Mapping[str, CaseResult]
    accepted: Sequence[Row]
    answers: Sequence[str]
    taken_along: list[str] = field(default_factory=list)
    _steady: dict[_Place, Row] = field(default_factory=dict)
    """The rows that keep their entries."""
    _unchosen: dict[_Place, Row] = field(default_factory=dict)
    """The rows that changed and were not chosen, so keep their entries too."""
    _given_up: set[_Place] = field(default_factory=set)
    """The entries that are replaced for the sake of a row under `@run`."""

    def merge(self, before: HeldRun, spare_others: bool) -> Baseline:
        if not any(result.adaptive for result in self.results.values()):
            if spare_others:
                self._sort_case_rows(before.rows, (), spare_others)
            return self._draft(self.accepted).finish()

        self._sort_case_rows(before.rows, before.changed, spare_others)
        rows = []
        run_rows = []
        for row in self.accepted:
            if row.is_run_wide and self.old and self._has_few_samples(row):
                run_rows.append(row)
            else:
                rows.append(row)
        if not (run_rows or self.list_kept()):
            return self._draft(rows).finish()
        return self._settle(rows, run_rows, set(before.changed))

    def close_gaps(self, baseline: Baseline) -> Baseline:
        """Gives each accepted aggregate the score of its cases' entries, unless today's differs from that."""
        for row in self.accepted:
            if not (row.is_run_wide and row.check and (entry := baseline.aggregates.get(row.check.key))):
                continue
            score = AggregateCalculator(self.spec.config, row.check).score_entries(baseline)
            # As for a case, a fall within tolerance is not recorded, or small ones would never add up.
            tolerance = baseline.tolerance(row.check)
            if score is None or (score <= entry.score and at_least(tolerance, entry.score - score)):
                continue
            entry = structs.replace(entry, score=score, status=status_of(score, row.check.threshold))
            closed = replace(baseline, aggregates={**baseline.aggregates, entry.key: entry})
            gate = Gate(self.spec.config, BaselineLookup(closed), GateMode(accept_suite_changes=True))
            after = gate.run_row(row.name, self.results)
            if not (after.is_red or after.has_changed):
                baseline = closed
        return baseline

    def list_kept(self) -> list[Row]:
        return [row for row in self.accepted if _locate(row) in self._steady]

    def _sort_case_rows(self, rows: Iterable[Row], changed: Container[str], spare_others: bool) -> None:
        chosen = {row.label for row in self.accepted}
        for row in rows:
            if row.is_run_wide or row.now is None:
                continue
            if self._is_steady(row, changed):
                self._steady[_locate(row)] = row
                continue
            is_left_out = row.label not in chosen and (row.is_red or row.change == "better")
            if is_left_out and (spare_others or row.now.adaptive):
                self._unchosen[_locate(row)] = row

    def _is_steady(self, row: Row, changed: Container[str]) -> bool:
        if not (row.now and row.now.adaptive and row.before) or row.is_red or row.label in changed:
            return False
        # A borrowed entry was measured elsewhere, so it stands in only where today's samples would mislead.
        return self.old is not None or _is_failing_dip(row)

    def _list_inputs(self, row: Row) -> RowResults:
        return self.gate.run_rows[row.name].select_results(self.results)

    def _has_few_samples(self, row: Row) -> bool:
        return any(now.adaptive for _, _, now in self._list_inputs(row))

    def _settle(self, rows: Sequence[Row], run_rows: Sequence[Row], moved: set[str]) -> Baseline:
        """Gives up entries step by step, until no accepted row is red, and none of `moved` has a change."""
        inputs = {}
        for row in run_rows:
            inputs[row.label] = {(case, check.key) for case, check, _ in self._list_inputs(row)}
        steps: list[tuple[dict[_Place, Row], Callable[[Row], bool], bool]] = [
            (self._steady, lambda row: _lies_outside(row) and not _is_failing_dip(row), False),
            (self._steady, lambda row: _differs(row) and not _is_failing_dip(row), False),
            # An aggregate has an entry of its own, so it can do without these. A drift has none.
            (self._unchosen, _differs, True),
            (self._steady, _is_failing_dip, True),
        ]
        baseline, left = self._attempt(rows, run_rows, moved)
        for spared, is_given_up, only_for_drift in steps:
            wanted: set[_Place] = set()
            for row in left:
                if not only_for_drift or (row.is_red and row.check is None):
                    wanted.update(inputs[row.label])
            places = [place for place, row in spared.items() if place in wanted and is_given_up(row)]
            for place in places:
                row = spared.pop(place)
                if row.is_red:
                    self.taken_along.append(row.label)
            if places:
                self._given_up.update(places)
                baseline, left = self._attempt(rows, run_rows, moved)

        # What remains is the gap between an aggregate's estimate and the score of its cases' entries.
        draft = Draft(baseline, self.spec, self.results, set[_Place]().union(*inputs.values()))
        for row in left:
            self.gate.accept(row, draft)
        return draft.finish()

    def _attempt(
        self, rows: Sequence[Row], run_rows: Sequence[Row], moved: set[str]
    ) -> tuple[Baseline, list[Row]]:
        """Returns the baseline as things stand, and the moved `run_rows` that still have a change against it.

        Every entry bears on the estimate of the noise. So accepting one row can turn a steady one red, or
        uncover a drift, and that row is then added to `moved`. A steady row that was not chosen gives up its
        entry if a moved row counts it, as it would have to clear that row, unless it is a failing dip.
        """
        while True:
            moved_rows = [row for row in run_rows if row.label in moved]
            baseline = self._draft([*rows, *map(self._score_as_recorded, moved_rows)]).finish()
            watched = {row.label for row in (*self.list_kept(), *run_rows)}
            for row in moved_rows:
                watched.update(
                    format_label(case, check.row_name) for case, check, _ in self._list_inputs(row)
                )
            changed = HeldRun(BaselineLookup(baseline), self.spec, self.results, watched).changed
            uncovered = []
            for row in (*self.list_kept(), *run_rows):
                if row.label not in moved and row.label in changed and changed[row.label].is_red:
                    uncovered.append(row)
            for row in moved_rows:
                for case, check, _ in self._list_inputs(row):
                    steady = self._steady.get((case, check.key))
                    if steady is None or _is_failing_dip(steady) or steady in uncovered:
                        continue
                    if steady.label in changed and changed[steady.label].is_red:
                        self._given_up.add(_locate(steady))
                        uncovered.append(steady)
            if not uncovered:
                return baseline, [changed[row.label] for row in moved_rows if row.label in changed]
            for row in uncovered:
                moved.add(row.label)
                self._steady.pop(_locate(row), None)

    def _score_as_recorded(self, row: Row) -> Row:
        """Returns an aggregate with the score of its cases as they are accepted, in place of an estimate."""
        if row.check is None or row.check.k:  # A `PassK` has all its samples, and is never estimated.
            return row
        results = []
        for case, check, now in self._list_inputs(row):
            steady = self._steady.get((case, check.key))
            if steady and (entry := steady.before):
                now = CheckResult(entry.status, entry.score, predictions=entry.predictions)
            results.append((case, check, structs.replace(now, adaptive=False)))
        return replace(row, now=self.gate.run_rows[row.name].decide(results).now or row.now)

    def _draft(self, rows: Sequence[Row]) -> Draft:
        draft = Draft(self.old, self.spec, self.results, {*self._steady, *self._unchosen})
        config = self.spec.config
        for case, key in sorted(self._given_up):
            check = index_by_key(config.checks_of(case))[key]
            draft.record_case(case, check, self.results[case].checks[key])
        if self.old is None:
            for row in self._steady.values():
                assert row.before
                draft.borrow_entry(row.case, row.before)

        # Accepting the cases that moved most can hide the rest of a drift, so stale rows are sought first.
        # It can also uncover a drift, so they are sought again: or else a second promotion would record more.
        measured = [row for row in rows if row.is_run_wide and not self._has_few_samples(row)]
        _renew_stale(draft, measured)
        for row in rows:
            self.gate.accept(row, draft)
            if row.check and row.now and self._fills_thin_entry(row):
                draft.record_case(row.case, row.check, row.now, afresh=True)
        _renew_stale(draft, measured)
        for case in self.answers:
            draft.replace_answer(case)
        return draft

    def _fills_thin_entry(self, row: Row) -> bool:
        """Tells whether a row's samples should replace its entry, however little its score moved."""
        if row.is_run_wide or not (row.check and row.check.scores_quality and row.now and row.before):
            return False
        if lacks_parts(row.check, row.before):  # A stored run may have fewer samples.
            return len(samples_of(row.now)) >= len(samples_of(row.before))
        return self.gate.is_thin(row.before) and len(row.now.samples) > 1 and not row.now.votes


def _locate(row: Row) -> _Place:
    return row.case, row.check.key if row.check else row.name


def _lies_outside(row: Row) -> bool:
    """Tells whether today's first sample is higher or lower than all of the entry's."""
    assert row.now and row.before
    before = row.before.answer_scores
    return not min(before) <= samples_of(row.now)[0] <= max(before)


def _differs(row: Row) -> bool:
    if not (row.now and row.before) or row.outcome == "error":
        return False
    return len({*samples_of(row.now), *row.before.answer_scores}) > 1


def _is_failing_dip(row: Row) -> bool:
    assert row.now and row.before
    return row.now.status == "fail" and row.before.status == "pass"


def _renew_stale(draft: Draft, waiting: Sequence[Row]) -> None:
    """Records afresh every case of a run-wide row that would otherwise stay red.

    Under the noise gate such a row is worked out from its cases' entries, each of which may have moved by
    less than its tolerance. Renewing a row changes the estimate of the noise, which can make another stale.
    """
    while waiting:
        run_rows = Gate(draft.config, BaselineLookup(draft.so_far)).run_rows
        stale = {row.name: row for row in waiting if run_rows[row.name].is_stale(row, draft)}
        if not stale:
            return
        for name, row in stale.items():
            run_rows[name].renew(row, draft)
        waiting = [row for row in waiting if row.name not in stale]
