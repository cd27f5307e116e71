"""Tests whether several cases fell together, where each alone is only a dip.

A suspect is a case whose own test ended with a p-value of at most t. Under the null hypothesis only a case
that can vary becomes one, and such a case is far likelier to have varied in the baseline. At any pass rate,
and for t of 0.0001 or more,

    P(it is a suspect) <= c * t * P(it varies in the baseline),

with c from `bound_suspects`. Take the cases that did either. Each is a suspect with a chance of at most
ct / (1 + ct), independently, so a binomial tail bounds their number. Graded cases nearly all vary, and the
bound is then that of any p-value. The test looks for 2, 3, 4 and 5 suspects, with a Bonferroni correction for
the four looks.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

_GROUP_SIZES = (2, 3, 4, 5)
_LEAST_BOUNDED = 0.0001


def find_suspects(p_values: Mapping[str, float], varied: int, samples: int, alpha: float) -> list[str]:
    """Returns the cases that are significant together, the clearest first.

    `varied` counts the cases that varied in the baseline.
    """
    ranked = sorted(p_values, key=lambda case: (p_values[case], case))
    for size in reversed(_GROUP_SIZES):
        limit = find_suspect_alpha(varied, samples, alpha, size)
        suspects = [case for case in ranked if p_values[case] <= limit]
        if len(suspects) >= size:
            return suspects
    return []


@lru_cache(maxsize=4096)
def find_suspect_alpha(varied: int, samples: int, alpha: float, size: int = _GROUP_SIZES[-1]) -> float:
    """Returns the largest p-value at which so many suspects are significant."""
    cases = varied + size
    low = 0.0
    high = 0.5
    for _ in range(30):
        share = (low + high) / 2
        chance_of_fewer = sum(
            math.comb(cases, n) * share**n * (1 - share) ** (cases - n) for n in range(size)
        )
        if 1 - chance_of_fewer <= alpha / len(_GROUP_SIZES):
            low = share
        else:
            high = share
    limit = low / (1 - low) / bound_suspects(samples)
    return limit if limit >= _LEAST_BOUNDED else 0.0


def bound_suspects(samples: int) -> int:
    """Returns c for a suite with so many `samples`.

    The tests work out the ratio exactly, and hold it to this.
    """
    return 1 if samples >= 5 else 2
