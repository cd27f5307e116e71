"""Describes a suite as plain data, which is what the gate compares and the store records.

A `SuiteSpec` holds the suite's names and its `GateConfig`: each check with its limits, each case with a
digest of its content, and the settings that bear on outcomes. A baseline records the `GateConfig` that was
accepted. `build_spec` makes all this from a loaded suite. Its digests are stored, so they must never change.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, Self, cast

from msgspec import field, structs

from digline.core.aggregates import Aggregate
from digline.core.base import AssertionBase
from digline.core.check_code import CodeDigester
from digline.core.checks.budgets import Budget
from digline.core.checks.judged import Pairwise, unwrap
from digline.core.checks.pii import PiiAbsent
from digline.core.classification import Classification, ClassMetric, name_class
from digline.core.digest import digest
from digline.core.fields import read_share
from digline.core.identity import identity, judge_of
from digline.core.jsontext import to_data
from digline.core.judges import judge_label
from digline.core.values import CheckKind, Disclosure, Label
from digline.core.verdict import DECIMALS
from digline.core.wording import make_unique
from digline.run.case import Case, select_checks
from digline.run.portability import join_command
from digline.run.records import Number, PartlyCompared, Record
from digline.run.suite import LoadedSuite, Suite
from digline.run.suite_warnings import find_warnings
from digline.run.target import facts_of
from digline.run.validation import select_counted_cases

BASELINE_ROW = "baseline"
DRIFT_ROW = "drift"
SIGN_TEST_ROW = "sign_test"
UNFINISHED_ROW = "unfinished"
# Suspending a case or changing its checks is reported on its own, and keeps the case's baseline entries.
_DIGESTED_FIELDS = ("vars", "context", "metadata", "label", "group", "canary", "calibration", "turns")


class CheckSpec(PartlyCompared, dict=True):
    """A check or an aggregate, with its limits."""

    UNCOMPARED = ("code",)

    name: str
    identity: str
    threshold: Number
    tolerance: Number
    row_name: str = field(name="row")
    """Its name in a node id: `contains-2`, `precision[group=refunds]`."""
    kind: CheckKind = "deterministic"
    nth: int = 0
    """Tells apart checks that share both name and identity."""
    binary: bool = False
    """It scores only 0 or 1."""
    pii: bool = False
    cap: Number | None = None
    measure: str | None = None
    """What a budget measures: `cost_usd`, `latency_ms` or `first_token_ms`."""
    judge: str | None = None
    repeats: int = 1
    min_agreement: Number | None = None
    type: str | None = None
    """An aggregate's `type` in TOML."""
    over: str | None = None
    """The key of the check that an aggregate counts."""
    group: str | None = None
    metric: ClassMetric | None = None
    """Of a `Classification`."""
    pairwise: bool = False
    """Its score compares an answer with the approved one."""
    code: str | None = None
    """A digest of the user's code behind it. None if there is none, or an older digline wrote this."""

    # These two are no fields: only the process that loaded the suite has them, and only `copy` keeps them.
    implementation = cast(AssertionBase | None, None)
    """The check itself, for the engine to call."""
    line = 1
    """Where the suite file declares it."""

    def __hash__(self) -> int:
        return hash(self.key)

    def copy(self, **changes: Any) -> Self:
        """Returns a copy with some fields changed, and with the same `implementation` and `line`."""
        copied = structs.replace(self, **changes)
        copied.implementation = self.implementation
        copied.line = self.line
        return copied

    @cached_property
    def key(self) -> str:
        """What pairs the check with a baseline entry. Editing it changes the key; a new limit does not."""
        return check_key(self.name, self.identity, self.nth)

    @property
    def is_latency_budget(self) -> bool:
        return self.measure in ("latency_ms", "first_token_ms")

    def has_other_code(self, earlier: "CheckSpec") -> bool:
        return earlier.code not in (None, self.code)


def check_key(name: str, identity: str, nth: int) -> str:
    return f"{name}@{identity}#{nth}" if nth else f"{name}@{identity}"


class CalibrationRange(Record):
    """The scores that a calibration case's fixed answer must get from the named check."""

    check: str
    low: Number
    high: Number


