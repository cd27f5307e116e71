"""Decides a case's row from its sequential test, and describes drops that were too small to confirm."""

from collections.abc import Iterator
from dataclasses import replace

from digline.core.verdict import at_least
from digline.core.wording import pluralize
from digline.gate import decide
from digline.gate.adaptive.sequential import SequentialStatus, SequentialTest
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import TOO_FEW_SAMPLES, Movement, RowFlags
from digline.gate.rows import Row, format_amount, format_score
from digline.gate.statistics import mean
from digline.run.results import CheckResult


def get_test_status(test: SequentialTest, now: CheckResult) -> SequentialStatus:
    """An error leaves the test open, since the sample that could not be judged may have been the bad one."""
    return "open" if now.errored else test.status(now.samples)


def decide_tested_row(row: Row, test: SequentialTest, now: CheckResult, flags: RowFlags) -> Row:
    """Decides `row`, which comes with its check, result and baseline entry."""
    samples, status = now.samples, get_test_status(test, now)
    if status == "open":
        why = f"looked different from the baseline, and {pluralize(now.errored, 'further sample')}"
        decision = decide.error(f"{why} could not be judged" if now.errored else TOO_FEW_SAMPLES)
        return decide.apply(decision, row)
    if status == "dip":
        decision = decide.decide_unconfirmed_fall(row.before, _describe_dip(test, now, row.before))
        return decide.apply(decision, row, interval=test.interval(samples))
    # Mean against mean, even for a budget: the worst of fifteen samples is not like the worst of five.
    moved = Movement(mean(test.before) - mean(samples), test.tolerance)
    if status == "confirmed":
        decision = decide.decide(test.check, now, row.before, moved, flags)
        why = decision.why and f"{decision.why} (confirmed over {pluralize(len(samples), 'sample')})"
        return decide.apply(decision._replace(why=why), row, interval=test.interval(samples))
    decision = decide.decide(test.check, now, row.before, moved, replace(flags, strict=False))
    is_unproven = decision.change == "better" and not test.has_risen(samples)
    return decide.apply(
        decide.decide_unconfirmed_rise(decision.outcome, decision.change, decision.why)
        if is_unproven
        else decision,
        row,
    )


def _describe_dip(test: SequentialTest, now: CheckResult, before: BaselineEntry | None) -> str:
    if test.check.cap is not None and now.measured and before and before.measured:
        parts = list(_describe_amounts(test, now, before, test.check.cap))
    else:
        parts = list(_describe_scores(test, now))
    if len(now.samples) == 1:
        parts.append("not asked again, since this baseline is too noisy to confirm it")
    return "; ".join(parts)


def _describe_scores(test: SequentialTest, now: CheckResult) -> Iterator[str]:
    samples, threshold = now.samples, test.check.threshold
    yield _describe_means(format_score(mean(samples)), format_score(mean(test.before)), len(samples))
    if len(samples) > 1:
        rose = test.canary and samples[0] > mean(test.before)
        yield f"highest {format_score(max(samples))}" if rose else f"lowest {format_score(min(samples))}"
    if not at_least(mean(samples), threshold):
        yield f"under the threshold of {format_score(threshold)}"


def _describe_amounts(
    test: SequentialTest, now: CheckResult, before: BaselineEntry, cap: float
) -> Iterator[str]:
    check = test.check
    today, then = format_amount(check, mean(now.measured)), format_amount(check, mean(before.measured))
    yield _describe_means(today, then, len(now.measured))
    if len(now.measured) > 1:
        yield f"highest {format_amount(check, max(now.measured))}"
    if over := sum(measured > cap for measured in now.measured):
        yield f"{pluralize(over, 'sample')} over the cap of {format_amount(check, cap)}"
    elif not at_least(mean(now.samples), check.threshold):
        yield f"under the threshold of {format_score(check.threshold)}"


def _describe_means(today: str, then: str, samples: int) -> str:
    basis = "on one sample" if samples == 1 else f"as the mean of {samples} samples"
    return f"{today} (was {then}) {basis}"
