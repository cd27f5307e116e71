"""What a target returns: its output, and what it reports about how it got there."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

from digline.core.calls import CallError
from digline.core.data import dump_value, to_data
from digline.core.digest import ADDED
from digline.core.errors import Refusal
from digline.core.fields import FieldType, Mismatch, constrain, parameters, validate_fields
from digline.run.case import copy_containers
from digline.run.usage import NoPriceList, UnknownPrice, find_cost, price_usage, read_cost, read_usage

_ACTIVITY_KEYS = ("context", "tool_calls", "tools", "earlier_context")
"""Where each field of an `Activity` stands in the metadata that checks see."""
STATUSES = ("success", "error", "not_reported")


def make_tool_call(name: object, arguments: Any) -> dict[str, Any]:
    """Builds a tool call. Arguments that are no JSON object stay as text, for a check to report."""
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            decoded = json.loads(arguments or "{}")
            if isinstance(decoded, dict):
                arguments = decoded
    return {"tool": name or None, "arguments": arguments, "result_absence": "not_reported"}


def read_tool_call(value: object) -> dict[str, Any]:
    """Reads a tool call in digline's own shape, or as a provider's SDK returns it."""
    if isinstance(value, Mapping) and "tool" in value:
        call = {"arguments": None, "status": "not_reported", **value}
    else:
        call = _read_sdk_call(value)
    if call["tool"] is not None and not (isinstance(call["tool"], str) and call["tool"]):
        raise Mismatch("a call whose name is empty or not text (use None for an unnamed call)")
    if call["status"] not in STATUSES:
        raise Mismatch("a call whose `status` is not success, error or not_reported")
    return call


def _read_sdk_call(value: Any) -> dict[str, Any]:
    # An SDK's object is the model's request, so its "completed" does not say that the tool succeeded.
    status = "error" if _list_present(value, "status") in (["error"], ["failed"]) else "not_reported"
    # OpenAI Chat and Bedrock nest the call one level down.
    call = next(filter(None, _list_present(value, "function", "custom", "toolUse")), value)
    match _list_present(call, "tool", "name"), _list_present(call, "arguments", "input", "args"):
        case [name, *_], [arguments, *_]:
            return {"tool": name, "arguments": arguments, "status": status, "result_absence": "not_reported"}
    raise Mismatch


def _list_present(source: object, *keys: str) -> list[Any]:
    """Returns the values of those of these keys, or attributes, that `source` has."""
    if isinstance(source, Mapping):
        return [source[key] for key in keys if key in source]
    return [getattr(source, key) for key in keys if hasattr(source, key)]


ToolCall = Annotated[
    Any, FieldType("a table with `tool` and `arguments`, or a provider SDK's tool call", read_tool_call)
]


def read_passage(value: object) -> dict[str, str]:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, Mapping):
        raise Mismatch
    passage = {key: value[key] for key in ("id", "text") if key in value}
    if not passage or not all(isinstance(text, str) for text in passage.values()):
        raise Mismatch("a table whose `id` and `text` are missing or are not text")
    return passage


Passage = Annotated[
    str | Mapping[str, Any], FieldType("text, or a table with an `id`, a `text` or both", read_passage)
]


def _copy_state(state: object) -> Any:
    """Copies it at once, since the next turn or another case may change the original."""
    try:
        return to_data(dump_value(state), _copy_value)
    except RecursionError:
        raise Mismatch("a value that holds itself, or is nested too deeply") from None


def _copy_value(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if hasattr(value, "keys"):  # A database's row.
        return _copy_state(dict(value))
    raise Mismatch(f"one that holds a value of type `{type(value).__name__}`")


_STATE_WORDS = "data such as tables, lists, text, numbers, dates and models"
Measurement = Annotated[float | None, FieldType("anything", lambda value: value)]
_USAGE_WORDS = "a `Usage`, or the usage that OpenAI, Anthropic, Bedrock or pydantic-ai reports"
AnyUsage = Annotated[Any, FieldType(_USAGE_WORDS, read_usage)]
_MODEL_NAME = constrain(
    'a provider and a model, such as "openai/gpt-4o"',
    lambda name: isinstance(name, str) and all(name.partition("/")),
)


@dataclass(frozen=True, slots=True)
class Response:
    """An answer. A bad output, cost or latency is an error only for the checks that read it."""

    output: Any
    input: str | None = None
    cost_usd: Annotated[float | None, FieldType("anything", read_cost)] = None
    latency_ms: Measurement = None
    usage: AnyUsage = None
    """Kept as a `Usage`, or as None if it has no counts."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    context: Sequence[Passage] | None = None
    """What was retrieved, best first. None means not reported; an empty list means nothing."""
    tool_calls: Sequence[ToolCall] | None = None
    """The calls made, in order. None means not reported; an empty list means none."""
    first_token_ms: Measurement = None
    """The time to the first piece of a streamed answer."""
    model: Annotated[str, _MODEL_NAME] | None = None
    """Without a `cost_usd`, a run prices `usage` at this model's list price."""
    state: Annotated[Any, FieldType(_STATE_WORDS, _copy_state)] = field(default=None, metadata=ADDED)
    """The world after the answer, kept as a copy in JSON's types. None means not reported."""

    def __post_init__(self) -> None:
        validate_fields(self, parameters(Response))
        if self.cost_usd is None and self.model is None:
            object.__setattr__(self, "cost_usd", find_cost(self.usage, None))
        for key in ("context", "tool_calls"):
            if key in self.metadata and getattr(self, key) is not None:
                raise Refusal(
                    f"`{key}` is given twice, once in `metadata`. Keep the parameter.", subject="Response"
                )


