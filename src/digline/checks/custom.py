"""Checks made from the user's own code: a function under `@check`, or an `autoevals` scorer.

A function's code, or a scorer's settings, is hashed into the check's identity, so scores from before
an edit are not compared with those after it. The `autoevals` package itself is never imported.
"""

import inspect
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypedDict, Unpack, overload

from digline.checks.context import CHECK_CONTEXT
from digline.checks.function_digest import code_digest
from digline.core.base import Accepts, BuiltInCheck, CannotJudge, takes_keyword
from digline.core.calls import explain
from digline.core.errors import Problem, Refusal, refuse
from digline.core.fields import Share, Text, Threshold, constrain, is_number, set_fields, validate_fields
from digline.core.values import ALL_KINDS, TEXT_ONLY, EvaluatorInputs, OutputKind
from digline.core.verdict import Verdict, to_python_scalar

CheckFunction = Callable[[EvaluatorInputs], Any]
_SCORER = constrain(
    "a scorer object, such as `ExactMatch()`", lambda value: callable(value) and not isinstance(value, type)
)
# How a scorer reaches its model differs between machines, and does not change what it measures.
# Stored identities depend on this very list.
_CONNECTION_KEYS = ("client", "api_key", "base_url")


@dataclass(frozen=True, slots=True)
class FunctionCheck(BuiltInCheck):
    """The check that `@check` makes from a function."""

    TYPE = "function"
    HOLDS_USERS_CODE = True

    function: CheckFunction
    name: Text
    threshold: Threshold
    tolerance: Share
    accepts: Accepts
    _code: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        validate_fields(self)
        try:
            inspect.signature(self.function).bind(None)
        except TypeError:
            message = "the function must take one argument, the `EvaluatorInputs`."
            raise Refusal(Problem(message, "function"), subject=f"Check `{self.name}`") from None
        # Hashed now, before a call can mutate a default argument or a value in the closure.
        set_fields(self, _code=code_digest(self.function))

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"code": self._code}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        value = self._call_function(inputs)
        reason = None
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
            value, reason = value
        value = to_python_scalar(value)
        if isinstance(value, Verdict):
            raise CannotJudge(
                f"`{self.name}` returned a `Verdict`, which has limits of its own. "
                "Return `verdict.passed, verdict.reason`."
            )
        if isinstance(value, bool):
            return self._binary(value, reason or f"`{self.name}` returned {value}")
        if is_number(value):
            return self._graded(value, reason or f"`{self.name}` returned {value:g}")
        returned = f"a `{type(value).__name__}`"
        if value is None or isinstance(value, float):  # NaN or infinity, since it is no number.
            returned = f"{value}"
        raise CannotJudge(
            f"`{self.name}` returned {returned}. Return True or False, a score from 0 to 1, "
            "or a pair of one of those and a reason."
        )

    def _call_function(self, inputs: EvaluatorInputs) -> Any:
        try:
            return CHECK_CONTEXT.get().wait_for(self.function(inputs))
        except Exception as error:
            CHECK_CONTEXT.get().note_exception(error)
            raise CannotJudge(f"`{self.name}` raised {explain(error)}{self._locate_error(error)}") from error

    def _locate_error(self, error: Exception) -> str:
        """Returns " (file, line N)" for the last line that ran in the function's own file, if any did."""
        file = getattr(getattr(self.function, "__code__", None), "co_filename", "")
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename == file:
                place = f" ({PurePath(file).name}, line {line})"
        return place


class _CheckSettings(TypedDict, total=False):
    name: str | None
    threshold: float | str
    tolerance: float | str
    accepts: frozenset[OutputKind]
    at: str
    expected: Any
    on: Literal["state"]
    turn: int


@overload
def check(function: CheckFunction, /, **settings: Unpack[_CheckSettings]) -> FunctionCheck: ...


@overload
def check(**settings: Unpack[_CheckSettings]) -> Callable[[CheckFunction], FunctionCheck]: ...


