"""`digline review`: asks about each change in a stored run, and then writes the accepted ones at once."""

import contextlib
import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from digline.cli.common import ChosenSuite, explain_partial, print_text
from digline.cli.promote import RunUnderReview, print_accepted_rows
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.gate.promotion import BASELINE_LABEL, Promotion
from digline.gate.rows import Row
from digline.report.next_step import ANSWER_ROW, format_accept_command
from digline.report.redaction import Visibility, redact
from digline.report.review import ReviewText
from digline.report.row_names import RowFilter
from digline.report.text import format_changes, sort_rows, to_one_line
from digline.store.baselines import check_writable, write_promotion

_KEYS = "y accept, n leave as it is, a accept this and the rest of this check, q stop and write"
_END_OF_INPUT = "\x04"


@dataclass(frozen=True, slots=True)
class _Change:
    label: str
    check: str
    """What `a` accepts the rest of."""
    row: Row | None = None
    """None for a kept answer."""


def review_verb(arguments: Namespace) -> int:
    suite = ChosenSuite.of(arguments)
    review = RunUnderReview(suite, suite.read_current_run(arguments.run), arguments.run)
    visible = redact(review.report, Visibility(suite.redact, tool_arguments=arguments.full))
    shown = ReviewText(visible, _may_colour(), arguments.full)
    changes = _list_changes(review, visible.rows)
    if wanted := RowFilter(arguments.row, arguments.group, arguments.tag, arguments.check):
        labels = set(review.choose(wanted))
        if labels and review.has_changed_pin:
            labels.add(BASELINE_LABEL)
        changes = [change for change in changes if change.label in labels]
    for line in _describe_run(review):
        print_text(to_one_line(line))
    if not changes:
        print_text("There is nothing to review.")
        return 0
    check_writable(suite.paths)
    print_text("\n".join([*shown.format_differences(), f"Keys: {_KEYS}. Ctrl-C writes nothing."]))
    try:
        with _open_keys() as keys:
            chosen = _choose(review, changes, shown, keys)
            if not chosen:
                print_text("\nNothing was accepted, so nothing was written.")
                return 0
            promotion = review.plan(chosen)
            must_stay_red = _ask_about_cleared(promotion, keys)
    except KeyboardInterrupt:
        print_text("\nNothing was written.")
        raise
    print_text("")
    try:
        _accept(review, chosen, promotion, must_stay_red)
    except Refusal as refusal:
        command = format_accept_command(review.report, review.name, chosen)
        raise Refusal(f"{refusal} To try your choices again:\n  {command}") from None
    return 0


def _may_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _describe_run(review: RunUnderReview) -> Iterator[str]:
    report = review.report
    yield f"{report.path} ({report.info.environment}): {format_changes(report)}"
    yield f"  run {review.run.key}, baseline {review.lookup.key or 'none'}"
    if lack := explain_partial(review.run):
        yield f"  This run is partial: {lack}."
    if errors := [row.label for row in report.rows if row.outcome == "error"]:
        yield f"  Not judged, and so not offered: {join_names(errors, 3)}. `digline explain` says why."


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


def _choose(
    review: RunUnderReview, changes: Sequence[_Change], shown: ReviewText, keys: Iterator[str]
) -> list[str]:
    """Returns the labels of the changes that the user accepts."""
    chosen: list[str] = []
    unasked: dict[str, deque[str]] = defaultdict(deque)
    for change in changes:
        unasked[change.check].append(change.label)
    for index, change in enumerate(changes):
        rest = unasked[change.check]
        if not rest:
            continue  # An earlier `a` has accepted it.
        print_text(f"\n{_format_change(review, change, shown)}")
        rest.popleft()
        also = ""
        if rest:
            also = to_one_line(f" (a: and {len(rest):,} more of `{change.check}`)")
        key = _ask(f"({index + 1:,}/{len(changes):,}) Accept{also} [y,n,a,q,?]? ", keys)
        if key in "ya":
            chosen.append(change.label)
        if key == "a":
            chosen += rest
            rest.clear()
        if review.has_changed_pin and BASELINE_LABEL not in chosen:
            print_text("A pinned file changed, so no row can be accepted without that change.")
            return []
        if key == "q":
            break
    return chosen


