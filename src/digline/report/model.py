"""A `SuiteReport` holds a suite's rows with their evidence and spend. Every report is made from one."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

from digline.compare.table import Table
from digline.gate.baseline import Difference
from digline.gate.decide import error
from digline.gate.promotion import SampleCost
from digline.gate.rows import Change, Row
from digline.gate.spec import UNFINISHED_ROW, GateConfig, SuiteInfo
from digline.run.case import RUN
from digline.run.results import CaseResult, Evidence, Spend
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
class NamedRun:
    """What it takes to name a run in a command, and to say how its changes can be accepted."""

    info: SuiteInfo
    _: KW_ONLY
    path: str = ""
    """The suite file, as commands name it: from pytest's root directory, or as `--suite` gave it."""
    run_key: str | None = None
    saved_to: str | None = None
    """The folder of `--digline-save-run`, or the path that `--run` gave."""
    saved_file: str | None = None
    """This run's own file in `saved_to`, which may hold later runs by the time that a command is run."""
    redacted: bool = False
    needs_whole_promotion: bool = False
    """The environment has no baseline of its own, and its first must have every row."""
    is_diff: bool = False
    """An earlier run stands in for the baseline, so there is no verdict and nothing to accept."""


@dataclass(frozen=True, slots=True)
class SuiteReport(NamedRun):
    """One suite's run, unredacted. `build.py` makes it, and `redaction.py` makes of it what may be shown."""

    rows: tuple[Row, ...]
    cases: Mapping[str, ReportedCase] = field(default_factory=dict)
    """Those that have a result, by id."""
    differences: tuple[Difference, ...] = ()
    causes: tuple[str, ...] = ()
    """Failures that every call met, each once. They may quote a reply."""
    config: Mapping[str, Scalar] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    baseline_key: str | None = None
    notes: tuple[str, ...] = ()
    """Whole sentences in digline's own words: a replay, a borrowed baseline, what can be detected."""
    scores: Table = field(default_factory=Table)
    """Its last column is this run."""
    changed_answers: tuple[str, ...] = ()
    """The cases that no longer give the kept answer, although their scores are within tolerance or noise."""
    live_costs: Mapping[str, tuple[SampleCost, ...]] = field(default_factory=dict)
    """By label: what promoting takes, for each changed row that has `too_few_samples`."""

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


def gather_cases(config: GateConfig, results: Mapping[str, CaseResult]) -> dict[str, ReportedCase]:
    cases = {}
    for case, result in results.items():
        spec = config.cases[case]
        cases[case] = ReportedCase(
            result.evidence, result.kept_answer, result.in_flight, spec.group, spec.tags, spec.has_derived_id
        )
    return cases


def mark_unfinished(report: SuiteReport, why: str) -> SuiteReport:
    """Adds an error row if need be, since a run that did not reach all its rows has not passed."""
    if report.outcome != "passed":
        return replace(report, notes=(*report.notes, f"{why[0].upper()}{why[1:]}."))
    return replace(report, rows=(*report.rows, Row(RUN, UNFINISHED_ROW, *error(why))))


def note_missing_input(row: Row) -> Row:
    if not (row.is_red and row.now and row.now.no_input):
        return row
    return replace(row, details=(*row.details, "the judge saw no input, so it did not know the question"))
