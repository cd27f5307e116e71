"""Puts an `autoevals` scorer under a baseline. The package itself is never imported."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from digline.core.ambient import AMBIENT
from digline.core.checks.built_in import BuiltInCheck, CannotJudge
from digline.core.code_digest import code_digest
from digline.core.errors import Problem, Refusal, explain
from digline.core.fields import Share, Threshold, conform, only
from digline.core.values import TEXT_ONLY, EvaluatorInputs
from digline.core.verdict import Verdict

Scorer = Annotated[
    Callable[..., Any],
    only("a scorer object, such as `ExactMatch()`", lambda v: callable(v) and not isinstance(v, type)),
]
# How a scorer reaches its model differs between machines, and does not change what it measures.
_CONNECTION = ("client", "api_key", "base_url")


def _name_of(scorer: Any) -> str:
    own = scorer._name() if hasattr(scorer, "_name") else getattr(scorer, "__name__", None)
    return own if isinstance(own, str) and own else type(scorer).__name__


def _settings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _settings(each) for key, each in value.items() if key not in _CONNECTION}
    if hasattr(value, "eval_async") and not isinstance(value, type):
        public = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        preset = value._partial_args() if hasattr(value, "_partial_args") else {}
        return [type(value).__name__, _settings({**public, **preset})]
    return code_digest(value) if inspect.isfunction(value) else value


def _extras(scorer: Callable[..., Any], inputs: EvaluatorInputs) -> dict[str, Any]:
    """The input and the context, where there are any and the scorer takes them."""
    taken = inspect.signature(scorer).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    known = {"input": inputs.input, "context": list(inputs.context) or None}
    return {key: value for key, value in known.items() if value is not None and (takes_any or key in taken)}


@dataclass(frozen=True, slots=True)
class FromAutoevals(BuiltInCheck):
    """The score that an `autoevals` scorer gives."""

    TYPE = "from_autoevals"
    KIND = "judged"
    accepts = TEXT_ONLY

    scorer: Scorer
    threshold: Threshold
    tolerance: Share
    name: str = ""
    """Left empty, it becomes the scorer's."""

    def __post_init__(self) -> None:
        conform(self)
        object.__setattr__(self, "name", self.name or _name_of(self.scorer))
        if type(self.scorer).__name__ == "ValidJSON" and getattr(self.scorer, "schema", None) is not None:
            message = "`ValidJSON` ignores the `schema` that it is built with. Use the `JsonSchema` check."
            raise Refusal(Problem(message, "scorer"), subject="FromAutoevals")

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"scorer": _settings(self.scorer)}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        result = self._result(inputs)
        metadata = dict(getattr(result, "metadata", None) or {})
        verdict = self._graded(result.score, str(metadata.get("rationale") or "the scorer's score"), metadata)
        if self.name != _name_of(self.scorer):
            return verdict
        score = dataclasses.replace(verdict.score, name=getattr(result, "name", None) or self.name)
        return dataclasses.replace(verdict, score=score)

    def _result(self, inputs: EvaluatorInputs) -> Any:
        try:
            pending = self.scorer(inputs.output, inputs.expected, **_extras(self.scorer, inputs))
            result = AMBIENT.get().settle(pending)
        except Exception as error:
            raise CannotJudge(f"the scorer failed: {explain(error)}") from error
        if not hasattr(result, "score"):
            raise CannotJudge(f"the scorer must return a `Score`, not `{type(result).__name__}`")
        if failure := getattr(result, "error", None):
            raise CannotJudge(f"the scorer failed: {failure}")
        if result.score is None:
            raise CannotJudge("the scorer skipped this case, and gave no score")
        return result