def add_list_price(response: Response) -> Response:
    """Returns the response with the cost of its `usage` on its `model`, unless it has a cost.

    Raises `CallError` if the price is unknown. This is no part of making a `Response`, because loading the
    price list would then count as latency.
    """
    if response.cost_usd is not None or response.model is None or response.usage is None:
        return response
    provider, _, model = response.model.partition("/")
    try:
        return replace(response, cost_usd=price_usage(provider, model, response.usage))
    except UnknownPrice as error:
        fix = "Or" if isinstance(error, NoPriceList) else "Check its name, upgrade `genai-prices`, or"
        message = f"{error} {fix} give the `Response` a `cost_usd` (0 for a model that you host)."
        raise CallError(message, systemic=True, usage=response.usage) from None


class SelfTimedResponse(Response):
    """Its `latency_ms` is the application's own measurement, so the engine's never replaces a missing one."""

    __slots__ = ()


class Activity(NamedTuple):
    """What the target did on the way to an answer. None means not reported; an empty list means nothing.

    Checks and run files see these among the response's metadata, under the `_ACTIVITY_KEYS`. A target may
    report them there too. `from_metadata` and `as_metadata` convert between the two forms.
    """

    passages: Sequence[Any] | None = None
    """What was retrieved for the last turn, best first."""
    tool_calls: Sequence[Any] | None = None
    tool_names: Sequence[Any] | None = None
    """Some targets report only these."""
    earlier_passages: Sequence[Any] | None = None
    """What was retrieved for the turns before the last."""

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Ignores a value that is no list. Checks still find that in the metadata, and refuse it."""
        lists = []
        for key in _ACTIVITY_KEYS:
            value = metadata.get(key)
            lists.append(value if isinstance(value, list | tuple) else None)
        return cls(*lists)

    def as_metadata(self) -> dict[str, Any]:
        metadata = {}
        for key, value in zip(_ACTIVITY_KEYS, self, strict=True):
            if value is not None:
                metadata[key] = value
        return metadata

    @property
    def all_passages(self) -> list[Mapping[str, Any]] | None:
        """What was retrieved over every turn."""
        if self.passages is None and self.earlier_passages is None:
            return None
        passages = [*(self.earlier_passages or ()), *(self.passages or ())]
        if not all(isinstance(passage, Mapping) for passage in passages):
            return None
        return passages


def read_activity(response: Response) -> Activity:
    """Returns the activity that a response's fields or metadata report, as a copy."""
    passages, calls, names, earlier = map(copy_containers, Activity.from_metadata(response.metadata))
    if response.context is not None:
        passages = copy_containers(list(response.context))
    if response.tool_calls is not None:
        calls = copy_containers(list(response.tool_calls))
    has_names = "tools" in response.metadata
    if not has_names and calls is not None and all(isinstance(call, Mapping) for call in calls):
        names = [call.get("tool") for call in calls]
    return Activity(passages, calls, names, earlier)
