"""Runs one check on one answer, and answers its judge's calls from the store where it can."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from digline.core.ambient import AMBIENT, Ambient
from digline.core.base import AssertionBase
from digline.core.catalogue import CHECK_TYPES
from digline.core.digest import callable_name, digest
from digline.core.errors import CallError
from digline.core.fields import read_share
from digline.core.judges import ClaimReply, JudgeReply, coordinate_of, settings_of
from digline.core.loop import Overdue, settled
from digline.core.values import EvaluatorInputs
from digline.core.verdict import Verdict, at_least
from digline.core.wording import described
from digline.run.answers import Answer, Reply
from digline.run.calls import Breaker, Callee, Caller, Outage
from digline.run.case import Case
from digline.run.copies import detached
from digline.run.deadline import blame
from digline.run.pool import Abandoned
from digline.run.results import Bill, Spend
from digline.run.secrets import scrub
from digline.run.target import is_async

T = TypeVar("T")

_READ_ONLY = frozenset(CHECK_TYPES.values()) - {CHECK_TYPES["repeated"]}
_UNPRICED = (
    "--digline-max-usd cannot hold, because the judge `{}` has no known price. "
    "Give it `pricing` in a Python suite, or cap the run with --digline-max-calls."
)


def inputs_of(case: Case, answer: Answer) -> EvaluatorInputs:
    return EvaluatorInputs(
        output=answer.value,
        input=answer.input,
        expected=case.expected,
        context=_context(case, answer),
        cost_usd=answer.cost_usd,
        latency_ms=answer.latency_ms,
        metadata={"case": case.metadata, "response": answer.metadata},
        conversation=answer.conversation,
    )


def _context(case: Case, answer: Answer) -> Sequence[str]:
    """What was retrieved, if the target said; else what the case declares."""
    if (passages := answer.passages) is None:
        return case.context
    return tuple(passage["text"] for passage in passages if isinstance(passage.get("text"), str))


def judge_label(judge: object) -> str:
    """Tells one judge from another, as far as that can be seen from outside."""
    coordinate = coordinate_of(judge)
    if coordinate is None:
        model = judge.keywords.get("model") if isinstance(judge, partial) else getattr(judge, "model", None)
        return f"{callable_name(judge)}({model})" if isinstance(model, str) else callable_name(judge)
    settings = settings_of(judge)
    return f"{coordinate} #{digest(settings)[:8]}" if settings else coordinate


@dataclass(slots=True)
class CaseScope:
    """What the checks of one case share."""

    caller: Caller
    breakers: dict[str, Breaker]
    stored: dict[tuple[int, str], list[Reply]]
    """By sample and question. Each is taken once, so that `Repeated` gets every vote."""
    causes: list[str]
    needs_cost: bool


@dataclass(slots=True)
class _Metered(Ambient):
    scope: CaseScope
    answer: Answer
    check_key: str

    def settle(self, value: Any) -> Any:
        try:
            return settled(value, self.scope.caller.timeout)
        except Overdue as error:
            raise CallError(blame("the check", error, self.scope.caller.timeout)) from None

    def spread(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        return self.scope.caller.pool.spread(jobs)

    def consult(self, judge: Callable[[str], Any], prompt: str) -> Any:
        label = judge_label(judge)
        question = digest([self.check_key, label, prompt])
        try:
            stored = self.scope.stored[self.answer.sample, question].pop(0)
        except LookupError:
            return self._ask(judge, label, prompt, question)
        self.scope.caller.books.charge(Spend(judges=Bill(reused=1)))
        return stored.scored or stored.claims

    def _ask(self, judge: Callable[[str], Any], label: str, prompt: str, question: str) -> Any:
        breaker = self.scope.breakers.setdefault(label, Breaker())
        callee = Callee("the judge", breaker, is_judge=True, blocking=not is_async(judge))
        try:
            _connect(judge, breaker)
            reply = self.scope.caller.call(callee, partial(judge, prompt)).value
            if self.scope.needs_cost and coordinate_of(judge) and getattr(reply, "cost_usd", None) is None:
                breaker.cause = _UNPRICED.format(coordinate_of(judge))
                raise Outage(breaker.cause)
        except Outage as outage:
            self.scope.causes.append(outage.cause)
            raise
        kept = Reply(self.answer.case, self.answer.sample, question, provider=bool(coordinate_of(judge)))
        if isinstance(reply, JudgeReply):
            kept = replace(kept, scored=replace(reply, reason=scrub(reply.reason)))
        elif isinstance(reply, ClaimReply) and reply.total:
            kept = replace(kept, claims=replace(reply, reason=scrub(reply.reason)))
        if kept.scored or kept.claims:
            self.scope.caller.books.keep_reply(kept)
        return reply


def _connect(judge: Any, breaker: Breaker) -> None:
    """A provider judge with no key or SDK fails here, so that no call is counted that was never made."""
    if coordinate_of(judge) and hasattr(judge, "connect") and breaker.cause is None:
        try:
            judge.connect()
        except CallError as error:
            breaker.cause = str(error)


def judge_answer(
    scope: CaseScope, key: str, check: AssertionBase, answer: Answer, inputs: EvaluatorInputs
) -> Verdict:
    """Always a verdict: whatever a check does wrong stays in its own row."""
    if answer.error is not None:
        return check._error(answer.error)
    if type(check) in _READ_ONLY and check.KIND != "judged":
        return check(inputs)  # These never raise, and reach for nothing outside.
    token = AMBIENT.set(_Metered(scope, answer, key))
    try:
        verdict = check(inputs if type(check) in _READ_ONLY else _own_copy(inputs))
        if not isinstance(verdict, Verdict):
            verdict = AMBIENT.get().settle(verdict)
    except (KeyboardInterrupt, Abandoned):
        raise
    except BaseException as error:
        return check._error(blame("the check", error, scope.caller.timeout))
    finally:
        AMBIENT.reset(token)
    if not isinstance(verdict, Verdict):
        return check._error(
            f"the check returned {described(verdict)}; return `self._graded(...)` or `_binary`"
        )
    if verdict.passed and not at_least(verdict.threshold, read_share(check.threshold)):
        return check._error(
            "the check passed against a lower limit than its `threshold`; use `self._graded(...)`"
        )
    return verdict


def _own_copy(inputs: EvaluatorInputs) -> EvaluatorInputs:
    """A custom check that changed its inputs would change the other rows' verdicts."""
    output, expected, metadata = detached((inputs.output, inputs.expected, inputs.metadata))
    return replace(inputs, output=output, expected=expected, metadata=metadata)
