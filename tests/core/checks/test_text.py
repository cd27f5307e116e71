import pytest

from digline.core import Affix, Contains, Length, Message, NotContains, Refusal, Regex
from tests.support.verdicts import judged

COMPOSED, DECOMPOSED = "cr\u00e8me", "cre\u0300me"


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (Contains("oak"), "soaked", "OAK"),
        (Contains("MASSE", case_sensitive=False), "die Maße", "die Mase"),
        (Contains(COMPOSED), DECOMPOSED, "creme"),
        (Contains(DECOMPOSED), COMPOSED, ""),
        (NotContains("oak"), "", "oak"),
        (NotContains("oak", case_sensitive=False), "elm", "Oak"),
        (Affix("Hi"), "Hi there", " Hi there"),
        (Affix("bye", at="end"), "goodbye", "goodbye\n"),
        (Affix("hi", case_sensitive=False), "HI", "oh hi"),
        (Regex(r"#\d{3}"), "ticket #204 is open", "ticket #20"),
        (Regex(r"^\p{Lu}"), "Ωμέγα", "ωμέγα"),
        (Regex(DECOMPOSED), COMPOSED, "creme"),
        (Regex("a{e}"), "a{e}", "b"),
        (Regex(r"^(?!.*sorry)"), "done", "so sorry"),
        (Regex(r"^\s*$"), " ", "x"),
        (Length(minimum=2), "ab", "a"),
        (Length(maximum=5), DECOMPOSED, " crème"),
        (Length(2, 2, "words"), " two\nwords ", "now three words"),
    ],
)
def test_scores_one_or_zero(check, passing, failing):
    good, bad = judged(check, passing), judged(check, failing)
    assert (good.status, good.score.score, bad.status, bad.score.score) == ("pass", 1, "fail", 0)


@pytest.mark.parametrize("check", [Contains("a"), NotContains("a"), Affix("a"), Regex("a"), Length(1)])
@pytest.mark.parametrize("output", [{"a": "a"}, [Message("assistant", "a")], ["a"], None, 7])
def test_only_text_is_read(check, output):
    assert judged(check, output).status == "error"


@pytest.mark.parametrize("check", [Contains("a"), NotContains("a"), Affix("a"), Regex("a")])
def test_fragments_and_patterns_give_no_metadata(check):
    assert judged(check, "a").score.metadata == {}


@pytest.mark.parametrize("build", [Contains, NotContains, Affix, Regex])
def test_empty_text_is_refused(build):
    with pytest.raises(Refusal):
        build("")


@pytest.mark.parametrize("pattern", [".*", "a*", "^", "x?$", "(?i)yes|", "[^a]*"])
def test_a_pattern_that_matches_everything_is_refused(pattern):
    with pytest.raises(Refusal, match="matches every output"):
        Regex(pattern)


def test_a_broken_pattern_is_refused_with_the_cause():
    with pytest.raises(Refusal, match=r"`pattern` takes a regular expression.*missing \)"):
        Regex("(a")


def test_a_runaway_pattern_is_an_error(monkeypatch):
    monkeypatch.setattr("digline.core.checks.text._TIMEOUT_SECONDS", 0.05)
    verdict = judged(Regex("^(a|aa)+$"), "a" * 80 + "!")
    assert verdict.status == "error"
    assert "was stopped" in verdict.reason


def test_nested_repeats_on_a_long_sentence_end():
    assert not judged(Regex(r"^(\w+\s?)+\.$"), "our ferries sail at dawn " * 20 + "today!").passed


def test_affix_is_named_after_its_end_unless_given_a_name():
    names = [check.name for check in (Affix("a"), Affix("a", "end"), Affix("a", name="greets"))]
    assert names == ["starts_with", "ends_with", "greets"]


def test_not_contains_says_what_it_found():
    assert judged(NotContains("beta"), "in beta").reason == 'the output contains "beta"'


def test_length_says_how_far_out_it_was():
    verdict = judged(Length(1, 2, "words"), "one two three")
    assert verdict.score.metadata == {"length": 3, "unit": "words", "minimum": 1, "maximum": 2}
    assert verdict.reason == "the output has 3 words, over the maximum of 2"


@pytest.mark.parametrize("bounds", [{}, {"minimum": 0}, {"minimum": 3, "maximum": 2}, {"maximum": -1}])
def test_bounds_that_decide_nothing_are_refused(bounds):
    with pytest.raises(Refusal):
        Length(**bounds)


def test_every_bad_parameter_is_reported_with_its_key():
    with pytest.raises(Refusal) as caught:
        Contains("a", case_sensitive="false", threshold=0, tolerance=2)
    assert [problem.key for problem in caught.value.problems] == ["case_sensitive", "threshold", "tolerance"]
