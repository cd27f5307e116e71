"""Turns an application's reply into a `Response`.

A reply that is not streamed counts as a stream of one event, and a path finds its value in the last event
that has one. The answer is found by `output_path`, or else by the protocol that `format` names (`formats`).
Each other part is read at its own path (`reply_parts`) if one is declared, and otherwise comes from the
protocol. The spend is read first, so that every error can carry it. No answer is returned until
`_require_whole` has found proof that it is all there.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from digline.core.calls import CallError
from digline.core.digest import ADDED
from digline.core.errors import Problem
from digline.core.fields import WHOLE, DottedPath, Mismatch, is_amount
from digline.core.values import Usage
from digline.core.wording import join_names
from digline.run.case import Case, list_recorded
from digline.run.endings import SIGNALS, STREAM_END
from digline.run.response import Response, SelfTimedResponse
from digline.run.usage import ModelPrice, find_cost, find_list_price, read_cost, read_usage
from digline.targets.endings import (
    UNFRAMED,
    describe_ending,
    describe_failure,
    find_finish,
    list_signals,
    require_end,
)
from digline.targets.events import NOT_JSON, Event, Selector
from digline.targets.formats import FormatName, is_in_protocol, read_completion, suggest_format
from digline.targets.http_errors import excerpt
from digline.targets.model import Completion, drop_thinking
from digline.targets.pieces import Join, PieceJoiner
from digline.targets.reply_parts import (
    ABSENT,
    ExpectedConfig,
    UnusableBody,
    convert_conversation,
    describe_missing_path,
    describe_value,
    find_latest,
    get_optional,
    read_config,
    read_context,
    read_exact_usage,
    read_tool_calls,
    read_tool_names,
)
from digline.targets.streams import AppReply, is_text, refuse_frames

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class HttpReplyReader:
    """The half of `HttpTarget` that says where each part of a reply is."""

    output_path: DottedPath | None = None
    cost_path: DottedPath | None = None
    latency_from_response: DottedPath | None = None
    config_path: DottedPath | None = None
    expect_config: ExpectedConfig | None = None
    tools_path: DottedPath | None = None
    tool_calls_path: DottedPath | None = None
    usage_path: DottedPath | None = None
    context_path: DottedPath | None = None
    format: FormatName | None = field(default=None, metadata=ADDED)
    pricing: ModelPrice | None = field(default=None, metadata=ADDED)
    carry: Mapping[str, DottedPath] | None = field(default=None, metadata=ADDED)
    output_when: Selector | None = field(default=None, metadata=ADDED)
    join: Join | None = field(default=None, metadata=ADDED)
    end_when: Selector | None = field(default=None, metadata=ADDED)
    state_path: DottedPath | None = field(default=None, metadata=ADDED)

    def _find_problems(self) -> Iterator[Problem]:
        if not (self.output_path or self.format):
            yield Problem(
                "`output_path` is missing. Add the place in the reply that holds the answer, or, if the "
                'reply is in a model\'s protocol, `format = "openai"`, `"anthropic"` or `"ai-sdk"`.',
                "output_path",
            )
        for key in ("output_when", "join"):
            if self.format and getattr(self, key) and not self.output_path:
                yield Problem(f"`{key}` needs `output_path`. `format` finds the answer by itself.", key)
        if self.expect_config and not (self.config_path or self.format):
            fix = "Add `config_path`, the place in the reply that holds the configuration."
            yield Problem(f"`expect_config` would never be compared with anything. {fix}", "expect_config")
        if self.pricing and not self.format:
            yield Problem("`pricing` needs `format`. Without one, read the cost by `cost_path`.", "pricing")
        elif self.pricing and self.cost_path:
            yield Problem("`pricing` and `cost_path` both say what a call cost. Keep one.", "pricing")
        elif self.pricing and self.output_path and not self.usage_path:
            yield Problem("`pricing` has no tokens to price. Add `usage_path`.", "pricing")


def read_response(target: HttpReplyReader, reply: AppReply, case: Case, sent: str) -> Response:
    """Reads every declared part of the reply. An error still carries the spend that was reported."""
    if not 200 <= reply.status < 300:
        refused = reply.to_error()
        with suppress(CallError):
            cost = read_cost(get_optional(reply.json(), target.cost_path))
            if is_amount(cost) and cost:  # A zero may be a default, so it tells nothing.
                refused.cost_usd = cost
        raise refused
    reading = _Reading(target, reply)
    try:
        return reading.read(case, sent)
    except UnusableBody as error:
        message = reply.describe(str(error))
    except CallError as error:
        message = str(error)
    billed = reading.cost if is_amount(reading.cost) else None
    raise CallError(reading.failure or message, cost_usd=billed, usage=reading.usage)


class _Reading:
    """One reply as one target reads it. Its spend and its metadata are filled in as they are found."""

    def __init__(self, target: HttpReplyReader, reply: AppReply) -> None:
        self.target = target
        self.path = target.output_path or WHOLE
        self.end_when = target.end_when or {}
        if not reply.is_stream:
            reply = replace(reply, events=[Event(self.path, _read_body(reply, target.output_path))])
        self.reply = reply
        self.values = [event.data for event in reply.events if event.data is not NOT_JSON]
        self.failure = describe_failure(reply, self.end_when, is_own=bool(target.output_path))
        """That explains whatever else the reply lacks, so it is the error to report."""
        self.cost = read_cost(self._find(target.cost_path))
        self.usage: Usage | None = None
        self.metadata: dict[str, Any] = {}

    def read(self, case: Case, sent: str) -> Response:
        target = self.target
        for name, path in (target.carry or {}).items():
            if (value := self._find(path)) not in (None, ""):  # Otherwise it keeps its earlier value.
                case.carried[name] = value
        completion = None
        if target.format and not target.output_path:
            completion, first_ms = read_completion(target.format, self.reply)
        self._read_bill(completion)
        self._require_whole(completion)
        if completion:
            output = self._keep_thinking(completion)
        else:
            output, first_ms = self._read_output()
        self._check_config()
        calls = self._read_trajectory(completion)
        context = self._read_field("context_path", read_context)
        self._require_carried(case)
        latency_ms = self.reply.last_ms
        if target.latency_from_response:
            latency_ms = self._find(target.latency_from_response)
        return SelfTimedResponse(
            output,
            sent,
            self.cost,
            latency_ms,
            self.usage,
            self.metadata,
            context=context,
            tool_calls=calls,
            first_token_ms=first_ms,
            state=self._find(target.state_path),
        )

    def _find(self, path: str | None) -> Any:
        return find_latest(self.values, path, default=None)

    def _read_field(self, key: str, reader: Callable[[Any], T]) -> T | None:
        """Reads the value at the path that the parameter `key` declares, if it declares one."""
        if not (path := getattr(self.target, key)):
            return None
        place = f"at its `{key}`, `{path}`"
        value = find_latest(self.values, path)
        if value is ABSENT or value is None:
            hint = ""
            if key == "output_path":
                hint = suggest_format(self.values, self.target.format)
            if value is None:
                raise UnusableBody(f"null {place}{hint}")
            raise UnusableBody(f"nothing {place} ({self._describe_missing(path)}){hint}")
        try:
            return reader(value)
        except Mismatch as mismatch:
            hint = suggest_format(value, self.target.format)
            found = str(mismatch) or describe_value(value)
            raise UnusableBody(f"this {place}{hint}: {found}. The reply") from None

    def _describe_missing(self, path: str) -> str:
        return describe_missing_path(self.values, path, "an event" if self.reply.is_stream else "the reply")

    def _read_bill(self, completion: Completion | None) -> None:
        """Finds the token counts and, with a `format`, the model and the price."""
        target = self.target
        if completion:
            self.usage = completion.usage
        if target.usage_path and find_latest(self.values, target.usage_path) is not None:
            self.usage = self._read_field("usage_path", read_usage if target.format else read_exact_usage)
        if not target.format:
            return
        if completion:
            model = completion.model
        else:
            model = get_optional(self._find(target.config_path), "model") or self._find("model")
        price = target.pricing
        if model and isinstance(model, str):
            self.metadata |= {"config": {"model": model}, "model": model}
            if self.usage and not (price or target.cost_path):
                price = find_list_price(target.format, model, self.usage)
        if self.usage and not target.cost_path:
            self.cost = find_cost(self.usage, price)
            if price:
                self.metadata["rates"] = price.describe(is_declared=bool(target.pricing))

    def _require_whole(self, completion: Completion | None) -> None:
        """Notes how the answer ended, or raises `CallError` if nothing proves it whole."""
        reply, protocol = self.reply, self.target.format
        if self.failure:
            raise CallError(self.failure)
        if protocol and not completion and is_in_protocol(protocol, self.values):
            completion, _ = read_completion(protocol, reply)
        if completion and completion.fault:
            raise CallError(f"{reply.source} gave no usable reply: {completion.fault}.")
        if reply.is_stream:
            require_end(reply, self.end_when, has_proof=bool(completion))
            if not (completion or self.end_when):
                self.metadata[STREAM_END] = describe_ending(reply.events)
        elif self.path == WHOLE and not reply.is_framed and _read_closed_json(reply) is None:
            raise CallError(f"{reply.source} {UNFRAMED} Have it send a `Content-Length`, or chunks.")
        if completion:
            self.metadata["finish"] = completion.finish
        elif reply.is_stream or self.path != WHOLE:  # Otherwise every field is the answer's own.
            self.metadata[SIGNALS] = list_signals(reply.events, self.end_when)
            if finish := find_finish(reply, self.end_when):
                self.metadata["finish"] = finish

    def _read_output(self) -> tuple[Any, float | None]:
        """Returns the value at `output_path`, and for a stream the milliseconds to its first piece."""
        output, first_ms = ABSENT, self.reply.first_ms
        if self.reply.is_stream:
            joiner = PieceJoiner(self.reply.source, self.path, self.target.output_when, self.target.join)
            output, first_ms = joiner.read(self.reply.events)
            if output is ABSENT and self.path == WHOLE:
                hint = suggest_format(self.values, self.target.format)
                raise UnusableBody(f"no event of bare text for its `output_path`, `.`{hint}")
        elif not isinstance(self.values[0], str):
            first_ms = None  # JSON that calls itself text is of no use before its end.
        if output is ABSENT:
            output = self._read_field("output_path", lambda value: value)
        if self.target.format and isinstance(output, str):
            output = self._keep_thinking(drop_thinking(Completion(output)))
            if "thinking" in self.metadata and not output.strip():
                raise UnusableBody("nothing but thinking at its `output_path`")
        return convert_conversation(output), first_ms

    def _keep_thinking(self, completion: Completion) -> str:
        """Puts the thinking in the metadata, and returns the answer."""
        if completion.thinking:
            self.metadata["thinking"] = completion.thinking
        return completion.text

    def _check_config(self) -> None:
        """Notes the reported configuration, and compares it with `expect_config`."""
        config = self.metadata.get("config", {})
        if (reported := self._read_field("config_path", read_config)) is not None:
            config = self.metadata["config"] = config | reported
        wrong = []
        for key, wanted in (self.target.expect_config or {}).items():
            actual = config.get(key)
            if actual != wanted or isinstance(actual, bool) != isinstance(wanted, bool):
                shown = "not reported" if actual is None else _quote(actual)
                wrong.append(f"`{key}` is {shown} where {_quote(wanted)} is expected")
        if wrong:
            raise UnusableBody(f"a configuration against `expect_config` ({'; '.join(wrong)})")

    def _read_trajectory(self, completion: Completion | None) -> Sequence[dict[str, Any]] | None:
        """Returns the tool calls, and notes the tools' names. Only the checks that read them need either."""
        target = self.target
        calls: Sequence[dict[str, Any]] | None = None
        if self._find(target.tools_path) is not None:
            self.metadata["tools"] = self._read_field("tools_path", read_tool_names)
        if self._find(target.tool_calls_path) is not None:
            calls = self._read_field("tool_calls_path", lambda value: read_tool_calls(value, target.format))
        elif completion and not (target.tools_path or target.tool_calls_path):
            calls = completion.tool_calls
        if calls is not None:
            names = [call["tool"] for call in calls]
            if (listed := self.metadata.setdefault("tools", names)) != names:
                both = f"`tools_path` has {_list_tools(listed)}; `tool_calls_path` has {_list_tools(names)}"
                raise UnusableBody(f"two trajectories that differ ({both})")
        return calls

    def _require_carried(self, case: Case) -> None:
        """Raises if the next turn would lack a carried value, and so would silently start a new session."""
        for name, path in (self.target.carry or {}).items():
            if name not in case.carried and _has_further_turn(case):
                why = "it is empty"
                if find_latest(self.values, path) is ABSENT:
                    why = self._describe_missing(path)
                raise UnusableBody(f"nothing at `{path}` ({why}), which `carry` needs for the next turn")


def _has_further_turn(case: Case) -> bool:
    asked = sum(message.role == "user" for message in case.history)
    return bool(case.user) or (asked < len(case.turns) and not list_recorded(case))


def _read_body(reply: AppReply, output_path: str | None) -> Any:
    """Returns a body that is no stream as JSON, or as text if that is the answer."""
    refuse_frames(reply)
    if output_path != WHOLE or not is_text(reply.headers) or not reply.body:
        return reply.json()
    if (data := _read_closed_json(reply)) is not None:  # Some frameworks call their JSON plain text.
        return data
    try:
        return reply.text()
    except UnicodeError:
        raise CallError(reply.describe("text that is neither Unicode nor in its charset")) from None


def _read_closed_json(reply: AppReply) -> Any:
    """Returns the body if it is JSON that shows by itself where it ends, or else None."""
    with suppress(CallError):
        if isinstance(data := reply.json(), dict | list | str):
            return data
    return None


def _quote(setting: object) -> str:
    return excerpt(json.dumps(setting, ensure_ascii=False))


def _list_tools(names: Sequence[str | None]) -> str:
    return join_names(excerpt(name or "null", 60) for name in names) or "none"
