"""An aggregate in a `false_alarms` suite, where most cases have one draw against the baseline's several.

One draw passes less often than a fold of five, and asking again only after bad draws skews any
figure made of them. So the move is measured on first draws, against the baseline's draws taken one
at a time, and added to the figure that the baseline's entries give.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from digline.core.verdict import DECIMALS, at_least, status_of
from digline.gate.aggregating import judged_row, movers, unscored_row
from digline.gate.baseline import Entry
from digline.gate.confirming import finding_of
from digline.gate.decide import as_its_entry
from digline.gate.noise import Scored, mean
from digline.gate.promise import Promise, answers_of
from digline.gate.rows import Row, figure
from digline.gate.shuffling import Shuffle
from digline.gate.tally import Tally
from digline.run.results import Measure


def estimated_row(tally: Tally, measures: Mapping[str, Measure], promise: Promise) -> Row:
    """Red if the confirmed rows make it so, or if the estimate is and the first draws bear it out."""
    estimate = _Estimate(tally, measures, promise)
    first = tally.measure(estimate.first)
    if row := unscored_row(tally, estimate.first, first):
        return row
    row = estimate.projected_row(first)
    settled = estimate.settled_row()
    if (settled.outcome, settled.change) == (row.outcome, row.change):
        return row
    has_fallen = _has_fallen(row)
    if _has_fallen(settled) and not has_fallen and (fallen := estimate.fall_not_made_up()):
        return fallen
    known_failure = row.before is not None and row.before.status == "fail"
    level = promise.run_level / (2 if known_failure else 1)
    row = replace(row, interval=estimate.shuffle.interval(level))
    if estimate.shuffle.chance <= level and has_fallen == (estimate.shuffle.change < 0):
        return row
    return _unconfirmed(row, settled, has_fallen)


def _has_fallen(row: Row) -> bool:
    return row.outcome == "failed" and row.change != "better"


def _unconfirmed(row: Row, settled: Row, has_fallen: bool) -> Row:
    if settled.outcome == row.outcome == "failed":
        return row
    if has_fallen:
        why = f"{row.why}, but the draws do not confirm it"
        outcome, change, why = as_its_entry(row.before, why)
        return replace(row, outcome=outcome, change=change, why=why)
    if row.outcome == "failed":  # Only `--digline-strict` fails a rise.
        return replace(row, outcome="passed", change="within_noise", why="")
    return replace(row, change="within_noise") if row.change == "better" else row


@dataclass(frozen=True)
class _Estimate:
    tally: Tally
    measures: Mapping[str, Measure]
    promise: Promise

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        return self.tally.entries(self.promise.baseline)

    @cached_property
    def findings(self) -> Mapping[str, str]:
        """Of the cases that were asked only as often as their trials wanted."""
        found = {}
        for case, now in self.measures.items():
            if now.adaptive and now.score is not None:
                trial = self.promise.trial(case, self.tally.over)
                finding = finding_of(trial, now) if trial else "open"
                found[case] = "confirmed" if trial and trial.first_sight and finding != "open" else finding
        return found

    @cached_property
    def first(self) -> Mapping[str, Measure]:
        """Each such case by its first draw. One that is still under suspicion is an error."""
        drawn = {
            case: Measure("error") if finding == "open" else self._drawn(self.measures[case].samples[0])
            for case, finding in self.findings.items()
        }
        return {**self.measures, **drawn}

    @cached_property
    def held(self) -> Mapping[str, Scored]:
        """Each such case as in the baseline."""
        return {**self.measures, **{case: self.entries[case] for case in self.findings}}

    @cached_property
    def settled(self) -> Mapping[str, Scored]:
        """With no case moved but those whose own rows confirm it."""
        moved = {case: self.measures[case] for case, found in self.findings.items() if found == "confirmed"}
        return {**self.held, **moved}

    @cached_property
    def able_to_gain(self) -> list[str]:
        """The other cases, less those that already count as passes: passing more often adds nothing."""
        others = (case for case, found in self.findings.items() if found != "confirmed")
        return [c for c in others if not (self.tally.counts_statuses and self.entries[c].status == "pass")]

    @cached_property
    def shuffle(self) -> Shuffle:
        return self._shuffle_of(self.findings)

    def _shuffle_of(self, cases: Collection[str]) -> Shuffle:
        weights = self.tally.weights(self.entries)
        return Shuffle(
            (
                weights[case],
                self._counted(self.measures[case].samples[0]),
                [self._counted(draw) for draw in answers_of(self.entries[case])],
            )
            for case in sorted(cases)
        )

    def projected_row(self, first: Measure) -> Row:
        score = self._projected(self.measures)
        today = score if len(self.entries) == len(self.measures) else self._projected(self.entries)
        assert score is not None, "first draws with no figure never get here"
        now = replace(first, status=status_of(score, self.tally.rule.threshold), score=score)
        row = self._row(now, today)
        if score != first.score:
            single = f"first draws alone give {figure(first.score or 0)}"
            detail = f"{single}; the score is the baseline's figure, moved as far as single draws moved"
            row = replace(row, details=(*row.details, detail))
        return replace(row, movers=movers(self.tally, self.entries, self.first))

    def settled_row(self) -> Row:
        return self._row_of(self.settled)

    def fall_not_made_up(self) -> Row | None:
        """The row that the confirmed falls give, unless gains that are as certain make up for them."""
        gains = self._shuffle_of(self.able_to_gain)
        if gains.change > 0 and gains.chance <= self.promise.run_level:
            return None
        risen = {case: self.measures[case] for case in self.able_to_gain if self._has_risen(case)}
        scored = {**self.settled, **risen}
        row = self._row_of(scored)
        detail = "each case counts as in the baseline, unless its own draws show that it moved"
        row = replace(row, details=(*row.details, detail), movers=movers(self.tally, self.entries, scored))
        return row if _has_fallen(row) else None

    def _has_risen(self, case: str) -> bool:
        trial = self.promise.trial(case, self.tally.over)
        return trial is not None and trial.has_risen(self.measures[case].samples)

    def _row_of(self, scored: Mapping[str, Scored]) -> Row:
        return self._row(self.tally.measure(scored), self.tally.figure(scored, self.entries))

    def _row(self, now: Measure, today: float | None) -> Row:
        return judged_row(self.tally, now, today, self.entries, self.promise.baseline, self.promise.strict)

    def _projected(self, cases: Collection[str]) -> float | None:
        held, first = self.tally.figure(self.held, cases), self.tally.figure(self.first, cases)
        singles = [self.tally.figure(each, cases) for each in self._single_draws]
        then = [single for single in singles if single is not None]
        if held is None or first is None or not then:
            return first
        return round(min(max(held + first - mean(then), 0.0), self._ceiling(cases)), DECIMALS)

    def _ceiling(self, cases: Collection[str]) -> float:
        """The figure if every case that could have gained, and whose first draw looks it, really has."""
        gained = (c for c in self.able_to_gain if self.measures[c].samples[0] > self.entries[c].score)
        best = self.tally.figure({**self.settled, **{case: self.first[case] for case in gained}}, cases)
        return 1.0 if best is None else best

    @cached_property
    def _single_draws(self) -> list[Mapping[str, Measure]]:
        """The baseline as so many runs of one draw a case."""
        before = {case: answers_of(self.entries[case]) for case in self.findings}
        return [
            {**self.measures, **{case: self._drawn(d[nth % len(d)]) for case, d in before.items()}}
            for nth in range(max(map(len, before.values())))
        ]

    def _drawn(self, score: float) -> Measure:
        return Measure(status_of(score, self.tally.over.threshold), score)

    def _counted(self, score: float) -> float:
        return float(at_least(score, self.tally.over.threshold)) if self.tally.counts_statuses else score
