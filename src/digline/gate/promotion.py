"""Merges accepted rows into a baseline, and changes nothing else in it.

An entry that moved by less than its tolerance is kept as it is, so promoting twice changes no byte. Today's
`GateConfig` replaces the accepted one only when `@run::baseline` is among the rows.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from msgspec import structs

from digline.core.checks.judged import TIE
from digline.core.classification import choose_wrong_prediction
from digline.core.verdict import at_least
from digline.core.wording import pluralize
from digline.gate.adaptive import AdaptiveGate
from digline.gate.aggregate_calculator import AggregateCalculator, select_row_results
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.rows import Row
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig, SuiteSpec
from digline.gate.statistics import Scored, compare_means, samples_of
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult, get_reported_config


def promote(
    old: Baseline | None,
    spec: SuiteSpec,
    rows: Iterable[Row],
    results: Mapping[str, CaseResult],
    *,
    spared: Iterable[Row] = (),
    answers: Iterable[str] = (),
) -> Baseline:
    """Returns the baseline after accepting these rows. Rows that are not `accepted` change nothing.

    The `spared` rows keep their entries even where an accepted aggregate counts them. The cases in `answers`
    get today's answer in place of the kept one.
    """
    accepted = [row for row in rows if row.accepted]
    draft = _Draft(old or Baseline(spec.info.file, spec.config), spec, results, spared)
    # Before, since recording the rows that moved most hides part of a drift; and after, since it can also
    # uncover one, which promoting the same samples again would then record.
    draft.renew_stale(accepted)
    for row in accepted:
        draft.accept(row)
    draft.renew_stale(accepted)
    for case in answers:
        draft.replace_answer(case)
    if old is None or any(row.is_baseline for row in accepted):
        return draft.finish_with_todays_config()
    return draft.finish_with_old_config()


def describe_kept_rows(rows: Iterable[Row]) -> str | None:
    """Counts the green rows that a promotion from a stored run leaves as they are."""
    kept = sum(row.too_few_samples and not (row.is_red or row.is_run_wide) for row in rows)
    if not kept:
        return None
    return f"{pluralize(kept, 'row')} had too few samples to be measured anew, and kept the old entry."


class _Draft:
    """A baseline while rows are being merged into it."""

    def __init__(
        self, old: Baseline, spec: SuiteSpec, results: Mapping[str, CaseResult], spared: Iterable[Row]
    ) -> None:
        self._old = old
        self._spared = {(row.case, row.check.key) for row in spared if row.check}
        self._spec = spec
        self._config = spec.config
        self._results = results
        self._entries = {case: dict(entries) for case, entries in old.entries.items()}
        self._aggregates = dict(old.aggregates)
        self._answers = dict(old.answers)
        self._approved: set[str] = set()
        self._touched: dict[str, dict[str, CheckSpec]] = {}

    def accept(self, row: Row) -> None:
        if row.is_run_wide and row.name in self._config.sign_tests:
            for case, check, result in select_row_results(self._config, row.name, self._results):
                self._approve_answer(case, check, result)
        if row.check is None or row.now is None:
            return
        if row.check.pairwise:
            self._approve_answer(row.case, row.check, row.now)
        elif not row.is_run_wide:
            self._accept_case(row.case, row.check, row.now)
        else:
            self._accept_aggregate(AggregateCalculator(self._config, row.check), row.now)

    def replace_answer(self, case: str) -> None:
        result, pairwise = self._results[case], self._config.pairwise_checks_of(case)
        for check in pairwise:
            self._approve_answer(case, check, result.checks[check.key])
        if not pairwise:
            self._answers[case] = next(each.text for each in result.evidence.answers if each.text is not None)

    def renew_stale(self, rows: Iterable[Row]) -> None:
        """Records afresh every case of a run-wide row that would otherwise stay red.

        Under `false_alarms` such a row is worked out from its cases' entries, each of which may
        have moved by less than its tolerance.
        """
        if self._config.false_alarms is None:
            return
        waiting = {row.name: row for row in rows if row.is_run_wide}
        while stale := self._select_stale(waiting.values()):
            for row in stale:
                self._renew(waiting.pop(row.name))

    @property
    def _so_far(self) -> Baseline:
        return replace(self._old, entries=self._entries, aggregates=self._aggregates, answers=self._answers)

    def _select_stale(self, rows: Iterable[Row]) -> list[Row]:
        adaptive = AdaptiveGate(self._config, self._so_far)  # One for all, since it looks at every entry.
        return [row for row in rows if self._is_stale(row, adaptive)]

    def _is_stale(self, row: Row, adaptive: AdaptiveGate) -> bool:
        results = select_row_results(self._config, row.name, self._results)
        if row.name in self._config.drifts:
            return adaptive.may_drift(row.name, results)
        if row.check is None or row.now is None:
            return False
        calculator = AggregateCalculator(self._config, row.check)
        scored: dict[str, Scored] = {
            **calculator.select_results(self._results),
            **calculator.select_entries(self._so_far),
        }
        is_kept = all(
            self._keeps_aggregate(calculator, each) for each in (row.now, calculator.compute_result(scored))
        )
        return not is_kept or adaptive.may_drift(row.name, results)

    def _renew(self, row: Row) -> None:
        if row.name in self._config.drifts:
            for case, check, result in select_row_results(self._config, row.name, self._results):
                if self._old.entry(case, self._config.cases[case].digest, check):
                    self._accept_case(case, check, result, afresh=True)
        elif row.check and row.now:
            self._accept_aggregate(AggregateCalculator(self._config, row.check), row.now, afresh=True)

    def _accept_aggregate(
        self, calculator: AggregateCalculator, now: CheckResult, *, afresh: bool = False
    ) -> None:
        check = calculator.check
        for case, result in calculator.select_results(self._results).items():
            self._accept_case(case, calculator.over, result, afresh=afresh)
        if afresh or not self._keeps_aggregate(calculator, now):
            self._aggregates[check.key] = _make_entry(self._config, check, calculator.cases_digest, now)
        self._touched.setdefault(RUN, {})[check.key] = check

    def _keeps_aggregate(self, calculator: AggregateCalculator, now: CheckResult) -> bool:
        before = self._aggregates.get(calculator.check.key)
        if before is None or now.score is None:
            return False
        entry = _make_entry(self._config, calculator.check, calculator.cases_digest, now)
        return _keeps_entry(before, entry, self._old.tolerance(calculator.check))

    def _accept_case(self, case: str, check: CheckSpec, now: CheckResult, *, afresh: bool = False) -> None:
        if (case, check.key) in self._spared:
            return
        entry = _make_entry(self._config, check, self._config.cases[case].digest, now)
        before, tolerance = self._old.entry(case, entry.case_digest, check), self._old.tolerance(check, case)
        changed = (
            before is None
            or (afresh and before != entry and not _repeats_part_of(before, entry))
            or not _keeps_entry(before, entry, tolerance)
            or _has_new_predictions(self._config.cases[case], before, entry)
            or _may_stay_red(self._config, check, before, entry, tolerance)
        )
        if changed:
            self._entries.setdefault(case, {})[check.key] = entry
        if self._config.pairwise_checks_of(case):
            # Only those rows approve an answer. One to an earlier version must not pass for this one's.
            if case not in self._approved and self._old.approved_answer(self._config, case) is None:
                self._answers.pop(case, None)
        elif self._spec.keep_answers and (changed or case not in self._answers):
            answers = self._results[case].evidence.answers
            if answers and (text := answers[now.shown_sample].text) is not None:
                self._answers[case] = text
        self._touched.setdefault(case, {})[check.key] = check

    def _approve_answer(self, case: str, check: CheckSpec, now: CheckResult) -> None:
        """Keeps today's answer, for every `Pairwise` check of the case: they share it."""
        assert now.pairing, "an errored row is never accepted"
        self._answers[case] = self._results[case].evidence.answer(now.pairing.sample).text or ""
        self._approved.add(case)
        entries, digest = self._entries.setdefault(case, {}), self._config.cases[case].digest
        for each in self._config.pairwise_checks_of(case):
            if each == check or each.key in entries:
                entry = _make_entry(self._config, each, digest, CheckResult("pass", TIE))
                entries[each.key] = structs.replace(entry, masked=now.pairing.masked)
        self._touched.setdefault(case, {})[check.key] = check

    def finish_with_todays_config(self) -> Baseline:
        """Returns the baseline with today's config, and without the entries that no longer apply."""
        config = self._config
        entries = {case: kept for case in config.cases if (kept := self._select_live_entries(case))}
        live = {check.key for check in config.aggregates}
        answers = {case: text for case, text in self._answers.items() if case in entries}
        reported, rates = get_reported_config(self._results)
        return Baseline(
            self._spec.info.file,
            config,
            entries,
            {key: entry for key, entry in self._aggregates.items() if key in live},
            answers if self._spec.keep_answers else {},
            reported or self._old.reported_config,
            rates or self._old.rates,
        )

    def _select_live_entries(self, case: str) -> dict[str, BaselineEntry]:
        keys, digest = {check.key for check in self._config.checks_of(case)}, self._config.cases[case].digest
        entries = self._entries.get(case, {}).items()
        return {key: entry for key, entry in entries if key in keys and entry.case_digest == digest}

    def finish_with_old_config(self) -> Baseline:
        config = _add_digests(_add_accepted(self._old.config, self._config, self._touched), self._config)
        return replace(self._so_far, file=self._spec.info.file, config=config)


