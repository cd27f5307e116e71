"""A verdict is what a check says of one answer: pass, fail, or that it could not judge.

The status always follows from the score and the threshold, and an error has no score. `reduce_samples` makes
one verdict of a check's verdicts on several samples. The counts that some checks keep in their metadata are
defined here too, because it has to add those up.

`if verdict:` has two meanings. Of what a check returned, it asks whether that passed. In a check's guard,
`if problem := self._guard(inputs)`, it asks whether there is a verdict at all. `_read_truth` tells them apart
by who made the verdict, and raises where it cannot, since a wrong guess either way could pass a bad answer.
"""

import copy
import math
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from itertools import product
from types import CodeType
from typing import Any, Literal, NamedTuple

from digline.core.errors import Problem, Refusal
from digline.core.fields import is_amount, is_number
from digline.core.wording import describe, join_names, pluralize

Status = Literal["pass", "fail", "error"]

DECIMALS = 6

TIE = 0.5
"""The score of an answer that is neither better nor worse than the approved one."""

# Metadata keys: how many comparisons with the approved answer a judge made, and in how many of them it
# changed its mind with the order of the two answers.
PAIRS_JUDGED = "pairs_judged"
PAIRS_FLIPPED = "pairs_flipped"

DIFFERENT_CALL = "different_call"  # In metadata: the first call that differs, from 1, and of how many.
FIELD_COUNTS = "field_counts"
"""Metadata key: `[matched, total]` for each field of an output, by its name. Never a field's value."""

FieldCounts = Mapping[str, Sequence[float]]


def at_least(value: float, limit: float) -> bool:
    """Scores and limits compare at six decimals, inclusively, so 2/3 meets 0.666667."""
    return value >= limit or round(value, DECIMALS) >= round(limit, DECIMALS)


def status_of(score: float | None, threshold: float) -> Status:
    if score is None:
        return "error"
    return "pass" if at_least(score, threshold) else "fail"


def is_score(value: object) -> bool:
    return isinstance(value, (float, int)) and not isinstance(value, bool) and 0 <= value <= 1


def to_python_scalar(value: Any) -> Any:
    """Returns a NumPy or PyTorch scalar, a `Decimal` or a `Fraction` as Python's own bool, int or float."""
    if type(value) is float:  # Nearly every score is, and the test for a `Fraction` is slow.
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    if isinstance(value, Decimal | Fraction):
        return float(value)
    return value


@dataclass(frozen=True, slots=True)
class Score:
    name: str
    score: float | None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.score is not None and not is_score(self.score):
            raise Refusal(f"A score is a number from 0 to 1, not {describe(self.score)}.")
        if not isinstance(self.name, str) or not isinstance(self.metadata, Mapping):
            raise Refusal("A `Score` takes text for `name` and a mapping for `metadata`.")


class Origin(NamedTuple):
    """Where a verdict came from."""

    check: Any
    inputs: Any
    caller: CodeType | None = None
    """The function that called the check, if that was called by another check."""
    result: Any = None
    """The `CheckResult`, if the engine ran the check."""


class _KnowsItsOrigin:
    """A slot for the `Origin`. Unlike a field, it is neither compared nor copied."""

    __slots__ = ("_origin",)


