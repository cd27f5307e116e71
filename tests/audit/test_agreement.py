"""The audit's statistics, against scikit-learn and SciPy. All marks here are generated."""

import itertools
import random

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import metrics

from digline.audit.agreement import (
    AgreementCounts,
    LabelledScore,
    choose_threshold,
    find_best_threshold,
    split_folds,
)

TABLES = [(40, 5, 8, 27), (5, 0, 0, 5), (0, 4, 6, 0), (9, 0, 3, 0), (1, 0, 0, 1), (950, 20, 21, 9)]
MARKS, VERDICTS = [1, 1, 0, 0], [1, 0, 1, 0]


def generate(seed, count, signal):
    draw = random.Random(seed)
    marks = [draw.random() < 0.6 for _ in range(count)]
    return [LabelledScore(mark, round(signal * mark + (1 - signal) * draw.random(), 2)) for mark in marks]


@pytest.mark.parametrize("table", TABLES)
def test_rates_and_kappa_agree_with_scikit_learn_and_scipy(table):
    marks, verdicts = np.repeat(MARKS, table), np.repeat(VERDICTS, table)
    confusion = AgreementCounts.count(zip(map(bool, marks), map(bool, verdicts), strict=True))
    for estimate, value, total in [
        (confusion.agreement, metrics.accuracy_score(marks, verdicts), len(marks)),
        (confusion.true_positive_rate, metrics.recall_score(marks, verdicts), sum(table[:2])),
        (confusion.true_negative_rate, metrics.recall_score(marks, verdicts, pos_label=0), sum(table[2:])),
    ]:
        assert estimate.value == pytest.approx(value)
        wilson = stats.binomtest(round(value * total), total).proportion_ci(method="wilson")
        assert estimate.interval == pytest.approx(tuple(wilson), abs=1e-9)
    assert confusion.kappa.value == pytest.approx(metrics.cohen_kappa_score(marks, verdicts))


@pytest.mark.parametrize("table", TABLES)
def test_kappas_interval_agrees_with_the_delta_method_on_scikit_learns_kappa(table):
    def kappa_of(weights):
        return metrics.cohen_kappa_score(MARKS, VERDICTS, sample_weight=weights)

    z = stats.norm.ppf(0.975)
    counts = np.array(table) + z * z / 4
    shares = counts / counts.sum()
    slopes = optimize.approx_fprime(shares, kappa_of)
    half = z * np.sqrt(slopes @ (np.diag(shares) - np.outer(shares, shares)) @ slopes / counts.sum())
    ends = [*np.clip([kappa_of(shares) - half, kappa_of(shares) + half], -1, 1), kappa_of(table)]
    assert AgreementCounts(*table).kappa.interval == pytest.approx((min(ends), max(ends)), abs=1e-5)


def test_kappas_interval_holds_the_true_kappa_about_as_often_as_it_says():
    draw, coverages = np.random.default_rng(0), []
    judges = [(0.6, 0.6), (0.8, 0.8), (0.95, 0.6), (0.97, 0.97)]
    for count, good, (tpr, tnr) in itertools.product((20, 50, 300), (0.5, 0.9), judges):
        shares = [good * tpr, good * (1 - tpr), (1 - good) * (1 - tnr), (1 - good) * tnr]
        truth = metrics.cohen_kappa_score(MARKS, VERDICTS, sample_weight=shares)
        found = [AgreementCounts(*table).kappa for table in draw.multinomial(count, shares, 3000).tolist()]
        coverages.append(np.mean([each.interval[0] <= truth <= each.interval[1] for each in found if each]))
    assert min(coverages) >= 0.92
    assert 0.95 <= np.mean(coverages) <= 0.97


def test_a_figure_that_the_marks_cannot_give_is_none():
    assert [AgreementCounts(*table).kappa for table in [(5, 0, 0, 0), (5, 2, 0, 0), (0, 0, 1, 4)]] == [
        None
    ] * 3
    assert (
        AgreementCounts(5, 2, 0, 0).true_negative_rate
        is AgreementCounts(0, 0, 1, 4).true_positive_rate
        is None
    )
    assert AgreementCounts(0, 0, 0, 0).agreement is None
    assert find_best_threshold([LabelledScore(True, 0.9)] * 9 + [LabelledScore(False, 0.1)], 0.5) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_threshold_has_the_best_kappa_on_scikit_learns_roc_curve(seed):
    scores = generate(seed, 60, signal=0.3)
    marks, values = map(np.array, zip(*scores, strict=True))
    best = max(metrics.cohen_kappa_score(marks, values >= at) for at in metrics.roc_curve(marks, values)[2])
    assert metrics.cohen_kappa_score(marks, values >= choose_threshold(scores, 0.9)) == pytest.approx(best)


def test_with_few_bad_answers_no_threshold_that_passes_everything_is_suggested():
    good = [LabelledScore(True, 0.9)] * 40 + [LabelledScore(True, 0.4)] * 6
    scores = good + [LabelledScore(False, 0.4)] * 4
    assert find_best_threshold(scores, 0.7).threshold == 0.7
    assert find_best_threshold(scores, 0.95).threshold == find_best_threshold(scores, 0.2).threshold == 0.65


def test_a_threshold_lies_midway_between_scores_and_the_present_one_wins_a_tie():
    scores = [LabelledScore(False, 0.4), LabelledScore(True, 0.8)]
    assert [choose_threshold(scores, present) for present in (0.2, 0.4, 0.5, 0.8)] == [0.6, 0.6, 0.5, 0.8]
    assert choose_threshold([LabelledScore(False, 0.5), LabelledScore(True, 0.500001)], 0.9) == 0.500001


def test_folds_are_stratified_and_do_not_depend_on_the_order_of_the_file():
    scores = generate(0, 53, signal=0.3)
    folds = split_folds(scores)
    assert sorted(itertools.chain(*folds)) == sorted(scores)
    for mark in (True, False):
        assert np.ptp([sum(each.labelled_pass == mark for each in fold) for fold in folds]) <= 1
    assert split_folds(scores[::-1]) == folds


def test_a_threshold_is_suggested_only_if_it_gains_on_held_out_answers():
    kept = 0
    for seed in range(100):
        scores = generate(seed, 30, signal=0)
        best = find_best_threshold(scores, 0.5)
        present = AgreementCounts.count((mark, score >= 0.5) for mark, score in scores)
        assert best.held_out.total == 30
        if best.threshold == 0.5:
            kept += 1
        else:
            assert best.held_out.kappa.value > max(present.kappa.value, 0)
    assert kept > 50  # The judge guesses, and a threshold fitted to all its scores nearly always moves.
