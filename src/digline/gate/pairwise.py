"""The rows of `Pairwise` checks, which are judged against the answers that a baseline approves.

Unlike any other score, a pairwise one means something only beside the answer that it was judged against. So a
result names that answer by its digest, and counts only while the baseline still approves it. The baseline's
own entry is always the tie of the approved answer with itself.

A promotion replaces an approved answer only if its row was named, or today's was judged no worse. So only a
named row goes without a verdict.

The noise gate uses a sign test. Two equally good answers often have a winner, so one loss shows
nothing. But if the system is unchanged, a case's approved answer and today's are two samples of one
distribution, and the judge sees them in both orders. Each case is then as likely to win as to lose, and among
the cases that did either, the number of losses is binomial. That holds only while neither sample is chosen by
how it looks, so the test reads only each case's first.

A few losses are too few for that test. But where every other answer is word for word the approved one, the
system has no noise to explain them. The losers then get a rematch, and one that loses every time fails.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self

from msgspec import structs

from digline.core.digest import digest
from digline.core.verdict import DECIMALS, PAIRS_FLIPPED, PAIRS_JUDGED, TIE
from digline.core.wording import join_names, pluralize
from digline.gate import decide
from digline.gate.baseline import BaselineEntry
from digline.gate.decide import Decision, Movement
from digline.gate.draft import Draft
from digline.gate.fixed import RowRule
from digline.gate.protocols import GateContext, Look, PooledRow, RowResults, RowTerms, Stage
from digline.gate.rows import Change, MovedCase, Row, format_label, format_score
from digline.gate.spec import SIGN_TEST_ROW, CaseSpec, CheckSpec, SuiteInfo
from digline.gate.stats import binomial_tail, count_sides, mean
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

_ANSWER_IS_MISSING = decide.error(
    "the baseline has this row's entry, but not its approved answer. "
    "Restore the file, or promote the row to approve today's answer."
)
_OTHER_ANSWER = decide.error(
    "this run was not judged against the answer that the baseline approves. "
    "To judge it against the committed baseline, run pytest again with `--digline-replay`.",
    "other_approved_answer",
)
_LOST = "lost to the approved answer in both orders"
_NAMED = (
    "The promotion replaced {answers} without judging: {cases}. "
    "Check the baseline's diff before you commit it."
)
_NO_WORSE = "The promotion replaced {answers}, where today's was judged no worse: {cases}."
_KEPT = (
    "The promotion kept {answers}, where today's lost or was not judged against it: {cases}. "
    "To replace one, promote its row by name."
)
_REMATCH_SAMPLES = 4  # One case may vary although the others do not, so a second loss alone shows little.
# A p-value that equals its alpha must not miss it by a float's error.
_ROUNDING = 1 + 1e-9


class PairwiseRule(RowRule):
    """A loss fails the row even with no entry, unless a sign test is the gate."""

    def __init__(self, terms: RowTerms, gate: GateContext) -> None:
        super().__init__(terms)
        self._approved = gate.share(ApprovedAnswers)
        self._has_sign_test = gate.config.false_alarms is not None

    @classmethod
    def choose(cls, terms: RowTerms, gate: GateContext) -> Self | None:
        return cls(terms, gate) if terms.check.pairwise else None

    def samples_wanted(self, scores: Sequence[float | None], stage: Stage = "confirm") -> int:
        if not self._has_sign_test:
            return self.terms.samples
        has_only_lost = all(score is not None and score < TIE for score in scores)
        if stage == "rematch" and has_only_lost and not self.terms.flags.fails_on_any_sample:
            return min(len(scores) + 1, _REMATCH_SAMPLES)
        return 1

    def plan_judge_calls(self, replayed: int | None = None) -> tuple[int, int]:
        """It asks in both orders, but only about an answer that differs from the approved one."""
        if self._approved.find(self.terms.case) is None:
            return 0, 0
        return 0, 2 * self.samples_wanted([])

    def decide(self, now: CheckResult) -> Row:
        case = self.terms.case
        check = self.terms.check
        now, problem = self._approved.review(case, check, now)
        if problem:
            return Row(case, check.row_name, *problem, check, now)
        row = super().decide(now)
        if row.interval:  # The score moves from the tie, so only half as far as another can.
            low, high = row.interval
            row.interval = max(low, -TIE), min(high, 1 - TIE)
        return row

    def choose_outcome(self, now: CheckResult, score: float, moved: Movement | None) -> Decision:
        if self._has_sign_test and not self.terms.flags.fails_on_any_sample:
            return self._defer_to_sign_test(now)
        if now.status != "fail":
            return super().choose_outcome(now, score, moved)
        why = _LOST
        if now.samples:
            why += f"; the mean of {len(now.samples)} samples is {format_score(score)}"
        return Decision("failed", "worse", why, "lost_to_approved_answer")

    def accept(self, now: CheckResult, draft: Draft) -> None:
        self._approved.accept(self.terms.case, self.terms.check, now, draft)

    def _defer_to_sign_test(self, now: CheckResult) -> Decision:
        scores = _list_answer_scores(now)
        if len(scores) > 1 and max(scores) < TIE:
            if now.errored:
                return decide.error(f"{_LOST}, and a further sample could not be judged")
            why = f"{_LOST}, on each of {len(scores)} samples"
            return Decision("failed", "worse", why, "lost_to_approved_answer")
        score = scores[0]
        if self.terms.flags.strict and self.terms.before is None:
            return decide.NOT_IN_BASELINE
        if score < TIE:
            return Decision("passed", "dip", f"{_LOST}; the sign test is the gate", "lost_to_approved_answer")
        if self.terms.before is None:
            return Decision("passed", "new")
        if score > TIE:
            return Decision("passed", "within_noise")
        return Decision("passed", "unchanged")


class SignTestRow(PooledRow):
    """It stands in for a drift row."""

    name = SIGN_TEST_ROW

    @staticmethod
    def covers(check: CheckSpec, case: CaseSpec) -> bool:
        """Canaries too, since no other row can fail for their losses."""
        return check.pairwise

    @property
    def alpha(self) -> float:
        """The level of the test. Its cases' rows make no test of their own, so it has their shares too."""
        from digline.gate.noise.allocation import AlphaAllocation  # Lazily, as in `list_kinds`.

        allocation = self.gate.share(AlphaAllocation)
        rows = sum(len(checks) for checks in self.inputs().values())
        return rows * allocation.row_alpha + allocation.run_alpha

    def look(self, results: RowResults) -> Look:
        if self.gate.promoting:
            return "calm"
        if self.decide(results).outcome == "failed":
            return "red"
        approved = self.gate.share(ApprovedAnswers)
        losers = set()
        changed = set()
        same = set()
        for case, _, now in results:
            if approved.find(case) is None or now.pairing is None:
                continue
            if _list_answer_scores(now)[0] < TIE:
                losers.add(case)
            elif now.metadata.get(PAIRS_JUDGED):
                changed.add(case)
            else:
                same.add(case)
        return "steady" if losers and same and changed <= losers else "calm"

    def decide(self, results: RowResults) -> Row:
        approved = self.gate.share(ApprovedAnswers)
        errored = []
        scores_by_case: dict[str, list[float]] = defaultdict(list)
        for case, check, now in results:
            now, _ = approved.review(case, check, now)
            if now.score is None:
                errored.append(case)
            elif approved.find(case) is not None:
                scores_by_case[case].append(_list_answer_scores(now)[0])

        if errored:
            return self.make_row(decide.error_in_cases(errored, len(self.inputs())))
        if self.gate.promoting:  # Its rows may have been named, and so not judged.
            change: Change = "unchanged" if self.gate.baseline else "new"
            return Row(RUN, self.name, "passed", change)
        if not scores_by_case:
            return self.make_row(decide.skip("no case has an approved answer to compare with"))
        # The checks of one case read the same two answers, so they count together, by their mean.
        return self._test_scores({case: mean(scores) for case, scores in scores_by_case.items()})

    def _test_scores(self, scores: Mapping[str, float]) -> Row:
        alpha = self.alpha
        won, tied, lost = count_sides(list(scores.values()), TIE)
        p_value = sign_test_p_value(lost, won)
        fall = ""
        losers = []
        if p_value <= alpha * _ROUNDING:
            cases = pluralize(lost, "case")
            fall = f"{cases} lost to the approved answer and {won:,} won, more than noise explains"
            for case, score in scores.items():
                if score < TIE:
                    losers.append(MovedCase(case, format_score(TIE), format_score(score)))
        has_risen = sign_test_p_value(won, lost) <= alpha * _ROUNDING
        counts = {"won": won, "tied": tied, "lost": lost, "p_value": p_value}
        detail = f"won {won:,}, tied {tied:,}, lost {lost:,}: p = {p_value:.2g}, and it fails at {alpha:.2g}"
        return self.make_row(
            decide.decide_drift(won - lost, 0, fall, confirmed=has_risen, counted_only=False),
            now=CheckResult("pass", round(mean(list(scores.values())), DECIMALS), metadata=counts),
            before=BaselineEntry(self.name, "", "", "pass", TIE),
            details=(detail,),
            moved_cases=tuple(losers),
        )

    def accept(self, row: Row, draft: Draft) -> None:
        for case, check, now in self.select_results(draft.results):
            self.gate.share(ApprovedAnswers).accept(case, check, now, draft)

    @classmethod
    def list_notes(cls, gate: GateContext, rows: Sequence[Row]) -> Iterator[str]:
        tests = [test for test in gate.run_rows.values() if isinstance(test, cls)]
        for test in tests:
            yield from test._warn_of_too_few_cases()
        for test in tests:
            yield from test._warn_if_not_run(rows)

    def _warn_of_too_few_cases(self) -> Iterator[str]:
        approved = self.gate.share(ApprovedAnswers)
        cases = self.inputs()
        # Before the first promotion, or during one, the warning is about the runs that will follow.
        count = sum(approved.find(case) is not None for case in cases) or len(cases)
        needed = math.ceil(-math.log2(self.alpha * _ROUNDING))  # If all of n cases lose, p is 1 / 2**n.
        if count < needed:
            yield (
                f"Warning: `{RUN}::{self.name}` can never fail: that takes {needed} cases with an approved "
                f"answer, and it has {count}. Add and promote cases, or list the check in `never_noise`."
            )

    def _warn_if_not_run(self, rows: Sequence[Row]) -> Iterator[str]:
        if any(row.is_run_wide and row.name == self.name for row in rows):
            return
        inputs = self.inputs()
        if any(row.change == "dip" and row.check in inputs.get(row.case, ()) for row in rows):
            yield f"Warning: only `{RUN}::{self.name}` can fail these losses, and it was not run."


