"""Checks that have a judge, usually an LLM, grade or compare answers, and `Repeated`, which asks again."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from digline.core.base import (
    AssertionBase,
    BuiltInCheck,
    CannotJudge,
    declaration_problems,
    expected_of,
    reads_approved,
)
from digline.core.calls import CHECK_CONTEXT, Role, SpendLimitReached, explain
from digline.core.digest import ADDED
from digline.core.errors import Problem, Refusal, refuse_any
from digline.core.fields import (
    FieldType,
    Mismatch,
    Share,
    Text,
    Threshold,
    is_number,
    read_share,
    validate_fields,
    whole_number,
)
from digline.core.judges import (
    UNIT_SCALE,
    ClaimJudge,
    ClaimReply,
    Judge,
    JudgePrompt,
    JudgeReply,
    PairJudge,
    Rubric,
    Scale,
    build_claims_prompt,
    build_pair_prompt,
    build_rubric_prompt,
    to_unit_score,
)
from digline.core.values import ALL_KINDS, TEXT_ONLY, EvaluatorInputs, OutputKind, output_kind
from digline.core.verdict import (
    PAIRS_FLIPPED,
    PAIRS_JUDGED,
    Verdict,
    at_least,
    find_agreement_problems,
    reduce_samples,
)
from digline.core.wording import shorten

T = TypeVar("T")

TIE = 0.5
"""The `Pairwise` score of an answer that is neither better nor worse than the approved one."""

_SET_NO_CLAIMS = 'To score a refusal, set `no_claims` to "pass" or "fail".'


# "1 to 5", "0-100", "between 1 and 10", "1 (rude) to 5", "out of 10" and "a 5-point scale".
_RANGE = re.compile(
    r"(?:(?<![\w.,:/$€£-])(?P<low>[01])(?: ?\([^()]{1,60}\))? ?(?:to|through|and|[-–—]|\.\.) ?|\bout of )"
    r"(?P<high>[2-9]|[1-9]\d|100)(?![\w%]|[.,:/-]\d)|\b(?P<points>[3-9]|10)[- ]point scale",
    re.IGNORECASE,
)
# "1 to 3 sentences" is no scale, so a range counts only when no noun follows it.
_NO_NOUN_FOLLOWS = re.compile(
    r"[ \t]*(?:$|[^\w \t]|(?:scale|stars|points|rating|score|where|with|for|on|in|by|based|according|"
    r"depending|how|if|and|as|using|the)\b)",
    re.IGNORECASE,
)


def _find_named_range(rubric: str) -> tuple[int, int] | None:
    for found in _RANGE.finditer(rubric):
        if found["points"]:
            return 1, int(found["points"])
        if _NO_NOUN_FOLLOWS.match(rubric, found.end()):
            return int(found["low"] or 0), int(found["high"])
    return None


def _read_scale(value: object) -> Scale:
    if not isinstance(value, list | tuple):
        raise Mismatch
    if len(value) != 2 or not all(map(is_number, value)) or value[0] == value[1]:
        raise Mismatch(f"`{shorten(repr(list(value)))}`")
    return value[0], value[1]


_SCALE = FieldType(
    "two different numbers, the worst score and the best, such as `[1, 5]`",
    _read_scale,
    {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2, "uniqueItems": True},
)


@dataclass(frozen=True, slots=True)
class LlmRubric(BuiltInCheck):
    """A judge scores the answer against a criterion written in words."""

    TYPE = "llm_rubric"
    KIND = "judged"
    SHOWS_INPUT = True
    accepts = ALL_KINDS

    rubric: Rubric
    judge: Judge
    threshold: Threshold
    tolerance: Share
    name: Text = TYPE
    _: KW_ONLY
    reference: bool = False
    """Show the judge the case's `expected` as a reference answer."""
    scale: Annotated[Sequence[float], _SCALE] | None = field(default=None, metadata=ADDED)
    """The worst and the best score of a rubric that has its own range, such as `[1, 5]`."""

    @property
    def _scale(self) -> Scale:
        return (self.scale[0], self.scale[1]) if self.scale else UNIT_SCALE

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        # `[0, 1]` only confirms the default, so writing it costs no promotion.
        return {key: each for key, each in parameters.items() if (key, each) != ("scale", UNIT_SCALE)}

    def _list_warnings(self) -> list[str]:
        named = _find_named_range(self.rubric)
        if self.scale is not None or named is None:
            return []
        low, high = named
        return [
            f"Warning: the rubric of `{self.name}` names the range {low} to {high}, but a reply of 1 counts "
            f"as the best score. Add `scale = [{low}, {high}]`, or `scale = [0, 1]` if that is no range of "
            "scores."
        ]

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        if self.reference:
            expected_of(inputs)  # Raises if there is none, before a call is paid for.
        prompt = build_rubric_prompt(self.rubric, inputs, reference=self.reference, scale=self._scale)
        reply = ask_judge(self.judge, prompt, self._rescale)
        return self._graded(reply.score, reply.reason)

    def _rescale(self, reply: JudgeReply) -> JudgeReply:
        worst, best = scale = self._scale
        given = "" if scale == UNIT_SCALE else f"{reply.score:g} on the scale of {worst:g} to {best:g}: "
        return replace(reply, score=to_unit_score(reply.score, scale), reason=given + reply.reason)


