"""Builds the commands that outputs print: to review a run, to accept its rows, and to promote rows live."""

import os
from collections.abc import Iterable, Sequence

from digline.core.wording import pluralize
from digline.gate.promotion_cost import add_up_calls
from digline.gate.rows import Row
from digline.report.model import SuiteReport
from digline.run.node_ids import format_item_id
from digline.run.portability import join_command

REVIEW_OFFER = "To review the changes, and accept some or all with no further call:"
ANSWER_ROW = "@answer"
"""`CASE::@answer` names a kept answer that changed, as if it were a row."""


def is_in_ci() -> bool:
    return any(os.environ.get(name) for name in ("CI", "BUILD_NUMBER"))


def name_run(report: SuiteReport) -> str | None:
    """Returns what to give as `--run`, or None if whoever reads the output cannot have the run."""
    # A CI job's disk is gone by the time that someone reads its log.
    return report.saved_to or (None if is_in_ci() else report.run_key)


def list_verb_words(verb: str, report: SuiteReport, run: str) -> list[str]:
    """Returns the unquoted words of `digline VERB` for this suite, environment and run."""
    environment = ["--env", name] if (name := _name_environment(report)) else []
    return ["digline", verb, "--suite", _name_suite(report), *environment, *_pair("--run", run)]


def format_review_command(report: SuiteReport, run: str) -> str:
    return join_command(list_verb_words("review", report, run))


def format_accept_command(report: SuiteReport, run: str, rows: Iterable[Row]) -> str:
    """Returns the command that accepts these rows alone, and calls nothing."""
    return format_labels_command(report, run, (row.label for row in rows))


def format_labels_command(report: SuiteReport, run: str, labels: Iterable[str]) -> str:
    """Does the same for rows and kept answers that are given by their labels."""
    named = (word for label in labels for word in list_row_words(label))
    return join_command([*list_verb_words("promote", report, run), *named])


def list_row_words(label: str) -> list[str]:
    return _pair("--row", label)


def label_answer(case: str) -> str:
    return f"{case}::{ANSWER_ROW}"


def format_live_command(report: SuiteReport, rows: Iterable[Row]) -> str:
    """Returns the command that takes the full samples for these rows, and accepts them."""
    ids = [f"{_name_suite(report)}::{format_item_id(row.case, row.name)}" for row in rows]
    environment = [f"--digline-env={name}"] if (name := _name_environment(report)) else []
    return join_command(["pytest", *ids, "--digline-promote", *environment])


def describe_live_cost(report: SuiteReport, rows: Sequence[Row]) -> str:
    """`at most 40 calls and 40 judge calls`, for rows that have `too_few_samples`."""
    target, judged = add_up_calls(cost for row in rows for cost in report.live_costs.get(row.label, ()))
    judges = f" and {pluralize(judged, 'judge call')}" if judged else ""
    return f"at most {pluralize(target, 'call')}{judges}"


def _name_suite(report: SuiteReport) -> str:
    return report.path or report.info.file


def _name_environment(report: SuiteReport) -> str | None:
    # Even the declared one, since the reader's `DIGLINE_ENV` may name another.
    return report.info.environment if report.info.environments else None


def _pair(option: str, value: str) -> list[str]:
    return [f"{option}={value}"] if value.startswith("-") else [option, value]
