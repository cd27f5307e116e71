import autoevals
import pytest
from autoevals import Score

from digline.core import FromAutoevals, Refusal
from digline.core.identity import identity
from tests.support.verdicts import judged


def adapted(scorer, **options):
    return FromAutoevals(scorer, 0.7, 0.05, **options)


@pytest.mark.parametrize(
    ("scorer", "output", "expected", "name", "score"),
    [
        (autoevals.Levenshtein(), "pier", "tier", "Levenshtein", 0.75),
        (autoevals.ExactMatch(), "pier", "tier", "ExactMatch", 0),
        (autoevals.JSONDiff(), '{"a": 1}', '{"a": 1}', "JSONDiff", 1),
        (autoevals.ValidJSON(), "[]", None, "ValidJSON", 1),
    ],
)
def test_real_scorers_give_their_name_and_score(scorer, output, expected, name, score):
    check = adapted(scorer)
    verdict = judged(check, output, expected=expected, input="a question")
    assert (check.name, verdict.name, verdict.score.score) == (name, name, score)


def test_the_scores_name_and_metadata_pass_through_unless_the_check_is_named():
    async def scorer(output, expected, input):
        return Score("echo", 1, {"asked": len(input)})

    verdict = judged(adapted(scorer), input="why", context=["unwanted"])
    assert (verdict.name, verdict.score.metadata) == ("echo", {"asked": 3})
    assert judged(adapted(scorer, name="mine"), input="why").name == "mine"


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [
        (autoevals.Levenshtein(), "the scorer failed: ValueError"),
        (lambda output, expected: Score("s", None), "skipped"),
        (lambda output, expected: Score("s", float("nan")), "a number from 0 to 1"),
        (lambda output, expected: 1.0, "must return a `Score`"),
    ],
)
def test_no_usable_score_is_an_error(scorer, cause):
    verdict = judged(adapted(scorer))
    assert verdict.status == "error"
    assert cause in verdict.reason


def test_only_text_is_read():
    assert judged(adapted(autoevals.ExactMatch()), {"a": 1}, expected={"a": 1}).status == "error"


@pytest.mark.parametrize("scorer", [autoevals.ExactMatch, autoevals.ValidJSON(schema={"type": "array"})])
def test_a_class_or_a_schema_that_would_be_ignored_is_refused(scorer):
    with pytest.raises(Refusal):
        adapted(scorer)


def test_identity_follows_the_scorers_settings():
    def identities():
        scorers = [
            autoevals.ExactMatch(),
            autoevals.JSONDiff(),
            autoevals.JSONDiff(preserve_strings=True),
            autoevals.JSONDiff(string_scorer=autoevals.ExactMatch()),
            autoevals.ExactMatch.partial(expected="a")(),
            autoevals.ExactMatch.partial(expected="b")(),
        ]
        return [identity(adapted(scorer)) for scorer in scorers]

    assert identities() == identities()
    assert len(set(identities())) == 6
    assert identities()[1] == "da120b42cab90ec5"
