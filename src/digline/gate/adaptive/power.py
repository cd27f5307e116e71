"""Describes statistical power for the summary: how small a fall the baseline can detect."""

import math
from collections.abc import Iterator, Sequence

from digline.core.wording import pluralize
from digline.gate.adaptive.allocation import AlphaAllocation, find_drift_floor
from digline.gate.adaptive.permutation import PermutationTest
from digline.gate.adaptive.sequential import SequentialTest
from digline.gate.rows import format_amount
from digline.gate.spec import CheckSpec
from digline.gate.statistics import critical_value, is_pass_fail, mean

# "Can detect" means in four runs of five.
_MISSED = 0.2


def describe_power(allocation: AlphaAllocation) -> Iterator[str]:
    config = allocation.config
    for check in config.checks:
        if config.fails_on_any_sample(check):
            continue
        found = (allocation.make_test(case, check) for case in config.counted_cases(check.key))
        if tests := [test for test in found if test]:
            falls = _describe_one_case(tests) + _describe_drift(allocation, check, tests)
            caveat = "" if check.cap is None else " An occasional answer over the cap can pass."
            yield f"For `{check.row_name}`, this baseline can detect {falls}.{caveat}"
    if thin := _count_thin_entries(allocation):
        yield (
            f"The baseline has {pluralize(thin, 'row')} with fewer than {config.samples} samples, "
            "where noise is harder to tell from a fall. Promote the suite to measure them in full."
        )


def _count_thin_entries(allocation: AlphaAllocation) -> int:
    config = allocation.config
    count = 0
    for case in config.cases:
        for check in config.checks_of(case):
            entry = allocation.entry(case, check)
            if entry and len(entry.answer_scores) < config.samples:
                count += 1
    return count


def _describe_one_case(tests: Sequence[SequentialTest]) -> str:
    test = max(tests, key=lambda candidate: (len(candidate.before), candidate.alpha))
    if all(is_pass_fail(other.before) for other in tests) and (test.check.binary or test.pooled.variance):
        most = test.most_passes_confirmed()
        passes = f"at most {most}" if most else "none"
        return f"a case that always passed and now passes {passes} of {test.most} samples"
    fall = test.typical_fall_confirmed(critical_value(_MISSED))
    return f"{_describe_size(fall, tests)} in every answer of one case"


def _describe_drift(allocation: AlphaAllocation, check: CheckSpec, tests: Sequence[SequentialTest]) -> str:
    cases = len(tests)
    samples = allocation.config.samples
    alpha = allocation.run_alpha
    steady = (count for count in range(1, cases + 1) if _p_value_of_steady_fall(count, samples) <= alpha)
    if (fewest := next(steady, None)) is None:
        return "; it has too few cases to show a drift"
    error = math.sqrt(tests[0].pooled.variance * (1 + 1 / samples) / cases)
    floor = find_drift_floor(check, tests[0].tolerance)
    confirmable = max(critical_value(alpha) * error, floor, fewest / cases if check.binary else 0)
    fall = confirmable + critical_value(_MISSED) * error
    return f", and {_describe_size(fall, tests)} in the mean of all {cases:,}"


def _describe_size(fall: float, tests: Sequence[SequentialTest]) -> str:
    """For a budget, gives the rise in its own unit that takes so much off its average score."""
    check = tests[0].check
    if check.cap is None:
        return f"a fall of about {_format_roughly(fall)}" if fall else "any steady fall"
    if not fall:
        return "any steady rise"
    score = mean([mean(test.before) for test in tests])
    if fall >= score:
        return "hardly any rise"
    return f"a rise of about {format_amount(check, check.cap / (score - fall) - check.cap / score, digits=2)}"


def _p_value_of_steady_fall(cases: int, samples: int) -> float:
    return PermutationTest([(1.0, 0.0, (1.0,) * samples)] * cases).p_value


def _format_roughly(fall: float) -> str:
    """Two decimals, or as many as show its first digit."""
    fall = min(fall, 1.0)
    return f"{fall:.{max(2, -math.floor(math.log10(fall)))}f}"
