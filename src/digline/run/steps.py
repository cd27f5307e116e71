"""What a call's OpenTelemetry spans showed, as the plain data that runs store and reports show."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import structs

from digline.core.values import Usage
from digline.run.records import Number, Record

StepKind = Literal["agent", "model", "embedding", "tool", "retrieval", "rerank"]


class Step(Record):
    """One node of the tree. None means not reported."""

    kind: StepKind
    name: str
    depth: int = 0
    duration_ms: Number | None = None
    """None if it had not ended when the call did."""
    failed: bool = False
    usage: Usage | None = None
    cost_usd: Number | None = None
    documents: int | None = None
    arguments: str | None = None
    """A tool's arguments, or a retrieval's query."""
    result: str | None = None
    """A tool's result, or the error of a step that failed."""


class Trace(Record):
    steps: tuple[Step, ...] = ()
    """Depth first, and siblings in the order in which they started."""
    gaps: tuple[str, ...] = ()
    """Sentences on what the spans could not show, and how to mend that."""

    def mask(self, mask: Callable[[str], str]) -> "Trace":
        """Returns a copy in which every text has been through `mask`."""
        steps = (
            structs.replace(
                step,
                name=mask(step.name),
                arguments=step.arguments and mask(step.arguments),
                result=step.result and mask(step.result),
            )
            for step in self.steps
        )
        return Trace(tuple(steps), tuple(map(mask, self.gaps)))

    def without_arguments(self) -> "Trace":
        steps = tuple(structs.replace(step, arguments=None, result=None) for step in self.steps)
        return Trace(steps, self.gaps)


def join_traces(traces: Sequence[Trace | None]) -> Trace | None:
    """Returns the traces of a conversation's turns as one."""
    if not any(traces):
        return None
    steps: list[Step] = []
    gaps: list[str] = []
    for trace in filter(None, traces):
        steps.extend(trace.steps)
        gaps.extend(trace.gaps)
    return Trace(tuple(steps), tuple(dict.fromkeys(gaps)))
