"""`digline diff`: sets two or more stored runs side by side."""

import shutil
from argparse import Namespace
from dataclasses import replace

from msgspec import structs

from digline.cli.common import ChosenSuite, explain_partial, print_json, print_text
from digline.cli.run_verbs import check_report_suffix, print_comparison
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import GateMode
from digline.gate.promotion import promote
from digline.gate.rows import Row
from digline.gate.side_by_side import SideBySide, build_side_by_side
from digline.gate.sides import Side
from digline.report import render
from digline.report.json_report import build_document
from digline.report.model import SuiteReport
from digline.report.redaction import Visibility, redact, redact_side_by_side
from digline.report.side_by_side_text import format_side_by_side
from digline.run.files import format_path, write_text
from digline.store.runs import StoredRun, is_run_path, list_run_keys, read_run


def diff_verb(arguments: Namespace) -> int:
    for path in arguments.output:
        check_report_suffix(path)
    suite = ChosenSuite.of(arguments)
    table = _compare_runs(suite, [_find_run(suite, key) for key in (arguments.first, *arguments.others)])
    later = _list_later(table)
    for path in arguments.output:
        write_text(path, render(later, path.suffix, redact=suite.redact, side_by_side=[table]))
    visibility = Visibility(suite.redact, tool_arguments=arguments.full)
    visible = redact_side_by_side(table, visibility)
    if arguments.json:
        print_json(build_document([redact(report, visibility) for report in later], [visible]))
        return 0
    if len(later) == 1:
        # Its own score table would say the same as the one below.
        print_comparison(suite, replace(later[0], scores=None), arguments, _has_moved)
        print_text("")
    lines = format_side_by_side(visible, format_path(suite.path), shutil.get_terminal_size().columns)
    print_text("\n".join(lines + [f"Report written to {format_path(path)}" for path in arguments.output]))
    return 0


def _find_run(suite: ChosenSuite, name: str) -> StoredRun:
    """Reads a run of any environment by its key or file, or an environment's newest run by that name."""
    info = suite.spec.info
    environments = (info.declared_environment, *info.environments)
    if name in environments and name != "latest":
        return read_run(suite.paths.in_environment(name), "latest")
    everywhere = map(suite.paths.in_environment, environments)
    holder = next((each for each in everywhere if name in list_run_keys(each)), None)
    try:
        return read_run(holder or suite.paths, name, any_environment=True)
    except Refusal as refusal:
        if holder or name == "latest" or is_run_path(name):
            raise
        raise Refusal(f"{refusal} Or name an environment: {join_names(environments)}.") from None


def _compare_runs(suite: ChosenSuite, runs: list[StoredRun]) -> SideBySide:
    """Holds each later run against the first, by promoting that to a baseline in memory."""
    first = runs[0]
    reports = [suite.compare(first, BaselineLookup(), GateMode(promote=True))]
    baseline = promote(None, structs.replace(first.spec, keep_answers=True), reports[0].rows, first.results)
    lookup = BaselineLookup(baseline, first.key)
    note = f"The baseline here is run {first.key}, of `{first.spec.info.environment}`."
    for run in runs[1:]:
        report = suite.compare(run, lookup, GateMode(promote_config=True), is_diff=True)
        reports.append(replace(report, notes=(note, *report.notes), is_diff=True))
    sides = (Side.of_run(run.spec.config, run.results) for run in runs)
    table = build_side_by_side(list(zip(reports, sides, strict=True)))
    keys = (f"`{each.name}` is run {each.report.run_key}." for each in table.columns)
    lacks = zip(table.columns, map(explain_partial, runs), strict=True)
    partial = (f"The run of `{each.name}` is partial: {lack}." for each, lack in lacks if lack)
    return replace(table, notes=(*partial, *table.notes, *keys))


def _list_later(table: SideBySide) -> list[SuiteReport]:
    return [column.report for column in table.columns[1:]]


def _has_moved(row: Row) -> bool:
    return row.now is not None and (row.before is None or row.before.score != row.now.score)
