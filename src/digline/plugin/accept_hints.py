"""Tells `report/next_step.py` what a pytest session knows of a failed item, and lays out its steps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pytest

from digline._util.files import make_relative
from digline.engine.plan import RunPlan
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.plugin.options import OPTIONS
from digline.report.model import NamedRun
from digline.report.next_step import (
    IN_A_TERMINAL,
    FailedItem,
    format_for_terminal,
    format_pytest_command,
    is_acceptable_failure,
    is_in_ci,
    next_step,
)
from digline.run.node_ids import format_item_id
from digline.run.results import CaseResult


@dataclass(frozen=True, slots=True)
class AcceptHints:
    """Writes the hints of one suite's run, on a worker or on the controller."""

    config: pytest.Config
    plan: RunPlan
    gate: Gate
    results: Mapping[str, CaseResult]
    run_key: str | None
    """None if the run is not stored."""

    def format_for_item(self, rows: Sequence[Row]) -> str | None:
        """Returns the end of an item's own message. `rows` are its red ones, worst first."""
        if not is_acceptable_failure(rows[0]):
            return None
        # Its own cases stand for the run: a look at every result, for each red row, would be quadratic.
        return self._format(rows, self._list_cases(rows[0]), is_only_failure=True)

    def format_for_suite(self, items: Sequence[Sequence[Row]]) -> str | None:
        """Returns the end of the summary. Its example is an item that needs no further call, if any."""
        acceptable = [rows for rows in items if is_acceptable_failure(rows[0])]
        if not acceptable:
            return None
        example = min(acceptable, key=lambda rows: any(row.too_few_samples for row in rows))
        return self._format(example, self.results, is_only_failure=len(items) == 1)

    def format_promotion(self) -> str:
        """Returns the pytest command that promotes the whole suite file."""
        return format_pytest_command([self._path], self._environment_flags)

    def _format(self, rows: Sequence[Row], run_cases: Collection[str], *, is_only_failure: bool) -> str:
        """`run_cases` are those that must be replayable for the whole run to be offered."""
        options = self.config.stash[OPTIONS]
        in_ci = is_in_ci()
        run = NamedRun(
            self.plan.spec.info,
            run_key=self.run_key,
            redacted=options.redact,
            path=self._path,
            # Outside CI the key is at hand, and later runs will be saved to the same folder.
            saved_to=options.settings.save_to if self.run_key and in_ci else None,
            needs_whole_promotion=self.gate.lookup.needs_whole_promotion(self.plan.spec.info),
        )
        is_case = options.item_per_case and not rows[0].is_run_wide
        # Against a borrowed baseline, `false_alarms` takes fewer samples than a first baseline needs.
        has_samples = self.gate.config.false_alarms is None or not self.gate.lookup.borrowed
        item = FailedItem(
            format_item_id(rows[0].case, None if is_case else rows[0].name),
            is_only_failure,
            flags=self._environment_flags,
            item_flags=["--digline-items=case"] if options.item_per_case else [],
            can_replay=self._is_replayable(self._list_cases(rows[0])),
            can_replay_whole_run=self.plan.whole and has_samples and self._is_replayable(run_cases),
        )
        return "\n".join(format_for_terminal(next_step(run, rows, in_ci, IN_A_TERMINAL, item)))

    @property
    def _path(self) -> str:
        return make_relative(self.config.rootpath / self.plan.path, self.config.invocation_params.dir)

    @property
    def _environment_flags(self) -> list[str]:
        options = self.config.stash[OPTIONS]
        environment = self.plan.spec.info.environment if options.compared else options.env
        return [f"--digline-env={environment}"] if environment else []

    def _list_cases(self, row: Row) -> Collection[str]:
        return self.gate.run_rows[row.name].inputs() if row.is_run_wide else [row.case]

    def _is_replayable(self, cases: Collection[str]) -> bool:
        results = [self.results[case] for case in cases if case in self.results]
        return bool(results) and all(result.replayable for result in results)
