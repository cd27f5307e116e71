import pytest

from digline import Case, Suite
from digline.checks.identity import identity
from digline.core import Fields, Refusal, Repeated
from digline.run.warnings import find_warnings
from tests.support.verdicts import judged

ORDER = {"payer": {"name": "Quay Cafe", "vat": None}, "lines": [{"n": 1}, {"n": 2}], "paid": True}


def test_a_failure_lists_every_leaf_that_differs_and_metadata_holds_no_value():
    output = {
        "payer": {"name": "Quay Bar"},
        "lines": [{"n": 1.0}, {"n": "2"}, {"n": 3}],
        "paid": 1,
        "more": 0,
    }
    verdict = judged(Fields(), output, expected=ORDER)
    assert (verdict.status, verdict.score.score) == ("fail", 0.166667)
    assert verdict.reason.splitlines() == [
        "the output matches 1 of 6 fields",
        '`payer.name` is "Quay Bar", expected "Quay Cafe"',
        "`payer.vat` is missing, expected null",
        '`lines.1.n` is "2", expected 2',
        "`lines.2` is a table, expected no such item",
        "`paid` is 1, expected true",
    ]
    counts = {
        "payer.name": [0, 1],
        "payer.vat": [0, 1],
        "lines.*.n": [1, 2],
        "lines.*": [0, 1],
        "paid": [0, 1],
    }
    assert verdict.score.metadata == {"field_counts": counts}


@pytest.mark.parametrize(
    ("settings", "found", "wanted", "matches"),
    [
        ({}, "n\u0303", "\u00f1", True),
        ({}, 0.1 + 0.2, 0.3, False),
        ({}, 10**20 + 1, 10**20, False),
        ({}, [], [], True),
        ({}, "1.10", "1.1", False),
        ({}, "12.5", 12.5, False),
        ({}, [1, 2], [1], 0.5),
        ({"ignore": ["a.1"]}, [1, 2], [1], True),
        ({}, [1], [], False),
        ({}, [], {}, False),
        ({}, {"0": 1}, [1], False),
        ({}, "ab", ["a"], False),
        ({"abs_tol": 0.01}, 1.01, 1, True),
        ({"abs_tol": 0.01}, 1.011, 1, False),
        ({"abs_tol": 5}, True, 1, False),
        ({"abs_tol": 5}, 0, False, False),
        ({"abs_tol": 5}, float("inf"), 1, False),
        ({"rel_tol": 0.1}, -110, -100, True),
        ({"rel_tol": 0.1}, 100, 90, False),
    ],
)
def test_how_one_field_is_compared(settings, found, wanted, matches):
    assert judged(Fields(**settings), {"a": found}, expected={"a": wanted}).score.score == matches


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        (["payer"], {"lines.*.n": 2, "paid": 1}),
        (["payer.vat", "lines.*.n", "pai"], {"payer.name": 1, "paid": 1}),
        (["lines.0", "payer.*", "paid.x"], {"lines.*.n": 1, "paid": 1}),
    ],
)
def test_ignore_takes_dotted_paths(ignore, left):
    counts = judged(Fields(ignore=ignore), {}, expected=ORDER).score.metadata["field_counts"]
    assert {name: total for name, (_, total) in counts.items()} == left


def test_a_list_is_compared_by_position():
    assert judged(Fields(), [{"a": 1}, {"a": 3}], expected=[{"a": 1}, {"a": 2}]).score.score == 0.5


@pytest.mark.parametrize("expected", [None, {}, [], "text", 4, {"id": 1}])
def test_nothing_to_compare_is_an_error(expected):
    assert judged(Fields(ignore=["id"]), {"id": 1}, expected=expected).status == "error"


@pytest.mark.parametrize(
    "settings", [{"abs_tol": -1}, {"ignore": "id"}, {"ignore": ["a..b"]}, {"ignore": ["$.a"]}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(Refusal, match=next(iter(settings))):
        Fields(**settings)


def test_many_differences_are_all_named_on_the_first_line():
    reason = judged(Fields(), {}, expected=dict.fromkeys("abcdefghijkl", 1)).reason
    assert reason.splitlines()[0].endswith("`j`, `k`, `l`")


def test_a_long_text_is_never_quoted_in_part():
    assert "xx" not in judged(Fields(), {"a": "x" * 81}, expected={"a": "y"}).reason


def test_repeated_keeps_the_counts():
    verdict = judged(Repeated(Fields(), 2, 1), {"a": 1}, expected={"a": 1, "b": 1})
    assert verdict.score.metadata["field_counts"] == {"a": [1, 1], "b": [0, 1]}


def test_the_order_of_ignore_is_no_edit():
    assert identity(Fields(ignore=["a", "b"])) == identity(Fields(ignore=["b", "a"])) != identity(Fields())


@pytest.mark.parametrize(("expected", "parse"), [(ORDER, None), ('{"lines": [{"n": 1}], "x": 1}', "json")])
def test_an_ignore_that_matches_no_case_is_warned_of(expected, parse):
    cases = [Case("a", expected={"x": 1}), Case("b", expected=expected)]
    suite = Suite("acme", "dev", "desk", [Fields(ignore=["lines.*.n", "n"])], cases, parse=parse)
    (warning,) = find_warnings(suite)
    assert "`expected` matches `n`. " in warning
