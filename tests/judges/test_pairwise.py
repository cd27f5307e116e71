from itertools import product

import pytest

from digline.core import EvaluatorInputs, JudgeReply, Mean, PairReply, Pairwise, Refusal, Repeated
from digline.run import Calibration, Case, Suite
from tests.support.pairs import prefer_higher
from tests.support.prompts import find_fenced_data

CHECK = Pairwise("Is it clear?", prefer_higher)


@pytest.mark.parametrize("winners", list(product(["first", "second", "tie"], repeat=2)), ids="-".join)
def test_only_the_same_verdict_in_both_orders_counts(winners):
    replies = iter(winners)
    check = Pairwise("Is it clear?", lambda prompt: PairReply(next(replies), "So."))
    verdict = check(EvaluatorInputs("today", approved="then"))
    score = {("first", "second"): 1, ("second", "first"): 0}.get(winners, 0.5)
    assert (verdict.score.score, verdict.passed) == (score, score > 0)
    flipped = score == 0.5 and winners != ("tie", "tie")
    assert verdict.score.metadata == {"pairs_judged": 1, "pairs_flipped": flipped}


def test_the_prompts_are_the_same_whichever_answer_is_approved():
    def ask(output, approved):
        prompts = []
        check = Pairwise("Is it clear?", lambda prompt: prompts.append(prompt) or PairReply("tie", "So."))
        check(EvaluatorInputs(output, "When?", context=["Boats sail."], approved=approved))
        return prompts

    assert ask("At nine.", "Soon.") == ask("Soon.", "At nine.")[::-1]
    assert find_fenced_data(ask("At nine.", "Soon.")[1]) == ["Boats sail.", "When?", "Soon.", "At nine."]
    assert ask("Soon.", "Soon.") == ask({"a": 1, "b": 2}, {"b": 2, "a": 1}) == []


@pytest.mark.parametrize(
    ("judge", "approved", "why"),
    [
        (prefer_higher, None, "no approved answer"),
        (lambda prompt: JudgeReply(1, "So."), "2", "must return a `PairReply`"),
        (lambda prompt: PairReply("A", "So."), "2", "`winner`"),
        (lambda prompt: PairReply("tie", " "), "2", "`reason`"),
    ],
)
def test_what_cannot_be_judged_is_an_error(judge, approved, why):
    verdict = Pairwise("Is it clear?", judge)(EvaluatorInputs("1", approved=approved))
    assert verdict.status == "error"
    assert why in verdict.reason


def make_suite(*checks, cases=(), **keys):
    return Suite("acme", "dev", "desk", checks, [Case("a"), *cases], **{"keep_answers": True, **keys})


@pytest.mark.parametrize(
    ("build", "why"),
    [
        (lambda: make_suite(CHECK, keep_answers=False), r"Add `keep_answers = true` under `\[suite\]`"),
        (lambda: make_suite(cases=[Case("b", assertions=[CHECK])], keep_answers=False), "keep_answers=True"),
        (lambda: make_suite(CHECK, Mean("pairwise", 0.4, 0)), "adds a sign test"),
        (
            lambda: make_suite(
                CHECK,
                cases=[Case("b", calibration=Calibration("1", "pairwise", 0.2, 0.8))],
                false_alarms=0.05,
            ),
            "no scale to calibrate",
        ),
        (lambda: Repeated(CHECK, 3, "2/3"), "twice already"),
        (lambda: Pairwise("Is it clear?", prefer_higher, "2/3"), "approved answer itself would fail"),
    ],
)
def test_settings_that_cannot_work_are_refused(build, why):
    with pytest.raises(Refusal, match=why):
        build()
