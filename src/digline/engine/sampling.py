"""The road from a case to its result: for each sample `ask`, then `score`; then reduce the verdicts.

A visit to a case takes samples in rounds. Before each, the gate says how many samples each check wants by the
end of the stage, and it may want more once it has seen some. Answers are shared by number, so a check that
wants three samples sees the first three, whatever other checks asked for. An answer that an earlier visit or
an earlier run holds is not asked for again.
"""

from bisect import insort
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from digline._util.context import setting
from digline._util.reads import IS_CHECKING
from digline._util.secrets import keep_environment_secrets
from digline.calls.endpoint import choose_retries
from digline.calls.errors import SystemicError
from digline.calls.policy import holding_room
from digline.calls.pool import Pool
from digline.core.calls import CallError, SpendLimitReached
from digline.core.verdict import Verdict, at_least, reduce_samples
from digline.engine.ask import SuiteTarget, TargetSetup, ask
from digline.engine.capture import CaseOutput
from digline.engine.coordinator import Recorder
from digline.engine.debugging import StartDebugger, TracedFailure, describe_failure
from digline.engine.evidence import add_kept_answer, gather_evidence
from digline.engine.judged import JudgeLog, JudgeSources, open_log
from digline.engine.score import CaseCalls, CheckSamples, Sample, Scoring, get_implementation, may_wait, score
from digline.engine.settings import Settings
from digline.engine.simulator import play_user
from digline.engine.stages import Visit, runs_in_stages
from digline.engine.traits import list_suite_traits
from digline.gate.fixed import RowRule
from digline.gate.gate import Gate
from digline.gate.protocols import Stage
from digline.gate.spec import CheckSpec
from digline.run.case import Case, count_calls
from digline.run.masking import Masker, prepare_to_store, restore
from digline.run.results import (
    Answer,
    CallStats,
    CaseResult,
    CheckResult,
    ReusableCalls,
    Spend,
    make_error_result,
)
from digline.run.suite import LoadedSuite
from digline.run.target import CONFIG_KEYS, Scalar, Target, scalars

# An answer may be a lazy mapping, which runs the application's code each time that it is read.
_READING = "reading the answer"
_READING_ERRORS = (Exception, SystemExit)
_CONFIRMING = ("confirm", "rematch")


@dataclass(slots=True)
class CaseJob:
    """A case that is being sampled, with what its visits have gathered so far."""

    case: Case
    checks: Sequence[CheckSpec]
    """The checks that some selected row needs."""
    stored: ReusableCalls = field(default_factory=ReusableCalls)
    output: CaseOutput | None = None
    """What the case prints and logs, if that is captured."""
    is_wanted: Callable[[], bool] = lambda: True
    """Asked before each call. On False, `Sampler.visit` raises `CaseCancelled`."""
    samples: list[CheckSamples] = field(default_factory=list)
    rules: dict[str, RowRule] = field(default_factory=dict)
    """By check key, during a visit. They are cheap to make again, and too large to keep for every case."""
    logs: dict[str, JudgeLog] = field(default_factory=dict)
    """By check key, for the rows whose judges' replies a baseline keeps."""
    answers: dict[int, Answer] = field(default_factory=dict)
    """By sample number."""
    causes: list[str] = field(default_factory=list)
    """In full, the systemic failures that it has met."""
    replayable: bool = True
    unreadable: CaseResult | None = None
    """Its result, once reading one of its answers has raised."""
    raised: dict[object, BaseException] = field(default_factory=dict)
    """What the user's code raised, by place, if a post-mortem wants that."""
    seconds: float = 0.0


