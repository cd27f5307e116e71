"""Holds a stored run against the baseline, for `review` and `promote --row` to choose its rows from.

Both write a promotion only if it turns no other red row green, or the user has agreed to that.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from digline.cli.common import ChosenSuite
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import Gate, GateMode
from digline.gate.promotion import Obstacle, Promotion, plan_promotion
from digline.gate.rows import Row
from digline.gate.spec import BASELINE_ROW
from digline.report.commands import format_first_promotion, label_answer
from digline.store.runs import StoredRun


def look_up_for_promotion(suite: ChosenSuite) -> BaselineLookup:
    """Reads the baseline, and raises `Refusal` if no stored run can be promoted over it."""
    lookup = suite.lookup
    if lookup.problem:
        raise Refusal(lookup.problem)
    if lookup.undeclared:
        raise Obstacle.UNDECLARED_BASELINE.refuse(names=join_names(lookup.undeclared))
    return lookup


class RunUnderReview:
    """A stored run, held against the baseline as it was when this was made."""

    def __init__(self, suite: ChosenSuite, run: StoredRun, name: str) -> None:
        self.suite = suite
        self.run = run
        self.name = run.key if name == "latest" else name
        """What to give as `--run`."""
        self.lookup = look_up_for_promotion(suite)
        self.report = suite.compare(run, self.lookup, GateMode(accept_suite_changes=True))
        self.rows = {row.label: row for row in self.report.rows}
        if self.report.needs_whole_promotion:
            command = format_first_promotion(self.report, self.report.rows, self.name)
            way_out = f"Promote a whole run first:\n  {command}"
            raise Obstacle.PARTIAL_FIRST_BASELINE.refuse(way_out, environment=suite.paths.environment)

    @cached_property
    def answers(self) -> dict[str, str]:
        """The cases whose kept answer changed and can be replaced, by label."""
        if not self.suite.spec.keep_answers:
            return {}
        answers = {}
        for case in self.report.changed_answers:
            if self.run.has(case, (check.key for check in self.run.spec.config.approving_checks_of(case))):
                answers[label_answer(case)] = case
        return answers

    @cached_property
    def has_changed_pin(self) -> bool:
        """Whether no row can be accepted without `@run::baseline`."""
        return Gate(self.run.spec.config, self.lookup).blocked is not None

    def find_suite_changes(self) -> Row | None:
        """Returns `@run::baseline` if it has anything to accept, with what only `--digline-strict` lists."""
        mode = GateMode(strict=self.lookup.baseline is not None, accept_suite_changes=True)
        row = Gate(self.run.spec.config, self.lookup, mode).run_row(BASELINE_ROW, self.run.results)
        if row.outcome != "error" and (row.details or self.report.differences):
            return row
        return None

    def plan(self, labels: Collection[str]) -> Promotion:
        """Works out what accepting these rows and kept answers would do."""
        chosen = set(labels)
        return plan_promotion(
            self.lookup,
            self.suite.spec,
            self.run.results,
            chosen,
            answers=[case for label, case in self.answers.items() if label in chosen],
            spare_others=True,
            allow_empty=False,
        )

    def find_independent(self, labels: Sequence[str], cleared: Iterable[str]) -> list[str]:
        """Returns as many of these rows as can be accepted while every other red row stays red.

        `cleared` are the rows that accepting them all would turn green.
        """
        # Each trial decides the whole run, so rows that plainly share an answer with one of those get none.
        cases = {self.rows[label].case for label in cleared if _approves_answer(self.rows[label])}
        sharing = {label for label, row in self.rows.items() if row.case in cases and _approves_answer(row)}
        wanted = set(labels)

        def extend(safe: list[str], more: Sequence[str]) -> list[str]:
            if wanted.issuperset(self.plan([*safe, *more]).also_cleared):
                return [*safe, *more]
            if len(more) <= 1:
                return safe
            half = len(more) // 2
            return extend(extend(safe, more[:half]), more[half:])

        return extend([], [label for label in labels if label not in sharing])


def _approves_answer(row: Row) -> bool:
    return row.check is not None and row.check.approves_answer and not row.is_run_wide
