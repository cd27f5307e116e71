"""Describes a suite as plain data, which is what the gate compares and the store records.

A `SuiteSpec` holds the suite's names and its `GateConfig`: each check with its limits, each case with a
digest of its content, and the settings that bear on outcomes. A baseline records the `GateConfig` that was
accepted. `build_spec.py` makes all this from a loaded suite.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, TypeVar, cast

from msgspec import field, structs

from digline._util.files import join_command
from digline._util.hidden_ids import note_derived
from digline.checks.aggregates import ClassMetric
from digline.checks.budgets import DEFAULT_MAX_INCREASE
from digline.core.base import AssertionBase
from digline.core.digest import digest
from digline.core.values import CheckKind, Disclosure, Label
from digline.run.case import select_checks
from digline.run.results import FiniteNumber, PartlyCompared, Record
from digline.run.suite import CODE_DIGEST_PREFIX, DEFAULT_FALSE_ALARMS, PARTIAL_CODE_SUFFIX, get_plain_samples
from digline.run.target import INLINE_SYSTEM

BASELINE_ROW = "baseline"
DRIFT_ROW = "drift"
SIGN_TEST_ROW = "sign_test"
UNFINISHED_ROW = "unfinished"

RuleT = TypeVar("RuleT", "GateConfig", "CaseSpec")


class CheckSpec(PartlyCompared, dict=True):
    """A check or an aggregate, with its limits."""

    UNCOMPARED = ("code", "ban", "names_parts", "judge_calls")

    name: str
    identity: str
    threshold: FiniteNumber
    tolerance: FiniteNumber
    row_name: str = field(name="row")
    """Its name in a node id: `contains-2`, `precision[group=refunds]`."""
    kind: CheckKind = "deterministic"
    nth: int = 0
    """Tells apart checks that share both name and identity."""
    binary: bool = False
    """It scores only 0 or 1."""
    pii: bool = False
    cap: FiniteNumber | None = None
    measure: str | None = None
    """What a budget measures: `cost_usd`, `latency_ms` or `first_token_ms`."""
    judge: str | None = None
    repeats: int = 1
    min_agreement: FiniteNumber | None = None
    type: str | None = None
    """An aggregate's `type` in TOML."""
    over: str | None = None
    """The key of the check that an aggregate counts."""
    group: str | None = None
    metric: ClassMetric | None = None
    """Of a `Classification`."""
    k: int | None = None
    """Of a `PassK`."""
    pairwise: bool = False
    """Its score compares an answer with the approved one."""
    code: str | None = None
    """A digest of the user's code behind it. None if there is none, or an older digline wrote this."""
    max_increase: FiniteNumber | None = DEFAULT_MAX_INCREASE
    """Of a cost budget: the share by which the total cost may rise, or None for no limit."""
    ban: bool = False
    """Read `is_ban` instead."""
    names_parts: bool = False
    judge_calls: int = 1
    """How many judges are asked in each of its `repeats`, as several may be inside an `AnyOf`."""

    # These two are not fields: only the process that loaded the suite has them, and only `copy` keeps them.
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
        """What pairs it with a baseline entry. Editing the check changes the key; a new limit does not."""
        return check_key(self.name, self.identity, self.nth)

    @property
    def is_ban(self) -> bool:
        """Whether it forbids something. An older digline marked only the search for personal data."""
        return self.ban or self.pii

    @property
    def is_latency_budget(self) -> bool:
        return self.measure in ("latency_ms", "first_token_ms")

    @property
    def limits_total_cost(self) -> bool:
        return self.measure == "cost_usd" and self.max_increase is not None

    @property
    def scores_quality(self) -> bool:
        """Whether its score says how good an answer is, so that a run's can be compared with an entry's."""
        return not self.pairwise

    @property
    def approves_answer(self) -> bool:
        """Whether it is judged against the case's approved answer, which promoting its row replaces."""
        return self.pairwise

    @property
    def has_whole_code(self) -> bool:
        """Whether it has a digest of its code that did not stop at the application."""
        return self.code is not None and not self.code.endswith(PARTIAL_CODE_SUFFIX)

    @property
    def has_current_code(self) -> bool:
        """Whether it has a digest of its code, computed as this version computes it."""
        return self.code is not None and self.code.startswith(CODE_DIGEST_PREFIX)

    def has_other_code(self, earlier: "CheckSpec") -> bool:
        """Tells whether the code has changed. Digests that were computed in different ways cannot tell."""
        if earlier.code is None:
            return False
        if self.code is None:
            return earlier.has_current_code
        return self.has_current_code == earlier.has_current_code and self.code != earlier.code


