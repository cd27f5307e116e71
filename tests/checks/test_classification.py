"""`Classification` against scikit-learn."""

import enum
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from digline import Case, CaseOutcome, Classification, Equals, EvaluatorInputs, Refusal, Suite
from digline.checks.aggregates import choose_wrong_prediction, name_class
from digline.checks.identity import identity
from tests.support.classes import METRICS, compute_reference


def compute(metric, pairs):
    outcomes = [
        CaseOutcome(
            str(n), None, Equals()(EvaluatorInputs(said, expected=true)), expected=true, predicted=said
        )
        for n, (true, said) in enumerate(pairs)
    ]
    return Classification("equals", metric, 0.5, 0)(outcomes)


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("abcde?")), min_size=1, max_size=40))
def test_each_metric_is_scikit_learns_over_the_true_classes(pairs):
    true, said = zip(*pairs, strict=True)
    for metric in METRICS:
        reference = compute_reference(metric, true, said, labels=sorted(set(true)))
        assert compute(metric, pairs).score.score == pytest.approx(reference, abs=5.1e-7)


def test_the_reason_counts_answers_that_name_no_class():
    verdict = compute("macro_recall", ["aa", "a?", "bb", "ba"])
    assert verdict.name == "macro_recall"
    assert (
        verdict.reason
        == "macro_recall is 0.5 over 2 classes; 2 of 4 cases right, and 1 answered with no class"
    )
    assert compute("accuracy", []).status == "error"


@pytest.mark.parametrize("metric", METRICS)
def test_a_classs_weight_is_what_a_miss_in_it_costs_on_average(metric):
    true = list("a" * 60 + "b" * 30 + "c" * 15)
    said = ["abc"[n % 3] if n % 5 == 0 else each for n, each in enumerate(true)]
    weights, *_ = Classification("equals", metric, 0.5, 0).compute_weights(list(zip(true, said, strict=True)))
    for name, at in {"a": 1, "b": 61, "c": 91}.items():
        missed = ([*said[:at], other, *said[at + 1 :]] for other in "abc" if other != name)
        after = sum(compute_reference(metric, true, each) for each in missed) / 2
        assert weights[name] == pytest.approx(compute_reference(metric, true, said) - after, rel=0.35)


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("007", "007"),
        ("e\u0301", "\u00e9"),
        (0, "0"),
        (2.0, "2"),
        (2.5, "2.5"),
        (False, "false"),
        ({"intent": "refund"}, "refund"),
        (Colour.RED, "red"),
        *((each, None) for each in (None, " ", float("nan"), ["a"], {}, {"a": 1, "b": 2}, {"a": ["b"]})),
    ],
)
def test_what_can_be_a_class(value, name):
    assert name_class(value) == name
    assert type(name_class(value)) is type(name)


def test_a_miss_counts_by_its_commonest_wrong_prediction_in_any_order():
    assert choose_wrong_prediction("a", ["a", "a", "a", "b", "c", "c"]) == "c"
    assert choose_wrong_prediction("a", ["b", None, None]) is None
    assert choose_wrong_prediction("a", ["c", "b"]) == choose_wrong_prediction("a", ["b", "c"]) == "b"


def test_the_metric_is_part_of_the_identity_and_the_name_is_not():
    plain, named = (Classification("equals", "macro_f1", 0.5, 0, name=name) for name in ("", "quality"))
    assert (plain.name, named.name) == ("macro_f1", "quality")
    assert identity(plain) == identity(named) != identity(Classification("equals", "accuracy", 0.5, 0))
    with pytest.raises(Refusal, match="did you mean `macro_f1`"):
        Classification("equals", "macro-f1", 0.5, 0)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Case("two"), "there is none on case `two`"),
        (Case("two", expected=["a", "b"]), "there is none on case `two`"),
        (Case("two", expected="a"), "needs two classes or more"),
        (Case("two", expected="b", suspended="waiting for a label"), "needs two classes or more"),
    ],
)
def test_a_suite_without_usable_classes_is_refused(second, message):
    checks = [Equals(), Classification("equals", "accuracy", 0.5, 0)]
    with pytest.raises(Refusal, match=message):
        Suite("acme", "dev", "desk", checks, [Case("one", expected="a"), second])


def test_a_table_of_one_value_names_a_class_also_as_json_text_or_a_model():
    @dataclass
    class Intent:
        intent: str

    forms = ['{"intent": "refund"}', Intent("refund")]
    assert [*map(name_class, forms), name_class("{refund}")] == ["refund"] * 2 + ["{refund}"]
