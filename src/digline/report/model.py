"""A `SuiteReport` holds a suite's rows with their evidence, spend and notes. Every report is made from one.

`build_report` makes it from a run's results and the rows that the gate decided.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal

from digline._util.files import format_path, join_command
from digline.compare.sides import Side
from digline.compare.table import Table, compare
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import Difference, list_run_differences
from digline.gate.decide import error
from digline.gate.gate import Gate
from digline.gate.previews import Previewer, Previews
from digline.gate.rows import Change, Row
from digline.gate.spec import BASELINE_ROW, UNFINISHED_ROW, GateConfig, SuiteInfo
from digline.gate.suite_changes import list_renames
from digline.gate.total_cost import TotalCostRow
from digline.run.case import RUN
from digline.run.endings import CUT
from digline.run.node_ids import format_item_id
from digline.run.results import CaseResult, CheckResult, Evidence, Spend, get_reported_config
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
    folder: Path = Path()
    """The suite's, from which the paths of its images start."""
    entry_answers: Mapping[str, str] = field(default_factory=dict)
    """By check key, where an entry was not measured on `kept_answer`."""


NO_CASE = ReportedCase()
NO_RESULT = CheckResult("error")
"""Stands in for the result of a row that has none, so that its fields read as empty."""


@dataclass(frozen=True, slots=True)
class NamedRun:
    """What it takes to name a run in a command, and to say how its changes can be accepted."""

    info: SuiteInfo
    _: KW_ONLY
    path: str = ""
    """The suite file, as commands name it: from the folder in which pytest or `digline` was run."""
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
    """One suite's run, unredacted. `redaction.py` makes of it what may be shown."""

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
    """Whole sentences in digline's own words: a replay, a borrowed baseline, a warning."""
    cautions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The notes that ask for action or weaken a green run, under a few words that name their topic."""
    find_power: Callable[[], Sequence[str]] = tuple
    find_scores: Callable[[], Table] = Table
    """These two are called on use, since a green run's summary shows neither."""
    changed_answers: tuple[str, ...] = ()
    """The cases that no longer give the kept answer, although their scores are within tolerance or noise."""
    previewer: Previewer | None = field(default=None, compare=False, repr=False)
    """It holds the whole run, so no view has it."""
    previews: Previews | None = None
    """What accepting each change would write. Only a page asks the `previewer` for them."""

    @property
    def power(self) -> tuple[str, ...]:
        """Sentences on what the baseline can detect. They are alike in every run, so they need `-v`."""
        return tuple(self.find_power())

    @property
    def scores(self) -> Table:
        """The score table. Its last column is this run."""
        return self.find_scores()

    @property
    def changes(self) -> Counter[Change]:
        """How many scored rows moved each way."""
        return Counter(row.change for row in self.rows if not row.is_baseline)

    @property
    def better_budgets(self) -> int:
        """How many of the better rows are only cheaper or faster."""
        return sum(row.change == "better" for row in self.rows if row.budget)

    @property
    def incomparable(self) -> int:
        """How many of a diff's new rows are so because their check or judge was edited."""
        return sum(row.change == "new" for row in self.rows if row.code == "edited_check")

    @property
    def outcome(self) -> Literal["passed", "failed", "error"]:
        """The worst outcome. `error` wins: a run that was not judged whole says nothing certain."""
        outcomes = {row.outcome for row in self.rows}
        if "error" in outcomes:
            return "error"
        if "failed" in outcomes:
            return "failed"
        return "passed"


