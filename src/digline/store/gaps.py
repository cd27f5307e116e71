"""Stores an aggregate's accepted score so that two branches can both move it.

A score and a digest of all the cases would be rewritten by every branch that adds or accepts a case. So the
file leaves out both, and the reader computes them from the cases' entries. Only the *gap* is stored: how far
the accepted score lies above the computed one. It is nearly always 0.

Accepting a case's row without the aggregate opens a gap, since the aggregate's score must stay. That gap is
stored in the case. The gaps of two branches then add up when git merges them, where two equal changes to one
line would count once, and lower the bar.
"""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from digline.core.errors import Refusal
from digline.core.verdict import DECIMALS
from digline.gate.aggregate_scores import AggregateCalculator
from digline.gate.baseline import Baseline, BaselineEntry
from digline.store.format import Malformed, StoredAggregate


def measure_gap(baseline: Baseline, key: str) -> float | None:
    """Returns an aggregate's whole gap, or None unless it was accepted over the cases that have entries."""
    entry = baseline.aggregates.get(key)
    computed = entry and apply_gap(baseline, entry, 0)
    if not (entry and computed) or computed.case_digest != entry.case_digest:
        return None
    return round(entry.score - computed.score, DECIMALS)


def apply_gap(baseline: Baseline, entry: BaselineEntry, gap: float) -> BaselineEntry | None:
    """Returns an aggregate's entry over the cases that have entries, or None if they give it no score."""
    check = baseline.config.checks_by_key.get(entry.key)
    if check is None or check.over not in baseline.config.checks_by_key:
        return None
    calculator = AggregateCalculator(baseline.config, check)
    entries = calculator.select_entries(baseline)
    try:
        score = calculator.compute_score(entries, entries)
    except (KeyError, ValueError, Refusal):  # Its rule is damaged, which `@run::baseline` reports.
        return None
    if score is None:
        return None
    score = round(min(1.0, max(0.0, score + gap)), DECIMALS)
    return structs.replace(entry, case_digest=calculator.digest_of(entries), score=score)


def _sum_case_gaps(gaps: Mapping[str, Mapping[str, float]], key: str) -> float:
    return sum(by_aggregate.get(key, 0) for by_aggregate in gaps.values())


def store_aggregate(baseline: Baseline, entry: BaselineEntry) -> StoredAggregate:
    stored = StoredAggregate(**structs.asdict(entry))
    gap = measure_gap(baseline, entry.key)
    if gap is None:
        return stored
    own_gap = round(gap - _sum_case_gaps(baseline.gaps, entry.key), DECIMALS)
    return structs.replace(stored, case_digest=None, score=None, gap=own_gap or None)


def restore_aggregate(baseline: Baseline, stored: StoredAggregate) -> BaselineEntry | None:
    """`baseline` is all the rest of the file. Raises `Malformed`."""
    fields = structs.asdict(stored)
    gap = fields.pop("gap") or 0
    entry = BaselineEntry(**fields)
    if (stored.score is None) != (stored.case_digest is None):
        raise Malformed(f"the entry of `{stored.check}` has only one of `case` and `score`")
    if stored.score is not None:
        return entry
    return apply_gap(baseline, entry, gap + _sum_case_gaps(baseline.gaps, entry.key))


def place_gaps(old: Baseline | None, new: Baseline) -> Baseline:
    """Puts what a promotion adds to the gap of each aggregate that it leaves alone into a case that moved."""
    if old is None:
        return new
    gaps: dict[str, dict[str, float]] = {}
    for key, entry in new.aggregates.items():
        gap = measure_gap(new, key)
        if gap is None or entry != old.aggregates.get(key):
            continue
        calculator = AggregateCalculator(new.config, new.config.checks_by_key[key])
        before = calculator.select_entries(old)
        moved = []
        for case, now in calculator.select_entries(new).items():
            if key in old.gaps.get(case, {}):
                gaps.setdefault(case, {})[key] = old.gaps[case][key]
            if now != before.get(case):
                moved.append(case)
        if moved and (opened := round(gap - (measure_gap(old, key) or 0), DECIMALS)):
            own = gaps.setdefault(min(moved), {})
            own[key] = round(own.get(key, 0) + opened, DECIMALS)
            if not own[key]:
                del own[key]
    return replace(new, gaps=gaps)
