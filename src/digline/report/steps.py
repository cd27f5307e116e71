"""Words a trace's steps, for every output."""

from collections.abc import Iterator, Sequence

from digline.core.wording import format_dollars, pluralize, shorten
from digline.report.text import to_one_line
from digline.run.results import Step


def format_steps(steps: Sequence[Step]) -> Iterator[str]:
    """Yields a line for each step, drawn as a tree."""
    for branch, step in zip(draw_branches(steps), steps, strict=True):
        line = f"{step.kind} {step.name or '(unnamed)'}"
        if step.arguments is not None:
            line += f"({step.arguments})"
        if step.result is not None:
            line += f" -> {shorten(step.result, 200)}"
        yield to_one_line(f"{branch}{line} [{describe_step(step)}]")


def describe_step(step: Step) -> str:
    """`240 tokens, $0.0009, 31 ms`."""
    facts = [
        "failed" if step.failed else None,
        pluralize(step.usage.total_tokens, "token") if step.usage else None,
        None if step.cost_usd is None else format_dollars(step.cost_usd),
        None if step.documents is None else pluralize(step.documents, "document"),
        "not finished" if step.duration_ms is None else f"{step.duration_ms:,.0f} ms",
    ]
    return ", ".join(filter(None, facts))


def draw_branches(steps: Sequence[Step]) -> Iterator[str]:
    """Yields the lines of the tree that stand before each step."""
    continues: list[bool] = []
    for place, step in enumerate(steps):
        after = (steps[later].depth for later in range(place + 1, len(steps)))
        has_sibling = next((depth for depth in after if depth <= step.depth), None) == step.depth
        continues[step.depth :] = [has_sibling]
        trunk = "".join("│  " if goes_on else "   " for goes_on in continues[1:-1])
        yield f"{trunk}{'├─ ' if has_sibling else '└─ '}" if step.depth else ""
