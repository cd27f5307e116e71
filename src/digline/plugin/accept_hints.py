"""Says how to accept a red row, from the stored run wherever that can be done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pytest

from digline.engine.plan import RunPlan
from digline.gate.decide import can_accept
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.plugin.options import OPTIONS
from digline.report import commands
from digline.report.model import SuiteReport
from digline.report.text import to_one_line
from digline.run.node_ids import format_item_id
from digline.run.portability import join_command, make_relative
from digline.run.results import CaseResult

_SAVE_THE_RUN = (
    "To accept what CI saw with no further call, have the job run pytest with --digline-save-run=FOLDER "
    "and upload that folder."
)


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
        if not _is_acceptable(rows[0]):
            return None
        # Its own cases stand for the run: a look at every result, for each red row, would be quadratic.
        return "\n".join(self._list_lines(rows, "this change", self._list_cases(rows)))

    def format_for_suite(self, items: Sequence[Sequence[Row]]) -> str | None:
        """Returns the end of the summary. Its example is an item that needs no further call, if any."""
        acceptable = [rows for rows in items if _is_acceptable(rows[0])]
        if not acceptable:
            return None
        rows = min(acceptable, key=lambda rows: any(row.too_few_samples for row in rows))
        what = "this change" if len(items) == 1 else f"only `{to_one_line(self._name_item(rows))}`"
        return "\n".join(self._list_lines(rows, what, list(self.results)))

    def format_promotion(self, part: str = "", *flags: str) -> str:
        """Returns the pytest command that promotes the suite file, or the item that `part` names."""
        options, info = self.config.stash[OPTIONS], self.plan.spec.info
        words = ["pytest", self._path + part, "--digline-promote", *flags]
        env = info.environment if options.compared else options.env
        words += [f"--digline-env={env}"] if env else []
        words += ["--digline-items=case"] if options.item_per_case and part else []
        return join_command(words)

    @property
    def _path(self) -> str:
        return make_relative(self.config.rootpath / self.plan.path, self.config.invocation_params.dir)

    def _name_item(self, rows: Sequence[Row]) -> str:
        is_case = self.config.stash[OPTIONS].item_per_case and not rows[0].is_run_wide
        return format_item_id(rows[0].case, None if is_case else rows[0].name)

    def _list_lines(self, rows: Sequence[Row], what: str, run_cases: Sequence[str]) -> Iterator[str]:
        """`run_cases` are those that must be replayable for the whole run to be offered."""
        options, info = self.config.stash[OPTIONS], self.plan.spec.info
        in_ci = commands.is_in_ci()
        # Outside CI the key is at hand, and later runs will be saved to the same folder.
        saved_to = options.settings.save_to if self.run_key and in_ci else None
        place = SuiteReport(info, (), run_key=self.run_key, path=self._path, saved_to=saved_to)
        run = commands.name_run(place)
        if run and in_ci:
            yield f"Download this job's `{to_one_line(run)}` folder into your checkout."
        elif in_ci and not options.redact:
            yield _SAVE_THE_RUN
        if self.gate.lookup.needs_whole_promotion(info):
            # Against a borrowed baseline, `false_alarms` takes fewer samples than a first baseline needs.
            has_samples = self.gate.config.false_alarms is None or not self.gate.lookup.borrowed
            can_replay = self.plan.whole and has_samples and self._is_replayable(run_cases)
            yield f"To accept this run as the first baseline of `{info.environment}`:"
            yield f"  {self.format_promotion('', *_list_replay_flags(run if can_replay else None))}"
            return
        if run:
            yield commands.REVIEW_OFFER
            yield f"  {commands.format_review_command(place, run)}"
        yield f"To accept {what}:"
        has_samples = not any(row.too_few_samples for row in rows)
        # `digline promote` refuses to turn other red rows green, which promoting these through pytest may.
        is_shared = any(row.is_run_wide or (row.check and row.check.pairwise) for row in rows)
        if run and has_samples and (in_ci or (is_shared and not rows[0].is_baseline)):
            yield f"  {commands.format_accept_command(place, run, rows)}"
            return
        can_replay = has_samples and self._is_replayable(self._list_cases(rows))
        flags = _list_replay_flags(run if can_replay else None)
        yield f"  {self.format_promotion(f'::{self._name_item(rows)}', *flags)}"

    def _list_cases(self, rows: Sequence[Row]) -> Sequence[str]:
        return list(self.gate.config.inputs_of(rows[0].name)) if rows[0].is_run_wide else [rows[0].case]

    def _is_replayable(self, cases: Sequence[str]) -> bool:
        results = [self.results[case] for case in cases if case in self.results]
        return bool(results) and all(each.replayable for each in results)


def _is_acceptable(row: Row) -> bool:
    return row.outcome == "failed" and can_accept(row)


def _list_replay_flags(run: str | None) -> list[str]:
    return ["--digline-replay", f"--digline-run={run}"] if run else []
