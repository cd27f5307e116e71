"""Arranges a call's spans as a tree in which each piece of work stands once.

Two instrumentors often describe the same work: a framework's and an SDK's, or an SDK's own and another. The
second span is usually inside the first. Where the framework does not make its span the current one, as with
LangChain, it stands apart, and is known by its times and its token counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from digline.engine.tracing.conventions import Operation, read_span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_MERGED_FIELDS = ("provider", "usage", "cost_usd", "requests", "call_id", "arguments", "result", "documents")


def build_tree(spans: Mapping[int, "ReadableSpan"]) -> list[Operation]:
    """Returns the roots. Spans of other kinds are left out, and their children move up."""
    roots: list[Operation] = []
    siblings_under: dict[int | None, list[Operation]] = {}
    for span_id, span in spans.items():  # A parent is always filed before its children.
        siblings = siblings_under.get(span.parent.span_id if span.parent else None, roots)
        if operation := read_span(span):
            siblings.append(operation)
        siblings_under[span_id] = operation.children if operation else siblings
    roots = _merge_nested(roots)
    models = [operation for operation, _ in walk(roots) if operation.kind == "model"]
    return _drop(roots, _merge_apart(models))


def walk(
    operations: Sequence[Operation], above: tuple[Operation, ...] = ()
) -> Iterator[tuple[Operation, tuple[Operation, ...]]]:
    """Yields each operation, depth first, with its ancestors."""
    for operation in operations:
        yield operation, above
        yield from walk(operation.children, (*above, operation))


def _merge_nested(operations: Sequence[Operation]) -> list[Operation]:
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
    kept.models += repeat.models
    kept.stopped_for_tool |= repeat.stopped_for_tool


def _merge_apart(calls: Sequence[Operation]) -> set[Operation]:
    """Returns the model calls that lie within another library's span with the same counts."""
    unpaired = [call for call in calls if call.usage and call.end]
    unpaired.sort(key=lambda call: call.end or 0)
    repeats = set()
    while unpaired:
        inner = unpaired.pop(0)
        for outer in unpaired:
            if outer.scope != inner.scope and outer.start <= inner.start and _counts_agree(outer, inner):
                _fill_in(outer, inner)
                unpaired.remove(outer)
                repeats.add(inner)
                break
    return repeats


def _counts_agree(one: Operation, other: Operation) -> bool:
    assert one.usage and other.usage
    # Not the whole `Usage`, since only one of two libraries may break it down.
    same_total = one.usage.total_tokens == other.usage.total_tokens
    return same_total and one.usage.output_tokens == other.usage.output_tokens


def _drop(operations: Sequence[Operation], dropped: set[Operation]) -> list[Operation]:
    """Returns the operations without the dropped ones, whose children take their place."""
    kept = []
    for operation in operations:
        operation.children = _drop(operation.children, dropped)
        if operation in dropped:
            kept += operation.children
        else:
            kept.append(operation)
    return sorted(kept, key=lambda operation: operation.start)