def _add_accepted(
    old: GateConfig, today: GateConfig, touched: Mapping[str, Mapping[str, CheckSpec]]
) -> GateConfig:
    """A newly accepted case or check is recorded, so that removing it later is seen."""
    keys = {key for checks in touched.values() for key in checks}
    cases = dict(old.cases)
    for case_id, checks in touched.items():
        if case_id != RUN:
            case = cases.get(case_id, today.cases[case_id])
            own = _add_checks(case.checks, today.cases[case_id].checks, checks)
            # Being judged again ends a suspension or a `without`, so that a second one is seen too.
            judged = {check.name for check in today.checks if check.key in checks}
            without = tuple(name for name in case.without if name not in judged)
            cases[case_id] = structs.replace(case, checks=own, suspended=None, without=without)
    return structs.replace(
        old,
        checks=_add_checks(old.checks, today.checks, keys),
        aggregates=_add_checks(old.aggregates, today.aggregates, keys),
        cases=cases,
    )


def _add_digests(old: GateConfig, today: GateConfig) -> GateConfig:
    """Records the code of checks, and the paths and classes of cases, where the baseline lacks them."""

    def add_code(checks: Iterable[CheckSpec], now: Iterable[CheckSpec]) -> tuple[CheckSpec, ...]:
        codes = {check.key: check.code for check in now}
        return tuple(structs.replace(check, code=check.code or codes.get(check.key)) for check in checks)

    def complete(case: CaseSpec, now: CaseSpec | None) -> CaseSpec:
        same = now if now and now.digest == case.digest else case
        paths, class_name = case.paths or same.paths, case.class_name or same.class_name
        return structs.replace(
            case, paths=paths, class_name=class_name, checks=add_code(case.checks, now.checks if now else ())
        )

    cases = {case_id: complete(case, today.cases.get(case_id)) for case_id, case in old.cases.items()}
    return structs.replace(old, checks=add_code(old.checks, today.checks), cases=cases)


