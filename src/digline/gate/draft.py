"""A baseline while accepted rows are being merged into it.

The draft starts as a copy of the old baseline, and each kind of row records in it what accepting that row
means. Nothing else changes. Today's `GateConfig` replaces the accepted one only when `@run::baseline` is
accepted; otherwise the old one gains just the cases and checks that were recorded.

Recording a result does not always replace its entry. The old entry stays unless one of these holds, so that
promoting twice changes no byte, and repeated promotions cannot lower the bar in small steps:

1. The result has moved: it has another status, more samples, or a score beyond the tolerance.
2. It goes wrong in other parts, or a `Classification` would count it differently.
3. Under the noise gate, the old entry could turn the row red again.
4. A run-wide row would stay red, and so has its cases recorded `afresh`.
5. The result is of an ordinary run under the noise gate. `promotion.py` spares those that show no change.

An entry that stays may still take today's replies of its judge, where its own could save no call.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from msgspec import structs

from digline.checks.aggregates import choose_wrong_prediction
from digline.core.verdict import TIE, at_least
from digline.gate.baseline import Baseline, BaselineEntry, name_model
from digline.gate.parts import gather_parts, has_other_parts
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig, RuleT, SuiteSpec, index_by_key
from digline.gate.stats import compare_means, samples_of
from digline.run.results import CaseResult, CheckResult, get_reported_config, name_request


class Draft:
    def __init__(
        self,
        old: Baseline | None,
        spec: SuiteSpec,
        results: Mapping[str, CaseResult],
        spared: Container[tuple[str, str]] = (),
    ) -> None:
        """`spared` holds the case and check key of each entry that no run-wide row may replace."""
        self.old = old or Baseline(spec.info.file, spec.config)
        self.config = spec.config
        self.results = results
        self._spec = spec
        self._spared = spared
        self._takes_todays_config = old is None
        self._entries = {case: dict(entries) for case, entries in self.old.entries.items()}
        self._aggregates = dict(self.old.aggregates)
        self._answers = dict(self.old.answers)
        self._approved_cases: set[str] = set()
        self._recorded_checks: dict[str, set[str]] = defaultdict(set)
        """The keys of the checks that were recorded, by case."""
        self._recorded_aggregates: set[str] = set()

    @property
    def so_far(self) -> Baseline:
        """What has been recorded, under the old config."""
        return replace(self.old, entries=self._entries, aggregates=self._aggregates, answers=self._answers)

    @cached_property
    def _model(self) -> str | None:
        """What is accepted must count, so it bears the old model's name until today's is accepted."""
        return self.old.model or name_model(self.config, get_reported_config(self.results)[0])

    def record_case(self, case: str, check: CheckSpec, now: CheckResult, *, afresh: bool = False) -> None:
        """Records one check's result on a case, by the rule that opens this module."""
        self._record_endings(case, check, now)
        if (case, check.key) in self._spared:
            return
        entry = self._make_entry(check, self.config.cases[case].digest, now)
        is_replaced = self._should_replace(case, check, entry, afresh)
        if is_replaced:
            if entry.measured:
                entry.model = self._model
            self._carry_cost_over(case, check, entry)
            self._entries.setdefault(case, {})[check.key] = entry
        elif self._needs_replies(case, check, entry):
            kept = self._entries[case][check.key]
            self._entries[case][check.key] = structs.replace(kept, judged=entry.judged)
        self._recorded_checks[case].add(check.key)

        if self.config.approving_checks_of(case):
            # Only `approve_answer` may replace this case's answer. But an answer to an earlier version of the
            # case is dropped, or the new entry would make it look like the answer to today's version.
            if case not in self._approved_cases and self.old.approved_answer(self.config, case) is None:
                self._answers.pop(case, None)
        elif self._spec.keep_answers and (is_replaced or case not in self._answers):
            answers = self.results[case].evidence.answers
            if answers and (text := answers[now.shown_sample].text) is not None:
                self._answers[case] = text

    def _needs_replies(self, case: str, check: CheckSpec, now: BaselineEntry) -> bool:
        """Tells whether an entry that stays has no replies that a later run is likely to ask for.

        New requests alone do not show that: a target whose words vary would rewrite the file every time.
        """
        kept = self._entries[case][check.key].judged or {}
        if not now.judged or kept.keys() & now.judged.keys():
            return False
        if not set(map(name_request, kept)).isdisjoint(map(name_request, now.judged)):
            return True  # What the judge reads has changed.
        accepted = index_by_key(self.old.config.checks_of(case)).get(check.key, check)
        if not kept or check.judge != accepted.judge or check.has_other_code(accepted):
            return True
        # Every sample gave the same new answer.
        return all(len(marks) >= len(now.answer_scores) > 1 for marks in now.judged.values())

    def _record_endings(self, case: str, check: CheckSpec, now: CheckResult) -> None:
        """Gives today's endings to an entry that may stay, since they need not move its score."""
        entry = self._entries.get(case, {}).get(check.key)
        if entry is None or entry.case_digest != self.config.cases[case].digest:
            return
        if entry.endings and (case, check.key) in self._spared:
            return
        endings = now.distinct_endings
        if len(now.endings) < len(entry.answer_scores):  # Fewer samples may only have missed one.
            endings = tuple(sorted({*endings, *entry.endings}))
        self._entries[case][check.key] = structs.replace(entry, endings=endings)

    def _carry_cost_over(self, case: str, check: CheckSpec, entry: BaselineEntry) -> None:
        """Only `hold_to_cost` moves what the total cost is held to, or small rises would never add up."""
        held = self.so_far.find_cost_entry(self.config, case) if check.limits_total_cost else None
        if held and set(held.held_costs) != set(entry.measured):
            entry.held_to = held.held_costs

    def hold_to_cost(self, case: str, costs: tuple[float, ...]) -> None:
        """Has later runs' total cost compared with these costs of the case. No score changes."""
        entries = self._entries.get(case, {})
        for check in self.config.checks_of(case):
            if check.limits_total_cost and (entry := entries.get(check.key)):
                held_to = () if costs == entry.measured else costs
                entries[check.key] = structs.replace(entry, held_to=held_to, model=entry.model or self._model)

    def _should_replace(self, case: str, check: CheckSpec, entry: BaselineEntry, afresh: bool) -> bool:
        before = self.old.entry(case, entry.case_digest, check)
        tolerance = self.old.tolerance(check, case)
        if before is None or _has_moved(before, entry, tolerance):
            return True
        if self.results[case].checks[check.key].adaptive:
            return True
        if has_other_parts(check, before, entry):
            return True
        if _has_new_predictions(self.config.cases[case], before, entry):
            return True
        if _may_stay_red(self.config, check, before, entry, tolerance):
            return True
        differs = before != structs.replace(entry, judged=None)
        return afresh and differs and not _repeats_part_of(before, entry)

    def borrow_entry(self, case: str, entry: BaselineEntry) -> None:
        """Takes over an entry of another environment's baseline."""
        self._entries.setdefault(case, {})[entry.key] = entry

    def record_aggregate(
        self, check: CheckSpec, cases_digest: str, now: CheckResult, *, afresh: bool = False
    ) -> None:
        """Records an aggregate's own score. The cases that it counts are recorded one by one."""
        if afresh or not self.keeps_aggregate(check, cases_digest, now):
            self._aggregates[check.key] = self._make_entry(check, cases_digest, now)
        self._recorded_aggregates.add(check.key)

    def keeps_aggregate(self, check: CheckSpec, cases_digest: str, now: CheckResult) -> bool:
        """Tells whether the aggregate's entry would stay as it is, if this result were recorded."""
        before = self._aggregates.get(check.key)
        if before is None or now.score is None:
            return False
        return not _has_moved(before, self._make_entry(check, cases_digest, now), self.old.tolerance(check))

    def approve_answer(self, case: str, check: CheckSpec, now: CheckResult) -> None:
        """Makes today's answer the one that later answers are judged against.

        A case has one approved answer, so each of its checks that is judged against it starts from a tie.
        """
        assert now.pairing, "an errored row is never accepted"
        self._answers[case] = self.results[case].evidence.answer(now.pairing.sample).text or ""
        self._approved_cases.add(case)
        entries = self._entries.setdefault(case, {})
        for sharing in self.config.approving_checks_of(case):
            if sharing == check or sharing.key in entries:
                entries[sharing.key] = self._make_tie(case, sharing, now.pairing.masked)
                entries[sharing.key].endings = now.distinct_endings
        self._recorded_checks[case].add(check.key)

    def keep_approved_answer(self, case: str, check: CheckSpec) -> None:
        """Accepts a check's row without today's answer. A new check starts from a tie with the approved."""
        entries = self._entries.setdefault(case, {})
        if check.key not in entries:
            masked = max((entry.masked for entry in entries.values()), default=())
            entries[check.key] = self._make_tie(case, check, masked)
        if not entries[check.key].endings:
            self._record_endings(case, check, self.results[case].checks[check.key])
        self._recorded_checks[case].add(check.key)

    def _make_tie(self, case: str, check: CheckSpec, masked: tuple[str, ...]) -> BaselineEntry:
        digest = self.config.cases[case].digest
        return BaselineEntry(check.name, check.identity, digest, "pass", TIE, nth=check.nth, masked=masked)

    def replace_answer(self, case: str) -> None:
        """Keeps today's answer in place of the kept one, although no score moved."""
        result = self.results[case]
        if approving := self.config.approving_checks_of(case):
            for check in approving:
                self.approve_answer(case, check, result.checks[check.key])
        else:
            texts = [answer.text for answer in result.evidence.answers if answer.text is not None]
            self._answers[case] = texts[0]

    def accept_suite_changes(self, run_keys: set[str]) -> None:
        """Has the finished baseline take today's config, and drop the entries that no longer apply.

        `run_keys` are those under which today's rows under `@run` have their entries.
        """
        self._takes_todays_config = True
        for key in self._aggregates.keys() - run_keys:
            del self._aggregates[key]

    def finish(self) -> Baseline:
        if self._takes_todays_config:
            return self._finish_with_todays_config()
        config = add_digests(self._add_recorded_to_old_config(), self.config)
        return replace(self.so_far, file=self._spec.info.file, config=config)

    def _finish_with_todays_config(self) -> Baseline:
        entries: dict[str, dict[str, BaselineEntry]] = {}
        answers = {}
        reported, rates = get_reported_config(self.results)
        target = reported or self.old.reported_config, rates or self.old.rates
        new = Baseline(self._spec.info.file, self.config, {}, self._aggregates, {}, *target)
        for case_id, case in self.config.cases.items():
            checks = index_by_key(self.config.checks_of(case_id))
            for key, entry in self._entries.get(case_id, {}).items():
                # Accepting another model accepts no rise, so the costs that stood stand under its name.
                if new.is_of_other_model(entry) and not self.old.is_of_other_model(entry):
                    entry = structs.replace(entry, model=new.model)
                if key in checks and entry.case_digest == case.digest:
                    entries.setdefault(case_id, {})[key] = entry
        if self._spec.keep_answers:
            answers = {case: text for case, text in self._answers.items() if case in entries}
        return replace(new, entries=entries, answers=answers)

    def _add_recorded_to_old_config(self) -> GateConfig:
        """Adds the newly accepted cases and checks, so that removing one later is seen."""
        old = self.old.config
        today = self.config
        cases = dict(old.cases)
        for case_id, keys in self._recorded_checks.items():
            case = cases.get(case_id, today.cases[case_id])
            own_checks = _add_checks(case.checks, today.cases[case_id].checks, keys)
            # Being judged again ends a suspension or a `without`, so that a second one is seen too.
            judged = {check.name for check in today.checks if check.key in keys}
            without = tuple(name for name in case.without if name not in judged)
            cases[case_id] = structs.replace(case, checks=own_checks, suspended=None, without=without)
        all_keys = self._recorded_aggregates.union(*self._recorded_checks.values())
        played = old if old.simulator else today
        return structs.replace(
            old,
            checks=_add_checks(old.checks, today.checks, all_keys),
            aggregates=_add_checks(old.aggregates, today.aggregates, all_keys),
            cases=cases,
            simulator=played.simulator,
            simulator_code=played.simulator_code,
        )

    def _make_entry(self, check: CheckSpec, case_digest: str, now: CheckResult) -> BaselineEntry:
        assert now.status != "error" and now.score is not None, "an errored row is never accepted"
        # The runs of earlier releases do not mark votes.
        has_one_answer = self.config.samples == 1 and self.config.false_alarms is None
        return BaselineEntry(
            check=check.name,
            identity=check.identity,
            case_digest=case_digest,
            status=now.status,
            score=now.score,
            samples=now.samples,
            measured=now.measured,
            nth=check.nth,
            votes=now.votes or (has_one_answer and bool(now.samples)),
            predictions=now.predictions,
            wrong_parts=gather_parts(now),
            endings=now.distinct_endings,
            judged=now.judged,
        )


