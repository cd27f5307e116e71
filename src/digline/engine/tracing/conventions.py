"""Reads spans, in OpenTelemetry's GenAI convention or in OpenInference's, as `Operation`s.

Emitters leave content out by default or on request, so a missing attribute is None and never empty.

Two instrumentors often describe the same work: a framework's and an SDK's, or an SDK's own and another. The
second span is usually inside the first. Where the framework does not make its span the current one, as with
LangChain, it stands apart, and is known by its times and its token counts.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from digline.core.errors import Refusal
from digline.core.fields import is_amount
from digline.core.values import Usage
from digline.run.results import StepKind

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan


Attributes = Mapping[str, Any]

_KINDS: Mapping[object, StepKind] = {
    "chat": "model", "generate_content": "model", "text_completion": "model", "LLM": "model",
    "embeddings": "embedding", "EMBEDDING": "embedding",
    "execute_tool": "tool", "TOOL": "tool",
    "retrieval": "retrieval", "vector_db_retrieve": "retrieval", "RETRIEVER": "retrieval",
    "RERANKER": "rerank",
    "invoke_agent": "agent", "AGENT": "agent",
    "doGenerate": "model", "doStream": "model", "doEmbed": "embedding", "toolCall": "tool",
}  # fmt: skip
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_REASONING = ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning")
_MODELS = (
    "gen_ai.response.model", "llm.response.model_name", "llm.model_name", "embedding.model_name",
    "gen_ai.request.model", "llm.request.model_name",
)  # fmt: skip
_PROVIDERS = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_QUERIES = ("gen_ai.retrieval.query.text", "reranker.query", "input.value")
_TOOL_FINISHES = ("tool_call", "tool_calls", "tool-calls", "tool_use", "function_call")
_AI_SDK_NAMES = {
    "ai.model.id": "gen_ai.request.model",
    "ai.usage.tokens": _INPUT[0],
    "ai.usage.cachedInputTokens": _CACHE_READ[0],
    "ai.usage.inputTokenDetails.cacheWriteTokens": _CACHE_WRITE[0],
    "ai.usage.reasoningTokens": _REASONING[0],
    "ai.toolCall.name": "gen_ai.tool.name",
    "ai.toolCall.id": "gen_ai.tool.call.id",
    "ai.toolCall.args": "gen_ai.tool.call.arguments",
    "ai.toolCall.result": "gen_ai.tool.call.result",
}
_AI_SDK_PARTS = {"toolCallId": "id", "toolName": "name", "input": "arguments"}
_HIDDEN = "__REDACTED__"
_MERGED_FIELDS = ("provider", "usage", "cost_usd", "requests", "call_id", "arguments", "result", "documents")


class ToolRequest(NamedTuple):
    """A tool call that a model asked for."""

    name: str | None
    id: str | None
    arguments: Any
    built_in: bool = False
    """The provider runs the tool, so the application makes no span for it."""


@dataclass(eq=False, slots=True)
class Operation:
    """A span of a kind that digline reads."""

    kind: StepKind
    name: str
    scope: str
    """The library that made the span."""
    start: int
    end: int | None
    failed: bool
    children: list["Operation"] = field(default_factory=list)
    above: tuple["Operation", ...] = ()
    """Its ancestors, the outermost first."""
    provider: str | None = None
    models: tuple[str, ...] = ()
    """The one that answered, and then the one asked for."""
    usage: Usage | None = None
    cost_usd: float | None = None
    requests: list[ToolRequest] | None = None
    stopped_for_tool: bool = False
    is_log: bool = False
    """It was written after the work, and took no time."""
    call_id: str | None = None
    deferred: bool = False
    """The tool did not run, but waits for approval or for another process."""
    hides_failure: bool = False
    """The tool's span would look the same had the tool failed."""
    arguments: Any = None
    result: str | None = None
    documents: list[dict[str, str]] | None = None


