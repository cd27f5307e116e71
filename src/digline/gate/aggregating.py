"""An aggregate's figure, and its comparison over the cases that both sides have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from digline.core.aggregates import Aggregate, CaseOutcome, confusion_cell
from digline.core.catalogue import CHECK_TYPES
from digline.core.digest import digest
from digline.core.verdict import Score, Status, Verdict
from digline.core.wording import counted, listed
from digline.gate.baseline import Baseline, Entry
from digline.gate.decide import Movement, Standing, decide
from digline.gate.rows import Mover, Row, figure
from digline.gate.rules import CheckRule, Rules
from digline.run.results import CaseResult, Measure

Scored = Measure | Entry


@dataclass(frozen=True)
class Tally:
    """One aggregate of one suite."""

    rules: Rules
    rule: CheckRule

    @property
    def over(self) -> CheckRule:
        return next(check for check in self.rules.checks if check.key == self.rule.over)

    @property
    def aggregate(self) -> Aggregate:
        built: Aggregate = CHECK_TYPES[self.rule.type or ""](
            over=self.over.name,
            threshold=self.rule.threshold,
            tolerance=self.rule.tolerance,
            name=self.rule.name,
        )
        return built

    @property
    def counted(self) -> list[str]:
        return self.rules.counted(self.over.key, self.rule.group)

    @property
    def cases_digest(self) -> str:
        return digest([self.over.key, {case: self.rules.cases[case].digest for case in self.counted}])

    def measures(self, results: Mapping[str, CaseResult]) -> dict[str, Measure]:
        """Of every counted case. One that did not run is an error, never left out."""
        key, missing = self.over.key, Measure("error")
        return {
            case: results[case].measures.get(key, missing) if case in results else missing
            for case in self.counted
        }

    def entries(self, baseline: Baseline) -> dict[str, Entry]:
        over, cases = self.over, self.rules.cases
        found = {case: baseline.entry(case, cases[case].digest, over) for case in self.counted}
        return {case: entry for case, entry in found.items() if entry}

    def verdict(self, scored: Mapping[str, Scored], cases: Iterable[str]) -> Verdict:
        return self.aggregate([self._outcome(case, scored.get(case)) for case in cases])

    def _outcome(self, case_id: str, scored: Scored | None) -> CaseOutcome:
        case = self.rules.cases[case_id]
        verdict = _as_verdict(scored.status, scored.score) if scored else None
        return CaseOutcome(case_id, case.label, verdict, case.canary, case.band is not None)


def _as_verdict(status: Status, score: float | None) -> Verdict:
    # The status is the recorded one, whatever today's threshold, so the limit is chosen to imply it.
    if status == "fail" and score == 1:
        score = 0.999999
    return Verdict(Score("counted", score), 0.0 if status == "pass" else 1.0, status, "")


def aggregate_row(
    tally: Tally, results: Mapping[str, CaseResult], baseline: Baseline | None, strict: bool
) -> Row:
    rule, measures = tally.rule, tally.measures(results)
    verdict = tally.verdict(measures, tally.rules.cases_of(tally.over.key, rule.group))
    now = Measure(verdict.status, verdict.score.score, verdict.reason, metadata=verdict.score.metadata)
    row = Row(None, rule.row, "error", "not_judged", rule=rule, now=now, tolerance=rule.tolerance)
    if errored := [case for case, measure in measures.items() if measure.status == "error"]:
        why = (
            f"{counted(len(errored), 'case')} of {len(measures):,} could not be judged: {listed(errored, 5)}"
        )
        return replace(row, why=why, now=replace(now, status="error", score=None))
    if now.score is None and (nothing := _nothing_to_count(tally, measures)):
        return replace(row, outcome="skipped", change="skipped", why=nothing)
    row, moved = _compared(tally, row, measures, baseline) if baseline else (row, None)
    outcome, change, why = decide(rule, now, row.before, moved, Standing(strict=strict))
    return replace(row, outcome=outcome, change=change, why=why)


def _nothing_to_count(tally: Tally, measures: Mapping[str, Measure]) -> str | None:
    if tally.rule.group is None:
        return None
    if not measures:
        return "every case of this group is suspended"
    if not any(tally.rules.cases[case].label == "positive" for case in measures):
        return "this group has no positive label, so the denominator is empty"
    return None


def _compared(
    tally: Tally, row: Row, measures: Mapping[str, Measure], baseline: Baseline
) -> tuple[Row, Movement | None]:
    entries, entry = tally.entries(baseline), baseline.aggregates.get(tally.rule.key)
    tolerance = baseline.tolerance(tally.rule)
    row = replace(row, tolerance=tolerance, movers=_movers(tally, entries, measures))
    if entry and entry.case == tally.cases_digest and row.now and row.now.score is not None:
        # The accepted figure itself, so that promoting its cases one by one cannot lower the bar.
        return replace(row, before=entry), Movement(entry.score - row.now.score, tolerance)
    then, today = (tally.verdict(side, entries).score.score for side in (entries, measures))
    if entry is None or then is None or today is None:
        return row, None
    detail = (
        f"compared over the {counted(len(entries), 'case')} that the baseline has too: "
        f"{figure(today)} now, {figure(then)} then"
    )
    return replace(row, before=replace(entry, score=then), details=(detail,)), Movement(
        then - today, tolerance
    )


def _movers(tally: Tally, entries: Mapping[str, Entry], measures: Mapping[str, Measure]) -> tuple[Mover, ...]:
    by_label = tally.aggregate.NEEDS_LABELS

    def side(case: str, scored: Scored) -> str:
        label = tally.rules.cases[case].label
        if by_label and label:
            return confusion_cell(label, scored.status == "pass").replace("_", " ")
        return figure(scored.score or 0)

    def gain(mover: Mover) -> float:
        return (measures[mover.case].score or 0) - entries[mover.case].score

    sides = (Mover(case, side(case, entry), side(case, measures[case])) for case, entry in entries.items())
    return tuple(sorted((mover for mover in sides if mover.before != mover.now), key=gain))