def sign_test_p_value(losses: int, wins: int) -> float:
    """Returns the exact one-sided p-value: the chance of so many losses or more, if each is a coin's toss."""
    return min(binomial_tail(losses, losses + wins, 0.5), 1.0)


def _list_answer_scores(now: CheckResult) -> Sequence[float]:
    """Returns a score for each judged answer. The samples of a single answer are a judge's votes."""
    if now.samples and now.pairing and now.pairing.answers > 1:
        return now.samples
    return [now.score or 0.0]


class ApprovedAnswers:
    """The answers that a gate's baseline approves, and what a run did to them."""

    def __init__(self, gate: GateContext) -> None:
        self._gate = gate
        self._config = gate.config

    def find(self, case: str) -> str | None:
        """Returns the answer to judge against. There is none if a promotion approves today's regardless."""
        if self._gate.promoting and (self._gate.lookup.borrowed or case in self._named_cases):
            return None
        return self._find_in_baseline(case)

    @cached_property
    def _named_cases(self) -> set[str]:
        named = self._gate.named
        cases = set()
        for case in self._config.cases:
            for check in self._config.approving_checks_of(case):
                if format_label(case, check.row_name) in named:
                    cases.add(case)
        for name, test in self._gate.run_rows.items():
            if isinstance(test, SignTestRow) and format_label(RUN, name) in named:
                cases.update(test.inputs())
        return cases

    def accept(self, case: str, check: CheckSpec, now: CheckResult, draft: Draft) -> None:
        if self._may_replace(draft.results[case]):
            draft.approve_answer(case, check, now)
        else:
            draft.keep_approved_answer(case, check)

    def _may_replace(self, result: CaseResult) -> bool:
        """Tells whether a promotion approves today's answer. Every check that shares it has a say."""
        approved = self.find(result.case)
        if approved is None:
            return True
        for check in self._config.approving_checks_of(result.case):
            now = result.checks.get(check.key)
            if now is None or now.pairing is None or now.pairing.approved != digest(approved):
                return False
            if min(_list_answer_scores(now)) < TIE:
                return False
        return True

    def find_masks(self, case: str, check: CheckSpec) -> tuple[str, ...]:
        """Returns the names of the PII patterns that are known to have masked part of that answer."""
        entry = self._gate.find_terms(case, check).before
        return entry.masked if entry else ()

    def review(self, case: str, check: CheckSpec, now: CheckResult) -> tuple[CheckResult, Decision | None]:
        """Returns the result if it still holds, a tie if it needs no judge, or else an error and why."""
        pairing = now.pairing
        if pairing is None:
            return now, None
        answer = self.find(case)
        approved = None if answer is None else digest(answer)
        if approved is None and self._gate.promoting:
            reason = "this is now the approved answer"
        elif approved is None and self._gate.find_terms(case, check).before:
            return CheckResult("error"), _ANSWER_IS_MISSING
        elif approved is None:
            reason = "there is no approved answer yet"
        elif approved == pairing.approved:
            return now, None
        elif approved == pairing.answer:
            reason = "the same as the approved answer"
        elif self._gate.promoting:
            reason = "it was not judged against the approved answer, which is kept"
        else:
            return CheckResult("error"), _OTHER_ANSWER
        pairing = structs.replace(pairing, approved=approved)
        return CheckResult("pass", TIE, reason, shown_sample=pairing.sample, pairing=pairing), None

    def review_case(self, result: CaseResult) -> CaseResult:
        """Returns a case's result with that of each `Pairwise` check reviewed."""
        reviewed = {}
        for check in self._config.approving_checks_of(result.case):
            if now := result.checks.get(check.key):
                reviewed[check.key], _ = self.review(result.case, check, now)
        if not reviewed:
            return result
        return structs.replace(result, checks={**result.checks, **reviewed})

    def find_replaced(self, rows: Iterable[Row], results: Mapping[str, CaseResult]) -> list[str]:
        """Returns the cases whose approved answer the accepted ones of these rows replace by another."""
        return [case for case in self._find_changed(rows, results) if self._may_replace(results[case])]

    def _find_changed(self, rows: Iterable[Row], results: Mapping[str, CaseResult]) -> list[str]:
        """Returns the cases of the accepted rows whose answer is not the approved one."""
        if self._gate.lookup.borrowed:
            return []
        promoted = self._find_promoted_cases(rows)
        changed = []
        for case in self._config.cases:
            if case in promoted and (approved := self._find_in_baseline(case)) is not None:
                answers = {now.pairing.answer for now in results[case].checks.values() if now.pairing}
                if digest(approved) not in answers:
                    changed.append(case)
        return changed

    def describe_promotion(self, rows: Iterable[Row], results: Mapping[str, CaseResult]) -> Iterator[str]:
        """Yields what accepting these rows does to the approved answers."""
        fates: dict[str, list[str]] = {_NAMED: [], _NO_WORSE: [], _KEPT: []}
        for case in self._find_changed(rows, results):
            if case in self._named_cases:
                fates[_NAMED].append(case)
            else:
                fates[_NO_WORSE if self._may_replace(results[case]) else _KEPT].append(case)
        for fate, cases in fates.items():
            if cases:
                yield fate.format(
                    answers=pluralize(len(cases), "approved answer"), cases=join_names(cases, 3)
                )

    def describe(self, rows: Sequence[Row], results: Mapping[str, CaseResult]) -> Iterator[str]:
        """Yields the summary's sentences on how the run's answers fared against the approved ones."""
        yield from describe_verdicts(rows)
        yield from self.describe_promotion(rows, results)

    def drop_incomparable(self, rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
        """For a diff of two runs: leaves out the rows that were not judged against the first run's answer.

        Returns the other rows, and a note if any was left out.
        """
        dropped = set()
        for row in rows:
            is_unjudged = row.code == "other_approved_answer" or row.change == "new"
            if is_unjudged and not row.is_run_wide:
                dropped.update(self._list_judged(row))
        kept = [row for row in rows if dropped.isdisjoint(self._list_judged(row))]
        if not dropped:
            return kept, []
        left_out = pluralize(len(rows) - len(kept), "`Pairwise` row")
        return kept, [f"Left out: {left_out} not judged against the first run's answers."]

    def describe_unapproved(self, info: SuiteInfo, rows: Sequence[Row]) -> Iterator[str]:
        """Yields a sentence on the suite's `Pairwise` rows that pass any answer, selected or not."""
        if self._gate.blocked:
            return
        promoted = self._find_promoted_cases(rows)
        labels = []
        for case, spec in self._config.cases.items():
            if spec.suspended or case in promoted:
                continue
            for check in self._config.approving_checks_of(case):
                if self._find_in_baseline(case) is None:
                    labels.append(format_label(case, check.row_name))
        if labels:
            predicate = "have no approved answer, and so were not judged"
            if len(labels) == 1:
                predicate = "has no approved answer, and so was not judged"
            yield (
                f"{pluralize(len(labels), '`Pairwise` row')} {predicate}: {join_names(labels, 3)}. "
                f"To approve one, run `{info.promote_command} FILE::CASE::CHECK` with its row's node id."
            )

    def _find_promoted_cases(self, rows: Iterable[Row]) -> set[str]:
        """Returns the cases whose answers are approved by the accepted ones of these rows."""
        cases = set()
        for row in rows:
            if row.accepted:
                for case, _ in self._list_judged(row):
                    cases.add(case)
        return cases

    def _list_judged(self, row: Row) -> list[tuple[str, str]]:
        """Returns the case and the key of each `Pairwise` check that a row rests on."""
        if row.check and row.check.pairwise:
            return [(row.case, row.check.key)]
        judged = []
        if row.is_run_wide and isinstance(test := self._gate.run_rows.get(row.name), SignTestRow):
            for case, checks in test.inputs().items():
                for check in checks:
                    judged.append((case, check.key))
        return judged

    def _find_in_baseline(self, case: str) -> str | None:
        return self._gate.baseline.approved_answer(self._config, case) if self._gate.baseline else None


def describe_verdicts(rows: Sequence[Row]) -> Iterator[str]:
    """Yields a sentence for each `Pairwise` check whose judge was asked."""
    by_check: dict[str, list[CheckResult]] = defaultdict(list)
    for row in rows:
        if row.check and row.check.pairwise and row.now and PAIRS_JUDGED in row.now.metadata:
            by_check[row.name].append(row.now)
    for name, results in by_check.items():
        judged = 0
        flipped = 0
        for now in results:
            judged += now.metadata[PAIRS_JUDGED]
            flipped += now.metadata[PAIRS_FLIPPED]
        if judged:
            won, tied, lost = count_sides([now.score for now in results if now.score is not None], TIE)
            yield (
                f"`{name}` won {won:,}, tied {tied:,} and lost {lost:,} against the approved answers. "
                f"{flipped:,} of {pluralize(judged, 'verdict')} ({flipped / judged:.0%}) "
                "flipped with the order."
            )
