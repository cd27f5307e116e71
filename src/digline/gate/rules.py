"""A suite as plain data: all that the gate needs, with none of the suite's code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from digline.core.values import CheckKind, Disclosure, Label
from digline.run.target import Scalar

RUN = "@run"
"""Takes the place of a case id for the rows of the whole run. No case may have it."""
BASELINE_ROW = "baseline"
DRIFT_ROW = "drift"


@dataclass(frozen=True)
class CheckRule:
    """A check or an aggregate, with its limits."""

    name: str
    identity: str
    threshold: float
    tolerance: float
    row: str
    """Its name in a node id: `contains-2`, `precision[group=refunds]`."""
    kind: CheckKind = "deterministic"
    nth: int = 0
    """Tells apart checks that share both name and identity."""
    binary: bool = False
    """It scores only 0 or 1."""
    pii: bool = False
    cap: float | None = None
    measure: str | None = None
    """What a budget measures: `cost_usd` or `latency_ms`."""
    judge: str | None = None
    repeats: int = 1
    min_agreement: float | None = None
    type: str | None = None
    """An aggregate's token."""
    over: str | None = None
    """The key of the check that an aggregate counts."""
    group: str | None = None

    @cached_property
    def key(self) -> str:
        """What pairs it with a baseline entry. An edit gives a new key; a new limit does not."""
        return check_key(self.name, self.identity, self.nth)


def check_key(name: str, identity: str, nth: int) -> str:
    return f"{name}@{identity}#{nth}" if nth else f"{name}@{identity}"


@dataclass(frozen=True, slots=True)
class Band:
    check: str
    low: float
    high: float


@dataclass(slots=True)
class CaseRule:
    digest: str
    label: Label | None = None
    group: str | None = None
    suspended: str | None = None
    canary: bool = False
    band: Band | None = None
    """Of a calibration case."""
    without: tuple[str, ...] = ()
    checks: tuple[CheckRule, ...] = ()
    """Its own."""


@dataclass(frozen=True)
class Rules:
    """What a baseline records of a suite, and `@run::baseline` watches."""

    checks: tuple[CheckRule, ...] = ()
    aggregates: tuple[CheckRule, ...] = ()
    samples: int = 1
    min_agreement: float | None = None
    false_alarms: float | None = None
    counted_only: tuple[str, ...] = ()
    never_noise: tuple[str, ...] = ()
    pinned: tuple[str, ...] = ()
    config: Mapping[str, Scalar] = field(default_factory=dict)
    declared_price: Mapping[str, float] | None = None
    expect_config: Mapping[str, Scalar] | None = None
    artifacts: Mapping[str, str] = field(default_factory=dict)
    cases: Mapping[str, CaseRule] = field(default_factory=dict)

    def checks_of(self, case_id: str) -> tuple[CheckRule, ...]:
        """A case's rows, in order."""
        case = self.cases[case_id]
        if not (case.without or case.checks or case.band):
            return self.checks
        applying = (*(check for check in self.checks if check.name not in case.without), *case.checks)
        return tuple(check for check in applying if not case.band or check.name == case.band.check)

    def cases_of(self, check_key: str, group: str | None = None) -> list[str]:
        """The cases that a suite check applies to, whether or not they are counted."""
        name = next(check.name for check in self.checks if check.key == check_key)
        return [
            case_id
            for case_id, case in self.cases.items()
            if name not in case.without and group in (None, case.group)
        ]

    def counted(self, check_key: str, group: str | None = None) -> list[str]:
        """The cases whose results a run-wide row is computed from."""
        return [case_id for case_id in self.cases_of(check_key, group) if _is_counted(self.cases[case_id])]

    def is_counted_only(self, case_id: str, rule: CheckRule) -> bool:
        """Only what an aggregate really counts may lean on it: not a canary, nor a case's own check."""
        case = self.cases[case_id]
        return rule.name in self.counted_only and not case.canary and rule not in case.checks

    def fails_on_sight(self, rule: CheckRule) -> bool:
        """It stands outside `false_alarms`: a bad draw is never put down to noise."""
        return self.false_alarms is not None and (rule.pii or rule.name in self.never_noise)

    @cached_property
    def drifts(self) -> Mapping[str, CheckRule]:
        """The check behind each drift row, by the row's name."""
        if self.false_alarms is None:
            return {}
        return {f"{DRIFT_ROW}[{check.row}]": check for check in self.checks}

    @property
    def run_rows(self) -> list[str]:
        """The names of the rows under `@run`, in order."""
        return [*(rule.row for rule in self.aggregates), *self.drifts, BASELINE_ROW]

    def needs_of(self, run_row: str) -> tuple[str | None, list[str]]:
        """The check key and the cases that a row under `@run` cannot do without."""
        if run_row in self.drifts:
            return self.drifts[run_row].key, self.counted(self.drifts[run_row].key)
        rule = next((each for each in self.aggregates if each.row == run_row), None)
        return (rule.over, self.counted(rule.over, rule.group)) if rule and rule.over else (None, [])


def _is_counted(case: CaseRule) -> bool:
    return not (case.suspended or case.canary or case.band)


@dataclass(frozen=True, slots=True)
class Heading:
    """Which suite this is, and what of it may be shown."""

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


@dataclass(frozen=True, slots=True)
class Outline:
    heading: Heading
    rules: Rules
    fingerprint: str = ""
    """A digest of all that the target declares and that shapes its answers."""
    record_responses: bool = True
    keep_answers: bool = False
    reports_cost: bool | None = None
