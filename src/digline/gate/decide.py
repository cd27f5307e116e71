"""The table of outcomes, which the kinds of row share.

`decide` is the table for a row that has a score. The other functions cover rows that have none, drifts, and
moves that sampling did not confirm. Callers work out the facts, and pass them in.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec import Struct, structs

from digline.core.verdict import DECIMALS, at_least, status_of
from digline.core.wording import join_names, pluralize
from digline.gate import amounts, parts
from digline.gate.baseline import BaselineEntry
from digline.gate.rows import Change, Outcome, ReasonCode, Row, format_score
from digline.gate.spec import CheckSpec, GateConfig
from digline.gate.stats import MeanChange, mean, samples_of
from digline.run.results import CheckResult

_COUNTED_ONLY = "counted only: the aggregates are the gate"


class Decision(NamedTuple):
    """The four fields of a `Row` that follow its name."""

    outcome: Outcome
    change: Change
    why: str = ""
    code: ReasonCode | None = None


UNDECLARED_BASELINE = Decision(
    "failed",
    "worse",
    "a baseline remains of an environment that the suite does not declare. Declare it, or delete the file",
    "undeclared_baseline",
)
"""No promotion accepts this: the name may be misspelt, and the baseline would be lost."""

NOT_IN_BASELINE = Decision("failed", "new", "passes, but is not in the baseline, as strict mode requires")
NO_ENTRIES = Decision("skipped", "skipped", "no case has a baseline entry to compare with")


@dataclass(slots=True)
class Movement:
    """How a score moved since the baseline."""

    fall: float
    """Negative for a rise."""
    tolerance: float
    mean_change: MeanChange | None = None
    """How the mean moved, if it was sampled. A budget scores its worst sample, so there the two differ."""

    @property
    def past_tolerance(self) -> bool:
        return self.fall != 0 and not at_least(self.tolerance, abs(self.fall))

    @property
    def is_real(self) -> bool:
        """Whether it is past both the tolerance and the noise."""
        if self.mean_change is None:
            return self.past_tolerance
        mean_agrees = self.mean_change.change * self.fall < 0  # It moved the same way as the score.
        return self.past_tolerance and self.mean_change.is_real and mean_agrees


class RowFlags(Struct, frozen=True):
    """What bears on a row's outcome besides its scores."""

    canary: bool = False
    counted_only: bool = False
    strict: bool = False
    fails_on_any_sample: bool = False


def apply(decision: Decision, row: Row) -> Row:
    """Returns a copy of the row with this decision."""
    return replace(row, **decision._asdict())


def error(why: str = "could not be judged", code: ReasonCode | None = None) -> Decision:
    return Decision("error", "not_judged", why, code)


def error_in_cases(errored: Iterable[str], cases: int) -> Decision:
    """Returns the error of a row that needs all its cases. `errored` may name a case more than once."""
    distinct = list(dict.fromkeys(errored))
    how_many = f"{pluralize(len(distinct), 'case')} of {cases:,}"
    return error(f"{how_many} could not be judged: {join_names(distinct, 5)}")


def error_in_samples(count: int, required_by: str = "strict mode") -> Decision:
    return error(f"{pluralize(count, 'sample')} could not be judged, and {required_by} requires them all")


def decide_unrun(why: str, *, is_red: bool) -> Decision:
    """Decides `@run::baseline` for a baseline that no suite of the session is held against."""
    return Decision("failed", "worse", why) if is_red else skip(why)


def skip(why: str, code: ReasonCode | None = None) -> Decision:
    return Decision("skipped", "skipped", why, code)


def accept(row: Row) -> Row:
    """Passes a row that is being promoted, if it was judged."""
    return replace(row, outcome="passed", accepted=True) if can_accept(row) else row


def fail_if_lower(row: Row) -> Row:
    """Fails a row of a top-up that would lower its entry. Noise is no excuse: a thin entry cannot show it."""
    before, now = row.before, row.now
    if before is None or now is None or not can_accept(row):
        return row
    if row.check and (unsought := parts.find_unsought_parts(row.check, before, now)):
        why = f"holds {join_names(unsought)}, which its entry does not name. Only a promotion accepts that"
        return apply(Decision("failed", "worse", why), row)
    score_before, score_now = mean(samples_of(before)), mean(samples_of(now))
    move = f"from {format_score(score_before)} to {format_score(score_now)}"
    if before.status == "pass" and now.status == "fail":
        what = f"{move}, and no longer passes"
    elif not at_least(row.tolerance, score_before - score_now):
        what = f"{move}, past the tolerance of {format_score(row.tolerance)}"
    else:
        return row
    why = f"wavers or fell: {what}. Only a promotion accepts that"
    return apply(Decision("failed", "worse", why), row)


def can_accept(row: Row) -> bool:
    return row.outcome not in ("error", "skipped") and row.code != "undeclared_baseline"


