"""Runs one check on marked answers, for `digline audit`.

Each answer goes through a `CaseRunner` as a stored one does in a replay, so its judge has a run's prompt,
timeout, limits and masking. The target is never called, and nothing is written.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from digline.calls.pool import Pool
from digline.calls.spend import SpendLimits
from digline.core.checks import CHECK_TYPES
from digline.core.checks.judged import unwrap
from digline.engine import capture
from digline.engine.case_runner import CaseJob, CaseRunner
from digline.engine.settings import Settings
from digline.gate.baseline import BaselineLookup
from digline.gate.gate import Gate
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig
from digline.run.connections import close_clients
from digline.run.marks import JudgedMark, MarkedAnswer
from digline.run.results import (
    Answer,
    CallStats,
    CaseResult,
    JudgeRecord,
    ReusableCalls,
    Spend,
    make_error_result,
)
from digline.run.suite import LoadedSuite

_LIMIT_REACHED = "The audit reached its limit of {limit}, and asked no more. Raise it with --{option}."
_COST_UNSEEN = (
    "--max-usd cannot count calls that report no cost, or that a check makes itself. Use --max-calls."
)


@dataclass(frozen=True, slots=True)
class JudgedMarks:
    marks: list[JudgedMark]
    spend: CallStats
    causes: tuple[str, ...]
    """In full, the failures that every call would meet."""
    notes: tuple[str, ...]
    """Sentences on the spend limits. They hold no answer's data."""


def judge_marks(
    loaded: LoadedSuite, check: CheckSpec, answers: Sequence[MarkedAnswer], settings: Settings
) -> JudgedMarks:
    """Returns the check's result on each answer, in the order given."""
    assert check.implementation, "the check is of a loaded suite"
    # A custom check or an autoevals scorer may call a model itself, where no recorder sees it.
    hides_calls = type(unwrap(check.implementation)) not in CHECK_TYPES.values()
    recorder = _AuditRecorder(settings)
    config = GateConfig((check,), cases={each.case.id: CaseSpec("") for each in answers})
    runner = CaseRunner(
        loaded, Gate(config, BaselineLookup()), recorder, needs_cost=settings.max_usd is not None
    )
    pool = Pool(settings.choose_fixed_concurrency(loaded.suite.concurrency))

    def judge(marked: MarkedAnswer) -> CaseResult:
        if hides_calls and (refusal := recorder.admit_hidden_calls(check.repeats)):
            return make_error_result(marked.case.id, (check.key,), refusal)
        # What a judge prints is dropped: it could quote an answer, or break the JSON.
        token = capture.CURRENT_OUTPUT.set(capture.CaseOutput())
        try:
            return runner.run(CaseJob(marked.case, [check], stored=ReusableCalls((marked.answer,))), pool)
        finally:
            capture.CURRENT_OUTPUT.reset(token)

    try:
        with capture.route_output(logging.getLogger().handlers, streams=True):
            results = _judge_all(judge, answers, pool)
    finally:
        close_clients()
    mask = runner.masker.optional
    marks = [
        JudgedMark(
            int(each.case.id), each.line, mask(each.id), each.mark, got.checks[check.key], got.evidence
        )
        for each, got in zip(answers, results, strict=True)
    ]
    causes = tuple(dict.fromkeys(cause for result in results for cause in result.causes))
    spend, notes = recorder.spend, [recorder.refusal] if recorder.refusal else []
    if settings.max_usd is not None and (hides_calls or spend.unpriced > spend.failed):
        notes.append(_COST_UNSEEN)
    return JudgedMarks(marks, spend, causes, tuple(notes))


def _judge_all(
    judge: Callable[[MarkedAnswer], CaseResult], answers: Sequence[MarkedAnswer], pool: Pool
) -> list[CaseResult]:
    if pool.width == 1:  # A judge that is not thread-safe stays on this thread.
        return list(map(judge, answers))
    pending, results = iter(answers), {}

    def judge_next() -> bool:
        if marked := next(pending, None):
            results[marked.case.id] = judge(marked)
        return marked is not None

    # Not `run_all`, whose threads would go on calling after Ctrl-C.
    pool.repeat(judge_next, min(pool.width, len(answers)), lambda: None)
    return [results[each.case.id] for each in answers]


class _AuditRecorder:
    """Enforces the spend limits, and keeps nothing but the spend. Called from many threads."""

    def __init__(self, settings: Settings) -> None:
        self.spend = CallStats()
        self.refusal: str | None = None
        self._lock = threading.Lock()
        self._limits = SpendLimits(settings.max_calls, settings.max_usd, _LIMIT_REACHED)
        # Apart, so that a custom check that wraps a built-in one is not counted twice.
        self._hidden_limits = SpendLimits(settings.max_calls, settings.max_usd, _LIMIT_REACHED)

    def admit_call(self) -> str | None:
        return self._admit(self._limits, 1)

    def admit_hidden_calls(self, calls: int) -> str | None:
        return self._admit(self._hidden_limits, calls)

    def _admit(self, limits: SpendLimits, calls: int) -> str | None:
        with self._lock:
            refusal = next(filter(None, (limits.admit_call() for _ in range(calls))), None)
            self.refusal = self.refusal or refusal
            return refusal

    def add_spend(self, spend: Spend) -> None:
        with self._lock:
            self.spend += spend.judges
            self._limits.usd += spend.judges.usd

    def add_answer(self, answer: Answer) -> None:
        pass

    def add_reply(self, reply: JudgeRecord) -> None:
        pass
