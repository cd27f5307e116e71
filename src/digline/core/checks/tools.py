"""Checks on the tools that an agent called."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from digline.core.checks.built_in import BuiltInCheck, CannotJudge
from digline.core.checks.comparing import difference
from digline.core.checks.strict_json import JsonTable, decoded
from digline.core.checks.trajectory import Names, called_names, reported_calls
from digline.core.errors import Problem, Refusal
from digline.core.fields import Count, Share, Text, Threshold, conform
from digline.core.values import ALL_KINDS, EvaluatorInputs
from digline.core.verdict import Verdict
from digline.core.wording import counted, listed

_UNNAMED_DECIDES = "a call was reported without its tool's name, and that name decides this check"


class ToolCheck(BuiltInCheck):
    __slots__ = ()

    BINARY = True
    accepts = ALL_KINDS

    @property
    def expected_calls(self) -> list[dict[str, Any]] | None:
        """The calls that it asks for, to show beside those made. None when it only forbids."""
        return None


def _trajectory(called: Names) -> dict[str, Any]:
    return {"tool_calls": len(called), "called": called}


def _written(names: Sequence[str | None]) -> str:
    return listed((name or "(unnamed)" for name in names), most=20) or "no tool"


@dataclass(frozen=True, slots=True)
class ToolsCalled(ToolCheck):
    """The agent called these tools: exactly, in any order, or in order among others."""

    TYPE = "tools_called"

    expected: Sequence[Text]
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    order: Literal["exact", "any", "subsequence"] = "exact"

    def __post_init__(self) -> None:
        conform(self)
        if self.order == "subsequence" and not self.expected:
            message = 'an empty `expected` is in every trajectory. For no calls, use `order = "exact"`.'
            raise Refusal(Problem(message, "expected"), subject="ToolsCalled")

    @property
    def expected_calls(self) -> list[dict[str, Any]]:
        return [{"tool": tool} for tool in self.expected]

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {**parameters, "expected": sorted(self.expected)} if self.order == "any" else parameters

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        called = called_names(inputs)
        if not self._could_match(called):
            manner = {"exact": "", "any": " in any order", "subsequence": " in that order, among any others"}
            reason = f"expected {_written(self.expected)}{manner[self.order]}; called {_written(called)}"
            return self._binary(False, reason, _trajectory(called))
        named: Names = [name for name in called if name]
        if named != called and not (self.order == "subsequence" and self._could_match(named)):
            return self._error(_UNNAMED_DECIDES, _trajectory(called))
        return self._binary(True, f"called {_written(called)}", _trajectory(called))

    def _could_match(self, called: Names) -> bool:
        """Whether it matches if every unnamed call was the right one."""
        if self.order == "subsequence":
            rest = iter(called)
            return all(any(name in (wanted, None) for name in rest) for wanted in self.expected)
        if len(called) != len(self.expected):
            return False
        if self.order == "any":
            return Counter(filter(None, called)) <= Counter(self.expected)
        return all(name in (wanted, None) for name, wanted in zip(called, self.expected, strict=True))


@dataclass(frozen=True, slots=True)
class ToolsNotCalled(ToolCheck):
    """The agent called none of these tools."""

    TYPE = "tools_not_called"

    tools: Sequence[Text]
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        conform(self)
        if not self.tools:
            message = "`tools` is empty, so every trajectory would pass. Name the tools to forbid."
            raise Refusal(Problem(message, "tools"), subject="ToolsNotCalled")

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"tools": set(self.tools)}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        called = called_names(inputs)
        forbidden = [name for name in called if name in self.tools]
        metadata = {**_trajectory(called), "forbidden_calls": len(forbidden)}
        if forbidden:
            return self._binary(False, f"called the forbidden {listed(dict.fromkeys(forbidden))}", metadata)
        if None in called:
            return self._error(_UNNAMED_DECIDES, metadata)
        return self._binary(True, f"called none of {listed(self.tools)}", metadata)


@dataclass(frozen=True, slots=True)
class MaxToolCalls(ToolCheck):
    """The agent made at most this many tool calls."""

    TYPE = "max_tool_calls"

    maximum: Count
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        called = called_names(inputs)
        within = len(called) <= self.maximum
        side = "within" if within else "over"
        reason = f"made {counted(len(called), 'tool call')}, {side} the maximum of {self.maximum:,}"
        return self._binary(within, reason, {**_trajectory(called), "maximum": self.maximum})


def _arguments_of(call: Mapping[str, Any]) -> Mapping[str, Any] | None:
    arguments = call.get("arguments")
    try:
        arguments = decoded(arguments) if isinstance(arguments, str) else arguments
    except (CannotJudge, RecursionError):
        return None
    return arguments if isinstance(arguments, Mapping) else None


@dataclass(frozen=True, slots=True)
class ToolCalledWith(ToolCheck):
    """Some call of a tool had these arguments."""

    TYPE = "tool_called_with"

    tool: Text
    arguments: JsonTable = field(hash=False)
    match: Literal["exact", "subset"] = "exact"
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    @property
    def expected_calls(self) -> list[dict[str, Any]]:
        return [{"tool": self.tool, "arguments": dict(self.arguments)}]

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        calls = reported_calls(inputs)
        sent = [_arguments_of(call) for call in calls if call["tool"] == self.tool]
        readable = [each for each in sent if each is not None]
        if any(self._fits(each) for each in readable):
            return self._verdict(True, f"`{self.tool}` was called with the expected arguments", ())
        if len(readable) < len(sent):
            raise CannotJudge(f"the arguments of a call to `{self.tool}` are missing or not a JSON object")
        unnamed = (_arguments_of(call) for call in calls if call["tool"] is None)
        if any(each is None or self._fits(each) for each in unnamed):
            raise CannotJudge(_UNNAMED_DECIDES)
        if not readable:
            return self._verdict(False, f"`{self.tool}` was not called", list(self.arguments))
        wrong = min(map(self._wrong_keys, readable), key=len)
        fault = (
            f"a missing or different {listed(wrong)}" if wrong else 'further keys (see `match = "subset"`)'
        )
        return self._verdict(False, f"the closest call to `{self.tool}` has {fault}", wrong)

    def _wrong_keys(self, sent: Mapping[str, Any]) -> list[str]:
        wanted = self.arguments.items()
        return [key for key, value in wanted if key not in sent or difference(sent[key], value) is not None]

    def _fits(self, sent: Mapping[str, Any]) -> bool:
        return not self._wrong_keys(sent) and (self.match == "subset" or len(sent) == len(self.arguments))

    def _verdict(self, ok: bool, reason: str, wrong: Sequence[str]) -> Verdict:
        total = len(self.arguments)
        return self._binary(
            ok, reason, {"arguments_matched": total - len(wrong), "arguments_expected": total}
        )
