"""Shares a suite's `false_alarms` out among its rows, as a Bonferroni correction does.

Each row's alpha comes from the suite and the baseline, never from the run. So a row's outcome does not depend
on which other rows were selected.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

from digline.gate.adaptive.sequential import PooledNoise, SequentialTest
from digline.gate.adaptive.suspects import find_suspect_alpha
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.spec import CaseSpec, CheckSpec, GateConfig

# The shares of `false_alarms` for the cases' rows, for the permutation tests of drift rows and aggregates,
# and for the drift rows' tests of suspects. A sign test stands in for a drift row, with both its shares.
_ROW_SHARE, _PERMUTATION_SHARE, _SUSPECT_SHARE = 0.65, 0.2, 0.15
_MOST_SAMPLES_FACTOR = 3


def _is_compared(case: CaseSpec) -> bool:
    return not (case.suspended or case.calibration)


@dataclass(frozen=True)
class AlphaAllocation:
    """Gives each row its alpha, and builds the sequential test of each case's row."""

    config: GateConfig
    baseline: Baseline
    strict: bool = False

    @cached_property
    def row_alpha(self) -> float:
        cases = (case_id for case_id, case in self.config.cases.items() if _is_compared(case))
        rows = sum(len(self.config.checks_of(case_id)) for case_id in cases)
        return (self.config.false_alarms or 0) * _ROW_SHARE / max(rows, 1)

    @property
    def run_alpha(self) -> float:
        rows = self._trend_rows + len(self.config.aggregates)
        return (self.config.false_alarms or 0) * _PERMUTATION_SHARE / max(rows, 1)

    @property
    def suspects_alpha(self) -> float:
        return (self.config.false_alarms or 0) * _SUSPECT_SHARE / max(self._trend_rows, 1)

    @property
    def _trend_rows(self) -> int:
        return len(self.config.drifts) + len(self.config.sign_tests)

    def find_sign_test_alpha(self, name: str) -> float:
        """Its cases' rows make no test of their own, so it has their shares too."""
        rows = sum(map(len, self.config.inputs_of(name).values()))
        return rows * self.row_alpha + self.run_alpha + self.suspects_alpha

    @cached_property
    def varied(self) -> Mapping[str, int]:
        """For each drift row, how many of its cases varied in the baseline."""

        def wavers(case: str, checks: Sequence[CheckSpec]) -> bool:
            entries = (self.entry(case, check) for check in checks)
            return any(len(set(entry.answer_scores)) > 1 for entry in entries if entry)

        return {
            name: sum(starmap(wavers, self.config.inputs_of(name).items())) for name in self.config.drifts
        }

    def get_first_samples(self, entry: BaselineEntry) -> tuple[float, ...]:
        """Returns the samples that every case got, however they looked.

        Only these are exchangeable with today's.
        """
        return entry.answer_scores[: min(self.config.samples, self.baseline.config.samples)]

    @cached_property
    def pooled(self) -> Mapping[str, PooledNoise]:
        """Each check's noise over the whole baseline, by check key."""
        found: dict[str, list[Sequence[float]]] = defaultdict(list)
        for case_id in sorted(self.config.cases):
            for check in self.config.checks_of(case_id):
                if (entry := self.entry(case_id, check)) and len(entry.answer_scores) > 1:
                    found[check.key].append(entry.answer_scores)
        return {key: PooledNoise.measure(cases) for key, cases in found.items()}

    def entry(self, case_id: str, check: CheckSpec) -> BaselineEntry | None:
        """Returns the entry that a row's samples are tested against. A `Pairwise` one holds no sample."""
        case = self.config.cases[case_id]
        is_tested = _is_compared(case) and not check.pairwise
        return self.baseline.entry(case_id, case.digest, check) if is_tested else None

    def make_test(self, case_id: str, check: CheckSpec) -> SequentialTest | None:
        """Returns None for a row that takes the full `samples` and is decided as in any other suite."""
        entry = self.entry(case_id, check)
        if entry is None or entry.is_outdated(self.config, check):
            return None
        canary, passed = self.config.cases[case_id].canary, entry.status == "pass"
        must_keep_failing = self.strict and not passed and not self.config.is_counted_only(case_id, check)
        samples, drift = self.config.samples, self.config.find_drift_row(check)
        return SequentialTest(
            check,
            entry.answer_scores,
            passed,
            self.baseline.tolerance(check, case_id),
            samples,
            max(
                _MOST_SAMPLES_FACTOR * samples,
                min(len(entry.answer_scores), self.config.baseline_samples or 0),
            ),
            self.row_alpha / (1 if passed and not canary else 2),
            0.0 if canary else find_suspect_alpha(self.varied[drift], samples, self.suspects_alpha),
            self.pooled.get(check.key, PooledNoise()),
            canary,
            must_keep_failing=must_keep_failing,
            fails_on_any_sample=self.config.fails_on_any_sample(check),
        )
