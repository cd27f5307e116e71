"""Runs checks on an answer that an ordinary test already has, for `digline_expect`.

The answer goes through `score`, so its judges have a run's prompts, timeout, spend limits and masking. With
no baseline, each check is held to its threshold alone. Nothing is written.

`read_verdict` gives a snapshot what a run would have made of a verdict.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from digline._util.awaiting import run_into
from digline.calls.deadline import start_thread
from digline.calls.policy import CircuitBreaker
from digline.calls.pool import Pool
from digline.core.base import AssertionBase, metadata_of
from digline.core.digest import digest
from digline.core.errors import Refusal, refuse_any
from digline.core.fields import is_number
from digline.core.values import EvaluatorInputs
from digline.core.verdict import DECIMALS, Origin, Score, Verdict, get_origin, with_origin
from digline.engine.ask import build_answer
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.debugging import RunningCase, running_case
from digline.engine.sampling import build_check_result, score_once
from digline.engine.score import CaseCalls, CheckSamples, Sample, Scoring
from digline.engine.settings import Settings
from digline.engine.traits import COMMON_TRAITS, VERDICT_TRAITS
from digline.gate import decide
from digline.gate.build_spec import build_check_specs
from digline.gate.fixed import RowRule
from digline.gate.parts import gather_parts
from digline.gate.protocols import RowTerms
from digline.gate.rows import Row
from digline.gate.snapshots import CAPS, LENGTHS, Judged
from digline.gate.spec import CheckSpec
from digline.run.case import Case
from digline.run.masking import Masker, describe_variables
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
    given: EvaluatorInputs
    """What the test said of the case. What only the answer reports, such as its prompt, is not in it."""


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
        asked = describe_variables(asked)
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

    given = EvaluatorInputs(None, asked, expected, case.context)
    response = answer if isinstance(answer, Response) else Response(answer)
    if response.model is not None:
        response = add_list_price(response)
    if asked is None:
        asked = response.input
    built = build_answer(name, 0, response.output, asked, response)
    return Expectation(case, built, specs, Masker.for_checks(checks), given)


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
    return RowRule(terms).decide(now)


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


def to_verdict(row: Row, expectation: Expectation) -> Verdict:
    """Returns a row's verdict, with its reason masked."""
    check = row.check
    now = row.now
    assert check and now, "the row was judged"
    score = Score(check.name, now.score, dict(now.metadata))
    verdict = Verdict(score, check.threshold, now.status, now.reason, check.tolerance)
    origin = Origin(check.implementation, expectation.given, result=now)
    return with_origin(replace(verdict, wrong_parts=gather_parts(now)), origin)


def read_verdict(verdict: Verdict, group: str, masker: Masker, code_digests: Mapping[int, str]) -> Judged:
    """Describes a verdict that has a score, with its check and its case, as a suite's run would."""
    origin = get_origin(verdict) or Origin(None, None)
    metadata = verdict.score.metadata
    bounds = {key: metadata[key] for key in (*CAPS, *LENGTHS) if is_number(metadata.get(key))}
    check = CheckSpec(verdict.name, "", verdict.threshold, verdict.tolerance, verdict.name)
    for key in CAPS.keys() & bounds.keys():
        check.cap = bounds[key]
    # A custom check that is only ever called directly need not be one that a suite would take.
    with suppress(Refusal, AttributeError):
        check = build_check_specs([origin.check])[0].copy(code=code_digests.get(id(origin.check)))
    # A verdict's own threshold is the one that gave it its status.
    check = check.copy(threshold=round(verdict.threshold, DECIMALS), pairwise=False)

    content: list[object] = []
    if isinstance(inputs := origin.inputs, EvaluatorInputs):
        content = [inputs.input, inputs.expected, inputs.context, metadata_of(inputs, "case")]
    result = origin.result
    if result is None:
        samples = CheckSamples(Case(_NAME), check, [Sample(Answer(_NAME, 0), verdict)])
        result = build_check_result(samples, verdict, Scoring(masker, VERDICT_TRAITS, 0, False), False)
    else:  # Other calls in the test may have brought further patterns to mask.
        result = structs.replace(result, wrong_parts=tuple(map(masker.parts, result.wrong_parts)))
    return Judged(group, digest(content), check, result, bounds)