class CaseSpec(PartlyCompared, dict=True):
    """A case, with a digest in place of its content."""

    UNCOMPARED = ("paths", "class_name")

    digest: str
    label: Label | None = None
    group: str | None = None
    suspended: str | None = None
    canary: bool = False
    calibration: CalibrationRange | None = field(default=None, name="band")
    without: tuple[str, ...] = ()
    checks: tuple[CheckSpec, ...] = ()
    """The checks of this case alone."""
    paths: str | None = None
    """A digest of the absolute paths in it, of which `digest` has only the file names. None as for `code`."""
    class_name: str | None = field(default=None, name="class")
    """Its `expected` as a class, if a `Classification` counts it."""

    # These two are no fields, so they are neither stored nor copied.
    tags = cast(tuple[str, ...], ())
    """Filled in from `SuiteSpec.tags`."""
    has_derived_id = False

    def is_edit_of(self, earlier: "CaseSpec") -> bool:
        return self.digest != earlier.digest or earlier.paths not in (None, self.paths)

    @property
    def is_counted(self) -> bool:
        return not (self.suspended or self.canary or self.calibration)


class GateConfig(Record, dict=True):
    """All of a suite that bears on outcomes. `@run::baseline` compares it with the accepted one."""

    checks: tuple[CheckSpec, ...] = ()
    aggregates: tuple[CheckSpec, ...] = ()
    samples: int = 1
    min_agreement: Number | None = None
    false_alarms: Number | None = None
    baseline_samples: int | None = None
    parse: str | None = None
    counted_only: tuple[str, ...] = ()
    never_noise: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    needs_depends_on: bool = False
    """It has `depends_on`, without which `--digline-changed` would never skip it."""
    target_config: Mapping[str, Any] = field(default_factory=dict, name="config")
    declared_price: Mapping[str, Number] | None = None
    expect_config: Mapping[str, Any] | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    cases: Mapping[str, CaseSpec] = field(default_factory=dict)

    def checks_of(self, case_id: str) -> Sequence[CheckSpec]:
        """Returns the checks that apply to a case, in the order of its rows."""
        case = self.cases[case_id]
        calibrated = case.calibration.check if case.calibration else None
        return select_checks(self.checks, case.checks, case.without, calibrated)

    def has_other_code(self, earlier: "GateConfig", case_id: str) -> bool:
        """Tells whether the code of any check of this case has changed."""
        before = {check.key: check for check in earlier.checks_of(case_id)}
        return any(
            each.has_other_code(before[each.key]) for each in self.checks_of(case_id) if each.key in before
        )

    def cases_of(self, check_key: str, group: str | None = None) -> list[str]:
        """Returns the cases that a suite check applies to, whether or not they are counted."""
        name = next(check.name for check in self.checks if check.key == check_key)
        in_group = self.cases if group is None else self._cases_by_group.get(group, ())
        return [case_id for case_id in in_group if name not in self.cases[case_id].without]

    @cached_property
    def _cases_by_group(self) -> Mapping[str | None, Sequence[str]]:
        groups: dict[str | None, list[str]] = {}
        for case_id, case in self.cases.items():
            groups.setdefault(case.group, []).append(case_id)
        return groups

    def counted_cases(self, check_key: str, group: str | None = None) -> list[str]:
        """Returns the cases that an aggregate or a drift row over this check is computed from."""
        return [case_id for case_id in self.cases_of(check_key, group) if self.cases[case_id].is_counted]

    def is_counted_only(self, case_id: str, check: CheckSpec) -> bool:
        """Tells whether an aggregate gates this row in its place. Never so for a canary or an own check."""
        case = self.cases[case_id]
        return check.name in self.counted_only and not case.canary and check not in case.checks

    def count_most_promoted(self, case_id: str, check: CheckSpec) -> int:
        """Returns the most samples that a promotion takes for a row. Only rows that get a test need more."""
        is_tested = not (self.cases[case_id].calibration or self.fails_on_any_sample(check))
        return self.baseline_samples if self.baseline_samples and is_tested else self.samples

    def fails_on_any_sample(self, check: CheckSpec) -> bool:
        """Tells whether one failing sample fails the check, although the suite sets `false_alarms`."""
        return self.false_alarms is not None and (check.pii or check.name in self.never_noise)

    @cached_property
    def checks_by_key(self) -> Mapping[str, CheckSpec]:
        """The suite's checks and aggregates. Cases' own checks are not among them."""
        return {each.key: each for each in (*self.aggregates, *self.checks)}

    @cached_property
    def classes(self) -> frozenset[str]:
        """The classes that a prediction can name."""
        return frozenset(case.class_name for case in self.cases.values() if case.class_name)

    @cached_property
    def drifts(self) -> Mapping[str, CheckSpec | None]:
        """The check behind each drift row, by the row's name. None stands for all the cases' own checks."""
        if self.false_alarms is None:
            return {}
        found: dict[str, CheckSpec | None] = {
            self.find_drift_row(check): check for check in self.checks if not check.pairwise
        }
        own = (case.checks for case in self.cases.values() if not (case.canary or case.calibration))
        if any(not check.pairwise for checks in own for check in checks):
            found[DRIFT_ROW] = None
        return found

    @cached_property
    def sign_tests(self) -> Mapping[str, CheckSpec | None]:
        """The same for the sign tests, which `Pairwise` checks have in place of drift rows."""
        if self.false_alarms is None:
            return {}
        found: dict[str, CheckSpec | None] = {
            f"{SIGN_TEST_ROW}[{check.row_name}]": check for check in self.checks if check.pairwise
        }
        if any(check.pairwise for case in self.cases.values() for check in case.checks):
            found[SIGN_TEST_ROW] = None
        return found

    def pairwise_checks_of(self, case_id: str) -> list[CheckSpec]:
        return [check for check in self.checks_of(case_id) if check.pairwise]

    def find_drift_row(self, check: CheckSpec) -> str:
        return f"{DRIFT_ROW}[{check.row_name}]" if check in self.checks else DRIFT_ROW

    @property
    def run_rows(self) -> list[str]:
        """The names of the rows under `@run`, in order."""
        return [*(check.row_name for check in self.aggregates), *self.drifts, *self.sign_tests, BASELINE_ROW]

    def find_aggregate(self, row_name: str) -> CheckSpec | None:
        return self._aggregates_by_row.get(row_name)

    @cached_property
    def _aggregates_by_row(self) -> Mapping[str, CheckSpec]:
        return {each.row_name: each for each in self.aggregates}

    def inputs_of(self, run_row: str) -> Mapping[str, Sequence[CheckSpec]]:
        """Returns the checks, by case, whose results a row under `@run` is computed from."""
        aggregate = self.find_aggregate(run_row)
        if aggregate:
            check = next(each for each in self.checks if each.key == aggregate.over)
            return dict.fromkeys(self.counted_cases(check.key, aggregate.group), (check,))
        if drifting := self.drifts.get(run_row):
            return dict.fromkeys(self.counted_cases(drifting.key), (drifting,))
        if signed := self.sign_tests.get(run_row):  # With the canaries, since no other row can fail for them.
            asked = ((case_id, self.cases[case_id]) for case_id in self.cases_of(signed.key))
            return {case_id: (signed,) for case_id, case in asked if not (case.suspended or case.calibration)}
        is_sign_test = run_row in self.sign_tests
        own = self.cases.items() if is_sign_test or run_row in self.drifts else ()
        return {
            case_id: checks
            for case_id, case in own
            if (not case.suspended if is_sign_test else case.is_counted)
            if (checks := tuple(check for check in case.checks if check.pairwise == is_sign_test))
        }