class Sampler:
    """Runs the cases of one suite. It may be called from many threads."""

    def __init__(
        self,
        loaded: LoadedSuite,
        gate: Gate,
        recorder: Recorder,
        settings: Settings,
        start_debugger: StartDebugger | None = None,
    ) -> None:
        masker = Masker.for_suite(loaded.suite)
        self.scoring = Scoring(
            masker,
            list_suite_traits(loaded, gate, masker),
            settings.choose_timeout(loaded.suite.timeout),
            needs_cost=settings.max_usd is not None,
            parses_json=loaded.suite.parse == "json",
            retries=choose_retries(loaded.suite, settings.concurrency),
        )
        self._suite = loaded.suite
        self._stages: Sequence[Stage] = get_args(Stage) if runs_in_stages(gate, settings) else ["first"]
        self._gate = gate
        self._recorder = recorder
        self._judge_sources = JudgeSources(loaded)
        self.target = SuiteTarget(loaded, gate.config, settings, start_debugger)
        self._latest: dict[str, CheckResult] = {}
        """By check key."""
        self._latest_verdicts: dict[str, Verdict] = {}
        """By check key."""

    def visit(
        self, job: CaseJob, stage: Stage, setup: TargetSetup, pool: Pool, *, asks_once: bool = False
    ) -> None:
        """Takes samples until no check wants more in this stage, or with `asks_once` one new answer."""
        for check in job.checks:
            job.rules[check.key] = self._gate.rule_for(job.case.id, check)
        if not job.samples:
            for check in job.checks:
                job.samples.append(CheckSamples(job.case, check))
                earlier = job.stored.results.get(check.key)
                if log := open_log(self._gate, job.case.id, check, earlier, self._judge_sources):
                    job.logs[check.key] = log
        calls = CaseCalls(pool, self._recorder, job.stored.replies, job.is_wanted, job.logs)
        has_asked = False
        try:
            while due := self._find_due_samples(job, stage):
                numbers = sorted(due)
                if asks_once:
                    numbers = numbers[:1]
                    if _needs_call(job, numbers[0]):
                        if has_asked:
                            break
                        has_asked = True
                takes = [partial(self._take_sample, job, n, due[n], setup, calls) for n in numbers]
                # Added only now, so that their order does not depend on which ended first.
                for number, taken in zip(numbers, pool.run_all(takes), strict=True):
                    for samples, sample in zip(due[number], taken, strict=True):
                        insort(samples.taken, sample, key=lambda sample: sample.answer.sample)
        except _READING_ERRORS as error:
            # Let through, it would stop the batch, and so cost other cases their results.
            job.unreadable = _make_unreadable_result(job.case, job.checks, error, self.scoring)
        job.causes += calls.causes

    def sum_up(self, job: CaseJob) -> Visit:
        """Returns a visited case's result so far, and what it still wants."""
        if job.unreadable:
            return Visit(job.unreadable)
        try:
            result = self._build_result(job)
        except _READING_ERRORS as error:
            return Visit(_make_unreadable_result(job.case, job.checks, error, self.scoring))
        wanting: dict[Stage, tuple[str, ...]] = {}
        for samples in job.samples:
            has_unseen = self._list_unseen(job, samples)
            for stage, wanted in self._count_wanted(job, samples, self._stages).items():
                if has_unseen or wanted > len(samples.taken):
                    wanting[stage] = (*wanting.get(stage, ()), samples.check.key)
        job.rules.clear()
        return Visit(result, wanting)

    def _find_due_samples(self, job: CaseJob, stage: Stage) -> dict[int, list[CheckSamples]]:
        """Returns the next round: by sample number, the checks that want that sample."""
        due: dict[int, list[CheckSamples]] = {}
        for samples in job.samples:
            for number in self._list_due(job, samples, stage):
                due.setdefault(number, []).append(samples)
        return due

    def _list_due(self, job: CaseJob, samples: CheckSamples, stage: Stage) -> list[int]:
        """Returns the numbers of the samples that one check wants next."""
        # Before its rule is asked, so that the rule's test is of all the answers that there are.
        if unseen := self._list_unseen(job, samples):
            return unseen
        wanted = self._count_wanted(job, samples, [stage])[stage]
        if wanted <= len(samples.taken):
            return []
        taken = {sample.answer.sample for sample in samples.taken}
        missing = [number for number in range(wanted) if number not in taken]
        return missing[: wanted - len(taken)]

    def _list_unseen(self, job: CaseJob, samples: CheckSamples) -> list[int]:
        """Returns the answers that other checks have paid for, if this is a ban, which covers them all."""
        if not (samples.taken and samples.check.is_ban):
            return []
        paid = {number for number, answer in job.answers.items() if answer.error is None}
        if self._gate.config.false_alarms is not None:
            paid.update(answer.sample for answer in job.stored.answers)
        return sorted(paid.difference(sample.answer.sample for sample in samples.taken))

    def _count_wanted(self, job: CaseJob, samples: CheckSamples, stages: Sequence[Stage]) -> dict[Stage, int]:
        """Returns how many samples a check wants in all by the end of each stage, given those that it has."""
        stored = job.stored
        if not (stored.replay_error and self._gate.has_stages):
            return self._ask_rule(job, samples, stages)
        # A replay starts from every sample that its run took, and does without those that it did not take.
        earlier = stored.results.get(samples.check.key)
        wanted = _count_samples(earlier) if earlier else 0
        if len(samples.taken) >= wanted and not (wanted and self._gate.promoting):
            wanted = self._ask_rule(job, samples, ["confirm"])["confirm"]
        if not job.case.calibration:
            wanted = min(wanted, max((answer.sample for answer in stored.answers), default=0) + 1)
        return dict.fromkeys(stages, wanted)

    def _ask_rule(self, job: CaseJob, samples: CheckSamples, stages: Sequence[Stage]) -> dict[Stage, int]:
        rule = job.rules[samples.check.key]
        scores = [sample.verdict.score.score for sample in samples.taken]
        wanted = {stage: rule.samples_wanted(scores, stage) for stage in stages}
        confirming = wanted.keys() & _CONFIRMING
        if confirming and None not in scores:
            masker = self.scoring.masker
            parts, endings = samples.list_wrong_parts(masker), samples.list_endings(masker)
            for_parts = rule.samples_wanted_for_parts(parts, endings)
            for stage in confirming:
                wanted[stage] = max(wanted[stage], for_parts)
        return wanted

    def _take_sample(
        self, job: CaseJob, number: int, wanting: Sequence[CheckSamples], setup: TargetSetup, calls: CaseCalls
    ) -> list[Sample]:
        """Gets the answer of this number, and has each check that wants it score it."""
        checks = [samples.check for samples in wanting]
        fixed, simulated = count_calls(job.case)
        # Only the turns that are certain can refuse a sample. Room is held for all that it may take.
        turns = fixed + min(1, simulated)
        others = sum(map(may_wait, checks)) + fixed + 2 * simulated - turns
        speak = partial(play_user, self._suite.simulator, self.scoring, calls)
        with ExitStack() as room:
            answer = job.answers.get(number) or self._find_given_answer(job, number)
            if answer is None:
                try:
                    room.enter_context(holding_room(self.target.endpoint, calls.scope, turns, others))
                    answer = ask(job.case, number, self.target, setup, calls.scope, speak)
                    stored = prepare_to_store(answer, job.case)
                except _READING_ERRORS as error:
                    answer = self._record_failure(job, number, error)
                else:
                    self._record_answer(job, stored)
            job.answers[number] = answer

            with setting(IS_CHECKING, True):
                verdicts = score(job.case, answer, checks, self.scoring, calls)
        return [
            Sample(answer, self._share_verdict(check.key, verdict))
            for check, verdict in zip(checks, verdicts, strict=True)
        ]

    def _share_verdict(self, key: str, verdict: Verdict) -> Verdict:
        """Returns the check's previous verdict if it is the same, since stages hold every case's samples."""
        if not _is_plain(verdict):
            return verdict
        latest = self._latest_verdicts.get(key)
        if latest is not None and latest == verdict and _list_details(latest) == _list_details(verdict):
            return latest
        self._latest_verdicts[key] = verdict
        return verdict

    def _find_given_answer(self, job: CaseJob, number: int) -> Answer | None:
        """Returns the answer if the target need not, or may not, be asked for it."""
        if fixed := job.case.calibration:
            return Answer(job.case.id, number, fixed.output, fixed.input)
        for answer in job.stored.answers:
            if answer.sample == number:
                self._recorder.add_spend(Spend(target=CallStats(reused=1)))
                return restore(answer, job.case)
        if job.stored.replay_error:
            return Answer(job.case.id, number, error=job.stored.replay_error)
        return None

    def _record_answer(self, job: CaseJob, stored: Answer) -> None:
        if stored.error is not None:
            job.replayable = False
        self._recorder.add_answer(stored)

    def _record_failure(self, job: CaseJob, number: int, error: BaseException) -> Answer:
        """Returns the answer that stands for a sample which could not be got."""
        reason = describe_failure(_READING, error, self.scoring.timeout)
        answer = Answer(job.case.id, number, error=reason)
        if isinstance(error, SystemicError):
            job.causes.append(error.cause)
        if isinstance(error, TracedFailure):
            answer.trace = error.trace

        if isinstance(error, SpendLimitReached):
            job.replayable = False  # Not recorded, so that it hides no earlier answer from a replay.
        elif isinstance(error, CallError):
            self._record_answer(job, Answer(job.case.id, number, error="the call failed"))
        else:
            self._record_answer(job, Answer(job.case.id, number, error="it could not be read"))
        return answer

    def _build_result(self, job: CaseJob) -> CaseResult:
        keep_environment_secrets()  # A fixture may have set one, and the target then failed with it.
        masker = self.scoring.masker
        numbers = sorted(job.answers)
        answers = [job.answers[number] for number in numbers]
        checks = {}
        for samples in job.samples:
            key = samples.check.key
            is_adaptive, cut_short = self._describe_sampling(job, samples)
            verdict = self._reduce_verdicts(samples, is_adaptive)
            check_result = build_check_result(samples, verdict, self.scoring, is_adaptive)
            if len(answers) > 1:
                check_result.shown_sample = numbers.index(samples.shown.answer.sample)
            check_result.cut_short = cut_short
            if log := job.logs.get(key):
                check_result.judged = log.gather(sample.answer.sample for sample in samples.judged) or None
                check_result.always_asked = log.obstacle
            checks[key] = self._share(key, check_result)

        captured = job.output.read() if job.output else {}
        result = _build_case_result(
            job.case, checks, answers, captured, job.causes, masker, self.target.function
        )
        result.seconds = job.seconds
        result.replayable = job.replayable
        return add_kept_answer(result, self._gate.baseline, masker)

    def _describe_sampling(self, job: CaseJob, samples: CheckSamples) -> tuple[bool, bool]:
        """Returns a result's `adaptive` and `cut_short`. Of a live run, `stages.py` stamps the latter."""
        earlier = job.stored.results.get(samples.check.key)
        if earlier and self._gate.promoting and self._gate.has_stages:
            return earlier.adaptive, earlier.cut_short
        if not job.rules[samples.check.key].is_adaptive():
            return False, False
        is_replay = job.stored.replay_error is not None
        return True, is_replay and self._ask_rule(job, samples, ["confirm"])["confirm"] > len(samples.taken)

    def _share(self, key: str, result: CheckResult) -> CheckResult:
        """Returns the check's previous result if it is the same, as most are, so that a run holds it once."""
        latest = self._latest.get(key)
        if latest and latest == result and _format_numbers(latest) == _format_numbers(result):
            return latest
        self._latest[key] = result
        return result

    def _reduce_verdicts(self, samples: CheckSamples, is_adaptive: bool) -> Verdict:
        """Returns one check's verdicts on all the samples as one."""
        verdicts = [sample.verdict for sample in samples.taken]
        if len(verdicts) == 1:
            return verdicts[0]
        worst = samples.check.measure is not None  # A budget holds for every answer, and not on average.
        if is_adaptive:
            return reduce_samples(verdicts, None, worst=worst)

        min_agreement = self._choose_min_agreement(samples)
        judged = len(samples.judged)
        if min_agreement is None and not samples.case.calibration and 0 < judged <= len(verdicts) / 2:
            first_error = next(verdict for verdict in verdicts if verdict.status == "error")
            reason = f"only {judged} of {len(verdicts)} samples could be judged: {first_error.reason}"
            return get_implementation(samples.check)._error(reason)
        return reduce_samples(verdicts, min_agreement, worst=worst)

    def _choose_min_agreement(self, samples: CheckSamples) -> float | None:
        if self._suite.min_agreement is None:
            return None
        if len(samples.taken) > self._suite.samples:
            return None  # Its first samples have agreed.
        if samples.check.approves_answer and self._gate.has_stages:
            return None  # It has several only after a loss, which the others are free to contradict.
        least = float(self._suite.min_agreement)
        # A calibration's range may straddle the threshold, so only its errors count against it.
        if samples.case.calibration and at_least(len(samples.judged) / len(samples.taken), least):
            return None
        return least


