"""`digline diff`: sets two or more stored runs side by side."""

import shutil
from argparse import Namespace
from dataclasses import replace

from msgspec import structs

from digline._util.files import format_path, write_text
from digline.cli.common import ChosenSuite, explain_partial, print_json, print_text
from digline.cli.run_verbs import check_report_suffix, print_comparison
from digline.compare.table import Table
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import decide_rows, plan_promotion
from digline.gate.rows import Row
from digline.report import render
from digline.report.json_report import build_document
from digline.report.model import SuiteReport
from digline.report.redaction import Visibility, redact_side_by_side
from digline.report.side_by_side import SideBySide, format_side_by_side
from digline.store.runs import StoredRun, is_run_path, list_run_keys, read_run


def diff_verb(arguments: Namespace) -> int:
    for path in arguments.output:
        check_report_suffix(path)
    suite = ChosenSuite.of(arguments)
    runs = [_find_run(suite, key) for key in (arguments.first, *arguments.others)]
    compared = _set_side_by_side(runs, _report_runs(suite, runs))
    later = compared.reports[1:]
    for path in arguments.output:
        write_text(path, render(later, path.suffix, redact=suite.redact, side_by_side=[compared]))
    visibility = Visibility(suite.redact, tool_arguments=arguments.full)
    visible = redact_side_by_side(compared, visibility)
    if arguments.json:
        print_json(build_document(visible.reports[1:], [visible]))
        return 0
    if len(later) == 1:
        # Its own score table would say the same as the one below.
        print_comparison(suite, replace(later[0], scores=Table()), arguments, _has_moved)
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
    holder = next((paths for paths in everywhere if name in list_run_keys(paths)), None)
    try:
        return read_run(holder or suite.paths, name, any_environment=True)
    except Refusal as refusal:
        if holder or name == "latest" or is_run_path(name):
            raise
        raise Refusal(f"{refusal} Or name an environment: {join_names(environments)}.") from None


def _report_runs(suite: ChosenSuite, runs: list[StoredRun]) -> list[SuiteReport]:
    """Returns each run's report. A later run has the rows that it would get, had the first been promoted."""
    first = runs[0]
    promotion = plan_promotion(
        BaselineLookup(), structs.replace(first.spec, keep_answers=True), first.results
    )
    lookup = BaselineLookup(promotion.new_baseline, first.key)
    reports = [suite.compare(first, BaselineLookup(), GateMode(promote=True))]
    note = f"The baseline here is run {first.key}, of `{first.spec.info.environment}`."
    for run in runs[1:]:
        report = _compare_with_first(suite, run, lookup)
        reports.append(replace(report, notes=(note, *report.notes), is_diff=True))
    return reports


def _compare_with_first(suite: ChosenSuite, run: StoredRun, first: BaselineLookup) -> SuiteReport:
    gate = Gate(run.spec.config, first, GateMode(accept_suite_changes=True))
    rows = decide_rows(gate, run.results)
    comparable, notes = gate.approved.drop_incomparable(rows)
    return suite.build_report(run, gate, comparable, notes)


def _set_side_by_side(runs: list[StoredRun], reports: list[SuiteReport]) -> SideBySide:
    compared = SideBySide.of(
        [(report, run.spec.config, run.results) for run, report in zip(runs, reports, strict=True)]
    )
    partial = []
    keys = []
    for column, run in zip(compared.table.columns, runs, strict=True):
        keys.append(f"`{column.name}` is run {run.key}.")
        if lack := explain_partial(run):
            partial.append(f"The run of `{column.name}` is partial: {lack}.")
    # A run's own scores come from the same table, so that one page cannot give two findings.
    scored = [replace(report, scores=compared.table.select(place)) for place, report in enumerate(reports)]
    return SideBySide(compared.table, tuple(scored), (*partial, *compared.notes, *keys))


def _has_moved(row: Row) -> bool:
    return row.now is not None and (row.before is None or row.before.score != row.now.score)
