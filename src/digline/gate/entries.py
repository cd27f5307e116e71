"""What a promotion records of a row, and when it keeps the entry that is there."""

from digline.core.verdict import at_least
from digline.gate.baseline import Entry
from digline.gate.noise import draws_of, shift_between
from digline.gate.promise import answers_of, is_outdated
from digline.gate.rules import CheckRule, Rules
from digline.run.results import Measure


def entry_of(rules: Rules, rule: CheckRule, case_digest: str, now: Measure) -> Entry:
    assert now.status != "error" and now.score is not None, "an errored row is never accepted"
    votes = rules.samples == 1 and bool(now.samples)
    return Entry(
        rule.name,
        rule.identity,
        case_digest,
        now.status,
        now.score,
        now.samples,
        now.measured,
        rule.nth,
        votes,
    )


def stands(before: Entry, now: Entry, tolerance: float) -> bool:
    """An entry that has not really moved is kept, so that promoting again cannot creep downward."""
    return (
        (before.status, before.case) == (now.status, now.case)
        and _evidence(before) >= _evidence(now)
        and at_least(tolerance, abs(before.score - now.score))
    )


def may_stay_red(rules: Rules, rule: CheckRule, before: Entry, now: Entry, tolerance: float) -> bool:
    """Under `false_alarms`, a fall that one run confirmed can look just within tolerance in the next."""
    if rules.false_alarms is None:
        return False
    shift = shift_between(draws_of(before), draws_of(now))
    return is_outdated(rules, rule, before) or shift.may_exceed(tolerance)


def _evidence(entry: Entry) -> tuple[int, int]:
    return len(answers_of(entry)), len(entry.samples)