def _add_checks(
    old: tuple[CheckSpec, ...], today: tuple[CheckSpec, ...], touched: Iterable[str]
) -> tuple[CheckSpec, ...]:
    new = set(touched) - {check.key for check in old}
    return (*old, *(check for check in today if check.key in new))


def _make_entry(config: GateConfig, check: CheckSpec, case_digest: str, now: CheckResult) -> BaselineEntry:
    assert now.status != "error" and now.score is not None, "an errored row is never accepted"
    votes = config.samples == 1 and bool(now.samples)
    return BaselineEntry(
        check.name,
        check.identity,
        case_digest,
        now.status,
        now.score,
        now.samples,
        now.measured,
        check.nth,
        votes,
        now.predictions,
    )


def _keeps_entry(before: BaselineEntry, now: BaselineEntry, tolerance: float) -> bool:
    """Keeps an entry that has not really moved, so that repeated promotions cannot lower the bar."""
    return (
        (before.status, before.case_digest) == (now.status, now.case_digest)
        and _count_samples(before) >= _count_samples(now)
        and at_least(tolerance, abs(before.score - now.score))
    )


def _has_new_predictions(case: CaseSpec, before: BaselineEntry, now: BaselineEntry) -> bool:
    """Tells whether a `Classification` would count the entries differently, although their scores agree."""
    if not now.predictions:
        return False
    if not before.predictions:
        # A pass counts the same without them, so one that was topped up keeps its samples.
        return now.status == "fail" or _count_samples(now) >= _count_samples(before)
    then, today = (choose_wrong_prediction(case.class_name, each.predictions) for each in (before, now))
    return now.status == "fail" and then != today


def _may_stay_red(
    config: GateConfig, check: CheckSpec, before: BaselineEntry, now: BaselineEntry, tolerance: float
) -> bool:
    """Under `false_alarms`, a fall that one run confirmed can look just within tolerance in the next."""
    if config.false_alarms is None:
        return False
    change = compare_means(samples_of(before), samples_of(now))
    return before.is_outdated(config, check) or change.may_exceed(tolerance)


def _count_samples(entry: BaselineEntry) -> tuple[int, int]:
    return len(entry.answer_scores), len(entry.samples)


def _repeats_part_of(before: BaselineEntry, now: BaselineEntry) -> bool:
    """Tells whether the new entry says the same as one that was topped up, with fewer samples."""
    return (before.status, before.score) == (now.status, now.score) and len(now.samples) < len(before.samples)
