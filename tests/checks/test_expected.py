from types import MappingProxyType

import pytest

from digline.core import Equals, Levenshtein, Message
from tests.support.verdicts import judged

TALK = [Message("user", "Open?"), Message("assistant", "Until six.")]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("", ""),
        ("n\u0303", "\u00f1"),
        ({"a": 2, "n\u0303": ["n\u0303"]}, {"\u00f1": ("\u00f1",), "a": 2.0}),
        (MappingProxyType({"a": None}), {"a": None}),
        (TALK, tuple(TALK)),
        (TALK, [{"role": m.role, "content": m.content} for m in TALK]),
    ],
)
def test_equal_values_pass(output, expected):
    verdict = judged(Equals(), output, expected=expected)
    assert (verdict.status, verdict.threshold, verdict.tolerance) == ("pass", 1, 0)
    assert verdict.score.metadata == {}


@pytest.mark.parametrize(
    ("output", "expected", "where"),
    [
        ("yes\n", "yes", "in white space only"),
        ("Yes", "yes", "in letter case only"),
        ("yet", "yes", "from character 3"),
        ("ye", "yes", "from character 3"),
        ({"a": [0, True]}, {"a": [0, 1]}, "at `$.a[1]`"),
        ({"a": "1"}, {"a": 1}, "at `$.a`"),
        ({"a": 1, "b": None}, {"a": 1}, "at `$.b`"),
        (TALK[:1], TALK, "at `$[1]`"),
    ],
)
def test_a_difference_is_located(output, expected, where):
    verdict = judged(Equals(), output, expected=expected)
    assert (verdict.status, verdict.reason) == ("fail", f"the output differs from `expected` {where}")


@pytest.mark.parametrize("check", [Equals(), Levenshtein()])
@pytest.mark.parametrize("expected", [None, 4, {"n": 4}, TALK])
def test_a_missing_or_unlike_expected_is_an_error(check, expected):
    verdict = judged(check, "4", expected=expected)
    assert verdict.status == "error"
    assert "`expected`" in verdict.reason


def test_levenshtein_is_graded_by_the_longer_text():
    verdict = judged(Levenshtein(), "harbor", expected="harbours")
    assert (verdict.score.score, verdict.status, verdict.threshold) == (0.75, "fail", 0.9)
    assert verdict.score.metadata == {"distance": 2, "length": 8}
    assert judged(Levenshtein(threshold="3/4"), "harbours", expected="harbor").passed


@pytest.mark.parametrize(("output", "expected"), [("", ""), ("n\u0303", "\u00f1")])
def test_levenshtein_gives_one_to_equal_texts(output, expected):
    assert judged(Levenshtein(), output, expected=expected).score.score == 1


@pytest.mark.parametrize(
    ("output", "expected", "status"),
    [
        (0, 0, "pass"),
        (0, "0", "error"),
        (2.0, 2, "pass"),
        (False, False, "pass"),
        (0, 1, "fail"),
        (0, False, "fail"),
        (0, "refund", "error"),
    ],
)
def test_equals_reads_a_bare_number_or_boolean(output, expected, status):
    assert judged(Equals(), output, expected=expected).status == status
