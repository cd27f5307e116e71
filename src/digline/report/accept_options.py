"""What the Markdown and HTML reports offer for accepting a run's changes.

No command here accepts more than its sentence says. The page's script only joins words that were quoted here.
"""

from collections import Counter
from typing import Any, NamedTuple

from digline.gate.comparison import Comparison
from digline.gate.rows import Row
from digline.report import commands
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


def suggest_next_step(comparison: Comparison) -> Step | None:
    """Errors are never promoted, so only a failure has one."""
    if comparison.is_diff or not any(row.outcome == "failed" for row in comparison.rows):
        return None
    run = commands.name_run(comparison)
    if run is None:
        return Step(_SAVE_THE_RUN) if commands.is_in_ci() and not comparison.redacted else None
    how = "download this job's saved run and run" if commands.is_in_ci() else "run"
    if comparison.needs_whole_promotion:
        words = commands.list_verb_words("promote", comparison, comparison.saved_file or run)
        return Step(
            f"`{comparison.info.environment}` has no baseline of its own. To make one of every row of this "
            f"run, the red ones too, {how}:",
            join_command([*words, "--replacing", "none"]),
        )
    return Step(
        f"To accept or keep each change in turn, with no further call, {how}:",
        commands.format_review_command(comparison, run),
    )


def suggest_live_promotion(comparison: Comparison, row: Row) -> Step | None:
    """For a changed row that this run has too few samples to accept."""
    if not (row.needs_live_promotion and _has_change(row) and _takes_single_rows(comparison)):
        return None
    also = " It measures the row's cases anew, and so may accept their red rows too." * row.is_run_wide
    return Step(
        "This run has too few samples to accept this row. The command takes them and accepts what it "
        f"finds, for {commands.describe_live_cost(comparison, [row])}.{also}",
        commands.format_live_command(comparison, [row]),
    )


def list_choices(comparison: Comparison) -> dict[str, str]:
    """Returns the name for `--row` of each row and kept answer that can be ticked, by its label."""
    if not (_name_run(comparison) and _takes_single_rows(comparison)):
        return {}
    labels = [row.label for row in comparison.rows if _has_change(row) and not row.needs_live_promotion]
    labels += [row.label for row in comparison.rows if _takes_differences(comparison, row)]
    labels += map(commands.label_answer, comparison.changed_answers)
    # With its control characters escaped, a label could read as another row's.
    uses = Counter(to_one_line(row.label) for row in comparison.rows)
    return {label: name for label in labels if uses[name := to_one_line(label)] <= 1}


def describe_command(comparison: Comparison, choices: dict[str, str]) -> dict[str, Any] | None:
    """Returns the parts from which the page joins the command for the ticked rows."""
    if not (choices and (run := _name_run(comparison))):
        return None
    return {
        "start": commands.format_accept_command(comparison, run, ()),
        "options": [(name, join_command(commands.list_row_words(name))) for name in choices.values()],
        "hasHereDocuments": not portability.ON_WINDOWS,
    }


def describe_place(comparison: Comparison) -> str:
    """Says what the command for the ticked rows needs in order to run."""
    if comparison.saved_to:
        return f"Run it in the project's root, with the saved run at `{comparison.saved_to}`."
    if commands.is_in_ci():
        return "It needs the run, which stayed on the CI machine: see `--digline-save-run`."
    return "Run it in the project's root, in the checkout that made this run."


def _name_run(comparison: Comparison) -> str | None:
    """Names the run that the report shows, and never a later one in its folder."""
    # By its key even in CI, where `describe_place` says what is lacking.
    return comparison.saved_file or comparison.run_key


def _takes_differences(comparison: Comparison, row: Row) -> bool:
    """An edited prompt turns no row red, and is accepted with `@run::baseline`."""
    return row.is_baseline and row.outcome == "passed" and not row.accepted and bool(comparison.differences)


def _has_change(row: Row) -> bool:
    return row.has_changed and not row.accepted


def _takes_single_rows(comparison: Comparison) -> bool:
    return not (comparison.is_diff or comparison.needs_whole_promotion)
