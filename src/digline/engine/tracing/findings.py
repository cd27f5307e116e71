"""Concludes from a call's spans what it cost, which tools it called and what it retrieved.

A total is given only if it is whole. Wherever the spans leave one in doubt it is None, and the trace gains a
sentence that says why.

Tool calls are read from the tools' own spans, and from the requests in the models' replies. A request that no
tool's span answers still counts, since the application may run its tools untraced.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

from digline.core.data import to_json
from digline.core.values import Usage
from digline.core.wording import shorten
from digline.engine.tracing.conventions import (
    Operation,
    ToolRequest,
    list_operations,
    read_scope,
    read_span,
    select_kinds,
    sort_by_start,
)
from digline.run.results import Step, Trace
from digline.run.usage import UnknownPrice, find_list_price, price_usage

if TYPE_CHECKING:
    from digline.engine.tracing.collector import Recording


_BILLED = ("model", "embedding")
_RETRIEVING = ("retrieval", "rerank")
_SPEND = ("usage", "cost_usd")
_EVERYTHING = (*_SPEND, "tool_calls", "context")
_LISTED_AS = {
    "aws.bedrock": "aws", "bedrock": "aws", "azure.ai.openai": "azure", "azure.ai.inference": "azure",
    "gcp.gemini": "google", "gcp.gen_ai": "google", "gcp.vertex_ai": "google", "vertexai": "google",
    "mistral_ai": "mistral", "mistralai": "mistral", "x_ai": "x-ai", "xai": "x-ai",
}  # fmt: skip
_BEDROCK_NAME = re.compile(r"[a-z]+\.[a-z]")
# Its agents make a span for every tool that they run, and also ask for their final output as a tool call.
_TRACES_EVERY_TOOL = "pydantic-ai"

_NO_SPANS = (
    "no span of a model, a tool or a retrieval came from this call. Turn the framework's instrumentation on, "
    "in this process and on the global tracer provider."
)
_STRAYS = (
    "a span started outside every case while this call ran, so what it shows is unknown for this call. "
    "Run work on other threads with `contextvars.copy_context().run`."
)
_MISSED_START = (
    "the tracer provider was set during this call, so spans may be missing. Set it on import or in a fixture."
)
_UNFINISHED = "a span had not ended when the call did, so what it shows is unknown."
_CAPTURE = (
    "Have the instrumentor record content: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
)
_INCLUDE_USAGE = 'An OpenAI stream needs `stream_options={"include_usage": True}`.'
_NO_TOOLS = f"the spans do not show which tools were called. {_CAPTURE}"
_NO_DOCUMENTS = f"a retrieval's span does not list all its documents. {_CAPTURE}"


@dataclass(slots=True)
class Findings:
    """What the spans of one call show. None means not known."""

    trace: Trace
    tool_calls: list[dict[str, Any]] | None = None
    context: list[dict[str, str]] | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    known_usage: Usage | None = None
    """Of the model calls that gave theirs."""
    known_usd: float = 0.0
    models: tuple[str, ...] = ()


def read_recording(recording: "Recording") -> Findings:
    operations = list_operations(recording.spans)
    billed = select_kinds(operations, *_BILLED)
    gaps = []
    for call in billed:
        if gap := _price(call, recording.abandoned):
            gaps.append(gap)
    findings = Findings(Trace(), _list_tool_calls(operations), _list_documents(operations))
    findings.models = tuple(sorted({call.name for call in billed if call.kind == "model" and call.models}))
    _add_totals(findings, billed)

    ended_kinds = {operation.kind for operation in operations if operation.end}
    if findings.tool_calls is None and "model" in ended_kinds:
        gaps.append(_NO_TOOLS)
    if findings.context is None and ended_kinds.intersection(_RETRIEVING):
        gaps.append(_NO_DOCUMENTS)
    for gap, doubted in _find_doubts(recording, operations):
        gaps.append(gap)
        for name in doubted:
            setattr(findings, name, None)
    if not (gaps or operations):
        gaps.append(_NO_SPANS)
    findings.trace = Trace(tuple(map(_to_step, operations)), tuple(dict.fromkeys(gaps)))
    return findings


def _add_totals(findings: Findings, billed: Sequence[Operation]) -> None:
    if usages := [call.usage for call in billed if call.usage]:
        findings.known_usage = reduce(add, usages)
    if len(usages) == len(billed):
        findings.usage = findings.known_usage
    costs = [call.cost_usd for call in billed if call.cost_usd is not None]
    findings.known_usd = sum(costs)
    if billed and len(costs) == len(billed):
        findings.cost_usd = findings.known_usd


def _price(call: Operation, abandoned: bool) -> str | None:
    """Gives a model call its list price, unless its span has a cost. Returns why it could not."""
    if call.end is None:
        return None
    name = shorten(call.name, 80)
    if call.usage is None:
        gap = f"a call to `{name}` has no token counts, so the total is unknown."
        if call.failed or abandoned:
            return gap
        return f"{gap} {_INCLUDE_USAGE}"
    if call.cost_usd is not None:
        return None
    provider = call.provider and _LISTED_AS.get(call.provider.lower(), call.provider.lower())
    for model in call.models:
        with suppress(UnknownPrice):
            call.cost_usd = price_usage(provider, model, call.usage)
            return None
    # A framework gives its own name as the provider, and a client that of its protocol or its gateway.
    for model in call.models:
        # Bedrock's names, such as `us.anthropic.…`, are in no other list.
        if price := find_list_price("aws" if _BEDROCK_NAME.match(model) else "openai", model, call.usage):
            call.cost_usd = price.cost(call.usage)
            return None
    return f"no price is known for `{name}`, so the cost is unknown. Return `Response(cost_usd=...)`."


def _find_doubts(recording: "Recording", own: Sequence[Operation]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yields each reason to think that work went unseen, with the fields of `Findings` that it bears on."""
    if recording.missed_start:
        yield _MISSED_START, _EVERYTHING
    for span in recording.strays:
        stray = read_span(span)
        if stray and (fields := _list_affected(stray)):
            yield _STRAYS, fields
    for operation in own:
        if operation.end is not None:
            continue
        if operation.kind == "tool":
            yield _UNFINISHED, ()  # A tool that has started was called, however it ends.
        else:
            yield _UNFINISHED, _list_affected(operation) or _EVERYTHING
    for span in recording.spans.values():
        # OpenInference may say what a span is only as it ends.
        if span.end_time is None and read_scope(span).startswith("openinference") and not read_span(span):
            yield _UNFINISHED, _EVERYTHING


