"""Runs checks on an answer. Suites, `digline_expect` and `digline audit` all come through `score`.

`score` always gives one verdict for each check: whatever a check does wrong stays in its own verdict. A judge
that a check asks is held to the spend limits and the timeout, and is answered from an earlier run or the
baseline where it can be. Nothing here knows a kind of check. What one needs beyond being called is a `Trait`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from digline._util.files import is_users_class
from digline.calls.deadline import DeadlineExceeded, call_with_deadline, wait_for
from digline.calls.endpoint import bind_attempt, describe_judge
from digline.calls.errors import SystemicError
from digline.calls.policy import CallScope, CircuitBreaker, call
from digline.calls.pool import CaseCancelled, Pool
from digline.checks.context import CHECK_CONTEXT, CheckContext
from digline.checks.expected import is_structure
from digline.checks.parsing import parse_inputs
from digline.core.base import AssertionBase, CannotJudge, is_built_in
from digline.core.calls import CallError
from digline.core.data import dump_expected
from digline.core.digest import digest
from digline.core.fields import read_share
from digline.core.files import File, list_attachments, list_files, show_texts
from digline.core.judges import JudgePrompt, JudgeReply, Role, coordinate_of, judge_label
from digline.core.values import EvaluatorInputs, Turn
from digline.core.verdict import Verdict, at_least, status_of
from digline.core.wording import describe
from digline.engine.coordinator import Recorder
from digline.engine.debugging import describe_failure, keep_for_post_mortem
from digline.engine.judged import JudgeLog
from digline.gate.spec import CheckSpec
from digline.run.case import Case, copy_containers, list_recorded
from digline.run.masking import Masker
from digline.run.results import Answer, CallStats, CheckResult, JudgeRecord, Spend

T = TypeVar("T")

_UNPRICED = (
    "--digline-max-usd cannot hold, because the {} `{}` has no known price. "
    "Give it `pricing` in a Python suite, or cap the run with --digline-max-calls."
)


class Sample(NamedTuple):
    """An answer, with one check's verdict on it."""

    answer: Answer
    verdict: Verdict


@dataclass(slots=True)
class CheckSamples:
    """One check's samples on one case, in the order in which they were asked."""

    case: Case
    check: CheckSpec
    taken: list[Sample] = field(default_factory=list)

    @property
    def judged(self) -> list[Sample]:
        return [sample for sample in self.taken if sample.verdict.status != "error"]

    @property
    def shown(self) -> Sample:
        """The sample that explains the result best: the lowest, or the first if none was judged."""
        return min(self.judged, key=lambda sample: sample.verdict.score.score or 0.0, default=self.taken[0])

    def list_wrong_parts(self, masker: Masker) -> tuple[tuple[str, ...], ...]:
        """Returns what `CheckResult.wrong_parts` holds of these samples."""
        verdicts = [sample.verdict for sample in self.judged]
        if not any(verdict.has_faults_by_part for verdict in verdicts):
            return ()
        return tuple(masker.parts(verdict.wrong_parts or ()) for verdict in verdicts)

    def list_endings(self, masker: Masker) -> tuple[tuple[str, ...], ...]:
        """Returns what `CheckResult.endings` holds of these samples."""
        judged = self.judged
        if not any(answer.endings for answer, _ in judged):
            return ()
        return tuple(tuple(map(masker.text, answer.endings)) for answer, _ in judged)


class Trait:
    """What some kind of check needs of the engine. Each hook does nothing unless it is overridden.

    `traits.py` lists them. A check may have several, or none.
    """

    def applies(self, check: CheckSpec) -> bool:
        raise NotImplementedError

    def prepare(
        self, case: Case, check: CheckSpec, answer: Answer, inputs: EvaluatorInputs
    ) -> EvaluatorInputs:
        """Returns what the check is to be given. May raise `CannotJudge`."""
        return inputs

    def review(self, case: Case, check: CheckSpec, answer: Answer, verdict: Verdict) -> Verdict:
        """Returns the verdict that counts, given the check's own."""
        return verdict

    def complete(self, result: CheckResult, samples: CheckSamples, scoring: "Scoring") -> None:
        """Adds to the result what reports or the gate need of this kind. Any text must be masked."""