def check_key(name: str, identity: str, nth: int) -> str:
    return f"{name}@{identity}#{nth}" if nth else f"{name}@{identity}"


def index_by_key(checks: Iterable[CheckSpec]) -> dict[str, CheckSpec]:
    return {check.key: check for check in checks}


class CalibrationRange(Record):
    """The scores that a calibration case's fixed answer must get from the named check."""

    check: str
    low: FiniteNumber
    high: FiniteNumber


class CaseSpec(PartlyCompared, dict=True):
    """A case, with a digest in place of its content."""

    UNCOMPARED = ("paths", "files", "class_name")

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
    """A digest of the absolute paths in it, of which `digest` has only the file names.

    None if there are none, or an older digline wrote this.
    """
    class_name: str | None = field(default=None, name="class")
    """Its `expected` as a class, if a `Classification` counts it."""
    files: Mapping[str, str] = field(default_factory=dict)
    """A digest of each of the project's files that it names, under a digest of that name."""

    # These two are not fields, so they are neither stored nor copied.
    tags = cast(tuple[str, ...], ())
    """Filled in from `SuiteSpec.tags`."""
    has_derived_id = False
    decimals: str | None = None
    """A digest of its decimals that keep their spelling, since 3.10 has the `digest` of 3.1."""

    def is_edit_of(self, earlier: "CaseSpec") -> bool:
        if earlier.decimals not in (None, self.decimals):
            return True
        return self.digest != earlier.digest or earlier.paths not in (None, self.paths)

    def has_other_files(self, earlier: "CaseSpec") -> bool:
        """Tells whether a file that it names was edited. One that either side lacks cannot tell."""
        return any(earlier.files.get(name, now) != now for name, now in self.files.items())

    @property
    def is_counted(self) -> bool:
        return not (self.suspended or self.canary or self.calibration)


