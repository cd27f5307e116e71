"""The outcome table. Every scored row, of a case or of the whole run, is decided here."""

from dataclasses import dataclass

from digline.core.verdict import at_least
from digline.gate.baseline import Entry
from digline.gate.noise import Shift
from digline.gate.rows import Change, Outcome, figure
from digline.gate.rules import Band, CheckRule
from digline.run.results import Measure

Decision = tuple[Outcome, Change, str]

COUNTED_ONLY = "counted only: the aggregates are the gate"


@dataclass(slots=True)
class Movement:
    """How a score moved since the baseline."""

    fall: float
    """Negative for a rise."""
    tolerance: float
    shift: Shift | None = None
    """How the mean moved, when it was sampled. Only a budget's score is not its mean."""

    @property
    def past_tolerance(self) -> bool:
        return not at_least(self.tolerance, abs(self.fall))

    @property
    def is_real(self) -> bool:
        shift = self.shift
        return self.past_tolerance and (shift is None or (shift.is_real and shift.change * self.fall < 0))


@dataclass(slots=True)
class Standing:
    """What, besides its scores, bears on a row."""

    canary: bool = False
    band: Band | None = None
    counted_only: bool = False
    strict: bool = False


def decide(
    rule: CheckRule, now: Measure, before: Entry | None, moved: Movement | None, standing: Standing
) -> Decision:
    if now.score is None:
        return "error", "not_judged", "could not be judged"
    if standing.band:
        return _calibration(now.score, standing.band, before)
    outcome, change, why = _against_baseline(rule, now, before, moved, standing.canary)
    if standing.counted_only and outcome in ("failed", "xfail"):
        return "xfail" if now.status == "fail" else "passed", change, COUNTED_ONLY
    if standing.strict and outcome == "passed":
        return _strictly(before, change, standing.counted_only)
    return outcome, change, why


def as_its_entry(before: Entry | None, why: str) -> Decision:
    """For a row that looked worse, when asking again did not confirm it."""
    return "xfail" if before and before.status == "fail" else "passed", "dip", why


def _calibration(score: float, band: Band, before: Entry | None) -> Decision:
    if at_least(score, band.low) and at_least(band.high, score):
        return "passed", "unchanged" if before else "new", ""
    limits = f"{figure(band.low)} to {figure(band.high)}"
    return "error", "not_judged", f"the judge is out of calibration: {figure(score)} is outside {limits}"


def _against_baseline(
    rule: CheckRule, now: Measure, before: Entry | None, moved: Movement | None, canary: bool
) -> Decision:
    failing = now.status == "fail"
    if before is None or moved is None:
        return ("failed", "new", _under_threshold(rule, now)) if failing else ("passed", "new", "")
    if canary and moved.past_tolerance:
        return "failed", "worse", f"the canary moved by {_past_tolerance(moved)}: the model may have changed"
    if failing and before.status == "pass":
        return "failed", "worse", _under_threshold(rule, now)
    if moved.is_real and moved.fall > 0:
        noise = f" and the noise of {figure(moved.shift.noise)}" if moved.shift and moved.shift.error else ""
        return "failed", "worse", f"fell by {_past_tolerance(moved)}{noise}"
    if failing:
        return "xfail", _change(moved), "a known failure, accepted in the baseline"
    return "passed", "better" if before.status == "fail" else _change(moved), ""


def _change(moved: Movement) -> Change:
    if moved.is_real:
        return "better"
    return "within_noise" if moved.past_tolerance else "unchanged"


def _strictly(before: Entry | None, change: Change, counted_only: bool) -> Decision:
    if before is None:
        return "failed", change, "passes, but is not in the baseline, as --digline-strict requires"
    if before.status == "fail" and not counted_only:
        return "failed", change, "a known failure now passes, and --digline-strict wants that promoted"
    return "passed", change, ""


def _under_threshold(rule: CheckRule, now: Measure) -> str:
    if rule.cap is not None and now.measured and max(now.measured) > rule.cap:
        return f"over the budget: {rule.measure} is {max(now.measured):g}, and the cap {rule.cap:g}"
    if now.samples and at_least(now.score or 0, rule.threshold):
        return f"one draw scored {figure(min(now.samples))}, and this check fails on first sight"
    return f"scored {figure(now.score or 0)}, under the threshold of {figure(rule.threshold)}"


def _past_tolerance(moved: Movement) -> str:
    return f"{figure(abs(moved.fall))}, more than the tolerance of {figure(moved.tolerance)}"
