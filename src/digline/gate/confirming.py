"""The outcome of a row that was asked only as often as its trial wanted."""

from dataclasses import replace

from digline.core.wording import counted
from digline.gate.decide import Movement, Standing, as_its_entry, decide
from digline.gate.dips import dip_reason
from digline.gate.noise import mean
from digline.gate.rows import Row
from digline.gate.trial import Finding, Trial
from digline.run.results import Measure

TOO_FEW_DRAWS = "this run took too few draws to judge it against this baseline. Run the suite again."


def finding_of(trial: Trial, now: Measure) -> Finding:
    """An error clears nobody: the draw that could not be judged may have been the bad one."""
    return "open" if now.errored else trial.finding(now.samples)


def tried_row(row: Row, trial: Trial, now: Measure, standing: Standing) -> Row:
    """Decides `row`, which comes with its rule, measure and entry."""
    draws, finding = now.samples, finding_of(trial, now)
    if finding == "open":
        unsettled = f"looked different from the baseline, and {counted(now.errored, 'further draw')}"
        return replace(row, why=f"{unsettled} could not be judged" if now.errored else TOO_FEW_DRAWS)
    # Mean against mean, even for a budget: the worst of fifteen draws is not like the worst of five.
    moved = Movement(mean(trial.before) - mean(draws), trial.tolerance)
    if finding == "dip":
        outcome, change, why = as_its_entry(row.before, dip_reason(trial, now, row.before))
        return replace(row, outcome=outcome, change=change, why=why, interval=trial.interval(draws))
    if finding == "confirmed":
        outcome, change, why = decide(trial.rule, now, row.before, moved, standing)
        why = why and f"{why} (confirmed over {counted(len(draws), 'draw')})"
        return replace(row, outcome=outcome, change=change, why=why, interval=trial.interval(draws))
    outcome, change, why = decide(trial.rule, now, row.before, moved, replace(standing, strict=False))
    if change == "better" and not trial.has_risen(draws):
        change = "within_noise"
    return replace(row, outcome=outcome, change=change, why=why)
