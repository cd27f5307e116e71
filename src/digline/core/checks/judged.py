"""Checks that have a judge, usually an LLM, grade the answer, and `Repeated`, which asks it several times."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Annotated, Any, TypeVar

from digline.core.base import AssertionBase, BuiltInCheck, CannotJudge, declaration_problems, expected_of
from digline.core.calls import CHECK_CONTEXT, explain
from digline.core.errors import Problem, Refusal, refuse_any
from digline.core.fields import Share, Text, Threshold, read_share, validate_fields, whole_number
from digline.core.judges import (
    ClaimJudge,
    ClaimReply,
    Judge,
    JudgeReply,
    Rubric,
    build_claims_prompt,
    build_rubric_prompt,
)
from digline.core.values import ALL_KINDS, TEXT_ONLY, EvaluatorInputs, OutputKind
from digline.core.verdict import Verdict, find_agreement_problems, reduce_samples

JudgeReplyT = TypeVar("JudgeReplyT", JudgeReply, ClaimReply)


@dataclass(frozen=True, slots=True)
class LlmRubric(BuiltInCheck):
    """A judge scores the answer against a criterion written in words."""

    TYPE = "llm_rubric"
    KIND = "judged"
    accepts = ALL_KINDS

    rubric: Rubric
    judge: Judge
    threshold: Threshold
    tolerance: Share
    name: Text = TYPE
    _: KW_ONLY
    reference: bool = False
    """Show the judge the case's `expected` as a reference answer."""

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        if self.reference:
            expected_of(inputs)  # Raises if there is none, before a call is paid for.
        prompt = build_rubric_prompt(self.rubric, inputs, reference=self.reference)
        reply = _ask_judge(self.judge, prompt, JudgeReply)
        return self._graded(reply.score, reply.reason)


@dataclass(frozen=True, slots=True)
class Faithfulness(BuiltInCheck):
    """The share of the answer's claims that the context supports, as a judge counts them."""

    TYPE = "faithfulness"
    KIND = "judged"
    accepts = TEXT_ONLY

    judge: ClaimJudge
    threshold: Threshold
    tolerance: Share
    name: Text = TYPE

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        if not any(passage.strip() for passage in inputs.context):
            if "context" in inputs.metadata.get("response", ()):
                raise CannotJudge(
                    "the target retrieved no text, so there is nothing to hold the answer against"
                )
            raise CannotJudge(
                "there is no context to hold the answer against. Give the case a `context`, or report "
                "the text that was retrieved with `Response(context=...)` or `context_path`."
            )
        reply = _ask_judge(self.judge, build_claims_prompt(inputs), ClaimReply)
        counts = {"claims_total": reply.total, "claims_supported": reply.supported}
        if not reply.total:
            return self._error(f"the judge found no claim to check: {reply.reason}", counts)
        reason = f"{reply.supported} of {reply.total} claims supported: {reply.reason}"
        return self._graded(reply.supported / reply.total, reason, counts)


def _ask_judge(judge: Callable[[str], Any], prompt: str, wanted: type[JudgeReplyT]) -> JudgeReplyT:
    """Returns the judge's reply. Raises `CannotJudge` if the call fails or the reply is not a `wanted`."""
    try:
        reply = CHECK_CONTEXT.get().ask_judge(judge, prompt)
    except Exception as error:
        cause = explain(error)
        raise CannotJudge(cause if cause.startswith("the judge") else f"the judge failed: {cause}") from error
    if not isinstance(reply, wanted):
        raise CannotJudge(f"the judge must return a `{wanted.__name__}`, not `{type(reply).__name__}`")
    return reply


@dataclass(frozen=True, slots=True)
class Repeated(BuiltInCheck):
    """Runs another check several times on the same answer, and takes the mean."""

    TYPE = "repeated"
    KIND = "wrapper"

    inner: AssertionBase
    samples: Annotated[int, whole_number(2)]
    min_agreement: Threshold
    name: str = field(init=False, repr=False)
    threshold: float = field(init=False, repr=False)
    tolerance: float = field(init=False, repr=False)
    accepts: frozenset[OutputKind] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        validate_fields(self)
        inner = self.inner
        if inner.KIND == "aggregate":
            message = "`inner` is an aggregate, which gives the same score each time. Wrap a per-case check."
            raise Refusal(Problem(message, "inner"), subject="Repeated")
        refuse_any(declaration_problems(inner), type(inner).__name__)
        refuse_any(find_agreement_problems(self.samples, float(self.min_agreement)), "Repeated")
        object.__setattr__(self, "name", inner.name)
        object.__setattr__(self, "threshold", read_share(inner.threshold))
        object.__setattr__(self, "tolerance", read_share(inner.tolerance))
        object.__setattr__(self, "accepts", frozenset(inner.accepts))

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        verdicts = CHECK_CONTEXT.get().run_all([partial(self._run_once, inputs)] * self.samples)
        return reduce_samples(verdicts, float(self.min_agreement), worst=unwrap(self).KIND == "budget")

    def _run_once(self, inputs: EvaluatorInputs) -> Verdict:
        try:
            verdict = CHECK_CONTEXT.get().wait_for(self.inner(inputs))
        except Exception as error:
            return self._error(f"the check raised {explain(error)}")
        if not isinstance(verdict, Verdict):
            return self._error(f"the check must return a `Verdict`, not `{type(verdict).__name__}`")
        return verdict


def unwrap(check: AssertionBase) -> AssertionBase:
    """Returns the check inside any number of `Repeated` wrappers, or the check itself if it has none."""
    while isinstance(check, Repeated):
        check = check.inner
    return check