@dataclass(frozen=True, slots=True)
class Scoring:
    """What holds for the checks on all the answers of a suite."""

    masker: Masker
    traits: Sequence[Trait]
    timeout: float
    needs_cost: bool
    """There is a cap in dollars, so a judge with no price may not be asked."""
    parses_json: bool = False
    retries: int | None = None
    """What the suite asks for, if anything."""
    breakers: dict[str, CircuitBreaker] = field(default_factory=dict)
    """By role and judge."""
    _traits_by_check: dict[CheckSpec, list[Trait]] = field(default_factory=dict, init=False)

    def list_traits(self, check: CheckSpec) -> list[Trait]:
        traits = self._traits_by_check.get(check)
        if traits is None:
            traits = [trait for trait in self.traits if trait.applies(check)]
            self._traits_by_check[check] = traits
        return traits


class CaseCalls:
    """What the paid calls of one case share."""

    def __init__(
        self,
        pool: Pool,
        recorder: Recorder,
        stored_replies: Sequence[JudgeRecord] = (),
        is_wanted: Callable[[], bool] = lambda: True,
        logs: Mapping[str, JudgeLog] | None = None,
    ) -> None:
        self.logs = logs or {}
        """By check key."""
        self.pool = pool
        self.recorder = recorder
        self.scope = CallScope(pool, recorder, describe_failure, is_wanted)
        self.causes: list[str] = []
        """In full, the systemic failures that the case has met."""
        self._stored_replies: dict[tuple[int, str], list[JudgeRecord]] = {}
        for record in stored_replies:
            self._stored_replies.setdefault((record.sample, record.question), []).append(record)

    def take_stored_reply(self, sample: int, question: str) -> JudgeRecord | None:
        """Gives each stored reply only once, so that `Repeated` gets every vote."""
        try:
            return self._stored_replies[sample, question].pop(0)
        except LookupError:
            return None


def score(
    case: Case, answer: Answer, checks: Sequence[CheckSpec], scoring: Scoring, calls: CaseCalls
) -> list[Verdict]:
    """Returns each check's verdict on the answer, in the order of the checks."""
    if answer.error is not None:
        return [get_implementation(check)._error(answer.error) for check in checks]
    inputs = build_inputs(case, answer)
    jobs = [_CheckRun(case, answer, inputs, check, scoring, calls).find_verdict for check in checks]
    # Threads pay only where several checks wait for a judge.
    if sum(map(may_wait, checks)) > 1:
        return calls.pool.run_all(jobs)
    return [job() for job in jobs]


def may_wait(check: CheckSpec) -> bool:
    return check.kind in ("judged", "wrapper") or check.repeats > 1


def get_implementation(check: CheckSpec) -> AssertionBase:
    assert check.implementation is not None, "only a check that was read from a file has none"
    return check.implementation


def build_inputs(case: Case, answer: Answer) -> EvaluatorInputs:
    """Returns an answer and its case as a check is given them."""
    context = case.context
    passages = answer.activity.all_passages
    if passages is not None:
        context = tuple(passage["text"] for passage in passages if isinstance(passage.get("text"), str))
    # With a text answer, `expected` stays the object that the case declares, for a custom check to read.
    expected = case.expected
    if is_structure(answer.output):
        expected = dump_expected(expected, answer.output)
    return EvaluatorInputs(
        output=answer.output,
        input=show_texts(answer.input, list_files(case.vars)),
        expected=expected,
        context=context,
        cost_usd=answer.cost_usd,
        latency_ms=answer.latency_ms,
        first_token_ms=answer.first_token_ms,
        metadata={"case": case.metadata, "response": dict(answer.metadata)},
        conversation=answer.conversation,
        recorded=len(list_recorded(case)),
        state=answer.state,
        turns=answer.turns,
    )


