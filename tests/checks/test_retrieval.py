import json

import pytest

from digline.core import Retrieval, Selection
from tests.support.verdicts import judged

MENU = {"offered": ["soup-1", "pie-2"], "required": ["soup-1"]}
RULES = (Selection("within"), Selection("includes"))


@pytest.mark.parametrize("written", [dict, json.dumps])
@pytest.mark.parametrize(
    ("chosen", "case", "statuses"),
    [
        (["pie-2", "soup-1"], MENU, ["pass", "pass"]),
        (["soup-1", "cake-9"], MENU, ["fail", "pass"]),
        ([], MENU, ["pass", "fail"]),
        ([], {"offered": [], "required": []}, ["pass", "pass"]),
        (["cake-9"], {"offered": [], "required": []}, ["fail", "pass"]),
        ([], {**MENU, "required": []}, ["pass", "error"]),
        ([], {}, ["error", "error"]),
        ([1], MENU, ["error", "error"]),
        ("soup-1", MENU, ["error", "error"]),
    ],
)
def test_selections_are_judged_without_repeating_an_id(written, chosen, case, statuses):
    verdicts = [judged(rule, written({"selected": chosen}), case=case) for rule in RULES]
    assert [verdict.status for verdict in verdicts] == statuses
    assert not any(word in repr(verdicts) for word in ("soup", "pie-", "cake"))


@pytest.mark.parametrize("output", [{}, "soup-1", '["soup-1"]', ["soup-1"]])
def test_an_output_without_a_selection_is_an_error(output):
    assert [judged(rule, output, case=MENU).status for rule in RULES] == ["error", "error"]


def test_the_keys_can_be_changed():
    keys = {"selected_key": "cited", "offered_key": "shown", "required_key": "must"}
    case = {"shown": ["a"], "must": ["a", "c", "d"]}
    for rule, missing in {"within": 1, "includes": 2}.items():
        verdict = judged(Selection(rule, **keys), {"cited": ["a", "b"]}, case=case)
        assert verdict.score.metadata == {"chosen": 2, "missing": missing}


def retrieved(letters):
    return {"context": [{"id": f"doc-{letter}"} for letter in letters]}


@pytest.mark.parametrize(
    ("metric", "k", "found", "score"),
    [
        ("recall", None, "xayb", 0.666667),
        ("recall", 2, "xayb", 0.333333),
        ("recall", None, "aaa", 0.333333),
        ("precision", None, "xayb", 0.5),
        ("precision", 5, "ab", 0.4),
        ("precision", None, "", 0),
        ("mrr", None, "xyba", 0.333333),
        ("mrr", 2, "xyba", 0),
        ("ndcg", None, "cab", 1),
        ("ndcg", 2, "ab", 1),
        ("ndcg", None, "a", 0.469279),
        ("ndcg", 4, "xayb", 0.498189),
    ],
)
def test_retrieval_metrics(metric, k, found, score):
    case = {"relevant": ["doc-a", "doc-b", "doc-c"]}
    verdict = judged(Retrieval(metric, k), case=case, response=retrieved(found))
    assert verdict.score.score == score
    assert "doc-" not in repr(verdict)


@pytest.mark.parametrize(
    ("case", "response", "cause"),
    [
        ({"gold": ["doc-a"]}, {}, "did not report"),
        ({"gold": ["doc-a"]}, {"context": [{"text": "A"}]}, "has no `id`. Return `Response(context="),
        ({}, retrieved("a"), "has no `gold`"),
        ({"gold": []}, retrieved("a"), "nothing to find"),
        ({"gold": [1]}, retrieved("a"), "each of them text"),
    ],
)
def test_retrieval_needs_ids_on_both_sides(case, response, cause):
    verdict = judged(Retrieval(relevant_key="gold"), case=case, response=response)
    assert verdict.status == "error"
    assert cause in verdict.reason
