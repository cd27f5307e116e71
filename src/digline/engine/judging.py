"""Runs one check on one answer. A judge's calls are answered from earlier runs where they can be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from digline.calls.deadline import DeadlineExceeded, wait_for
from digline.calls.endpoint import bind_attempt, describe_judge
from digline.calls.errors import SystemicError
from digline.calls.policy import CallScope, CircuitBreaker, call
from digline.calls.pool import CaseCancelled
from digline.core.base import AssertionBase
from digline.core.calls import CHECK_CONTEXT, CallError, CheckContext, Role
from digline.core.checks import CHECK_TYPES
from digline.core.checks.expected import is_structure
from digline.core.checks.parsing import parse_inputs
from digline.core.digest import digest
from digline.core.fields import read_share
from digline.core.judges import ClaimReply, JudgeReply, PairReply, coordinate_of, judge_label
from digline.core.models import dump_expected
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict, at_least
from digline.core.wording import describe
from digline.engine.coordinator import Recorder
from digline.engine.debugging import describe_failure, keep_for_post_mortem
from digline.run.case import Case, copy_containers, list_recorded
from digline.run.results import Answer, CallStats, JudgeRecord, Spend
from digline.run.secrets import scrub

T = TypeVar("T")

# These never change their inputs. `Repeated` may hold a custom check.
_READ_ONLY = frozenset(CHECK_TYPES.values()) - {CHECK_TYPES["repeated"]}
_UNPRICED = (
    "--digline-max-usd cannot hold, because the {} `{}` has no known price. "
    "Give it `pricing` in a Python suite, or cap the run with --digline-max-calls."
)


@dataclass(slots=True)
class CaseScope:
    """What the checks of one case share."""

    caller: CallScope
    recorder: Recorder
    timeout: float
    breakers: dict[str, CircuitBreaker]
    """By judge, for the whole suite."""
    stored: dict[tuple[int, str], list[JudgeRecord]]
    """By sample and prompt. Each is taken once, so that `Repeated` gets every vote."""
    causes: list[str]
    """The systemic failures that the case has met."""
    needs_cost: bool
    parses_json: bool
    codes: Mapping[str, str | None] = field(default_factory=dict)
    """By check: the digest of the user's code behind it."""


def build_inputs(case: Case, answer: Answer) -> EvaluatorInputs:
    context = case.context
    if (passages := answer.activity.all_passages) is not None:
        context = tuple(passage["text"] for passage in passages if isinstance(passage.get("text"), str))
    return EvaluatorInputs(
        output=answer.output,
        input=answer.input,
        # Beside text it stays the object that the case declares, for a custom check to read.
        expected=dump_expected(case.expected, answer.output)
        if is_structure(answer.output)
        else case.expected,
        context=context,
        cost_usd=answer.cost_usd,
        latency_ms=answer.latency_ms,
        first_token_ms=answer.first_token_ms,
        metadata={"case": case.metadata, "response": dict(answer.metadata)},
        conversation=answer.conversation,
        recorded=len(list_recorded(case)),
    )


def run_check(
    scope: CaseScope, key: str, check: AssertionBase, answer: Answer, inputs: EvaluatorInputs
) -> Verdict:
    """Always returns a verdict: whatever a check does wrong stays in its own row."""
    if answer.error is not None:
        return check._error(answer.error)
    if scope.parses_json:
        # Copied first, since `_copy_inputs` would share a `JsonList`.
        if isinstance(parsed := parse_inputs(check, _copy_inputs(inputs)), Verdict):
            return parsed
        inputs = parsed
    if type(check) in _READ_ONLY and check.KIND != "judged":
        return check(inputs)  # These never raise, and call nothing.
    token = CHECK_CONTEXT.set(_RunContext(scope, answer, key))
    try:
        verdict = check(inputs if type(check) in _READ_ONLY else _copy_inputs(inputs))
        if not isinstance(verdict, Verdict):
            verdict = CHECK_CONTEXT.get().wait_for(verdict)
    except (KeyboardInterrupt, CaseCancelled):
        raise
    except BaseException as error:
        return check._error(describe_failure("the check", error, scope.timeout))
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


def _copy_inputs(inputs: EvaluatorInputs) -> EvaluatorInputs:
    # A custom check that changed its inputs would change the other rows' verdicts.
    output, expected, metadata = copy_containers((inputs.output, inputs.expected, inputs.metadata))
    return replace(inputs, output=output, expected=expected, metadata=metadata)


@dataclass(slots=True)
class _RunContext(CheckContext):
    """A check's context during a run: its calls obey the limits and the timeout, and are recorded."""

    scope: CaseScope
    answer: Answer
    check_key: str

    def wait_for(self, value: Any) -> Any:
        try:
            return wait_for(value, self.scope.timeout)
        except DeadlineExceeded as error:
            raise CallError(describe_failure("the check", error, self.scope.timeout)) from None

    def run_all(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return self.scope.caller.pool.run_all(jobs)

    def note_exception(self, error: Exception) -> None:
        keep_for_post_mortem(error)

    def ask_judge(
        self, judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], Any], role: Role = "judge"
    ) -> Any:
        label = judge_label(judge)
        # An embedder does not vary from call to call, so a function's replies hold while its code does.
        code = self.scope.codes.get(self.check_key) if role == "embedder" else None
        question = digest([self.check_key, label, prompt, *filter(None, [code])])
        try:
            stored = self.scope.stored[self.answer.sample, question].pop(0)
        except LookupError:
            # A reply that `read` rejects is not recorded, so the next run asks again.
            reply = read(self._call_judge(judge, label, prompt, role))
            self._record(question, reply, is_reusable=bool(coordinate_of(judge) or code))
            return reply
        self.scope.recorder.add_spend(Spend(judges=CallStats(reused=1)))
        return stored.scored or stored.claims or stored.pair

    def _call_judge(self, judge: Callable[[Any], Any], label: str, prompt: object, role: Role) -> Any:
        caller, breaker = self.scope.caller, self.scope.breakers.setdefault(label, CircuitBreaker())
        endpoint = describe_judge(judge, role, self.scope.timeout)
        try:
            _connect(judge, breaker)
            reply = call(endpoint, bind_attempt(judge, prompt), caller, breaker).value
            if self.scope.needs_cost and coordinate_of(judge) and getattr(reply, "cost_usd", None) is None:
                breaker.cause = _UNPRICED.format(role, coordinate_of(judge))
                raise SystemicError(breaker.cause)
        except SystemicError as error:
            self.scope.causes.append(error.cause)
            raise
        return reply

    def _record(
        self, question: str, reply: JudgeReply | ClaimReply | PairReply, *, is_reusable: bool
    ) -> None:
        record = JudgeRecord(self.answer.case, self.answer.sample, question, provider=is_reusable)
        if isinstance(reply, JudgeReply):
            record.scored = replace(reply, reason=scrub(reply.reason))
        elif isinstance(reply, PairReply):
            record.pair = replace(reply, reason=scrub(reply.reason))
        else:
            record.claims = replace(reply, reason=scrub(reply.reason))
        self.scope.recorder.add_reply(record)


def _connect(judge: Any, breaker: CircuitBreaker) -> None:
    """Opens the breaker of a provider judge with no key or SDK, so that no unmade call is counted."""
    if coordinate_of(judge) and hasattr(judge, "connect") and breaker.cause is None:
        try:
            judge.connect()
        except CallError as error:
            breaker.cause = str(error)
