"""`@check`: a function as a check."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, overload

from digline.core.ambient import AMBIENT
from digline.core.base import Accepts
from digline.core.checks.built_in import BuiltInCheck, CannotJudge
from digline.core.code_digest import code_digest
from digline.core.errors import Problem, Refusal, explain
from digline.core.fields import Share, Text, Threshold, conform, is_number
from digline.core.values import ALL_KINDS, EvaluatorInputs, OutputKind
from digline.core.verdict import Verdict

Function = Callable[[EvaluatorInputs], Any]


@dataclass(frozen=True, slots=True)
class FunctionCheck(BuiltInCheck):
    """What `@check` makes of a function."""

    TYPE = "function"

    function: Function
    name: Text
    threshold: Threshold
    tolerance: Share
    accepts: Accepts
    _code: str = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        conform(self)
        try:
            inspect.signature(self.function).bind(None)
        except TypeError:
            message = "the function must take one argument, the `EvaluatorInputs`."
            raise Refusal(Problem(message, "function"), subject=f"Check `{self.name}`") from None
        # Taken now, before any call can change a value that the function holds on to.
        object.__setattr__(self, "_code", code_digest(self.function))

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"code": self._code}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        value, reason = self._result(inputs), None
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
            value, reason = value
        if isinstance(value, bool):
            return self._binary(value, reason or f"`{self.name}` returned {value}")
        if is_number(value):
            return self._graded(value, reason or f"`{self.name}` returned {value:g}")
        found = value if value is None or isinstance(value, float) else f"a `{type(value).__name__}`"
        raise CannotJudge(
            f"`{self.name}` returned {found}. Return True or False, a score from 0 to 1, "
            "or a pair of one of those and a reason."
        )

    def _result(self, inputs: EvaluatorInputs) -> Any:
        try:
            return AMBIENT.get().settle(self.function(inputs))
        except Exception as error:
            raise CannotJudge(f"`{self.name}` raised {explain(error)}{self._place_of(error)}") from error

    def _place_of(self, error: Exception) -> str:
        """The last line that ran in the function's own file."""
        file = getattr(getattr(self.function, "__code__", None), "co_filename", "")
        steps = traceback.walk_tb(error.__traceback__)
        lines = [line for frame, line in steps if frame.f_code.co_filename == file]
        return f" ({PurePath(file).name}, line {lines[-1]})" if lines else ""


@overload
def check(
    function: Function,
    /,
    *,
    name: str | None = ...,
    threshold: float | str = ...,
    tolerance: float | str = ...,
    accepts: frozenset[OutputKind] = ...,
) -> FunctionCheck: ...


@overload
def check(
    *,
    name: str | None = ...,
    threshold: float | str = ...,
    tolerance: float | str = ...,
    accepts: frozenset[OutputKind] = ...,
) -> Callable[[Function], FunctionCheck]: ...


def check(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    threshold: float | str = 1.0,
    tolerance: float | str = 0.0,
    accepts: frozenset[OutputKind] = ALL_KINDS,
) -> FunctionCheck | Callable[[Function], FunctionCheck]:
    """Make a check of a plain or `async` function that returns a bool, a score, or either with a reason."""

    def make(function: Function) -> FunctionCheck:
        if not callable(function):
            raise Refusal('`@check` goes on a function. Give its settings by keyword: `@check(name="...")`.')
        called = getattr(function, "__name__", "<lambda>") if name is None else name
        if called == "<lambda>":
            raise Refusal(Problem('This function has no name. Give one: `check(..., name="...")`.', "name"))
        return FunctionCheck(function, called, threshold, tolerance, accepts)

    return make if function is None else make(function)
