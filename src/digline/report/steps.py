"""Words a trace's steps, for the terminal and the HTML report."""

from collections.abc import Iterator, Sequence

from digline.core.wording import pluralize
from digline.report.text import format_dollars
from digline.run.steps import Step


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
        trunk = "".join("│  " if each else "   " for each in continues[1:-1])
        yield f"{trunk}{'├─ ' if has_sibling else '└─ '}" if step.depth else ""
