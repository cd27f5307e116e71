import random

import numpy as np
import pytest
from scipy import stats

from digline.gate.stats import adjust_holm, compare_paired, sign_flip_p_value


@pytest.mark.parametrize("cases", [2, 3, 12, 200, 1002, 20_000])
def test_the_interval_is_scipys(cases):
    draw = random.Random(cases)
    before = [draw.random() for _ in range(cases)]
    now = [each + draw.gauss(0.002, 0.1) for each in before]
    found, expected = compare_paired(before, now), stats.ttest_rel(now, before)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=1e-9)
    assert found.p_value >= expected.pvalue - 1e-9
    if cases >= 200:
        assert found.p_value == pytest.approx(expected.pvalue, abs=0.005)


def test_passes_and_failures_get_the_exact_sign_test():
    found = compare_paired([0] * 7 + [1] * 33, [1] * 7 + [0] + [1] * 32)
    assert (found.wins, found.ties, found.losses, found.change) == (7, 32, 1, 0.15)
    assert found.p_value == pytest.approx(stats.binomtest(7, 8).pvalue)
    assert found.interval[0] > 0
    assert not found.is_significant
    assert found.cases_to_settle == 64


def test_the_sign_flip_test_is_scipys():
    changes = [0.3, -0.1, 0.2, 0.2, 0, 0.5, -0.3, 0.1, 0.4]
    expected = stats.permutation_test((changes,), np.sum, permutation_type="samples")
    assert sign_flip_p_value(changes) == pytest.approx(expected.pvalue)


def test_cases_that_all_move_alike_prove_only_what_their_number_can():
    few, enough = compare_paired([0.1] * 3, [0.4] * 3), compare_paired([0.1] * 6, [0.4] * 6)
    assert (few.p_value, few.cases_to_settle) == (pytest.approx(0.25), 6)
    assert enough.is_significant
    same, single = compare_paired([0.1 + 0.2] * 9, [0.3] * 9), compare_paired([0], [1])
    assert (same.change, same.ties, same.p_value, same.cases_to_settle) == (0, 9, 1, None)
    assert (single.interval, single.p_value) == (None, 1)


@pytest.mark.parametrize("cases", [4, 10, 60])
@pytest.mark.parametrize("score", [lambda x: x < 0.8, lambda x: round(x * 4) / 4, lambda x: x**6])
def test_equal_systems_are_rarely_called_different(cases, score):
    draw = random.Random(1)
    sides = ([[score(draw.random()) for _ in range(cases)] for _ in "ab"] for _ in range(1000))
    assert sum(compare_paired(*each).is_significant for each in sides) <= 50


def test_holms_adjustment():
    assert adjust_holm([0.04, 0.01, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])
