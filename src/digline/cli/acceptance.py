"""Accepts chosen rows of a stored run from its stored verdicts, for `review` and `promote --row`.

Rows are not independent: `Pairwise` rows share an answer, `@run::baseline` may widen a tolerance, and under
`false_alarms` every entry bears on the estimate of the noise. So the run is held against each baseline before
that is written, and a choice that would turn another red row green is not written.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from digline.cli.common import ChosenSuite, decide_rows
from digline.core.errors import Refusal
from digline.core.wording import join_names
from digline.gate.baseline import Baseline, BaselineLookup
from digline.gate.decide import UNDECLARED_BASELINE
from digline.gate.gate import Gate, GateMode
from digline.gate.pairwise import find_replaced_answers
from digline.gate.promotion import promote
from digline.gate.rows import Row
from digline.gate.spec import BASELINE_ROW
from digline.report.commands import label_answer, list_verb_words
from digline.report.model import SuiteReport
from digline.run.case import RUN
from digline.run.portability import join_command
from digline.store.baselines import WrittenBaseline, update_baseline
from digline.store.runs import StoredRun

BASELINE_LABEL = f"{RUN}::{BASELINE_ROW}"


@dataclass(frozen=True, slots=True)
class Acceptance:
    """What comes of accepting some rows."""

    baseline: Baseline | None
    """None if there is nothing to write."""
    rows: Sequence[Row]
    """Those that it accepts."""
    answers: Sequence[str]
    """The cases whose kept answer was chosen."""
    replaced: Sequence[str]
    """The cases whose approved answer a `Pairwise` row replaces."""
    live: Sequence[Row]
    """The chosen rows that the run has too few samples to accept."""
    red: Sequence[Row]
    """The rows of the run that are red afterwards."""
    cleared: Sequence[str]
    """The red rows that would turn green without having been chosen."""


class RunUnderReview:
    """A stored run, held against the baseline as it was when this was made."""

    def __init__(self, suite: ChosenSuite, run: StoredRun, name: str) -> None:
        self.suite, self.run, self.lookup = suite, run, suite.lookup
        self.name = run.key if name == "latest" else name
        """What to give as `--run`."""
        if problem := self.lookup.problem:
            raise Refusal(problem)
        if undeclared := self.lookup.undeclared:
            raise Refusal(f"{join_names(undeclared)}: {UNDECLARED_BASELINE.why}.")
        if self.lookup.needs_whole_promotion(suite.spec.info):
            words = [*list_verb_words("promote", self.report, self.name), "--replacing", "none"]
            raise Refusal(
                f"`{suite.paths.environment}` has no baseline yet, and a partial one would leave the other "
                f"rows with nothing to compare with. Promote a whole run first:\n  {join_command(words)}"
            )

    @cached_property
    def report(self) -> SuiteReport:
        # With `accept_suite_changes`, a changed pin does not hide every row behind an error.
        return self.suite.compare(self.run, self.lookup, GateMode(accept_suite_changes=True))

    @cached_property
    def rows(self) -> dict[str, Row]:
        return {row.label: row for row in self.report.rows}

    @cached_property
    def answers(self) -> dict[str, str]:
        """The cases whose kept answer changed and can be replaced, by label."""
        config = self.run.spec.config
        return {
            label_answer(case): case
            for case in self.report.changed_answers
            if self.suite.spec.keep_answers
            and self.run.has(case, (check.key for check in config.pairwise_checks_of(case)))
        }

    @cached_property
    def has_changed_pin(self) -> bool:
        """Whether no row can be accepted without `@run::baseline`."""
        return Gate(self.run.spec.config, self.lookup).blocked is not None

    def find_suite_changes(self) -> Row | None:
        """Returns `@run::baseline` if it has anything to accept, with what only `--digline-strict` lists."""
        mode = GateMode(strict=self.lookup.baseline is not None, accept_suite_changes=True)
        row = Gate(self.run.spec.config, self.lookup, mode).run_row(BASELINE_ROW, self.run.results)
        return row if row.outcome != "error" and (row.details or self.report.differences) else None

    def try_accepting(self, labels: Collection[str], *, may_clear: Collection[str] = ()) -> Acceptance:
        """Works out what accepting these rows would do. Those in `may_clear` may turn green as well."""
        chosen, config = set(labels), self.run.spec.config
        gate = Gate(
            config, self.lookup, GateMode(promote=True, accept_suite_changes=BASELINE_LABEL in chosen)
        )
        if gate.blocked:
            raise Refusal(gate.blocked)
        rows = [row for row in decide_rows(gate, self.run) if row.accepted and row.label in chosen]
        answers = [case for label, case in self.answers.items() if label in chosen]
        others = [row for label, row in self.rows.items() if label not in chosen]
        old, baseline, after = self.lookup.baseline, None, self.report.rows
        if answers or any(old or row.now for row in rows):
            spared = (row for row in others if row.is_red or row.change == "better")
            baseline = promote(old, self.suite.spec, rows, self.run.results, spared=spared, answers=answers)
            after = tuple(decide_rows(Gate(config, BaselineLookup(baseline)), self.run))
        green = {row.label for row in after if not row.is_red} - set(may_clear)
        return Acceptance(
            baseline,
            rows if baseline else (),
            answers,
            find_replaced_answers(config, old, rows, self.run.results),
            live=[self.rows[row.label] for row in after if row.label in chosen and needs_live_run(row)],
            red=[row for row in after if row.is_red],
            cleared=[row.label for row in others if row.is_red and row.label in green],
        )

    def list_red_only_if_strict(self, acceptance: Acceptance) -> list[str]:
        """Returns the further rows that a required check would fail on, such as better ones."""
        gate = Gate(self.run.spec.config, BaselineLookup(acceptance.baseline), GateMode(strict=True))
        red = {row.label for row in acceptance.red}
        return [row.label for row in decide_rows(gate, self.run) if row.is_red and row.label not in red]

    def find_independent(self, labels: Sequence[str], cleared: Iterable[str]) -> list[str]:
        """Returns as many of these rows as can be accepted while every other red row stays red.

        `cleared` are the rows that accepting them all would turn green.
        """
        # Each trial decides the whole run, so rows that plainly share an answer with one of those get none.
        cases = {self.rows[label].case for label in cleared if _is_pairwise(self.rows[label])}
        sharing = {label for label, row in self.rows.items() if row.case in cases and _is_pairwise(row)}

        def extend(safe: list[str], more: Sequence[str]) -> list[str]:
            if not self.try_accepting([*safe, *more], may_clear=labels).cleared:
                return [*safe, *more]
            half = len(more) // 2
            return extend(extend(safe, more[:half]), more[half:]) if half else safe

        return extend([], [label for label in labels if label not in sharing])

    def write(self, acceptance: Acceptance) -> WrittenBaseline | None:
        """Raises `Refusal`, as when the baseline is no longer the one that the rows were chosen against."""
        assert not acceptance.cleared, "a red row turns green only when it is chosen"
        if (baseline := acceptance.baseline) is None:
            return None

        def merge(present: BaselineLookup) -> Baseline:
            if present.key != self.lookup.key:
                raise Refusal("the baseline changed in the meantime, so nothing was written.")
            return baseline

        rename = any(row.is_baseline for row in acceptance.rows)
        return update_baseline(self.suite.paths, self.suite.spec.info, merge, rename=rename)


def _is_pairwise(row: Row) -> bool:
    return bool(row.check and row.check.pairwise) and not row.is_run_wide


def needs_live_run(row: Row) -> bool:
    return row.too_few_samples and row.has_changed
