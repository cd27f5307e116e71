"""Plans a promotion: which rows of a run are accepted, and the baseline that comes of it.

`pytest --digline-promote`, `digline promote` and `digline review` all go the same way:

1. `plan_promotion` has the gate decide the chosen rows, and merges the accepted ones into a `Draft`. It is
   pure, so a command may try several choices.
2. The command looks at the `Promotion`, and may refuse it for an `Obstacle`.
3. `store.baselines.write_promotion` writes exactly that plan, and only over the baseline it started from.

Rows are not independent: some share an approved answer, `@run::baseline` may widen a tolerance, and under
`false_alarms` every entry bears on the estimate of the noise. So a plan can hold the run against its own new
baseline, which shows the red rows that would turn green without having been chosen.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from digline.core.errors import Refusal
from digline.core.wording import pluralize
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.decide import UNDECLARED_BASELINE
from digline.gate.draft import Draft
from digline.gate.gate import Gate, GateMode
from digline.gate.protocols import Inputs, find_result
from digline.gate.rows import Row
from digline.gate.spec import BASELINE_ROW, SuiteSpec
from digline.run.case import RUN
from digline.run.results import CaseResult

BASELINE_LABEL = f"{RUN}::{BASELINE_ROW}"


class Obstacle(Enum):
    """Each reason to refuse a promotion or one of its rows, with its sentence."""

    UNDECLARED_BASELINE = "{names}: " + UNDECLARED_BASELINE.why + "."
    PARTIAL_FIRST_BASELINE = (
        "`{environment}` has no baseline yet, and a partial one would leave the other rows with nothing to "
        "compare with."
    )
    ERRORS_IN_WHOLE_RUN = "run {run} has {rows} that could not be judged ({names})."
    NOT_JUDGED = "{names} could not be judged, and so cannot be accepted."
    TOO_FEW_SAMPLES = "run {run} has too few samples to accept {names}."
    CLEARS_OTHER_ROWS = "that would also turn {rows} green, so nothing was written."
    NOTHING_TO_ACCEPT = "none of these rows has anything to accept."
    UNSEEN_BASELINE = (
        "the baseline is `{key}`, not `{named}`, so it may hold something that you have not seen."
    )

    def refuse(self, way_out: str = "", **facts: str) -> Refusal:
        """Returns the error to raise. The way out is the caller's to give, since it names a command."""
        return Refusal(f"{self.value.format(**facts)} {way_out}".rstrip())


@dataclass(frozen=True)
class Promotion:
    """What comes of accepting some rows of a run. The properties decide the run again, when first read."""

    lookup: BaselineLookup
    """The baseline that the run was held against."""
    spec: SuiteSpec
    results: Mapping[str, CaseResult]
    chosen: frozenset[str]
    """The labels of the chosen rows that the run has."""
    new_baseline: Baseline | None
    """None if there is nothing to write."""
    accepted: Sequence[Row]
    refused: Mapping[Obstacle, Sequence[str]]
    """The labels of the chosen rows that cannot be accepted, by the reason."""
    kept: Sequence[Row]
    """The chosen green rows of cases that have too few samples, and so keep their old entries."""
    answers: Sequence[str]
    """The cases whose kept answer was chosen."""
    replaced_approvals: Sequence[str]
    """The cases whose approved answer an accepted row replaces by another, unjudged."""

    @property
    def accepts_suite_changes(self) -> bool:
        return any(row.is_baseline for row in self.accepted)

    @cached_property
    def rows_before(self) -> list[Row]:
        return _decide_unpromoted(self.lookup, self.spec, self.results)

    @cached_property
    def rows_after(self) -> list[Row]:
        if self.new_baseline is None:
            return self.rows_before
        return _decide_unpromoted(BaselineLookup(self.new_baseline), self.spec, self.results)

    @cached_property
    def still_red(self) -> list[str]:
        return [row.label for row in self.rows_after if row.is_red]

    @cached_property
    def also_cleared(self) -> list[str]:
        """The labels of the red rows that would turn green without having been chosen."""
        green = {row.label for row in self.rows_after if not row.is_red} - self.chosen
        return [row.label for row in self.rows_before if row.is_red and row.label in green]

    @cached_property
    def left_for_live_run(self) -> list[Row]:
        """The chosen rows that would still have a change to accept, which takes further samples."""
        left = {row.label for row in self.rows_after if needs_live_run(row)} & self.chosen
        return [row for row in self.rows_before if row.label in left]

    @cached_property
    def red_only_if_strict(self) -> list[str]:
        """The labels of the further rows that a required check would fail on, such as better ones."""
        gate = Gate(self.spec.config, BaselineLookup(self.new_baseline), GateMode(strict=True))
        red = set(self.still_red)
        return [row.label for row in decide_rows(gate, self.results) if row.is_red and row.label not in red]

    def describe_replaced(self) -> Iterator[str]:
        return Gate(self.spec.config).approved.describe_replaced(self.replaced_approvals)

    def describe_kept(self) -> str | None:
        if not self.kept:
            return None
        rows = pluralize(len(self.kept), "row")
        return f"{rows} had too few samples to be measured anew, and kept the old entry."


