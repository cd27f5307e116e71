"""Chooses what to tell the reader of a red run to do next, and gives the command for it.

pytest's terminal, `digline compare` and the Markdown and HTML reports all lay out the steps of `next_step`.
The HTML report also lets rows be ticked, and its script only joins words that were quoted here. No command
accepts more than its sentence says.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from digline._util import files
from digline._util.ci import find_ci_variable
from digline._util.files import join_command
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import BaselineLookup
from digline.gate.decide import can_accept
from digline.gate.edits import ANSWER_ROW
from digline.gate.promotion import Obstacle, may_clear_others
from digline.gate.rows import Row
from digline.gate.spec import SuiteSpec
from digline.gate.top_up import find_thin_rows
from digline.report.model import NamedRun, SuiteReport, format_pytest_run
from digline.report.row_names import name_for_command
from digline.report.text import to_one_line
from digline.run.node_ids import format_item_id


class NextStep(NamedTuple):
    sentence: str
    command: str | None = None


class Wording(NamedTuple):
    """The sentences of the steps. `{how}` says to run the command, and in CI to download the run first."""

    save_the_run: str
    download: str | None
    first_baseline: str
    review: str


ON_A_PAGE = Wording(
    save_the_run="This job did not save its run. To accept changes from it with no further call, add "
    "`--digline-save-run=FOLDER` to the job and upload that folder.",
    download=None,
    first_baseline="`{environment}` has no baseline of its own. To make one of every row of this run, the "
    "red ones too, {how}:",
    review="To accept or keep each change in turn, with no further call, {how}:",
)
IN_A_TERMINAL = Wording(
    save_the_run="To accept what CI saw with no further call, have the job run pytest with "
    "--digline-save-run=FOLDER and upload that folder.",
    download="Download this job's `{run}` folder into your checkout.",
    first_baseline="To accept this run as the first baseline of `{environment}`:",
    review="To review the changes, and accept some or all with no further call:",
)


@dataclass(frozen=True, slots=True)
class FailedItem:
    """The pytest item whose rows the steps are about, with what only its session knows."""

    name: str
    """Its node id, less the file."""
    is_only_failure: bool
    flags: Sequence[str]
    """What any pytest command needs in order to run the same environment."""
    item_flags: Sequence[str]
    """What one needs besides, in order to find this item."""
    can_replay: bool
    """The answers that its rows are decided from are stored."""
    can_replay_whole_run: bool
    """The run has all the rows and answers that a first baseline needs."""
    mended: Sequence[Row] = ()
    """All the run's known failures that are red for passing, where the steps close a summary."""


def next_step(
    report: NamedRun,
    rows: Sequence[Row],
    in_ci: bool,
    wording: Wording = ON_A_PAGE,
    item: FailedItem | None = None,
) -> list[NextStep]:
    """Returns the ways to accept these rows of a report, from the stored run wherever that can be done."""
    if report.is_diff or not any(map(is_acceptable_failure, rows)):
        return []
    steps = []
    if in_ci:
        # A CI job's disk is gone by the time that someone reads its log, so only a saved run can be named.
        run = report.saved_to
        how = "download this job's saved run and run"
        if run and wording.download:
            steps.append(NextStep(wording.download.format(run=to_one_line(run))))
        if not run and not report.redacted:
            steps.append(NextStep(wording.save_the_run))
    else:
        run = report.saved_to or report.run_key
        how = "run"
    if not item and (folder := _name_working_folder()):
        how += f", in `{folder}`"

    if report.needs_whole_promotion:
        sentence = wording.first_baseline.format(environment=report.info.environment, how=how)
        if item:
            flags = item.flags
            if run and item.can_replay_whole_run:
                flags = [*_list_replay_flags(run), *flags]
            steps.append(NextStep(sentence, format_pytest_command([report.path], flags)))
        elif run:
            steps.append(NextStep(sentence, format_first_promotion(report, report.saved_file or run)))
        return steps

    if run:
        command = format_verb_command("review", report, run)
        steps.append(NextStep(wording.review.format(how=how), command))
    if item and len(item.mended) > 1:
        sentence = f"To accept all {len(item.mended):,} known failures that now pass:"
        steps.append(NextStep(sentence, _format_mended_command(report, run, item)))
        if all(map(is_mended, rows)):
            return steps
    if item:
        what = "this change" if item.is_only_failure else f"only `{to_one_line(item.name)}`"
        steps.append(NextStep(f"To accept {what}:", _format_item_command(report, rows, in_ci, run, item)))
    return steps