def _count_samples(result: CheckResult) -> int:
    if result.votes:
        return 1
    return max(1, len(result.samples) + result.errored)


def _needs_call(job: CaseJob, number: int) -> bool:
    """Tells whether the target would have to be asked for this sample."""
    if job.case.calibration or number in job.answers:
        return False
    return all(answer.sample != number for answer in job.stored.answers)


def _format_numbers(result: CheckResult) -> str:
    """Tells apart 1, 1.0 and True, which are equal but are stored differently."""
    return repr((result.score, result.samples, result.measured, result.metadata))


def _is_plain(verdict: Verdict) -> bool:
    """Tells whether its metadata holds only values that are stored alike whenever they are equal."""
    metadata = verdict.score.metadata
    return type(metadata) is dict and all(type(value) in (int, str) for value in metadata.values())


def _list_details(verdict: Verdict) -> tuple[object, ...]:
    """Returns what two equal verdicts may still differ in."""
    return verdict.wrong_parts, type(verdict.score.score), list(verdict.score.metadata)


def score_once(
    case: Case, answer: Answer, checks: Sequence[CheckSpec], scoring: Scoring, calls: CaseCalls
) -> CaseResult:
    """Scores an answer that the caller already has, and returns the verdicts masked, with their evidence."""
    try:
        results = {}
        for check, verdict in zip(checks, score(case, answer, checks, scoring, calls), strict=True):
            samples = CheckSamples(case, check, [Sample(answer, verdict)])
            results[check.key] = build_check_result(samples, verdict, scoring, is_adaptive=False)
        return _build_case_result(case, results, [answer], {}, calls.causes, scoring.masker)
    except _READING_ERRORS as error:
        return _make_unreadable_result(case, checks, error, scoring)


