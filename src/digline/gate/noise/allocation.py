"""Shares a suite's `false_alarms` out among its rows, and tests whether several cases fell together.

A suspect is a case whose own test ended with a p-value of at most t. Under the null hypothesis only a case
that can vary becomes one, and such a case is far likelier to have varied in the baseline. At any pass rate,
and for t of 0.0001 or more,

    P(it is a suspect) <= c * t * P(it varies in the baseline),

with c from `bound_suspects`. Take the cases that did either. Each is a suspect with a chance of at most
ct / (1 + ct), independently, so a binomial tail bounds their number. Graded cases nearly all vary, and the
bound is then that of any p-value. The test looks for 2, 3, 4 and 5 suspects, with a Bonferroni correction for
the four looks.

Each row's alpha comes from the suite and the baseline, never from the run. So a row's outcome does not depend
on which other rows were selected.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.noise.sequential import PooledNoise, SequentialTest
from digline.gate.protocols import AlphaShare, GateContext
from digline.gate.spec import CaseSpec, CheckSpec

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


# The shares of `false_alarms` for the cases' rows, for the permutation tests of drift rows and aggregates,
# and for the drift rows' tests of suspects.
_ROW_SHARE = 0.65
_PERMUTATION_SHARE = 0.2
_SUSPECT_SHARE = 0.15

_MOST_SAMPLES_FACTOR = 3
# With enough cases any change at all can be confirmed, so the tolerance still sets a floor.
_SHARE_OF_TOLERANCE = 0.2


class AlphaAllocation:
    """Gives each row its alpha, and builds the sequential test of each case's row."""

    def __init__(self, gate: GateContext) -> None:
        self.config = gate.config
        self.baseline = gate.baseline or Baseline("", gate.config)
        self.strict = gate.strict

        def count_claims(share: AlphaShare) -> int:
            return sum(share in row.alpha_shares for row in gate.run_rows.values())

        false_alarms = self.config.false_alarms or 0
        compared = [case_id for case_id, case in self.config.cases.items() if _is_compared(case)]
        case_rows = sum(len(self.config.checks_of(case_id)) for case_id in compared)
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
        """Returns the samples that every case got, however they looked.

        Only these are exchangeable with today's.
        """
        return entry.answer_scores[: min(self.config.samples, self.baseline.config.samples)]

    def count_varied(self, check: CheckSpec | None) -> int:
        """Returns how many cases of the check's drift row varied in the baseline.

        The cases' own checks have one drift row between them, for which None stands too.
        """
        return self._varied[self._find_drift_key(check)]

    def make_test(self, case_id: str, check: CheckSpec) -> SequentialTest | None:
        """Returns None for a row that takes the full `samples` and is decided as in any other suite."""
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
            most=max(_MOST_SAMPLES_FACTOR * config.samples, topped_up),
            alpha=self.row_alpha / sides_watched,
            suspect_alpha=suspect_alpha,
            pooled=self._pooled.get(check.key, PooledNoise()),
            canary=canary,
            must_keep_failing=self.strict and not passed and not config.is_counted_only(case_id, check),
            fails_on_any_sample=config.fails_on_any_sample(check),
        )

    def _find_drift_key(self, check: CheckSpec | None) -> str | None:
        return check.key if check and check.key in self.config.checks_by_key else None

    @cached_property
    def _varied(self) -> Counter[str | None]:
        counts: Counter[str | None] = Counter()
        for case_id, case in self.config.cases.items():
            if not case.is_counted:
                continue
            drift_keys = set()
            for check in self.config.checks_of(case_id):
                entry = self.entry(case_id, check)
                if entry and len(set(entry.answer_scores)) > 1:
                    drift_keys.add(self._find_drift_key(check))
            counts.update(drift_keys)
        return counts

    @cached_property
    def _pooled(self) -> Mapping[str, PooledNoise]:
        """Each check's noise over the whole baseline, by check key."""
        found: dict[str, list[Sequence[float]]] = defaultdict(list)
        for case_id in sorted(self.config.cases):
            for check in self.config.checks_of(case_id):
                entry = self.entry(case_id, check)
                if entry and len(entry.answer_scores) > 1:
                    found[check.key].append(entry.answer_scores)
        return {key: PooledNoise.measure(cases) for key, cases in found.items()}


def find_drift_floor(check: CheckSpec, tolerance: float) -> float:
    """Returns the largest drift that passes, however significant it is."""
    # Load slows all of a run's calls together, so their latencies are not independent samples.
    return tolerance if check.is_latency_budget else tolerance * _SHARE_OF_TOLERANCE


def _is_compared(case: CaseSpec) -> bool:
    return not (case.suspended or case.calibration)
