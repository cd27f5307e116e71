import pytest

from digline.core import F1, Accuracy, CaseOutcome, Contains, Levenshtein, Mean, Precision, Recall, Refusal
from tests.support.verdicts import judged

PASS, FAIL, ERROR = (judged(Contains("a"), output) for output in ("a", "b", None))
RATIOS = [Precision, Recall, Accuracy, F1]


def matrix(tp=0, fp=0, tn=0, fn=0):
    cells = [("positive", PASS)] * tp + [("negative", FAIL)] * fp
    cells += [("negative", PASS)] * tn + [("positive", FAIL)] * fn
    return [CaseOutcome(f"case-{index}", *cell) for index, cell in enumerate(cells)]


@pytest.mark.parametrize(
    ("aggregate", "name", "score", "status"),
    [
        (Precision, "precision", 0.75, "pass"),
        (Recall, "recall", 0.6, "fail"),
        (Accuracy, "accuracy", 0.7, "pass"),
        (F1, "f1", 0.666667, "pass"),
    ],
)
def test_ratios_of_the_confusion_matrix(aggregate, name, score, status):
    verdict = aggregate("contains", "2/3", "1/10")(matrix(tp=3, fp=1, tn=4, fn=2))
    assert (verdict.name, verdict.score.score, verdict.status, verdict.tolerance) == (
        name,
        score,
        status,
        0.1,
    )
    assert verdict.score.metadata == {
        "true_positive": 3,
        "false_positive": 1,
        "true_negative": 4,
        "false_negative": 2,
        "considered": 10,
        "suspended_excluded": 0,
        "errored_excluded": 0,
        "unlabelled_excluded": 0,
        "canary_excluded": 0,
    }
    assert "left out" not in verdict.reason


@pytest.mark.parametrize(
    ("aggregate", "outcomes"),
    [(Precision, matrix(fn=2)), (Recall, matrix(fp=1)), (F1, matrix(tn=2)), (Accuracy, []), (Mean, [])],
)
def test_an_empty_denominator_is_an_error_that_keeps_its_counts(aggregate, outcomes):
    verdict = aggregate("contains", 0.5, 0)(outcomes)
    assert (verdict.status, verdict.score.metadata["considered"]) == ("error", len(outcomes))


def test_f1_is_defined_where_precision_is_not():
    assert F1("contains", 0.5, 0)(matrix(fn=2)).score.score == 0


@pytest.mark.parametrize("aggregate", RATIOS)
def test_each_case_left_out_is_counted_under_the_first_cause(aggregate):
    left_out = [
        CaseOutcome("a", None, None, canary=True),
        CaseOutcome("b", None, ERROR, calibration=True),
        CaseOutcome("c", None, None),
        CaseOutcome("d", None, ERROR),
        CaseOutcome("e", None, FAIL),
    ]
    verdict = aggregate("contains", 1, 0)([*matrix(tp=1), *left_out])
    assert verdict.passed
    assert [n for key, n in verdict.score.metadata.items() if key.endswith("_excluded")] == [1] * 5
    assert verdict.reason.endswith("1 suspended, 1 errored, 1 unlabelled, 1 canary, 1 calibration)")


def test_a_mean_needs_no_label():
    graded = judged(Levenshtein(), "ab", expected="ax")
    outcomes = [CaseOutcome("a", None, verdict) for verdict in (PASS, graded, FAIL, PASS, ERROR, None)]
    verdict = Mean("contains", "5/8", 0)(outcomes)
    assert (verdict.name, verdict.score.score, verdict.status) == ("mean", 0.625, "pass")
    assert (verdict.score.metadata["considered"], verdict.score.metadata["errored_excluded"]) == (4, 1)


@pytest.mark.parametrize("aggregate", [*RATIOS, Mean])
def test_limits_are_mandatory_and_groups_come_all_or_none(aggregate):
    assert aggregate("contains", 1, 0, by_group=True).by_group
    with pytest.raises(TypeError, match="'threshold' and 'tolerance'"):
        aggregate("contains")
    with pytest.raises(TypeError, match="group"):
        aggregate("contains", 1, 0, group="refunds")
    with pytest.raises(Refusal, match="`threshold`"):
        aggregate("contains", "90%", 0)