def gather_cases(
    config: GateConfig, results: Mapping[str, CaseResult], folder: Path = Path()
) -> dict[str, ReportedCase]:
    cases = {}
    for case, result in results.items():
        spec = config.cases[case]
        cases[case] = ReportedCase(
            result.evidence,
            result.kept_answer,
            result.in_flight,
            spec.group,
            spec.tags,
            spec.has_derived_id,
            folder,
            entry_answers=result.entry_answers,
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


def build_report(
    info: SuiteInfo,
    gate: Gate,
    rows: Sequence[Row],
    results: Mapping[str, CaseResult],
    *,
    spend: Spend,
    run_key: str | None = None,
    notes: Iterable[str] = (),
    cautions: Mapping[str, Iterable[str]] | None = None,
    folder: Path = Path(),
) -> SuiteReport:
    """Gathers a run's rows, spend and notes, with its cases in declared order however they arrived."""
    config, lookup = gate.config, gate.lookup
    results = {case: results[case] for case in config.cases if case in results}
    cases = gather_cases(config, results, folder)
    reported_config, _ = get_reported_config(results)
    replaced = gate.approved.find_replaced(rows, results)
    causes = chain.from_iterable(result.causes for result in results.values())
    topics: dict[str, Iterable[str]] = {
        "a borrowed baseline": _describe_borrowing(info, gate),
        "renamed cases": _describe_renames(info, gate, folder),
        "known failures that passed": _describe_mended(gate, rows),
        "costs left out": _describe_costs_left_out(gate, rows),
        "samples left out": _describe_unjudged_samples(rows),
        "cut answers": _count_cut_answers(results),
        "a judge with no input": _warn_of_missing_inputs(results),
        "rows with no approved answer": gate.approved.describe_unapproved(info, rows),
        **(cautions or {}),
        "rules that cannot fail yet": gate.list_notes(rows),
        "new rows": _describe_new_rows(gate, rows),
    }
    found = {topic: list(sentences) for topic, sentences in topics.items()}
    notes = [*notes, *_explain_always_asked(rows)]
    return SuiteReport(
        info,
        tuple(map(note_missing_input, rows)),
        cases=cases,
        differences=list_run_differences(lookup.baseline, config, results),
        causes=tuple(dict.fromkeys(causes)),
        config={**config.target_config, **reported_config},
        spend=spend,
        run_key=run_key,
        baseline_key=lookup.key,
        notes=tuple(chain(gate.approved.describe(rows, results), notes, *found.values())),
        cautions=found,
        needs_whole_promotion=lookup.needs_whole_promotion(info),
        find_power=cache(gate.describe_power),
        find_scores=cache(lambda: _build_score_table(gate, rows, results)),
        changed_answers=tuple(_find_changed_answers(rows, cases, replaced)),
    )


def _describe_borrowing(info: SuiteInfo, gate: Gate) -> Iterator[str]:
    if gate.lookup.borrowed:
        yield f"`{info.environment}` has no baseline, so `{info.declared_environment}`'s is used."


def _build_score_table(gate: Gate, rows: Sequence[Row], results: Mapping[str, CaseResult]) -> Table:
    reviewed = {case: gate.approved.review_case(result) for case, result in results.items()}
    now = Side.of_run(gate.config, reviewed, rows)
    if gate.baseline is None:
        return compare([now])
    return compare([Side.of_baseline(gate.baseline, gate.config, now.scored, gate.lookup.key), now])


def _describe_renames(info: SuiteInfo, gate: Gate, folder: Path) -> Iterator[str]:
    if not (gate.baseline and gate.baseline.former_ids):
        return
    renames = list_renames(gate.baseline)
    more = f"; and {len(renames) - 3:,} more" if len(renames) > 3 else ""
    count = pluralize(len(renames), "renamed case")
    sentence = f"The old entries hold for {count}: {'; '.join(renames[:3])}{more}."
    if not (gate.promoting or gate.mode.accept_suite_changes or gate.lookup.borrowed):
        node_id = f"{format_path(folder / info.file)}::{format_item_id(RUN, BASELINE_ROW)}"
        command = format_pytest_run(info, node_id, "--digline-promote")
        sentence += f" To accept the suite as it is now, with no call, run `{command}`."
    yield sentence


def format_pytest_run(info: SuiteInfo, selection: str, flag: str) -> str:
    """Returns the pytest command that runs a file or an item with a flag, in this environment."""
    words = ["pytest", selection, flag]
    if info.environments:
        words.append(f"--digline-env={info.environment}")
    return join_command(words)


def _describe_costs_left_out(gate: Gate, rows: Sequence[Row]) -> Iterator[str]:
    """A row that passes is not listed, so its reason would go unread."""
    for row in rows:
        is_total = row.is_run_wide and isinstance(gate.run_rows.get(row.name), TotalCostRow)
        if is_total and row.why and row.outcome == "passed" and not row.accepted:
            yield f"`{row.label}` passed, but {row.why}."


def _describe_new_rows(gate: Gate, rows: Sequence[Row]) -> Iterator[str]:
    """Yields a warning of the rows that pass here, and that CI's strict mode will fail."""
    if gate.baseline is None or gate.strict or gate.promoting or gate.mode.accept_suite_changes:
        return
    new = [row for row in rows if row.change == "new" and row.outcome == "passed"]
    if new:
        yield f"Promote the {pluralize(len(new), 'new row')}, or strict mode will be red in CI."


def _describe_mended(gate: Gate, rows: Sequence[Row]) -> Iterator[str]:
    """Yields a sentence on the rows that pass, while the baseline would still let them fail."""
    if gate.mode.accept_suite_changes:
        return  # The run is being promoted, or held against another run.
    mended = []
    for row in rows:
        if row.accepted or row.outcome == "error" or not (row.check and row.before and row.now):
            continue
        case = gate.config.cases.get(row.case)
        if case and (case.calibration or gate.config.is_counted_only(row.case, row.check)):
            continue
        if row.before.status == "fail" and row.now.status == "pass":
            mended.append(row.label)
    if mended:
        yield (
            f"{pluralize(len(mended), 'known failure')} passed in this run: {join_names(mended, 10)}. "
            "Promote what is mended, or it can fail again unseen."
        )


def _describe_unjudged_samples(rows: Sequence[Row]) -> Iterator[str]:
    left_out = {}
    for row in rows:
        if row.now and row.now.unjudged_samples and row.outcome != "error":
            left_out[row.label] = row.now.unjudged_samples
    if left_out:
        samples = pluralize(sum(left_out.values()), "sample")
        yield (
            f"{pluralize(len(left_out), 'row')} left out {samples} that could not be judged: "
            f"{join_names(left_out, 3)}."
        )


def _count_cut_answers(results: Mapping[str, CaseResult]) -> Iterator[str]:
    for cut, words in CUT.items():
        counts: dict[str, int] = {}
        for case, result in results.items():
            for check in result.checks.values():  # Checks share a case's answers.
                if count := sum(cut in ended for ended in check.endings):
                    counts[case] = max(count, counts.get(case, 0))
        if counts:
            answers = pluralize(sum(counts.values()), "answer")
            yield f"{answers} {words}, and judged all the same: {join_names(counts, 3)}."


def _warn_of_missing_inputs(results: Mapping[str, CaseResult]) -> Iterator[str]:
    cases = []
    for case, result in results.items():
        if any(check.no_input for check in result.checks.values()):
            cases.append(case)
    if cases:
        yield (
            f"Warning: the judge saw no input in {pluralize(len(cases), 'case')} ({join_names(cases, 3)}). "
            "Give the question as the `input` of the `Response`, or of the `calibration`."
        )


def _explain_always_asked(rows: Sequence[Row]) -> Iterator[str]:
    reasons = {}
    for row in rows:
        if row.now and row.now.always_asked:
            reasons[row.name] = row.now.always_asked
    for check, reason in reasons.items():
        yield f"The judge of {check} is asked in every run, because {reason}."


def _find_changed_answers(
    rows: Sequence[Row], cases: Mapping[str, ReportedCase], replaced: Iterable[str]
) -> Iterator[str]:
    """Yields the cases that no longer give the kept answer, although none of their scores moved."""
    steady = set()
    moved = set(replaced)  # An answer that a promotion replaces was not judged, so its tie says nothing.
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
