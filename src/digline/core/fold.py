"""Several verdicts of one check on one case, as one verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from digline.core.errors import Problem
from digline.core.verdict import DECIMALS, Score, Verdict, at_least, status_of
from digline.core.wording import counted, listed


def fold(verdicts: Sequence[Verdict], min_agreement: float | None, *, worst: bool = False) -> Verdict:
    """The mean of the judged samples, or with `worst` the lowest, held against the threshold.

    It is an error when no sample was judged, or when too few share one status.
    """
    errors = [each for each in verdicts if each.status == "error"]
    judged = [each for each in verdicts if each.status != "error"]
    scores = [_score(each) for each in judged]
    passed = sum(each.passed for each in judged)
    agreement = max(passed, len(judged) - passed) / len(verdicts)
    metadata = {
        "samples": len(verdicts),
        "agreement": agreement,
        **({"spread": max(scores) - min(scores)} if scores else {}),
        "errored_samples": len(errors),
        "scores": scores,
    }
    if not judged:
        return _like(errors[0], None, f"no sample could be judged: {errors[0].reason}", metadata)

    lowest = min(judged, key=_badness if worst else _score)
    tally = f"{passed} of {counted(len(verdicts), 'sample')} passed"
    tally += f" and {len(errors)} could not be judged" if errors else ""
    # One sample over a cap settles a budget, whatever the others say.
    settled = worst and not lowest.passed
    if min_agreement is not None and not settled and not at_least(agreement, min_agreement):
        needed = math.ceil(round(min_agreement * len(verdicts), 3))
        example = errors[0] if errors else lowest
        reason = f"too few samples agree: {tally}, and `min_agreement` needs {needed} alike"
        return _like(example, None, f"{reason}. One of them: {example.reason}", metadata)
    if worst:
        metadata = {**lowest.score.metadata, **metadata}
        return _like(lowest, _score(lowest), f"{tally}. The worst: {lowest.reason}", metadata)
    mean = round(math.fsum(scores) / len(scores), DECIMALS)
    return _like(lowest, mean, f"{tally}. The lowest: {lowest.reason}", metadata)


def floor_problems(samples: int, min_agreement: float) -> Iterator[Problem]:
    """A floor between two counts would silently act as the higher one."""
    count = round(min_agreement * samples)
    if round(count / samples, DECIMALS) != round(min_agreement, DECIMALS):
        reachable = listed(f'"{each}/{samples}"' for each in range(samples, max(samples - 50, 0), -1))
        yield Problem(
            f"`min_agreement` is {min_agreement:g}, which {counted(samples, 'sample')} cannot give. "
            f"Write one of {reachable}.",
            "min_agreement",
        )


def _score(verdict: Verdict) -> float:
    return verdict.score.score or 0.0


def _badness(verdict: Verdict) -> tuple[float, float]:
    """Two measurements can round to one score; a budget's `ratio` still tells them apart."""
    return _score(verdict), -verdict.score.metadata.get("ratio", 0)


def _like(sample: Verdict, score: float | None, reason: str, metadata: Mapping[str, Any]) -> Verdict:
    folded, threshold = Score(sample.name, score, metadata), sample.threshold
    status = "error" if score is None else status_of(score, threshold)
    return Verdict(folded, threshold, status, reason, sample.tolerance)
