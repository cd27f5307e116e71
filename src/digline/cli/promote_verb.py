"""`digline promote`: makes a whole stored run the baseline, or accepts the rows that are named."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from digline.cli.acceptance import Acceptance, RunUnderReview
from digline.cli.common import ChosenSuite, explain_partial, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.decide import UNDECLARED_BASELINE
from digline.gate.gate import GateMode
from digline.gate.pairwise import describe_replaced_answers, find_replaced_answers
from digline.gate.promotion import describe_kept_rows, promote
from digline.gate.rows import Row
from digline.report.commands import describe_live_cost, format_live_command
from digline.report.row_counts import MOST_LISTED_ROWS, count_by_check
from digline.report.terminal_text import find_known_failures
from digline.report.text import to_one_line
from digline.run.files import decode, format_path, read_text, with_lf
from digline.run.portability import join_command
from digline.store.baselines import WrittenBaseline, update_baseline


def promote_verb(arguments: Namespace) -> int:
    if arguments.row or arguments.rows_from:
        return _promote_rows(arguments)
    if arguments.replacing is None:
        raise Refusal(
            "name the rows to accept with --row or, to accept the whole run, the present baseline's key "
            "with --replacing. See `digline promote --help`."
        )
    return _promote_whole_run(arguments)


def _promote_whole_run(arguments: Namespace) -> int:
    """Makes a stored run the baseline, if that is still the one that the user named."""
    suite = ChosenSuite.of(arguments)
    run = suite.read_whole_run(arguments.run)
    if undeclared := suite.lookup.undeclared:
        raise Refusal(f"{join_names(undeclared)}: {UNDECLARED_BASELINE.why}.")
    rows: list[Row] = []
    replaced: list[str] = []

    def merge(present: BaselineLookup) -> Baseline:
        _refuse_unless_named(present, arguments.replacing)
        rows.extend(suite.compare(run, present, GateMode(promote=True, accept_suite_changes=True)).rows)
        if unfit := [row.label for row in rows if row.code == "unfit_to_promote"]:
            raise Refusal(
                f"run {run.key} has too few samples to accept {join_names(unfit, 3)}. "
                "Promote with `pytest --digline-promote`, which takes the full samples."
            )
        if errors := [row.label for row in rows if row.outcome == "error"]:
            raise Refusal(
                f"run {run.key} has {pluralize(len(errors), 'row')} that could not be judged "
                f"({join_names(errors, 3)}). Finish it with `digline run -- --digline-resume`."
            )
        replaced.extend(find_replaced_answers(run.spec.config, present.baseline, rows, run.results))
        return promote(present.baseline, suite.spec, rows, run.results)

    written = update_baseline(suite.paths, suite.spec.info, merge, rename=True)
    if arguments.json:
        print_json(_build_result(run.key, written, rows, replaced))
        return 0
    _print_written(written, rows, replaced)
    if kept := describe_kept_rows(rows):
        print_text(f"  {kept}")
    return 0


def _promote_rows(arguments: Namespace) -> int:
    """Accepts all the rows that are named, or none."""
    names = [*arguments.row, *(name for file in arguments.rows_from for name in _read_lines(file))]
    if not names:
        raise Refusal("--rows-from names no row. Write one CASE::CHECK a line.")
    suite = ChosenSuite.of(arguments)
    review = RunUnderReview(suite, suite.read_current_run(arguments.run), arguments.run)
    if arguments.replacing is not None:
        _refuse_unless_named(review.lookup, arguments.replacing)
    acceptance = review.try_accepting(_match_labels(review, names))
    if live := acceptance.live:
        raise Refusal(
            f"run {review.run.key} has too few samples to accept {join_names([row.label for row in live], 3)}"
            f". Name only the other rows. {describe_live_promotion(review, acceptance)}"
        )
    if cleared := acceptance.cleared:
        flags = join_command(f"--row={label}" for label in cleared)
        raise Refusal(
            f"that would also turn {pluralize(len(cleared), 'red row')} green, so nothing was written. "
            f"If you mean it, add:\n  {flags}"
        )
    written = review.write(acceptance)
    if written is None:
        raise Refusal("none of these rows has anything to accept. `digline review` shows those that have.")
    if arguments.json:
        result = _build_result(review.run.key, written, acceptance.rows, acceptance.replaced)
        print_json({**result, "still_red": [row.label for row in acceptance.red]})
    else:
        print_acceptance(review, written, acceptance)
    return 0


def _read_lines(file: str) -> list[str]:
    if file != "-":
        text = read_text(Path(file))
    elif decoded := decode(sys.stdin.buffer.read()):
        text = with_lf(decoded.text)
    else:
        raise Refusal("--rows-from: standard input is not UTF-8 text.")
    return [line for line in text.split("\n") if line.strip()]


def _match_labels(review: RunUnderReview, names: Sequence[str]) -> list[str]:
    """Returns the label of each name, which may have its control characters escaped, as reports show it."""
    labels = [*review.answers, *review.rows]
    known = {to_one_line(label): label for label in labels} | {label: label for label in labels}
    if unknown := [name for name in names if name not in known]:
        close, lack = get_close_matches(unknown[0], known, 1), explain_partial(review.run)
        fix = f"Did you mean `{close[0]}`?" if close else "Name a row as reports show it: CASE::CHECK."
        partial = f" The run is partial: {lack}." if lack else ""
        raise Refusal(f"run {review.run.key} has no row {join_names(unknown, 3)}.{partial} {fix}")
    rows = [review.rows[known[name]] for name in names if known[name] in review.rows]
    if errors := [row.label for row in rows if row.outcome == "error"]:
        raise Refusal(
            f"{join_names(errors, 3)} could not be judged, and so cannot be accepted. "
            "Name only the other rows, or finish the run with `digline run -- --digline-resume`."
        )
    return [known[name] for name in names]


def describe_live_promotion(review: RunUnderReview, acceptance: Acceptance) -> str:
    """Gives the command for the chosen rows that need more samples, its cost, and what else it accepts."""
    report, live = review.report, acceptance.live
    labels = {row.label for row in live}
    inputs = {(each.case, each.check) for label in labels for each in report.live_costs.get(label, ())}
    also = [
        row.label
        for row in acceptance.red
        if row.label not in labels and row.check and (row.case, row.check.key) in inputs
    ]
    warning = (
        f" It measures their cases anew, and so may accept {join_names(also, len(also))} too." if also else ""
    )
    return (
        f"This command takes the samples and accepts {pluralize(len(live), 'row')}, for "
        f"{describe_live_cost(report, live)}.{warning}\n  {format_live_command(report, live)}"
    )


def print_acceptance(review: RunUnderReview, written: WrittenBaseline, acceptance: Acceptance) -> None:
    _print_written(written, (), acceptance.replaced)
    counts = f"Accepted {pluralize(len(acceptance.rows), 'row')}"
    if known := find_known_failures(acceptance.rows):
        counts += f", with {pluralize(len(known), 'known failure')}"
    if acceptance.answers:
        counts += f", and replaced {pluralize(len(acceptance.answers), 'kept answer')}"
    print_text(f"  {counts}.")
    if red := [row.label for row in acceptance.red]:
        print_text(to_one_line(f"  {pluralize(len(red), 'row')} still red: {join_names(red, 5)}"))
    if strict := review.list_red_only_if_strict(acceptance):
        print_text(
            to_one_line(
                f"  {pluralize(len(strict), 'row')} red under --digline-strict alone: {join_names(strict, 5)}"
            )
        )


def _print_written(written: WrittenBaseline, rows: Sequence[Row], replaced: Sequence[str]) -> None:
    state = "was written; commit it" if written.changed else "is unchanged, as nothing moved"
    print_text(f"{format_path(written.path)} {state}. Its key is {written.key}.")
    known = find_known_failures(rows)
    if len(known) > MOST_LISTED_ROWS:
        print_text(f"  {len(known):,} rows accepted as known failures: {count_by_check(known)}")
    else:
        for row in known:
            print_text(f"  accepted as a known failure: {to_one_line(row.label)}")
    for sentence in describe_replaced_answers(replaced):
        print_text(f"  {to_one_line(sentence)}")


def _build_result(
    run_key: str, written: WrittenBaseline, rows: Sequence[Row], replaced: Sequence[str]
) -> dict[str, object]:
    return {
        "format": 1,
        "run_key": run_key,
        "baseline_key": written.key,
        "path": format_path(written.path),
        "changed": written.changed,
        "known_failures": [row.label for row in find_known_failures(rows)],
        "replaced_answers": list(replaced),
    }


def _refuse_unless_named(present: BaselineLookup, named: str) -> None:
    key = present.key or "none"
    if named != key:
        raise Refusal(
            f"the baseline is `{key}`, not `{named}`, so it may hold something that you have not seen. "
            f"Look with `digline compare`, then promote with --replacing {key}."
        )
