"""Shares a suite's `false_alarms` out among its rows.

The shares are a Bonferroni correction. Fixed parts of `false_alarms` go to the cases' rows and to the tests
of the whole run, and each part is split evenly. A row's alpha comes from the suite and the baseline, never
from the run, so the same samples give the same outcome whichever other rows were selected.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from digline.core.verdict import DECIMALS
from digline.gate.baseline import Baseline, BaselineEntry
from digline.gate.decide import RowFlags
from digline.gate.noise.permutation import PermutationTest
from digline.gate.noise.sequential import PooledNoise, SequentialTest
from digline.gate.protocols import SECOND_LOOK, GateContext, Look, RowTerms, RunRow
from digline.gate.spec import CaseSpec, CheckSpec
from digline.run.results import CheckResult

_ROW_SHARE = 0.3
_RUN_SHARE = 1 - _ROW_SHARE
# Of a test of the run. The second look has all of it: it is taken only after a doubtful first, which spares
# about as much as the first spends.
_FIRST_LOOK_SHARE = 0.15
# Of a drift row's alpha, and beside it. The rows spare that much, since most stop before their own test.
_DIPS_SHARE = 0.3
_DOUBT = 0.15  # The p-value of a first look that is worth a second. About so many unchanged runs pay for one.

_TEST_SIZE_FACTOR = 3  # A row's fixed-size test takes this many times the suite's `samples`.

# Entries of one sample cannot be held to `false_alarms`, and together have this chance of a false alarm.
_THIN_ALPHA = 0.1
_THIN_STREAKS = (8, 100)  # The shortest and the longest.


class BaselineNoise(NamedTuple):
    """What the whole baseline shows of the noise."""

    single_entries: int
    ranges: tuple[float, ...]
    pooled: Mapping[str, PooledNoise]
    """By a check's name, so that cases' own checks pool too."""


class AlphaAllocation:
    """Gives each row its alpha, and builds the sequential test of each case's row."""

    def __init__(self, gate: GateContext) -> None:
        self.config = gate.config
        self.baseline = gate.baseline or Baseline("", gate.config)
        self._gate = gate
        # Most rows of a check have the same samples in the baseline, so they share one test.
        self._share_test = lru_cache(maxsize=1024)(self._build_test)
        self._false_alarms = self.config.false_alarms or 0

        case_rows = 0
        for case_id, case in self.config.cases.items():
            if not (case.suspended or case.calibration):
                case_rows += len(self.config.checks_of(case_id))
        self.row_alpha = self._false_alarms * _ROW_SHARE / max(case_rows, 1)

    @property
    def run_alpha(self) -> float:
        """The alpha of one row under `@run`, over both its looks."""
        return self._false_alarms * _RUN_SHARE / self._run_tests

    def alpha_at(self, permutation: PermutationTest, samples: int) -> float:
        """Returns the alpha of one row under `@run`, at the look that reads so many samples of each case.

        A first look that could not have been worse has all of it. That is one outcome, which noise seldom
        gives, and a small suite has no other way to be red at once.
        """
        if samples == 1 and not permutation.is_lowest:
            return self.run_alpha * _FIRST_LOOK_SHARE
        return self.run_alpha

    @property
    def dips_alpha(self) -> float:
        """The alpha of a drift row's test of the cases that dipped together."""
        return self.run_alpha * _DIPS_SHARE

    @property
    def doubt(self) -> float:
        return max(_DOUBT / self._run_tests, self.run_alpha)

    def weigh_fall(self, permutation: PermutationTest, samples: int) -> Look:
        """Returns what a look at so many samples of each case says of the run."""
        if permutation.change >= 0:
            return "calm"
        if permutation.p_value <= self.alpha_at(permutation, samples):
            return "red"
        if samples < SECOND_LOOK and permutation.p_value <= self.doubt:
            return "doubtful"
        return "calm"

    def entry(self, case_id: str, check: CheckSpec) -> BaselineEntry | None:
        """Returns the entry that a row's samples are tested against."""
        case = self.config.cases[case_id]
        if _is_compared(case, check):
            return self.baseline.entry(case_id, case.digest, check)
        return None

    def get_first_samples(self, entry: BaselineEntry) -> tuple[float, ...]:
        """Returns the samples before any topping up, which alone are exchangeable with today's."""
        accepted = self.baseline.config
        if accepted.baseline_samples:
            return entry.answer_scores[: accepted.samples]
        return entry.answer_scores[: max(accepted.samples, self.config.samples)]

    def find_test(self, case_id: str, check: CheckSpec) -> SequentialTest | None:
        return self.make_test(self._gate.find_terms(case_id, check))

    def make_test(self, terms: RowTerms) -> SequentialTest | None:
        """Returns the row's test, or None if it is decided by the fixed rule."""
        check, entry = terms.check, terms.before
        if entry is None or not _is_compared(self.config.cases[terms.case], check):
            return None
        if entry.is_outdated(self.config, check):
            return None
        passed = entry.status == "pass"
        before = entry.answer_scores
        return self._share_test(check, before, passed, terms.tolerance, terms.flags, terms.is_one_part)

    def _build_test(
        self,
        check: CheckSpec,
        before: tuple[float, ...],
        passed: bool,
        tolerance: float,
        flags: RowFlags,
        is_one_part: bool,
    ) -> SequentialTest:
        config = self.config
        sides_watched = 1 if passed and not flags.canary else 2
        alpha = self.row_alpha / sides_watched
        topped_up = min(len(before), config.baseline_samples or 0)
        test_size = max(_TEST_SIZE_FACTOR * config.samples, topped_up)
        if len(before) == 1:
            alpha = _THIN_ALPHA / max(self.noise.single_entries, 1)
            test_size = _count_thin_streak(alpha)
        return SequentialTest(
            check=check,
            before=before,
            passed=passed,
            tolerance=tolerance,
            batch=config.samples,
            test_size=test_size,
            alpha=alpha,
            ranges=self._ranges_of_parts if is_one_part else self.noise.ranges,
            pooled=self.noise.pooled.get(check.name, PooledNoise()),
            canary=flags.canary,
            must_keep_failing=flags.strict and not passed and not flags.counted_only,
            fails_on_any_sample=flags.fails_on_any_sample,
        )

    @cached_property
    def _run_tests(self) -> int:
        """Counts the tests of the run that noise can fool. Those of checks that never varied cost nothing."""
        return max(sum(map(self._can_be_fooled, self._gate.run_rows.values())), 1)

    def _can_be_fooled(self, row: RunRow) -> bool:
        if not row.tests_noise:
            return False
        for case_id, checks in row.inputs().items():
            for check in checks:
                if not check.scores_quality:
                    return True
                entry = self.entry(case_id, check)
                if entry and (len(entry.answer_scores) == 1 or len(set(entry.answer_scores)) > 1):
                    return True
        return False

    @cached_property
    def noise(self) -> BaselineNoise:
        samples_by_check: dict[str, list[Sequence[float]]] = defaultdict(list)
        single_entries = 0
        ranges = []
        for case_id in self.config.cases:
            for check in self.config.checks_of(case_id):
                if (entry := self.entry(case_id, check)) is None:
                    continue
                if len(samples := entry.answer_scores) == 1:
                    single_entries += 1
                else:
                    samples_by_check[check.name].append(samples)
                    ranges.append(round(max(samples) - min(samples), DECIMALS))
        pooled = {name: PooledNoise.measure(cases) for name, cases in samples_by_check.items()}
        return BaselineNoise(single_entries, tuple(sorted(ranges)), pooled)

    @cached_property
    def _ranges_of_parts(self) -> tuple[float, ...]:
        """However little a row's score varies, one of its parts goes all the way from right to wrong."""
        return tuple(map(math.ceil, self.noise.ranges))


def has_second_look(results: Iterable[CheckResult]) -> bool:
    """Tells whether every result has its samples. Another row may have ended the run first."""
    return all(len(now.samples) >= SECOND_LOOK for now in results)


def _is_compared(case: CaseSpec, check: CheckSpec) -> bool:
    return check.scores_quality and not (case.suspended or case.calibration)


def _count_thin_streak(alpha: float) -> int:
    """Returns the streak for an entry of one sample, which shows nothing of how often its row wavers.

    With every pass rate as likely as any other, a pass and then m failures have a chance of about 1 / m².
    """
    shortest, longest = _THIN_STREAKS
    return min(max(math.ceil(alpha**-0.5), shortest), longest)