def select_inputs(
    check: AssertionBase, inputs: EvaluatorInputs, scoring: Scoring
) -> EvaluatorInputs | Verdict:
    """Returns the form of the answer that this check reads, or its verdict if there is none."""
    if not scoring.parses_json:
        return inputs
    # Copied first, since a later copy would share a `JsonList`.
    return parse_inputs(check, _copy_inputs(inputs))


def _copy_inputs(inputs: EvaluatorInputs) -> EvaluatorInputs:
    output, expected, metadata = copy_containers((inputs.output, inputs.expected, inputs.metadata))
    turns = tuple(Turn(*copy_containers((turn.metadata, turn.state))) for turn in inputs.turns)
    state = copy_containers(inputs.state)
    return replace(inputs, output=output, expected=expected, metadata=metadata, state=state, turns=turns)


@dataclass(slots=True)
class _CheckRun(CheckContext):
    """One check on one answer. While the check runs, this is the context through which it calls out."""

    case: Case
    answer: Answer
    inputs: EvaluatorInputs
    check: CheckSpec
    scoring: Scoring
    calls: CaseCalls

    def find_verdict(self) -> Verdict:
        inputs = self.inputs
        implementation = get_implementation(self.check)
        traits = self.scoring.list_traits(self.check)
        try:
            for trait in traits:
                inputs = trait.prepare(self.case, self.check, self.answer, inputs)
        except CannotJudge as gap:
            return implementation._error(str(gap))

        verdict = self.run_inner(implementation, inputs)
        for trait in traits:
            verdict = trait.review(self.case, self.check, self.answer, verdict)
        if self.answer.out_of_turns and verdict.status != "error":
            return _fail_unfinished(verdict)
        return verdict

    @property
    def parses_json(self) -> bool:
        return self.scoring.parses_json

    def run_inner(self, check: AssertionBase, inputs: EvaluatorInputs) -> Verdict:
        selected = select_inputs(check, inputs, self.scoring)
        return selected if isinstance(selected, Verdict) else self._call_check(check, selected)

    def _call_check(self, check: AssertionBase, inputs: EvaluatorInputs) -> Verdict:
        timeout = self.scoring.timeout
        is_users = not is_built_in(check)
        token = CHECK_CONTEXT.set(self)
        try:
            # The user's code, which a wrapper may hold too, could change the inputs of other checks.
            if is_users or check.KIND == "wrapper":
                inputs = _copy_inputs(inputs)
            verdict = call_with_deadline(timeout, partial(check, inputs), blocking=is_users)
        except (KeyboardInterrupt, CaseCancelled):
            raise
        except BaseException as error:
            return check._error(describe_failure("the check", error, timeout))
        finally:
            CHECK_CONTEXT.reset(token)
        if not isinstance(verdict, Verdict):
            fix = "return `self._graded(...)` or `_binary`"
            return check._error(f"the check returned {describe(verdict)}; {fix}")
        if verdict.passed and not at_least(verdict.threshold, read_share(check.threshold)):
            return check._error(
                "the check passed against a lower limit than its `threshold`; use `self._graded(...)`"
            )
        return verdict

    def wait_for(self, value: Any) -> Any:
        try:
            return wait_for(value, self.scoring.timeout)
        except DeadlineExceeded as error:
            raise CallError(describe_failure("the check", error, self.scoring.timeout)) from None

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return self.calls.pool.run_all(jobs)

    def mask(self, text: str) -> str:
        return self.scoring.masker.whole_text(text)

    def note_exception(self, error: Exception) -> None:
        keep_for_post_mortem(error)

    def ask_judge(
        self, judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], Any], role: Role = "judge"
    ) -> Any:
        files: Sequence[File] = ()
        reply_type: type = JudgeReply
        if isinstance(prompt, JudgePrompt):
            files = list_attachments(self.case.vars)
            prompt = prompt.with_files(files)
            reply_type = prompt.reply_format.reply_type
        record = self._start_record(judge, prompt, files, role)
        stored = self.calls.take_stored_reply(record.sample, record.question)

        request = key = reply = None
        if log := self.calls.logs.get(self.check.key):
            sent = self.scoring.masker.request(prompt)
            request = log.identify(judge, [self.check.key, judge_label(judge), sent, files])
        if log and request:
            # Taken even beside a stored reply, which may be this very one.
            key, reply = log.take_reply(request, reply_type)
        if stored:
            key, reply = None, stored.read_reply(reply_type)

        is_reused = reply is not None
        if not is_reused:
            # A reply that `read` rejects is not recorded, so the next run asks again.
            reply = read(call_judge(judge, prompt, role, self.scoring, self.calls))
        else:
            self.calls.recorder.add_spend(Spend(judges=CallStats(reused=1)))
        if not stored:
            record.set_reply(reply, self.scoring.masker.data)
            self.calls.recorder.add_reply(record)
        if log and request:
            log.add(record.sample, key or log.make_key(request, is_stored=is_reused), reply)
        return reply

    def _start_record(self, judge: object, prompt: object, files: Sequence[File], role: Role) -> JudgeRecord:
        """Returns what a run's file keeps of this request, as yet without the reply."""
        asked = [self.check.key, judge_label(judge), prompt]
        if files:
            asked.append(files)
        is_reusable = bool(coordinate_of(judge))
        # An embedder does not vary from call to call, so a function's replies hold while its code does.
        # So do those of the user's subclass of a provider's judge.
        is_subclass = is_reusable and is_users_class(type(judge))
        if self.check.code and (is_subclass or (role == "embedder" and self.check.has_whole_code)):
            asked.append(self.check.code)
            is_reusable = self.check.has_whole_code
        return JudgeRecord(self.answer.case, self.answer.sample, digest(asked), provider=is_reusable)