def _format_change(review: RunUnderReview, change: _Change, shown: ReviewText) -> str:
    if change.row is None:
        return shown.format_answer(change.label, review.answers[change.label])
    return shown.format_row(change.row)


def _ask(question: str, keys: Iterator[str]) -> str:
    """Returns `y`, `n`, `a` or `q`. The end of the input is `q`."""
    while True:
        print_text(question, end="")
        sys.stdout.flush()
        key = next(keys, "q")
        print_text(to_one_line(key))
        if key in "ynaq":
            return key
        # A script's later keys would answer questions that they were not meant for.
        if key != "?" and not _is_typed():
            raise Refusal(
                f"`{to_one_line(key)}` on standard input is not y, n, a or q, so nothing was written."
            )
        print_text(_KEYS)


def _ask_about_cleared(promotion: Promotion, keys: Iterator[str]) -> list[str]:
    """Asks about the red rows that the chosen ones would turn green. Returns them if they must stay red."""
    cleared = promotion.also_cleared
    if not cleared:
        return []
    print_text(f"\nWhat you chose also turns {pluralize(len(cleared), 'red row')} green:")
    for label in cleared:
        print_text(f"  {to_one_line(label)}")
    key = _ask("Accept that too? Otherwise some of your choices are held back [y,n]? ", keys)
    return [] if key in "ya" else cleared


def _accept(
    review: RunUnderReview, chosen: Sequence[str], promotion: Promotion, must_stay_red: Sequence[str]
) -> None:
    """Writes the promotion, less any choice that would clear a row which must stay red."""
    held: list[str] = []
    if must_stay_red:
        print_text("Finding the choices that leave them red.")
        safe = set(review.find_independent(chosen, must_stay_red))
        held = [label for label in chosen if label not in safe]
        promotion = review.plan(safe)
    if promotion.new_baseline:
        written = write_promotion(review.suite.paths, promotion, review.run)
        print_accepted_rows(review.suite, written, promotion)
    else:
        print_text("Nothing was written.")
    if held:
        names = to_one_line(join_names(held, 3))
        cleared = to_one_line(join_names(must_stay_red, 3))
        print_text(f"Not accepted: {names}. That would also turn {cleared} green. To accept them together:")
        print_text(f"  {format_accept_command(review.report, review.name, [*held, *must_stay_red])}")


def _is_typed() -> bool:
    """Tells whether the keys come from a person, who can correct a wrong one."""
    return sys.stdin is not None and sys.stdin.isatty()


@contextlib.contextmanager
def _open_keys() -> Iterator[Iterator[str]]:
    """Yields the keys, without white space, until the input ends or Ctrl-D is pressed."""
    if sys.platform == "win32" or not _is_typed():
        yield _read_text()
    else:
        import termios
        import tty

        descriptor = sys.stdin.fileno()
        before = termios.tcgetattr(descriptor)
        try:
            # This drops what was typed before, and leaves Ctrl-C a signal.
            tty.setcbreak(descriptor)
            yield _read_presses(descriptor)
        finally:
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


def _read_text() -> Iterator[str]:
    try:
        while sys.stdin and (key := sys.stdin.read(1)):
            if not key.isspace() and key != "\N{BYTE ORDER MARK}":
                yield key
    except UnicodeDecodeError:
        raise Refusal("standard input is not text, so nothing was written.") from None


def _read_presses(descriptor: int) -> Iterator[str]:
    while pressed := os.read(descriptor, 1024):
        # An arrow or Alt key sends an escape and then letters, which nobody meant as answers.
        for key in pressed.decode(errors="replace").partition("\x1b")[0]:
            if key == _END_OF_INPUT:
                return
            if not key.isspace():
                yield key
