"""Folds a check's verdicts on a case's samples into one measure."""

from collections.abc import Mapping, Sequence
from typing import Any

from digline.core.base import AssertionBase
from digline.core.checks.budgets import Budget
from digline.core.fold import fold
from digline.core.identity import unwrapped
from digline.core.verdict import Verdict
from digline.run.evidence import Masker
from digline.run.results import Measure

_NO_METADATA: Mapping[str, Any] = {}  # Shared, since most checks have none.


def measure_of(
    check: AssertionBase, draws: Sequence[Verdict], floor: float | None, masker: Masker, *, adaptive: bool
) -> Measure:
    inner = unwrapped(check)
    budget = inner.MEASURE if isinstance(inner, Budget) else None
    verdict = draws[0] if len(draws) == 1 else fold(draws, floor, worst=budget is not None)
    judged = [draw for draw in draws if draw.status != "error"]
    metadata = verdict.score.metadata
    return Measure(
        status=verdict.status,
        score=verdict.score.score,
        reason=masker.text(verdict.reason),
        samples=_samples(check is not inner, draws, adaptive),
        errored=len(draws) - len(judged),
        measured=tuple(draw.score.metadata[budget] for draw in judged) if budget else (),
        metadata=masker.metadata(metadata) if metadata else _NO_METADATA,
        shown=_most_telling(draws),
        expected_calls=masker.calls(getattr(inner, "expected_calls", None)),
        adaptive=adaptive,
    )


def _samples(repeated: bool, draws: Sequence[Verdict], adaptive: bool) -> tuple[float, ...]:
    if len(draws) > 1 or adaptive:
        return tuple(draw.score.score for draw in draws if draw.score.score is not None)
    # One answer: a repeated judge's votes are then the only draws there are.
    return tuple(draws[0].score.metadata.get("scores", ())) if repeated else ()


def _most_telling(draws: Sequence[Verdict]) -> int:
    if len(draws) == 1:
        return 0
    scores = [2.0 if draw.score.score is None else draw.score.score for draw in draws]
    return scores.index(min(scores))