class SuiteInfo(Record):
    """Which suite this is, and what of it may be shown under redaction."""

    tenant: str
    name: str
    environment: str
    file: str
    """The suite file's name."""
    config_hash: str
    declared_environment: str
    environments: tuple[str, ...] = ()
    disclosure: Disclosure = field(default_factory=Disclosure)
    named_endpoint: bool = False

    @property
    def promote_command(self) -> str:
        elsewhere = self.environment != self.declared_environment
        flag = f" --digline-env={join_command([self.environment])}" if elsewhere else ""
        return f"pytest{flag} --digline-promote"


class SuiteSpec(PartlyCompared):
    """One suite in one environment."""

    UNCOMPARED = ("warnings", "tags")

    info: SuiteInfo = field(name="heading")
    config: GateConfig = field(name="rules")
    fingerprint: str = ""
    """A digest of all that the target declares and that shapes its answers."""
    record_responses: bool = True
    keep_answers: bool = False
    reports_cost: bool | None = None
    warnings: tuple[str, ...] = ()
    """Sentences for every report, on what looks like a mistake in the suite. They hold no case's data."""
    tags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The tags of each case that has any. They bear on no outcome, so a baseline does not store them."""

    def __post_init__(self) -> None:
        for case_id in self.tags.keys() & self.config.cases.keys():
            self.config.cases[case_id].tags = self.tags[case_id]


def build_spec(loaded: LoadedSuite) -> SuiteSpec:
    suite, facts, lines = loaded.suite, facts_of(loaded.target), iter(loaded.check_lines)
    code = CodeDigester(loaded.path, loaded.name_path_inside)
    checks = _name_rows(_build_check(check, code, next(lines, 1)) for check in suite.assertions)
    unnamed = (_build_check(each, code, next(lines, 1)) for each in suite.run_assertions)
    has_own_pairwise = any(isinstance(each, Pairwise) for case in suite.cases for each in case.assertions)
    reserved = (BASELINE_ROW, DRIFT_ROW, *([SIGN_TEST_ROW] if has_own_pairwise else []))
    aggregates = _name_rows(unnamed, reserved=reserved)
    classified = {
        case.id
        for each in suite.run_assertions
        if isinstance(each, Classification)
        for case in select_counted_cases(suite, each)
    }
    config = GateConfig(
        checks=checks,
        aggregates=tuple(row for each in aggregates for row in _expand_aggregate(each, checks, suite)),
        samples=suite.samples,
        min_agreement=_round_share(suite.min_agreement),
        false_alarms=_round_share(suite.false_alarms),
        baseline_samples=suite.baseline_samples,
        parse=suite.parse,
        counted_only=tuple(sorted(set(suite.counted_only))),
        never_noise=tuple(sorted(set(suite.never_noise))),
        pinned=tuple(sorted(loaded.pinned)),
        depends_on=tuple(sorted(set(suite.depends_on))),
        needs_depends_on=bool(suite.depends_on) and not loaded.has_known_target,
        target_config=facts.config,
        declared_price=facts.declared_price,
        expect_config=facts.expect_config,
        artifacts=dict(sorted(loaded.artifacts.items())),
        cases={
            case.id: _build_case(case, checks, loaded, code, case.id in classified) for case in suite.cases
        },
    )
    info = SuiteInfo(
        suite.tenant,
        suite.name,
        loaded.environment,
        loaded.path.name,
        config_hash(config),
        declared_environment=suite.environment,
        environments=tuple(suite.environments),
        disclosure=suite.disclosure,
        named_endpoint=facts.named_endpoint,
    )
    fingerprint = digest([facts.config, facts.fingerprint, facts.declared_price, facts.expect_config])
    if suite.trace:  # An answer that was stored without it lacks what the spans would have shown.
        fingerprint = digest([fingerprint, "trace"])
    return SuiteSpec(
        info,
        config,
        fingerprint,
        suite.record_responses,
        suite.keep_answers,
        None if suite.trace else facts.reports_cost,
        (*find_warnings(suite), *(each.redacted or each.message for each in loaded.warnings)),
        {case.id: tuple(dict.fromkeys(case.tags)) for case in suite.cases if case.tags},
    )


def config_hash(config: GateConfig) -> str:
    """Digests what is measured and against which limits. Cases, prompts and order are left out."""
    limits = sorted(
        digest([c.name, c.identity, c.threshold, c.tolerance, c.cap, c.repeats, c.min_agreement])
        for c in (*config.checks, *config.aggregates)
        if c.group is None
    )
    return digest([limits, config.samples, config.min_agreement, config.declared_price])


def _round_share(value: float | str | None) -> float | None:
    return None if value is None else round(read_share(value), DECIMALS)


def _build_case(
    case: Case, suite_checks: Sequence[CheckSpec], loaded: LoadedSuite, code: CodeDigester, has_class: bool
) -> CaseSpec:
    # Only what is set is digested, so a field added to `Case` later leaves baselines valid.
    content = {name: value for name in _DIGESTED_FIELDS if (value := getattr(case, name))}
    fixed = case.calibration
    spec = CaseSpec(
        digest([content, case.expected]),
        case.label,
        case.group,
        case.suspended,
        case.canary,
        calibration=CalibrationRange(fixed.check, float(fixed.low), float(fixed.high)) if fixed else None,
        without=tuple(sorted(case.without)),
        checks=_name_rows((_build_check(each, code) for each in case.assertions), suite_checks)
        if case.assertions
        else (),
        paths=_digest_paths([case.vars, case.expected, case.metadata], loaded),
        class_name=name_class(case.expected) if has_class else None,
    )
    spec.has_derived_id = case.has_derived_id
    return spec


def _digest_paths(content: object, loaded: LoadedSuite) -> str | None:
    found = []

    def collect(value: object) -> None:
        if isinstance(value, PurePath) and value.is_absolute():
            found.append(loaded.name_path(value))

    to_data(content, collect)
    return digest(found) if found else None


def build_check_specs(checks: Iterable[AssertionBase]) -> tuple[CheckSpec, ...]:
    """Describes checks that belong to no suite file, and so have no digest of their code."""
    return _name_rows(_build_check(check, None) for check in checks)


def _build_check(check: AssertionBase, code: CodeDigester | None, line: int = 1) -> CheckSpec:
    inner, judge = unwrap(check), judge_of(check)
    repeated = inner is not check
    spec = CheckSpec(
        check.name,
        identity(check),
        round(read_share(check.threshold), DECIMALS),
        round(read_share(check.tolerance), DECIMALS),
        row_name=check.name,
        kind=inner.KIND,
        binary=inner.BINARY and not repeated,
        pii=isinstance(inner, PiiAbsent),
        cap=float(inner.cap) if isinstance(inner, Budget) else None,
        measure=inner.measure_key if isinstance(inner, Budget) else None,
        judge=None if judge is None else judge_label(judge),
        repeats=getattr(check, "samples", 1) if repeated else 1,
        min_agreement=_round_share(getattr(check, "min_agreement", None)) if repeated else None,
        pairwise=isinstance(inner, Pairwise),
        code=code.digest(check) if code else None,
    )
    spec.implementation = check
    spec.line = line
    return spec


def _name_rows(
    checks: Iterable[CheckSpec], earlier: Sequence[CheckSpec] = (), reserved: Iterable[str] = ()
) -> tuple[CheckSpec, ...]:
    """Gives each check a row name and a key that no other, and none of the `earlier` ones, has."""
    taken = {*reserved, *(check.row_name for check in earlier)}
    seen = Counter((check.name, check.identity) for check in earlier)
    named = []
    for check in checks:
        taken.add(row_name := make_unique(check.name, taken))
        named.append(check.copy(row_name=row_name, nth=seen[check.name, check.identity]))
        seen[check.name, check.identity] += 1
    return tuple(named)


def _expand_aggregate(spec: CheckSpec, checks: Sequence[CheckSpec], suite: Suite) -> Iterator[CheckSpec]:
    """Yields an aggregate's row over all cases and, with `by_group`, one for each group."""
    aggregate = spec.implementation
    assert isinstance(aggregate, Aggregate), "a suite refuses custom aggregates"
    over = next(check for check in checks if check.name == aggregate.over)
    metric = aggregate.metric if isinstance(aggregate, Classification) else None
    yield (whole := spec.copy(type=aggregate.TYPE, over=over.key, metric=metric))
    if aggregate.by_group:
        groups = {case.group for case in suite.cases if case.group and over.name not in case.without}
        for group in sorted(groups):
            suffix = f"[group={group}]"
            yield whole.copy(name=whole.name + suffix, row_name=whole.row_name + suffix, group=group)
