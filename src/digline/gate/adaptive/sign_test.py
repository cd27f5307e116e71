"""Decides a sign test's row, which is the gate of a `Pairwise` check in a suite with `false_alarms`.

Two equally good answers often have a winner, so one loss shows nothing. But if the system is unchanged, a
case's approved answer and today's are two samples of one distribution, and the judge sees them in both
orders. Each case is then as likely to win as to lose, and among the cases that did either, the number of
losses is binomial. That holds only while neither sample is chosen by how it looks, so each case takes one.
"""

import math
from collections.abc import Iterator, Mapping

from digline.core.checks.judged import TIE
from digline.core.verdict import DECIMALS
from digline.core.wording import pluralize
from digline.gate import decide
from digline.gate.adaptive.allocation import AlphaAllocation
from digline.gate.aggregate_calculator import RowResults
from digline.gate.baseline import BaselineEntry
from digline.gate.pairwise import ApprovedAnswers, count_outcomes
from digline.gate.rows import MovedCase, Row, format_score
from digline.gate.statistics import binomial_tail, mean
from digline.run.case import RUN
from digline.run.results import CheckResult

_ROUNDING = 1 + 1e-9


def sign_test_p_value(losses: int, wins: int) -> float:
    """Returns the exact one-sided p-value: the chance of so many losses or more, if each is a coin's toss."""
    return min(binomial_tail(losses, losses + wins, 0.5), 1.0)


def decide_sign_test_row(name: str, results: RowResults, approved: ApprovedAnswers, alpha: float) -> Row:
    """Like a drift row, it carries no check."""
    reviewed = [(case, approved.review(case, check, now).result) for case, check, now in results]
    if errored := list(dict.fromkeys(case for case, now in reviewed if now.score is None)):
        return Row(RUN, name, *decide.error_in_cases(errored, len(dict(reviewed))))
    if approved.promoting:
        return Row(RUN, name, *decide.decide_pairwise_promotion(has_baseline=approved.baseline is not None))
    by_case: dict[str, list[float]] = {}
    for case, now in reviewed:
        if approved.find(case) is not None:
            by_case.setdefault(case, []).append(now.score or 0.0)
    if not by_case:
        return Row(RUN, name, *decide.skip("no case has an approved answer to compare with"))
    # The checks of one case read the same two answers, so they count together, by their mean.
    return _test_scores(name, {case: mean(scores) for case, scores in by_case.items()}, alpha)


def _test_scores(name: str, scores: Mapping[str, float], alpha: float) -> Row:
    won, tied, lost = count_outcomes(list(scores.values()))
    p_value, score = sign_test_p_value(lost, won), round(mean(list(scores.values())), DECIMALS)
    has_fallen, has_risen = (each <= alpha * _ROUNDING for each in (p_value, sign_test_p_value(won, lost)))
    fall = f"{pluralize(lost, 'case')} lost to the approved answer and {won:,} won, more than noise explains"
    decision = decide.decide_drift(
        won - lost, 0, fall if has_fallen else "", confirmed=has_risen, counted_only=False
    )
    losers = (case for case, each in scores.items() if has_fallen and each < TIE)
    return Row(
        RUN,
        name,
        *decision,
        now=CheckResult("pass", score, metadata={"won": won, "tied": tied, "lost": lost, "p_value": p_value}),
        before=BaselineEntry(name, "", "", "pass", TIE),
        details=(
            f"won {won:,}, tied {tied:,}, lost {lost:,}: p = {p_value:.2g}, and it fails at {alpha:.2g}",
        ),
        moved_cases=tuple(MovedCase(case, format_score(TIE), format_score(scores[case])) for case in losers),
    )


def warn_of_too_few_cases(allocation: AlphaAllocation, approved: ApprovedAnswers) -> Iterator[str]:
    """Yields a warning for each sign test that would pass even if every case lost."""
    for name in allocation.config.sign_tests:
        cases = allocation.config.inputs_of(name)
        # Before the first promotion, or during one, the warning is about the runs that will follow.
        count = sum(approved.find(case) is not None for case in cases) or len(cases)
        needed = math.ceil(-math.log2(allocation.find_sign_test_alpha(name) * _ROUNDING))
        if count < needed:
            yield (
                f"Warning: `{RUN}::{name}` can never fail: that takes {needed} cases with an approved "
                f"answer, and it has {count}. Add and promote cases, or list the check in `never_noise`."
            )
