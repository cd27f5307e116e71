import itertools
import random

import pytest
import scipy.stats
from scipy import stats

from digline.gate.noise.permutation import PermutationTest
from digline.gate.stats import (
    binomial_tail,
    boschloo_p_value,
    count_streak,
    critical_value,
    normal_tail,
    t_tail,
    wilson_interval,
)


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 7, 22, 401])
def test_students_t(degrees):
    for t in (-2, 0, 0.3, 2, 6):
        assert t_tail(t, degrees) == pytest.approx(stats.t.sf(t, degrees), rel=1e-5)
    for p_value in (0.2, 0.01, 1e-4, 1e-8):
        assert critical_value(p_value, degrees) == pytest.approx(stats.t.isf(p_value, degrees), rel=1e-5)


def test_the_normal():
    for p_value in (0.2, 0.01, 1e-9):
        assert critical_value(p_value) == pytest.approx(stats.norm.isf(p_value))
        assert normal_tail(stats.norm.isf(p_value)) == pytest.approx(p_value)


@pytest.mark.parametrize("rate", [0, 0.1, 0.5, 1])
def test_the_binomial(rate):
    for least, samples in [(0, 5), (3, 5), (5, 5), (700, 1500)]:
        assert binomial_tail(least, samples, rate) == pytest.approx(stats.binom.sf(least - 1, samples, rate))


@pytest.mark.parametrize(
    "counts", [(5, 5, 0, 15), (5, 5, 2, 15), (4, 5, 1, 15), (3, 3, 4, 9), (9, 10, 12, 30)]
)
def test_the_exact_test_is_boschloos(counts):
    passed_before, before, passed_now, now = counts
    table = [[passed_now, passed_before], [now - passed_now, before - passed_before]]
    assert boschloo_p_value(*counts) == pytest.approx(stats.boschloo_exact(table, "less").pvalue, rel=1e-2)


@pytest.mark.parametrize("passed", [0, 4, 15])
def test_wilsons_interval(passed):
    expected = stats.binomtest(passed, 15).proportion_ci(0.99, method="wilson")
    assert wilson_interval(passed / 15, 15, critical_value(0.005)) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize(("cases", "fallen"), [(2, 2), (3, 3), (10, 5), (10, 10), (100, 27), (5000, 920)])
def test_the_shuffle_of_pass_fail_cases_is_a_binomial_and_errs_on_the_safe_side(cases, fallen):
    permutation = PermutationTest(
        [(1, [0], [1] * 5)] * fallen + [(1, [1], [1, 1, 1, 1, 0])] * (cases - fallen)
    )
    assert 0.99 <= permutation.p_value / stats.binom.sf(fallen - 1, cases, 1 / 6) <= 2.1


@pytest.mark.parametrize("seed", range(8))
def test_the_shuffle_is_close_to_counting_every_arrangement(seed):
    rng = random.Random(seed)
    cases = [[rng.gauss(-0.1, 0.08), *(rng.gauss(0, 0.05) for _ in range(3))] for _ in range(7)]
    observed = sum(samples[0] for samples in cases)
    exact = sum(sum(each) <= observed for each in itertools.product(*cases)) / 4**7
    assert 0.6 <= PermutationTest((1, samples[:1], samples[1:]) for samples in cases).p_value / exact <= 2


@pytest.mark.parametrize("seed", range(4))
def test_so_is_a_shuffle_of_three_samples_a_case(seed):
    rng = random.Random(seed)
    cases = [[rng.gauss(-0.05 * (nth < 3), 0.05) for nth in range(6)] for _ in range(4)]
    observed = sum(sum(samples[:3]) for samples in cases)
    sums = [[sum(chosen) for chosen in itertools.combinations(samples, 3)] for samples in cases]
    exact = sum(sum(chosen) <= observed for chosen in itertools.product(*sums)) / 20**4
    assert 0.6 <= PermutationTest((1, samples[:3], samples[3:]) for samples in cases).p_value / exact <= 2


@pytest.mark.parametrize(
    "beside", [[], [(1, [0.5], [0.500001] * 5)], [(1, [0.5], [0.51, 0.49, 0.5, 0.52, 0.5])] * 9]
)
def test_one_case_cannot_confirm_a_shuffle(beside):
    assert PermutationTest([(1, [0], [1] * 5), *beside]).p_value > 0.02


def test_a_shuffle_of_steady_cases_has_not_moved():
    permutation = PermutationTest([(1, [0.1], [0.1] * 5)] * 3)
    assert (permutation.change, permutation.p_value, permutation.interval(0.01)) == (0, 1, (0, 0))


@pytest.mark.parametrize(
    ("passed", "samples", "alpha"), [(2, 3, 4e-4), (3, 3, 4e-5), (4, 5, 1e-3), (20, 20, 1e-5)]
)
def test_a_streak_is_the_shortest_that_no_pass_rate_explains(passed, samples, alpha):
    def chance(length):
        return max(
            scipy.stats.binom.sf(passed - 1, samples, n / 2000) * (1 - n / 2000) ** length
            for n in range(1, 2000, 3)
        )

    length = count_streak(passed, samples, alpha, 100)
    assert chance(length) <= alpha * 1.01 < chance(length - 1) * 1.02
    assert count_streak(1, samples, alpha, 100) is None
