"""Builds the `Comparison` of a whole run, with the notes that only its summary carries."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from digline.gate.comparison import Comparison, compare
from digline.gate.gate import Gate
from digline.gate.noise_hint import suggest_false_alarms
from digline.gate.pairwise import describe_verdicts
from digline.gate.rows import Row
from digline.gate.scores import build_score_table
from digline.gate.sides import Side
from digline.gate.spec import SuiteInfo
from digline.run.results import CaseResult, Spend


def compare_run(
    info: SuiteInfo,
    gate: Gate,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
    *,
    spend: Spend,
    run_key: str | None,
    notes: Iterable[str],
) -> Comparison:
    """Gathers a run's rows, spend and notes, with its cases in declared order however they arrived."""
    ordered = {case: results[case] for case in gate.config.cases if case in results}
    comparison = replace(compare(info, gate.config, gate.lookup, rows, ordered), spend=spend, run_key=run_key)
    hints = suggest_false_alarms(gate, comparison)
    now = Side.of_run(gate.config, ordered)
    before = Side.of_baseline(gate.baseline, gate.config, now.scored) if gate.baseline else None
    return replace(
        comparison,
        notes=(*comparison.notes, *describe_verdicts(rows), *notes, *gate.notes, *hints),
        scores=build_score_table(now, before),
    )