def _fail_unfinished(verdict: Verdict) -> Verdict:
    """Returns a verdict on a conversation that never ended. The check has not seen what was still to come."""
    metadata = {key: value for key, value in verdict.score.metadata.items() if key != "scores"}
    return replace(
        verdict,
        score=replace(verdict.score, score=0.0, metadata=metadata),
        status=status_of(0.0, verdict.threshold),
        reason=f"the simulated user was not done after `max_turns`. Until then: {verdict.reason}",
    )


def call_judge(
    judge: Callable[[Any], Any], prompt: object, role: Role, scoring: Scoring, calls: CaseCalls
) -> Any:
    """Masks a prompt, sends it under the call policy, and returns the reply. Raises `CallError`."""
    prompt = scoring.masker.request(prompt)
    breaker = scoring.breakers.setdefault(f"{role} {judge_label(judge)}", CircuitBreaker())
    endpoint = describe_judge(judge, role, scoring.timeout, scoring.retries)
    coordinate = coordinate_of(judge)
    try:
        if coordinate:
            _connect(judge, breaker)
        reply = call(endpoint, bind_attempt(judge, prompt), calls.scope, breaker).value
        if scoring.needs_cost and coordinate and getattr(reply, "cost_usd", None) is None:
            breaker.cause = _UNPRICED.format(role, coordinate)
            raise SystemicError(breaker.cause)
    except SystemicError as error:
        calls.causes.append(error.cause)
        raise
    return reply


def _connect(judge: Any, breaker: CircuitBreaker) -> None:
    """Opens the breaker of a provider judge with no key or SDK, so that no unmade call is counted."""
    if hasattr(judge, "connect") and breaker.cause is None:
        try:
            judge.connect()
        except CallError as error:
            breaker.cause = str(error)