def build_check_result(
    samples: CheckSamples, verdict: Verdict, scoring: Scoring, is_adaptive: bool
) -> CheckResult:
    """Returns one check's masked result. `verdict` is the one that stands for all its samples."""
    judged = samples.judged
    result = CheckResult(
        status=verdict.status,
        score=verdict.score.score,
        reason=scoring.masker.text(verdict.reason),
        errored=len(samples.taken) - len(judged),
        metadata=scoring.masker.metadata(verdict.score.metadata),
        adaptive=is_adaptive,
        wrong_parts=samples.list_wrong_parts(scoring.masker),
        endings=samples.list_endings(scoring.masker),
    )
    if len(samples.taken) > 1 or is_adaptive:
        result.samples = tuple(sample.verdict.score.score or 0.0 for sample in judged)
    for trait in scoring.list_traits(samples.check):
        trait.complete(result, samples, scoring)
    return result


def _build_case_result(
    case: Case,
    checks: Mapping[str, CheckResult],
    answers: Sequence[Answer],
    captured: Mapping[str, str],
    causes: Sequence[str],
    masker: Masker,
    target: Target | None = None,
) -> CaseResult:
    config = _read_reported(answers, "config", masker)
    models = {masker.text(model) for answer in answers for model in answer.models}
    result = CaseResult(
        case.id,
        checks,
        gather_evidence(case, answers, captured, masker, target),
        causes=tuple(dict.fromkeys(map(masker.text, causes))),
        in_flight=max(answer.in_flight for answer in answers),
        reported_config={key: value for key, value in config.items() if key in CONFIG_KEYS},
        rates=_read_reported(answers, "rates", masker),
        models=tuple(sorted(models)),
    )
    result.add_measurements(answers)
    return result


def _read_reported(answers: Sequence[Answer], key: str, masker: Masker) -> Mapping[str, Scalar]:
    """Returns the first table that the target reported under this key of its metadata."""
    for answer in answers:
        table = answer.metadata.get(key)
        if isinstance(table, Mapping):
            return masker.metadata(scalars(table))
    return {}


def _make_unreadable_result(
    case: Case, checks: Sequence[CheckSpec], error: BaseException, scoring: Scoring
) -> CaseResult:
    reason = scoring.masker.text(describe_failure(_READING, error, scoring.timeout))
    return make_error_result(case.id, tuple(check.key for check in checks), reason)