def read_span(span: "ReadableSpan") -> Operation | None:
    """Returns None for a span of any other kind, such as an HTTP request's or a chain's."""
    attributes = {key: value for key, value in dict(span.attributes or {}).items() if value != _HIDDEN}
    kind = _KINDS.get(_get_text(attributes, "gen_ai.operation.name"))
    if kind is None:
        kind = _KINDS.get(_get_text(attributes, "openinference.span.kind"))
    if kind is None:  # The Vercel AI SDK's are such as `ai.streamText.doStream`.
        kind = _KINDS.get(str(attributes.get("ai.operationId")).rpartition(".")[2])
    if kind is None or _only_looks_like(kind, span):
        return None
    start = span.start_time or 0
    operation = Operation(kind, span.name, read_scope(span), start, span.end_time, _has_failed(span))
    attributes.update(_read_dialect(span, attributes))
    # Past the provider's limit on attributes, a flattened list has lost some of its items.
    is_whole = not span.dropped_attributes
    if kind in ("model", "embedding"):
        _read_model_call(operation, attributes, is_whole)
    elif kind == "tool":
        _read_tool(operation, attributes)
    elif kind == "agent":
        operation.name = _get_text(attributes, "gen_ai.agent.name", "agent.name") or span.name
    else:
        operation.arguments = _get_text(attributes, *_QUERIES)
        operation.documents = _read_documents(attributes, is_whole)
    if operation.failed and operation.result is None:
        operation.result = span.status.description or _get_text(attributes, "error.type")
    return operation


def _has_failed(span: "ReadableSpan") -> bool:
    return not span.status.is_ok or "error.type" in (span.attributes or {})


def _only_looks_like(kind: StepKind, span: "ReadableSpan") -> bool:
    """Tells whether a library gave this kind to a span that is no such work."""
    attributes = span.attributes or {}
    if attributes.get("logfire.span_type") == "pending_span":  # A copy that is exported as the span starts.
        return True
    if kind == "tool":
        # pydantic-ai builds an agent's output as a tool. Google ADK joins parallel tools' results as one.
        builds_output = str(attributes.get("logfire.msg")).startswith("running output function")
        return builds_output or attributes.get("gen_ai.tool.name") == "(merged tools)"
    if kind != "model" or span.end_time is None or _has_failed(span):
        return False
    # OpenInference calls a span that fills in a template `LLM`. It has no model, no tokens and no reply.
    facts = [key for key in attributes if key.startswith(("llm.", "gen_ai."))]
    if facts:
        return all(key.startswith("llm.prompt_template.") for key in facts)
    return "output.value" not in attributes


def _read_dialect(span: "ReadableSpan", attributes: Attributes) -> Attributes:
    """Returns what a library records in a way of its own, under the names of the GenAI convention."""
    if "traceloop.entity.input" in attributes:
        return _read_openllmetry(attributes)
    if "ai.operationId" in attributes:
        return _read_ai_sdk(attributes)
    if "gcp.vertex.agent.tool_call_args" in attributes:  # Google ADK
        arguments = attributes["gcp.vertex.agent.tool_call_args"]
        result = attributes.get("gcp.vertex.agent.tool_response")
        if arguments == result == "{}":  # This is how it leaves content out.
            return {}
        return {"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": result}
    # Strands keeps to an earlier convention, with content in events.
    events = {event.name: event.attributes or {} for event in span.events}
    if "gen_ai.tool.name" in attributes and "gen_ai.tool.message" in events:
        return {
            "gen_ai.tool.call.arguments": events["gen_ai.tool.message"].get("content"),
            "gen_ai.tool.call.result": events.get("gen_ai.choice", {}).get("message"),
        }
    return {}


def _read_openllmetry(attributes: Attributes) -> Attributes:
    """Unwraps a tool or a retrieval of LangChain, which OpenLLMetry records as its callbacks got it."""
    given = _parse_table(attributes["traceloop.entity.input"])
    returned = _parse_table(attributes.get("traceloop.entity.output"))
    read: dict[str, Any] = {}
    if "input_str" in given:
        inputs = given.get("inputs")
        read["gen_ai.tool.call.arguments"] = given["input_str"] if inputs is None else inputs
        read["gen_ai.tool.call.id"] = _parse_table(given.get("kwargs")).get("tool_call_id")
        result = returned.get("output")
        if isinstance(result, Mapping) and "lc" in result:  # A serialised `ToolMessage`.
            message = _parse_table(result.get("kwargs"))
            read["gen_ai.tool.status"] = message.get("status")
            result = message.get("content")
        read["gen_ai.tool.call.result"] = result if isinstance(result, str | None) else json.dumps(result)
    elif "query" in given:
        read["gen_ai.retrieval.query.text"] = given["query"]
        documents = _parse_tables(returned.get("documents"))
        if documents is not None and returned.get("count", len(documents)) == len(documents):
            read["gen_ai.retrieval.documents"] = documents
    return read


