"""Merges accepted rows into a baseline, and touches nothing else."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from digline.gate.baseline import Baseline, Entry
from digline.gate.comparison import observed
from digline.gate.drift import Drift
from digline.gate.entries import entry_of, may_stay_red, stands
from digline.gate.promise import Promise
from digline.gate.rows import Row
from digline.gate.rules import BASELINE_ROW, CheckRule, Outline, Rules
from digline.gate.tally import Tally, measures_of
from digline.run.results import CaseResult, Measure


def promoted(
    old: Baseline | None, outline: Outline, rows: Iterable[Row], results: Mapping[str, CaseResult]
) -> Baseline:
    """The baseline after accepting these rows. Rows that are not `accepted` change nothing."""
    accepted = [row for row in rows if row.accepted]
    draft = _Draft(old or Baseline(outline.heading.file, outline.rules), outline, results)
    # Before, since recording the rows that moved most hides part of a drift; and after, since it can also
    # uncover one, which promoting the same draws again would then record.
    draft.renew_stale(accepted)
    for row in accepted:
        draft.accept(row)
    draft.renew_stale(accepted)
    if old is None or any(row.case is None and row.name == BASELINE_ROW for row in accepted):
        return draft.with_todays_rules()
    return draft.with_old_rules()


class _Draft:
    def __init__(self, old: Baseline, outline: Outline, results: Mapping[str, CaseResult]) -> None:
        self._old = old
        self._outline = outline
        self._rules = outline.rules
        self._results = results
        self._entries = {case: dict(entries) for case, entries in old.entries.items()}
        self._aggregates = dict(old.aggregates)
        self._answers = dict(old.answers)
        self._touched: dict[str | None, dict[str, CheckRule]] = {}

    def accept(self, row: Row) -> None:
        if row.rule is None or row.now is None:
            return
        if row.case is not None:
            self._accept_case(row.case, row.rule, row.now)
        else:
            self._accept_aggregate(Tally(self._rules, row.rule), row.now)

    def renew_stale(self, rows: Iterable[Row]) -> None:
        """Records afresh every case of a run-wide row that would otherwise stay red.

        Under `false_alarms` such a row is worked out from its cases' entries, each of which may
        have moved by less than its tolerance.
        """
        if self._rules.false_alarms is None:
            return
        waiting = {row.name: row for row in rows if row.case is None}
        while stale := [row for row in waiting.values() if self._is_stale(row)]:
            for row in stale:
                self._renew(waiting.pop(row.name))

    def _is_stale(self, row: Row) -> bool:
        so_far = replace(self._old, entries=self._entries, aggregates=self._aggregates)
        if check := self._rules.drifts.get(row.name):
            return self._drift(check, so_far).may_be_confirmed
        if row.rule is None or row.now is None:
            return False
        tally = Tally(self._rules, row.rule)
        entries, measures = tally.entries(so_far), tally.measures(self._results)
        held = tally.measure({**measures, **entries})
        figures_stand = all(self._figure_stands(tally, each) for each in (row.now, held))
        return not figures_stand or Drift(Promise(self._rules, so_far), tally.over, measures).may_be_confirmed

    def _renew(self, row: Row) -> None:
        if check := self._rules.drifts.get(row.name):
            drift = self._drift(check, self._old)
            for case in drift.entries:
                self._accept_case(case, check, drift.measures[case], afresh=True)
        elif row.rule and row.now:
            self._accept_aggregate(Tally(self._rules, row.rule), row.now, afresh=True)

    def _drift(self, rule: CheckRule, baseline: Baseline) -> Drift:
        measures = measures_of(self._rules, rule, self._rules.counted(rule.key), self._results)
        return Drift(Promise(self._rules, baseline), rule, measures)

    def _accept_aggregate(self, tally: Tally, now: Measure, *, afresh: bool = False) -> None:
        for case, measure in tally.measures(self._results).items():
            self._accept_case(case, tally.over, measure, afresh=afresh)
        if afresh or not self._figure_stands(tally, now):
            self._aggregates[tally.rule.key] = entry_of(self._rules, tally.rule, tally.cases_digest, now)
        self._touched.setdefault(None, {})[tally.rule.key] = tally.rule

    def _figure_stands(self, tally: Tally, now: Measure) -> bool:
        before = self._aggregates.get(tally.rule.key)
        if before is None or now.score is None:
            return False
        entry = entry_of(self._rules, tally.rule, tally.cases_digest, now)
        return stands(before, entry, self._old.tolerance(tally.rule))

    def _accept_case(self, case: str, rule: CheckRule, now: Measure, *, afresh: bool = False) -> None:
        entry = entry_of(self._rules, rule, self._rules.cases[case].digest, now)
        before, tolerance = self._old.entry(case, entry.case, rule), self._old.tolerance(rule, case)
        changed = (
            before is None
            or (afresh and before != entry)
            or not stands(before, entry, tolerance)
            or may_stay_red(self._rules, rule, before, entry, tolerance)
        )
        if changed:
            self._entries.setdefault(case, {})[rule.key] = entry
        if self._outline.keep_answers and (changed or case not in self._answers):
            shown = self._results[case].evidence.answers
            if shown and (text := shown[now.shown].text) is not None:
                self._answers[case] = text
        self._touched.setdefault(case, {})[rule.key] = rule

    def with_todays_rules(self) -> Baseline:
        """Today's rules, prompts and target, without the entries that no longer apply."""
        rules = self._rules
        entries = {case: kept for case in rules.cases if (kept := self._still_applying(case))}
        live = {rule.key for rule in rules.aggregates}
        config, rates = observed(self._results)
        return Baseline(
            self._outline.heading.file,
            rules,
            entries,
            {key: entry for key, entry in self._aggregates.items() if key in live},
            {
                case: text
                for case, text in self._answers.items()
                if case in entries and self._outline.keep_answers
            },
            config or self._old.reported_config,
            rates or self._old.rates,
        )

    def _still_applying(self, case: str) -> dict[str, Entry]:
        keys, digest = {rule.key for rule in self._rules.checks_of(case)}, self._rules.cases[case].digest
        entries = self._entries.get(case, {}).items()
        return {key: entry for key, entry in entries if key in keys and entry.case == digest}

    def with_old_rules(self) -> Baseline:
        rules = _with_additions(self._old.rules, self._rules, self._touched)
        return replace(
            self._old, rules=rules, entries=self._entries, aggregates=self._aggregates, answers=self._answers
        )


def _with_additions(old: Rules, today: Rules, touched: Mapping[str | None, Mapping[str, CheckRule]]) -> Rules:
    """A newly accepted case or check is recorded, so that removing it later is seen."""
    keys = {key for rules in touched.values() for key in rules}
    cases = dict(old.cases)
    for case_id, rules in touched.items():
        if case_id is not None:
            case = cases.get(case_id, today.cases[case_id])
            own = _joined(case.checks, today.cases[case_id].checks, rules)
            # Being judged again ends a suspension or a `without`, so that a second one is seen too.
            judged = {check.name for check in today.checks if check.key in rules}
            without = tuple(name for name in case.without if name not in judged)
            cases[case_id] = replace(case, checks=own, suspended=None, without=without)
    return replace(
        old,
        checks=_joined(old.checks, today.checks, keys),
        aggregates=_joined(old.aggregates, today.aggregates, keys),
        cases=cases,
    )


def _joined(
    old: tuple[CheckRule, ...], today: tuple[CheckRule, ...], touched: Iterable[str]
) -> tuple[CheckRule, ...]:
    new = set(touched) - {rule.key for rule in old}
    return (*old, *(rule for rule in today if rule.key in new))
