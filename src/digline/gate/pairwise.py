"""Holds the results of `Pairwise` checks against the answers that a baseline approves.

Unlike any other score, a pairwise one means something only beside the answer that it was judged against. So a
result names that answer by its digest, and counts only while the baseline still approves it. The baseline's
own entry is always the tie of the approved answer with itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from digline.core.checks.judged import TIE
from digline.core.digest import digest
from digline.core.verdict import PAIRS_FLIPPED, PAIRS_JUDGED
from digline.core.wording import join_names, pluralize
from digline.gate.baseline import Baseline
from digline.gate.decide import Decision, error
from digline.gate.rows import Row
from digline.gate.spec import CheckSpec, GateConfig, SuiteInfo
from digline.run.case import RUN
from digline.run.results import CaseResult, CheckResult

_LOST = (
    "the baseline has this row's entry, but not its approved answer. "
    "Restore the file, or promote the row to approve today's answer."
)
_OUTDATED = (
    "this run was not judged against the answer that the baseline approves. "
    "To judge it against the committed baseline, run `pytest --digline-replay`."
)


class ReviewedResult(NamedTuple):
    """A result as it counts against one baseline."""

    result: CheckResult
    problem: Decision | None = None
    """Why it cannot count. The result is then an error."""


@dataclass(frozen=True, slots=True)
class ApprovedAnswers:
    config: GateConfig
    baseline: Baseline | None
    promoting: bool

    def find(self, case: str) -> str | None:
        """Returns the answer to judge against. A promotion has none, since it approves today's regardless."""
        if self.baseline is None or self.promoting:
            return None
        return self.baseline.approved_answer(self.config, case)

    def find_masks(self, case: str, check: CheckSpec) -> tuple[str, ...]:
        """Returns the names of the PII patterns that are known to have masked part of that answer."""
        entry = self.baseline and self.baseline.entry(case, self.config.cases[case].digest, check)
        return entry.masked if entry else ()

    def review(self, case: str, check: CheckSpec, now: CheckResult) -> ReviewedResult:
        """Returns the result if it still holds, a tie if it needs no judge, or else an error."""
        if (pairing := now.pairing) is None:
            return ReviewedResult(now)

        approved = self.find(case)
        current = structs.replace(pairing, approved=None if approved is None else digest(approved))
        tie = CheckResult("pass", TIE, shown_sample=pairing.sample, pairing=current)
        if self.promoting:
            return ReviewedResult(structs.replace(tie, reason="this is now the approved answer"))
        if approved is None:
            if self.baseline and self.baseline.entry(case, self.config.cases[case].digest, check):
                return ReviewedResult(CheckResult("error"), error(_LOST))
            return ReviewedResult(structs.replace(tie, reason="there is no approved answer yet"))
        if current.approved == pairing.approved:
            return ReviewedResult(now)
        if current.approved == pairing.answer:
            return ReviewedResult(structs.replace(tie, reason="the same as the approved answer"))
        return ReviewedResult(CheckResult("error"), error(_OUTDATED, "other_approved_answer"))

    def review_case(self, result: CaseResult) -> CaseResult:
        """Returns a case's result with that of each `Pairwise` check reviewed."""
        ran = (each for each in self.config.approving_checks_of(result.case) if each.key in result.checks)
        reviewed = {each.key: self.review(result.case, each, result.checks[each.key]).result for each in ran}
        return structs.replace(result, checks={**result.checks, **reviewed}) if reviewed else result


def find_promoted_cases(config: GateConfig, rows: Sequence[Row]) -> set[str]:
    """Returns the cases whose answers are approved by the accepted ones of these rows."""
    cases: set[str] = set()
    for row in (row for row in rows if row.accepted):
        if row.is_run_wide and row.name in config.sign_tests:
            cases.update(config.inputs_of(row.name))
        elif row.check and row.check.pairwise:
            cases.add(row.case)
    return cases


