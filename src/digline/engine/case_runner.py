"""Runs one case: gets its samples, runs its checks on each, and reduces their verdicts to a `CaseResult`.

The gate says how many samples each check wants, and may want more after seeing some. Answers are shared by
number, so a check that wants three samples sees the first three, whatever other checks asked for.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from digline.calls.endpoint import LatencyBudget, describe_target
from digline.calls.errors import SystemicError
from digline.calls.policy import CallScope, CircuitBreaker
from digline.calls.pool import Pool
from digline.core.base import CannotJudge
from digline.core.calls import CallError, SpendLimitReached
from digline.core.checks.budgets import Budget
from digline.core.checks.ids import MissingIds, Retrieval, Selection
from digline.core.checks.judged import lacks_input, unwrap
from digline.core.checks.parsing import parse_inputs
from digline.core.values import EvaluatorInputs
from digline.core.verdict import PAIRS_JUDGED, Verdict, at_least, reduce_samples
from digline.engine.coordinator import Recorder
from digline.engine.debugging import describe_failure
from digline.engine.evidence import Masker, add_kept_answer, gather_evidence
from digline.engine.invoker import TargetInvoker, TargetSetup
from digline.engine.judging import CaseScope, build_inputs, run_check
from digline.engine.pairing import AnswerPairer
from digline.engine.predictions import Predictor
from digline.engine.tracing.traced_call import TracedFailure
from digline.gate.gate import Gate
from digline.gate.spec import CheckSpec
from digline.run import results
from digline.run.case import Case
from digline.run.results import (
    Answer,
    CallStats,
    CaseResult,
    CheckResult,
    JudgeRecord,
    Pairing,
    ReusableCalls,
    Spend,
    make_error_result,
)
from digline.run.suite import LoadedSuite
from digline.run.target import CONFIG_KEYS, BuiltInTarget, Scalar, scalars

_EMPTY: Mapping[str, Any] = {}  # Shared, since most results have no metadata, configuration or rates.

# An answer may be a lazy mapping, which runs the application's code each time that it is read.
_READING = "reading the answer"
_READING_ERRORS = (Exception, SystemExit)


@dataclass(slots=True)
class CaseJob:
    case: Case
    checks: Sequence[CheckSpec]
    """The checks that some selected row needs."""
    setup: TargetSetup = field(default_factory=TargetSetup)
    stored: ReusableCalls = field(default_factory=ReusableCalls)
    read_output: Callable[[], Mapping[str, str]] = dict
    """Gives what the case has printed and logged."""
    is_wanted: Callable[[], bool] = lambda: True
    """Asked before each call. On False, `CaseRunner.run` raises `CaseCancelled`."""


class CaseRunner:
    """One for each suite in a process. `run` may be called from many threads."""

    def __init__(
        self,
        loaded: LoadedSuite,
        gate: Gate,
        recorder: Recorder,
        *,
        needs_cost: bool,
        timeout: float | None = None,
    ) -> None:
        self.timeout = timeout or loaded.suite.timeout
        self.suite = loaded.suite
        self.gate = gate
        self.recorder = recorder
        self.needs_cost = needs_cost
        checks = chain(gate.config.checks, *(case.checks for case in gate.config.cases.values()))
        place = f"{loaded.path.name} {loaded.suite.name} {loaded.environment}"
        budgets = [
            LatencyBudget(check.measure or "", check.cap or 0, check.threshold, check.tolerance)
            for check in checks
            if check.is_latency_budget
        ]
        callee = describe_target(loaded.target, place, self.timeout, budgets)
        self.invoker = TargetInvoker(
            loaded.target, callee, loaded.suite.cases, needs_cost=needs_cost, trace=loaded.suite.trace
        )
        self.judge_breakers: dict[str, CircuitBreaker] = {}
        self.masker = Masker.for_suite(loaded.suite)
        self.predictor = Predictor(gate.config, loaded.suite.cases)
        self.pairer = AnswerPairer(
            gate.approved, self.masker, loaded.suite.parse == "json", isinstance(loaded.target, BuiltInTarget)
        )
        self._latest: dict[str, CheckResult] = {}

    def share(self, key: str, result: CheckResult) -> CheckResult:
        """Returns the check's previous result if it equals this one, so that a run holds it only once."""
        if (latest := self._latest.get(key)) == result and _format_numbers(latest) == _format_numbers(result):
            return latest
        self._latest[key] = result
        return result

    def run(self, job: CaseJob, pool: Pool) -> CaseResult:
        caller = CallScope(pool, self.recorder, describe_failure, job.is_wanted)
        try:
            result = _RunningCase(self, job, caller).run()
            return add_kept_answer(result, self.gate.find_kept_answer(job.case.id), self.masker)
        except _READING_ERRORS as error:
            # Let through, it would stop the batch, and so cost other cases their results.
            reason = self.masker.text(describe_failure(_READING, error, self.suite.timeout))
            return make_error_result(job.case.id, tuple(check.key for check in job.checks), reason)


