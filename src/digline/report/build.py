"""Builds the `SuiteReport` of a whole run, with its score table and its notes.

One sample cannot show noise, so the rule goes by signs that a model was asked. A model's name, token usage
or a judge settles it. A cost, an HTTP endpoint, or scores that moved both ways only suggest it, and are
overruled when the other cases repeat the baseline's sentences word for word, as a sampled model seldom does.
"""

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
from digline.gate.spec import GateConfig, SuiteInfo
from digline.report.model import ReportedCase, SuiteReport, gather_cases, note_missing_input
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


_FEWEST_REPEATED_ANSWERS = 3
# A model does repeat a label, or a yes.
_FEWEST_WORDS = 8


def suggest_false_alarms(gate: Gate, report: SuiteReport) -> Iterator[str]:
    """Yields the summary's note on noise, if the run calls for one."""
    worse = [row for row in report.rows if _may_be_noise(row)]
    if gate.config.samples > 1 or gate.mode.promote or not worse:
        return
    if _asks_a_model(gate.config, report, worse):
        opening = "This may be noise: a model's replies vary"
    elif _may_ask_a_model(report) and not _repeats_its_answers(report, worse):
        opening = "This may be noise, if a model is behind the target: its replies vary"
    else:
        return
    is_toml = report.info.file.lower().endswith(".toml")
    line = '`false_alarms = "1/20"` under `[suite]`' if is_toml else '`false_alarms="1/20"` to `Suite(...)`'
    yield (
        f"{opening}, and each case was asked once. To tell noise from a regression, add {line}, "
        "and promote the suite again on a version that you trust."
    )


def _may_be_noise(row: Row) -> bool:
    """Personal data is red whatever `false_alarms` says."""
    is_pii = row.check is not None and row.check.pii
    return row.outcome == "failed" and row.change == "worse" and not (row.is_baseline or is_pii)


def _asks_a_model(config: GateConfig, report: SuiteReport, worse: Sequence[Row]) -> bool:
    judged = {check.key for check in config.checks if check.judge}
    has_judge = any(row.check.judge or row.check.over in judged for row in worse if row.check)
    named = report.config.get("model") or report.config.get("provider")
    return has_judge or bool(named or report.spend.target.tokens)


def _may_ask_a_model(report: SuiteReport) -> bool:
    return bool(report.spend.target.usd or report.info.named_endpoint or report.changes["better"])


def _repeats_its_answers(report: SuiteReport, worse: Sequence[Row]) -> bool:
    """Tells whether the cases that are no worse gave the very answers that the baseline keeps."""
    worse_cases = {row.case for row in worse}
    pairs = [
        (case.kept_answer, case.evidence.answer(0).text)
        for name, case in report.cases.items()
        if case.kept_answer is not None and name not in worse_cases
    ]
    sentences = sum(len(kept.split()) >= _FEWEST_WORDS for kept, _ in pairs)
    return sentences >= _FEWEST_REPEATED_ANSWERS and all(kept == now for kept, now in pairs)
