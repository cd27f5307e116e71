"""How small a fall a baseline can detect, in sentences for the summary."""

import math
from collections.abc import Iterator, Sequence

from digline.core.wording import counted
from digline.gate.distributions import bound
from digline.gate.drift import drift_floor
from digline.gate.noise import is_pass_fail, mean
from digline.gate.promise import Promise, answers_of
from digline.gate.rows import amount
from digline.gate.rules import CheckRule
from digline.gate.shuffling import Shuffle
from digline.gate.trial import Trial

# "Can detect" means in four runs of five.
_MISSED = 0.2


def sensitivity_notes(promise: Promise) -> Iterator[str]:
    rules = promise.rules
    for rule in rules.checks:
        found = (promise.trial(case, rule) for case in rules.counted(rule.key))
        if not rules.fails_on_sight(rule) and (trials := [trial for trial in found if trial]):
            falls = _in_one(trials) + _in_all(promise, rule, trials)
            caveat = "" if rule.cap is None else " An occasional answer over the cap can pass."
            yield f"For `{rule.row}`, this baseline can detect {falls}.{caveat}"
    entries = (promise.entry(case, rule) for case in rules.cases for rule in rules.checks_of(case))
    if thin := sum(len(answers_of(entry)) < rules.samples for entry in entries if entry):
        yield (
            f"The baseline has {counted(thin, 'row')} with fewer than {rules.samples} draws, "
            "where noise is harder to tell from a fall. Promote the suite to measure them in full."
        )


def _in_one(trials: Sequence[Trial]) -> str:
    trial = max(trials, key=lambda each: (len(each.before), each.level))
    if all(is_pass_fail(each.before) for each in trials) and (trial.rule.binary or trial.pooled.variance):
        passes = f"at most {most}" if (most := trial.most_passes_confirmed()) else "none"
        return f"a case that always passed and now passes {passes} of {trial.most} draws"
    fall = trial.typical_fall_confirmed(bound(_MISSED))
    return f"{_sized(fall, trials)} in every answer of one case"


def _in_all(promise: Promise, rule: CheckRule, trials: Sequence[Trial]) -> str:
    cases, samples, level = len(trials), promise.rules.samples, promise.run_level
    steady = (count for count in range(1, cases + 1) if _chance_of_steady_fall(count, samples) <= level)
    if (fewest := next(steady, None)) is None:
        return "; it has too few cases to show a drift"
    error = math.sqrt(trials[0].pooled.variance * (1 + 1 / samples) / cases)
    floor = drift_floor(rule, trials[0].tolerance)
    fall = max(bound(level) * error, floor, fewest / cases if rule.binary else 0) + bound(_MISSED) * error
    return f", and {_sized(fall, trials)} in the mean of all {cases:,}"


def _sized(fall: float, trials: Sequence[Trial]) -> str:
    """A budget's is the rise, in its own unit, that takes so much off its average score."""
    rule = trials[0].rule
    if rule.cap is None:
        return f"a fall of about {_rough(fall)}" if fall else "any steady fall"
    if not fall:
        return "any steady rise"
    score = mean([mean(trial.before) for trial in trials])
    if fall >= score:
        return "hardly any rise"
    return f"a rise of about {amount(rule, rule.cap / (score - fall) - rule.cap / score, digits=2)}"


def _chance_of_steady_fall(cases: int, samples: int) -> float:
    return Shuffle([(1.0, 0.0, (1.0,) * samples)] * cases).chance


def _rough(fall: float) -> str:
    """Two decimals, or as many as show its first digit."""
    fall = min(fall, 1.0)
    return f"{fall:.{max(2, -math.floor(math.log10(fall)))}f}"