def is_acceptable_failure(row: Row) -> bool:
    return row.outcome == "failed" and can_accept(row)


def is_mended(row: Row) -> bool:
    """Tells whether a row is red only because it passes, while its entry is a known failure."""
    if row.outcome != "failed" or row.change == "worse" or not (row.before and row.now):
        return False
    return row.before.status == "fail" and row.now.status == "pass"


def format_for_terminal(steps: Iterable[NextStep]) -> list[str]:
    lines = []
    for step in steps:
        lines.append(step.sentence)
        if step.command:
            lines.append(f"  {step.command}")
    return lines


def _format_item_command(
    report: NamedRun, rows: Sequence[Row], in_ci: bool, run: str | None, item: FailedItem
) -> str:
    flags = [*item.flags, *item.item_flags]
    if run:
        # Only `--row` names exactly what may turn green.
        if in_ci or any(map(may_clear_others, rows)):
            return format_accept_command(report, run, [row.label for row in rows])
        if item.can_replay:
            flags = [*_list_replay_flags(run), *flags]
    return format_pytest_command([f"{report.path}::{item.name}"], flags)


def _format_mended_command(report: NamedRun, run: str | None, item: FailedItem) -> str:
    if run:
        return format_accept_command(report, run, [row.label for row in item.mended])
    node_ids = [f"{report.path}::{format_item_id(row.case, row.name)}" for row in item.mended]
    flags = list(item.flags)
    if item.item_flags:  # An item for a whole case would accept its other rows too.
        flags.append("--digline-items=check")
    return format_pytest_command(node_ids, flags)


def _list_replay_flags(run: str) -> list[str]:
    return ["--digline-replay", f"--digline-run={run}"]


def describe_no_baseline(spec: SuiteSpec, lookup: BaselineLookup, path: str) -> list[str]:
    """Returns a sentence with the command that records the first baseline, if there is none."""
    if lookup.baseline:
        return []
    command = format_suite_command(spec, path, "--digline-promote")
    return [f"No baseline yet, so only thresholds count. To record one, run `{command}`."]


def describe_thin_entries(spec: SuiteSpec, lookup: BaselineLookup, path: str) -> list[str]:
    """Returns a sentence with the command that tops up the baseline's thin entries, if it has any."""
    count = sum(map(len, find_thin_rows(spec.config, lookup).values()))
    if not count:
        return []
    entries = pluralize(count, "thin entry", "thin entries")
    return [
        f"The baseline has {entries}, with too few samples, or no record of what was wrong. "
        f"To measure only those, run `{format_suite_command(spec, path, '--digline-top-up')}`."
    ]


def format_suite_command(spec: SuiteSpec, path: str, flag: str) -> str:
    """Returns the pytest command that runs this suite and environment with a flag."""
    return to_one_line(format_pytest_run(spec.info, path, flag))


def list_choices(report: SuiteReport) -> dict[str, str]:
    """Returns the name for `--row` of each row and kept answer that can be ticked, by its label."""
    if report.is_diff or report.needs_whole_promotion or not _name_own_run(report):
        return {}
    labels = [row.label for row in report.rows if _can_tick(report, row)]
    labels += map(label_answer, report.changed_answers)
    # With its control characters escaped, a label could read as another row's.
    uses = Counter(to_one_line(row.label) for row in report.rows)
    choices = {}
    for label in labels:
        if uses[to_one_line(label)] <= 1:
            choices[label] = to_one_line(name_for_command(label))
    return choices


