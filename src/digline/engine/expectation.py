"""Runs checks on an answer that an ordinary test already has, for `digline_expect`.

The answer goes through a `CaseRunner` as a stored one does in a replay, in a suite of one case with no
baseline. So its judges have a run's prompts, timeout, spend limits and masking. Nothing is written.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from digline._util.awaiting import run_into
from digline.calls.deadline import start_thread
from digline.calls.policy import CircuitBreaker
from digline.calls.pool import Pool
from digline.core.base import AssertionBase
from digline.core.checks.judged import Pairwise
from digline.core.errors import Refusal
from digline.core.judges import format_variables
from digline.core.verdict import Score, Verdict, with_check
from digline.engine.case_runner import CaseJob, CaseRunner
from digline.engine.coordinator import Coordinator, ExpectRecorder
from digline.engine.debugging import CURRENT_CASE, DebuggedCase
from digline.engine.evidence import Masker
from digline.engine.invoker import build_answer
from digline.engine.settings import Settings
from digline.gate import decide
from digline.gate.baseline import BaselineLookup
from digline.gate.comparison import SuiteReport, compare
from digline.gate.gate import Gate
from digline.gate.rows import Row
from digline.gate.spec import CaseSpec, GateConfig, SuiteInfo, build_check_specs
from digline.run.case import Case
from digline.run.response import Response, add_list_price
from digline.run.results import Answer, CaseResult, ReusableCalls
from digline.run.secrets import scrub
from digline.run.suite import LoadedSuite, Suite

_NAME = "digline_expect"
_INFO = SuiteInfo(_NAME, _NAME, _NAME, "", "", _NAME)


@dataclass(frozen=True, slots=True)
class Expectation:
    """An answer, and the suite of one case that it must pass."""

    suite: Suite
    answer: Answer

    @property
    def masker(self) -> Masker:
        return Masker.for_suite(self.suite)


def build_expectation(
    name: str, answer: object, checks: Sequence[Any], asked: object, expected: object, context: Any
) -> Expectation:
    """Raises a `Refusal` that quotes none of the data."""
    _refuse_unfit_checks(checks)
    if isinstance(answer, Awaitable):
        raise Refusal("the answer has not been awaited. Put `await` before the call that gives it.")
    if isinstance(answer, Iterator | AsyncIterator):
        raise Refusal("the answer is a stream. Read it to its end, and give the joined text.")
    if isinstance(asked, Mapping):
        asked = format_variables(asked, scrub)
    if not isinstance(asked, str | None):
        raise Refusal(f"`input` is text or a mapping, not of type `{type(asked).__name__}`.")
    try:
        case = Case(name, expected=expected, context=() if context is None else context)
    except Refusal:
        raise Refusal("`context` is a list of texts, one for each passage.") from None
    response = answer if isinstance(answer, Response) else Response(answer)
    response = response if response.model is None else add_list_price(response)
    asked = response.input if asked is None else asked
    return Expectation(
        Suite(_NAME, _NAME, _NAME, checks, [case]),
        build_answer(name, 0, response.output, asked, response, response.latency_ms),
    )


def _refuse_unfit_checks(checks: Sequence[object]) -> None:
    if not checks:
        raise Refusal("there is no check, so nothing could fail. Give one or more after the answer.")
    for place, check in enumerate(checks, 2):
        if isinstance(check, type):
            raise Refusal(f"argument {place} is the class `{check.__name__}`. Call it to make a check.")
        if not isinstance(check, AssertionBase):
            fix = (
                "Put `@check` on it" if callable(check) else "Give the answer, and then each check by itself"
            )
            raise Refusal(f"argument {place} is of type `{type(check).__name__}`, and no check. {fix}.")
        if check.KIND == "aggregate":
            raise Refusal(f"`{check.name}` is an aggregate, which spans many cases. Use it in a suite.")
        if isinstance(check, Pairwise):
            raise Refusal(
                f"`{check.name}` compares with an approved answer, which only a baseline keeps. "
                "Use it in a suite with `keep_answers`."
            )


class ExpectationRunner:
    """One for each process. `run` may be called from many threads."""

    def __init__(self, coordinator: Coordinator, settings: Settings) -> None:
        self._coordinator = coordinator
        self._settings = settings
        self._recorder = ExpectRecorder(coordinator, settings.has_spend_limit)
        self._breakers: dict[str, CircuitBreaker] = {}

    def run(self, expectation: Expectation) -> SuiteReport:
        """Returns a row for each check, in the order given."""
        suite, settings = expectation.suite, self._settings
        (case,), checks = suite.cases, build_check_specs(suite.assertions)
        gate = Gate(GateConfig(checks, cases={case.id: CaseSpec("")}), BaselineLookup())
        loaded = LoadedSuite(Path(), suite, _no_target, suite.environment)
        needs_cost, timeout = settings.max_usd is not None, settings.choose_timeout(suite.timeout)
        runner = CaseRunner(loaded, gate, self._recorder, needs_cost=needs_cost, timeout=timeout)
        if needs_cost:  # Or each test would pay once to learn that its judge has no price.
            runner.judge_breakers = self._breakers
        job = CaseJob(case, checks, stored=ReusableCalls((expectation.answer,)))
        pool = Pool(1 if settings.debugging_flag else settings.choose_fixed_concurrency())
        token = CURRENT_CASE.set(DebuggedCase(case.id, overlaps=False, start_debugger=None, raised=None))
        try:
            results = {case.id: _run_outside_event_loop(partial(runner.run, job, pool))}
        finally:
            pool.stop.set()  # After Ctrl-C, no thread starts another call.
            CURRENT_CASE.reset(token)
        for cause in results[case.id].causes:
            self._coordinator.add_test_cause(cause)
        rows = [_require_all_votes(row) for row in gate.case_rows(case.id, results)]
        return compare(_INFO, gate.config, gate.lookup, rows, results)


def _require_all_votes(row: Row) -> Row:
    """Even without `strict`, since a test has no summary that would say what was left out."""
    if row.outcome != "error" and row.now and row.now.unjudged_samples:
        return decide.apply(decide.error_in_samples(row.now.unjudged_samples, _NAME), row)
    return row


def _no_target(case: Case) -> NoReturn:
    raise AssertionError("the answer is given, so no target is asked")


def _run_outside_event_loop(run: Callable[[], CaseResult]) -> CaseResult:
    """A plain judge may call `asyncio.run`, which fails on the thread of an `async` test."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        done: Future[CaseResult] = Future()
        start_thread(partial(run_into, done, run))
        return done.result()
    return run()


def to_verdict(row: Row) -> Verdict:
    """Returns a row's verdict, with its reason masked."""
    check, now = row.check, row.now
    assert check and now, "the row was judged"
    score = Score(check.name, now.score, dict(now.metadata))
    verdict = Verdict(score, check.threshold, now.status, now.reason, check.tolerance)
    return with_check(verdict, check.implementation)