@dataclass(frozen=True, slots=True, repr=False)
class Verdict(_KnowsItsOrigin):
    """One check's finding on one answer. It is true if it passed, and an error is neither true nor false."""

    score: Score
    threshold: float
    status: Status
    reason: str
    tolerance: float = 0.0
    wrong_parts: tuple[str, ...] | None = field(default=None, kw_only=True, compare=False)
    """The names of the fields, patterns or the like that were wrong. None if the check names no parts.

    Baselines store them, so a name comes from the check or the case, and never from the answer.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.score, Score) or not isinstance(self.reason, str):
            raise Refusal("A `Verdict` takes a `Score` for `score` and text for `reason`.")
        if not is_score(self.threshold) or not is_score(self.tolerance):
            raise Refusal("A `Verdict` takes numbers from 0 to 1 for `threshold` and `tolerance`.")
        value = self.score.score
        implied = status_of(value, self.threshold)
        if self.status != implied:
            raise Refusal(
                f"A score of {value} against a threshold of {self.threshold} is `{implied}`, "
                f"not `{self.status}`. Build verdicts with `_graded`, `_binary` or `_error`."
            )

    def __bool__(self) -> bool:
        return self.passed or _read_truth(self)

    def __repr__(self) -> str:
        # pytest cuts the middle out of a long repr, so what explains a failed `assert` comes first.
        limits = f"threshold={self.threshold}, tolerance={self.tolerance}"
        return f"Verdict(status={self.status!r}, reason={self.reason!r}, score={self.score!r}, {limits})"

    @property
    def name(self) -> str:
        return self.score.name

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    @property
    def has_faults_by_part(self) -> bool:
        """Whether it names its parts, and something is wrong, if only something that is no part."""
        return self.wrong_parts is not None and (bool(self.wrong_parts) or self.score.score != 1)


class DraftVerdict(Verdict):
    """A verdict that its check has made and not yet returned.

    It is always true, so that the check can write `if unreadable := self._accept(output)`.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        return True


def with_origin(verdict: Verdict, origin: Origin) -> Verdict:
    """Returns a copy that is no draft, and knows which check gave it."""
    if isinstance(verdict, DraftVerdict):
        values = verdict.score, verdict.threshold, verdict.status, verdict.reason, verdict.tolerance
        final = Verdict(*values, wrong_parts=verdict.wrong_parts)
    else:
        final = copy.copy(verdict)  # Several checks may return the same one.
    object.__setattr__(final, "_origin", origin)
    return final


def get_origin(verdict: Verdict) -> Origin | None:
    """Returns None for a verdict that was built or copied, and that no check has returned since."""
    return getattr(verdict, "_origin", None)


IN_CHECK = ContextVar("digline_in_check", default=False)
RUNNING_CHECKS: list[None] = []
"""An item for each check that is running on any thread. A thread that a check starts lacks `IN_CHECK`."""


def _read_truth(verdict: Verdict) -> bool:
    """Returns the truth of a verdict that did not pass. Raises `Refusal` if it has none."""
    __tracebackhide__ = True
    origin = get_origin(verdict)
    if origin is None and IN_CHECK.get():
        return True
    if verdict.status == "error":
        raise Refusal(f"`{verdict.name}` could not judge, so it is neither true nor false: {verdict.reason}")
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    may_be_a_guard = False
    if origin is None:
        # No check started the main thread, though one that hung may still be running beside it.
        may_be_a_guard = bool(RUNNING_CHECKS) and frames[-1].f_globals.get("__name__") == "threading"
    elif origin.caller and IN_CHECK.get():
        # Once the function that asked for it has returned, it is a helper's result.
        may_be_a_guard = all(frame.f_code is not origin.caller for frame in frames)
    if may_be_a_guard:
        raise Refusal(
            f"a helper returned a failed verdict of `{verdict.name}`, whose truth could mean two things. "
            "Test it with `is not None` or with `.passed`."
        )
    return False


def reduce_samples(
    verdicts: Sequence[Verdict], min_agreement: float | None, *, worst: bool = False
) -> Verdict:
    """Reduces one check's verdicts on several samples to one: their mean, or with `worst` the lowest.

    It is an error when no sample was judged, or when fewer than `min_agreement` share one status.
    """
    errors = [verdict for verdict in verdicts if verdict.status == "error"]
    judged = [verdict for verdict in verdicts if verdict.status != "error"]
    scores = list(map(_get_score, judged))
    passed = sum(verdict.passed for verdict in judged)
    agreement = max(passed, len(judged) - passed) / len(verdicts)
    metadata: dict[str, Any] = {"samples": len(verdicts), "agreement": agreement}
    if scores:
        metadata["spread"] = max(scores) - min(scores)
    metadata |= {"errored_samples": len(errors), "scores": scores, **_combine_counts(judged)}
    if not judged:
        return _copy_verdict(errors[0], None, f"no sample could be judged: {errors[0].reason}", metadata)

    lowest = min(judged, key=_rank_worst_first if worst else _get_score)
    counts = f"{passed} of {pluralize(len(verdicts), 'sample')} passed"
    if errors:
        counts += f" and {len(errors)} could not be judged"
    # One sample over a cap settles a budget, whatever the others say.
    is_decided = worst and not lowest.passed
    if min_agreement is not None and not is_decided and not at_least(agreement, min_agreement):
        needed = math.ceil(round(min_agreement * len(verdicts), 3))
        example = errors[0] if errors else lowest
        reason = f"too few samples agree: {counts}, and `min_agreement` needs {needed} alike"
        return _copy_verdict(example, None, f"{reason}. One of them: {example.reason}", metadata)
    if worst:
        metadata = {**lowest.score.metadata, **metadata}
        return _copy_verdict(lowest, _get_score(lowest), f"{counts}. The worst: {lowest.reason}", metadata)
    if DIFFERENT_CALL in lowest.score.metadata:
        metadata[DIFFERENT_CALL] = lowest.score.metadata[DIFFERENT_CALL]
    mean = round(math.fsum(scores) / len(scores), DECIMALS)
    reduced = _copy_verdict(lowest, mean, f"{counts}. The lowest: {lowest.reason}", metadata)
    return replace(reduced, wrong_parts=_vote_on_parts(judged))