def _can_tick(report: SuiteReport, row: Row) -> bool:
    if row.accepted:
        return False
    # An edited prompt turns no row red, and is accepted with `@run::baseline`.
    is_edited = row.is_baseline and row.outcome == "passed" and bool(report.differences or row.details)
    return row.has_changed or is_edited


def describe_command(report: SuiteReport, choices: dict[str, str]) -> dict[str, Any] | None:
    """Returns the parts from which the page joins the command for the ticked rows."""
    run = _name_own_run(report)
    if not (choices and run):
        return None
    options = []
    for name in choices.values():
        options.append((name, join_command(_list_option_words("--row", name))))
    start = format_accept_command(report, run, ())
    return {"start": start, "options": options, "hasHereDocuments": not files.ON_WINDOWS}


def describe_place(report: SuiteReport) -> str:
    """Says what the command for the ticked rows needs in order to run."""
    folder = _name_working_folder()
    place = f"`{folder}`" if folder else "the project's root"
    if report.saved_to:
        return f"Run it in {place}, with the saved run at `{report.saved_to}`."
    if is_in_ci():
        return "It needs the run, which stayed on the CI machine: see `--digline-save-run`."
    return f"Run it in {place}, in the checkout that made this run."


def _name_working_folder() -> str | None:
    """Returns where the commands' paths start from, unless that is the project's root."""
    here = Path.cwd().resolve()
    root = files.find_project_root(here)
    if here == root:
        return None
    return to_one_line(f"{files.make_relative(here, root)}/")


def _name_own_run(report: SuiteReport) -> str | None:
    """Names the run that the report shows, and never a later one in its folder."""
    # Even in CI a run that was not saved is named, by its key. `describe_place` then says that it is missing.
    return report.saved_file or report.run_key


def is_in_ci() -> bool:
    return find_ci_variable() is not None


def label_answer(case: str) -> str:
    return f"{case}::{ANSWER_ROW}"


def format_accept_command(report: NamedRun, run: str, labels: Iterable[str]) -> str:
    """Returns the command that accepts these rows and kept answers alone, and calls nothing."""
    words = _list_verb_words("promote", report, run)
    for label in labels:
        words += _list_option_words("--row", name_for_command(label))
    return join_command(words)


def refuse_clearing(report: NamedRun, run: str, cleared: Sequence[str], complete: Sequence[str]) -> Refusal:
    """Refuses a choice that turns other rows green. `complete` is that choice with all the rows it needs."""
    way_out = f"If you mean it, accept them together:\n  {format_accept_command(report, run, complete)}"
    rows = f"{pluralize(len(cleared), 'red row')} ({to_one_line(join_names(cleared, 3))})"
    return Obstacle.CLEARS_OTHER_ROWS.refuse(way_out, rows=rows)


def format_verb_command(verb: str, report: NamedRun, run: str | None = None) -> str:
    return join_command(_list_verb_words(verb, report, run))


def format_first_promotion(report: NamedRun, run: str) -> str:
    """Returns the command that gives an environment its first baseline, from this run."""
    return join_command([*_list_verb_words("promote", report, run), "--replacing", "none"])


def format_pytest_command(node_ids: Sequence[str], flags: Sequence[str]) -> str:
    return join_command(["pytest", *node_ids, "--digline-promote", *flags])


def _list_verb_words(verb: str, report: NamedRun, run: str | None) -> list[str]:
    """Returns the unquoted words of `digline VERB` for this suite, environment and run."""
    words = ["digline", verb, "--suite", report.path or report.info.file]
    # Even the declared one, since the reader's `DIGLINE_ENV` may name another.
    if report.info.environments:
        words += ["--env", report.info.environment]
    if run:
        words += _list_option_words("--run", run)
    return words


def _list_option_words(option: str, value: str) -> list[str]:
    if value.startswith("-"):  # On its own it would be read as another option.
        return [f"{option}={value}"]
    return [option, value]
