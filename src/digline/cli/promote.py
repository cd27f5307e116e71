"""`digline promote`: makes a whole stored run the baseline, or accepts the rows that are chosen.

Either way, `plan_promotion` works out the new baseline, each obstacle that it finds becomes a refusal with a
way out, and `write_promotion` writes the file. Accepting one row can turn another red row green. That is
refused unless the user chooses that row too. `digline review` chooses rows through the same `RunUnderReview`.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

from digline._util.files import decode, format_path, read_text, with_lf
from digline.cli.common import ChosenSuite, explain_partial, print_indented, print_json, print_text
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import BaselineLookup
from digline.gate.edits import ANSWER_ROW, count_edits
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import HeldRun, Obstacle, Promotion, complete_choice, make_planner, plan_promotion
from digline.gate.rows import Row
from digline.gate.spec import BASELINE_ROW
from digline.report.next_step import format_first_promotion, label_answer, refuse_clearing
from digline.report.row_names import RowFilter, RowName
from digline.report.terminal import MOST_LISTED_ROWS, count_by_check, find_known_failures
from digline.store.baselines import write_promotion
from digline.store.runs import StoredRun


def _look_up_for_promotion(suite: ChosenSuite) -> BaselineLookup:
    """Reads the baseline, and raises `Refusal` if no stored run can be promoted over it."""
    lookup = suite.lookup
    if lookup.problem:
        raise Refusal(lookup.problem)
    if lookup.undeclared:
        raise Obstacle.UNDECLARED_BASELINE.refuse(names=join_names(lookup.undeclared))
    return lookup


class RunUnderReview:
    """A stored run whose rows can be accepted one by one. The baseline is read once, at the start."""

    def __init__(self, suite: ChosenSuite, name: str) -> None:
        self.suite = suite
        self.run = run = suite.read_current_run(name)
        self.name = run.key if name == "latest" else name
        """What to give as `--run`."""
        self.lookup = _look_up_for_promotion(suite)
        self.report = suite.compare(run, self.lookup, GateMode(accept_suite_changes=True))
        self.rows = {row.label: row for row in self.report.rows}
        if self.report.needs_whole_promotion:
            command = format_first_promotion(self.report, self.name)
            way_out = f"Promote a whole run first:\n  {command}"
            raise Obstacle.PARTIAL_FIRST_BASELINE.refuse(way_out, environment=suite.paths.environment)

    @cached_property
    def answers(self) -> dict[str, str]:
        """The cases whose kept answer changed and can be replaced, by label."""
        if not self.suite.spec.keep_answers:
            return {}
        answers = {}
        for case in self.report.changed_answers:
            checks = self.run.spec.config.approving_checks_of(case)
            if self.run.has(case, [check.key for check in checks]):
                answers[label_answer(case)] = case
        return answers

    @cached_property
    def has_changed_pin(self) -> bool:
        """Whether no row can be accepted without `@run::baseline`."""
        return Gate(self.run.spec.config, self.lookup).blocked is not None

    def find_suite_changes(self) -> Row | None:
        """Returns `@run::baseline` if it has anything to accept, with what only strict mode lists."""
        mode = GateMode(strict=self.lookup.baseline is not None, accept_suite_changes=True)
        row = Gate(self.run.spec.config, self.lookup, mode).run_row(BASELINE_ROW, self.run.results)
        if row.outcome != "error" and (row.details or self.report.differences):
            return row
        return None

    def choose(self, wanted: RowFilter) -> list[str]:
        """Returns the labels of the rows that are named exactly, and of those that fit and have a change."""
        names = [RowName(row.case, row.name) for row in self.rows.values()]
        names += [RowName(case, ANSWER_ROW) for case in self.answers.values()]
        try:
            chosen = wanted.choose(names, self.suite.spec, f"run {self.run.key}")
        except Refusal as refusal:
            if lack := explain_partial(self.run):
                raise Refusal(f"{refusal} The run is partial: {lack}.") from None
            raise
        changed = {*self.answers, *(label for label, row in self.rows.items() if row.has_changed)}
        if suite_row := self.find_suite_changes():
            changed.add(suite_row.label)
        return [name.label for name, is_exact in chosen.items() if is_exact or name.label in changed]

    @cached_property
    def plan(self) -> Callable[[Collection[str]], Promotion]:
        """Works out what accepting some rows and kept answers would do."""
        return make_planner(HeldRun(self.lookup, self.suite.spec, self.run.results), self.answers)

    def find_independent(self, labels: Sequence[str], cleared: Sequence[str]) -> list[str]:
        """Returns as many of these rows as can be accepted while every other red row stays red.

        `cleared` are the rows that accepting them all would turn green. The search is a bisection: a batch
        of rows is tried together, and halved if it clears a row that was not chosen.
        """
        # A trial is dear in a large suite. So rows that share an answer with a cleared one are not tried.
        cases = {self.rows[label].case for label in cleared if _approves_answer(self.rows[label])}
        sharing = {label for label, row in self.rows.items() if row.case in cases and _approves_answer(row)}
        wanted = set(labels)

        def extend(safe: list[str], more: Sequence[str]) -> list[str]:
            trial = self.plan([*safe, *more])
            # Most trials fail on a row of `cleared`, and those few are much quicker to decide than all.
            if wanted.issuperset(trial.list_cleared(cleared)) and wanted.issuperset(trial.also_cleared):
                return [*safe, *more]
            if len(more) <= 1:
                return safe
            half = len(more) // 2
            return extend(extend(safe, more[:half]), more[half:])

        return extend([], [label for label in labels if label not in sharing])


def _approves_answer(row: Row) -> bool:
    return row.check is not None and row.check.approves_answer and not row.is_run_wide


def promote_verb(arguments: Namespace) -> int:
    names = [*arguments.row, *chain.from_iterable(map(_read_lines, arguments.rows_from))]
    if arguments.rows_from and not names:
        raise Refusal("--rows-from names no row. Write one CASE::CHECK a line.")
    wanted = RowFilter(names, arguments.group, arguments.tag, arguments.check)
    if not wanted and arguments.replacing is None:
        raise Refusal(
            "name the rows to accept with --row or, to accept the whole run, the present baseline's key "
            "with --replacing. See `digline promote --help`."
        )
    suite = ChosenSuite.of(arguments)
    if wanted:
        review = RunUnderReview(suite, arguments.run)
        run = review.run
        promotion = _plan_rows(review, wanted, arguments.replacing)
    else:
        run = suite.read_whole_run(arguments.run)
        promotion = _plan_whole_run(suite, run, arguments.replacing)
    if not arguments.json:
        write_aloud(suite, run, promotion, is_whole=not wanted)
        return 0
    written = write_promotion(suite.paths, promotion, run)
    edits = [{"label": edit.label, "part": edit.part, "action": edit.action} for edit in promotion.edits]
    document = {
        "format": 1,
        "run_key": run.key,
        "baseline_key": written.key,
        "path": format_path(written.path),
        "changed": written.changed,
        "edits": edits,
        "known_failures": [row.label for row in find_known_failures(promotion.accepted)],
        "replaced_answers": list(promotion.replaced_approvals),
    }
    if wanted:
        document["still_red"] = promotion.still_red
    print_json(document)
    return 0


def _read_lines(file: str) -> list[str]:
    try:
        text = with_lf(decode(sys.stdin.buffer.read())) if file == "-" else read_text(Path(file))
    except UnicodeError:
        raise Refusal("--rows-from: standard input is not UTF-8 text.") from None
    return [line for line in text.split("\n") if line.strip()]


def _plan_whole_run(suite: ChosenSuite, run: StoredRun, replacing: str) -> Promotion:
    lookup = _look_up_for_promotion(suite)
    _refuse_unless_named(suite, run, lookup.own, replacing)
    if not any(result.adaptive for result in run.results.values()):
        lookup = lookup.own  # A borrowed baseline serves only to tell a dip from a failure.
    promotion = plan_promotion(HeldRun(lookup, suite.spec, run.results))
    if errors := promotion.refused.get(Obstacle.NOT_JUDGED):
        way_out = f"Finish it with `{suite.resume_command}`."
        rows = pluralize(len(errors), "row")
        raise Obstacle.ERRORS_IN_WHOLE_RUN.refuse(
            way_out, run=run.key, rows=rows, names=join_names(errors, 3)
        )
    return promotion


def _plan_rows(review: RunUnderReview, wanted: RowFilter, replacing: str | None) -> Promotion:
    """Plans to accept all the rows that are named, or raises `Refusal`."""
    suite = review.suite
    _refuse_unless_named(suite, review.run, review.lookup, replacing)
    labels = review.choose(wanted)
    errors = [label for label in labels if label in review.rows and review.rows[label].outcome == "error"]
    if errors:
        way_out = f"Name only the other rows, or finish the run with `{suite.resume_command}`."
        raise Obstacle.NOT_JUDGED.refuse(way_out, names=join_names(errors, 3))
    promotion = review.plan(labels)
    if cleared := promotion.also_cleared:
        complete = complete_choice(review.plan, [*labels, *cleared])
        raise refuse_clearing(review.report, review.name, cleared, complete)
    if promotion.new_baseline is None:
        command = suite.format_command("review", review.name)
        raise Obstacle.NOTHING_TO_ACCEPT.refuse(f"`{command}` shows those that have.")
    return promotion


def _refuse_unless_named(
    suite: ChosenSuite, run: StoredRun, present: BaselineLookup, named: str | None
) -> None:
    key = present.key or "none"
    if named not in (None, key):
        compare = suite.format_command("compare", run.given_as or run.key)
        way_out = f"Look with `{compare}`, then promote with --replacing {key}."
        raise Obstacle.UNSEEN_BASELINE.refuse(way_out, key=key, named=named)


def write_aloud(suite: ChosenSuite, run: StoredRun, promotion: Promotion, *, is_whole: bool) -> None:
    """Says all that a promotion is about to write, writes it, and sums it up."""
    if promotion.edits:
        print_text(f"To be written: {count_edits(promotion.edits)}.")
        if promotion.lookup.own.baseline:  # A first baseline is only counted.
            print_indented(map(str, promotion.edits))
    written = write_promotion(suite.paths, promotion, run)
    state = f"was written; {written.next_step}" if written.changed else "is unchanged, as nothing moved"
    print_text(f"{format_path(written.path)} {state}. Its key is {written.key}.")
    notes = [*promotion.approval_notes, *suite.describe_thin(BaselineLookup(promotion.new_baseline))]
    if is_whole:
        print_indented([*_list_known_failures(promotion), *notes, promotion.describe_kept()])
    else:
        print_indented([*notes, *_sum_up_rows(promotion)])


def _list_known_failures(promotion: Promotion) -> list[str]:
    known = find_known_failures(promotion.accepted)
    if len(known) > MOST_LISTED_ROWS:
        return [f"{len(known):,} rows accepted as known failures: {count_by_check(known)}"]
    return [f"accepted as a known failure: {row.label}" for row in known]


def _sum_up_rows(promotion: Promotion) -> Iterator[str]:
    counts = f"Accepted {pluralize(len(promotion.accepted), 'row')}"
    if known := find_known_failures(promotion.accepted):
        counts += f", with {pluralize(len(known), 'known failure')}"
    yield f"{counts}: {count_edits(promotion.edits)}."
    if red := promotion.still_red:
        yield f"{pluralize(len(red), 'row')} still red: {join_names(red, 5)}"
    if strict := promotion.red_only_if_strict:
        yield f"{pluralize(len(strict), 'row')} red in strict mode alone: {join_names(strict, 5)}"
