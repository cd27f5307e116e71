"""Gets a suite's cases run in this process, in waves inside an item's set-up.

No call is alive outside that set-up, so none overlaps a teardown or an ordinary test.
"""

import itertools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pytest

from digline.core.errors import explain
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.plugin import capture, private
from digline.plugin.books import SuiteBooks
from digline.plugin.keeper import Keeper
from digline.plugin.messages import Grant, Opening, Plan
from digline.plugin.options import SETTINGS
from digline.plugin.pace import Pace
from digline.run.coherence import checks_for
from digline.run.examiner import Examiner, Job
from digline.run.loaded import LoadedSuite
from digline.run.pool import Abandoned, Pool
from digline.run.results import CaseResult

_POLL_SECONDS = 0.02
_LOOK_AHEAD = 64

Fixtures = Mapping[str, object]


class Stopping(Exception):
    """The case will not be asked, because `-x` or `--maxfail` has been met on another worker."""


@dataclass(frozen=True, slots=True)
class Post:
    """This process's place in the session."""

    config: pytest.Config
    keeper: Keeper
    worker: str
    still_working: Callable[[], None]
    """Tells pytest-timeout that the item hosting a wave is not hung."""


class Runner:
    def __init__(
        self,
        post: Post,
        loaded: LoadedSuite,
        plan: Plan,
        pace: Pace,
        counted_by_maxfail: Mapping[str, Collection[str]],
    ) -> None:
        settings = post.config.stash[SETTINGS]
        self.plan = plan
        self.opening: Opening = post.keeper.open(post.worker, plan)
        self.gate = Gate(plan.outline.rules, self.opening.reference, plan.mode)
        self.results: dict[str, CaseResult] = {}
        self._post = post
        self._loaded = loaded
        self._pace = pace
        self._counted_by_maxfail = counted_by_maxfail
        self._suite = self.opening.suite
        self._cases = {case.id: case for case in loaded.suite.cases}
        self._order = list(plan.needs)
        self._position = {case: index for index, case in enumerate(self._order)}
        capped = settings.max_calls is not None or settings.max_usd is not None
        self._books = SuiteBooks(post.keeper, self._suite, capped)
        self._examiner = Examiner(loaded, self.gate, self._books, needs_cost=settings.max_usd is not None)
        self.masker = self._examiner.masker
        self._pool = Pool(pace.width)
        self._last_red, self._stop_after = 0, len(self._order)
        # With -s, output is meant for the terminal; a case on pytest's own thread is captured by pytest.
        self._routes_streams = settings.redact or post.config.getoption("capture", "no") != "no"
        self._routes = pace.width > 1 or settings.redact

    @property
    def is_stored(self) -> bool:
        return self.opening.run_key is not None and self._post.keeper.is_stored(self._suite)

    def rows_of(self, case: str, names: Collection[str] | None = None) -> list[Row]:
        return self.gate.case_rows(case, self.results, names)

    def lacks(self, case: str) -> bool:
        return case not in self.results and case in self.plan.needs and not self.gate.blocked

    def fetch(self, cases: Sequence[str]) -> None:
        """Take over the results that other workers have finished."""
        if lacking := tuple(case for case in cases if case not in self.results):
            self.results.update(self._post.keeper.results(self._suite, lacking))

    def secure(self, case: str, set_up: Callable[[], Fixtures]) -> None:
        """Return once the case has a result: run it, or work on others while another worker does."""
        fixtures: Fixtures | None = None
        while case not in self.results:
            sighting = self._post.keeper.seek(self._post.worker, self._suite, case)
            if sighting.stopping:
                raise Stopping
            if sighting.result:
                self.results[case] = sighting.result
                self.fetch(self._order[self._position[case] : self._position[case] + _LOOK_AHEAD])
            elif grant := sighting.grant or self._claim_after(case):
                fixtures = self._set_up(set_up, grant) if fixtures is None else fixtures
                self._wave(grant, fixtures)
            else:
                self._post.still_working()
                time.sleep(_POLL_SECONDS)

    def _claim_after(self, case: str) -> Grant | None:
        if self._pace.wave == 1:
            return None
        return self._post.keeper.claim_next(self._post.worker, self._suite, case)

    def _set_up(self, set_up: Callable[[], Fixtures], grant: Grant) -> Fixtures:
        try:
            return set_up()
        except BaseException:
            self._post.keeper.release(self._suite, grant.case)
            raise

    def _wave(self, first: Grant, fixtures: Fixtures) -> None:
        try:
            if not self._routes:
                self._run(first, fixtures)
                return
            with capture.routing(list(private.log_handlers(self._post.config)), streams=self._routes_streams):
                if self._pace.width == 1:
                    self._run(first, fixtures)
                else:
                    self._overlap(first, fixtures)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._pool = Pool(self._pace.width)  # The old one is stopped, and hung calls hold its slots.
            self._post.keeper.abandon(self._post.worker, f"its wave was cut short: {explain(error)}")
            # pytest-timeout fails the wave's host, but the cases that hung are the ones to be errors.
            if not isinstance(error, pytest.fail.Exception):
                raise

    def _overlap(self, first: Grant, fixtures: Fixtures) -> None:
        taken, seen = itertools.count(), self._books.calls_ended

        def step() -> bool:
            number = next(taken)
            grant = (
                first if number == 0 else self._claim_after(first.case) if number < self._pace.wave else None
            )
            if grant:
                self._run(grant, fixtures)
            return grant is not None

        def tick() -> None:
            nonlocal seen
            if seen != self._books.calls_ended:
                seen = self._books.calls_ended
                self._post.still_working()

        self._pool.drain(step, min(self._pace.width, self._pace.wave, len(self._order)), tick)

    def _run(self, grant: Grant, fixtures: Fixtures) -> None:
        case, needed = self._cases[grant.case], self.plan.needs[grant.case]
        pairs = zip(self.gate.rules.checks_of(case.id), checks_for(self._loaded.suite, case), strict=True)
        checks = {rule.key: check for rule, check in pairs if rule.key in needed}
        captured, pool = capture.Captured() if self._routes else None, self._pool
        token = capture.CURRENT.set(captured)
        try:
            wanted = partial(self._will_be_reported, case.id)
            job = Job(case, checks, fixtures, grant.stored, captured.texts if captured else dict, wanted)
            self._finish(self._examiner.examine(job, pool))
        except Abandoned:
            if not pool.stop.is_set():
                self._post.keeper.release(self._suite, case.id)
        finally:
            capture.CURRENT.reset(token)

    def _finish(self, result: CaseResult) -> None:
        self.results.setdefault(result.case, result)
        red = self._red_items(result.case)
        self._post.keeper.finish(self._suite, result, red)
        if red:
            self._last_red = max(self._last_red, self._position[result.case])
            if self._post.keeper.is_stopping():
                self._stop_after = min(self._stop_after, self._last_red)

    def _will_be_reported(self, case: str) -> bool:
        """Once `-x` is met, only the cases that pytest reaches before it stops are worth another call."""
        return self._position[case] <= self._stop_after

    def _red_items(self, case: str) -> int:
        if case not in self._counted_by_maxfail:
            return 0
        red = sum(row.is_red for row in self.rows_of(case, self._counted_by_maxfail[case]))
        return min(red, 1) if self._post.config.stash[SETTINGS].item_per_case else red
