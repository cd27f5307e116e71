"""Lists a call's tool calls, from the tools that ran and those that a model asked for.

A request that no tool's span answers still counts, since the application may run its tools untraced.
"""

from collections.abc import Callable, Sequence
from typing import Any

from digline.core.data import to_json
from digline.engine.tracing.conventions import Operation, Request
from digline.engine.tracing.tree import walk

# Its agents make a span for every tool that they run, and also ask for their final output as a tool call.
_TRACES_EVERY_TOOL = "pydantic-ai"


def list_tool_calls(roots: Sequence[Operation]) -> list[dict[str, Any]] | None:
    """Returns the calls in the order in which they started. None unless the spans would show every one."""
    tools = _list_tools(roots)
    models = [(operation, above) for operation, above in walk(roots) if operation.kind == "model"]
    if not (tools or models):
        return None
    requests = []
    for model, above in models:
        if not _shows_its_calls(model, above, tools):
            return None
        requests += [(model, request) for request in model.requests or ()]

    unanswered = _pair_up(sorted(requests, key=lambda pair: pair[0].start), tools)
    trusted = {model for model, above in models if _runs_traced_tools(above)}
    calls = [(tool.start, _describe_run(tool)) for tool in tools]
    for model, request in unanswered:
        if request.built_in or model not in trusted:
            calls.append((model.end or model.start, _describe_request(request.name, request.arguments)))
    return [call for _, call in sorted(calls, key=lambda pair: pair[0])]


def _list_tools(roots: Sequence[Operation]) -> list[Operation]:
    """Returns the tools' spans by their start. One that was deferred and then ran stands once."""
    tools = [operation for operation, _ in walk(roots) if operation.kind == "tool"]
    tools.sort(key=lambda tool: tool.start)
    ran = {tool.call_id for tool in tools if tool.call_id and not tool.deferred}
    return [tool for tool in tools if not (tool.deferred and tool.call_id in ran)]


def may_have_asked(model: Operation) -> bool:
    """Tells whether a model call asked for a tool, or could have without its span showing it."""
    return model.stopped_for_tool or bool(model.requests) or (model.requests is None and not model.failed)


def _runs_traced_tools(above: Sequence[Operation]) -> bool:
    return bool(above) and above[-1].kind == "agent" and above[-1].scope == _TRACES_EVERY_TOOL


def _shows_its_calls(model: Operation, above: Sequence[Operation], tools: Sequence[Operation]) -> bool:
    if model.end is None:
        return False
    if model.requests or not may_have_asked(model) or _runs_traced_tools(above):
        return True
    if model.stopped_for_tool:
        return any(tool.start >= model.start for tool in tools)
    # The reason for stopping proves nothing alone: some models give `stop` with a tool call.
    return bool(tools) or any(outer.kind == "agent" for outer in above)


def _pair_up(
    requests: Sequence[tuple[Operation, Request]], tools: Sequence[Operation]
) -> list[tuple[Operation, Request]]:
    """Gives each tool the arguments that its span lost, and returns the requests that no tool answered."""
    waiting = list(requests)
    unpaired = list(tools)
    rules: list[Callable[[Request, Operation], bool]] = [
        lambda request, tool: request.id is not None and request.id == tool.call_id,
        lambda request, tool: request.arguments == tool.arguments or _lost_its_key(request, tool),
        lambda request, tool: request.id is None or tool.call_id is None,
    ]
    for is_answer in rules:
        for model, request in list(waiting):
            later = [tool for tool in unpaired if tool.name == request.name and tool.start >= model.start]
            tool = next((tool for tool in later if is_answer(request, tool)), None)
            if tool is None:
                continue
            waiting.remove((model, request))
            unpaired.remove(tool)
            is_lost = _lost_its_key(request, tool) or not isinstance(tool.arguments, dict)
            if is_lost and request.arguments is not None:
                tool.arguments = request.arguments
    return waiting


def _lost_its_key(request: Request, tool: Operation) -> bool:
    """OpenInference records a lone argument as its bare value."""
    if not isinstance(request.arguments, dict) or len(request.arguments) != 1:
        return False
    (value,) = request.arguments.values()
    return tool.arguments in (value, str(value), to_json(value))


def _describe_request(name: str | None, arguments: Any) -> dict[str, Any]:
    return {"tool": name, "arguments": arguments, "status": "not_reported", "result_absence": "not_reported"}


def _describe_run(tool: Operation) -> dict[str, Any]:
    if tool.deferred or tool.end is None:
        return _describe_request(tool.name or None, tool.arguments)
    result = {"result_absence": "not_reported"} if tool.result is None else {"result": tool.result}
    status = "error" if tool.failed else "success"
    return {"tool": tool.name or None, "arguments": tool.arguments, "status": status, **result}
