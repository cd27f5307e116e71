"""Runs checks on an answer that an ordinary test already has, for `digline_expect`.

The answer goes through `score`, so its judges have a run's prompts, timeout, spend limits and masking. With
no baseline, each check is held to its threshold alone. Nothing is written.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from digline._util.awaiting import run_into
from digline._util.secrets import scrub
from digline.calls.deadline import start_thread
from digline.calls.policy import CircuitBreaker
from digline.calls.pool import Pool
from digline.core.base import AssertionBase
from digline.core.errors import Refusal, refuse_any
from digline.core.judges import format_variables
from digline.core.verdict import Score, Verdict, with_check
from digline.engine.ask import build_answer
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.debugging import RunningCase, running_case
from digline.engine.evidence import Masker
from digline.engine.sampling import score_once
from digline.engine.score import CaseCalls, Scoring
from digline.engine.settings import Settings
from digline.engine.traits import COMMON_TRAITS
from digline.gate import decide
from digline.gate.build_spec import build_check_specs
from digline.gate.fixed import FixedRule
from digline.gate.parts import gather_parts
from digline.gate.protocols import RowTerms
from digline.gate.rows import Row
from digline.gate.spec import CheckSpec
from digline.run.case import Case
from digline.run.response import Response, add_list_price
from digline.run.results import Answer, CaseResult, CheckResult
from digline.run.suite import DEFAULT_TIMEOUT
from digline.run.validation import check_problems

_NAME = "digline_expect"
_LIMIT_REACHED = "not asked: --digline-{option} stopped the run at {limit}. Raise it."


@dataclass(frozen=True, slots=True)
class Expectation:
    """An answer, and the checks that it must pass."""

    case: Case
    answer: Answer
    checks: Sequence[CheckSpec]
    masker: Masker


def build_expectation(
    name: str, answer: object, checks: Sequence[Any], asked: object, expected: object, context: Any
) -> Expectation:
    """Checks the arguments of `digline_expect`. Raises a `Refusal` that quotes none of the data."""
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
    refuse_any(check_problems(case, checks), f"Suite `{_NAME}`")
    specs = build_check_specs(checks)
    for spec in specs:
        if spec.approves_answer:
            raise Refusal(
                f"`{spec.name}` compares with an approved answer, which only a baseline keeps. "
                "Use it in a suite with `keep_answers`."
            )

    response = answer if isinstance(answer, Response) else Response(answer)
    if response.model is not None:
        response = add_list_price(response)
    if asked is None:
        asked = response.input
    built = build_answer(name, 0, response.output, asked, response)
    return Expectation(case, built, specs, Masker.for_checks(checks))


def _refuse_unfit_checks(checks: Sequence[object]) -> None:
    if not checks:
        raise Refusal("there is no check, so nothing could fail. Give one or more after the answer.")
    for place, check in enumerate(checks, 2):
        if isinstance(check, type):
            raise Refusal(f"argument {place} is the class `{check.__name__}`. Call it to make a check.")
        if not isinstance(check, AssertionBase):
            fix = "Give the answer, and then each check by itself"
            if callable(check):
                fix = "Put `@check` on it"
            raise Refusal(f"argument {place} is of type `{type(check).__name__}`, and no check. {fix}.")
        if check.KIND == "aggregate":
            raise Refusal(f"`{check.name}` is an aggregate, which spans many cases. Use it in a suite.")


class ExpectationRunner:
    """One for each process. `run` may be called from many threads."""

    def __init__(self, coordinator: Coordinator, settings: Settings) -> None:
        self._coordinator = coordinator
        self._settings = settings
        self._recorder = Recorder(coordinator, settings, wording=_LIMIT_REACHED)
        self._breakers: dict[str, CircuitBreaker] = {}

    def run(self, expectation: Expectation) -> tuple[list[Row], CaseResult]:
        """Returns a row for each check, in the order given, and the result that holds their evidence."""
        settings = self._settings
        case = expectation.case
        needs_cost = settings.max_usd is not None
        # Under a cap, tests share breakers, or each would pay once to learn that its judge has no price.
        breakers = self._breakers if needs_cost else {}
        timeout = settings.choose_timeout(DEFAULT_TIMEOUT)
        scoring = Scoring(expectation.masker, COMMON_TRAITS, timeout, needs_cost, breakers=breakers)
        width = 1 if settings.debugging_flag else settings.choose_fixed_concurrency()
        pool = Pool(width)
        calls = CaseCalls(pool, self._recorder)
        run_checks = partial(score_once, case, expectation.answer, expectation.checks, scoring, calls)
        try:
            with running_case(RunningCase(case.id)):
                result = _run_outside_event_loop(run_checks)
        finally:
            pool.stop.set()  # After Ctrl-C, no thread starts another call.
            self._coordinator.add_expectation(tuple(map(expectation.masker.text, calls.causes)))
        rows = [_decide_row(case, check, result.checks[check.key]) for check in expectation.checks]
        return rows, result


def _decide_row(case: Case, check: CheckSpec, now: CheckResult) -> Row:
    terms = RowTerms(case.id, check, tolerance=check.tolerance)
    # Every vote is required, even without `strict`: a test has no summary that would say what was left out.
    if now.score is not None and now.unjudged_samples:
        return terms.make_row(decide.error_in_samples(now.unjudged_samples, _NAME), now)
    return FixedRule(terms).decide(now)


def _run_outside_event_loop(run: Callable[[], CaseResult]) -> CaseResult:
    """Moves to another thread in an `async` test, where a judge's own `asyncio.run` would fail."""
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
    check = row.check
    now = row.now
    assert check and now, "the row was judged"
    score = Score(check.name, now.score, dict(now.metadata))
    verdict = Verdict(score, check.threshold, now.status, now.reason, check.tolerance)
    return with_check(replace(verdict, wrong_parts=gather_parts(now)), check.implementation)