def find_replaced_answers(
    config: GateConfig, baseline: Baseline | None, rows: Sequence[Row], results: Mapping[str, CaseResult]
) -> list[str]:
    """Returns the cases whose approved answer these rows' promotion replaces by another."""
    promoted, replaced = find_promoted_cases(config, rows), []
    for case in (case for case in config.cases if case in promoted):
        approved = baseline.approved_answer(config, case) if baseline else None
        answers = {each.pairing.answer for each in results[case].checks.values() if each.pairing}
        if approved is not None and digest(approved) not in answers:
            replaced.append(case)
    return replaced


def describe_replaced_answers(cases: Sequence[str]) -> Iterator[str]:
    if cases:
        yield (
            f"The promotion replaced {pluralize(len(cases), 'approved answer')} without judging: "
            f"{join_names(cases, 3)}. Check the baseline's diff before you commit it."
        )


def describe_unapproved_rows(
    info: SuiteInfo, config: GateConfig, baseline: Baseline | None, rows: Sequence[Row]
) -> Iterator[str]:
    """Yields a sentence on the suite's `Pairwise` rows that pass any answer, selected or not."""
    promoted = find_promoted_cases(config, rows)
    labels = [
        f"{case}::{check.row_name}"
        for case, spec in config.cases.items()
        if not (spec.suspended or case in promoted)
        for check in config.approving_checks_of(case)
        if baseline is None or baseline.approved_answer(config, case) is None
    ]
    if labels:
        has, was = ("has", "was") if len(labels) == 1 else ("have", "were")
        yield (
            f"{pluralize(len(labels), '`Pairwise` row')} {has} no approved answer, and so {was} not judged: "
            f"{join_names(labels, 3)}. "
            f"To approve one, run `{info.promote_command} FILE::CASE::CHECK` with its row's node id."
        )


def drop_incomparable(config: GateConfig, rows: Sequence[Row]) -> list[Row]:
    """For a diff of two runs: leaves out the rows that were not judged against the first run's answer."""
    dropped = {
        (row.case, row.check.key)
        for row in rows
        if row.check and row.check.pairwise and (row.code == "other_approved_answer" or row.change == "new")
    }

    def is_dropped(row: Row) -> bool:
        if row.is_run_wide and row.name in config.sign_tests:
            inputs = config.inputs_of(row.name).items()
            return any((case, check.key) in dropped for case, checks in inputs for check in checks)
        return row.check is not None and (row.case, row.check.key) in dropped

    return [row for row in rows if not is_dropped(row)]


def count_outcomes(scores: Sequence[float]) -> tuple[int, int, int]:
    """Returns the wins, ties and losses among pairwise scores."""
    return sum(each > TIE for each in scores), scores.count(TIE), sum(each < TIE for each in scores)


def describe_verdicts(rows: Sequence[Row]) -> Iterator[str]:
    """Yields a sentence for each `Pairwise` check whose judge was asked."""
    by_check: dict[str, list[CheckResult]] = defaultdict(list)
    for row in rows:
        if row.check and row.check.pairwise and row.now and PAIRS_JUDGED in row.now.metadata:
            by_check[row.name].append(row.now)
    for name, results in by_check.items():
        if judged := sum(each.metadata[PAIRS_JUDGED] for each in results):
            flipped = sum(each.metadata[PAIRS_FLIPPED] for each in results)
            won, tied, lost = count_outcomes([each.score for each in results if each.score is not None])
            yield (
                f"`{name}` won {won:,}, tied {tied:,} and lost {lost:,} against the approved answers. "
                f"{flipped:,} of {pluralize(judged, 'verdict')} ({flipped / judged:.0%}) "
                "flipped with the order."
            )


def warn_of_missing_sign_tests(config: GateConfig, rows: Sequence[Row]) -> Iterator[str]:
    """Yields a warning for each sign test that was not selected, although it has losses to weigh."""
    ran = {row.name for row in rows if row.is_run_wide}
    dips = {(row.case, row.check.key) for row in rows if row.change == "dip" and row.check}
    for name in (each for each in config.sign_tests if each not in ran):
        if any(
            (case, check.key) in dips for case, checks in config.inputs_of(name).items() for check in checks
        ):
            yield f"Warning: only `{RUN}::{name}` can fail these losses, and it was not run."
