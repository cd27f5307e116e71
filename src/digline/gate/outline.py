"""Describes a loaded suite as plain data."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from digline.core.aggregates import Aggregate
from digline.core.base import AssertionBase
from digline.core.checks.budgets import Budget
from digline.core.checks.pii import PiiAbsent
from digline.core.checks.repeated import unwrapped
from digline.core.digest import digest
from digline.core.fields import read_share
from digline.core.identity import identity, judge_of
from digline.core.judges import judge_label
from digline.core.wording import numbered
from digline.gate.rules import BASELINE_ROW, DRIFT_ROW, Band, CaseRule, CheckRule, Heading, Outline, Rules
from digline.run.case import Case
from digline.run.loaded import LoadedSuite
from digline.run.suite import Suite
from digline.run.target import facts_of

# Suspending a case or changing its checks is watched on its own, and keeps its entries.
_DIGESTED = ("vars", "context", "metadata", "label", "group", "canary", "calibration", "turns")


def outline_of(loaded: LoadedSuite) -> Outline:
    suite, facts = loaded.suite, facts_of(loaded.target)
    checks = _check_rules(suite.assertions)
    rules = Rules(
        checks=checks,
        aggregates=tuple(_aggregate_rules(suite, checks)),
        samples=suite.samples,
        min_agreement=_share(suite.min_agreement),
        false_alarms=_share(suite.false_alarms),
        counted_only=tuple(sorted(set(suite.counted_only))),
        never_noise=tuple(sorted(set(suite.never_noise))),
        pinned=tuple(sorted(loaded.pinned)),
        config=facts.config,
        declared_price=facts.declared_price,
        expect_config=facts.expect_config,
        artifacts=dict(sorted(loaded.artifacts.items())),
        cases={case.id: _case_rule(case, checks) for case in suite.cases},
    )
    heading = Heading(
        suite.tenant,
        suite.name,
        loaded.environment,
        loaded.path.name,
        config_hash(rules),
        declared_environment=suite.environment,
        environments=tuple(suite.environments),
        disclosure=suite.disclosure,
        named_endpoint=facts.named_endpoint,
    )
    fingerprint = digest([facts.config, facts.fingerprint, facts.declared_price, facts.expect_config])
    return Outline(
        heading, rules, fingerprint, suite.record_responses, suite.keep_answers, facts.reports_cost
    )


def config_hash(rules: Rules) -> str:
    """Over what is measured and against which limits; not over cases, order or prompts."""
    whole_run = [rule for rule in rules.aggregates if rule.group is None]
    limits = sorted(
        digest(
            [
                rule.name,
                rule.identity,
                rule.threshold,
                rule.tolerance,
                rule.cap,
                rule.repeats,
                rule.min_agreement,
            ]
        )
        for rule in (*rules.checks, *whole_run)
    )
    return digest([limits, rules.samples, rules.min_agreement, rules.declared_price])


def _share(value: float | str | None) -> float | None:
    return None if value is None else round(read_share(value), 6)


def _case_rule(case: Case, suite_checks: Sequence[CheckRule]) -> CaseRule:
    # Only what is set is digested, so a field added to `Case` later leaves baselines valid.
    content = {name: value for name in _DIGESTED if (value := getattr(case, name))}
    fixed = case.calibration
    return CaseRule(
        digest([content, case.expected]),
        case.label,
        case.group,
        case.suspended,
        case.canary,
        band=Band(fixed.check, float(fixed.low), float(fixed.high)) if fixed else None,
        without=tuple(sorted(case.without)),
        checks=_check_rules(case.assertions, suite_checks) if case.assertions else (),
    )


def _check_rules(checks: Iterable[AssertionBase], earlier: Sequence[CheckRule] = ()) -> tuple[CheckRule, ...]:
    return tuple(_told_apart(map(_check_rule, checks), earlier))


def _told_apart(
    rules: Iterable[CheckRule], earlier: Sequence[CheckRule], reserved: Iterable[str] = ()
) -> Iterator[CheckRule]:
    rows = {*reserved, *(rule.row for rule in earlier)}
    twins = Counter((rule.name, rule.identity) for rule in earlier)
    for rule in rules:
        row = numbered(rule.name, rows)
        rows.add(row)
        yield replace(rule, row=row, nth=twins[rule.name, rule.identity])
        twins[rule.name, rule.identity] += 1


def _check_rule(check: AssertionBase) -> CheckRule:
    inner, judge = unwrapped(check), judge_of(check)
    repeated = inner is not check
    return CheckRule(
        check.name,
        identity(check),
        round(read_share(check.threshold), 6),
        round(read_share(check.tolerance), 6),
        row=check.name,
        kind=inner.KIND,
        binary=inner.BINARY and not repeated,
        pii=isinstance(inner, PiiAbsent),
        cap=float(inner.cap) if isinstance(inner, Budget) else None,
        measure=inner.MEASURE if isinstance(inner, Budget) else None,
        judge=None if judge is None else judge_label(judge),
        repeats=getattr(check, "samples", 1) if repeated else 1,
        min_agreement=_share(getattr(check, "min_agreement", None)) if repeated else None,
    )


def _aggregate_rules(suite: Suite, checks: Sequence[CheckRule]) -> Iterator[CheckRule]:
    aggregates = [each for each in suite.run_assertions if isinstance(each, Aggregate)]
    plain = _told_apart(map(_check_rule, aggregates), (), reserved=(BASELINE_ROW, DRIFT_ROW))
    for aggregate, rule in zip(aggregates, plain, strict=True):
        over = next(check for check in checks if check.name == aggregate.over)
        whole = replace(rule, type=aggregate.TYPE, over=over.key)
        yield whole
        if aggregate.by_group:
            groups = {case.group for case in suite.cases if case.group and over.name not in case.without}
            for group in sorted(groups):
                suffix = f"[group={group}]"
                yield replace(whole, name=whole.name + suffix, row=whole.row + suffix, group=group)