@dataclass(frozen=True, slots=True)
class Faithfulness(BuiltInCheck):
    """The share of the answer's claims that the context supports, as a judge counts them."""

    TYPE = "faithfulness"
    KIND = "judged"
    SHOWS_INPUT = True
    accepts = TEXT_ONLY

    judge: ClaimJudge
    threshold: Threshold
    tolerance: Share
    name: Text = TYPE
    _: KW_ONLY
    no_claims: Literal["error", "pass", "fail"] = field(default="error", metadata=ADDED)
    """The verdict on an answer that claims nothing, such as a refusal."""

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        has_context = any(passage.strip() for passage in inputs.context)
        if not has_context:
            self._require_empty_retrieval(inputs)
        try:
            reply = ask_judge(self.judge, build_claims_prompt(inputs), self._require_claims)
        except _NoClaims as gap:
            return self._error(str(gap), {"claims_total": 0, "claims_supported": 0})
        supported = reply.supported if has_context else 0
        counts = {"claims_total": reply.total, "claims_supported": supported}
        if not reply.total:
            reason = f'the judge found no claim, and `no_claims` is "{self.no_claims}": {reply.reason}'
            return self._binary(self.no_claims == "pass", reason, counts)
        why = reply.reason if has_context else "the target retrieved no text"
        return self._graded(
            supported / reply.total, f"{supported} of {reply.total} claims supported: {why}", counts
        )

    def _require_empty_retrieval(self, inputs: EvaluatorInputs) -> None:
        """With no context, an answer can be judged only by whether it claims anything."""
        if "context" not in inputs.metadata.get("response", ()):
            raise CannotJudge(
                "there is no context to hold the answer against. Give the case a `context`, or report "
                "the text that was retrieved with `Response(context=...)`, `context_path` or, under `trace`, "
                "a retrieval span."
            )
        passages = inputs.metadata["response"]["context"]
        if isinstance(passages, list | tuple) and any(
            isinstance(p, Mapping) and "text" not in p for p in passages
        ):
            raise CannotJudge(
                "the target reported the ids of what it retrieved, but no text to hold the answer against. "
                "Report that with `Response(context=...)` or `context_path`."
            )
        if self.no_claims == "error":
            raise CannotJudge(
                "the target retrieved no text, so there is nothing to hold the answer against. "
                f"{_SET_NO_CLAIMS}"
            )

    def _require_claims(self, reply: ClaimReply) -> ClaimReply:
        if not reply.total and self.no_claims == "error":
            raise _NoClaims(f"the judge found no claim to check. {_SET_NO_CLAIMS} It said: {reply.reason}")
        return reply


class _NoClaims(CannotJudge):
    """The judge counted no claim, and the check does not say what that is worth."""


_AS_FIRST = {"first": "won", "second": "lost", "tie": "tied"}
_AS_SECOND = {"first": "lost", "second": "won", "tie": "tied"}
_PAIR_SCORES = {"lost": 0.0, "tied": TIE, "won": 1.0}