def _read_ai_sdk(attributes: Attributes) -> Attributes:
    read = {name: attributes[own] for own, name in _AI_SDK_NAMES.items() if own in attributes}
    if provider := _get_text(attributes, "ai.model.provider"):
        read["gen_ai.provider.name"] = provider.partition(".")[0]  # As in `openai.chat`.
    if _parse_table(attributes.get("ai.toolCall.result")).get("isError") is True:  # As an MCP tool fails.
        read["gen_ai.tool.status"] = "error"
    if "ai.response.text" in attributes or "ai.response.toolCalls" in attributes:
        parts = []
        for call in _parse_tables(attributes.get("ai.response.toolCalls")) or ():
            part = {name: call.get(own) for own, name in _AI_SDK_PARTS.items()}
            part["type"] = "server_tool_call" if call.get("providerExecuted") else "tool_call"
            parts.append(part)
        read["gen_ai.output.messages"] = [{"parts": parts}]
    return read


def read_scope(span: "ReadableSpan") -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


def read_parent(span: "ReadableSpan") -> int | None:
    return span.parent.span_id if span.parent else None


def _get(attributes: Attributes, *keys: str) -> Any:
    """Returns the value of the first of these keys that is present."""
    for key in keys:
        if key in attributes:
            return attributes[key]
    return None


def _get_text(attributes: Attributes, *keys: str) -> str | None:
    value = _get(attributes, *keys)
    return None if value is None else str(value)