class GateConfig(Record, dict=True):
    """All of a suite that bears on outcomes. `@run::baseline` compares it with the accepted one."""

    checks: tuple[CheckSpec, ...] = ()
    aggregates: tuple[CheckSpec, ...] = ()
    samples: int = 1
    samples_unset: bool | None = None
    """`samples` is only the default. None beside `min_agreement`, or if an older digline wrote this."""
    min_agreement: FiniteNumber | None = None
    false_alarms: FiniteNumber | None = None
    baseline_samples: int | None = None
    parse: str | None = None
    counted_only: tuple[str, ...] = ()
    never_noise: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()
    needs_depends_on: bool = False
    """It has `depends_on`, without which `--digline-changed` would never skip it."""
    target_config: Mapping[str, Any] = field(default_factory=dict, name="config")
    declared_price: Mapping[str, FiniteNumber] | None = None
    expect_config: Mapping[str, Any] | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    """Their texts, masked. Compare `artifact_versions` instead."""
    artifact_digests: Mapping[str, str] = field(default_factory=dict)
    """Of each artifact that has a part masked, or no text here because git ignores it."""
    cases: Mapping[str, CaseSpec] = field(default_factory=dict)
    simulator: str | None = None
    """Its label, as a judge has one. None unless a case has a `user`."""
    simulator_code: str | None = None
    """A digest of the user's code behind it."""

    def describe_simulator_change(self, earlier: "GateConfig") -> str | None:
        """Where either has no simulator, it is the cases that have changed."""
        if not (self.simulator and earlier.simulator):
            return None
        if self.simulator != earlier.simulator:
            return f"the simulator changed from `{earlier.simulator}` to `{self.simulator}`"
        if self.simulator_code != earlier.simulator_code:
            return "the simulator's code changed"
        return None

    @cached_property
    def artifact_versions(self) -> Mapping[str, str]:
        """A digest of each artifact as it was read, whatever was masked in it."""
        return {
            name: self.artifact_digests.get(name) or digest(text) for name, text in self.artifacts.items()
        }

    def with_defaults_of(self, other: "GateConfig") -> "GateConfig":
        """Returns this config, ready to be compared with one that a newer digline may have made.

        Older versions had other defaults, and stored them as if the suite had set them. A suite that still
        sets nothing has not changed.
        """
        config = self
        versions = dict(self.artifact_versions)
        if self.samples_unset is None and INLINE_SYSTEM in other.artifacts:
            # Older versions kept that text only in the target's fingerprint.
            versions.setdefault(INLINE_SYSTEM, other.artifact_versions[INLINE_SYSTEM])
        if self.artifacts != other.artifacts and versions == other.artifact_versions:
            config = structs.replace(self, artifacts=other.artifacts, artifact_digests=other.artifact_digests)
        if self.samples_unset is not None or self.min_agreement is not None:
            return config
        config = structs.replace(config, samples_unset=other.samples_unset)
        if other.samples_unset and self.samples == get_plain_samples(self.false_alarms):
            config.samples = other.samples
            config.false_alarms = self.false_alarms or DEFAULT_FALSE_ALARMS
        return config

    @property
    def may_promote_on_two(self) -> bool:
        """Whether a promotion stops at two samples a case, if they all repeat."""
        return bool(self.samples_unset) and not self.baseline_samples

    def list_all_checks(self) -> list[CheckSpec]:
        """Returns the suite's checks, and then every case's own."""
        checks = list(self.checks)
        for case in self.cases.values():
            checks += case.checks
        return checks

    def checks_of(self, case_id: str) -> Sequence[CheckSpec]:
        """Returns the checks that apply to a case, in the order of its rows."""
        case = self.cases[case_id]
        calibrated = case.calibration.check if case.calibration else None
        return select_checks(self.checks, case.checks, case.without, calibrated)

    def has_other_code(self, earlier: "GateConfig", case_id: str) -> bool:
        """Tells whether the code of any check of this case has changed."""
        before = index_by_key(earlier.checks_of(case_id))
        for check in self.checks_of(case_id):
            if check.key in before and check.has_other_code(before[check.key]):
                return True
        return False

    def cases_of(self, check_key: str, group: str | None = None) -> list[str]:
        """Returns the cases that a suite check applies to, whether or not they are counted."""
        name = self.checks_by_key[check_key].name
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

    def count_fixed_samples(self, case_id: str, check: CheckSpec) -> int:
        """Returns how many samples a row gets however they look, because a `PassK` counts it."""
        for aggregate in self.aggregates:
            if aggregate.k and aggregate.over == check.key and self.cases[case_id].is_counted:
                return self.samples
        return 0

    def fails_on_any_sample(self, check: CheckSpec) -> bool:
        """Tells whether one failing sample fails the check, although the gate allows for noise."""
        return self.false_alarms is not None and (check.pii or check.name in self.never_noise)

    @cached_property
    def checks_by_key(self) -> Mapping[str, CheckSpec]:
        """The suite's checks and aggregates. Cases' own checks are not among them."""
        return index_by_key((*self.aggregates, *self.checks))

    @cached_property
    def classes(self) -> frozenset[str]:
        """The classes that a prediction can name."""
        return frozenset(case.class_name for case in self.cases.values() if case.class_name)

    def approving_checks_of(self, case_id: str) -> list[CheckSpec]:
        """Returns the checks that share the case's approved answer."""
        return [check for check in self.checks_of(case_id) if check.approves_answer]


def to_stored_rule(rule: RuleT) -> RuleT:
    """Drops what only today's suite says of a check. Stored, it would rewrite unmoved baselines."""
    checks = tuple(structs.replace(check, ban=False, names_parts=False) for check in rule.checks)
    return structs.replace(rule, checks=checks)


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
        if self.environment == self.declared_environment:
            return "pytest --digline-promote"
        return f"pytest --digline-env={join_command([self.environment])} --digline-promote"


class SuiteSpec(PartlyCompared):
    """One suite in one environment."""

    UNCOMPARED = ("warnings", "derived_ids", "tags")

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
    derived_ids: tuple[str, ...] = ()
    target_code: str | None = None
    """A digest of a function target's code in the suite file."""
    target_settings: str | None = None
    """`fingerprint` without prompt files and prices. Only if `--digline-changed` may skip the suite."""

    def __post_init__(self) -> None:
        note_derived(self.derived_ids)
        for case_id in self.config.cases.keys() & self.derived_ids:
            self.config.cases[case_id].has_derived_id = True
        for case_id in self.tags.keys() & self.config.cases.keys():
            self.config.cases[case_id].tags = self.tags[case_id]