def plan_promotion(
    lookup: BaselineLookup,
    spec: SuiteSpec,
    results: Mapping[str, CaseResult],
    chosen: Collection[str] | None = None,
    *,
    answers: Sequence[str] = (),
    spare_others: bool = False,
    allow_empty: bool = True,
) -> Promotion:
    """Works out what accepting the rows with the `chosen` labels would do. None chooses them all.

    The cases in `answers` get today's answer in place of the kept one. An accepted aggregate accepts the
    cases that it counts; with `spare_others`, not those that are red or better by themselves. Without
    `allow_empty`, there is no first baseline that holds no score. Raises `Refusal` if the gate is blocked.
    """
    mode = GateMode(promote=True, accept_suite_changes=chosen is None or BASELINE_LABEL in chosen)
    gate = Gate(spec.config, lookup, mode)
    if gate.blocked:
        raise Refusal(gate.blocked)
    rows = decide_rows(gate, results)
    if chosen is not None:
        wanted = set(chosen)
        rows = [row for row in rows if row.label in wanted]
    labels = frozenset(row.label for row in rows)
    accepted = [row for row in rows if row.accepted]

    old = lookup.own.baseline
    if old is None and not allow_empty and all(row.now is None for row in accepted):
        accepted = []
    new_baseline = None
    if accepted or answers:
        spared = _find_spared(lookup, spec, results, labels) if spare_others else ()
        new_baseline = _merge(gate, Draft(old, spec, results, spared), accepted, answers)
    kept = [row for row in rows if row.too_few_samples and not (row.is_red or row.is_run_wide)]
    return Promotion(
        lookup,
        spec,
        results,
        labels,
        new_baseline,
        accepted,
        refused=_group_refused(rows),
        kept=kept,
        answers=answers,
        replaced_approvals=Gate(spec.config, lookup.own).approved.find_replaced(accepted, results),
    )


def may_clear_others(row: Row) -> bool:
    """Tells, without a plan, whether accepting this row records results that other rows are decided from."""
    if row.is_baseline:
        return False
    return row.is_run_wide or (row.check is not None and row.check.approves_answer)


def needs_live_run(row: Row) -> bool:
    return row.too_few_samples and row.has_changed


def decide_rows(gate: Gate, results: Mapping[str, CaseResult]) -> list[Row]:
    """Returns every row whose results are at hand."""
    rows = []
    for case_id, case in gate.config.cases.items():
        for check in gate.config.checks_of(case_id):
            now = find_result(results, case_id, check)
            if now or case.suspended:
                rows.append(gate.case_row(case_id, check, now))
    for name, run_row in gate.run_rows.items():
        if _has_results(results, run_row.inputs()):
            rows.append(gate.run_row(name, results))
    return rows


def _has_results(results: Mapping[str, CaseResult], inputs: Inputs) -> bool:
    for case, checks in inputs.items():
        for check in checks:
            if find_result(results, case, check) is None:
                return False
    return True