def decide(
    check: CheckSpec,
    now: CheckResult,
    before: BaselineEntry | None,
    moved: Movement | None,
    flags: RowFlags,
) -> Decision:
    """Decides a row by its threshold and its baseline entry, and then applies the flags."""
    if now.score is None:
        return error()
    decision = _decide_against_baseline(check, now, before, moved, flags.canary)
    if flags.counted_only and decision.outcome in ("failed", "xfail"):
        outcome: Outcome = "xfail" if now.status == "fail" else "passed"
        return Decision(outcome, decision.change, _COUNTED_ONLY)
    if flags.strict and decision.outcome == "passed":
        if before is None:
            return NOT_IN_BASELINE
        if before.status == "fail" and not flags.counted_only:
            return Decision(
                "failed", decision.change, "a known failure now passes, and strict mode wants that promoted"
            )
    return decision


def decide_unconfirmed_fall(before: BaselineEntry | None, why: str) -> Decision:
    """A row that looked worse, where further samples did not confirm it, keeps the baseline's status."""
    if before and before.status == "fail":
        return Decision("xfail", "dip", why)
    return Decision("passed", "dip", why)


def excuse_move(row: Row) -> Row:
    """Returns a copy of an aggregate's row, whose move the samples do not confirm."""
    if row.has_fallen:
        return apply(
            decide_unconfirmed_fall(row.before, f"{row.why}, but the samples do not confirm it"), row
        )
    return apply(decide_unconfirmed_rise(Decision(row.outcome, row.change, row.why)), row)


def decide_unconfirmed_rise(decision: Decision) -> Decision:
    """A rise that may be noise is not called better, nor failed by strict mode."""
    if decision.change != "better":
        return decision
    if decision.outcome == "failed":
        return Decision("passed", "within_noise")
    return decision._replace(change="within_noise")


def decide_drift(change: float, floor: float, fall: str, *, confirmed: bool, counted_only: bool) -> Decision:
    """Decides a row over many cases, whose mean moved by `change`. `fall` describes any significant fall."""
    if fall and counted_only:
        return Decision("passed", "worse", _COUNTED_ONLY)
    if fall:
        return Decision("failed", "worse", fall)
    if confirmed:
        return Decision("passed", "better")
    if at_least(floor, abs(change)):
        return Decision("passed", "unchanged")
    return Decision("passed", "within_noise")


def fail_on_any_sample(config: GateConfig, check: CheckSpec, now: CheckResult) -> CheckResult:
    """Fails a result with any failing sample, if its check is one that `fails_on_any_sample`.

    A violation of any other ban is a finding too, so its result has a score even if its samples disagree.
    """
    if now.status == "fail" or not now.samples or at_least(min(now.samples), check.threshold):
        return now
    score = round(mean(now.samples), DECIMALS)
    if config.fails_on_any_sample(check):
        return structs.replace(now, status="fail", score=score)
    if check.is_ban:
        return structs.replace(now, status=status_of(score, check.threshold), score=score)
    return now


def add_fault(row: Row, why: str, flags: RowFlags) -> Row:
    """Returns a copy of the row that is worse for a reason which its score does not show."""
    change: Change = "worse" if row.before else "new"
    if flags.counted_only:
        return replace(row, change=change, why=_COUNTED_ONLY)
    if row.outcome == "failed" and row.change == "worse":
        why = f"{row.why}; {why}"
    return apply(Decision("failed", change, why), row)


def _decide_against_baseline(
    check: CheckSpec, now: CheckResult, before: BaselineEntry | None, moved: Movement | None, canary: bool
) -> Decision:
    failing = now.status == "fail"
    if before is None or moved is None:
        if failing:
            return Decision("failed", "new", _describe_miss(check, now))
        return Decision("passed", "new")
    if canary and moved.past_tolerance:
        why = f"the canary moved {_describe_move(check, now, before, moved)}: the model may have changed"
        return Decision("failed", "worse", why)
    if failing and before.status == "pass":
        return Decision("failed", "worse", _describe_miss(check, now))
    if moved.is_real and moved.fall > 0:
        verb = "rose" if now.measured and before.measured else "fell"
        why = f"{verb} {_describe_move(check, now, before, moved)}"
        if moved.mean_change and moved.mean_change.standard_error and not now.measured:
            why += f" and the noise of {format_score(moved.mean_change.noise)}"
        return Decision("failed", "worse", why)

    change: Change = "unchanged"
    if moved.is_real:
        change = "better"
    elif moved.past_tolerance:
        change = "within_noise"
    if failing:
        return Decision("xfail", change, "a known failure, accepted in the baseline")
    if before.status == "fail":
        change = "better"
    return Decision("passed", change)


def _describe_miss(check: CheckSpec, now: CheckResult) -> str:
    if now.measured:
        return amounts.describe_excess(check, now.measured)
    if now.samples and at_least(now.score or 0, check.threshold):
        return f"one sample scored {format_score(min(now.samples))}, and this check fails on first sight"
    return f"scored {format_score(now.score or 0)}, under the threshold of {format_score(check.threshold)}"


def _describe_move(check: CheckSpec, now: CheckResult, before: BaselineEntry, moved: Movement) -> str:
    if now.measured and before.measured:
        return amounts.describe_move(check, before, now.measured, moved.tolerance)
    return f"by {format_score(abs(moved.fall))}, more than the tolerance of {format_score(moved.tolerance)}"
