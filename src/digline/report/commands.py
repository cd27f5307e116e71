"""Builds the commands that outputs print: to review a run, to accept its rows, and to promote rows live."""

import os
from collections.abc import Iterable, Sequence

from digline._util.files import join_command
from digline.core.wording import pluralize
from digline.gate.promotion import add_up_calls
from digline.gate.rows import Row
from digline.report.model import NamedRun, SuiteReport
from digline.run.node_ids import format_item_id

ANSWER_ROW = "@answer"
"""`CASE::@answer` names a kept answer that changed, as if it were a row."""


def is_in_ci() -> bool:
    return any(os.environ.get(name) for name in ("CI", "BUILD_NUMBER"))


def label_answer(case: str) -> str:
    return f"{case}::{ANSWER_ROW}"


def format_review_command(report: NamedRun, run: str) -> str:
    return join_command(_list_verb_words("review", report, run))


def format_accept_command(report: NamedRun, run: str, labels: Iterable[str]) -> str:
    """Returns the command that accepts these rows and kept answers alone, and calls nothing."""
    words = _list_verb_words("promote", report, run)
    for label in labels:
        words += list_row_words(label)
    return join_command(words)


def list_row_words(label: str) -> list[str]:
    return _pair("--row", label)


def lacks_samples(rows: Iterable[Row]) -> bool:
    """Tells whether the run took fewer samples than a first baseline needs, as against a borrowed one."""
    return any(row.too_few_samples for row in rows)


def format_first_promotion(report: NamedRun, rows: Iterable[Row], run: str) -> str:
    """Returns the command that gives an environment its first baseline, from this run if that can be done."""
    if lacks_samples(rows):
        return format_pytest_command([_name_suite(report)], _list_environment_flags(report))
    return join_command([*_list_verb_words("promote", report, run), "--replacing", "none"])


def format_live_command(report: NamedRun, rows: Iterable[Row]) -> str:
    """Returns the command that takes the full samples for these rows, and accepts them."""
    node_ids = [f"{_name_suite(report)}::{format_item_id(row.case, row.name)}" for row in rows]
    return format_pytest_command(node_ids, _list_environment_flags(report))


def format_pytest_command(node_ids: Sequence[str], flags: Sequence[str]) -> str:
    return join_command(["pytest", *node_ids, "--digline-promote", *flags])


def describe_live_cost(report: SuiteReport, rows: Sequence[Row]) -> str:
    """Returns `at most 40 calls and 40 judge calls`, for rows that have `too_few_samples`."""
    target, judged = add_up_calls(cost for row in rows for cost in report.live_costs.get(row.label, ()))
    judges = f" and {pluralize(judged, 'judge call')}" if judged else ""
    return f"at most {pluralize(target, 'call')}{judges}"


def _list_verb_words(verb: str, report: NamedRun, run: str) -> list[str]:
    """Returns the unquoted words of `digline VERB` for this suite, environment and run."""
    words = ["digline", verb, "--suite", _name_suite(report)]
    # Even the declared one, since the reader's `DIGLINE_ENV` may name another.
    if report.info.environments:
        words += ["--env", report.info.environment]
    return words + _pair("--run", run)


def _list_environment_flags(report: NamedRun) -> list[str]:
    return [f"--digline-env={report.info.environment}"] if report.info.environments else []


def _name_suite(report: NamedRun) -> str:
    return report.path or report.info.file


def _pair(option: str, value: str) -> list[str]:
    return [f"{option}={value}"] if value.startswith("-") else [option, value]