def _decide_unpromoted(
    lookup: BaselineLookup, spec: SuiteSpec, results: Mapping[str, CaseResult]
) -> list[Row]:
    # A changed pin would otherwise hide every row behind an error.
    return decide_rows(Gate(spec.config, lookup, GateMode(accept_suite_changes=True)), results)


def _find_spared(
    lookup: BaselineLookup, spec: SuiteSpec, results: Mapping[str, CaseResult], chosen: frozenset[str]
) -> set[tuple[str, str]]:
    spared = set()
    for row in _decide_unpromoted(lookup, spec, results):
        if row.check and row.label not in chosen and (row.is_red or row.change == "better"):
            spared.add((row.case, row.check.key))
    return spared


def _group_refused(rows: Iterable[Row]) -> dict[Obstacle, list[str]]:
    refused: dict[Obstacle, list[str]] = {}
    for row in rows:
        if row.code == "undeclared_baseline":
            refused.setdefault(Obstacle.UNDECLARED_BASELINE, []).append(row.label)
        elif row.code == "unfit_to_promote":
            refused.setdefault(Obstacle.TOO_FEW_SAMPLES, []).append(row.label)
        elif row.outcome == "error":
            refused.setdefault(Obstacle.NOT_JUDGED, []).append(row.label)
    return refused


def _merge(gate: Gate, draft: Draft, accepted: Sequence[Row], answers: Iterable[str]) -> Baseline:
    # Accepting the cases that moved most can hide the rest of a drift, so stale rows are looked for first.
    # It can also uncover a drift, so they are looked for again: or else a second promotion would record more.
    _renew_stale(draft, accepted)
    for row in accepted:
        gate.accept(row, draft)
    _renew_stale(draft, accepted)
    for case in answers:
        draft.replace_answer(case)
    return draft.finish()


def _renew_stale(draft: Draft, accepted: Sequence[Row]) -> None:
    """Records afresh every case of a run-wide row that would otherwise stay red.

    Under `false_alarms` such a row is worked out from its cases' entries, each of which may have moved by
    less than its tolerance. Renewing a row changes the estimate of the noise, which can make another stale.
    """
    waiting = [row for row in accepted if row.is_run_wide]
    while waiting:
        run_rows = Gate(draft.config, BaselineLookup(draft.so_far)).run_rows
        stale = {row.name: row for row in waiting if run_rows[row.name].is_stale(row, draft)}
        if not stale:
            return
        for name, row in stale.items():
            run_rows[name].renew(row, draft)
        waiting = [row for row in waiting if row.name not in stale]


class SampleCost(NamedTuple):
    """The most calls that a promotion makes for one check on one case."""

    case: str
    check: str
    target_calls: int
    judge_calls: int


def list_sample_costs(promoting: Gate, row: Row, turns: Mapping[str, int]) -> tuple[SampleCost, ...]:
    """Returns the calls that promoting this row can take, by a gate that is in that mode.

    `turns` gives a case's calls to the target for one sample, where that is not 1.
    """
    inputs: Inputs = {}
    if row.is_run_wide:
        inputs = promoting.run_rows[row.name].inputs()
    elif row.check:
        inputs = {row.case: [row.check]}
    costs = []
    for case, checks in inputs.items():
        per_sample = 0 if promoting.config.cases[case].calibration else turns.get(case, 1)
        for check in checks:
            rule = promoting.rule_for(case, check)
            _, samples = rule.plan_samples()
            _, judge_calls = rule.plan_judge_calls()
            costs.append(SampleCost(case, check.key, samples * per_sample, judge_calls))
    return tuple(costs)


def add_up_calls(costs: Iterable[SampleCost]) -> tuple[int, int]:
    """Returns the calls to the target and to judges. The checks of a case share its answers."""
    target_calls: dict[str, int] = {}
    judge_calls = 0
    for cost in set(costs):
        target_calls[cost.case] = max(target_calls.get(cost.case, 0), cost.target_calls)
        judge_calls += cost.judge_calls
    return sum(target_calls.values()), judge_calls
