"""Builds the `SuiteSpec` of a loaded suite. Its digests are stored, so they must never change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import TypeVar

from digline.checks.aggregates import Aggregate, Classification, PassK, name_class
from digline.checks.budgets import DEFAULT_MAX_INCREASE, Budget, CostBudget
from digline.checks.identity import identity, judge_of
from digline.checks.logic import is_ban
from digline.checks.pii import PiiAbsent
from digline.checks.repeated import Repeated, count_runs
from digline.checks.wrappers import kind_of, list_leaves, reads_approved, unwrap
from digline.core.base import AssertionBase
from digline.core.data import WrittenFloat, to_data
from digline.core.digest import digest, identifying_fields
from digline.core.fields import read_share
from digline.core.judges import judge_label
from digline.core.verdict import DECIMALS
from digline.core.wording import make_unique
from digline.gate.spec import (
    BASELINE_ROW,
    DRIFT_ROW,
    SIGN_TEST_ROW,
    CalibrationRange,
    CaseSpec,
    CheckSpec,
    GateConfig,
    SuiteInfo,
    SuiteSpec,
)
from digline.run.case import Case
from digline.run.masking import Masker
from digline.run.suite import LoadedSuite, Suite, get_plain_samples
from digline.run.target import TargetFacts, facts_of
from digline.run.validation import select_counted_cases
from digline.run.warnings import find_warnings

T = TypeVar("T")

# Suspending a case or changing its checks is reported on its own, and keeps the case's baseline entries.
# `expected` is digested apart from the rest, since it counts even if it is 0 or empty.
_NOT_CONTENT = frozenset({"id", "expected", "suspended", "assertions", "without", "tags", "history"})


def build_spec(loaded: LoadedSuite) -> SuiteSpec:
    suite = loaded.suite
    facts = facts_of(loaded.target)
    config = _build_config(loaded, facts)
    info = SuiteInfo(
        tenant=suite.tenant,
        name=suite.name,
        environment=loaded.environment,
        file=loaded.path.name,
        config_hash=_digest_limits(config, suite),
        declared_environment=suite.environment,
        environments=tuple(suite.environments),
        disclosure=suite.disclosure,
        named_endpoint=facts.named_endpoint,
    )
    fingerprint = digest([facts.config, facts.fingerprint, facts.declared_price, facts.expect_config])
    if suite.trace:  # An answer that was stored without it lacks what the spans would have shown.
        fingerprint = digest([fingerprint, "trace"])
    target_settings = None
    if suite.depends_on or loaded.has_known_target:
        target_settings = digest([facts.config, facts.settings or facts.fingerprint])
    load_warnings = [warning.redacted or warning.message for warning in loaded.warnings]
    tags = {case.id: tuple(dict.fromkeys(case.tags)) for case in suite.cases if case.tags}
    return SuiteSpec(
        info,
        config,
        fingerprint,
        record_responses=suite.record_responses,
        keep_answers=suite.keep_answers,
        reports_cost=None if suite.trace else facts.reports_cost,
        warnings=(*find_warnings(suite), *load_warnings),
        tags=tags,
        derived_ids=tuple(case.id for case in suite.cases if case.has_derived_id),
        target_code=loaded.target_code.digest,
        target_settings=target_settings,
    )


def _build_config(loaded: LoadedSuite, facts: TargetFacts) -> GateConfig:
    suite = loaded.suite
    lines = iter(loaded.check_lines)  # The checks' lines come first, and then the aggregates'.
    code = loaded.code_digests
    checks = _name_rows(_build_checks(suite.assertions, code, lines))

    unnamed = _build_checks(suite.run_assertions, code, lines)
    aggregates: list[CheckSpec] = []
    for spec in _name_rows(unnamed, reserved=_list_reserved_names(suite)):
        aggregates.extend(_expand_aggregate(spec, checks, suite))

    classified: set[str] = set()
    for aggregate in suite.run_assertions:
        if isinstance(aggregate, Classification):
            classified.update(case.id for case in select_counted_cases(suite, aggregate))
    cases = {case.id: _build_case(case, checks, loaded, case.id in classified) for case in suite.cases}
    masker = Masker.for_suite(suite)
    for case in cases.values():
        case.suspended = masker.optional(case.suspended)
    artifacts = {}
    artifact_digests = {}
    for name, text in sorted(loaded.artifacts.items()):
        artifacts[name] = "" if name in loaded.ignored else masker.whole_text(text)
        if artifacts[name] != text:
            artifact_digests[name] = digest(text)

    simulator = suite.simulator if any(case.user for case in suite.cases) else None
    return GateConfig(
        checks=checks,
        aggregates=tuple(aggregates),
        samples=int(suite.samples),
        samples_unset=suite.samples_unset if suite.min_agreement is None else None,
        min_agreement=_round_share(suite.min_agreement),
        false_alarms=_round_share(suite.false_alarm_rate),
        baseline_samples=suite.baseline_samples,
        parse=suite.parse,
        counted_only=tuple(sorted(set(suite.counted_only))),
        never_noise=tuple(sorted(set(suite.never_noise))),
        pinned=tuple(sorted(loaded.pinned)),
        depends_on=tuple(sorted(set(suite.depends_on))),
        needs_depends_on=bool(suite.depends_on) and not loaded.has_known_target,
        target_config=masker.metadata(facts.config),
        declared_price=facts.declared_price,
        expect_config=facts.expect_config,
        artifacts=artifacts,
        artifact_digests=artifact_digests,
        cases=cases,
        simulator=None if simulator is None else judge_label(simulator),
        simulator_code=code.get(id(simulator)),
    )


def _list_reserved_names(suite: Suite) -> list[str]:
    """Returns the names under `@run` that an aggregate gives way to."""
    for case in suite.cases:
        if any(reads_approved(check) for check in case.assertions):
            return [BASELINE_ROW, DRIFT_ROW, SIGN_TEST_ROW]
    return [BASELINE_ROW, DRIFT_ROW]


def _digest_limits(config: GateConfig, suite: Suite) -> str:
    """Digests what is measured and against which limits. Cases, prompts and order are left out."""
    digests = []
    for check in (*config.checks, *config.aggregates):
        if check.group is None:
            limits = [check.threshold, check.tolerance, check.cap, check.repeats, check.min_agreement]
            if check.max_increase != DEFAULT_MAX_INCREASE:  # Stored digests lack the default.
                limits.append(check.max_increase)
            digests.append(digest([check.name, check.identity, *limits]))
    # Stored runs are matched by this digest, so it must not follow a change of the default.
    samples = get_plain_samples(suite.false_alarms) if suite.samples_unset else config.samples
    return digest([sorted(digests), samples, config.min_agreement, config.declared_price])


def _round_share(value: float | str | None) -> float | None:
    return None if value is None else round(read_share(value), DECIMALS)


def _build_case(
    case: Case, suite_checks: Sequence[CheckSpec], loaded: LoadedSuite, has_class: bool
) -> CaseSpec:
    fields = identifying_fields(case, Case)
    content = {name: value for name, value in fields.items() if value and name not in _NOT_CONTENT}
    calibration = None
    if fixed := case.calibration:
        calibration = CalibrationRange(fixed.check, float(fixed.low), float(fixed.high))
    own_checks = _name_rows(_build_checks(case.assertions, loaded.code_digests), suite_checks)
    spec = CaseSpec(
        digest([content, case.expected]),
        case.label,
        case.group,
        case.suspended,
        case.canary,
        calibration=calibration,
        without=tuple(sorted(case.without)),
        checks=own_checks,
    )
    paths = _find_values([case.vars, case.expected, case.metadata], PurePath)
    if names := list(map(loaded.name_path, filter(PurePath.is_absolute, paths))):
        spec.paths = digest(names)
    if decimals := _find_values([case.vars, case.expected], WrittenFloat):
        spec.decimals = digest(sorted(map(str, decimals)))
    if files := loaded.case_files.get(case.id):
        spec.files = files
    if has_class:
        spec.class_name = name_class(case.expected)
    return spec


def _find_values(content: object, kind: type[T]) -> list[T]:
    """Returns the values of this kind, at any depth."""
    values: list[object] = []
    to_data(content, values.append)
    return [value for value in values if isinstance(value, kind)]


def build_check_specs(checks: Iterable[AssertionBase]) -> tuple[CheckSpec, ...]:
    """Describes checks that belong to no suite file, and so have no digest of their code."""
    return _name_rows(_build_checks(checks, {}))


def _build_checks(
    checks: Iterable[AssertionBase], code_digests: Mapping[int, str], lines: Iterable[int] = ()
) -> list[CheckSpec]:
    lines = iter(lines)
    return [_build_check(check, code_digests, next(lines, 1)) for check in checks]


def _build_check(check: AssertionBase, code_digests: Mapping[int, str], line: int) -> CheckSpec:
    inner = unwrap(check)
    judges = [judge for judge in map(judge_of, list_leaves(check)) if judge is not None]
    repeated = isinstance(check, Repeated)
    spec = CheckSpec(
        check.name,
        identity(check),
        round(read_share(check.threshold), DECIMALS),
        round(read_share(check.tolerance), DECIMALS),
        row_name=check.name,
        kind=kind_of(check),
        binary=inner.BINARY and not repeated,
        pii=isinstance(inner, PiiAbsent),
        ban=is_ban(check),
        names_parts=inner.NAMES_PARTS,
        pairwise=reads_approved(inner),
        code=code_digests.get(id(check)),
    )
    if judges:
        spec.judge = " + ".join(sorted(set(map(judge_label, judges))))
    if isinstance(inner, Budget):
        spec.cap = float(inner.cap)
        spec.measure = inner.measure_key
    # A file leaves out only the default object itself, and not a number that equals it.
    if isinstance(inner, CostBudget) and inner.max_increase != DEFAULT_MAX_INCREASE:
        spec.max_increase = None if inner.max_increase is None else round(float(inner.max_increase), DECIMALS)
    if repeated:
        spec.repeats = getattr(check, "samples", 1)
        spec.min_agreement = _round_share(getattr(check, "min_agreement", None))
    spec.judge_calls = max(1, count_runs(check, lambda leaf: judge_of(leaf) is not None) // spec.repeats)
    spec.implementation = check
    spec.line = line
    return spec


def _name_rows(
    checks: Iterable[CheckSpec], earlier: Sequence[CheckSpec] = (), reserved: Iterable[str] = ()
) -> tuple[CheckSpec, ...]:
    """Gives each check a row name and a key that no other, and none of the `earlier` ones, has."""
    taken = set(reserved)
    seen: Counter[tuple[str, str]] = Counter()
    for check in earlier:
        taken.add(check.row_name)
        seen[check.name, check.identity] += 1
    named = []
    for check in checks:
        row_name = make_unique(check.name, taken)
        taken.add(row_name)
        named.append(check.copy(row_name=row_name, nth=seen[check.name, check.identity]))
        seen[check.name, check.identity] += 1
    return tuple(named)


def _expand_aggregate(spec: CheckSpec, checks: Sequence[CheckSpec], suite: Suite) -> Iterator[CheckSpec]:
    """Yields an aggregate's row over all cases and, with `by_group`, one for each group."""
    aggregate = spec.implementation
    assert isinstance(aggregate, Aggregate), "a suite refuses custom aggregates"
    over = next(check for check in checks if check.name == aggregate.over)
    whole = spec.copy(type=aggregate.TYPE, over=over.key)
    if isinstance(aggregate, Classification):
        whole.metric = aggregate.metric
    if isinstance(aggregate, PassK):
        whole.k = aggregate.k
    yield whole
    if aggregate.by_group:
        groups = {case.group for case in suite.cases if case.group and over.name not in case.without}
        for group in sorted(groups):
            suffix = f"[group={group}]"
            yield whole.copy(name=whole.name + suffix, row_name=whole.row_name + suffix, group=group)
