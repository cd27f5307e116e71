"""A `SuiteReport` holds a suite's rows with their evidence and spend. Every report is made from one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from digline.compare.table import Table
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import BaselineLookup
from digline.gate.decide import error
from digline.gate.differences import Difference, list_run_differences
from digline.gate.promotion_cost import SampleCost
from digline.gate.rows import Change, Row
from digline.gate.spec import UNFINISHED_ROW, GateConfig, SuiteInfo
from digline.run.case import RUN
from digline.run.results import CaseResult, Evidence, Spend, get_reported_config
from digline.run.target import Scalar

CUT_SHORT = "the run was cut short, so selected rows may be missing"


@dataclass(frozen=True, slots=True)
class ReportedCase:
    """What reports say of one case."""

    evidence: Evidence = field(default_factory=Evidence)
    kept_answer: str | None = None
    """The baseline's answer, under today's masks."""
    in_flight: int | None = None
    """How many calls were in flight with it."""
    group: str | None = None
    tags: tuple[str, ...] = ()
    has_derived_id: bool = False


NO_CASE = ReportedCase()


@dataclass(frozen=True, slots=True)
class SuiteReport:
    """One suite's run, unredacted. `report/redaction.py` turns it into what a renderer may see."""

    info: SuiteInfo
    rows: tuple[Row, ...]
    cases: Mapping[str, ReportedCase] = field(default_factory=dict)
    """Those that have a result, by id."""
    differences: tuple[Difference, ...] = ()
    causes: tuple[str, ...] = ()
    """Failures that every call met, each once. They may quote a reply."""
    config: Mapping[str, Scalar] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    run_key: str | None = None
    baseline_key: str | None = None
    notes: tuple[str, ...] = ()
    """Whole sentences in digline's own words: a replay, a borrowed baseline, what can be detected."""
    redacted: bool = False
    scores: Table = field(default_factory=Table)
    """Its last column is this run."""
    changed_answers: tuple[str, ...] = ()
    """The cases that no longer give the kept answer, although their scores are within tolerance or noise."""
    path: str = ""
    """The suite file, as commands name it: from pytest's root directory, or as `--suite` gave it."""
    saved_to: str | None = None
    """The folder of `--digline-save-run`, or the path that `--run` gave."""
    saved_file: str | None = None
    """This run's own file in `saved_to`, which may hold later runs by the time that a command is run."""
    live_costs: Mapping[str, tuple[SampleCost, ...]] = field(default_factory=dict)
    """By label: what promoting takes, for each changed row that has `too_few_samples`."""
    needs_whole_promotion: bool = False
    """The environment has no baseline of its own, and its first must have every row."""
    is_diff: bool = False
    """An earlier run stands in for the baseline, so there is no verdict and nothing to accept."""

    @property
    def changes(self) -> Counter[Change]:
        """How many scored rows moved each way."""
        return Counter(row.change for row in self.rows if not row.is_baseline)

    @property
    def outcome(self) -> Literal["passed", "failed", "error"]:
        """The worst outcome. `error` wins: a run that was not judged whole says nothing certain."""
        outcomes = {row.outcome for row in self.rows}
        if "error" in outcomes:
            return "error"
        return "failed" if "failed" in outcomes else "passed"


def compare(
    info: SuiteInfo,
    config: GateConfig,
    lookup: BaselineLookup,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
) -> SuiteReport:
    """Gathers rows with what explains them: their cases' evidence, and what changed since the baseline."""
    reported, _ = get_reported_config(results)
    borrowed = f"`{info.environment}` has no baseline, so `{info.declared_environment}`'s is used."
    return SuiteReport(
        info,
        tuple(map(note_missing_input, rows)),
        cases=gather_cases(config, results),
        differences=list_run_differences(lookup.baseline, config, results),
        causes=tuple(dict.fromkeys(cause for result in results.values() for cause in result.causes)),
        config={**config.target_config, **reported},
        baseline_key=lookup.key,
        needs_whole_promotion=lookup.needs_whole_promotion(info),
        notes=(
            *([borrowed] if lookup.borrowed else []),
            *_describe_unjudged_samples(rows),
            *_warn_of_missing_inputs(results),
        ),
    )


def gather_cases(config: GateConfig, results: Mapping[str, CaseResult]) -> dict[str, ReportedCase]:
    cases = {}
    for case, result in results.items():
        spec = config.cases[case]
        cases[case] = ReportedCase(
            result.evidence, result.kept_answer, result.in_flight, spec.group, spec.tags, spec.has_derived_id
        )
    return cases


def _describe_unjudged_samples(rows: Sequence[Row]) -> Iterator[str]:
    left_out = {row.label: row.now.unjudged_samples for row in rows if row.now and row.outcome != "error"}
    if labels := [label for label, count in left_out.items() if count]:
        samples = pluralize(sum(left_out.values()), "sample")
        yield (
            f"{pluralize(len(labels), 'row')} left out {samples} that could not be judged: "
            f"{join_names(labels, 3)}."
        )


def mark_unfinished(report: SuiteReport, why: str) -> SuiteReport:
    """Adds an error row if need be, since a run that did not reach all its rows has not passed."""
    if report.outcome != "passed":
        return replace(report, notes=(*report.notes, f"{why[0].upper()}{why[1:]}."))
    return replace(report, rows=(*report.rows, Row(RUN, UNFINISHED_ROW, *error(why))))


def note_missing_input(row: Row) -> Row:
    if not (row.is_red and row.now and row.now.no_input):
        return row
    return replace(row, details=(*row.details, "the judge saw no input, so it did not know the question"))


def _warn_of_missing_inputs(results: Mapping[str, CaseResult]) -> Iterator[str]:
    cases = [
        case for case, result in results.items() if any(check.no_input for check in result.checks.values())
    ]
    if cases:
        yield (
            f"Warning: the judge saw no input in {pluralize(len(cases), 'case')} ({join_names(cases, 3)}). "
            "Give the question as the `input` of the `Response`, or of the `calibration`."
        )
