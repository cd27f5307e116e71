"""One suite's run, as the keeper sees it: who has which case, the results, and the journal."""

import time
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from digline.core.errors import Refusal
from digline.gate.baseline import Reference
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.plugin.messages import Grant, Plan
from digline.plugin.options import Settings
from digline.run.answers import Stored
from digline.run.asking import NO_COST
from digline.run.results import CaseResult, Spend, unjudged
from digline.store.baselines import check_writable, look_up_baseline
from digline.store.format import RunKind, RunStart
from digline.store.paths import StorePaths
from digline.store.reuse import Reuse, select_for_replay, select_for_resume
from digline.store.runs import RunWriter, make_run_key, prune_runs


class Record:
    """Not thread-safe: the keeper's lock guards it."""

    def __init__(self, plan: Plan, root: Path, settings: Settings, *, dry: bool) -> None:
        self.plan = plan
        self.paths = StorePaths.of((root / plan.path).parent, plan.outline.heading)
        self.key = make_run_key(plan.outline.heading.config_hash)
        self.reuse = Reuse()
        self._settings = settings
        self.gate = Gate(plan.outline.rules, self._reference(dry), plan.mode)
        self.journal: RunWriter | None = None
        self.results: dict[str, CaseResult] = {}
        self.rows: dict[tuple[str | None, str], Row] = {}
        """As pytest reported them."""
        self.spend = Spend()
        self.seconds_in_cases = 0.0
        self._order = list(plan.needs)
        self._position = {case: index for index, case in enumerate(self._order)}
        self._unclaimed = list(range(len(self._order)))
        self._claims: dict[str, tuple[str, float]] = {}

    def _reference(self, dry: bool) -> Reference:
        reference = look_up_baseline(self.paths, self.plan.outline.heading)
        try:
            if not reference.problem and not dry:
                self._prepare(reference)
        except Refusal as refusal:
            return replace(reference, problem=str(refusal))
        return reference

    def _prepare(self, reference: Reference) -> None:
        """Refuses, before any call, a run that could not end well."""
        settings, outline = self._settings, self.plan.outline
        if settings.promote:
            self._check_promotable(reference)
        if settings.max_usd is not None and outline.reports_cost is False and not settings.replay:
            raise Refusal(NO_COST)
        if settings.replay:
            self.reuse = select_for_replay(
                self.paths, outline, self.plan.needs, settings.run, promote=settings.promote
            )
        elif settings.resume:
            self.reuse = select_for_resume(self.paths, outline, self.plan.needs, promote=settings.promote)

    def _check_promotable(self, reference: Reference) -> None:
        heading = self.plan.outline.heading
        if reference.needs_whole_promotion(heading) and not self.plan.whole:
            raise Refusal(
                f"`{heading.environment}` has no baseline yet, and a partial one would leave the other rows "
                "with nothing to compare with. Promote the whole suite file first."
            )
        check_writable(self.paths)

    def started(self) -> RunWriter:
        """The journal, opened at the first case so that collecting writes nothing."""
        if self.journal is None:
            settings = self._settings
            kind: RunKind = "replay" if settings.replay else "resume" if settings.resume else "live"
            start = RunStart(self.key, kind, self.plan.outline, self.reuse.answered or self.key)
            self.journal = RunWriter(self.paths, start)
            if self.journal.problem is None:
                prune_runs(self.paths, settings.keep_runs, spare=settings.run)
            # At once, so that a resumed run that is itself cut short loses nothing.
            for stored in self.reuse.cases.values() if settings.resume else ():
                self.journal.add_reused(stored)
        return self.journal

    @property
    def is_stored(self) -> bool:
        return self.journal is not None and self.journal.problem is None

    def lacks(self, case: str) -> bool:
        return case in self.plan.needs and case not in self.results

    def is_claimed(self, case: str) -> bool:
        return case in self._claims

    def claim(self, worker: str, after: str) -> Grant | None:
        """The first case from this one on that nobody has, wrapping round."""
        if not self._unclaimed:
            return None
        index = bisect_left(self._unclaimed, self._position[after]) % len(self._unclaimed)
        case = self._order[self._unclaimed.pop(index)]
        self._claims[case] = worker, time.monotonic()
        journal, stored = self.started(), self.reuse.cases.get(case, Stored())
        if self._settings.replay:
            journal.add_reused(stored)
        return Grant(case, stored)

    def release(self, case: str) -> None:
        del self._claims[case]
        position = self._position[case]
        self._unclaimed.insert(bisect_left(self._unclaimed, position), position)

    def finish(self, result: CaseResult) -> None:
        if result.case in self.results:
            return  # It was given up on, and its thread came back after all.
        if claim := self._claims.pop(result.case, None):
            self.seconds_in_cases += time.monotonic() - claim[1]
        self.results[result.case] = result
        self.started().add_result(result)

    def give_up(self, case: str, reason: str) -> None:
        self.finish(unjudged(case, self.plan.needs[case], reason))

    def abandon(self, worker: str, reason: str) -> None:
        """A worker's cases in flight become errors. They are not asked again: they may have been paid for."""
        for case in [case for case, (holder, _) in self._claims.items() if holder == worker]:
            self.give_up(case, reason)
