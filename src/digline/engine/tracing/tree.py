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
    return _drop(roots, _merge_apart([each for each, _ in walk(roots) if each.kind == "model"]))


def walk(
    operations: Sequence[Operation], above: tuple[Operation, ...] = ()
) -> Iterator[tuple[Operation, tuple[Operation, ...]]]:
    """Yields each operation, depth first, with its ancestors."""
    for each in operations:
        yield each, above
        yield from walk(each.children, (*above, each))


def _merge_nested(operations: Sequence[Operation]) -> list[Operation]:
    merged = []
    for outer in operations:
        outer.children = _merge_nested(outer.children)
        repeats = [each for each in outer.children if _repeats(each, outer)]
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
    return sum(each.usage.total_tokens for each in calls if each.usage)


def _fill_in(kept: Operation, repeat: Operation) -> None:
    for name in _MERGED_FIELDS:
        if getattr(kept, name) is None:
            setattr(kept, name, getattr(repeat, name))
    kept.models += repeat.models
    kept.stopped_for_tool |= repeat.stopped_for_tool


def _merge_apart(calls: Sequence[Operation]) -> set[Operation]:
    """Returns the model calls that lie within another library's span with the same counts."""
    unpaired = sorted((each for each in calls if each.usage and each.end), key=lambda each: each.end or 0)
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
    # Not the whole `Usage`, since only one of two libraries may break it down.
    ours, theirs = (
        each.usage and (each.usage.total_tokens, each.usage.output_tokens) for each in (one, other)
    )
    return ours == theirs


def _drop(operations: Sequence[Operation], dropped: set[Operation]) -> list[Operation]:
    kept = []
    for each in operations:
        each.children = _drop(each.children, dropped)
        kept += each.children if each in dropped else [each]
    return sorted(kept, key=lambda each: each.start)
