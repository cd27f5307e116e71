"""Merges accepted rows into a baseline, and touches nothing else."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from digline.core.verdict import at_least
from digline.gate.aggregating import Tally
from digline.gate.baseline import Baseline, Entry
from digline.gate.comparison import observed
from digline.gate.rows import Row
from digline.gate.rules import BASELINE_ROW, CheckRule, Outline, Rules
from digline.run.results import CaseResult, Measure


def promoted(
    old: Baseline | None, outline: Outline, rows: Iterable[Row], results: Mapping[str, CaseResult]
) -> Baseline:
    """The baseline after accepting these rows. Rows that are not `accepted` change nothing."""
    accepted = [row for row in rows if row.accepted]
    draft = _Draft(old or Baseline(outline.heading.file, outline.rules), outline, results)
    for row in accepted:
        draft.accept(row)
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
            return
        tally = Tally(self._rules, row.rule)
        for case, measure in tally.measures(self._results).items():
            self._accept_case(case, tally.over, measure)
        entry, before = _entry(row.rule, tally.cases_digest, row.now), self._aggregates.get(row.rule.key)
        if before is None or not _stands(before, entry, self._old.tolerance(row.rule)):
            self._aggregates[row.rule.key] = entry
        self._touched.setdefault(None, {})[row.rule.key] = row.rule

    def _accept_case(self, case: str, rule: CheckRule, now: Measure) -> None:
        entry = _entry(rule, self._rules.cases[case].digest, now)
        before = self._old.entry(case, entry.case, rule)
        changed = before is None or not _stands(before, entry, self._old.tolerance(rule, case))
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
            # Being judged again ends a suspension, so that a second one is seen too.
            cases[case_id] = replace(case, checks=own, suspended=None)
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


def _entry(rule: CheckRule, case_digest: str, now: Measure) -> Entry:
    assert now.status != "error" and now.score is not None, "an errored row is never accepted"
    return Entry(
        rule.name, rule.identity, case_digest, now.status, now.score, now.samples, now.measured, rule.nth
    )


def _stands(before: Entry, now: Entry, tolerance: float) -> bool:
    """An entry that has not really moved is kept, so that promoting again cannot creep downward."""
    same_basis = (before.status, before.case) == (now.status, now.case) and len(before.samples) >= len(
        now.samples
    )
    return same_basis and at_least(tolerance, abs(before.score - now.score))
