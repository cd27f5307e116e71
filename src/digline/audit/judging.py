"""Runs one check on labelled answers, for `digline audit`.

Each answer goes through `score`, so its judge has a run's prompt, timeout, limits and masking. The target is
never called.
"""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from digline.audit.labels import LabelledAnswer
from digline.audit.replies import KeptReplies
from digline.calls.connections import close_clients
from digline.calls.endpoint import choose_retries
from digline.calls.limiter import MOST_CALLS
from digline.calls.pool import Pool, fit_to_open_files
from digline.calls.spend import SpendLimits
from digline.core.errors import Problem
from digline.engine.capture import CaseOutput, capture_into, route_output
from digline.engine.coordinator import Coordinator, Recorder
from digline.engine.plan import count_custom_runs
from digline.engine.sampling import score_once
from digline.engine.score import CaseCalls, Scoring, get_implementation
from digline.engine.settings import Settings
from digline.engine.traits import COMMON_TRAITS
from digline.gate.spec import CheckSpec
from digline.run.masking import Masker
from digline.run.results import CallStats, JudgeRecord, make_error_result
from digline.run.suite import LoadedSuite

_LIMIT_REACHED = "The audit reached its limit of {limit}, and asked no more. Raise it with --{option}."
_COST_UNSEEN = (
    "--max-usd cannot count calls that report no cost, or that a check makes itself. Use --max-calls."
)


def judge_answers(
    loaded: LoadedSuite,
    check: CheckSpec,
    answers: Sequence[LabelledAnswer],
    settings: Settings,
    kept: KeptReplies,
    notes: list[Problem],
) -> CallStats:
    """Gives each answer its result, adds to the notes what the spend calls for, and returns that spend."""
    suite = loaded.suite
    scoring = Scoring(
        Masker.for_suite(suite),
        COMMON_TRAITS,
        suite.timeout,
        needs_cost=settings.max_usd is not None,
        parses_json=suite.parse == "json",
        retries=choose_retries(suite, settings.concurrency),
    )
    coordinator = Coordinator(settings, loaded.path.parent)
    if isinstance(settings.concurrency or suite.concurrency, int) or count_custom_runs(check):
        pool = Pool(fit_to_open_files(settings.choose_fixed_concurrency(suite.concurrency)))
    else:
        pool = Pool(fit_to_open_files(MOST_CALLS), coordinator)
    recorder = _AuditRecorder(coordinator, settings, kept)
    pending = iter(answers)

    def judge_next() -> bool:
        labelled = next(pending, None)
        if labelled is None:
            return False
        if refusal := recorder.admit_unseen(count_custom_runs(check)):
            result = make_error_result(labelled.case.id, (check.key,), refusal)
        else:
            # What a judge prints is dropped: it could quote an answer, or break the JSON.
            with capture_into(CaseOutput()):
                calls = CaseCalls(pool, recorder, kept.by_case.get(labelled.case.id, ()))
                result = score_once(labelled.case, labelled.answer, [_fit(check, labelled)], scoring, calls)
        labelled.id = scoring.masker.optional(labelled.id)
        labelled.result = result.checks[check.key]
        labelled.evidence = result.evidence
        labelled.causes = result.causes
        return True

    try:
        with route_output(logging.getLogger().handlers, streams=True):
            if pool.width == 1:  # A judge that is not thread-safe stays on this thread.
                while judge_next():
                    pass
            else:  # Not `run_all`, whose threads would go on calling after Ctrl-C.
                pool.repeat(judge_next, min(pool.width, len(answers)), lambda: None)
    finally:
        close_clients()

    spend = coordinator.spend_outside_runs.judges
    if recorder.refusal:
        notes.append(Problem(recorder.refusal))
    if settings.max_usd is not None and (count_custom_runs(check) or spend.unpriced > spend.failed):
        notes.append(Problem(_COST_UNSEEN))
    if spend.reused:
        notes.append(
            Problem("Replies of an earlier audit were reused. To ask the judge again, give --fresh.")
        )
    return spend


def _fit(check: CheckSpec, labelled: LabelledAnswer) -> CheckSpec:
    """Returns the check with the answer's own `criteria`, if it was read with any."""
    if labelled.case.criteria:
        criteria: Any = get_implementation(check)
        check = check.copy()
        check.implementation = replace(criteria, criteria=labelled.case.criteria)
    return check


class _AuditRecorder(Recorder):
    def __init__(self, coordinator: Coordinator, settings: Settings, kept: KeptReplies) -> None:
        super().__init__(coordinator, settings, wording=_LIMIT_REACHED)
        self._kept = kept
        self._unseen = SpendLimits(settings.max_calls, 0 if settings.max_usd == 0 else None, _LIMIT_REACHED)
        self._unseen_lock = threading.Lock()

    def add_reply(self, reply: JudgeRecord) -> None:
        self._kept.add(reply)

    def admit_unseen(self, runs: int) -> str | None:
        """Takes each run of a custom check or an autoevals scorer for a call. Returns why it may not be made.

        These are counted apart from the calls that digline makes, so that a custom check that wraps a
        built-in one is not counted twice.
        """
        with self._unseen_lock:
            for _ in range(runs):
                if refusal := self._unseen.admit(None, 0).refusal:
                    self.refusal = self.refusal or refusal
                    return refusal
        return None