def _list_affected(operation: Operation) -> list[str]:
    """Returns the findings that this operation would add to."""
    affected: list[str] = []
    if operation.kind in _BILLED:
        affected += _SPEND
    if operation.kind == "tool" or (operation.kind == "model" and _may_have_asked(operation)):
        affected.append("tool_calls")
    if operation.kind in _RETRIEVING:
        affected.append("context")
    return affected


def _list_documents(operations: Sequence[Operation]) -> list[dict[str, str]] | None:
    """Returns the documents of each retrieval in turn. A reranker's replace those that came before it."""
    kept: list[Operation] = []
    for operation in sort_by_start(select_kinds(operations, *_RETRIEVING)):
        if select_kinds(operation.above, *_RETRIEVING):
            continue
        if operation.kind == "rerank":
            kept = [earlier for earlier in kept if earlier.kind == "rerank"]
        kept.append(operation)
    if not kept:
        return None
    documents = []
    for operation in kept:
        if operation.documents is None:
            return None
        documents += operation.documents
    return documents


def _to_step(operation: Operation) -> Step:
    step = Step(operation.kind, operation.name, len(operation.above), failed=operation.failed)
    step.usage, step.cost_usd = operation.usage, operation.cost_usd
    step.arguments, step.result = operation.arguments, operation.result
    if not isinstance(operation.arguments, str | None):
        step.arguments = to_json(operation.arguments, fallback=repr)
    if operation.end is not None:
        step.duration_ms = round((operation.end - operation.start) / 1e6, 3)
    if operation.documents is not None:
        step.documents = len(operation.documents)
    return step