def _parse(value: Any) -> Any:
    """Returns what JSON text holds, and any other value as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value, parse_constant=str)
    except (ValueError, RecursionError):
        return value


def _parse_table(value: Any) -> Attributes:
    parsed = _parse(value)
    return parsed if isinstance(parsed, Mapping) else {}


def _parse_tables(value: Any) -> list[Attributes] | None:
    parsed = _parse(value)
    if isinstance(parsed, list | tuple) and all(isinstance(item, Mapping) for item in parsed):
        return list(parsed)
    return None


def _parse_arguments(value: Any) -> Any:
    parsed = _parse(value)
    return dict(parsed) if isinstance(parsed, Mapping) else value


def _unflatten(attributes: Attributes, prefix: str) -> list[Attributes]:
    """Returns the list that is written as `prefix.N.key`, in the order of N as a number."""
    items: dict[int, dict[str, Any]] = {}
    pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.(.+)")
    for key, value in attributes.items():
        if match := pattern.fullmatch(key):
            number, inner_key = match.groups()
            items.setdefault(int(number), {})[inner_key] = value
    return [items[index] for index in sorted(items)]


def _read_model_call(call: Operation, attributes: Attributes, is_whole: bool) -> None:
    names = [attributes.get(key) for key in _MODELS]
    names.append(_parse_table(attributes.get("llm.invocation_parameters")).get("model"))
    for name in names:
        if name and isinstance(name, str) and name not in call.models:
            call.models += (name,)
    if call.models:
        call.name = call.models[0]
    call.provider = _get_text(attributes, *_PROVIDERS)
    call.usage = _read_usage(attributes, has_output=call.kind == "model")
    cost = _get(attributes, "operation.cost", "llm.cost.total")
    if is_amount(cost):
        call.cost_usd = cost
    finish = _parse(_get(attributes, "gen_ai.response.finish_reasons", "llm.finish_reason"))
    reasons = finish if isinstance(finish, list | tuple) else [finish]
    call.stopped_for_tool = any(reason in _TOOL_FINISHES for reason in reasons)
    call.requests = _read_requests(attributes, is_whole)
    call.is_log = attributes.get("logfire.span_type") == "log"


def _read_usage(attributes: Attributes, *, has_output: bool) -> Usage | None:
    prompt = _get(attributes, *_INPUT)
    output = _get(attributes, *_OUTPUT) if has_output else 0
    read = _get(attributes, *_CACHE_READ) or 0
    written = _get(attributes, *_CACHE_WRITE) or 0
    try:
        # Both conventions count cached tokens as input, and `Usage` does not.
        return Usage(prompt - read - written, output, read, written, _get(attributes, *_REASONING))
    except (TypeError, Refusal):  # A count is missing, or the counts contradict each other.
        return None


def _read_requests(attributes: Attributes, is_whole: bool) -> list[ToolRequest] | None:
    requests = []
    if messages := _parse_tables(attributes.get("gen_ai.output.messages")):
        for message in messages:
            for part in _parse_tables(message.get("parts")) or ():
                if part.get("type") in ("tool_call", "server_tool_call"):
                    built_in = part["type"] == "server_tool_call" or bool(part.get("builtin"))
                    requests.append(_read_request(part, "name", "id", "arguments", built_in=built_in))
        return requests
    messages = _unflatten(attributes, "llm.output_messages")
    if not (is_whole and messages):
        return None
    keys = ("tool_call.function.name", "tool_call.id", "tool_call.function.arguments")
    for message in messages:
        for call in _unflatten(message, "message.tool_calls"):  # `message.contents` may repeat them.
            requests.append(_read_request(call, *keys))
    return requests


def _read_request(call: Attributes, *keys: str, built_in: bool = False) -> ToolRequest:
    name, call_id, arguments = map(call.get, keys)
    return ToolRequest(str(name) if name else None, call_id, _parse_arguments(arguments), built_in)


def _read_tool(tool: Operation, attributes: Attributes) -> None:
    tool.name = _get_text(attributes, "gen_ai.tool.name", "tool.name") or ""
    tool.call_id = _get_text(attributes, "gen_ai.tool.call.id", "tool.id")
    tool.failed |= _get(attributes, "gen_ai.tool.status", "tool.status") == "error"
    tool.deferred = "pydantic_ai.tool.deferral.name" in attributes
    arguments = _get(attributes, "gen_ai.tool.call.arguments", "tool_arguments", "input.value")
    tool.arguments = _parse_arguments(arguments)
    tool.result = _get_text(attributes, "gen_ai.tool.call.result", "tool_response", "output.value")


def _read_documents(attributes: Attributes, is_whole: bool) -> list[dict[str, str]] | None:
    """Returns None unless the span shows every document."""
    tables = _parse_tables(attributes.get("gen_ai.retrieval.documents"))
    if tables is None:
        if not is_whole:
            return None
        tables = _unflatten(attributes, "retrieval.documents")
        if not tables:
            tables = _unflatten(attributes, "reranker.output_documents")
        # Flattened, an empty list looks like a hidden one. The span's output tells them apart.
        if not tables and _parse(attributes.get("output.value")) not in ([], {"documents": []}):
            return None
    documents = [_read_document(table) for table in tables]
    return documents if all(documents) else None


def _read_document(table: Attributes) -> dict[str, str]:
    text = _get(table, "content", "document.content", "page_content")
    document = {"id": _get(table, "id", "document.id"), "text": text}
    return {key: str(value) for key, value in document.items() if value is not None}


def list_operations(spans: Mapping[int, "ReadableSpan"]) -> list[Operation]:
    """Returns them depth first. Spans of other kinds are left out, and their children move up."""
    roots: list[Operation] = []
    siblings_under: dict[int | None, list[Operation]] = {}
    operations: dict[int | None, Operation] = {}
    for span_id, span in spans.items():  # A parent is always filed before its children.
        siblings = siblings_under[span_id] = siblings_under.get(read_parent(span), roots)
        if operation := read_span(span):
            if operation.is_log:
                _replace_opening(operation, siblings)
            siblings.append(operation)
            operations[span_id] = operation
            siblings_under[span_id] = operation.children
    _read_mcp_outcomes(spans.values(), operations)
    roots = _merge_nested(roots)
    repeats = _merge_apart(select_kinds(_flatten(roots), "model"))
    return list(_flatten(_drop(roots, repeats)))


def _replace_opening(log: Operation, siblings: list[Operation]) -> None:
    """Logfire's span ends as a stream opens, and a log later gives the reply. The two are one call."""
    for opening in siblings:
        is_bare = opening.requests is None and not (opening.usage or opening.failed or opening.is_log)
        is_alike = opening.scope == log.scope and not set(opening.models).isdisjoint(log.models)
        if is_bare and is_alike and opening.end and opening.start < opening.end <= log.start:
            siblings.remove(opening)
            log.start = opening.start
            log.children = opening.children
            return


