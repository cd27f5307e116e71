"""What `@run::baseline` sees: every way in which today's suite asks less than the accepted one."""

from collections.abc import Iterator, Sequence

from digline.gate.baseline import Baseline, Reference
from digline.gate.rows import figure
from digline.gate.rules import CheckRule, Rules

_GATING_KEYS = ("samples", "min_agreement", "false_alarms", "counted_only", "never_noise")


def weakenings(rules: Rules, reference: Reference) -> Iterator[str]:
    for place in reference.older:
        yield f"this file's baseline lies under an older tenant, name or environment: {place}"
    if (baseline := reference.baseline) is None:
        return
    accepted = baseline.rules
    yield from _suite_keys(accepted, rules)
    if not reference.borrowed:  # Another environment's target is expected to differ.
        yield from _target_terms(accepted, rules)
    yield from _checks(accepted.checks, rules.checks, "check `{}`")
    yield from _checks(accepted.aggregates, rules.aggregates, "aggregate `{}`")
    for case_id in accepted.cases:
        yield from _case(case_id, baseline, rules)


def additions(rules: Rules, baseline: Baseline) -> Iterator[str]:
    known = {rule.key for rule in (*baseline.rules.checks, *baseline.rules.aggregates)}
    for rule in (*rules.checks, *rules.aggregates):
        if rule.key not in known:
            yield f"`{rule.row}` is new"
    for case_id, case in rules.cases.items():
        if (accepted := baseline.rules.cases.get(case_id)) is None:
            yield f"case `{case_id}` is new"
        elif case.checks:
            own = {rule.key for rule in accepted.checks}
            yield from (
                f"`{rule.row}` is new on case `{case_id}`" for rule in case.checks if rule.key not in own
            )


def changed_pins(rules: Rules, baseline: Baseline) -> list[str]:
    accepted = baseline.rules.artifacts
    return [name for name in rules.pinned if name in accepted and accepted[name] != rules.artifacts[name]]


def _suite_keys(accepted: Rules, rules: Rules) -> Iterator[str]:
    for key in _GATING_KEYS:
        before, now = getattr(accepted, key), getattr(rules, key)
        if before != now:
            yield f"`{key}` changed from {_setting(before)} to {_setting(now)}"
    for name in accepted.pinned:
        if name not in rules.pinned:
            yield f"`{name}` is no longer pinned"


def _setting(value: float | tuple[str, ...] | None) -> str:
    if not value:
        return "none"
    return f"[{', '.join(value)}]" if isinstance(value, tuple) else f"{value:g}"


def _target_terms(accepted: Rules, rules: Rules) -> Iterator[str]:
    # No values: a declared rate may be confidential.
    if accepted.declared_price != rules.declared_price:
        yield "the declared price changed"
    if accepted.expect_config != rules.expect_config:
        yield "`expect_config` changed"


def _case(case_id: str, baseline: Baseline, rules: Rules) -> Iterator[str]:
    accepted, case = baseline.rules.cases[case_id], rules.cases.get(case_id)
    if case is None:
        yield f"case `{case_id}` was removed"
        return
    entries = baseline.entries.get(case_id, {}).values()
    if case.digest != accepted.digest or any(entry.case != case.digest for entry in entries):
        yield f"case `{case_id}` was edited"
    if case.suspended and not accepted.suspended:
        yield f"case `{case_id}` was suspended"
    for name in case.without:
        if name not in accepted.without and any(check.name == name for check in baseline.rules.checks):
            yield f"case `{case_id}` now goes without `{name}`"
    if accepted.checks:
        subject = "check `{}` of case `" + case_id.replace("{", "{{").replace("}", "}}") + "`"
        # An own check may have moved up to the suite, but no other suite check is its successor.
        keys = {rule.key for rule in accepted.checks}
        today = [rule for rule in rules.checks_of(case_id) if rule.key in keys or rule in case.checks]
        yield from _checks(accepted.checks, today, subject)


def _checks(accepted: Sequence[CheckRule], today: Sequence[CheckRule], subject: str) -> Iterator[str]:
    by_key = {rule.key: rule for rule in today}
    accepted_keys = {rule.key for rule in accepted}
    for before in accepted:
        name = subject.format(before.row)
        if now := by_key.get(before.key):
            yield from (f"{name}: {loss}" for loss in _loosened(before, now))
        elif heir := next((r for r in today if r.name == before.name and r.key not in accepted_keys), None):
            yield (
                f"{name}: {_judge_swap(before, heir)}" if before.judge != heir.judge else f"{name} was edited"
            )
        else:
            yield f"{name} was removed"


def _judge_swap(before: CheckRule, now: CheckRule) -> str:
    return f"the judge changed from `{before.judge}` to `{now.judge}`"


def _loosened(before: CheckRule, now: CheckRule) -> Iterator[str]:
    if now.threshold < before.threshold:
        yield f"the threshold was lowered from {figure(before.threshold)} to {figure(now.threshold)}"
    if now.tolerance > before.tolerance:
        yield f"the tolerance was widened from {figure(before.tolerance)} to {figure(now.tolerance)}"
    if (now.cap or 0) > (before.cap or 0):
        yield f"the cap was raised from {before.cap:g} to {now.cap:g}"
    if now.judge != before.judge:
        yield _judge_swap(before, now)
    if now.repeats < before.repeats or (now.min_agreement or 0) < (before.min_agreement or 0):
        yield "it is repeated less often, or needs less agreement"
