"""Checks on the tools that an agent called (its trajectory).

A target reports the tools' names, or whole calls with their arguments. Missing information never
passes: reporting nothing is an error, not the same as reporting no calls. A call may also lack its
name. The check then passes or fails only if no name could change that, and is otherwise an error.

A call whose status is `error` did not do its job, so it satisfies no check that requires a call. It was
made all the same, so it counts for those that forbid or limit calls. `ToolsCalled` with `only` judges
effects, and a failed call had none.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple

from digline.checks.expected import find_difference
from digline.checks.part_names import hide_key, name_path
from digline.checks.structure import JsonTable, parse_strict_json
from digline.core.base import BuiltInCheck, CannotJudge, metadata_of
from digline.core.digest import ADDED, digest
from digline.core.errors import refuse
from digline.core.fields import (
    TEXT,
    Count,
    FieldType,
    Mismatch,
    Share,
    Text,
    Threshold,
    describe_closed_object,
    field_type_of,
    validate_fields,
)
from digline.core.values import ALL_KINDS, EvaluatorInputs
from digline.core.verdict import DIFFERENT_CALL, Verdict
from digline.core.wording import join_names, pluralize

_UNNAMED_CALL_ERROR = "a call was reported without its tool's name, and that name decides this check"
_MANNERS = {"exact": "", "any": " in any order", "subsequence": " in that order, among any others"}


def _read_expected_call(value: object) -> Any:
    """Returns a name as it is, as also for a table that holds no more, so that both have one identity."""
    if not isinstance(value, Mapping):
        return TEXT.convert(value)
    if "tool" not in value:
        raise Mismatch("a table with no `tool`")
    if further := [str(key) for key in value if key not in ("tool", "arguments")]:
        raise Mismatch(f"a table with {join_names(further)}")
    tool = TEXT.convert(value["tool"])
    if "arguments" not in value:
        return tool
    if not isinstance(value["arguments"], Mapping):
        raise Mismatch("a table whose `arguments` are no table")
    return {"tool": tool, "arguments": field_type_of(JsonTable).convert(value["arguments"])}


_CALL_SCHEMA = describe_closed_object({"tool": "string", "arguments": "object"}, required=["tool"])
_CALL_WORDS = "a tool's name or a table of `tool` and `arguments`"
_EXPECTED_CALL = FieldType(_CALL_WORDS, _read_expected_call, {"anyOf": [TEXT.schema, _CALL_SCHEMA]})


class _Step(NamedTuple):
    """A call that is expected."""

    tool: str
    arguments: Mapping[str, Any] | None
    """None if any will do."""
    earlier: int
    """How many calls of the same tool are expected before it."""

    @property
    def name(self) -> str:
        return f"{self.tool}.{self.earlier + 1}" if self.earlier else self.tool


class _Call:
    """A call that was made. `number` is its place among all that were reported, from 1."""

    def __init__(self, number: int, reported: Mapping[str, Any]) -> None:
        self.number = number
        self.reported = reported
        self.tool: str | None = reported["tool"]
        self.failed = reported.get("status") == "error"

    @cached_property
    def arguments(self) -> Mapping[str, Any] | None:
        """Parsed if they are JSON text. None if they are missing or not an object."""
        arguments = self.reported.get("arguments")
        if isinstance(arguments, str):
            with suppress(CannotJudge, RecursionError):
                arguments = parse_strict_json(arguments)
        return arguments if isinstance(arguments, Mapping) else None

    def fits(self, step: _Step) -> bool:
        if self.tool != step.tool:
            return False
        return step.arguments is None or find_difference(self.arguments, step.arguments) is None

    def may_be(self, step: _Step) -> bool:
        """Goes by the name alone, where a call without one can be of any tool."""
        return self.tool in (step.tool, None)


_Fits = Callable[[_Call, _Step], bool]


class ToolCheck(BuiltInCheck):
    """Base of the checks on tool calls."""

    __slots__ = ()

    BINARY = True
    READS_ANSWER = False
    accepts = ALL_KINDS

    @property
    def expected_calls(self) -> list[dict[str, Any]] | None:
        """The calls that the check requires, to show beside the actual ones. None if it only forbids."""
        return None


@dataclass(frozen=True, slots=True)
class ToolsCalled(ToolCheck):
    """The agent called these tools: exactly, in any order, or in order among others."""

    TYPE = "tools_called"
    NAMES_PARTS = True

    expected: Sequence[Annotated[str | Mapping[str, Any], _EXPECTED_CALL]] = field(hash=False)
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0
    _: KW_ONLY
    order: Literal["exact", "any", "subsequence"] = "exact"
    only: Sequence[Text] | None = field(default=None, metadata=ADDED)
    """The tools whose effects are judged. Other tools are left out, and so is a call that failed."""

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.order == "subsequence" and not self.expected:
            message = 'an empty `expected` is in every trajectory. For no calls, use `order = "exact"`.'
            refuse(self, "expected", message)
        if self.only is None:
            return
        if not self.only:
            refuse(
                self, "only", "`only` is empty, so no call would count. Name the tools that do, or remove it."
            )
        if left_out := join_names(step.tool for step in self._list_steps() if step.tool not in self.only):
            refuse(self, "only", f"`only` leaves out the expected {left_out}, so nothing could pass. Add it.")

    @property
    def expected_calls(self) -> list[dict[str, Any]]:
        return [{"tool": call} if isinstance(call, str) else dict(call) for call in self.expected]

    def _list_steps(self) -> list[_Step]:
        steps = []
        seen: Counter[str] = Counter()
        for call in self.expected_calls:
            steps.append(_Step(call["tool"], call.get("arguments"), seen[call["tool"]]))
            seen[call["tool"]] += 1
        return steps

    def _count_demands(self) -> int:
        return len(self.expected)

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        parameters = dict(parameters)
        if self.only:
            parameters["only"] = set(self.only)
        if self.order == "any":
            names = sorted(call for call in self.expected if isinstance(call, str))
            whole = sorted(digest(call) for call in self.expected if not isinstance(call, str))
            parameters["expected"] = names + whole
        return parameters

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        steps = self._list_steps()
        with_arguments = {step.tool for step in steps if step.arguments is not None}
        reported = _read_calls(inputs, "their arguments" if with_arguments else None)
        metadata = _summarize(reported)
        calls = [call for call in reported if not self.only or call.tool is None or call.tool in self.only]
        completed = [call for call in calls if not call.failed]
        actual = _describe_calls(calls)
        if self.only:
            actual = f"of the tools in `only`, {actual}"
            calls = completed
        has_unnamed = any(call.tool is None for call in calls)
        if has_unnamed and self.only:
            return self._error(_UNNAMED_CALL_ERROR, metadata)

        missing, spare = self._align(steps, completed, _Call.fits)
        differs = bool(missing or spare)
        names_fit = not differs or not any(self._align(steps, completed, _Call.may_be))
        # A failed call and its retry are one step. With no retry, it is a call beside the expected ones.
        if names_fit and (self.order == "subsequence" or _could_all_be_retried(calls)):
            # Only a subsequence can do without the unnamed calls.
            if has_unnamed and (differs or self.order != "subsequence"):
                return self._error(_UNNAMED_CALL_ERROR, metadata)
            if not differs:
                return self._binary(True, actual, metadata)
            _require_arguments(completed, with_arguments)

        reason = f"expected {_format_names(steps)}{_MANNERS[self.order]}; {actual}"
        wrong = list(self._name_wrong_calls(steps, calls))
        if not wrong and not names_fit:
            wrong.append("order")  # Any two of them are in order, but not all at once.
        wrong += _name_wrong_arguments(steps, completed)
        if differs and not has_unnamed:
            reason += f"; first difference: {self._describe_difference(missing, spare)}"
            if spare:
                metadata[DIFFERENT_CALL] = [spare[0].number, len(reported)]
            wrong = wrong or ["order"]  # Each is there, but not where its arguments belong.
        return self._with_wrong_parts(self._binary(False, reason, metadata), wrong)

    def _align(self, steps: list[_Step], calls: list[_Call], fits: _Fits) -> tuple[list[_Step], list[_Call]]:
        """Returns the steps that are missing under `order`, and the calls that stand in their place."""
        if self.order == "any":
            return _pair_off(steps, calls, fits)
        done = rest = 0
        for place, call in enumerate(calls):
            if done < len(steps) and fits(call, steps[done]):
                done, rest = done + 1, place + 1
            elif self.order == "exact":
                break
        missing, spare = steps[done:], calls[rest:]
        if self.order == "subsequence":
            spare = [call for call in spare if missing and call.tool == missing[0].tool]
        return missing, spare

    def _describe_difference(self, missing: list[_Step], spare: list[_Call]) -> str:
        if not spare:
            return f"a call to `{missing[0].tool}` is missing"
        call = spare[0]
        subject = f"call {call.number} (`{call.tool}`)"
        for step in missing if self.order == "any" else missing[:1]:
            if step.tool == call.tool:
                if keys := _find_wrong_keys(call.arguments or {}, step.arguments or {}):
                    return f"{subject} has a missing or different {join_names(keys)}"
                return f"{subject} has further arguments"
        if missing and self.order == "exact":
            return f"{subject} should be `{missing[0].tool}`"
        return f"{subject} is not expected"

    def _name_wrong_calls(self, steps: list[_Step], calls: list[_Call]) -> Iterator[str]:
        """Names the calls that are missing, too many or unexpected, and every two that are swapped."""
        completed = [call.tool for call in calls if not call.failed]
        made = []
        for step in steps:
            places = [place for place, tool in enumerate(completed) if tool == step.tool][step.earlier :]
            if places:
                made.append((step.name, places))
            else:
                yield step.name
        if self.order != "subsequence":
            wanted = Counter(step.tool for step in steps)
            for tool in filter(None, dict.fromkeys(call.tool for call in calls)):
                if tool not in wanted:
                    yield f"unexpected.{hide_key(tool)}"
                elif completed.count(tool) > wanted[tool]:
                    yield f"{tool}.*"
        if self.order != "any":
            # In a subsequence, a further call of the tool may stand for the second.
            latest = -1 if self.order == "subsequence" else 0
            for (first, first_places), (second, second_places) in combinations(made, 2):
                if first_places[0] > second_places[latest]:
                    yield f"{first}.before.{second}"


@dataclass(frozen=True, slots=True)
class ToolsNotCalled(ToolCheck):
    """The agent called none of these tools."""

    TYPE = "tools_not_called"
    BAN = True
    NAMES_PARTS = True

    tools: Sequence[Text]
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def __post_init__(self) -> None:
        validate_fields(self)
        if not self.tools:
            refuse(
                self, "tools", "`tools` is empty, so every trajectory would pass. Name the tools to forbid."
            )

    def _identifying(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {"tools": set(self.tools)}

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        metadata = _summarize(_read_calls(inputs))
        called = metadata["called"]
        forbidden = [tool for tool in called if tool in self.tools]
        metadata["forbidden_calls"] = len(forbidden)
        if forbidden:
            reason = f"called the forbidden {join_names(dict.fromkeys(forbidden))}"
            parts = [tool for tool in self.tools if tool in called]
            return self._with_wrong_parts(self._binary(False, reason, metadata), parts)
        if None in called:
            return self._error(_UNNAMED_CALL_ERROR, metadata)
        return self._binary(True, f"called none of {join_names(self.tools)}", metadata)


@dataclass(frozen=True, slots=True)
class MaxToolCalls(ToolCheck):
    """The agent made at most this many tool calls."""

    TYPE = "max_tool_calls"

    maximum: Count
    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        calls = _read_calls(inputs)
        within = len(calls) <= self.maximum
        side = "within" if within else "over"
        reason = f"made {pluralize(len(calls), 'tool call')}, {side} the maximum of {self.maximum:,}"
        return self._binary(within, reason, {**_summarize(calls), "maximum": self.maximum})


@dataclass(frozen=True, slots=True)
class NoToolErrors(ToolCheck):
    """No tool call failed."""

    TYPE = "no_tool_errors"
    NAMES_PARTS = True

    name: Text = TYPE
    threshold: Threshold = 1.0
    tolerance: Share = 0.0

    def _judge(self, inputs: EvaluatorInputs) -> Verdict:
        calls = _read_calls(inputs, "whether they failed")
        failed = [call for call in calls if call.failed]
        metadata = {**_summarize(calls), "failed_calls": len(failed)}
        total = pluralize(len(calls), "tool call")
        if by_tool := {call.tool: call for call in failed}:
            reason = f"{len(failed):,} of {total} failed: {_format_names(by_tool.values())}"
            parts = [f"failed.{hide_key(tool or '')}" for tool in by_tool]
            return self._with_wrong_parts(self._binary(False, reason, metadata), parts)
        if any(call.reported.get("status") != "success" for call in calls):
            raise CannotJudge(
                'the target did not say whether a call failed. Set each `status` to "success" or "error".'
            )
        return self._binary(True, f"made {total}, and none failed", metadata)


@dataclass(frozen=True, slots=True)
class ToolCalledWith(ToolCheck):
    """Some call of a tool had these arguments."""

    TYPE = "tool_called_with"
    NAMES_PARTS = True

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
        calls = _read_calls(inputs, "their arguments")
        completed = [call for call in calls if not call.failed]
        sent = [call.arguments for call in completed if call.tool == self.tool and call.arguments is not None]
        as_expected = f"`{self.tool}` was called with the expected arguments"
        if any(map(self._is_match, sent)):
            return self._build_verdict(True, as_expected, ())
        _require_arguments(completed, [self.tool])
        for call in completed:
            if call.tool is None and (call.arguments is None or self._is_match(call.arguments)):
                raise CannotJudge(_UNNAMED_CALL_ERROR)
        failed = [call.arguments or {} for call in calls if call.failed and call.tool == self.tool]
        if any(map(self._is_match, failed)):
            return self._build_verdict(False, f"{as_expected}, but the call failed", list(self.arguments))
        if not sent:
            reason = f"every call to `{self.tool}` failed" if failed else f"`{self.tool}` was not called"
            return self._build_verdict(False, reason, list(self.arguments))
        closest = min(sent, key=lambda made: (len(_find_wrong_keys(made, self.arguments)), len(made)))
        wrong = _find_wrong_keys(closest, self.arguments)
        further = [key for key in closest if self.match == "exact" and key not in self.arguments]
        fault = 'further keys (see `match = "subset"`)'
        if wrong:
            fault = f"a missing or different {join_names(wrong)}"
        return self._build_verdict(False, f"the closest call to `{self.tool}` has {fault}", wrong, further)

    def _is_match(self, sent: Mapping[str, Any]) -> bool:
        count_fits = self.match == "subset" or len(sent) == len(self.arguments)
        return not _find_wrong_keys(sent, self.arguments) and count_fits

    def _build_verdict(
        self, ok: bool, reason: str, wrong: Sequence[str], further: Sequence[str] = ()
    ) -> Verdict:
        total = len(self.arguments)
        counts = {"arguments_matched": total - len(wrong), "arguments_expected": total}
        return self._with_wrong_parts(self._binary(ok, reason, counts), _name_arguments(wrong, further))


def _find_wrong_keys(sent: Mapping[str, Any], expected: Mapping[str, Any]) -> list[str]:
    wrong = []
    for key, value in expected.items():
        if key not in sent or find_difference(sent[key], value) is not None:
            wrong.append(key)
    return wrong


def _name_arguments(wrong: Iterable[str], further: Iterable[str]) -> list[str]:
    return [name_path([key]) for key in wrong] + [f"unexpected.{hide_key(str(key))}" for key in further]


def _name_wrong_arguments(steps: list[_Step], calls: list[_Call]) -> Iterator[str]:
    """Names what each expected call that was not made has wrong in the closest that was."""
    missing, spare = _pair_off(steps, calls, _Call.fits)
    for step in missing:
        if (expected := step.arguments) is not None:
            sent = [call.arguments or {} for call in spare if call.tool == step.tool]
            closest = min(sent, key=lambda made: len(_find_wrong_keys(made, expected)), default={})
            further = [key for key in closest if key not in expected]
            for part in _name_arguments(_find_wrong_keys(closest, expected), further):
                yield f"{step.name}.arguments.{part}"


def _pair_off(steps: list[_Step], calls: list[_Call], fits: _Fits) -> tuple[list[_Step], list[_Call]]:
    """Pairs steps with calls, in any order, and returns what is left of each side."""
    missing = []
    # A bare name fits any call of its tool, and an unnamed call may fit any step, so those come last.
    spare = sorted(calls, key=lambda call: call.tool is None)
    for step in sorted(steps, key=lambda step: step.arguments is None):
        if call := next((call for call in spare if fits(call, step)), None):
            spare.remove(call)
        else:
            missing.append(step)
    return missing, spare


def _could_all_be_retried(calls: list[_Call]) -> bool:
    """Returns whether each failed call has a later one, which did not fail, of what may be the same tool."""
    later: set[str | None] = set()
    for call in reversed(calls):
        if not call.failed:
            later.add(call.tool)
        elif not (call.tool in later or None in later or (call.tool is None and later)):
            return False
    return True


def _read_calls(inputs: EvaluatorInputs, needed: str | None = None) -> list[_Call]:
    """Reads the response's `tools` or `tool_calls`, which must agree if it has both.

    `needed` words what the check reads beyond the names, if anything.
    """
    response = metadata_of(inputs, "response")
    names, calls = response.get("tools"), response.get("tool_calls")
    if names is None and calls is None:
        raise CannotJudge(
            "the target did not report which tools it called. Return `Response(tool_calls=...)`, "
            "or have the HTTP reply hold a list at `tool_calls_path` or `tools_path`. "
            "A suite with `trace` reads them from OpenTelemetry spans."
        )
    has_only_names = calls is None
    if has_only_names and isinstance(names, list | tuple):
        calls = [{"tool": name} for name in names]
    if not isinstance(calls, list | tuple) or not all(map(_is_call, calls)):
        raise CannotJudge(
            "the target's `tools` must be a list of names, and its `tool_calls` a list of tables, "
            "each with a name as `tool`. An unnamed call has null for a name."
        )
    called = [call["tool"] for call in calls]
    if names not in (None, called, tuple(called)):
        raise CannotJudge("the target's `tools` and `tool_calls` name different calls. Report only one.")
    if not calls and response.get("finish") == "tool_use":
        raise CannotJudge("the reply ended on a tool call, yet it reports none")
    if calls and needed and has_only_names:
        raise CannotJudge(
            f"the target reported its tools' names but not {needed}. "
            "Return `Response(tool_calls=...)`, or set `tool_calls_path` on an HTTP target."
        )
    return [_Call(number, call) for number, call in enumerate(calls, start=1)]


def _is_call(value: object) -> bool:
    if not isinstance(value, Mapping) or "tool" not in value:
        return False
    return isinstance(value["tool"], str | None) and value["tool"] != ""


def _require_arguments(calls: list[_Call], tools: Container[str]) -> None:
    for call in calls:
        if call.tool in tools and call.arguments is None:
            raise CannotJudge(f"the arguments of a call to `{call.tool}` are missing or not a JSON object")


def _summarize(calls: list[_Call]) -> dict[str, Any]:
    """Returns the metadata that a verdict keeps about the calls."""
    return {"tool_calls": len(calls), "called": [call.tool for call in calls]}


def _describe_calls(calls: list[_Call]) -> str:
    text = f"called {_format_names(calls)}"
    if failed := [call for call in calls if call.failed]:
        text += f"; the {'call' if len(failed) == 1 else 'calls'} to {_format_names(failed)} failed"
    return text


def _format_names(calls: Iterable[_Call | _Step]) -> str:
    return join_names((call.tool or "(unnamed)" for call in calls), most=20) or "no tool"