def _read_mcp_outcomes(spans: Iterable["ReadableSpan"], operations: Mapping[int | None, Operation]) -> None:
    """Gives each tool of an MCP server the outcome of its last request.

    A server reports a failure in an ordinary reply, which the OpenAI Agents SDK records as a success. Only
    the MCP client's own span tells, and clients before version 2 make none.
    """
    served: set[str] = set()
    outcomes: dict[Operation, bool] = {}
    for span in spans:
        if span.name == "mcp_tools":  # The Agents SDK lists a server's tools.
            names = _parse((span.attributes or {}).get("output.value"))
            served.update(map(str, names if isinstance(names, list) else ()))
        tool = operations.get(read_parent(span))
        is_request = (span.attributes or {}).get("mcp.method.name") == "tools/call"
        # Not under any name: a tool of the application's own may call a server's, and recover from a failure.
        if is_request and span.end_time and tool and _is_named(tool, span.name.rpartition(" ")[2]):
            outcomes[tool] = _has_failed(span)
    for tool in operations.values():
        if tool in outcomes:
            tool.failed |= outcomes[tool]
        elif tool.kind == "tool":
            tool.hides_failure = any(_is_named(tool, name) for name in served)


def _is_named(tool: Operation, name: str) -> bool:
    """A framework may put the server's name before that of its tool."""
    return tool.name == name or tool.name.endswith(f"__{name}")


def select_kinds(operations: Iterable[Operation], *kinds: str) -> list[Operation]:
    return [operation for operation in operations if operation.kind in kinds]


def sort_by_start(operations: Iterable[Operation]) -> list[Operation]:
    return sorted(operations, key=lambda operation: operation.start)


def _flatten(operations: Sequence[Operation], above: tuple[Operation, ...] = ()) -> Iterator[Operation]:
    """Yields each operation, depth first, and tells it its ancestors."""
    for operation in operations:
        operation.above = above
        yield operation
        yield from _flatten(operation.children, (*above, operation))


def _merge_nested(operations: Sequence[Operation]) -> list[Operation]:
    """Merges each operation with those inside it that describe the same work."""
    merged = []
    for outer in operations:
        outer.children = _merge_nested(outer.children)
        repeats = [inner for inner in outer.children if _repeats(inner, outer)]
        if len(repeats) > 1 and _count_tokens(repeats) >= _count_tokens([outer]):
            merged += outer.children  # Such as retries: the inner spans are the calls that were billed.
            continue
        for inner in repeats:
            outer.children.remove(inner)
            outer.children += inner.children
        if len(repeats) == 1:
            _fill_in(outer, repeats[0])
        merged.append(outer)
    return merged


def _repeats(inner: Operation, outer: Operation) -> bool:
    if inner.kind != outer.kind:
        return False
    is_same_tool = inner.kind == "tool" and inner.name == outer.name and inner.scope != outer.scope
    return is_same_tool or inner.kind in ("model", "embedding")


def _count_tokens(calls: Sequence[Operation]) -> int:
    return sum(call.usage.total_tokens for call in calls if call.usage)


def _fill_in(kept: Operation, repeat: Operation) -> None:
    for name in _MERGED_FIELDS:
        if getattr(kept, name) is None:
            setattr(kept, name, getattr(repeat, name))
    if kept.kind == "tool":
        kept.failed |= repeat.failed
    kept.models += repeat.models
    kept.stopped_for_tool |= repeat.stopped_for_tool


def _merge_apart(calls: Sequence[Operation]) -> set[Operation]:
    """Returns the model calls that lie within another library's span with the same counts."""
    counts = {}
    for call in calls:
        if call.usage and call.end:
            # Not the whole `Usage`, since only one of two libraries may break it down.
            counts[call] = (call.usage.total_tokens, call.usage.output_tokens)
    unpaired = sorted(counts, key=lambda call: call.end or 0)
    repeats = set()
    while unpaired:
        inner = unpaired.pop(0)
        for outer in unpaired:
            if outer.scope != inner.scope and outer.start <= inner.start and counts[outer] == counts[inner]:
                _fill_in(outer, inner)
                unpaired.remove(outer)
                repeats.add(inner)
                break
    return repeats


def _drop(operations: Sequence[Operation], dropped: set[Operation]) -> list[Operation]:
    """Returns the operations without the dropped ones, whose children take their place."""
    kept = []
    for operation in operations:
        operation.children = _drop(operation.children, dropped)
        if operation in dropped:
            kept += operation.children
        else:
            kept.append(operation)
    return sort_by_start(kept)
