"""Words a budget in its own unit, dollars or milliseconds, since its score means little to a reader."""

import math
from collections.abc import Sequence

from digline.gate.baseline import BaselineEntry
from digline.gate.rows import format_amount
from digline.gate.spec import CheckSpec

_MOST_DIGITS = 9


def format_amounts(budget: CheckSpec, *values: float) -> list[str]:
    """Writes measurements with the fewest digits that keep them apart."""
    for digits in range(3, _MOST_DIGITS + 1):
        texts = [format_amount(budget, value, digits) for value in values]
        if len(set(texts)) == len(set(values)):
            return texts
    return [format_amount(budget, value) for value in values]


def find_amount(budget: CheckSpec, score: float) -> float:
    """Returns the measurement that gets this score, which must be above 0."""
    return (budget.cap or 0) * (1 / score - 1)


def describe_excess(budget: CheckSpec, measured: Sequence[float]) -> str:
    """Says which limit a failing budget is over."""
    cap = budget.cap or 0
    if max(measured) > cap:
        worst, limit = format_amounts(budget, max(measured), cap)
        return f"over the budget: {worst}, and the cap is {limit}"
    worst, limit = format_amounts(budget, max(measured), find_amount(budget, budget.threshold))
    return f"over the budget: {worst}, and the threshold allows {limit}"


def describe_move(budget: CheckSpec, before: BaselineEntry, now: Sequence[float], tolerance: float) -> str:
    """Returns `from $0.002 to $0.003`, and how that stands to the tolerance."""
    then = math.fsum(before.measured) / len(before.measured)
    today = math.fsum(now) / len(now)
    is_sampled = len(before.measured) > 1 or len(now) > 1
    if not is_sampled and today > then and 0 < tolerance < before.score:
        old, new, most = format_amounts(budget, then, today, find_amount(budget, before.score - tolerance))
        return f"from {old} to {new}, and the tolerance allows {most}"
    old, new = format_amounts(budget, then, today)
    average = " on average" if is_sampled else ""
    return f"from {old} to {new}{average}, more than the tolerance allows"
