import numpy as np
import pytest

from digline.checks.identity import identity
from digline.core import EvaluatorInputs, Similarity
from digline.core.errors import Refusal

ANSWER = EvaluatorInputs("at six", expected="at 6")


def judge(vectors, inputs=ANSWER):
    return Similarity(lambda texts: vectors, 0.8, 0.05)(inputs)


@pytest.mark.parametrize(
    ("vectors", "cosine", "status"),
    [
        ([[3, 4], [4, 3]], 0.96, "pass"),
        (np.array([[3, 4], [40, 30]], dtype="float32"), 0.96, "pass"),
        ((np.array([3, 4]), list(np.array([4, 3], dtype="float16"))), 0.96, "pass"),
        (iter([(1.7e308, 1.7e308), (5e-324, 0.0)]), 0.707107, "fail"),
        ([[0.1, 0.2, 0.3]] * 2, 1, "pass"),
        ([[1, 0], [-3, 4]], -0.6, "fail"),
    ],
)
def test_the_score_is_the_cosine_and_never_negative(vectors, cosine, status):
    verdict = judge(vectors)
    assert (verdict.status, verdict.score.score) == (status, max(cosine, 0))
    assert verdict.score.metadata == {"cosine": cosine}


@pytest.mark.parametrize(
    ("vectors", "words"),
    [
        ([[1, 2]], "returned 1 item for 2 texts"),
        ([[1, 2]] * 3, "returned 3 items for 2 texts"),
        (None, "returned a value of type `NoneType`"),
        ({"a": [1], "b": [1]}, "returned a value of type `dict`"),
        ([0.6, 0.8], "for the output is a value of type `float`"),
        ([[1, 2], [1, 2, 3]], "2 for the output and 3 for `expected`"),
        ([[1, 2], [1, float("nan")]], "for `expected` holds nan"),
        (np.array([[np.inf, 1], [1, 1]]), "for the output holds inf"),
        (np.ones((2, 3, 4)), "holds a value of type `list`"),
        ([["1", "2"], [1, 2]], "holds a value of type `str`"),
        ([[0, 0.0], [1, 2]], "for the output is all zeros"),
        ([[], []], "is empty"),
    ],
)
def test_unusable_vectors_are_an_error(vectors, words):
    verdict = judge(vectors)
    assert (verdict.status, verdict.score.score) == ("error", None)
    assert words in verdict.reason


@pytest.mark.parametrize(
    ("output", "expected", "status"),
    [
        (" ", "six", "fail"),
        ("six", " ", "error"),
        ("six", None, "error"),
        ("6", 6, "error"),
        ({}, "six", "error"),
    ],
)
def test_nothing_is_embedded_without_two_texts(output, expected, status):
    asked = []
    assert Similarity(asked.append, 0.8, 0)(EvaluatorInputs(output, expected=expected)).status == status
    assert asked == []


def test_an_async_embedder_gets_both_texts_in_one_call():
    asked = []

    async def embed(texts):
        asked.append(texts)
        return [[1, 0], [1, 0]]

    assert Similarity(embed, 0.8, 0)(ANSWER)
    assert asked == [["at six", "at 6"]]


def test_a_failing_embedder_is_named():
    assert Similarity(lambda texts: 1 / 0, 0.8, 0)(ANSWER).reason.startswith("the embedder failed: ZeroDiv")


@pytest.mark.parametrize(
    ("embedder", "words"),
    [
        ("all-MiniLM-L6-v2", 'such as "openai/text-embedding-3-small"'),
        ("opnai/small", "Did you mean `openai`"),
        ("anthropic/claude-haiku-4-5", "`anthropic` has no embedder"),
        (3, "or a function from texts to vectors"),
    ],
)
def test_what_is_no_embedder_is_refused(embedder, words):
    with pytest.raises(Refusal, match=words):
        Similarity(embedder, 0.8, 0)


def test_the_model_is_part_of_the_identity_and_the_limits_are_not():
    small = identity(Similarity("openai/small", 0.8, 0))
    assert (
        small
        == identity(Similarity("openai/small", 0.5, 0.1))
        != identity(Similarity("openai/large", 0.8, 0))
    )
