"""What the Markdown and HTML reports offer for accepting a run's changes.

No command here accepts more than its sentence says. The page's script only joins words that were quoted here.
"""

from collections import Counter
from typing import Any, NamedTuple

from digline.gate.rows import Row
from digline.report import commands
from digline.report.model import SuiteReport
from digline.report.text import to_one_line
from digline.run import portability
from digline.run.portability import join_command

_SAVE_THE_RUN = (
    "This job did not save its run. To accept changes from it with no further call, add "
    "`--digline-save-run=FOLDER` to the job and upload that folder."
)


class Step(NamedTuple):
    sentence: str
    command: str | None = None


def suggest_next_step(report: SuiteReport) -> Step | None:
    """Errors are never promoted, so only a failure has one."""
    if report.is_diff or not any(row.outcome == "failed" for row in report.rows):
        return None
    run = commands.name_run(report)
    if run is None:
        return Step(_SAVE_THE_RUN) if commands.is_in_ci() and not report.redacted else None
    how = "download this job's saved run and run" if commands.is_in_ci() else "run"
    if report.needs_whole_promotion:
        words = commands.list_verb_words("promote", report, report.saved_file or run)
        return Step(
            f"`{report.info.environment}` has no baseline of its own. To make one of every row of this "
            f"run, the red ones too, {how}:",
            join_command([*words, "--replacing", "none"]),
        )
    return Step(
        f"To accept or keep each change in turn, with no further call, {how}:",
        commands.format_review_command(report, run),
    )


def suggest_live_promotion(report: SuiteReport, row: Row) -> Step | None:
    """For a changed row that this run has too few samples to accept."""
    if not (row.too_few_samples and _has_change(row) and _takes_single_rows(report)):
        return None
    also = " It measures the row's cases anew, and so may accept their red rows too." * row.is_run_wide
    return Step(
        "This run has too few samples to accept this row. The command takes them and accepts what it "
        f"finds, for {commands.describe_live_cost(report, [row])}.{also}",
        commands.format_live_command(report, [row]),
    )


def list_choices(report: SuiteReport) -> dict[str, str]:
    """Returns the name for `--row` of each row and kept answer that can be ticked, by its label."""
    if not (_name_run(report) and _takes_single_rows(report)):
        return {}
    labels = [row.label for row in report.rows if _has_change(row) and not row.too_few_samples]
    labels += [row.label for row in report.rows if _takes_differences(report, row)]
    labels += map(commands.label_answer, report.changed_answers)
    # With its control characters escaped, a label could read as another row's.
    uses = Counter(to_one_line(row.label) for row in report.rows)
    return {label: name for label in labels if uses[name := to_one_line(label)] <= 1}


def describe_command(report: SuiteReport, choices: dict[str, str]) -> dict[str, Any] | None:
    """Returns the parts from which the page joins the command for the ticked rows."""
    if not (choices and (run := _name_run(report))):
        return None
    return {
        "start": commands.format_accept_command(report, run, ()),
        "options": [(name, join_command(commands.list_row_words(name))) for name in choices.values()],
        "hasHereDocuments": not portability.ON_WINDOWS,
    }


def describe_place(report: SuiteReport) -> str:
    """Says what the command for the ticked rows needs in order to run."""
    if report.saved_to:
        return f"Run it in the project's root, with the saved run at `{report.saved_to}`."
    if commands.is_in_ci():
        return "It needs the run, which stayed on the CI machine: see `--digline-save-run`."
    return "Run it in the project's root, in the checkout that made this run."


def _name_run(report: SuiteReport) -> str | None:
    """Names the run that the report shows, and never a later one in its folder."""
    # By its key even in CI, where `describe_place` says what is lacking.
    return report.saved_file or report.run_key


def _takes_differences(report: SuiteReport, row: Row) -> bool:
    """An edited prompt turns no row red, and is accepted with `@run::baseline`."""
    return row.is_baseline and row.outcome == "passed" and not row.accepted and bool(report.differences)


def _has_change(row: Row) -> bool:
    return row.has_changed and not row.accepted


def _takes_single_rows(report: SuiteReport) -> bool:
    return not (report.is_diff or report.needs_whole_promotion)