def _list_tool_calls(operations: Sequence[Operation]) -> list[dict[str, Any]] | None:
    """Returns the calls in the order in which they started. None unless the spans would show every one."""
    models = sort_by_start(select_kinds(operations, "model"))
    tools = sort_by_start(select_kinds(operations, "tool"))
    ran = {tool.call_id for tool in tools if tool.call_id and not tool.deferred}
    # One that was deferred and then ran stands once.
    tools = [tool for tool in tools if not (tool.deferred and tool.call_id in ran)]
    if not (tools or models):
        return None
    answered = _find_answered(models, tools)
    if not all(model in answered or _shows_its_calls(model, tools) for model in models):
        return None
    unanswered = _pair_up(models, tools)
    calls = [(tool.start, _describe_run(tool)) for tool in tools]
    for model, request in unanswered:
        if request.built_in or not _runs_traced_tools(model):
            calls.append((model.end or model.start, _describe_request(request.name, request.arguments)))
    return [call for _, call in sorted(calls, key=lambda pair: pair[0])]


def _may_have_asked(model: Operation) -> bool:
    """Tells whether a model call asked for a tool, or could have without its span showing it."""
    return model.stopped_for_tool or bool(model.requests) or (model.requests is None and not model.failed)


def _runs_traced_tools(model: Operation) -> bool:
    return any(parent.kind == "agent" and parent.scope == _TRACES_EVERY_TOOL for parent in model.above[-1:])


def _find_answered(models: Sequence[Operation], tools: Sequence[Operation]) -> set[Operation]:
    """Returns the model calls that stopped for a tool, and have a tool's span to themselves.

    That must start before the next model call, which may have asked for it. A parallel branch has no say.
    """
    unclaimed = list(tools)
    answered = set()
    for model in models:
        if not (model.stopped_for_tool and model.end):
            continue
        later = []
        for other in models:
            branch = next(step for step in (*other.above, other) if step not in model.above)
            if branch.start > model.end:
                later.append(other.start)
        for tool in unclaimed:
            if model.start <= tool.start <= min(later, default=tool.start):
                unclaimed.remove(tool)
                answered.add(model)
                break
    return answered


def _shows_its_calls(model: Operation, tools: Sequence[Operation]) -> bool:
    if model.end is None:
        return False
    if model.requests or not _may_have_asked(model) or _runs_traced_tools(model):
        return True
    # The reason for stopping proves nothing alone: some models give `stop` with a tool call.
    return not model.stopped_for_tool and bool(tools or select_kinds(model.above, "agent"))


def _pair_up(models: Sequence[Operation], tools: Sequence[Operation]) -> list[tuple[Operation, ToolRequest]]:
    """Gives each tool the arguments that its span lost, and returns the requests that no tool answered."""
    waiting = [(model, request) for model in models for request in model.requests or ()]
    unpaired = list(tools)
    for is_answer in (_share_id, _share_arguments, _lack_an_id):  # The surest sign first.
        for model, request in list(waiting):
            for tool in unpaired:
                if tool.name == request.name and tool.start >= model.start and is_answer(request, tool):
                    waiting.remove((model, request))
                    unpaired.remove(tool)
                    _restore_arguments(request, tool)
                    break
    return waiting


def _share_id(request: ToolRequest, tool: Operation) -> bool:
    return request.id is not None and request.id == tool.call_id


def _share_arguments(request: ToolRequest, tool: Operation) -> bool:
    return request.arguments == tool.arguments or _lost_its_key(request, tool)


def _lack_an_id(request: ToolRequest, tool: Operation) -> bool:
    return request.id is None or tool.call_id is None


def _restore_arguments(request: ToolRequest, tool: Operation) -> None:
    is_lost = _lost_its_key(request, tool) or not isinstance(tool.arguments, dict)
    if is_lost and request.arguments is not None:
        tool.arguments = request.arguments


def _lost_its_key(request: ToolRequest, tool: Operation) -> bool:
    """Tells whether the tool's span has the request's lone argument as a bare value, as in OpenInference."""
    if not isinstance(request.arguments, dict) or len(request.arguments) != 1:
        return False
    (value,) = request.arguments.values()
    return tool.arguments in (value, str(value), to_json(value))


def _describe_request(name: str | None, arguments: Any) -> dict[str, Any]:
    return {"tool": name, "arguments": arguments, "status": "not_reported", "result_absence": "not_reported"}


def _describe_run(tool: Operation) -> dict[str, Any]:
    call = _describe_request(tool.name or None, tool.arguments)
    if tool.deferred or tool.end is None:
        return call
    if tool.failed or not tool.hides_failure:
        call["status"] = "error" if tool.failed else "success"
    if tool.result is not None:
        del call["result_absence"]
        call["result"] = tool.result
    return call
