"""What a row that looked worse, and was not confirmed, has to own up to."""

from collections.abc import Iterator

from digline.core.verdict import at_least
from digline.core.wording import counted
from digline.gate.baseline import Entry
from digline.gate.noise import mean
from digline.gate.rows import amount, figure
from digline.gate.trial import Trial
from digline.run.results import Measure


def dip_reason(trial: Trial, now: Measure, before: Entry | None) -> str:
    if trial.rule.cap is not None and now.measured and before and before.measured:
        parts = list(_in_amounts(trial, now, before, trial.rule.cap))
    else:
        parts = list(_in_scores(trial, now))
    if len(now.samples) == 1:
        parts.append("not asked again, since this baseline is too noisy to confirm it")
    return "; ".join(parts)


def _in_scores(trial: Trial, now: Measure) -> Iterator[str]:
    draws, threshold = now.samples, trial.rule.threshold
    yield _against(figure(mean(draws)), figure(mean(trial.before)), len(draws))
    if len(draws) > 1:
        rose = trial.canary and draws[0] > mean(trial.before)
        yield f"highest {figure(max(draws))}" if rose else f"lowest {figure(min(draws))}"
    if not at_least(mean(draws), threshold):
        yield f"under the threshold of {figure(threshold)}"


def _in_amounts(trial: Trial, now: Measure, before: Entry, cap: float) -> Iterator[str]:
    rule = trial.rule
    yield _against(amount(rule, mean(now.measured)), amount(rule, mean(before.measured)), len(now.measured))
    if len(now.measured) > 1:
        yield f"highest {amount(rule, max(now.measured))}"
    if over := sum(measured > cap for measured in now.measured):
        yield f"{counted(over, 'draw')} over the cap of {amount(rule, cap)}"
    elif not at_least(mean(now.samples), rule.threshold):
        yield f"under the threshold of {figure(rule.threshold)}"


def _against(today: str, then: str, draws: int) -> str:
    return f"{today} (was {then}) " + ("on one draw" if draws == 1 else f"as the mean of {draws} draws")
