"""`digline review`: asks about each change in a stored run, and then writes the accepted ones at once."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from digline.cli.common import ChosenSuite, explain_partial, print_indented, print_text
from digline.cli.keys import Keyboard, open_keyboard
from digline.cli.promote import RunUnderReview, write_aloud
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.edits import ANSWER_ROW, count_edits
from digline.gate.promotion import BASELINE_LABEL, Promotion
from digline.gate.rows import Row
from digline.report.next_step import format_accept_command, format_verb_command
from digline.report.redaction import Visibility, redact
from digline.report.review import ReviewText
from digline.report.row_names import RowFilter
from digline.report.text import format_changes, sort_rows, to_one_line
from digline.store.baselines import check_writable

_YES_OR_NO = {"y": "accept", "n": "leave as it is"}
_STOP = {"q": "stop, and write what is accepted"}
_ROW_KEYS = {**_YES_OR_NO, "a": "accept this and the rest of this check", **_STOP}
_ANSWERS_KEYS = {**_YES_OR_NO, "a": "accept", "s": "show and ask one by one", **_STOP}
_SAMPLE_ANSWERS = 3


@dataclass(frozen=True, slots=True)
class _Change:
    label: str
    check: str
    """What `a` accepts the rest of."""
    row: Row | None = None
    """None for a kept answer."""


def review_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    review = RunUnderReview(suite, arguments.run)
    visible = redact(review.report, Visibility(suite.redact, tool_arguments=arguments.full))
    shown = ReviewText(visible, _may_colour(), arguments.full)
    changes = _list_changes(review, visible.rows)
    if wanted := RowFilter(arguments.row, arguments.group, arguments.tag, arguments.check):
        labels = set(review.choose(wanted))
        if labels and review.has_changed_pin:
            labels.add(BASELINE_LABEL)
        changes = [change for change in changes if change.label in labels]
    _print_heading(review)
    if not changes:
        print_text("There is nothing to review.")
        return 0
    check_writable(suite.paths)
    keys = ", ".join(f"{key} {meaning}" for key, meaning in _ROW_KEYS.items())
    print_text("\n".join([*shown.format_differences(), f"Keys: {keys}. Ctrl-C writes nothing."]))
    try:
        with open_keyboard() as keyboard:
            chosen = _Questions(review, shown, keyboard).choose(changes)
            if not chosen:
                print_text("\nNothing was accepted, so nothing was written.")
                return 0
            promotion = review.plan(chosen)
            must_stay_red = promotion.also_cleared and not _may_clear(promotion.also_cleared, keyboard)
    except KeyboardInterrupt:
        print_text("\nNothing was written.")
        raise
    print_text("")
    try:
        if must_stay_red:
            _write_independent(review, chosen, promotion.also_cleared)
        else:
            _write(review, promotion)
    except Refusal as refusal:
        command = format_accept_command(review.report, review.name, chosen)
        raise Refusal(f"{refusal} To try your choices again:\n  {command}") from None
    return 0


def _may_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _print_heading(review: RunUnderReview) -> None:
    report = review.report
    print_text(to_one_line(f"{report.path} ({report.info.environment}): {format_changes(report)}"))
    print_text(f"  run {review.run.key}, baseline {review.lookup.key or 'none'}")
    if lack := explain_partial(review.run):
        print_indented([f"This run is partial: {lack}."])
    if errors := [row.label for row in report.rows if row.outcome == "error"]:
        explain = format_verb_command("explain", report, review.name)
        print_indented([f"Not judged, and so not offered: {join_names(errors, 3)}. `{explain}` says why."])


def _list_changes(review: RunUnderReview, rows: Sequence[Row]) -> list[_Change]:
    """Returns the worse and new rows, the suite's changes, the better rows, and the changed answers."""
    changed = [row for row in rows if row.has_changed and not row.is_baseline]
    better = _group_by_check([row for row in changed if row.change == "better"])
    worse = _group_by_check([row for row in changed if row.change != "better"])
    suite = []
    if suite_row := review.find_suite_changes():
        suite.append(_Change(suite_row.label, suite_row.label, suite_row))
    answers = [_Change(label, ANSWER_ROW) for label in review.answers]
    if review.has_changed_pin:
        return [*suite, *worse, *better, *answers]
    return [*worse, *suite, *better, *answers]


def _group_by_check(rows: Sequence[Row]) -> list[_Change]:
    """Keeps a check's rows together, worst first, and puts the run-wide rows after the cases'."""
    groups: dict[str, list[_Change]] = {}
    for row in sorted(sort_rows(rows), key=lambda row: row.is_run_wide):
        check = row.label if row.is_run_wide else row.name
        groups.setdefault(check, []).append(_Change(row.label, check, row))
    return list(chain.from_iterable(groups.values()))