class _RunningCase:
    def __init__(self, runner: CaseRunner, job: CaseJob, caller: CallScope) -> None:
        self._runner = runner
        self._job = job
        self._case = job.case
        self._specs = {check.key: check for check in job.checks}
        self._checks = {check.key: check.implementation for check in job.checks if check.implementation}
        replies: dict[tuple[int, str], list[JudgeRecord]] = {}
        for reply in job.stored.replies:
            replies.setdefault((reply.sample, reply.question), []).append(reply)
        self._scope = CaseScope(
            caller,
            runner.recorder,
            runner.timeout,
            runner.judge_breakers,
            replies,
            [],
            runner.needs_cost,
            runner.suite.parse == "json",
            codes={check.key: check.code for check in job.checks},
        )
        self._answers: dict[int, Answer] = {}
        self._verdicts: dict[str, list[Verdict]] = {key: [] for key in self._checks}
        self._replayable = True
        self._judged_without_input: set[str] = set()
        self._predictions: dict[str, dict[int, str | None]] = {}

    def run(self) -> CaseResult:
        while due := self._find_due_samples():
            jobs = [partial(self._take_sample, sample, keys) for sample, keys in sorted(due.items())]
            for verdicts in self._scope.caller.pool.run_all(jobs):
                for key, verdict in verdicts.items():
                    self._verdicts[key].append(verdict)
        self._check_other_answers_for_pii()
        answers, masker = [answer for _, answer in sorted(self._answers.items())], self._runner.masker
        reported = self._read_reported(answers, "config")
        result = CaseResult(
            self._case.id,
            {key: self._runner.share(key, self._reduce(key)) for key in self._verdicts},
            gather_evidence(self._case, answers, self._job.read_output(), masker),
            causes=tuple(dict.fromkeys(map(masker.text, self._scope.causes))),
            in_flight=max(answer.in_flight for answer in answers),
            reported_config={key: value for key, value in reported.items() if key in CONFIG_KEYS} or _EMPTY,
            rates=self._read_reported(answers, "rates") or _EMPTY,
            replayable=self._replayable,
        )
        result.add_measurements(answers)
        return result

    def _find_due_samples(self) -> dict[int, list[str]]:
        """Returns the keys of the checks that still want each sample."""
        due: dict[int, list[str]] = {}
        for key, verdicts in self._verdicts.items():
            scores = [each.score.score for each in verdicts]
            wanted = self._count_wanted(self._specs[key], scores)
            for sample in range(len(verdicts), wanted):
                due.setdefault(sample, []).append(key)
        return due

    def _count_wanted(self, check: CheckSpec, scores: Sequence[float | None]) -> int:
        gate, stored = self._runner.gate, self._job.stored
        wanted = gate.count_wanted(self._case.id, check, scores, as_run=stored.adaptive)
        if not (stored.replay_error and stored.answers):
            return wanted
        # A replay does without further samples that its run did not take. The gate says if too few are left.
        is_adaptive = gate.is_adaptive(self._case.id, check, as_run=stored.adaptive)
        return min(
            wanted,
            max(1 if is_adaptive else gate.config.samples, *(each.sample + 1 for each in stored.answers)),
        )

    def _check_other_answers_for_pii(self) -> None:
        """Personal data counts in any answer that was paid for, by another check or by a stored run."""
        paid = {sample for sample, answer in self._answers.items() if answer.error is None}
        if self._runner.gate.config.false_alarms is not None:
            paid.update(answer.sample for answer in self._job.stored.answers)
        for key in (key for key, check in self._specs.items() if check.pii):
            for sample in sorted(paid.difference(range(len(self._verdicts[key])))):
                self._verdicts[key].append(self._take_sample(sample, [key])[key])

    def _take_sample(self, sample: int, keys: Sequence[str]) -> dict[str, Verdict]:
        if sample not in self._answers:
            self._answers[sample] = self._get_answer(sample)
        answer, checks = self._answers[sample], self._checks
        inputs = build_inputs(self._case, answer)
        jobs = [partial(self._run_check, key, answer, inputs) for key in keys]
        # Threads pay only where several checks wait for a judge.
        waiting = sum(checks[key].KIND in ("judged", "wrapper") for key in keys)
        verdicts = self._scope.caller.pool.run_all(jobs) if waiting > 1 else [job() for job in jobs]
        by_key = dict(zip(keys, verdicts, strict=True))
        # A calibration case with no variables has no question that could have been left out.
        if waiting and (self._case.vars or not self._case.calibration):
            judged = (key for key in keys if _may_have_asked_a_judge(by_key[key]))
            self._judged_without_input.update(key for key in judged if lacks_input(checks[key], inputs))
        predictor, case_id = self._runner.predictor, self._case.id
        for key, verdict in by_key.items():
            if predictor.applies(case_id, key) and verdict.status != "error":
                run = partial(run_check, self._scope, key, checks[key], answer)
                prediction, by_key[key] = predictor.predict(case_id, checks[key], inputs, verdict, run)
                self._predictions.setdefault(key, {})[sample] = prediction
        return by_key

    def _run_check(self, key: str, answer: Answer, inputs: EvaluatorInputs) -> Verdict:
        spec, check = self._specs[key], self._checks[key]
        if spec.pairwise and answer.error is None:
            try:
                inputs = self._runner.pairer.build_inputs(self._case, spec, answer)
            except CannotJudge as gap:
                return check._error(str(gap))
        return run_check(self._scope, key, check, answer, inputs)

    def _get_answer(self, sample: int) -> Answer:
        if fixed := self._case.calibration:
            return Answer(self._case.id, sample, fixed.output, fixed.input)
        if stored := next((each for each in self._job.stored.answers if each.sample == sample), None):
            self._runner.recorder.add_spend(Spend(target=CallStats(reused=1)))
            return stored
        if error := self._job.stored.replay_error:
            return Answer(self._case.id, sample, error=error)
        return self._ask_target(sample)

    def _ask_target(self, sample: int) -> Answer:
        try:
            answer = self._runner.invoker.ask(self._scope.caller, self._case, sample, self._job.setup)
            problem = results.explain_unstorable(answer)
        except SpendLimitReached as error:
            self._replayable = False  # Not recorded, so that it hides no earlier answer from a replay.
            return Answer(self._case.id, sample, error=str(error))
        except CallError as error:
            if isinstance(error, SystemicError):
                self._scope.causes.append(error.cause)
            trace = error.trace if isinstance(error, TracedFailure) else None
            answer, problem = Answer(self._case.id, sample, error=str(error), trace=trace), "the call failed"
        except _READING_ERRORS as error:
            reason = describe_failure(_READING, error, self._runner.suite.timeout)
            answer, problem = Answer(self._case.id, sample, error=reason), "it could not be read"
        if problem:
            self._replayable = False
        self._runner.recorder.add_answer(Answer(answer.case, sample, error=problem) if problem else answer)
        return answer

    def _reduce(self, key: str) -> CheckResult:
        """Reduces one check's verdicts on the samples to its result."""
        check, verdicts, masker = self._checks[key], self._verdicts[key], self._runner.masker
        inner, adaptive = (
            unwrap(check),
            self._runner.gate.is_adaptive(self._case.id, self._specs[key], as_run=self._job.stored.adaptive),
        )
        budget = inner.measure_key if isinstance(inner, Budget) else None
        judged = [each for each in verdicts if each.status != "error"]
        verdict, lowest = verdicts[0], 0
        if len(verdicts) > 1:
            agreement = (
                None if adaptive else self._choose_min_agreement(verdicts, len(judged) / len(verdicts))
            )
            verdict = reduce_samples(verdicts, agreement, worst=budget is not None)
            if (
                agreement is None
                and not adaptive
                and 0 < len(judged) <= len(verdicts) / 2
                and not self._case.calibration
            ):
                error = next(each.reason for each in verdicts if each.status == "error")
                verdict = check._error(
                    f"only {len(judged)} of {len(verdicts)} samples could be judged: {error}"
                )
            lowest = verdicts.index(min(judged, key=lambda each: each.score.score or 0.0)) if judged else 0
        if len(verdicts) > 1 or adaptive:
            samples = tuple(each.score.score or 0.0 for each in judged)
        else:  # With one answer, a repeated judge's votes are the only samples there are.
            samples = tuple(verdict.score.metadata.get("scores", ())) if check is not inner else ()
        metadata, predictions = verdict.score.metadata, self._predictions.get(key)
        if check is not inner and (
            votes := sum(each.score.metadata.get("errored_samples", 0) for each in judged)
        ):
            metadata = {**metadata, results.ERRORED_VOTES: votes}
        return CheckResult(
            status=verdict.status,
            score=verdict.score.score,
            reason=masker.text(verdict.reason),
            samples=samples,
            errored=len(verdicts) - len(judged),
            measured=tuple(each.score.metadata[budget] for each in judged) if budget else (),
            metadata=masker.metadata(metadata) if metadata else _EMPTY,
            shown_sample=lowest,
            expected_calls=masker.calls(getattr(inner, "expected_calls", None)),
            adaptive=adaptive,
            no_input=key in self._judged_without_input,
            predictions=tuple(each for _, each in sorted(predictions.items())) if predictions else (),
            pairing=self._make_pairing(key)
            if self._specs[key].pairwise and verdict.status != "error"
            else None,
            missing=self._find_missing(inner, lowest)
            if verdicts[lowest].status == "fail" and isinstance(inner, Retrieval | Selection)
            else None,
        )

    def _find_missing(self, check: Retrieval | Selection, sample: int) -> MissingIds | None:
        inputs = build_inputs(self._case, self._answers[sample])
        parsed = parse_inputs(check, inputs) if self._scope.parses_json else inputs
        if isinstance(parsed, Verdict):
            return None
        missing = check.find_missing(parsed)
        ids = tuple(map(self._runner.masker.text, missing.ids))
        return MissingIds(missing.kind, ids) if ids else None

    def _make_pairing(self, key: str) -> Pairing:
        judged = (sample for sample, each in enumerate(self._verdicts[key]) if each.status != "error")
        return self._runner.pairer.make_pairing(self._case, [self._answers[sample] for sample in judged])

    def _choose_min_agreement(self, verdicts: Sequence[Verdict], share_judged: float) -> float | None:
        suite = self._runner.suite
        if suite.min_agreement is None or len(verdicts) > suite.samples:  # Its first samples have agreed.
            return None
        least = float(suite.min_agreement)
        # A calibration's range may straddle the threshold, so only its errors count against it.
        return None if self._case.calibration and at_least(share_judged, least) else least

    def _read_reported(self, answers: Sequence[Answer], key: str) -> dict[str, Scalar]:
        """Returns the first table that the target reported under this key of its metadata."""
        for answer in answers:
            if isinstance(table := answer.metadata.get(key), dict | Mapping):
                return dict(self._runner.masker.metadata(scalars(table)))
        return {}


def _format_numbers(result: CheckResult) -> str:
    """Tells apart 1, 1.0 and True, which are equal but are stored differently."""
    return repr((result.score, result.samples, result.measured, result.metadata))


def _may_have_asked_a_judge(verdict: Verdict) -> bool:
    return verdict.status != "error" and verdict.score.metadata.get(PAIRS_JUDGED) != 0
