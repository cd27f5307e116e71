"""Sees what a score hides: a ban that one answer broke, and a part of a verdict that is newly wrong.

A check may name the parts of its verdict that are wrong: fields, patterns or tools. A result keeps those of
each sample, and an entry keeps every part that any of its samples had wrong. A part that is not among them is
*new*, and makes the row worse whatever its score. Each part is followed by itself, as a series of passes and
failures against a baseline in which it always passed. Pooled, many parts that are each seldom wrong would
look like one that always is.

An entry without parts is compared by score alone. Either it had nothing wrong, so that any wrong part lowers
the score, or an older digline wrote it and it is thin.

An ending that cuts an answer short is such a part too, of every verdict on that answer.
"""

from collections.abc import Iterable, Sequence

from msgspec import structs

from digline.checks.pii import LATER_DEFAULTS
from digline.core.verdict import at_least, status_of
from digline.gate.baseline import BaselineEntry
from digline.gate.spec import CheckSpec
from digline.gate.stats import count_passes, mean, samples_of
from digline.run.endings import CUT
from digline.run.results import CheckResult, conceal_part

SampleParts = Sequence[Sequence[str]]
"""The wrong parts of each sample."""
PART_THRESHOLD = 0.5
"""A part fails when it is wrong in most samples. In fewer, it must fall by more than noise."""


def is_unbroken_ban(check: CheckSpec, before: BaselineEntry | None) -> bool:
    return check.is_ban and (before is None or at_least(min(samples_of(before)), check.threshold))


def count_violations(check: CheckSpec, scored: CheckResult | BaselineEntry) -> int:
    samples = samples_of(scored)
    return len(samples) - count_passes(samples, check.threshold)


def gather_parts(now: CheckResult) -> tuple[str, ...] | None:
    """Returns the parts that an entry keeps of this result."""
    if not now.wrong_parts:
        return None
    return tuple(sorted(set().union(*now.wrong_parts)))


def lacks_parts(check: CheckSpec, entry: BaselineEntry) -> bool:
    """Tells whether something was wrong in an entry that does not say what."""
    return check.names_parts and entry.wrong_parts is None and min(samples_of(entry)) < 1


def find_unsought_parts(check: CheckSpec, before: BaselineEntry, now: CheckResult) -> list[str]:
    """Returns the wrong parts that the digline which wrote an entry without parts may not have looked for."""
    if not (check.pii and lacks_parts(check, before)):
        return []
    wrong = _conceal(gather_parts(now) or ())
    return [pattern.name for pattern in LATER_DEFAULTS if conceal_part(pattern.name) in wrong]


def trace_new_parts(before: BaselineEntry | None, samples: SampleParts) -> dict[str, list[float]]:
    """Returns each new part, with the score that each sample has on that part alone."""
    if before is None or before.wrong_parts is None:
        return {}
    known = _conceal(before.wrong_parts)
    traces: dict[str, list[float]] = {}
    for number, wrong in enumerate(samples):
        for part in wrong:
            if conceal_part(part) not in known:
                traces.setdefault(part, [1.0] * len(samples))[number] = 0.0
    return traces


def trace_new_cuts(
    check: CheckSpec, before: BaselineEntry | None, endings: SampleParts
) -> dict[str, list[float]]:
    """Does the same for the endings that cut an answer short. A budget does not read the answer."""
    if before is None or not before.endings or check.cap is not None:
        return {}
    traces = {}
    for cut in CUT:
        if cut not in before.endings and any(cut in ended for ended in endings):
            traces[cut] = [float(cut not in ended) for ended in endings]
    return traces


def make_part_entry(before: BaselineEntry) -> BaselineEntry:
    """Returns the entry as it stands for a new part, which was right in all its answers."""
    samples = (1.0,) * len(before.answer_scores)
    return structs.replace(before, status="pass", score=1.0, samples=samples, votes=False, wrong_parts=None)


def make_part_result(now: CheckResult, scores: Sequence[float]) -> CheckResult:
    score = mean(scores)
    status = status_of(score, PART_THRESHOLD)
    return structs.replace(now, status=status, score=score, samples=tuple(scores), wrong_parts=())


def has_other_parts(check: CheckSpec, before: BaselineEntry, now: BaselineEntry) -> bool:
    """Tells whether the new entry goes wrong in other ways than the old, whatever their scores."""
    if is_unbroken_ban(check, before) and not is_unbroken_ban(check, now):
        return True
    if before.wrong_parts is None:
        return now.wrong_parts is not None
    wrong_before = _conceal(before.wrong_parts)
    wrong_now = _conceal(now.wrong_parts or ())
    if not wrong_now <= wrong_before:
        return True
    # Fewer samples may only have missed a part that is still wrong at times.
    return wrong_now != wrong_before and len(now.answer_scores) >= len(before.answer_scores)


def _conceal(parts: Iterable[str]) -> set[str]:
    """Either side may come from a run that was stored without the names."""
    return set(map(conceal_part, parts))
