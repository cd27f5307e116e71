"""Runs one check on labelled answers, for `digline audit`.

Each answer goes through `score`, so its judge has a run's prompt, timeout, limits and masking. The target is
never called.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from digline.audit.labels import JudgedAnswer, LabelledAnswer
from digline.audit.replies import KeptReplies
from digline.calls.connections import close_clients
from digline.calls.limiter import MOST_CALLS
from digline.calls.pool import Pool, fit_to_open_files
from digline.calls.spend import SpendLimits
from digline.engine.capture import CaseOutput, capture_into, route_output
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.plan import count_custom_runs
from digline.engine.sampling import score_once
from digline.engine.score import CaseCalls, Scoring, get_implementation
from digline.engine.settings import Settings
from digline.engine.traits import COMMON_TRAITS
from digline.gate.spec import CheckSpec
from digline.run.masking import Masker
from digline.run.results import CallStats, CaseResult, JudgeRecord, make_error_result
from digline.run.suite import LoadedSuite

_LIMIT_REACHED = "The audit reached its limit of {limit}, and asked no more. Raise it with --{option}."
_COST_UNSEEN = (
    "--max-usd cannot count calls that report no cost, or that a check makes itself. Use --max-calls."
)


@dataclass(frozen=True, slots=True)
class JudgedAnswers:
    answers: list[JudgedAnswer]
    spend: CallStats
    causes: tuple[str, ...]
    """In full, the failures that every call would meet."""
    notes: tuple[str, ...]
    """Sentences on the spend. They hold no answer's data."""


def judge_answers(
    loaded: LoadedSuite,
    check: CheckSpec,
    answers: Sequence[LabelledAnswer],
    settings: Settings,
    kept: KeptReplies,
) -> JudgedAnswers:
    """Returns the check's result on each answer, in the order given."""
    suite = loaded.suite
    scoring = Scoring(
        Masker.for_suite(suite),
        COMMON_TRAITS,
        suite.timeout,
        needs_cost=settings.max_usd is not None,
        parses_json=suite.parse == "json",
    )
    coordinator = Coordinator(settings, loaded.path.parent)
    if isinstance(settings.concurrency or suite.concurrency, int) or count_custom_runs(check):
        pool = Pool(fit_to_open_files(settings.choose_fixed_concurrency(suite.concurrency)))
    else:
        pool = Pool(fit_to_open_files(MOST_CALLS), coordinator)
    recorder = _AuditRecorder(coordinator, settings, kept)
    hidden_calls = _HiddenCalls(check, settings)

    def judge(labelled: LabelledAnswer) -> CaseResult:
        if refusal := hidden_calls.admit():
            return make_error_result(labelled.case.id, (check.key,), refusal)
        # What a judge prints is dropped: it could quote an answer, or break the JSON.
        with capture_into(CaseOutput()):
            calls = CaseCalls(pool, recorder, kept.find(labelled))
            return score_once(labelled.case, labelled.answer, [_fit(check, labelled)], scoring, calls)

    try:
        with route_output(logging.getLogger().handlers, streams=True):
            results = _judge_all(judge, answers, pool)
    finally:
        close_clients()

    judged = []
    causes: dict[str, None] = {}
    for labelled, result in zip(answers, results, strict=True):
        number = int(labelled.case.id)
        masked_id = scoring.masker.optional(labelled.id)
        verdict = result.checks[check.key]
        judged.append(
            JudgedAnswer(number, labelled.line, masked_id, labelled.label, verdict, result.evidence)
        )
        causes.update(dict.fromkeys(result.causes))
    spend = coordinator.spend_outside_runs.judges
    notes = []
    if refusal := recorder.refusal or hidden_calls.refusal:
        notes.append(refusal)
    if settings.max_usd is not None and (hidden_calls.per_answer or spend.unpriced > spend.failed):
        notes.append(_COST_UNSEEN)
    if spend.reused:
        notes.append("Replies of an earlier audit were reused. To ask the judge again, give --fresh.")
    return JudgedAnswers(judged, spend, tuple(causes), tuple(notes))


def _fit(check: CheckSpec, labelled: LabelledAnswer) -> CheckSpec:
    """Returns the check with the answer's own `criteria`, if it was read with any."""
    if not labelled.case.criteria:
        return check
    criteria: Any = get_implementation(check)
    fitted = check.copy()
    fitted.implementation = replace(criteria, criteria=labelled.case.criteria)
    return fitted


class _AuditRecorder(Recorder):
    def __init__(self, coordinator: Coordinator, settings: Settings, kept: KeptReplies) -> None:
        super().__init__(coordinator, settings, wording=_LIMIT_REACHED)
        self._kept = kept

    def add_reply(self, reply: JudgeRecord) -> None:
        self._kept.add(reply)


def _judge_all(
    judge: Callable[[LabelledAnswer], CaseResult], answers: Sequence[LabelledAnswer], pool: Pool
) -> list[CaseResult]:
    if pool.width == 1:  # A judge that is not thread-safe stays on this thread.
        return [judge(labelled) for labelled in answers]
    pending = iter(answers)
    results = {}

    def judge_next() -> bool:
        labelled = next(pending, None)
        if labelled is None:
            return False
        results[labelled.case.id] = judge(labelled)
        return True

    # Not `run_all`, whose threads would go on calling after Ctrl-C.
    pool.repeat(judge_next, min(pool.width, len(answers)), lambda: None)
    return [results[labelled.case.id] for labelled in answers]


class _HiddenCalls:
    """Applies the limit on calls to a custom check or an autoevals scorer, which may call a model unseen.

    Each run of such a check is taken for one call. These are counted apart from the calls that digline makes,
    so that a custom check that wraps a built-in one is not counted twice.
    """

    def __init__(self, check: CheckSpec, settings: Settings) -> None:
        self.per_answer = count_custom_runs(check)
        self.refusal: str | None = None
        self._limits = SpendLimits(settings.max_calls, 0 if settings.max_usd == 0 else None, _LIMIT_REACHED)
        self._lock = threading.Lock()

    def admit(self) -> str | None:
        """Counts the calls for one answer, or returns why they may not be made."""
        with self._lock:
            for _ in range(self.per_answer):
                self.refusal = self._limits.admit(None, 0).refusal
            return self.refusal
