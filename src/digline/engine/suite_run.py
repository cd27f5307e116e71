"""The coordinator's state for one suite in one environment, from the baseline's lookup to the promotion."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from digline._util.files import format_path, make_relative
from digline.core.errors import Refusal
from digline.core.wording import join_names, pluralize
from digline.engine.plan import RunPlan
from digline.engine.settings import NO_COST, Settings
from digline.engine.stages import Lease, Schedule
from digline.gate.baseline import BaselineLookup
from digline.gate.decide import can_accept
from digline.gate.edits import count_edits
from digline.gate.gate import Gate
from digline.gate.previews import Previewer
from digline.gate.promotion import HeldRun, Obstacle, Promotion, complete_choice, make_planner, plan_promotion
from digline.gate.rows import Row
from digline.gate.top_up import plan_top_up
from digline.report.model import CUT_SHORT, NamedRun, SuiteReport, build_report, mark_unfinished
from digline.report.next_step import describe_no_baseline, describe_thin_entries, refuse_clearing
from digline.run.case import RUN
from digline.run.results import Answer, CaseResult, ReusableCalls, RunFiles, Spend, make_error_result
from digline.store.baselines import BaselineChanged, check_writable, look_up_baseline, write_promotion
from digline.store.fingerprint import StoredRunCheck, list_unrecorded
from digline.store.format import RunEnd, RunKind, RunStart
from digline.store.paths import BaselineIndex, StorePaths
from digline.store.reuse import Reuse, note_empty_runs, select_for_replay, select_for_resume
from digline.store.runs import RunWriter, StoredRun, make_run_key, prune_runs, read_run, write_summary
from digline.store.saved_runs import check_can_save, locate_saved_runs, name_folder, save_run

_LONG_WAIT_SECONDS = 10


@dataclass(slots=True)
class CallRange:
    least: int = 0
    most: int = 0


@dataclass(frozen=True, slots=True)
class FinishedRun:
    path: str
    report: SuiteReport
    remarks: tuple[str, ...]
    """Sentences for the terminal alone."""
    promotion_failed: bool
    started: bool


class SuiteRun:
    """Tracks the visits to its cases, their final results, the reported rows and the run file.

    Not thread-safe: the coordinator's lock guards it.
    """

    def __init__(self, plan: RunPlan, root: Path, settings: Settings, baselines: BaselineIndex) -> None:
        self.plan = plan
        self.paths = StorePaths.of((root / plan.path).parent, plan.spec.info)
        self.key = make_run_key(plan.spec.info.config_hash)
        self.reuse = Reuse()
        self.may_share_state = False
        """Its target is a function that ran while other suites did."""
        self._folder = name_folder(self.paths.folder, root)
        self._files: RunFiles | None = None
        self.settings = settings
        here = Path.cwd()  # Now, since a test may change the working directory.
        self._path = make_relative(root / plan.path, here)
        """The suite file, as a command names it that is run where pytest was."""
        self._saved_to: str | None = None
        """The folder of `--digline-save-run`, likewise."""
        self._save_place: Path | None = None
        if settings.save_to:
            folder = here / settings.save_to
            self._saved_to = make_relative(folder, here) if folder.is_relative_to(root) else str(folder)
            self._save_place = locate_saved_runs(folder, plan.path, self.paths)
        self.gate = Gate(plan.spec.config, self._look_up_baseline(baselines), plan.mode)
        self.results: dict[str, CaseResult] = {}
        self.spend = Spend()
        self._rows: dict[str, dict[str, Row]] = {}
        """By name, and then by case."""
        self._writer: RunWriter | None = None
        self.schedule = Schedule(plan.checks_by_case, self.gate, settings, self._add_result)

    def _look_up_baseline(self, baselines: BaselineIndex) -> BaselineLookup:
        lookup = look_up_baseline(self.paths, self.plan.spec.info, baselines)
        try:
            if not lookup.problem and not self.settings.dry_run:
                self._prepare(lookup)
        except Refusal as refusal:
            return replace(lookup, problem=str(refusal))
        return lookup

    def _prepare(self, lookup: BaselineLookup) -> None:
        """Refuses, before any call, a run that could not end well, and picks the answers to reuse."""
        settings = self.settings
        spec = self.plan.spec
        if settings.promote:
            if lookup.needs_whole_promotion(spec.info) and not self.plan.whole:
                way_out = "Promote the whole suite file first."
                raise Obstacle.PARTIAL_FIRST_BASELINE.refuse(way_out, environment=spec.info.environment)
            check_writable(self.paths)
        if self._save_place:
            check_can_save(self._save_place)
        if settings.max_usd is not None and spec.reports_cost is False and not settings.replay:
            raise Refusal(NO_COST)
        self.reuse = self._select_reusable()

    def _select_reusable(self) -> Reuse:
        settings = self.settings
        spec = self.plan.spec
        if settings.replay:
            cases = self.plan.checks_by_case
            reuse = select_for_replay(self.paths, spec, cases, settings.replay_key, promote=settings.promote)
        elif settings.resume:
            reuse = select_for_resume(self.paths, spec, promote=settings.promote)
        else:
            return Reuse()
        if reuse.oldest_source and not settings.replay_key:
            return note_empty_runs(reuse, self.paths)
        return reuse

    def estimate_calls(self) -> tuple[CallRange, CallRange, CallRange]:
        """Returns the calls that the run may make to the target, to judges and to the simulator."""
        target = CallRange()
        judges = CallRange()
        simulator = CallRange()
        for case in self.plan.checks_by_case:
            stored = len(self.reuse.cases[case].answers) if case in self.reuse.cases else 0
            replayed = stored if self.settings.replay else None
            samples = CallRange()
            for check in self.plan.list_checks(case):
                rule = self.gate.rule_for(case, check)
                least, most = rule.plan_samples()
                samples.least = max(samples.least, least)
                samples.most = max(samples.most, most)
                least, most = rule.plan_judge_calls(replayed)
                if not self.gate.find_judged(case, check):
                    judges.least += least
                judges.most += most
            if not self.gate.config.cases[case].calibration:
                fixed, simulated = self.plan.turns.get(case, (1, 0))
                least, most = max(0, samples.least - stored), max(0, samples.most - stored)
                target.least += least * (fixed + min(1, simulated))
                target.most += most * (fixed + simulated)
                simulator.least += least * min(1, simulated)
                simulator.most += most * simulated
        return target, judges, simulator

    def open_writer(self) -> RunWriter:
        """Returns the run file's writer. It opens at the first case, so that collecting writes nothing."""
        if self._writer:
            return self._writer
        self._writer = RunWriter(self.paths, self._start)
        if self.reuse.files:
            self.add_files(self.reuse.files)
        if self.settings.resume:
            # At once, so that a resumed run that is itself cut short loses nothing.
            for stored in self.reuse.cases.values():
                self._writer.add_reused(stored)
        return self._writer

    def add_files(self, files: RunFiles) -> None:
        self.open_writer().add_files(files)
        self._files = (self._files or RunFiles()) | files

    @property
    def _start(self) -> RunStart:
        oldest = self.reuse.oldest_source or self.key
        start = RunStart(self.key, self._kind, self.plan.spec, oldest, self._folder)
        cases = self.gate.config.cases
        left_out = cases.keys() - self.plan.checks_by_case.keys()
        if self._kind == "live" and not all(cases[case].suspended for case in left_out):
            start.selected = tuple(self.plan.checks_by_case)
        return start

    @property
    def _stored(self) -> StoredRun:
        return StoredRun(self._start, results=self.results, files=self._files)

    def list_unrecorded(self) -> list[str]:
        """Under `--digline-changed`: the files that it read, and that a later skip would not compare."""
        if not self.plan.why_run or self.plan.mode.promote:
            return []
        return list_unrecorded(self._stored, self.gate.lookup.baseline, self.paths.folder)

    @property
    def _kind(self) -> RunKind:
        if self.settings.replay:
            return "replay"
        if self.settings.resume:
            return "resume"
        return "live"

    @property
    def is_stored(self) -> bool:
        return self._writer is not None and self._writer.problem is None

    def lease(self, worker: str, start_at: str) -> Lease | None:
        """Leases a case that is due. Its first lease comes with the calls that earlier runs hold for it."""
        lease = self.schedule.lease(worker, start_at)
        if lease and lease.case not in self.schedule.visits:
            writer = self.open_writer()
            lease.stored = self.reuse.cases.get(lease.case, ReusableCalls())
            if self.settings.replay:
                writer.add_reused(lease.stored)
        return lease

    def _add_result(self, result: CaseResult) -> None:
        if result.case not in self.results:
            self.results[result.case] = result
            self.open_writer().add_result(result)

    def report(self, rows: Iterable[Row]) -> None:
        """Records rows as the user was shown them. Only these are summed up and promoted."""
        for row in rows:
            self._rows.setdefault(row.name, {})[row.case] = row

    def retract(self, case: str, reason: str) -> None:
        """Makes an error of a result that proved unsound, so that nothing promotes or replays it."""
        result = self.results.get(case)
        if result is None:
            return
        writer = self.open_writer()
        for sample in range(len(result.evidence.answers)):
            writer.add_answer(Answer(case, sample, error=reason))
        self.results[case] = make_error_result(case, tuple(result.checks), reason)
        writer.add_result(self.results[case])
        reported = [name for name, by_case in self._rows.items() if case in by_case]
        self.report(self.gate.case_rows(case, self.results, reported))

    @property
    def has_errors(self) -> bool:
        for by_case in self._rows.values():
            if any(row.outcome == "error" for row in by_case.values()):
                return True
        return False

    @property
    def is_cut_short(self) -> bool:
        return sum(map(len, self._rows.values())) < self.plan.expected_rows

    @property
    def _resumed_only_a_part(self) -> bool:
        """Whether the run that it resumed still has cases to ask, which were not selected now."""
        if not self.settings.resume:
            return False
        answered = {case for case, stored in self.reuse.cases.items() if stored.answers}
        left_out = set()
        for case_id, case in self.gate.config.cases.items():
            if not (case.suspended or case.calibration or case_id in self.plan.checks_by_case):
                left_out.add(case_id)
        return bool(left_out & answered) and bool(left_out - answered)

    def close(self, *, session_interrupted: bool, others_resumable: bool) -> FinishedRun:
        """Ends the run file, promotes if that was asked for, and sums up."""
        plan = self.plan
        rows = self._sort_rows()
        interrupted = self.is_cut_short or (session_interrupted and plan.mode.promote)
        resumable = self.is_cut_short or self.has_errors or self._resumed_only_a_part or others_resumable
        self._close_writer(rows, RunEnd(self.spend, interrupted, resumable))
        remarks = list(self._make_remarks())
        try:
            saved_to, saved_file = self._save()
        except Refusal as refusal:
            saved_to = saved_file = None
            remarks.append(f"Warning: this run was not saved. {refusal}")

        failed = False
        if plan.mode.promote and interrupted:
            remarks.append("Nothing was promoted, because the run was cut short.")
            failed = True
        elif plan.mode.promote:
            try:
                remarks.append(self._promote(rows, self.gate.lookup))
            except Refusal as refusal:
                remarks.append(f"Nothing was promoted: {refusal}")
                failed = True
        if failed:
            rows = [replace(row, accepted=False) for row in rows]

        run_key = self.key if self.is_stored else None
        cautions: dict[str, Iterable[str]] = {"warnings about the suite": plan.spec.warnings}
        if not (plan.mode.promote or self.gate.blocked):
            cautions["the missing baseline"] = describe_no_baseline(plan.spec, self.gate.lookup, self._path)
            cautions["thin entries"] = self._describe_thin(self.gate.lookup)
        report = build_report(
            plan.spec.info,
            self.gate,
            rows,
            self.results,
            spend=self.spend,
            run_key=run_key,
            notes=[self.reuse.note] if self.reuse.note else [],
            cautions=cautions,
            folder=self.paths.folder,
        )
        report = replace(report, previewer=Previewer(self.gate.lookup, plan.spec, self.results))
        report = replace(report, path=self._path, saved_to=saved_to, saved_file=saved_file)
        if interrupted:
            report = mark_unfinished(report, CUT_SHORT)
        return FinishedRun(plan.path, report, tuple(remarks), failed, started=bool(rows or self._writer))

    def _describe_thin(self, lookup: BaselineLookup) -> list[str]:
        return describe_thin_entries(self.plan.spec, lookup, self._path)

    def _sort_rows(self) -> list[Row]:
        # Workers report in any order, and no stored byte may depend on that.
        config = self.gate.config
        rows = []
        for case in config.cases:
            for check in config.checks_of(case):
                if row := self._rows.get(check.row_name, {}).get(case):
                    rows.append(row)
        for name in self.gate.run_rows:
            if row := self._rows.get(name, {}).get(RUN):
                rows.append(row)
        return rows

    def _close_writer(self, rows: list[Row], end: RunEnd) -> None:
        if self._writer is None:
            return
        for row in rows:
            # A case whose fixtures failed has no result. It is stored as the error that the user saw.
            if row.outcome == "error" and row.case in self.plan.checks_by_case:
                self._add_result(make_error_result(row.case, self.plan.checks_by_case[row.case], row.why))
        self._writer.close(end)
        if self.is_stored:
            write_summary(self.paths, StoredRun(self._writer.start, results=self.results, end=end))
            prune_runs(self.paths, self.settings.keep_runs, spare=(self.key, self.settings.replay_key))

    def _save(self) -> tuple[str | None, str | None]:
        """Copies the run for `--digline-save-run`, and returns that folder and the file. Raises `Refusal`."""
        folder = self._saved_to
        if not (folder and self._save_place and self._writer and self.is_stored):
            return None, None
        save_run(self._writer.path, self._save_place)
        place = locate_saved_runs(Path(folder), self.plan.path, self.paths)
        return folder, (place / self._writer.path.name).as_posix()

    def _make_remarks(self) -> Iterator[str]:
        if self._writer and (problem := self._writer.problem):
            yield f"Warning: this run was not stored, so it cannot be replayed or resumed ({problem})."
        why_serial = self.plan.concurrency.why_serial
        seconds = self.schedule.seconds_in_cases
        if why_serial and len(self.results) > 1 and seconds >= _LONG_WAIT_SECONDS:
            yield f"Cases ran one at a time, for {seconds:.0f} s: {why_serial}."

    def _refuse_if_it_clears_others(self, promotion: Promotion) -> None:
        """Holds a replay of some rows against all of its source, as `digline promote --row` would."""
        key, spec = self.settings.replay_key, self.plan.spec
        if self.plan.whole or self.settings.top_up or not (self.settings.replay and key):
            return
        source = read_run(self.paths, key).under_ids_of(spec)
        if StoredRunCheck(source, spec, self.paths.folder, may_edit_checks=True).explain_outdated_verdicts():
            return
        stored = HeldRun(promotion.lookup, spec, source.results)
        if cleared := replace(promotion, before=stored).also_cleared:
            plan = make_planner(stored, answers={})
            complete = complete_choice(plan, [*sorted(promotion.chosen), *cleared])
            raise refuse_clearing(NamedRun(spec.info, path=self._path), key, cleared, complete)

    def _promote(self, rows: list[Row], lookup: BaselineLookup) -> str:
        """Accepts the reported rows into the baseline, and says what came of it. Raises `Refusal`."""
        nothing_judged = "Nothing was promoted, because no selected row could be judged."
        chosen = [row.label for row in rows if can_accept(row)]
        if not chosen:
            return nothing_judged
        if self.settings.top_up:
            promotion = plan_top_up(lookup, self.plan.spec, self.results, chosen)
        else:
            promotion = plan_promotion(
                HeldRun(lookup, self.plan.spec, self.results),
                chosen,
                named=self.gate.named,
                allow_empty=not self.plan.checks_by_case,
            )
        held_back = []
        if failed := sum(row.outcome == "failed" for row in rows if self.settings.top_up):
            held_back.append(f"{pluralize(failed, 'row')} got worse, and kept the old entry.")
        if promotion.new_baseline is None:
            return " ".join(["Nothing was topped up.", *held_back]) if held_back else nothing_judged
        if others := promotion.taken_along:
            way_out = f"If you mean it, select {join_names(others, 3)} too."
            raise Obstacle.CLEARS_OTHER_ROWS.refuse(way_out, rows=pluralize(len(others), "red row"))
        self._refuse_if_it_clears_others(promotion)
        try:
            written = write_promotion(self.paths, promotion, self._stored, top_up=self.settings.top_up)
        except BaselineChanged as changed:
            # The answers are paid for, so they are merged into what the other promotion wrote.
            return self._promote(rows, changed.present)

        path = format_path(written.path)
        if written.changed:
            promoted = len(promotion.accepted) - len(promotion.kept)
            done = "Topped up {} in" if self.settings.top_up else "Promoted {} to"
            sentences = [f"{done.format(pluralize(promoted, 'row'))} {path}; {written.next_step}."]
            sentences.append(f"Written: {count_edits(promotion.edits)}.")
            entries = [edit.label for edit in promotion.edits if edit.part == "entry"]
            if others := [label for label in entries if label not in promotion.chosen]:
                sentences.append(f"Entries of rows that were not selected: {join_names(others, 5)}.")
        else:
            sentences = [f"Nothing moved, so {path} is unchanged."]
        if kept := promotion.describe_kept():
            sentences.append(kept)
        if errors := sum(row.outcome == "error" for row in rows):
            sentences.append(f"{pluralize(errors, 'row')} could not be judged and stayed out.")
        sentences += held_back
        sentences += self._describe_thin(BaselineLookup(promotion.new_baseline))
        return " ".join(sentences)
