"""Plans a top-up: a promotion that measures thin entries in full, and accepts no change.

Nobody reads a top-up's answers, so it must not bless a regression. The gate fails each row that would lower
its entry, whether it fell or only wavers. Moves within tolerance can still add up, to a drift or a higher
total cost. So the rows that are left are tested together by the suite's own rows under `@run`, and if one of
those fails, nothing is written.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from msgspec import structs

from digline.core.errors import Refusal
from digline.core.verdict import DECIMALS, at_least
from digline.gate.aggregate_scores import AggregateCalculator
from digline.gate.baseline import Baseline, BaselineEntry, BaselineLookup
from digline.gate.draft import add_digests, keep_measured_answers
from digline.gate.gate import Gate, GateMode
from digline.gate.parts import lacks_parts
from digline.gate.promotion import HeldRun, Promotion, decide_rows, plan_promotion
from digline.gate.protocols import RunRow
from digline.gate.rows import Row
from digline.gate.spec import GateConfig, SuiteSpec
from digline.gate.stats import mean, samples_of
from digline.run.results import CaseResult


def find_thin_rows(config: GateConfig, lookup: BaselineLookup) -> dict[str, list[str]]:
    """Returns the names of the rows whose entries are thin, by case. A borrowed baseline has none."""
    baseline = lookup.own.under_ids_of(config).baseline
    if baseline is None:
        return {}
    gate = Gate(config, lookup)
    names: dict[str, list[str]] = {}
    for case_id, case in config.cases.items():
        if case.suspended or case.calibration:
            continue
        for check in config.checks_of(case_id):
            entry = baseline.entry(case_id, case.digest, check)
            if entry and check.scores_quality and (gate.is_thin(entry) or lacks_parts(check, entry)):
                names.setdefault(case_id, []).append(check.row_name)
    return names


def plan_top_up(
    lookup: BaselineLookup, spec: SuiteSpec, results: Mapping[str, CaseResult], chosen: Collection[str]
) -> Promotion:
    """Works out the baseline with the chosen thin entries measured anew. Raises `Refusal`."""
    thin = find_thin_rows(spec.config, lookup)
    wanted = set(chosen)
    labels = []
    slipped = []
    gate = Gate(spec.config, lookup, GateMode(promote=True, top_up=True))
    for row in decide_rows(gate, results):
        if row.accepted and row.label in wanted and row.name in thin.get(row.case, ()):
            if _repeats_a_lower_score(row):
                slipped.append(row)
            else:
                labels.append(row.label)
    promotion = plan_promotion(HeldRun(lookup, spec, results), labels)
    old = gate.lookup.own.baseline
    if old is None or not (promotion.new_baseline or slipped):
        return promotion
    for name, run_row in gate.run_rows.items():  # Even those that were not selected.
        if is_joint_test(run_row) and (row := gate.run_row(name, results)).outcome == "failed":
            raise Refusal(f"`{row.label}` failed: {row.why}. Mend that, or accept it with --digline-promote.")

    # The rules and the kept answers stay as they were accepted.
    new = replace(
        old, config=add_digests(old.config, spec.config), entries=(promotion.new_baseline or old).entries
    )
    return replace(
        promotion,
        new_baseline=keep_measured_answers(
            old, replace(new, aggregates=_rescore_aggregates(old, new)), results
        ),
        accepted=[*promotion.accepted, *slipped],
        kept=slipped,
        why_kept="repeated a lower score, which only --digline-promote accepts",
    )


def _repeats_a_lower_score(row: Row) -> bool:
    """That is a change, not noise. Written, it would let the score fall by a second tolerance."""
    assert row.now and row.before
    scores = set(samples_of(row.now))
    return len(scores) == 1 and not at_least(scores.pop(), mean(samples_of(row.before)))


def is_joint_test(run_row: RunRow) -> bool:
    """Tells whether a row under `@run` can test a top-up. An aggregate's limits are for all of its cases."""
    return run_row.check is None


def _rescore_aggregates(old: Baseline, new: Baseline) -> dict[str, BaselineEntry]:
    """Moves each aggregate's entry as far as its cases' entries moved, since runs are held against both."""
    aggregates = dict(old.aggregates)
    for check in old.config.aggregates:
        entry = aggregates.get(check.key)
        if entry is None:
            continue
        calculator = AggregateCalculator(old.config, check)
        before = calculator.select_entries(old)
        score_before = calculator.compute_score(before, before)
        score_now = calculator.compute_score(calculator.select_entries(new), before)
        if score_before is None or score_now is None or score_now == score_before:
            continue
        score = round(min(1, max(0, entry.score + score_now - score_before)), DECIMALS)
        # One that falls under its threshold keeps its status, so that a run shows it for someone to accept.
        status = "pass" if at_least(score, check.threshold) else entry.status
        aggregates[check.key] = structs.replace(entry, score=score, status=status)
    return aggregates