@dataclass
class _Questions:
    """Asks about the changes in turn, and gathers the labels of those that are accepted."""

    review: RunUnderReview
    shown: ReviewText
    keyboard: Keyboard
    chosen: list[str] = field(default_factory=list)

    def choose(self, changes: Sequence[_Change]) -> list[str]:
        waiting = list(changes)
        has_summed_up = False
        while waiting:
            change = waiting[0]
            alike = [other for other in waiting if other.check == change.check]
            place = f"({len(changes) - len(waiting) + 1:,}/{len(changes):,})"
            if change.row is None and len(alike) > 1 and not has_summed_up:
                has_summed_up = True
                key = self._ask_about_answers(alike, place)
                if key == "s":
                    continue
            else:
                key = self._ask_about_one(alike, place)
                if key != "a":
                    alike = [change]
            labels = dict.fromkeys(other.label for other in alike)
            waiting = [other for other in waiting if other.label not in labels]
            if key in "ya":
                self.chosen += labels
            if self.review.has_changed_pin and BASELINE_LABEL not in self.chosen:
                print_text("A pinned file changed, so no row can be accepted without that change.")
                return []
            if key == "q":
                break
        return self.chosen

    def _ask_about_answers(self, answers: Sequence[_Change], place: str) -> str:
        print_text(f"\n{len(answers):,} answers were reworded, and their scores did not move. For example:")
        for change in answers[:_SAMPLE_ANSWERS]:
            self._show(change)
        question = f"{place} Replace all {len(answers):,} kept answers (s: one by one)"
        return self.keyboard.ask(question, _ANSWERS_KEYS)

    def _ask_about_one(self, alike: Sequence[_Change], place: str) -> str:
        """Asks about the first of a check's changes."""
        change = alike[0]
        self._show(change)
        if change.row and change.row.is_run_wide:  # It may take many cases' entries along.
            print_text(f"  Accepting it: {self._count_edits([change])}.")
        check = to_one_line(change.check)
        question = f"{place} Accept"
        if len(alike) > 1:
            question += f" (a: and {len(alike) - 1:,} more of `{check}`)"
        while True:
            key = self.keyboard.ask(question, _ROW_KEYS)
            # A script is written with its count in mind, but for a person `a` may be the start of a word.
            if key != "a" or not self.keyboard.is_typed:
                return key
            rows = pluralize(len(alike), "row")
            confirmation = f"Accept {rows} of `{check}` ({self._count_edits(alike)})"
            if self.keyboard.ask(confirmation, _YES_OR_NO) == "y":
                return key

    def _show(self, change: _Change) -> None:
        if change.row is None:
            print_text("\n" + self.shown.format_answer(change.label, self.review.answers[change.label]))
        else:
            print_text("\n" + self.shown.format_row(change.row))

    def _count_edits(self, changes: Sequence[_Change]) -> str:
        """Says what accepting these would add to the plan for what is chosen so far."""
        planned = set(self.review.plan(self.chosen).edits) if self.chosen else set()
        edits = self.review.plan([*self.chosen, *(change.label for change in changes)]).edits
        return count_edits(edit for edit in edits if edit not in planned)


def _may_clear(cleared: Sequence[str], keyboard: Keyboard) -> bool:
    """Asks about the red rows that the chosen ones would turn green."""
    print_text(f"\nWhat you chose also turns {pluralize(len(cleared), 'red row')} green:")
    print_indented(cleared)
    return keyboard.ask("Accept that too? Otherwise some of your choices are held back", _YES_OR_NO) == "y"


def _write(review: RunUnderReview, promotion: Promotion) -> None:
    if promotion.new_baseline:
        write_aloud(review.suite, review.run, promotion, is_whole=False)
    else:
        print_text("Nothing was written.")


def _write_independent(review: RunUnderReview, chosen: Sequence[str], red: Sequence[str]) -> None:
    """Writes the choices that leave these rows red."""
    print_text("Finding the choices that leave them red.")
    safe = set(review.find_independent(chosen, red))
    _write(review, review.plan(safe))
    if held := [label for label in chosen if label not in safe]:
        why = f"Not accepted: {join_names(held, 3)}. That would also turn {join_names(red, 3)} green."
        print_text(f"{to_one_line(why)} To accept them together:")
        print_text(f"  {format_accept_command(review.report, review.name, [*held, *red])}")
