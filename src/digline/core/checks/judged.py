"""Checks that have a judge, usually an LLM, grade the answer."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, TypeVar

from digline.core.ambient import AMBIENT
from digline.core.checks.built_in import BuiltInCheck, CannotJudge, expected_of
from digline.core.errors import explain
from digline.core.fields import Share, Text, Threshold, only
from digline.core.judge_prompts import claims_prompt, rubric_prompt
from digline.core.judges import ClaimJudge, ClaimReply, Judge, JudgeReply
from digline.core.values import ALL_KINDS, TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict

JudgeReplyT = TypeVar("JudgeReplyT", JudgeReply, ClaimReply)
Rubric = Annotated[
    str,
    only(
        "text that says what to grade", lambda v: isinstance(v, str) and v.strip(), type="string", minLength=1
    ),
]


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
        reply = _ask_judge(
            self.judge, rubric_prompt(self.rubric, inputs, reference=self.reference), JudgeReply
        )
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
        reply = _ask_judge(self.judge, claims_prompt(inputs), ClaimReply)
        counts = {"claims_total": reply.total, "claims_supported": reply.supported}
        if not reply.total:
            return self._error(f"the judge found no claim to check: {reply.reason}", counts)
        reason = f"{reply.supported} of {reply.total} claims supported: {reply.reason}"
        return self._graded(reply.supported / reply.total, reason, counts)


def _ask_judge(judge: Callable[[str], Any], prompt: str, wanted: type[JudgeReplyT]) -> JudgeReplyT:
    """Returns the judge's reply. Raises `CannotJudge` if the call fails or the reply is not a `wanted`."""
    try:
        reply = AMBIENT.get().consult(judge, prompt)
    except Exception as error:
        cause = explain(error)
        raise CannotJudge(cause if cause.startswith("the judge") else f"the judge failed: {cause}") from error
    if not isinstance(reply, wanted):
        raise CannotJudge(f"the judge must return a `{wanted.__name__}`, not `{type(reply).__name__}`")
    return reply