def check(
    function: CheckFunction | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float | str = 1.0,
    tolerance: float | str = 0.0,
    accepts: frozenset[OutputKind] = ALL_KINDS,
    at: str | None = None,
    expected: Any = None,
    on: Literal["state"] | None = None,
    turn: int | None = None,
) -> FunctionCheck | Callable[[CheckFunction], FunctionCheck]:
    """Make a check of a plain or `async` function that returns a bool, a score, or either with a reason."""

    def make(function: CheckFunction) -> FunctionCheck:
        if not callable(function):
            raise Refusal('`@check` goes on a function. Give its settings by keyword: `@check(name="...")`.')
        check_name = getattr(function, "__name__", "<lambda>") if name is None else name
        if check_name == "<lambda>":
            raise Refusal(Problem('This function has no name. Give one: `check(..., name="...")`.', "name"))
        given = {"at": at, "expected": expected, "on": on, "turn": turn}
        reading = {key: value for key, value in given.items() if value is not None}
        return FunctionCheck(function, check_name, threshold, tolerance, accepts, **reading)

    return make if function is None else make(function)


@dataclass(frozen=True, slots=True)
class FromAutoevals(BuiltInCheck):
    """The score that an `autoevals` scorer gives."""

    TYPE = "from_autoevals"
    HOLDS_USERS_CODE = True
    KIND = "judged"
    accepts = TEXT_ONLY

    scorer: Annotated[Callable[..., Any], _SCORER]
    threshold: Threshold
    tolerance: Share
    name: str = ""
    """Left empty, it becomes the scorer's."""

    def __post_init__(self) -> None:
        validate_fields(self)
        set_fields(self, name=self.name or _get_scorer_name(self.scorer))
        if type(self.scorer).__name__ == "ValidJSON" and getattr(self.scorer, "schema", None) is not None:
            message = "`ValidJSON` ignores the `schema` that it is built with. Use the `JsonSchema` check."
            refuse(self, "scorer", message)

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"scorer": _extract_settings(self.scorer)}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        result = self._call_scorer(inputs)
        metadata = dict(getattr(result, "metadata", None) or {})
        verdict = self._graded(result.score, str(metadata.get("rationale") or "the scorer's score"), metadata)
        if self.name != _get_scorer_name(self.scorer):
            return verdict
        # With no name of its own, the check's score is named as the scorer's result is.
        score = replace(verdict.score, name=getattr(result, "name", None) or self.name)
        return replace(verdict, score=score)

    def _call_scorer(self, inputs: EvaluatorInputs) -> Any:
        optional: dict[str, Any] = {}
        try:
            if inputs.input is not None and takes_keyword(self.scorer, "input"):
                optional["input"] = inputs.input
            if inputs.context and takes_keyword(self.scorer, "context"):
                optional["context"] = list(inputs.context)
            result = CHECK_CONTEXT.get().wait_for(self.scorer(inputs.output, inputs.expected, **optional))
        except Exception as error:
            CHECK_CONTEXT.get().note_exception(error)
            raise CannotJudge(f"the scorer failed: {explain(error)}") from error
        if not hasattr(result, "score"):
            raise CannotJudge(f"the scorer must return a `Score`, not `{type(result).__name__}`")
        if failure := getattr(result, "error", None):
            raise CannotJudge(f"the scorer failed: {failure}")
        if result.score is None:
            raise CannotJudge("the scorer skipped this case, and gave no score")
        return result


def _get_scorer_name(scorer: Any) -> str:
    name = scorer._name() if hasattr(scorer, "_name") else getattr(scorer, "__name__", None)
    if isinstance(name, str) and name:
        return name
    return type(scorer).__name__


def _extract_settings(value: Any) -> Any:
    """Returns what identifies a scorer: its class and public settings, with those of nested scorers."""
    if isinstance(value, Mapping):
        return {key: _extract_settings(item) for key, item in value.items() if key not in _CONNECTION_KEYS}
    if hasattr(value, "eval_async") and not isinstance(value, type):
        settings = {key: setting for key, setting in vars(value).items() if not key.startswith("_")}
        if hasattr(value, "_partial_args"):
            settings.update(value._partial_args())
        return [type(value).__name__, _extract_settings(settings)]
    if inspect.isfunction(value):
        return code_digest(value)
    return value
