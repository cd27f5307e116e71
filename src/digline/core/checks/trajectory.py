"""Reads the tool calls that a target reported. Not reported is never taken for none."""

from collections.abc import Mapping, Sequence
from typing import Any

from digline.core.checks.built_in import CannotJudge, metadata_of
from digline.core.values import EvaluatorInputs

Names = list[str | None]


def called_names(inputs: EvaluatorInputs) -> Names:
    """The tools called, in order. None keeps the place of a call that was not named."""
    response = metadata_of(inputs, "response")
    names, calls = response.get("tools"), response.get("tool_calls")
    if names is None and calls is None:
        raise CannotJudge(
            "the target did not report which tools it called. Return `Response(tool_calls=...)`, "
            "or have the HTTP reply hold a list at `tool_calls_path` or `tools_path`."
        )
    from_calls = None if calls is None else _names_of_calls(calls)
    called = _checked_names(from_calls if names is None else names)
    if from_calls is not None and from_calls != called:
        raise CannotJudge("the target's `tools` and `tool_calls` name different calls. Report only one.")
    if not called and response.get("finish") == "tool_use":
        raise CannotJudge("the reply ended on a tool call, yet it reports none")
    return called


def reported_calls(inputs: EvaluatorInputs) -> Sequence[Mapping[str, Any]]:
    """The calls with their arguments."""
    names = called_names(inputs)
    calls = metadata_of(inputs, "response").get("tool_calls")
    if calls is None and names:
        raise CannotJudge(
            "the target reported its tools' names but not their arguments. "
            "Return `Response(tool_calls=...)`, or set `tool_calls_path` on an HTTP target."
        )
    return calls or ()


def _names_of_calls(calls: object) -> list[Any]:
    if not isinstance(calls, list | tuple) or not all(isinstance(c, Mapping) and "tool" in c for c in calls):
        raise CannotJudge("the target's `tool_calls` must be a list of tables, each with a `tool`")
    return [call["tool"] for call in calls]


def _checked_names(names: object) -> Names:
    if not isinstance(names, list | tuple) or not all(n is None or (isinstance(n, str) and n) for n in names):
        raise CannotJudge("the target's tools must be a list of names, with null for an unnamed call")
    return list(names)