@dataclass(frozen=True, slots=True)
class Pairwise(BuiltInCheck):
    """A judge says, in both orders, whether the answer is worse than the approved one."""

    TYPE = "pairwise"
    READS_APPROVED = True
    KIND = "judged"
    SHOWS_INPUT = True
    accepts = ALL_KINDS

    rubric: Rubric
    judge: PairJudge
    threshold: Threshold = TIE
    tolerance: Share = 0.0
    name: Text = TYPE

    def __post_init__(self) -> None:
        validate_fields(self)
        if not at_least(TIE, float(self.threshold)):
            message = (
                f"`threshold` is {self.threshold:g}, which the approved answer itself would fail: "
                f"a tie scores {TIE}. Lower it, or leave it out."
            )
            raise Refusal(Problem(message, "threshold"), subject="Pairwise")

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        answer, approved = inputs.output, inputs.approved
        if approved is None:
            raise CannotJudge("there is no approved answer to compare with. Give the inputs `approved`.")
        orders = (answer, approved), (approved, answer)
        prompts = [build_pair_prompt(self.rubric, inputs, *order) for order in orders]
        if prompts[0] == prompts[1]:
            return self._graded(TIE, "the same as the approved answer", {PAIRS_JUDGED: 0, PAIRS_FLIPPED: 0})
        jobs = [partial(ask_judge, self.judge, prompt) for prompt in prompts]
        first, second = CHECK_CONTEXT.get().run_all(jobs)
        as_first, as_second = _AS_FIRST[first.winner], _AS_SECOND[second.winner]
        flipped = as_first != as_second
        return self._graded(
            TIE if flipped else _PAIR_SCORES[as_first],
            f"shown first, the answer {as_first}: {first.reason}\n"
            f"shown second, it {as_second}: {second.reason}",
            {PAIRS_JUDGED: 1, PAIRS_FLIPPED: int(flipped)},
        )


def ask_judge(
    judge: Callable[[str], Any], prompt: JudgePrompt[T], convert: Callable[[T], T] = lambda reply: reply
) -> T:
    """Returns the converted reply. Raises `CannotJudge` if the call fails or the reply is of no use."""
    wanted = prompt.reply_format.reply_type

    def read(reply: object) -> T:
        if not isinstance(reply, wanted):
            raise CannotJudge(f"the judge must return a `{wanted.__name__}`, not `{type(reply).__name__}`")
        return convert(reply)

    return ask(judge, prompt, read, "judge")


def ask(judge: Callable[[Any], Any], prompt: object, read: Callable[[Any], T], role: Role) -> T:
    """Calls a judge or an embedder through the running check's context. Raises only `CannotJudge`."""
    try:
        return CHECK_CONTEXT.get().ask_judge(judge, prompt, read, role)
    except CannotJudge:
        raise
    except SpendLimitReached as limit:
        raise CannotJudge(str(limit)) from None
    except Exception as error:
        cause = explain(error)
        raise CannotJudge(
            cause if cause.startswith(f"the {role}") else f"the {role} failed: {cause}"
        ) from error


def lacks_input(check: AssertionBase, inputs: EvaluatorInputs) -> bool:
    """Tells whether the check's judge is shown an answer without what it answers.

    A check sets `SHOWS_INPUT` if its prompt would have the input.
    """
    if not getattr(unwrap(check), "SHOWS_INPUT", False) or inputs.input or inputs.conversation:
        return False
    is_conversation = output_kind(inputs.output) == "conversation"
    return not (is_conversation and any(each.role != "assistant" for each in inputs.output))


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
        if reads_approved(inner):
            kind = type(inner).__name__
            message = f"`inner` is a `{kind}`, which asks its judge twice already. Use it without `Repeated`."
            raise Refusal(Problem(message, "inner"), subject="Repeated")
        refuse_any(declaration_problems(inner), type(inner).__name__)
        refuse_any(find_agreement_problems(self.samples, float(self.min_agreement)), "Repeated")
        object.__setattr__(self, "name", inner.name)
        object.__setattr__(self, "threshold", read_share(inner.threshold))
        object.__setattr__(self, "tolerance", read_share(inner.tolerance))
        object.__setattr__(self, "accepts", frozenset(inner.accepts))

    def _accept(self, output: object) -> Verdict | None:
        return self.inner._accept(output)  # It may read more than `accepts` can say, as `Number` does.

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
