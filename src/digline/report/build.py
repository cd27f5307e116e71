"""Builds the `SuiteReport` of a whole run, with its score table and its notes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from digline.compare import table
from digline.compare.sides import Side
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import list_run_differences
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import list_sample_costs
from digline.gate.rows import Row
from digline.gate.spec import SuiteInfo
from digline.report.model import ReportedCase, SuiteReport, gather_cases, note_missing_input
from digline.report.noise_hint import suggest_false_alarms
from digline.run.results import CaseResult, Spend, get_reported_config


def build_report(
    info: SuiteInfo,
    gate: Gate,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
    *,
    spend: Spend,
    run_key: str | None = None,
    notes: Iterable[str] = (),
    turns: Mapping[str, int] | None = None,
) -> SuiteReport:
    """Gathers a run's rows, spend and notes, with its cases in declared order however they arrived."""
    config, lookup = gate.config, gate.lookup
    results = {case: results[case] for case in config.cases if case in results}
    cases = gather_cases(config, results)
    reported_config, _ = get_reported_config(results)
    replaced = gate.approved.find_replaced(rows, results)
    promoting = Gate(config, lookup, GateMode(promote=True))
    report = SuiteReport(
        info,
        tuple(map(note_missing_input, rows)),
        cases=cases,
        differences=list_run_differences(lookup.baseline, config, results),
        causes=tuple(dict.fromkeys(chain.from_iterable(result.causes for result in results.values()))),
        config={**config.target_config, **reported_config},
        spend=spend,
        run_key=run_key,
        baseline_key=lookup.key,
        needs_whole_promotion=lookup.needs_whole_promotion(info),
        scores=_build_score_table(gate, rows, results),
        changed_answers=tuple(_find_changed_answers(rows, cases, replaced)),
        live_costs={
            row.label: list_sample_costs(promoting, row, turns or {})
            for row in rows
            if row.too_few_samples and (row.is_red or row.change != "unchanged")
        },
    )
    sentences = []
    if lookup.borrowed:
        sentences.append(f"`{info.environment}` has no baseline, so `{info.declared_environment}`'s is used.")
    sentences += _describe_unjudged_samples(rows)
    sentences += _warn_of_missing_inputs(results)
    sentences += gate.approved.describe(info, rows, results)
    sentences += notes
    sentences += gate.list_notes(rows)
    sentences += suggest_false_alarms(gate, report)
    return replace(report, notes=tuple(sentences))


def _build_score_table(gate: Gate, rows: Sequence[Row], results: Mapping[str, CaseResult]) -> table.Table:
    reviewed = {case: gate.approved.review_case(result) for case, result in results.items()}
    now = Side.of_run(gate.config, reviewed, rows)
    if gate.baseline is None:
        return table.compare([now])
    return table.compare([Side.of_baseline(gate.baseline, gate.config, now.scored), now])


def _describe_unjudged_samples(rows: Sequence[Row]) -> Iterator[str]:
    left_out = {row.label: row.now.unjudged_samples for row in rows if row.now and row.outcome != "error"}
    if labels := [label for label, count in left_out.items() if count]:
        samples = pluralize(sum(left_out.values()), "sample")
        yield (
            f"{pluralize(len(labels), 'row')} left out {samples} that could not be judged: "
            f"{join_names(labels, 3)}."
        )


def _warn_of_missing_inputs(results: Mapping[str, CaseResult]) -> Iterator[str]:
    cases = [
        case for case, result in results.items() if any(check.no_input for check in result.checks.values())
    ]
    if cases:
        yield (
            f"Warning: the judge saw no input in {pluralize(len(cases), 'case')} ({join_names(cases, 3)}). "
            "Give the question as the `input` of the `Response`, or of the `calibration`."
        )


def _find_changed_answers(
    rows: Sequence[Row], cases: Mapping[str, ReportedCase], replaced: Iterable[str]
) -> Iterator[str]:
    # An answer that a promotion replaces was not judged, so its tie says nothing.
    steady, moved = set(), set(replaced)
    for row in rows:
        if row.before and row.change in ("unchanged", "within_noise"):
            steady.add(row.case)
        # A budget says nothing of what the answer means, and a new check has no score to move from.
        elif row.change not in ("new", "skipped") and not (row.check and row.check.measure):
            moved.add(row.case)
    for name, case in cases.items():
        if case.kept_answer is None or name not in steady or name in moved:
            continue
        texts = {answer.text for answer in case.evidence.answers} - {None}
        if texts and case.kept_answer not in texts:
            yield name