def _vote_on_parts(verdicts: Sequence[Verdict]) -> tuple[str, ...] | None:
    """Returns the parts that at least half of the verdicts have wrong."""
    if all(verdict.wrong_parts is None for verdict in verdicts):
        return None
    votes: Counter[str] = Counter()
    for verdict in verdicts:
        votes.update(verdict.wrong_parts or ())
    return tuple(part for part, count in votes.items() if 2 * count >= len(verdicts))


def _get_score(verdict: Verdict) -> float:
    return verdict.score.score or 0.0


def _rank_worst_first(verdict: Verdict) -> tuple[float, float]:
    """Two measurements can round to one score; a budget's `ratio` still tells them apart."""
    return _get_score(verdict), -verdict.score.metadata.get("ratio", 0)


def _copy_verdict(sample: Verdict, score: float | None, reason: str, metadata: Mapping[str, Any]) -> Verdict:
    """Returns a verdict with the name and the limits of `sample`, and a score of its own."""
    status = status_of(score, sample.threshold)
    return Verdict(Score(sample.name, score, metadata), sample.threshold, status, reason, sample.tolerance)


def _combine_counts(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Adds up the counts of pairs, and averages those of fields, so that each case weighs the same."""
    combined: dict[str, Any] = {}
    tables = [get_field_counts(verdict.score.metadata) for verdict in verdicts]
    for name, (matched, total) in sum_field_counts(tables).items():
        combined.setdefault(FIELD_COUNTS, {})[name] = [matched / len(tables), total / len(tables)]
    for key, verdict in product((PAIRS_JUDGED, PAIRS_FLIPPED), verdicts):
        if is_number(count := verdict.score.metadata.get(key)):
            combined[key] = combined.get(key, 0) + count
    return combined


def get_field_counts(metadata: Mapping[str, Any]) -> FieldCounts:
    """Returns the counts, or none if a custom check keeps something else under their key."""
    counts = metadata.get(FIELD_COUNTS)
    if isinstance(counts, dict) and all(_is_field_count(pair) for pair in counts.values()):
        return counts
    return {}


def _is_field_count(pair: object) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    matched, total = pair
    return is_amount(matched) and is_amount(total) and total > 0


def sum_field_counts(tables: Sequence[FieldCounts]) -> FieldCounts:
    sums: dict[str, list[float]] = {}
    for table in tables:
        for name, (matched, total) in table.items():
            pair = sums.setdefault(name, [0, 0])
            pair[0] += matched
            pair[1] += total
    return sums


def find_agreement_problems(samples: int, min_agreement: float) -> Iterator[Problem]:
    """Refuses a `min_agreement` between two counts, which would silently act as the higher one."""
    count = round(min_agreement * samples)
    if round(count / samples, DECIMALS) != round(min_agreement, DECIMALS):
        reachable = join_names(f'"{votes}/{samples}"' for votes in range(samples, 0, -1)[:50])
        cause = f"`min_agreement` is {min_agreement:g}, which {pluralize(samples, 'sample')} cannot give"
        yield Problem(f"{cause}. Write one of {reachable}.", "min_agreement")
