"""Shares a suite's `false_alarms` out among its rows, and tests whether several cases fell together.

**The shares** are a Bonferroni correction. Fixed parts of `false_alarms` go to the cases' rows, to the
permutation tests and to the tests of suspects, and each part is split evenly. A row's alpha comes from the
suite and the baseline, never from the run, so its outcome does not depend on which other rows were selected.

**The test of suspects** catches a clear fall in a few cases, none of which is significant alone. A suspect is
a case whose own test ended with a p-value of at most t. Under the null hypothesis only a case that can vary
becomes one, and such a case is far likelier to have varied in the baseline. At any pass rate, and for t of
0.0001 or more,

    P(it is a suspect) <= c * t * P(it varies in the baseline),

with c from `bound_suspects`. Condition on the cases that did either. Each is a suspect with a chance of at
most ct / (1 + ct), independently, so a binomial tail bounds their number. Graded cases nearly all vary, and
the bound is then that of any p-value. The test looks for 2, 3, 4 and 5 suspects, at a quarter of its alpha
each.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.noise.sequential import PooledNoise, SequentialTest
from digline.gate.protocols import AlphaShare, GateContext
from digline.gate.spec import CaseSpec, CheckSpec

# The shares of `false_alarms` for the cases' rows, for the permutation tests of drift rows and aggregates,
# and for the drift rows' tests of suspects.
_ROW_SHARE = 0.65
_PERMUTATION_SHARE = 0.2
_SUSPECT_SHARE = 0.15

_TEST_SIZE_FACTOR = 3  # A row's fixed-size test takes this many times the suite's `samples`.
_GROUP_SIZES = (2, 3, 4, 5)  # The numbers of suspects that are tested for.
_LEAST_BOUNDED = 0.0001  # The least t for which the bound holds.


class AlphaAllocation:
    """Gives each row its alpha, and builds the sequential test of each case's row."""

    def __init__(self, gate: GateContext) -> None:
        self.config = gate.config
        self.baseline = gate.baseline or Baseline("", gate.config)
        self.strict = gate.strict

        def count_claims(share: AlphaShare) -> int:
            return sum(share in row.alpha_shares for row in gate.run_rows.values())

        false_alarms = self.config.false_alarms or 0
        case_rows = 0
        for case_id, case in self.config.cases.items():
            if _is_compared(case):
                case_rows += len(self.config.checks_of(case_id))
        self.row_alpha = false_alarms * _ROW_SHARE / max(case_rows, 1)
        self.run_alpha = false_alarms * _PERMUTATION_SHARE / max(count_claims("permutation"), 1)
        self.suspects_alpha = false_alarms * _SUSPECT_SHARE / max(count_claims("suspects"), 1)

    def entry(self, case_id: str, check: CheckSpec) -> BaselineEntry | None:
        """Returns the entry that a row's samples are tested against."""
        case = self.config.cases[case_id]
        if _is_compared(case) and check.scores_quality:
            return self.baseline.entry(case_id, case.digest, check)
        return None

    def get_first_samples(self, entry: BaselineEntry) -> tuple[float, ...]:
        """Returns the samples before any topping up, which alone are exchangeable with today's."""
        return entry.answer_scores[: min(self.config.samples, self.baseline.config.samples)]

    def count_varied(self, check: CheckSpec | None) -> int:
        """Returns how many cases of the check's drift row varied in the baseline.

        The cases' own checks share one drift row. Any of them, or None, stands for it.
        """
        return len(self._varied_cases.get(self._find_drift_key(check), ()))

    def make_test(self, case_id: str, check: CheckSpec) -> SequentialTest | None:
        """Returns the row's test, or None if it takes the full `samples` and is decided by the fixed rule."""
        config = self.config
        entry = self.entry(case_id, check)
        if entry is None or entry.is_outdated(config, check):
            return None
        canary = config.cases[case_id].canary
        passed = entry.status == "pass"
        sides_watched = 1 if passed and not canary else 2
        topped_up = min(len(entry.answer_scores), config.baseline_samples or 0)
        suspect_alpha = 0.0
        if not canary:
            suspect_alpha = find_suspect_alpha(self.count_varied(check), config.samples, self.suspects_alpha)
        return SequentialTest(
            check=check,
            before=entry.answer_scores,
            passed=passed,
            tolerance=self.baseline.tolerance(check, case_id),
            batch=config.samples,
            test_size=max(_TEST_SIZE_FACTOR * config.samples, topped_up),
            alpha=self.row_alpha / sides_watched,
            suspect_alpha=suspect_alpha,
            pooled=self._pooled.get(check.key, PooledNoise()),
            canary=canary,
            must_keep_failing=self.strict and not passed and not config.is_counted_only(case_id, check),
            fails_on_any_sample=config.fails_on_any_sample(check),
        )

    def list_entries(self) -> Iterator[tuple[str, CheckSpec, BaselineEntry]]:
        """Yields the case, the check and the entry of each row that has one to be tested against."""
        for case_id in self.config.cases:
            for check in self.config.checks_of(case_id):
                if entry := self.entry(case_id, check):
                    yield case_id, check, entry

    def _find_drift_key(self, check: CheckSpec | None) -> str | None:
        if check and check.key in self.config.checks_by_key:
            return check.key
        return None

    @cached_property
    def _varied_cases(self) -> Mapping[str | None, set[str]]:
        varied: dict[str | None, set[str]] = defaultdict(set)
        for case_id, check, entry in self.list_entries():
            if self.config.cases[case_id].is_counted and len(set(entry.answer_scores)) > 1:
                varied[self._find_drift_key(check)].add(case_id)
        return varied

    @cached_property
    def _pooled(self) -> Mapping[str, PooledNoise]:
        """Each check's noise over the whole baseline, by check key."""
        samples_by_check: dict[str, list[Sequence[float]]] = defaultdict(list)
        for _, check, entry in self.list_entries():
            if len(entry.answer_scores) > 1:
                samples_by_check[check.key].append(entry.answer_scores)
        return {key: PooledNoise.measure(cases) for key, cases in samples_by_check.items()}


def _is_compared(case: CaseSpec) -> bool:
    return not (case.suspended or case.calibration)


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
    # Bisects for ct / (1 + ct): the largest chance of being a suspect that keeps the tail within alpha.
    low = 0.0
    high = 0.5
    for _ in range(30):
        chance = (low + high) / 2
        fewer = [math.comb(cases, n) * chance**n * (1 - chance) ** (cases - n) for n in range(size)]
        if 1 - sum(fewer) <= alpha / len(_GROUP_SIZES):
            low = chance
        else:
            high = chance
    limit = low / (1 - low) / bound_suspects(samples)
    return limit if limit >= _LEAST_BOUNDED else 0.0


def bound_suspects(samples: int) -> int:
    """Returns c for a suite with so many `samples`. Our tests hold the exact ratio to this bound."""
    return 1 if samples >= 5 else 2