def keep_measured_answers(old: Baseline | None, new: Baseline, results: Mapping[str, CaseResult]) -> Baseline:
    """Gives an entry the answer that it was measured on, where its case's kept answer cannot stand for it.

    A case keeps one answer, which stands for every entry that it scores alike. So an entry needs its own only
    while it disagrees with that one: as when another row of the case was accepted, and this one was not.
    """
    old = old or Baseline(new.file, new.config)
    entries = {case: dict(held) for case, held in new.entries.items()}
    for case, held in entries.items():
        kept, kept_before = new.answers.get(case), old.answers.get(case)
        result = results.get(case, CaseResult(case, {}))
        is_todays = any(answer.text == kept for answer in result.evidence.answers)
        for check in new.config.checks_of(case) if case in new.config.cases else ():
            if (entry := held.get(check.key)) is None:
                continue
            before, now = old.entries.get(case, {}).get(check.key), result.checks.get(check.key)
            tolerance = old.tolerance(check, case)
            text = None
            if before and before.case_digest == entry.case_digest and _agrees(before, entry, tolerance):
                text = before.answer
                is_confirmed = is_todays and now and _agrees(entry, now, tolerance)
                if kept != kept_before and is_confirmed:
                    text = None
                elif text is None:
                    text = kept_before
            elif now and not is_todays:
                text = result.evidence.answer(now.shown_sample).text
            if kept is None or text == kept or check.approves_answer:
                text = None
            if text != entry.answer:
                held[check.key] = structs.replace(entry, answer=text)
    return replace(new, entries=entries)


