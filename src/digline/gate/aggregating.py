"""An aggregate's row: its threshold over all cases, and its comparison over those that both sides have."""

import math
from collections.abc import Mapping
from dataclasses import replace

from digline.core.aggregates import confusion_cell
from digline.core.verdict import DECIMALS
from digline.core.wording import counted
from digline.gate.baseline import Baseline, Entry
from digline.gate.decide import Movement, Standing, decide
from digline.gate.noise import Scored, Shift, score_variance, status_variance
from digline.gate.rows import Mover, Row, figure, not_judged
from digline.gate.tally import Tally
from digline.run.results import Measure


def aggregate_row(
    tally: Tally, measures: Mapping[str, Measure], baseline: Baseline | None, strict: bool
) -> Row:
    now = tally.measure(measures)
    if row := unscored_row(tally, measures, now):
        return row
    entries = tally.entries(baseline) if baseline else {}
    today = now.score if len(entries) == len(measures) else tally.figure(measures, entries)
    row = judged_row(tally, now, today, entries, baseline, strict, _error(tally, entries, measures))
    return replace(row, movers=movers(tally, entries, measures))


def unscored_row(tally: Tally, measures: Mapping[str, Measure], now: Measure) -> Row | None:
    """The row of an aggregate that has no figure to be trusted, else None."""
    rule = tally.rule
    row = Row(None, rule.row, "error", "not_judged", "could not be judged", rule, now, None, rule.tolerance)
    if errored := [case for case, measure in measures.items() if measure.status == "error"]:
        partial = replace(now, status="error", score=None)
        return replace(row, why=not_judged(errored, len(measures)), now=partial)
    if now.score is not None:
        return None
    nothing = _nothing_to_count(tally, measures)
    return replace(row, outcome="skipped", change="skipped", why=nothing) if nothing else row


def judged_row(
    tally: Tally,
    now: Measure,
    today: float | None,
    entries: Mapping[str, Entry],
    baseline: Baseline | None,
    strict: bool,
    error: float | None = None,
) -> Row:
    """`now` is over all the cases and `today` over those with `entries`; `error` is that of its move."""
    rule = tally.rule
    tolerance = baseline.tolerance(rule) if baseline else rule.tolerance
    before = _accepted_figure(tally, entries, baseline)
    if before is None or today is None:
        before = moved = shift = None
    else:
        shift = None if error is None else Shift(today - before.score, error)
        moved = Movement(before.score - today, tolerance, shift)
    outcome, change, why = decide(rule, now, before, moved, Standing(strict=strict))
    row = Row(None, rule.row, outcome, change, why, rule, now, before, tolerance)
    if before and today is not None and before.case != tally.cases_digest:
        shared = f"compared over the {counted(len(entries), 'case')} that the baseline has too"
        row = replace(row, details=(f"{shared}: {figure(today)} now, {figure(before.score)} then",))
    return replace(row, interval=shift.interval) if shift else row


def _accepted_figure(tally: Tally, entries: Mapping[str, Entry], baseline: Baseline | None) -> Entry | None:
    entry = baseline.aggregates.get(tally.rule.key) if baseline else None
    if baseline is None or entry is None or entry.case == tally.cases_digest:
        # The accepted figure itself, so that promoting its cases one by one cannot lower the bar.
        return entry
    then = tally.figure(entries, entries)
    if then is None:
        return None
    return replace(entry, score=round(min(1, max(0, then + _unaccepted(tally, entry, baseline))), DECIMALS))


def _unaccepted(tally: Tally, entry: Entry, baseline: Baseline) -> float:
    """How far later promotions of its cases have strayed from the accepted figure.

    That gap must outlast a change of cases, or adding one would hide a fall or fake one.
    """
    if all(check.key != tally.rule.over for check in baseline.rules.checks):
        return 0
    accepted = Tally(baseline.rules, tally.rule)
    entries = accepted.entries(baseline)
    strayed = accepted.figure(entries, entries) if accepted.digest_of(entries) == entry.case else None
    return 0 if strayed is None else entry.score - strayed


def _nothing_to_count(tally: Tally, measures: Mapping[str, Measure]) -> str | None:
    if tally.rule.group is None:
        return None
    if not measures:
        return "every case of this group is suspended"
    if not any(tally.rules.cases[case].label == "positive" for case in measures):
        return "this group has no positive label, so the denominator is empty"
    return None


def _error(tally: Tally, entries: Mapping[str, Entry], measures: Mapping[str, Measure]) -> float | None:
    """The standard error of the figure's move, from each case's own draws. None when none was sampled."""
    if not any(entry.samples or measures[case].samples for case, entry in entries.items()):
        return None
    variance = status_variance if tally.counts_statuses else score_variance
    total = 0.0
    for side in (entries, {case: measures[case] for case in entries}):
        weights = tally.weights(side)
        total += math.fsum(weights[case] ** 2 * variance(side[case], tally.over) for case in entries)
    return math.sqrt(total)


def movers(tally: Tally, entries: Mapping[str, Entry], now: Mapping[str, Scored]) -> tuple[Mover, ...]:
    """The cases that count differently now, the furthest fallen first."""

    def side(case: str, scored: Scored) -> str:
        label = tally.rules.cases[case].label
        if tally.counts_statuses and label:
            return confusion_cell(label, scored.status == "pass").replace("_", " ")
        return figure(scored.score or 0)

    def gain(mover: Mover) -> float:
        return (now[mover.case].score or 0) - entries[mover.case].score

    sides = (Mover(case, side(case, entry), side(case, now[case])) for case, entry in entries.items())
    return tuple(sorted((mover for mover in sides if mover.before != mover.now), key=gain))