def _agrees(entry: BaselineEntry, now: BaselineEntry | CheckResult, tolerance: float) -> bool:
    if now.score is None or now.status != entry.status:
        return False
    parts = now.wrong_parts if isinstance(now, BaselineEntry) else gather_parts(now)
    if entry.wrong_parts is not None and not set(parts or ()) <= set(entry.wrong_parts):
        return False
    is_within_samples = min(entry.answer_scores) <= now.score <= max(entry.answer_scores)
    return is_within_samples or at_least(tolerance, abs(entry.score - now.score))


def _has_moved(before: BaselineEntry, now: BaselineEntry, tolerance: float) -> bool:
    if before.status != now.status or before.case_digest != now.case_digest:
        return True
    if _count_samples(now) > _count_samples(before):
        return True
    return not at_least(tolerance, abs(before.score - now.score))


def _has_new_predictions(case: CaseSpec, before: BaselineEntry, now: BaselineEntry) -> bool:
    """Tells whether a `Classification` would count the entries differently, although their scores agree."""
    if not now.predictions:
        return False
    if not before.predictions:
        # A pass counts the same without them, so one that was topped up keeps its samples.
        return now.status == "fail" or _count_samples(now) >= _count_samples(before)
    wrong_before = choose_wrong_prediction(case.class_name, before.predictions)
    wrong_now = choose_wrong_prediction(case.class_name, now.predictions)
    return now.status == "fail" and wrong_before != wrong_now


def _may_stay_red(
    config: GateConfig, check: CheckSpec, before: BaselineEntry, now: BaselineEntry, tolerance: float
) -> bool:
    """Tells whether the row could turn red again against the old entry.

    Under the noise gate, a fall that one run confirmed can look just within tolerance in the next.
    """
    if config.false_alarms is None:
        return False
    change = compare_means(samples_of(before), samples_of(now))
    return before.is_outdated(config, check) or change.may_exceed(tolerance)


def _count_samples(entry: BaselineEntry) -> tuple[int, int]:
    """Returns the number of answers and, to break a tie, that of samples, which may be a judge's votes."""
    return len(entry.answer_scores), len(entry.samples)


def _repeats_part_of(before: BaselineEntry, now: BaselineEntry) -> bool:
    """Tells whether the new entry says the same as one that was topped up, with fewer samples."""
    return (before.status, before.score) == (now.status, now.score) and len(now.samples) < len(before.samples)


def _add_checks(
    old: Sequence[CheckSpec], today: Sequence[CheckSpec], keys: set[str]
) -> tuple[CheckSpec, ...]:
    """Appends those of today's checks that have these keys, unless they are there already."""
    new_keys = keys.difference(index_by_key(old))
    added = [check for check in today if check.key in new_keys]
    return (*old, *added)


def add_digests(old: GateConfig, today: GateConfig) -> GateConfig:
    """Records the code of checks, and the paths and classes of cases, where the baseline lacks them."""
    cases = dict(old.cases)
    for case_id in old.cases.keys() & today.cases.keys():
        now = today.cases[case_id]
        case = cases[case_id] = _add_code(old.cases[case_id], now)
        if now.digest == case.digest:
            case.files = {**now.files, **case.files}
            case.paths = case.paths or now.paths
            case.class_name = case.class_name or now.class_name
            case.decimals = case.decimals or now.decimals
    return structs.replace(_add_code(old, today), cases=cases)


def _add_code(old: RuleT, today: RuleT) -> RuleT:
    codes = {check.key: check.code for check in today.checks}
    checks = []
    for check in old.checks:
        code = check.code if check.has_current_code else codes.get(check.key)
        checks.append(structs.replace(check, code=code))
    return structs.replace(old, checks=tuple(checks))
